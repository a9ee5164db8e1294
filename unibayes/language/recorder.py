"""Run a model function, and collect what it declares."""

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import numpy as np

from unibayes.errors import ModelError
from unibayes.graph import Expr, Shape
from unibayes.graph.arrays import naming
from unibayes.graph.expr import require_room
from unibayes.graph.indexing import guarding_indexes
from unibayes.graph.row_index import tracking_rows
from unibayes.language.call import Call
from unibayes.language.checks import check_expressions
from unibayes.language.columns import Arguments, repeatable
from unibayes.language.fitted import Fitted
from unibayes.language.index_bounds import IndexBounds
from unibayes.language.model import Data, Latent, Levels, Model, Site, default_dim
from unibayes.language.named_axes import Pairing
from unibayes.language.row_alignment import check_labels, check_pairing
from unibayes.language.unfinished import unfinished
from unibayes.limits import MOST_VARIABLES

P = ParamSpec("P")
S = TypeVar("S", bound=Site)
Dims = str | Sequence[str | None] | None
_RESERVED = ("chain", "draw")


class Recorder:
    """The model that is being declared."""

    def __init__(self, fitted: Fitted | None = None) -> None:
        self.fitted = fitted
        """What the fit knew, if this is for a prediction."""
        self.sites: dict[str, Site] = {}
        self.coords: dict[str, np.ndarray] = {}
        self.given_labels: dict[str, np.ndarray] = {}
        """Labels as the user wrote them, for the dimensions that have any."""
        self.own_labels: dict[str, np.ndarray] = {}
        """The same as they are stored, and before any fitted labels were put first."""
        self.levels: dict[str, Levels] = {}
        self.codes: dict[int, tuple[str, Any]] = {}
        """The dimension of each array that `index` gave, by the array's id."""
        self.is_trial = fitted is not None and fitted.is_trial
        self.checked: set[Expr] = set()
        self.latents: set[Expr] = set()
        self.objections: list[str] = []
        self._pairing, self._bounds = Pairing(self.coords, self.levels), IndexBounds()

    def record(self, call: Call, arguments: Arguments) -> Model:
        """Run a model function, and give what it declared."""
        if _CURRENT.get() is not None:
            raise ModelError(
                "A model cannot be built inside another. For a part that models share, "
                "write a plain function, without @ub.model."
            )
        token = _CURRENT.set(self)
        try:
            # A NaN that matters is refused by name, which says more than NumPy's warning.
            quietly = np.errstate(invalid="ignore", divide="ignore")
            with naming(), tracking_rows(), guarding_indexes(self._bounds.may_stray), quietly:
                call.run(arguments)
        except RecursionError as error:
            raise ModelError(
                "The model's data are nested too deeply, or it calls a function without end. "
                "Give arrays as NumPy arrays, and write a long recursion with ub.math.scan."
            ) from error
        finally:
            _CURRENT.reset(token)
        sites, objections = tuple(self.sites.values()), tuple(self.objections)
        return Model(call.name, sites, self.coords, objections, self.levels, self._pairing.implied)

    def add(self, site: S, *values: np.ndarray | None) -> S:
        """Check a site, and keep it with its axes paired. `values` are its data as they came in."""
        if len(self.sites) == MOST_VARIABLES:
            raise ModelError(
                f"With {site.name!r} the model has more than {MOST_VARIABLES:,} variables. Declare "
                "one array with `dims` or `shape`; for a series, see ub.math.scan and dist.Markov."
            )
        if not self.is_trial:
            check_pairing(site, values)
            check_labels(site, self.sites, self.given_labels)
        if not (self.is_trial or isinstance(site, Data)):  # Data are checked where they are used.
            self._bounds.check_loops(site, check_expressions(site, self.latents, self.checked))
        self.sites[site.name] = site = self._pairing.paired(site, *values[:1])
        if isinstance(site, Latent):
            self.latents.add(site.value)
            self._bounds.priors[site.value] = site.prior
        return site

    def claim(self, name: str) -> None:
        """Refuse a name that is taken, or that a result could not hold."""
        if not isinstance(name, str) or name.strip(". ") == "" or not name.isprintable():
            raise ModelError(f"A name must be printable text, not {name!r}.")
        if "/" in name:
            raise ModelError(f"The name {name!r} holds '/', which a result file cannot store.")
        if name in _RESERVED:
            raise ModelError(f"The name {name!r} is taken by an axis of every result.")
        if name in self.sites or name in self.coords:
            kind = "variable" if name in self.sites else "dimension"
            raise ModelError(f"The name {name!r} is already that of a {kind} in this model.")

    def add_dim(self, name: str, labels: np.ndarray) -> None:
        if name not in self.coords:
            self.claim(name)
            self.coords[name] = labels
        elif not np.array_equal(self.coords[name], labels):
            raise ModelError(f"The dimension {name!r} was already declared, with other labels.")

    def shape_of(self, name: str, dims: Dims, default: Shape) -> Shape:
        """The shape that `dims` give; `default` supplies the sizes of new dimensions."""
        names = as_dims(dims)
        if names is None:
            return default
        if len(names) == len(default):
            pairs = zip(names, default, strict=True)
            return tuple(len(self.coords[dim]) if dim in self.coords else n for dim, n in pairs)
        if len(names) < len(default):
            raise ModelError(
                f"{name!r} has the shape {default}, so dims={dims!r} names too few axes."
            )
        if unknown := [dim for dim in names if dim not in self.coords]:
            raise ModelError(
                f"{name!r} has the dimension {unknown[0]!r}, whose size is not known. "
                "Declare it first, with ub.dim or ub.index."
            )
        return tuple(len(self.coords[str(dim)]) for dim in names)

    def name_axes(self, name: str, dims: Dims, shape: Shape) -> tuple[str, ...]:
        """A dimension for each axis of a new variable, declaring those that are new."""
        self.claim(name)
        require_room(shape, repr(name))
        expected = self.shape_of(name, dims, shape)
        if expected != shape:
            raise ModelError(f"{name!r} has the shape {shape}, but dims={dims!r} gives {expected}.")
        axes: list[str] = []
        for axis, given in enumerate(as_dims(dims) or [None] * len(shape)):
            dim = default_dim(name, axis) if given is None else given
            labels = self.coords.get(dim, np.arange(shape[axis]))
            while dim in axes:  # xarray cannot hold one dimension twice.
                dim += "_bis"
            if len(labels) != shape[axis] or dim == name:
                raise ModelError(f"{name!r}, of shape {shape}, cannot have the dimension {dim!r}.")
            self.add_dim(dim, labels)
            axes.append(dim)
        return tuple(axes)


def as_dims(dims: Dims) -> list[str | None] | None:
    return None if dims is None else [dims] if isinstance(dims, str) else list(dims)


_CURRENT: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def current(verb: str) -> Recorder:
    recorder = _CURRENT.get()
    if recorder is None:
        raise ModelError(f"ub.{verb} works only inside a function that is marked @ub.model.")
    return recorder


def model(function: Callable[P, object]) -> Callable[P, Model]:
    """Mark a model function. Each call of it, with data, gives a `Model`.

    `predict` calls the function again, so the same data must give the same model.

    >>> @ub.model
    ... def coin(heads):
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), heads)
    >>> coin(7)
    Model coin
          p ~ Beta(1, 1)
      heads ~ Binomial(20, p)  (observed)
    """
    signature = inspect.signature(function)

    @functools.wraps(function, updated=["__dict__"] * inspect.isfunction(function))
    def build(*args: Any, **kwargs: Any) -> Model:
        arguments = repeatable(signature.bind(*args, **kwargs).arguments)
        call, recorder = Call.of(function, arguments), Recorder()
        try:
            return recorder.record(call, arguments).with_call(call)
        except Exception as error:
            if (later := unfinished(call, error, recorder, Recorder)) is None:
                raise
            return later

    return build
