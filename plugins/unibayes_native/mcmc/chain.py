"""What the driver asks of a Markov chain, and how one is put away and taken up again."""

import json

import numpy as np

from unibayes.engine import Snapshot

_MOST_VISITED = 500


class Chain:
    """A subclass samples, and names the arrays that it keeps. Checkpoints store those names."""

    def __init__(self, tune: int, draws: int, rng: np.random.Generator) -> None:
        self.tune, self.done, self.total = tune, 0, tune + draws
        self._rng = rng

    @property
    def positions(self) -> np.ndarray:
        """The draws kept so far, packed as the target takes them, without the temperature."""
        raise NotImplementedError

    @property
    def stats(self) -> dict[str, np.ndarray]:
        """Their statistics. `lp` is the target's log density, with the Jacobian."""
        raise NotImplementedError

    def advance(self, nanoseconds: float) -> None:
        """Do about this much work, and at least one iteration."""
        raise NotImplementedError

    def signature(self) -> np.ndarray:
        """Numbers, taken at the start, that tell these settings from others of the same names."""
        return np.empty(0)

    def visited(self) -> tuple[np.ndarray, np.ndarray]:
        """Some of the positions so far, and the log density that was found at each."""
        some = slice(None, None, -1 - len(self.positions) // _MOST_VISITED)
        return self.positions[some], self.stats["lp"][some]

    def snapshot(self, since: int) -> Snapshot:
        state = {name: np.copy(value) for name, value in self._state().items()}
        state["generator"] = np.array(json.dumps(self._rng.bit_generator.state))
        return Snapshot(since, self.done, state, self._rows(since, self.done))

    def restore(self, snapshot: Snapshot) -> None:
        """Take up a snapshot, after those before it. Rows past this chain's end are left out."""
        self.done = min(snapshot.done, self.total)
        for name, rows in self._rows(snapshot.since, self.done).items():
            rows[:] = snapshot.rows[name][: len(rows)]
        self._rng.bit_generator.state = json.loads(snapshot.state["generator"].item())
        fresh = self._state()  # What an earlier format lacks stays as it begins.
        self._set_state({name: np.copy(snapshot.state.get(name, x)) for name, x in fresh.items()})

    def _rows(self, since: int, done: int) -> dict[str, np.ndarray]:
        """Views of what is recorded in these iterations."""
        raise NotImplementedError

    def _state(self) -> dict[str, np.ndarray]:
        """All else that lasts from one iteration to the next."""
        raise NotImplementedError

    def _set_state(self, state: dict[str, np.ndarray]) -> None:
        """Write into the arrays of `_state`. A subclass rebinds those that change their shape."""
        for name, array in self._state().items():
            array[...] = state[name]
