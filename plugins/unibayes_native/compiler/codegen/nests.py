"""Loop nests over strided arrays, with one loop in vectors.

A loop whose length is no multiple of the vector's width steps back for its last vector. That
repeats a few elements, which is harmless for a store and is masked out of a sum. So there is one
body for each loop, and no access past an array's end.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from unibayes import graph
from unibayes_native.compiler.codegen.ir import INT, REAL, Value
from unibayes_native.compiler.codegen.memory import LARGEST_LITERAL, Memory, View

_LONGEST_INSIDE = 64  # A longer loop within the vector's would jump about too much memory.


@dataclass(eq=False)
class Access:
    """How a nest reaches one array: by a stride on each axis, and perhaps through an index."""

    view: View
    """With the nest's shape."""
    index: "Access | None" = None
    row_stride: int = 0
    rows: int = 0


def width_for(length: int) -> int:
    # Two registers' worth on most processors, which hides the latency of long polynomials.
    return 8 if length >= 8 else min(length, 4)


@contextmanager
def vector_loop(memory: Memory, length: int) -> Iterator[tuple[Value, Value | None]]:
    """Gives the first position of each vector, and a mask of its new lanes if some are not."""
    code, width = memory.code, width_for(length)
    if length == width:
        yield code.constant(0, INT), None
        return
    stop = memory.size(length)
    last = stop - width
    with code.loop(stop, width) as position:
        if length <= LARGEST_LITERAL and length % width == 0:
            yield position, None
        else:
            start = position.intrinsic("smin", last)
            lanes = code.vector([code.constant(i, INT) for i in range(width)])
            yield start, lanes > (position - start - 1).splat(width)


