"""Look for every mode of a density that matters, and weigh each by its mass.

Optimisations start from points spread over the prior, as in Pathfinder (Zhang, Carpenter, Gelman
and Vehtari 2022). Two that end with no valley between them are in one basin. If all are, nothing
more is spent. Otherwise each basin is weighed, and the search goes on if the landscape is rugged,
or while some mode that matters was found only once or twice, since others like it have then
probably been missed (Good 1953). Where the density has components, each leads an ascent too.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from unibayes.algorithms.modes.ascent import ascend, ascend_to_basins, merge
from unibayes.algorithms.modes.components import component_tops, shoulders
from unibayes.algorithms.modes.forks import forks_of
from unibayes.algorithms.modes.mass import GAIN_ALLOWED, MOST_COORDINATES, Mode, weigh
from unibayes.algorithms.modes.relabelled import is_relabelling, may_have_labels
from unibayes.algorithms.modes.rough_mass import weigh_roughly
from unibayes.algorithms.modes.signs import NO_SIGNS, Signs
from unibayes.algorithms.modes.spread import spread_points
from unibayes.density import Unconstrained
from unibayes.density.starts import given_starts
from unibayes.engine import ONE_BLAS_THREAD
from unibayes.engine.compiler import Ends, LogDensity, values_and_grads

SEARCH_STREAM = 7
"""The stream of a context's seeds that is kept for the search."""
_STARTS = (16, 32, 64)  # In each wave.
_FEW_COORDINATES, _LAST_WAVE = 4, 256  # There, starts are cheap and can cover the space.
_THOROUGH_STARTS = (64, 128)
_CANDIDATES_PER_START, _THOROUGH_CANDIDATES = 8, 128
_KNOWN_STARTS = 2
_MANY_MODES = 4
_SAME_FIT = 1.0  # In log likelihood.
_SCOUTS = 12
_ROUNDS, _TOLERANCE = 100, 0.01
_MORE_ROUNDS, _FINE_TOLERANCE, _MOST_SPELLS = 200, 1e-5, 10
_FINDS_TO_CONFIRM = 3
_LEAST_SHARE = 1e-3
_FAR_HEAVIER = 10.0  # In log mass.
_FAR_BELOW = 50.0  # In log density.
_SAME_PLACE = 1.0  # In standard deviations.
_MOST_WEIGHED, _MOST_FOUND = 24, 3  # The basins that most starts led to are among them.
# Weighing takes a gradient for each coordinate. So many basins are weighed as this allows, and at
# least two. The rest are first weighed roughly.
_WEIGHING_WORK = 3e4
_ERRORS_ALLOWED_FOR = 3.0


