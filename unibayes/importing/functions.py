"""Elementwise functions of expressions, by the names that NumPy and SciPy give them."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.special import LOG_2, LOG_TAU, log1mexp, log_sigmoid
from unibayes.graph import Expr, Value, as_expr
from unibayes.importing.arrays import (
    argument_of,
    elementwise,
    fixed,
    is_number,
    is_same,
    may_be_negative,
)

_ROOT_2 = math.sqrt(2)


def log(x: Expr) -> Expr:
    """The logarithm, in the stable forms that a source may leave to its own compiler."""
    if (inner := argument_of("exp", x)) is not None:
        return inner
    if (inner := argument_of("sigmoid", x)) is not None:
        return log_sigmoid(inner)
    if (inner := argument_of("erfc", x)) is not None:
        return m.log_ndtr(-_ROOT_2 * inner) + LOG_2
    if x.op == "reshape":
        return log(x.args[0]).reshape(x.shape)
    if x.op == "sum" and (inner := argument_of("exp", x.args[0])) is not None:
        shift = _shift_in(inner)
        if shift is not None and shift.shape == x.shape:
            return m.logsumexp(inner.args[0], x.detail) - shift
        return m.logsumexp(inner, x.detail)
    if x.op == "add":
        exponents = [0.0 if is_number(arg, 1) else argument_of("exp", arg) for arg in x.args]
        if all(exponent is not None for exponent in exponents):
            return as_expr(m.logaddexp(*exponents))
    if x.op == "subtract" and is_number(x.args[0], 1):
        return log1p(-x.args[1])
    return graph.apply("log", x)


def _shift_in(x: Expr) -> Expr | None:
    """The largest element, if a source took it off `x` to keep an exponential finite."""
    shift = x.args[1] if x.op == "subtract" else x
    while shift.op in ("broadcast", "reshape"):
        shift = shift.args[0]
    return shift if x.op == "subtract" and shift.op == "detach" else None


def _add(a: Expr, b: Expr) -> Expr:
    if a.op == "subtract" and a.args[1] is b and b.op == "detach":
        return a.args[0]
    return b if is_number(a, 0) else a if is_number(b, 0) else a + b


def _divide(a: Expr, b: Expr) -> Expr:
    """A source that keeps a rate has often made it of the mean that we want back."""
    if b.op == "divide" and is_same(a, b.args[0]):
        return b.args[1]
    return a if is_number(b, 1) else a / b


def _abs(x: Expr) -> Expr:
    is_sum_of_exponentials = x.op == "sum" and x.args[0].op == "exp"
    return x if is_sum_of_exponentials or not may_be_negative(x) else abs(x)


def log1p(x: Expr) -> Expr:
    if (inner := argument_of("exp", x)) is not None:
        return m.softplus(inner)
    if x.op == "negative" and (inner := argument_of("sigmoid", x.args[0])) is not None:
        return log_sigmoid(-inner)
    if x.op == "negative" and (inner := argument_of("exp", x.args[0])) is not None:
        return log1mexp(inner)
    return graph.apply("log1p", x)


def ndtri(p: Expr) -> Expr:
    """Newton's method on log Φ, which is concave, in the nearer tail."""
    log_p = m.log(m.minimum(p, 1 - p))
    z = graph.apply("detach", 0.8 - m.sqrt(-2 * log_p))
    for _ in range(6):
        log_cdf = m.log_ndtr(z)
        z = z - (log_cdf - log_p) * m.exp(log_cdf + 0.5 * (z * z + LOG_TAU))
    z = m.where(log_p == -math.inf, -math.inf, z)
    return m.where(p <= 0.5, z, -z)


def arctan2(y: Expr, x: Expr) -> Expr:
    # Divide by the larger side, so that the quotient and its derivative stay finite.
    turn = m.where(y < 0, -math.pi, math.pi)
    level = graph.apply("arctan", y / x) + m.where(x < 0, turn, 0.0)
    return m.where(
        abs(y) > abs(x), turn / 2 - graph.apply("arctan", x / y), m.where(x == 0, 0.0, level)
    )


def arcsinh(x: Expr) -> Expr:
    size = m.where(x < 0, -x, x)
    value = m.log1p(size + x * x / (1 + m.sqrt(1 + x * x)))
    return m.where(x < 0, -value, value)


def _scaled_bessel(order: Expr | int, x: Expr) -> Expr:
    value = m.exp(m.log_bessel_i(order, abs(x)) - abs(x))
    return m.where((x < 0) & (order % 2 == 1), -value, value)


