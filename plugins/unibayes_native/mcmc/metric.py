"""Fit the metric to draws and their gradients, by minimising a Fisher divergence.

With covariances Cx of the draws and Cg of the gradients, the best inverse mass S solves
S Cg S = Cx; its diagonal form is sqrt(Var x / Var g) (Seyboldt, Carlson and Carpenter, nutpie).
For a normal target that is exact from d + 1 points.

The metric is the diagonal one, then stretched along r eigenvectors of S. So r = 0 is diagonal and
r = d is dense, and r is chosen to make an effective draw cheapest. They are sought among the
residuals x + g of the scaled draws, which are 0 in every direction that is already right.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unibayes_native.mcmc.bends import bend, fit_bends, misfit, slopes, unbend
from unibayes_native.mcmc.plateaus import towards_plateaus

Program = Callable[[np.ndarray], np.ndarray]
"""From rows of positions, to rows of the log density and its gradient."""

_RIDGE = 1e-9
_CLEAR_SAVING = 0.9  # Noise alone promises a little.
_FEWEST_FOR_DIRECTIONS, _FEWEST_FOR_BENDS = 12, 40
_ALWAYS_AFFORDABLE = 16  # Directions. Fewer cost no more than Python's own overhead.
_FEWEST_SOUGHT, _DIRECTIONS_PER_MISFIT = 8, 4
_NEGLIGIBLE_MISFIT, _UNSEEN_MISFIT = 0.05, 0.3
_MOSTLY_RIGHT = 1.0  # A mean squared residual.
_SLIGHT_MISFIT, _HEAVY_MISFIT, _MOST_SLACKENED = 0.005, 0.02, 4
_STILL_CLIMBING = 3.0  # Times the spread of the log density under a normal.


class Metric(NamedTuple):
    """x = scale * (y stretched along orthonormal directions), with a few coordinates unbent."""

    scale: np.ndarray
    directions: np.ndarray
    stretch: np.ndarray
    bent: np.ndarray
    curves: np.ndarray
    stiffness: np.ndarray
    """How far a step may take each element of y for a standard normal, from 0 to 1."""

    @classmethod
    def diagonal(cls, scale: np.ndarray) -> "Metric":
        size, no_bends = len(scale), (np.empty(0, np.int64), np.empty((0, 3)))
        return cls(scale, np.empty((0, size)), np.empty(0), *no_bends, np.zeros(size))


def first_metric(gradient: np.ndarray) -> Metric:
    """From one gradient: where the density is steep, it is likely to be narrow."""
    return Metric.diagonal(np.clip(np.abs(gradient), 1e-2, 1e40) ** -0.5)


def step_cost(gradient_cost: float, size: int, rank: np.ndarray | int) -> np.ndarray | float:
    """Rough nanoseconds for one leapfrog step, with its share of the tree."""
    return gradient_cost + 80 + 1.5 * size + rank * (15 + 0.4 * size)


def full_fit_cost(count: int, size: int) -> float:
    """Rough nanoseconds to fit bends and a few directions to so many draws."""
    return 5e5 + 30 * count * size


@np.errstate(all="ignore")
def fit_metric(
    points: np.ndarray,
    old: Metric,
    gradient_cost: float,
    budget: float,
    program: Program | None = None,
) -> Metric:
    """A metric for rows of a draw, its log density and its gradient, in about `budget` nanoseconds.

    With none it is diagonal. Any other buys bends, and a dense metric for a few coordinates.
    Given the `program`, the coordinates that lead to a plateau beyond the draws have no stiffness.
    """
    count, size = len(points), len(old.scale)
    if count < 3:
        return old
    shape = Metric.diagonal(old.scale)
    if budget and count >= _FEWEST_FOR_BENDS:
        bent, curves = fit_bends(points[:, :size], points[:, size + 1 :])
        shape, points = shape._replace(bent=bent, curves=curves), _bent(points, bent, curves)
    centre = points.sum(0) / count
    points = points - centre
    squares = np.einsum("ij,ij->j", points, points)
    scale = (squares[:size] / squares[size + 1 :]) ** 0.25
    # A gradient that never changed, as on a flat or linear stretch, says nothing of the scale.
    is_measured = (scale > 0) & (scale < np.inf)
    scale = np.where(is_measured, scale.clip(old.scale / 1e4, old.scale * 1e4), old.scale)
    has_arrived = squares[size] / count < _STILL_CLIMBING**2 * (size / 2 + 1)
    stiffness = np.full(size, float(has_arrived and is_measured.all()))
    metric, span = (
        shape._replace(scale=scale, stiffness=stiffness),
        _affordable_span(count, old, budget),
    )
    if not (span or budget):
        return metric
    x, g = points[:, :size] / scale, points[:, size + 1 :] * scale
    # If it fails, the chain is on the move, so the old directions are stale.
    with contextlib.suppress(np.linalg.LinAlgError):
        metric = _stretched(metric, x, g, span, gradient_cost) if span else metric
    y, force = _stretch(metric, x, -1), _stretch(metric, g)
    if program and stiffness.any():
        density = functools.partial(_density, program, metric, centre[:size])
        stiffness[towards_plateaus(density, y, force)] = 0
    return _slackened(metric, y, force)


def principal_axes(x: np.ndarray, g: np.ndarray, span: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `span` eigenvectors of S, as rows, and their eigenvalues.

    The eigenvalues are measured on draws that the vectors were not fitted to. That shrinks a
    direction that was only noise back to 1.
    """
    held, basis = len(x) // 3, np.eye(span)
    if span < x.shape[1]:
        basis = _subspace_to_search(x[held:], g[held:], span)
        x, g = x @ basis, g @ basis
    centred = (a[held:] - a[held:].mean(0) for a in (x, g))
    covariances = (a.T @ a / len(a) + _RIDGE * np.eye(x.shape[1]) for a in centred)
    axes = np.linalg.eigh(_solve_metric(*covariances))[1]
    spread_x, spread_g = ((a[:held] @ axes).var(0) + _RIDGE for a in (x, g))
    return (basis @ axes).T, np.sqrt(spread_x / spread_g)


