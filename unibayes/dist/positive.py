"""Families on the positive half-line."""

import math

import numpy as np
from scipy import special

from unibayes import math as m
from unibayes.dist.base import Distribution, Standardized, parameter
from unibayes.dist.real import Cauchy, LocationScale, Normal, StudentT
from unibayes.dist.special import (
    INF,
    LOG_2,
    arctan,
    log1mexp,
    log_beta_below,
    log_gamma_above,
    log_gamma_below,
    log_rising_excess,
    log_sigmoid,
    square,
    xlogy,
)
from unibayes.dist.supports import NONNEGATIVE, POSITIVE, REAL, Interval, Support
from unibayes.graph import Shape, Value

__all__ = [
    "Exponential",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "LogLogistic",
    "LogNormal",
    "Lomax",
    "Pareto",
    "Weibull",
]

# A gamma draw of tiny shape underflows; keep it, and its reciprocal, inside the support.
_SMALLEST_DRAW = 1e-300


def _scaled(family: Distribution, scale: Value, standard: dict[str, Value]) -> Standardized:
    return Standardized(
        family._with(standard),
        lambda z: scale * z,
        lambda x: x / scale,
        lambda z: m.log(scale) + np.zeros(z.shape),
    )


class Folded(Distribution):
    """The absolute value of a distribution that is symmetric about zero."""

    def _whole(self) -> LocationScale:
        raise NotImplementedError

    def _support(self) -> Support:
        return NONNEGATIVE

    def _log_density(self, x: Value) -> Value:
        return self._whole()._log_density(x) + LOG_2

    def _log_sf(self, x: Value) -> Value:
        return self._whole()._log_sf(x) + LOG_2

    def _quantile(self, p: Value) -> Value:
        return -self._whole()._quantile((1 - p) / 2)

    def _mode(self) -> Value:
        return 0.0

    def _typical(self) -> Value:
        return self.scale  # type: ignore[attr-defined]

    def _standardized(self) -> Standardized:
        return _scaled(self, self._typical(), {"scale": np.float64(1)})

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return np.abs(self._whole()._draw(rng, batch))


class HalfNormal(Folded):
    """|X| for X ~ Normal(0, scale)."""

    scale: Value = parameter(POSITIVE)

    def _whole(self) -> LocationScale:
        return Normal(0, self.scale)

    def _log_cdf(self, x: Value) -> Value:
        z = x / self.scale
        return m.where(z < 1, m.log(m.erf(z / math.sqrt(2))), log1mexp(self._log_sf(x)))

    def _mean(self) -> Value:
        return self.scale * math.sqrt(2 / math.pi)

    def _variance(self) -> Value:
        return square(self.scale) * (1 - 2 / math.pi)


class HalfCauchy(Folded):
    """|X| for X ~ Cauchy(0, scale)."""

    scale: Value = parameter(POSITIVE)

    def _whole(self) -> LocationScale:
        return Cauchy(0, self.scale)

    def _log_cdf(self, x: Value) -> Value:
        z = x / self.scale
        return m.where(z < 1, m.log(2 / math.pi * arctan(z)), log1mexp(self._log_sf(x)))

    def _mean(self) -> Value:
        return INF

    def _variance(self) -> Value:
        return INF


class HalfStudentT(Folded):
    """|X| for X ~ StudentT(df, 0, scale)."""

    df: Value = parameter(POSITIVE)
    scale: Value = parameter(POSITIVE)

    def _whole(self) -> LocationScale:
        return StudentT(self.df, 0, self.scale)

    def _log_cdf(self, x: Value) -> Value:
        ratio = square(x / self.scale) / self.df
        return log_beta_below(0.5, self.df / 2, 1 / (1 + 1 / ratio), 1 / (1 + ratio))

    def _mean(self) -> Value:
        normal_mean = self.scale * math.sqrt(2 / math.pi)
        excess = m.exp(log_rising_excess(self.df / 2, 0.5)) * self.df / (self.df - 1)
        return m.where(self.df > 1, normal_mean * excess, INF)

    def _variance(self) -> Value:
        return m.where(self.df > 2, self._whole()._variance() - square(self._mean()), INF)


