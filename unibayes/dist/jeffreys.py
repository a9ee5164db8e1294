"""Priors that are derived from a family's Fisher information."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Distribution, Rule, parameter
from unibayes.dist.box_integrals import Box, LogDensity, Margin
from unibayes.dist.conditioning import steady_basis
from unibayes.dist.counts import Bernoulli, Binomial
from unibayes.dist.custom import Argument
from unibayes.dist.fisher_information import Family, information_matrix, information_root, trace
from unibayes.dist.special import INF
from unibayes.dist.supports import BOUND, Interval, Support, Vectors, all_of, is_absent
from unibayes.dist.vectors import log_det_factor
from unibayes.errors import ModelError, UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr, numbers_of

__all__ = ["Jeffreys", "Reference"]


@dataclasses.dataclass(frozen=True, eq=False)
class _Formula:
    """A traced log density of `theta`, with a slot for each latent that the family used."""

    theta: Expr
    slots: tuple[Expr, ...]
    body: Expr
    family: Distribution
    """The family at `theta`, to be printed."""

    def __call__(self, theta: Expr, latents: Sequence[Value]) -> Expr:
        given = dict(zip(self.slots, map(as_expr, latents), strict=True))
        return graph.substitute([self.body], {self.theta: theta} | given)[0]

    def __getstate__(self) -> Any:
        # Operands first, so that pickle never recurses down the graph.
        return graph.topological([self.body, *self.family._expressions()]), self.__dict__

    def __setstate__(self, state: Any) -> None:
        self.__dict__.update(state[1])


class InformationPrior(Distribution):
    """What the Jeffreys and reference priors share: tracing, normalising and sampling."""

    _formula: _Formula = dataclasses.field()
    _latents: tuple[Expr, ...] = dataclasses.field()
    _log_mass_found: float | None = dataclasses.field()
    lower: Value = parameter(BOUND)
    upper: Value = parameter(BOUND)

    def __init__(
        self,
        family: Family,
        *,
        lower: Value = None,
        upper: Value = None,
        shape: int | Shape | None = None,
    ) -> None:
        name = type(self).__name__
        lower, upper = -INF if lower is None else lower, INF if upper is None else upper
        bounds = graph.common_shape(as_expr(lower).shape, as_expr(upper).shape)
        shape = bounds if shape is None else graph.as_shape(shape)
        if len(shape) > 1 or min(shape, default=1) < 1 or not graph.fits(bounds, shape):
            raise ModelError(
                f"{name}'s parameter is a number or a vector that its bounds fit, but it has the "
                f"shape {shape} and they have {bounds}."
            )
        theta = graph.variable(Argument("θ"), shape)
        p = self._traced(family, theta)
        self.__dict__.update(
            _formula=_Formula(theta, (), as_expr(0.0), p),
            _latents=(),
            _log_mass_found=None,
            lower=lower,
            upper=upper,
        )
        self.__post_init__()
        root = information_root(p, theta)
        self._require_valid(p)
        basis = self._basis(p, root)
        body = self._log_kernel(information_matrix(p, theta, basis), np.log(np.diag(basis)).sum())
        # Where rounding overflows the information, the density must not become infinite.
        body = m.where(all_of([body < INF, *(r.holds.min() for r in p._open_rules())]), body, -INF)
        latents = tuple(x for x in graph.variables([body]) if x is not theta)
        slots = tuple(graph.variable(Argument(x.detail), x.shape) for x in latents)
        lifted = dict(zip(latents, slots, strict=True))
        p = p._map(lambda x: graph.substitute([x], lifted)[0])
        formula = _Formula(theta, slots, graph.substitute([body], lifted)[0], p)
        self.__dict__.update(_formula=formula, _latents=latents)
        if self._box is not None and not latents:
            self.__dict__.update(_log_mass_found=self._box.log_mass(self._on_rows(body)))

    def _log_kernel(self, information: Expr, log_volume: float) -> Expr:
        """From the information along a basis, and the log of that basis's determinant."""
        raise NotImplementedError

    def _least_interesting_first(self) -> list[int]:
        return list(range(self._formula.theta.size))

    def _traced(self, family: Family, theta: Expr) -> Distribution:
        try:
            return trace(family, theta)
        except (IndexError, TypeError) as error:
            raise ModelError(
                f"{type(self).__name__} calls its family with one value of shape {theta.shape}, "
                f"which failed: {error}. For several numbers, give `shape=` and index the vector."
            ) from error

    @cached_property
    def _box(self) -> Box | None:
        """The bounds, unless they depend on latents."""
        lower, upper = numbers_of(self.lower), numbers_of(self.upper)
        if lower is None or upper is None:
            return None
        return Box(*(np.broadcast_to(b, self.event_shape).ravel() for b in (lower, upper)))

    def _is_closed(self, x: Expr) -> bool:
        """Whether `x` can be evaluated at the box's probes."""
        is_own = all(node is self._formula.theta for node in graph.variables([x]))
        return is_own and self._box is not None

    def _on_rows(self, x: Expr) -> LogDensity:
        theta = self._formula.theta
        return lambda rows: graph.evaluate_many(
            [x], {theta: rows.reshape(len(rows), *theta.shape)}, len(rows)
        )[0]

    def _require_valid(self, p: Distribution) -> None:
        if self._box is None:
            return
        probes = self._box.probes()
        for text, holds in p._open_rules():
            if self._is_closed(holds) and not self._on_rows(holds)(probes).all():
                raise ModelError(
                    f"{text}, which fails between the bounds of {self!r}. Give `lower=` and "
                    "`upper=` within which it holds, or write the family in free parameters."
                )

    def _basis(self, p: Distribution, root: Expr) -> np.ndarray:
        order = self._least_interesting_first()
        if self._box is None or not self._is_closed(root):
            return np.eye(len(order))
        at = self._on_rows(root)
        basis = steady_basis((at(x[None])[0] for x in self._box.probes_at_all_scales()), order)
        if basis is None:
            raise ModelError(
                f"The information of {p!r} is singular: the data cannot tell some values of "
                "the parameter apart. Write the family with fewer parameters."
            )
        return basis

    @property
    def _is_normalized(self) -> bool:
        return self._log_mass_found is not None

    @property
    def _is_for_a_chance(self) -> bool:
        """Whether θ is just the p of Bernoulli trials, which makes this Beta(1/2, 1/2)."""
        theta, family = self._formula.theta, self._formula.family
        is_plain = isinstance(family, Bernoulli | Binomial) and family.p is theta
        is_whole = self.support == Interval(0.0, 1.0, open=True)
        return is_plain and is_whole and self._is_normalized and not theta.shape

    def _batch_shape(self) -> Shape:
        return ()

    def _event_shape(self) -> Shape:
        return self._formula.theta.shape

    def _support(self) -> Support:
        interval = Interval(self.lower, self.upper, open=True)
        return Vectors(interval) if self.event_shape else interval

    def _relations(self) -> list[Rule]:
        text = f"{type(self).__name__}'s lower must be below its upper"
        return [Rule(text, m.sum(self.lower >= self.upper) == 0)]

    def _log_density(self, x: Value) -> Value:
        formula, event = self._formula, self.event_shape
        batch, rows = x.shape[: x.ndim - len(event)], x.reshape(-1, *event)
        kernel: Value
        if not graph.is_symbolic(x, self._latents):
            kernel = self._on_rows(formula(formula.theta, self._latents))(rows)
        elif len(rows) == 1:
            kernel = formula(as_expr(x).reshape(event), self._latents)
        else:
            _, kernel = m.scan(lambda _, row: (None, formula(row, self._latents)), None, rows)
        return kernel.reshape(batch) - (self._log_mass_found or 0.0)

    def _typical(self) -> Value:
        return np.nan

    @cached_property
    def _margins(self) -> list[Margin] | None:
        assert self._box is not None
        return self._box.margins(self._on_rows(self._formula.body))

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        if not self._is_normalized or self._box is None or self._margins is None:
            raise UnsupportedError(f"{self!r} is not normalised, so it cannot be sampled.")
        box = self._box
        x = box.at(np.stack([_invert(margin, rng.random(batch)) for margin in self._margins], -1))
        x = np.clip(x, np.nextafter(box.lower, INF), np.nextafter(box.upper, -INF))
        return x.reshape(batch + self.event_shape)

    def _describe(self, names: Mapping[Expr, str]) -> str:
        bounds = [
            f", {key}={graph.show(as_expr(bound), names)}"
            for key, bound in (("lower", self.lower), ("upper", self.upper))
            if not is_absent(bound)
        ]
        return f"{type(self).__name__}(θ: {self._formula.family!r}{''.join(bounds)})"

    def __eq__(self, other: object) -> bool:
        """Two are equal if they have the same bounds, and the same density at the probes."""
        if not isinstance(other, InformationPrior) or type(other) is not type(self):
            return NotImplemented
        if self._expressions() or other._expressions() or self._box is None:
            return self is other
        x = self._box.probes().reshape(-1, *self.event_shape)
        is_alike = self.event_shape == other.event_shape and self.support == other.support
        return is_alike and np.allclose(self.log_prob(x), other.log_prob(x), 1e-12, 1e-12)

    __hash__ = Distribution.__hash__


