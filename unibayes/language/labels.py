"""Labels of dimensions, in the forms that a result file can store."""

import datetime
import numbers
from typing import Any

import numpy as np

from unibayes.errors import DataError
from unibayes.graph.arrays import locate


def as_labels(values: Any, name: str) -> np.ndarray:
    """Labels as a vector of Python objects, none of them missing."""
    import pandas as pd

    if (
        isinstance(values, str)
        or not hasattr(values, "__iter__")
        or getattr(values, "ndim", 1) != 1
    ):
        raise DataError(f"The labels of {name!r} must be a list or a column, not {values!r}.")
    if np.ma.is_masked(values):
        values = values.tolist()
    if isinstance(values, set | frozenset):
        raise DataError(f"The labels of {name!r} are a set, which has no order: pass a list.")
    if hasattr(values, "to_index"):
        values = values.to_index()  # An xarray coordinate.
    elif hasattr(values, "to_list") and not isinstance(values, pd.Series | pd.Index):
        values = values.to_list()
    is_typed = hasattr(values, "dtype") and not isinstance(values, pd.MultiIndex)
    labels = pd.Series(values) if is_typed else pd.Series(list(values), dtype=object)
    if labels.isna().any():
        raise DataError(f"The label of {name!r} is missing{locate(labels.isna().to_numpy())[1]}.")
    return labels.astype(object).to_numpy()


def categories_of(values: Any) -> Any | None:
    """The declared order of a categorical column, if it is one."""
    import narwhals as nw

    dtype = getattr(values, "dtype", None)
    if nw.dependencies.is_polars_series(values):
        dtype = nw.from_native(values, series_only=True).dtype
    return getattr(dtype, "categories", None)


def has_own_order(values: Any) -> bool:
    """Whether a column's categories were put in order, and not merely sorted as text."""
    categories = categories_of(values)
    if categories is None:
        return False
    is_ordered = getattr(values.dtype, "ordered", True)
    return bool(is_ordered) or list(categories) != sorted(categories, key=_written)


def factorize(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A code for each label, and the distinct labels in sorted order."""
    import pandas as pd

    codes, distinct = pd.factorize(labels)
    try:
        order = sorted(range(len(distinct)), key=distinct.__getitem__)
    except TypeError:  # Labels of mixed types.
        order = sorted(range(len(distinct)), key=lambda i: _written(distinct[i]))
    return np.argsort(order).astype(np.int64)[codes], distinct[order]


def storable(labels: np.ndarray, name: str) -> np.ndarray:
    """Distinct labels as numbers, truth values or dates if all are of that kind, else as text."""
    if all(isinstance(label, bool | np.bool_) for label in labels) and len(labels):
        stored = labels.astype(bool)
    elif all(isinstance(label, numbers.Integral) and abs(int(label)) < 2**63 for label in labels):
        stored = labels.astype(np.int64)
    elif all(
        isinstance(label, float | np.floating) or _is_small_integer(label) for label in labels
    ):
        stored = labels.astype(float)
    elif all(map(_is_naive_date, labels)):
        stored = _storable_dates(labels.astype("datetime64[us]"))
    else:
        stored = np.array([_storable_text(_written(label), name) for label in labels], dtype=str)
    distinct, counts = np.unique(stored, return_counts=True)
    if len(distinct) < len(stored):
        raise DataError(f"The dimension {name!r} has the label '{distinct[counts > 1][0]}' twice.")
    stored.flags.writeable = False
    return stored


def _storable_dates(dates: np.ndarray) -> np.ndarray:
    """xarray reads dates from a file as nanoseconds, so those beyond their reach become text."""
    years = dates.astype("datetime64[Y]").astype(np.int64) + 1970
    is_in_reach = years.min() > 1677 and years.max() < 2262 and np.ptp(years) < 292
    return dates if is_in_reach else np.datetime_as_string(dates, unit="auto")


def _storable_text(text: str, name: str) -> str:
    if "\0" in text or (not text.isascii() and any("\ud800" <= c <= "\udfff" for c in text)):
        raise DataError(
            f"The label {text!r} of {name!r} holds a null or an undecoded byte, which a result "
            "file cannot store. Decode it with its own encoding, or replace that character."
        )
    return text


def _is_small_integer(label: object) -> bool:
    return isinstance(label, numbers.Integral) and abs(int(label)) < 2**53


def _is_naive_date(label: object) -> bool:
    return isinstance(label, datetime.date | np.datetime64) and not getattr(label, "tzinfo", None)


def _written(label: object) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="surrogateescape")
    return f"({', '.join(map(_written, label))})" if isinstance(label, tuple) else str(label)
