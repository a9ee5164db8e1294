"""Each PyTensor operation in our graph, by the name of its class, which is the same in 2 and 3."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from pytensor.graph.basic import Apply

from unibayes.extend import Expr, UnsupportedError, graph, importing
from unibayes.extend import math as m
from unibayes_pymc.from_pymc import numeric

arrays, apply, as_expr = importing.arrays, importing.apply, graph.as_expr
Value = Any
Rule = Callable[..., Any]


def name_of(op: Any) -> str:
    """An elementwise or a batched operation goes by the name of the one that it repeats."""
    inner = op.scalar_op if type(op).__name__ == "Elemwise" else getattr(op, "core_op", op)
    name, module = type(inner).__name__, type(inner).__module__
    if not module.startswith(("pytensor.", "pymc.", "abc")):
        return f"{module}.{name}"
    if name in ("CAReduce", "FixedOpCAReduce"):
        return _REDUCTIONS.get(type(inner.scalar_op).__name__, name)
    return "SparseDot" if name == "Dot" and "sparse" in module else name


def _core(node: Apply) -> Any:
    return getattr(node.op, "core_op", node.op)


# Operations that only pass values on, and serve arrays and expressions alike


def _dimshuffle(node: Apply, x: Value) -> Value:
    kept = [axis for axis in node.op.new_order if axis != "x"]
    shape = tuple(1 if axis == "x" else x.shape[axis] for axis in node.op.new_order)
    if kept != sorted(kept):
        x = np.transpose(x, (*kept, *(a for a in range(x.ndim) if a not in kept)))
    return x if x.shape == shape else x.reshape(shape)


def _cast(node: Apply, x: Value) -> Value:
    before, after = (np.dtype(y.dtype).kind for y in (node.inputs[0], node.outputs[0]))
    if not isinstance(x, Expr) or before == after or after == "f":
        return x
    return x != 0 if after == "b" else apply("trunc", x) if before == "f" else x


def _sizes(sizes: Sequence[Value]) -> tuple[int, ...]:
    return tuple(int(arrays.fixed(size, "the size of an array")) for size in sizes)


def _checked(node: Apply, x: Value, *conditions: Value) -> Value:
    """PyMC gives -inf where a parameter is out of range."""
    return apply("where", functools.reduce(np.logical_and, conditions), x, -math.inf)


def _ifelse(node: Apply, condition: Value, *values: Value) -> list[Value]:
    first, second = values[: len(node.outputs)], values[len(node.outputs) :]
    if not isinstance(condition, Expr):
        return list(first if condition else second)
    return [apply("where", condition, a, b) for a, b in zip(first, second, strict=True)]


_UNCHANGED = (
    "Identity ViewOp DeepCopyOp OutputGuard SpecifyShape SpecifyAssumptions CpuContiguous Print "
    "TensorFromScalar ScalarFromTensor ZeroGrad DisconnectedGrad UndefinedGrad GradClip GradScale "
    "Assert CheckAndRaise TensorFromXTensor XTensorFromTensor unibayes_pymc.operations._Detach"
)
VIEWS: dict[str, Rule] = {
    **dict.fromkeys(_UNCHANGED.split(), lambda node, x, *_: x),
    "DimShuffle": _dimshuffle,
    "Cast": _cast,
    "Shape": lambda node, x: np.array(x.shape),
    "Shape_i": lambda node, x: x.shape[node.op.i],
    "Alloc": lambda node, x, *sizes: arrays.broadcast(x, _sizes(sizes)),
    "AllocEmpty": lambda node, *sizes: np.broadcast_to(0.0, _sizes(sizes)),
    "Second": lambda node, like, x: arrays.broadcast(x, graph.common_shape(like.shape, x.shape)),
    "IfElse": _ifelse,
    "CheckParameterValue": _checked,
}


# Elementwise

_SAME_NAME = (
    "Abs Sign Ceil Floor Trunc Clip Reciprocal Sqrt Exp Exp2 Expm1 Log Log2 Log10 Log1p Log1mexp "
    "Sigmoid Softplus Sin Cos Tan Sinh Cosh Tanh ArcSin ArcCos ArcTan ArcTan2 ArcSinh ArcCosh "
    "ArcTanh Deg2Rad Rad2Deg Erf Erfc Erfcx Erfinv Erfcinv Gamma TriGamma PolyGamma GammaInc "
    "GammaIncC BetaInc I0 I1 I0e I1e Ive IsNan IsInf XLogY XLog1PY"
)
_FUNCTIONS = {
    "Sub": "subtract",
    "TrueDiv": "divide",
    "IntDiv": "floor_divide",
    "Mod": "remainder",
    "Pow": "power",
    "Neg": "negative",
    "Sqr": "square",
    "Switch": "where",
    "LT": "less",
    "LE": "less_equal",
    "GT": "greater",
    "GE": "greater_equal",
    "EQ": "equal",
    "NEQ": "not_equal",
    "XOR": "logical_xor",
    "Invert": "logical_not",
    "GammaLn": "lgamma",
    "Psi": "digamma",
    "RoundHalfToEven": "rint",
    "RoundHalfAwayFromZero": "round_away",
    "XlogY0": "xlogy",
    **{name: name.lower() for name in _SAME_NAME.split()},
}
_FOLDS = {
    "Add": "add",
    "Mul": "multiply",
    "AND": "logical_and",
    "OR": "logical_or",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "LogAddExp": "logaddexp",
}


def _function(name: str) -> Rule:
    return lambda node, *args: apply(name, *args)


def _fold(name: str) -> Rule:
    return lambda node, *args: functools.reduce(functools.partial(apply, name), args)


def _spline(node: Apply, x: Value) -> Expr:
    """The density of `pm.Interpolated`: straight lines between knots, and 0 outside them."""
    knots = node.op.spline.get_knots()
    heights = node.op.spline(knots)
    piece = (x[..., None] >= knots[1:-1]).sum(-1)
    start, height, slope = (
        as_expr(y)[piece] for y in (knots, heights, np.diff(heights) / np.diff(knots))
    )
    return m.where((x < knots[0]) | (x > knots[-1]), 0.0, height + slope * (x - start))


# Along axes

_REDUCTIONS = {
    "Add": "Sum",
    "Mul": "Prod",
    "Maximum": "Max",
    "Minimum": "Min",
    "AND": "All",
    "OR": "Any",
}


def _axes(node: Apply) -> tuple[int, ...]:
    axis, rank = node.op.axis, node.inputs[0].ndim
    return tuple(range(rank) if axis is None or not rank else np.atleast_1d(axis).tolist())


def _argmax(node: Apply, x: Expr) -> Expr:
    kept = [axis for axis in range(x.ndim) if axis not in _axes(node)]
    flat = graph.transpose(x, (*kept, *_axes(node))).reshape(*(x.shape[a] for a in kept), -1)
    return arrays.argmax(flat, -1)


def _log_softmax(node: Apply, x: Expr) -> Expr:
    return x - m.logsumexp(x, _axes(node), keepdims=True)


def _with_axis(node: Apply, args: Sequence[Value], position: int) -> tuple[int, list[Value]]:
    """The axis, which is an operand in PyTensor 2, and the other operands."""
    operands = list(args)
    return int(node.op.axis if hasattr(node.op, "axis") else operands.pop(position)), operands


def _join(node: Apply, *args: Value) -> Expr:
    axis, parts = _with_axis(node, args, 0)
    return m.concatenate(parts, axis)


def _split(node: Apply, *args: Value) -> list[Expr]:
    axis, (x, sizes) = _with_axis(node, args, 1)
    ends = np.cumsum([0, *_sizes(sizes)])
    return [graph.slice_along(x, axis % x.ndim, range(*ends[i : i + 2])) for i in range(len(sizes))]


def _sort(node: Apply, *args: Value) -> Expr:
    axis, (x,) = _with_axis(node, args, 1)
    values = x
    if name_of(node.op) == "ArgSortOp":
        values = arrays.broadcast(np.indices(x.shape, sparse=True)[axis], x.shape)
    return arrays.placed(values, arrays.ranks(x, axis), axis)


def _searchsorted(node: Apply, table: Value, x: Value) -> Expr:
    above = "greater" if node.op.side == "left" else "greater_equal"
    return apply(above, x[..., None], table).sum(-1)


def _copying(count: int | None) -> Rule:
    """For an operation that only copies elements of its first `count` operands."""

    def rule(node: Apply, *args: Value) -> list[Expr]:
        parts = args[:count]
        rest = [arrays.fixed(x, f"an argument of {node.op}") for x in args[len(parts) :]]
        return arrays.rearranged(lambda *labels: numeric.perform(node, [*labels, *rest]), *parts)

    return rule


def _reshaping(node: Apply, x: Expr, *args: Value) -> Expr:
    sizes = [arrays.fixed(size, "the size of an array") for size in args]
    return x.reshape(numeric.perform(node, [np.empty(x.shape), *sizes])[0].shape)


# Indexing


def _key(node: Apply, indices: Sequence[Value]) -> tuple[Any, ...]:
    """PyTensor lays a key's numbers out flat, and keeps its layout in `idx_list`."""
    rest = iter(indices)

    def part(entry: Any) -> Any:
        if not isinstance(entry, slice):
            return next(rest)
        ends = (entry.start, entry.stop, entry.step)
        return slice(*(None if end is None else next(rest) for end in ends))

    parts = map(part, node.op.idx_list) if hasattr(node.op, "idx_list") else indices
    return tuple(_fixed_slice(x) if isinstance(x, slice) else x for x in parts)


