"""Independent draws from a conjugate posterior."""

import numpy as np

from unibayes.engine import Context, Draws
from unibayes.engine.requests import Exact
from unibayes.errors import UnsupportedError
from unibayes.language import Model
from unibayes.passes.conjugacy.posterior import conjugate


def run(model: Model, request: Exact, context: Context) -> Draws:
    if context.init:
        raise UnsupportedError("Exact draws start nowhere, so they take no `init`.")
    posterior, lead = conjugate(model), (request.chains, request.draws)
    values = posterior.sample(request.chains * request.draws, seed=context.seeds(1)[0])
    # The joint is the evidence times the posterior, which spares a pass over the rows per draw.
    lp = posterior.log_evidence + posterior.log_probs(values)
    return Draws(
        {name: np.reshape(value, lead + value.shape[1:]) for name, value in values.items()},
        stats={"lp": lp.reshape(lead)},
        attrs={"log_evidence": posterior.log_evidence},
    )
