"""Cut a long loop over scalars into stretches, which run side by side in the lanes of a vector.

A vector must then hold one step of each stretch. So the data are put in that order, once, and the
vector loops and sums around the scans work in it too. `codegen.stretches` joins the stretches.

Buys: a recursion that is linear, as every reverse pass is, or that forgets its start, as a filter
does, takes a quarter of the turns or fewer.
"""

from collections.abc import Sequence

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.scans import LANES, LoopInLanes, is_in_scalars
from unibayes_native.compiler.schedule import REDUCTIONS, is_elementwise

_FEWEST_STEPS, _MOST_CARRIES = 128, 16
_LANE_BY_LANE = frozenset(["power", "sin", "cos", "arctan", "gammainc", "gammaincc", "betainc"])


def interleaved(length: int) -> np.ndarray:
    """The first step of each stretch, then the second, and so on. Later stretches may be longer."""
    turns, left = divmod(length, LANES)
    starts = np.arange(LANES) * turns + (np.arange(LANES) - (LANES - left)).clip(0)
    return np.append(np.arange(turns)[:, None] + starts, starts[LANES - left :] + turns)


def in_lanes(outputs: Sequence[Expr]) -> list[Expr]:
    scans = [x for x in graph.topological(outputs) if x.op == "scan" and _suits_lanes(x.detail)]
    for length in dict.fromkeys(x.detail.length for x in scans):
        carries = sum(len(x.detail.carries) for x in scans if x.detail.length == length)
        reordered, copies = _reordered(outputs, length)
        outputs = reordered if copies <= carries else outputs
    return list(outputs)


def _suits_lanes(loop: graph.Loop) -> bool:
    if loop.length < _FEWEST_STEPS or len(loop.carries) > _MOST_CARRIES or not is_in_scalars(loop):
        return False
    return _LANE_BY_LANE.isdisjoint(x.op for x in graph.topological(loop.updates + loop.outputs))


def _reordered(outputs: Sequence[Expr], length: int) -> tuple[list[Expr], int]:
    """With the scans of one length in lanes; and how many columns each call must then reorder."""
    order = interleaved(length)
    there, back = graph.constant(order), graph.constant(np.argsort(order))
    plain, mixed = dict[Expr, Expr](), dict[Expr, Expr]()

    def is_in_lanes(x: Expr) -> bool:
        return isinstance(x.detail, LoopInLanes)

    for node in graph.topological(outputs):
        args, is_column = [plain[x] for x in node.args], node.shape == (length,)
        if node.op == "scan" and node.detail.length == length and _suits_lanes(node.detail):
            init, rows, _ = node.detail.split(node.args)
            args[len(init) : len(init) + len(rows)] = [mixed[x] for x in rows]
            plain[node] = Expr("scan", tuple(args), (), LoopInLanes(**vars(node.detail)))
        elif node.op in REDUCTIONS and not node.shape and node.args[0] in mixed:
            plain[node] = graph.with_args(node, [mixed[node.args[0]]])
        elif is_column and (is_elementwise(node) or any(map(is_in_lanes, args))):
            mixed[node] = graph.with_args(node, [mixed.get(x, plain[x]) for x in node.args])
            plain[node] = graph.take(mixed[node], back)
        else:
            plain[node] = graph.with_args(node, args)
            if is_column:
                mixed[node] = _in_order(plain[node], there)
    outputs = [plain[x] for x in outputs]
    return outputs, sum(not {there, back}.isdisjoint(x.args) for x in graph.topological(outputs))


def _in_order(column: Expr, order: Expr) -> Expr:
    if column.op == "constant":
        return graph.constant(column.detail.array[order.detail.array])
    if column.op == "take" and column.args[0].ndim == 1 and column.args[1].op == "constant":
        return graph.take(column.args[0], _in_order(column.args[1], order))
    return column if column.op == "broadcast" else graph.take(column, order)