def _invert(margin: Margin, u: np.ndarray) -> np.ndarray:
    """The quantiles of a margin, from a monotone cubic through its CDF."""
    from scipy.interpolate import PchipInterpolator

    rises = np.diff(margin.cdf, prepend=0) > 1e-14
    cdf = margin.cdf[rises]
    return PchipInterpolator(cdf, margin.grid[rises])(np.clip(u, cdf[0], cdf[-1]))


class Jeffreys(InformationPrior):
    """The prior of density sqrt(det I(θ)), which is the same in every parameterisation.

    `family` maps θ, a number or a vector of `shape`, to the data's distribution, as in
    `Jeffreys(lambda p: dist.Binomial(10, p), lower=0, upper=1)`. The density is normalised if
    its integral is finite, it is a product over the elements of θ, and it uses no latent.
    """

    __init__ = InformationPrior.__init__

    def _log_kernel(self, information: Expr, log_volume: float) -> Expr:
        if information.size == 1:
            return 0.5 * m.log(information.reshape(())) - log_volume
        return log_det_factor(m.cholesky(information)) - log_volume


class Reference(InformationPrior):
    """The reference prior of Berger and Bernardo (1992), one element of θ at a time.

    `order` lists the positions of θ from the most to the least interesting; by default, as they
    stand. Let h_j be the information about the j-th when those before it are known and those after
    it are not. If each h_j(θ) = a_j(θ_j) b_j(the others), as in every location-scale family, the
    prior is Π sqrt(a_j(θ_j)). Otherwise it is refused. For one parameter it is `Jeffreys`.
    """

    order: tuple[int, ...] | None = dataclasses.field()

    def __init__(
        self,
        family: Family,
        *,
        lower: Value = None,
        upper: Value = None,
        shape: int | Shape | None = None,
        order: Sequence[int] | None = None,
    ) -> None:
        self.__dict__.update(order=None if order is None else graph.as_shape(order))
        super().__init__(family, lower=lower, upper=upper, shape=shape)

    def _least_interesting_first(self) -> list[int]:
        size = self._formula.theta.size
        order = list(range(size) if self.order is None else self.order)
        if sorted(order) != list(range(size)):
            raise ModelError(f"Reference's order must list each of 0 to {size - 1}, not {order}.")
        return order[::-1]

    def _log_kernel(self, information: Expr, log_volume: float) -> Expr:
        theta, box, size = self._formula.theta, self._box, len(information)
        order = self._least_interesting_first()[::-1]
        if size == 1:
            return 0.5 * m.log(information.reshape(())) - log_volume
        if box is None or not self._is_closed(information):
            raise UnsupportedError(
                "A reference prior with nuisance parameters cannot use other latents. Make them "
                "elements of its parameter."
            )
        # In this order, the diagonal of the Cholesky factor holds each sqrt(h_j).
        backwards = np.array(order[::-1])
        log_roots = m.log(m.diag(m.cholesky(information[backwards][:, backwards])))
        total = as_expr(0.0)
        for j, log_root in zip(backwards.tolist(), log_roots, strict=True):
            if not box.separates(self._on_rows(log_root), j):
                raise UnsupportedError(
                    f"The information about θ[{j}] in {self._formula.family!r} is not a function "
                    f"of θ[{j}] times one of the rest, so for the order {order} the prior "
                    "is a limit of integrals with no closed form. Try another order, or Jeffreys."
                )
            alone = m.where(np.arange(size) == j, theta, box.anchor())
            total = total + graph.substitute([log_root], {theta: alone})[0]
        at_centre = self._on_rows(total)(box.at(np.zeros((1, size))))[0]
        return total - (at_centre if np.isfinite(at_centre) else 0.0)
