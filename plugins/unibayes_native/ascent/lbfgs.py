"""L-BFGS (Nocedal 1980), in rounds that take one gradient for each start that is still moving.

A step that fails is followed by a shorter one. The first guess at the inverse Hessian is diagonal,
and is learnt along the way (Gilbert and Lemaréchal 1989), since the coordinates' units can differ
widely.
"""

import math
from typing import NamedTuple

import numpy as np

from unibayes_native.loops.entry import entry
from unibayes_native.loops.intrinsics import lanes, run_program

_MEMORY = 7  # One less than a power of two, so that it masks a place in a ring.
_ARMIJO = 1e-4
_SHORTEST_STEP = 1e-12
_MOST_GROWTH = 10.0  # Of a step's length over the last one's.
_LEAST_KEPT = 1e-12  # Of a coordinate's precision, by one update.
_LEVEL_STEPS = 2


class Climbers(NamedTuple):
    """The state of several ascents, each along the first axis."""

    x: np.ndarray
    value: np.ndarray
    slope: np.ndarray
    diagonal: np.ndarray
    trial: np.ndarray
    """The next point to try, as a program's input."""
    out: np.ndarray
    """The program's output there: the log density, then its gradient."""
    s: np.ndarray
    y: np.ndarray
    """The last steps and the falls in slope over them, in a ring with one spare place."""
    rho: np.ndarray
    """1 / sᵀy, or 0 for a step that showed no curvature."""
    alpha: np.ndarray
    steps: np.ndarray
    """How many have been taken."""
    length: np.ndarray
    """Of the next step, as a share of the direction. It is 0 once the ascent has stopped."""
    level: np.ndarray
    """How many steps running gained less than the tolerance."""
    direction: np.ndarray
    tolerance: np.ndarray

    @classmethod
    def at(
        cls, packed: np.ndarray, value: np.ndarray, slope: np.ndarray, tolerance: float
    ) -> "Climbers":
        """From a program's inputs, which begin with the coordinates."""
        count, size = slope.shape
        x, trial = packed[:, :size].copy(), packed.copy()
        diagonal = np.ones_like(x) / np.maximum(np.abs(slope).max(1, keepdims=True), 1)
        trial[:, :size] += (direction := diagonal * slope)
        s, y = np.zeros((2, count, _MEMORY + 1, size))
        rho, alpha = np.zeros((2, count, _MEMORY + 1))
        steps, level = np.zeros((2, count), dtype=np.int64)
        return cls(
            *(x, value.copy(), slope.copy(), diagonal, trial, np.zeros((count, 1 + size))),
            *(s, y, rho, alpha, steps, 1.0 * (value > -np.inf), level, direction),
            np.full(count, tolerance),
        )


@entry
def climb(address: int, table: np.ndarray, c: Climbers, rounds: int) -> int:
    """Gives how many are still moving. With no program's address, the caller has filled `out`."""
    moving = 0
    for k in range(len(c.x)):
        for _ in range(rounds):
            if c.length[k] > 0:
                if address:
                    run_program(address, table, c.trial[k], c.out[k])
                _round(c, k)
        moving += c.length[k] > 0
    return moving


def _round(c: Climbers, k: int) -> None:
    """Take the trial point or shorten the step, and choose the next."""
    x, slope, trial, direction = c.x[k], c.slope[k], c.trial[k], c.direction[k]
    place, new_slope = c.steps[k] & _MEMORY, c.out[k, 1:]
    s, y = c.s[k, place], c.y[k, place]
    promised = curvature = 0.0
    for i in lanes(len(x)):
        s[i], y[i] = trial[i] - x[i], slope[i] - new_slope[i]
        promised += s[i] * slope[i]
        curvature += s[i] * y[i]
    gain = c.out[k, 0] - c.value[k]
    if gain >= _ARMIJO * promised and abs(gain + curvature) < math.inf:
        c.value[k], c.rho[k, place] = c.out[k, 0], 1 / curvature if curvature > 0 else 0.0
        c.steps[k] += 1
        _learn_diagonal(c.diagonal[k], s, y, curvature)
        for i in lanes(len(x)):
            x[i] = trial[i]
            direction[i] = slope[i] = new_slope[i]
        _two_loop(c, k)
        last = longest = hoped = 0.0
        for j in range(len(x)):
            last, longest = max(last, abs(s[j])), max(longest, abs(direction[j]))
            hoped += direction[j] * slope[j]
        c.level[k] = c.level[k] + 1 if max(gain, hoped) < c.tolerance[k] else 0
        is_moving = c.level[k] < _LEVEL_STEPS and abs(hoped) < math.inf
        c.length[k] = min(1.0, max(_MOST_GROWTH * last, 1) / longest) if is_moving else 0.0
    else:
        c.level[k], c.length[k] = 0, c.length[k] / 4
    if c.length[k] < _SHORTEST_STEP:
        c.length[k] = 0
    length = c.length[k]
    for i in lanes(len(x)):
        trial[i] = x[i] + length * direction[i]


def _learn_diagonal(diagonal: np.ndarray, s: np.ndarray, y: np.ndarray, sy: float) -> None:
    """The inverse diagonal of the BFGS update of the Hessian, once that is scaled to the step."""
    scale = reach = 0.0
    for i in lanes(len(s)):
        scale += y[i] * y[i] * diagonal[i]
        reach += s[i] * s[i] / diagonal[i]
    if sy > 0 and scale * reach < math.inf:
        for i in lanes(len(s)):
            kept = max(1 - s[i] * s[i] / (diagonal[i] * reach), _LEAST_KEPT)
            diagonal[i] = sy / (kept * scale / diagonal[i] + y[i] * y[i])
    else:
        for j in range(len(s)):
            diagonal[j] *= 4


def _two_loop(c: Climbers, k: int) -> None:
    """Multiply the direction by the inverse Hessian."""
    q, diagonal, steps = c.direction[k], c.diagonal[k], c.steps[k]
    known = min(steps, _MEMORY)
    for age in range(known):
        place = (steps - 1 - age) & _MEMORY
        c.alpha[k, place] = c.rho[k, place] * _dot(c.s[k, place], q)
        _add(-c.alpha[k, place], c.y[k, place], q)
    for i in lanes(len(q)):
        q[i] *= diagonal[i]
    for step in range(steps - known, steps):
        place = step & _MEMORY
        _add(c.alpha[k, place] - c.rho[k, place] * _dot(c.y[k, place], q), c.s[k, place], q)


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in lanes(len(a)):
        total += a[i] * b[i]
    return total


def _add(weight: float, source: np.ndarray, target: np.ndarray) -> None:
    for i in lanes(len(source)):
        target[i] += weight * source[i]
