"""The table of elementwise operations: how NumPy computes each, and its partial derivatives."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from unibayes.graph.expr import Expr, Value, as_expr
from unibayes.graph.shapes import broadcast, common_shape

Partial = Callable[..., Value] | None
"""d out / d argument, as a function of (out, *arguments); None where it is zero."""


class Elementwise(NamedTuple):
    compute: Callable[..., Any]
    partials: tuple[Partial, ...]


def apply(op: str, *values: Value) -> Expr:
    """The node of one elementwise operation, with its operands broadcast explicitly."""
    args = tuple(map(as_expr, values))
    for arg in args:
        if arg.shape != args[0].shape:
            shape = common_shape(*[x.shape for x in args])
            return Expr(op, tuple([broadcast(x, shape) for x in args]), shape)
    return Expr(op, args, args[0].shape)


def times(a: Value, b: Value) -> Expr:
    """A product in which zero wins: 0 * inf and 0 * NaN are 0."""
    return apply("times", a, b)


def _times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def gap(a: Expr, b: Expr) -> Expr:
    """a - b, which is 0 where both are the same infinity."""
    difference = a - b
    return apply("where", difference == difference, difference, 0.0)


def _slope_in_shape(op: str, position: int) -> Partial:
    """The derivative of an incomplete gamma or beta function in a shape parameter.

    It has no closed form. A fourth-order difference of the logarithm, which is nearly
    quadratic even far in a tail, is good to about ten digits.
    """

    def partial(out: Expr, *args: Expr) -> Expr:
        shape = args[position]
        step = apply("detach", 2e-3 * apply("minimum", shape, apply("sqrt", shape)))

        def log_at(steps: int) -> Expr:
            moved = (*args[:position], shape + steps * step, *args[position + 1 :])
            return apply("log", apply(op, *moved))

        return times(out, (8 * (log_at(1) - log_at(-1)) - (log_at(2) - log_at(-2))) / (12 * step))

    return partial


def _gamma_density(out: Expr, a: Expr, x: Expr) -> Expr:
    return apply("exp", times(a - 1, apply("log", x)) - x - apply("lgamma", a))


def _beta_density(out: Expr, a: Expr, b: Expr, x: Expr) -> Expr:
    log_beta = apply("lgamma", a) + apply("lgamma", b) - apply("lgamma", a + b)
    kernel = times(a - 1, apply("log", x)) + times(b - 1, apply("log1p", -x))
    return apply("exp", kernel - log_beta)


def _op(compute: Callable[..., Any], *partials: Partial) -> Elementwise:
    return Elementwise(compute, partials)


_ERF_SLOPE = 2 / math.sqrt(math.pi)
_HALF_LOG_TAU = 0.5 * math.log(math.tau)

ELEMENTWISE: dict[str, Elementwise] = {
    "add": _op(np.add, lambda y, a, b: 1, lambda y, a, b: 1),
    "subtract": _op(np.subtract, lambda y, a, b: 1, lambda y, a, b: -1),
    "multiply": _op(np.multiply, lambda y, a, b: b, lambda y, a, b: a),
    "times": _op(_times, lambda y, a, b: b, lambda y, a, b: a),
    "divide": _op(np.divide, lambda y, a, b: 1 / b, lambda y, a, b: -y * (1 / b)),
    "power": _op(
        np.power,
        lambda y, a, b: times(b, a ** (b - 1)),
        lambda y, a, b: times(y, apply("log", a)),
    ),
    "negative": _op(np.negative, lambda y, x: -1),
    "square": _op(np.square, lambda y, x: 2 * x),
    "sqrt": _op(np.sqrt, lambda y, x: 0.5 / y),
    "abs": _op(np.abs, lambda y, x: (x > 0) - (x < 0)),
    "floor": _op(np.floor, None),
    "exp": _op(np.exp, lambda y, x: y),
    "expm1": _op(np.expm1, lambda y, x: apply("exp", x)),
    "log": _op(np.log, lambda y, x: 1 / x),
    "log1p": _op(np.log1p, lambda y, x: 1 / (1 + x)),
    "sin": _op(np.sin, lambda y, x: apply("cos", x)),
    "cos": _op(np.cos, lambda y, x: -apply("sin", x)),
    "arctan": _op(np.arctan, lambda y, x: 1 / (1 + x * x)),
    "tanh": _op(np.tanh, lambda y, x: 4 * apply("sigmoid", 2 * x) * apply("sigmoid", -2 * x)),
    "sigmoid": _op(special.expit, lambda y, x: y * apply("sigmoid", -x)),
    "softplus": _op(lambda x: np.logaddexp(0, x), lambda y, x: apply("sigmoid", x)),
    "logaddexp": _op(
        np.logaddexp,
        lambda y, a, b: apply("sigmoid", gap(a, b)),
        lambda y, a, b: apply("sigmoid", -gap(a, b)),
    ),
    "erf": _op(special.erf, lambda y, x: _ERF_SLOPE * apply("exp", -x * x)),
    "erfc": _op(special.erfc, lambda y, x: -_ERF_SLOPE * apply("exp", -x * x)),
    "log_ndtr": _op(special.log_ndtr, lambda y, x: apply("exp", -0.5 * x * x - _HALF_LOG_TAU - y)),
    "lgamma": _op(special.gammaln, lambda y, x: apply("digamma", x)),
    "digamma": _op(special.digamma, lambda y, x: apply("zeta", 2.0, x)),
    # Hurwitz's zeta, for a whole first argument: the derivatives of digamma.
    "zeta": _op(special.zeta, None, lambda y, s, x: -s * apply("zeta", s + 1, x)),
    "gammainc": _op(special.gammainc, _slope_in_shape("gammainc", 0), _gamma_density),
    "gammaincc": _op(
        special.gammaincc, _slope_in_shape("gammaincc", 0), lambda y, a, x: -_gamma_density(y, a, x)
    ),
    "betainc": _op(
        special.betainc, _slope_in_shape("betainc", 0), _slope_in_shape("betainc", 1), _beta_density
    ),
    "maximum": _op(np.maximum, lambda y, a, b: a >= b, lambda y, a, b: a < b),
    "minimum": _op(np.minimum, lambda y, a, b: a <= b, lambda y, a, b: a > b),
    "where": _op(np.where, None, lambda y, c, a, b: c != 0, lambda y, c, a, b: c == 0),
    # The value of its argument, with no derivative.
    "detach": _op(np.positive, None),
    "less": _op(np.less, None, None),
    "less_equal": _op(np.less_equal, None, None),
    "equal": _op(np.equal, None, None),
    "not_equal": _op(np.not_equal, None, None),
    "logical_and": _op(np.logical_and, None, None),
    "logical_or": _op(np.logical_or, None, None),
    "logical_not": _op(np.logical_not, None),
}

LOGICAL = frozenset(
    ["less", "less_equal", "equal", "not_equal", "logical_and", "logical_or", "logical_not"]
)
"""The operations that give truth values."""
