"""Mathematics for models. Numbers in, numbers out; an expression if any argument is one."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from unibayes import graph
from unibayes.errors import ModelError
from unibayes.graph import Axes, Expr, Value, as_expr, composites
from unibayes.graph.arrays import name_of
from unibayes.graph.axes import inherit_kept_rows
from unibayes.graph.initial_value import odeint
from unibayes.graph.nested_tuples import leaves, nested_like
from unibayes.graph.numbers import elementwise
from unibayes.graph.row_index import inherit_rows
from unibayes.limits import inside_a_loop

__all__ = [
    "abs",
    "cholesky",
    "clip",
    "concatenate",
    "cos",
    "cumprod",
    "cumsum",
    "diag",
    "diff",
    "erf",
    "exp",
    "expm1",
    "lgamma",
    "log",
    "log1p",
    "log_bessel_i",
    "log_ndtr",
    "logaddexp",
    "logit",
    "logsumexp",
    "max",
    "maximum",
    "mean",
    "minimum",
    "ndtr",
    "odeint",
    "outer",
    "prod",
    "repeat",
    "scan",
    "sigmoid",
    "sin",
    "softmax",
    "softplus",
    "solve",
    "solve_triangular",
    "sqrt",
    "stack",
    "sum",
    "tanh",
    "tile",
    "where",
]

_P = ParamSpec("_P")

exp = elementwise("exp", "e to the power x.")
log = elementwise("log", "The natural logarithm.")
log1p = elementwise("log1p", "log(1 + x), accurate for small x.")
expm1 = elementwise("expm1", "exp(x) - 1, accurate for small x.")
sqrt = elementwise("sqrt", "The square root.")
abs = elementwise("abs", "The absolute value.")
sin = elementwise("sin", "The sine.")
cos = elementwise("cos", "The cosine.")
tanh = elementwise("tanh", "The hyperbolic tangent.")
sigmoid = elementwise("sigmoid", "1 / (1 + exp(-x)).")
softplus = elementwise("softplus", "log(1 + exp(x)), without overflow.")
erf = elementwise("erf", "The error function.")
log_ndtr = elementwise("log_ndtr", "The log of the standard normal CDF, accurate in both tails.")
lgamma = elementwise("lgamma", "The log of the gamma function's absolute value.")
logaddexp = elementwise("logaddexp", "log(exp(a) + exp(b)), without overflow.")
minimum = elementwise("minimum", "The smaller of a and b, element by element.")
maximum = elementwise("maximum", "The larger of a and b, element by element.")
where = elementwise("where", "where(condition, a, b). NaN in the unused branch does no harm.")


def _also_on_numbers(build: Callable[_P, Expr]) -> Callable[_P, Value]:
    @functools.wraps(build)
    def function(*args: _P.args, **options: _P.kwargs) -> Value:
        result = build(*args, **options)
        if graph.is_symbolic(*args, *options.values()):
            return result
        numbers = np.array(graph.evaluate([result])[0])[()]
        for arg in args:
            if getattr(arg, "shape", None) == result.shape:
                inherit_rows(numbers, arg, name_of(arg))
        inherit_kept_rows(numbers, result)
        return numbers

    return function


@_also_on_numbers
def logit(p: Value) -> Expr:
    """log(p / (1 - p))."""
    return graph.numpy_call("logit", (as_expr(p),), {})


@_also_on_numbers
def ndtr(x: Value) -> Expr:
    """The standard normal CDF."""
    return graph.numpy_call("ndtr", (as_expr(x),), {})


@_also_on_numbers
def clip(x: Value, lower: Value = None, upper: Value = None) -> Expr:
    """`x` held between two bounds; None is no bound."""
    return graph.numpy_call("clip", (x, lower, upper), {})


@_also_on_numbers
def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Expr:
    """The sum over some axes, or over all."""
    return as_expr(x).sum(axis, keepdims)


@_also_on_numbers
def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Expr:
    """The mean over some axes, or over all."""
    return as_expr(x).mean(axis, keepdims)


@_also_on_numbers
def max(x: Value, axis: Axes = None, keepdims: bool = False) -> Expr:
    """The largest element over some axes, or over all."""
    return as_expr(x).max(axis, keepdims)


@_also_on_numbers
def cumsum(x: Value, axis: int | None = None) -> Expr:
    """Running sums along an axis, or along the flattened array."""
    return as_expr(x).cumsum(axis)


@_also_on_numbers
def prod(x: Value, axis: Axes = None, keepdims: bool = False) -> Expr:
    """The product over some axes, or over all.

    >>> prod([[1, 2], [3, 4]], axis=0)
    array([3., 8.])
    """
    return composites.prod(x, axis, keepdims)


@_also_on_numbers
def cumprod(x: Value, axis: int | None = None) -> Expr:
    """Running products along an axis, or along the flattened array.

    >>> cumprod([1, 2, 3])
    array([1., 2., 6.])
    """
    return composites.cumprod(x, axis)


@_also_on_numbers
def diff(x: Value, n: int = 1, axis: int = -1) -> Expr:
    """The differences of neighbours along an axis, taken `n` times.

    >>> diff([1, 4, 9])
    array([3., 5.])
    """
    return composites.diff(x, n, axis)


@_also_on_numbers
def repeat(x: Value, repeats: Value, axis: int | None = None) -> Expr:
    """Each element several times: `repeats` is one count, or a count for each.

    >>> repeat([1, 2], [1, 3])
    array([1., 2., 2., 2.])
    """
    return composites.repeat(x, repeats, axis)


@_also_on_numbers
def tile(x: Value, reps: int | tuple[int, ...]) -> Expr:
    """The whole array several times along each axis.

    >>> tile([1, 2], 2)
    array([1., 2., 1., 2.])
    """
    return composites.tile(x, reps)


@_also_on_numbers
def logsumexp(x: Value, axis: Axes = None, keepdims: bool = False) -> Expr:
    """log(sum(exp(x))), without overflow."""
    x = as_expr(x)
    mode = graph.apply("detach", x.max(axis, keepdims=True))
    stretched = [a for a in range(x.ndim) if mode.shape[a] != x.shape[a]]
    if [x.shape[a] for a in stretched] == [2]:  # A pair needs one exponential, not two.
        total = logaddexp(*(graph.slice_along(x, stretched[0], range(i, i + 1)) for i in (0, 1)))
    else:
        shift = where(abs(mode) < math.inf, mode, 0.0)
        total = shift + log(exp(x - shift).sum(axis, keepdims=True))
    return total if keepdims else total.reshape(x.sum(axis).shape)


@_also_on_numbers
def log_bessel_i(order: Value, x: Value) -> Expr:
    """The log of the modified Bessel function of the first kind, for order and x from 0.

    Below 100 it sums the power series, and from there Debye's expansion (DLMF 10.25.2, 10.41.3).

    >>> log_bessel_i(0, 1000).round(4)
    np.float64(995.6273)
    """
    order, x, k = as_expr(order), as_expr(x), np.arange(100.0)
    n = order[..., None]
    terms = graph.times(2 * k + n, log(x / 2)[..., None]) - (lgamma(k + 1) + lgamma(k + n + 1))
    s = sqrt(order**2 + x**2)
    q = (order / s) ** 2
    corrections = [
        (3 - 5 * q) / 24,
        (81 + q * (-462 + q * 385)) / 1152,
        (30375 + q * (-369603 + q * (765765 - q * 425425))) / 414720,
        (4465125 + q * (-94121676 + q * (349922430 + q * (-446185740 + q * 185910725)))) / 39813120,
    ]
    correction = functools.reduce(lambda total, u: (total + u) / s, corrections[::-1], 0.0)
    debye = s + order * log(x / (order + s)) - 0.5 * log(math.tau * s) + log1p(correction)
    return where(x < 100, logsumexp(terms, -1), debye)


@_also_on_numbers
def softmax(x: Value, axis: int = -1) -> Expr:
    """exp(x), scaled to sum to 1 along an axis."""
    x = as_expr(x)
    return exp(x - logsumexp(x, axis, keepdims=True))


@_also_on_numbers
def stack(parts: Sequence[Value], axis: int = 0) -> Expr:
    """Join arrays along a new axis, after broadcasting them together."""
    return graph.stack([as_expr(part) for part in parts], axis)


@_also_on_numbers
def concatenate(parts: Sequence[Value], axis: int = 0) -> Expr:
    """Join arrays along an axis that they have."""
    return graph.concatenate([as_expr(part) for part in parts], axis)


@_also_on_numbers
def outer(a: Value, b: Value) -> Expr:
    """The matrix of all products a[i] * b[j]."""
    return graph.numpy_call("outer", (a, b), {})


@_also_on_numbers
def diag(x: Value) -> Expr:
    """A vector as a diagonal matrix, or a square matrix's diagonal as a vector."""
    x = as_expr(x)
    if x.ndim != 1:
        return graph.diagonal(x)
    n = len(x)
    return graph.pad(x, [range(0, n * n, n + 1)], (n * n,)).reshape(n, n)


