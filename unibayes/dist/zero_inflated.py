"""Families with extra zeros."""

import dataclasses
from functools import cached_property
from typing import Self

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Distribution, Points, Rule, parameter
from unibayes.dist.special import INF, log1mexp, square
from unibayes.dist.supports import UNIT, Integers, Interval, Support, is_absent
from unibayes.dist.truncated import Truncated
from unibayes.errors import ModelError
from unibayes.graph import Shape, Value, numbers_of

__all__ = ['Hurdle', 'ZeroInflated']


class _WithZeros(Distribution):
    """Zero with probability `p_zero`, and else a draw of `_rest`."""

    d: Distribution = dataclasses.field()
    p_zero: Value = parameter(UNIT, kw_only=True)

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not isinstance(self.d, Distribution):
            raise ModelError(f"{name} takes a distribution first, not {self.d!r}.")
        self.d._interval("a form with extra zeros")
        self.d._require_independent(f"put inside {name}")
        if self.d._has_atom:
            raise ModelError(f"{name} takes a distribution with no point mass, not {self.d!r}.")
        super().__post_init__()

    @property
    def _rest(self) -> Distribution:
        return self.d

    @property
    def _has_atom(self) -> bool:
        return not self.d.support.is_discrete

    @property
    def _is_normalized(self) -> bool:
        return self.d._is_normalized

    def _batch_shape(self) -> Shape:
        return graph.common_shape(super()._batch_shape(), self.d.batch_shape)

    def _support(self) -> Support:
        whole = self.d._interval("bounds")
        return (Integers if whole.is_discrete else Interval)(
            whole.lower if is_absent(whole.lower) else m.minimum(whole.lower, 0),
            whole.upper if is_absent(whole.upper) else m.maximum(whole.upper, 0),
        )

    def _relations(self) -> list[Rule]:
        return self.d._rules()

    def _bind(self, shape: Shape | None) -> Distribution:
        return self._with({"d": self.d._bind(shape)})

    def _is_uniform_along_last_axis(self, skip: int = 0) -> bool:
        return super()._is_uniform_along_last_axis(skip) and self.d._is_uniform_along_last_axis(
            skip
        )

    def _log_inner(self, x: Value) -> Value:
        inside, value = self.d._contains(x), self.d._log_density(x)
        return value if inside is True else m.where(inside, value, -INF)

    def _log_density(self, x: Value) -> Value:
        rest = m.log1p(-self.p_zero) + self._log_inner(x)
        # Beside a point mass, a density at that point counts for nothing.
        at_zero = m.log(self.p_zero) if self._has_atom else m.logaddexp(m.log(self.p_zero), rest)
        return m.where(x == 0, at_zero, rest)

    def _log_tail(self, has_zero: Value, log_rest: Value) -> Value:
        rest = m.log1p(-self.p_zero) + log_rest
        return m.where(has_zero, m.logaddexp(m.log(self.p_zero), rest), rest)

    def _log_cdf(self, x: Value) -> Value:
        return self._log_tail(x >= 0, self._rest.log_cdf(x))

    def _log_sf(self, x: Value) -> Value:
        return self._log_tail(x < 0, self._rest.log_sf(x))

    def _quantile(self, p: Value) -> Value:
        self._require_numbers("a quantile", p)
        share, up_to_zero = 1 - self.p_zero, np.exp(self._rest.log_cdf(0))
        is_low = p <= share * up_to_zero
        x = self._rest.quantile(np.clip(np.where(is_low, p, p - self.p_zero) / share, 0, 1))
        return np.where(is_low | (p > share * up_to_zero + self.p_zero), x, 0)

    def _rest_moments(self) -> tuple[Value, Value]:
        """The first two moments of `_rest` about zero."""
        mean = self.d._mean()
        return mean, self.d._variance() + square(mean)

    def _mean(self) -> Value:
        return (1 - self.p_zero) * self._rest_moments()[0]

    def _variance(self) -> Value:
        return (1 - self.p_zero) * self._rest_moments()[1] - square(self._mean())

    def _mode(self) -> Value:
        if self._has_atom:
            return m.where(self.p_zero > 0, 0.0, self.d._mode())
        self._require_numbers("a mode")
        first, last = self.quantile(1e-12), self.quantile(1 - 1e-12)
        steps = np.arange(np.max(last - first) + 1).reshape(-1, *[1] * len(self.batch_shape))
        return first + self.log_prob(first + steps).argmax(0)

    def _typical(self) -> Value:
        return self.d._typical()

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return np.where(rng.random(batch) < self.p_zero, 0, self._rest._draw(rng, batch))

    def _simulate(self, rng: np.random.Generator, batch: Shape, points: Points) -> np.ndarray:
        p_zero = super()._at(points, len(batch)).p_zero
        if not np.all(UNIT.contains(p_zero)):
            raise ModelError(f"{type(self).__name__}'s p_zero must be among {UNIT}.")
        rest = self._rest._simulate(rng, batch, points)
        return np.where(rng.random(rest.shape) < p_zero, 0, rest)

    def _at(self, points: Points, batch_rank: int) -> Self:
        return super()._at(points, batch_rank)._with({"d": self.d._at(points, batch_rank)})


class ZeroInflated(_WithZeros):
    """Zero with probability `p_zero`, and else a draw of `d`, which may be zero too."""


class Hurdle(_WithZeros):
    """Zero with probability `p_zero`, and else a draw of `d` given that it is not zero."""

    def __post_init__(self) -> None:
        super().__post_init__()
        lower = numbers_of(self.d._interval("bounds").lower)
        if not self._has_atom and (lower is None or (lower < 0).any()):
            raise ModelError(f"Hurdle takes counts that cannot be negative, not {self.d!r}.")

    @cached_property
    def _rest(self) -> Distribution:
        return self.d if self._has_atom else Truncated(self.d, lower=1)

    def _log_nonzero(self) -> Value:
        """log P(d != 0), which needs no CDF."""
        zero = graph.constant(0.0) if self.d._expressions() else np.zeros(())
        return 0.0 if self._has_atom else log1mexp(self._log_inner(zero))

    def _log_density(self, x: Value) -> Value:
        rest = m.log1p(-self.p_zero) + self._log_inner(x) - self._log_nonzero()
        return m.where(x == 0, m.log(self.p_zero), rest)

    def _rest_moments(self) -> tuple[Value, Value]:
        first, second = super()._rest_moments()
        nonzero = m.exp(self._log_nonzero())
        return first / nonzero, second / nonzero
