"""NumPy's indexing rules, written with slices and one gather."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from unibayes.errors import DataError, ModelError
from unibayes.graph.arrays import locate
from unibayes.graph.elementwise import apply
from unibayes.graph.evaluate import known_value
from unibayes.graph.expr import Expr, as_expr, constant
from unibayes.graph.shapes import reshape, slice_, take, transpose

_MAY_STRAY: ContextVar[Callable[[Expr, int], bool] | None] = ContextVar("may_stray", default=None)


@contextmanager
def guarding_indexes(may_stray: Callable[[Expr, int], bool]) -> Iterator[None]:
    """Within this block an unknown index gives NaN off its axis, if `may_stray(index, size)`."""
    token = _MAY_STRAY.set(may_stray)
    try:
        yield
    finally:
        _MAY_STRAY.reset(token)


def getitem(x: Expr, key: Any) -> Expr:
    """`x[key]`."""
    written = key if isinstance(key, tuple) else (key,)
    masks: dict[Expr, int] = {}
    parts = [part for item in written for part in _interpret(item, masks)]
    is_picked = [isinstance(part, int | Expr) for part in parts]
    picks_are_adjacent = sum(np.diff([False, *is_picked, False])) <= 2
    parts = _fill_ellipsis(parts, x)
    gathers = any(isinstance(part, Expr) for part in parts)

    sizes = iter(x.shape)
    ranges: list[range] = []
    shape: list[int] = []
    picks: dict[int, Expr] = {}
    for part in parts:
        if part is None:
            shape.append(1)
            continue
        size = next(sizes)
        if isinstance(part, slice):
            ranges.append(range(size)[part])
        elif isinstance(part, Expr):
            ranges.append(range(size))
            if masks.get(part, size) != size:
                raise ModelError(
                    f"A mask of size {masks[part]} does not fit an axis of `{x}`, of size {size}."
                )
            picks[len(shape)] = _checked(part, size, x)
        else:
            if not -size <= part < size:
                raise ModelError(f"`{x}` has no position {part} on an axis of size {size}.")
            ranges.append(range(part % size, part % size + 1))
            if not gathers:
                continue
            picks[len(shape)] = constant(0)
        shape.append(len(ranges[-1]))
    view = reshape(slice_(x, ranges), tuple(shape))
    return _gather(view, picks, picks_are_adjacent) if gathers else view


def _interpret(item: Any, masks: dict[Expr, int]) -> list[Any]:
    """One item of a key as None, Ellipsis, slices, integers or index expressions.

    A mask becomes positions on each of its axes, whose sizes are noted in `masks`.
    """
    if item is None or item is Ellipsis or isinstance(item, slice):
        return [item]
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return [int(item)]
    index = as_expr(item)
    values = known_value(index)
    if values is None or values.dtype != bool:
        return [index]
    positions = [constant(axis) for axis in np.nonzero(values)]
    masks.update(zip(positions, values.shape, strict=True))
    return positions


def _fill_ellipsis(parts: list[Any], x: Expr) -> list[Any]:
    spare = x.ndim - sum(part is not None and part is not Ellipsis for part in parts)
    dots = [i for i, part in enumerate(parts) if part is Ellipsis]
    if spare < 0 or len(dots) > 1:
        raise ModelError(f"Too many indices for `{x}`, of shape {x.shape}.")
    at = dots[0] if dots else len(parts)
    return [*parts[:at], *[slice(None)] * spare, *parts[at + 1 :]]


class _OutOfRange(DataError, IndexError):
    """Codes that an axis does not have."""


def _checked(index: Expr, size: int, x: Expr) -> Expr:
    """Refuse codes out of range: in an array, -1 means missing more often than the last row."""
    codes = known_value(index)
    if codes is not None:
        bad = ~((codes >= 0) & (codes < size) & (codes == np.floor(codes)))
        if bad.any():
            element, where = locate(bad)
            raise _OutOfRange(
                f"The index `{index}` holds {codes[element]}{where}, but `{x}` takes whole numbers "
                f"from 0 to {size - 1}. ub.index turns any labels into such codes."
            )
    return index


def _gather(x: Expr, picks: dict[int, Expr], in_place: bool) -> Expr:
    rest = [axis for axis in range(x.ndim) if axis not in picks]
    first, *others = picks
    flat = picks[first]
    for axis in others:
        flat = flat * x.shape[axis] + picks[axis]
    rows = math.prod(x.shape[axis] for axis in picks)
    table = reshape(transpose(x, (*picks, *rest)), (rows, *(x.shape[axis] for axis in rest)))
    out, may_stray = take(table, flat), _MAY_STRAY.get()
    for axis, index in picks.items():
        if may_stray and not index.is_known and may_stray(index, x.shape[axis]):
            penalty = apply("where", (index >= 0) & (index < x.shape[axis]), 0.0, math.nan)
            out = out + reshape(penalty, index.shape + (1,) * len(rest))
    if not in_place:
        return out
    axes, n = list(range(out.ndim)), flat.ndim
    return transpose(out, (*axes[n : n + first], *axes[:n], *axes[n + first :]))
