"""Set aside starting values from which chains could end in a mode that holds no mass."""

import dataclasses

import numpy as np

from unibayes.algorithms.modes.ascent import ascend
from unibayes.algorithms.modes.log_concave import is_log_concave
from unibayes.algorithms.modes.relabelled import may_have_labels
from unibayes.algorithms.modes.search import SEARCH_STREAM, search_modes
from unibayes.cache import per_model
from unibayes.density.starts import Starts, given_starts
from unibayes.engine import Context
from unibayes.engine.compiler import values_and_grads
from unibayes.inference.mode_starts import as_smooth
from unibayes.language import Latent, Model

NOTE = "the starting values were set aside, since they could lead to a mode that holds no mass"
_KEY = "inits_set_aside"
_TRIES = 2
_ROUNDS, _TOLERANCE = 300, 1e-3
_SAME_HEIGHT = 1.0


def without_misleading_inits(model: Model, context: Context) -> tuple[Model, Context]:
    """The same model if its inits are safe. A checkpoint goes on as it began."""
    checkpoint = context.checkpoint
    if checkpoint is not None and checkpoint.origin is not None:
        is_misled = _KEY in checkpoint.origin
    else:
        is_misled = _is_misled(model, context)
    if not is_misled:
        return model, context
    if checkpoint is not None:
        checkpoint.plan[_KEY] = np.array(True)
    return _without_inits(model), dataclasses.replace(context, init=None)


def _is_misled(model: Model, context: Context) -> bool:
    given = given_starts(model, context.init)
    if not given or any(model.latent(name).is_discrete for name in given) or is_log_concave(model):
        return False
    if (smooth := as_smooth(_without_inits(model))) is None:
        return False
    *rngs, rng = context.generators(_TRIES + 1, stream=SEARCH_STREAM)
    starts = smooth.space.unconstrain(Starts(model).draw(rngs, context.init))
    found = search_modes(smooth.density, smooth.space, rng, known=starts, cores=context.cores)
    if found.has_one_basin or found.is_outweighed:
        return False
    weighty, lowest = found.weighty, values_and_grads(smooth.density, starts)[0].min()
    traps = (mode for mode in found.modes if all(mode is not x for x in weighty))
    if not any(mode.log_density > lowest for mode in traps):
        return False
    if len(weighty) == 1 and not may_have_labels(model):
        return True
    # The inits may be there to choose among the modes that matter.
    reached = ascend(smooth.density, starts, _ROUNDS, _TOLERANCE).log_density
    gaps = np.abs(reached[:, None] - [mode.log_density for mode in weighty])
    return bool(gaps.min() > _SAME_HEIGHT)


@per_model
def _without_inits(model: Model) -> Model:
    return model.with_sites(
        [dataclasses.replace(x, init=None) if isinstance(x, Latent) else x for x in model.sites]
    )
