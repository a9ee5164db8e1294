"""Modes that are too narrow for a search to hit, looked for where such modes lie.

A spike that is written by hand sits at 0 or at another number in the model, and the narrow peak of
a likelihood sits at a reading. So one element at a time is moved to each of those numbers.
"""

import numpy as np

from unibayes import graph
from unibayes.algorithms.modes.ascent import ascend
from unibayes.algorithms.modes.mass import MOST_COORDINATES, Mode, weigh
from unibayes.analysis.evidence.integrand import Integrand
from unibayes.density import log_joint
from unibayes.language import Model

_ASIDE, _LEAST_RISE, _MOST_NEEDLES = 0.01, 1.0, 4
_MOST_POINTS, _MOST_SCREENED = 1000, 50
_ROUNDS, _TOLERANCE = 200, 1e-5


def modes_at_landmarks(f: Integrand) -> list[Mode]:
    """The needles among the landmarks, and the top of any higher ground beyond the draws."""
    if f.space.size > MOST_COORDINATES:
        return []
    rows = f.rows
    scales, start = rows.std(0), rows[f.remoteness.argmin()]
    points = np.where(np.eye(len(start)), 0, start)
    if len(start) <= _MOST_SCREENED:
        numbers = _numbers(f.model, _MOST_POINTS // len(start))
        points = np.unique(np.vstack([points, f.moved(start, numbers)]), axis=0)
    steps = (points - start) / scales
    directions = np.nan_to_num(steps / np.linalg.norm(steps, axis=1, keepdims=True))
    aside = _ASIDE * scales * directions
    here, left, right = (f.density.value(points + side * aside) for side in (0, -1, 1))
    needles = np.flatnonzero(here - np.maximum(left, right) > _LEAST_RISE)
    modes = [
        weigh(
            f.density,
            points[i],
            (np.where(abs(directions[i]) > _ASIDE, _ASIDE**4, 1) * scales) ** 2,
        )
        for i in needles[np.argsort(-here[needles])[:_MOST_NEEDLES]]
    ]
    is_beyond = ((points < rows.min(0) - scales) | (points > rows.max(0) + scales)).any(1)
    if len(higher := np.flatnonzero(is_beyond & (here > f.density.value(rows[::10]).min()))):
        top = ascend(f.density, points[[higher[here[higher].argmax()]]], _ROUNDS, _TOLERANCE)
        modes.append(weigh(f.density, top.x[0], top.variances[0]))
    return [mode for mode in modes if mode.is_firm]


def _numbers(model: Model, most: int) -> np.ndarray:
    """Numbers that the model holds. Small arrays come first, and a large one is thinned evenly."""
    nodes = graph.topological([log_joint(model)])
    arrays = [np.unique(node.detail.array) for node in nodes if node.op == "constant"]
    thinned = [x[:: len(x) // most + 1] for x in sorted(arrays, key=len)]
    numbers = np.concatenate([np.zeros(1), *thinned], dtype=float)
    return np.array(list(dict.fromkeys(numbers[np.isfinite(numbers)]))[:most])