class LogNormal(Distribution):
    """exp(X) for X ~ Normal(loc, scale)."""

    loc: Value = parameter(REAL)
    scale: Value = parameter(POSITIVE)

    def _log(self) -> Normal:
        return Normal(self.loc, self.scale)

    def _support(self) -> Support:
        return POSITIVE

    def _log_density(self, x: Value) -> Value:
        log_x = m.log(x)
        return self._log()._log_density(log_x) - log_x

    def _log_cdf(self, x: Value) -> Value:
        return self._log()._log_cdf(m.log(x))

    def _log_sf(self, x: Value) -> Value:
        return self._log()._log_sf(m.log(x))

    def _quantile(self, p: Value) -> Value:
        return m.exp(self._log()._quantile(p))

    def _mean(self) -> Value:
        return m.exp(self.loc + square(self.scale) / 2)

    def _variance(self) -> Value:
        return m.expm1(square(self.scale)) * square(self._mean())

    def _mode(self) -> Value:
        return m.exp(self.loc - square(self.scale))

    def _typical(self) -> Value:
        return m.exp(self.loc)

    def _standardized(self) -> Standardized:
        log = self._log()
        return Standardized(
            Normal(0, 1),
            lambda z: m.exp(log._x(z)),
            lambda x: log._z(m.log(x)),
            lambda z: log._x(z) + m.log(self.scale),
        )

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return rng.lognormal(self.loc, self.scale, batch)


class Exponential(Distribution):
    """The exponential distribution, of mean 1 / rate."""

    rate: Value = parameter(POSITIVE, kw_only=True)

    def _support(self) -> Support:
        return NONNEGATIVE

    def _log_density(self, x: Value) -> Value:
        return m.log(self.rate) - self.rate * x

    def _log_sf(self, x: Value) -> Value:
        return -self.rate * x

    def _quantile(self, p: Value) -> Value:
        return -m.log1p(-p) / self.rate

    def _mean(self) -> Value:
        return 1 / self.rate

    def _variance(self) -> Value:
        return 1 / square(self.rate)

    def _mode(self) -> Value:
        return 0.0

    def _standardized(self) -> Standardized:
        return _scaled(self, 1 / self.rate, {"rate": np.float64(1)})


class Gamma(Distribution):
    """The gamma distribution, of mean shape / rate."""

    shape: Value = parameter(POSITIVE)
    rate: Value = parameter(POSITIVE, kw_only=True)
    _has_limits = True

    def _support(self) -> Support:
        return POSITIVE

    def _log_density(self, x: Value) -> Value:
        normalizer = self.shape * m.log(self.rate) - m.lgamma(self.shape)
        return xlogy(self.shape - 1, x) - self.rate * x + normalizer

    def _log_cdf(self, x: Value) -> Value:
        return log_gamma_below(self.shape, self.rate * x)

    def _log_sf(self, x: Value) -> Value:
        return log_gamma_above(self.shape, self.rate * x)

    def _quantile(self, p: Value) -> Value:
        self._require_numbers("a quantile", p)
        return special.gammaincinv(self.shape, p) / self.rate

    def _mean(self) -> Value:
        return self.shape / self.rate

    def _variance(self) -> Value:
        return self.shape / square(self.rate)

    def _mode(self) -> Value:
        return m.maximum(self.shape - 1, 0) / self.rate

    def _standardized(self) -> Standardized:
        return _scaled(self, 1 / self.rate, {"rate": np.float64(1)})

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return np.maximum(rng.standard_gamma(self.shape, batch) / self.rate, _SMALLEST_DRAW)


class InverseGamma(Distribution):
    """1 / X for X ~ Gamma(shape, rate=scale)."""

    shape: Value = parameter(POSITIVE)
    scale: Value = parameter(POSITIVE, kw_only=True)

    def _support(self) -> Support:
        return POSITIVE

    def _log_density(self, x: Value) -> Value:
        normalizer = self.shape * m.log(self.scale) - m.lgamma(self.shape)
        return normalizer - (self.shape + 1) * m.log(x) - self.scale / x

    def _log_cdf(self, x: Value) -> Value:
        return log_gamma_above(self.shape, self.scale / x)

    def _log_sf(self, x: Value) -> Value:
        return log_gamma_below(self.shape, self.scale / x)

    def _quantile(self, p: Value) -> Value:
        self._require_numbers("a quantile", p)
        return self.scale / special.gammainccinv(self.shape, p)

    def _mean(self) -> Value:
        return m.where(self.shape > 1, self.scale / (self.shape - 1), INF)

    def _variance(self) -> Value:
        return m.where(self.shape > 2, square(self._mean()) / (self.shape - 2), INF)

    def _mode(self) -> Value:
        return self.scale / (self.shape + 1)

    def _typical(self) -> Value:
        return self.scale / self.shape

    def _standardized(self) -> Standardized:
        return _scaled(self, self.scale, {"scale": np.float64(1)})

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return 1 / Gamma(self.shape, rate=self.scale)._draw(rng, batch)


