"""Reduce a sum of squares to a small triangular factor for each group of rows.

Within a group, the residuals are a few known columns times unknowns that all its rows share.

Buys: the gradient of a normal model with varying slopes costs its groups, and not its rows.
"""

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.collapse import cells, is_sum_over_rows
from unibayes_native.compiler.passes.least_squares import Block, as_blocks
from unibayes_native.compiler.passes.rewrite import Rules

GROUP_SQUARES = Rules()
_MOST_COLUMNS = 8


@GROUP_SQUARES.on("sum")
def by_a_factor_for_each_group(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    if not is_sum_over_rows(node) or x.op != "square" or node.is_known:
        return None
    blocks = as_blocks(x.args[0], most_unknowns=len(x))
    if not blocks or any(block.data is not None and not block.gathers for block in blocks):
        return None
    groups = cells(np.zeros(len(x), int), *(b.data for b in blocks if b.data is not None))
    member = np.unique(groups, return_index=True)[1]
    if len(member) == 1 or (found := _distinct_columns(blocks, member, len(x))) is None:
        return None
    columns, unknowns = found
    if len(member) * len(columns) > len(x) / 2 or not np.isfinite(np.stack(columns)).all():
        return None
    factors, count = _factors(np.transpose(columns), groups), len(columns)
    rows = (sum(unknowns[j] * factors[:, i, j] for j in range(i, count)) for i in range(count))
    return graph.as_expr(sum(graph.apply("square", row) for row in rows)).sum()


def _distinct_columns(
    blocks: list[Block], member: np.ndarray, rows: int
) -> tuple[list[np.ndarray], list[Expr]] | None:
    """The columns, and what multiplies each in the group of each `member`."""
    columns: list[np.ndarray] = []
    unknowns: list[Expr] = []
    for block in blocks:
        column = np.broadcast_to(block.scale, rows)
        unknown = block.coefficients
        if block.data is not None:
            unknown = graph.take(unknown, graph.constant(block.data[member]))
        twin = next((j for j, x in enumerate(columns) if np.array_equal(x, column)), None)
        if twin is not None:
            unknowns[twin] += unknown
        elif len(columns) == _MOST_COLUMNS:
            return None
        else:
            columns.append(column)
            unknowns.append(unknown)
    return columns, unknowns


def _factors(design: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """R of the QR factorisation of each group's rows. Groups of one size are done together."""
    order, sizes, count = np.argsort(groups, kind="stable"), np.bincount(groups), design.shape[1]
    starts, factors = np.cumsum(sizes) - sizes, np.zeros((len(sizes), count, count))
    for size in np.unique(sizes):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        factors[sizes == size, : min(size, count)] = np.linalg.qr(design[rows], mode="r")
    return factors
