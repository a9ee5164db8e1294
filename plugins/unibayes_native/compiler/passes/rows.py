"""Rebuild a graph on some of its rows."""

from collections.abc import Callable, Container, Sequence

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes.graph.axes import row_operands
from unibayes_native.compiler.schedule import is_elementwise

_BY_ROW = ("matmul", "reshape", "broadcast", "take", "slice", "concatenate", "sum", "max")


def cut_operands(node: Expr) -> list[int] | None:
    """The operands whose rows give the node's own. None if it must be computed whole."""
    if is_elementwise(node):
        return list(range(len(node.args)))
    cut = row_operands(node) if node.op in _BY_ROW else []
    return cut if cut or node.op == "broadcast" else None


def on_rows(
    outputs: Sequence[Expr],
    rows: graph.Shape,
    part: Callable[[Expr], Expr],
    whole: Container[Expr] = (),
) -> list[Expr]:
    """`outputs`, with the shape `rows` in place of their first axis.

    `part` gives those rows of each node that must be computed whole, or is in `whole`.
    """
    order, needed = graph.topological(outputs), set(outputs)
    cuts: dict[Expr, list[int] | None] = {}
    for node in reversed(order):
        if node in needed:
            cuts[node] = None if node in whole else cut_operands(node)
            needed.update(node.args[i] for i in cuts[node] or ())
    new: dict[Expr, Expr] = {}
    for node, cut in reversed(cuts.items()):
        if cut is None:
            new[node] = part(node)
        else:
            args = tuple(new[arg] if i in cut else arg for i, arg in enumerate(node.args))
            detail = (*map(range, rows), *node.detail[1:]) if node.op == "slice" else node.detail
            new[node] = Expr(node.op, args, (*rows, *node.shape[1:]), detail)
    return [new[node] for node in outputs]


def at_rows(x: Expr, rows: np.ndarray) -> Expr:
    """`x[rows]`, computed from those rows of the data."""
    index = graph.constant(rows)
    return on_rows([x], rows.shape, lambda whole: graph.take(whole, index))[0]
