"""Sets of values: where a distribution lives, and what its parameters may be."""

import dataclasses
import functools
import itertools
import operator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from unibayes import math as m
from unibayes.dist.autocorrelations import to_partials
from unibayes.dist.special import INF, floor, swap_last
from unibayes.graph import Expr, Shape, Value, as_expr, show

__all__ = ["REAL", "Interval", "Support", "is_absent", "same_value"]

_ROUNDING = 1e-6


def all_of(conditions: list[Value]) -> Value:
    """The conjunction of conditions, which is plain True if there are none to check."""
    real = [condition for condition in conditions if condition is not True]
    return functools.reduce(operator.and_, real) if real else True


def everywhere(condition: Value, axes: int) -> Value:
    """Whether a condition holds throughout the last `axes` axes."""
    if condition is True or not axes:
        return condition
    return m.sum(~condition, tuple(range(-axes, 0))) == 0


def is_absent(bound: Value) -> bool:
    """Whether a bound is infinite throughout."""
    return not isinstance(bound, Expr) and bool(np.isinf(bound).all())


@dataclass(frozen=True, eq=False, repr=False)
class Support:
    """A set of values. `event_rank` trailing axes make one value."""

    event_rank: ClassVar[int] = 0
    is_discrete: ClassVar[bool] = False

    @property
    def has_infinity(self) -> bool:
        return False

    def contains(self, x: Value) -> Value:
        """Whether each value of `x` is in the set."""
        raise NotImplementedError

    def constant_elements(self, event_shape: Shape) -> list[tuple[int, ...]]:
        """The positions within a value that are the same throughout the set."""
        return []

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            same_value(getattr(self, f.name), getattr(other, f.name))
            for f in dataclasses.fields(self)
        )

    def __hash__(self) -> int:
        return hash(type(self))


def same_value(a: Value, b: Value) -> bool:
    if isinstance(a, Expr) or isinstance(b, Expr):
        return a is b
    return bool(np.array_equal(a, b))


@dataclass(frozen=True, eq=False, repr=False)
class Interval(Support):
    """The real numbers between two bounds, which are included unless `open`."""

    lower: Value = -INF
    upper: Value = INF
    open: bool = False

    def contains(self, x: Value) -> Value:
        below = operator.lt if self.open else operator.le
        return all_of(
            [
                isinstance(x, Expr) or np.isfinite(x),
                is_absent(self.lower) or below(self.lower, x),
                is_absent(self.upper) or below(x, self.upper),
            ]
        )

    def __repr__(self) -> str:
        return self._description

    @functools.cached_property
    def _description(self) -> str:
        """Every check of a parameter names its support, in case it fails."""
        lower, upper = (show(as_expr(bound)) for bound in (self.lower, self.upper))
        noun = "whole numbers" if self.is_discrete else "real numbers"
        match is_absent(self.lower), is_absent(self.upper):
            case True, True:
                return f"the {noun}"
            case False, True:
                return f"the {noun} {'above' if self.open else 'from'} {lower}"
            case True, False:
                return f"the {noun} {'below' if self.open else 'up to'} {upper}"
        if self.open:
            return f"the {noun} strictly between {lower} and {upper}"
        return f"the {noun} from {lower} to {upper}"


class Integers(Interval):
    """The whole numbers between two bounds, both included."""

    is_discrete = True

    def contains(self, x: Value) -> Value:
        return all_of([super().contains(x), floor(x) == x])


class Bound(Support):
    """What a bound may be: any number, infinite ones too."""

    @property
    def has_infinity(self) -> bool:
        return True

    def contains(self, x: Value) -> Value:
        return isinstance(x, Expr) or ~np.isnan(x)

    def __repr__(self) -> str:
        return "the real numbers and ±inf"


@dataclass(frozen=True, eq=False, repr=False)
class Vectors(Support):
    """Vectors whose elements are in another set."""

    element: Support
    event_rank = 1

    @property
    def has_infinity(self) -> bool:
        return self.element.has_infinity

    def contains(self, x: Value) -> Value:
        return everywhere(self.element.contains(x), 1)

    def __repr__(self) -> str:
        return f"vectors of {self.element}"


