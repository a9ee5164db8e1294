"""The prior as the start of a path of tempered posteriors."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from unibayes.cache import per_model
from unibayes.density import Settings, draw_prior, or_minus_infinity, terms
from unibayes.density.terms import add_up
from unibayes.errors import InferenceError, UnsupportedError
from unibayes.language import Factor, Latent, Model
from unibayes.numerics.weights import log_mean

_MOST_ROUNDS = 1000


class PriorDraws(NamedTuple):
    values: dict[str, np.ndarray]
    log_mass: float
    """The log integral of the prior's density, which an ordering can leave below zero."""


@per_model
def with_factors_as_likelihood(model: Model) -> Model:
    """A model of the same joint density, whose prior is that of the latents alone."""
    if all(factor.likelihood for factor in model.factors):
        return model
    sites = (
        dataclasses.replace(site, likelihood=True) if isinstance(site, Factor) else site
        for site in model.sites
    )
    return model.with_sites(sites)


def why_prior_cannot_start(model: Model) -> str | None:
    """Why the latents' priors cannot be drawn from with a known density, or None if they can."""
    for latent in model.latents:
        if not latent.prior._is_normalized:
            return f"the prior of {latent.name!r} is improper or not normalised"
    try:
        draw_prior(_unordered(model), 1, np.random.default_rng(0))
    except UnsupportedError as error:
        return str(error).rstrip(".")
    except InferenceError:
        pass  # Only that draw failed.
    return None


def draw_start(model: Model, count: int, rng: np.random.Generator) -> PriorDraws:
    """Draws from the latents' priors, with no regard to factors.

    An ordering of latents that are not iid cuts the prior without rescaling it, so the share of
    draws that obey it is part of the evidence.
    """
    unordered, cut = _unordered(model), [x.name for x in model.latents if _is_cut(x)]
    rounds, kept = list[dict[str, np.ndarray]](), 0
    while kept < count:
        if len(rounds) == _MOST_ROUNDS:
            raise InferenceError(f"The priors of {cut} almost never give increasing values.")
        values, obeys = draw_prior(unordered, count, rng), np.ones(count, dtype=bool)
        for name in cut:
            obeys &= (np.diff(values[name]) > 0).reshape(count, -1).all(1)
        rounds.append({name: value[obeys] for name, value in values.items()})
        kept += int(obeys.sum())
    values = {name: np.concatenate([r[name] for r in rounds])[:count] for name in rounds[0]}
    return PriorDraws(values, math.log(kept / (count * len(rounds))))


def log_evidence_among(model: Model, draws: PriorDraws, chosen: np.ndarray) -> float:
    """The part of the plain Monte Carlo estimate of the evidence that some draws contribute."""
    if not chosen.any():
        return -math.inf
    some = draws._replace(values={name: value[chosen] for name, value in draws.values.items()})
    return math.log(chosen.mean()) + log_mean(log_weights_of(model, some))


def log_weights_of(model: Model, draws: PriorDraws) -> np.ndarray:
    """The joint density over the one that the draws came from: the likelihood, and the factors."""
    parts = [t.total() for t in terms(with_factors_as_likelihood(model)) if t.is_likelihood]
    settings = Settings(model, draws.values, len(draws.values[model.latents[0].name]))
    return draws.log_mass + settings.evaluate(or_minus_infinity(add_up(parts)))


def _is_cut(site: object) -> bool:
    return isinstance(site, Latent) and site.ordered and not site.is_iid


def _unordered(model: Model) -> Model:
    sites = (
        dataclasses.replace(site, ordered=False)
        if isinstance(site, Latent) and _is_cut(site)
        else site
        for site in with_factors_as_likelihood(model).sites
    )
    return model.with_sites(sites)
