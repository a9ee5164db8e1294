"""What a fit records of its model's inputs, so that new rows can be treated as the fitted were.

It is JSON in the posterior's attribute `inputs`, which selecting and thinning leave whole.
"""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from unibayes import graph
from unibayes.cache import per_model
from unibayes.graph.row_index import axes_of
from unibayes.language import Model
from unibayes.language.columns import (
    columns_of,
    field_names,
    length_of,
    library_of,
    map_arrays,
    take_rows,
    values_of,
)
from unibayes.language.fitted import Statistic
from unibayes.results.arviz_api import Fit, group, has_group

ATTRIBUTE = "inputs"
_ROWS_READ = 2048
_MOST_CATEGORIES = 1000


class Column(NamedTuple):
    """A column among the arguments. Its values are not kept."""

    length: int
    checksum: int
    first: int
    """The checksum of its first row."""
    groups: list[str]
    """The coded dimensions within whose levels it was constant."""
    categories: list[str] | None
    distinct: int | None
    """The checksum of its distinct values, if they may be labels."""

    def begins(self, column: Any) -> bool:
        """Whether `column` is this one, perhaps with more rows after it."""
        return length_of(column) >= self.length and checksum(column, self.length) == self.checksum

    def equals(self, column: Any) -> bool:
        return length_of(column) == self.length and self.begins(column)


@dataclass(frozen=True)
class Inputs:
    """The record. One from an older release, or from another library, is empty."""

    is_recorded: bool = False
    levels: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Of each dimension that `index` coded, in the order of their codes."""
    outcomes: Mapping[str, str] = field(default_factory=dict)
    """The dimension of each outcome that held such codes."""
    implied_labels: Mapping[str, np.ndarray] = field(default_factory=dict)
    columns: Mapping[str, Column] = field(default_factory=dict)
    layouts: Mapping[str, list[Any]] = field(default_factory=dict)
    """The name and the labels of each axis of a frame or an xarray, but no labels of rows."""
    starts: list[float] = field(default_factory=list)
    """Where differential equations began, if that was at the first of their times."""

    def changed(self, columns: Mapping[str, Any]) -> set[str]:
        """The paths of those columns that are not the fitted ones."""
        known = self.columns
        return {
            path for path, x in columns.items() if not (path in known and known[path].equals(x))
        }


@per_model
def describe_inputs(model: Model) -> str:
    arguments = model.call.arguments if model.call else {}
    columns, layouts = columns_of(arguments), {}
    map_arrays(lambda value, path: layouts.update({path: layout_of(value)}), arguments)
    groups = _groups_of(columns, model)
    record = {
        "levels": {dim: _packed(model.coords[dim]) for dim in model.levels},
        "outcomes": {x.name: x.levels for x in model.outcomes if x.levels},
        "implied_labels": {dim: _packed(x) for dim, x in model.implied_labels.items()},
        "columns": {path: _described(x, groups[path]) for path, x in columns.items()},
        "layouts": {path: axes for path, axes in layouts.items() if len(axes) > 1},
        "starts": ode_starts(model),
    }
    return json.dumps(record)


def read_inputs(fit: Fit) -> Inputs:
    attrs = group(fit, "posterior").attrs
    if attrs.get("inference_library") != "unibayes" or ATTRIBUTE not in attrs:
        return Inputs()
    record = json.loads(attrs[ATTRIBUTE])
    for key in ("levels", "implied_labels"):
        record[key] = {dim: np.array(*packed) for dim, packed in record[key].items()}
    record["columns"] = {path: Column(*fields) for path, fields in record["columns"].items()}
    return Inputs(True, **record)


def stored_statistics(fit: Fit) -> dict[str, Statistic]:
    """Every array of `constant_data`, among which are the frozen statistics."""
    if not has_group(fit, "constant_data"):
        return {}
    data = group(fit, "constant_data")
    labels = {dim: data[dim].values for dim in data.dims if dim not in data.variables}
    labels |= {dim: data.variables[dim].values for dim in data.dims if dim not in labels}
    return {
        name: Statistic(x.values, tuple(labels[dim] for dim in x.dims))
        for name, x in data.variables.items()
        if name not in data.dims
    }


def layout_of(value: Any) -> list[Any]:
    if names := field_names(value):
        return [[None, None], [None, list(map(str, names))]]
    return [
        [name, None if index is None or not axis else list(map(str, index))]
        for axis, (name, index) in enumerate(axes_of(value))
    ]


def ode_starts(model: Model) -> list[float]:
    nodes = graph.topological(x for site in model.sites for x in site.expressions())
    times = (node.detail.split(node.args)[1][0] for node in nodes if node.op == "odeint")
    return sorted({float(x.detail.array[0]) for x in times if x.op == "constant"})


def checksum(column: Any, length: int) -> int:
    """Of the first rows, whatever type holds them. Of many rows it reads an even sample."""
    import pandas as pd

    sample = take_rows(column, np.linspace(0, length - 1, min(length, _ROWS_READ)).astype(int))
    values = (
        (sample @ np.sqrt(2 + np.arange(sample.shape[1]))) if graph.is_sparse(sample) else sample
    )
    values = values_of(values)
    if values.dtype.kind == "V":
        return zlib.crc32(repr(values.tolist()).encode())
    if values.dtype.kind not in "biuf":
        values = values.astype(object)
        values = np.where(pd.isna(values), np.nan, values)
        try:
            values = values.astype(float)
        except (TypeError, ValueError, OverflowError):
            return zlib.crc32("\n".join(map(str, values.flat)).encode(errors="replace"))
    return zlib.crc32(np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").tobytes())


def distinct_checksum(column: Any) -> int | None:
    """Of the set of a column's values, if they are a few texts or whole numbers."""
    import pandas as pd

    values = values_of(column)
    if values.ndim != 1 or values.dtype.kind not in "iUO" or not len(values):
        return None
    if values.dtype == object and pd.api.types.infer_dtype(values, skipna=False) != "string":
        return None
    distinct = pd.unique(values)
    return checksum(np.sort(distinct), len(distinct)) if len(distinct) <= _MOST_CATEGORIES else None


def _described(column: Any, groups: list[str]) -> Column:
    length = length_of(column)
    checksums = checksum(column, length), checksum(column, min(length, 1))
    return Column(length, *checksums, groups, _categories(column), distinct_checksum(column))


def _groups_of(columns: Mapping[str, Any], model: Model) -> dict[str, list[str]]:
    import pandas as pd

    groups: dict[str, list[str]] = {path: [] for path in columns}
    for dim, levels in model.levels.items():
        rows = np.argsort(levels.codes, kind="stable")[:_ROWS_READ]
        is_repeat = np.diff(levels.codes[rows]) == 0
        for path, column in columns.items() if is_repeat.any() else ():
            if length_of(column) == len(levels.codes) and not graph.is_sparse(column):
                values = values_of(take_rows(column, rows))
                values = np.where(pd.isna(values), "", values) if values.dtype == object else values
                with suppress(ValueError):  # Arrays in cells cannot be compared.
                    if np.array_equal(values[1:][is_repeat], values[:-1][is_repeat]):
                        groups[path].append(dim)
    return groups


def _categories(column: Any) -> list[str] | None:
    categories = (
        getattr(column.dtype, "categories", None) if library_of(column) == "pandas" else None
    )
    is_kept = categories is not None and len(categories) <= _MOST_CATEGORIES
    return list(map(str, categories)) if is_kept else None  # type: ignore[arg-type]


def _packed(labels: np.ndarray) -> tuple[list[Any], str]:
    return (labels.astype(str) if labels.dtype.kind == "M" else labels).tolist(), labels.dtype.str
