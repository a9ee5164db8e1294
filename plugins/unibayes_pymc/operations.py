"""Each primitive in PyTensor."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from unibayes.extend import Expr, graph
from unibayes_pymc.ode import Solve

Tensor = Any
_IS_VERSION_2 = pytensor.__version__.startswith("2.")
_CHOLESKY = {"on_error": "nan"} if _IS_VERSION_2 else {}


class _Detach(pytensor.scalar.basic.UnaryScalarOp):
    """PyMC removes `zero_grad` from a graph before it differentiates."""

    name = "detach"
    nfunc_spec = ("positive", 1, 1)  # How NumPy and Numba compute it.

    def impl(self, x: float) -> float:
        return x

    def pullback(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [inputs[0].zeros_like()]

    L_op = pullback  # Its name in PyTensor 2.

    def c_code(self, node: Any, name: str, inputs: list[str], outputs: list[str], sub: Any) -> str:
        return f"{outputs[0]} = {inputs[0]};"


_detach = pt.elemwise.Elemwise(
    _Detach(pytensor.scalar.basic.same_out) if _IS_VERSION_2 else _Detach()
)


def _times(a: Tensor, b: Tensor) -> Tensor:
    return pt.switch(pt.isnan(a * b) & (pt.eq(a, 0) | pt.eq(b, 0)), 0.0, a * b)


def _log_ndtr(x: Tensor) -> Tensor:
    left, right = (
        pt.switch(x < -1, x, -1.0) / math.sqrt(2),
        pt.switch(x < -1, -1.0, x) / math.sqrt(2),
    )
    return pt.switch(x < -1, pt.log(pt.erfcx(-left) / 2) - left**2, pt.log1p(-pt.erfc(right) / 2))


def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return pt.switch(
        pt.isinf(a) | pt.isinf(b),
        pt.maximum(a, b),
        b + pt.softplus(pt.switch(pt.isinf(a) | pt.isinf(b), 0.0, a - b)),
    )


_SAME_NAME = (
    "sqrt abs floor exp expm1 log log1p sin cos arctan tanh sigmoid softplus erf erfc gammainc "
    "gammaincc betainc maximum minimum square"
)
_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(pt, name) for name in _SAME_NAME.split()},
    "add": pt.add,
    "subtract": pt.sub,
    "multiply": pt.mul,
    "times": _times,
    "divide": pt.true_div,
    "power": pt.pow,
    "negative": pt.neg,
    "logaddexp": _logaddexp,
    "log_ndtr": _log_ndtr,
    "lgamma": pt.gammaln,
    "digamma": pt.psi,
    "zeta": lambda s, x: pt.abs(pt.polygamma(pt.cast(s - 1, "int64"), x)) / pt.gamma(s),
    "where": lambda condition, a, b: pt.switch(pt.neq(condition, 0), a, b),
    "detach": _detach,
    "less": pt.lt,
    "less_equal": pt.le,
    "equal": pt.eq,
    "not_equal": pt.neq,
    "logical_and": lambda a, b: pt.neq(a, 0) & pt.neq(b, 0),
    "logical_or": lambda a, b: pt.neq(a, 0) | pt.neq(b, 0),
    "logical_not": lambda x: pt.eq(x, 0),
}


def _elementwise(node: Expr, *args: Tensor) -> Tensor:
    # PyTensor broadcasts by itself, and compiles less when it is left to.
    args = tuple(getattr(arg.tag, "unbroadcast", arg) for arg in args)
    if node.op in ("equal", "not_equal") and args[0] is args[1]:
        value = pt.eq(pt.isnan(args[0]), int(node.op == "not_equal"))  # PyTensor would decide it.
    else:
        value = _ELEMENTWISE[node.op](*args)
    return _broadcast(node, pt.cast(value, "float64"))


def _broadcast(node: Expr, x: Tensor) -> Tensor:
    if x.type.shape == node.shape:
        return x
    wide = pt.broadcast_to(x, node.shape)
    wide.tag.unbroadcast = x
    return wide


def _reshape(node: Expr, x: Tensor) -> Tensor:
    kept = [axis for axis, size in enumerate(node.args[0].shape) if size != 1]
    if [node.args[0].shape[axis] for axis in kept] != [size for size in node.shape if size != 1]:
        return x.reshape(node.shape)
    axes = iter(kept)
    return x.dimshuffle(["x" if size == 1 else next(axes) for size in node.shape])


def _window(node: Expr) -> tuple[slice, ...]:
    return tuple(map(graph.as_slice, node.detail))


def _positions(index: Tensor, rows: int) -> Tensor:
    if hasattr(index, "data"):
        return np.clip(index.data, 0, rows - 1).astype("int64")
    return pt.cast(pt.clip(_detach(index), 0, rows - 1), "int64")


def _matmul(node: Expr, a: Tensor, b: Tensor) -> Tensor:
    return pt.dot(a, b[:, 0])[:, None] if node.ndim == 2 and node.shape[1] == 1 else a @ b


def _scan(node: Expr, *operands: Tensor) -> list[Tensor]:
    loop: graph.Loop = node.detail
    init, xs, closed = loop.split(operands)
    n, m = len(init), len(xs)
    if not loop.length:
        return [*init, *(pt.zeros((0, *x.shape)) for x in loop.outputs)]

    def step(*args: Tensor) -> list[Tensor]:
        pairs = zip(loop.inputs, [*args[m : m + n], *args[:m], *args[m + n :]], strict=True)
        given = {inner: _with_shape(value, inner.shape) for inner, value in pairs}
        return graph.interpret(loop.updates + loop.outputs, RULES, given)

    history = pytensor.scan(
        step,
        sequences=xs,
        outputs_info=[*init, *[None] * len(loop.outputs)],
        non_sequences=closed,
        n_steps=None if xs else loop.length,
        go_backwards=loop.reverse,
        return_updates=False,
    )
    history = history if isinstance(history, list) else [history]
    return [*(h[-1] for h in history[:n]), *(h[::-1] if loop.reverse else h for h in history[n:])]


def _with_shape(x: Tensor, shape: graph.Shape) -> Tensor:
    return x if x.type.shape == shape else pt.specify_shape(x, shape)


def _static(rule: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """PyTensor broadcasts only the axes that it knows to have size 1."""
    return lambda node, *args: _with_shape(rule(node, *args), node.shape)


_STRUCTURAL: dict[str, Callable[..., Tensor]] = {
    "constant": lambda node: pt.constant(np.array(node.detail.array, dtype="float64")),
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": lambda node, x: x.transpose(node.detail),
    "slice": lambda node, x: x[_window(node)],
    "pad": lambda node, x: pt.set_subtensor(pt.zeros(node.shape)[_window(node)], x),
    "concatenate": lambda node, *parts: pt.concatenate(parts, node.detail),
    "take": lambda node, x, index: x[_positions(index, len(node.args[0]))],
    "scatter": lambda node, x, index: pt.inc_subtensor(
        pt.zeros(node.shape)[_positions(index, len(node))], x
    ),
    "sum": lambda node, x: x.sum(node.detail),
    "max": lambda node, x: x.max(node.detail),
    "cumsum": lambda node, x: x.cumsum(node.detail),
    "matmul": _matmul,
    "cholesky": lambda node, a: pt.linalg.cholesky(a, lower=True, **_CHOLESKY),
    "solve": lambda node, a, b: pt.linalg.solve(a, b, b_ndim=2, check_finite=False),
    "solve_triangular": lambda node, a, b: pt.linalg.solve_triangular(
        a, b, lower=node.detail, b_ndim=2, check_finite=False
    ),
    "odeint": lambda node, *operands: Solve(node, RULES)(*operands),
    "item": lambda node, values: values[node.detail],
}

RULES: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **{name: _static(rule) for name, rule in _STRUCTURAL.items()},
    "scan": _scan,
}
