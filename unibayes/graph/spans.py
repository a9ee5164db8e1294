"""Which elements of an unknown each element of an expression may depend on."""

from collections.abc import Mapping, Sequence

import numpy as np

from unibayes.graph.elementwise import ELEMENTWISE
from unibayes.graph.evaluate import RULES, evaluate
from unibayes.graph.expr import Expr
from unibayes.graph.shapes import as_slice
from unibayes.graph.traverse import topological


def spans_of(outputs: list[Expr], latent: Expr) -> list[tuple[np.ndarray, np.ndarray]]:
    """The first and last element of the latent that each element of each output may depend on."""
    elements = np.arange(latent.size, dtype=float).reshape(latent.shape)
    firsts, lasts = (
        greatest_marks(outputs, {latent: -elements}),
        greatest_marks(outputs, {latent: elements}),
    )
    return [(-first, last) for first, last in zip(firsts, lasts, strict=True)]


def greatest_marks(outputs: Sequence[Expr], marks: Mapping[Expr, np.ndarray]) -> list[np.ndarray]:
    """For each element of the outputs, the greatest mark among the elements that it depends on."""
    found = dict(marks)

    def of(node: Expr) -> np.ndarray:
        return found[node] if node in found else np.broadcast_to(-np.inf, node.shape)

    for node in topological(outputs, stop=found):
        if any(arg in found for arg in node.args):
            found[node] = np.broadcast_to(_spread(node, [of(arg) for arg in node.args]), node.shape)
    return [of(node) for node in outputs]


def _spread(node: Expr, marks: list[np.ndarray]) -> np.ndarray:
    def top(x: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
        return x.max(axis, keepdims=True, initial=-np.inf)

    first, last = marks[0], marks[-1]
    match node.op:
        case op if op in ELEMENTWISE:
            return np.maximum.reduce(marks)
        case "take" if not node.args[1].is_known:
            return np.maximum(last.reshape(last.shape + (1,) * (first.ndim - 1)), top(first, 0)[0])
        case "take":
            return RULES["take"](node, first[None], evaluate([node.args[1]])[0][None])[0]
        case "pad":
            out = np.full(node.shape, -np.inf)
            out[tuple(map(as_slice, node.detail))] = first
            return out
        case "broadcast" | "reshape" | "transpose" | "slice" | "concatenate":
            return RULES[node.op](node, *(x[None] for x in marks))[0]
        case "scatter" if node.args[1].is_known:
            rows = evaluate([node.args[1]])[0].clip(0, len(node) - 1).astype(np.int64)
            out = np.full(node.shape, -np.inf)
            np.maximum.at(out, rows, first)
            return out
        case "sum" | "max":
            return top(first, node.detail).reshape(node.shape)
        case "cumsum":
            return np.maximum.accumulate(first, node.detail)
        case "matmul":
            return np.maximum(top(first, -1), top(last, -2))
        case "cholesky" | "solve" | "solve_triangular":
            return np.maximum(top(first, (-2, -1)), top(last, -2))
    return np.array(max(x.max(initial=-np.inf) for x in marks))