def _bent(points: np.ndarray, bent: np.ndarray, curves: np.ndarray) -> np.ndarray:
    if not len(bent):
        return points
    points, gradients = points.copy(), bent + points.shape[1] // 2 + 1
    points[:, gradients] = slopes(curves.T, points[:, bent], points[:, gradients])[1]
    points[:, bent] = bend(curves.T, points[:, bent])
    return points


def _stretch(metric: Metric, rows: np.ndarray, power: int = 1) -> np.ndarray:
    return rows + rows @ metric.directions.T * (metric.stretch**power - 1) @ metric.directions


def _density(
    program: Program, metric: Metric, centre: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log density and the force at rows of y."""
    x, bent, curves = centre + metric.scale * _stretch(metric, y), metric.bent, metric.curves.T
    x[:, bent] = unbend(curves, x[:, bent])
    out = program(x)
    log_density, g = out[:, 0], out[:, 1:]
    slope, g[:, bent] = slopes(curves, x[:, bent], g[:, bent])
    return log_density - np.log(slope).sum(1), _stretch(metric, metric.scale * g)


def _affordable_span(count: int, old: Metric, budget: float) -> int:
    """How many directions can be sought."""
    size, rank = len(old.scale), len(old.stretch)
    if size < 2 or count < _FEWEST_FOR_DIRECTIONS or not (budget or rank):
        return 0
    affordable = min(int((max(budget - 2e5, 0) / 3) ** (1 / 3)), int(budget / (count * size)))
    # A run that is cheap only thanks to its directions must be able to find them again.
    needed = 4 * rank + _FEWEST_SOUGHT
    return min(size, count, max(affordable, needed, size * (size <= _ALWAYS_AFFORDABLE)))


def _stretched(
    metric: Metric, x: np.ndarray, g: np.ndarray, span: int, gradient_cost: float
) -> Metric:
    residuals = x + g
    total = np.vdot(residuals, residuals) / len(x)
    if not total > _NEGLIGIBLE_MISFIT:
        return metric
    wanted = max(_DIRECTIONS_PER_MISFIT * total, _ALWAYS_AFFORDABLE)
    directions, variances = principal_axes(x, g, int(min(span, wanted)))
    seen = residuals @ directions.T
    rest = min(max(total - np.vdot(seen, seen) / len(x), 0), x.shape[1])
    kept = _worth_stretching(variances, rest, x.shape[1], gradient_cost)
    return metric._replace(directions=directions[kept].copy("C"), stretch=np.sqrt(variances[kept]))


def _slackened(metric: Metric, y: np.ndarray, force: np.ndarray) -> Metric:
    """Lower the stiffness of the least normal coordinates, by as much in all as one could lose."""
    misfits = misfit(y.T, force.T)
    misfits[metric.bent] += 1
    # A slight misfit matters only to long steps, which a heavy one rules out.
    count = np.sum(misfits > _HEAVY_MISFIT) or np.sum(misfits > _SLIGHT_MISFIT)
    worst = np.argsort(-misfits)[: min(count, _MOST_SLACKENED)]
    metric.stiffness[worst] *= 1 - max(len(worst), 1) ** -0.5
    return metric


def _solve_metric(cx: np.ndarray, cg: np.ndarray) -> np.ndarray:
    """S with S cg S = cx."""
    factor = np.linalg.cholesky(cg)
    values, vectors = np.linalg.eigh(factor.T @ cx @ factor)
    root = np.linalg.solve(factor.T, vectors * np.maximum(values, _RIDGE**2) ** 0.25)
    return root @ root.T


def _subspace_to_search(x: np.ndarray, g: np.ndarray, span: int) -> np.ndarray:
    """The residuals single out what is wrong only if most directions are right.

    Else the draws show the wide directions more clearly, and the gradients the narrow ones.
    """
    residuals = x + g
    if np.vdot(residuals, residuals) < _MOSTLY_RIGHT * x.size:
        return _main_subspace(residuals, span)
    return np.linalg.qr(np.hstack([_main_subspace(a - a.mean(0), span // 2) for a in (x, g)]))[0]


def _main_subspace(a: np.ndarray, span: int) -> np.ndarray:
    """The directions in which the rows vary most, by power iteration."""
    block = a[np.arange(span) * len(a) // span].T
    for _ in range(2):
        block = np.linalg.qr(a.T @ (a @ block))[0]
    return block


def _worth_stretching(
    variances: np.ndarray, rest: float, size: int, gradient_cost: float
) -> np.ndarray:
    """The directions whose stretching saves more than it costs, given the `rest` of the misfit.

    The usual leapfrog's steps per effective draw go as σ_max (Σ σ⁻⁴)^¼ (Langmore, Dikovsky,
    Geraedts, Norgaard and von Behren 2019). For ours, each term of the sum is (σ⁻² - 1)².
    """
    order = np.argsort(-np.abs(np.log(variances)))
    left = np.append(variances[order], 1.0)[::-1]
    widest = np.maximum.accumulate(left)[::-1]
    error = rest + _UNSEEN_MISFIT + np.cumsum((1 / left - 1) ** 2)[::-1]
    cost = np.sqrt(widest) * error**0.25 * step_cost(gradient_cost, size, np.arange(len(left)))
    return order[: np.argmin(cost) if cost.min() < _CLEAR_SAVING * cost[0] else 0]