@dataclass(frozen=True, eq=False)
class Landscape:
    """What a search found, in the coordinates of `space`."""

    density: LogDensity
    space: Unconstrained
    basins: Ends
    """The highest point reached in each, with the highest first."""
    finds: np.ndarray
    """How many starts led to each."""
    shoulders: Sequence[Mode] = ()
    """Wide components that have no top of their own, since a narrow one stands on them."""
    signs: Signs = NO_SIGNS
    """The changes of sign under which a basin stands for all its images."""

    @cached_property
    def summits(self) -> list[Mode]:
        """The highest basins' tops, firm or not, with the heaviest first. Relabellings are one."""
        often = np.argsort(-self.finds, kind="stable")[:_MOST_FOUND]
        chosen = list(dict.fromkeys([*often, *range(len(self.finds))]))[:_MOST_WEIGHED]
        found = list(self.shoulders)
        with ONE_BLAS_THREAD:
            for i in sorted(chosen):
                if (mode := self._weighed(i, found)) is None:
                    continue
                mode.finds = int(self.finds[i])
                if twin := next((x for x in found if self._is_same(x, mode)), None):
                    twin.finds += mode.finds
                elif math.isfinite(mode.log_mass):
                    found.append(mode)
        found = [replace(x, log_mass=x.log_mass + self.signs.log_share(x)) for x in found]
        return sorted(found, key=lambda mode: -mode.log_mass)

    @property
    def modes(self) -> list[Mode]:
        """The true modes, however slight, with the heaviest first."""
        return [mode for mode in self.summits if mode.is_firm]

    @property
    def weighty(self) -> list[Mode]:
        """The modes that hold a share of the mass worth having."""
        modes = self.modes
        return [x for x in modes if _may_matter(x, modes[0])]

    @property
    def is_outweighed(self) -> bool:
        """Whether an ascent that never came to rest saw far more mass than any that did.

        Then the modes are a distraction, as they are in the neck of a funnel.
        """
        modes = self.modes
        return bool(modes) and self.summits[0].log_mass > modes[0].log_mass + _FAR_HEAVIER

    @property
    def has_one_basin(self) -> bool:
        return len(self.finds) + len(self.shoulders) <= 1

    @property
    def is_rugged(self) -> bool:
        """Whether two modes matter, or there are many. Then another that matters is likely."""
        if self.has_one_basin or self.is_outweighed:
            return False
        return len(self.weighty) > 1 or (len(self.modes) >= _MANY_MODES and not self._is_one_fit())

    @property
    def is_complete(self) -> bool:
        """Whether it is unlikely that a mode as easy to reach as these was missed."""
        if self.has_one_basin or self.is_outweighed:
            return True
        return all(x.finds >= _FINDS_TO_CONFIRM for x in self.weighty)

    def _is_one_fit(self) -> bool:
        """Whether most starts led to the heaviest mode, and only the prior tells the rest from it.

        So it is when priors set apart the labels of a mixture or of a hidden chain.
        """
        space, (heaviest, *_) = self.space, self.modes
        if space.fixed or 2 * heaviest.finds <= self.finds.sum():
            return False
        priors = space.in_coordinates([x.log_prior for x in space.blocks])
        log_priors = np.sum(space.evaluate(priors, np.array([x.loc for x in self.modes])), 0)
        return bool(np.ptp(log_priors - [x.log_density for x in self.modes]) < _SAME_FIT)

    def _weighed(self, i: int, found: list[Mode]) -> Mode | None:
        """None for a basin that is not worth the time."""
        (x, height, variances, is_moving), size = (
            (column[i] for column in self.basins),
            self.space.size,
        )
        if size > MOST_COORDINATES:
            return weigh_roughly(self.density, x, variances)
        if i < max(_WEIGHING_WORK / size**2, 2):
            is_cheap = _MOST_WEIGHED * size**2 < _WEIGHING_WORK
            return weigh(self.density, x, variances, is_patient=is_cheap or not is_moving)
        if is_moving and i >= 2 and height < self.basins.log_density[0] - _FAR_BELOW:
            return None
        rough = weigh_roughly(self.density, x, variances)
        matters = all(_may_matter(rough, mode) for mode in found if mode.is_firm)
        return weigh(self.density, x, rough.widths**2) if matters else None

    def _is_same(self, a: Mode, b: Mode) -> bool:
        is_near = a.is_firm and np.linalg.norm(a.standardized(b.loc)) < _SAME_PLACE
        if is_near and all(a is not x for x in self.shoulders):
            return True
        is_pair = a.is_firm and b.is_firm and may_have_labels(self.space.model)
        return is_pair and is_relabelling(self.space, a, b)


def _may_matter(mode: Mode, heaviest: Mode) -> bool:
    doubt = _ERRORS_ALLOWED_FOR * math.hypot(mode.error, heaviest.error)
    return mode.log_mass + doubt - heaviest.log_mass > math.log(_LEAST_SHARE)


