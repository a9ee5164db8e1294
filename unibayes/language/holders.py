"""Rows in a holder that takes no more of them: an Arrow table, a lazy frame or a dict.

Each is opened as a pandas or polars table, and closed again before a model function sees it.
"""

import numbers
import re
from collections import deque
from collections.abc import Callable, Collection, ValuesView
from typing import Any

from unibayes.language import polars_tables
from unibayes.language.columns import Arguments, Opened, library_of, map_arrays

_MADE_UP = re.compile(r"[!~]\d{9}")


def opened(arguments: Arguments, known: Collection[str] = ()) -> dict[str, Any]:
    """`known` are the paths of a fit's columns, which tell a dict of rows from one row."""

    def has_rows(value: Any, path: str) -> bool:
        if type(value) is not dict or not value:
            return False
        return path in known or (
            not any(x.startswith(f"{path}[") for x in known) and _is_one_column(value)
        )

    def open_one(value: Any, path: str) -> Any:
        if has_rows(value, path):
            return _opened_dict(value)
        if isinstance(value, deque | ValuesView):
            return Opened(list(value), deque if isinstance(value, deque) else list)
        return _opened_arrow(value) if library_of(value) == "pyarrow" else value

    return map_arrays(open_one, arguments, is_leaf=has_rows)


def has_lazy_frame(arguments: Arguments) -> bool:
    return _has(arguments, lambda value, _: polars_tables.is_lazy(value))


def collected(arguments: Arguments) -> dict[str, Any]:
    """With each lazy frame opened too. It may scan a large file, so a fit never does this."""

    def collect(value: Any, path: str) -> Any:
        if not polars_tables.is_lazy(value):
            return value
        return Opened(polars_tables.plain(value).collect(), lambda frame: frame.lazy())

    return map_arrays(collect, arguments)


def closed(arguments: Arguments) -> dict[str, Any]:
    """An argument with nothing open in it stays the very same object."""

    def is_open(value: Any, path: str) -> bool:
        return isinstance(value, Opened)

    def close(value: Any, path: str) -> Any:
        return value.close(value.rows) if is_open(value, path) else value

    some = {name: x for name, x in arguments.items() if _has({name: x}, is_open)}
    return {**arguments, **map_arrays(close, some, is_leaf=is_open)}


def _has(arguments: Arguments, test: Callable[[Any, str], bool]) -> bool:
    found: list[bool] = []
    map_arrays(lambda value, path: found.append(test(value, path)), arguments, is_leaf=test)
    return any(found)


def _is_one_column(entries: dict[Any, Any]) -> bool:
    """Whether its values are all numbers, all texts, or records that outnumber their fields."""
    values = entries.values()
    if type(first := next(iter(values))) is dict:
        is_alike = all(type(x) is dict and x.keys() == first.keys() for x in values)
        is_long = len(entries) > len(first) or not isinstance(next(iter(entries)), str)
        return is_alike and is_long and all(isinstance(key, str) for key in first)
    kinds = set(map(type, values))
    return any(all(issubclass(x, kind | None) for x in kinds) for kind in (numbers.Real, str))


def _opened_dict(entries: dict[Any, Any]) -> Opened:
    import pandas as pd

    keys, values = list(entries), list(entries.values())
    is_plain = set(map(type, values)) in ({int}, {float})  # Others would change their type.
    index = pd.Index(keys, None if set(map(type, keys)) == {int} else object, tupleize_cols=False)
    column = pd.Series(values, index, None if is_plain else object)
    return Opened(column, lambda x: _Entries(zip(x.index.tolist(), x.tolist(), strict=True)), True)


class _Entries(dict[Any, Any]):
    def __missing__(self, key: Any) -> Any:
        """A label that a trial has made up looks up a number of its own."""
        first = next(iter(self.values()))
        if isinstance(key, str) and _MADE_UP.fullmatch(key) and isinstance(first, numbers.Real):
            return first + 1
        raise KeyError(key)


def _opened_arrow(value: Any) -> Any:
    import pandas as pd
    import pyarrow as pa

    if isinstance(value, pa.Table | pa.RecordBatch):
        frame = value.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
        return Opened(frame, lambda x: type(value).from_pandas(x, preserve_index=False))
    if isinstance(value, pa.Array | pa.ChunkedArray):
        column = pd.Series(pd.arrays.ArrowExtensionArray(value))
        join = pa.concat_arrays if isinstance(value, pa.Array) else pa.chunked_array
        return Opened(column, lambda x: join(x.array.__arrow_array__().chunks))
    return value
