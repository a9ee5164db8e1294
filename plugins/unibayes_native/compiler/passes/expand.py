"""After differentiation, spell compound operations out in the few that the emitter knows.

Buys: a softplus and the sigmoid that is its slope share one exponential, and a long sum of logs
becomes the log of a running product.
"""

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.rewrite import Rules, literal
from unibayes_native.compiler.passes.unroll import LONG, as_a_sum, is_for_loops

EXPAND = Rules()
apply = graph.apply


def _decay(x: Expr) -> Expr:
    """exp(-|x|), which needs no care about overflow."""
    x = x.args[0] if x.op == "negative" else x
    return Expr("decay", (x,), x.shape)


@EXPAND.on("detach")
def attach(node: Expr, ranges: graph.Ranges) -> Expr | None:
    return node.args[0]


@EXPAND.on("softplus", "sigmoid", "logaddexp")
def through_decay(node: Expr, ranges: graph.Ranges) -> Expr | None:
    if node.is_known:
        return None
    if node.op == "logaddexp":
        return apply("maximum", *node.args) + apply("log1p", _decay(graph.gap(*node.args)))
    (x,) = node.args
    small = _decay(x)
    if node.op == "softplus":
        return apply("maximum", x, 0.0) + apply("log1p", small)
    is_low = x.args[0] > 0 if x.op == "negative" else x < 0
    return apply("where", is_low, small, 1.0) * (1 / (1 + small))


@EXPAND.on("maximum", "minimum")
def by_selection(node: Expr, ranges: graph.Ranges) -> Expr | None:
    a, b = node.args if ranges.is_finite(node.args[1]) else node.args[::-1]
    b_wins = a < b if node.op == "maximum" else b < a
    return apply("where", b_wins if ranges.is_finite(b) else b_wins | (b != b), b, a)


@EXPAND.on("matmul")
def multiply_in_a_loop(node: Expr, ranges: graph.Ranges) -> Expr | None:
    """Only now, or its two slopes would be one loop with sums along two axes, which is slow."""
    return as_a_sum(node) if is_for_loops(node) and not node.is_known else None


@EXPAND.on("where")
def select_before_the_log(node: Expr, ranges: graph.Ranges) -> Expr | None:
    """Bring out a log that only some rows have, so that it can leave their sum."""
    condition, x, otherwise = node.args
    if literal(otherwise) != 0 or node.size <= 2 * LONG:
        return None
    inner = x.args[0] if x.op == "negative" else x
    if inner.op == "log1p" or (inner.op == "add" and inner.args[1].op == "log1p"):
        return apply(x.op, *(apply("where", condition, arg, 0.0) for arg in x.args))
    return None


@EXPAND.on("sum")
def log_of_product(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    if node.shape or x.size <= 2 * LONG or x.op not in ("log", "log1p"):
        return None
    if x.op == "log1p" and not _is_never_negative(x.args[0], ranges):
        return None
    return Expr(f"sum_{x.op}", x.args, (), node.detail)


def _is_never_negative(x: Expr, ranges: graph.Ranges) -> bool:
    if x.op == "where" and literal(x.args[2]) == 0:
        x = x.args[1]
    if x.op == "multiply" and ranges.is_positive(x.args[1]):
        x = x.args[0]
    bounds = ranges[x]
    return x.op in ("decay", "exp", "square") or (bounds is not None and bounds.low >= 0)
