"""Finite mixtures."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Distribution, Points, Rule, parameter
from unibayes.dist.categories import draw_category
from unibayes.dist.special import INF, square, times
from unibayes.dist.supports import SIMPLEX, Integers, Interval, Support, is_absent
from unibayes.errors import ModelError
from unibayes.graph import Shape, Value
from unibayes.graph.numbers import spread

__all__ = ['Mixture']


class Mixture(Distribution):
    """Component k with probability weights[..., k].

    `components` is a list of distributions, or one whose last batch axis runs over them.
    """

    weights: Value = parameter(SIMPLEX)
    components: Any = dataclasses.field()

    def __post_init__(self) -> None:
        if isinstance(self.components, list):
            object.__setattr__(self, "components", tuple(self.components))
        parts = self._parts()
        if not parts or not all(isinstance(part, Distribution) for part in parts):
            raise ModelError("Mixture's components must be a distribution or a list of them.")
        for part in parts:
            part._require_independent("a mixture's component")
        if (
            len({(part.event_shape, part.support.is_discrete, part._has_atom) for part in parts})
            > 1
        ):
            raise ModelError("Mixture's components must be of one shape, and all discrete or none.")
        count = (len(parts),) if self._is_list else self.components.batch_shape[-1:]
        given = np.shape(graph.as_expr(self.weights))
        if given[-1:] != count:
            raise ModelError(
                f"Mixture has weights of shape {given} for components of shape {count}."
            )
        super().__post_init__()

    @property
    def _is_list(self) -> bool:
        return isinstance(self.components, tuple)

    def _parts(self) -> tuple[Distribution, ...]:
        return self.components if self._is_list else (self.components,)

    def _batch_shape(self) -> Shape:
        shapes = [p.batch_shape if self._is_list else p.batch_shape[:-1] for p in self._parts()]
        return graph.common_shape(super()._batch_shape(), *shapes)

    def _event_shape(self) -> Shape:
        return self._parts()[0].event_shape

    def _support(self) -> Support:
        supports = [part.support for part in self._parts()]
        intervals = [support for support in supports if isinstance(support, Interval)]
        if not intervals:
            return supports[0]

        def widest(bounds: list[Value], sign: float) -> Value:
            if any(map(is_absent, bounds)):
                return sign * INF
            bound = functools.reduce(m.maximum, [sign * bound for bound in bounds])
            return sign * (bound if self._is_list or not np.ndim(bound) else m.max(bound, -1)) + 0.0

        return (Integers if intervals[0].is_discrete else Interval)(
            widest([support.lower for support in intervals], -1),
            widest([support.upper for support in intervals], 1),
            all(support.open for support in intervals),
        )

    def _contains(self, x: Value) -> Value:
        return True  # Each component answers for its own support.

    def _relations(self) -> list[Rule]:
        return [
            Rule(text, holds if self._is_list or not np.ndim(holds) else m.sum(~holds, -1) == 0)
            for part in self._parts()
            for text, holds in part._rules()
        ]

    def _bind(self, shape: Shape | None) -> Distribution:
        return (
            self._with({"components": tuple(p._bind(shape) for p in self.components)})
            if self._is_list
            else self
        )

    @property
    def _is_normalized(self) -> bool:
        return all(part._is_normalized for part in self._parts())

    @property
    def _has_atom(self) -> bool:
        return self._parts()[0]._has_atom

    def _inner_members(self, value: Any, batch: Shape, rows: np.ndarray, rank: int) -> Any:
        if not self._is_list:
            return value._members(batch, rows, rank + 1)
        parts = tuple(part._members(batch, rows, rank) for part in value)
        return None if any(part is None for part in parts) else parts

    def _marginal(self, elements: np.ndarray) -> "Mixture":
        parts = tuple(part._marginal(elements) for part in self._parts())
        return self._with({"components": parts if self._is_list else parts[0]})

    def _is_uniform_along_last_axis(self, skip: int = 0) -> bool:
        return super()._is_uniform_along_last_axis(skip) and all(
            part._is_uniform_along_last_axis(skip + (not self._is_list)) for part in self._parts()
        )

    def _by_component(self, formula: Callable[[Distribution, Value], Value], x: Value) -> Value:
        """log weight + formula(component, x), with the components on a last axis."""
        if self._is_list:
            values = m.stack([formula(part, x) for part in self.components], -1)
        else:
            values = formula(self.components, np.expand_dims(x, -1 - len(self.event_shape)))
        return m.log(self.weights) + values

    def _log_joint(self, x: Value) -> Value:
        """The log density of `x` together with each component, on a last axis."""

        def log_density(part: Distribution, x: Value) -> Value:
            inside, value = part._contains(x), part._log_density(x)
            return value if inside is True else m.where(inside, value, -INF)

        return self._by_component(log_density, x)

    def _log_density(self, x: Value) -> Value:
        return m.logsumexp(self._log_joint(x), -1)

    def _log_cdf(self, x: Value) -> Value:
        return m.logsumexp(self._by_component(Distribution.log_cdf, x), -1)

    def _log_sf(self, x: Value) -> Value:
        return m.logsumexp(self._by_component(Distribution.log_sf, x), -1)

    def _each(self, formula: Callable[[Distribution], Value]) -> Value:
        """A summary of every component, on the axis before the event's."""
        values = [spread(formula(p), p.batch_shape + p.event_shape) for p in self._parts()]
        return m.stack(values, -1 - len(self.event_shape)) if self._is_list else values[0]

    def _average(self, values: Value, keepdims: bool = False) -> Value:
        weights = self.weights.reshape(self.weights.shape + (1,) * len(self.event_shape))
        return m.sum(times(weights, values), -1 - len(self.event_shape), keepdims)

    def _mean(self) -> Value:
        return self._average(self._each(lambda part: part._mean()))

    def _variance(self) -> Value:
        means = self._each(lambda part: part._mean())
        between = square(means - self._average(means, keepdims=True))
        return self._average(self._each(lambda part: part._variance()) + between)

    def _typical(self) -> Value:
        return self._average(self._each(lambda part: part._typical()))

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return self._choose(rng, self.weights, batch, lambda part, shape: part._draw(rng, shape))

    def _simulate(self, rng: np.random.Generator, batch: Shape, points: Points) -> np.ndarray:
        weights = super()._at(points, len(batch)).weights
        if not np.all(SIMPLEX.contains(weights)):
            raise ModelError(f"Mixture's weights must be among {SIMPLEX}.")
        return self._choose(
            rng,
            weights,
            (points.count, *batch),
            lambda part, shape: part._simulate(rng, shape[1:], points),
        )

    def _draw_missing(
        self,
        rng: np.random.Generator,
        batch: Shape,
        seen: np.ndarray,
        missing: np.ndarray,
        values: np.ndarray,
    ) -> np.ndarray:
        weights = m.softmax(self._marginal(seen)._log_joint(values))
        given = values if self._is_list else values[..., None, :]
        return self._choose(
            rng, weights, batch, lambda part, shape: part._draw_missing(rng, shape, seen, missing, given)
        )

    def _choose(
        self,
        rng: np.random.Generator,
        weights: np.ndarray,
        batch: Shape,
        draw: Callable[[Distribution, Shape], np.ndarray],
    ) -> np.ndarray:
        if self._is_list:
            options = np.stack([draw(part, batch) for part in self.components], len(batch))
        else:
            options = draw(self.components, batch + weights.shape[-1:])
        chosen = draw_category(rng, weights, batch).reshape(
            batch + (1,) * (options.ndim - len(batch))
        )
        return np.take_along_axis(options, chosen, len(batch)).squeeze(len(batch))

    def _at(self, points: Points, batch_rank: int) -> Self:
        parts = tuple(part._at(points, batch_rank + (not self._is_list)) for part in self._parts())
        return (
            super()
            ._at(points, batch_rank)
            ._with({"components": parts if self._is_list else parts[0]})
        )
