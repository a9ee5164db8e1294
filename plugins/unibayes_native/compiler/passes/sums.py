"""Take out of a sum what does not vary along it.

Buys: a density's constants and scale leave the loop over rows, in its gradient as well.
"""

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.algebra import is_scalar
from unibayes_native.compiler.passes.rewrite import Rules, literal, source_of
from unibayes_native.compiler.passes.views import aligned_source

SUMS = Rules()


def _outside(x: Expr, axes: tuple[int, ...]) -> Expr | None:
    """`x` without `axes`, if it does not vary along them."""
    if x.op != "broadcast":
        return None
    source = aligned_source(x)
    if any(source.shape[axis] != 1 for axis in axes):
        return None
    return graph.reshape(source, tuple(n for a, n in enumerate(source.shape) if a not in axes))


def _sums_cheaply(x: Expr, depth: int = 4) -> bool:
    """Whether a sum of `x` by itself costs less than adding `x` to something in the loop."""
    if x.op in ("broadcast", "constant", "log", "log1p"):
        return True
    if not depth:
        return False
    if x.op == "negative" or (x.op == "multiply" and is_scalar(x.args[1])):
        return _sums_cheaply(x.args[0], depth - 1)
    return x.op in ("add", "subtract") and any(_sums_cheaply(arg, depth - 1) for arg in x.args)


@SUMS.on("sum")
def factor_out(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,), axes = node.args, node.detail
    if x.op == "negative":
        return -x.args[0].sum(axes)
    if x.op in ("add", "subtract") and any(map(_sums_cheaply, x.args)):
        return graph.apply(x.op, *(arg.sum(axes) for arg in x.args))
    if x.op in ("multiply", "times"):
        for varying, other in (x.args, x.args[::-1]):
            if (scale := _outside(other, axes)) is not None:
                return graph.apply(x.op, varying.sum(axes), scale)
    if x.op == "where" and (condition := _outside(x.args[0], axes)) is not None:
        return graph.apply("where", condition, x.args[1].sum(axes), x.args[2].sum(axes))
    if x.op == "square" and x.args[0].op == "multiply":
        varying, other = x.args[0].args
        if (scale := _outside(other, axes)) is not None:
            return graph.apply("square", varying).sum(axes) * graph.apply("square", scale)
    return None


@SUMS.on("scatter", "pad")
def scale_afterwards(node: Expr, ranges: graph.Ranges) -> Expr | None:
    x, *index = node.args
    if literal(x) == 0:
        return graph.zeros_like(node)
    if node.op == "scatter" and x.op == "negative":
        return -graph.with_args(node, [x.args[0], *index])
    if node.op == "scatter" and x.op == "multiply" and is_scalar(x.args[1]):
        scale = graph.reshape(source_of(x.args[1]), ())
        return graph.times(graph.with_args(node, [x.args[0], *index]), scale)
    return None
