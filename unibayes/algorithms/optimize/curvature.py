"""The shape of a surface around a point.

No threshold on the Hessian's eigenvalues can tell a flat direction from a badly scaled one. So each
eigenvector is put to a test: it is *firm* if the surface falls, a short way off on both sides, by
about what the quadratic predicts, and otherwise *loose*.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unibayes.algorithms.optimize.surface import Surface

_LEAST_EIGENVALUE = 1e-14
_PROBE = 0.01  # In standard errors.
_MOST_MISFIT = 4.0
# A fall in the log density that is plainly more than rounding, and one that may be only that.
NOTICEABLE = 0.05
NEGLIGIBLE = 1e-6


class Curvature:
    """The eigenvectors of minus the Hessian, once its coordinates have a common scale."""

    def __init__(self, surface: Surface, x: np.ndarray, log_density: float) -> None:
        self.surface, self.x, self.log_density = surface, x, log_density
        self.extent = np.maximum(np.abs(x), 1)
        precision = surface.precision(x)
        # The floor keeps a coordinate that has lost its curvature apart from the others.
        self.scale = np.maximum(np.sqrt(np.abs(np.diag(precision))), 1 / self.extent)
        self.values, self.vectors = np.linalg.eigh(precision / self.scale / self.scale[:, None])

    def newton_step(self, slope: np.ndarray) -> tuple[np.ndarray, float]:
        """A step that leads uphill even near a saddle, and the gain that it promises."""
        pull = self.vectors.T @ (slope / self.scale)
        lengths = pull / np.maximum(np.abs(self.values), _LEAST_EIGENVALUE)
        return self.vectors @ lengths / self.scale, float(pull @ lengths / 2)

    @cached_property
    def is_firm(self) -> np.ndarray:
        steps = _PROBE * self._axes.T
        falls = self.log_density - self.surface.log_densities(self.x + np.vstack([steps, -steps]))
        ratios = falls.reshape(2, -1) / (_PROBE**2 / 2)
        fits = (ratios > 1 / _MOST_MISFIT) & (ratios < _MOST_MISFIT)
        return fits.all(0) & (self.values > _LEAST_EIGENVALUE)

    @property
    def root(self) -> np.ndarray:
        """R such that R R' is the inverse of minus the Hessian, within the firm directions."""
        return self._axes[:, self.is_firm]

    @property
    def log_determinant(self) -> float:
        """Of minus the Hessian, if every direction is firm."""
        return float(np.log(self.values).sum() + 2 * np.log(self.scale).sum())

    @property
    def log_mass(self) -> float:
        """Laplace's estimate of the log integral around a mode, if every direction is firm."""
        return self.log_density + len(self.x) / 2 * math.log(2 * math.pi) - self.log_determinant / 2

    @property
    def loose(self) -> np.ndarray:
        """The loose eigenvectors, as columns in the scaled coordinates."""
        return self.vectors[:, ~self.is_firm]

    @cached_property
    def loose_directions(self) -> dict[int, np.ndarray]:
        """A basis of the loose directions, by the coordinate that each moves and no other does.

        Eigenvectors of one eigenvalue mix unrelated faults, and this parts them. A direction
        moves no coordinate by more than its `extent`.
        """
        from scipy import linalg

        if self.is_firm.all():
            return {}
        pivots = linalg.qr(self.loose.T, mode="r", pivoting=True)[1][: self.loose.shape[1]]
        rows = np.linalg.solve(self.loose[pivots].T, self.loose.T) / self.scale
        rows /= np.abs(rows / self.extent).max(1, keepdims=True)
        return dict(zip(pivots.tolist(), rows, strict=True))

    @cached_property
    def brinks(self) -> np.ndarray:
        """The points at which the surface first falls noticeably along the loose directions."""
        with np.errstate(all="ignore"):
            walks = [walk(self, s * x) for x in self.loose_directions.values() for s in (1, -1)]
        return np.reshape([x.brink for x in walks if x.brink is not None], (-1, len(self.x)))

    @property
    def _axes(self) -> np.ndarray:
        lengths = np.maximum(np.abs(self.values), _LEAST_EIGENVALUE) ** -0.5
        return self.vectors * lengths / self.scale[:, None]


@dataclass(frozen=True)
class Walk:
    """What lies along a straight line from a point."""

    summit: np.ndarray
    """The highest point that was seen."""
    rise: float
    brink: np.ndarray | None
    """Where the surface has first fallen noticeably, if it does."""


def walk(at: Curvature, direction: np.ndarray) -> Walk:
    """Double the distance until the surface falls, then bisect back to where it does."""
    log_densities = {0.0: at.log_density}

    def has_fallen(distance: float) -> bool:
        log_densities[distance] = at.surface.log_density(at.x + distance * direction)
        return log_densities[distance] < at.log_density - NOTICEABLE

    near, brink = 0.0, None
    for far in 2.0 ** np.arange(-12, 5 + np.log2(_stretch(at, direction))):
        if has_fallen(far):
            if (
                near >= 0.5
                and log_densities[far] == -np.inf
                and log_densities[near] > at.log_density - NEGLIGIBLE
            ):
                break  # Level all the way to an overflow.
            for _ in range(16):
                middle = (near + far) / 2
                near, far = (near, middle) if has_fallen(middle) else (middle, far)
            brink = at.x + far * direction
            break
        near = far
    best = max(log_densities, key=log_densities.__getitem__)
    return Walk(at.x + best * direction, log_densities[best] - at.log_density, brink)


def _stretch(at: Curvature, direction: np.ndarray) -> float:
    """How much farther than its own extent a direction must be followed to come back from an edge.

    The coordinates of a simplex are relative, so one near 0 is as far out as the others are large.
    """
    lead, is_bounded = np.abs(direction * at.scale).argmax(), at.surface.is_bounded
    return at.extent[is_bounded].max() / at.extent[lead] if is_bounded[lead] else 1.0
