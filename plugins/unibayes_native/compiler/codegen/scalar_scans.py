"""Emit a scan whose step is on scalars, which stay in registers."""

import functools
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.codegen.frame import Frame
from unibayes_native.compiler.codegen.ir import Slot, Value
from unibayes_native.compiler.codegen.operations import as_real, compute
from unibayes_native.compiler.schedule import is_elementwise

Values = list[Value]
_STEPS_TO_SETTLE = 16
_ULPS_IN_A_CYCLE = 4  # A fixed point is often a cycle in the last bits.
_TESTS = graph.LOGICAL | {"where"}


class ScalarScan:
    width = 1

    def __init__(self, frame: Frame, node: Expr, items: Sequence[Expr]) -> None:
        self._frame, self._memory, self._code = frame, frame.memory, frame.memory.code
        self._loop = loop = node.detail
        init, rows, closed = loop.split(node.args)
        self._firsts, self._closed = (
            [as_real(frame.scalar(x)).splat(self.width) for x in some] for some in (init, closed)
        )
        self._carries = [Slot(x) for x in self._firsts]
        self._rows = [self._memory.pointer(frame.dense(x)) for x in rows]
        self._lasts, stacks = ([x for x in items if x.ndim == rank] for rank in (0, 1))
        self._stacks = [self._memory.pointer(frame.allocate(x)) for x in stacks]
        self._wanted = [*loop.updates, *(loop.stacked[x.detail - len(init)] for x in stacks)]
        self._step = self._plain_step if _can_try_plainly(self._wanted) else self._exact_step
        if loop.length > _STEPS_TO_SETTLE * len(init) and _can_settle(rows, self.width):
            self._inputs = [Slot(self._filled(math.nan)) for _ in (*init, *rows)]
            self._results = [Slot(self._filled(math.nan)) for _ in self._wanted]
            self._step = self._lazy_step

    def emit(self) -> None:
        lasts = self._run()
        self._frame.places |= {item: lasts[item.detail] for item in self._lasts}

    def _run(self) -> Values:
        length = self._memory.size(self._loop.length)
        with self._code.loop(length) as count:
            t = length - 1 - count if self._loop.reverse else count
            self._keep(self._step(get(self._carries) + self._load(self._rows, t)), t)
        return get(self._carries)

    def _exact_step(self, inputs: Values) -> Values:
        """The updates, and then what is stacked, from the carries and then the rows."""
        return self._compute(self._wanted, inputs, times="times")

    def _plain_step(self, inputs: Values) -> Values:
        """With plain products, which are a third of the work; and again if that gives NaN."""
        results = [Slot(x) for x in self._compute(self._wanted, inputs)]
        total = functools.reduce(operator.add, get(results))
        with self._code.rarely(~total.equals(total).all()):
            put(results, self._exact_step(inputs))
        return get(results)

    def _lazy_step(self, inputs: Values) -> Values:
        """The results of the last step again, if the rows are the same and the carries settled."""
        pairs, count = list(zip(inputs, get(self._inputs), strict=True)), len(self._carries)
        are_same = [is_close(x, old, _ULPS_IN_A_CYCLE) for x, old in pairs[:count]]
        with self._code.rarely(~each(are_same + [x.equals(old) for x, old in pairs[count:]]).all()):
            put(self._inputs, inputs)
            put(self._results, self._exact_step(inputs))
        return get(self._results)

    def _compute(self, nodes: Sequence[Expr], inputs: Values, times: str = "multiply") -> Values:
        values = dict(zip(self._loop.inputs, inputs + self._closed, strict=True))
        for x in graph.topological(nodes, stop=values):
            if x.op == "constant":
                values[x] = self._memory.number(float(x.detail.array)).splat(self.width)
            else:
                op = times if x.op == "times" else x.op
                values[x] = compute(op, [values[arg] for arg in x.args])
        return [as_real(values[x]) for x in nodes]

    def _load(self, columns: Values, position: Value) -> Values:
        return [x.at(position).load(width=self.width) for x in columns]

    def _keep(self, results: Values, position: Value) -> None:
        put(self._carries, results[: len(self._carries)])
        for stack, result in zip(self._stacks, results[len(self._carries) :], strict=True):
            stack.at(position).store(result)

    def _filled(self, number: float) -> Value:
        return self._code.constant(number, width=self.width)


def _can_try_plainly(nodes: Sequence[Expr]) -> bool:
    """Whether there are products in which zero wins, and no test would hide a NaN in one."""
    order = graph.topological(nodes)
    later = graph.depends_on(order, [x for x in order if x.op == "times"])
    tests = [x.args[0] if x.op == "where" else x for x in order if x.op in _TESTS]
    return bool(later) and later.isdisjoint(tests)


def _can_settle(rows: Sequence[Expr], width: int) -> bool:
    """Whether a scan's rows seldom change, so that it may reach a fixed point as a filter does."""
    for x in graph.topological(rows, stop={x for x in graph.topological(rows) if not x.shape}):
        if x.op == "constant":
            data = x.detail.array.ravel()
            if np.count_nonzero(data[width:] != data[:-width]) * _STEPS_TO_SETTLE > len(data):
                return False
        elif not (is_elementwise(x) or x.op == "broadcast"):
            return False
    return True


def is_close(a: Value, b: Value, ulps: int) -> Value:
    return a.equals(b) | (abs(a - b) < math.ulp(1) * ulps * abs(b))


def each(masks: Iterable[Value]) -> Value:
    return functools.reduce(operator.and_, masks)


def get(slots: Iterable[Slot]) -> Values:
    return [slot.get() for slot in slots]


def put(slots: Iterable[Slot], values: Iterable[Value]) -> None:
    for slot, value in zip(slots, values, strict=True):
        slot.set(value)
