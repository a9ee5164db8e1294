"""Smooth maps from unconstrained coordinates onto each support, with their Jacobians."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist import supports
from unibayes.dist.autocorrelations import from_partials, to_partials
from unibayes.dist.special import LOG_2, log_sigmoid
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr


class Transform(Protocol):
    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the coordinates for values of `shape`."""

    def constrain(self, u: Expr) -> tuple[Expr, Expr]:
        """The value at `u`, and terms whose sum is log |det Jacobian|."""

    def unconstrain(self, x: Expr) -> Expr:
        """The coordinates of `x`."""


def transform_onto(support: supports.Support, ordered: bool = False) -> Transform:
    """The map onto `support`, or onto its increasing vectors."""
    if not support.is_discrete:
        match support:
            case supports.Interval(lower, upper):
                return (Ordered if ordered else Bounded)(lower, upper)
            case supports.Vectors(supports.Interval(lower, upper)):
                return (Ordered if ordered else Bounded)(lower, upper)
            case supports.Simplex() if not ordered:
                return SimplexTransform()
            case supports.StationaryCoefficients() if not ordered:
                return StationaryTransform()
            case supports.ZeroSum(axes) if not ordered:
                return ZeroSumTransform(axes)
            case supports.Correlation() if not ordered:
                return CorrelationMatrixTransform()
            case supports.PositiveDefinite() if not ordered:
                return CovarianceTransform()
            case supports.CorrelationFactor() if not ordered:
                return CorrelationTransform()
    raise UnsupportedError(f"No smooth map leads onto {'ordered ' * ordered}{support}.")


@dataclass(frozen=True, eq=False)
class Bounded:
    """An increasing map, element by element: the identity, an exponential or a sigmoid."""

    lower: Value
    upper: Value

    def free_shape(self, shape: Shape) -> Shape:
        return shape

    def constrain(self, u: Expr) -> tuple[Expr, Expr]:
        low, high = self._finite_bounds()
        width = high - low
        return (
            self._by_case(u, low + m.exp(u), high - m.exp(-u), low + width * m.sigmoid(u)),
            self._by_case(0.0, u, -u, m.log(width) + log_sigmoid(u) + log_sigmoid(-u)),
        )

    def unconstrain(self, x: Expr) -> Expr:
        low, high = self._finite_bounds()
        return self._by_case(x, m.log(x - low), -m.log(high - x), m.log((x - low) / (high - x)))

    def _finite_bounds(self) -> tuple[Value, Value]:
        """The bounds, with stand-ins for the infinite ones that keep unused branches finite."""
        has_low, has_high = _is_finite(self.lower), _is_finite(self.upper)
        low = _choose(has_low, self.lower, _choose(has_high, self.upper - 1, 0.0))
        return low, _choose(has_high, self.upper, low + 1)

    def _by_case(self, neither: Value, low: Value, high: Value, both: Value) -> Expr:
        has_low, has_high = _is_finite(self.lower), _is_finite(self.upper)
        return as_expr(
            _choose(has_low, _choose(has_high, both, low), _choose(has_high, high, neither))
        )


def _is_finite(bound: Value) -> np.ndarray:
    if isinstance(bound, Expr):
        known = graph.known_value(bound)
        return np.array(True) if known is None else np.isfinite(known)
    return np.isfinite(bound)


def _choose(condition: np.ndarray, a: Value, b: Value) -> Value:
    return a if condition.all() else m.where(condition, a, b) if condition.any() else b


class Ordered(Bounded):
    """A first coordinate and log gaps along the last axis, then the map onto the bounds."""

    def constrain(self, u: Expr) -> tuple[Expr, Expr]:
        rising = m.cumsum(m.concatenate([u[..., :1], m.exp(u[..., 1:])], -1), -1)
        x, log_jacobian = super().constrain(rising)
        return x, log_jacobian.sum() + u[..., 1:].sum()

    def unconstrain(self, x: Expr) -> Expr:
        rising = super().unconstrain(x)
        return m.concatenate([rising[..., :1], m.log(rising[..., 1:] - rising[..., :-1])], -1)


@dataclass(frozen=True)
class ZeroSumTransform:
    """Orthonormal coordinates, from a Householder reflection along each of the last `axes` axes."""

    axes: int = 1

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[: -self.axes], *(size - 1 for size in shape[-self.axes :]))

    def constrain(self, u: Expr) -> tuple[Expr, Expr]:
        for axis in range(-self.axes, 0):
            k, total = u.shape[axis] + 1, u.sum(axis, keepdims=True)
            u = m.concatenate([u - total / (k + math.sqrt(k)), -total / math.sqrt(k)], axis)
        return u, as_expr(0.0)

    def unconstrain(self, x: Expr) -> Expr:
        for axis in range(x.ndim - self.axes, x.ndim):
            k = x.shape[axis]
            head, last = (graph.slice_along(x, axis, at) for at in (range(k - 1), range(k - 1, k)))
            x = head - last / (1 + math.sqrt(k))
        return x


