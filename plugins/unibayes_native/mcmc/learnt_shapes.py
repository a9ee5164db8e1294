"""Which latents under a learnt shape leave a Gibbs sweep, and which must not be drawn exactly.

A shape that is drawn given them moves slowly. It also reads their logs, which are wrong where
float64 rounds an exact draw onto an edge.
"""

from collections.abc import Mapping

import numpy as np

from unibayes import dist
from unibayes.cache import per_model
from unibayes.engine import Draws
from unibayes.language import Latent, Model
from unibayes.passes.conjugacy.elements import used_by
from unibayes.passes.learnt_shapes import with_learnt_shapes, without_most_of
from unibayes.passes.rewrite import Rewrite
from unibayes_native.mcmc.full_conditionals import exact_updates, steps_of

# Half way to rounding, in logs: rounding pushes a shape up, and so hides how often it would occur.
_TINY, _NEAR_ONE = 1e-140, 1 - 2.0**-26.5


def drawn_exactly(model: Model, steps: Mapping[str, str]) -> list[Latent]:
    return [latent for latent in with_learnt_shapes(model) if steps[latent.name] == "conjugate"]


@per_model
def collapsed(model: Model) -> Rewrite:
    """The model without them, where that takes an exact step only from their hyperparameters."""
    if not with_learnt_shapes(model):
        return Rewrite(model, model)
    steps = steps_of(model, exact_updates(model))

    def keeps_other_steps(smaller: Rewrite) -> bool:
        left = steps_of(smaller.model, exact_updates(smaller.model))
        priors = (x for gone in model.latents if gone.name not in left for x in gone.expressions())
        may_change = {x.name for x in used_by(priors, model.latents) if not x.is_discrete}
        return all(step == steps[name] or name in may_change for name, step in left.items())

    return without_most_of(model, drawn_exactly(model, steps), keeps_other_steps)


def near_an_edge(model: Model, draws: Draws, most_share: float = 0.0) -> frozenset[str]:
    """Those that were drawn exactly, and came near rounding in over this share of the draws."""
    return frozenset(
        latent.name
        for latent in drawn_exactly(model, draws.attrs["steps"])
        if _is_near(latent, draws.values[latent.name]).mean() > most_share
    )


def _is_near(latent: Latent, draws: np.ndarray) -> np.ndarray:
    x = draws.reshape(*draws.shape[:2], -1)
    if isinstance(latent.prior, dist.InverseGamma):
        return (x > 1 / _TINY).any(-1)
    return ((x < _TINY) | (isinstance(latent.prior, dist.Beta) and x >= _NEAR_ONE)).any(-1)
