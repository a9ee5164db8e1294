"""One run of EM (Dempster, Laird and Rubin 1977).

    E step:  Q(θ) = E[log p(y, hidden | θ) | y, θₜ]
    M step:  θₜ₊₁ = argmax Q(θ)

The objective gains at least as much as Q does. After every two steps, r and then r + v, the run
tries the leap θ + 2 s r + s² v with s = |r| / |v|, and keeps it only if the step from there ends
higher (SQUAREM: Varadhan and Roland 2008).
"""

import numpy as np

from unibayes.density import Unconstrained
from unibayes_native.em.steps import State, Steps

_LEAP_GROWTH = 4.0
_CYCLE = 3
_ROUNDING = 1e-10


class Run:
    """It is at `state`, with the `trace` of the objective on its way."""

    def __init__(self, steps: Steps, space: Unconstrained, start: State) -> None:
        self.steps, self.space, self._longest = steps, space, _LEAP_GROWTH
        self.state, self.trace = start, [start.log_density]
        self.has_settled = self.is_outrun = False

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1

    def advance(self, tol: float, max_iter: int, rival: float = -np.inf) -> None:
        """Go on until it settles, collapses, or could not reach `rival` at its present pace."""
        while True:
            path = [self.state]
            for is_leap in (False, False, True):
                if self.state.collapse or self.iterations >= max_iter:
                    return
                if is_leap:
                    self._leap(path)
                elif self._take(new := self._step(self.state)):
                    path.append(self.state)
                else:
                    fall = self.state.log_density - new.log_density
                    self.has_settled = fall < tol + _ROUNDING * abs(self.state.log_density)
                    return
            gain = self.state.log_density - path[0].log_density
            self.has_settled = gain < tol
            reach = self.state.log_density + gain * (max_iter - self.iterations) / _CYCLE
            self.is_outrun = reach < rival
            if self.has_settled or self.is_outrun:
                return

    def _step(self, state: State) -> State:
        return self.steps.expect(self.steps.maximize(state.values, state.slots))

    def _take(self, new: State) -> bool:
        if not new.log_density > self.state.log_density:
            self.state = self.state._replace(collapse=new.collapse)
            return False
        self.state = new
        self.trace.append(new.log_density)
        return True

    def _leap(self, path: list[State]) -> None:
        stacked = {name: np.stack([s.values[name] for s in path]) for name in self.state.values}
        a, b, c = self.space.unconstrain(stacked)
        r, v = b - a, c - 2 * b + a
        length = min(np.linalg.norm(r) / np.linalg.norm(v), self._longest)
        if not length > 1.1:  # The steps shrink so fast that they need no help.
            return
        far = self.steps.expect(self.space.constrain(a + 2 * length * r + length**2 * v))
        landed = self._step(far) if far.log_density > -np.inf and not far.collapse else None
        if landed is None or landed.collapse or not self._take(landed):
            self._longest = max(length / _LEAP_GROWTH, _LEAP_GROWTH)
        elif length == self._longest:
            self._longest *= _LEAP_GROWTH