def _fixed_slice(part: slice) -> slice:
    ends = (part.start, part.stop, part.step)
    return slice(*(None if x is None else int(arrays.fixed(x, "a slice")) for x in ends))


def _has_unknown_mask(node: Apply, indices: Sequence[Value]) -> bool:
    pairs = zip(node.inputs[len(node.inputs) - len(indices) :], indices, strict=True)
    return any(isinstance(value, Expr) and index.dtype == "bool" for index, value in pairs)


def _getitem(node: Apply, x: Value, *indices: Value) -> Expr:
    if _has_unknown_mask(node, indices):
        raise UnsupportedError("it indexes by a mask that depends on unknowns. Use pt.where")
    return arrays.getitem(x, _key(node, indices))


def _setitem(node: Apply, x: Value, y: Value, *indices: Value) -> Expr:
    add = not node.op.set_instead_of_inc
    if _has_unknown_mask(node, indices) and indices[0].shape == x.shape and y.size == 1:
        return apply("where", indices[0], apply("add", x, y) if add else y, x)
    positions = _getitem(node, arrays.positions_in(x), *indices)
    if add and getattr(node.op, "ignore_duplicates", False):
        y, add = _getitem(node, x, *indices) + y, False
    return arrays.updated(x, positions, y, add=add)


# Matrices


