"""Families on the codes 0 to K - 1."""

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Distribution, parameter
from unibayes.dist.special import INF, log1mexp, log_sigmoid, logdiffexp, pick, square
from unibayes.dist.supports import BOUND, REAL, SIMPLEX, Increasing, Integers, Support, Vectors
from unibayes.graph import Shape, Value

__all__ = ["Categorical", "OrderedLogistic", "OrderedProbit"]


def draw_category(rng: np.random.Generator, p: np.ndarray, batch: Shape) -> np.ndarray:
    """Codes of shape `batch`, by the probabilities on the last axis of `p`."""
    edges = np.cumsum(p, -1)
    target = rng.random(batch) * edges[..., -1]
    codes = np.zeros(batch, dtype=np.int64)
    for edge in np.moveaxis(edges[..., :-1], -1, 0):
        codes += target >= edge
    return codes


class Categories(Distribution):
    """What follows from a table of log probabilities, one for each code."""

    def _count(self) -> int:
        raise NotImplementedError

    def _table(self) -> Value:
        raise NotImplementedError

    def _codes(self) -> np.ndarray:
        return np.arange(float(self._count()))

    def _support(self) -> Support:
        return Integers(0.0, self._count() - 1.0)

    def _log_density(self, x: Value) -> Value:
        table = self._table()
        if graph.numbers_of(x) is None and x.shape == table.shape[:-1]:
            # An unknown index might reach any row, and would hide that a chain's steps are apart.
            return m.sum(m.where(self._codes() == x[..., None], table, 0.0), -1)
        return pick(table, x)

    def _log_cdf(self, x: Value) -> Value:
        return m.logsumexp(m.where(self._codes() <= x[..., None], self._table(), -INF), -1)

    def _log_sf(self, x: Value) -> Value:
        return m.logsumexp(m.where(self._codes() > x[..., None], self._table(), -INF), -1)

    def _mean(self) -> Value:
        return m.sum(m.exp(self._table()) * self._codes(), -1)

    def _variance(self) -> Value:
        return m.sum(m.exp(self._table()) * square(self._codes() - self._mean()[..., None]), -1)

    def _mode(self) -> Value:
        table = self._table()
        is_mode = table == m.max(table, -1, keepdims=True)
        return -m.max(m.where(is_mode, -self._codes(), -INF), -1) + 0.0

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return draw_category(rng, np.exp(self._table()), batch)


class Categorical(Categories):
    """Code k with probability p[k]; p may be given as softmax(logits)."""

    p: Value = parameter(SIMPLEX, default=None)
    logits: Value = parameter(Vectors(BOUND), kw_only=True, default=None)
    _one_of = ("p", "logits")

    def _count(self) -> int:
        return (self.logits if self.p is None else self.p).shape[-1]

    def _table(self) -> Value:
        if self.p is not None:
            return m.log(self.p)
        return self.logits - m.logsumexp(self.logits, -1, keepdims=True)


class OrderedCategories(Categories):
    """The codes of the intervals between `cutpoints`, in which `eta` plus some noise falls."""

    eta: Value = parameter(REAL)
    cutpoints: Value = parameter(Increasing())

    def _count(self) -> int:
        return self.cutpoints.shape[-1] + 1

    def _table(self) -> Value:
        codes = self._codes().reshape(-1, *[1] * len(self.batch_shape))
        return np.moveaxis(self._log_density(codes), 0, -1)


class OrderedLogistic(OrderedCategories):
    """Ordered codes, with P(y <= k) = sigmoid(cutpoints[k] - eta)."""

    def _log_density(self, x: Value) -> Value:
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which cannot cancel.
        cuts = self.cutpoints
        ends = np.zeros((*cuts.shape[:-1], 1))
        log_gaps = m.concatenate([ends, log1mexp(cuts[..., :-1] - cuts[..., 1:]), ends], -1)
        return (
            m.where(x < self._count() - 1, self._log_cdf(x), 0)
            + m.where(x > 0, self._log_sf(x - 1), 0)
            + pick(log_gaps, x)
        )

    def _log_cdf(self, x: Value) -> Value:
        return log_sigmoid(pick(self.cutpoints, x) - self.eta)

    def _log_sf(self, x: Value) -> Value:
        return log_sigmoid(self.eta - pick(self.cutpoints, x))


class OrderedProbit(OrderedCategories):
    """Ordered codes, with P(y <= k) = ndtr(cutpoints[k] - eta)."""

    def _log_density(self, x: Value) -> Value:
        # Φ(b) - Φ(a) = Φ(-a) - Φ(-b): reflect the interval into the left tail, where Φ has digits.
        a, b = pick(self.cutpoints, x - 1) - self.eta, pick(self.cutpoints, x) - self.eta
        is_first, is_last = x == 0, x == self._count() - 1
        is_reflected = is_last | ((x > 0) & (a + b > 0))
        upper, lower = m.where(is_reflected, -a, b), m.where(is_reflected, -b, a)
        whole = m.log_ndtr(upper)
        return m.where(is_first | is_last, whole, logdiffexp(whole, m.log_ndtr(lower)))

    def _log_cdf(self, x: Value) -> Value:
        return m.log_ndtr(pick(self.cutpoints, x) - self.eta)

    def _log_sf(self, x: Value) -> Value:
        return m.log_ndtr(self.eta - pick(self.cutpoints, x))
