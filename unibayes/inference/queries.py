"""Questions about a model that need no sampler."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unibayes import results
from unibayes.density import Settings, as_point, draw_outcomes, draw_prior, require_likelihood
from unibayes.engine import REGISTRY, as_count, resolve_seed
from unibayes.errors import ModelError, UnsupportedError
from unibayes.language import Model, require_model
from unibayes.language.model import count_elements
from unibayes.limits import require_memory
from unibayes.passes.marginalize import whole_model
from unibayes.results import Fit


def log_density(model: Model, point: Mapping[str, Any], *, backend: str = "native") -> float:
    """The log joint density at a value of every latent, with every constant and no Jacobian.

    >>> @ub.model
    ... def coin():
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), 7)
    >>> round(ub.log_density(coin(), {"p": 0.5}), 4)
    -2.6047
    """
    model = require_model(model)
    value = float(REGISTRY.get(backend).log_density(model, as_point(model, point)))
    return -np.inf if np.isnan(value) else value


def export(model: Model, backend: str) -> Any:
    """The model in a back end's own library: a `pm.Model`, or a NumPyro model function.

    >>> model = ub.model(lambda: ub.latent("x", dist.Normal(0, 1)))()
    >>> ub.export(model, "pymc").free_RVs
    [x]
    """
    engine = REGISTRY.get(backend)
    if not hasattr(engine, "export"):
        able = [name for name, other in REGISTRY.installed().items() if hasattr(other, "export")]
        raise UnsupportedError(
            f"The back end {backend!r} has no model of its own to export. "
            f"These installed back ends have: {', '.join(able) or 'none'}."
        )
    require_likelihood(model := require_model(model), "ub.export")
    return engine.export(model)


def sample_prior(
    model: Model, *, draws: int = 1000, seed: int | np.random.Generator | None = None
) -> Fit:
    """Independent draws from the prior, as the groups `prior` and `prior_predictive`.

    >>> @ub.model
    ... def coin():
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), 7)
    >>> ub.sample_prior(coin(), draws=50, seed=1).prior_predictive["heads"].shape
    (1, 50)
    """
    model = whole_model(require_model(model))
    count, seed = as_count("draws", draws, 1), resolve_seed(seed)
    elements = count_elements(*model.latents, *model.deterministics, *model.outcomes)
    require_memory(
        count * elements, f"{count:,} draws of {elements:,} numbers", "Ask for fewer draws."
    )
    rng = np.random.default_rng(seed)
    latents = draw_prior(model, count, rng)
    outcomes = draw_outcomes(Settings(model, latents, count), rng)
    values = {name: value[None] for name, value in (latents | outcomes).items()}
    attrs = results.provenance(model, seed, method="prior")
    predictive = {name: values[name] for name in outcomes}
    return results.result(
        model,
        {
            "prior": results.draws_group(model, values, attrs),
            "prior_predictive": results.sampled_group(model, predictive, attrs),
        },
    )


def log_likelihood(model: Model, fit: Fit) -> Fit:
    """Add the pointwise log likelihood and log prior to a model's fit, in place, and return it.

    >>> @ub.model
    ... def coin():
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), 7)
    >>> fit = ub.infer(coin(), "exact", log_likelihood=False, seed=1)
    >>> list(ub.log_likelihood(coin(), fit).log_likelihood)
    ['heads']
    """
    model = require_model(model)
    draws = results.require_fit_of(model, fit)
    group = results.likelihood_group(model, draws)
    if not group.data_vars:
        raise ModelError(f"{model.name!r} observes nothing, so it has no likelihood.")
    posterior = results.group(fit, "posterior")
    labels = {"chain": posterior["chain"], "draw": posterior["draw"]}
    results.set_group(fit, "log_likelihood", group.assign_coords(labels))
    results.set_group(fit, "log_prior", results.log_prior_group(model, draws).assign_coords(labels))
    return fit
