"""Data sets that a model could have given, with the true values behind them."""

import dataclasses

import numpy as np

from unibayes.density import Settings, draw_outcomes, draw_prior
from unibayes.errors import ModelError, UnsupportedError
from unibayes.language import Model, Outcome
from unibayes.language.observed_values import as_observed


def require_data_to_simulate(model: Model) -> None:
    if factors := [factor.name for factor in model.factors if factor.likelihood]:
        raise UnsupportedError(f"Data cannot be simulated from the factor {factors[0]!r}.")
    if not model.outcomes:
        raise ModelError(f"{model.name!r} has no outcome, so there are no data to simulate.")
    if weighted := [x.name for x in model.outcomes if x.weights is not None]:
        raise UnsupportedError(
            f"{weighted[0]!r} has weights, and the copies of a simulated row would differ. "
            "Repeat its rows instead."
        )


def draw_truths(model: Model, count: int, rng: np.random.Generator) -> Settings:
    """True values of the latents, from the prior."""
    return Settings(model, draw_prior(model, count, rng), count)


def with_simulated_data(truth: Settings, rng: np.random.Generator) -> Model:
    """The model of one true value, with data from it that are observed as its own data were.

    An outcome with no values stays unobserved, unless that is so of them all.
    """
    model, simulated = truth.model, draw_outcomes(truth, rng)
    observed = [y for y in model.outcomes if y.value is not None] or model.outcomes
    new = {y.name: _observed_like(y, simulated[y.name][0]) for y in observed}
    return model.with_sites(new.get(x.name, x) for x in model.sites)


def _observed_like(outcome: Outcome, y: np.ndarray) -> Outcome:
    """Missing values stay missing, and a censored row hides a new value inside its bounds.

    Any other value is seen exactly. The censored likelihood is right for that scheme, whatever
    the bounds are, and so the process that really censored the data need not be known.
    """
    lower, upper = y, None
    if outcome.value is not None and outcome.has_missing:
        lower = y = np.where(np.isnan(outcome.value), np.nan, y)
    if outcome.value is not None and outcome.upper is not None:
        is_hidden = (outcome.value <= y) & (y <= outcome.upper)
        lower, upper = np.where(is_hidden, [outcome.value, outcome.upper], y)
    lower, upper = as_observed(outcome.name, outcome.distribution, np.asarray(lower), upper)
    return dataclasses.replace(outcome, value=lower, upper=upper)
