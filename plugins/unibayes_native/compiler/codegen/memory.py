"""Where arrays live.

The code holds no address, no datum and no large size. It reads them all from a table, so the same
machine code serves other data, and each thread brings a table with scratch space of its own.
"""

import dataclasses
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from unibayes import graph
from unibayes_native.compiler.codegen.ir import (
    INT,
    INT8,
    INT16,
    INT32,
    POINTER,
    REAL,
    Function,
    Value,
)

LARGEST_LITERAL = 16
_TYPES: dict[str, np.dtype] = {
    REAL: np.dtype(np.float64),
    INT32: np.dtype(np.int32),
    INT16: np.dtype(np.int16),
    INT8: np.dtype(np.int8),
}
_LINE = 8  # Numbers in a cache line.
_LARGEST_ALIGNED = 2**17  # Aligning takes a copy, and pays only for what stays in a cache.


@dataclass(eq=False)
class Buffer:
    """Known numbers, or scratch space that is in use from one step to another."""

    size: int
    contents: np.ndarray | None = None
    first_use: int | None = None
    last_use: int = 0


@dataclass(frozen=True, eq=False)
class View:
    """An array in a buffer, or behind a pointer that the code has computed."""

    base: Buffer | Value
    shape: graph.Shape
    strides: tuple[int, ...]
    offset: int = 0
    kind: str = REAL

    @classmethod
    def dense(
        cls, base: Buffer | Value, shape: graph.Shape, offset: int = 0, kind: str = REAL
    ) -> "View":
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(base, shape, strides, offset, kind)

    @property
    def is_dense(self) -> bool:
        dense = View.dense(self.base, self.shape).strides
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, dense, strict=True)
        )

    def with_axes(self, shape: graph.Shape, strides: tuple[int, ...], shift: int = 0) -> "View":
        return dataclasses.replace(self, shape=shape, strides=strides, offset=self.offset + shift)

    def broadcast(self, shape: graph.Shape) -> "View":
        own = [0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return self.with_axes(shape, (0,) * (len(shape) - len(own)) + tuple(own))

    def transpose(self, order: tuple[int, ...]) -> "View":
        return self.with_axes(
            tuple(self.shape[a] for a in order), tuple(self.strides[a] for a in order)
        )

    def slice(self, window: tuple[range, ...]) -> "View":
        pairs = list(zip(window, self.strides, strict=True))
        shift = sum(part.start * stride for part, stride in pairs)
        return self.with_axes(
            tuple(map(len, window)), tuple(part.step * s for part, s in pairs), shift
        )

    def reshape(self, shape: graph.Shape) -> "View | None":
        """None if that needs a copy."""
        if self.is_dense:
            return View.dense(self.base, shape, self.offset, self.kind)
        if [n for n in shape if n != 1] != [n for n in self.shape if n != 1]:
            return None
        strides = (stride for n, stride in zip(self.shape, self.strides, strict=True) if n != 1)
        return self.with_axes(shape, tuple(0 if n == 1 else next(strides) for n in shape))


class Memory:
    """Collects the table's entries while the code is emitted."""

    def __init__(self, code: Function, table: Value) -> None:
        self.code, self._table = code, table
        self.entries: list[int | tuple[Buffer, int]] = []
        """Each a number, or a buffer and an offset in bytes."""
        self.clock = 0
        """The step of the program that is being emitted."""

    def scratch(self, shape: graph.Shape) -> View:
        return View.dense(Buffer(math.prod(shape)), shape)

    def known(self, array: np.ndarray, kind: str = REAL) -> View:
        contents = np.require(array, _TYPES[kind], "C")
        if _LINE < array.size <= _LARGEST_ALIGNED:
            contents = _aligned(contents)
        return View.dense(Buffer(array.size, contents), array.shape, kind=kind)

    def size(self, n: int) -> Value:
        return self.code.constant(n, INT) if abs(n) <= LARGEST_LITERAL else self._entry(n, INT)

    def number(self, x: float) -> Value:
        if x in (0, 1, -1, 0.5, -0.5, 2, math.inf, -math.inf):
            return self.code.constant(x)
        return self._entry(int(np.float64(x).view(np.int64)), REAL)

    def pointer(self, view: View) -> Value:
        """The address of a view's first element."""
        if isinstance(view.base, Value):
            return view.base.at(self.size(view.offset), view.kind) if view.offset else view.base
        if view.base.first_use is None:
            view.base.first_use = self.clock
        view.base.last_use = self.clock
        return self._entry((view.base, view.offset * _TYPES[view.kind].itemsize), POINTER)

    def row(self, view: View, position: Value) -> View:
        """The view at a position on its first axis that is known only at run time."""
        start = self.pointer(view).at(position * self.size(view.strides[0]), view.kind)
        return View(start, view.shape[1:], view.strides[1:], 0, view.kind)

    def _entry(self, entry: int | tuple[Buffer, int], kind: str) -> Value:
        address = self._table.at(len(self.entries), INT)
        self.entries.append(entry)
        return self.code.emit(address, f"load {kind}, {address}, align 8, !invariant.load !0", kind)


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts a cache line, so that no vector is read from two."""
    room = np.empty(array.nbytes + 8 * _LINE, np.uint8)
    copy = np.frombuffer(room, array.dtype, array.size, -room.ctypes.data % (8 * _LINE))
    copy[:] = array.ravel()
    return copy


class Layout:
    """Places the buffers, reusing scratch space once its last reader has run."""

    def __init__(self, entries: list[int | tuple[Buffer, int]]) -> None:
        buffers = dict.fromkeys(entry[0] for entry in entries if isinstance(entry, tuple))
        self._constants = [buffer.contents for buffer in buffers]  # Keeps them alive.
        starts: dict[Buffer, int] = {}
        tenants: dict[int, list[Buffer]] = defaultdict(list)
        self.scratch_size = 0
        for buffer in (buffer for buffer in buffers if buffer.contents is None):
            room = -(-buffer.size // _LINE) * _LINE
            gone = next((b for b in tenants[room] if b.last_use < (buffer.first_use or 0)), None)
            if gone is None:
                starts[buffer] = self.scratch_size
                self.scratch_size += room
            else:
                starts[buffer] = starts[gone]
                tenants[room].remove(gone)
            tenants[room].append(buffer)

        def resolve(entry: int | tuple[Buffer, int]) -> int:
            if isinstance(entry, int):
                return entry
            buffer, offset = entry
            return offset + (
                8 * starts[buffer] if buffer.contents is None else buffer.contents.ctypes.data
            )

        self._table = np.array([resolve(entry) for entry in entries], dtype=np.int64)
        self._in_scratch = np.array(
            [isinstance(e, tuple) and e[0] in starts for e in entries], dtype=bool
        )

    def allocate(self) -> np.ndarray:
        """A table, with its scratch space behind it in the same array."""
        block = np.empty(len(self._table) + self.scratch_size + 2 * _LINE, dtype=np.int64)
        end_of_table = block.ctypes.data + self._table.nbytes
        scratch = -(-end_of_table // (8 * _LINE)) * 8 * _LINE
        block[: len(self._table)] = self._table + scratch * self._in_scratch
        return block
