"""What NumPy's functions mean for expressions, so that `np.exp(x)` builds a node."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from unibayes.errors import UnsupportedError
from unibayes.graph import composites, shapes
from unibayes.graph.elementwise import ELEMENTWISE, apply, times
from unibayes.graph.expr import Expr, Value, as_expr, as_shape


def numpy_call(
    name: str, args: tuple[Any, ...], options: dict[str, Any], original: Callable | None = None
) -> Any:
    """The result of the NumPy or SciPy function called `name`, given some expressions."""
    if "out" in options:
        raise UnsupportedError(
            "An array cannot be updated in place with an expression: write `a = a + x`."
        )
    if name in _CALLS:
        return _CALLS[name](*args, **options)
    if all(arg.is_known for arg in args if isinstance(arg, Expr)):
        function = original or getattr(np, name, None)
        if function and any(isinstance(arg, Expr) for arg in args):
            return function(*(np.asarray(a) if isinstance(a, Expr) else a for a in args), **options)
    if name in _COMPOSITES:
        return getattr(composites, name)(*args, **options)
    raise UnsupportedError(f"NumPy's {name} does not take unknowns. See ub.math for what does.")


def _method(name: str) -> Callable[..., Expr]:
    return lambda x, *args, **options: getattr(as_expr(x), name)(*args, **options)


def _joiner(join: Callable[[list[Expr], int], Expr], default: int) -> Callable[..., Expr]:
    return lambda parts, axis=default: join([as_expr(part) for part in parts], axis)


def outer(a: Value, b: Value) -> Expr:
    return as_expr(a).ravel()[:, None] * as_expr(b).ravel()


def _dot(a: Value, b: Value) -> Expr:
    a, b = as_expr(a), as_expr(b)
    if b.ndim > 2:
        raise UnsupportedError("np.dot takes no stack of matrices here: use `@`.")
    return a @ b if a.ndim and b.ndim else a * b


_COMPOSITES = ("prod", "cumprod", "diff", "repeat", "tile")
_CALLS: dict[str, Callable[..., Any]] = {
    **{name: partial(apply, name) for name in ELEMENTWISE},
    "absolute": partial(apply, "abs"),
    "expit": partial(apply, "sigmoid"),
    "gammaln": partial(apply, "lgamma"),
    "psi": partial(apply, "digamma"),
    "bitwise_and": partial(apply, "logical_and"),
    "bitwise_or": partial(apply, "logical_or"),
    "invert": partial(apply, "logical_not"),
    "greater": lambda a, b: as_expr(a) > b,
    "greater_equal": lambda a, b: as_expr(a) >= b,
    "floor_divide": lambda a, b: as_expr(a) // b,
    "remainder": lambda a, b: as_expr(a) % b,
    "matmul": lambda a, b: as_expr(a) @ b,
    "positive": lambda x: x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: (x > 0) - (x < 0),
    "ceil": lambda x: -apply("floor", -x),
    "exp2": lambda x: 2.0**x,
    "log2": lambda x: apply("log", x) / math.log(2),
    "log10": lambda x: apply("log", x) / math.log(10),
    "tan": lambda x: apply("sin", x) / apply("cos", x),
    "sinh": lambda x: (apply("expm1", x) - apply("expm1", -x)) / 2,
    "cosh": lambda x: (apply("exp", x) + apply("exp", -x)) / 2,
    "arctanh": lambda x: (apply("log1p", x) - apply("log1p", -x)) / 2,
    "hypot": lambda a, b: apply("sqrt", apply("square", a) + apply("square", b)),
    "logit": lambda p: apply("log", p) - apply("log1p", -p),
    "ndtr": lambda x: apply("erfc", -math.sqrt(0.5) * x) / 2,
    "xlogy": lambda a, b: times(a, apply("log", b)),
    "clip": lambda x, low, high: apply(
        "minimum",
        apply("maximum", x, -math.inf if low is None else low),
        math.inf if high is None else high,
    ),
    "dot": _dot,
    "outer": outer,
    "stack": _joiner(shapes.stack, 0),
    "concatenate": _joiner(shapes.concatenate, 0),
    "broadcast_to": lambda x, shape: shapes.broadcast(x, as_shape(shape)),
    "expand_dims": shapes.expand,
    "moveaxis": shapes.moveaxis,
    "transpose": lambda x, axes=None: x.T if axes is None else shapes.transpose(x, tuple(axes)),
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x: x.size,
    **{n: _method(n) for n in ("sum", "mean", "std", "max", "min", "cumsum", "reshape", "ravel")},
}
