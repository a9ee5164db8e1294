"""Importance sampling: draws x from a proposal q, with the weights w = p(x, y) / q(x).

The mean of the weights is an unbiased estimate of the evidence, and they resample the draws.
Their Pareto k (Vehtari, Simpson, Gelman, Yao and Gabry 2024) only judges the run. They are not
smoothed: under a wide proposal the largest weights are the posterior's bulk, and no Pareto tail.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from unibayes.engine import ONE_BLAS_THREAD, Context, Draws
from unibayes.engine.requests import Importance
from unibayes.errors import InferenceError
from unibayes.language import Model
from unibayes.numerics.psis import pareto_k
from unibayes.numerics.weights import (
    effective_size,
    evidence_attributes,
    fault_of_weights,
    most_extreme_column,
    resample,
)
from unibayes.results import Problem
from unibayes_native.weighted.missed_mass import probe_prior
from unibayes_native.weighted.proposals import Proposal, proposal_for

_BATCH = 4000
_FEWEST_PROPOSED = 4000
_LEAST_RATIO, _MOST_RATIO = 5, 50  # Of proposed to kept draws.
_EFFECTIVE_PER_DRAW = 2
_MOST_ELEMENTS = 20_000_000


def run(model: Model, request: Importance, context: Context) -> Draws:
    pilot_rng, resampling_rng = context.generators(2, stream=2)
    with ONE_BLAS_THREAD, np.errstate(all="ignore"):
        proposal = proposal_for(model, request, context)
        probes = probe_prior(model, proposal, context)
        count = _how_many(proposal, request.draws, pilot_rng)
        with context.progress.task(f"{model.name}: importance", count):
            x, log_weights = _propose_in_batches(proposal, count, context)
    if np.isneginf(log_weights).all():
        raise InferenceError(
            f"{model.name!r} has no density at any of {count} proposed points. Give a `proposal` "
            "that is nearer the posterior, or use SMC."
        )
    k = pareto_k(log_weights)
    attrs = {
        **evidence_attributes(log_weights),
        "ess": effective_size(log_weights),
        "pareto_k": k,
        "proposed": count,
    }
    probes.require_covered(proposal, log_weights.max(), attrs["log_evidence"])
    chosen = x[resample(log_weights, request.draws, resampling_rng)]
    problems = [*proposal.problems, *_faults(proposal, x, log_weights, k)]
    return Draws(proposal.as_latents(chosen[None]), attrs=attrs, problems=problems)


def _how_many(proposal: Proposal, draws: int, rng: np.random.Generator) -> int:
    """Decided by a pilot, since stopping when the weights look good would bias their mean."""
    _, log_weights = proposal.propose(_BATCH, rng)
    size = effective_size(log_weights) if np.isfinite(log_weights).any() else 1.0
    most = min(_MOST_RATIO * draws, _MOST_ELEMENTS // len(proposal.labels))
    wanted = min(math.ceil(_EFFECTIVE_PER_DRAW * draws * _BATCH / size), most)
    return max(wanted, _LEAST_RATIO * draws, _FEWEST_PROPOSED)


def _propose_in_batches(
    proposal: Proposal, count: int, context: Context
) -> tuple[np.ndarray, np.ndarray]:
    x, log_weights = np.empty((count, len(proposal.labels))), np.empty(count)
    starts = range(0, count, _BATCH)

    def fill(task: tuple[int, np.random.Generator]) -> None:
        if context.cancelled.is_set():
            return
        rows = slice(task[0], min(task[0] + _BATCH, count))
        with np.errstate(all="ignore"):
            x[rows], log_weights[rows] = proposal.propose(rows.stop - rows.start, task[1])
        context.progress.advance(rows.stop - rows.start)

    # On threads even if there is an executor: the batches share the compiled model and the arrays.
    replace(context, executor=None).map(
        fill, zip(starts, context.generators(len(starts)), strict=True)
    )
    return x, log_weights


def _faults(
    proposal: Proposal, x: np.ndarray, log_weights: np.ndarray, k: float
) -> Iterator[Problem]:
    if cause := fault_of_weights(log_weights, k):
        name = proposal.labels[most_extreme_column(x, log_weights)]
        yield Problem(name, cause, "Give a wider `proposal` near the posterior, or use SMC or NUTS")
