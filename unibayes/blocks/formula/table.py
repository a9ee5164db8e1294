"""The columns of a user's table, whichever library holds it. A name is only ever looked up."""

import datetime
import numbers
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from unibayes.errors import DataError, suggest
from unibayes.graph.arrays import locate
from unibayes.language.labels import categories_of


class Table:
    """Gives each column as a pandas Series, counted from 0, of floats, truth values or labels."""

    def __init__(self, data: Any) -> None:
        keys = data if isinstance(data, Mapping) else getattr(data, "columns", None)
        if keys is None or not hasattr(data, "__getitem__") or hasattr(data, "collect"):
            raise DataError(
                "A formula takes a pandas or polars data frame, or a dict of columns, not "
                f"{type(data).__name__!r}."
            )
        self._data, self._keys = data, {str(key): key for key in keys}
        lengths = {_length(x, key) for key, x in data.items()} if keys is data else {len(data)}
        if len(lengths) != 1 or 0 in lengths:
            raise DataError(f"The table needs rows, and its columns have {sorted(lengths) or 0}.")
        self.rows = lengths.pop()
        self._columns: dict[str, pd.Series] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self._keys:
            raise DataError(self.absence(name))
        if name not in self._columns:
            self._columns[name] = plain(self._data[self._keys[name]], name)
        return self._columns[name]

    def absence(self, name: str) -> str:
        return f"The table has no column {name!r}. {suggest(name, self._keys)}"


def _length(values: Any, name: str) -> int:
    if isinstance(values, str) or not hasattr(values, "__len__"):
        raise DataError(f"The column {name!r} must be a list or an array, not {values!r}.")
    return len(values)


def plain(values: Any, name: str) -> pd.Series:
    """A column in one of few types. Whole numbers stay whole unless some are missing."""
    if getattr(values, "ndim", 1) != 1:
        raise DataError(f"{name!r} must be one column, but the table has several of that name.")
    if not isinstance(values, pd.Series | pd.Categorical):
        categories = categories_of(values)
        if np.ma.is_masked(values) or hasattr(values, "to_list"):
            values = values.to_list() if hasattr(values, "to_list") else values.tolist()
        if categories is not None:
            values = pd.Categorical(values, list(categories), ordered=True)
    series = pd.Series(values, name=name).reset_index(drop=True)
    if isinstance(series.dtype, pd.CategoricalDtype) or series.dtype.kind in "mM":
        return series
    if series.dtype in (np.float64, np.int64, np.bool_):
        return series
    seen = series.dropna()
    if series.dtype.kind not in "biuf":
        kinds = set(map(type, seen))
        if kinds == {datetime.date}:
            return pd.to_datetime(series)
        if not all(issubclass(kind, numbers.Real | Decimal | np.bool_) for kind in kinds):
            _refuse_text_among_numbers(series, kinds)
            return series.astype(object)
        seen = seen.infer_objects()
    dtype = {"b": bool, "i": np.int64, "u": np.int64}.get(seen.dtype.kind, float)
    return seen.astype(dtype if len(seen) == len(series) else float).reindex(series.index)


def _refuse_text_among_numbers(series: pd.Series, kinds: set[type]) -> None:
    if str in kinds and any(issubclass(kind, numbers.Real) for kind in kinds):
        (row,), where = locate(series.map(lambda x: isinstance(x, str)).to_numpy(bool))
        raise DataError(
            f"The column {series.name!r} holds numbers, and the text {series[row]!r}{where}. "
            "Make it all numbers, or all text if these are labels."
        )


def whole_if_possible(labels: pd.Series) -> pd.Series:
    """Labels such as 3.0 as 3, which is what they were before a missing one made them floats."""
    seen = labels.dropna()
    if labels.dtype.kind != "f" or not ((seen % 1 == 0) & (seen.abs() < 2**53)).all():
        return labels
    return labels.astype(np.int64) if len(seen) == len(labels) else labels.astype("Int64")


def is_numeric(values: Any) -> bool:
    return getattr(values.dtype, "kind", "O") in "biuf"
