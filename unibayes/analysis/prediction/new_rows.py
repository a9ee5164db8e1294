"""How the rows of a prediction stand to the fitted ones."""

import numbers
from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from unibayes.analysis.prediction.arguments import fitted_paths
from unibayes.analysis.prediction.axis_use import AxisUse
from unibayes.analysis.prediction.history import History
from unibayes.analysis.prediction.recall import Recalled
from unibayes.analysis.prediction.trials import Baseline
from unibayes.graph import is_sparse
from unibayes.language import Model
from unibayes.language.columns import (
    Arguments,
    columns_of,
    length_of,
    map_arrays,
    values_of,
    with_rows,
)
from unibayes.results.inputs import checksum


class NewRows:
    def __init__(self, recalled: Recalled, resample: Collection[str] = ()) -> None:
        self.recalled, self.resample = recalled, resample
        self.model, self.known = recalled.model, recalled.inputs.columns
        self.history, self.use = History(self.model, recalled.fit), AxisUse(self.model)
        paths = fitted_paths(recalled.inputs)

        def as_column(value: object, path: str) -> object:
            is_one_row = path in paths and isinstance(value, numbers.Real | str)
            return np.array([value]) if is_one_row else value

        sizes = {x.shape[0] for x in self.model.outcomes if x.shape}
        arguments = map_arrays(as_column, recalled.arguments)
        for name, value in arguments.items():
            if _is_matrix(value, sizes) and recalled.inputs.changed(columns_of({name: value})):
                arguments[name] = np.array(value)
        columns = columns_of(arguments)
        self.changed = recalled.inputs.changed(columns)
        self._sideways = {
            path
            for path, x in columns.items()
            if type(x) is np.ndarray and x.ndim == 2 and len(x) not in sizes and len(x.T) in sizes
        }
        """Matrices with a column for each row of an outcome, which are held transposed here."""
        self.arguments = self._turned(arguments)
        self.columns = columns_of(self.arguments)
        self.growing: set[tuple[str, int]] = set()
        """The axes of latents that were seen to grow with the rows."""

    def trial(self, arguments: Arguments, *, holds_levels: bool = True) -> Model | None:
        return self.recalled.trial(self._turned(arguments), holds_levels=holds_levels)

    def _turned(self, arguments: Arguments) -> dict[str, Any]:
        return map_arrays(lambda x, path: x.T if path in self._sideways else x, arguments)

    @cached_property
    def passed(self) -> Collection[str]:
        """The columns among the function's arguments, as against its globals."""
        given = self.model.call.given if self.model.call else {}
        return columns_of({name: self.arguments[name] for name in given}).keys()

    @cached_property
    def are_fitted(self) -> bool:
        """Whether they are the very rows that were fitted."""
        sizes = {x.shape[0] for x in self.model.outcomes if x.shape}
        has_rows = any(length_of(x) in sizes for x in self.columns.values())
        return (has_rows and not self.changed) or self.is_unchanged

    @cached_property
    def is_unchanged(self) -> bool:
        """Whether the model has the fitted data, as far as the outcomes and the columns show.

        Its density may hide another column: a stationary process has the same at shifted inputs.
        """
        if not self.history.is_unchanged:
            return False
        sizes = {path: length_of(self.columns[path]) for path in self.changed & self.known.keys()}
        paths = [x for x, n in sizes.items() if self.history.counts_rows(self.known[x].length, n)]
        if any(is_sparse(self.columns[path]) for path in paths):
            return False
        if not paths:
            return True
        sites = [*self.model.latents, *self.model.outcomes]
        baseline = Baseline(self.model, self.recalled.fit, sites)
        for path in paths:
            shifted = np.roll(np.arange(sizes[path]), 1)
            changes = {path: values_of(self.columns[path])[shifted]}
            other = self.trial(with_rows(self.arguments, [path], np.sort(shifted), changes))
            if other is None or baseline.changed_in(other):
                return False
        return True

    @cached_property
    def are_as_many(self) -> bool:
        return all(old.size == np.prod(x.shape) for x, old in self.history.pairs)

    def extend_fitted(self, size: int | None = None) -> bool:
        """Whether they, or the columns of one size, are the fitted rows with others after them."""
        begins = [
            self.known[path].begins(column)
            for path, column in self.columns.items()
            if path in self.known and self.known[path].length != length_of(column)
            if size in (None, length_of(column))
        ]
        return all(begins) if begins else self.outcomes_extend_fitted

    @cached_property
    def outcomes_extend_fitted(self) -> bool:
        pairs = {(len(old), x.shape[0]) for x, old in self.history.pairs if old.ndim and x.shape}
        return any(self.history.is_extended(*sizes) for sizes in pairs)

    def is_forecast(self, path: str) -> bool:
        """Whether a column is the fitted one with only missing values added."""
        import pandas as pd

        old, column = self.known.get(path), self.columns[path]
        if old is None or old.length >= length_of(column) or not (values := values_of(column)).ndim:
            return False
        is_missing = np.asarray(pd.isna(values)).reshape(len(values), -1).all(1)
        is_appended = is_missing[old.length :].all() and old.begins(column)
        return bool(is_appended or old.equals(values[~is_missing]))

    def begins_as_fitted(self, path: str) -> bool:
        """Whether a column's first row is the fitted one's."""
        return path in self.known and self.known[path].first == checksum(self.columns[path], 1)


def _is_matrix(value: Any, sizes: set[int]) -> bool:
    """Whether it is an array for each row, or a list for each column, and so lies the wrong way."""
    if type(value) is not list or not value or type(value[0]) not in (list, np.ndarray):
        return False
    if (matrix := values_of(value)).ndim != 2 or matrix.dtype.kind not in "biuf":
        return False
    is_along = [size in sizes for size in matrix.shape]
    return is_along == ([False, True] if type(value[0]) is list else [True, False])
