"""Conjugate latents whose prior's shape is itself unknown, as in a gamma or a beta hierarchy.

A shape that is drawn given them moves slowly. It also reads their logs, which are wrong where
float64 rounds an exact draw onto an edge. Both faults go when they are integrated out (Liu 1994).
"""

import contextlib
from collections.abc import Mapping

import numpy as np

from unibayes import dist, graph
from unibayes.cache import per_model
from unibayes.engine import Draws
from unibayes.errors import UnsupportedError
from unibayes.language import Latent, Model
from unibayes.passes.conjugacy.elements import used_by
from unibayes.passes.marginalize import eliminate
from unibayes.passes.rewrite import Rewrite
from unibayes_native.mcmc.full_conditionals import exact_updates, steps_of

# Half way to rounding, in logs: rounding pushes a shape up, and so hides how often it would occur.
_TINY, _NEAR_ONE = 1e-140, 1 - 2.0**-26.5


def with_learnt_shapes(model: Model, steps: Mapping[str, str] | None = None) -> list[Latent]:
    """The latents that have such a prior; given `steps`, those of them that are drawn exactly."""
    return [
        latent
        for latent in model.latents
        if graph.variables(map(graph.as_expr, _shapes(latent.prior)))
        and (steps is None or steps[latent.name] == "conjugate")
    ]


@per_model
def collapsed(model: Model) -> Rewrite:
    """The model without them, where that takes an exact step only from their hyperparameters."""
    best = Rewrite(model, model)
    if not with_learnt_shapes(model):
        return best
    steps, gone = steps_of(model, exact_updates(model)), list[Latent]()
    for latent in reversed(with_learnt_shapes(model, steps)):
        trial = [*gone, latent]
        parents = used_by((x for one in trial for x in one.expressions()), model.latents)
        may_change = {x.name for x in parents if not x.is_discrete}
        with contextlib.suppress(UnsupportedError):
            smaller = eliminate(model, [x.name for x in trial])
            left = steps_of(smaller.model, exact_updates(smaller.model))
            if all(step == steps[name] or name in may_change for name, step in left.items()):
                best, gone = smaller, trial
    return best


def near_an_edge(model: Model, draws: Draws, most_share: float = 0.0) -> frozenset[str]:
    """Those that were drawn exactly, and came near rounding in over this share of the draws."""
    return frozenset(
        latent.name
        for latent in with_learnt_shapes(model, draws.attrs["steps"])
        if _is_near(latent, draws.values[latent.name]).mean() > most_share
    )


def _shapes(prior: dist.Distribution) -> list[graph.Value]:
    match prior:
        case dist.Gamma() | dist.InverseGamma():
            return [prior.shape]
        case dist.Dirichlet():
            return [prior.concentration]
        case dist.Beta():
            return [prior.a, prior.b]
    return []


def _is_near(latent: Latent, draws: np.ndarray) -> np.ndarray:
    x = draws.reshape(*draws.shape[:2], -1)
    if isinstance(latent.prior, dist.InverseGamma):
        return (x > 1 / _TINY).any(-1)
    return ((x < _TINY) | (isinstance(latent.prior, dist.Beta) and x >= _NEAR_ONE)).any(-1)
