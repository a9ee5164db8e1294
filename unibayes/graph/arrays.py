"""Turn data in any container into a plain array, or say which element is in the way."""

import datetime
import numbers
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from typing import Any

import numpy as np

from unibayes.errors import DataError
from unibayes.graph.row_index import inherit_rows

_MOST_COLUMNS_NAMED = 8
_NUMERAL = re.compile(r"\s*[-+]?(\d[\d,]*\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")

# Holds each object too, so that its id cannot be reused while the name stands.
_NAMES: ContextVar[dict[int, tuple[str, object]] | None] = ContextVar("names", default=None)


class Inherited(str):
    """A name that a column or a frame carries, as whatever is computed from it does too."""


@contextmanager
def naming() -> Iterator[None]:
    """Within this block, remember the names given by `give_name`."""
    token = _NAMES.set({})
    try:
        yield
    finally:
        _NAMES.reset(token)


def give_name(values: object, name: str) -> None:
    """Let messages and printed models call this very container `name`."""
    names = _NAMES.get()
    if names is not None and hasattr(values, "__len__"):
        names[id(values)] = (name, values)


def name_of(values: object) -> str | None:
    """What the user calls a container: the argument's name, or else the column's."""
    if known := (_NAMES.get() or {}).get(id(values)):
        return known[0]
    if 0 < len(columns := getattr(values, "columns", ())) <= _MOST_COLUMNS_NAMED:
        return Inherited(f"[{', '.join(map(str, columns))}]")
    name = getattr(values, "name", None)
    return Inherited(name) if isinstance(name, str) and name else None


def locate(bad: np.ndarray) -> tuple[tuple[int, ...], str]:
    """The first true element of `bad`, and a phrase such as ' in row 3' for it."""
    element = tuple(int(i) for i in np.unravel_index(np.argmax(bad), np.shape(bad)))
    if not element:
        return element, ""
    column = (
        f", column {element[1] if len(element) == 2 else element[1:]}" if len(element) > 1 else ""
    )
    return element, f" in row {element[0]}{column}"


def require_finite(array: np.ndarray, subject: str, *, infinite_ok: bool = False) -> None:
    """Refuse a missing element, and an infinite one unless that is allowed."""
    bad = np.isnan(array) if infinite_ok else ~np.isfinite(array)
    if bad.any():
        element, where = locate(bad)
        what = "is missing a value" if np.isnan(array[element]) else f"holds {array[element]}"
        raise DataError(f"{subject} {what}{where}; every element must be a finite number.")


def as_array(values: Any, name: str | None = None) -> np.ndarray:
    """A read-only copy as bool, int64 or float64, with NaN for every kind of missing value."""
    if type(values) in (float, int, np.float64):
        array = np.array(values, dtype=float if abs(values) >= 2**63 else None)
    else:
        array = _convert(values, name)
        inherit_rows(array, values, name_of(values) or name)
    array.setflags(write=False)
    return array


def _convert(values: Any, name: str | None) -> np.ndarray:
    name = name or name_of(values)
    subject = repr(name) if name else "An array"
    if _has_polars_dates(values):
        raise DataError(f"{subject} holds dates or durations; convert them to numbers of a unit.")
    if np.ma.is_masked(values):
        values = np.ma.asarray(values, dtype=object).filled(np.nan)
    try:
        array = np.asarray(values)
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"{subject} is not a rectangular array of numbers: {error}") from None
    if dtype := {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}.get(array.dtype.kind):
        return np.array(array, dtype=dtype, order="C")
    if array.dtype.kind in "mM":
        raise DataError(f"{subject} holds dates or durations; convert them to numbers of a unit.")
    return _from_objects(np.asarray(values, dtype=object), subject)


def _from_objects(elements: np.ndarray, subject: str) -> np.ndarray:
    import pandas as pd

    missing = np.asarray(pd.isna(elements))
    is_number = np.frompyfunc(lambda x: isinstance(x, numbers.Real | Decimal | np.bool_), 1, 1)
    bad = ~(np.asarray(is_number(elements), dtype=bool) | missing)
    if bad.any():
        raise DataError(f"{subject} {_why_no_numbers(elements, bad)}")
    if elements.size and all(isinstance(x, bool | np.bool_) for x in elements.flat):
        return elements.astype(bool)
    return np.where(missing, np.nan, elements).astype(float)


def _why_no_numbers(elements: np.ndarray, bad: np.ndarray) -> str:
    is_numeral = np.zeros(bad.shape, dtype=bool)
    is_numeral[bad] = [isinstance(x, str) and bool(_NUMERAL.fullmatch(x)) for x in elements[bad]]
    is_other = bad & ~is_numeral
    element, where = locate(is_other if is_other.any() else bad)
    held = f"holds {elements[element]!r}{where}"
    if isinstance(elements[element], datetime.date | datetime.timedelta):
        return f"{held}; convert dates or durations to numbers of a unit."
    if is_other.all():
        return f"{held}, which is not a number. Turn labels into codes with ub.index."
    cause = "is not a number" if is_other.any() else "is a number held as text"
    return (
        f"{held}, which {cause}. Convert the text to numbers, as pd.to_numeric does; with "
        "errors='coerce' it marks the rest as missing."
    )


def _has_polars_dates(values: Any) -> bool:
    """polars would turn a frame's dates into counts of days or microseconds."""
    dtypes = values.dtypes if hasattr(type(values), "get_columns") else ()
    return any(dtype.is_temporal() for dtype in dtypes)
