"""Draw back the latents that `marginalize` took out."""

import json

import numpy as np

from unibayes import results
from unibayes.engine import Draws, resolve_seed
from unibayes.errors import ModelError
from unibayes.inference.infer import as_fit
from unibayes.language import Model, require_model
from unibayes.passes.marginalize import eliminate, whole_model
from unibayes.results import Fit


def recover(
    model: Model,
    fit: Fit,
    *,
    seed: int | np.random.Generator | None = None,
    log_likelihood: bool | None = None,
) -> Fit:
    """A fit of `model`, from a fit of `ub.marginalize(model, names)`.

    Each draw gains the missing latents, drawn exactly from their posterior given it. The result
    has the whole model's deterministics, observed data and pointwise log likelihood; as in
    `infer`, the last is stored by default only while it is small.

    >>> @ub.model
    ... def groups(y):
    ...     spread = ub.latent("spread", dist.Gamma(4, rate=2))
    ...     ub.observe("y", dist.Normal(ub.latent("u", dist.Normal(0, spread), shape=3), 1), y)
    >>> model = groups([-2.0, 0.5, 3.0])
    >>> fit = ub.infer(ub.marginalize(model, "u"), seed=1)
    >>> ub.recover(model, fit, seed=1).posterior["u"].shape
    (4, 1000, 3)
    """
    model, posterior = whole_model(require_model(model)), results.group(fit, "posterior")
    names = [latent.name for latent in model.latents if latent.name not in posterior]
    if not names:
        raise ModelError(f"This fit has every latent of {model.name!r}, so none can be recovered.")
    if results.attributes(fit).get("kind") == "point":
        raise ModelError(
            "A point estimate has no draws to add to. Set its values with ub.fix, and give that "
            "model to ub.conjugate or ub.infer."
        )
    marginal = eliminate(model, names)
    draws = results.require_fit_of(marginal.model, fit)
    if not draws:
        raise ModelError(f"This is not a fit of {model.name!r}: it has none of its latents.")
    kept, lead = results.as_settings(marginal.model, draws)
    seed = resolve_seed(seed)
    flat = marginal.restore(kept.values, kept.count, np.random.default_rng(seed))

    values = {name: value.reshape(lead + value.shape[1:]) for name, value in flat.items()}
    attrs = results.attributes(fit) | {"recovered": json.dumps(names), "recovery_seed": str(seed)}
    stats = {name: value for name, value in results.statistics(fit).items() if name != "lp"}
    return as_fit(model, Draws(values, stats), attrs, log_likelihood)


def as_whole(
    model: Model, fit: Fit, seed: int | np.random.Generator | None = None
) -> tuple[Model, Fit]:
    """A model and its fit, with any latents that were integrated out put back in both."""
    whole, posterior = whole_model(model), results.group(fit, "posterior")
    if whole is model or all(latent.name in posterior for latent in whole.latents):
        return whole, fit
    # The caller goes on to use the same seed, and its draws must not echo these.
    rng = np.random.default_rng([resolve_seed(seed), len(whole.latents)])
    try:
        return whole, recover(whole, fit, seed=rng, log_likelihood=False)
    except ModelError as error:
        raise ModelError(
            f"{error} The latents that were integrated out are drawn from the fitted data, so for "
            "other data use the fit that ub.recover gives of the fitted model."
        ) from None
