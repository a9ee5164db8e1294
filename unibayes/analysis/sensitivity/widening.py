"""A model in which some priors are wider or narrower."""

import dataclasses
from collections.abc import Collection

from unibayes import dist
from unibayes.dist import Distribution
from unibayes.errors import UnsupportedError
from unibayes.graph import numbers_of
from unibayes.language import Latent, Model

# The power of the width that each parameter grows by. Other families have a `scale`, or no width.
_POWERS: dict[type[Distribution], dict[str, int]] = {
    dist.Exponential: {"rate": -1},
    dist.Gamma: {"rate": -1},
    dist.MvNormal: {"cov": 2, "precision": -2, "chol": 1},
    dist.MvStudentT: {"scale": 2},
    dist.Wishart: {"scale": 2},
    dist.InverseWishart: {"scale": 2},
    # These keep their mean, and their sd grows as the width until they fill their support.
    dist.Beta: {"a": -2, "b": -2},
    dist.Dirichlet: {"concentration": -2},
    dist.VonMises: {"concentration": -2},
    dist.LKJCholesky: {"eta": -2},
    dist.LKJCorrelation: {"eta": -2},
}


def widened(model: Model, names: Collection[str], width: float) -> Model:
    """The priors of the named latents, where the model has them, `width` times as wide."""

    def changed(latent: Latent) -> Latent:
        if (prior := _widened(latent.prior, width)) is None:
            raise UnsupportedError(
                f"The {type(latent.prior).__name__} prior of {latent.name!r} has no one width. "
                "Pass a function from the width to the model, as `lambda w: f(data, w)`."
            )
        return dataclasses.replace(latent, prior=prior, init=None, has_default_prior=False)

    return model.with_sites(
        changed(x) if isinstance(x, Latent) and x.name in names else x for x in model.sites
    )


def _widened(prior: Distribution, width: float) -> Distribution | None:
    given = prior.parameters
    if isinstance(prior, dist.Truncated):
        inner = _widened(prior.d, width)
        return None if inner is None else dataclasses.replace(prior, d=inner)
    if isinstance(prior, dist.Uniform):
        is_magnitude = (lower := numbers_of(prior.lower)) is not None and not lower.any()
        centre = prior.lower if is_magnitude else (prior.lower + prior.upper) / 2
        return dist.Uniform(*(centre + width * (end - centre) for end in given.values()))
    powers = _POWERS.get(type(prior), {"scale": 1})
    changes = {key: given[key] * width**power for key, power in powers.items() if key in given}
    # A series or a formula has its parameters built into a graph.
    is_plain = not any(key.startswith("_") for key in given)
    return prior._with(changes) if changes and is_plain else None
