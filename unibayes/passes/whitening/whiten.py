"""The pass: non-centre every hierarchy, then whiten its levels from the data upwards."""

from collections.abc import Callable

from unibayes import graph
from unibayes.density import unused_name
from unibayes.dist import Normal
from unibayes.graph import Expr
from unibayes.language import Factor, Latent, Model
from unibayes.passes.reparameterize import Reparameterized
from unibayes.passes.whitening.effects import Effect, Quadratic
from unibayes.passes.whitening.recognize import effect_of, noise_scale
from unibayes.passes.whitening.series import Series

Approximate = Callable[[Effect | Series, Expr | None, Reparameterized], Quadratic | None]
"""An effect's quadratic, given the scale of the noise and the change that has been made so far."""


def whiten(standard: Model, approximate: Approximate) -> Reparameterized:
    """Whiten a model that `standardize` gave.

    The last latent goes first, so that each level sees those below it in their new coordinates.
    That is about as if they were integrated out.
    """
    change = Reparameterized.identity(standard)
    for position in reversed(range(len(standard.latents))):
        model = change.model
        latent = model.latents[position]
        if effect := effect_of(model, latent):
            noise = noise_scale(model, latent)
            if quadratic := approximate(effect, noise, change):
                change = change.then(_whitened(model, effect, quadratic, noise))
    return change


def _whitened(
    model: Model, effect: Effect | Series, quadratic: Quadratic, noise: Expr | None
) -> Reparameterized:
    """The coordinates get a standard normal prior, and a factor makes up the difference."""
    old, name = effect.latent, unused_name(model, f"{effect.latent.name}_white")
    new = Latent(name, old.dims, Normal(0, 1), graph.variable(name, old.shape), noncentered=False)
    change = effect.whiten(new.value, quadratic, 1.0 if noise is None else 1 / noise**2)
    rest = change.log_prior + change.log_jacobian - new.prior._log_density(new.value).sum()
    sites = [new if site is old else site for site in model.sites]
    sites.append(Factor(unused_name(model, f"{name}_prior"), (), rest, likelihood=False))
    return Reparameterized.of(
        model,
        model.with_sites(sites).substituted({old.value: change.value}),
        {old.name: change.value},
        {name: change.inverse},
        change.log_jacobian,
    )
