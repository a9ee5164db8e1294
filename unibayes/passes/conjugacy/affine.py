"""Prove that an expression is affine in some latents, and find its sparse matrix.

Which elements a row touches is worked out now, in NumPy. The coefficients stay expressions, so they
may depend on any other latent.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes.graph.vectorize import vectorize
from unibayes.passes.conjugacy.elements import MOVES, NONE, Mismatch, filled, fixed, sources

_NARROW = 8
_MOST_ENTRIES = 2**28
_MOST_SCANNED = 500  # A scan's matrix is dense, so each use of it is cubic in this.


class Rows(NamedTuple):
    """Row i stands for the sum over k of coef[i, k] * element[index[i, k]].

    `index` has a single row when all rows share it, as those of a design matrix do.
    """

    coef: Expr
    index: np.ndarray  # type: ignore[assignment]

    @property
    def width(self) -> int:
        return self.index.shape[1]

    @property
    def full_index(self) -> np.ndarray:
        return np.broadcast_to(self.index, self.coef.shape)


def linear_part(x: Expr, starts: Mapping[Expr, int]) -> Rows:
    """A row for each element of `x`, in the variables whose first elements are at `starts`."""
    found = {
        node: Rows(filled(1.0, (node.size, 1)), start + np.arange(node.size)[:, None])
        for node, start in starts.items()
    }
    for node in graph.topological([x], stop=starts):
        # A scan has no value of its own, so each item of it is taken from the scan's operands.
        parts = [found.get(arg) for arg in (node.args[0] if node.op == "item" else node).args]
        if node.op != "scan" and any(part is not None for part in parts):
            found[node] = _compact(_rule(node, parts))
    return found.get(x) or _empty(x.size)


def gather(rows: Rows, positions: np.ndarray) -> Rows:
    """For each row of `positions`, the sum of the rows that it lists; NONE lists none."""
    shape = (len(positions), positions.shape[1] * rows.width)
    require_room(math.prod(shape))
    coef, is_absent = graph.take(rows.coef, fixed(np.maximum(positions, 0))), positions < 0
    if len(rows.index) == 1 and not is_absent.any():
        return Rows(coef.reshape(shape), np.tile(rows.index, positions.shape[1]))
    if is_absent.any():
        coef = graph.times(coef, fixed(~is_absent[..., None]))
    index = np.where(is_absent[..., None], NONE, rows.full_index[positions])
    return Rows(coef.reshape(shape), index.reshape(shape))


def require_room(entries: int) -> None:
    if entries > _MOST_ENTRIES:
        raise Mismatch(f"it ties so many elements together that it needs {entries:,} numbers")


def _rule(node: Expr, parts: list[Rows | None]) -> Rows:
    args = node.args
    match node.op, parts:
        case "item", _:
            return _scanned(node, parts)
        case "reshape", [Rows() as a]:
            return a
        case "broadcast", [Rows() as a] if args[0].size == 1:
            return Rows(graph.broadcast(a.coef, (node.size, a.width)), a.index)
        case "take", [Rows() as a, None] if not args[1].is_known:
            return _chosen(a, *args)
        case "concatenate", _:
            every = [part or _empty(arg.size) for part, arg in zip(parts, args, strict=True)]
            return gather(_stacked(every), sources(node)[:, None])
        case op, [Rows() as a] | [Rows() as a, None] if op in MOVES:
            return gather(a, sources(node)[:, None])
        case "negative", [Rows() as a]:
            return _negated(a)
        case "add", [a, b]:
            return _sum(a, b)
        case "subtract", [a, b]:
            return _sum(a, b and _negated(b))
        case "multiply" | "times" | "divide", [Rows() as a, None]:
            return _scaled(a, node.op, args[1])
        case "multiply" | "times", [None, Rows() as b]:
            return _scaled(b, node.op, args[0])
        case "where", [None, a, b]:
            return _sum(
                a and _scaled(a, "times", args[0] != 0), b and _scaled(b, "times", args[0] == 0)
            )
        case "sum", [Rows() as a]:
            elements = np.moveaxis(_numbers(args[0]), node.detail, range(-len(node.detail), 0))
            return gather(a, elements.reshape(node.size, args[0].size // max(node.size, 1)))
        case "cumsum", [Rows() as a]:
            before, n = math.prod(node.shape[: node.detail]), node.shape[node.detail]
            require_room(node.size * n)
            return _product(filled(np.tri(n), (before, n, n)), a, (before, n, -1))
        case "matmul", [None, Rows() as b]:
            return _product(args[0], b, args[1].shape)
        case "matmul", [Rows() as a, None]:
            if args[0].size == args[0].shape[-1]:
                return _product(args[1].mT, a, args[0].mT.shape)
            weights = args[1].mT[..., None, :, :]
            return _combined(a, _numbers(args[0])[..., None, :], weights)
        case "solve" | "solve_triangular", [None, Rows() as b]:
            identity = filled(np.eye(args[0].shape[-1]), args[0].shape)
            inverse = Expr(node.op, (args[0], identity), identity.shape, node.detail)
            return _product(inverse, b, args[1].shape)
    raise Mismatch(f"`{node}` is not affine in the normal latents")


def _scanned(item: Expr, parts: list[Rows | None]) -> Rows:
    """A scan whose step is affine is affine too, and its matrix is its Jacobian."""
    (scan,) = item.args
    _require_affine_step(scan.detail, item.detail, parts)
    live = {i: graph.variable("operand", x.shape) for i, x in enumerate(scan.args) if parts[i]}
    if item.size > _MOST_SCANNED:
        raise Mismatch(
            f"a recursion may give {_MOST_SCANNED} elements, and this gives {item.size:,}"
        )
    operands = [live.get(i, x) for i, x in enumerate(scan.args)]
    alone = graph.item(graph.with_args(scan, operands), item.detail)
    seed = graph.variable("seed", item.shape)
    slopes = graph.pullback([(alone, seed)], list(live.values()))
    slopes = graph.substitute(slopes, {x: graph.zeros_like(x) for x in live.values()})
    slopes = vectorize(slopes, {seed: fixed(np.eye(item.size).reshape(-1, *item.shape))}, item.size)
    products = (
        _product(slope.reshape(item.size, -1), rows, (len(rows.coef), 1))
        for slope, rows in zip(slopes, filter(None, parts), strict=True)
    )
    return functools.reduce(_sum, products)


def _require_affine_step(loop: graph.Loop, position: int, parts: list[Rows | None]) -> None:
    live = {x for x, part in zip(loop.inputs, parts, strict=True) if part}
    for _ in loop.carries:  # The latents may reach one more carry at each step.
        pairs = zip(loop.carries, loop.updates, strict=True)
        live |= {carry for carry, update in pairs if live.intersection(graph.variables([update]))}
    for x in (*loop.updates, (loop.updates + loop.stacked)[position]):
        linear_part(x, dict.fromkeys(live, 0))


def _numbers(x: Expr) -> np.ndarray:
    return np.arange(x.size).reshape(x.shape)


def _empty(count: int, width: int = 1) -> Rows:
    return Rows(filled(0.0, (count, width)), np.full((1, width), NONE))


def _negated(rows: Rows) -> Rows:
    return Rows(-rows.coef, rows.index)


def _scaled(rows: Rows, op: str, by: Expr) -> Rows:
    return Rows(graph.apply(op, rows.coef, by.reshape(by.size, 1)), rows.index)


def _sum(a: Rows | None, b: Rows | None) -> Rows:
    if a is None or b is None:
        return a or b  # type: ignore[return-value]
    return Rows(a.coef + b.coef, a.index) if np.array_equal(a.index, b.index) else _beside(a, b)


def _beside(a: Rows, b: Rows) -> Rows:
    are_shared = len(a.index) == len(b.index) == 1
    index = np.hstack([a.index, b.index] if are_shared else [a.full_index, b.full_index])
    return Rows(graph.concatenate([a.coef, b.coef], 1), index)


def _stacked(parts: Sequence[Rows]) -> Rows:
    width = max(part.width for part in parts)
    parts = [_beside(part, _empty(len(part.coef), width - part.width)) for part in parts]
    coef = graph.concatenate([part.coef for part in parts], 0)
    return Rows(coef, np.vstack([part.full_index for part in parts]))


def _combined(rows: Rows, positions: np.ndarray, weights: Expr) -> Rows:
    """Weighted sums of rows, over the last axis of `positions` and `weights`."""
    *outer, terms = shape = graph.common_shape(positions.shape, weights.shape)
    count = math.prod(outer)
    require_room(count * terms * rows.width)
    coef, index = gather(rows, np.broadcast_to(positions, shape).reshape(count, terms))
    weights = graph.broadcast(weights, shape).reshape(count, terms, 1)
    return Rows((coef.reshape(count, terms, rows.width) * weights).reshape(coef.shape), index)


def _chosen(rows: Rows, table: Expr, index: Expr) -> Rows:
    """table[index] for an index that is unknown: every option, times whether it is the one."""
    options = np.arange(len(table))
    is_chosen = graph.take(fixed(options), index).reshape(index.size, 1, 1) == options
    return _combined(rows, _numbers(table).reshape(len(table), -1).T, is_chosen)


def _product(matrix: Expr, rows: Rows, shape: graph.Shape) -> Rows:
    """matrix @ B, where B has this shape and these rows."""
    count, inner = len(rows.coef), matrix.shape[-1]
    if count != inner:
        positions = np.swapaxes(np.arange(count).reshape(shape), -1, -2)[..., None, :, :]
        return _combined(rows, positions, matrix[..., None, :])
    matrix = matrix.reshape(matrix.shape[-2:])
    if rows.width == 1 and len(rows.index) == count:
        is_unit = rows.coef.is_known and (graph.evaluate([rows.coef])[0] == 1).all()
        return Rows(matrix if is_unit else matrix * rows.coef.T, rows.index.T)
    dense = _dense(rows)
    return Rows(matrix @ dense.coef, dense.index)


def _dense(rows: Rows) -> Rows:
    """The same rows, with one column for each element that any of them touches."""
    elements, columns = np.unique(rows.index, return_inverse=True)
    count, columns = len(rows.coef), columns.reshape(rows.index.shape)
    require_room(count * len(elements))
    places = np.arange(count)[:, None] * len(elements) + columns
    coef = graph.scatter(rows.coef.ravel(), fixed(places.ravel()), count * len(elements))
    return Rows(coef.reshape(count, len(elements)), elements[None])


def _compact(rows: Rows) -> Rows:
    is_wasteful = rows.width > _NARROW and rows.width > len(np.unique(rows.index))
    return _dense(rows) if is_wasteful else rows
