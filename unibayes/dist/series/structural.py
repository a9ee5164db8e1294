"""The parts of a structural time series (Harvey 1989), to be added up in an outcome's mean."""

import dataclasses
import math
import numbers

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import parameter
from unibayes.dist.real import Normal
from unibayes.dist.series.linear import LinearSeries
from unibayes.dist.series.named import starting_with
from unibayes.dist.supports import NONNEGATIVE, POSITIVE
from unibayes.errors import ModelError
from unibayes.graph import Expr, Value

_MOST_SEASONS = 100


class LocalTrend(LinearSeries):
    """A level that moves by a slope, which is itself a random walk. Its values are the level.

        level[t] ~ Normal(level[t-1] + slope[t-1], scale)
        slope[t] ~ Normal(slope[t-1], slope_scale)

    `init` and `init_slope` are Normals for the first of each. A `scale` of 0 gives a smooth trend.

    >>> trend = LocalTrend(0.6, 0.1, init=dist.Normal(5, 1), init_slope=dist.Normal(2, 0.8))
    >>> trend.log_prob([5, 7]).round(3)
    array([-0.919, -0.919])
    """

    scale: Value = parameter(NONNEGATIVE)
    slope_scale: Value = parameter(POSITIVE)
    init: Normal = dataclasses.field(kw_only=True)
    init_slope: Normal = dataclasses.field(kw_only=True)

    def _system(self) -> tuple[Expr, Expr, Expr, Expr]:
        starts = zip(self._first(self.init), self._first(self.init_slope), strict=True)
        loc, spread = (m.stack(pair, -1) for pair in starts)
        scales = self._by_step(m.stack([self.scale, self.slope_scale], -1), (2,))
        return (
            self._by_step([[1.0, 1.0], [0.0, 1.0]], (2, 2)),
            starting_with(loc, self._by_step(0.0, (2,))),
            starting_with(spread, scales)[..., None] * np.eye(2),
            self._by_step([1.0, 0.0], (2,)),
        )


class Seasonal(LinearSeries):
    """A pattern that repeats every `period` steps, and changes slowly.

    The sum of any `period` values in a row is Normal(0, scale), and `init` is a Normal for each of
    the first `period - 1`. With `harmonics`, it is instead a sum of so many waves, whose sine and
    cosine weights start from `init` and take steps of `scale`; the period then need not be whole.

    >>> Seasonal(3, 1, init=dist.Normal(0, 1)).log_prob([1, 0, -1, 1]).round(3)
    array([-1.419, -0.919, -0.919, -0.919])
    """

    period: float = dataclasses.field()
    scale: Value = parameter(POSITIVE)
    init: Normal = dataclasses.field(kw_only=True)
    harmonics: int | None = dataclasses.field(kw_only=True, default=None)

    def __post_init__(self) -> None:
        period, count = self.period, self.harmonics
        if not isinstance(period, numbers.Real) or not 2 <= float(period) < math.inf:
            raise ModelError(f"Seasonal's period must be a number from 2, not {period!r}.")
        if count is None and (period % 1 or period > _MOST_SEASONS):
            raise ModelError(
                f"Seasonal's period of {period} needs `harmonics=`, such as 3, since it is not a "
                f"whole number up to {_MOST_SEASONS}."
            )
        most = min(int(period // 2), _MOST_SEASONS // 2)
        if count is not None and not (isinstance(count, numbers.Integral) and 1 <= count <= most):
            raise ModelError(f"Seasonal's harmonics must be from 1 to {most}, not {count!r}.")
        super().__post_init__()

    def _system(self) -> tuple[Expr, Expr, Expr, Expr]:
        return self._by_seasons() if self.harmonics is None else self._by_waves(self.harmonics)

    def _by_seasons(self) -> tuple[Expr, Expr, Expr, Expr]:
        size = int(self.period) - 1
        first, shift = np.eye(size)[0], np.eye(size, k=-1)
        is_early = np.arange(self.batch_shape[0]) < size
        is_early = is_early.reshape(-1, *[1] * (len(self.batch_shape) - 1))
        transition = m.where(is_early[..., None, None], shift, shift - first[:, None])
        scale = self._by_step(m.where(is_early, self.init.scale, self.scale))
        return (
            self._by_step(transition, (size, size)),
            self._by_step(m.where(is_early, self.init.loc, 0.0))[..., None] * first,
            (scale[..., None] * first)[..., None],
            self._by_step(first, (size,)),
        )

    def _by_waves(self, count: int) -> tuple[Expr, Expr, Expr, Expr]:
        turns = np.arange(self.batch_shape[0])[:, None] * np.arange(1, count + 1) / self.period
        # At two steps to a wave, the sine is always 0.
        sines = np.sin(math.tau * turns[:, : count - (2 * count == self.period)])
        waves = np.hstack([np.cos(math.tau * turns), sines])
        size = waves.shape[1]
        waves = waves.reshape(-1, *[1] * (len(self.batch_shape) - 1), size)
        loc, spread = self._first(self.init)
        push = starting_with(loc, self._by_step(0.0))[..., None]
        scale = starting_with(spread, self._by_step(self.scale))[..., None, None]
        return (
            self._by_step(np.eye(size), (size, size)),
            graph.broadcast(push, (*self.batch_shape, size)),
            scale * np.eye(size),
            self._by_step(waves, (size,)),
        )