class SimplexTransform:
    """A softmax of orthonormal coordinates of the zero-sum vectors, so no element is special."""

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def constrain(self, u: Expr) -> tuple[Expr, Expr]:
        k, (centred, _) = u.shape[-1] + 1, ZeroSumTransform().constrain(u)
        log_x = centred - m.logsumexp(centred, -1, keepdims=True)
        return m.exp(log_x), log_x.sum(-1) + 0.5 * math.log(k)

    def unconstrain(self, x: Expr) -> Expr:
        return ZeroSumTransform().unconstrain(m.log(x) - m.log(x).mean(-1, keepdims=True))


class StationaryTransform:
    """Partial autocorrelations through tanh (Barndorff-Nielsen and Schou 1973)."""

    def free_shape(self, shape: Shape) -> Shape:
        return shape

    def constrain(self, u: Expr) -> tuple[Expr, Expr]:
        lags = np.arange(1, u.shape[-1] + 1)
        log_above, log_below = LOG_2 + log_sigmoid(2 * u), LOG_2 + log_sigmoid(-2 * u)
        return from_partials(m.tanh(u)), (lags + 1) // 2 * log_above + (lags // 2 + 1) * log_below

    def unconstrain(self, x: Expr) -> Expr:
        return graph.numpy_call("arctanh", (to_partials(x),), {})


class CovarianceTransform:
    """The log diagonal of the Cholesky factor, then the entries below it."""

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def constrain(self, u: Expr) -> tuple[Expr, Expr]:
        n = math.isqrt(2 * u.shape[-1])
        log_diagonal = u[..., :n]
        factor = _below_diagonal(u[..., n:], n) + m.exp(log_diagonal)[..., None] * np.eye(n)
        return factor @ factor.mT, log_diagonal * np.arange(n + 1, 1, -1) + LOG_2

    def unconstrain(self, x: Expr) -> Expr:
        factor = m.cholesky(x)
        below = factor[(..., *np.tril_indices(x.shape[-1], -1))]
        return m.concatenate([m.log(m.diag(factor)), below], -1)


class CorrelationTransform:
    """Canonical partial correlations through tanh (Lewandowski, Kurowicka and Joe 2009)."""

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def constrain(self, u: Expr) -> tuple[Expr, Expr]:
        n = math.isqrt(2 * u.shape[-1]) + 1
        log_left = _below_diagonal(2 * LOG_2 + log_sigmoid(2 * u) + log_sigmoid(-2 * u), n)
        log_room = 0.5 * (log_left.cumsum(-1) - log_left)
        factor = (_below_diagonal(m.tanh(u), n) + np.eye(n)) * m.exp(log_room)
        return factor, log_left + log_room * np.tri(n, k=-1)

    def unconstrain(self, x: Expr) -> Expr:
        room = m.sqrt((x * x)[..., ::-1].cumsum(-1)[..., ::-1])
        below = (..., *np.tril_indices(x.shape[-1], -1))
        return graph.numpy_call("arctanh", (x[below] / room[below],), {})


class CorrelationMatrixTransform(CorrelationTransform):
    """The same coordinates for R = L Lᵀ, whose Jacobian in L is Π L[i, i] ** (n - 1 - i)."""

    def constrain(self, u: Expr) -> tuple[Expr, Expr]:
        factor, log_jacobian = super().constrain(u)
        n = factor.shape[-1]
        stretch = m.log(m.diag(factor)) * np.arange(n - 1, -1, -1)
        return m.where(np.eye(n), 1.0, factor @ factor.mT), log_jacobian.sum(-1) + stretch

    def unconstrain(self, x: Expr) -> Expr:
        return super().unconstrain(m.cholesky(x))


def _below_diagonal(entries: Expr, n: int) -> Expr:
    """n by n matrices that hold `entries` below the diagonal, row by row, and else zeros."""
    positions = np.zeros((n, n), dtype=int)
    positions[np.tril_indices(n, -1)] = 1 + np.arange(entries.shape[-1])
    return m.concatenate([np.zeros((*entries.shape[:-1], 1)), entries], -1)[..., positions]
