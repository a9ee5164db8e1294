"""How each random effect is integrated out: in closed form, or numerically."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from unibayes import dist
from unibayes.algorithms.likelihood.mixed_model import MixedModel
from unibayes.cache import per_model
from unibayes.errors import UnsupportedError
from unibayes.language import Latent, Model
from unibayes.passes.likelihood import (
    cannot_integrate,
    integrated_exactly,
    require_smooth_integrand,
    unused_effects,
    without_latents,
    without_priors,
)
from unibayes.passes.marginalize import Marginal, eliminate
from unibayes.passes.series.gaussian_states import has_series


@dataclass(frozen=True)
class Integrated:
    exact: Marginal
    """The model without the effects that have a closed form."""
    mixed: MixedModel | None = None
    """That model with the others integrated out too, if any are left."""

    @property
    def rest(self) -> list[str]:
        return self.mixed.joint.names if self.mixed else []


@per_model
def likelihood_of(model: Model, random: tuple[str, ...], is_native: bool = True) -> Integrated:
    """The likelihood alone: no prior counts but those of `random`."""
    model = without_priors(model, random)
    model = without_latents(model, unused_effects(model, random))
    return integrate_effects(model, [x.name for x in model.latents if x.name in random], is_native)


def integrate_effects(model: Model, effects: Sequence[str], is_native: bool = True) -> Integrated:
    """A closed form is a model, which any back end can compile. The numerical way is native.

    For normal effects it is the faster of the two, and is exact wherever they have a closed form.
    """
    latents = [model.latent(name) for name in effects]
    if is_native and latents and all(map(_is_normal, latents)) and not has_series(model, latents):
        with suppress(UnsupportedError):
            return _numerically(eliminate(model, []), effects)
    with suppress(UnsupportedError):
        return Integrated(integrated_exactly(model, effects))
    try:
        return _numerically(_most_exactly(model, latents), effects)
    except UnsupportedError as error:
        raise cannot_integrate(effects, str(error)) from None


def _numerically(exact: Marginal, effects: Sequence[str]) -> Integrated:
    rest = [x.name for x in exact.model.latents if x.name in effects]
    require_smooth_integrand(exact.model, rest)
    return Integrated(exact, MixedModel(exact.model, rest) if rest else None)


def _most_exactly(model: Model, latents: list[Latent]) -> Marginal:
    """Without the discrete and the conjugate latents. Normal ones would leave a dense term."""
    names = [x.name for x in latents if x.is_discrete]
    most = eliminate(model, names)
    for latent in reversed(latents):
        if not latent.is_discrete and not _is_normal(latent):
            with suppress(UnsupportedError):
                most = eliminate(model, [*names, latent.name])
                names.append(latent.name)
    return most


def _is_normal(latent: Latent) -> bool:
    return type(latent.prior) in (dist.Normal, dist.MvNormal) and not latent.ordered
