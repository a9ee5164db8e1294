"""Why a native method cannot run a model. These load no compiler."""

from unibayes.engine import deferred, refuse_fixed_totals, refuse_without_gradients
from unibayes.engine.requests import CAVI, SMC, Exact, Gibbs, Importance, Metropolis, Rejection
from unibayes.errors import UnsupportedError
from unibayes.language import Model
from unibayes.passes.conjugacy.posterior import why_not_conjugate

# SMC and the fitted proposal estimate dense covariances, again and again.
_MOST_UNKNOWNS = 300

why_no_abc = deferred("unibayes.algorithms.abc.sampler", "why_no_abc")
why_no_mmd = deferred("unibayes_native.mmd.estimator", "why_no_mmd")
why_no_score_matching = deferred("unibayes_native.unnormalized.samples", "why_no_score_matching")
why_not_fitted = deferred("unibayes_native.unnormalized.samples", "why_not_fitted")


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
    from unibayes_native.cavi.mean_field import mean_field_of

    try:
        mean_field_of(model)
    except UnsupportedError as error:
        return f"{error} (ADVI and Gibbs need no conjugacy)"
    return None
