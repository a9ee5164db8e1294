"""The profile likelihood of a function g of the parameters, which is no coordinate to hold still.

Whatever maximises log L - (g - t)² / 2w² also maximises log L among the points that share its g. So
each target t gives an exact point of the profile, and w need not be very small.
"""

import numpy as np

from unibayes import graph
from unibayes.algorithms.optimize.ascent import Ascent
from unibayes.algorithms.optimize.surface import Split, Surface
from unibayes.density import Unconstrained
from unibayes.errors import InferenceError
from unibayes.graph import Expr

MOST_DOUBLINGS = 30
_MOST_EXCESS, _MOST_MISS = 1e-3, 1e-2  # In the log likelihood.
_WIDTH, _TOLERANCE = 0.1, 1e-5  # In standard errors.


class Cut:
    """The level, `fall` below the mode, at which a profile interval ends."""

    def __init__(self, mode: Ascent, fall: float) -> None:
        self.mode, self._level = mode, mode.log_density - fall
        self.met: list[np.ndarray] = []
        """The points at which profiles have ended on it."""

    def height(self, log_density: float) -> float:
        """How far a point of a profile is above it."""
        if log_density > self.mode.log_density + _MOST_EXCESS:
            raise InferenceError(
                "The profile found a higher likelihood than the fit's. Fit again with more "
                "`restarts`, and check that the likelihood is bounded."
            )
        return max(log_density - self._level, -1e3)

    def holds_on(self, finer: Surface) -> bool:
        """Whether a better approximation has the same height and slope where profiles met it."""
        assert self.mode.curvature is not None
        for x in self.met:
            (a, slope_a), (b, slope_b) = (
                finer.value_and_grad(x),
                self.mode.surface.value_and_grad(x),
            )
            tilt = (slope_a - slope_b) @ self.mode.curvature.root
            if not abs(a - b) + tilt @ tilt / 2 < _MOST_MISS:
                return False
        return True


class _Penalized(Split):
    def __init__(self, mode: Ascent, space: Unconstrained, g: Expr, error: float) -> None:
        self._likelihood, self._space = mode.surface.objective, space
        self._outputs, self._precision = (
            [g, *graph.gradient(g, space.inputs)],
            (_WIDTH * error) ** -2,
        )
        self.target = 0.0

    def g(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, *slopes = self._space.evaluate(self._outputs, x)
        return float(value), np.concatenate(slopes, axis=None)

    def value_and_grad(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        (value, slope), (cost, pull, _) = self._likelihood.value_and_grad(x), self._penalty(x)
        return value - cost, slope - pull

    def hessian(self, x: np.ndarray) -> np.ndarray:
        return self._likelihood.hessian(x) - self._penalty(x)[2]

    def leading_part(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(whole := self._likelihood, Split):
            slope, hessian = whole.leading_part(x)
        else:
            slope, hessian = whole.value_and_grad(x)[1], whole.hessian(x)
        _, pull, bend = self._penalty(x)
        return slope - pull, hessian - bend

    def _penalty(self, x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Its value, its gradient, and the Gauss-Newton part of its Hessian."""
        value, slope = self.g(x)
        pull = self._precision * (value - self.target)
        return (
            pull * (value - self.target) / 2,
            pull * slope,
            self._precision * np.outer(slope, slope),
        )


def function_ends(cut: Cut, space: Unconstrained, g: Expr, error: float) -> list[float]:
    """Where the profile of the scalar `g` meets the cut, or else where its range ends.

    On a boundary it has no standard error, and no slope leads away. The brinks stand in for both.
    """
    starts = [cut.mode.x] * 2
    if np.isnan(error) and (at := cut.mode.curvature) is not None:
        points = np.vstack([at.x, at.brinks])
        (values,) = space.evaluate([g], points)
        error, starts = 3 * np.ptp(values), [points[values.argmin()], points[values.argmax()]]
    if not 0 < error < np.inf:
        return [np.nan, np.nan]
    objective = _Penalized(cut.mode, space, g, error)
    surface = Surface.of(objective, space)
    return [_end(cut, surface, x, side * error) for x, side in zip(starts, (-1, 1), strict=True)]


def _end(cut: Cut, surface: Surface, inside: np.ndarray, step: float) -> float:
    from scipy.optimize import brentq

    objective, side, tolerance = surface.objective, np.sign(step), _TOLERANCE * abs(step)
    assert isinstance(objective, _Penalized)
    near = reached = objective.g(inside)[0]

    def room(target: float) -> float:
        nonlocal inside, reached
        objective.target = target
        x = Ascent(surface, inside).x
        reached, above = objective.g(x)[0], cut.height(cut.mode.surface.log_density(x))
        inside = x if above > 0 else inside
        return above

    for _ in range(MOST_DOUBLINGS):
        before, far = reached, near + step
        if room(far) < 0:
            room(brentq(room, near, far, xtol=tolerance))
            cut.met.append(inside)
            return reached
        if side * (reached - before) < tolerance:
            return reached
        near, step = far, 2 * step
    return side * np.inf
