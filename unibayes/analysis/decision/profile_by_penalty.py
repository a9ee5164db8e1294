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
_MOST_EXCESS = 1e-3
_WIDTH, _TOLERANCE = 0.1, 1e-5  # In standard errors.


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


def function_end(
    mode: Ascent, space: Unconstrained, g: Expr, error: float, side: int, fall: float
) -> float:
    """Where the profile of the scalar `g` has fallen by `fall`, or else where its range ends."""
    from scipy.optimize import brentq

    objective, inside = _Penalized(mode, space, g, error), mode.x
    surface, reached = Surface.of(objective, space), objective.g(mode.x)[0]

    def room(target: float) -> float:
        nonlocal inside, reached
        objective.target = target
        x = Ascent(surface, inside).x
        reached, above = objective.g(x)[0], height(mode, mode.surface.log_density(x), fall)
        inside = x if above > 0 else inside
        return above

    near, step = reached, error
    for _ in range(MOST_DOUBLINGS):
        before, far = reached, near + side * step
        if room(far) < 0:
            room(brentq(room, near, far, xtol=_TOLERANCE * error))
            return reached
        if side * (reached - before) < _TOLERANCE * error:
            return reached
        near, step = far, 2 * step
    return side * np.inf


def height(mode: Ascent, log_density: float, fall: float) -> float:
    """How far a point of a profile is above the cut."""
    if log_density > mode.log_density + _MOST_EXCESS:
        raise InferenceError(
            "The profile found a higher likelihood than the fit's. Fit again with more "
            "`restarts`, and check that the likelihood is bounded."
        )
    return max(log_density - mode.log_density + fall, -1e3)
