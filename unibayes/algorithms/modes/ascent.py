"""Go uphill from many starts, and tell which of them are in one basin."""

import numpy as np

from unibayes.engine.compiler import Ends, LogDensity, native_compiler, values_and_grads

_FIRST_CHECK, _BETWEEN_CHECKS = 30, 10
_ALONG_A_LINE = np.array([0.03, 0.1, 0.25, 0.5, 0.75, 0.9])
_HALFWAY = np.array([0.5])
_VALLEY = 0.5  # A fall in log density that a sampler crosses with ease.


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
        is_joined = _joins(density, ends, top, others, _HALFWAY)
        is_joined[is_joined] = _joins(density, ends, top, others[is_joined])
        tops.append(top)
        totals.append(finds[top] + sum(finds[i] for i in others[is_joined]))
        left = others[~is_joined]
    return ends.rows(tops), totals


@np.errstate(all="ignore")
def _joins(
    density: LogDensity,
    ends: Ends,
    top: int,
    others: np.ndarray,
    shares: np.ndarray = _ALONG_A_LINE,
) -> np.ndarray:
    if not len(others):
        return np.zeros(0, dtype=bool)
    lines = ends.x[others] + shares[:, None, None] * (ends.x[top] - ends.x[others])
    along = values_and_grads(density, lines.reshape(-1, lines.shape[-1]))[0]
    profile = np.vstack([ends.log_density[others], along.reshape(len(lines), -1)])
    return (np.maximum.accumulate(profile) - profile < _VALLEY).all(0)
