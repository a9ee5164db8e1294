"""Remember which labels each array came with, so that unlike rows or columns are not paired."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Rows(NamedTuple):
    """A pandas index, and what the user calls the column that has it."""

    labels: Any
    name: str | None


# Holds each object too, so that its id cannot be reused while its rows stand.
_ROWS: ContextVar[dict[int, tuple[list[Rows], object]] | None] = ContextVar("rows", default=None)
Axes = list[tuple[str | None, Any]]
"""The name and the pandas index of each axis, either of which may be None."""
_AXES: ContextVar[dict[int, tuple[Axes, object]] | None] = ContextVar("axes", default=None)


@contextmanager
def tracking_rows() -> Iterator[None]:
    """Within this block, `inherit_rows` is remembered."""
    rows, axes = _ROWS.set({}), _AXES.set({})
    try:
        yield
    finally:
        _ROWS.reset(rows)
        _AXES.reset(axes)


def rows_of(values: object, name: str | None = None) -> list[Rows]:
    """The indexes of a pandas object, or of those that `values` was made from."""
    if hasattr(values, "iloc"):
        return [Rows(values.index, name)]  # type: ignore[attr-defined]
    known = (_ROWS.get() or {}).get(id(values))
    return known[0] if known else []


def axes_of(values: Any) -> Axes:
    """The axes of an xarray or a data frame, or of the one that `values` was made from."""
    kind = type(values)
    if hasattr(kind, "indexes") and hasattr(kind, "shape"):
        names = [None if str(dim).startswith("dim_") else str(dim) for dim in values.dims]
        return [(a, values.indexes.get(b)) for a, b in zip(names, values.dims, strict=True)]
    if hasattr(kind, "columns") and hasattr(kind, "shape"):
        import pandas as pd

        return [(None, None), (None, pd.Index(values.columns))]
    known = (_AXES.get() or {}).get(id(values))
    return known[0] if known else []


def inherit_rows(result: object, source: object, name: str | None = None) -> None:
    """Note that the rows of `result` are those of `source`, and its other axes too if they fit."""
    known, named = _ROWS.get(), _AXES.get()
    axes = axes_of(source) if named is not None else []
    if named is not None and axes and getattr(result, "shape", 0) == getattr(source, "shape", 1):
        named[id(result)] = (axes, result)
    if known is not None and (rows := rows_of(source, name)):
        known[id(result)] = (rows_of(result) + rows, result)


def has_indexed_data() -> bool:
    return bool(_ROWS.get())
