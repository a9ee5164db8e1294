"""Look for a mode of the posterior that no chain visited.

Chains that all keep to one mode pass every test of convergence, and their bridge leaves out the
others' mass: log 2, if a sign is not identified. So optimisations start from points spread over the
prior. Most are stopped early, on reaching the draws. A mode beyond the draws is weighed against
their own mode by Laplace's formula, whose errors at the two largely cancel.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from unibayes.algorithms.optimize.curvature import Curvature
from unibayes.algorithms.optimize.surface import Surface
from unibayes.algorithms.weighting.priors import draw_start, why_prior_cannot_start
from unibayes.analysis.evidence import warp as warping
from unibayes.density import Unconstrained
from unibayes.engine import ONE_BLAS_THREAD
from unibayes.errors import InferenceError
from unibayes.language import Model

_STARTS_OF_EACH_KIND = 8
_PRIOR_DRAWS = 400
_MOST_STEPS = 150
_MOST_WEIGHED = 3
_MOST_COORDINATES = 2000
_MOST_CORRELATED = 200
_MOST_GAIN_AT_A_MODE = 0.5


class MissedMode(NamedTuple):
    coordinate: int
    """The one in which it lies farthest from the draws."""
    shortfall: float
    """What its mass would add to the log evidence."""


def spread_starts(
    model: Model, space: Unconstrained, surface: Surface, rng: np.random.Generator
) -> np.ndarray:
    """Points around the origin, and the highest of many draws from the prior if it has draws."""
    starts = rng.uniform(-2, 2, (_STARTS_OF_EACH_KIND, space.size))
    if why_prior_cannot_start(model):
        return starts
    try:
        drawn = space.unconstrain(draw_start(model, _PRIOR_DRAWS, rng).values)
    except InferenceError:
        return starts
    return np.vstack(
        [starts, drawn[np.argsort(-surface.log_densities(drawn))[:_STARTS_OF_EACH_KIND]]]
    )


def missed_mode(
    surface: Surface,
    rows: np.ndarray,
    starts: np.ndarray,
    fold: Callable[[np.ndarray], np.ndarray],
    log_evidence: float,
) -> MissedMode | None:
    """The weightiest mode beyond the draws in `rows`. `fold` gives a point their labelling."""
    if rows.shape[1] > _MOST_COORDINATES:
        return None
    with np.errstate(all="ignore"), ONE_BLAS_THREAD:
        region = _Region(rows)
        home = region.ascent(surface, rows.mean(0), stops_inside=False)
        region.include(home)
        ends = [fold(region.ascent(surface, start)) for start in starts]
        ends = [x for x in ends if np.isfinite(x).all() and region.gaps(x).max() > 0]
        highest = sorted(ends, key=surface.log_density, reverse=True)
        modes = filter(None, (_mode(surface, x) for x in _distinct(highest, region.scales)))
        for mode in sorted(modes, key=lambda mode: mode.log_mass, reverse=True):
            gaps = region.gaps(mode.x) / np.linalg.norm(mode.root, axis=1)
            if gaps.max() > 1:
                own = _mode(surface, home)
                log_ratio = mode.log_mass - (own.log_mass if own else log_evidence)
                return MissedMode(int(gaps.argmax()), float(np.logaddexp(0, log_ratio)))
    return None


class _Region:
    """The box that holds the draws."""

    def __init__(self, rows: np.ndarray) -> None:
        self.lower, self.upper, self.scales = rows.min(0), rows.max(0), rows.std(0)
        dense = warping.by_moments(rows, True) if rows.shape[1] <= _MOST_CORRELATED else iter(())
        self._warp = next(dense, None) or next(warping.by_moments(rows, False))

    def include(self, x: np.ndarray) -> None:
        """A hierarchy's joint mode can lie well outside its draws, and is still their own."""
        self.lower = np.minimum(self.lower, x - self.scales)
        self.upper = np.maximum(self.upper, x + self.scales)

    def gaps(self, x: np.ndarray) -> np.ndarray:
        """How far each coordinate is outside; negative inside."""
        return np.maximum(self.lower - x, x - self.upper)

    def ascent(self, surface: Surface, x: np.ndarray, *, stops_inside: bool = True) -> np.ndarray:
        """Where a short run of L-BFGS ends, in coordinates that whiten the draws."""
        from scipy import optimize

        first = surface.log_density(x)
        wall = first - 1e3 * (1 + abs(first))  # The line search gives up at an infinity.

        def point(z: np.ndarray) -> np.ndarray:
            return self._warp.centre + self._warp.offsets(z)

        def cost(z: np.ndarray) -> tuple[float, np.ndarray]:
            log_density, slope = surface.value_and_grad(point(z))
            return (
                (-log_density, -self._warp.pull_back(slope))
                if log_density > wall
                else (-wall, 0 * z)
            )

        def stop_if_inside(z: np.ndarray) -> None:
            if stops_inside and self.gaps(point(z)).max() < 0:
                raise StopIteration

        if first == -np.inf:
            return x
        options: Any = {"maxiter": _MOST_STEPS, "maxfun": 2 * _MOST_STEPS}
        found = optimize.minimize(
            cost,
            self._warp.whiten(x),
            jac=True,
            method="L-BFGS-B",
            callback=stop_if_inside,
            options=options,
        )
        return point(found.x)


def _distinct(points: list[np.ndarray], scales: np.ndarray) -> list[np.ndarray]:
    kept: list[np.ndarray] = []
    for x in points:
        if all((np.abs(x - other) > scales).any() for other in kept):
            kept.append(x)
    return kept[:_MOST_WEIGHED]


def _mode(surface: Surface, x: np.ndarray) -> Curvature | None:
    """The curvature at a point that is close to a smooth mode."""
    log_density, slope = surface.value_and_grad(x)
    if log_density == -np.inf:
        return None
    at = Curvature(surface, x, log_density)
    step, gain = at.newton_step(slope)
    if not gain < _MOST_GAIN_AT_A_MODE:
        return None
    for _ in range(2):  # Firmness is judged by how the surface falls, so it needs the very top.
        x = at.x + step
        log_density, slope = surface.value_and_grad(x)
        at = Curvature(surface, x, log_density)
        step, _ = at.newton_step(slope)
    return at if at.is_firm.all() else None
