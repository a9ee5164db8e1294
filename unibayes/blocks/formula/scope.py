"""One call of a formula: its table, its priors, the names in use and the variables so far."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from unibayes.blocks.declaring import fitted, labels_of, named, object_to_fitting
from unibayes.blocks.formula.evaluation import columns_in, evaluate
from unibayes.blocks.formula.table import Table, is_numeric, plain, whole_if_possible
from unibayes.blocks.formula.variable import Variable
from unibayes.dist import Distribution
from unibayes.errors import DataError
from unibayes.graph import Value
from unibayes.graph.arrays import as_array, locate, require_finite
from unibayes.language import dim, index
from unibayes.language.recorder import current

_MANY_LEVELS = 20


@dataclass(frozen=True, eq=False)
class Factor:
    """A variable of labels."""

    name: str
    codes: np.ndarray
    levels: np.ndarray

    def axis(self, is_contrast: bool) -> str:
        """The dimension of its levels, or of all but the reference level."""
        if is_contrast:
            dim(f"{self.name}_contrast", self.levels[1:])
        return f"{self.name}_{'contrast' if is_contrast else 'level'}"


@dataclass(frozen=True, eq=False)
class Numeric:
    """A variable of numbers, in one column or several."""

    name: str
    numbers: np.ndarray
    """With a guess for what is unknown: a column's mean for a gap, or equal steps for `mo`."""
    values: Value
    sources: frozenset[str]
    """The columns of the table that it is computed from."""


def storable(name: str) -> str:
    """A name that a result file can hold."""
    name = "".join(x if x.isprintable() else " " for x in name.replace("/", "\N{DIVISION SIGN}"))
    return name + "_" * (name in ("chain", "draw"))


class Scope:
    def __init__(
        self,
        table: Table,
        priors: Mapping[str, Distribution],
        outcome: str,
        lacking_contrasts: Collection[Variable],
    ) -> None:
        self.table, self.outcome, self._lacking_contrasts = table, outcome, lacking_contrasts
        self.priors = {storable(name): prior for name, prior in priors.items()}
        self.weights: np.ndarray | None = None
        self.variables: dict[Variable, Factor | Numeric] = {}
        self.reserved: set[str] = set()
        """Names that are chosen, but may not be declared yet."""
        self._values: dict[Variable, Any] = {}
        self._groups: dict[tuple[Variable, ...], tuple[str, np.ndarray]] = {}

    def free(self, name: str, suffixes: Collection[str] = ("",)) -> str:
        """The name, with underscores added until it is nothing else's, under any of `suffixes`."""
        name, recorder = storable(name), current("formula")
        taken = (recorder.sites, recorder.coords, self.reserved, (self.outcome,))
        while any(name + x in names for x in suffixes for names in taken):
            name += "_"
        return name

    def absent(self, variable: Variable) -> list[str]:
        return [name for name in columns_in(variable, self.table) if name not in self.table]

    def value(self, variable: Variable, *, missing_ok: bool = False) -> Any:
        """A Series, or a matrix of numbers."""
        sources = [self.table[name] for name in columns_in(variable, self.table)]
        for source in () if missing_ok else sources:
            _require_complete(source, f"The column {source.name!r}")
        if variable not in self._values:
            value = evaluate(variable, self.table, storable(variable.name))
            if np.shape(value)[:1] != (self.table.rows,) or np.ndim(value) > 2 - missing_ok:
                raise DataError(
                    f"{variable.name} must give a value for each of the {self.table.rows} rows, "
                    f"not the shape {np.shape(value)}."
                )
            is_column = np.ndim(value) == 1
            self._values[variable] = plain(value, variable.name) if is_column else value
        if missing_ok:
            _require_same_gaps(self._values[variable], sources)
        return self._values[variable]

    def numbers(
        self, variable: Variable, *, missing_ok: bool = False, infinite_ok: bool = False
    ) -> np.ndarray:
        value = self.value(variable, missing_ok=missing_ok)
        if isinstance(value, pd.Series) and value.dtype.kind == "O":
            is_text = value.astype(object).map(lambda x: isinstance(x, str)).to_numpy(bool)
            if is_text.any():
                (row,), where = locate(is_text)
                raise DataError(f"{variable.name!r} must be numbers, but is {value[row]!r}{where}.")
        array = as_array(value, variable.name).astype(float)
        if not missing_ok:
            require_finite(array, repr(variable.name), infinite_ok=infinite_ok)
        return named(array, variable.name)

    def variable(self, variable: Variable) -> Factor | Numeric:
        """A predictor, of the kind that it had in the fit."""
        if variable not in self.variables:
            self.variables[variable] = self._predictor(variable)
        return self.variables[variable]

    def groups(self, variables: tuple[Variable, ...]) -> tuple[str, np.ndarray]:
        """The dimension of a grouping, and each row's code along it. Any label may be new."""
        if variables not in self._groups:
            columns = [self.labels(variable) for variable in variables]
            name = self.free(":".join(variable.name for variable in variables))
            labels = columns[0] if len(columns) == 1 else _joined(columns)
            self._groups[variables] = name, index(name, labels)
        return self._groups[variables]

    def labels(self, variable: Variable) -> pd.Series:
        value = self.value(variable)
        if not isinstance(value, pd.Series):
            raise DataError(f"{variable.name} must give one label for each row.")
        _require_complete(value, variable.name)
        if isinstance(value.dtype, pd.CategoricalDtype):
            return value.cat.remove_unused_categories()
        return whole_if_possible(value)

    def _predictor(self, variable: Variable) -> Factor | Numeric:
        name = self.free(variable.name, ["_levels", "_level", "_contrast"])
        value = self.value(variable)
        is_labels = isinstance(value, pd.Series) and not is_numeric(value)
        # A truth value is 0 or 1, except where R would give it a coefficient for each.
        is_labels |= value.dtype.kind == "b" and variable in self._lacking_contrasts
        if is_labels and value.dtype.kind in "mM":
            raise DataError(
                f"{variable.name!r} holds dates or durations. Write as.numeric({variable.name}) "
                f"for a number of days, or C({variable.name}) for a level for each."
            )
        if is_labels and variable.function is None:
            _object_to_numbers_as_text(value)
        count = int(fitted(f"{name}_levels", value.nunique() if is_labels else 0))
        if not count:
            numbers = self.numbers(variable)
            return Numeric(name, numbers, numbers, frozenset(columns_in(variable, self.table)))
        labels = self.labels(variable)
        codes = index(f"{name}_level", labels)
        levels = labels_of(f"{name}_level")[:count]
        if (codes >= count).any():
            (row,), where = locate(codes >= count)
            shown = ", ".join(map(str, levels[:8])) + ", ..." * (count > 8)
            raise DataError(
                f"{variable.name!r} is {labels.tolist()[row]!r}{where}, a level that the fit did "
                f"not see ({shown}). To predict new levels, fit (1 | {variable.name}) instead."
            )
        if count == 1:
            object_to_fitting(
                f"{variable.name!r} has the one level {levels.tolist()[0]!r}, so its effect cannot "
                "be estimated. Leave it out of the formula."
            )
        self.reserved.add(f"{name}_contrast")
        return Factor(name, codes, levels)


