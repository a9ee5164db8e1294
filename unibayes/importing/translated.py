"""A distribution of another library that is none of our families."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Points
from unibayes.dist.custom import Argument, Custom, Placeholder, Portable
from unibayes.dist.special import INF
from unibayes.dist.supports import REAL, Interval, Support, all_of, everywhere
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr

Sampler = Callable[[np.random.Generator, int, Sequence[np.ndarray]], np.ndarray]
"""Draws for a count of settings, given the values of some inputs at each along a first axis."""


class Translated(Custom):
    """The source's own log density, as `terms` in the variable `value`.

    It is drawn from by the source's own code too: `sampler`, which is given the `inputs`.
    `increasing` says that the source defines it on increasing vectors, and normalises it there.
    """

    _family: str = dataclasses.field()
    _kind: Support = dataclasses.field()
    _inputs: tuple[Expr, ...] = dataclasses.field()
    _centre: Expr | None = dataclasses.field()
    _increasing: bool = dataclasses.field()

    def __init__(
        self,
        family: str,
        value: Expr,
        terms: Value,
        support: Support = REAL,
        *,
        normalized: bool = True,
        sampler: Sampler | None = None,
        inputs: Sequence[Value] = (),
        centre: Value = None,
        increasing: bool = False,
    ) -> None:
        x = graph.variable(Argument("x"), value.shape)
        (body,) = graph.substitute([as_expr(terms)], {value: x})
        if body.shape != x.shape[: body.ndim] or body.ndim > x.ndim - support.event_rank:
            body = body.sum()
        lower, upper = (
            (support.lower, support.upper) if isinstance(support, Interval) else (-INF, INF)
        )
        if isinstance(support, Interval):
            support = dataclasses.replace(support, lower=-INF, upper=INF)
        self.__dict__.update(
            _function=None,
            _sampler=sampler and Portable(sampler),
            _argument_node=Placeholder(x),
            _body=body,
            normalized=normalized,
            lower=lower,
            upper=upper,
            _family=family,
            _kind=support,
            _inputs=tuple(map(as_expr, inputs)),
            _centre=None if centre is None else as_expr(centre),
            _increasing=increasing,
        )
        self.__post_init__()

    @property
    def _always_increases(self) -> bool:
        return self._increasing

    def _support(self) -> Support:
        if isinstance(self._kind, Interval):
            return dataclasses.replace(self._kind, lower=self.lower, upper=self.upper)
        return self._kind

    def _contains(self, x: Value) -> Value:
        axes = len(self.event_shape) - self.support.event_rank
        return everywhere(all_of([self.support.contains(x)]), axes)

    def _is_uniform_along_last_axis(self, skip: int = 0) -> bool:
        return False

    def _typical(self) -> Value:
        if self._centre is not None:
            return self._centre
        return m.clip(0.0, self.lower, self.upper) if self.support.is_discrete else np.nan

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        raise UnsupportedError(f"An imported {self._family} is drawn only inside its model.")

    def _simulate(self, rng: np.random.Generator, batch: Shape, points: Points) -> np.ndarray:
        if self._sampler is None:
            raise UnsupportedError(f"Its source has no way to draw from this {self._family}.")
        draws = self._sampler(rng, points.count, [points.evaluate(x) for x in self._inputs])
        shape = (points.count, *batch, *self.event_shape)
        if np.size(draws) != np.prod(shape):
            raise UnsupportedError(
                f"Its source's draws from this {self._family} have another shape than its values."
            )
        return np.asarray(draws, dtype=float).reshape(shape)

    def _describe(self, names: Mapping[Expr, str]) -> str:
        return f"{self._family}(...)"
