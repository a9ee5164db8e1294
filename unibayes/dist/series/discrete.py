"""A series of categories, each of which depends on the few before it.

A window is the last r values, as the digits of one number. Missing values are summed out by the
forward algorithm over windows, and drawn by backward sampling.
"""

from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Points
from unibayes.dist.categories import draw_category
from unibayes.dist.markov import evaluate_with
from unibayes.dist.series.named import NamedSeries
from unibayes.graph import Expr, Value, as_expr


class DiscreteSeries(NamedSeries):
    def _chances(self) -> Expr:
        """Of each value after each window, for every step and group. The first window is 0."""
        raise NotImplementedError

    @property
    def _values(self) -> np.ndarray:
        support: Any = self.support
        return np.arange(np.min(support.lower), np.max(support.upper) + 1.0)

    def _terms(self, x: Expr, is_seen: np.ndarray) -> Expr:
        return self._log_totals(self._allowed(x, is_seen))

    def _left_out(self, x: Expr, is_seen: np.ndarray) -> Expr:
        return -m.log(self._odds(x, is_seen).sum(-1))

    def _odds(self, x: Value, is_seen: np.ndarray) -> Expr:
        """The factor by which the likelihood would change if each step were seen at each value."""
        allowed = self._allowed(x, is_seen)
        return graph.gradient(self._log_totals(allowed), [allowed])[0]

    def _allowed(self, x: Value, is_seen: np.ndarray) -> Expr:
        return as_expr((x[..., None] == self._values) | ~is_seen[..., None])

    def _log_totals(self, allowed: Expr) -> Expr:
        return m.log((self._forward(allowed)[0] * allowed).sum(-1))

    def _forward(self, allowed: Expr) -> list[Expr]:
        """Each value's forecast; and the weights of a step's oldest value and new window."""
        chances = self._chances()
        *groups, windows, count = chances.shape[1:]

        def step(carries: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
            joint = carries[0][..., None] * rows[0]
            known = (joint * rows[1][..., None, :]).reshape(*groups, count, windows)
            following = known.sum(-2)
            return [following / following.sum(-1, keepdims=True)], [joint.sum(-2), known]

        start = graph.broadcast(as_expr(np.arange(windows) == 0), (*groups, windows))
        return graph.scan(step, [start], [chances, allowed], len(allowed))[1]

    def _fill(
        self, rng: np.random.Generator, points: Points, x: np.ndarray, is_seen: np.ndarray
    ) -> np.ndarray:
        parts = self._forward(self._allowed(x, is_seen))
        forecasts, weights = (evaluate_with(part, points, {}) for part in parts)
        codes = draw_category(rng, forecasts, forecasts.shape[:-1])
        count, windows = weights.shape[-2:]
        window = draw_category(rng, weights[:, -1].sum(-2), codes[:, 0].shape).astype(np.int64)
        for t in reversed(range(len(x))):
            codes[:, t] = np.where(is_seen[t], codes[:, t], window % count)
            column = np.take_along_axis(weights[:, t], window[..., None, None], -1)[..., 0]
            oldest = draw_category(rng, column, window.shape).astype(np.int64)
            window = (oldest * windows + window) // count
        return codes + self._values[0]
