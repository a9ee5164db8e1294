"""Changes of sign that leave a density as it is, as those of a factor and its loadings do."""

import itertools
from collections.abc import Collection

import numpy as np

from unibayes.density import Unconstrained
from unibayes.engine.compiler import LogDensity, values_and_grads

_MOST_LATENTS = 12
_SAME_LOG_DENSITY = 1e-6


def mirror(
    density: LogDensity, space: Unconstrained, x: np.ndarray, held: Collection[str]
) -> np.ndarray | None:
    """Signs for the coordinates, if flipping two latents together changes nothing near `x`.

    A latent that can be flipped alone needs no help: half of the starts are on each side.
    """
    names = [name for name in space.slices if name not in held][:_MOST_LATENTS]
    labels, pairs = np.array(space.labels), list(itertools.combinations(names, 2))
    signs = np.array([np.where(np.isin(labels, x), -1.0, 1.0) for x in [(), *names, *pairs]])
    point = x + 0.01 * np.cos(np.arange(len(x)))  # Off any point that is its own image.
    own, *others = values_and_grads(density, signs * point)[0]
    is_same = np.isclose(others, own, rtol=0, atol=_SAME_LOG_DENSITY) & np.isfinite(own)
    alone = {name for name, same in zip(names, is_same, strict=False) if same}
    for row, pair in enumerate(pairs, len(names)):
        if is_same[row] and alone.isdisjoint(pair):
            return signs[row + 1]
    return None
