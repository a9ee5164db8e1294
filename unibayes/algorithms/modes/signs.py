"""Changes of sign that leave a density as it is, as those of a factor and its loadings do.

n independent changes make 2ⁿ equal modes. Each change has a pivot, a coordinate that no other one
flips, so every point has one image in which all the pivots are positive.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from unibayes.algorithms.modes.mass import Mode
from unibayes.density import Unconstrained
from unibayes.engine.compiler import LogDensity, values_and_grads

_MOST_LATENTS = 12  # Among which pairs are tried.
_LONGEST_AXIS = 64
_MOST_CANDIDATES, _AT_ONCE = 1000, 100
_SAME_LOG_DENSITY = 1e-6
_SCALES = np.logspace(-3, 0.5, 128)[:, None]
_VALLEY = 1.0  # A sampler crosses a shallower one by itself.
_CLEAR = 3.0  # In standard deviations.


@dataclass(frozen=True, eq=False)
class Signs:
    flips: np.ndarray
    """A row for each change, which is true at the coordinates that it flips."""
    pivots: np.ndarray

    def __len__(self) -> int:
        return len(self.flips)

    @classmethod
    def of(
        cls,
        density: LogDensity,
        space: Unconstrained,
        tops: np.ndarray,
        others: Sequence[np.ndarray] = (),
        held: Collection[str] = (),
    ) -> "Signs":
        """The changes that carry some top across a valley, and hold near each and at `others`."""
        tops = tops + 0.01 * np.cos(np.arange(space.size))  # Off any point that is its own image.
        noise = np.random.default_rng(0).standard_normal((len(_SCALES), space.size))
        rows = np.vstack([tops, *others, np.resize(tops, noise.shape) * (1 + _SCALES * noise)])
        heights, top, found = values_and_grads(density, tops)[0], tops[0], []
        candidates = itertools.islice(_candidates(space, held), _MOST_CANDIDATES)
        while len(some := np.array(list(itertools.islice(candidates, _AT_ONCE)))):
            images = values_and_grads(density, np.where(some, -top, top))[0]
            for flip in some[_are_equal(images, heights[0]) & np.isfinite(images)]:
                halfway = values_and_grads(density, np.where(flip, 0, tops))[0]
                if (halfway < heights - _VALLEY).any() and _holds(flip, density, rows):
                    found.append(flip)
        sizes = 0.1 ** np.arange(len(tops)) @ np.abs(tops)  # The first top counts the most.
        return cls(*_reduced(np.array(found, bool).reshape(-1, space.size), sizes))

    def hold_at(self, density: LogDensity, rows: np.ndarray) -> bool:
        return all(_holds(flip, density, rows) for flip in self.flips)

    def log_share(self, mode: Mode) -> float:
        """Of a mode's mass, what a fold leaves: half, for each change that keeps it in place."""
        return -math.log(2) * self._keep_in_place(mode).sum() if len(self) else 0.0

    def split(self, mode: Mode) -> bool:
        """Whether folding would carry a part of the mode off to another place."""
        is_cut = mode.loc[self.pivots] < _CLEAR * mode.widths[self.pivots]
        return bool(is_cut.any() and (is_cut & ~self._keep_in_place(mode)).any())

    def folded(self, x: np.ndarray) -> np.ndarray:
        """The images of points in which the pivots are positive."""
        return self._changed(x, x[..., self.pivots] < 0)

    def are_folded(self, x: np.ndarray) -> np.ndarray:
        return (x[..., self.pivots] >= 0).all(-1)

    def scattered(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An image of each point, picked by chance."""
        return self._changed(x, rng.random((*x.shape[:-1], len(self))) < 0.5)

    def _keep_in_place(self, mode: Mode) -> np.ndarray:
        moves = mode.standardized(np.where(self.flips, -mode.loc, mode.loc))
        return np.linalg.norm(moves, axis=1) < 1

    def _changed(self, x: np.ndarray, is_made: np.ndarray) -> np.ndarray:
        return np.where(is_made @ self.flips.astype(float) % 2, -x, x) if len(self) else x


NO_SIGNS = Signs(np.zeros((0, 0), dtype=bool), np.zeros(0, dtype=int))


def _holds(flip: np.ndarray, density: LogDensity, rows: np.ndarray) -> bool:
    values = values_and_grads(density, np.vstack([rows, np.where(flip, -rows, rows)]))[0]
    return bool(_are_equal(*np.split(values, 2)).all())


def _are_equal(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.isclose(a, b, rtol=1e-11, atol=_SAME_LOG_DENSITY)


def _candidates(space: Unconstrained, held: Collection[str]) -> Iterator[np.ndarray]:
    """Whole latents and slices along one axis, alone and in pairs; then single coordinates."""
    places = np.arange(space.size)
    arrays = [
        places[space.slices[block.latent.name]].reshape(block.free.shape)
        for block in space.blocks
        if block.latent.name not in held and block.free.size
    ]
    cuts = [
        [x[None], *(np.moveaxis(x, i, 0) for i, n in enumerate(x.shape) if 1 < n <= _LONGEST_AXIS)]
        for x in arrays[:_MOST_LATENTS]
    ]
    pairs = (
        np.append(*parts)
        for some, others in itertools.combinations(cuts, 2)
        for a, b in itertools.product(some, others)
        if len(a) == len(b)
        for parts in zip(a, b, strict=True)
    )
    alone = (part for some in cuts for cut in some for part in cut if part.size > 1)
    for chosen in itertools.chain(alone, pairs, *(x.ravel() for x in arrays)):
        flip = np.zeros(space.size, dtype=bool)
        flip[chosen] = True
        yield flip


def _reduced(flips: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Independent changes and their pivots, by elimination. A pivot is the farthest from zero."""
    flips, pivots = flips.copy(), {}
    for i, flip in enumerate(flips):
        if flip.any():
            pivots[i] = np.argmax(np.where(flip, sizes, -1))
            flips[flips[:, pivots[i]] & (np.arange(len(flips)) != i)] ^= flip
    return flips[list(pivots)], np.array(list(pivots.values()), dtype=int)
