"""Average predictive comparisons (Gelman and Pardoe 2007; Arel-Bundock, Greifer and Heiss 2024).

With μ(x, z) the outcome's mean at one draw, and z[i] the rest of row i,

    slope = mean over i of ∂μ(x[i], z[i]) / ∂x,        curve(x) = mean over i of μ(x, z[i]),

and a contrast is a difference between two points of the curve. Each has a value at every draw.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from unibayes import results
from unibayes.analysis.effects.scenarios import Scenarios
from unibayes.errors import DataError, ModelError, UnsupportedError
from unibayes.language import Model

_STEP = 1e-4
"""Of the first central difference, in standard deviations of the predictor."""
_SHRINK, _MOST_SHRINKS, _TOLERANCE, _ROUNDING = 30, 8, 1e-3, 1e-14
_NUMBERS_PER_CHUNK = 2**22
_MOST_LEVELS = 100
_CURVE_POINTS, _CURVE_ROWS = 41, 200
_PROBED_ROWS, _PROBED_POINTS, _ZOOMS = 8, 48, 5


class Averages:
    """Means over the rows of each group of a table, as data frames with a row for each draw."""

    def __init__(
        self, scenarios: Scenarios, model: Model, by: list[str], at: Sequence[Any] | None
    ) -> None:
        import pandas as pd

        self.scenarios, self.by, frame = scenarios, by, scenarios.frame
        self.x = frame.column(scenarios.of)
        self._latents = [latent.name for latent in model.latents]
        weights = scenarios.outcome.weights
        self.weights = np.ones(len(frame)) if weights is None else np.asarray(weights, float)
        keys = pd.DataFrame({name: frame.column(name) for name in by})
        groups = keys.groupby(by, observed=True).indices if by else {(): np.arange(len(frame))}
        self.groups: dict[tuple, np.ndarray] = {
            (key,) if len(by) == 1 else key: rows
            for key, rows in groups.items()
            if self.weights[rows].any()
        }
        self.levels = self._levels(model, at)
        """The values to contrast, or None for a slope."""
        self._categories: list[tuple] = [()]
        """For an outcome of categories, each of them alone in a tuple."""
        sizes = results.group(scenarios.fit, "posterior").sizes
        self._rows_per_chunk = max(1, _NUMBERS_PER_CHUNK // (sizes["chain"] * sizes["draw"]))
        self._at_levels: Any = None

    def _levels(self, model: Model, at: Sequence[Any] | None) -> np.ndarray | None:
        x, of = self.x, self.scenarios.of
        if at is None:
            is_numeric = x.dtype.kind in "iuf"
            if is_numeric and x.nunique() != 2 and not self._is_label(model):
                return None
            at = x.drop_duplicates().sort_values().tolist()
        if isinstance(at, str) or not np.iterable(at) or not 2 <= len(at) <= _MOST_LEVELS:
            raise ModelError(
                f"Contrasts need from 2 to {_MOST_LEVELS} values of {of!r}. Choose them with `at=`."
            )
        return np.array(list(at), dtype=None if x.dtype.kind in "biuf" else object)

    def _is_label(self, model: Model) -> bool:
        """Whether the model makes a dimension of the column's numbers, as of a year or an id."""
        x = self.x.to_numpy(float)
        moved = x + _STEP * (x.mean() - x if np.ptp(x) else 1)
        try:
            coords = self.scenarios.model(np.arange(len(x)), moved).coords
        except (ValueError, LookupError):  # It takes only whole numbers, as codes or trials.
            return True
        return any(not np.array_equal(x, coords.get(dim, ())) for dim, x in model.coords.items())

    def slopes(self) -> Any:
        self._require_no_jump_between(float(self.x.min()), float(self.x.max()))
        chunks = self._chunks(np.arange(len(self.x)))
        total = sum(self._sums(rows, self._derivatives(rows)) for rows in chunks)
        return self._framed({"slope": total}, "effect")

    def _derivatives(self, rows: np.ndarray) -> np.ndarray:
        """Each row's step shrinks until that changes nothing, as near the 0 of log1p(income)."""
        whole = self.x.to_numpy(float)
        x, spread = whole[rows], whole.std() or np.abs(whole[0]) or 1.0
        # Beyond its range a predictor may have no square root, say.
        bounds = (whole.min(), whole.max()) if np.ptp(whole) else (-np.inf, np.inf)

        def differences(step: float) -> tuple[np.ndarray, np.ndarray]:
            """The slopes, and for each row how much of them may be rounding."""
            wide = np.maximum(step, 4 * np.spacing(np.abs(x)))
            low, high = np.clip([x - wide, x + wide], *bounds)
            below, above = self._means(rows, [low, high])
            return (above - below) / (high - low)[:, None], _ROUNDING * _size(above) / (high - low)

        step, is_open = _STEP * spread, np.ones(len(rows), bool)
        slopes, _ = differences(step)
        usual = np.median(_size(slopes))
        for _ in range(_MOST_SHRINKS):
            step /= _SHRINK
            finer, rounding = differences(step)
            is_open &= ~(_size(finer - slopes) <= _TOLERANCE * (_size(slopes) + usual) + rounding)
            if not is_open.any():
                return slopes
            if (step < 100 * np.spacing(np.abs(x[is_open]))).any():
                break
            slopes[:, is_open] = finer[:, is_open]
        raise self._jump(x[is_open][_size(slopes)[is_open].argmax()])

    def contrasts(self) -> Any:
        assert self.levels is not None
        totals: Any = 0.0
        for rows in self._chunks(np.arange(len(self.x))):
            settings = [level.repeat(len(rows)) for level in self.levels[:, None]]
            totals += np.stack([self._sums(rows, means) for means in self._means(rows, settings)])
        by_level = dict(zip(self.levels.tolist(), np.asarray(totals), strict=True))
        self._at_levels = self._framed(by_level, self.scenarios.of)
        (first, base), *rest = by_level.items()
        return self._framed({f"{level} - {first}": x - base for level, x in rest}, "effect")

    def curve(self) -> Any:
        """At each level, or along each group's range, where some rows stand for the group."""
        import pandas as pd

        if self.levels is not None:
            return self._at_levels
        columns: dict[tuple, np.ndarray] = {}
        for key, members in self.groups.items():
            x = self.x.to_numpy(float)[members]
            grid = np.unique(np.linspace(x.min(), x.max(), _CURVE_POINTS))
            rows, weights = self._representatives(members, np.median(x))
            parts = []
            for points in self._chunks(grid, len(rows)):
                (means,) = self._means(np.tile(rows, len(points)), [points.repeat(len(rows))])
                parts.append(
                    np.average(means.reshape(len(means), len(points), len(rows), -1), 2, weights)
                )
            curves = np.concatenate(parts, 1)
            for j, category in enumerate(self._categories):
                columns |= {(*key, *category, x): curves[:, i, j] for i, x in enumerate(grid)}
        return self._labelled(pd.DataFrame(columns), self.scenarios.of)

    def _representatives(self, rows: np.ndarray, x: float) -> tuple[np.ndarray, np.ndarray]:
        """All of a few rows; of many, those at even quantiles of what they predict at one x."""
        if len(rows) <= _CURVE_ROWS:
            return rows, self.weights[rows]
        means = (next(self._means(some, [np.full(len(some), x)])) for some in self._chunks(rows))
        rows = rows[np.argsort(np.concatenate([y[..., 0].mean(0) for y in means]), kind="stable")]
        shares = np.cumsum(self.weights[rows]) / self.weights[rows].sum()
        places = np.searchsorted(shares, (np.arange(_CURVE_ROWS) + 0.5) / _CURVE_ROWS)
        return rows[places], np.ones(_CURVE_ROWS)

    def _chunks(self, items: np.ndarray, rows_each: int = 1) -> list[np.ndarray]:
        count = -(-len(items) * rows_each // self._rows_per_chunk)
        return np.array_split(items, min(count, len(items)))

    def _means(self, rows: np.ndarray, settings: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Of some rows under each setting of the predictor: by draw, row and category."""
        if len(settings) > 1 and len(settings) * len(rows) <= self._rows_per_chunk:
            # One prediction serves for all, unless it draws something, which they must share.
            group = self.scenarios.predicted(np.tile(rows, len(settings)), np.concatenate(settings))
            if not any(name in group for name in self._latents):
                yield from np.split(self._means_in(group), len(settings), 1)
                return
        first = None
        for values in settings:
            group = self.scenarios.predicted(rows, values)
            first = group if first is None else first
            self._require_same_draws(first, group)
            yield self._means_in(group)

    def _means_in(self, group: Any) -> np.ndarray:
        means = group[self.scenarios.outcome.name]
        if means.ndim > 3:
            self._categories = [(x,) for x in means[means.dims[3]].values.tolist()]
        return means.values.reshape(-1, means.shape[2], len(self._categories))

    def _sums(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """These rows' part of each group's average, on a first axis."""
        parts = []
        for members in self.groups.values():
            inside = members[(rows[0] <= members) & (members <= rows[-1])]
            shares = self.weights[inside] / self.weights[members].sum()
            parts.append(np.einsum("drc,r->dc", values[:, inside - rows[0]], shares))
        return np.stack(parts)

    def _framed(self, averages: dict[Any, Any], name: str) -> Any:
        import pandas as pd

        columns = {
            (*key, *category, label): values[g, :, j]
            for g, key in enumerate(self.groups)
            for j, category in enumerate(self._categories)
            for label, values in averages.items()
        }
        return self._labelled(pd.DataFrame(columns), name)

    def _labelled(self, draws: Any, name: str) -> Any:
        names = [*self.by, *[self.scenarios.outcome.name] * len(self._categories[0]), name]
        draws.columns = draws.columns.set_names(names)
        if len(names) == 1:
            draws.columns = draws.columns.get_level_values(0)
        return draws

    def _require_same_draws(self, first: Any, other: Any) -> None:
        """Refuse to count, as the predictor's effect, a change in something that was drawn."""
        for name in self._latents:
            a, b = (
                group[name].values if name in group else np.zeros(0) for group in (first, other)
            )
            if a.shape == b.shape and (a != b).any():
                raise UnsupportedError(
                    f"Changing {self.scenarios.of!r} would also change what is drawn for {name!r}. "
                    "Pass rows for which that is not needed, such as those with no missing value."
                )

    def _require_no_jump_between(self, low: float, high: float) -> None:
        """Close in on the most uneven step of some rows' curves. Only a jump keeps its size."""
        rows, last = np.unique(np.linspace(0, len(self.x) - 1, _PROBED_ROWS).astype(int)), 0.0
        for _ in range(_ZOOMS):
            grid = np.linspace(low, high, _PROBED_POINTS)
            (means,) = self._means(np.tile(rows, len(grid)), [grid.repeat(len(rows))])
            curves = means[0].reshape(len(grid), -1)
            steps = np.pad(np.diff(curves, axis=0), [(1, 1), (0, 0)], "reflect")
            uneven = np.abs(steps[1:-1] - (steps[:-2] + steps[2:]) / 2).max(1)
            if uneven.max() <= max(0.75 * last, 1e-9 * np.abs(curves).max()):
                return
            at, last = int(uneven.argmax()), uneven.max()
            low, high = grid[max(at - 1, 0)], grid[min(at + 2, len(grid) - 1)]
        raise self._jump((low + high) / 2)

    def _jump(self, x: float) -> DataError:
        return DataError(
            f"The mean jumps where {self.scenarios.of!r} is {x:.4g}, or is infinitely steep, so it "
            "has no average slope. Contrast some of its values with `at=`."
        )


def _size(values: np.ndarray) -> np.ndarray:
    """For each row, the mean magnitude over draws and categories."""
    return np.abs(values).mean((0, 2))
