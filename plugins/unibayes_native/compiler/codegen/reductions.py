"""How a loop accumulates: sums, maxima, and sums of logs."""

import math
from collections.abc import Callable

from unibayes_native.compiler.codegen import special
from unibayes_native.compiler.codegen.ir import Function, Slot, Value

Merge = Callable[[Value, Value], Value]


def _larger(a: Value, b: Value) -> Value:
    return ((a < b) | b.differs(b)).choose(b, a)


# How two partial results merge, and the element that changes nothing.
MERGES: dict[str, tuple[Merge, float]] = {
    "sum": (Value.__add__, 0.0),
    "scatter": (Value.__add__, 0.0),
    "max": (_larger, -math.inf),
    "sum_log": (Value.__mul__, 1.0),
    "sum_log1p": (lambda s, x: s * x + (s + x), 0.0),  # (1 + s)(1 + x) - 1, with no digits lost.
}


def across_lanes(merge: Merge, x: Value) -> Value:
    while x.width % 2 == 0:
        half = x.width // 2
        x = merge(x.shuffle(list(range(half))), x.shuffle(list(range(half, x.width))))
    first, *rest = x.lanes()
    for lane in rest:
        first = merge(first, lane)
    return first


class Accumulator:
    """A reduction that is held in a register, with a partial result in each lane."""

    def __init__(self, code: Function, op: str, width: int) -> None:
        self._merge, self._neutral = MERGES[op]
        self._partial = Slot(code.constant(self._neutral, width=width))

    def add(self, x: Value, mask: Value | None) -> None:
        after = self._merge(before := self.lanes(), x)
        self._partial.set(after if mask is None else mask.choose(after, before))

    def lanes(self) -> Value:
        return self._partial.get()

    def result(self) -> Value:
        return across_lanes(self._merge, self.lanes())


class LogAccumulator(Accumulator):
    """Σ log x or Σ log1p x, as a running product whose log is taken before it leaves the range."""

    def __init__(self, code: Function, op: str, width: int) -> None:
        super().__init__(code, op, width)
        self._name = op.removeprefix("sum_")
        self._logs = Slot(code.constant(0.0, width=width))

    def add(self, x: Value, mask: Value | None) -> None:
        x = x if mask is None else mask.choose(x, self._neutral)
        before = self._partial.get()
        self._partial.set(after := self._merge(before, x))
        is_safe = (after < 1e290) & (after > 1e-290) if self._name == "log" else after < 1e290
        with x.code.rarely(~is_safe.all()):
            self._logs.set(self._logs.get() + self._log(before) + self._log(x))
            self._partial.set(self._neutral)

    def result(self) -> Value:
        return across_lanes(Value.__add__, self._logs.get() + self._log(self._partial.get()))

    def _log(self, x: Value) -> Value:
        return special.out_of_line(self._name, getattr(special, self._name), x)


def accumulator(code: Function, op: str, width: int) -> Accumulator:
    return (LogAccumulator if op.startswith("sum_log") else Accumulator)(code, op, width)
