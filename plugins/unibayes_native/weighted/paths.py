"""Paths of densities, start(x) tilt(x)^β, from one that can be sampled to the posterior."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from unibayes.algorithms.weighting.priors import (
    draw_start,
    log_evidence_among,
    with_factors_as_likelihood,
)
from unibayes.language import Model
from unibayes_native.target import Target, target_of
from unibayes_native.weighted.adaptive_mixture import AdaptiveMixture

_TRIAL_DRAWS = 2000
_MOST_ROUNDED = 0.01


class Start(NamedTuple):
    x: np.ndarray
    log_mass: float = 0.0
    """The log integral of the density that the points came from."""
    log_lost: float = -math.inf
    """The log evidence that belongs to points which have no finite coordinates."""


class Path(Protocol):
    target: Target

    def start(self, count: int, rng: np.random.Generator) -> Start: ...

    def log_tilt(self, x: np.ndarray) -> np.ndarray: ...

    def value_and_grad(self, beta: float, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


class FromPrior:
    """The start is the latents' prior, and the tilt is the likelihood with every factor."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.target = target_of(with_factors_as_likelihood(model))

    def start(self, count: int, rng: np.random.Generator) -> Start:
        draws = draw_start(self._model, count, rng)
        x = self.target.unconstrain(draws.values)
        # A few draws may round to the edge of their support.
        is_lost = ~np.isfinite(x).all(-1)
        is_lost[~is_lost] = ~np.isfinite(self.target.batch(x[~is_lost])[0])
        x[is_lost] = np.nan
        return Start(x, draws.log_mass, log_evidence_among(self._model, draws, is_lost))

    def why_too_vague(self, rng: np.random.Generator) -> str | None:
        """Draws that rounding piles up at an edge, as Gamma(0.001) gives, are not the prior's."""
        x = self.target.unconstrain(draw_start(self._model, _TRIAL_DRAWS, rng).values)
        for name, column in zip(self.target.space.labels, x.T, strict=True):
            if len(np.unique(column[np.isfinite(column)])) < (1 - _MOST_ROUNDED) * len(x):
                return f"the prior of {name!r} is too vague for floating-point numbers"
        return None

    def log_tilt(self, x: np.ndarray) -> np.ndarray:
        return self.target.batch(x)[1]

    def value_and_grad(self, beta: float, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.target.value_and_grad(x, temperature=beta)


class FromProposal:
    """For a prior that cannot be drawn from: the start is q, and the tilt is the joint over q."""

    def __init__(self, model: Model, proposal: AdaptiveMixture) -> None:
        self._proposal = proposal
        self.target = target_of(model)

    def start(self, count: int, rng: np.random.Generator) -> Start:
        return Start(self._proposal.draw(count, rng))

    def log_tilt(self, x: np.ndarray) -> np.ndarray:
        return self.target.value(x) - self._proposal.log_density(x)

    def value_and_grad(self, beta: float, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (log_q, q_slope), (log_p, p_slope) = (
            density.value_and_grad(x) for density in (self._proposal, self.target)
        )
        return (1 - beta) * log_q + beta * log_p, (1 - beta) * q_slope + beta * p_slope
