"""Priors that claim no knowledge."""

import numpy as np

from unibayes.dist.base import Distribution, Rule, parameter
from unibayes.dist.special import INF
from unibayes.dist.supports import BOUND, Interval, Support
from unibayes.errors import UnsupportedError
from unibayes.graph import Shape, Value

__all__ = ['Flat']


class Flat(Distribution):
    """An improper prior, of log density 0 between its bounds. `Uniform` is the proper one."""

    lower: Value = parameter(BOUND, kw_only=True, default=-INF)
    upper: Value = parameter(BOUND, kw_only=True, default=INF)

    def __post_init__(self) -> None:
        object.__setattr__(self, "lower", -INF if self.lower is None else self.lower)
        object.__setattr__(self, "upper", INF if self.upper is None else self.upper)
        super().__post_init__()

    @property
    def _is_normalized(self) -> bool:
        return False

    def _support(self) -> Support:
        return Interval(self.lower, self.upper)

    def _relations(self) -> list[Rule]:
        return [Rule("Flat's lower must be below its upper", self.lower < self.upper)]

    def _log_density(self, x: Value) -> Value:
        return 0.0

    def _typical(self) -> Value:
        return np.nan

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        raise UnsupportedError("Flat is improper, so it cannot be sampled.")
