"""Metropolis-Hastings (Metropolis et al. 1953; Hastings 1970).

A move from x to x' is accepted with probability min(1, f(x') q(x | x') / (f(x) q(x' | x))). The
default q is a normal random walk in unconstrained space. During the warm-up only, it learns its
covariance from the draws (Haario, Saksman and Tamminen 2001), and its size from its acceptance.
"""

import dataclasses
import math

import numpy as np

from unibayes.engine import Context, Draws
from unibayes.engine.requests import Metropolis
from unibayes.language import Model
from unibayes_native.loops.entry import entry
from unibayes_native.mcmc.chain import Chain
from unibayes_native.mcmc.discrete_steps import (
    ELEMENT_ACCEPTANCE,
    Density,
    Jumps,
    chance_of,
    jump_each,
    log_density,
    try_element,
)
from unibayes_native.mcmc.driver import sample
from unibayes_native.mcmc.proposals import UserProposal, proposed_latents
from unibayes_native.mcmc.reach import require_reach
from unibayes_native.mcmc.windows import SHARE_OF_HISTORY, metric_updates
from unibayes_native.target import Target

_LARGEST_DENSE = 100
_MOST_SWEEPS = 100
_PILOT = Metropolis(tune=2000, draws=2000)


def run(model: Model, request: Metropolis, context: Context) -> Draws:
    proposed = proposed_latents(model, request, context)
    if proposed:
        here = Context(context.seed, context.cores, context.init, cancelled=context.cancelled)
        require_reach(model, request.proposal, proposed, _sample(model, _PILOT, here, []))
    draws = _sample(model, request, context, proposed)
    steps = {x.name: "proposal" if x.name in proposed else "random walk" for x in model.latents}
    return dataclasses.replace(draws, attrs={**draws.attrs, "steps": steps})


def _sample(model: Model, request: Metropolis, context: Context, proposed: list[str]) -> Draws:
    free = [x.name for x in model.latents if not x.is_discrete and x.name not in proposed]
    return sample(MetropolisChain, model, request, context, free, proposed)


@entry
def _find_scales(
    density: Density, x: np.ndarray, factor: np.ndarray, rng: np.random.Generator, sweeps: int
) -> int:
    """Move one coordinate at a time, and tune each one's scale in `factor` by its own acceptance.

    A joint step is as short as the narrowest coordinate needs, so the widest would barely spread.
    """
    lp = log_density(density, x)
    for sweep in range(sweeps):
        gain = 2.0 if sweep < 0.6 * sweeps else 0.3
        for i in range(len(factor)):
            value = x[i] + 2.38 * factor[i, 0] * rng.standard_normal()
            lp, chance = try_element(density, x, lp, i, value, rng)
            factor[i, 0] *= math.exp(gain * (chance - ELEMENT_ACCEPTANCE))
    return sweeps


@entry
def _walk(
    density: Density,
    x: np.ndarray,
    factor: np.ndarray,
    log_size: np.ndarray,
    jumps: Jumps,
    rng: np.random.Generator,
    gains: np.ndarray,
    work: np.ndarray,
    states: np.ndarray,
    stats: np.ndarray,
) -> int:
    """Fill the rows of `states`. `factor` is lower triangular, or one column if it is diagonal."""
    size, noise, old = len(factor), work[0], work[1]
    lp = log_density(density, x)
    for row in range(len(states)):
        chance = 1.0
        if size:
            length = math.exp(log_size[0])
            for i in range(size):
                old[i], noise[i] = x[i], length * rng.standard_normal()
                if factor.shape[1] == 1:
                    x[i] += factor[i, 0] * noise[i]
                else:
                    for j in range(i + 1):
                        x[i] += factor[i, j] * noise[j]
            proposed = log_density(density, x)
            chance = chance_of(proposed - lp)
            if rng.random() < chance:
                lp = proposed
            else:
                for i in range(size):
                    x[i] = old[i]
            # The best rate is 0.44 in one dimension, and 0.234 in many.
            log_size[0] += gains[row] * (chance - 0.234 - 0.206 / size)
        lp = jump_each(density, x, lp, jumps, rng, gains[row])
        for i in range(states.shape[1]):
            states[row, i] = x[i]
        stats[row, 0], stats[row, 1] = lp, chance
    return len(states)


