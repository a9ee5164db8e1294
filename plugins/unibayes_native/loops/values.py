"""What an expression stands for while a loop is translated, and the variables that hold it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from unibayes_native.compiler.codegen.ir import BOOL, INT, REAL, Function, Slot, Value

_KINDS = (BOOL, INT, REAL)  # Each widens to those after it.
_WIDENINGS = {(BOOL, INT): "zext", (BOOL, REAL): "uitofp", (INT, REAL): "sitofp"}
LANES = 8


def as_value(code: Function, x: Any, kind: str | None = None) -> Value:
    """A number or a value, widened to a kind."""
    if not isinstance(x, Value):
        x = code.constant(x, BOOL if isinstance(x, bool) else INT if isinstance(x, int) else REAL)
    if kind in (None, x.kind):
        return x
    if (x.kind, kind) not in _WIDENINGS:
        raise TypeError(f"A {x.kind} cannot be kept where there was a {kind}.")
    return x.cast(_WIDENINGS[x.kind, kind], kind)


def alike(code: Function, *operands: Any, at_least: str = INT) -> list[Value]:
    """The operands in their widest kind and width."""
    values = [as_value(code, x) for x in operands]
    kind = max(at_least, *(x.kind for x in values), key=_KINDS.index)
    width = max(x.width for x in values)
    return [as_value(code, x, kind).splat(width) for x in values]


def truth(code: Function, x: Any) -> Value:
    value = as_value(code, x)
    return value if value.kind == BOOL else value.differs(0)


@dataclass(frozen=True)
class Lanes:
    """An index that stands for several neighbours. The mask leaves out those past the end."""

    start: Value
    mask: Value | None


@dataclass(frozen=True)
class Element:
    address: Value
    kind: str
    lanes: Lanes | None

    def get(self) -> Value:
        if self.lanes is None:
            return self.address.load(self.kind)
        return self.address.load(self.kind, LANES, self.lanes.mask)

    def set(self, x: Any) -> None:
        value = as_value(self.address.code, x, self.kind)
        if self.lanes is None:
            self.address.store(value)
        else:
            self.address.store(value.splat(LANES), self.lanes.mask)


@dataclass(frozen=True)
class Array:
    data: Value
    shape: tuple[Value, ...]
    kind: str

    def at(self, indices: tuple) -> "Array | Element":
        """Whole numbers pick along the first axes. The last index may be a slice, or lanes."""
        if not indices:
            return self if self.shape else Element(self.data, self.kind, None)
        index, (length, *rest) = indices[0], self.shape
        if isinstance(index, Lanes):
            return Element(self.data.at(index.start, self.kind), self.kind, index)
        if isinstance(index, slice):
            start = self._position(index.start or 0).intrinsic("smin", length)
            stop = length if index.stop is None else self._position(index.stop)
            rest.insert(0, stop.intrinsic("smin", length) - start)
        else:
            start = self._position(index)
        for size in self.shape[1:]:
            start *= size
        return Array(self.data.at(start, self.kind), tuple(rest), self.kind).at(indices[1:])

    def _position(self, index: Any) -> Value:
        position = as_value(self.data.code, index, INT)
        return (position < 0).choose(position + self.shape[0], position)


@dataclass(frozen=True)
class Generator:
    """A NumPy generator, by the address of its bit generator."""

    state: Value


class Variable:
    """Holds one value after another, all of one type."""

    def __init__(self, code: Function, first: Any) -> None:
        self._code, self._first = code, first
        self._slots = [Slot(as_value(code, part)) for part in _parts(first)]

    def get(self) -> Any:
        return _assembled(self._first, (slot.get() for slot in self._slots))

    def set(self, x: Any) -> None:
        for slot, part in zip(self._slots, _parts(x), strict=True):
            slot.set(as_value(self._code, part, slot.kind))


def tuple_like(model: tuple, parts: list) -> tuple:
    return getattr(type(model), "_make", tuple)(parts)


def _parts(x: Any) -> list:
    if isinstance(x, tuple):
        return [part for member in x for part in _parts(member)]
    if isinstance(x, Array):
        return [x.data, *x.shape]
    return [x.state] if isinstance(x, Generator) else [x]


def _assembled(model: Any, parts: Iterator[Value]) -> Any:
    if isinstance(model, tuple):
        return tuple_like(model, [_assembled(member, parts) for member in model])
    if isinstance(model, Array):
        return Array(next(parts), tuple(next(parts) for _ in model.shape), model.kind)
    return Generator(next(parts)) if isinstance(model, Generator) else next(parts)
