"""L-BFGS from many starts at once (Nocedal 1980), so that they share Python's overhead.

Each round takes one gradient for each start that is still moving. A start whose step failed tries a
shorter one in the next round. The first guess at the inverse Hessian is diagonal, and is learnt
along the way (Gilbert and Lemaréchal 1989), since the coordinates' units can differ widely.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unibayes.engine.compiler import LogDensity

_MEMORY = 6
_FIRST_CHECK, _BETWEEN_CHECKS = 30, 10
_ARMIJO = 1e-4
_SHORTEST_STEP = 1e-12
_MOST_GROWTH = 10.0  # Of a step's length over the last one's.


class Ends(NamedTuple):
    """Where the optimisations stopped, a row for each."""

    x: np.ndarray
    log_density: np.ndarray
    variances: np.ndarray
    """A rough guess at each coordinate's, given the others."""

    def rows(self, which: np.ndarray | list[int]) -> "Ends":
        return Ends(*(column[which] for column in self))


def values_and_grads(density: LogDensity, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With -inf and no slope wherever anything is not finite."""
    is_point = np.isfinite(rows.sum(1))
    values, slopes = density.value_and_grad(rows if is_point.all() else np.nan_to_num(rows))
    is_usable = is_point & np.isfinite(values + slopes.sum(1))
    if is_usable.all():
        return values, slopes
    return np.where(is_usable, values, -np.inf), np.where(is_usable[:, None], slopes, 0)


@np.errstate(all="ignore")
def ascend(
    density: LogDensity,
    starts: np.ndarray,
    rounds: int,
    tolerance: float,
    have_met: Callable[[Ends], bool] | None = None,
) -> Ends:
    """Go uphill from each row, until two steps running gain less than `tolerance`.

    Now and then `have_met` is asked whether all may stop where they are.
    """
    x = starts.copy()
    value, slope = values_and_grads(density, x)
    diagonal = np.ones_like(x) / np.maximum(np.abs(slope).max(1, keepdims=True), 1)
    direction, length = diagonal * slope, np.ones(len(x))
    history: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    is_moving, was_level = value > -np.inf, np.zeros(len(x), dtype=bool)
    for done in range(rounds):
        is_due = done >= _FIRST_CHECK and done % _BETWEEN_CHECKS == 0
        if not is_moving.any() or (is_due and have_met and have_met(Ends(x, value, diagonal))):
            break
        step, new_value, new_slope = length[:, None] * direction, value.copy(), slope.copy()
        new_value[is_moving], new_slope[is_moving] = values_and_grads(
            density, (x + step)[is_moving]
        )
        gain = new_value - value
        has_risen = is_moving & (gain >= _ARMIJO * np.vecdot(step, slope))
        risen = has_risen[:, None]
        s, y = np.where(risen, step, 0), np.where(risen, slope - new_slope, 0)
        x += s
        value, slope = np.where(has_risen, new_value, value), np.where(risen, new_slope, slope)

        curvature = np.vecdot(s, y)
        is_concave = curvature > 0
        history = [*history[1 - _MEMORY :], (s, y, np.where(is_concave, 1 / curvature, 0))]
        learnt = _learn_diagonal(diagonal, s, y, curvature)
        is_learnt = is_concave & np.isfinite(np.log(learnt).sum(1))
        diagonal = np.where(is_learnt[:, None], learnt, np.where(risen, 4 * diagonal, diagonal))
        direction = np.where(risen, _two_loop(slope, diagonal, history), direction)
        reach = np.maximum(_MOST_GROWTH * np.abs(s).max(1), 1) / np.abs(direction).max(1)
        length = np.where(has_risen, np.fmin(reach, 1), length / 4)

        is_level = has_risen & (np.maximum(gain, np.vecdot(direction, slope)) < tolerance)
        is_moving &= ~(is_level & was_level) & (length > _SHORTEST_STEP)
        was_level = is_level
    return Ends(x, value, diagonal)


def _learn_diagonal(old: np.ndarray, s: np.ndarray, y: np.ndarray, sy: np.ndarray) -> np.ndarray:
    """The inverse diagonal of the BFGS update of the Hessian, once that is scaled to the step."""
    precision = (np.vecdot(y * old, y) / sy)[:, None] / old
    pull = precision * s
    return 1 / (precision - pull**2 / np.vecdot(pull, s)[:, None] + y**2 / sy[:, None])


def _two_loop(
    slope: np.ndarray,
    diagonal: np.ndarray,
    history: list[tuple[np.ndarray, np.ndarray, np.ndarray]],
) -> np.ndarray:
    """The inverse Hessian times the slope."""
    q, weights = slope.copy(), []
    for s, y, rho in reversed(history):
        weights.append(rho * np.vecdot(s, q))
        q -= weights[-1][:, None] * y
    q *= diagonal
    for s, y, rho in history:
        q += (weights.pop() - rho * np.vecdot(y, q))[:, None] * s
    return q
