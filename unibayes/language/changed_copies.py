"""Add changed copies of a row to a table, to learn what a model function does with its rows."""

import datetime
import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes.language.columns import Arguments, columns_of, length_of, values_of, with_rows

_STEP = 0.05
"""How far beyond its range a column goes, as a share of the range. Far would leave its domain."""
_SHARE_CHANGED = 0.7
_GAPS = slice(1, 5)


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

    def added_to(self, arguments: Arguments) -> dict[str, Any]:
        columns = columns_of(arguments)
        size = length_of(columns[self.table[0]])
        count = count_copies(size)
        row, rng = 0 if self.at_start else size - 1, np.random.default_rng(int(self.is_above))
        steps: dict[str, np.ndarray] = {}
        for paths in self.changed:
            # Each set changes in other copies, so that some stay in the row's own group.
            is_changed = (rng.random(count) < _SHARE_CHANGED) | (not self.is_scattered)
            is_changed[0 if self.at_start else -1] = True
            steps |= dict.fromkeys(paths, is_changed * (1 if self.is_above else -1))
        rising = np.arange(1, count + 1) if self.is_above else np.arange(-count, 0)
        steps |= dict.fromkeys(self.distinct, rising)
        values = {x: _moved(values_of(columns[x]), row, steps[x]) for x in self.table if x in steps}
        parts = np.arange(size), np.full(count, row)
        rows = np.concatenate(parts[:: -1 if self.at_start else 1])
        given = {path: x for path, x in values.items() if x is not None}
        longer = with_rows(arguments, self.table, rows, given, at_start=self.at_start)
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
    example, own = values[~is_missing][0], values[row]
    if isinstance(example, bool | np.bool_):
        flipped = ~np.asarray(np.where(is_missing[row], False, own), dtype=bool)[()]
        return [flipped if step else own for step in steps]
    if isinstance(example, np.datetime64 | datetime.date) and values.ndim == 1:
        day = np.timedelta64(1, "D") if values.dtype.kind == "M" else datetime.timedelta(1)
        ends = values[~is_missing].min(), values[~is_missing].max()
        return [ends[step > 0] + step * day if step else own for step in steps.tolist()]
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
