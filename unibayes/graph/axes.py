"""How each primitive keeps, moves or mixes an axis. Every question about rows asks this table."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from unibayes.graph.elementwise import ELEMENTWISE
from unibayes.graph.expr import Expr
from unibayes.graph.row_index import inherit_rows


class Action(Enum):
    """What an operation does with the positions along one axis of an operand."""

    KEEPS = auto()
    """Position i of the result needs only position i of the operand."""
    REPEATS = auto()
    """The axis has one position, which is broadcast."""
    REGROUPS = auto()
    """A reshape splits the axis, or joins it to others."""
    INDEXES = auto()
    """An index chooses among the positions."""
    SHIFTS = auto()
    """A slice, a padding or a concatenation gives the positions other places."""
    MIXES = auto()
    """The positions are combined, as by a sum."""
    RECURS = auto()
    """Each position depends on those before it."""
    HIDES = auto()
    """The operand enters a loop's body or a solver, which may do anything with it."""


class Flow(NamedTuple):
    action: Action
    axis: int | None = None
    """Where the positions lie in the result, if they lie along an axis."""


def flow(node: Expr, operand: int, axis: int) -> Flow:
    """What becomes of one axis of one operand of a node."""
    return _RULES[node.op](node, operand, axis)


def row_operands(node: Expr, rank: int = 1) -> list[int]:
    """The operands whose first `rank` axes are kept as the node's own first axes."""
    return [
        i
        for i, arg in enumerate(node.args)
        if arg.ndim >= rank and all(flow(node, i, a) == (Action.KEEPS, a) for a in range(rank))
    ]


def inherit_kept_rows(values: object, node: Expr) -> None:
    """Note that `values`, which `node` came to, hold the rows of the data that it keeps apart."""
    stack, seen = [(node, axis) for axis in range(node.ndim)], set()
    while stack:
        node, axis = stack.pop()
        if node.op == "constant" and axis == 0:
            inherit_rows(values, node.detail.array)
        for i, arg in enumerate(node.args if node.op != "item" else ()):
            for at in range(arg.ndim):
                action, place = flow(node, i, at)
                if (
                    action in (Action.KEEPS, Action.RECURS)
                    and place == axis
                    and (arg, at) not in seen
                ):
                    seen.add((arg, at))
                    stack.append((arg, at))


def _kept(node: Expr, operand: int, axis: int) -> Flow:
    return Flow(Action.KEEPS, axis)


def _kept_unless(is_affected: bool, action: Action, axis: int) -> Flow:
    if not is_affected:
        return Flow(Action.KEEPS, axis)
    return Flow(action, None if action is Action.MIXES else axis)


def _broadcast(node: Expr, operand: int, axis: int) -> Flow:
    (x,) = node.args
    moved = axis + node.ndim - x.ndim
    return _kept_unless(x.shape[axis] != node.shape[moved], Action.REPEATS, moved)


def _reshape(node: Expr, operand: int, axis: int) -> Flow:
    old, new = node.args[0].shape, node.shape
    before = math.prod(old[:axis])
    for a, size in enumerate(new):
        if (math.prod(new[:a]), size) == (before, old[axis]) and (size > 1 or a >= axis):
            return Flow(Action.KEEPS, a)
    first = (a for a in range(len(new)) if math.prod(new[: a + 1]) > before)
    return Flow(Action.REGROUPS, next(first, None))


def _part(node: Expr, operand: int, axis: int) -> Flow:
    whole = node.args[0] if node.op == "slice" else node
    return _kept_unless(node.detail[axis] != range(whole.shape[axis]), Action.SHIFTS, axis)


def _reduction(node: Expr, operand: int, axis: int) -> Flow:
    moved = axis - sum(gone < axis for gone in node.detail)
    return _kept_unless(axis in node.detail, Action.MIXES, moved)


def _take(node: Expr, operand: int, axis: int) -> Flow:
    rank = node.args[1].ndim
    if operand == 1:
        return Flow(Action.KEEPS, axis)
    return (
        Flow(Action.KEEPS, axis + rank - 1) if axis else Flow(Action.INDEXES, 0 if rank else None)
    )


def _scatter(node: Expr, operand: int, axis: int) -> Flow:
    rank = node.args[1].ndim
    return _kept_unless(axis < rank, Action.MIXES, axis - rank + 1)


def _matmul(node: Expr, operand: int, axis: int) -> Flow:
    return _kept_unless(axis == node.ndim - 1 - operand, Action.MIXES, axis)


def _factorization(node: Expr, operand: int, axis: int) -> Flow:
    is_mixed = axis == node.ndim - 2 or (operand, axis) == (0, node.ndim - 1)
    return _kept_unless(is_mixed, Action.MIXES, axis)


def _scan(node: Expr, operand: int, axis: int) -> Flow:
    _, rows, _ = node.detail.split(range(len(node.args)))
    return Flow(Action.RECURS if axis == 0 and operand in rows else Action.HIDES)


_RULES: dict[str, Callable[[Expr, int, int], Flow]] = {
    **dict.fromkeys(ELEMENTWISE, _kept),
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": lambda node, operand, axis: Flow(Action.KEEPS, node.detail.index(axis)),
    **dict.fromkeys(("slice", "pad"), _part),
    "concatenate": lambda node, _, axis: _kept_unless(axis == node.detail, Action.SHIFTS, axis),
    "take": _take,
    "scatter": _scatter,
    **dict.fromkeys(("sum", "max"), _reduction),
    "cumsum": lambda node, _, axis: _kept_unless(axis == node.detail, Action.RECURS, axis),
    "matmul": _matmul,
    **dict.fromkeys(("cholesky", "solve", "solve_triangular"), _factorization),
    "scan": _scan,
    "odeint": lambda node, operand, axis: Flow(Action.HIDES),
}
