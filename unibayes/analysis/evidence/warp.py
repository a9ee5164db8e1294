"""Affine maps x = centre + factor z that bring a posterior near the standard normal.

The draws' mean and covariance give one. Its error grows as d² / n, which is too much in hundreds
of dimensions, so the others use the gradients g as well: the covariance S with S Cov(g) S = Cov(x)
and the centre mean(x) + S mean(g) minimise a Fisher divergence, and are exact for a normal
posterior from d + 1 draws.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

_RIDGE = 1e-9
_NOTABLE = np.log(2)


@dataclass(frozen=True, eq=False)
class Warp:
    """The factor stretches z along some orthonormal `axes`, and then scales each coordinate."""

    centre: np.ndarray
    scales: np.ndarray
    axes: np.ndarray
    stretches: np.ndarray

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.scales).sum() + np.log(self.stretches).sum())

    def offsets(self, z: np.ndarray) -> np.ndarray:
        """x - centre, for rows of z."""
        return self._stretched(z, self.stretches) * self.scales

    def whiten(self, x: np.ndarray) -> np.ndarray:
        """z, for rows of x."""
        return self._stretched((x - self.centre) / self.scales, 1 / self.stretches)

    def _stretched(self, z: np.ndarray, by: np.ndarray) -> np.ndarray:
        return z + (z @ self.axes * (by - 1)) @ self.axes.T if len(by) else z


def candidates(x: np.ndarray, gradients: np.ndarray, *, dense: bool) -> list[Warp]:
    """Warps fitted to rows of draws: those that only scale, or those with correlations."""
    found: list[Warp] = []
    for warps in (by_moments(x, dense), _by_gradients(x, gradients, dense)):
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            found.extend(w for w in warps if np.isfinite(w.log_determinant + w.centre.sum()))
    return found


def by_moments(x: np.ndarray, dense: bool) -> Iterator[Warp]:
    """The warp that gives rows of draws unit variances, if there are enough of them."""
    count, size = x.shape
    centre, scales = x.mean(0), x.std(0, ddof=1)
    if not dense:
        yield Warp(centre, scales, np.zeros((size, 0)), np.zeros(0))
    elif count > 5 * size:
        variances, axes = np.linalg.eigh(_covariance(x / scales))
        yield Warp(centre, scales, axes, np.sqrt(variances))


def _by_gradients(x: np.ndarray, gradients: np.ndarray, dense: bool) -> Iterator[Warp]:
    count, size = x.shape
    scales = np.sqrt(x.std(0) / gradients.std(0))

    def warp(axes: np.ndarray, variances: np.ndarray) -> Warp:
        around = Warp(x.mean(0), scales, axes, variances)  # Its factor is S, less one scaling.
        centre = around.centre + around.offsets(scales * gradients.mean(0))
        return Warp(centre, scales, axes, np.sqrt(variances))

    if not dense:
        yield warp(np.zeros((size, 0)), np.zeros(0))
    elif count > size and np.isfinite(scales).all():
        # With Cov(x) = R R', the solution is S = R (R' Cov(g) R)^(-1/2) R'.
        root = np.linalg.cholesky(_covariance(x / scales))
        values, vectors = np.linalg.eigh(root.T @ _covariance(gradients * scales) @ root)
        half = root @ vectors * values**-0.25
        variances, axes = np.linalg.eigh(half @ half.T)
        yield warp(axes, variances)
        notable = np.abs(np.log(variances)) > _NOTABLE
        if notable.any() and not notable.all():
            yield warp(axes[:, notable], variances[notable])


def _covariance(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(0)
    return centred.T @ centred / (len(rows) - 1) + _RIDGE * np.eye(rows.shape[1])
