"""Array operations that other libraries have as primitives, written with ours."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.graph.vectorize import vectorize

# Enough for a matrix exponential to keep twelve digits up to a norm of 100,000.
_SQUARINGS = 24


class _Named(np.ndarray):
    name: str | None = None


def named(values: Any, name: str) -> np.ndarray:
    """An array that messages and printed models call `name`."""
    array = np.asarray(values).view(_Named)
    array.name = name
    return array


def settled(x: Value, dtype: Any = float) -> Value:
    """`x` as an array if it holds no unknown. Real numbers of any width become float64."""
    if isinstance(x, Expr):
        if not x.is_known:
            return x
        (x,) = graph.evaluate([x])
    kind = np.dtype(dtype).kind
    if kind == "c":
        raise UnsupportedError("it uses complex numbers")
    with np.errstate(invalid="ignore"):
        return np.asanyarray(x).astype({"b": bool, "f": float}.get(kind, np.int64), copy=False)


def fixed(x: Value, role: str) -> np.ndarray:
    """A value that must be known when the model is built, such as a size."""
    if isinstance(x, Expr) and not x.is_known:
        raise UnsupportedError(f"{role} depends on unknowns, and every shape must be fixed")
    return np.asarray(x)


# Seeing through broadcasts


def unpadded(x: Value, rank: int = 0) -> Value:
    """`x` without leading axes of size 1, down to `rank` axes."""
    spare = next((a for a, size in enumerate(x.shape) if size != 1), x.ndim)
    spare = min(spare, x.ndim - rank)
    return x.reshape(x.shape[spare:]) if spare > 0 else x


def compact(x: Value, rank: int = 0) -> Value:
    """The least array that broadcasts to `x`. Its last `rank` axes are kept whole."""
    if isinstance(x, Expr):
        event = x.shape[x.ndim - rank :]
        while (x := unpadded(x, rank)).op == "broadcast":
            x = x.args[0]
        x = graph.broadcast(x, graph.common_shape(x.shape, event))
        return settled(x)
    x = np.asanyarray(x)
    if 0 in (strides := x.strides[: x.ndim - rank]):
        x = x[tuple(slice(None) if stride else slice(1) for stride in strides)]
    return unpadded(x, rank)


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(map(int, shape))
    return graph.broadcast(x, shape) if isinstance(x, Expr) else np.broadcast_to(x, shape)


def elementwise(function: Callable[..., Expr], *args: Value) -> Expr:
    """A function of the arguments as a person would write them: with no broadcast spelt out."""
    shape = graph.common_shape(*(np.shape(arg) for arg in args))
    result = as_expr(function(*(as_expr(compact(arg)) for arg in args)))
    return result.reshape(shape) if result.size == math.prod(shape) else broadcast(result, shape)


def is_number(x: Value, number: float) -> bool:
    """Whether `x` is one known number throughout."""
    if isinstance(x, Expr) and not x.is_known:
        return False
    return bool((compact(x) == number).all())


def is_same(a: Value, b: Value) -> bool:
    """Whether two values are seen to be equal, once they are broadcast."""
    a, b = compact(a), compact(b)
    return a is b or (not graph.is_symbolic(a, b) and np.array_equal(a, b))


def argument_of(op: str, x: Value) -> Expr | None:
    """z, if `x` is op(z), though it may have been reshaped, broadcast or indexed since."""
    moves = []
    while isinstance(x, Expr) and x.op in ("reshape", "broadcast", "transpose", "slice", "take"):
        moves.append(x)
        x = x.args[0]
    if not isinstance(x, Expr) or x.op != op:
        return None
    x = x.args[0]
    for move in reversed(moves):
        x = graph.with_args(move, [x, *move.args[1:]])
    return x


# Indexing


class Nonnegative(str):
    """The name of a variable that is known not to be negative."""


def may_be_negative(index: Expr) -> bool:
    """False for such a variable, so that its codes index as they are, which the passes can see."""
    while index.op in ("reshape", "broadcast", "transpose", "slice", "take"):
        index = index.args[0]
    return not isinstance(index.detail, Nonnegative)


def getitem(x: Value, key: tuple[Any, ...], *, wrap: bool = True) -> Expr:
    """`x[key]`. A negative index counts from the end, unless the source has seen to that."""
    x, parts, axis = as_expr(x), [], 0
    for part in key:
        is_mask = getattr(part, "dtype", None) == bool  # noqa: E721
        if isinstance(part, Expr):
            if wrap and may_be_negative(part):
                part = m.where(part < 0, part + x.shape[axis], part)
        elif isinstance(part, np.ndarray) and not is_mask:
            part = np.where(part < 0, part + x.shape[axis], part) if (part < 0).any() else part
            part = part if part.ndim else int(part)
        axis += 0 if part is None else part.ndim if is_mask else 1
        parts.append(part)
    is_basic = all(isinstance(part, slice | int) for part in parts)
    if x.op == "concatenate" and is_basic and x.detail < len(parts):
        axis = x.detail
        x, parts[axis] = _within_one_part(x, parts[axis])
    return x[tuple(parts)]


def last_axis(x: Value, position: int) -> Value:
    """`x[..., position]`."""
    key = (*[slice(None)] * (x.ndim - 1), position)
    return getitem(x, key) if isinstance(x, Expr) else x[..., position]


def _within_one_part(joined: Expr, key: slice | int) -> tuple[Expr, slice | int]:
    """A key into the one part that it touches, so that the result depends on no other."""
    axis, start = joined.detail, 0
    wanted = range(joined.shape[axis])[key] if isinstance(key, slice) else range(key, key + 1)
    for part in joined.args:
        if wanted.step == 1 and start <= wanted.start < wanted.stop <= start + part.shape[axis]:
            local = slice(wanted.start - start, wanted.stop - start)
            return part, local if isinstance(key, slice) else local.start
        start += part.shape[axis]
    return joined, key


def positions_in(x: Value) -> np.ndarray:
    """Each element's place in the flattened array."""
    return np.arange(x.size).reshape(x.shape)


