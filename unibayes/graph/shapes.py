"""Primitives that move or combine elements: views, joins, gathers and reductions."""

import math
from collections.abc import Sequence

import numpy as np

from unibayes.errors import ModelError
from unibayes.graph.expr import Axes, Expr, Shape


def common_shape(*shapes: Shape) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    distinct = {shape for shape in shapes if shape}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        listed = " and ".join(str(shape) for shape in shapes)
        raise ModelError(f"The shapes {listed} do not broadcast together.") from None


def fits(shape: Shape, into: Shape) -> bool:
    """Whether `shape` broadcasts to exactly `into`."""
    pairs = zip(reversed(shape), reversed(into), strict=False)
    return len(shape) <= len(into) and all(have in (1, want) for have, want in pairs)


def normalize_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise ModelError(f"There is no axis {axis} in an array of {ndim} dimensions.")
    return int(axis) % ndim


def broadcast(x: Expr, shape: Shape) -> Expr:
    if x.shape == shape:
        return x
    if x.shape and not fits(x.shape, shape):
        raise ModelError(f"The shape {x.shape} does not broadcast to {shape}.")
    return Expr("broadcast", x.args if x.op == "broadcast" else (x,), shape)


def reshape(x: Expr, shape: Shape) -> Expr:
    if shape.count(-1) == 1:
        rest = max(-math.prod(shape), 1)
        shape = tuple(x.size // rest if size == -1 else size for size in shape)
    if math.prod(shape) != x.size or min(shape, default=0) < 0:
        raise ModelError(f"The shape {x.shape} cannot be reshaped to {shape}.")
    source = x.args[0] if x.op == "reshape" else x
    return source if source.shape == shape else Expr("reshape", (source,), shape)


def expand(x: Expr, axis: int) -> Expr:
    """`x` with a new axis of size 1."""
    axis = normalize_axis(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def transpose(x: Expr, order: tuple[int, ...]) -> Expr:
    order = tuple(normalize_axis(axis, x.ndim) for axis in order)
    if sorted(order) != list(range(x.ndim)):
        raise ModelError(f"{order} is not an order of {x.ndim} axes.")
    if x.op == "transpose":
        x, order = x.args[0], tuple(x.detail[axis] for axis in order)
    if order == tuple(range(x.ndim)):
        return x
    return Expr("transpose", (x,), tuple(x.shape[axis] for axis in order), order)


def moveaxis(x: Expr, source: int, destination: int) -> Expr:
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return transpose(x, tuple(order))


def slice_(x: Expr, ranges: Sequence[range]) -> Expr:
    """The elements at one range of positions per axis."""
    if x.op == "slice":
        ranges = [outer[as_slice(inner)] for outer, inner in zip(x.detail, ranges, strict=True)]
        x = x.args[0]
    if all(positions == range(size) for positions, size in zip(ranges, x.shape, strict=True)):
        return x
    return Expr("slice", (x,), tuple(map(len, ranges)), tuple(ranges))


def slice_along(x: Expr, axis: int, positions: range) -> Expr:
    return slice_(x, [positions if a == axis else range(size) for a, size in enumerate(x.shape)])


def as_slice(positions: range) -> slice:
    if not positions:
        return slice(0, 0)
    return slice(positions.start, positions.stop if positions.stop >= 0 else None, positions.step)


def pad(x: Expr, ranges: Sequence[range], shape: Shape) -> Expr:
    """Zeros of `shape` with `x` placed at `ranges`: the adjoint of a slice."""
    return Expr("pad", (x,), shape, tuple(ranges))


def concatenate(parts: Sequence[Expr], axis: int) -> Expr:
    if not parts:
        raise ModelError("There is nothing to join.")
    first = parts[0].shape
    axis = normalize_axis(axis, len(first))
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise ModelError(f"The shapes {shapes} cannot be joined along axis {axis}.")
    parts = [part for part in parts if part.shape[axis]] or parts[:1]
    shape = (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :])
    return parts[0] if len(parts) == 1 else Expr("concatenate", tuple(parts), shape, axis)


def stack(parts: Sequence[Expr], axis: int) -> Expr:
    shape = common_shape(*(part.shape for part in parts))
    return concatenate([expand(broadcast(part, shape), axis) for part in parts], axis)


def take(x: Expr, index: Expr) -> Expr:
    """The rows of `x` at `index`. An index past either end is moved to that end."""
    return Expr("take", (x, index), index.shape + x.shape[1:])


def scatter(values: Expr, index: Expr, rows: int) -> Expr:
    """`rows` rows of zeros with `values` added in at `index`: the adjoint of `take`."""
    return Expr("scatter", (values, index), (rows, *values.shape[index.ndim :]))


def reduce(op: str, x: Expr, axis: Axes = None, keepdims: bool = False) -> Expr:
    """The "sum" or "max" over some axes, or over all of them."""
    chosen = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = tuple(sorted({normalize_axis(a, x.ndim) for a in chosen}))
    if not axes:
        return x
    out = Expr(op, (x,), tuple(size for a, size in enumerate(x.shape) if a not in axes), axes)
    return restore_axes(out, x.shape, axes) if keepdims else out


def restore_axes(reduced: Expr, shape: Shape, axes: Sequence[int]) -> Expr:
    """A reduction of an array of `shape`, with its reduced axes put back at size 1."""
    return reshape(reduced, tuple(1 if a in axes else size for a, size in enumerate(shape)))


def cumsum(x: Expr, axis: int) -> Expr:
    return Expr("cumsum", (x,), x.shape, normalize_axis(axis, x.ndim))


def flip(x: Expr, axis: int) -> Expr:
    return slice_along(x, axis, range(x.shape[axis])[::-1])
