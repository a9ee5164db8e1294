"""Reduce a sum of squares that is affine in the unknowns to its sufficient statistics.

With [X y] = QR, |Xb + y|² = |R (b, 1)|². X'X would square the condition number.

Buys: a normal regression's gradient does not grow with its rows.
"""

from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.algebra import is_scalar
from unibayes_native.compiler.passes.collapse import by_row, is_sum_over_rows, row_data
from unibayes_native.compiler.passes.rewrite import Rules, source_of

LEAST_SQUARES = Rules()
_MOST_COLUMNS = 4000
# The factorisation costs rows * columns², and must repay that in a short run's gradients.
_MOST_COST_IN_GRADIENTS = 20_000
_ROWS_PER_BLOCK = 8192
_GATHER_COST = 8  # In columns of a product.


class Block(NamedTuple):
    """scale[i] * (data[i] @ coefficients), or scale[i] * coefficients[data[i]] if `gathers`."""

    coefficients: Expr
    scale: np.ndarray | float = 1.0
    data: np.ndarray | None = None
    gathers: bool = False

    def columns(self, rows: slice, count: int) -> np.ndarray:
        scale = np.broadcast_to(self.scale, count)[rows, None]
        if self.data is None:
            return scale
        if self.gathers:
            size = self.coefficients.size
            return scale * (self.data[rows, None].clip(0, size - 1) == np.arange(size))
        return scale * self.data[rows]


_ONE = graph.constant(1.0)


def as_blocks(x: Expr, most_unknowns: int) -> list[Block] | None:
    """`x` as a sum of blocks, or None if it is not affine in a few unknowns."""
    found: dict[Expr, list[Block]] = {}
    for node in by_row(x):
        blocks = _combine(node, found) if node.op in graph.ELEMENTWISE else _leaf(node)
        if blocks is None or sum(block.coefficients.size for block in blocks) > most_unknowns:
            return None
        found[node] = blocks
    return found[x]


def _leaf(node: Expr) -> list[Block] | None:
    if is_scalar(node):
        return [Block(source_of(node))]
    if (data := row_data(node)) is None:
        return None
    if node.op == "constant":
        return [Block(_ONE, data.detail.array.astype(float))]
    if node.op == "take":
        return [Block(node.args[0], data=data.detail.array, gathers=True)]
    return [Block(node.args[0].args[1], data=data.detail.array)]


def _combine(node: Expr, found: dict[Expr, list[Block]]) -> list[Block] | None:
    def scaled(x: Expr, factor: np.ndarray | float) -> list[Block]:
        return [block._replace(scale=block.scale * factor) for block in found[x]]

    if node.op == "negative":
        return scaled(node.args[0], -1)
    if node.op in ("add", "subtract"):
        return found[node.args[0]] + scaled(node.args[1], 1 if node.op == "add" else -1)
    for a, b in (node.args, node.args[::-1]) if node.op == "multiply" else ():
        if b.op == "constant":
            return scaled(a, b.detail.array.astype(float))
        if is_scalar(b):
            return [k._replace(coefficients=k.coefficients * source_of(b)) for k in found[a]]
    return None


@LEAST_SQUARES.on("sum")
def by_triangular_factor(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    if not is_sum_over_rows(node) or x.op != "square" or node.is_known:
        return None
    if (blocks := as_blocks(x.args[0], _MOST_COLUMNS)) is None:
        return None
    rows, columns = len(x), sum(block.coefficients.size for block in blocks)
    per_row = sum(_GATHER_COST if b.gathers else b.coefficients.size for b in blocks)
    is_cheaper = 2 * columns <= rows and 2 * columns**2 <= rows * per_row
    if not is_cheaper or columns**2 > _MOST_COST_IN_GRADIENTS * per_row:
        return None
    factor = np.zeros((0, columns))
    for start in range(0, rows, _ROWS_PER_BLOCK):  # In pieces, so that X is never held whole.
        piece = np.hstack([b.columns(slice(start, start + _ROWS_PER_BLOCK), rows) for b in blocks])
        if not np.isfinite(piece).all():
            return None
        factor = np.linalg.qr(np.vstack([factor, piece]), mode="r")
    coefficients = graph.concatenate([block.coefficients.ravel() for block in blocks], 0)
    return graph.apply("square", factor @ coefficients).sum()
