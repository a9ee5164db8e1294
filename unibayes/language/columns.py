"""The arguments of a model function, seen as columns of rows, whatever holds them."""

import copy
import datetime
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from itertools import chain
from types import GeneratorType, ModuleType
from typing import Any

import numpy as np

from unibayes.graph import is_sparse
from unibayes.language import polars_tables

Arguments = Mapping[str, Any]
_MOST_SEARCHED = 1000
_DEEPEST = 4
_LIBRARIES = ("numpy", "pandas", "polars", "xarray", "jax", "jaxlib", "pyarrow")
_OURS = "unibayes."


@dataclass(frozen=True)
class Opened:
    """The rows of another kind of holder, and the way to put them back in one."""

    rows: Any
    close: Callable[[Any], Any]
    is_keyed: bool = False
    """Whether each row needs a label of its own."""


def map_arrays(
    change: Callable[[Any, str], Any],
    arguments: Arguments,
    *,
    is_leaf: Callable[[Any, str], bool] = lambda value, path: False,
) -> dict[str, Any]:
    """The arguments with `change(value, path)` in place of each array, frame and other leaf."""

    def mapped(value: Any, path: str, depth: int) -> Any:
        if depth == _DEEPEST:
            return value
        if is_leaf(value, path):
            return change(value, path)
        if isinstance(value, Opened):
            return replace(value, rows=change(value.rows, path))
        if isinstance(value, dict) and len(value) <= _MOST_SEARCHED:
            entries = {k: mapped(x, column_path(path, k), depth + 1) for k, x in value.items()}
            return entries if type(value) is dict else with_fields(value, entries)
        if _holds_arrays(value):
            items = [mapped(x, f"{path}[{i}]", depth + 1) for i, x in enumerate(value)]
            return getattr(value, "_make", type(value))(items)
        if library_of(value) == "xarray" and hasattr(value, "data_vars"):
            return _mapped_dataset(change, value, path)
        if not isinstance(value, dict) and (fields := fields_of(value)):
            fields = {key: mapped(x, f"{path}.{key}", depth + 1) for key, x in fields.items()}
            return with_fields(value, fields)
        return change(value, path)

    return {name: mapped(value, name, 0) for name, value in arguments.items()}


def _mapped_dataset(change: Callable[[Any, str], Any], dataset: Any, path: str) -> Any:
    old = dict(dataset.data_vars)
    new = {key: change(x, column_path(path, key)) for key, x in old.items()}
    if all(x is None or x is old[key] for key, x in new.items()):
        return dataset
    built = type(dataset)(new, attrs=dataset.attrs)
    apart = {key: x for key, x in dataset.coords.items() if not set(x.dims) & set(built.dims)}
    return built.assign_coords(apart)


def _holds_arrays(value: Any) -> bool:
    """Whether a list or a tuple holds several arguments, and is not itself a column."""
    if not isinstance(value, list | tuple) or not 0 < len(value) <= _MOST_SEARCHED:
        return False
    if type(value) is tuple:
        return any(map(_is_argument, value))
    return hasattr(value, "_make") or (type(value) is list and bool(getattr(value[0], "shape", ())))


def _is_argument(item: Any) -> bool:
    """Whether an item of a tuple holds rows, and is not itself a row."""
    parts = item if hasattr(item, "_make") else fields_of(item).values()
    is_table = (is_column(x) or is_frame(x) for x in parts)
    is_array = bool(getattr(item, "shape", None)) or hasattr(item, "dims")
    return is_array or isinstance(item, list | dict) or any(is_table)


def fields_of(record: Any) -> dict[Any, Any]:
    """What a dict holds, or an object that only carries data, such as a dataclass."""
    if isinstance(record, dict):
        return dict(record)
    kind = type(record)
    is_opaque = callable(record) or isinstance(record, ModuleType | Enum)
    if is_opaque or is_column(record) or library_of(record) or kind.__module__.startswith(_OURS):
        return {}
    slots = (vars(base).get("__slots__", ()) for base in kind.__mro__)
    names = [x for x in chain(*slots) if not x.startswith("__") and hasattr(record, x)]
    return {name: getattr(record, name) for name in names} | dict(getattr(record, "__dict__", {}))


def with_fields(record: Any, fields: Mapping[Any, Any]) -> Any:
    """A copy of a record in which some fields differ; the record itself if none does."""
    old = fields_of(record)
    changed = {key: x for key, x in fields.items() if x is not None and x is not old[key]}
    if not changed or hasattr(record, "__del__"):  # A copy would close what the original holds.
        return record
    with suppress(Exception):  # An object may refuse to be copied or changed.
        other = copy.copy(record)
        for key, x in changed.items() if other is not record else ():
            (operator.setitem if isinstance(other, dict) else object.__setattr__)(other, key, x)
        return other
    return record


