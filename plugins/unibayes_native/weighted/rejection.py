"""Rejection sampling (von Neumann 1951): keep x ~ q with probability p(x, y) / (M q(x)).

The kept draws are exact and independent if M bounds that ratio. Where M is not given, it is the
largest ratio seen so far, and each time it rises the earlier draws are judged again by their own
uniforms (Caffo, Booth and Davison 2002). The draws then lack only the mass above M, which is about
one part in the number that were kept.
"""

import math

import numpy as np

from unibayes.engine import ONE_BLAS_THREAD, Context, Draws
from unibayes.engine.requests import Rejection
from unibayes.errors import InferenceError
from unibayes.language import Model
from unibayes.numerics.weights import evidence_attributes
from unibayes_native.weighted.missed_mass import probe_prior
from unibayes_native.weighted.proposals import Proposal, proposal_for

_BATCH = 10_000
_LEAST_RATE = 2e-4
_FEWEST_TO_GIVE_UP = 50_000
_FEWEST_FOR_BOUND = 1000  # Kept draws, before the largest ratio seen is taken for the bound.
_WEIGHTS_KEPT = 100  # Batches, for the evidence.
_ROUNDING = 1e-9


def run(model: Model, request: Rejection, context: Context) -> Draws:
    (rng,) = context.generators(1)
    with (
        ONE_BLAS_THREAD,
        np.errstate(all="ignore"),
        context.progress.task(f"{model.name}: rejection", request.draws),
    ):
        proposal = proposal_for(model, request, context)
        probes = probe_prior(model, proposal, context)
        if request.log_bound is None:
            bound, wanted = -math.inf, max(request.draws, _FEWEST_FOR_BOUND)
        else:
            bound, wanted = request.log_bound, request.draws
            _require_bound(model, proposal, probes.x, probes.log_ratios, bound)
        kept, log_densities = np.empty((0, len(proposal.labels))), np.empty(0)
        batches: list[np.ndarray] = []
        proposed = 0
        while len(kept) < wanted:
            x, log_ratios = proposal.propose(_BATCH, rng)
            proposed, before = proposed + _BATCH, min(len(kept), request.draws)
            if len(batches) < _WEIGHTS_KEPT:
                batches.append(log_ratios)
            if request.log_bound is not None:
                _require_bound(model, proposal, x, log_ratios, request.log_bound)
            bound = max(bound, float(log_ratios.max()))
            # A point is kept if u M < ratio, that is, if log(ratio / u) is above the bound.
            log_densities = np.append(log_densities, log_ratios + rng.standard_exponential(_BATCH))
            kept, log_densities = (
                np.concatenate([kept, x])[log_densities > bound],
                log_densities[log_densities > bound],
            )
            _require_hope(model, len(kept), proposed)
            context.progress.advance(min(len(kept), request.draws) - before)
    attrs = {
        **evidence_attributes(np.concatenate(batches)),
        "acceptance_rate": len(kept) / proposed,
        "log_bound": bound,
    }
    probes.require_covered(proposal, bound, attrs["log_evidence"])
    values = proposal.as_latents(kept[None, : request.draws])
    return Draws(values, attrs=attrs, problems=list(proposal.problems))


def _require_bound(
    model: Model, proposal: Proposal, x: np.ndarray, log_ratios: np.ndarray, bound: float
) -> None:
    if (log_ratios > bound + _ROUNDING * max(abs(bound), 1)).any():
        top = int(log_ratios.argmax())
        point = ", ".join(
            f"{name} = {np.array2string(value, precision=4, threshold=6)}"
            for name, value in proposal.as_latents(x[top]).items()
        )
        raise InferenceError(
            f"`log_bound` is {bound:g}, but the log joint of {model.name!r} less the log proposal "
            f"is {log_ratios[top]:g} at {point}. Raise it, or leave it out to have it estimated."
        )


def _require_hope(model: Model, kept: int, proposed: int) -> None:
    if proposed >= _FEWEST_TO_GIVE_UP and kept < _LEAST_RATE * proposed:
        raise InferenceError(
            f"Rejection sampling on {model.name!r} kept {kept} of {proposed:,} proposals. Give a "
            "`proposal` nearer the posterior or a tighter `log_bound`, or use NUTS or SMC: the "
            "rate falls exponentially with the number of unknowns."
        )
