"""Reasons for which several back ends refuse a model."""

from unibayes.dist.supports import Integers
from unibayes.graph import numbers_of
from unibayes.language import Latent, Model

_LONGEST_RANGE = 2**16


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


def finite_range(latent: Latent) -> range | None:
    """A known range that holds every value of a discrete latent, if it has a short one."""
    support = latent.prior.support
    if not isinstance(support, Integers):
        return None
    lower, upper = numbers_of(support.lower), numbers_of(support.upper)
    if lower is None or upper is None or not upper.max() - lower.min() < _LONGEST_RANGE:
        return None
    return range(int(lower.min()), int(upper.max()) + 1)
