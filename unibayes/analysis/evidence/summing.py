"""A model of the same evidence, with its hidden series and discrete latents integrated out."""

from unibayes.language import Model
from unibayes.passes.indicators import without_discrete
from unibayes.passes.marginalize import without_series


def summed(model: Model) -> Model:
    model = without_series(model).model
    discrete = [latent for latent in model.latents if latent.is_discrete]
    return without_discrete(model, discrete).model if discrete else model
