"""Where the optimisations start.

The first starts at the very centre of the priors. Components of a mixture are alike there, so they
reach the data together, and part only then; from a random start far from the data, one takes it all
and the rest are lost. Restarts take turns: near that centre, and around where the first
optimisation came to rest, as far off as a single observation would allow. If a search over the
whole prior finds modes that beat the first, half the restarts go to those instead.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from unibayes.algorithms.modes.search import SEARCH_STREAM, search_modes
from unibayes.algorithms.optimize.ascent import Ascent
from unibayes.algorithms.optimize.curvature import NOTICEABLE, Curvature
from unibayes.algorithms.optimize.surface import Surface
from unibayes.density import Starts, Unconstrained
from unibayes.engine import Context
from unibayes.language import Model
from unibayes.results import likelihood_terms


def starting_points(
    model: Model,
    space: Unconstrained,
    surface: Surface,
    restarts: int,
    context: Context,
    ascents: Sequence[Ascent],
    explore: bool,
) -> Iterator[np.ndarray]:
    """One point at a time; the caller adds the optimisation from each to `ascents`."""

    def is_usable(points: dict[str, np.ndarray]) -> np.ndarray:
        return np.isfinite([surface.log_density(x) for x in space.unconstrain(points)])

    rngs, starts = context.generators(1 + restarts), Starts(model, space.blocks)
    with np.errstate(all="ignore"):
        near_centre = space.unconstrain(starts.draw(rngs, context.init, is_usable))
        centre = space.unconstrain(starts._propose(rngs[:1], 0.0, {}))[0]
    if context.init or any(latent.init is not None for latent in model.latents):
        yield from near_centre[:1] if (near_centre == near_centre[0]).all() else near_centre
        return
    yield centre if surface.log_density(centre) > -np.inf else near_centre[0]
    rest = ascents[0].first_rest
    count = sum(term.formula.size for term in likelihood_terms(model))
    rivals = _rivals(surface, space, ascents[0], context) if explore and restarts > 1 else []
    yield from (rivals := rivals[: restarts // 2])
    pairs = list(zip(near_centre[1:], rngs[1:], strict=True))[: restarts - len(rivals)]
    for turn, (start, rng) in enumerate(pairs):
        hop = _hop(rest, count, rng) if rest is not None and turn % 2 else start
        yield hop if surface.log_density(hop) > -np.inf else start


def _rivals(
    surface: Surface, space: Unconstrained, first: Ascent, context: Context
) -> list[np.ndarray]:
    """The highest and the heaviest modes, if they are not where the first optimisation ended."""
    (rng,) = context.generators(1, stream=SEARCH_STREAM)
    found = search_modes(surface.objective, space, rng)
    if not len(found.finds):
        return []
    if found.has_one_basin or not found.modes:
        is_higher = found.basins.log_density[0] > first.log_density + NOTICEABLE
        return [found.basins.x[0]] * min(found.finds[0], 2) * bool(is_higher)
    highest = max(found.modes, key=lambda mode: mode.log_density)
    modes = [highest, *(mode for mode in found.weighty if mode is not highest)]
    # A mode that several starts reached is tried twice, so that it does not pass for a fluke.
    return [
        mode.loc
        for mode in modes
        if np.linalg.norm(mode.standardized(first.x)) > 1
        for _ in range(min(mode.finds, 2))
    ]


def _hop(at: Curvature, observations: int, rng: np.random.Generator) -> np.ndarray:
    has_width = (at.scale > 1 / at.extent) & ~at.surface.is_bounded
    radius = np.where(has_width, np.sqrt(max(observations, 1)) / at.scale, 1)
    return at.x + rng.uniform(-radius, radius)
