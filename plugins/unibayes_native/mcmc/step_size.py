"""Tune the step size by dual averaging (Nesterov 2009; Hoffman and Gelman 2014).

The search is never restarted, since the metric keeps the coordinates near unit scale. The step that
is kept is the geometric mean of those tried under the last metric.

A target that curves much more in some places can meet its mean acceptance and still trap a chain
there. So once the warm-up has settled, a step that goes wrong is split.
"""

import math

import numpy as np

# Checkpoints fix this layout, in which one place is unused.
_TARGET, _SETTLED, _, _CENTRE, _COUNT, _SHORTFALL, _LOG_STEP, _LOG_MEAN, _AVERAGED = range(9)
_DELAY, _SHRINKAGE = 10.0, 0.05
_JITTER = 0.1
_LONGEST_STEP = 100.0
# As rotations, three ample steps cross a normal, and one long one gives a fresh draw. Those between
# save nothing, and are slow in a heavy tail. So a long step needs nearly all to be accepted.
_AMPLE_STEP, LONG_STEP, _LONGEST_ROTATION, _NEARLY_ALL = 1.35, 2.5, 3.4, 0.94
_SHARE_UNSETTLED, _FEWEST_UNSETTLED = 0.3, 100


def new_step(target_accept: float, size: int, tune: int) -> np.ndarray:
    """The state of the tuning, for a target of `size` coordinates."""
    step = np.zeros(9)
    step[_TARGET], step[_SETTLED] = target_accept, max(_SHARE_UNSETTLED * tune, _FEWEST_UNSETTLED)
    step[[_CENTRE, _LOG_STEP, _LOG_MEAN]] = np.log(np.array([1, 0.25, 0.25]) * size**-0.25)
    return step


def restart_average(step: np.ndarray) -> None:
    step[_AVERAGED] = 0


def has_settled(step: np.ndarray, is_tuning: bool) -> bool:
    """Whether the chain has had time to reach the posterior, and the step to suit it."""
    return not is_tuning or step[_COUNT] >= step[_SETTLED]


def adapt_step(step: np.ndarray, acceptance: float, is_rotation: bool) -> None:
    """`is_rotation` says that steps are exact for a normal, so that acceptance may never fall."""
    count = step[_COUNT] = step[_COUNT] + 1
    shortfall = step[_TARGET] - acceptance
    if is_rotation and step[_LOG_STEP] > math.log(1.25 * _AMPLE_STEP):
        shortfall = max(shortfall, _NEARLY_ALL - acceptance)
    step[_SHORTFALL] += (shortfall - step[_SHORTFALL]) / (count + _DELAY)
    gain = math.sqrt(count) / _SHRINKAGE
    largest = math.log(_LONGEST_ROTATION if is_rotation else _LONGEST_STEP)
    step[_SHORTFALL] = max(step[_SHORTFALL], (step[_CENTRE] - largest) / gain)
    step[_LOG_STEP] = step[_CENTRE] - gain * step[_SHORTFALL]
    step[_AVERAGED] += 1
    step[_LOG_MEAN] += (step[_LOG_STEP] - step[_LOG_MEAN]) / step[_AVERAGED]


def jittered_step(
    step: np.ndarray, rng: np.random.Generator, is_tuning: bool, is_rotation: bool
) -> float:
    """The next step size. The jitter keeps it off any period of the dynamics."""
    size = math.exp(step[_LOG_STEP if is_tuning else _LOG_MEAN])
    if is_rotation and not is_tuning and size < LONG_STEP:
        size = min(size, _AMPLE_STEP)
    return size * (1 + _JITTER * (2 * rng.random() - 1))
