"""Emit a scan that is cut into stretches, one to a lane. Each needs the end of the one before it.

A linear step tells that ahead: a first pass finds how each stretch maps its start to its end.
Otherwise all start from a guess, and run again from where their neighbours ended, until the carries
are those of the pass before, to rounding. Each pass makes one more lane right, so a recursion that
never forgets its start takes as many turns as a plain loop.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from unibayes.graph import Expr
from unibayes_native.compiler.codegen.ir import INT, Slot, Value
from unibayes_native.compiler.codegen.scalar_scans import (
    ScalarScan,
    Values,
    each,
    get,
    is_close,
    put,
)
from unibayes_native.compiler.scans import LANES, linear_part

_TURNS_PER_LEG = 16
_ULPS_TO_JOIN = 64
_MOST_GROWTH = 1000  # Of a carry along a stretch. Its rounding errors grow as much.
_FORGOTTEN = 1e-100  # A smaller slope counts as 0, since denormals are a hundred times as slow.


class ScanInLanes(ScalarScan):
    width = LANES

    def _run(self) -> Values:
        code, count = self._code, len(self._carries)
        self._turns = self._memory.size(turns := -(-self._loop.length // LANES))
        self._lanes = code.vector([code.constant(i, INT) for i in range(LANES)])
        ranks = LANES - 1 - self._lanes if self._loop.reverse else self._lanes
        passes, start, needed = (Slot(code.constant(n, INT)) for n in (0, 0, LANES))
        if slopes := linear_part(self._loop):
            needed.set(self._find_starts(slopes).choose(1, needed.get()))
        history = self._memory.scratch((turns // _TURNS_PER_LEG + 1, count, LANES))
        ends = [Slot(x) for x in self._firsts]
        with code.loop_while(lambda: passes.get() < needed.get()):
            is_open = ranks >= passes.get().splat(LANES)
            record = self._memory.row(history, start.get() / _TURNS_PER_LEG)
            is_same = self._compare_and_record(self._memory.pointer(record))
            needed.set(((is_same | ~is_open).all() & (passes.get() > 0)).choose(0, needed.get()))
            with self._leg(start.get()) as (position, fresh):
                results = self._step(get(self._carries) + self._load(self._rows, position))
                before = get(self._carries) + self._load(self._stacks, position)
                self._keep([*map((fresh & is_open).choose, results, before)], position)
            start.set(start.get() + _TURNS_PER_LEG)
            with code.rarely(start.get() >= self._turns):
                put(ends, get(self._carries))
                self._hand_on(get(ends))
                put([passes, start], [passes.get() + 1, code.constant(0, INT)])
        return [x.shuffle([0 if self._loop.reverse else LANES - 1]) for x in get(ends)]

    def _compare_and_record(self, record: Value) -> Value:
        """In which lanes the carries are what the last pass recorded here."""
        are_same = []
        for i, carry in enumerate(get(self._carries)):
            are_same.append(is_close(carry, record.at(i * LANES).load(width=LANES), _ULPS_TO_JOIN))
            record.at(i * LANES).store(carry)
        return each(are_same)

    def _find_starts(self, slopes: list[Expr]) -> Value:
        """Set the carries to their values before each stretch, and say if they are accurate."""
        code, count = self._code, len(slopes)
        offset, *columns = (
            [Slot(self._filled(i == j)) for i in range(count)] for j in range(-1, count)
        )
        with code.loop(self._turns, _TURNS_PER_LEG) as start:
            with self._leg(start) as (position, fresh):
                rows = self._load(self._rows, position)
                for slots in (offset, *columns):
                    step = self._loop.updates if slots is offset else slopes
                    following = self._compute(step, get(slots) + rows)
                    put(slots, map(fresh.choose, following, get(slots)))
            for slots in columns:
                put(slots, [(abs(x) < _FORGOTTEN).choose(0.0, x) for x in get(slots)])
        with code.loop(code.constant(LANES, INT)):
            ends = get(offset)
            for slots, carry in zip(columns, get(self._carries), strict=True):
                ends = [end + x * carry for end, x in zip(ends, get(slots), strict=True)]
            self._hand_on(ends)
        is_tame = each(abs(slots[i].get()) < _MOST_GROWTH for i, slots in enumerate(columns))
        # What was dropped must not matter. This also fails for a NaN or an infinity.
        dropped = sum(map(abs, get(self._carries)), self._filled(0)) * (_FORGOTTEN / math.ulp(1))
        return (is_tame & each(dropped - abs(x) <= 0 for x in ends)).all()

    @contextmanager
    def _leg(self, start: Value) -> Iterator[tuple[Value, Value]]:
        """A few turns. As in `nests`, a last vector steps back, and only some lanes are fresh."""
        last = self._memory.size(self._loop.length - LANES)
        with self._code.loop((self._turns - start).intrinsic("smin", _TURNS_PER_LEG)) as count:
            turn = self._turns - 1 - (start + count) if self._loop.reverse else start + count
            position = (turn * LANES).intrinsic("smin", last)
            yield position, self._lanes >= (turn * LANES - position).splat(LANES)

    def _hand_on(self, ends: Values) -> None:
        """Start each stretch where the one before it ended."""
        for carry, first, end in zip(self._carries, self._firsts, ends, strict=True):
            lanes = [first.shuffle([0]), *end.lanes(), first.shuffle([0])]
            carry.set(self._code.vector(lanes[2:] if self._loop.reverse else lanes[:-2]))
