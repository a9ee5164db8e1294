"""Refuse a user's proposal that cannot get everywhere in the posterior.

The probes are states that the default random walk has found. Each must have a density from some
state. And since a proposal that keeps a sign or a parity passes that test, a route to each is
then sought, in steps that the proposal could make.
"""

import contextlib
from typing import Any

import numpy as np

from unibayes.engine import Draws
from unibayes.errors import ModelError
from unibayes.language import Model
from unibayes.passes.rewrite import Values

_PROBES = 500
_FARTHEST_BELOW = 5.0
_MOST_UNREACHED = 0.01
_MOST_STEPS = 1000  # Steps so short that they need more will fail the diagnosis.
_PATIENCE, _DRAWS_TRIED = 30, 8
_SHARES_OF_THE_WAY = 0.5 ** np.arange(20)
# A function may fail at a state that it could never have proposed.
_FAILURES = (ValueError, ArithmeticError, LookupError)


@np.errstate(all="ignore")
def require_reach(model: Model, proposal: Any, names: list[str], pilot: Draws) -> None:
    lp = pilot.stats["lp"]
    # A chain that is still on its way says nothing of the posterior.
    has_arrived = lp.mean(1) >= lp.mean(1).max() - _FARTHEST_BELOW * np.sqrt(1 + lp.var(1).min())
    rows = np.linspace(0, lp[has_arrived].size - 1, _PROBES).astype(int)
    probes = {k: np.concatenate(x[has_arrived])[rows] for k, x in pilot.values.items()}
    _require_density(model, proposal, names, probes)
    if callable(proposal):
        with contextlib.suppress(_CannotTellError):
            _Routes(proposal, names, probes).require_all()


def _require_density(model: Model, proposal: Any, names: list[str], probes: Values) -> None:
    unreached: dict[str, Any] = dict.fromkeys(names, True)
    for row in range(_PROBES if callable(proposal) else 1):
        with contextlib.suppress(*_FAILURES):
            now = {name: x[row].copy() for name, x in probes.items()}
            laws = proposal(now) if callable(proposal) else proposal
            for name in names:
                unreached[name] &= ~(laws[name].log_prob(probes[name]) > -np.inf)
        if not any(np.any(x) for x in unreached.values()):
            return
    for name, is_unreached in unreached.items():
        shares = np.mean(is_unreached, 0) if np.ndim(is_unreached) else np.zeros(())
        if shares.max() > _MOST_UNREACHED:
            element: Any = np.unravel_index(shares.argmax(), shares.shape)
            missed = probes[name][:, *element][is_unreached[:, *element]]
            raise ModelError(
                f"The proposal for {name!r} cannot reach about {shares.max():.0%} of its "
                f"posterior, such as the value {np.round(missed[len(missed) // 2], 4)}. Give one "
                f"that covers {model.latent(name).prior.support}, or bound the prior too."
            )


class _CannotTellError(Exception):
    """The search for routes has used up its steps, or the proposal has failed on the way."""


class _Routes:
    def __init__(self, proposal: Any, names: list[str], probes: Values) -> None:
        self._proposal, self._names, self._probes = proposal, names, probes
        self._is_reached = np.zeros(_PROBES, bool)
        self._steps, self._rng = 0, np.random.default_rng(0)

    def require_all(self) -> None:
        start, failures = 0, 0
        for goal in range(1, _PROBES):
            if self._is_reached[goal]:
                continue
            if (name := self._stuck_latent(start, goal)) is None:
                start = goal
            elif (failures := failures + 1) > _MOST_UNREACHED * _PROBES:
                here, there = (
                    np.array2string(self._probes[name][row], precision=4, threshold=6)
                    for row in (start, goal)
                )
                raise ModelError(
                    f"The proposal for {name!r} has no way from {here} to {there}, though both are "
                    "in the posterior, so a chain would keep to the part that it starts in. Give "
                    "one that can cross, or bound the prior to one part."
                )

    def _stuck_latent(self, start: int, goal: int) -> str | None:
        """Head for a probe until each element has been there, or none comes any nearer."""
        now = {name: self._probes[name][start] for name in self._names}
        least = {name: np.abs(x - self._probes[name][goal]) for name, x in now.items()}
        idle = 0
        while (stuck := next((name for name in now if least[name].any()), None)) is not None:
            if idle == _PATIENCE:
                break
            # The other latents move too, and the proposal may read them.
            laws = self._laws(now, int(self._rng.integers(_PROBES)) if idle % 2 else goal)
            idle += 1
            for name, x in now.items():
                there = self._probes[name][goal]
                now[name] = self._step(laws[name], x, there, least[name])
                if ((gap := np.abs(now[name] - there)) < least[name]).any():
                    least[name], idle = np.minimum(gap, least[name]), 0
        return stuck

    def _laws(self, now: Values, others: int) -> Any:
        """The proposal at a state. The probes that it gives a density need no route."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _CannotTellError
        state = {name: np.copy(now.get(name, x[others])) for name, x in self._probes.items()}
        try:
            laws = self._proposal(state)
            densities = [laws[name].log_prob(self._probes[name]) for name in self._names]
        except _FAILURES as error:
            raise _CannotTellError from error
        self._is_reached |= (
            np.column_stack([x.reshape(_PROBES, -1) for x in densities]) > -np.inf
        ).all(1)
        return laws

    def _step(self, law: Any, here: np.ndarray, there: np.ndarray, least: np.ndarray) -> np.ndarray:
        """For each element the possible move that ends nearest, or a random one if none gains."""
        if law.event_shape:
            return there
        ahead = there + np.multiply.outer(1 - _SHARES_OF_THE_WAY, here - there)
        drawn = law._draw(self._rng, (_DRAWS_TRIED, *here.shape))
        moves = np.concatenate([np.round(ahead) if law.support.is_discrete else ahead, drawn])
        gaps = np.where(law.log_prob(moves) > -np.inf, np.abs(moves - there), np.inf)
        best = np.take_along_axis(moves, gaps.argmin(0)[None], 0)[0]
        gains = (gaps.min(0) < least) | (best == there)
        return np.where(gains, best, drawn[0]).astype(here.dtype)
