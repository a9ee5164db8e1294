"""Location-scale families on the whole real line."""

import math

import numpy as np
from scipy import special

from unibayes import math as m
from unibayes.dist.base import Distribution, Standardized, parameter
from unibayes.dist.special import (
    INF,
    LOG_2,
    LOG_PI,
    LOG_TAU,
    arctan,
    log1mexp,
    log_beta_below,
    log_rising_excess,
    log_sigmoid,
    square,
)
from unibayes.dist.supports import POSITIVE, REAL, Support
from unibayes.graph import Shape, Value

__all__ = ["Cauchy", "Gumbel", "Laplace", "Logistic", "Normal", "SkewNormal", "StudentT"]


class LocationScale(Distribution):
    """loc + scale * z. A family gives the formulas of z, taken as symmetric unless it says not."""

    def _support(self) -> Support:
        return REAL

    def _z(self, x: Value) -> Value:
        return (x - self.loc) / self.scale  # type: ignore[attr-defined]

    def _x(self, z: Value) -> Value:
        return self.loc + self.scale * z  # type: ignore[attr-defined]

    def _log_scale(self) -> Value:
        return m.log(self.scale)  # type: ignore[attr-defined]

    def _standard_log_density(self, z: Value) -> Value:
        raise NotImplementedError

    def _standard_log_cdf(self, z: Value) -> Value:
        raise NotImplementedError

    def _log_density(self, x: Value) -> Value:
        return self._standard_log_density(self._z(x)) - self._log_scale()

    def _log_cdf(self, x: Value) -> Value:
        return self._standard_log_cdf(self._z(x))

    def _log_sf(self, x: Value) -> Value:
        return self._standard_log_cdf(-self._z(x))

    def _mean(self) -> Value:
        return self._x(0.0)

    def _mode(self) -> Value:
        return self._x(0.0)

    def _typical(self) -> Value:
        return self._mode()

    def _standardized(self) -> Standardized:
        base = self._with({"loc": np.float64(0), "scale": np.float64(1)})
        return Standardized(base, self._x, self._z, lambda z: self._log_scale() + np.zeros(z.shape))


class Normal(LocationScale):
    """The normal distribution; `scale` is its standard deviation."""

    loc: Value = parameter(REAL)
    scale: Value = parameter(POSITIVE)

    def _standard_log_density(self, z: Value) -> Value:
        return -0.5 * square(z) - 0.5 * LOG_TAU

    def _standard_log_cdf(self, z: Value) -> Value:
        return m.log_ndtr(z)

    def _quantile(self, p: Value) -> Value:
        self._require_numbers("a quantile", p)
        return self._x(special.ndtri(p))

    def _variance(self) -> Value:
        return square(self.scale)

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return self._x(rng.standard_normal(batch))


class SkewNormal(LocationScale):
    """The skew normal, of density 2 φ(z) Φ(skew z) (Azzalini 1985). `loc` is not its mean."""

    loc: Value = parameter(REAL)
    scale: Value = parameter(POSITIVE)
    skew: Value = parameter(REAL, kw_only=True)

    def _delta(self) -> Value:
        return self.skew / m.sqrt(1 + square(self.skew))

    def _standard_log_density(self, z: Value) -> Value:
        return m.log_ndtr(self.skew * z) - 0.5 * square(z) + (LOG_2 - 0.5 * LOG_TAU)

    def _standard_log_cdf(self, z: Value) -> Value:
        raise self._lacks("CDF")

    def _mean(self) -> Value:
        return self._x(math.sqrt(2 / math.pi) * self._delta())

    def _variance(self) -> Value:
        return square(self.scale) * (1 - 2 / math.pi * square(self._delta()))

    def _mode(self) -> Value:
        raise self._lacks("mode in closed form")

    def _typical(self) -> Value:
        return self._mean()

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        folded, plain = np.abs(rng.standard_normal(batch)), rng.standard_normal(batch)
        return self._x((self.skew * folded + plain) / np.sqrt(1 + square(self.skew)))


