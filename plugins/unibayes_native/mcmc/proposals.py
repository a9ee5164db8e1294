"""The user's own Metropolis-Hastings proposal. It is Python, so it is not compiled."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes.algorithms.weighting.proposals import bounds_of
from unibayes.density import Starts
from unibayes.engine import Context, Draws
from unibayes.engine.requests import Metropolis
from unibayes.errors import ModelError
from unibayes.language import Model
from unibayes_native.target import Target

Laws = Mapping[str, dist.Distribution]

_PROBES = 500
_FARTHEST_BELOW = 5.0
_MOST_UNREACHED = 0.01


def proposed_latents(model: Model, request: Metropolis, context: Context) -> list[str]:
    """The latents that the proposal covers, once it is seen to suit them."""
    laws: Any = request.proposal
    if laws is None:
        return []
    if callable(laws):
        start = Starts(model).draw(context.generators(1, stream=1), context.init)
        laws = laws({name: value[0] for name, value in start.items()})
    if not isinstance(laws, Mapping) or not all(
        isinstance(x, dist.Distribution) for x in laws.values()
    ):
        raise ModelError(f"A proposal is a dict of a distribution for each latent, not {laws!r}.")
    for name, law in laws.items():
        latent = model.latent(name)
        if law.support.is_discrete != latent.is_discrete:
            raise ModelError(f"The proposal for {name!r} must be discrete just if the latent is.")
        if not graph.fits(law.batch_shape + law.event_shape, latent.shape):
            raise ModelError(f"The proposal for {name!r} does not fit its shape, {latent.shape}.")
        if (
            bounds_of(law.support) is None
            and law.support != latent.prior.support
            and not latent.ordered
        ):
            raise ModelError(
                f"The proposal for {name!r} gives only {law.support}, and the latent is among "
                f"{latent.prior.support}. Give a proposal with the latent's support."
            )
    return list(laws)


def require_reach(model: Model, proposal: Any, names: list[str], pilot: Draws) -> None:
    """Refuse a proposal that cannot reach some of the posterior, as a random walk has found it.

    A value is in reach if the proposal gives it a density from any one of the walk's states.
    """
    lp = pilot.stats["lp"]
    # A chain that is still on its way says nothing of the posterior.
    has_arrived = lp.mean(1) >= lp.mean(1).max() - _FARTHEST_BELOW * np.sqrt(1 + lp.var(1).min())
    rows = np.linspace(0, lp[has_arrived].size - 1, _PROBES).astype(int)
    states = {k: np.concatenate(x[has_arrived])[rows] for k, x in pilot.values.items()}
    unreached: dict[str, Any] = dict.fromkeys(names, True)
    for row in range(_PROBES if callable(proposal) else 1):
        # A function may fail at a state that it could never have proposed.
        with (
            contextlib.suppress(ValueError, ArithmeticError, LookupError),
            np.errstate(all="ignore"),
        ):
            now = {name: x[row].copy() for name, x in states.items()}
            laws = proposal(now) if callable(proposal) else proposal
            for name in names:
                unreached[name] &= ~(laws[name].log_prob(states[name]) > -np.inf)
        if not any(np.any(x) for x in unreached.values()):
            return
    for name, is_unreached in unreached.items():
        shares = np.mean(is_unreached, 0) if np.ndim(is_unreached) else np.zeros(())
        if shares.max() > _MOST_UNREACHED:
            element = np.unravel_index(shares.argmax(), shares.shape)
            missed = states[name][:, *element][is_unreached[:, *element]]
            raise ModelError(
                f"The proposal for {name!r} cannot reach about {shares.max():.0%} of its "
                f"posterior, such as the value {np.round(missed[len(missed) // 2], 4)}. Give one "
                f"that covers {model.latent(name).prior.support}, or bound the prior too."
            )


class UserProposal:
    def __init__(self, target: Target, proposal: Any, names: list[str]) -> None:
        self._target, self._proposal = target, proposal
        self._latents = [target.model.latent(name) for name in names]

    def step(self, x: np.ndarray, rng: np.random.Generator) -> float:
        """Update a packed state in place, and give the chance that the move had."""
        forward, moved = self._laws(x), x.copy()
        for latent in self._latents:
            law = forward[latent.name]
            batch = latent.shape[: len(latent.shape) - len(law.event_shape)]
            moved[self._target.positions[latent.name]] = np.ravel(law._draw(rng, batch))
        before, after = self._target.value_program(np.stack([x, moved])).sum(-1)
        if not np.isfinite(after):
            return 0.0
        log_ratio = after - before + self._log_hastings(x, moved, forward)
        chance = float(np.exp(min(log_ratio, 0))) if not np.isnan(log_ratio) else 0.0
        if rng.random() < chance:
            x[:] = moved
        return chance

    def log_prob_of_staying(self, x: np.ndarray) -> float:
        return self._log_prob(self._laws(x), x)

    def _log_hastings(self, x: np.ndarray, moved: np.ndarray, forward: Laws) -> float:
        return self._log_prob(self._laws(moved), x) - self._log_prob(forward, moved)

    def _laws(self, x: np.ndarray) -> Laws:
        if not callable(self._proposal):
            return self._proposal
        laws = self._proposal(self._target.unpack(x.copy())[0])
        if set(laws) != {latent.name for latent in self._latents}:
            raise ModelError("A proposal must cover the same latents at every step.")
        return laws

    def _log_prob(self, laws: Laws, x: np.ndarray) -> float:
        return sum(
            float(
                np.sum(
                    laws[latent.name].log_prob(
                        x[self._target.positions[latent.name]].reshape(latent.shape)
                    )
                )
            )
            for latent in self._latents
        )
