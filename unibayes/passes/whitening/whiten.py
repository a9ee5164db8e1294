"""The pass: whiten the levels of a model's hierarchies, from the data upwards."""

from collections.abc import Callable

from unibayes import graph
from unibayes.density import unused_name
from unibayes.dist import Normal
from unibayes.language import Factor, Latent, Model
from unibayes.passes.reparameterize import Reparameterized
from unibayes.passes.whitening.effects import Effect, Quadratic
from unibayes.passes.whitening.recognize import Level, effect_of, level_of
from unibayes.passes.whitening.series import Series

Approximate = Callable[[Level, Reparameterized], Quadratic | None]
"""A level's quadratic, given the change that has been made so far."""


def whiten(standard: Model, approximate: Approximate) -> Reparameterized:
    """Whiten a model that `standardize` gave.

    Each level sees those before it in their new coordinates, which is about as if they were
    integrated out.
    """
    change, done = Reparameterized.identity(standard), set[str]()
    for name in _finest_first(standard):
        level = level_of(change.model, change.model.latent(name), done)
        done.add(name)
        if level and (quadratic := approximate(level, change)):
            change = change.then(_whitened(change.model, level, quadratic))
    return change


def white_latent(model: Model, old: Latent) -> Latent:
    """The coordinates that stand in for a latent."""
    name = unused_name(model, f"{old.name}_white")
    return Latent(name, old.dims, Normal(0, 1), graph.variable(name, old.shape), noncentered=False)


def _finest_first(model: Model) -> list[str]:
    """The effects with the most elements come first, but none before one that is drawn from it."""
    left = [effect for x in reversed(model.latents) if (effect := effect_of(model, x))]
    reads = {effect: set(graph.variables(_law(effect))) for effect in left}
    order = []
    while left:
        free = [x for x in left if not any(x.latent.value in reads[other] for other in left)]
        first = max(free or left, key=lambda effect: effect.latent.value.size)
        left.remove(first)
        order.append(first.latent.name)
    return order


def _law(effect: Effect | Series) -> list[graph.Expr]:
    if isinstance(effect, Series):
        return list(effect.latent.expressions())
    return [effect.loc, effect.scale]


def _whitened(model: Model, level: Level, quadratic: Quadratic) -> Reparameterized:
    """The coordinates get a standard normal prior, and a factor makes up the difference."""
    old = level.effect.latent
    new = white_latent(model, old)
    change = level.effect.whiten(new.value, quadratic, level.slope(quadratic), 1 / level.unit)
    rest = change.log_prior + change.log_jacobian - new.prior._log_density(new.value).sum()
    sites = [new if site is old else site for site in model.sites]
    sites.append(Factor(unused_name(model, f"{new.name}_prior"), (), rest, likelihood=False))
    return Reparameterized.of(
        model,
        model.with_sites(sites).substituted({old.value: change.value}),
        {old.name: change.value},
        {new.name: change.inverse},
        change.log_jacobian,
    )
