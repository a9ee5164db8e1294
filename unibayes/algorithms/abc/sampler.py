"""Approximate Bayesian computation, by rejection and by sequential Monte Carlo.

The target is prior(θ) E[exp(-d² / 2ε²)], where d is the distance from the data of a simulation
at θ. That is the exact posterior if the summaries were seen with normal errors of sd ε (Wilkinson
2013). Each generation of SMC-ABC (Beaumont et al. 2009; Del Moral, Doucet and Jasra 2012)

1. draws latents from a proposal, and simulates once at each,
2. rescales the summaries by their noise where the particles now are (after Prangle 2017),
3. lowers ε as far as it can while the particles keep an effective size, and
4. fits the next proposal to the particles.

Recent generations are pooled, with weights prior / mean proposal (Cornuet et al. 2012). Once ε
stops falling, the draws come from fresh simulations under a fixed proposal, scales and tolerance,
so that the adaptation cannot bias them. Rejection is the same with the prior as every proposal.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from unibayes.algorithms.abc import exchangeability as order
from unibayes.algorithms.abc import tolerance
from unibayes.algorithms.abc.diagnosis import Population, faults_of
from unibayes.algorithms.abc.distances import experiment_for
from unibayes.algorithms.abc.particles import Particles, Proposer
from unibayes.algorithms.abc.proposal_mixture import fit_mixture
from unibayes.algorithms.abc.simulations import Batches, Observed, why_not_simulated
from unibayes.algorithms.weighting.priors import why_prior_cannot_start
from unibayes.engine import ONE_BLAS_THREAD, Context, Draws
from unibayes.engine.requests import ABC
from unibayes.errors import InferenceError, UnsupportedError
from unibayes.language import Model
from unibayes.numerics.student_t import StudentMixture
from unibayes.numerics.weights import largest_power, log_mean, resample

_SHARE_OF_NOISE = 0.2
"""The default tolerance goes no lower: by then it widens a posterior by 2%."""
_LEAST_EFFICIENCY = 0.02
"""Nor does it go to where a simulation is worth less than this share of a draw."""
_MOST_NOISELESS_FALL = 1e-6
_SIMULATIONS_PER_DRAW = 1000
_SIMULATIONS_PER_PARTICLE = 5
_GENERATIONS_POOLED = 12
_MOST_GENERATIONS = 100
_PAIRS_FOR_NOISE = 50
_ELEMENTS_PER_ROUND = 2**22
_NEGLIGIBLE = 14.0


def why_no_abc(model: Model, request: ABC) -> str | None:
    """Why ABC cannot fit a model on any back end, or None if it can."""
    if reason := why_not_simulated(model):
        return reason
    reason = why_prior_cannot_start(model)
    return reason and f"it starts from draws of the prior, and {reason}"


@dataclass(frozen=True)
class _Generation:
    mixture: StudentMixture | None
    particles: Particles
    gaps: np.ndarray
    log_excesses: np.ndarray


class Approximation:
    """One run of ABC. `explore` finds where and how closely to look, and `sample` looks there."""

    def __init__(self, model: Model, request: ABC, context: Context) -> None:
        if context.init:
            raise UnsupportedError("ABC starts from draws of the prior, so it takes no `init`.")
        self._model, self._request, self._context = model, request, context
        self._proposer, self._batches = Proposer(model), Batches(context)
        (self._rng,) = context.generators(1)
        self._budget = request.max_simulations or _SIMULATIONS_PER_DRAW * max(request.draws, 1000)
        self._mixture: StudentMixture | None = None
        self._efficiency = 1.0
        self.tolerances: list[float] = []
        self.experiment, self.notes = experiment_for(model, request, self._has_order)

    def _has_order(self, observed: Observed) -> bool:
        with np.errstate(all="ignore"):
            values = self._proposer.draw(None, order.SETTINGS, self._rng).values
        return any(order.order_in(self._model, observed, values, self._batches))

    @property
    def spent(self) -> int:
        return self._batches.spent

    def explore(self, least_efficiency: float = _LEAST_EFFICIENCY) -> Population:
        """Lower the tolerance, until it is met or the next step would cost too much."""
        size = 100 + 20 * self._proposer.size
        pool: deque[_Generation] = deque(maxlen=_GENERATIONS_POOLED)
        found, times_met = None, 0
        with (
            ONE_BLAS_THREAD,
            np.errstate(all="ignore"),
            self._context.progress.task(f"{self._model.name}: abc pilot", _MOST_GENERATIONS),
        ):
            while len(self.tolerances) < _MOST_GENERATIONS:
                count = min(_SIMULATIONS_PER_PARTICLE * size, self._budget // 4)
                particles, gaps, log_weights = self._add_generation(pool, count)
                self._context.progress.advance(1)
                if not np.isfinite(gaps).all(1).any():
                    self.tolerances.append(math.inf)
                    if self.spent < min(self._budget // 2, count * _GENERATIONS_POOLED):
                        continue
                    break
                noise, scales = self._scales(found, particles, gaps)
                distance = tolerance.distances(gaps, scales)
                goal = self._goal(float((noise / scales).max()), float(distance.min()))
                epsilon = tolerance.least_tolerance(distance, log_weights, size, goal)
                log_weights = log_weights + tolerance.log_kernel(distance, epsilon)
                found = Population(particles, gaps, log_weights, noise, scales, epsilon)
                self.tolerances.append(epsilon)
                self._adapt(found, size, count * len(pool))
                # The noise was measured before this step, so meeting the goal once is not enough.
                times_met = times_met + 1 if epsilon <= goal else 0
                is_dear = self._efficiency < least_efficiency and len(self.tolerances) > 2
                if times_met == 2 or is_dear or self._is_stuck() or 2 * self.spent > self._budget:
                    break
        if found is None:
            raise InferenceError(
                f"ABC failed on {self._model.name!r}: none of the first draws from the prior has "
                "valid parameters, finite factors and finite summaries. Narrow the priors."
            )
        return found

    def _goal(self, noise: float, nearest: float) -> float:
        """The tolerance to stop at. Without noise it could fall for ever, but for exact matches."""
        if self._request.epsilon is not None:
            return self._request.epsilon
        if noise or not nearest:
            return _SHARE_OF_NOISE * noise
        first = next(filter(math.isfinite, self.tolerances), 0.0)
        return max(_SHARE_OF_NOISE * nearest, _MOST_NOISELESS_FALL * first)

    def _add_generation(
        self, pool: deque[_Generation], count: int
    ) -> tuple[Particles, np.ndarray, np.ndarray]:
        """All the pool's particles, their gaps, and their log weights before the kernel."""
        new = self._proposer.draw(self._mixture, count, self._rng)
        gaps = self._batches.run(self.experiment, new.values)
        if len(pool) == pool.maxlen:
            pool.popleft()
        # A row for each proposal in the pool, so that the oldest can be dropped.
        for i, old in enumerate(pool):
            rows = [old.log_excesses[-len(pool) :], old.particles.log_excess(self._mixture)]
            pool[i] = replace(old, log_excesses=np.vstack(rows))
        mixtures = [*(old.mixture for old in pool), self._mixture]
        pool.append(
            _Generation(self._mixture, new, gaps, np.array([*map(new.log_excess, mixtures)]))
        )
        particles = Particles.joined([one.particles for one in pool])
        excess = np.exp(np.minimum(np.hstack([one.log_excesses for one in pool]), 700))
        log_weights = particles.log_factor - np.log(excess.mean(0))
        return particles, np.concatenate([one.gaps for one in pool]), log_weights

    def _scales(
        self, last: Population | None, particles: Particles, gaps: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The noise of each gap among the last particles, and what that makes its scale."""
        if last is None:
            rows = np.resize(np.flatnonzero(np.isfinite(gaps).all(1)), _PAIRS_FOR_NOISE)
        else:
            particles = last.particles
            rows = resample(last.log_weights, _PAIRS_FOR_NOISE, self._rng)
        twice = self._batches.run(self.experiment, particles[np.tile(rows, 2)].values)
        noise = tolerance.noise_of(*np.split(twice, 2))
        if last is not None:  # Where the noise has hardly changed, both estimates count.
            is_alike = (noise < 1.5 * last.noise) & (last.noise < 1.5 * noise)
            noise = np.where(is_alike, (noise + 2 * last.noise) / 3, noise)
        return noise, tolerance.scales_of(noise, twice)

    def _adapt(self, found: Population, size: int, count: int) -> None:
        """Fit the next proposal, and foresee what a simulation from it will be worth."""
        particles, log_weights = found.particles, found.log_weights
        is_inside = np.isfinite(particles.log_prior) & np.isfinite(log_weights)
        if self._request.algorithm == "smc" and self._proposer.size and is_inside.sum() > 2:
            inside = log_weights[is_inside]
            power = largest_power(inside, size / 2, 1.0)  # Factors can make them uneven.
            self._mixture = fit_mixture(
                particles.x[is_inside], power * inside, self._proposer.least_sd, self._rng
            )
        # E[w]² / E[w²] under the new proposal, by importance sampling from the pool.
        log_kernel = tolerance.log_kernel(found.distance, found.epsilon)
        log_next = particles.log_factor + log_kernel - particles.log_excess(self._mixture)
        log_ratio = 2 * log_mean(log_weights) - log_mean(log_weights + log_next)
        self._efficiency = math.exp(min(log_ratio, 0)) * len(particles) / count

    def _is_stuck(self) -> bool:
        """Whether a whole pool of generations has failed to lower the tolerance."""
        earlier = self.tolerances[:-_GENERATIONS_POOLED]
        return bool(earlier) and not self.tolerances[-1] < 0.9 * earlier[-1]

    def sample(self, pilot: Population) -> Population:
        """Simulate until the weighted particles are worth the draws, or the budget is spent."""
        size, given = self._request.draws, self._request.epsilon
        goal = pilot.epsilon if given is None else given
        most = max(_ELEMENTS_PER_ROUND // (pilot.gaps.shape[1] + _elements_of(self._model)), 1)
        particles, gaps, log_weights = pilot.particles[np.arange(0)], pilot.gaps[:0], np.zeros(0)
        proposed, reached, left = 0, 0.0, self._budget - self.spent
        with (
            ONE_BLAS_THREAD,
            np.errstate(all="ignore"),
            self._context.progress.task(f"{self._model.name}: abc", size),
        ):
            while reached < size and proposed < left:
                rate = reached / proposed if reached > 10 else self._efficiency
                wanted = max(1.02 * (size - reached) / max(rate, 1e-9), 0.05 * proposed, 50)
                count = int(min(wanted, max(proposed, 2 * size), most, left - proposed))
                new = self._proposer.draw(self._mixture, count, self._rng)
                proposed += count
                particles = Particles.joined([particles, new])
                gaps = np.concatenate([gaps, self._batches.run(self.experiment, new.values)])
                log_weights = np.append(log_weights, new.log_factor - new.log_excess(self._mixture))

                distance = tolerance.distances(gaps, pilot.scales)
                before = min(int(reached), size)
                reached = self._draws_in(log_weights + tolerance.log_kernel(distance, goal))
                self._context.progress.advance(min(int(reached), size) - before)
                # What is too far to count at the tolerance so far will never count.
                epsilon = tolerance.least_tolerance(distance, log_weights, size, goal)
                final = log_weights + tolerance.log_kernel(distance, epsilon)
                if tolerance.worth(final) >= size:
                    counts = final > final.max() - _NEGLIGIBLE
                    particles, gaps = particles[counts], gaps[counts]
                    log_weights, final = log_weights[counts], final[counts]
        if not np.isfinite(final).any():
            return pilot
        self.tolerances.append(epsilon)
        return replace(pilot, particles=particles, gaps=gaps, log_weights=final, epsilon=epsilon)

    def _draws_in(self, log_weights: np.ndarray) -> float:
        """How many draws the weights are worth. Rejection keeps no particle twice."""
        if self._request.algorithm == "smc" or not np.isfinite(log_weights).any():
            return tolerance.worth(log_weights)
        return float(np.exp(log_weights - log_weights.max()).sum())

    def as_draws(self, found: Population) -> Draws:
        rows = resample(found.log_weights, self._request.draws, self._rng)
        with np.errstate(all="ignore"):
            return Draws(
                {name: value[None] for name, value in found.particles[rows].values.items()},
                stats={"distance": found.distance[rows][None]},
                attrs={
                    "epsilon": found.epsilon,
                    "simulations": self.spent,
                    "ess": tolerance.worth(found.log_weights),
                    "summary_scales": found.scales,
                    "tolerances": self.tolerances,
                },
                notes=self.notes,
                problems=list(faults_of(found, self._request, self.spent)),
            )


def _elements_of(model: Model) -> int:
    return sum(latent.value.size for latent in model.latents)
