"""Reasons for which several back ends refuse a model."""

from unibayes.language import Model


def refuse_nothing(model: Model, request: object) -> None:
    """For a method that sums discrete latents out, and so refuses no model beforehand."""


def refuse_without_gradients(model: Model) -> str | None:
    """The usual refusal of a method that follows gradients."""
    if discrete := [latent.name for latent in model.latents if latent.is_discrete]:
        return (
            f"the latent {discrete[0]!r} is discrete. Use Gibbs, sum it out with ub.marginalize, "
            "or set it with ub.fix"
        )
    return None


def refuse_fixed_totals(model: Model) -> str | None:
    """The usual refusal of a method that moves discrete latents one element at a time."""
    if tied := [x.name for x in model.latents if x.is_discrete and x.prior.event_shape]:
        return f"the counts in {tied[0]!r} have a fixed total, so none can move alone"
    return None
