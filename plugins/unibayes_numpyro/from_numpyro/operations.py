"""Each of JAX's primitives in our graph, and the functions that we take whole."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unibayes.extend import Expr, UnsupportedError, graph, importing
from unibayes.extend import math as m

arrays, apply, as_expr = importing.arrays, importing.apply, graph.as_expr
Value = Any
Rule = Callable[..., Any]


def _kind(atom: Any) -> str:
    return atom.aval.dtype.kind


def _shape(eqn: Any) -> tuple[int, ...]:
    return tuple(eqn.outvars[0].aval.shape)


# Elementwise

_SAME_NAME = (
    "abs sign floor ceil sqrt rsqrt cbrt square exp exp2 expm1 log log2 log1p sin cos tan sinh "
    "cosh tanh erf erfc lgamma digamma zeta"
)
_ELEMENTWISE = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"a{name}": f"arc{name}" for name in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]},
    **dict.fromkeys(["add", "add_any"], "add"),
    "sub": "subtract",
    "mul": "multiply",
    "rem": "fmod",
    "pow": "power",
    "neg": "negative",
    "max": "maximum",
    "min": "minimum",
    "logistic": "sigmoid",
    "erf_inv": "erfinv",
    "igamma": "gammainc",
    "igammac": "gammaincc",
    "regularized_incomplete_beta": "betainc",
    "bessel_i0e": "i0e",
    "bessel_i1e": "i1e",
    "is_finite": "isfinite",
    "eq": "equal",
    "ne": "not_equal",
    **dict.fromkeys(["lt", "lt_to"], "less"),
    **dict.fromkeys(["le", "le_to"], "less_equal"),
    "gt": "greater",
    "ge": "greater_equal",
}


def _function(name: str) -> Rule:
    return lambda eqn, *args: apply(name, *args)


def _logical(name: str) -> Rule:
    def rule(eqn: Any, *args: Value) -> Value:
        if _kind(eqn.outvars[0]) == "b":
            return apply(f"logical_{name}", *args)
        if graph.is_symbolic(*args):
            raise UnsupportedError(f"it applies `{name}` to the bits of an unknown")
        return getattr(np, f"bitwise_{name}")(*args)

    return rule


def _divide(eqn: Any, a: Value, b: Value) -> Expr:
    quotient = apply("divide", a, b)
    return quotient if _kind(eqn.outvars[0]) == "f" else apply("trunc", quotient)


def _convert(eqn: Any, x: Value) -> Value:
    before, after = _kind(eqn.invars[0]), _kind(eqn.outvars[0])
    if not isinstance(x, Expr) or before == after or after in "fc":
        return x
    return x != 0 if after == "b" else apply("trunc", x) if before == "f" else x


def _stop_gradient(eqn: Any, x: Value) -> Value:
    """Kept for the shift in a log-sum-exp. Anywhere else it would falsify the gradient."""
    inner = x
    while isinstance(inner, Expr) and inner.op in ("where", "maximum", "reshape", "broadcast"):
        inner = next((y for y in inner.args[inner.op == "where" :] if not y.is_known), None)
    return graph.apply("detach", x) if isinstance(inner, Expr) and inner.op == "max" else x


def _polynomial(eqn: Any, x: Value, *coefficients: Value) -> Value:
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


def _polygamma(eqn: Any, order: Value, x: Value) -> Expr:
    return apply("polygamma", arrays.fixed(order, "the order of a polygamma function"), x)


# Moving elements


def _broadcast(eqn: Any, x: Value) -> Value:
    shape = [1] * len(_shape(eqn))
    for axis, size in zip(eqn.params["broadcast_dimensions"], x.shape, strict=True):
        shape[axis] = size
    least = arrays.compact(x.reshape(tuple(shape)))
    is_reshape = least.size == math.prod(_shape(eqn))
    return least.reshape(_shape(eqn)) if is_reshape else arrays.broadcast(least, _shape(eqn))


def _reshape(eqn: Any, x: Value) -> Value:
    order = eqn.params.get("dimensions") if eqn.primitive.name == "reshape" else None
    return (x if order is None else np.transpose(x, order)).reshape(_shape(eqn))


def _iota(eqn: Any) -> Value:
    return np.broadcast_to(
        np.indices(_shape(eqn), sparse=True)[eqn.params["dimension"]], _shape(eqn)
    )


def _reversed(x: Value, axes: tuple[int, ...]) -> Value:
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))]


def _split(eqn: Any, x: Value) -> list[Value]:
    axis, ends = eqn.params["axis"], np.cumsum([0, *eqn.params["sizes"]])
    return [x[(*[slice(None)] * axis, slice(*ends[i : i + 2]))] for i in range(len(ends) - 1)]


def _pad(eqn: Any, x: Value, fill: Value) -> Expr:
    def move(labels: np.ndarray, filler: np.ndarray) -> list[np.ndarray]:
        for axis, (before, _, gap) in enumerate(eqn.params["padding_config"]):
            size, labels = _shape(eqn)[axis], np.moveaxis(labels, axis, 0)
            places = before + (gap + 1) * np.arange(len(labels))
            padded = np.full((size, *labels.shape[1:]), filler)
            is_inside = (places >= 0) & (places < size)
            padded[places[is_inside]] = labels[is_inside]
            labels = np.moveaxis(padded, 0, axis)
        return [labels]

    return arrays.rearranged(move, x, fill)[0]


def _sort(eqn: Any, *operands: Value) -> list[Expr]:
    if eqn.params["num_keys"] > 1:
        raise UnsupportedError("it sorts by several keys")
    places = arrays.ranks(operands[0], eqn.params["dimension"])
    return [arrays.placed(x, places, eqn.params["dimension"]) for x in operands]


# Along axes


def _reduction(function: Callable[[Expr, tuple[int, ...]], Value]) -> Rule:
    return lambda eqn, x: function(as_expr(x), tuple(map(int, eqn.params["axes"])))


def _running(function: Callable[[Expr, int], Expr]) -> Rule:
    def rule(eqn: Any, x: Value) -> Expr:
        axis = eqn.params["axis"]
        backwards = (axis,) * eqn.params["reverse"]
        return _reversed(function(_reversed(as_expr(x), backwards), axis), backwards)

    return rule


def _by_scan(name: str) -> Rule:
    def function(x: Expr, axis: int) -> Expr:
        rows = graph.moveaxis(x, axis, 0)
        _, rest = m.scan(lambda total, row: (graph.apply(name, total, row),) * 2, rows[0], rows[1:])
        return graph.moveaxis(m.concatenate([rows[:1], rest]), 0, axis)

    return _running(function)


# Matrices


def _dot(eqn: Any, a: Value, b: Value) -> Expr:
    (summed_a, summed_b), (batch_a, batch_b) = eqn.params["dimension_numbers"]
    free_a = [axis for axis in range(a.ndim) if axis not in (*summed_a, *batch_a)]
    free_b = [axis for axis in range(b.ndim) if axis not in (*summed_b, *batch_b)]

    def as_matrices(x: Value, batch: Any, rows: Any, columns: Any) -> Expr:
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (rows, columns)]
        moved = np.transpose(x, (*batch, *rows, *columns))
        return as_expr(moved.reshape((*moved.shape[: len(batch)], *sizes)))

    left, right = (
        as_matrices(a, batch_a, free_a, summed_a),
        as_matrices(b, batch_b, summed_b, free_b),
    )
    return (left * right if left.shape[-1] == 1 else left @ right).reshape(_shape(eqn))


def _solve_triangular(eqn: Any, a: Value, b: Value) -> Expr:
    options, a, b = eqn.params, as_expr(arrays.compact(a, 2)), as_expr(b)
    is_flipped = options["transpose_a"] == options["left_side"]
    a = m.where(np.eye(a.shape[-1]), 1.0, a) if options["unit_diagonal"] else a
    a, lower = (a.mT if is_flipped else a), options["lower"] != is_flipped
    if options["left_side"]:
        return m.solve_triangular(a, b, lower)
    return m.solve_triangular(a, b.mT, lower).mT


def _convolve(eqn: Any, signal: Value, kernel: Value) -> Expr:
    options = eqn.params
    steps = {*options["window_strides"], *options["lhs_dilation"], *options["rhs_dilation"]}
    is_plain = signal.ndim == 3 and steps == {1} and min(options["padding"][0]) >= 0
    if not is_plain or options["feature_group_count"] * options["batch_group_count"] > 1:
        raise UnsupportedError("it uses a convolution that is not a plain one along one axis")
    of_signal, of_kernel, of_result = options["dimension_numbers"]
    signal, kernel = np.transpose(signal, of_signal), np.transpose(kernel, of_kernel)
    windows = arrays.windows(signal, kernel.shape[-1], *options["padding"][0])
    rows = graph.moveaxis(windows, 1, 2).reshape(len(windows), windows.shape[2], -1)
    result = (rows @ kernel.reshape(len(kernel), -1).T).mT
    return graph.transpose(result, tuple(np.argsort(of_result).tolist()))


def _cholesky(eqn: Any, a: Value) -> Expr:
    body = getattr(eqn.params["jaxpr"], "jaxpr", eqn.params["jaxpr"])
    factor = m.cholesky(as_expr(a))
    return factor.mT if body.eqns[-1].primitive.name == "transpose" else factor


_UNCHANGED = "copy name device_put sharding_constraint reduce_precision real"
RULES: dict[str, Rule] = {
    **{theirs: _function(ours) for theirs, ours in _ELEMENTWISE.items()},
    **{name: _logical(name) for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(_UNCHANGED.split(), lambda eqn, *args: list(args)),
    "div": _divide,
    "integer_pow": lambda eqn, x: apply("power", x, eqn.params["y"]),
    "round": lambda eqn, x: apply("rint" if eqn.params["rounding_method"] else "round_away", x),
    "clamp": lambda eqn, low, x, high: apply("clip", x, low, high),
    "select_n": lambda eqn, index, *cases: importing.choose(index, cases),
    "convert_element_type": _convert,
    "stop_gradient": _stop_gradient,
    **dict.fromkeys(["fma", "fmuladd"], lambda eqn, a, b, c: apply("add", a * b, c)),
    "one_minus_square": lambda eqn, x: (1 - x) * (1 + x),
    "sinpi": lambda eqn, x: m.sin(math.pi * x),
    "cospi": lambda eqn, x: m.cos(math.pi * x),
    "polynomial": _polynomial,
    "polygamma": _polygamma,
    "broadcast_in_dim": _broadcast,
    **dict.fromkeys(["reshape", "squeeze"], _reshape),
    "transpose": lambda eqn, x: np.transpose(x, eqn.params["permutation"]),
    "iota": _iota,
    **dict.fromkeys(["empty", "empty2"], lambda eqn: np.zeros(_shape(eqn))),
    "rev": lambda eqn, x: _reversed(x, eqn.params["dimensions"]),
    "concatenate": lambda eqn, *parts: m.concatenate(parts, eqn.params["dimension"]),
    "stack": lambda eqn, *parts: m.stack(parts, eqn.params["axis"]),
    "unstack": lambda eqn, x: list(np.moveaxis(x, eqn.params["axis"], 0)),
    "tile": lambda eqn, x: m.tile(x, eqn.params["reps"]),
    "split": _split,
    "pad": _pad,
    "sort": _sort,
    "reduce_sum": _reduction(Expr.sum),
    "reduce_max": _reduction(Expr.max),
    "reduce_min": _reduction(Expr.min),
    "reduce_prod": _reduction(m.prod),
    "reduce_and": _reduction(lambda x, axes: (~x).sum(axes) == 0),
    "reduce_or": _reduction(lambda x, axes: x.sum(axes) > 0),
    "argmax": _reduction(lambda x, axes: arrays.argmax(x, *axes)),
    "argmin": _reduction(lambda x, axes: arrays.argmax(-x, *axes)),
    "cumsum": _running(m.cumsum),
    "cumprod": _running(m.cumprod),
    "cummax": _by_scan("maximum"),
    "cummin": _by_scan("minimum"),
    "cumlogsumexp": _by_scan("logaddexp"),
    "dot_general": _dot,
    "cholesky": lambda eqn, a: m.cholesky(a),
    "triangular_solve": _solve_triangular,
    "conv_general_dilated": _convolve,
}
BETTER_BY_JAX = ("sort", "conv_general_dilated")
"""On data alone, our forms of these would take too much memory."""

FUNCTIONS: dict[str | None, Rule] = {
    **{
        name: _function(name)
        for name in (
            *("softplus", "logaddexp", "xlogy", "xlog1py", "logit", "betaln", "erfcx"),
            *("ndtr", "log_ndtr", "ndtri"),
        )
    },
    "cholesky": _cholesky,
    "solve": lambda eqn, a, b: m.solve(a, b),
    "inv": lambda eqn, a: arrays.inverse(a),
    "expm": lambda eqn, a: arrays.exponential(a),
    "slogdet": lambda eqn, a: list(arrays.signed_log_det(a)),
    "det": lambda eqn, a: arrays.determinant(a),
}
"""JAX writes these with tricks of bits, long series or pivots, and we have them as they are."""
