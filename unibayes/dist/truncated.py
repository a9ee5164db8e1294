"""A distribution restricted to an interval."""

import dataclasses
from typing import Self

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Distribution, Points, Rule, parameter
from unibayes.dist.special import INF, floor
from unibayes.dist.supports import BOUND, Integers, Interval, Support, is_absent
from unibayes.errors import ModelError
from unibayes.graph import Shape, Value

__all__ = ['Truncated']

# With less mass than this, the whole distribution's quantile function has too few digits left.
_THIN = 1e-4


class Truncated(Distribution):
    """`d` given that it lies between lower and upper, both included."""

    d: Distribution = dataclasses.field()
    lower: Value = parameter(BOUND, kw_only=True, default=-INF)
    upper: Value = parameter(BOUND, kw_only=True, default=INF)

    def __post_init__(self) -> None:
        if not isinstance(self.d, Distribution):
            raise ModelError(f"Truncated takes a distribution first, not {self.d!r}.")
        self.d._require_independent("truncated")
        if self.d._has_atom:
            raise ModelError(f"Truncate the distribution inside {type(self.d).__name__} instead.")
        object.__setattr__(self, "lower", -INF if self.lower is None else self.lower)
        object.__setattr__(self, "upper", INF if self.upper is None else self.upper)
        super().__post_init__()

    def _batch_shape(self) -> Shape:
        return graph.common_shape(super()._batch_shape(), self.d.batch_shape)

    def _support(self) -> Support:
        whole = self.d._interval("a truncated form")
        lower, upper = self.lower, self.upper
        if whole.is_discrete:
            lower, upper = -floor(-lower), floor(upper)
        lower = (
            whole.lower
            if is_absent(lower)
            else lower
            if is_absent(whole.lower)
            else m.maximum(lower, whole.lower)
        )
        upper = (
            whole.upper
            if is_absent(upper)
            else upper
            if is_absent(whole.upper)
            else m.minimum(upper, whole.upper)
        )
        return (Integers if whole.is_discrete else Interval)(lower, upper)

    def _relations(self) -> list[Rule]:
        kept = self._interval("bounds")
        has_room = kept.lower <= kept.upper if kept.is_discrete else kept.lower < kept.upper
        self._log_kept()  # Refuses a family that has no CDF.
        return [*self.d._rules(), Rule("Truncated's bounds must leave some values", has_room)]

    def _contains(self, x: Value) -> Value:
        inside = self.d._contains(x)
        return super()._contains(x) if inside is True else super()._contains(x) & inside

    def _is_uniform_along_last_axis(self, skip: int = 0) -> bool:
        own = super()._is_uniform_along_last_axis(skip)
        return own and self.d._is_uniform_along_last_axis(skip)

    def _log_kept(self) -> Value:
        return self.d._log_mass(self.lower, self.upper)

    def _log_density(self, x: Value) -> Value:
        return self.d._log_density(x) - self._log_kept()

    def _log_cdf(self, x: Value) -> Value:
        return self.d._log_mass(self.lower, x) - self._log_kept()

    def _log_sf(self, x: Value) -> Value:
        return self.d._log_mass(x + self.support.is_discrete, self.upper) - self._log_kept()

    def _quantile(self, p: Value) -> Value:
        self._require_numbers("a quantile", p)
        kept, bounds = self._log_kept(), self._interval("a quantile")
        log_below = m.logaddexp(self.d.log_cdf(bounds.lower - bounds.is_discrete), m.log(p) + kept)
        log_above = m.logaddexp(self.d.log_sf(bounds.upper), m.log1p(-p) + kept)
        if bounds.is_discrete or np.any(np.exp(kept) < _THIN):
            x = self.d._invert(log_below, log_above)
        else:
            x = self.d.quantile(np.minimum(np.exp(log_below), np.nextafter(1, 0)))
        return np.clip(x, bounds.lower, bounds.upper)

    def _quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Points along a first axis, and weights that turn their sum into an expectation."""
        self._require_numbers("its moments")
        ones = [1] * len(self.batch_shape)
        if self.support.is_discrete:
            first, last = self.quantile(1e-16), self.quantile(1 - 1e-16)
            x = first + np.arange(np.max(last - first) + 1).reshape(-1, *ones)
            return x, np.exp(self.log_prob(x))
        # The tanh-sinh rule on the quantile function, which is smooth inside (0, 1).
        t = np.linspace(-4.5, 4.5, 289).reshape(-1, *ones)
        logit = np.pi * np.sinh(t)
        log_p, log_q = -m.softplus(-logit), -m.softplus(logit)
        weights = np.cosh(t) * np.exp(log_p + log_q)
        return self._invert(log_p, log_q), weights / weights.sum()

    def _is_heavy(self, moment: Value) -> tuple[np.ndarray, np.ndarray]:
        """Whether the left and the right tail are kept and make this moment diverge."""
        bounds = self._interval("moments")
        return ~np.isfinite(moment) & np.isinf(bounds.lower), ~np.isfinite(moment) & np.isinf(
            bounds.upper
        )

    def _mean(self) -> Value:
        x, weights = self._quadrature()
        left, right = self._is_heavy(self.d.mean)
        return (weights * x).sum(0) + np.where(left, -INF, 0) + np.where(right, INF, 0)

    def _variance(self) -> Value:
        x, weights = self._quadrature()
        left, right = self._is_heavy(self.d.variance)
        return np.where(left | right, INF, (weights * (x - (weights * x).sum(0)) ** 2).sum(0))

    def _mode(self) -> Value:
        bounds = self._interval("a mode")
        return m.clip(self.d._mode(), bounds.lower, bounds.upper)

    def _typical(self) -> Value:
        inside = self.d._typical()
        return m.where((self.lower < inside) & (inside < self.upper), inside, np.nan)

    def _at(self, points: Points, batch_rank: int) -> Self:
        return super()._at(points, batch_rank)._with({"d": self.d._at(points, batch_rank)})
