"""Checks on a proposal that the user gives."""

from collections.abc import Mapping

import numpy as np

from unibayes.dist import Distribution
from unibayes.dist.supports import Interval, Support, Vectors
from unibayes.errors import ModelError
from unibayes.graph import Shape, Value, numbers_of
from unibayes.language import Latent, Model


def checked_proposal(
    model: Model, proposal: Mapping[str, Distribution] | Distribution
) -> dict[str, Distribution]:
    """A distribution for each latent, which has its shape and reaches all of its support."""
    if isinstance(proposal, Distribution):
        proposal = {model.latents[0].name: proposal}
    parts = {model.latent(name).name: part for name, part in proposal.items()}
    for latent in model.latents:
        if latent.name not in parts:
            raise ModelError(
                f"`proposal` has nothing for {latent.name!r}. Map the name of every latent to a "
                "distribution, or leave `proposal` out to have one fitted."
            )
        if fault := _fault(latent, parts[latent.name]):
            raise ModelError(f"The proposal for {latent.name!r} {fault}.")
    return parts


def fault_of_proposal(proposal: Distribution, support: Support, has_atom: bool) -> str | None:
    """Why draws of a proposal cannot be weighted to stand for a density on this support."""
    if proposal._expressions() or not proposal._is_normalized:
        return "must be a normalised distribution with numbers for parameters"
    if proposal._has_atom != has_atom:
        return f"must have {'a' if has_atom else 'no'} point mass at zero, like its target"
    if not _covers(proposal.support, support):
        return f"must reach all of {support}, but it has only {proposal.support}"
    return None


def shape_of(distribution: Distribution) -> Shape:
    return distribution.batch_shape + distribution.event_shape


def repeats_of(distribution: Distribution, shape: Shape) -> Shape | None:
    """How many draws of a distribution make a value of this shape; None if no number does."""
    repeats = shape[: max(len(shape) - len(shape_of(distribution)), 0)]
    return repeats if repeats + shape_of(distribution) == shape else None


def _fault(latent: Latent, proposal: Distribution) -> str | None:
    if repeats_of(proposal, latent.shape) is None:
        return f"has the shape {shape_of(proposal)}, which is not the end of {latent.shape}"
    return fault_of_proposal(proposal, latent.prior.support, latent.prior._has_atom)


def _covers(outer: Support, inner: Support) -> bool:
    if outer.is_discrete != inner.is_discrete:
        return False
    if (wide := bounds_of(outer)) is None or (narrow := bounds_of(inner)) is None:
        return outer == inner  # A simplex, say, whose densities have a measure of their own.
    return bool(np.all(wide[0] <= narrow[0]) and np.all(wide[1] >= narrow[1]))


def bounds_of(support: Support) -> tuple[Value, Value] | None:
    """The widest that a support of whole dimension can be; None for any other."""
    if isinstance(support, Vectors):
        support = support.element
    if not isinstance(support, Interval):
        return None
    lower, upper = numbers_of(support.lower), numbers_of(support.upper)
    return -np.inf if lower is None else lower, np.inf if upper is None else upper
