"""The normal distribution that fits a density around a mode, and the mass under it.

    log mass = log density + (d / 2) log 2π + log |det R|,   where R R' is the covariance.

R comes from differences of gradients half a standard deviation apart, along axes that are refined
until they whiten the density. Unlike the Hessian, that sees the width of a mode with a corner or a
flat top, and it needs no second program.
"""

import math
from dataclasses import dataclass

import numpy as np

from unibayes.engine.compiler import LogDensity, values_and_grads

MOST_COORDINATES = 1000
"""For which a whole covariance is worth its cubic time."""
_MOST_ROUNDS = 10
_PROBE = 0.5  # In standard deviations.
_FIRST_WIDTH = 0.05
_CURVATURES = (1e-4, 1e4)  # The most that one round may believe.
_WHITE = (0.5, 2.0)
_FIRM = (0.05, 20.0)
_GAIN_SOUGHT, GAIN_ALLOWED = 1e-4, 0.5
_SAME_PLACE = 1.0  # In standard deviations.
_LENGTHS = 0.25 ** np.arange(6)


@dataclass
class Mode:
    loc: np.ndarray
    root: np.ndarray
    """R such that R R' is the covariance; or a vector, which stands for a diagonal R."""
    log_density: float
    log_mass: float
    is_firm: bool
    """Whether the density falls on every side. If not, this is only where an ascent gave up."""
    finds: int = 1
    """How many starts led to it."""
    error: float = 0.0
    """The standard error of `log_mass`, if that comes from random vectors."""

    @property
    def widths(self) -> np.ndarray:
        return self.root if self.root.ndim == 1 else np.linalg.norm(self.root, axis=1)

    @property
    def log_volume(self) -> float:
        return np.log(self.root).sum() if self.root.ndim == 1 else np.linalg.slogdet(self.root)[1]

    def at(self, z: np.ndarray) -> np.ndarray:
        """The points that lie so many standard deviations from the mode."""
        return self.loc + (z * self.root if self.root.ndim == 1 else z @ self.root.T)

    def standardized(self, x: np.ndarray) -> np.ndarray:
        """Rows of points, in standard deviations from the mode."""
        gaps = x - self.loc
        return gaps / self.root if self.root.ndim == 1 else np.linalg.solve(self.root, gaps.T).T

    def is_at(self, other: "Mode") -> bool:
        """A spike in the middle of a slab has its place, but not its height."""
        is_near = np.linalg.norm(self.standardized(other.loc)) < _SAME_PLACE
        return bool(is_near and abs(self.log_density - other.log_density) < _SAME_PLACE**2)


@np.errstate(all="ignore")
def weigh(
    density: LogDensity, x: np.ndarray, variances: np.ndarray, *, is_patient: bool = True
) -> Mode:
    """The mode that is close to `x`. The `variances` are a first guess at its widths.

    Unless it `is_patient`, it gives up on a ridge: ground that still rises, and curves upwards.
    """
    size, root = len(x), np.diag(_FIRST_WIDTH * np.sqrt(variances))
    for _ in range(_MOST_ROUNDS):
        values, slopes = values_and_grads(
            density, np.vstack([x + _PROBE * root.T, x - _PROBE * root.T, x])
        )
        value, is_firm = values[-1], False
        precision = (slopes[size:-1] - slopes[:size]) @ root / (2 * _PROBE)
        is_outside = ~np.isfinite(values[:size] + values[size:-1] + precision.sum(1))
        # A fall that the slopes do not explain means that the probes stepped over a spike.
        falls = value - (values[:size] + values[size:-1]) / 2
        is_outside |= falls > 1 + 2 * _PROBE**2 * np.abs(precision.diagonal())
        if is_outside.any():
            root = root * np.where(is_outside, 0.1, 1)
            continue
        curvatures, axes = np.linalg.eigh((precision + precision.T) / 2)
        root = root @ axes / np.sqrt(np.clip(np.abs(curvatures), *_CURVATURES))
        tries = x + _LENGTHS[:, None] * (root @ (slopes[-1] @ root))  # Newton's step, and less.
        reached = values_and_grads(density, tries)[0]
        if (gain := reached.max() - value) > 0:
            x, value = tries[reached.argmax()], reached.max()
        is_firm = gain < GAIN_ALLOWED and _within(curvatures, _FIRM)
        if gain < _GAIN_SOUGHT and _within(curvatures, _WHITE):
            break
        if not is_patient and gain > GAIN_ALLOWED and curvatures[0] < -_FIRM[0]:
            break
    log_mass = value + size / 2 * math.log(2 * math.pi) + np.linalg.slogdet(root)[1]
    return Mode(x, root, float(value), float(log_mass), bool(is_firm))


def _within(values: np.ndarray, bounds: tuple[float, float]) -> bool:
    return bool(bounds[0] < values.min() and values.max() < bounds[1])
