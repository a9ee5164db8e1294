"""Lay sparse linear equations out as a state space, with as small a state as they allow.

The equations give each state element from noise and from elements that are no later. Parts that
share nothing, such as groups, are laid end to end in time, and a time with several observations
becomes as many steps. An element then has a place in the state vector from the step that makes it
to the last that needs it. So lags, and coefficients that all steps share, need no special rule.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.dist.series.kalman import StateSpace, times_vector
from unibayes.graph import Expr
from unibayes.passes.conjugacy.affine import Rows, require_room
from unibayes.passes.conjugacy.elements import NONE, Mismatch, fixed, folded

MOST_STATES = 128
_NEVER = 2**62


class Entries(NamedTuple):
    """A sparse matrix."""

    rows: np.ndarray
    columns: np.ndarray
    values: Expr

    @classmethod
    def of(cls, blocks: Sequence[Rows]) -> "Entries":
        """Blocks of rows, one below the other, without the entries that are known to be 0."""
        none = np.zeros(0, dtype=np.int64)
        rows, columns, values, start = [none], [none], [fixed(np.zeros(0))], 0
        for block in blocks:
            (coef,), index = folded(block.coef.ravel()), block.full_index.ravel()
            known = graph.known_value(coef)
            kept = np.flatnonzero((index != NONE) & (True if known is None else known != 0))
            rows.append(start + kept // block.width)
            columns.append(index[kept])
            values.append(gathered(coef, kept))
            start += len(block.coef)
        return cls(np.concatenate(rows), np.concatenate(columns), graph.concatenate(values, 0))

    def chosen(self, is_kept: np.ndarray) -> "Entries":
        kept = np.flatnonzero(is_kept)
        return Entries(self.rows[kept], self.columns[kept], gathered(self.values, kept))


class Linear(NamedTuple):
    """Rows that are affine in the elements: those of the states, and then those of the noise."""

    in_states: Entries
    in_noise: Entries
    offset: Expr


class StateLayout:
    """Where each element and each observation lies. `times` has one for each state element."""

    def __init__(self, times: np.ndarray, size: int, updates: Linear, residuals: Linear) -> None:
        self._updates, self._residuals, self._count = updates, residuals, len(times)
        (users, used), (readers, read) = _pattern(updates), _pattern(residuals)
        if (times[updates.in_states.columns] > times[updates.in_states.rows]).any():
            raise Mismatch("a step of one series uses a later step of another")
        rows = len(residuals.offset)
        groups = _components(size + rows, np.append(users, size + readers), np.append(used, read))
        self.groups = groups[size:]
        """Observations in different groups are independent."""

        seen_at = np.zeros(rows, dtype=np.int64)
        np.maximum.at(seen_at, residuals.in_states.rows, times[residuals.in_states.columns])
        span = times.max(initial=0) + 1
        made, self.steps, self.length = _in_sequence(
            groups[: len(times)] * span + times, self.groups * span + seen_at
        )

        self._first = first = np.append(made, np.full(size - len(times), _NEVER))
        np.minimum.at(first, np.append(used, read), np.append(made[users], self.steps[readers]))
        last = np.append(made, np.full(size - len(times), NONE))
        np.maximum.at(last, np.append(used, read), np.append(made[users] - 1, self.steps[readers]))
        self._lives = lives = np.maximum(last - first + 1, 0)

        changes = np.zeros(self.length + 1, dtype=np.int64)
        np.add.at(changes, first[lives > 0], 1)
        np.add.at(changes, last[lives > 0] + 1, -1)
        self.width = max(int(changes.cumsum().max()), 1)
        if self.width > MOST_STATES:
            raise Mismatch(
                f"its state would hold {self.width:,} numbers at once, and the limit is "
                f"{MOST_STATES}. Integrate out only the series, and not what its groups share"
            )
        self._noises = len(times) + np.flatnonzero(first[len(times) :] < _NEVER)
        self._columns = np.zeros(size, dtype=np.int64)
        self._columns[self._noises] = _ranks(first[self._noises])
        self._shocks = int(self._columns.max(initial=0)) + 1
        require_room(self.length * self.width * max(self.width, self._shocks))

        # One record for each step of each element's life.
        self._starts = np.cumsum(lives) - lives
        self._owners = np.repeat(np.arange(size), lives)
        self._when = np.arange(len(self._owners)) + (first - self._starts)[self._owners]
        self._slots = _ranks(self._when)

    def state_space(self, variance: Expr) -> tuple[StateSpace, Expr]:
        """The system, and what it observes at each step."""
        (in_states, in_noise, offset), first = self._updates, self._first
        length, width = self.length, self.width
        square, wide = (length, width, width), (length, width, self._shocks)

        def now(x: Entries) -> np.ndarray:
            return first[x.rows] == first[x.columns]

        patterns = np.zeros((2, width, width), dtype=bool)  # By lag.

        def coupling(x: Entries, lag: int) -> Expr:
            at = first[x.rows]
            places = self._place(x.rows, at) * width + self._slot(x.columns, at - lag)
            patterns[lag].flat[places % width**2] = True
            return placed(x.values, places, square)

        kept = np.flatnonzero(self._when > first[self._owners])
        places = (self._when[kept] * width + self._slots[kept]) * width + self._slots[kept - 1]
        transition = placed(fixed(np.ones(len(kept))), places, square)
        patterns[1].flat[places % width**2] = True
        for x in (in_states, in_noise):
            transition = transition + coupling(x.chosen(~now(x)), 1)

        fresh, stored = in_noise.chosen(now(in_noise)), self._noises[self._lives[self._noises] > 0]
        holders, noises = np.append(fresh.rows, stored), np.append(fresh.columns, stored)
        factor = placed(
            graph.concatenate([fresh.values, fixed(np.ones(len(stored)))], 0),
            self._place(holders, first[holders]) * self._shocks + self._columns[noises],
            wide,
        )
        push = placed(offset, self._state_places(), (length, width))

        # One series may use the same step of another. Such uses form no circle, so this ends.
        same = in_states.chosen(now(in_states))
        within, alone = coupling(same, 0), (transition, push, factor)
        pending = np.ones(len(same.rows), dtype=bool)
        while pending.any():
            transition = alone[0] + within @ transition
            push = alone[1] + times_vector(within, push)
            factor = alone[2] + within @ factor
            patterns[1] |= patterns[0] @ patterns[1]
            pending = np.isin(same.columns, same.rows[pending])

        if length > 1:  # Nothing comes before the first step, so it may as well look like the next.
            transition = graph.concatenate([transition[1:2], transition[1:]], 0)
        loadings = [
            placed(-x.values, self._place(x.columns, self.steps[x.rows]), (length, width))
            for x in self._residuals[:2]
        ]
        is_seen = np.bincount(self.steps, minlength=length)
        variance = placed(variance, self.steps, (length,)) + (1 - is_seen)
        parts = folded(
            transition, push, factor, loadings[0] + loadings[1], variance, fixed(is_seen)
        )
        return StateSpace._make([*parts, patterns[1]]), placed(
            self._residuals.offset, self.steps, (length,)
        )

    def noise_by_step(self, noise: Expr) -> Expr:
        """The flat noise, laid out as the state space takes it."""
        values = gathered(noise, self._noises - self._count)
        return placed(values, self._noise_places(), (self.length, self._shocks))

    def flat_noise(self, by_step: Expr, size: int) -> Expr:
        """The reverse, with 0 for noise that nothing uses."""
        values = gathered(by_step.ravel(), self._noise_places())
        return placed(values, self._noises - self._count, (size,))

    def flat_states(self, by_step: Expr) -> Expr:
        return gathered(by_step.ravel(), self._state_places())

    def _state_places(self) -> np.ndarray:
        return self._place(np.arange(self._count), self._first[: self._count])

    def _noise_places(self) -> np.ndarray:
        return self._first[self._noises] * self._shocks + self._columns[self._noises]

    def _slot(self, elements: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return self._slots[self._starts[elements] + steps - self._first[elements]]

    def _place(self, elements: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return steps * self.width + self._slot(elements, steps)


def gathered(x: Expr, positions: np.ndarray) -> Expr:
    if not len(positions):
        return fixed(np.zeros((0, *x.shape[1:])))
    return x if np.array_equal(positions, np.arange(len(x))) else graph.take(x, fixed(positions))


def placed(values: Expr, places: np.ndarray, shape: graph.Shape) -> Expr:
    """An array of zeros, with `values` added at these flat positions."""
    size = int(np.prod(shape))
    if not len(places):
        return graph.broadcast(fixed(0.0), shape)
    if not np.array_equal(places, np.arange(size)):
        values = graph.scatter(values, fixed(places), size)
    return values.reshape(shape)


def _pattern(x: Linear) -> np.ndarray:
    return np.hstack(
        [[x.in_states.rows, x.in_states.columns], [x.in_noise.rows, x.in_noise.columns]]
    )


def _components(size: int, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(i)), (i, j)), shape=(size, size))
    return csgraph.connected_components(links, directed=False)[1].astype(np.int64)


def _in_sequence(made: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """A step for each state and each observation, from keys in order; and the number of steps."""
    keys, codes = np.unique(np.append(made, seen), return_inverse=True)
    of_states, of_rows = codes[: len(made)], codes[len(made) :]
    steps = np.maximum(np.bincount(of_rows, minlength=len(keys)), 1)
    starts = np.cumsum(steps) - steps
    return starts[of_states], starts[of_rows] + _ranks(of_rows), int(steps.sum())


def _ranks(keys: np.ndarray) -> np.ndarray:
    """How many earlier elements have the same key."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), dtype=np.int64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return ranks