class Nest:
    """The loops over one shape. Use `outer`, and within it `inner`; in there, read and write.

    The loop in vectors is the innermost, unless putting another within it keeps the `sums` along
    that one in registers.
    """

    def __init__(
        self, memory: Memory, shape: graph.Shape, arrays: list[Access], sums: Sequence[Access] = ()
    ) -> None:
        self.memory = memory
        accesses = [*sums, *arrays]
        accesses += [access.index for access in accesses if access.index]
        columns = [
            (n, [a.view.strides[axis] for a in accesses]) for axis, n in enumerate(shape) if n != 1
        ]
        columns = _coalesce(columns) or [(1, [0] * len(accesses))]
        self._lengths = [length for length, _ in columns]
        self._strides = {a: [strides[i] for _, strides in columns] for i, a in enumerate(accesses)}
        self._origins = {access: memory.pointer(access.view) for access in accesses}
        self._vector = min(range(len(columns)), key=lambda axis: _cost(*columns[axis]))
        self._inner = self._innermost(sums)
        self._outer = sorted(set(range(len(columns))) - {self._inner}, key=self._vector.__eq__)
        self.width = width_for(self._lengths[self._vector])
        self.fresh: Value | None = None
        self._codes: dict[Access, list[Value]] = {}
        self._start = memory.code.constant(0, INT)

    def _innermost(self, sums: Sequence[Access]) -> int:
        if all(self._moves(access, self._vector) for access in sums):
            for axis, length in enumerate(self._lengths):
                if length <= _LONGEST_INSIDE and not all(self._moves(x, axis) for x in sums):
                    return axis
        return self._vector

    def _moves(self, access: Access, axis: int) -> bool:
        return any(self._strides[x][axis] for x in (access, access.index) if x)

    def is_held(self, access: Access) -> bool:
        """Whether the inner loop stays on the same elements of this array."""
        return not self._moves(access, self._inner)

    def is_uniform(self, access: Access) -> bool:
        """Whether all lanes are on one element of this array."""
        return not self._moves(access, self._vector)

    def writes_once(self, access: Access) -> bool:
        """Whether the inner loop alone completes each element of a sum."""
        is_plain = self.is_held(access) and not access.index
        return is_plain and all(self._moves(access, axis) for axis in self._outer)

    @contextmanager
    def outer(self) -> Iterator[None]:
        with ExitStack() as loops:
            for axis in self._outer:
                loops.enter_context(self._loop(axis))
            yield

    def inner(self) -> AbstractContextManager[None]:
        return self._loop(self._inner)

    @contextmanager
    def _loop(self, axis: int) -> Iterator[None]:
        if axis == self._vector:
            with vector_loop(self.memory, self._lengths[axis]) as (self._start, self.fresh):
                yield
            return
        with self.memory.code.loop(self.memory.size(self._lengths[axis])) as position:
            for access, strides in self._strides.items():
                if strides[axis]:
                    step = position * self.memory.size(strides[axis])
                    self._origins[access] = self._origins[access].at(step, access.view.kind)
            yield

    def read(self, access: Access) -> Value:
        addresses, kind = self._addresses(access), access.view.kind
        if self.is_uniform(access):
            x = addresses[0].load(kind).splat(self.width)
        elif len(addresses) == 1:
            x = addresses[0].load(kind, self.width)
        else:
            x = self.memory.code.vector([address.load(kind) for address in addresses])
        return x if kind == REAL else x.cast("sitofp", REAL)

    def write(
        self, access: Access, value: Value, merge: Callable[[Value, Value], Value] | None = None
    ) -> None:
        """Store a vector, or merge it with what is there. A uniform access takes a scalar."""
        addresses = self._addresses(access)
        parts = [value] if len(addresses) == 1 else value.lanes()
        for address, part in zip(addresses, parts, strict=True):
            address.store(merge(address.load(width=part.width), part) if merge else part)

    def _addresses(self, access: Access, by_lane: bool = False) -> list[Value]:
        """One address if the lanes are uniform or adjacent in memory, else one for each lane."""
        origin, kind = self._origins[access], access.view.kind
        stride = self._strides[access][self._vector]
        rows = self._rows(access) if access.index else []
        if len(rows) == 1:
            origin = origin.at(rows.pop())
        if stride:
            step = self.memory.size(stride)
            origin = origin.at(self._start * step, kind)
        if not rows and (stride == 0 or (stride == 1 and not by_lane)):
            return [origin]
        lanes = [origin.at(step * i, kind) if stride and i else origin for i in range(self.width)]
        return [lane.at(row) for lane, row in zip(lanes, rows, strict=True)] if rows else lanes

    def _rows(self, access: Access) -> list[Value]:
        """The offsets of the rows that an index picks."""
        assert access.index is not None
        kind, step = access.index.view.kind, self.memory.size(access.row_stride)
        if (codes := self._codes.get(access.index)) is None:
            addresses = self._addresses(access.index, by_lane=True)
            codes = self._codes[access.index] = [address.load(kind) for address in addresses]
        if kind != REAL:  # Known codes were clipped when they were stored.
            return [code.cast("sext", INT) * step for code in codes]
        last = (self.memory.size(access.rows) - 1).cast("sitofp", kind)
        clipped = ((code > 0).choose((code < last).choose(code, last), 0.0) for code in codes)
        return [code.cast("fptosi", INT) * step for code in clipped]


Column = tuple[int, list[int]]


def _coalesce(columns: list[Column]) -> list[Column]:
    """Merge neighbouring axes that every array runs through as one."""
    merged: list[Column] = []
    for length, strides in columns:
        if merged and merged[-1][1] == [length * stride for stride in strides]:
            length *= merged.pop()[0]
        merged.append((length, strides))
    return merged


def _cost(length: int, strides: list[int]) -> float:
    """A rough cost per element of putting this axis in vectors."""
    width = width_for(length)
    vectors = math.ceil(length / width)
    scattered = sum(stride not in (0, 1) for stride in strides)
    return (vectors * (len(strides) * max(width, 4) / 4 + scattered * width) + 6) / length


def copy(memory: Memory, source: View | Value, target: View) -> None:
    """Copy an array, or fill one with a scalar."""
    if 0 in target.shape:
        return
    to = Access(target)
    origin = Access(source.broadcast(target.shape)) if isinstance(source, View) else source
    nest = Nest(memory, target.shape, [to, origin] if isinstance(origin, Access) else [to])
    with nest.outer(), nest.inner():
        nest.write(
            to, nest.read(origin) if isinstance(origin, Access) else origin.splat(nest.width)
        )
