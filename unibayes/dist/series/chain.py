"""A Markov chain of categories."""

from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import parameter
from unibayes.dist.categories import Categorical
from unibayes.dist.markov import Step, has_gaps
from unibayes.dist.series.discrete import DiscreteSeries
from unibayes.dist.series.named import starting_with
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


class MarkovChain(DiscreteSeries):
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
            return super()._terms(x, is_seen)
        table = m.log(as_expr(self.transition))
        table = table if self._is_homogeneous else self._by_step(table, table.shape[-2:])[1:]
        table = table.reshape(*table.shape[:-2], self._count**2)
        parts = [m.log(pick(self._first(), x[0]))[None]]
        if len(x) > 1:
            parts.append(pick(table, x[:-1] * self._count + x[1:]))
        return graph.concatenate(parts, 0)

    def _chances(self) -> Expr:
        by_step = self._by_step(self.transition, (self._count, self._count))
        return starting_with(self._first()[None, ..., None, :], by_step)

    def _mean_given(self, *_: Any) -> np.ndarray:
        raise self._lacks("mean, since its values are codes")
