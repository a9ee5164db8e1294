"""Add changed copies of a row to a table, to learn what a model function does with its rows."""

import datetime
import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from unibayes.language.columns import (
    Arguments,
    columns_of,
    fields_of,
    length_of,
    values_of,
    with_fields,
    with_rows,
)

_STEP = 0.05
"""How far beyond its range a column goes, as a share of the range. Far would leave its domain."""
_SHARE_CHANGED = 0.7
_GAPS = slice(1, 5)
_FAR = 10
"""As a multiple of the largest magnitude."""
_FAR_DAYS = 800


@dataclass(frozen=True)
class Copies:
    """Copies of a table's last row after it, or of its first row before it."""

    table: Sequence[str]
    """The paths of its columns."""
    changed: Sequence[Sequence[str]] = ()
    """Columns that go beyond their range, in sets that change in the same copies."""
    is_above: bool = True
    at_start: bool = False
    is_scattered: bool = True
    """Whether some copies keep their values. Times that must not decrease cannot."""
    distinct: Collection[str] = ()
    """Columns that take another value in every copy, as the labels of a dimension must."""
    counts: Collection[str] = ()
    """Arguments that hold the number of rows."""
    is_far: bool = False
    """Whether they copy any rows instead, with numbers and dates far out on both sides.

    That moves a statistic that is rounded, or that is taken of only some of the rows.
    """

    def added_to(self, arguments: Arguments) -> dict[str, Any]:
        columns = columns_of(arguments)
        size = length_of(columns[self.table[0]])
        count = count_copies(size)
        row, rng = 0 if self.at_start else size - 1, np.random.default_rng(int(self.is_above))
        sources = np.resize(rng.permutation(size), count) if self.is_far else np.full(count, row)
        steps: dict[str, np.ndarray] = {}
        for paths in self.changed:
            # Each set changes in other copies, so that some stay in the row's own group.
            is_changed = (rng.random(count) < _SHARE_CHANGED) | (not self.is_scattered)
            is_changed[0 if self.at_start else -1] = True
            steps |= dict.fromkeys(paths, is_changed * (1 if self.is_above else -1))
        rising = np.arange(1, count + 1) if self.is_above else np.arange(-count, 0)
        steps |= dict.fromkeys(self.distinct, rising)
        values = {
            path: _far(values_of(columns[path]), sources, steps[path], rng)
            if self.is_far and path not in self.distinct
            else _moved(values_of(columns[path]), row, steps[path])
            for path in self.table
            if path in steps
        }
        rows = np.concatenate((np.arange(size), sources)[:: -1 if self.at_start else 1])
        given = {path: x for path, x in values.items() if x is not None}
        longer = with_rows(
            arguments, self.table, rows, given, at_start=self.at_start, relabels=self.is_far
        )
        return longer | dict.fromkeys(self.counts, len(rows))


def count_copies(rows: int) -> int:
    """Enough to move a median, and for any two columns to change apart in some."""
    return 48 + rows // 8


def tables_of(columns: Mapping[str, Any]) -> list[list[str]]:
    """Paths in groups that may be the columns of one table."""
    groups: dict[int, list[str]] = {}
    for path, column in columns.items():
        groups.setdefault(length_of(column), []).append(path)
    return [group for size, group in groups.items() if size]


def _moved(values: np.ndarray, row: int, steps: np.ndarray) -> Any:
    """The row's value where a step is 0, else one beyond the range; None if it has no order."""
    import pandas as pd

    if values.dtype.names:
        records = values[np.full(len(steps), row)]
        for name in values.dtype.names:
            if (
                values.dtype[name].kind in "bif"
                and (field := _moved(values[name], row, steps)) is not None
            ):
                records[name] = field
        return records
    is_missing = np.asarray(pd.isna(values))
    if not values.ndim or is_missing.all():
        return None
    if values.dtype == object and (cells := _moved_cells(values, row, steps)) is not None:
        return cells
    example, own = values[~is_missing][0], values[row]
    if isinstance(example, bool | np.bool_):
        flipped = ~np.asarray(np.where(is_missing[row], False, own), dtype=bool)[()]
        return [flipped if step else own for step in steps]
    if isinstance(example, np.datetime64 | datetime.date | pd.Period) and values.ndim == 1:
        day = np.timedelta64(1, "D") if values.dtype.kind == "M" else datetime.timedelta(1)
        day = example.freq if isinstance(example, pd.Period) else day
        ends = values[~is_missing].min(), values[~is_missing].max()
        return [ends[step > 0] + step * day if step else own for step in steps.tolist()]
    if isinstance(example, str | Decimal) and (parsed := _parsed(values[~is_missing])) is not None:
        written = map(str, _beyond(parsed, steps).tolist())
        return [
            type(example)(x.removesuffix(".0")) if step else own
            for x, step in zip(written, steps, strict=True)
        ]
    if isinstance(example, str) and values.ndim == 1:
        made_up = {x: f"{'!~'[x > 0]}{x + len(steps):09}" for x in set(steps.tolist())} | {0: own}
        return [made_up[step] for step in steps.tolist()]
    if not isinstance(example, numbers.Real) or isinstance(example, np.timedelta64):
        return None
    numeric = np.where(is_missing, np.nan, values).astype(float)
    steps = steps.reshape(-1, *[1] * (values.ndim - 1))
    moved = np.where(steps == 0, numeric[row], _beyond(numeric, steps))
    # More gaps show which latents stand for missing values.
    moved[_GAPS] = np.where(is_missing.any(0), np.nan, moved[_GAPS])
    return moved.astype(np.int64) if values.dtype.kind in "iu" else moved


