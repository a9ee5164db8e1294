"""The plot of a forecast: the observed series, and a fan over the steps that are missing."""

from typing import Any

import numpy as np

from unibayes import results
from unibayes.analysis.report.canvas import as_titles, counted
from unibayes.results import Fit
from unibayes.results.arviz_api import Figure
from unibayes.results.writing import SAMPLE_DIMS

_MOST_PANELS, _MOST_TICKS = 6, 8
_FEWEST_STEPS_SEEN = 3
_PAST_SHOWN, _PAST_PER_STEP_AHEAD = 200, 5


def forecast_figures(fit: Fit) -> dict[str, Figure]:
    """A panel for each group of each predicted outcome whose last steps are missing."""
    from matplotlib import pyplot as plt

    series = _series(fit)
    if not series:
        return {}
    shown = series[:_MOST_PANELS]
    size = (9, 1.2 + 2.6 * len(shown))
    figure, axes = plt.subplots(len(shown), figsize=size, squeeze=False, layout="constrained")
    plt.close(figure)
    titles = as_titles(title for title, _, _ in shown)
    for ax, title, (_, observed, draws) in zip(axes[:, 0], titles, shown, strict=True):
        _draw(ax, observed, draws.values.reshape(-1, len(observed)))
        ax.set_ylabel(title)
    axes[0, 0].legend(frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    return {"forecast": counted(figure, len(shown), len(series), "series")}


def _series(fit: Fit) -> list[tuple[str, Any, Any]]:
    if not all(results.has_group(fit, x) for x in ("posterior_predictive", "observed_data")):
        return []
    predicted, data = (
        results.group(fit, "posterior_predictive"),
        results.group(fit, "observed_data"),
    )
    if predicted.attrs.get("prediction", "draw") != "draw":
        return []
    found = []
    for name, outcome in data.data_vars.items():
        if name not in predicted or not outcome.ndim or not outcome.size:
            continue
        is_seen = ~np.isnan(outcome.values)
        if is_seen[-1].any():
            continue
        for place in np.argwhere(is_seen.sum(0) >= _FEWEST_STEPS_SEEN):
            group = dict(zip(outcome.dims[1:], place, strict=True))
            labels = ", ".join(str(outcome[dim].values[i]) for dim, i in group.items())
            draws = predicted[name].isel(group).transpose(*SAMPLE_DIMS, ...)
            found.append((f"{name}[{labels}]" if group else name, outcome.isel(group), draws))
    return found


def _draw(ax: Any, observed: Any, draws: np.ndarray) -> None:
    y, labels = observed.values, observed[observed.dims[0]].values
    end = int(np.flatnonzero(~np.isnan(y))[-1]) + 1
    start = max(0, end - max(_PAST_SHOWN, _PAST_PER_STEP_AHEAD * (len(y) - end)))
    y, labels, draws = y[start:], labels[start:], draws[:, start:]
    is_axis = labels.dtype.kind in "iufM" and (labels[1:] > labels[:-1]).all()
    x = labels if is_axis else np.arange(len(y))
    if not is_axis:
        ticks = x[:: -(-len(x) // _MOST_TICKS)]
        ax.set_xticks(ticks, as_titles(labels[ticks]))

    # Each fan opens from the observed values beside it.
    is_missing = np.isnan(y)
    is_fan = np.convolve(is_missing, np.ones(3), "same") > 0
    fan = np.where(is_missing, np.quantile(draws, [0.025, 0.1, 0.5, 0.9, 0.975], axis=0), y)
    fan[:, ~is_fan] = np.nan
    ax.plot(x, y, "k.-", linewidth=1, markersize=3, label="Observed", zorder=3)
    ax.plot(x, fan[2], "C0", label="Median")
    ax.fill_between(x, fan[1], fan[3], color="C0", alpha=0.3, linewidth=0, label="80%")
    ax.fill_between(x, fan[0], fan[4], color="C0", alpha=0.15, linewidth=0, label="95%")
    ax.set_xlabel(as_titles(observed.dims[:1])[0])
    ax.spines[["top", "right"]].set_visible(False)