def updated(x: Value, positions: Value, values: Value, *, add: bool) -> Expr:
    """`x` with `values` put, or added, at some flat positions. Of repeated puts the last wins."""
    values = graph.broadcast(as_expr(unpadded(values, positions.ndim)), positions.shape).ravel()
    x, positions = as_expr(x), settled(positions, int).ravel()
    if not positions.size:
        return x
    if add or isinstance(positions, Expr):
        places = as_expr(positions)
        total = graph.scatter(values, places, x.size).reshape(x.shape)
        if add:
            return total if is_number(x, 0) else x + total
        hits = graph.scatter(as_expr(np.ones(len(places))), places, x.size).reshape(x.shape)
        return m.where(hits > 0, total / hits, x)
    if x.is_known:  # What is overwritten is often NaN, which would count as a gap in the data.
        kept = np.array(x, dtype=float)
        kept.flat[positions] = 0
        x = as_expr(kept)
    row = math.prod(x.shape[1:])
    if x.ndim and (np.diff(positions) == 1).all() and not (positions[0] % row or len(values) % row):
        start, stop = positions[0] // row, positions[-1] // row + 1
        before, after = (as_expr(settled(part)) for part in (x[:start], x[stop:]))
        return graph.concatenate([before, values.reshape(-1, *x.shape[1:]), after], 0)
    sources = np.arange(x.size)
    sources[positions] = x.size + np.arange(len(values))
    return graph.concatenate([x.ravel(), values], 0)[sources.reshape(x.shape)]


def rearranged(move: Callable[..., Sequence[np.ndarray]], *parts: Value) -> list[Expr]:
    """The results of a NumPy function that only copies elements of `parts`, or leaves zeros."""
    starts = np.cumsum([1, *(part.size for part in parts)])
    labels = [1.0 * start + positions_in(x) for start, x in zip(starts, parts, strict=False)]
    pool = m.concatenate([np.zeros(1), *(as_expr(part).ravel() for part in parts)])
    return [pool[np.asarray(sources).astype(np.int64)] for sources in move(*labels)]


