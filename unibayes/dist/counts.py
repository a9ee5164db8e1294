"""Families of counts."""

import numpy as np

from unibayes import math as m
from unibayes.dist.base import Distribution, Rule, parameter
from unibayes.dist.special import (
    INF,
    floor,
    log_beta_below,
    log_choose,
    log_gamma_above,
    log_gamma_below,
    log_rising,
    log_rising_excess,
    log_sigmoid,
    square,
    times,
    xlog1py,
    xlogy,
)
from unibayes.dist.supports import (
    COUNT,
    INTEGER,
    NONNEGATIVE,
    POSITIVE,
    REAL,
    UNIT,
    Integers,
    Support,
)
from unibayes.errors import UnsupportedError
from unibayes.graph import Shape, Value
from unibayes.graph.numbers import numbers_of

__all__ = [
    "Bernoulli",
    "BetaBinomial",
    "Binomial",
    "DiscreteUniform",
    "Geometric",
    "NegativeBinomial",
    "Poisson",
]

# NumPy's generator refuses larger rates; there the normal limit is exact to rounding.
_LARGEST_POISSON_RATE = 1e15


def _draw_poisson(rng: np.random.Generator, rate: np.ndarray, batch: Shape) -> np.ndarray:
    counts = rng.poisson(np.minimum(rate, _LARGEST_POISSON_RATE), batch)
    if np.all(rate <= _LARGEST_POISSON_RATE):
        return np.asarray(counts)
    huge = np.round(rate * (1 + rng.standard_normal(batch) / np.sqrt(rate)))
    return np.where(rate <= _LARGEST_POISSON_RATE, counts, huge)


class Bernoulli(Distribution):
    """1 with probability p, else 0; p may be given as sigmoid(logits) or ndtr(probits)."""

    p: Value = parameter(UNIT, default=None)
    logits: Value = parameter(REAL, kw_only=True, default=None)
    probits: Value = parameter(REAL, kw_only=True, default=None)
    _one_of = ("p", "logits", "probits")

    def _support(self) -> Support:
        return Integers(0.0, 1.0)

    def _log_density(self, x: Value) -> Value:
        if self.logits is not None:
            return -m.softplus((1 - 2 * x) * self.logits)
        if self.probits is not None:
            return m.log_ndtr((2 * x - 1) * self.probits)
        return xlogy(x, self.p) + xlog1py(1 - x, -self.p)

    def _log_cdf(self, x: Value) -> Value:
        return self._log_density(0.0)

    def _log_sf(self, x: Value) -> Value:
        return self._log_density(1.0)

    def _quantile(self, p: Value) -> Value:
        return m.where(p > 1 - self._mean(), 1, 0)

    def _mean(self) -> Value:
        if self.logits is not None:
            return m.sigmoid(self.logits)
        return self.p if self.probits is None else m.ndtr(self.probits)

    def _variance(self) -> Value:
        return m.exp(self._log_density(0.0) + self._log_density(1.0))

    def _mode(self) -> Value:
        return m.where(self._mean() > 0.5, 1, 0)


class Binomial(Distribution):
    """The successes in n trials; p may be given as sigmoid(logits)."""

    n: Value = parameter(COUNT)
    p: Value = parameter(UNIT, default=None)
    logits: Value = parameter(REAL, kw_only=True, default=None)
    _one_of = ("p", "logits")

    def _chances(self) -> tuple[Value, Value]:
        """Of a success and of a failure."""
        if self.p is not None:
            return self.p, 1 - self.p
        return m.sigmoid(self.logits), m.sigmoid(-self.logits)

    def _support(self) -> Support:
        return Integers(0.0, self.n)

    def _log_density(self, x: Value) -> Value:
        if self.p is not None:
            kernel = xlogy(x, self.p) + xlog1py(self.n - x, -self.p)
        else:
            kernel = times(x, log_sigmoid(self.logits)) + times(
                self.n - x, log_sigmoid(-self.logits)
            )
        return kernel + log_choose(self.n, x)

    def _log_cdf(self, x: Value) -> Value:
        success, failure = self._chances()
        return log_beta_below(self.n - x, x + 1, failure, success)

    def _log_sf(self, x: Value) -> Value:
        return log_beta_below(x + 1, self.n - x, *self._chances())

    def _mean(self) -> Value:
        return self.n * self._chances()[0]

    def _variance(self) -> Value:
        return self._mean() * self._chances()[1]

    def _mode(self) -> Value:
        return m.minimum(floor((self.n + 1) * self._chances()[0]), self.n)

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return rng.binomial(self.n.astype(np.int64), self._chances()[0], batch)


class Poisson(Distribution):
    """The Poisson distribution; its rate may be given as exp(log_rate)."""

    rate: Value = parameter(NONNEGATIVE, default=None)
    log_rate: Value = parameter(REAL, kw_only=True, default=None)
    _one_of = ("rate", "log_rate")

    def _support(self) -> Support:
        return COUNT

    def _log_density(self, x: Value) -> Value:
        log_rate = m.log(self.rate) if self.log_rate is None else self.log_rate
        return times(x, log_rate) - self._mean() - m.lgamma(x + 1)

    def _log_cdf(self, x: Value) -> Value:
        return log_gamma_above(x + 1, self._mean())

    def _log_sf(self, x: Value) -> Value:
        return log_gamma_below(x + 1, self._mean())

    def _mean(self) -> Value:
        return self.rate if self.log_rate is None else m.exp(self.log_rate)

    def _variance(self) -> Value:
        return self._mean()

    def _mode(self) -> Value:
        return floor(self._mean())

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return _draw_poisson(rng, self._mean(), batch)


