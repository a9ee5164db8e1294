"""The shape of a surface with too many coordinates for a Hessian, from changes in its gradient."""

import numpy as np

from unibayes.algorithms.optimize.surface import Surface

_STEP = 1e-4  # In units of a coordinate's own curvature.
_STEPS_TO_A_CLIFF = (_STEP, 1e-2, 0.25)
_ROUNDS, _PROBES = 3, 4
_LEAST_CURVATURE = 1e-3  # Over a coordinate's extent.
_LEAST_EIGENVALUE = 1e-7
_LEAST_LEFT = 1e-3
_MOST_ITERATIONS = 1000


class Probes:
    """Products of minus the Hessian with vectors, once its coordinates have a common scale."""

    def __init__(self, surface: Surface, x: np.ndarray) -> None:
        self.surface, self.x, self.extent = surface, x, np.maximum(np.abs(x), 1)
        self.scale = 1 / self.extent
        self.meets_a_cliff = False
        self._rng = np.random.default_rng(0)
        # Give every row the same length (Bradley and Murray 2011, matrix-free equilibration).
        for _ in range(_ROUNDS):
            lengths = self._row_lengths(self._vectors(), _STEP)
            self.scale = np.maximum(self.scale * np.sqrt(lengths), 1 / self.extent)

    def idle(self) -> np.ndarray:
        """The coordinates on which the gradient hardly depends."""
        return self._row_lengths(self._vectors(), _STEP) < _LEAST_CURVATURE

    def corners(self) -> np.ndarray:
        """The coordinates whose slope jumps, so that a longer step changes it no more."""
        vectors = self._vectors()
        near, far = (self._row_lengths(vectors, step) for step in (_STEP, 100 * _STEP))
        return near > 10 * far + _LEAST_CURVATURE

    def at_a_cliff(self, slope: np.ndarray) -> int | None:
        """A coordinate in which a short step uphill leaves the surface, if any, by bisection."""
        # A line search stalls some way before a cliff.
        steps = (length * np.sign(slope) / self.scale for length in _STEPS_TO_A_CLIFF)
        step = next((s for s in steps if self.surface.log_density(self.x + s) == -np.inf), None)
        if step is None:
            return None
        suspects = np.arange(len(slope))
        while len(suspects) > 1:
            some, others = np.array_split(suspects, 2)
            x = self.x.copy()
            x[some] += step[some]
            suspects = some if self.surface.log_density(x) == -np.inf else others
        return int(suspects[0])

    def level_direction(self, is_moving: np.ndarray) -> np.ndarray | None:
        """One with next to no curvature: what conjugate gradients leave of a random vector."""
        left = self._rng.normal(size=len(self.x)) * is_moving
        pull = step = self._times(left, _STEP) * is_moving
        for _ in range(_MOST_ITERATIONS):
            if (length := np.linalg.norm(left)) < _LEAST_LEFT:
                break
            if np.linalg.norm(pull) < _LEAST_EIGENVALUE * length:
                return left / length / self.scale
            change = self._times(step, _STEP) * is_moving
            if not (curvature := step @ change) > _LEAST_EIGENVALUE * (step @ step):
                return step / np.linalg.norm(step) / self.scale
            stride, before = pull @ pull / curvature, pull @ pull
            left, pull = left - stride * step, pull - stride * change
            step = pull + pull @ pull / before * step
        return None

    def _vectors(self) -> np.ndarray:
        shape = _PROBES, len(self.x)
        return self._rng.choice([-1, 1], shape) * self._rng.uniform(0.5, 1.5, shape)

    def _row_lengths(self, vectors: np.ndarray, step: float) -> np.ndarray:
        return np.sqrt(np.mean([self._times(vector, step) ** 2 for vector in vectors], 0))

    def _times(self, vector: np.ndarray, step: float) -> np.ndarray:
        step /= np.abs(vector).max() or 1
        (low, behind), (high, ahead) = (
            self.surface.value_and_grad(self.x + side * vector / self.scale)
            for side in (-step, step)
        )
        if min(low, high) == -np.inf:
            self.meets_a_cliff = True
            return np.zeros(len(vector))
        return (behind - ahead) / (2 * step) / self.scale
