"""Fit the metric to draws and their gradients, by minimising a Fisher divergence.

With covariances Cx of the draws and Cg of the gradients, the best inverse mass S solves
S Cg S = Cx; its diagonal form is sqrt(Var x / Var g) (Seyboldt, Carlson and Carpenter, nutpie).
For a normal target that is exact from d + 1 points.

The metric is the diagonal one, then stretched along r eigenvectors of S. So r = 0 is diagonal and
r = d is dense, and r is chosen to make an effective draw cheapest.
"""

from typing import NamedTuple

import numpy as np

_RIDGE = 1e-9
_CLEAR_SAVING = 0.9  # Noise alone promises a little.
_FEWEST_FOR_DIRECTIONS = 12
_ALWAYS_AFFORDABLE = 16  # Directions. Fewer cost no more than Python's own overhead.


class Metric(NamedTuple):
    """x = scale * (y stretched along orthonormal directions)."""

    scale: np.ndarray
    directions: np.ndarray
    stretch: np.ndarray

    @classmethod
    def diagonal(cls, scale: np.ndarray) -> "Metric":
        return cls(scale, np.empty((0, len(scale))), np.empty(0))


def first_metric(gradient: np.ndarray) -> Metric:
    """From one gradient: where the density is steep, it is likely to be narrow."""
    return Metric.diagonal(np.clip(np.abs(gradient), 1e-2, 1e40) ** -0.5)


def step_cost(gradient_cost: float, size: int, rank: np.ndarray | int) -> np.ndarray | float:
    """Rough nanoseconds for one leapfrog step, with its share of the tree."""
    return gradient_cost + 80 + 1.5 * size + rank * (15 + 0.4 * size)


def fit_metric(
    x: np.ndarray, g: np.ndarray, old: Metric, gradient_cost: float, budget: float
) -> Metric:
    """A metric for draws `x` with gradients `g`, found in about `budget` nanoseconds.

    Any budget but 0 buys a dense metric for a few coordinates.
    """
    if len(x) < 3:
        return old
    x, g = x - x.mean(0), g - g.mean(0)
    scale = (np.einsum("ij,ij->j", x, x) / np.einsum("ij,ij->j", g, g)) ** 0.25
    # A gradient that never changed, as on a flat or linear stretch, says nothing of the scale.
    scale = np.where(
        (scale > 0) & (scale < np.inf), np.clip(scale, old.scale / 1e4, old.scale * 1e4), old.scale
    )
    affordable = min(int(np.cbrt(max(budget - 2e5, 0) / 3)), int(budget / x.size))
    # A run that is cheap only thanks to its directions must be able to find them again.
    needed = 4 * len(old.stretch) + 8 * bool(len(old.stretch))
    span = min(len(scale), len(x), max(affordable, needed))
    if budget and len(scale) <= min(_ALWAYS_AFFORDABLE, len(x)):
        span = len(scale)
    if span < min(len(scale), 8) or len(scale) < 2 or len(x) < _FEWEST_FOR_DIRECTIONS:
        return Metric.diagonal(scale)
    try:
        directions, variances = principal_axes(x / scale, g * scale, span)
    except np.linalg.LinAlgError:  # The chain is on the move, so the old directions are stale.
        return Metric.diagonal(scale)
    kept = _worth_stretching(variances, len(scale), gradient_cost)
    return Metric(scale, np.ascontiguousarray(directions[kept]), np.sqrt(variances[kept]))


def principal_axes(x: np.ndarray, g: np.ndarray, span: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `span` eigenvectors of S, as rows, and their eigenvalues.

    The eigenvalues are measured on draws that the vectors were not fitted to. That shrinks a
    direction that was only noise back to 1.
    """
    held = len(x) // 3
    fit_x, fit_g = x[held:] - x[held:].mean(0), g[held:] - g[held:].mean(0)
    basis = np.eye(span) if span == x.shape[1] else _extreme_subspace(fit_x, fit_g, span)
    covariances = (
        (part := a @ basis).T @ part / len(a) + _RIDGE * np.eye(basis.shape[1])
        for a in (fit_x, fit_g)
    )
    directions = (basis @ np.linalg.eigh(_solve_metric(*covariances))[1]).T
    spread_x, spread_g = ((a[:held] @ directions.T).var(0) + _RIDGE for a in (x, g))
    return directions, np.sqrt(spread_x / spread_g)


def _solve_metric(cx: np.ndarray, cg: np.ndarray) -> np.ndarray:
    """S with S cg S = cx."""
    factor = np.linalg.cholesky(cg)
    values, vectors = np.linalg.eigh(factor.T @ cx @ factor)
    root = np.linalg.solve(factor.T, vectors * np.maximum(values, _RIDGE**2) ** 0.25)
    return root @ root.T


def _extreme_subspace(x: np.ndarray, g: np.ndarray, span: int) -> np.ndarray:
    """The widest directions of the draws and the steepest of the gradients, by power iteration."""
    blocks = []
    for a in (x, g):
        block = a[np.linspace(0, len(a) - 1, span // 2).astype(int)].T
        for _ in range(2):
            block = np.linalg.qr(a.T @ (a @ block))[0]
        blocks.append(block)
    return np.linalg.qr(np.hstack(blocks))[0]


def _worth_stretching(variances: np.ndarray, size: int, gradient_cost: float) -> np.ndarray:
    """The directions whose stretching saves more steps than it costs.

    Steps per effective draw go as σ_max (Σ σ⁻⁴)^¼ (Langmore, Dikovsky, Geraedts, Norgaard and
    von Behren 2019).
    """
    order = np.argsort(-np.abs(np.log(variances)))
    left = np.append(variances[order], 1.0)[::-1]
    ranks = np.arange(len(left))
    widest = np.maximum.accumulate(left)[::-1]
    stiffness = size + np.cumsum(left**-2.0 - 1)[::-1]
    cost = np.sqrt(widest) * stiffness**0.25 * step_cost(gradient_cost, size, ranks)
    return order[: np.argmin(cost) if cost.min() < _CLEAR_SAVING * cost[0] else 0]
