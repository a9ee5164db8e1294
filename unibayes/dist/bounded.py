"""Families on an interval."""

import math

import numpy as np
from scipy import special

from unibayes import math as m
from unibayes.dist.base import Distribution, Rule, parameter
from unibayes.dist.special import LOG_TAU, floor, log_beta, log_beta_below, square, xlog1py, xlogy
from unibayes.dist.supports import NONNEGATIVE, POSITIVE, REAL, Interval, Support
from unibayes.graph import Shape, Value

__all__ = ["Beta", "Uniform", "VonMises"]


class Beta(Distribution):
    """The beta distribution, of mean a / (a + b)."""

    a: Value = parameter(POSITIVE)
    b: Value = parameter(POSITIVE)
    _has_limits = True

    def _support(self) -> Support:
        return Interval(0.0, 1.0, open=True)

    def _log_density(self, x: Value) -> Value:
        return xlogy(self.a - 1, x) + xlog1py(self.b - 1, -x) - log_beta(self.a, self.b)

    def _log_cdf(self, x: Value) -> Value:
        return log_beta_below(self.a, self.b, x, 1 - x)

    def _log_sf(self, x: Value) -> Value:
        return log_beta_below(self.b, self.a, 1 - x, x)

    def _quantile(self, p: Value) -> Value:
        self._require_numbers("a quantile", p)
        return special.betaincinv(self.a, self.b, p)

    def _mean(self) -> Value:
        return self.a / (self.a + self.b)

    def _variance(self) -> Value:
        return self.a * self.b / (square(self.a + self.b) * (self.a + self.b + 1))

    def _mode(self) -> Value:
        left, right = m.maximum(self.a - 1, 0), m.maximum(self.b - 1, 0)
        at_an_end = m.where(
            (self.a == 1) & (self.b < 1), 1, m.where((self.a < 1) & (self.b == 1), 0, np.nan)
        )
        return m.where(left + right > 0, left / (left + right), at_an_end)

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return np.clip(rng.beta(self.a, self.b, batch), 1e-300, np.nextafter(1, 0))


class Uniform(Distribution):
    """The uniform distribution between two bounds, which may depend on unknowns."""

    lower: Value = parameter(REAL)
    upper: Value = parameter(REAL)

    def _support(self) -> Support:
        return Interval(self.lower, self.upper)

    def _relations(self) -> list[Rule]:
        return [Rule("Uniform's lower must be below its upper", self.lower < self.upper)]

    def _log_density(self, x: Value) -> Value:
        return -m.log(self.upper - self.lower)

    def _log_cdf(self, x: Value) -> Value:
        return m.log((x - self.lower) / (self.upper - self.lower))

    def _log_sf(self, x: Value) -> Value:
        return m.log((self.upper - x) / (self.upper - self.lower))

    def _quantile(self, p: Value) -> Value:
        return self.lower + p * (self.upper - self.lower)

    def _mean(self) -> Value:
        return (self.lower + self.upper) / 2

    def _variance(self) -> Value:
        return square(self.upper - self.lower) / 12

    def _mode(self) -> Value:
        return np.nan


class VonMises(Distribution):
    """An angle from -π to π, of density ∝ exp(concentration cos(x - loc))."""

    loc: Value = parameter(REAL)
    concentration: Value = parameter(NONNEGATIVE, kw_only=True)

    def _support(self) -> Support:
        return Interval(-math.pi, math.pi)

    def _log_density(self, x: Value) -> Value:
        normalizer = LOG_TAU + m.log_bessel_i(0, self.concentration)
        return self.concentration * m.cos(x - self.loc) - normalizer

    def _mode(self) -> Value:
        return self.loc - math.tau * floor(self.loc / math.tau + 0.5)

    def _typical(self) -> Value:
        return self._mode()

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return rng.vonmises(self._mode(), self.concentration, batch)
