"""Write out short axes that lie beside a long one, such as a mixture's components.

Buys: the columns become separate vectors, so that all the work on a row fuses into one loop.
"""

import functools
import operator

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.rewrite import Rules

UNROLL = Rules()
SHORT = 4
LONG = 16
_MOST_COLUMNS = 16
# Above this many products, BLAS beats a fused loop.
_MOST_PRODUCTS = 4096


def _is_short(shape: graph.Shape, axis: int) -> bool:
    # One short axis only, or the copies would multiply.
    others = [size for a, size in enumerate(shape) if a != axis and size != 1]
    return 1 < shape[axis] <= SHORT and bool(others) and min(others) > SHORT and max(others) > LONG


def _columns(x: Expr, axis: int) -> list[Expr]:
    return [graph.slice_along(x, axis, range(i, i + 1)) for i in range(x.shape[axis])]


@UNROLL.on("sum", "max")
def reduce_by_columns(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    if x.op not in graph.ELEMENTWISE and x.op != "concatenate":
        return None
    for axis in node.detail:
        if _is_short(x.shape, axis):
            combine = functools.partial(graph.apply, "add" if node.op == "sum" else "maximum")
            return graph.reduce(node.op, functools.reduce(combine, _columns(x, axis)), node.detail)
    return None


@UNROLL.on("slice")
def compute_one_column(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,), window = node.args, node.detail
    cut = [axis for axis, size in enumerate(x.shape) if window[axis] != range(size)]
    if len(cut) != 1 or node.shape[cut[0]] != 1 or not _is_short(x.shape, cut[0]):
        return None
    (axis,) = cut
    if x.op in graph.ELEMENTWISE:
        return graph.apply(x.op, *(graph.slice_(arg, window) for arg in x.args))
    if x.op == "transpose":
        return graph.transpose(graph.slice_along(x.args[0], x.detail[axis], window[axis]), x.detail)
    if x.op == "take" and axis >= x.args[1].ndim:
        table, index = x.args
        return graph.take(graph.slice_along(table, axis - index.ndim + 1, window[axis]), index)
    return None


@UNROLL.on("take")
def select_within_rows(node: Expr, ranges: graph.Ranges) -> Expr | None:
    """One element from each short row, as a category's log probability is: no gather is needed."""
    flat, index = node.args
    if (flat.op, flat.ndim, index.op, index.ndim) != ("reshape", 1, "constant", 1):
        return None
    (table,) = flat.args
    if table.ndim != 2 or not LONG < len(table) == len(index) or table.shape[1] > _MOST_COLUMNS:
        return None
    rows, columns = np.divmod(index.detail.array, table.shape[1])
    if not np.array_equal(rows, np.arange(len(rows))):
        return None
    return graph.apply("where", columns[:, None] == np.arange(table.shape[1]), table, 0.0).sum(1)


@UNROLL.on("matmul")
def multiply_in_loops(node: Expr, ranges: graph.Ranges) -> Expr | None:
    a, b = node.args
    inner = a.shape[-1]
    if node.is_known:
        return None
    if node.ndim == 2 and 1 in node.shape and node.size > LONG and 0 < inner <= _MOST_COLUMNS:
        return functools.reduce(operator.add, map(operator.mul, _columns(a, 1), _columns(b, 0)))
    if not is_for_loops(node):
        return None
    if a.op == "constant" and node.shape[1:] == (1,) and len(a) > inner:
        # Stored by columns, so that this product and its slope both run along the longer axis.
        return (graph.constant(a.detail.array.T) * b).sum(0).reshape(node.shape)
    return as_a_sum(node) if min(inner, *node.shape[-2:]) <= SHORT else None


def is_for_loops(product: Expr) -> bool:
    """And not for BLAS."""
    inner = product.args[0].shape[-1]
    return product.ndim > 2 or 1 in (inner, product.size) or product.size * inner <= _MOST_PRODUCTS


def as_a_sum(product: Expr) -> Expr:
    a, b = product.args
    return (graph.expand(a, -1) * graph.expand(b, -3)).sum(-2)
