"""The trapezoid rule, for groups of one effect whose density has several modes or a corner.

Every group has the same nodes, evenly spaced in asinh(u / 2), so they reach the tails of a Cauchy
prior. They need no mode, and do not move with the parameters. The error falls exponentially
with their number where the density is smooth, and as its square at a corner.
"""

import itertools

import numpy as np

from unibayes.algorithms.likelihood.laplace import hessian_by_differences, round_axes
from unibayes.algorithms.likelihood.quadrature import LEAST_WEIGHT, NUMBERS_AT_ONCE, Groups
from unibayes.algorithms.optimize.surface import Split
from unibayes.limits import require_memory

_REACH = 8.0  # In asinh(u / 2).
_DEPTH = 100.0  # A coarse grid may pass a mode that matters, this far below its top.
_ZOOMS = 12


class GridMarginal(Split):
    """The log likelihood and its derivatives, on so many `nodes`."""

    def __init__(self, groups: Groups, nodes: int) -> None:
        self.joint, self.groups, self.nodes = groups.joint, groups, nodes
        t, step = np.linspace(-_REACH, _REACH, nodes, retstep=True)
        self._u, self._log_weights = 2 * np.sinh(t), np.log(2 * np.cosh(t) * step)

    def value(self, rows: np.ndarray) -> np.ndarray:
        return np.array([self._integrate(theta)[0] for theta in rows])

    def value_and_grad(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The gradient is the mean of the joint's under the effects' posterior."""
        (value, x, masses), groups = self._integrate(theta), self.groups
        if value == -np.inf:
            return value, np.zeros(len(theta))
        slope = self.joint.expand(x)[1] - groups.slopes(np.concatenate([x, np.ones(groups.count)]))
        # A node too far out to count may have overflowed, and 0 times that is not 0.
        is_idle = masses[:, groups.group] < LEAST_WEIGHT
        u = np.where(is_idle, x[len(theta) :], self._u[:, None])
        busy = ~is_idle.all(1)
        for rows in _chunks(np.hstack([u, masses])[busy]):
            slope += groups.slopes(_beside(theta, rows)).sum(0)
        return value, slope[: len(theta)]

    def leading_part(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.value_and_grad(theta)[1], self.hessian(theta)

    def hessian(self, theta: np.ndarray) -> np.ndarray:
        x, outer = self._integrate(theta)[1], len(theta)
        rows = [self.joint.hessian_times(x, np.eye(1, len(x), i)[0])[:outer] for i in range(outer)]
        return hessian_by_differences(self, theta, round_axes(np.array(rows), theta), True)

    def point(self, theta: np.ndarray) -> np.ndarray:
        """The parameters, and each effect at its highest mode."""
        u = self._integrate(theta)[1][len(theta) :]
        reach = np.hypot(2, u) * 2 * _REACH / (self.nodes - 1)
        for zoom in range(_ZOOMS):
            near = u + np.outer(np.linspace(-1, 1, 9), reach / 4**zoom)
            u = near[self._shares(theta, near).argmax(0)[self.groups.group], np.arange(len(u))]
        return np.concatenate([theta, u])

    def has_several_modes(self, theta: np.ndarray) -> bool:
        """Whether the density of some effect rises again after it has fallen."""
        chunks = (self._shares(theta, u) for u in _chunks(self._everywhere))
        before, here, highest, second = np.full((4, self.groups.count), -np.inf)
        for after in itertools.chain.from_iterable(chunks):
            peak = np.where((here > before) & (here > after), here, -np.inf)
            second = np.maximum(second, np.minimum(peak, highest))
            before, here, highest = here, after, np.maximum(peak, highest)
        return bool((second > highest - _DEPTH).any())

    @property
    def _everywhere(self) -> np.ndarray:
        return np.broadcast_to(self._u[:, None], (self.nodes, self.groups.count))

    def _shares(self, theta: np.ndarray, u: np.ndarray) -> np.ndarray:
        logs = np.vstack([self.groups.shares(_beside(theta, rows)) for rows in _chunks(u)])
        return np.where(logs < np.inf, logs, -np.inf)

    def _integrate(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log likelihood, the highest point on the grid, and each node's mass in each group."""
        what = f"a grid of {self.nodes:,} nodes for each of {self.groups.count:,} effects"
        require_memory(8.0 * self.nodes * self.groups.count, what, "Use NUTS on the whole model.")
        logs = self._shares(theta, self._everywhere)
        top, x = logs.max(0), np.concatenate([theta, self._u[logs.argmax(0)[self.groups.group]]])
        with np.errstate(all="ignore"):
            masses = np.exp(logs - top + self._log_weights[:, None])
            value = self.joint.expand(x)[0] + np.log(total := masses.sum(0)).sum()
            return value if np.isfinite(value) else -np.inf, x, masses / total


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, min(len(rows), 1 + rows.size // NUMBERS_AT_ONCE))


def _beside(theta: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.hstack([np.tile(theta, (len(rows), 1)), rows])
