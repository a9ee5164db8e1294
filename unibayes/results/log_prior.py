"""The `log_prior` group, from which power-scaling finds how much a posterior owes to its priors."""

from unibayes.density import terms
from unibayes.graph import variables
from unibayes.language import Model
from unibayes.passes.random_effects import random_effects
from unibayes.results.arviz_api import Dataset
from unibayes.results.writing import SAMPLE_DIMS, Arrays, as_settings, dataset

EFFECT = "effect"
"""The `role` of a term that is a level of a hierarchy, and so part of the model of the data."""


def log_prior_group(model: Model, draws: Arrays) -> Dataset:
    """The pointwise log density of each latent's prior, and each factor of the prior."""
    settings, lead = as_settings(model, draws)
    parts = [term for term in terms(model) if not term.is_likelihood]
    values = settings.evaluate_all([term.pointwise() for term in parts])
    group = dataset(
        model,
        (
            (term.name, SAMPLE_DIMS + term.dims, value.reshape(lead + value.shape[1:]))
            for term, value in zip(parts, values, strict=True)
        ),
    )
    effects = set(random_effects(model, None))
    for factor in model.factors:
        if not factor.likelihood and any(x.detail in effects for x in variables([factor.value])):
            effects.add(factor.name)
    for name in effects:
        group.variables[name].attrs["role"] = EFFECT
    return group
