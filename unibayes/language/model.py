"""A model: an immutable record of what its function declared."""

import copy
import dataclasses
import html
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, NoReturn, Self, TypeVar

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution
from unibayes.errors import DataError, ModelError, suggest
from unibayes.graph import Expr, Shape
from unibayes.graph.arrays import Inherited, as_array
from unibayes.language.call import Call

Change = Callable[[Expr], Expr]


@dataclass(frozen=True, eq=False)
class Site:
    """Something that a model names. `dims` has a name for each axis."""

    name: str
    dims: tuple[str, ...]

    def changed(self, change: Change) -> Self:
        """A copy with each of its expressions changed."""
        return self

    def expressions(self) -> list[Expr]:
        """The expressions that it is computed from."""
        return []


@dataclass(frozen=True, eq=False)
class Latent(Site):
    """An unknown. `value` is the node that stands for it in expressions."""

    prior: Distribution
    value: Expr
    ordered: bool = False
    noncentered: bool | None = None
    init: np.ndarray | None = None
    has_default_prior: bool = False
    """Whether a formula or a block chose the prior, and not the user."""
    is_auxiliary: bool = False
    """Whether deterministics report it on the user's scale, so that a summary leaves it out."""

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def batch_shape(self) -> Shape:
        return self.shape[: len(self.shape) - len(self.prior.event_shape)]

    @property
    def is_discrete(self) -> bool:
        return self.prior.support.is_discrete

    @property
    def is_iid(self) -> bool:
        """Whether the prior treats every position on the last axis alike."""
        return not self.prior.event_shape and self.prior._is_uniform_along_last_axis()

    def changed(self, change: Change) -> Self:
        return dataclasses.replace(self, prior=self.prior._map(change))

    def expressions(self) -> list[Expr]:
        return self.prior._expressions()


@dataclass(frozen=True, eq=False)
class Outcome(Site):
    """An outcome; `value` is None if it is only to be predicted, and NaN where it is missing.

    With `upper`, each element lies between `value` and `upper`, and is exact where they are equal.
    """

    distribution: Distribution
    value: np.ndarray | None
    shape: Shape
    upper: np.ndarray | None = None
    weights: np.ndarray | None = None
    """How many times each member of the batch was observed, unless each was observed once."""
    levels: str | None = None
    """The dimension whose codes its values are, if they came from `index`."""

    @property
    def batch_shape(self) -> Shape:
        return self.shape[: len(self.shape) - len(self.distribution.event_shape)]

    @property
    def has_missing(self) -> bool:
        return self.value is not None and bool(np.isnan(self.value).any())

    @property
    def is_complete(self) -> bool:
        """Whether every element was observed exactly, and once."""
        is_plain = self.upper is None and self.weights is None
        return self.value is not None and is_plain and not self.has_missing

    def changed(self, change: Change) -> Self:
        return dataclasses.replace(self, distribution=self.distribution._map(change))

    def expressions(self) -> list[Expr]:
        return self.distribution._expressions()


@dataclass(frozen=True, eq=False)
class Computed(Site):
    """A site that is one expression."""

    value: Expr

    @property
    def shape(self) -> Shape:
        return self.value.shape

    def changed(self, change: Change) -> Self:
        return dataclasses.replace(self, value=change(self.value))

    def expressions(self) -> list[Expr]:
        return [self.value]


class Deterministic(Computed):
    """A quantity to record with each draw."""


@dataclass(frozen=True, eq=False)
class Factor(Computed):
    """Terms added to the log prior, or pointwise to the log likelihood."""

    likelihood: bool
    joins: int | None = None
    """How many observed terms it stands for, if it was left by integrating latents out."""


class Data(Computed):
    """A named input, or a latent that was fixed."""


class Frozen(Data):
    """A statistic of the data. A fit keeps it in `constant_data`."""


class Pooled(Data):
    """An imported input whose source takes a statistic of its rows, out of the graph's sight."""


class Levels(NamedTuple):
    """What `index` made of a dimension."""

    labels: np.ndarray
    """Those that the arguments give. In a prediction the dimension has the fitted ones too."""
    codes: np.ndarray
    """Of the first column that was coded."""
    is_declared: bool
    """Whether `dim` gave the labels."""
    is_ordered: bool
    """Whether a categorical gave them an order."""


class Mediators(NamedTuple):
    """The observed variables that feed others, in a source that replaces its data in place."""

    names: tuple[str, ...]
    redrawn: "Callable[[Collection[str]], Model] | None"
    """In an import for prediction, what gives the model with latents for some of them."""