def column_path(path: str, key: Any) -> str:
    return f"{path}[{str(key)!r}]"


def is_frame(value: Any) -> bool:
    is_table = hasattr(type(value), "columns") and hasattr(type(value), "shape")
    return is_table and library_of(value) in ("pandas", "polars")


def field_names(table: Any) -> list[Any]:
    """Those of a structured array, of a lazy frame, or of a list of dicts."""
    if polars_tables.is_lazy(table):
        return table.collect_schema().names()
    if isinstance(table, np.ndarray):
        return list(table.dtype.names or ())
    return list(table[0]) if type(table) is list and table and type(table[0]) is dict else []


def is_column(value: Any) -> bool:
    """Whether a value has rows. A matrix counts as one column."""
    if isinstance(value, list | tuple | range) or is_sparse(value):
        return True
    is_array = library_of(value) not in (None, "pyarrow") and bool(getattr(value, "shape", ()))
    return is_array and not is_frame(value)


def length_of(column: Any) -> int:
    return column.shape[0] if hasattr(column, "shape") else len(column)


def library_of(value: Any) -> str | None:
    """The library of an array's type, which may be a subclass from anywhere."""
    roots = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((x for x in roots if x in _LIBRARIES), None)


def copied(arguments: Arguments, shared: Collection[Any] = ()) -> dict[str, Any]:
    """Arguments that later changes to the given ones do not reach, except in `shared` arrays."""
    copies = {id(x): (x, x) for x in shared}

    def copy_once(value: Any, path: str) -> Any:
        """A function may ask whether two of them are one object."""
        if id(value) not in copies:
            copies[id(value)] = value, copy_of(value)
        return copies[id(value)][1]

    def copy_of(value: Any) -> Any:
        if not (is_column(value) or is_frame(value) or type(value) is dict):
            return value
        if hasattr(value, "iloc"):
            import pandas as pd

            return value.copy(deep=pd.__version__.startswith("2."))  # Later ones copy on write.
        if library_of(value) == "polars":
            return polars_tables.plain(value).clone()
        if type(value) is list:
            return [x.copy() if type(x) in (list, dict) else x for x in value]
        return value.copy() if hasattr(value, "copy") else value

    return map_arrays(copy_once, arguments)


def repeatable(arguments: Arguments) -> dict[str, Any]:
    """The arguments with a list for each `zip`, `map` or generator, which can be read only once."""
    once = zip | map | filter | GeneratorType
    return {name: list(x) if isinstance(x, once) else x for name, x in arguments.items()}


def leaves_of(arguments: Arguments) -> dict[str, Any]:
    """Every array, frame and other leaf, by its path."""
    found: dict[str, Any] = {}
    map_arrays(lambda value, path: found.update({path: value}), arguments)
    return found


def columns_of(arguments: Arguments) -> dict[str, Any]:
    """Every column, by its path, such as "x" or "table['age']"."""
    found: dict[str, Any] = {}

    def note(value: Any, path: str) -> None:
        if is_frame(value):
            found.update((column_path(path, x.name), x) for x in _each_column(value))
        elif is_column(value):
            found[path] = value

    map_arrays(note, arguments)
    return found


def _each_column(frame: Any) -> list[Any]:
    return [x for _, x in frame.items()] if library_of(frame) == "pandas" else frame.get_columns()


def values_of(column: Any) -> np.ndarray:
    """A column as an array, with NaN or None where it is missing. A sparse one has no axis."""
    if is_sparse(column):
        return np.array(None)
    if np.ma.is_masked(column):
        column = column.tolist()
    if not isinstance(column, list | tuple):
        return np.asarray(column)
    try:
        array = np.array(column)
    except (TypeError, ValueError):
        return np.fromiter(column, dtype=object, count=len(column))
    if array.dtype.kind == "U":  # NumPy would turn numbers beside text into text.
        return np.fromiter(column, dtype=object, count=len(column))
    return array


def with_rows(
    arguments: Arguments,
    paths: Collection[str],
    rows: np.ndarray,
    changes: Mapping[str, Any] | None = None,
    *,
    at_start: bool = False,
    relabels: bool = False,
) -> dict[str, Any]:
    """Arguments in which the columns at `paths` hold just `rows`, which may repeat.

    `changes` has other values for the last rows of some columns, or for the first. With
    `relabels`, rows that are added to an index of distinct texts get labels of their own.
    """
    given = changes or {}

    def change(value: Any, path: str, is_keyed: bool = False) -> Any:
        if isinstance(value, Opened):
            return replace(value, rows=change(value.rows, path, value.is_keyed))
        is_table = is_frame(value) and any(column_path(path, x) in paths for x in value.columns)
        if not (is_table or path in paths):
            return value
        frame = _renumbered(take_rows(value, rows), length_of(value), at_start)
        if is_keyed or (relabels and is_keyed_by_text(value)):
            frame = _relabelled(frame, at_start)
        if not is_table:
            return _put(frame, given.get(path), at_start)
        if not given:
            return frame
        parts = [
            _put(column, given.get(column_path(path, column.name)), at_start)
            for column in _each_column(frame)
        ]
        if library_of(frame) == "polars":
            return frame.with_columns(parts)
        import pandas as pd

        joined = pd.DataFrame({i: part.array for i, part in enumerate(parts)}, frame.index)
        return joined.set_axis(frame.columns, axis=1)

    return map_arrays(change, arguments, is_leaf=lambda value, _: isinstance(value, Opened))


