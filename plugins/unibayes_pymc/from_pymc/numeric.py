"""Run PyTensor's operations on numbers, without its compilers and in float64."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special
from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import CAReduce, Elemwise

from unibayes.extend import UnsupportedError

Array = np.ndarray

# PyTensor has these only for one number at a time.
_UFUNCS: dict[str, Callable[..., Array]] = {
    "Softplus": lambda x: np.logaddexp(0, x),
    "Log1mexp": lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "Clip": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
}


def perform(node: Apply, args: Sequence[Any]) -> list[Any]:
    if isinstance(node.op, Elemwise) and len(node.outputs) == 1:
        return [_elementwise(node, args)]
    if isinstance(node.op, CAReduce) and not args[0].ndim:
        return [args[0]]
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    try:
        node.op.perform(node, list(args), storage)
    except np.linalg.LinAlgError:  # No density there, which the check allows for.
        square = args[-1].shape
        return [np.full(square[len(square) - x.ndim :], np.nan) for x in node.outputs]
    except (ValueError, IndexError, NotImplementedError) as error:
        raise UnsupportedError(f"PyTensor's {node.op} fails on its data: {error}") from None
    return [cell[0] for cell in storage]


def _elementwise(node: Apply, args: Sequence[Array]) -> Array:
    op, dtype = node.op.scalar_op, node.outputs[0].dtype
    if dtype.startswith("float"):
        args = [x.astype(float, copy=False) for x in args]
    try:
        if type(op).__name__ in _UFUNCS:
            return _UFUNCS[type(op).__name__](*args)
        if not (spec := getattr(op, "nfunc_spec", None)):
            return np.vectorize(op.impl, otypes=[float])(*args)
        library, _, name = spec[0].rpartition(".")
        function = getattr(scipy.special if library.startswith("scipy") else np, name)
        return function(*args) if len(args) == spec[1] else functools.reduce(function, args)
    except ValueError as error:
        raise UnsupportedError(f"PyTensor's {node.op} fails on its data: {error}") from None


def at_once(node: Apply, args: Sequence[Array]) -> list[Array] | None:
    """The operations that a density applies to every row, with no loop over the rows."""
    op, name = node.op.core_op, type(node.op.core_op).__name__
    if name == "Dot" and all(len(axes) == 2 for axes in node.op.inputs_sig):
        return [np.matmul(*args)]
    if name == "SolveTriangular" and op.b_ndim == 1 and set(args[0].shape[:-2]) <= {1}:
        a, b = args[0].reshape(args[0].shape[-2:]), args[1]
        if not (op.unit_diagonal or np.diagonal(a).all()):
            return [np.full(b.shape, np.nan)]
        options = {"lower": op.lower, "unit_diagonal": op.unit_diagonal, "check_finite": False}
        columns = scipy.linalg.solve_triangular(a, b.reshape(-1, len(a)).T, **options)
        return [columns.T.reshape(b.shape)]
    return None


def batched(
    function: Callable[..., Sequence[Array]], args: Sequence[Array], ranks: Sequence[int]
) -> list[Array]:
    """A function of the last `ranks` axes of its arguments, over the axes before them."""
    pairs = [(x, x.ndim - rank) for x, rank in zip(args, ranks, strict=True)]
    batch = np.broadcast_shapes(*(x.shape[:split] for x, split in pairs))
    wide = [np.broadcast_to(x, batch + x.shape[split:]) for x, split in pairs]
    members = [function(*(x[(*at, ...)] for x in wide)) for at in np.ndindex(batch)]
    return [np.reshape(ys, batch + ys[0].shape) for ys in zip(*members, strict=True)]