class Increasing(Support):
    event_rank = 1

    def contains(self, x: Value) -> Value:
        return everywhere(x[..., :-1] < x[..., 1:], 1)

    def __repr__(self) -> str:
        return "increasing vectors"


class StationaryCoefficients(Support):
    event_rank = 1

    def contains(self, x: Value) -> Value:
        return everywhere(m.abs(to_partials(x)) < 1, 1)

    def __repr__(self) -> str:
        return "the coefficients of a stationary autoregression"


class Simplex(Support):
    event_rank = 1

    def contains(self, x: Value) -> Value:
        return everywhere(x >= 0, 1) & (m.abs(m.sum(x, -1) - 1) < _ROUNDING)

    def constant_elements(self, event_shape: Shape) -> list[tuple[int, ...]]:
        return [(0,)] if event_shape == (1,) else []

    def __repr__(self) -> str:
        return "vectors of probabilities that sum to 1"


@dataclass(frozen=True, eq=False, repr=False)
class ZeroSum(Support):
    """Arrays that sum to zero along each of their last `axes` axes."""

    axes: int = 1

    @property
    def event_rank(self) -> int:  # type: ignore[override]
        return self.axes

    def contains(self, x: Value) -> Value:
        axes = range(-self.axes, 0)
        vanishes = [m.abs(m.sum(x, a)) <= _ROUNDING * (1 + m.sum(m.abs(x), a)) for a in axes]
        return all_of([everywhere(holds, self.axes - 1) for holds in vanishes])

    def constant_elements(self, event_shape: Shape) -> list[tuple[int, ...]]:
        return list(np.ndindex(event_shape)) if 1 in event_shape else []

    def __repr__(self) -> str:
        return "vectors that sum to 0" if self.axes == 1 else "arrays that sum to 0 along each axis"


@dataclass(frozen=True, eq=False, repr=False)
class Counts(Support):
    """Vectors of counts with a given total."""

    total: Value
    event_rank = 1
    is_discrete = True

    def contains(self, x: Value) -> Value:
        return everywhere(COUNT.contains(x), 1) & (m.sum(x, -1) == self.total)

    def __repr__(self) -> str:
        return f"vectors of counts that sum to {show(as_expr(self.total))}"


class PositiveDefinite(Support):
    event_rank = 2

    def contains(self, x: Value) -> Value:
        size = m.sqrt(m.abs(m.diag(x)))
        slack = _ROUNDING * size[..., None] * size[..., None, :]
        return everywhere(m.abs(x - swap_last(x)) <= slack, 2) & (m.cholesky(x)[..., 0, 0] > 0)

    def __repr__(self) -> str:
        return "symmetric positive definite matrices"


class Correlation(PositiveDefinite):
    def contains(self, x: Value) -> Value:
        return super().contains(x) & everywhere(m.abs(m.diag(x) - 1) < _ROUNDING, 1)

    def constant_elements(self, event_shape: Shape) -> list[tuple[int, ...]]:
        return [(i, i) for i in range(event_shape[0])]

    def __repr__(self) -> str:
        return "correlation matrices"


class CholeskyFactor(Support):
    event_rank = 2

    def contains(self, x: Value) -> Value:
        above = 1 - np.tri(x.shape[-1])
        return everywhere(x * above == 0, 2) & everywhere(m.diag(x) > 0, 1)

    def __repr__(self) -> str:
        return "lower triangular matrices with a positive diagonal"


class CorrelationFactor(CholeskyFactor):
    def contains(self, x: Value) -> Value:
        return super().contains(x) & everywhere(m.abs(m.sum(x * x, -1) - 1) < _ROUNDING, 1)

    def constant_elements(self, event_shape: Shape) -> list[tuple[int, ...]]:
        return [(0, 0), *itertools.combinations(range(event_shape[0]), 2)]

    def __repr__(self) -> str:
        return "lower Cholesky factors of correlation matrices"


REAL = Interval()
POSITIVE = Interval(0.0, open=True)
NONNEGATIVE = Interval(0.0)
UNIT = Interval(0.0, 1.0)
INTEGER = Integers()
COUNT = Integers(0.0)
BOUND = Bound()
SIMPLEX = Simplex()
POSITIVE_DEFINITE = PositiveDefinite()