class StudentT(LocationScale):
    """Student's t distribution with `df` degrees of freedom."""

    df: Value = parameter(POSITIVE)
    loc: Value = parameter(REAL)
    scale: Value = parameter(POSITIVE)

    def _standard_log_density(self, z: Value) -> Value:
        normalizer = log_rising_excess(self.df / 2, 0.5) - 0.5 * LOG_TAU
        return normalizer - (self.df + 1) / 2 * m.log1p(square(z) / self.df)

    def _standard_log_cdf(self, z: Value) -> Value:
        ratio = square(z) / self.df
        tail = log_beta_below(self.df / 2, 0.5, 1 / (1 + ratio), 1 / (1 + 1 / ratio)) - LOG_2
        # The tangent at the centre, where the formula's own derivative is 0 times infinity.
        near_centre = m.log1p(2 * z * m.exp(self._standard_log_density(0.0))) - LOG_2
        return m.where(m.abs(z) < 1e-8, near_centre, m.where(z < 0, tail, log1mexp(tail)))

    def _quantile(self, p: Value) -> Value:
        self._require_numbers("a quantile", p)
        return self._x(special.stdtrit(self.df, p))

    def _mean(self) -> Value:
        return m.where(self.df > 1, self.loc, np.nan)

    def _variance(self) -> Value:
        finite = square(self.scale) * self.df / (self.df - 2)
        return m.where(self.df > 2, finite, m.where(self.df > 1, INF, np.nan))

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return self._x(rng.standard_t(self.df, batch))


class Cauchy(LocationScale):
    """The Cauchy distribution, which has no mean."""

    loc: Value = parameter(REAL)
    scale: Value = parameter(POSITIVE)

    def _standard_log_density(self, z: Value) -> Value:
        return -m.log1p(square(z)) - LOG_PI

    def _standard_log_cdf(self, z: Value) -> Value:
        tail = arctan(1 / m.abs(z)) / math.pi
        far = m.where(z < 0, m.log(tail), m.log1p(-tail))
        return m.where(m.abs(z) < 1, m.log(0.5 + arctan(z) / math.pi), far)

    def _quantile(self, p: Value) -> Value:
        return self._x(-m.cos(math.pi * p) / m.sin(math.pi * m.minimum(p, 1 - p)))

    def _mean(self) -> Value:
        return np.nan

    def _variance(self) -> Value:
        return np.nan


class Laplace(LocationScale):
    """The double exponential distribution, of density exp(-|z|) / 2."""

    loc: Value = parameter(REAL)
    scale: Value = parameter(POSITIVE)

    def _standard_log_density(self, z: Value) -> Value:
        return -m.abs(z) - LOG_2

    def _standard_log_cdf(self, z: Value) -> Value:
        return m.where(z < 0, z - LOG_2, m.log1p(-0.5 * m.exp(-z)))

    def _quantile(self, p: Value) -> Value:
        return self._x(m.where(p < 0.5, m.log(2 * p), -m.log(2 * (1 - p))))

    def _variance(self) -> Value:
        return 2 * square(self.scale)


class Logistic(LocationScale):
    """The logistic distribution, whose CDF is the sigmoid."""

    loc: Value = parameter(REAL)
    scale: Value = parameter(POSITIVE)

    def _standard_log_density(self, z: Value) -> Value:
        return log_sigmoid(z) + log_sigmoid(-z)

    def _standard_log_cdf(self, z: Value) -> Value:
        return log_sigmoid(z)

    def _quantile(self, p: Value) -> Value:
        return self._x(m.logit(p))

    def _variance(self) -> Value:
        return square(math.pi * self.scale) / 3


class Gumbel(LocationScale):
    """The Gumbel distribution of maxima, whose CDF is exp(-exp(-z))."""

    loc: Value = parameter(REAL)
    scale: Value = parameter(POSITIVE)

    def _standard_log_density(self, z: Value) -> Value:
        return -z - m.exp(-z)

    def _standard_log_cdf(self, z: Value) -> Value:
        return -m.exp(-z)

    def _log_sf(self, x: Value) -> Value:
        z = self._z(x)
        return m.where(z > 40, -z, log1mexp(-m.exp(-z)))

    def _quantile(self, p: Value) -> Value:
        return self._x(-m.log(-m.log(p)))

    def _mean(self) -> Value:
        return self._x(np.euler_gamma)

    def _variance(self) -> Value:
        return square(math.pi * self.scale) / 6
