"""Collect an imported model's sites in any order, then declare them and check the result."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution
from unibayes.dist.custom import Argument
from unibayes.errors import DataError, ModelError, UnibayesError, UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.importing.translated import Translated
from unibayes.importing.verify import Claim, Mismatch, Source, verify
from unibayes.language import Factor, Model, recorder, verbs
from unibayes.language.importers import Potential
from unibayes.language.model import Data, Pooled

Dims = Sequence[str | None] | None


@contextlib.contextmanager
def naming_failures(name: str) -> Iterator[None]:
    """Turn the reason why something cannot be translated into a refusal of a variable."""
    try:
        yield
    except UnibayesError as error:
        if "cannot be imported" in str(error):
            raise
        reason = str(error).rstrip(".")
        raise type(error)(f"{name!r} cannot be imported: {reason}.") from None


def until_verified(convert: Callable[[Collection[str]], Model]) -> Model:
    """`convert(verbatim)`, which must translate the densities of the names in `verbatim`.

    A variable joins them if the family that it was mapped to proves to have another density.
    """
    verbatim: set[str] = set()
    while True:
        try:
            return convert(verbatim)
        except Mismatch as mismatch:
            if mismatch.name in verbatim:
                raise UnsupportedError(str(mismatch)) from None
            verbatim.add(mismatch.name)


@dataclasses.dataclass(frozen=True)
class _Unknown:
    name: str
    prior: Distribution
    options: dict[str, Any]


class Draft:
    """The sites of a model, in terms of one `graph.variable` for each latent.

    Names are the source's. Its dimensions are kept wherever their sizes fit.
    """

    def __init__(self, name: str, *, to_predict: bool = False) -> None:
        self._name, self._to_predict = name, to_predict
        self._labels: dict[str, Any] = {}
        self._unknowns: dict[Expr, _Unknown] = {}
        self._later: list[tuple[str, Callable[[], object]]] = []
        self._potentials: set[str] = set()
        self._pooled: set[str] = set()
        self._claims: dict[str, Claim] = {}
        self._recorded: dict[str, Expr] = {}
        self._nodes: dict[Expr, Expr] = {}
        """Each node of the draft, as a node of the model."""

    def dim(self, name: str, labels_or_size: Any) -> None:
        self._labels.setdefault(name, labels_or_size)

    def data(
        self, name: str, values: np.ndarray, dims: Dims = None, *, is_pooled: bool = False
    ) -> None:
        """`is_pooled` says that an outcome uses a statistic of its rows, such as their mean."""
        self._pooled |= {_storable(name)} if is_pooled else set()
        self._add(name, lambda n: verbs.data(n, values, dims=self._dims(dims, values.shape)))

    def latent(
        self, name: str, value: Expr, prior: Distribution, dims: Dims = None, **options: Any
    ) -> None:
        """`value` is the variable that stands for it. `options` are those of `ub.latent`."""
        self._unknowns[value] = _Unknown(name, prior, {"dims": dims, **options})
        self.claim(name, [name])

    def observe(
        self, name: str, d: Distribution, value: Value, shape: Shape, dims: Dims = None, **more: Any
    ) -> None:
        """With `value=None` the outcome is to be predicted. `more` is for `ub.observe`."""

        def declare(ours: str) -> None:
            law, axes = d._map(self._node), self._dims(dims, shape)
            if value is not None:
                # Stand-in values are often zeros, whatever the support.
                with contextlib.suppress(*[DataError] * self._to_predict):
                    return verbs.observe(ours, law, value, dims=axes, **more)
                del self._claims[name]
            return verbs.observe(ours, law, None, dims=axes, shape=shape)

        self._add(name, declare)
        if value is not None:
            self.claim(name, [name])

    def deterministic(self, name: str, x: Value, dims: Dims = None, *, check: bool = True) -> None:
        x = as_expr(x)
        self._add(
            name, lambda n: verbs.deterministic(n, self._node(x), dims=self._dims(dims, x.shape))
        )
        if check:
            self._recorded[name] = x

    def factor(self, name: str, terms: Value, *, likelihood: bool | None = None) -> None:
        """`likelihood` is None if the source does not say."""
        self._add(name, lambda n: verbs.factor(n, self._node(terms), likelihood=bool(likelihood)))
        self._potentials |= {_storable(name)} if likelihood is None else set()
        self.claim(name, [name])

    def claim(
        self, name: str, sites: Sequence[str], offset: Value = 0.0, *, up_to_constant: bool = False
    ) -> None:
        """Say which sites' terms, with `offset`, add up to the source's log density of `name`."""
        for site in sites:
            self._claims.pop(site, None)
        self._claims[name] = Claim(tuple(map(_storable, sites)), offset, up_to_constant)

    def finish(self, source: Source, inputs: Sequence[Value], tolerance: float = 1e-6) -> Model:
        """The model, if it agrees with `source`, which is given the values of `inputs`."""
        declared = recorder.model(self._declare)()
        model = dataclasses.replace(declared, name=self._name, is_imported=True).with_sites(
            Potential(x.name, x.dims, x.value, False)
            if isinstance(x, Factor) and x.name in self._potentials
            else Pooled(x.name, x.dims, x.value)
            if isinstance(x, Data) and x.name in self._pooled
            else x
            for x in declared.sites
        )
        claims = {
            name: dataclasses.replace(c, offset=self._node(c.offset))
            if graph.is_symbolic(c.offset)
            else c
            for name, c in self._claims.items()
        }
        recorded = {name: self._node(x) for name, x in self._recorded.items()}
        verify(model, source, list(map(self._node, inputs)), claims, recorded, tolerance)
        return model

    # Declaring

    def _add(self, name: str, declare: Callable[[str], object]) -> None:
        self._later.append((name, lambda: declare(_storable(name))))

    def _declare(self) -> None:
        waiting = dict(self._unknowns)
        parents = {x: set(graph.variables(u.prior._expressions())) for x, u in waiting.items()}
        while waiting:
            value = next((x for x in waiting if waiting.keys().isdisjoint(parents[x])), None)
            is_in_a_circle, value = value is None, next(iter(waiting)) if value is None else value
            unknown = waiting.pop(value)
            with naming_failures(unknown.name):
                self._declare_latent(
                    value, self._put_off(value, unknown) if is_in_a_circle else unknown
                )
        for name, declare in self._later:
            with naming_failures(name):
                declare()

    def _put_off(self, value: Expr, unknown: _Unknown) -> _Unknown:
        """A flat prior, and the density as a factor: for series that feed each other."""
        name, density = unknown.name, f"{unknown.name}_prior"
        self.factor(density, unknown.prior.log_prob(value), likelihood=False)
        self.claim(name, [name, density])
        flat = Translated("Flat", value, 0.0, unknown.prior.support, normalized=False)
        return dataclasses.replace(unknown, prior=flat)

    def _declare_latent(self, value: Expr, unknown: _Unknown) -> None:
        name, prior = _storable(unknown.name), unknown.prior._map(self._node)
        options = dict(unknown.options)
        options["dims"] = self._dims(options["dims"], value.shape)
        if options.get("init") is not None:
            try:
                verbs.as_setting(name, options["init"], value.shape, prior)
            except (DataError, ModelError):  # A start is only a hint.
                options["init"] = None
        self._nodes[value] = verbs.latent(name, prior, shape=value.shape, **options)

    def _node(self, x: Value) -> Expr:
        x = as_expr(x)
        for node in graph.topological([x], stop=self._nodes):
            if node.op == "variable" and not isinstance(node.detail, Argument):
                raise UnsupportedError(f"it uses {node.detail}, which is no variable of the model")
            self._nodes[node] = graph.with_args(node, [self._nodes[arg] for arg in node.args])
        return self._nodes[x]

    def _dims(self, dims: Dims, shape: Shape) -> list[str | None] | None:
        if dims is None or len(dims) != len(shape):
            return None
        return [self._dim(dim, size) for dim, size in zip(dims, shape, strict=True)]

    def _dim(self, name: str | None, size: int) -> str | None:
        labels = self._labels.get(name) if name else None
        if (
            name is None
            or labels is None
            or size != (labels if isinstance(labels, int) else len(labels))
        ):
            return None
        name, declared = _storable(name), recorder.current("dim")
        if name not in declared.coords:
            taken = [*(x.name for x in self._unknowns.values()), *(x for x, _ in self._later)]
            if name in map(_storable, taken):
                return None
            try:
                verbs.dim(name, labels)
            except DataError:  # Labels that repeat cannot tell rows apart.
                verbs.dim(name, size)
        return name


def _storable(name: str) -> str:
    """A result file cannot hold a slash in a name. PyMC's nested models use two colons."""
    return name.replace("/", "::")
