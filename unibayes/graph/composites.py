"""NumPy's array functions that are written with the primitives, and so need no lowering."""

import math

import numpy as np

from unibayes.errors import ModelError
from unibayes.graph import shapes
from unibayes.graph.expr import Axes, Expr, Value, as_expr, as_shape, constant


def prod(x: Value, axis: Axes = None, keepdims: bool = False) -> Expr:
    """The product, by multiplying halves together. Its derivative is right at zeros too."""
    x = as_expr(x)
    chosen = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = {shapes.normalize_axis(a, x.ndim) for a in chosen}
    for a in axes:
        while (n := x.shape[a]) > 1:
            first, second, odd = (_part(x, a, *ends) for ends in _halves(n))
            x = shapes.concatenate([first * second, odd], a)
        if not n:
            x = shapes.broadcast(constant(1.0), (*x.shape[:a], 1, *x.shape[a + 1 :]))
    return x if keepdims else x.reshape([n for a, n in enumerate(x.shape) if a not in axes])


def cumprod(x: Value, axis: int | None = None) -> Expr:
    """Running products, by doubling the reach of each (Hillis and Steele 1986)."""
    x, axis = _along(x, axis)
    n, reach = x.shape[axis], 1
    while reach < n:
        later = _part(x, axis, reach, n) * _part(x, axis, 0, n - reach)
        x, reach = shapes.concatenate([_part(x, axis, 0, reach), later], axis), 2 * reach
    return x


def diff(x: Value, n: int = 1, axis: int = -1) -> Expr:
    if n < 0:
        raise ModelError(f"diff takes an order of 0 or more, not {n}.")
    x, axis = _along(x, axis)
    for _ in range(min(n, x.shape[axis])):
        x = _part(x, axis, 1, x.shape[axis]) - _part(x, axis, 0, x.shape[axis] - 1)
    return x


def repeat(x: Value, repeats: Value, axis: int | None = None) -> Expr:
    x, axis = _along(x, axis)
    counts = np.asarray(repeats)
    is_whole = np.array_equal(counts, np.abs(np.floor(counts)))
    if not is_whole or counts.shape not in ((), (1,), x.shape[axis : axis + 1]):
        raise ModelError(
            f"repeat takes one count, or one for each of {x.shape[axis]} elements, not {counts}."
        )
    rows = np.repeat(np.arange(x.shape[axis]), counts.astype(int))
    return shapes.moveaxis(shapes.take(shapes.moveaxis(x, axis, 0), constant(rows)), 0, axis)


def tile(x: Value, reps: int | tuple[int, ...]) -> Expr:
    x, copies = as_expr(x), as_shape(reps)
    if min(copies, default=0) < 0:
        raise ModelError(f"tile takes counts of 0 or more, not {reps}.")
    rank = max(x.ndim, len(copies))
    pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (copies, x.shape)), strict=True))
    spaced = x.reshape([n for _, size in pairs for n in (1, size)])
    spread = shapes.broadcast(spaced, tuple(n for pair in pairs for n in pair))
    return spread.reshape([math.prod(pair) for pair in pairs])


def _along(x: Value, axis: int | None) -> tuple[Expr, int]:
    """An array and one of its axes; with no axis, the flattened array."""
    x = as_expr(x)
    return (x.ravel(), 0) if axis is None else (x, shapes.normalize_axis(axis, x.ndim))


def _part(x: Expr, axis: int, start: int, stop: int) -> Expr:
    return shapes.slice_along(x, axis, range(start, stop))


def _halves(n: int) -> list[tuple[int, int]]:
    """The ends of two equal parts, and of the element that may be left over."""
    return [(0, n // 2), (n // 2, n // 2 * 2), (n // 2 * 2, n)]
