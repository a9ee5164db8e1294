"""The units that alone keep the posterior out of some place where no draw has been.

The row beside a sharp change point rules out the next position; one reading rules out a second
mode. Weights cannot show that, since it takes a draw to have a weight. So such places w are listed,
with their posterior masses m_w. Without unit i they would hold, relative to the rest,

    Σ_w m_w exp(elpd_i) / p(y_i | w).
"""

import math

import numpy as np
from scipy import special

from unibayes.algorithms.modes.search import search_modes
from unibayes.analysis.crossval.likelihood import UnitLikelihood
from unibayes.analysis.crossval.own_latents import values_of
from unibayes.density import Settings, Unconstrained, log_joint
from unibayes.engine.compiler import native_compiler

_FEWEST_VISITS = 10  # Expected, of a place that the draws can speak for.
_MOST_SHARE = 0.02
_MOST_PLACES, _MOST_ORIGINS = 2000, 20
_MOST_COORDINATES = 200

Places = tuple[dict[str, np.ndarray], np.ndarray]
"""The latents' values at each place, and the log of its posterior mass."""


@np.errstate(all="ignore")
def hides_mass(
    likelihood: UnitLikelihood, settings: Settings, elpd: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Whether each unit's term misses mass that the posterior would have without it."""
    model, hides = settings.model, np.zeros(len(elpd), dtype=bool)
    if any(latent.is_discrete for latent in model.latents):
        values, log_masses = _other_values(likelihood, settings, rng)
    else:
        values, log_masses = _slight_modes(settings, rng)
    if len(log_masses):
        places = Settings(model, values, len(log_masses))
        for block in likelihood.blocks(places, np.arange(len(elpd))):
            shares = special.logsumexp(log_masses - block.log_likelihood, 1) + elpd[block.units]
            hides[block.units] = shares > math.log(_MOST_SHARE)
    return hides


def _is_unseen(log_masses: np.ndarray, settings: Settings) -> np.ndarray:
    return np.isfinite(log_masses) & (log_masses < math.log(_FEWEST_VISITS / settings.count))


def _slight_modes(settings: Settings, rng: np.random.Generator) -> Places:
    space = Unconstrained(settings.model)
    if not 0 < space.size <= _MOST_COORDINATES:
        return {}, np.zeros(0)
    found = search_modes(native_compiler().compile(settings.model), space, rng)
    if found.has_one_basin or found.is_outweighed or not found.modes:
        return {}, np.zeros(0)
    log_masses = special.log_softmax([mode.log_mass for mode in found.modes])
    is_unseen = _is_unseen(log_masses, settings)
    values = space.constrain(np.array([mode.loc for mode in found.modes]))
    return {name: x[is_unseen] for name, x in values.items()}, log_masses[is_unseen]


def _other_values(
    likelihood: UnitLikelihood, settings: Settings, rng: np.random.Generator
) -> Places:
    """A few draws, each with one discrete element that several units share set to another value."""
    changes = [
        (latent.name, element, value)
        for latent in settings.model.latents
        if latent.is_discrete
        for element in likelihood.shared_elements(latent)[:_MOST_PLACES]
        for value in values_of(latent)
    ][:_MOST_PLACES]
    if not changes:
        return {}, np.zeros(0)
    count = min(_MOST_ORIGINS, _MOST_PLACES // len(changes))
    origins = np.tile(rng.integers(settings.count, size=count), len(changes) + 1)
    values = {x.name: settings.values[x.name][origins].copy() for x in settings.model.latents}
    for i, (name, element, value) in enumerate(changes, 1):  # The first are left as drawn.
        values[name].reshape(len(changes) + 1, count, -1)[i, :, element] = value
    joint = Settings(settings.model, values, len(origins)).evaluate(log_joint(settings.model))
    log_odds = joint - np.resize(joint[:count], len(joint))
    is_unseen = _is_unseen(log_odds, settings)
    return {name: x[is_unseen] for name, x in values.items()}, log_odds[is_unseen] - math.log(count)
