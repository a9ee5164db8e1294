"""A small builder of LLVM IR whose values take Python's operators.

It writes text directly: llvmlite's object model would take as long as LLVM's own work.
"""

import ctypes
import operator
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

REAL, INT, INT32, BOOL, POINTER = "double", "i64", "i32", "i1", "ptr"
INT16, INT8 = "i16", "i8"
_BYTES = {REAL: 8, INT: 8, INT32: 4, INT16: 2, INT8: 1, BOOL: 1, POINTER: 8}
Operand: TypeAlias = "Value | float"

# LLVM's time on a block grows faster than its length.
_LONGEST_BLOCK = 1000
_FOLDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_NEUTRAL = {"add": "0", "sub": "0", "mul": "1"}


def _arithmetic(
    real: str, integer: str, swap: bool = False
) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        if self.type == INT and integer in _FOLDED:  # Most offsets of small arrays are known.
            if b.name == _NEUTRAL[integer]:
                return a
            if a.name.isdigit() and b.name.isdigit():
                number = _FOLDED[integer](int(a.name), int(b.name))
                return self.like(ctypes.c_int64(number).value)
        instruction = real if self.kind == REAL else integer
        return self.code.emit(self, f"{instruction} {a.type} {a.name}, {b.name}")

    return method


def _comparison(real: str, integer: str) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        test = f"fcmp {real}" if self.kind == REAL else f"icmp {integer}"
        return self.code.emit(self, f"{test} {self}, {self.like(other).name}", BOOL)

    return method


class Value:
    """A scalar, or a vector of `width` lanes."""

    __slots__ = ("code", "kind", "name", "type", "width")

    def __init__(self, code: "Function", kind: str, width: int, name: str) -> None:
        self.code, self.kind, self.width, self.name = code, kind, width, name
        self.type = kind if width == 1 else f"<{width} x {kind}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Operand) -> "Value":
        """A number as a constant of this type; a value as it is."""
        return (
            other if isinstance(other, Value) else self.code.constant(other, self.kind, self.width)
        )

    # `contract` lets a product and a sum fuse. No other fast-math flag is ever set.
    __add__ = __radd__ = _arithmetic("fadd contract", "add")
    __mul__ = __rmul__ = _arithmetic("fmul contract", "mul")
    __sub__, __rsub__ = (
        _arithmetic("fsub contract", "sub"),
        _arithmetic("fsub contract", "sub", True),
    )
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "sdiv"), _arithmetic("fdiv", "sdiv", True)
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__ = _comparison("olt", "slt"), _comparison("ole", "sle")
    __gt__, __ge__ = _comparison("ogt", "sgt"), _comparison("oge", "sge")
    equals, differs = _comparison("oeq", "eq"), _comparison("une", "ne")

    def __neg__(self) -> "Value":
        return self.code.emit(self, f"fneg {self}")

    def __invert__(self) -> "Value":
        return self ^ 1

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    def intrinsic(self, name: str, *more: Operand) -> "Value":
        return self.code.call(f"llvm.{name}.{self._suffix}", self, self, *map(self.like, more))

    @property
    def _suffix(self) -> str:
        """How the names of LLVM's intrinsics spell this type."""
        lanes = "" if self.width == 1 else f"v{self.width}"
        return lanes + ("f64" if self.kind == REAL else self.kind)

    def cast(self, instruction: str, kind: str) -> "Value":
        target = Value(self.code, kind, self.width, "").type
        return self.code.emit(self, f"{instruction} {self} to {target}", kind)

    def choose(self, a: Operand, b: Operand) -> "Value":
        """`a` where this mask is set, else `b`."""
        model = next(
            (x for x in (a, b) if isinstance(x, Value)), Value(self.code, REAL, self.width, "")
        )
        return self.code.emit(model, f"select {self}, {model.like(a)}, {model.like(b)}")

    def all(self) -> "Value":
        if self.width == 1:
            return self
        scalar = Value(self.code, BOOL, 1, "")
        return self.code.call(f"llvm.vector.reduce.and.v{self.width}i1", scalar, self)

    def lanes(self) -> list["Value"]:
        if self.width == 1:
            return [self]
        scalar = Value(self.code, self.kind, 1, "")
        return [
            self.code.emit(scalar, f"extractelement {self}, i32 {i}") for i in range(self.width)
        ]

    def shuffle(self, lanes: list[int]) -> "Value":
        if len(lanes) == 1:
            return self.code.emit(
                Value(self.code, self.kind, 1, ""), f"extractelement {self}, i32 {lanes[0]}"
            )
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {i}' for i in lanes)}>"
        model = Value(self.code, self.kind, len(lanes), "")
        return self.code.emit(model, f"shufflevector {self}, {self.type} poison, {mask}")

    def splat(self, width: int) -> "Value":
        """This scalar in every lane."""
        if width == 1 or self.width == width:
            return self
        empty = Value(self.code, self.kind, width, "poison")
        return self.code.emit(empty, f"insertelement {empty}, {self}, i32 0").shuffle([0] * width)

    # Pointers

    def at(self, offset: "Value | int", kind: str = REAL) -> "Value":
        index = str(offset) if isinstance(offset, Value) else f"i64 {offset}"
        if index == "i64 0":
            return self
        return self.code.emit(self, f"getelementptr {kind}, ptr {self.name}, {index}")

    def load(self, kind: str = REAL, width: int = 1, mask: "Value | None" = None) -> "Value":
        """Lanes outside the mask are not read, and are zero."""
        model = Value(self.code, kind, width, "")
        if mask is None:
            return self.code.emit(model, f"load {model.type}, {self}, align {_BYTES[kind]}")
        align = self.code.constant(_BYTES[kind], INT32)
        name = f"llvm.masked.load.{model._suffix}.p0"
        return self.code.call(name, model, self, align, mask, model.like(0))

    def store(self, value: "Value", mask: "Value | None" = None) -> None:
        if mask is None:
            self.code.line(f"store {value}, {self}, align {_BYTES[value.kind]}")
        else:
            align = self.code.constant(_BYTES[value.kind], INT32)
            self.code.run(f"llvm.masked.store.{value._suffix}.p0", value, self, align, mask)


