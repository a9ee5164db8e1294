"""Points spread over the prior, from which to look for modes."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.density import Settings, Unconstrained
from unibayes.density.starts import given_starts
from unibayes.density.unconstrained import Coordinates
from unibayes.dist import supports
from unibayes.errors import InferenceError, UnsupportedError

# In unconstrained coordinates. A vague prior on a scale puts most of its draws where the density
# only overflows.
_FARTHEST_LOG = 12.0
_MAGNITUDES_WITHOUT_PRIOR = (-1.0, 3.0)  # Powers of ten.
_LOGS_WITHOUT_PRIOR = 4.0
_NEAR = 2.0


@np.errstate(all="ignore")
def spread_points(
    space: Unconstrained,
    count: int,
    rng: np.random.Generator,
    init: Mapping[str, Any] | None = None,
) -> np.ndarray:
    """Rows of coordinates: draws from the prior, but for a quarter that lie near the origin.

    A latent whose prior has no draws is spread over several orders of magnitude. One with an init
    stays there.
    """
    given, values, columns = given_starts(space.model, init), dict[str, np.ndarray](), []
    settings = Settings(space.model, values, count)
    is_near = np.arange(count) % 4 == 3
    for block in space.blocks:
        latent, shape = block.latent, (count, *block.free.shape)
        if latent.name in given:
            values[latent.name] = np.broadcast_to(given[latent.name], (count, *latent.shape))
            columns.append(settings.evaluate(block.inverse))
            continue
        free = _from_prior(block, settings, rng)
        if _is_real(block):
            magnitudes = 10 ** rng.uniform(*_MAGNITUDES_WITHOUT_PRIOR, shape)
            free = np.where(np.isfinite(free), free, magnitudes * rng.choice([-1, 1], shape))
        else:
            logs = rng.uniform(-_LOGS_WITHOUT_PRIOR, _LOGS_WITHOUT_PRIOR, shape)
            free = np.where(np.abs(free) < _FARTHEST_LOG, free, logs)
        free[is_near] = rng.uniform(-_NEAR, _NEAR, free[is_near].shape)
        earlier = {x.value: values[x.name] for x in space.model.latents if x.name in values}
        (values[latent.name],) = graph.evaluate_many(
            [block.value], earlier | {block.free: free}, count
        )
        columns.append(free)
    return np.hstack([column.reshape(count, -1) for column in columns])


def _from_prior(block: Coordinates, earlier: Settings, rng: np.random.Generator) -> np.ndarray:
    """The coordinates of a draw at each setting of the earlier latents; NaN if there is none."""
    latent = block.latent
    with contextlib.suppress(UnsupportedError, InferenceError):
        drawn = earlier.simulate(latent.name, latent.prior, latent.batch_shape, rng)
        values = {**earlier.values, latent.name: np.sort(drawn) if latent.ordered else drawn}
        return Settings(earlier.model, values, earlier.count).evaluate(block.inverse)
    return np.full((earlier.count, *block.free.shape), np.nan)


def _is_real(block: Coordinates) -> bool:
    support = block.latent.prior.support
    element = support.element if isinstance(support, supports.Vectors) else support
    return element == supports.REAL
