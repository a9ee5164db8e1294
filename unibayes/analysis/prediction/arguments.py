"""Lay a call's arguments out as the fitted ones were: columns, axes and categories in one order."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from unibayes.graph.row_index import axes_of
from unibayes.language.columns import (
    Arguments,
    column_path,
    columns_of,
    field_names,
    is_column,
    is_frame,
    is_keyed_by_text,
    leaves_of,
    length_of,
    library_of,
    map_arrays,
    values_of,
)
from unibayes.language.polars_tables import is_lazy
from unibayes.results.inputs import Inputs, layout_of


def as_fitted(arguments: Arguments, inputs: Inputs) -> Arguments:
    """The arguments in the fit's layout; the very same mapping if they have it."""
    columns, changes = columns_of(arguments), []
    new = [columns[path] for path in inputs.changed(columns)]

    def is_followed(labels: Sequence[Any], own: Any) -> bool:
        """Whether another argument has changed along with these labels, so as to follow them."""
        return any(
            length_of(x) == len(labels)
            and (
                len(labels) != len(own)
                or (list(map(str, values_of(x).flat)) == list(map(str, labels)))
            )
            for x in new
        )

    def recoded(column: Any, path: str) -> Any:
        if library_of(column) != "pandas" or path not in inputs.columns:
            return column
        import pandas as pd

        fitted, is_categorical = inputs.columns[path].categories, column.dtype == "category"
        if not is_categorical and (fitted is None or column.dtype.kind != "O"):
            return column
        own = list(pd.Categorical(column).categories)
        if fitted is None:
            wanted = own if column.dtype.ordered else list(pd.Categorical(own).categories)
        elif all(isinstance(x, str) for x in own):
            wanted = list(dict.fromkeys([*fitted, *own]))
        else:
            wanted = _in_order(own, fitted)
        if (is_categorical and wanted == own) or (
            len(own) != len(column) and is_followed(own, column)
        ):
            return column
        changes.append(path)
        is_ordered = is_categorical and column.dtype.ordered
        dtype = pd.CategoricalDtype(wanted, is_ordered)
        return (
            column.set_categories(wanted)
            if type(column) is pd.Categorical
            else column.astype(object).astype(dtype)
        )

    def laid_out(value: Any, path: str) -> Any:
        layout = inputs.layouts.get(path, [])
        if not (is_frame(value) or library_of(value) == "xarray"):
            ordered = _with_fields_in_order(value, (layout[1][1] if layout else None) or [])
            changes.extend([path] * (ordered is not value))
            return recoded(ordered, path)
        names = tuple(name for name, _ in layout)
        if not is_frame(value) and set(names) == set(value.dims) and names != value.dims:
            changes.append(path)
            value = value.transpose(*names)
        for (name, fitted), (dim, index) in zip(layout, axes_of(value), strict=False):
            if fitted is None or index is None or name != dim or not index.is_unique:
                continue
            own = list(value.columns if is_frame(value) else index)
            if (wanted := _in_order(own, fitted)) != own and not is_followed(own, value):
                changes.append(path)
                value = value[wanted] if is_frame(value) else value.sel({dim: wanted})
        for key, column in list(value.items()) if library_of(value) == "pandas" else ():
            if (other := recoded(column, column_path(path, key))) is not column:
                value = value.copy(deep=False)
                value[key] = other
        return value

    laid, paths = map_arrays(laid_out, arguments), list(inputs.columns)
    for name, value in laid.items():
        is_dataset = library_of(value) == "xarray" and hasattr(value, "data_vars")
        if is_dataset or type(value) is dict:
            keys = _in_order(list(value), paths, lambda key, name=name: column_path(name, key))
            if keys != list(value) and all(column_path(name, x) in inputs.columns for x in keys):
                changes.append(name)
                laid[name] = value[keys] if is_dataset else {key: value[key] for key in keys}
    return laid if changes else arguments


