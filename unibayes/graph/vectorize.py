"""Turn a graph for one value into a graph for a stack of them, along a new first axis."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from unibayes.errors import UnsupportedError
from unibayes.graph import linalg, shapes
from unibayes.graph.elementwise import ELEMENTWISE, apply
from unibayes.graph.expr import Expr, constant
from unibayes.graph.loops import Loop, item, scan
from unibayes.graph.traverse import topological


def vectorize(outputs: Sequence[Expr], stacks: Mapping[Expr, Expr], count: int) -> list[Expr]:
    """`outputs` at `count` values of some nodes, which `stacks` gives along a first axis.

    What does not depend on those nodes is still computed once.
    """
    stacked = dict(stacks)

    def stack_of(node: Expr) -> Expr:
        return stacked[node] if node in stacked else shapes.broadcast(node, (count, *node.shape))

    for node in topological(outputs, stop=stacks):
        varies = [arg in stacked for arg in node.args]
        if not any(varies):
            continue
        if node.op in _WITH_A_SHARED_OPERAND and not all(varies):
            a, b = (stacked.get(arg, arg) for arg in node.args)
            if (cheaper := _with_shared(node, a, b, varies[0], count)) is not None:
                stacked[node] = cheaper
                continue
        stacked[node] = _stacked(node, [stack_of(arg) for arg in node.args], count)
    return [stack_of(node) for node in outputs]


_WITH_A_SHARED_OPERAND = {"matmul", "solve", "solve_triangular", "take", "scatter"}


def _with_shared(node: Expr, a: Expr, b: Expr, is_first_stacked: bool, count: int) -> Expr | None:
    """One operation on the whole stack, where that spares a copy of the other operand for each."""
    if node.op == "take":
        if not is_first_stacked:
            return shapes.take(a, b)
        return shapes.moveaxis(shapes.take(shapes.moveaxis(a, 0, -1), b), -1, 0)
    if node.op == "scatter":
        if not is_first_stacked:
            return None
        return shapes.moveaxis(shapes.scatter(shapes.moveaxis(a, 0, -1), b, len(node)), -1, 0)
    if node.ndim > 2:
        return None
    if is_first_stacked:
        return linalg.matmul(a, b) if node.op == "matmul" else None
    rows, width = node.shape
    if node.op == "matmul":
        return linalg.matmul(b.mT, a.mT).mT
    columns = shapes.moveaxis(b, 0, 1).reshape(rows, count * width)
    solved = Expr(node.op, (a, columns), columns.shape, node.detail)
    return shapes.moveaxis(solved.reshape(rows, count, width), 1, 0)


def _stacked(node: Expr, args: list[Expr], count: int) -> Expr:
    """A node whose operands are all stacks."""
    shape, x = (count, *node.shape), args[0]
    match node.op:
        case op if op in ELEMENTWISE or op in ("matmul", "cholesky", "solve", "solve_triangular"):
            return Expr(op, tuple(args), shape, node.detail)
        case "broadcast":
            ones = (1,) * (len(shape) - x.ndim)
            return shapes.broadcast(shapes.reshape(x, (count, *ones, *x.shape[1:])), shape)
        case "reshape":
            return shapes.reshape(x, shape)
        case "transpose":
            return shapes.transpose(x, (0, *(axis + 1 for axis in node.detail)))
        case "slice":
            return shapes.slice_(x, [range(count), *node.detail])
        case "pad":
            return shapes.pad(x, [range(count), *node.detail], shape)
        case "concatenate":
            return shapes.concatenate(args, node.detail + 1)
        case "sum" | "max":
            return shapes.reduce(node.op, x, tuple(axis + 1 for axis in node.detail))
        case "cumsum":
            return shapes.cumsum(x, node.detail + 1)
        case "take":
            table = shapes.reshape(x, (math.prod(x.shape[:2]), *x.shape[2:]))
            return shapes.take(table, _in_one_table(args[1], x.shape[1]))
        case "scatter":
            table = shapes.scatter(x, _in_one_table(args[1], len(node)), count * len(node))
            return shapes.reshape(table, shape)
        case "scan":
            return _scan(node.detail, args, count)
        case "item":
            is_carry = node.detail < len(x.detail.carries)
            return item(x, node.detail) if is_carry else shapes.moveaxis(item(x, node.detail), 1, 0)
    raise UnsupportedError(f"{node.op} cannot be computed for many values at once.")


def _in_one_table(index: Expr, rows: int) -> Expr:
    """Positions in each table of a stack, as positions in the tables laid end to end."""
    starts = rows * np.arange(len(index)).reshape(-1, *[1] * (index.ndim - 1))
    return apply("minimum", apply("maximum", index, 0), rows - 1) + constant(starts)


def _scan(loop: Loop, args: list[Expr], count: int) -> Expr:
    init, xs, closed = loop.split(args)

    def step(carries: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        stacks = dict(zip(loop.inputs, [*carries, *rows, *closed], strict=True))
        body = vectorize(loop.updates + loop.outputs, stacks, count)
        return body[: len(carries)], body[len(carries) :]

    by_step = [shapes.moveaxis(x, 0, 1) for x in xs]
    finals, outputs = scan(step, init, by_step, loop.length, loop.reverse)
    return (finals + outputs)[0].args[0]
