"""Points spread over the prior, from which to look for modes."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes.density import Settings, Unconstrained
from unibayes.density.starts import given_starts
from unibayes.density.unconstrained import Coordinates
from unibayes.dist import supports
from unibayes.errors import InferenceError, UnsupportedError
from unibayes.graph import Expr

# In unconstrained coordinates. A vague prior on a scale puts most of its draws where the density
# only overflows.
_FARTHEST_LOG = 12.0
_MAGNITUDES_WITHOUT_PRIOR = (-1.0, 3.0)  # Powers of ten.
_LOGS_WITHOUT_PRIOR = 4.0
_HEAVY_TAILED, _MAGNITUDES_OF_CONFLICT = (dist.Cauchy, dist.StudentT), (1.0, 4.0)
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
    stays there. Where a prior and a likelihood both have heavy tails, either may yield to the
    other, so half of the points lie far out.
    """
    given, values, columns = given_starts(space.model, init), dict[str, np.ndarray](), []
    settings, parents = Settings(space.model, values, count), _parents(space)
    may_conflict = any(isinstance(x.distribution, _HEAVY_TAILED) for x in space.model.observed)
    for block in space.blocks:
        latent = block.latent
        if latent.name in given:
            values[latent.name] = np.broadcast_to(given[latent.name], (count, *latent.shape))
            columns.append(settings.evaluate(block.inverse))
            continue
        free = _from_prior(block, settings, rng)
        if _is_real(block):
            if lost := np.count_nonzero(is_lost := ~np.isfinite(free)):
                magnitudes = 10 ** rng.uniform(*_MAGNITUDES_WITHOUT_PRIOR, lost)
                free[is_lost] = np.copysign(magnitudes, rng.random(lost) - 0.5)
        elif lost := np.count_nonzero(is_lost := ~(np.abs(free) < _FARTHEST_LOG)):
            free[is_lost] = rng.uniform(-_LOGS_WITHOUT_PRIOR, _LOGS_WITHOUT_PRIOR, lost)
        if isinstance(latent.prior, _HEAVY_TAILED) and may_conflict:
            free[::2] *= 10 ** rng.uniform(*_MAGNITUDES_OF_CONFLICT, free[::2].shape)
        free[3::4] = rng.uniform(-_NEAR, _NEAR, free[3::4].shape)
        if latent.value in parents:
            earlier = {x.value: values[x.name] for x in space.model.latents if x.name in values}
            (values[latent.name],) = graph.evaluate_many(
                [block.value], earlier | {block.free: free}, count
            )
        columns.append(free)
    return np.hstack([column.reshape(count, -1) for column in columns])


def _parents(space: Unconstrained) -> set[Expr]:
    """The latents on which the prior of another may depend. A user's sampler may read any."""
    latents = space.model.latents
    if any(isinstance(x.prior, dist.Custom) for x in latents):
        return {x.value for x in latents}
    return set(graph.variables(x for latent in latents for x in latent.expressions()))


def _from_prior(block: Coordinates, earlier: Settings, rng: np.random.Generator) -> np.ndarray:
    """The coordinates of a draw at each setting of the earlier latents; NaN if there is none."""
    latent = block.latent
    with contextlib.suppress(UnsupportedError, InferenceError):
        drawn = earlier.simulate(latent.name, latent.prior, latent.batch_shape, rng)
        if block.inverse is latent.value:
            return np.array(drawn, float)
        values = {**earlier.values, latent.name: np.sort(drawn) if latent.ordered else drawn}
        return Settings(earlier.model, values, earlier.count).evaluate(block.inverse)
    return np.full((earlier.count, *block.free.shape), np.nan)


def _is_real(block: Coordinates) -> bool:
    support = block.latent.prior.support
    element = support.element if isinstance(support, supports.Vectors) else support
    return element == supports.REAL
