"""One optimisation: L-BFGS to come near a mode, then Newton's method to reach it.

Newton's promised gain, g' H⁻¹ g / 2, does not depend on the units of the coordinates, so it is the
test of convergence (Boyd and Vandenberghe 2004, section 9.5).
"""

import numpy as np

from unibayes.algorithms.optimize.curvature import NEGLIGIBLE, Curvature, walk
from unibayes.algorithms.optimize.probes import Probes
from unibayes.algorithms.optimize.secant import secant_steps
from unibayes.algorithms.optimize.surface import Split, Surface
from unibayes.engine import ONE_BLAS_THREAD

_MOST_ROUNDS = 4
_MOST_QUASI_NEWTON_STEPS = 2000
_MOST_NEWTON_STEPS = 100
_MOST_HALVINGS = 40
_GAIN_SOUGHT = 1e-9
_GAIN_ALLOWED = 1e-5  # Where rounding stops the optimisation first.
_MOST_COORDINATES_FOR_POWELL = 50


class Ascent:
    """An optimisation from `start`. It ends at `x`, and has a `trace` of log densities."""

    def __init__(self, surface: Surface, start: np.ndarray, *, with_hessian: bool = True) -> None:
        self.surface, self.x = surface, start
        self.trace = [surface.log_density(start)]
        self.curvature: Curvature | None = None
        self.first_rest: Curvature | None = None
        """Where Newton's method first ended, which may be a saddle that was then left."""
        self.is_stationary = not len(start)
        self.is_stuck = False
        """Whether it stopped because no step led uphill, and not for lack of time."""
        if self.is_stationary or self.log_density == -np.inf:
            return
        with np.errstate(all="ignore"), ONE_BLAS_THREAD:
            for attempt in range(_MOST_ROUNDS):
                before = self.log_density
                # Where no Newton step follows, a stall in odd units would pass for a mode.
                is_scaled = attempt and not with_hessian
                self._quasi_newton(Probes(surface, self.x).scale if is_scaled else 1.0)
                if not with_hessian:
                    self.is_stationary = self.log_density - before < _GAIN_ALLOWED
                    if self.is_stationary and is_scaled:
                        return
                    continue
                self._retreat(start)
                self._newton()
                self.first_rest = self.first_rest or self.curvature
                if not (self._leave_plateau() if self.is_stationary else self._round_corners()):
                    return
            if with_hessian:
                self._newton()

    @property
    def log_density(self) -> float:
        return self.trace[-1]

    def _move(self, x: np.ndarray, log_density: float) -> None:
        self.x = x.copy()
        self.trace.append(log_density)

    def _quasi_newton(self, scale: np.ndarray | float) -> None:
        from scipy import optimize

        if isinstance(self.surface.objective, Split):
            for x, log_density in secant_steps(self.surface, self.x):
                self._move(x, log_density)
            return

        def cost(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            x = scaled / scale
            log_density, slope = self.surface.value_and_grad(x)
            if log_density > self.log_density:
                self._move(x, log_density)
            # SciPy's line search gives up at an infinity, but backs away from a finite wall.
            wall = self.trace[0] - 1e3 * (1 + abs(self.trace[0]))
            return (-log_density, -slope / scale) if log_density > wall else (-wall, 0 * slope)

        options = {"maxiter": _MOST_QUASI_NEWTON_STEPS, "ftol": 1e-13, "gtol": 1e-8, "maxcor": 20}
        optimize.minimize(cost, self.x * scale, jac=True, method="L-BFGS-B", options=options)

    def _retreat(self, start: np.ndarray) -> None:
        """Go no nearer to an edge than gains anything: rounding spoils derivatives there."""
        x, floor = self.x.copy(), self.log_density - _GAIN_SOUGHT

        def is_level_at(i: int, value: float) -> bool:
            return self.surface.log_density(np.where(np.arange(len(x)) == i, value, x)) > floor

        for i in np.flatnonzero(self.surface.is_bounded & (np.abs(x - start) > 2)).tolist():
            if not is_level_at(i, x[i] + np.sign(start[i] - x[i])):
                continue
            too_far = start[i]
            for _ in range(16):
                if is_level_at(i, middle := (x[i] + too_far) / 2):
                    x[i] = middle
                else:
                    too_far = middle
        if (x != self.x).any():
            self._move(x, self.surface.log_density(x))

    def _newton(self) -> None:
        is_done = self.is_stuck = False
        for steps_left in range(_MOST_NEWTON_STEPS, -1, -1):
            self.curvature = Curvature(self.surface, self.x, self.log_density)
            step, gain = self.curvature.newton_step(self.surface.value_and_grad(self.x)[1])
            self.is_stationary = gain < _GAIN_ALLOWED
            if is_done or not steps_left:
                return
            is_done = gain < _GAIN_SOUGHT
            step /= max(1, np.abs(step / self.curvature.extent).max() / 4)
            for length in 0.5 ** np.arange(1 if is_done else _MOST_HALVINGS):
                log_density = self.surface.log_density(self.x + length * step)
                # The last step gains less than the rounding error, and is still worth taking.
                if log_density > self.log_density - is_done * _GAIN_SOUGHT:
                    self._move(self.x + length * step, log_density)
                    break
            else:
                self.is_stuck = True
                return

    def _leave_plateau(self) -> bool:
        """The slope also vanishes at a saddle, and where a step overshot far towards an edge."""
        assert self.curvature is not None
        for direction in self.curvature.loose_directions.values():
            for side in (direction, -direction):
                if (found := walk(self.curvature, side)).rise > NEGLIGIBLE:
                    self._move(found.summit, self.log_density + found.rise)
                    return True
        return False

    def _round_corners(self) -> bool:
        """Derivatives mislead at a corner, such as a Laplace density has; values do not."""
        from scipy import optimize

        if len(self.x) > _MOST_COORDINATES_FOR_POWELL:
            return False
        options = {"xtol": 1e-10, "ftol": 1e-13, "maxfev": 400 * len(self.x)}
        wall = self.log_density - 1e3 * (1 + abs(self.log_density))
        found = optimize.minimize(
            lambda x: -max(self.surface.log_density(x), wall),
            self.x,
            method="Powell",
            options=options,
        )
        if -found.fun <= self.log_density + _GAIN_SOUGHT:
            return False
        self._move(found.x, float(-found.fun))
        return True


def profile_log_density(surface: Surface, x: np.ndarray, held: list[int]) -> float:
    """The greatest log density within reach of `x` while the coordinates at `held` stay put."""
    return Ascent(surface.holding(x, held), np.delete(x, held)).log_density
