"""Effects that sum to zero."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Distribution, Standardized, parameter
from unibayes.dist.special import LOG_TAU, square
from unibayes.dist.supports import POSITIVE, Support, ZeroSum
from unibayes.errors import ModelError
from unibayes.graph import Expr, Shape, Value, as_expr

__all__ = ["ZeroSumNormal"]


class ZeroSumNormal(Distribution):
    """n independent Normal(0, scale) values, given that they sum to zero.

    If `n` is a shape, they do so along each of its axes. The density is with respect to
    orthonormal coordinates of that subspace, as PyMC's and NumPyro's are.

    >>> ZeroSumNormal(4, 2).variance
    array([3., 3., 3., 3.])
    """

    n: int | Shape = dataclasses.field()
    scale: Value = parameter(POSITIVE)

    def __post_init__(self) -> None:
        if min(graph.as_shape(self.n), default=0) < 1:
            raise ModelError(f"ZeroSumNormal's n must be a size or a shape, not {self.n!r}.")
        object.__setattr__(self, "n", graph.as_shape(self.n))
        super().__post_init__()

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.event_shape), 0))

    @property
    def _freedom(self) -> int:
        return math.prod(size - 1 for size in self.event_shape)

    @property
    def _scale(self) -> Value:
        """`scale`, to broadcast against values."""
        return self.scale.reshape(self.scale.shape + (1,) * len(self.event_shape))

    def _event_shape(self) -> Shape:
        return graph.as_shape(self.n)

    def _support(self) -> Support:
        return ZeroSum(len(self.event_shape))

    def _log_density(self, x: Value) -> Value:
        normalizer = self._freedom * (m.log(self.scale) + 0.5 * LOG_TAU)
        return -0.5 * m.sum(square(x), self._axes) / square(self.scale) - normalizer

    def _mean(self) -> Value:
        return 0.0

    def _variance(self) -> Value:
        return square(self._scale) * self._freedom / math.prod(self.event_shape)

    def _mode(self) -> Value:
        return 0.0

    def _standardized(self) -> Standardized:
        return Standardized(
            self._with({"scale": np.float64(1)}),
            lambda z: self._scale * z,
            lambda x: x / self._scale,
            lambda z: self._freedom * m.log(self.scale) + np.zeros(z.shape[: self._axes[0]]),
        )

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        z = rng.standard_normal(batch + self.event_shape)
        for axis in self._axes:
            z -= z.mean(axis, keepdims=True)
        return self._scale * z

    def _inner_members(self, value: Any, batch: Shape, rows: np.ndarray, rank: int) -> Any:
        return value

    def _describe(self, names: Mapping[Expr, str]) -> str:
        n = self.event_shape if len(self.event_shape) > 1 else self.event_shape[0]
        return f"ZeroSumNormal({n}, {graph.show(as_expr(self.scale), names)})"
