"""Short optimisations from several starts, which choose the mode that ADVI refines.

The first starts at the centre of the priors, or at the inits. The rest start around it in opposite
pairs, so that where a sign is not identified they find both modes. If a search over the whole prior
meets several modes, up to half of them start at the heaviest of those instead.
"""

import math
from collections.abc import Iterator

import numpy as np

from unibayes.algorithms.advi.elbo_optimizer import MOST_MEASURED, Density, ElboAscent, Units
from unibayes.algorithms.advi.family import Normal, balanced_noise
from unibayes.algorithms.modes.search import SEARCH_STREAM, search_modes
from unibayes.density import Starts, Unconstrained
from unibayes.engine import Context
from unibayes.engine.compiler import LogDensity
from unibayes.language import Model
from unibayes.results import Problem

MULTISTART_DRAWS = 8
_LEAST_TOLERANCE, _TOLERANCE_PER_COORDINATE = 0.03, 1e-3
_RADII = (1.0, 2.0)
# So few draws cannot rank modes whose ELBOs are closer than this.
_TIE = 0.5
_LEAST_MASS_ELSEWHERE = 0.01
_LEAST_SDS_APART = 4


def multistart(
    model: Model,
    space: Unconstrained,
    compiled: LogDensity,
    density: Density,
    restarts: int,
    context: Context,
) -> list[ElboAscent]:
    """A mean-field optimisation from each start, all on the same draws, with the best one first."""
    (rng,) = context.generators(1, stream=2)
    noise, ascents = balanced_noise(rng, MULTISTART_DRAWS, space.size), []
    tolerance = max(_LEAST_TOLERANCE, _TOLERANCE_PER_COORDINATE * space.size)
    modes = _modes(space, compiled, context)[: restarts // 2] if restarts > 1 else []
    for mean in [*_starts(model, space, density, restarts - len(modes), context), *modes]:
        q = _narrow(mean, density, noise)
        ascents.append(ElboAscent(density, noise, q, _first_units(space, q), tolerance))
        context.progress.advance(1)
    highest = max(ascent.elbo for ascent in ascents)
    return sorted(ascents, key=lambda ascent: ascent.elbo < highest - _TIE)


def other_modes(ascents: list[ElboAscent], labels: list[str]) -> Iterator[Problem]:
    """Draws around one mode cannot see another, but the other starts may have."""
    best, *others = ascents
    (elements, axes), spread = best.units, best.q.sd.copy()
    spread[elements] = np.maximum(spread[elements], np.linalg.norm(axes, axis=1))
    for other in others:
        distance = np.abs(other.q.mean - best.q.mean) / np.maximum(spread, other.q.sd)
        has_mass = other.elbo - best.elbo > math.log(_LEAST_MASS_ELSEWHERE)
        if other.is_settled and has_mass and distance.max() > _LEAST_SDS_APART:
            yield Problem(
                labels[distance.argmax()],
                "the posterior has several modes, and the approximation covers only one",
                "Use SMC, or `ordered=True` if the modes are a mixture's relabellings",
            )
            return


def _modes(space: Unconstrained, compiled: LogDensity, context: Context) -> list[np.ndarray]:
    if context.init:
        return []
    (rng,) = context.generators(1, stream=SEARCH_STREAM)
    found = search_modes(compiled, space, rng)
    return [] if found.has_one_basin else [mode.loc for mode in found.weighty]


def _starts(
    model: Model, space: Unconstrained, density: Density, restarts: int, context: Context
) -> Iterator[np.ndarray]:
    def is_usable(x: np.ndarray) -> np.ndarray:
        log_densities, slopes = density(np.nan_to_num(x))
        return np.isfinite(log_densities + slopes.sum(1) + x.sum(1))

    (rng,), init = context.generators(1), context.init or {}
    starts = Starts(model, space.blocks)
    near = starts.draw([rng], init, lambda points: is_usable(space.unconstrain(points)))
    given = {x.name: near[x.name][0] for x in model.latents if x.name in init or x.init is not None}
    centre = space.unconstrain(starts._propose([rng], 0.0, given))
    first = (centre if is_usable(centre)[0] else space.unconstrain(near))[0]
    yield first
    # An init in the model is only a hint, and may lie under a minor mode. One in the call is held.
    is_free = np.array([label not in init for label in space.labels])
    for turn in range(restarts * is_free.any()):
        if turn % 2 == 0:
            step = is_free * rng.uniform(-1, 1, space.size) * _RADII[turn // 2 % len(_RADII)]
        tries = first + (-1) ** turn * step * 0.1 ** np.arange(3)[:, None]
        yield from tries[is_usable(tries)][:1]


def _narrow(mean: np.ndarray, density: Density, noise: np.ndarray) -> Normal:
    """A q so narrow that the log density is about level across it."""
    log_density = density(mean[None])[0][0]
    for width in 0.3 ** np.arange(1, 40):
        q = Normal(mean, np.full(len(mean), width))
        if abs(density(q.points(noise))[0].mean() - log_density) < len(mean) + 1e-9 * abs(
            log_density
        ):
            break
    return q


def _first_units(space: Unconstrained, q: Normal) -> Units:
    """Curvature is measured for as many latents as there is room for, the smallest first."""
    elements = sorted((np.arange(space.size)[part] for part in space.slices.values()), key=len)
    fits = np.cumsum([len(part) for part in elements]) <= MOST_MEASURED
    chosen = np.sort(np.concatenate([np.zeros(0, dtype=int), *elements[: fits.sum()]]))
    return Units(chosen, np.diag(q.sd[chosen]))
