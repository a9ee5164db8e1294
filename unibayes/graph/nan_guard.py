"""Keep NaN out of the gradients that another library takes of a lowered graph.

Our own derivatives let zero win over NaN. PyTensor and JAX do not, so a NaN in the unused
branch of `where`, or the infinite slope of a square root at zero, spreads through theirs. This
rewrite cuts the gradient at just those elements, and changes no value.
"""

import dataclasses
import math
from collections.abc import Mapping

from unibayes.graph.elementwise import ELEMENTWISE, apply
from unibayes.graph.expr import Expr
from unibayes.graph.loops import Loop
from unibayes.graph.ranges import Range, Ranges
from unibayes.graph.traverse import topological, with_args

# Their partial derivatives are constants or selections, which cannot be NaN.
_LINEAR = {"add", "subtract", "negative", "where"}
_SELECTIONS = {"maximum", "minimum", "logaddexp"}


class Guard:
    """Rewrites expressions, sharing what they share.

    `known` gives the ranges of unknowns, which spares needless guards.
    """

    def __init__(self, known: Mapping[Expr, Range]) -> None:
        self.ranges = Ranges(known)
        self._new: dict[Expr, Expr] = {}

    def __call__(self, x: Expr) -> Expr:
        for node in topological([x], stop=self._new):
            args = [self._new[arg] for arg in node.args]
            if node.op == "scan":
                self._new[node] = Expr("scan", tuple(args), (), _guard_loop(node.detail))
            else:
                self._new[node] = with_args(
                    node, _shield(node, args) if _is_risky(node, self.ranges) else args
                )
        return self._new[x]


def _shield(node: Expr, args: list[Expr]) -> list[Expr]:
    """Operands through which no gradient flows where the node's value or slope is not finite."""
    still = [arg if arg.is_known else apply("detach", arg) for arg in args]
    regular = abs(with_args(node, still)) < math.inf
    if node.op in ("sqrt", "power"):
        regular = regular & ((still[0] != 0) | (node.op == "power" and still[1] == 1))
    if node.op in ("gammainc", "gammaincc", "betainc"):
        for operand in still:  # A count's tail before 0 has a shape of 0.
            regular = regular & (operand > 0)
        regular = regular & (node.op != "betainc" or still[-1] < 1)
    if node.op not in _SELECTIONS:  # A finite value of an infinite operand is a limit, and flat.
        regular = regular & (sum(map(abs, still[1:]), abs(still[0])) < math.inf)
    pairs = zip(args, still, strict=True)
    return [arg if arg.is_known else apply("where", regular, arg, held) for arg, held in pairs]


def _is_risky(node: Expr, ranges: Ranges) -> bool:
    if node.is_known or node.op in _LINEAR or node.op not in ELEMENTWISE:
        return False
    if not any(ELEMENTWISE[node.op].partials):
        return False
    if node.op == "sqrt":
        return not ranges.is_positive(node.args[0])
    return not ranges.is_finite(node)


def _guard_loop(loop: Loop) -> Loop:
    # A carry may be infinite, as a log probability is; rows and closed-over values may be too.
    body = list(map(Guard({}), loop.updates + loop.outputs))
    n = len(loop.updates)
    return dataclasses.replace(loop, updates=tuple(body[:n]), outputs=tuple(body[n:]))
