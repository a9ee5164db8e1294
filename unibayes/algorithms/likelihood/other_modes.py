"""Look for other modes of the effects, whose mass an expansion around one mode leaves out.

Newton's method climbs from scattered starts. Such a climb ends at another mode of some effects and
at a worthless one of others, so each cluster of effects that it moved is tried by itself.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unibayes.algorithms.likelihood.joint import Joint
from unibayes.algorithms.likelihood.laplace import LaplaceMarginal, Mode

_RADII = (1, 2, 3, 4)  # Of the starts, in standard deviations of a standardised effect's prior.
_MOST_TRIED = 2000
_MOST_CLIMBED = 12
_DEPTH = 7.0  # A mode this far below the first holds too little to matter.


class OtherModes(NamedTuple):
    missed: float
    """About how much they would add to the log likelihood; more, if there are many."""
    distance: float
    """To the farthest that matters, in standard deviations of the first."""


def other_modes(joint: Joint, mode: Mode) -> OtherModes:
    trials = sorted(_beyond_valleys(joint, mode), key=lambda trial: -trial[0])
    distances = [_distance(joint, mode, x) for h, x in trials if h > mode.log_joint - _DEPTH]
    found, missed = [mode], 0.0
    for _, x in trials[:_MOST_CLIMBED]:
        other = LaplaceMarginal(joint).mode_from(x)
        if other is None or any(_distance(joint, known, other.x) < 1 for known in found):
            continue
        found.append(other)
        wider = (mode.factor.log_determinant - other.factor.log_determinant) / 2
        log_odds = other.log_joint - mode.log_joint + wider
        missed += np.logaddexp(0, log_odds)
        distances += [_distance(joint, mode, other.x)] * bool(log_odds > -_DEPTH)
    return OtherModes(float(missed), max(distances, default=0.0))


def _beyond_valleys(joint: Joint, mode: Mode) -> Iterator[tuple[float, np.ndarray]]:
    """h and the point, wherever h dips on the way to a climb's end in some of the effects."""
    tried = set[tuple[int, ...]]()
    scale = np.ones(len(mode.x))
    scale[joint.outer + joint.rows[joint.is_diagonal]] = mode.entries[joint.is_diagonal] ** 0.5
    for end in _ends(joint, mode):
        shift = np.round((end - mode.x) * scale).astype(int)
        for cluster in _clusters(joint, np.abs(shift[joint.outer :])):
            if (key := (*cluster, *shift[cluster])) in tried or len(tried) == _MOST_TRIED:
                continue
            tried.add(key)
            x = mode.x.copy()
            x[cluster] = end[cluster]
            there, halfway = joint.expand(x)[0], joint.expand((x + mode.x) / 2)[0]
            if halfway < (there + mode.log_joint) / 2:
                yield there, x


def _ends(joint: Joint, mode: Mode) -> Iterator[np.ndarray]:
    centre, rng = joint.typical(mode.x[: joint.outer]), np.random.default_rng(0)
    for radius in _RADII:
        step = np.pad(rng.normal(0, radius, joint.pattern.size), (joint.outer, 0))
        for start in (centre + step, centre - step):
            if (end := LaplaceMarginal(joint).mode_from(start)) is not None:
                yield end.x


def _clusters(joint: Joint, moved: np.ndarray) -> Iterator[np.ndarray]:
    """Places in a point: of all the effects, each linked set that has `moved`, and each one."""
    from scipy.sparse import coo_array, csgraph

    if not moved.any():
        return
    yield joint.outer + np.arange(len(moved))
    is_kept = (moved[joint.rows] > 0) & (moved[joint.columns] > 0)
    links = np.ones(is_kept.sum()), (joint.rows[is_kept], joint.columns[is_kept])
    _, cluster = csgraph.connected_components(coo_array(links, (len(moved),) * 2))
    for label in np.unique(cluster[moved > 0]):
        yield joint.outer + np.flatnonzero(cluster == label)
    yield from joint.outer + np.flatnonzero(moved > 1)[:, None]


def _distance(joint: Joint, mode: Mode, x: np.ndarray) -> float:
    step = (x - mode.x)[joint.outer :]
    products = mode.entries * step[joint.rows] * step[joint.columns]
    return float(np.sqrt(abs(products @ (2 - joint.is_diagonal))))
