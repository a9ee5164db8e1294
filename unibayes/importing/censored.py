"""A censored distribution, which other libraries have where we give an outcome an `upper`."""

import dataclasses
from typing import Self

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Distribution, Points, Rule, parameter
from unibayes.dist.supports import BOUND, Support, all_of
from unibayes.graph import Expr, Shape, Value, as_expr


class Censored(Distribution):
    """A draw of `d`, moved to the bound that it passes. Each bound holds the mass beyond it."""

    d: Distribution = dataclasses.field()
    lower: Value = parameter(BOUND, kw_only=True)
    upper: Value = parameter(BOUND, kw_only=True)

    def __post_init__(self) -> None:
        self.d._require_independent("censored")
        self.d.log_cdf(np.zeros(self.d.batch_shape))  # Refuses a family that has no CDF.
        super().__post_init__()

    def _batch_shape(self) -> Shape:
        return graph.common_shape(super()._batch_shape(), self.d.batch_shape)

    def _support(self) -> Support:
        whole = self.d._interval("a censored form")
        return dataclasses.replace(whole, lower=self.lower, upper=self.upper, open=False)

    def _relations(self) -> list[Rule]:
        return self.d._rules()

    def _contains(self, x: Value) -> Value:
        inside = self.d._contains(x)
        is_possible = inside is True or inside | (x == self.lower) | (x == self.upper)
        return all_of([super()._contains(x), is_possible])

    def _log_density(self, x: Value) -> Value:
        known = [as_expr(y) for y in (x, self.lower, self.upper) if as_expr(y).is_known]
        if isinstance(x, Expr) and x.ndim and len(known) == 3:
            return self._by_kind_of_row(*(np.broadcast_to(np.asarray(y), x.shape) for y in known))
        exact, below, above = (_term(self.d, x, kind) for kind in range(3))
        return m.where(x == self.upper, above, m.where(x == self.lower, below, exact))

    def _by_kind_of_row(self, x: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Expr:
        """The same terms, with a tail probability computed only for the rows that need it."""
        kinds = np.where(x == upper, 2, x == lower).ravel()
        parts = []
        for kind in np.unique(kinds):
            rows = np.flatnonzero(kinds == kind)
            members = self.d._members(x.shape, rows)
            assert members is not None
            terms = as_expr(_term(members, as_expr(x.flat[rows]), kind))
            parts.append(graph.broadcast(terms, rows.shape))
        places = np.argsort(np.argsort(kinds, kind="stable"))
        return graph.concatenate(parts, 0)[places].reshape(x.shape)

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return np.clip(self.d._draw(rng, batch), self.lower, self.upper)

    def _at(self, points: Points, batch_rank: int) -> Self:
        return super()._at(points, batch_rank)._with({"d": self.d._at(points, batch_rank)})


def _term(d: Distribution, x: Value, kind: int) -> Value:
    """The log density of an exact value (0), or the log mass up to it (1) or from it on (2)."""
    if kind == 0:
        return d._log_density(x)
    return d.log_cdf(x) if kind == 1 else d.log_sf(x - d.support.is_discrete)
