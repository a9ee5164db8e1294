"""Why a native method cannot run a model. These load no compiler."""

from unibayes.engine import refuse_fixed_totals, refuse_without_gradients
from unibayes.engine.requests import CAVI, SMC, Exact, Gibbs, Importance, Metropolis, Rejection
from unibayes.errors import UnsupportedError
from unibayes.language import Model
from unibayes.passes.conjugacy.posterior import why_not_conjugate
from unibayes_native.cavi.mean_field import mean_field_of

# SMC and the fitted proposal estimate dense covariances, again and again.
_MOST_UNKNOWNS = 300


def why_no_chain(model: Model, request: Metropolis | Gibbs) -> str | None:
    return None if getattr(request, "proposal", None) else refuse_fixed_totals(model)


def why_not_exact(model: Model, request: Exact) -> str | None:
    return why_not_conjugate(model)


def why_no_particles(model: Model, request: Importance | Rejection | SMC) -> str | None:
    if (size := sum(latent.value.size for latent in model.latents)) > _MOST_UNKNOWNS:
        return f"it has {size:,} unknowns, and the limit is {_MOST_UNKNOWNS}. Use NUTS"
    return refuse_without_gradients(model)


def why_no_proposal(model: Model, request: Importance | Rejection) -> str | None:
    reason = why_no_particles(model, request) if request.proposal is None else None
    return reason and f"{reason}, or give a `proposal`"


def why_no_cavi(model: Model, request: CAVI) -> str | None:
    """Which term keeps a model from being conditionally conjugate; None if none does."""
    try:
        mean_field_of(model)
    except UnsupportedError as error:
        return f"{error} (ADVI and Gibbs need no conjugacy)"
    return None