class NegativeBinomial(Distribution):
    """A Poisson count with a gamma rate, of variance mean + mean² / dispersion."""

    mean: Value = parameter(NONNEGATIVE, kw_only=True)
    dispersion: Value = parameter(POSITIVE, kw_only=True)

    def _support(self) -> Support:
        return COUNT

    def _log_density(self, x: Value) -> Value:
        # Arranged as a Poisson term and corrections that vanish as the dispersion grows.
        r = self.dispersion
        damping = (r + x) * m.log1p(self.mean / r)
        return xlogy(x, self.mean) - damping + log_rising_excess(r, x) - m.lgamma(x + 1)

    def _log_cdf(self, x: Value) -> Value:
        total = self.dispersion + self.mean
        return log_beta_below(self.dispersion, x + 1, self.dispersion / total, self.mean / total)

    def _log_sf(self, x: Value) -> Value:
        total = self.dispersion + self.mean
        return log_beta_below(x + 1, self.dispersion, self.mean / total, self.dispersion / total)

    def _mean(self) -> Value:
        return self.mean

    def _variance(self) -> Value:
        return self.mean + square(self.mean) / self.dispersion

    def _mode(self) -> Value:
        return floor(self.mean * m.maximum(1 - 1 / self.dispersion, 0))

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return _draw_poisson(
            rng, rng.gamma(self.dispersion, self.mean / self.dispersion, batch), batch
        )


class Geometric(Distribution):
    """The number of the first trial to succeed, from 1; p may be given as sigmoid(logits)."""

    p: Value = parameter(UNIT, default=None)
    logits: Value = parameter(REAL, kw_only=True, default=None)
    _one_of = ("p", "logits")

    def _log_success(self) -> Value:
        return log_sigmoid(self.logits) if self.p is None else m.log(self.p)

    def _log_failure(self) -> Value:
        return log_sigmoid(-self.logits) if self.p is None else m.log1p(-self.p)

    def _support(self) -> Support:
        return Integers(1.0)

    def _relations(self) -> list[Rule]:
        return [] if self.p is None else [Rule("Geometric's p must be above 0", self.p > 0)]

    def _log_density(self, x: Value) -> Value:
        return self._log_sf(x - 1) + self._log_success()

    def _log_sf(self, x: Value) -> Value:
        return times(x, self._log_failure())

    def _mean(self) -> Value:
        return m.exp(-self._log_success())

    def _variance(self) -> Value:
        return m.exp(self._log_failure() - 2 * self._log_success())

    def _mode(self) -> Value:
        return 1.0

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return np.floor(rng.standard_exponential(batch) / -self._log_failure()) + 1


class BetaBinomial(Distribution):
    """The successes in n trials whose common chance is drawn from Beta(a, b)."""

    n: Value = parameter(COUNT)
    a: Value = parameter(POSITIVE)
    b: Value = parameter(POSITIVE)

    def _support(self) -> Support:
        return Integers(0.0, self.n)

    def _log_density(self, x: Value) -> Value:
        ways = log_rising(self.a, x) + log_rising(self.b, self.n - x)
        return ways - log_rising(self.a + self.b, self.n) + log_choose(self.n, x)

    def _table(self, rank: int) -> tuple[np.ndarray, Value]:
        """Every count along a first axis, before `rank` others, and its log probability."""
        trials = numbers_of(self.n)
        if trials is None:
            raise UnsupportedError("BetaBinomial needs a known n for its CDF.")
        counts = np.arange(trials.max() + 1.0).reshape(-1, *[1] * max(rank, len(self.batch_shape)))
        return counts, m.where(counts <= self.n, self._log_density(counts), -INF)

    def _log_cdf(self, x: Value) -> Value:
        counts, log_p = self._table(x.ndim)
        return m.logsumexp(m.where(counts <= x, log_p, -INF), 0)

    def _log_sf(self, x: Value) -> Value:
        counts, log_p = self._table(x.ndim)
        return m.logsumexp(m.where(counts > x, log_p, -INF), 0)

    def _mean(self) -> Value:
        return self.n * self.a / (self.a + self.b)

    def _variance(self) -> Value:
        total = self.a + self.b
        return self._mean() * self.b / total * (total + self.n) / (total + 1)

    def _mode(self) -> Value:
        self._require_numbers("its mode")
        return self._table(0)[1].argmax(0)

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return rng.binomial(self.n.astype(np.int64), rng.beta(self.a, self.b, batch), batch)


class DiscreteUniform(Distribution):
    """Equal chances for the whole numbers from lower to upper, both included."""

    lower: Value = parameter(INTEGER)
    upper: Value = parameter(INTEGER)

    def _count(self) -> Value:
        return self.upper - self.lower + 1

    def _support(self) -> Support:
        return Integers(self.lower, self.upper)

    def _relations(self) -> list[Rule]:
        return [Rule("DiscreteUniform's lower must not exceed its upper", self.lower <= self.upper)]

    def _log_density(self, x: Value) -> Value:
        return -m.log(self._count())

    def _log_cdf(self, x: Value) -> Value:
        return m.log((x - self.lower + 1) / self._count())

    def _log_sf(self, x: Value) -> Value:
        return m.log((self.upper - x) / self._count())

    def _mean(self) -> Value:
        return (self.lower + self.upper) / 2

    def _variance(self) -> Value:
        return (square(self._count()) - 1) / 12

    def _mode(self) -> Value:
        return np.nan

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return rng.integers(self.lower.astype(int), self.upper.astype(int), batch, endpoint=True)
