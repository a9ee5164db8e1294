"""Judge a run of ABC: whether its tolerance still shapes the answer, and whether the model fits.

Under the weights exp(-u), with u = d² / 2ε², the mean of any f(θ) changes with log ε² at the rate
Cov(f, u). A small tolerance adds to a posterior's mean and variance in proportion to ε², so that
rate is what they would lose if ε went to zero.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unibayes.algorithms.abc import tolerance
from unibayes.algorithms.abc.particles import Particles
from unibayes.engine.requests import ABC
from unibayes.numerics.weights import normalized
from unibayes.results import Problem

_MOST_SHARE_OF_VARIANCE = 0.4
_MOST_SHIFT = 0.5
_MOST_OVER_NOISE = 3.0
_MOST_MISFIT = 4.0
_LEAST_WORTH = 400
_ERRORS = 2.5


@dataclass(frozen=True)
class Population:
    """Weighted particles at one tolerance."""

    particles: Particles
    gaps: np.ndarray
    log_weights: np.ndarray
    noise: np.ndarray
    scales: np.ndarray
    epsilon: float

    @property
    def distance(self) -> np.ndarray:
        return tolerance.distances(self.gaps, self.scales)

    def moments(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of each element of a latent."""
        weights = normalized(self.log_weights)
        elements = self.particles.values[name].reshape(len(weights), -1)[weights > 0]
        mean = weights[weights > 0] @ elements
        return mean, np.sqrt(weights[weights > 0] @ np.square(elements - mean))


def faults_of(found: Population, request: ABC, spent: int) -> Iterator[Problem]:
    name = next(iter(found.particles.values))
    if request.epsilon is not None and found.epsilon > request.epsilon:
        cause = (
            f"{spent:,} simulations reached a tolerance of {found.epsilon:.3g}, and not "
            f"{request.epsilon:.3g}"
        )
        yield Problem(name, cause, "Raise `epsilon` or `max_simulations`, or use fewer summaries")
    if (size := tolerance.worth(found.log_weights)) < 0.9 * min(request.draws, _LEAST_WORTH):
        cause = f"the weighted simulations are worth only {size:.0f} draws"
        yield Problem(name, cause, "Raise `max_simulations`, or narrow the priors")
    yield from faults_of_tolerance(found, request)


def faults_of_tolerance(found: Population, request: ABC) -> Iterator[Problem]:
    weights = normalized(found.log_weights)
    kept = weights > 0
    weights, gaps, name = weights[kept], found.gaps[kept], next(iter(found.particles.values))
    lower = "Give a smaller `epsilon`, or fewer and better summaries"
    # Beyond the noise and the tolerance, a gap is one that no setting of the latents closes.
    misfit = np.abs(weights @ gaps) / np.hypot(found.noise, found.epsilon * found.scales)
    if len(misfit) > 1 and (gaps < 0).any() and np.nanmax(misfit) > _MOST_MISFIT:
        cause = f"the simulations stay far from the data in summary {np.nanargmax(misfit)}"
        yield Problem(name, cause, "Check that the model and its priors can produce such data")
    if found.epsilon == 0:
        return
    if not found.noise.any():  # Then the tolerance is no approximation, but the model's only noise.
        if request.epsilon is None:
            cause = "the simulations have no noise, so the tolerance alone sets its spread"
            yield Problem(
                name,
                cause,
                "Give the sd of the measurement errors as `epsilon`, or simulate them",
            )
        return
    u = -tolerance.log_kernel(found.distance[kept], found.epsilon)
    u -= weights @ u
    noise, is_flagged = float((found.noise / found.scales).max()), False
    for name, value in found.particles.values.items():
        mean, sd = found.moments(name)
        z = (value.reshape(len(value), -1)[kept] - mean)[:, sd > 0] / sd[sd > 0]
        share, shift = _sure_rate(z**2 - 1, u, weights), _sure_rate(np.hstack([z, -z]), u, weights)
        if share > _MOST_SHARE_OF_VARIANCE:
            effect = f"makes up over {min(share, 0.9):.0%} of its variance"
        elif shift > _MOST_SHIFT:
            effect = f"moves its mean by over {shift:.1f} sd"
        # Many gaps make the rate hard to measure. But a tolerance above the noise is over half of
        # any variance that the data decide, so then the doubt counts against it.
        elif (
            found.epsilon > noise
            and _sure_rate(z**2 - 1, u, weights, -1.0) > _MOST_SHARE_OF_VARIANCE
        ):
            effect = "exceeds the simulations' noise, and may make up much of its variance"
        else:
            continue
        is_flagged = True
        yield Problem(name, f"the tolerance of {found.epsilon:.3g} {effect}", lower)
    # So wide a tolerance can give back the prior, which then changes with it no more.
    if not is_flagged and 0 < _MOST_OVER_NOISE * noise < found.epsilon:
        times = found.epsilon / noise
        cause = f"the tolerance of {found.epsilon:.3g} is {times:.0f} times the simulations' noise"
        yield Problem(next(iter(found.particles.values)), cause, lower)


def _sure_rate(f: np.ndarray, u: np.ndarray, weights: np.ndarray, margin: float = _ERRORS) -> float:
    """The largest Cov(f, u) among the columns of f, less `margin` standard errors."""
    products = f * u[:, None]
    rates = weights @ products
    errors = np.sqrt(np.square(weights) @ np.square(products - rates))
    return float(np.max(rates - margin * errors, initial=-math.inf))