def is_keyed_by_text(table: Any) -> bool:
    is_pandas = library_of(table) == "pandas" and hasattr(table, "iloc")
    return is_pandas and table.index.inferred_type == "string" and table.index.is_unique


def take_rows(table: Any, rows: np.ndarray) -> Any:
    if isinstance(table, list | tuple | range):
        return (tuple if isinstance(table, tuple) else list)(table[i] for i in rows.tolist())
    if library_of(table) in ("jax", "jaxlib"):  # It would compile a gather for each size.
        return table.__array_namespace__().asarray(np.asarray(table)[rows])
    if not hasattr(table, "iloc"):
        return (table.tocsr() if is_sparse(table) else table)[rows]
    return table.iloc[rows]


def _renumbered(table: Any, size: int, at_start: bool) -> Any:
    """Rows added to a pandas object get numbers or days of their own, beyond those it had."""
    count = length_of(table) - size
    if not hasattr(table, "iloc") or count <= 0 or table.index.dtype.kind not in "ifM":
        return table
    import pandas as pd

    own = table.index[count:] if at_start else table.index[:size]
    steps = np.arange(-count, 0) if at_start else np.arange(1, count + 1)
    end = own.min() if at_start else own.max()
    added = pd.Index(end + (pd.to_timedelta(steps, "D") if own.dtype.kind == "M" else steps))
    return table.set_axis((added.append(own) if at_start else own.append(added)).rename(own.name))


def _relabelled(table: Any, at_start: bool) -> Any:
    """Copies of a row get labels of their own, which are of the same kind as its label."""
    import pandas as pd

    def made_up(label: Any, number: int) -> Any:
        if isinstance(label, tuple):
            return (*label[:-1], made_up(label[-1], number))
        if isinstance(label, datetime.date):
            return label + datetime.timedelta(number)
        return label + number if isinstance(label, int | float) else f"~{number:09}"

    is_copy, far = table.index.duplicated("last" if at_start else "first"), len(table) + 10_000
    labels = [made_up(x, far + i) if is_copy[i] else x for i, x in enumerate(table.index)]
    return table.set_axis(pd.Index(labels, name=table.index.name, tupleize_cols=False))


def _put(column: Any, values: Sequence[Any] | None, at_start: bool) -> Any:
    if values is None:
        return column
    kept = slice(len(values), None) if at_start else slice(len(column) - len(values))
    parts: list[Any] = [column.iloc[kept] if hasattr(column, "iloc") else column[kept], values]
    order = -1 if at_start else 1
    match library_of(column):
        case "polars":
            added = type(column)(column.name, values, strict=False, nan_to_null=True)
            parts[1] = added.cast(column.dtype)
            return parts[::order][0].clone().append(parts[::order][1])
        case "pandas":
            return _put_in_pandas(column, parts, order)
        case "xarray":
            return column.copy(data=_join([parts[0].values, values], order))
        case "jax" | "jaxlib":
            return column.__array_namespace__().asarray(_join(parts, order))
        case "numpy":
            return np.ma.concatenate(parts[::order]) if np.ma.isMA(column) else _join(parts, order)
    items = values.tolist() if isinstance(values, np.ndarray) else values
    return type(column)([*items, *parts[0]] if at_start else [*parts[0], *items])


def _join(parts: list[Any], order: int) -> np.ndarray:
    kept, values = parts
    added = np.array(values, dtype=None if kept.dtype.kind in "USiu" else kept.dtype)
    joined = np.concatenate([kept, added][::order])
    return joined.view(np.recarray) if isinstance(kept, np.recarray) else joined


def _put_in_pandas(column: Any, parts: list[Any], order: int) -> Any:
    import pandas as pd

    kept, values, dtype = *parts, column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        unseen = [x for x in dict.fromkeys(values) if x not in dtype.categories and pd.notna(x)]
        dtype = pd.CategoricalDtype([*dtype.categories, *unseen], dtype.ordered)
    both = [pd.Series(kept).astype(dtype), pd.Series(values, dtype=dtype)]
    joined = pd.concat(both[::order]).array
    if isinstance(column, pd.Series):
        return pd.Series(joined, column.index, name=column.name)
    return pd.Index(joined, name=column.name) if isinstance(column, pd.Index) else joined