def ranks(x: Value, axis: int) -> Expr:
    """Each element's place in a stable sort, by counting: the cost is quadratic."""
    x = graph.moveaxis(as_expr(x), axis, -1)
    mine, others = x[..., None], x[..., None, :]
    is_before = (others < mine) | ((others == mine) & np.tri(x.shape[-1], k=-1))
    return graph.moveaxis(is_before.sum(-1), -1, axis)


def placed(x: Value, places: Expr, axis: int) -> Expr:
    """`x` with each element moved to its place along an axis."""
    x, places = (graph.moveaxis(as_expr(y), axis, -1) for y in (x, places))
    starts = positions_in(places)[..., :1]
    flat = graph.scatter(
        graph.broadcast(x, places.shape).ravel(), (places + starts).ravel(), places.size
    )
    return graph.moveaxis(flat.reshape(places.shape), -1, axis)


def argmax(x: Value, axis: int) -> Expr:
    x = graph.moveaxis(as_expr(x), axis, -1)
    return m.where(x == x.max(-1, keepdims=True), np.arange(x.shape[-1]), x.shape[-1]).min(-1)


def windows(x: Value, width: int, before: int = 0, after: int = 0) -> Expr:
    """Each run of `width` neighbours on the last axis, on a new one, after padding with zeros."""
    ends = [np.zeros((*x.shape[:-1], n)) for n in (before, after)]
    x = m.concatenate([ends[0], as_expr(x), ends[1]], -1)
    return x[..., np.arange(x.shape[-1] - width + 1)[:, None] + np.arange(width)]


# Matrices


def inverse(a: Value) -> Expr:
    return graph.solve(as_expr(a), as_expr(np.eye(a.shape[-1])))


def signed_log_det(a: Value) -> tuple[Expr, Expr]:
    """The determinant's sign and log size, by Householder reflections, which need no pivots."""

    def reflect(a: Expr, rows: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
        unit, is_below = rows
        column = (a @ unit) * is_below
        length = m.sqrt((column**2).sum(-1)) * m.where(column @ unit < 0, -1.0, 1.0)
        v = column + length[..., None] * unit
        along = (v[..., None] * a).sum(-2) / (length * (v @ unit))[..., None]
        # The pivot is -length, and the reflection flips the sign again.
        return a - v[..., None] * along[..., None, :], length

    _, pivots = m.scan(reflect, as_expr(a), (np.eye(a.shape[-1]), np.tri(a.shape[-1]).T))
    return m.prod(np.sign(pivots), 0), m.log(abs(pivots)).sum(0)


def exponential(a: Value) -> Expr:
    """By scaling and squaring, of exp(a) - I so that no digits are lost however small `a` is."""
    identity, small = np.eye(a.shape[-1]), as_expr(a) / 2.0**_SQUARINGS
    excess = small
    for order in range(5, 1, -1):
        excess = small @ (identity + excess / order)
    return identity + m.scan(lambda x, _: (2 * x + x @ x, None), excess, np.zeros(_SQUARINGS))[0]


def determinant(a: Value) -> Expr:
    sign, log_size = signed_log_det(a)
    return sign * m.exp(log_size)


def batched(
    function: Callable[..., Sequence[Value]], args: Sequence[Value], ranks: Sequence[int]
) -> list[Expr]:
    """A function of the last `ranks` axes of its arguments, over the axes before them."""
    cores = [x.shape[x.ndim - rank :] for x, rank in zip(args, ranks, strict=True)]
    batch: Shape = graph.common_shape(
        *(x.shape[: x.ndim - rank] for x, rank in zip(args, ranks, strict=True))
    )
    count, stacks, inputs = math.prod(batch), {}, []
    if count == 1:
        alone = function(*(x.reshape(core) for x, core in zip(args, cores, strict=True)))
        return [as_expr(y).reshape(batch + y.shape) for y in alone]
    for x, core in zip(args, cores, strict=True):
        if (least := compact(x, len(core))).shape == core:
            inputs.append(least)
        else:
            inputs.append(graph.variable("member", core))
            stacks[inputs[-1]] = as_expr(broadcast(x, batch + core)).reshape(count, *core)
    results = vectorize([as_expr(y) for y in function(*inputs)], stacks, count)
    return [y.reshape(batch + y.shape[1:]) for y in results]
