"""Remember which pandas index each array came with, so that unlike rows are not paired silently."""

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


@contextmanager
def tracking_rows() -> Iterator[None]:
    """Within this block, `inherit_rows` is remembered."""
    token = _ROWS.set({})
    try:
        yield
    finally:
        _ROWS.reset(token)


def rows_of(values: object, name: str | None = None) -> list[Rows]:
    """The indexes of a pandas object, or of those that `values` was made from."""
    if hasattr(values, "iloc"):
        return [Rows(values.index, name)]  # type: ignore[attr-defined]
    known = (_ROWS.get() or {}).get(id(values))
    return known[0] if known else []


def inherit_rows(result: object, source: object, name: str | None = None) -> None:
    """Note that the rows of `result` are those of `source`."""
    known = _ROWS.get()
    if known is not None and (rows := rows_of(source, name)):
        known[id(result)] = (rows_of(result) + rows, result)


def has_indexed_data() -> bool:
    return bool(_ROWS.get())
