"""Sort the rows of a long sum by group, and stack each group's rows in columns of one height.

A column then needs one gather of its group's effects, and its gradient one scatter, where each row
needed its own. Columns stand side by side in tiles, one vector wide. Rows that do not fill a
column, or a tile, stay as they were.

Buys: a multilevel model's gradient runs in whole vectors for one factor and those that it nests in.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.algebra import is_scalar
from unibayes_native.compiler.passes.collapse import by_row, cells
from unibayes_native.compiler.passes.rows import on_rows

_HEIGHTS = (5, 8, 12, 16, 24, 32, 64)
_TILE, _FEWEST_COLUMNS = 8, 32
_COST_OF_A_COLUMN = 1.5  # In gathers of a row.
_FEWEST_SAVED = 1500  # Gathers. Fewer do not repay the compiling of a second loop.


class _Plan(NamedTuple):
    saved: float
    height: int
    groups: np.ndarray


def in_group_columns(density: Expr) -> Expr:
    """The same value, with each long sum over rows stacked if that saves enough."""
    sums = defaultdict(list)
    for node in graph.topological([density]):
        if node.op == "sum" and node.args[0].ndim == 1 and len(node.args[0]) > _FEWEST_SAVED / 4:
            nodes = by_row(node.args[0])
            if all(map(_can_be_reordered, nodes)):
                sums[len(node.args[0])].append((node, nodes))
    new: dict[Expr, Expr] = {}
    for members in sums.values():
        nodes = list(dict.fromkeys(x for _, some in members for x in some))
        codes = [x.args[1].detail.array for x in nodes if x.op == "take"]
        if codes and (plan := _best_plan(codes)).saved >= _FEWEST_SAVED:
            terms = [x.args[0] for x, _ in members]
            parts = [_on_rows(terms, nodes, rows) for rows in _stacked(plan) if rows.size]
            for (x, _), *pieces in zip(members, *parts, strict=True):
                new[x] = graph.as_expr(sum(piece.sum() for piece in pieces))
    return graph.substitute([density], new)[0]


def _can_be_reordered(x: Expr) -> bool:
    is_gather = x.op == "take" and x.args[1].op == "constant" and x.args[1].ndim == 1
    return is_gather or x.op in graph.ELEMENTWISE or x.op == "constant" or is_scalar(x)


def _best_plan(codes: list[np.ndarray]) -> _Plan:
    """Group by the best factor, or by its cells with one more."""
    factors = [np.unique(x, return_inverse=True)[1] for x in {id(x): x for x in codes}.values()]

    def best(candidates: list[np.ndarray]) -> _Plan:
        return max((_plan(x, codes) for x in candidates), key=lambda plan: plan.saved)

    groups = best(factors).groups
    return best([cells(groups, x) for x in factors])


def _plan(groups: np.ndarray, codes: list[np.ndarray]) -> _Plan:
    sizes = np.bincount(groups)
    member = np.empty(len(sizes), dtype=int)
    member[groups] = np.arange(len(groups))
    settled = sum(np.array_equal(x[member][groups], x) for x in codes)

    def saved(height: int) -> float:
        columns = (sizes // height).sum()
        return settled * columns * (height - _COST_OF_A_COLUMN) * (columns >= _FEWEST_COLUMNS)

    height = max(_HEIGHTS, key=saved)
    return _Plan(saved(height), height, groups)


def _stacked(plan: _Plan) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the rows by tile, level and column, and of those that are left over.

    The groups take turns, since an addition to one group's gradient waits for the one before it.
    """
    order, sizes = np.argsort(plan.groups, kind="stable"), np.bincount(plan.groups)
    rank = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    spare = rank - np.repeat(sizes - sizes % plan.height, sizes)
    turn = np.where(spare < 0, rank // plan.height, len(order) + spare)
    order = order[np.argsort(turn, kind="stable")]
    tiled = (sizes // plan.height).sum() // _TILE * _TILE * plan.height
    return order[:tiled].reshape(-1, _TILE, plan.height).swapaxes(1, 2), order[tiled:]


def _on_rows(terms: list[Expr], nodes: list[Expr], rows: np.ndarray) -> list[Expr]:
    def part(leaf: Expr) -> Expr:
        data = (leaf.args[1] if leaf.op == "take" else leaf).detail.array[rows]
        is_settled = rows.ndim > 1 and (data == data[:, :1]).all()
        kept = graph.constant(data[:, 0] if is_settled else data)
        kept = graph.take(leaf.args[0], kept) if leaf.op == "take" else kept
        return graph.broadcast(graph.expand(kept, 1), rows.shape) if is_settled else kept

    return on_rows(terms, rows.shape, part, {x for x in nodes if x.op == "take"})
