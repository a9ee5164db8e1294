"""Conjugate latents whose prior's shape is itself unknown, as in a gamma or a beta hierarchy.

A small shape spreads their logs over hundreds of units, which makes a funnel for NUTS, and float64
rounds their exact draws onto an edge. Both faults go when they are integrated out (Liu 1994).
"""

import contextlib
from collections.abc import Callable, Sequence

from unibayes import dist, graph
from unibayes.cache import per_model
from unibayes.errors import UnsupportedError
from unibayes.language import Latent, Model
from unibayes.passes.marginalize import eliminate
from unibayes.passes.rewrite import Rewrite

_MOST_TRIED_IN_TURN = 20  # The work grows as their square.


def with_learnt_shapes(model: Model) -> list[Latent]:
    return [x for x in model.latents if graph.variables(map(graph.as_expr, _shapes(x.prior)))]


@per_model
def without_learnt_shapes(model: Model) -> Rewrite:
    """The model without those that are conjugate, unless the user chose their coordinates."""
    latents = [x for x in with_learnt_shapes(model) if x.noncentered is None]
    return without_most_of(model, latents, lambda _: True)


def without_most_of(
    model: Model, latents: Sequence[Latent], is_better: Callable[[Rewrite], bool]
) -> Rewrite:
    """With all of them integrated out, or else each that can be, from the last to the first."""

    def without(chosen: Sequence[Latent]) -> Rewrite | None:
        with contextlib.suppress(UnsupportedError):
            if is_better(smaller := eliminate(model, [x.name for x in chosen])):
                return smaller
        return None

    if len(latents) > 1 and (smaller := without(latents)):
        return smaller
    best, gone = Rewrite(model, model), list[Latent]()
    for latent in reversed(latents[-_MOST_TRIED_IN_TURN:]):
        if smaller := without([*gone, latent]):
            best, gone = smaller, [*gone, latent]
    return best


def _shapes(prior: dist.Distribution) -> list[graph.Value]:
    match prior:
        case dist.Gamma() | dist.InverseGamma():
            return [prior.shape]
        case dist.Dirichlet():
            return [prior.concentration]
        case dist.Beta():
            return [prior.a, prior.b]
    return []
