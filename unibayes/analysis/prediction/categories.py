"""The probability of each category of an outcome, along a labelled last axis."""

import numpy as np

from unibayes import graph
from unibayes.analysis.prediction.conditionals import about
from unibayes.density import Settings, unused_name
from unibayes.dist import Bernoulli, Categorical, Distribution, Mixture
from unibayes.dist.categories import Categories
from unibayes.language import Model, Outcome
from unibayes.language.same_labels import is_counting
from unibayes.results.inputs import Inputs


def count_categories(law: Distribution) -> int:
    """How many categories a family has, or 0 if its values are quantities."""
    if isinstance(law, Mixture):
        counts = [count_categories(part) for part in law._parts()]
        return max(counts) if all(counts) else 0
    return law._count() if isinstance(law, Categories) else 2 * isinstance(law, Bernoulli)


def has_no_mean(law: Distribution) -> bool:
    """Whether its values are only codes. The mean of a Bernoulli is its probability."""
    parts = law._parts() if isinstance(law, Mixture) else [law]
    return any(isinstance(part, Categories) for part in parts)


def probabilities(outcome: Outcome, settings: Settings) -> np.ndarray:
    with about(outcome.name):
        law = outcome.distribution._at(settings, len(outcome.shape))
        law._check()
        whole = (settings.count, *outcome.shape)
        codes = range(count_categories(outcome.distribution))
        return np.exp(np.stack([np.broadcast_to(law.log_prob(float(k)), whole) for k in codes], -1))


def category_axis(outcome: Outcome, model: Model, inputs: Inputs) -> tuple[str, np.ndarray]:
    """The dimension of an outcome's levels, or of the latent that gives their chances."""
    law, count = outcome.distribution, count_categories(outcome.distribution)
    known = {**inputs.levels, **model.coords}
    dims = [outcome.levels, inputs.outcomes.get(outcome.name), f"{outcome.name}_level"]
    if isinstance(law, Categorical):
        used = set(graph.variables(outcome.expressions()))
        last = {x.dims[-1] for x in model.latents if x.value in used and x.shape[-1:] == (count,)}
        last = {dim for dim in last if dim not in model.levels and not is_counting(known[dim])}
        dims += last if len(last) == 1 else ()
    for dim in dims:
        if dim in known and len(known[dim]) == count:
            is_taken = dim in outcome.dims
            return unused_name(model, dim) if is_taken else dim, known[dim]
    return unused_name(model, f"{outcome.name}_category"), np.arange(count)