def _with_fields_in_order(value: Any, fitted: Sequence[str]) -> Any:
    """Records, or one row of a frame, with fields in the fitted order; else the value itself."""
    if is_lazy(value):  # It holds the fitted rows, or it would have been collected.
        return value
    is_row = is_keyed_by_text(value) and set(value.index) == set(fitted)
    own = list(value.index) if is_row else field_names(value)
    if (keys := _in_order(own, fitted)) == own:
        return value
    if type(value) is list:
        return [{key: row[key] for key in _in_order(list(row), fitted)} for row in value]
    return value[keys]


def _in_order(own: list[Any], fitted: Sequence[str], text: Any = str) -> list[Any]:
    """Labels in the fitted order, with those that the fit lacked last."""
    places = {label: place for place, label in enumerate(fitted)}
    return sorted(own, key=lambda label: places.get(text(label), len(places)))


def fitted_paths(inputs: Inputs) -> set[str]:
    """Of the fitted columns. A lazy frame's are known only by name."""
    named = (
        column_path(path, x) for path, axes in inputs.layouts.items() for x in axes[1][1] or ()
    )
    return {*inputs.columns, *named}


def _layouts(arguments: Arguments) -> dict[str, list[Any]]:
    """Of each table or xarray that has several named columns."""
    found = {path: layout_of(value) for path, value in leaves_of(arguments).items()}
    return {
        path: axes
        for path, axes in found.items()
        if any(x and len(x) > 1 and x != list(map(str, range(len(x)))) for _, x in axes)
    }


def with_stored_layouts(
    inputs: Inputs, arguments: Arguments, stored: Collection[np.ndarray]
) -> Inputs:
    """For a fit with no record, the order of the columns that label one of its dimensions."""
    orders = {frozenset(x): x for x in (list(map(str, labels)) for labels in stored)}
    layouts = {
        path: [[name, labels and orders[frozenset(labels)]] for name, labels in axes]
        for path, axes in _layouts(arguments).items()
        if all(frozenset(labels) in orders for _, labels in axes if labels)
    }
    return dataclasses.replace(inputs, layouts={**inputs.layouts, **layouts})


def with_columns_reversed(arguments: Arguments, inputs: Inputs) -> Iterator[tuple[str, Arguments]]:
    """For a fit with no record, each table whose order it does not give, turned back to front."""
    if inputs.is_recorded:
        return
    for path, axes in _layouts(arguments).items():
        if path not in inputs.layouts:
            backwards = {path: [[name, labels and labels[::-1]] for name, labels in axes]}
            yield path, as_fitted(arguments, Inputs(layouts=backwards))
    for name, value in arguments.items():
        is_dict = type(value) is dict
        if is_dict and (name in inputs.layouts or sum(map(is_column, value.values())) > 1):
            yield name, {**arguments, name: dict(reversed(value.items()))}


def strange_columns(arguments: Arguments, inputs: Inputs) -> dict[str, tuple[list[Any], str]]:
    """For each frame that lacks a fitted column but has others: those, and the one lacking."""
    found = {}

    def note(value: Any, path: str) -> None:
        if is_frame(value) and (fitted := inputs.layouts.get(path, [(0, 0)] * 2)[1][1]):
            own = set(map(str, value.columns))
            strange = [key for key in value.columns if str(key) not in fitted]
            if strange and (lacking := [key for key in fitted if key not in own]):
                found[path] = strange, lacking[0]

    map_arrays(note, arguments)
    return found


def renamed(arguments: Arguments, path: str, keys: list[Any], *, drop: bool) -> Arguments:
    """The arguments with some columns of one frame under made-up names, or left out."""

    def change(value: Any, at: str) -> Any:
        if at != path:
            return value
        if drop:
            return value[[key for key in value.columns if key not in keys]]
        names = {key: f"~{key}" for key in keys}
        return value.rename(columns=names) if library_of(value) == "pandas" else value.rename(names)

    return map_arrays(change, arguments)
