"""Predictive checks: replicated data sets drawn over the observed one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unibayes.analysis.report.canvas import as_titles, blank, by_arviz, counted, grid_size
from unibayes.analysis.report.forecast import forecast_figures
from unibayes.analysis.report.replicates import Replicates, replicates_of
from unibayes.results import Fit, arviz_api
from unibayes.results.arviz_api import Figure
from unibayes.results.writing import SAMPLE_DIMS

_MOST_CURVES, _MOST_OUTCOMES, _MOST_PANELS, _MOST_BARS = 50, 6, 3, 24


def predictive_figures(fit: Fit) -> dict[str, Figure]:
    """The checks that suit the outcomes of a prediction, or of a sample of the prior."""
    outcomes = replicates_of(fit)
    figures = {"predictive": _distributions(outcomes)} if outcomes else {}
    if discrete := {name: x for name, x in outcomes.items() if x.is_discrete}:
        figures["bars"] = _panels(discrete, _bars)
    if censored := {name: x for name, x in outcomes.items() if np.isfinite(x.last_seen).any()}:
        figures["survival"] = _panels(censored, _survival)
    return figures | forecast_figures(fit)


def _distributions(outcomes: Mapping[str, Replicates]) -> Figure:
    """ArviZ's check, by cumulative distributions if some outcome is discrete or very short."""
    import xarray as xr

    shown = dict(zip(as_titles(outcomes), list(outcomes.values())[:_MOST_OUTCOMES], strict=False))
    observed = {name: (f"{name} row", x.observed) for name, x in shown.items()}
    replicated = {
        name: ((*SAMPLE_DIMS, f"{name} row"), x.thinned(_MOST_CURVES)[None])
        for name, x in shown.items()
    }
    groups = {"observed_data": xr.Dataset(observed), "posterior_predictive": xr.Dataset(replicated)}
    groups = {
        name: group.assign_coords({dim: np.arange(n) for dim, n in group.sizes.items()})
        for name, group in groups.items()
    }
    is_smooth = all(len(x.observed) > 4 and not x.is_discrete for x in shown.values())
    width, height = grid_size(len(shown))
    kind, size = "predictive" if is_smooth else "predictive_counts", (max(width, 7), height + 0.8)
    figure = by_arviz(kind, arviz_api.from_groups(groups), size)
    return counted(figure, len(shown), len(outcomes), "outcomes")


def _panels(outcomes: Mapping[str, Replicates], draw: Callable[[Any, Replicates], None]) -> Figure:
    count = min(len(outcomes), _MOST_PANELS)
    figure, axes = blank((3 + 4 * count, 3.8), count, share_rows=False)
    for ax, title, outcome in zip(axes, as_titles(outcomes), outcomes.values(), strict=False):
        draw(ax, outcome)
        ax.set_xlabel(title)
    axes[0].legend(frameon=False)
    return counted(figure, count, len(outcomes), "outcomes")


def _bars(ax: Any, outcome: Replicates) -> None:
    """The first and last bars take in the far tails, and a wide range has several values a bar."""
    low, high = np.quantile(outcome.draws, [0.005, 0.995], method="nearest")
    low, high = min(low, outcome.observed.min()), max(high, outcome.observed.max())
    width = int(np.ceil((high - low + 1) / _MOST_BARS))
    starts = np.arange(low, high + 1, width)

    def counts(values: np.ndarray) -> np.ndarray:
        bins = np.clip((values - low) // width, 0, len(starts) - 1)
        return np.bincount(bins.astype(int), minlength=len(starts))

    lower, middle, upper = np.quantile(list(map(counts, outcome.draws)), [0.05, 0.5, 0.95], axis=0)
    places = starts + (width - 1) / 2
    ax.bar(places, counts(outcome.observed), 0.85 * width, color="0.8", label="Observed")
    reach = [middle - lower, upper - middle]
    ax.errorbar(places, middle, reach, fmt="o", markersize=4, label="Replicated: median and 90%")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set_ylabel("Rows")


def _survival(ax: Any, outcome: Replicates) -> None:
    from scipy import stats

    is_censored = np.isfinite(outcome.last_seen)
    times = np.where(is_censored, outcome.last_seen, outcome.observed)
    grid = np.linspace(min(times.min(), 0), times.max(), 400)
    for i, draw in enumerate(outcome.thinned(_MOST_CURVES)):
        curve = stats.ecdf(draw).sf.evaluate(grid)
        ax.step(grid, curve, "C0", where="post", alpha=0.2, lw=1, label=None if i else "Replicated")
    curve = stats.ecdf(stats.CensoredData.right_censored(times, is_censored)).sf.evaluate(grid)
    ax.step(grid, curve, "k", where="post", label="Observed (Kaplan-Meier)")
    ax.set(ylabel="Share that lasts longer", ylim=(0, 1.03))
