"""What a graph costs, by counting. Choices made from a clock would not repeat with the seed."""

from collections.abc import Sequence

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.scans import LoopInLanes, is_in_scalars

# Rough nanoseconds for one element in a vector loop.
_FREE = {"constant", "variable", "broadcast", "reshape", "transpose", "slice", "item"}
_PLAIN, _LOOP = 0.12, 1.0
_ALONE = 2.5  # How much dearer an operation is on one number.
_TYPICAL_STEPS = 100
_COSTS = {
    **dict.fromkeys(("divide", "sqrt", "take", "scatter", "cumsum"), 0.8),
    **dict.fromkeys(("exp", "decay", "expm1", "log", "log1p", "tanh"), 2.0),
    **dict.fromkeys(("lgamma", "digamma", "erf", "erfc", "log_ndtr"), 6.0),
    **dict.fromkeys(("power", "sin", "cos", "arctan"), 20.0),
    **dict.fromkeys(("zeta", "gammainc", "gammaincc", "betainc"), 200.0),
}


def work(outputs: Sequence[Expr]) -> float:
    return sum(map(_work, graph.topological(outputs)))


def _work(node: Expr) -> float:
    if node.op in _FREE:
        return 0.0
    if node.op == "scan" and is_in_scalars(loop := node.detail):
        body = graph.topological(loop.updates + loop.outputs)
        step = sum(_COSTS.get(x.op, _PLAIN) for x in body if x.args)
        return loop.length * step * (1 if isinstance(loop, LoopInLanes) else _ALONE)
    if node.op == "scan":
        return node.detail.length * work(node.detail.updates + node.detail.outputs)
    if node.op == "odeint":
        return (node.detail.length + _TYPICAL_STEPS) * work(node.detail.updates)
    if node.op in ("matmul", "cholesky", "solve", "solve_triangular"):
        return 0.15 * node.size * node.args[0].shape[-1]
    size = node.size if node.op == "take" else max(node.size, node.args[0].size)
    return _LOOP + size * _COSTS.get(node.op, _PLAIN)
