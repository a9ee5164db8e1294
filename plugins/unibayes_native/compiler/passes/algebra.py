"""Identities of arithmetic, and tests that the ranges of values already decide.

Buys: fewer operations in each loop, no check that cannot fail, and no division by a loop's
invariant. Logs of exponentials cancel, which also keeps digits that they would lose.
"""

import math
from collections.abc import Callable

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.rewrite import Rules, filled, literal, source_of

ALGEBRA = Rules()
apply = graph.apply


@ALGEBRA.on("add", "multiply", "times")
def invariant_last(node: Expr, ranges: graph.Ranges) -> Expr | None:
    """Put the operand that varies least second, where the other rules look for it."""

    def variety(x: Expr) -> tuple[int, bool]:
        return source_of(x).size, not x.is_known

    a, b = node.args
    return apply(node.op, b, a) if variety(a) < variety(b) else None


@ALGEBRA.on("add", "subtract")
def simplify_sum(node: Expr, ranges: graph.Ranges) -> Expr | None:
    a, b = node.args
    if literal(b) == 0:
        return a
    if b.op == "negative":
        return a - b.args[0] if node.op == "add" else a + b.args[0]
    if node.op == "add":
        return b - a.args[0] if a.op == "negative" else None
    if literal(a) == 0:
        return -b
    if a is b and ranges.is_finite(a):  # Its two slopes could be huge, and swamp any others.
        return filled(0, node.shape)
    return apply("sigmoid", -b.args[0]) if literal(a) == 1 and b.op == "sigmoid" else None


@ALGEBRA.on("add", "subtract")
def gather_offsets(node: Expr, ranges: graph.Ranges) -> Expr | None:
    """Add up scalars outside the loop. Not those beside data, from which one may be exact."""
    inner, last = node.args
    if node.size > 1 and inner.op in ("add", "subtract") and is_scalar(last):
        x, first = inner.args
        if is_scalar(first) and not x.is_known:
            return apply(inner.op, x, first + last if inner.op == node.op else first - last)
    return None


@ALGEBRA.on("negative")
def cancel_signs(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    return x.args[0] if x.op == "negative" else None


@ALGEBRA.on("abs", "square")
def ignore_sign(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    return apply(node.op, x.args[0]) if x.op == "negative" else None


@ALGEBRA.on("multiply", "times")
def simplify_product(node: Expr, ranges: graph.Ranges) -> Expr | None:
    a, b = node.args
    number = literal(b)
    if number in (1, -1):
        return a if number == 1 else -a
    if number == 0 and (node.op == "times" or ranges.is_finite(a)):
        return b
    if a.op == "negative" or b.op == "negative":
        a, b = (a.args[0], b) if a.op == "negative" else (a, b.args[0])
        return -apply(node.op, a, b)
    if node.op == "times":
        is_plain = all(map(ranges.is_finite, node.args)) or any(map(ranges.is_nonzero, node.args))
        if is_plain:
            return a * b
    return None


@ALGEBRA.on("multiply")
def gather_invariants(node: Expr, ranges: graph.Ranges) -> Expr | None:
    """Move scalar factors outward, where they merge with each other and can leave a sum."""
    a, b = node.args
    if not node.shape:
        return None
    for product, other in ((a, b), (b, a)):
        if product.op == "multiply" and is_scalar(product.args[1]):
            x, scale = product.args
            return x * (scale * other) if is_scalar(other) else x * other * scale
    return None


def is_scalar(x: Expr) -> bool:
    return source_of(x).size == 1


@ALGEBRA.on("divide")
def multiply_by_reciprocal(node: Expr, ranges: graph.Ranges) -> Expr | None:
    a, b = node.args
    if node.is_known or literal(a) == 1:
        return None
    # The reverse pass needs the reciprocal anyway, so the two then share one division.
    return a * (1 / b) if b.op in ("broadcast", "constant", "sqrt", "exp") else None


_POWERS: dict[float | None, Callable[[Expr], Expr]] = {
    0: lambda x: filled(1, x.shape),
    1: lambda x: x,
    2: lambda x: apply("square", x),
    3: lambda x: apply("square", x) * x,
    4: lambda x: apply("square", apply("square", x)),
    0.5: lambda x: apply("sqrt", x),
    -0.5: lambda x: 1 / apply("sqrt", x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / apply("square", x),
}


@ALGEBRA.on("power")
def small_powers(node: Expr, ranges: graph.Ranges) -> Expr | None:
    base, exponent = node.args
    if literal(exponent) in _POWERS:
        return _POWERS[literal(exponent)](base)
    if ranges.is_positive(base) and ranges.is_finite(exponent) and not node.is_known:
        return apply("exp", exponent * apply("log", base))
    return None


@ALGEBRA.on("log")
def log_of_inverse(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    if x.op == "exp":
        return x.args[0]
    if x.op == "sigmoid":
        return -apply("softplus", -x.args[0])
    if x.op == "sqrt":
        return 0.5 * apply("log", x.args[0])
    return None


@ALGEBRA.on("log1p")
def log_of_complement(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    if x.op == "negative" and x.args[0].op == "sigmoid":
        return -apply("softplus", x.args[0].args[0])
    return None


@ALGEBRA.on("less", "less_equal", "equal", "not_equal")
def decide_comparison(node: Expr, ranges: graph.Ranges) -> Expr | None:
    x, y = node.args
    a, b = ranges[x], ranges[y]
    if node.op in ("equal", "not_equal"):
        return filled(node.op == "equal", node.shape) if x is y and a is not None else None
    if (a and literal(y) == math.inf) or (b and literal(x) == -math.inf):
        return filled(1, node.shape)
    return filled(1, node.shape) if ranges.always_holds(node) else None


@ALGEBRA.on("not_equal")
def truth_is_itself(node: Expr, ranges: graph.Ranges) -> Expr | None:
    x, zero = node.args
    return x if literal(zero) == 0 and source_of(x).op in graph.LOGICAL else None


@ALGEBRA.on("logical_and")
def drop_true(node: Expr, ranges: graph.Ranges) -> Expr | None:
    a, b = node.args
    return b != 0 if literal(a) == 1 else a != 0 if literal(b) == 1 else None


@ALGEBRA.on("where")
def decide_branch(node: Expr, ranges: graph.Ranges) -> Expr | None:
    condition, a, b = node.args
    if a is b:
        return a
    return None if literal(condition) is None else a if literal(condition) else b
