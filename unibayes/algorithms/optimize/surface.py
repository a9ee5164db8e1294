"""A log density as an optimiser sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from unibayes.density import Unconstrained
from unibayes.engine.compiler import LogDensity
from unibayes.passes.random_effects import is_real


class Objective(LogDensity):
    """A log density given by two functions of a point."""

    def __init__(
        self,
        value_and_grad: Callable[[np.ndarray], tuple[float, np.ndarray]],
        hessian: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self._value_and_grad, self._hessian = value_and_grad, hessian

    def value_and_grad(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        return self._value_and_grad(x)

    def hessian(self, x: np.ndarray) -> np.ndarray:
        return self._hessian(x)


class Split(LogDensity):
    """A costly log density that is mostly a part with a cheap Hessian."""

    def leading_part(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian of that part."""
        raise NotImplementedError


@dataclass(frozen=True)
class Surface:
    """An objective as the search sees it: -inf where it is undefined, and some of it held still."""

    objective: LogDensity
    is_bounded: np.ndarray
    """Whether each coordinate is a log or a logit, so that infinity is an edge of the support."""
    base: np.ndarray
    """The values of the coordinates that are held."""
    moving: np.ndarray
    """The positions of the others."""

    @classmethod
    def of(cls, objective: LogDensity, space: Unconstrained) -> "Surface":
        is_bounded = [not is_real(b.latent) for b in space.blocks for _ in range(b.free.size)]
        return cls(
            objective, np.array(is_bounded, bool), np.zeros(space.size), np.arange(space.size)
        )

    def holding(self, x: np.ndarray, positions: Sequence[int] | np.ndarray) -> "Surface":
        """The surface over the other coordinates, with those at `positions` as they are in `x`."""
        others = np.setdiff1d(np.arange(len(x)), positions)
        return Surface(self.objective, self.is_bounded[others], self.whole(x), self.moving[others])

    def whole(self, x: np.ndarray) -> np.ndarray:
        """Points with the held coordinates put back."""
        points = np.tile(self.base, (*x.shape[:-1], 1))
        points[..., self.moving] = x
        return points

    def value_and_grad(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if np.isfinite(x).all():
            log_density, slope = self.objective.value_and_grad(self.whole(x))
            if np.isfinite(log_density) and np.isfinite(slope).all():
                return float(log_density), np.asarray(slope)[self.moving]
        return -np.inf, np.zeros(len(x))

    def log_density(self, x: np.ndarray) -> float:
        if isinstance(self.objective, Split):  # Its gradient is too dear to take in passing.
            return float(self.log_densities(x[None])[0])
        return self.value_and_grad(x)[0]

    def log_densities(self, rows: np.ndarray) -> np.ndarray:
        log_densities = self.objective.value(self.whole(rows))
        return np.where(np.isfinite(log_densities), log_densities, -np.inf)

    def precision(self, x: np.ndarray) -> np.ndarray:
        """Minus the Hessian, with 0 where that is undefined."""
        hessian = np.asarray(self.objective.hessian(self.whole(x)))
        return -np.where(np.isfinite(hessian), hessian, 0)[np.ix_(self.moving, self.moving)]

    def leading_part(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of a split objective: the gradient of that part, and minus its Hessian."""
        assert isinstance(self.objective, Split)
        slope, hessian = map(np.nan_to_num, self.objective.leading_part(self.whole(x)))
        return slope[self.moving], -hessian[np.ix_(self.moving, self.moving)]
