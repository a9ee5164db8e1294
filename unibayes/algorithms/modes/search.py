"""Look for every mode of a density that matters, and weigh each by its mass.

Optimisations start from points spread over the prior, as in Pathfinder (Zhang, Carpenter, Gelman
and Vehtari 2022). Two that end with no valley between them are in one basin. If all are, nothing
more is spent. Otherwise each basin is weighed, and the search goes on if the landscape is rugged,
or while some mode that matters was found only once or twice, since others like it have then
probably been missed (Good 1953).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from unibayes.algorithms.modes.lbfgs import Ends, ascend, values_and_grads
from unibayes.algorithms.modes.mass import Mode, weigh
from unibayes.algorithms.modes.mirrors import mirror
from unibayes.algorithms.modes.relabelled import is_relabelling, may_have_labels
from unibayes.algorithms.modes.spread import spread_points
from unibayes.density import Unconstrained
from unibayes.density.starts import given_starts
from unibayes.engine import ONE_BLAS_THREAD
from unibayes.engine.compiler import LogDensity

SEARCH_STREAM = 7
"""The stream of a context's seeds that is kept for the search."""
_STARTS = (16, 32, 64)  # In each wave.
_FEW_COORDINATES, _LAST_WAVE = 4, 256  # There, starts are cheap and can cover the space.
_THOROUGH_STARTS = (64, 128)
_CANDIDATES_PER_START, _THOROUGH_CANDIDATES = 8, 128
_KNOWN_STARTS = 2
_MANY_MODES = 4
_SCOUTS = 12
_ROUNDS, _TOLERANCE = 100, 0.01
_MORE_ROUNDS, _FINE_TOLERANCE = 200, 1e-5
_ALONG_A_LINE = np.array([0.03, 0.1, 0.25, 0.5, 0.75, 0.9])
_VALLEY = 0.5  # A fall in log density that a sampler crosses with ease.
_FINDS_TO_CONFIRM = 3
_LEAST_SHARE = 1e-3
_FAR_HEAVIER = 10.0  # In log mass.
_SAME_PLACE = 1.0  # In standard deviations.
# Weighing takes a gradient for each coordinate.
# So many basins are weighed as this allows, and at least two.
_MOST_COORDINATES, _WEIGHING_WORK, _MOST_WEIGHED = 1000, 3e4, 24


@dataclass(frozen=True, eq=False)
class Landscape:
    """What a search found, in the coordinates of `space`."""

    density: LogDensity
    space: Unconstrained
    basins: Ends
    """The highest point reached in each, with the highest first."""
    finds: np.ndarray
    """How many starts led to each."""

    @cached_property
    def summits(self) -> list[Mode]:
        """The highest basins' tops, firm or not, with the heaviest first. Relabellings are one."""
        size = self.space.size
        count = int(np.clip(_WEIGHING_WORK / size**2, 2, _MOST_WEIGHED))
        found: list[Mode] = []
        with ONE_BLAS_THREAD:
            for i in range(min(count, len(self.finds)) if size <= _MOST_COORDINATES else 0):
                mode = weigh(self.density, self.basins.x[i], self.basins.variances[i])
                mode.finds = int(self.finds[i])
                if twin := next((x for x in found if self._is_same(x, mode)), None):
                    twin.finds += mode.finds
                elif math.isfinite(mode.log_mass):
                    found.append(mode)
        return sorted(found, key=lambda mode: -mode.log_mass)

    @property
    def modes(self) -> list[Mode]:
        """The true modes, however slight, with the heaviest first."""
        return [mode for mode in self.summits if mode.is_firm]

    @property
    def weighty(self) -> list[Mode]:
        """The modes that hold a share of the mass worth having."""
        modes = self.modes
        return [x for x in modes if x.log_mass - modes[0].log_mass > math.log(_LEAST_SHARE)]

    @property
    def is_outweighed(self) -> bool:
        """Whether an ascent that never came to rest saw far more mass than any that did.

        Then the modes are a distraction, as they are in the neck of a funnel.
        """
        modes = self.modes
        return bool(modes) and self.summits[0].log_mass > modes[0].log_mass + _FAR_HEAVIER

    @property
    def has_one_basin(self) -> bool:
        return len(self.finds) <= 1

    @property
    def is_rugged(self) -> bool:
        """Whether two modes matter, or there are many. Then another that matters is likely."""
        if self.has_one_basin or self.is_outweighed:
            return False
        return len(self.weighty) > 1 or len(self.modes) >= _MANY_MODES

    @property
    def is_complete(self) -> bool:
        """Whether it is unlikely that a mode as easy to reach as these was missed."""
        if self.has_one_basin or self.is_outweighed:
            return True
        return all(x.finds >= _FINDS_TO_CONFIRM for x in self.weighty)

    def _is_same(self, a: Mode, b: Mode) -> bool:
        if a.is_firm and np.linalg.norm(a.standardized(b.loc)) < _SAME_PLACE:
            return True
        is_pair = a.is_firm and b.is_firm and may_have_labels(self.space.model)
        return is_pair and is_relabelling(self.space, a, b)