def _polygamma(order: Expr, x: Expr) -> Expr:
    k = fixed(order, "the order of a polygamma function")
    higher = -((-1.0) ** k) * np.exp(m.lgamma(k + 1)) * graph.apply("zeta", np.maximum(k, 1) + 1, x)
    return _where(as_expr(k == 0), graph.apply("digamma", x), higher)


def _round_to_even(x: Expr) -> Expr:
    up = graph.apply("floor", x + 0.5)
    return up - (up - x == 0.5) * (up % 2)


def _trunc(x: Expr) -> Expr:
    return graph.apply("floor", abs(x)) * np.sign(x)


def _where(condition: Expr, a: Expr, b: Expr) -> Expr:
    known = graph.known_value(condition)
    if known is None or known.any() != known.all():
        return m.where(condition, a, b)
    return a if known.all() else b


def _of_numpy(name: str) -> Callable[..., Expr]:
    return lambda *args: graph.numpy_call(name, args, {})


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    **{name: partial(graph.apply, name) for name in graph.ELEMENTWISE},
    **{
        name: _of_numpy(name)
        for name in (
            *("greater", "greater_equal", "floor_divide", "remainder", "sign", "ceil", "exp2"),
            *("log2", "log10", "tan", "sinh", "cosh", "arctanh", "logit", "ndtr", "xlogy", "clip"),
        )
    },
    "add": _add,
    "abs": _abs,
    "subtract": lambda a, b: a if is_number(b, 0) else a - b,
    "multiply": lambda a, b: b if is_number(a, 1) else a if is_number(b, 1) else a * b,
    "divide": _divide,
    "less": lambda a, b: as_expr(0) if is_number(b, 0) and not may_be_negative(a) else a < b,
    "where": _where,
    "log": log,
    "log1p": log1p,
    "log1mexp": log1mexp,
    "xlog1py": lambda a, b: graph.times(a, log1p(b)),
    "exp": lambda x: graph.apply("exp", x) if (inner := argument_of("log", x)) is None else inner,
    "reciprocal": lambda x: x.args[1] if x.op == "divide" and is_number(x.args[0], 1) else 1 / x,
    "identity": lambda x: x,
    "rsqrt": lambda x: 1 / m.sqrt(x),
    "cbrt": lambda x: np.sign(x) * abs(x) ** (1 / 3),
    "trunc": _trunc,
    "rint": _round_to_even,
    "round_away": lambda x: _trunc(x + np.sign(x) / 2),
    "fmod": lambda a, b: a - _trunc(a / b) * b,
    "logical_xor": lambda a, b: (a != 0) != (b != 0),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "arcsin": lambda x: arctan2(x, m.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: arctan2(m.sqrt((1 - x) * (1 + x)), x),
    "arctan2": arctan2,
    "arcsinh": arcsinh,
    "arccosh": lambda x: m.log1p(x - 1 + m.sqrt((x - 1) * (x + 1))),
    "gamma": lambda x: (
        m.exp(m.lgamma(x)) * m.where(x > 0, 1.0, 1 - 2 * (graph.apply("floor", x) % 2))
    ),
    "trigamma": lambda x: graph.apply("zeta", 2.0, x),
    "polygamma": _polygamma,
    "betaln": lambda a, b: m.lgamma(a) + m.lgamma(b) - m.lgamma(a + b),
    "erfcx": lambda x: m.exp(x * x + m.log_ndtr(-_ROOT_2 * x) + LOG_2),
    "ndtri": ndtri,
    "erfinv": lambda x: ndtri((1 + x) / 2) / _ROOT_2,
    "erfcinv": lambda x: -ndtri(x / 2) / _ROOT_2,
    "ive": _scaled_bessel,
    "i0e": partial(_scaled_bessel, 0),
    "i1e": partial(_scaled_bessel, 1),
    "i0": lambda x: m.exp(m.log_bessel_i(0, abs(x))),
    "i1": lambda x: np.sign(x) * m.exp(m.log_bessel_i(1, abs(x))),
}


def apply(name: str, *args: Value) -> Expr:
    """A function of the table, on arguments that broadcast together."""
    return elementwise(FUNCTIONS[name], *args)


def choose(index: Value, cases: Sequence[Value]) -> Value:
    """Element by element, the case that `index` counts to."""
    if len(cases) == 2:
        return apply("where", index, cases[1], cases[0])
    result = cases[0]
    for i, case in enumerate(cases[1:], 1):
        result = apply("where", index == i, case, result)
    return result