def _require_complete(values: pd.Series, subject: str) -> None:
    if (is_missing := pd.isna(values.array)).any():
        remedy = f"write a fixed term as mi({values.name})" if is_numeric(values) else "label them"
        raise DataError(
            f"{subject} is missing a value{locate(is_missing)[1]} ({is_missing.sum()} in all). No "
            f"row is dropped silently: drop those rows yourself, or {remedy}."
        )


def _object_to_numbers_as_text(labels: pd.Series) -> None:
    """One stray entry makes a file's numbers text, which would get a coefficient for each value."""
    if labels.dtype != object or len(distinct := labels.drop_duplicates()) < _MANY_LEVELS:
        return
    is_number = pd.to_numeric(distinct.astype(str), errors="coerce").notna()
    if is_number.mean() >= 0.9:
        row = is_number.idxmin()
        object_to_fitting(
            f"The column {labels.name!r} is text that is nearly all numbers, and is "
            f"{labels[row]!r} in row {row}. Convert it to numbers, or write C({labels.name}) if "
            "these are labels."
        )


def _require_same_gaps(values: pd.Series, sources: list[pd.Series]) -> None:
    """Refuse code that drops a row unseen, as log(-1) does, or makes one up, as NaN > 0 does."""
    is_changed = pd.isna(values.array) != np.any([pd.isna(x.array) for x in sources], 0)
    if is_changed.any():
        (row,), where = locate(is_changed)
        given = ", ".join(f"{source.name!r} is {source[row]}" for source in sources)
        raise DataError(
            f"{values.name} is {values[row]}{where}, where {given}. It must be missing just where "
            "they are. Compute it as a column of the table, or drop such rows."
        )


def _joined(columns: list[pd.Series]) -> list[str]:
    """A label for each combination, such as `A:b`. A colon inside a label is escaped."""
    texts = []
    for column in columns:
        codes, distinct = pd.factorize(column)
        written = [_as_text(x).replace("\\", "\\\\").replace(":", "\\:") for x in distinct]
        texts.append(np.array(written, object)[codes])
    return [":".join(parts) for parts in zip(*texts, strict=True)]


def _as_text(label: Any) -> str:
    """The same for a label however it is stored: True is 1, and so is 1.0."""
    if isinstance(label, bool | np.bool_ | float | np.floating):
        if (number := float(label)).is_integer():
            return str(int(number))
        single = np.float32(number)
        return str(single if float(single) == number else number)
    return str(label).removesuffix(" 00:00:00") if isinstance(label, pd.Timestamp) else str(label)