@_also_on_numbers
def cholesky(matrix: Value) -> Expr:
    """The lower Cholesky factor of a symmetric matrix; NaN unless it is positive definite."""
    return graph.cholesky(as_expr(matrix))


@_also_on_numbers
def solve(a: Value, b: Value) -> Expr:
    """x with `a @ x = b`."""
    return graph.solve(as_expr(a), as_expr(b))


@_also_on_numbers
def solve_triangular(a: Value, b: Value, lower: bool = True) -> Expr:
    """x with `a @ x = b` for a triangular `a`: by default a lower one, as `cholesky` gives."""
    return graph.solve_triangular(as_expr(a), as_expr(b), lower)


def scan(step: Callable[[Any, Any], tuple[Any, Any]], init: Value, xs: Value) -> tuple[Any, Any]:
    """Run `step(carry, x) -> (carry, out)` over the first axis of `xs`.

    Returns the last carry and the stacked outs. `init`, `xs` and `out` may each be a tuple, and
    `out` may be None. The step is called once, with expressions; it may use any other expression.

    >>> scan(lambda total, x: (total + x, total), 0, [1, 2, 3])
    (np.float64(6.0), array([0., 1., 3.]))
    """
    inputs = leaves(xs)
    lengths = {x.shape[:1] for x in inputs}
    if len(lengths) != 1 or () in lengths:
        shapes = [x.shape for x in inputs]
        raise ModelError(f"scan needs arrays of one length to run over, not the shapes {shapes}.")
    layout_of_out = None

    def flat_step(carries: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        nonlocal layout_of_out
        with inside_a_loop():
            result = step(nested_like(init, carries), nested_like(xs, rows))
        if not isinstance(result, tuple) or len(result) != 2:
            raise ModelError("scan's step must return a pair: (carry, out).")
        layout_of_out = result[1]
        return leaves(result[0]), leaves(result[1])

    finals, outs = graph.scan(flat_step, leaves(init), inputs, len(inputs[0]))
    values: list[Value] = [*finals, *outs]
    if not graph.is_symbolic(init, xs) and all(value.is_known for value in values):
        values = [value[()] for value in graph.evaluate(values)]
    return nested_like(init, values[: len(finals)]), nested_like(
        layout_of_out, values[len(finals) :]
    )
