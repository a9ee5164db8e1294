"""The user's own Metropolis-Hastings proposal. It is Python, so it is not compiled."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes.algorithms.weighting.proposals import bounds_of
from unibayes.density import Starts
from unibayes.engine import Context
from unibayes.engine.requests import Metropolis
from unibayes.errors import ModelError
from unibayes.language import Model
from unibayes_native.target import Target

Laws = Mapping[str, dist.Distribution]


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
