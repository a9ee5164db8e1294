"""The one place that writes and reads ArviZ results."""

from unibayes.results.arviz_api import Fit, group, has_group, set_group, version
from unibayes.results.log_prior import log_prior_group
from unibayes.results.problem import Problem
from unibayes.results.reading import (
    Elements,
    attributes,
    elements,
    json_attribute,
    latent_draws,
    method_problems,
    require_fit_of,
    statistics,
)
from unibayes.results.verdict import Verdict
from unibayes.results.writing import (
    as_settings,
    dataset,
    draws_group,
    likelihood_group,
    likelihood_terms,
    provenance,
    require_room_for_likelihood,
    result,
    sampled_group,
    stats_group,
)

__all__ = [
    "Elements",
    "Fit",
    "Problem",
    "Verdict",
    "as_settings",
    "attributes",
    "dataset",
    "draws_group",
    "elements",
    "group",
    "has_group",
    "json_attribute",
    "latent_draws",
    "likelihood_group",
    "likelihood_terms",
    "log_prior_group",
    "method_problems",
    "provenance",
    "require_fit_of",
    "require_room_for_likelihood",
    "result",
    "sampled_group",
    "set_group",
    "statistics",
    "stats_group",
    "version",
]
