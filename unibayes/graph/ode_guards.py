"""Keep adaptive steps from passing over a pulse whose time cannot be solved for.

Where the right side is flat, the error of a step gives no warning of what lies ahead. But a pulse
is made by comparing, or by a function such as exp that is flat far from 0, and the argument of that
does change. So no step may more than halve or double the distance of such an argument from 0.
"""

import numpy as np

from unibayes.graph import shapes
from unibayes.graph.elementwise import LOGICAL, apply
from unibayes.graph.expr import Expr, constant
from unibayes.graph.traverse import depends_on, topological

JUMPS = ("less", "less_equal", "floor")
CONSTANT, LINEAR, CURVED = range(3)
_PAIRS = ("less", "less_equal", "maximum", "minimum", "logaddexp")
_SATURATING = ("exp", "expm1", "sigmoid", "softplus", "tanh", "erf", "erfc", "log_ndtr")
_PIECEWISE_LINEAR = frozenset(
    [
        *("add", "subtract", "negative", "abs", "maximum", "minimum", "where"),
        *("broadcast", "reshape", "transpose", "slice", "pad", "concatenate", "take"),
        *("sum", "max", "cumsum"),
    ]
)
_RESOLUTION = 1e-6
_GENTLE_POWER = 4


def degree_of(op: str, inner: list[int]) -> int:
    """Whether an operation is constant, linear or curved in t, between switches."""
    if op in JUMPS or not any(inner):
        return CONSTANT
    if op == "take":
        return inner[0]
    if op in LOGICAL:
        return CURVED if CURVED in inner else CONSTANT
    if op in _PIECEWISE_LINEAR or (op == "divide" and not inner[1]):
        return max(inner)
    return min(sum(inner), CURVED) if op in ("multiply", "times", "matmul") else CURVED


def gap_of(node: Expr) -> Expr:
    """The argument whose zeros, or whole values for a floor, are where a node switches."""
    return node.args[0] - node.args[1] if node.op in _PAIRS else node.args[0]


def find_guards(slope: Expr, y: Expr, t: Expr, atol: float) -> Expr | None:
    """Two rows: the arguments to watch, and a change in each that is too small to hide a pulse."""
    order = topological([slope])
    varying, degrees, guards = depends_on(order, [y, t]), {y: CURVED, t: LINEAR}, []
    for node in order:
        if node in degrees:
            continue
        inner = [degrees[arg] for arg in node.args]
        degrees[node] = degree_of(node.op, inner)
        if node not in varying:
            continue
        if node.op in JUMPS or (node.op == "take" and node.args[1] in varying):
            degrees[node] = CURVED
        if node.op in _PAIRS and degrees[node] == CURVED:
            scale = _RESOLUTION * (abs(node.args[0]) + abs(node.args[1])) + 100 * atol
            guards.append((gap_of(node), scale))
        elif node.op in ("floor", "take") and node.args[-1] in varying:
            guards.append((apply("sin", np.pi * node.args[-1]), constant(_RESOLUTION)))
        elif node.op in _SATURATING:
            guards.append((node.args[0], constant(1.0)))
        elif node.op == "power" and not _is_gentle(node.args[1]):
            guards.append((node.args[1] * apply("log", abs(node.args[0])), constant(1.0)))
    rows = [
        shapes.concatenate([gap[None], shapes.broadcast(scale, gap.shape)[None]], 0).reshape(2, -1)
        for gap, scale in guards
        if gap.size
    ]
    return shapes.concatenate(rows, 1) if rows else None


def _is_gentle(exponent: Expr) -> bool:
    while exponent.op == "broadcast":
        exponent = exponent.args[0]
    return exponent.op == "constant" and bool((abs(exponent.detail.array) <= _GENTLE_POWER).all())


def judge_step(guards: list[Expr]) -> tuple[Expr, Expr]:
    """Whether a step is short enough, and the most that the next may be as a multiple of it.

    `guards` are those at points along the step, from its start to its end.
    """
    first, scale = guards[0]
    gaps = shapes.concatenate([x[:1] for x in guards[1:]], 0)
    moves = abs(gaps - first)
    moves = apply("where", moves < np.inf, moves, 0.0)  # A branch that is not taken may be NaN.
    is_short = (moves > scale + apply("minimum", abs(gaps), abs(first))).max() == 0
    distance = abs(apply("where", is_short, gaps[-1], first))
    share = apply("where", distance > abs(first), 0.9, 0.45)
    needs = moves.max(0) / (share * (scale + distance))
    return is_short, 1 / apply("where", needs > 0, needs, 0.0).max()
