"""Minimise the length of a mean that can only be simulated, and give the minimiser's covariance.

Gaps g(x) are simulated at points around a centre, and a quadratic in x is fitted to them by least
squares. That surface has no noise to speak of and is smooth even if the simulator is not, so it
gives the minimiser of |E g|², and the Jacobian G and Hessian H for the sandwich

    H⁻¹ Gᵀ Var(g) G H⁻¹.

The points are then laid out again, a few standard errors around the minimiser, until they fit it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_REACH = 2.0
"""The sd of the points, in standard errors."""
_MOST_ROUNDS = 14
_MOST_CHANGE = 3.0
_LEAST_SIGNAL = 4.0


@dataclass(frozen=True)
class Minimum:
    x: np.ndarray
    root: np.ndarray
    """The covariance is `root @ root.T`."""
    influence: np.ndarray
    """How the minimiser moves with the gaps."""
    loose: np.ndarray
    """Whether each coordinate has a part in a direction along which the gaps do not change."""
    is_settled: bool
    value: float
    trace: list[float]


def settle(
    gaps: Callable[[np.ndarray], np.ndarray],
    centre: np.ndarray,
    root: np.ndarray,
    widest: np.ndarray,
    rng: np.random.Generator,
) -> Minimum | None:
    """Start from points of covariance `root @ root.T`. None if too few have finite gaps."""
    size = len(centre)
    terms = (size + 1) * (size + 2) // 2
    trace, is_close = [], False
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        is_last = is_close or not rounds_left
        root = root * np.minimum(1, widest / np.linalg.norm(root, axis=1))[:, None]
        z = rng.uniform(-np.sqrt(3), np.sqrt(3), ((4 if is_last else 1) * (150 + 6 * terms), size))
        simulated = gaps(centre + z @ root.T)
        is_finite = np.isfinite(simulated).all(1)
        if is_finite.sum() < 3 * terms:
            return None
        surface = _Surface(z[is_finite], simulated[is_finite])
        step = surface.minimizer()
        influence, flat = surface.influence(step)
        variances, axes = np.linalg.eigh(influence @ surface.noise @ influence.T)
        errors = np.sqrt(np.maximum(variances, 0))
        centre = centre + root @ step
        trace.append(float(np.square(surface.at(step)).sum()))

        is_close = np.abs(step).max() < 1 and _REACH * errors.min() > 1 / _MOST_CHANGE
        is_close &= not flat.size
        if is_last and (is_close or not rounds_left):
            break
        change = (axes * np.clip(_REACH * errors, 1 / _MOST_CHANGE, _MOST_CHANGE)) @ axes.T
        if np.abs(step).max() >= 1.5:  # It is still on its way, so it should not slow down.
            change = change + np.outer(step, step) / np.square(step).sum()
        root = root @ (change + _MOST_CHANGE * flat @ flat.T)
    loose = np.linalg.norm(root @ flat, axis=1) > 0.5 * np.linalg.norm(root, axis=1)
    if flat.size and not loose.any():
        loose[:] = True
    is_settled = bool(is_close or np.abs(step).max() < 1)
    return Minimum(
        centre, root @ (axes * errors), root @ influence, loose, is_settled, trace[-1], trace
    )


class _Surface:
    """A quadratic in z for each gap."""

    def __init__(self, z: np.ndarray, gaps: np.ndarray) -> None:
        self._count, self._size = z.shape
        i, j = np.triu_indices(self._size)
        design = np.column_stack([np.ones(len(z)), z, z[:, i] * z[:, j]])
        fitted = np.linalg.lstsq(design, gaps, rcond=None)[0]
        residuals = gaps - design @ fitted
        self.noise = residuals.T @ residuals / (len(z) - design.shape[1])
        self._level, self._slope = fitted[0], fitted[1 : 1 + self._size].T
        half = np.zeros((gaps.shape[1], self._size, self._size))
        half[:, i, j] = fitted[1 + self._size :].T
        self._curvature = half + half.swapaxes(1, 2)

    def at(self, z: np.ndarray) -> np.ndarray:
        return self._level + (self._slope + self._curvature @ z / 2) @ z

    def jacobian(self, z: np.ndarray) -> np.ndarray:
        return self._slope + self._curvature @ z

    def minimizer(self) -> np.ndarray:
        """Within the region that was simulated."""
        from scipy.optimize import least_squares

        start = np.zeros(self._size)
        return least_squares(self.at, start, self.jacobian, (-2, 2), gtol=None, max_nfev=50).x

    def influence(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """H⁻¹ Gᵀ, and as columns the directions in which the slope is lost in its own noise."""
        jacobian = self.jacobian(z)
        squares, axes = np.linalg.eigh(self._slope.T @ self._slope)
        by_chance = np.trace(self.noise) / self._count + 1e-14 * squares[-1]
        flat = axes[:, squares <= _LEAST_SIGNAL**2 * by_chance]
        plain = jacobian.T @ jacobian
        hessian = plain + np.tensordot(self.at(z), self._curvature, 1)
        # Away from the minimum the second term misleads, and Gauss and Newton's Hessian is safer.
        if np.linalg.eigvalsh(hessian - plain / 3)[0] <= 0:
            hessian = plain
        return np.linalg.pinv(hessian, hermitian=True) @ jacobian.T, flat
