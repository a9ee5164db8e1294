"""Do without gathers. Each costs as much as ten sums, and the scatter that is its slope more.

Buys: effects of nested groups are added once for each group, and a part of the rows, such as the
censored ones, is computed from its own data.
"""

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.algebra import is_scalar
from unibayes_native.compiler.passes.collapse import FEWEST_ROWS, addends, by_row, row_data
from unibayes_native.compiler.passes.rewrite import Rules
from unibayes_native.compiler.passes.rows import at_rows
from unibayes_native.compiler.work import work

GATHERS = Rules()
_MOST_WORK_REPEATED = 6.0  # Nanoseconds a row. Other parts may need the same rows.


def _codes(x: Expr) -> np.ndarray | None:
    """Of a long gather from a vector."""
    if x.op != "take" or x.args[1].op != "constant" or x.args[0].ndim != 1 or x.ndim != 1:
        return None
    if len(x) < FEWEST_ROWS:
        return None
    return x.args[1].detail.array.clip(0, len(x.args[0]) - 1).astype(np.intp)


@GATHERS.on("add")
def nested_effects(node: Expr, ranges: graph.Ranges) -> Expr | None:
    """a[i] + b[j] = (a + b[f])[i], where j = f[i] in every row."""
    if node.ndim != 1 or len(node) < FEWEST_ROWS:
        return None
    before, last = node.args
    if (new := _codes(last)) is None:
        return None
    terms = addends(before)
    for k, term in enumerate(terms):
        if (old := _codes(term)) is None:
            continue
        for fine, i, coarse, j in ((term, old, last, new), (last, new, term, old)):
            table, index = fine.args
            parents = np.full(len(table), j[0])
            parents[i] = j
            if 2 * len(table) <= len(node) and np.array_equal(parents[i], j):
                table += graph.take(coarse.args[0], graph.constant(parents))
                # It comes last, since the others may cancel, as a time and its origin do.
                return sum(terms[:k] + terms[k + 1 :]) + graph.take(table, index)
    return None


@GATHERS.on("take")
def from_its_own_rows(node: Expr, ranges: graph.Ranges) -> Expr | None:
    x = node.args[0]
    if node.is_known or x.op not in graph.ELEMENTWISE or (rows := _codes(node)) is None:
        return None
    leaves = (y for y in by_row(x) if y.op not in graph.ELEMENTWISE and not is_scalar(y))
    if len(rows) > len(x) or any(row_data(leaf) is None for leaf in leaves):
        return None
    return at_rows(x, rows) if work([x]) <= _MOST_WORK_REPEATED * len(x) else None


@GATHERS.on("sum")
def in_any_order(node: Expr, ranges: graph.Ranges) -> Expr | None:
    """Parts that were computed apart need not be put back in order to be added up."""
    (x,) = node.args
    if (rows := _codes(x)) is None or x.args[0].op != "concatenate":
        return None
    if len(rows) != len(x.args[0]) or np.bincount(rows).max() > 1:
        return None
    return graph.as_expr(sum(part.sum() for part in x.args[0].args))
