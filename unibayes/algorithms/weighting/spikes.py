"""Find the priors that mix a spike with a slab.

Each such element doubles the posterior's modes, and no one step size suits both of its parts.
"""

import math

import numpy as np

from unibayes import graph
from unibayes.algorithms.modes.spread import spread_points
from unibayes.cache import per_model
from unibayes.density import Settings, Unconstrained
from unibayes.dist import Mixture
from unibayes.errors import UnsupportedError
from unibayes.language import Model

MOST_COORDINATES = 100
"""For which moves of one element at a time are worth their quadratic time."""
_LEAST_LOG_RATIO = math.log(15)  # Of the components' heights. NUTS crosses smaller ones.
_SETTINGS = 64


@per_model
@np.errstate(all="ignore")
def spiked(model: Model) -> tuple[str, ...]:
    """The names of the latents with such a prior, in a model that has no discrete latent."""
    priors = {x.name: x.prior for x in model.latents if isinstance(x.prior, Mixture)}
    if not priors:
        return ()
    space = Unconstrained(model)
    points = spread_points(space, _SETTINGS, np.random.default_rng(0))
    settings = Settings(model, space.constrain(points), _SETTINGS)
    return tuple(name for name, prior in priors.items() if _has_spike(prior, settings))


def _has_spike(prior: Mixture, settings: Settings) -> bool:
    try:
        peaks = [graph.as_expr(part.log_prob(part._typical())) for part in prior._parts()]
    except UnsupportedError:
        return False
    heights = [np.median(peak, 0) for peak in settings.evaluate_all(peaks)]
    by_component = np.stack(np.broadcast_arrays(*heights), -1) if prior._is_list else heights[0]
    return bool((np.ptp(by_component, axis=-1) > _LEAST_LOG_RATIO).any())
