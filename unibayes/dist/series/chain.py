"""A Markov chain of categories."""

from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Points, parameter
from unibayes.dist.categories import Categorical, draw_category
from unibayes.dist.markov import Step, evaluate_with
from unibayes.dist.series.named import NamedSeries, has_gaps
from unibayes.dist.special import pick
from unibayes.dist.supports import SIMPLEX, Integers, Simplex, Support, everywhere
from unibayes.errors import ModelError
from unibayes.graph import Expr, Shape, Value, as_expr


class Transitions(Simplex):
    event_rank = 2

    def contains(self, x: Value) -> Value:
        return everywhere(super().contains(x), 1)

    def __repr__(self) -> str:
        return "matrices whose rows are probabilities that sum to 1"


class MarkovChain(NamedSeries):
    """Codes from 0, where transition[i, j] is the probability that j follows i.

    `init` holds the probabilities of the first code, which by default are equal.

    >>> np.exp(MarkovChain([[0.9, 0.1], [0.3, 0.7]]).log_prob([0, 1, 1]))
    array([0.5, 0.1, 0.7])
    """

    transition: Value = parameter(Transitions())
    init: Value = parameter(SIMPLEX, kw_only=True, default=None)

    def _batch_shape(self) -> Shape:
        sizes = {*self.transition.shape[-2:], *(() if self.init is None else self.init.shape[-1:])}
        if len(sizes) > 1:
            raise ModelError(
                "MarkovChain needs a square transition matrix, and an init of its size, but has "
                f"the sizes {sorted(sizes)}."
            )
        return super()._batch_shape()

    def _support(self) -> Support:
        return Integers(0.0, self._count - 1.0)

    @property
    def _count(self) -> int:
        return self.transition.shape[-1]

    @property
    def _is_homogeneous(self) -> bool:
        return self.transition.ndim - 2 < len(self.batch_shape)

    def _first(self) -> Expr:
        if self.init is None:
            return self._by_step(1 / self._count, (self._count,))[0]
        return self._by_group("init", 1)

    def _recursion(self) -> tuple[Step, Value, Value]:
        codes = np.arange(self._count)

        def step(chances: Expr, row: Any) -> Any:
            following = self.transition if row is None else row
            law = Categorical(np.full(self._count, 1 / self._count))._with({"p": chances})
            return law, lambda y: ((y[..., None] == codes)[..., None] * following).sum(-2)

        return step, self._first(), None if self._is_homogeneous else self._onward()

    def _onward(self) -> Expr:
        """The matrix that leads from each step to the next. The last is never felt."""
        by_step = self._by_step(self.transition, (self._count, self._count))
        return graph.concatenate([by_step[1:], by_step[-1:]], 0)

    def _terms(self, x: Expr, is_seen: np.ndarray) -> Expr:
        if has_gaps(is_seen):
            return m.log(pick(self._forecasts(self._allowed(x, is_seen)), x))
        table = m.log(as_expr(self.transition))
        table = table if self._is_homogeneous else self._by_step(table, table.shape[-2:])[1:]
        table = table.reshape(*table.shape[:-2], self._count**2)
        parts = [m.log(pick(self._first(), x[0]))[None]]
        if len(x) > 1:
            parts.append(pick(table, x[:-1] * self._count + x[1:]))
        return graph.concatenate(parts, 0)

    def _allowed(self, x: Value, is_seen: np.ndarray) -> Expr:
        return as_expr((x[..., None] == np.arange(self._count)) | ~is_seen[..., None])

    def _forecasts(self, allowed: Expr) -> Expr:
        """The probabilities at each step, given the earlier ones that were seen."""

        def step(carries: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
            known = carries[0] * rows[0]
            known = known / known.sum(-1, keepdims=True)
            return [(known[..., None] * rows[1]).sum(-2)], carries

        return graph.scan(step, [self._first()], [allowed, self._onward()], len(allowed))[1][0]

    def _mean_given(self, *_: Any) -> np.ndarray:
        raise self._lacks("mean, since its values are codes")

    def _fill(
        self, rng: np.random.Generator, points: Points, x: np.ndarray, is_seen: np.ndarray
    ) -> np.ndarray:
        forecasts = evaluate_with(self._forecasts(self._allowed(x, is_seen)), points, {})
        transition = points.evaluate(as_expr(self.transition))
        ones = (1,) * (x.ndim + 3 - transition.ndim)
        transition = transition.reshape(points.count, *ones, *transition.shape[1:])
        transition = np.broadcast_to(transition, (*forecasts.shape, self._count))
        draws = draw_category(rng, forecasts, forecasts.shape[:-1])
        following = np.ones(forecasts[:, 0].shape)
        for t in reversed(range(len(x))):
            filled = draw_category(rng, forecasts[:, t] * following, following.shape[:-1])
            draws[:, t] = np.where(is_seen[t], draws[:, t], filled)
            code = np.where(is_seen[t], x[t], filled).astype(np.int64)
            following = np.take_along_axis(transition[:, t], code[..., None, None], -1)[..., 0]
        return draws