def _solve(node: Apply, a: Value, b: Value) -> Expr:
    op, a, b = _core(node), as_expr(arrays.compact(a, 2)), as_expr(b)
    if op.b_ndim == 2:
        return _solve_columns(op, a, b)
    if a.ndim > 2:
        return _solve_columns(op, a, b[..., None])[..., 0]
    return _solve_columns(op, a, b.reshape(-1, len(a)).T).T.reshape(b.shape)


def _solve_columns(op: Any, a: Expr, b: Expr) -> Expr:
    if name_of(op) == "CholeskySolve":
        lower = a if op.lower else a.mT
        return m.solve_triangular(lower.mT, m.solve_triangular(lower, b), lower=False)
    if name_of(op) == "Solve":
        return m.solve(a, b)
    a = m.where(np.eye(a.shape[-1]), 1.0, a) if op.unit_diagonal else a
    return m.solve_triangular(a, b, op.lower)


def _pseudoinverse(node: Apply, a: Expr) -> Expr:
    """For a matrix of full rank. The import's check refuses any other."""
    is_tall = a.shape[-2] >= a.shape[-1]
    return m.solve(a.mT @ a, a.mT) if is_tall else m.solve(a @ a.mT, a).mT


def _cholesky(node: Apply, a: Expr) -> Expr:
    return m.cholesky(a) if _core(node).lower else m.cholesky(a.mT).mT


