"""Look for posterior mass where the user's proposal does not go.

Weights say nothing about a region that was never proposed, such as a second mode. So probes are
drawn without the proposal's help, and the ratio of the joint to the proposal is taken at them. If
it is larger there than any that the run has met, the run has missed that part of the posterior.
"""

import contextlib
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from unibayes.algorithms.weighting.priors import draw_start, log_weights_of, why_prior_cannot_start
from unibayes.engine import Context, refuse_without_gradients
from unibayes.errors import InferenceError
from unibayes.language import Model
from unibayes.numerics.weights import log_mean, most_extreme_column, resample
from unibayes_native.target import target_of
from unibayes_native.weighted.proposals import Fitted, Given, Proposal

_PROPOSED, _KEPT = 4000, 1000
_MOST_COORDINATES_TO_FIT = 100
_MOST_MISSED = 0.02
_ROUNDING = 1e-6  # Where the ratio is level, it may be that much over an exact bound.
_STREAM = 3


class PriorProbes(NamedTuple):
    """Rough draws from the posterior, as points of the proposal."""

    x: np.ndarray
    log_ratios: np.ndarray
    log_evidence: float

    def require_covered(self, proposal: Proposal, reach: float, log_found: float) -> None:
        """Refuse a run that missed some, given the largest log ratio it met and its evidence."""
        if not (is_beyond := self.log_ratios > reach + _ROUNDING).any():
            return
        log_missed = self.log_evidence + math.log(is_beyond.mean())
        if (share := special.expit(log_missed - log_found)) > _MOST_MISSED:
            column = most_extreme_column(self.x, self.log_ratios)
            missed = np.quantile(self.x[is_beyond, column], 0.25, method="lower")
            raise InferenceError(
                f"The proposal for {proposal.labels[column]!r} misses about {share:.0%} of the "
                f"posterior, such as the value {missed:.4g}. Give a wider `proposal`, or leave it "
                "out to have one fitted."
            )


def probe_prior(model: Model, proposal: Proposal, context: Context) -> PriorProbes:
    """There are none for a fitted proposal, or where there is nothing else to draw them from."""
    (rng,) = context.generators(1, _STREAM)
    if isinstance(proposal, Given):
        with contextlib.suppress(InferenceError):
            values, log_weights = _weighted_draws(model, len(proposal.labels), context, rng)
            if math.isfinite(log_evidence := log_mean(log_weights)):
                kept = resample(log_weights, _KEPT, rng)
                weighed = proposal.weigh({name: value[kept] for name, value in values.items()})
                return PriorProbes(*weighed, log_evidence)
    return PriorProbes(np.empty((0, len(proposal.labels))), np.empty(0), -math.inf)


def _weighted_draws(
    model: Model, size: int, context: Context, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    if size <= _MOST_COORDINATES_TO_FIT and not refuse_without_gradients(model):
        fitted = Fitted(target_of(model), context)
        x, log_weights = fitted.propose(_PROPOSED, rng)
        return fitted.as_latents(x), log_weights
    if reason := why_prior_cannot_start(model):
        raise InferenceError(reason)
    draws = draw_start(model, _PROPOSED, rng)
    return draws.values, log_weights_of(model, draws)
