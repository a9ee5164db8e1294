"""A prior for the coefficients of an autoregression."""

import dataclasses
import math
import numbers

import numpy as np
from scipy import special

from unibayes.dist.autocorrelations import from_partials
from unibayes.dist.base import Distribution
from unibayes.dist.special import LOG_2
from unibayes.dist.supports import StationaryCoefficients, Support
from unibayes.errors import ModelError
from unibayes.graph import Shape, Value


class Stationary(Distribution):
    """Uniform over the coefficients that make an AR of this order stationary (Jones 1987).

    The negative of such a vector is the coefficients of an invertible moving average.

    >>> float(np.exp(Stationary(2).log_prob([1.2, -0.5])).round(6))
    0.25
    """

    order: int = dataclasses.field()

    def __post_init__(self) -> None:
        if not isinstance(self.order, numbers.Integral) or self.order < 1:
            raise ModelError(f"Stationary's order is a whole number from 1, not {self.order!r}.")
        object.__setattr__(self, "order", int(self.order))
        super().__post_init__()

    def _event_shape(self) -> Shape:
        return (self.order,)

    def _support(self) -> Support:
        return StationaryCoefficients()

    def _shapes(self) -> tuple[np.ndarray, np.ndarray]:
        """The partial autocorrelations are independent betas on (-1, 1), of these shapes."""
        lags = np.arange(1, self.order + 1)
        return (lags + 1) // 2, lags // 2 + 1

    def _log_density(self, x: Value) -> Value:
        a, b = self._shapes()
        return -math.fsum((a + b - 1) * LOG_2 + special.betaln(a, b))

    def _mean(self) -> Value:
        a, b = self._shapes()
        return from_partials((a - b) / (a + b))  # It is linear in each of them.

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return from_partials(2 * rng.beta(*self._shapes(), (*batch, self.order)) - 1)
