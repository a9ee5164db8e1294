"""Move broadcasts and reshapes outward, and drop axes of size one.

Buys: work is done at the smallest shape that needs it, and loops over equal sizes can fuse.
"""

import math

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.rewrite import Rules, source_of

VIEWS = Rules()


def squeezed(shape: graph.Shape) -> graph.Shape:
    return tuple(size for size in shape if size != 1)


def squeeze(x: Expr) -> Expr:
    return graph.reshape(x, squeezed(x.shape))


def aligned_source(x: Expr) -> Expr:
    """What a broadcast repeats, with as many axes as the broadcast has."""
    source = x.args[0]
    return graph.reshape(source, (1,) * (x.ndim - source.ndim) + source.shape)


@VIEWS.on(*graph.ELEMENTWISE)
def compute_before_broadcasting(node: Expr, ranges: graph.Ranges) -> Expr | None:
    if 1 in node.shape:
        return graph.reshape(graph.apply(node.op, *map(squeeze, node.args)), node.shape)
    if any(arg.op != "broadcast" for arg in node.args):
        return None
    small = graph.apply(node.op, *map(source_of, node.args))
    return graph.broadcast(small, node.shape) if small.shape != node.shape else None


@VIEWS.on("broadcast")
def broadcast_once(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    if x.op == "broadcast":
        return graph.broadcast(x.args[0], node.shape)
    if x.size == node.size and x.shape:
        return graph.reshape(x, node.shape)
    if x.shape[:1] == (1,):
        return graph.broadcast(graph.reshape(x, x.shape[1:]), node.shape)
    return None


@VIEWS.on("reshape", "transpose", "slice", "take")
def rearrange_one_number(node: Expr, ranges: graph.Ranges) -> Expr | None:
    source = source_of(node.args[0])
    if source.size != 1 or (node.op == "reshape" and not node.shape and source is node.args[0]):
        return None
    return graph.broadcast(graph.reshape(source, ()), node.shape)


@VIEWS.on("reshape")
def reshape_once(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    if x.op == "reshape" or x.shape == node.shape:
        return graph.reshape(x, node.shape)
    if x.op == "broadcast" and squeezed(x.shape) == squeezed(node.shape):
        sizes = iter(
            n for n, full in zip(aligned_source(x).shape, x.shape, strict=True) if full != 1
        )
        source = graph.reshape(x.args[0], tuple(1 if n == 1 else next(sizes) for n in node.shape))
        return graph.broadcast(source, node.shape)
    return None


@VIEWS.on("transpose")
def transpose_once(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    moved = [axis for axis in node.detail if x.shape[axis] != 1]
    if moved == sorted(moved):
        return graph.reshape(x, node.shape)
    if x.op == "broadcast":
        return graph.broadcast(graph.transpose(aligned_source(x), node.detail), node.shape)
    return graph.transpose(x, node.detail) if x.op == "transpose" else None


@VIEWS.on("slice")
def slice_at_the_source(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,), window = node.args, node.detail
    if x.op == "slice":
        return graph.slice_(x, window)
    if x.op == "broadcast":
        source = aligned_source(x)
        kept = [range(1) if n == 1 else part for n, part in zip(source.shape, window, strict=True)]
        return graph.broadcast(graph.slice_(source, kept), node.shape)
    if x.op == "reshape" and squeezed(x.shape) == squeezed(x.args[0].shape):
        parts = iter(part for part, n in zip(window, x.shape, strict=True) if n != 1)
        kept = [range(1) if n == 1 else next(parts) for n in x.args[0].shape]
        return graph.reshape(graph.slice_(x.args[0], kept), node.shape)
    if x.op == "concatenate":
        axis, start, wanted = x.detail, 0, window[x.detail]
        for part in x.args:
            if (
                start <= min(wanted[0], wanted[-1])
                and max(wanted[0], wanted[-1]) < start + part.shape[axis]
            ):
                shifted = range(wanted.start - start, wanted.stop - start, wanted.step)
                return graph.slice_(part, [*window[:axis], shifted, *window[axis + 1 :]])
            start += part.shape[axis]
    return None


@VIEWS.on("take")
def take_without_unit_axes(node: Expr, ranges: graph.Ranges) -> Expr | None:
    x, index = node.args
    if 1 in node.shape:
        table = graph.reshape(x, (len(x), *squeezed(x.shape[1:])))
        return graph.reshape(graph.take(table, squeeze(index)), node.shape)
    return None


@VIEWS.on("take")
def take_one_row_once(node: Expr, ranges: graph.Ranges) -> Expr | None:
    x, index = node.args
    if index.op == "broadcast" and not index.args[0].shape:
        return graph.broadcast(graph.take(x, index.args[0]), node.shape)
    return None


@VIEWS.on("sum", "max")
def reduce_without_unit_axes(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    if x.op == "reshape" and not node.shape and 1 not in x.args[0].shape:
        return graph.reduce(node.op, x.args[0])
    if x.op == "transpose":
        inner = graph.reduce(node.op, x.args[0], tuple(x.detail[axis] for axis in node.detail))
        left = [source for axis, source in enumerate(x.detail) if axis not in node.detail]
        return graph.transpose(inner, tuple(sorted(left).index(source) for source in left))
    if 1 in x.shape:
        axes = tuple(len(squeezed(x.shape[:axis])) for axis in node.detail if x.shape[axis] != 1)
        return graph.reshape(graph.reduce(node.op, squeeze(x), axes), node.shape)
    if x.op == "broadcast":
        source = aligned_source(x)
        repeats = math.prod(x.shape[axis] for axis in node.detail if source.shape[axis] == 1)
        if repeats != 1 and x.size:
            small = graph.reduce(node.op, source, node.detail)
            return graph.broadcast(small * repeats if node.op == "sum" else small, node.shape)
    return None
