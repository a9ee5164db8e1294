"""Keep chains in a checkpoint, and take them up again."""

import time
from collections.abc import Sequence

import numpy as np

from unibayes.engine import Checkpoint
from unibayes.numerics.convergence import ess, split
from unibayes_native.mcmc.chain import Chain
from unibayes_native.target import Target

_SECONDS_BETWEEN_UPDATES = 2.0
_MOST_SHARE_OF_TIME = 0.1
_TOLERANCE = 1e-9
_SLACK_IN_LOG_DENSITY = 1e-4
_FRESH_DRAWS, _FEWEST_COMPARED = 1000, 50
_MOST_SURPRISE = 20.0  # In bits.
_SLICE_NANOSECONDS = 2e7
_OTHER_MODEL = "the model's density, or the proposal's, is not what it was"


def stored_starts(checkpoint: Checkpoint | None, fresh: np.ndarray) -> np.ndarray:
    """Where the chains started, if they have."""
    if checkpoint is None or checkpoint.origin is None:
        return fresh
    if checkpoint.origin["starts"].shape != fresh.shape:
        raise checkpoint.refusal(_OTHER_MODEL)
    return checkpoint.origin["starts"]


class Keeper:
    """Begins a checkpoint or restores the chains from it, and then keeps it up to date."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        seed: int,
        target: Target,
        starts: np.ndarray,
        chains: Sequence[Chain],
    ) -> None:
        self._checkpoint, self._chains = checkpoint, chains
        signature = _signature(target, starts, chains)
        if checkpoint.origin is None:
            checkpoint.begin(seed, {"starts": starts, "signature": signature})
        elif not _is_same(signature, checkpoint.origin["signature"]):
            raise checkpoint.refusal(_OTHER_MODEL)
        fresh = [] if checkpoint.knows_the_model else list(map(_trial_run, chains))
        for i, chain in enumerate(chains):
            for snapshot in checkpoint.snapshots(i):
                chain.restore(snapshot)
            if not _has_density(target, *chain.visited()):
                raise checkpoint.refusal(_OTHER_MODEL)
        if _goes_further(fresh, [chain.positions for chain in chains]):
            raise checkpoint.refusal("this model's chains go where the stored ones never did")
        self._saved = [chain.done for chain in chains]
        self._due = [time.monotonic() + _SECONDS_BETWEEN_UPDATES] * len(chains)

    def save_if_due(self, i: int) -> None:
        chain = self._chains[i]
        if chain.done == chain.total or time.monotonic() > self._due[i]:
            self.save(i)

    def save(self, i: int) -> None:
        """Call it only while chain i stands still."""
        chain, began = self._chains[i], time.monotonic()
        if chain.done > self._saved[i] and self._checkpoint.save(i, chain.snapshot(self._saved[i])):
            self._saved[i] = chain.done
        spent = time.monotonic() - began
        self._due[i] = began + max(_SECONDS_BETWEEN_UPDATES, spent / _MOST_SHARE_OF_TIME)


def _trial_run(chain: Chain) -> np.ndarray:
    """The first draws of a chain that has not begun, which is then put back as it was."""
    beginning = chain.snapshot(0)
    while chain.done < min(chain.total, chain.tune + _FRESH_DRAWS):
        chain.advance(_SLICE_NANOSECONDS)
    positions = chain.positions[:_FRESH_DRAWS].copy()
    chain.restore(beginning)
    return positions


@np.errstate(all="ignore")
def _goes_further(fresh: list[np.ndarray], stored: list[np.ndarray]) -> bool:
    """Whether more fresh draws lie past the range of the stored ones than chance explains.

    The density is the same wherever the stored chains have been, so a change can only be there.
    """
    length = min(map(len, stored))
    if not fresh or min(length, len(fresh[0])) < _FEWEST_COMPARED:
        return False
    new, old = (np.moveaxis(np.stack([x[:length] for x in c]), -1, 0) for c in (fresh, stored))
    low, high = old.min((1, 2), keepdims=True), old.max((1, 2), keepdims=True)
    shares = ((new < low) | (new > high)).mean((1, 2))
    # Antithetic chains have more effective draws for a mean than for a tail.
    tails = [np.abs(x - np.median(x, (1, 2), keepdims=True)) for x in (old, new)]
    sizes = np.fmin.reduce([ess(split(x)) for x in (old, new, *tails)])
    # Of two like samples, the chance that k of one lie past all of the other is about 2 ** -k.
    return bool((shares * sizes > _MOST_SURPRISE + np.log2(len(shares))).any())


def _signature(target: Target, starts: np.ndarray, chains: Sequence[Chain]) -> np.ndarray:
    """The density, its gradient and the latents at each start. A hash would not last."""
    values, _ = target.unpack(starts)
    latents = [values[x.name].reshape(len(starts), -1) for x in target.model.latents]
    return np.hstack([target.gradient_program(starts), *latents, [c.signature() for c in chains]])


def _is_same(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Up to rounding, which differs between processors."""
    slack = _TOLERANCE * np.abs(np.nan_to_num(ours[:, 1:], posinf=0, neginf=0)).max(initial=0)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, _TOLERANCE, slack, True)


def _has_density(target: Target, positions: np.ndarray, stored: np.ndarray) -> bool:
    """Whether the target has this log density here. Starts alone can be far from the posterior."""
    if not len(positions):
        return True
    points = np.column_stack([positions, np.ones(len(positions))])

    def matches(lp: np.ndarray) -> bool:
        return np.allclose(lp, stored, _TOLERANCE, _SLACK_IN_LOG_DENSITY, True)

    # The chain used one of the two programs, and they round differently where large terms cancel.
    return matches(target.gradient_program(points)[:, 0]) or matches(
        target.value_program(points).sum(-1)
    )