class Weibull(Distribution):
    """The Weibull distribution: P(X > x) = exp(-(x / scale) ** shape)."""

    shape: Value = parameter(POSITIVE)
    scale: Value = parameter(POSITIVE, kw_only=True)
    _has_limits = True

    def _support(self) -> Support:
        return POSITIVE

    def _log_density(self, x: Value) -> Value:
        normalizer = m.log(self.shape) - self.shape * m.log(self.scale)
        return xlogy(self.shape - 1, x) + self._log_sf(x) + normalizer

    def _log_sf(self, x: Value) -> Value:
        return -m.exp(self.shape * (m.log(x) - m.log(self.scale)))

    def _quantile(self, p: Value) -> Value:
        return self.scale * (-m.log1p(-p)) ** (1 / self.shape)

    def _mean(self) -> Value:
        return self.scale * m.exp(m.lgamma(1 + 1 / self.shape))

    def _variance(self) -> Value:
        return square(self.scale) * m.exp(m.lgamma(1 + 2 / self.shape)) - square(self._mean())

    def _mode(self) -> Value:
        return self.scale * m.maximum(1 - 1 / self.shape, 0) ** (1 / self.shape)

    def _typical(self) -> Value:
        return self.scale


class LogLogistic(Distribution):
    """The log-logistic distribution: P(X > x) = 1 / (1 + (x / scale) ** shape)."""

    shape: Value = parameter(POSITIVE)
    scale: Value = parameter(POSITIVE, kw_only=True)

    def _log_odds(self, x: Value) -> Value:
        return self.shape * (m.log(x) - m.log(self.scale))

    def _support(self) -> Support:
        return POSITIVE

    def _log_density(self, x: Value) -> Value:
        return self._log_cdf(x) + self._log_sf(x) + m.log(self.shape) - m.log(x)

    def _log_cdf(self, x: Value) -> Value:
        return log_sigmoid(self._log_odds(x))

    def _log_sf(self, x: Value) -> Value:
        return log_sigmoid(-self._log_odds(x))

    def _quantile(self, p: Value) -> Value:
        return self.scale * m.exp(m.logit(p) / self.shape)

    def _moment(self, k: int) -> Value:
        angle = k * math.pi / self.shape
        return m.where(self.shape > k, self.scale**k * angle / m.sin(angle), INF)

    def _mean(self) -> Value:
        return self._moment(1)

    def _variance(self) -> Value:
        return m.where(self.shape > 2, self._moment(2) - square(self._mean()), INF)

    def _mode(self) -> Value:
        return self.scale * (m.maximum(self.shape - 1, 0) / (self.shape + 1)) ** (1 / self.shape)

    def _typical(self) -> Value:
        return self.scale


class Lomax(Distribution):
    """The Lomax distribution: P(X > x) = (1 + x / scale) ** -shape."""

    shape: Value = parameter(POSITIVE)
    scale: Value = parameter(POSITIVE, kw_only=True)

    def _support(self) -> Support:
        return NONNEGATIVE

    def _log_density(self, x: Value) -> Value:
        return m.log(self.shape / self.scale) - (self.shape + 1) * m.log1p(x / self.scale)

    def _log_sf(self, x: Value) -> Value:
        return -self.shape * m.log1p(x / self.scale)

    def _quantile(self, p: Value) -> Value:
        return self.scale * m.expm1(-m.log1p(-p) / self.shape)

    def _mean(self) -> Value:
        return m.where(self.shape > 1, self.scale / (self.shape - 1), INF)

    def _variance(self) -> Value:
        return m.where(self.shape > 2, square(self._mean()) * self.shape / (self.shape - 2), INF)

    def _mode(self) -> Value:
        return 0.0

    def _typical(self) -> Value:
        return self.scale / self.shape


class Pareto(Distribution):
    """The Pareto distribution: P(X > x) = (x / scale) ** -shape, for x from `scale` on."""

    shape: Value = parameter(POSITIVE)
    scale: Value = parameter(POSITIVE, kw_only=True)

    def _excess(self) -> Lomax:
        return Lomax(self.shape, scale=self.scale)

    def _support(self) -> Support:
        return Interval(self.scale)

    def _log_density(self, x: Value) -> Value:
        return self._excess()._log_density(x - self.scale)

    def _log_sf(self, x: Value) -> Value:
        return self._excess()._log_sf(x - self.scale)

    def _quantile(self, p: Value) -> Value:
        return self.scale + self._excess()._quantile(p)

    def _mean(self) -> Value:
        return self.scale + self._excess()._mean()

    def _variance(self) -> Value:
        return self._excess()._variance()

    def _mode(self) -> Value:
        return self.scale

    def _typical(self) -> Value:
        return self.scale + self._excess()._typical()