S = TypeVar("S", bound=Site)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What one call of a model function declared. It is immutable and can be pickled."""

    name: str
    sites: tuple[Site, ...]
    """In the order of declaration, so each depends only on earlier ones."""
    coords: Mapping[str, np.ndarray]
    """The labels of each dimension."""
    objections: tuple[str, ...] = ()
    """Why it cannot be fitted, though it may serve for prediction, as with aliased columns."""
    levels: Mapping[str, Levels] = dataclasses.field(default_factory=dict)
    """The dimensions that `index` coded."""
    implied_labels: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """For a latent's dimension with no labels, the columns of the frame that it met."""
    is_imported: bool = False
    mediators: Mediators | None = None
    call: ClassVar[Call | None] = None
    """What declared it. No field, so a changed copy has none unless `with_call` says so."""

    @property
    def latents(self) -> tuple[Latent, ...]:
        return self._of_kind(Latent)

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return self._of_kind(Outcome)

    @property
    def observed(self) -> tuple[Outcome, ...]:
        """The outcomes that have at least one value."""
        return tuple(
            x for x in self.outcomes if x.value is not None and not np.isnan(x.value).all()
        )

    @property
    def deterministics(self) -> tuple[Deterministic, ...]:
        return self._of_kind(Deterministic)

    @property
    def factors(self) -> tuple[Factor, ...]:
        return self._of_kind(Factor)

    @property
    def data(self) -> tuple[Data, ...]:
        return self._of_kind(Data)

    def latent(self, name: str) -> Latent:
        """The latent of this name."""
        latents = {latent.name: latent for latent in self.latents}
        if name not in latents:
            raise ModelError(f"{self.name!r} has no latent {name!r}. {suggest(name, latents)}")
        return latents[name]

    def require_fittable(self) -> None:
        """Raise its first objection, if it has any."""
        if self.objections:
            raise DataError(self.objections[0])

    def with_sites(self, sites: Iterable[Site]) -> "Model":
        """A model of the same name and dimensions, with these sites."""
        return dataclasses.replace(self, sites=tuple(sites))

    def with_call(self, call: Call | None) -> Self:
        """This model as one that `call` gives, apart from any latents that were then fixed."""
        model = copy.copy(self)
        model.__dict__["call"] = call
        return model

    def substituted(self, replacements: Mapping[Expr, Expr]) -> "Model":
        """A copy with some nodes replaced, in every site, by others of the same shape."""
        old = self._expressions()
        new = dict(zip(old, graph.substitute(old, replacements), strict=True))
        return self.with_sites(site.changed(new.__getitem__) for site in self.sites)

    def _of_kind(self, kind: type[S]) -> tuple[S, ...]:
        return tuple(site for site in self.sites if isinstance(site, kind))

    def _expressions(self) -> list[Expr]:
        return [x for site in self.sites for x in site.expressions()]

    def __copy__(self) -> Self:
        model = object.__new__(type(self))
        model.__dict__.update(self.__dict__)
        return model

    def __getstate__(self) -> Any:
        # Operands first: pickle then finds each in its memo, and never recurses down the graph.
        return graph.topological(self._expressions()), self.__dict__

    def __setstate__(self, state: Any) -> None:
        self.__dict__.update(state[1])

    def __repr__(self) -> str:
        names = self._derived_data() | {site.value: site.name for site in self.deterministics}
        equations = [
            self._equation(site, names) for site in self.sites if not isinstance(site, Data)
        ]
        width = max((len(left) for left, _ in equations), default=0)
        return "\n".join([f"Model {self.name}", *(f"  {a:>{width}} {b}" for a, b in equations)])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def _derived_data(self) -> dict[Expr, str]:
        """Texts for the arrays that bear a column's name, but were computed from it."""
        given = self.call.named_values() if self.call else {}
        given |= {site.name: [site.value.detail.array] for site in self.data}
        declared = {site.name for site in self.data} | set(self.levels)
        return {
            node: f"<from {name}>"
            for node in graph.topological(self._expressions())
            if node.op == "constant" and (name := node.detail.name)
            if isinstance(name, Inherited) or (name in given and name not in declared)
            if not _is_among(node.detail.array, name, given)
        }

    def _equation(self, site: Site, names: dict[Expr, str]) -> tuple[str, str]:
        axes = [
            str(len(self.coords[dim])) if dim == default_dim(site.name, axis) else dim
            for axis, dim in enumerate(site.dims)
        ]
        left = site.name + (f"[{', '.join(axes)}]" if axes else "")
        if isinstance(site, Latent):
            notes = ["ordered"] * site.ordered + ["non-centred"] * bool(site.noncentered)
            notes += ["default"] * site.has_default_prior
            return left, f"~ {site.prior._describe(names)}" + "".join(f"  ({n})" for n in notes)
        if isinstance(site, Outcome):
            return left, f"~ {site.distribution._describe(names)}  ({_state(site)})"
        assert isinstance(site, Computed)
        formula = graph.show(site.value, {x: n for x, n in names.items() if n != site.name})
        if isinstance(site, Factor):
            return left, f"= {formula}  (in the log {'likelihood' if site.likelihood else 'prior'})"
        return left, f"= {formula}"


class Unfinished(Model):
    """A call that gives a model only with a fit's levels and statistics, as of one new row."""

    def __init__(self, call: Call, reason: str) -> None:
        self.__dict__.update(name=call.name, call=call, reason=reason, levels={}, implied_labels={})

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("sites", "coords"):
            raise DataError(self.__dict__["reason"])
        raise AttributeError(name)

    def __getstate__(self) -> Any:
        return (), self.__dict__

    def __repr__(self) -> str:
        return f"Model {self.name}, for ub.predict only. {self.__dict__['reason']}"


def _is_among(array: np.ndarray, name: str, given: Mapping[str, list[Any]]) -> bool:
    def is_given(values: np.ndarray, key: str) -> bool:
        for column in given.get(key, ()):
            with suppress(DataError):
                if np.array_equal(as_array(column), values, equal_nan=True):
                    return True
        return False

    keys = name[1:-1].split(", ")
    is_frame = name.startswith("[") and array.shape[1:] == (len(keys),)
    return all(map(is_given, array.T, keys)) if is_frame else is_given(array, name)


def _state(outcome: Outcome) -> str:
    if outcome.value is None:
        return "to predict"
    censored = 0 if outcome.upper is None else np.sum(outcome.value < outcome.upper)
    counts = {"censored": censored, "missing": np.isnan(outcome.value).sum()}
    first = "observed" if outcome.weights is None else "observed, weighted"
    return ", ".join([first, *(f"{n} {kind}" for kind, n in counts.items() if n)])


def count_elements(*sites: Latent | Outcome | Computed) -> int:
    return sum(math.prod(site.shape) for site in sites)


def default_dim(name: str, axis: int) -> str:
    """What ArviZ calls an axis that has no name."""
    return f"{name}_dim_{axis}"