class Slot:
    """A local variable, which LLVM keeps in a register."""

    def __init__(self, first: Value) -> None:
        self._model, self.kind = first, first.kind
        self.address = first.code.allocate(first.type)
        self.set(first)

    def get(self) -> Value:
        return self.address.load(self._model.kind, self._model.width)

    def set(self, value: Operand) -> None:
        self.address.store(self._model.like(value))


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        self.symbols: dict[str, int] = {}
        """Addresses of the routines of other libraries that it calls."""

    def __str__(self) -> str:
        outside = (text for name, text in self.declarations.items() if name not in self.functions)
        return "\n".join([*outside, *map(str, self.functions.values()), _METADATA])


# Without a frame pointer the stack is not aligned, and a spilled vector straddles two cache lines.
_ATTRIBUTES = 'noinline nounwind "frame-pointer"="all"'
_METADATA = '!0 = !{}\n!1 = !{!"branch_weights", i32 1, i32 2000}\n'


class Function:
    def __init__(
        self, module: Module, name: str, returns: str, *parameters: tuple[str, int]
    ) -> None:
        self.module, self.name, self._returns = module, name, returns
        self.parameters = [
            Value(self, kind, width, f"%a{i}") for i, (kind, width) in enumerate(parameters)
        ]
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._count = self._block_start = 0
        module.functions[name] = self

    def __str__(self) -> str:
        head = f"define {self._returns} @{self.name}({', '.join(map(str, self.parameters))})"
        return "\n".join([f"{head} {_ATTRIBUTES} {{", *self._allocations, *self._lines, "}"])

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, like: Value, instruction: str, kind: str | None = None) -> Value:
        """Append an instruction whose result has the width, and by default the kind, of `like`."""
        if len(self._lines) - self._block_start > _LONGEST_BLOCK:
            self.jump(self.label())
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"{name} = {instruction}")
        return Value(self, kind or like.kind, like.width, name)

    def constant(self, number: float, kind: str = REAL, width: int = 1) -> Value:
        text = f"0x{struct.pack('>d', number).hex()}" if kind == REAL else str(int(number))
        return Value(self, kind, width, text if width == 1 else f"splat ({kind} {text})")

    def vector(self, lanes: list[Value]) -> Value:
        if len(lanes) == 1:
            return lanes[0]
        if all(lane.name.isdigit() for lane in lanes):
            return Value(self, lanes[0].kind, len(lanes), f"<{', '.join(map(str, lanes))}>")
        value = Value(self, lanes[0].kind, len(lanes), "poison")
        for i, lane in enumerate(lanes):
            value = self.emit(value, f"insertelement {value}, {lane}, i32 {i}")
        return value

    def allocate(self, type_: str) -> Value:
        self._count += 1
        self._allocations.append(f"%v{self._count} = alloca {type_}")
        return Value(self, POINTER, 1, f"%v{self._count}")

    def call(self, name: str, like: Value, *args: Value) -> Value:
        """Call a function whose result has the type of `like`."""
        return self.emit(like, self._call(name, like.type, args))

    def run(self, name: str, *args: Value) -> None:
        """Call a function that returns nothing."""
        self.line(self._call(name, "void", args))

    def _call(self, name: str, returns: str, args: tuple[Value, ...]) -> str:
        types = ", ".join(arg.type for arg in args)
        self.module.declarations[name] = f"declare {returns} @{name}({types})"
        return f"call {returns} @{name}({', '.join(map(str, args))})"

    @contextmanager
    def loop(self, stop: Value, step: int = 1) -> Iterator[Value]:
        """Repeat the block for 0, step, ... below `stop`."""
        counter = Slot(stop.like(0))
        body, done = self.label(), self.label()
        if stop.name.isdigit() and int(stop.name):
            self.jump(body)
        else:
            self.branch(stop > 0, body, done, then=body)
        position = counter.get()
        yield position
        counter.set(following := position + step)
        self.branch(following < stop, body, done, then=done)

    @contextmanager
    def loop_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        """Repeat the block for as long as a condition holds before it."""
        body, done = self.label(), self.label()
        self.branch(condition(), body, done, then=body)
        yield
        self.branch(condition(), body, done, then=done)

    @contextmanager
    def rarely(self, condition: Value) -> Iterator[None]:
        """Run the block if a condition holds, which it seldom does."""
        body, done = self.label(), self.label()
        self.branch(condition, body, done, then=body, weights=", !prof !1")
        yield
        self.jump(done)

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def branch(self, condition: Value, yes: str, no: str, then: str, weights: str = "") -> None:
        self.line(f"br {condition}, label %{yes}, label %{no}{weights}\n{then}:")
        self._block_start = len(self._lines)

    def jump(self, label: str, then: str | None = None) -> None:
        """End this block. What is written next stands under `then`, by default the same label."""
        self.line(f"br label %{label}\n{then or label}:")
        self._block_start = len(self._lines)
