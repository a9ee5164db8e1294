"""Go uphill from many starts, and tell which of them are in one basin."""

import numpy as np

from unibayes.engine.compiler import Ends, LogDensity, native_compiler, values_and_grads

_FIRST_CHECK, _BETWEEN_CHECKS = 30, 10
_ALONG_A_LINE = np.array([0.03, 0.1, 0.25, 0.5, 0.75, 0.9])
_HALFWAY = np.array([0.5])
_VALLEY = 0.5  # A fall in log density that a sampler crosses with ease.
TOWER = 5.0
"""In log density. A sampler finds its own way onto a narrow peak that is lower."""


@np.errstate(all="ignore")
def ascend(
    density: LogDensity, starts: np.ndarray, rounds: int, tolerance: float, cores: int = 1
) -> Ends:
    """From each row, until two steps running gain less than `tolerance`."""
    ascents = native_compiler().ascents(density, starts, tolerance, cores)
    ascents.advance(rounds)
    return ascents.ends


@np.errstate(all="ignore")
def ascend_to_basins(
    density: LogDensity, starts: np.ndarray, rounds: int, tolerance: float, cores: int = 1
) -> tuple[Ends, list[int]]:
    """As `ascend` and then `merge`, but all stop once they are in one basin."""
    ascents, done = native_compiler().ascents(density, starts, tolerance, cores), 0
    for due in range(_FIRST_CHECK, rounds + 1, _BETWEEN_CHECKS):
        ascents.advance(due - done)
        ends, done = ascents.ends, due
        order = np.argsort(-ends.log_density)
        # The lowest is the likeliest to be apart, which spares the test of the rest.
        tests = (_joins(density, ends, order[0], x).all() for x in (order[1:][-1:], order[1:-1]))
        if len(order) and all(tests):
            return ends.rows(order[:1]), [len(order)]
        if not ends.is_moving.any():
            break
    return merge(density, ends, [1] * len(starts))


def merge(density: LogDensity, ends: Ends, finds: list[int]) -> tuple[Ends, list[int]]:
    """One end for each basin: an end joins a higher one if the line to it crosses no valley."""
    left, tops, totals = np.argsort(-ends.log_density), [], []
    while len(left):
        top, others = left[0], left[1:]
        is_joined = _joins(density, ends, top, others)
        tops.append(top)
        totals.append(finds[top] + sum(finds[i] for i in others[is_joined]))
        left = others[~is_joined]
    return ends.rows(tops), totals


@np.errstate(all="ignore")
def _joins(density: LogDensity, ends: Ends, top: int, others: np.ndarray) -> np.ndarray:
    """Whether each line to the top has no valley, and does not end in a spike on a slope."""
    x, own, gaps = ends.x[others], ends.log_density[others], ends.x[top] - ends.x[others]
    rises = ends.log_density[top] - own

    def profile(rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        points = (x[rows] + shares[:, None, None] * gaps[rows]).reshape(-1, x.shape[1])
        along = values_and_grads(density, points)[0] if len(points) else np.zeros(0)
        return np.vstack([own[rows], along.reshape(len(shares), -1)]) - own[rows]

    is_joined = profile(np.arange(len(x)), _HALFWAY)[-1] > -_VALLEY
    is_beside = (rises < _VALLEY) & ((gaps**2 / ends.variances[top]).sum(1) < 1)
    along = profile(rows := np.flatnonzero(is_joined & ~is_beside), _ALONG_A_LINE)
    is_spike = rises[rows] - along[-1] > np.maximum(along[-1], TOWER)
    is_joined[rows] = (np.maximum.accumulate(along) - along < _VALLEY).all(0) & ~is_spike
    return is_joined