def _matmul(node: Apply, a: Value, b: Value) -> Expr:
    if not (node.inputs[0].ndim >= 2 and node.inputs[1].ndim >= 2):
        return as_expr(a) @ b
    batch = graph.common_shape(a.shape[:-2], b.shape[:-2])
    product = as_expr(arrays.compact(a, 2)) @ arrays.compact(b, 2)
    return graph.broadcast(product, batch + product.shape[-2:])


def _sparse_dot(node: Apply, a: Value, b: Value) -> Expr:
    if not scipy.sparse.issparse(a):
        return _sparse_dot(node, b.T, a.T).T
    entries = a.tocoo()
    products = b[entries.col] * entries.data.reshape(-1, *[1] * (b.ndim - 1))
    return graph.scatter(products, as_expr(entries.row), a.shape[0])


def _convolve(node: Apply, a: Value, b: Value, *mode: Value) -> Expr:
    is_full = arrays.fixed(mode[0], "a mode").all() if mode else node.op.mode == "full"
    signal, kernel = (a, b) if len(a) >= len(b) else (b, a)
    margin = (len(kernel) - 1) * bool(is_full)
    return arrays.windows(signal, len(kernel), margin, margin) @ kernel[::-1]


BATCHED: dict[str, Rule] = {
    "Dot": _matmul,
    "Cholesky": _cholesky,
    **dict.fromkeys(["Solve", "SolveTriangular", "CholeskySolve"], _solve),
    "MatrixInverse": lambda node, a: arrays.inverse(a),
    "MatrixPinv": _pseudoinverse,
    "Det": lambda node, a: arrays.determinant(a),
    "Expm": lambda node, a: arrays.exponential(a),
    "LogDet": lambda node, a: arrays.signed_log_det(a)[1],
    "SLogDet": lambda node, a: list(arrays.signed_log_det(a)),
}
"""The rules that take a batch of matrices by themselves."""

RULES: dict[str, Rule] = {
    **{theirs: _function(ours) for theirs, ours in _FUNCTIONS.items()},
    **{theirs: _fold(ours) for theirs, ours in _FOLDS.items()},
    **BATCHED,
    "XlogX": lambda node, x: apply("xlogy", x, x),
    "Iv": lambda node, order, x: apply("ive", order, x) * m.exp(abs(x)),
    "SplineWrapper": _spline,
    "Sum": lambda node, x: x.sum(_axes(node)),
    "Prod": lambda node, x: m.prod(x, _axes(node)),
    "Max": lambda node, x: x.max(_axes(node)),
    "Min": lambda node, x: x.min(_axes(node)),
    "All": lambda node, x: (~x).sum(_axes(node)) == 0,
    "Any": lambda node, x: (x != 0).sum(_axes(node)) > 0,
    "Argmax": _argmax,
    "LogSumExp": lambda node, x: m.logsumexp(x, _axes(node)),
    "LogSoftmax": _log_softmax,
    "Softmax": lambda node, x: m.exp(_log_softmax(node, x)),
    "CumOp": lambda node, x: (m.cumsum if node.op.mode == "add" else m.cumprod)(x, node.op.axis),
    "SortOp": _sort,
    "ArgSortOp": _sort,
    "SearchsortedOp": _searchsorted,
    **dict.fromkeys(["Reshape", "JoinDims", "SplitDims"], _reshaping),
    "MakeVector": lambda node, *parts: m.stack(parts),
    "Join": _join,
    "Split": _split,
    **dict.fromkeys(["Repeat", "ExtractDiag", "PermuteRowElements"], _copying(1)),
    **dict.fromkeys(["FillDiagonal", "FillDiagonalOffset"], _copying(2)),
    "BlockDiagonal": _copying(None),
    "MakeSlice": lambda node, *ends: slice(*ends),
    **dict.fromkeys(["Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"], _getitem),
    **dict.fromkeys(["IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"], _setitem),
    **dict.fromkeys(["SparseDot", "StructuredDot"], _sparse_dot),
    "Convolve1d": _convolve,
}