def search_modes(
    density: LogDensity,
    space: Unconstrained,
    rng: np.random.Generator,
    init: Mapping[str, Any] | None = None,
    *,
    thorough: bool = False,
    known: np.ndarray | None = None,
    scouted: np.ndarray | None = None,
    folds: bool = False,
    cores: int = 1,
) -> Landscape:
    """Search a density over the coordinates of `space`. Latents with an init start there.

    A `thorough` search has more starts, picked from far more points, and so finds narrower modes.
    `known` has rows where chains have been, and the first of them are among the starts.
    So are all the `scouted` rows. A search that `folds` keeps one of the modes that are mirror
    images.
    """
    held = given_starts(space.model, init)
    if (forks := forks_of(space)) and not forks.latents.isdisjoint(held):
        forks = None  # The init is there to choose among them.
    candidates = _THOROUGH_CANDIDATES if thorough else _CANDIDATES_PER_START
    waves = _STARTS + (_LAST_WAVE,) * (space.size <= _FEW_COORDINATES)
    climb = partial(ascend, density, rounds=_ROUNDS, tolerance=_TOLERANCE, cores=cores)
    found = Landscape(density, space, Ends(*[np.zeros(0)] * 4), np.zeros(0, dtype=int))
    for count in _THOROUGH_STARTS if thorough else waves:
        starts = _starts(density, spread_points(space, candidates * count, rng, init), count)
        ends, finds, signs = found.basins, found.finds.tolist(), found.signs
        if finds:
            ends, finds = _added(density, ends, finds, climb(signs.folded(starts)))
        else:
            if known is not None:
                starts = np.vstack([starts, known[:_KNOWN_STARTS]])
            if scouted is not None:
                starts = np.vstack([starts, _starts(density, scouted, len(scouted))])
            ends, finds = ascend_to_basins(density, starts, _ROUNDS, _TOLERANCE, cores)
        if forks and finds:
            homes = np.array([x.loc for x in found.weighty] or ends.x[:1])
            tops = component_tops(density, forks, homes, rng)
            ends, finds = _added(density, ends, finds, climb(tops))
        if len(finds) > 1:  # Some may only have stopped short, in a valley that curves.
            ends = _settled(density, ends, cores)
            tops = ends.x[np.argsort(-ends.log_density)[:_MOST_WEIGHED]]
            mirrors = signs or Signs.of(density, space, tops, [starts[: _STARTS[0]]], held)
            if folds:
                ends, signs = ends._replace(x=mirrors.folded(ends.x)), mirrors
            elif mirrors:
                images = ends._replace(x=np.where(mirrors.flips[0], -ends.x, ends.x))
                ends, finds = _both(ends, images), finds * 2
            ends, finds = merge(density, ends, finds)
        wide = shoulders(density, forks, ends.x[0], _FINDS_TO_CONFIRM) if forks and finds else []
        found = Landscape(density, space, ends, np.array(finds), wide, signs)
        if found.is_complete and (thorough or not found.is_rugged):
            break
    return found


def scout(
    density: LogDensity,
    space: Unconstrained,
    rng: np.random.Generator,
    init: Mapping[str, Any],
    cores: int = 1,
) -> np.ndarray:
    """Where a few ascents from the prior end, to start a search in other coordinates."""
    points = spread_points(space, _CANDIDATES_PER_START * _SCOUTS, rng, init)
    return ascend(density, _starts(density, points, _SCOUTS), _ROUNDS, _TOLERANCE, cores).x


def _settled(density: LogDensity, ends: Ends, cores: int) -> Ends:
    """Go on while the highest rises fast, or while any rises that no Newton's step will finish."""
    for _ in range(_MOST_SPELLS):
        before, ends = ends, ascend(density, ends.x, _MORE_ROUNDS, _FINE_TOLERANCE, cores)
        gains = np.where(ends.is_moving, ends.log_density - before.log_density, 0)
        is_short = ends.x.shape[1] > MOST_COORDINATES and gains.max() > GAIN_ALLOWED
        if not is_short and gains[ends.log_density.argmax()] < _FAR_HEAVIER:
            break
    return ends


def _both(a: Ends, b: Ends) -> Ends:
    return Ends(*map(np.concatenate, zip(a, b, strict=True)))


def _added(density: LogDensity, ends: Ends, finds: list[int], new: Ends) -> tuple[Ends, list[int]]:
    new = new.rows(new.log_density > -np.inf)
    return merge(density, _both(ends, new), [*finds, *[1] * len(new.x)])


def _starts(density: LogDensity, points: np.ndarray, count: int) -> np.ndarray:
    """The highest of many points, which find narrow modes, and others by chance, for far ones."""
    with np.errstate(all="ignore"):
        values = values_and_grads(density, points)[0]
    usable = np.flatnonzero(values > -np.inf)
    highest = usable[np.argsort(-values[usable])[: count // 4]]
    return points[list(dict.fromkeys([*highest, *usable[:count]]))[:count]]