def _parsed(values: np.ndarray) -> np.ndarray | None:
    """Decimals, or measurements held as text. Whole numbers in text are labels."""
    try:
        parsed = values.astype(float)
    except (TypeError, ValueError):
        return None
    return parsed if isinstance(values[0], Decimal) or (parsed % 1 > 0).any() else None


def _moved_cells(rows: np.ndarray, row: int, steps: np.ndarray) -> list[Any] | None:
    """For rows that are tuples, dicts or other records, each field changed as a column is."""

    def cells(record: Any) -> dict[Any, Any]:
        is_sequence = isinstance(record, tuple | list | np.ndarray)
        return dict(enumerate(record)) if is_sequence else fields_of(record)

    own, fields = rows[row], {}
    if not cells(own) or (isinstance(own, np.ndarray) and rows.ndim == 1):
        return None
    table = [cells(record) for record in rows]
    for key, cell in cells(own).items():
        # A made-up label may be refused, so the copies that go below keep theirs.
        some = np.maximum(steps, 0) if isinstance(cell, str) and 0 in steps else steps
        moved = _moved(values_of([x.get(key) for x in table]), row, some)
        fields[key] = [cell] * len(steps) if moved is None else moved
    copies = zip(*fields.values(), strict=True)
    if isinstance(own, tuple | list | np.ndarray):
        return list(map(getattr(own, "_make", tuple if isinstance(own, tuple) else list), copies))
    return [with_fields(own, dict(zip(fields, x, strict=True))) for x in copies]


def _far(values: np.ndarray, rows: np.ndarray, steps: np.ndarray, rng: np.random.Generator) -> Any:
    """The rows' values where a step is 0, else far ones of the same sign; None for labels."""
    if not values.ndim or values.dtype.kind not in "ifM":
        return None
    own, shape = values[rows], (len(rows), *values.shape[1:])
    reach = rng.uniform(-1, 1, shape) * (steps != 0).reshape(-1, *[1] * (values.ndim - 1))
    if values.dtype.kind == "M":
        return own + (_FAR_DAYS * reach).astype("m8[D]")
    finite = values[np.isfinite(values)]
    if (finite >= 0).all():
        moved = own * _FAR**reach + (reach > 0) * reach * _FAR * finite.max(initial=1)
    else:
        moved = own + (reach + 0.5 * (reach != 0)) * _FAR * np.abs(finite).max()
    is_whole = (finite % 1 == 0).all()
    return (np.ceil(moved) if is_whole else moved).astype(np.result_type(values, np.int32))


def _beyond(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Numbers past each end of a range, which stay whole, or positive, or proportions."""
    is_finite = np.isfinite(values)
    values = np.where(is_finite.any(0), values, 0)
    low = values.min(0, where=np.isfinite(values), initial=np.inf)
    high = values.max(0, where=np.isfinite(values), initial=-np.inf)
    reach = _STEP * np.where(high > low, high - low, np.where(high == 0, 1, np.abs(high)))
    down = np.where(low > 0, np.minimum(reach, low / 2), reach)
    up = np.where((low >= 0) & (high < 1), np.minimum(reach, (1 - high) / 2), reach)
    is_whole = ((values == np.round(values)) | ~is_finite).all(0)
    down, up = (np.where(is_whole, 1, x / max(np.abs(steps).max(), 1)) for x in (down, up))
    return np.where(steps < 0, low + steps * down, high + steps * up)