def search_modes(
    density: LogDensity,
    space: Unconstrained,
    rng: np.random.Generator,
    init: Mapping[str, Any] | None = None,
    *,
    thorough: bool = False,
    known: np.ndarray | None = None,
    scouted: np.ndarray | None = None,
) -> Landscape:
    """Search a density over the coordinates of `space`. Latents with an init start there.

    A `thorough` search has more starts, picked from far more points, and so finds narrower modes.
    `known` has rows where chains have been, and the first of them are among the starts.
    So are all the `scouted` rows.
    """
    candidates = _THOROUGH_CANDIDATES if thorough else _CANDIDATES_PER_START
    ends, finds = (
        Ends(np.empty((0, space.size)), np.empty(0), np.empty((0, space.size))),
        list[int](),
    )
    held = given_starts(space.model, init)

    def have_met(ends: Ends) -> bool:
        top = int(ends.log_density.argmax())
        return bool(_joins(density, ends, top, np.arange(len(ends.x))).all())

    waves = _STARTS + (_LAST_WAVE,) * (space.size <= _FEW_COORDINATES)
    for count in _THOROUGH_STARTS if thorough else waves:
        points = spread_points(space, candidates * count, rng, init)
        starts = _starts(density, points, count)
        if known is not None and not finds:
            starts = np.vstack([starts, known[:_KNOWN_STARTS]])
        if scouted is not None and not finds:
            starts = np.vstack([starts, _starts(density, scouted, len(scouted))])
        new = ascend(density, starts, _ROUNDS, _TOLERANCE, None if finds else have_met)
        ends = Ends(*map(np.concatenate, zip(ends, new, strict=True)))
        ends, finds = _merge(density, ends, [*finds, *[1] * len(new.x)])
        if len(finds) > 1:  # Some may only have stopped short, in a valley that curves.
            ends = ascend(density, ends.x, _MORE_ROUNDS, _FINE_TOLERANCE)
            if (signs := mirror(density, space, ends.x[0], held)) is not None:
                ends = Ends(
                    *map(np.concatenate, zip(ends, ends._replace(x=signs * ends.x), strict=True))
                )
                finds = finds * 2
            ends, finds = _merge(density, ends, finds)
        found = Landscape(density, space, ends, np.array(finds))
        if found.is_complete and (thorough or not found.is_rugged):
            break
    return found


def scout(
    density: LogDensity, space: Unconstrained, rng: np.random.Generator, init: Mapping[str, Any]
) -> np.ndarray:
    """Where a few ascents from the prior end, to start a search in other coordinates."""
    points = spread_points(space, _CANDIDATES_PER_START * _SCOUTS, rng, init)
    return ascend(density, _starts(density, points, _SCOUTS), _ROUNDS, _TOLERANCE).x


def _starts(density: LogDensity, points: np.ndarray, count: int) -> np.ndarray:
    """The highest of many points, which find narrow modes, and others by chance, for far ones."""
    with np.errstate(all="ignore"):
        values = values_and_grads(density, points)[0]
    usable = np.flatnonzero(values > -np.inf)
    highest = usable[np.argsort(-values[usable])[: count // 4]]
    return points[np.append(highest, np.setdiff1d(usable, highest))[:count]]


def _merge(density: LogDensity, ends: Ends, finds: list[int]) -> tuple[Ends, list[int]]:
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
    if not len(others):
        return np.zeros(0, dtype=bool)
    lines = ends.x[others] + _ALONG_A_LINE[:, None, None] * (ends.x[top] - ends.x[others])
    along = values_and_grads(density, lines.reshape(-1, lines.shape[-1]))[0]
    profile = np.vstack([ends.log_density[others], along.reshape(len(lines), -1)])
    return (np.maximum.accumulate(profile) - profile < _VALLEY).all(0)
