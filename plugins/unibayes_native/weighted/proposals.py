"""Proposals, which give weighted points: the user's own, or one fitted to the posterior."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from unibayes import dist
from unibayes.algorithms.weighting.proposals import checked_proposal, repeats_of
from unibayes.cache import per_model
from unibayes.density import log_joint
from unibayes.engine import Context
from unibayes.errors import InferenceError
from unibayes.language import Model
from unibayes.numerics.psis import pareto_k
from unibayes.numerics.weights import (
    effective_size,
    fault_of_weights,
    largest_power,
    most_extreme_column,
)
from unibayes.results import Problem
from unibayes_native.compiler import Program
from unibayes_native.target import Target, target_of
from unibayes_native.weighted.adaptive_mixture import AdaptiveMixture
from unibayes_native.weighted.initial_components import find_centres

_MOST_REFITS = 8
_PILOT_SIZE, _PILOT_SIZE_PER_COORDINATE = 4000, 60
_LEAST_GAIN = 1.1
_FEWEST_EFFECTIVE = 100


class Proposal(Protocol):
    @property
    def labels(self) -> Sequence[str]:
        """The latent that each column of a point belongs to."""

    @property
    def problems(self) -> Sequence[Problem]: ...

    def propose(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Independent points, and at each the log joint less the proposal's log density."""

    def as_latents(self, x: np.ndarray) -> dict[str, np.ndarray]: ...


def proposal_for(model: Model, request: Any, context: Context) -> Proposal:
    if request.proposal is None:
        return Fitted(target_of(model), context)
    return Given(model, checked_proposal(model, request.proposal))


class Given:
    """The user's independent distributions, over the latents themselves."""

    problems: Sequence[Problem] = ()

    def __init__(self, model: Model, parts: Mapping[str, dist.Distribution]) -> None:
        self._model, self._parts, self._log_joint = model, parts, _log_joint_program(model)
        self.labels = [latent.name for latent in model.latents for _ in range(latent.value.size)]

    def propose(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        values = {}
        for latent in self._model.latents:
            part = self._parts[latent.name]
            repeats = repeats_of(part, latent.shape) or ()
            values[latent.name] = part.sample((count, *repeats), seed=rng)
        return self.weigh(values)

    def weigh(self, values: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """As `propose`, but at given values of the latents."""
        names = [latent.name for latent in self._model.latents]
        x = _side_by_side([values[name] for name in names])
        log_proposal = _side_by_side([self._parts[n].log_prob(values[n]) for n in names]).sum(1)
        return x, _log_ratio(self._model, x, self._log_joint(np.nan_to_num(x))[:, 0], log_proposal)

    def as_latents(self, x: np.ndarray) -> dict[str, np.ndarray]:
        latents = self._model.latents
        parts = np.split(x, np.cumsum([latent.value.size for latent in latents])[:-1], -1)
        return {
            latent.name: part.reshape(x.shape[:-1] + latent.shape)
            for latent, part in zip(latents, parts, strict=True)
        }


class Fitted:
    """Student's t around each mode, in unconstrained coordinates, refitted to its own draws."""

    def __init__(self, target: Target, context: Context) -> None:
        (rng,) = context.generators(1, stream=1)
        centres, self.problems = find_centres(target, context, rng)
        self.target, self.labels, self.density = (
            target,
            target.space.labels,
            AdaptiveMixture(centres),
        )
        self._refit(rng)

    def propose(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = self.density.draw(count, rng)
        log_target = self.target.value(x)
        return x, _log_ratio(self.target.model, x, log_target, self.density.log_density(x))

    def as_latents(self, x: np.ndarray) -> dict[str, np.ndarray]:
        return self.target.constrain(x)

    def faults_of_pilot(self, rng: np.random.Generator) -> Iterator[Problem]:
        """What is wrong with the weights of a trial batch."""
        x, log_weights = self.propose(5 * _PILOT_SIZE, rng)
        if cause := fault_of_weights(log_weights, pareto_k(log_weights)):
            name = self.labels[most_extreme_column(x, log_weights)]
            yield Problem(
                name, f"under the fitted start {cause}", "Give it a proper prior, or use NUTS"
            )

    def _refit(self, rng: np.random.Generator) -> None:
        """Refit while the effective size grows, or is too small to say whether it does."""
        count = max(_PILOT_SIZE, _PILOT_SIZE_PER_COORDINATE * self.target.size)
        size = 0.0
        for _ in range(_MOST_REFITS):
            x, log_weights = self.propose(count, rng)
            if np.isneginf(log_weights).all():
                return
            before, size = size, effective_size(log_weights)
            # Weights that a few draws hold are flattened, so that the fit moves part of the way.
            power = largest_power(log_weights, _FEWEST_EFFECTIVE, 1.0)
            self.density = self.density.refitted(x, power * log_weights)
            if _FEWEST_EFFECTIVE < size < _LEAST_GAIN * before:
                return


def _side_by_side(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([a.reshape(len(a), a[0].size) for a in arrays], 1, dtype=float)


def _log_ratio(
    model: Model, x: np.ndarray, log_target: np.ndarray, log_proposal: np.ndarray
) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        ratio = log_target - log_proposal
    # A draw can round to the edge of its support, or overflow, and then has no density.
    ratio[np.isnan(ratio) | ~np.isfinite(log_proposal) | ~np.isfinite(x).all(1)] = -math.inf
    if np.isposinf(ratio).any():
        raise InferenceError(
            f"The density of {model.name!r} is infinite at a proposed point. Look for a scale "
            "that can shrink to zero, or a factor that overflows."
        )
    return ratio


@per_model
def _log_joint_program(model: Model) -> Program:
    return Program([latent.value for latent in model.latents], [log_joint(model)])
