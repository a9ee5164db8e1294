"""The objective of EM and its derivatives, from E steps alone.

By Fisher's identity, its gradient at θ is that of Q(· | θ). Its Hessian differs from Q's only by
the hidden information, which secant steps can learn (Jamshidian and Jennrich 1997). Where Q never
sees the rows, a gradient costs one E step, and no graph over the rows has to be compiled.
"""

import numpy as np

from unibayes import graph
from unibayes.algorithms.likelihood.laplace import hessian_by_differences, round_axes
from unibayes.algorithms.optimize.surface import Split
from unibayes.density import Unconstrained
from unibayes_native.compiler import Program
from unibayes_native.em.steps import State, Steps

_STEP = 1e-6  # Q's Hessian only guides steps, so a rough difference will do.
_SAME_HESSIAN = 1e-4  # The objective's own serves within so many standard errors.


class CompiledQ:
    """The parameters and Q's gradient, as functions of the unconstrained coordinates."""

    def __init__(self, steps: Steps) -> None:
        self.steps, whole = steps, steps.completion
        space = Unconstrained(whole.q, [x.name for x in whole.parameters], jacobian=False)
        slopes = graph.gradient(space.log_prior + space.log_likelihood, space.inputs)
        slots = [x.value for x in whole.slots]
        self._program = Program([*space.inputs, *slots], [*slopes, *space.values])

    def at(self, rows: np.ndarray, given: State) -> tuple[np.ndarray, np.ndarray]:
        """At each row, the gradient of Q(· | `given`), and the parameters end to end."""
        slots = np.tile(np.concatenate([*given.slots.values()], None), (len(rows), 1))
        out = self._program(np.hstack([rows, slots]))
        return out[:, : rows.shape[1]], out[:, rows.shape[1] :]

    def hessian(self, x: np.ndarray, given: State) -> np.ndarray:
        steps = _STEP * np.maximum(np.abs(x), 1)
        slopes, _ = self.at(np.vstack([x, x + np.diag(steps)]), given)
        half = (slopes[1:] - slopes[0]) / steps[:, None] / 2
        return np.nan_to_num(half + half.T)


class FisherObjective(Split):
    """For one ascent, from `start`."""

    def __init__(self, q: CompiledQ, start: State) -> None:
        self._q, self._start = q, start
        self._path: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None
        self._last: tuple[bytes, State] | None = None
        self._hessian: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def value(self, rows: np.ndarray) -> np.ndarray:
        return np.array([self._expect(x).log_density for x in rows])

    def value_and_grad(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if (state := self._expect(x)).log_density == -np.inf:
            return -np.inf, np.zeros(len(x))
        return state.log_density, self._q.at(x[None], state)[0][0]

    def leading_part(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Q's Hessian, and its integral along the ascent, which stands for a gradient."""
        hessian = self._q.hessian(x, self._expect(x))
        before, slope, old = self._path or (x, np.zeros(len(x)), hessian)
        self._path = x, slope + (old + hessian) @ (x - before) / 2, hessian
        return self._path[1:]

    def hessian(self, x: np.ndarray) -> np.ndarray:
        if self._hessian is not None:
            where, to_axes, hessian = self._hessian
            if np.abs(to_axes @ (x - where)).max() < _SAME_HESSIAN:
                return hessian
        if (state := self._expect(x)).log_density == -np.inf:
            return np.zeros((len(x), len(x)))
        axes = round_axes(self._q.hessian(x, state), x)
        self._hessian = x.copy(), np.linalg.inv(axes), hessian_by_differences(self, x, axes, True)
        return self._hessian[2]

    def _expect(self, x: np.ndarray) -> State:
        if self._last is None or self._last[0] != x.tobytes():
            steps, (_, (flat,)) = self._q.steps, self._q.at(x[None], self._start)
            self._last = x.tobytes(), steps.expect(steps.unflattened(flat))
        return self._last[1]