class MetropolisChain(Chain):
    def __init__(
        self,
        target: Target,
        request: Metropolis,
        start: np.ndarray,
        rng: np.random.Generator,
        proposed: list[str],
    ) -> None:
        super().__init__(request.tune, request.draws, rng)
        self._target, self._x = target, start.copy()
        self._density = Density.of(target)
        self._jumps = Jumps.of(
            target, [x.name for x in target.space.fixed if x.name not in proposed]
        )
        self._proposal = UserProposal(target, request.proposal, proposed) if proposed else None
        self._factor = np.ones((target.size, 1))
        self._log_size = np.log([2.38 / math.sqrt(max(target.size, 1))])
        self._updates = metric_updates(request.tune) if target.size else []
        self._states = np.empty((self.total, len(start) - 1))
        self._stats = np.empty((self.total, 2))

    @property
    def positions(self) -> np.ndarray:
        return self._states[self.tune : self.done]

    @property
    def stats(self) -> dict[str, np.ndarray]:
        lp, chance = self._stats[self.tune : self.done].T
        return (
            {"lp": lp, "acceptance_rate": chance}
            if self._target.size or self._proposal
            else {"lp": lp}
        )

    def advance(self, nanoseconds: float) -> None:
        size = self._target.size
        if not self.done and size <= _LARGEST_DENSE:
            sweeps = min(self.tune // 10, _MOST_SWEEPS)
            _find_scales(self._density, self._x, self._factor, self._rng, sweeps)
        cost = (self._target.value_program.work + 30) * (
            1 + len(self._jumps.elements)
        ) + size * min(size, _LARGEST_DENSE)
        stop = min(self.total, self.done + 1 + int(nanoseconds / (3e5 if self._proposal else cost)))
        while self.done < stop:
            since = max((end for end in self._updates if end <= self.done), default=0)
            end = next(end for end in (*self._updates, self.total) if end > self.done)
            rows = np.arange(self.done, self.done + 1 if self._proposal else min(end, stop))
            gains = np.where(rows < self.tune, 2 / np.sqrt(2 + rows - since), 0)
            chance = self._proposal.step(self._x, self._rng) if self._proposal else None
            part, work = slice(rows[0], rows[-1] + 1), np.empty((2, size))
            tuning = self._factor, self._log_size, self._jumps
            self.done += _walk(
                self._density,
                self._x,
                *tuning,
                self._rng,
                gains,
                work,
                self._states[part],
                self._stats[part],
            )
            if chance is not None:
                self._stats[part, 1] = chance
            if self.done in self._updates:
                self._learn_covariance()

    def signature(self) -> np.ndarray:
        return np.array([self._proposal.log_prob_of_staying(self._x)] if self._proposal else [])

    def _rows(self, since: int, done: int) -> dict[str, np.ndarray]:
        return {"stats": self._stats[since:done], "positions": self._states[since:done]}

    def _state(self) -> dict[str, np.ndarray]:
        sizes = {"log_size": self._log_size, "log_widths": self._jumps.log_widths}
        return {"x": self._x, "factor": self._factor} | sizes

    def _set_state(self, state: dict[str, np.ndarray]) -> None:
        self._factor = state["factor"]
        super()._set_state(state)

    def _learn_covariance(self) -> None:
        """Shrink the draws' covariance towards the proposal's own, by how few moves were made."""
        size = self._target.size
        x = self._states[int((1 - SHARE_OF_HISTORY) * self.done) : self.done, :size]
        x, moves = x - x.mean(0), np.count_nonzero(np.diff(x[:, 0]))
        best = 2.38 / math.sqrt(size)
        old = self._factor * math.exp(self._log_size[0]) / best
        weight = moves / (moves + 2 + size)
        if size > _LARGEST_DENSE:
            self._factor = np.sqrt(weight * x.var(0)[:, None] + (1 - weight) * old**2)
        else:
            before = np.diag(old[:, 0] ** 2) if old.shape[1] == 1 else old @ old.T
            covariance = weight * x.T @ x / len(x) + (1 - weight) * before
            self._factor = np.linalg.cholesky(covariance + 1e-12 * np.diag(np.diag(covariance)))
        self._log_size[0] = math.log(best)
