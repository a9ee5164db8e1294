"""Python's operators and built-in functions, on the values of a loop."""

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from unibayes_native.compiler.codegen import special
from unibayes_native.compiler.codegen.ir import INT, POINTER, REAL, Function, Value
from unibayes_native.loops.intrinsics import DRAWS, run_program
from unibayes_native.loops.values import Array, Generator, alike, as_value

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_ON_VALUES = _OPERATORS | {
    ast.Eq: Value.equals,
    ast.NotEq: Value.differs,
    ast.FloorDiv: operator.truediv,  # The same, for whole numbers that are not negative.
}


def binary(code: Function, op: ast.AST, a: Any, b: Any) -> Any:
    if not isinstance(a, Value) and not isinstance(b, Value):
        return _OPERATORS[type(op)](a, b)
    operands = alike(code, a, b, at_least=REAL if isinstance(op, ast.Div) else INT)
    return _ON_VALUES[type(op)](*operands)


def draw(code: Function, rng: Generator, method: str, *parameters: Any) -> Value:
    arguments = (as_value(code, x, REAL) for x in parameters)
    return code.call(DRAWS[method], code.constant(0.0), rng.state, *arguments)


def _min(code: Function, a: Any, b: Any) -> Value:
    a, b = alike(code, a, b)
    return (b < a).choose(b, a)


def _max(code: Function, a: Any, b: Any) -> Value:
    a, b = alike(code, a, b)
    return (b > a).choose(b, a)


def _int(code: Function, x: Value) -> Value:
    return x.cast("fptosi", INT) if x.kind == REAL else as_value(code, x, INT)


def _run_program(code: Function, *arguments: Array | Value) -> None:
    address, *pointers = (
        x.data if isinstance(x, Array) else x.cast("inttoptr", POINTER) for x in arguments
    )
    code.line(f"call void {address.name}({', '.join(map(str, pointers))})")


def _intrinsic(name: str) -> Callable[[Function, Any], Value]:
    return lambda code, x: as_value(code, x, REAL).intrinsic(name)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    abs: lambda code, x: abs(x) if x.kind == REAL else _max(code, x, 0 - x),
    float: lambda code, x: as_value(code, x, REAL),
    int: _int,
    len: lambda code, x: x.shape[0],
    max: _max,
    min: _min,
    math.exp: lambda code, x: special.exp(as_value(code, x, REAL)),
    math.log: lambda code, x: special.log(as_value(code, x, REAL)),
    math.log1p: lambda code, x: code.call("log1p", x, x),
    math.sqrt: _intrinsic("sqrt"),
    np.sqrt: _intrinsic("sqrt"),
    np.floor: _intrinsic("floor"),
    run_program: _run_program,
}
