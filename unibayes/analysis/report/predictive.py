"""Posterior predictive checks: replicated data sets drawn over the observed one."""

import numpy as np

from unibayes import results
from unibayes.analysis.report.canvas import as_titles, by_arviz, counted, grid_size
from unibayes.results import Fit, arviz_api
from unibayes.results.arviz_api import Figure
from unibayes.results.reading import stored_upper
from unibayes.results.writing import SAMPLE_DIMS

_MOST_REPLICATES, _MOST_OUTCOMES = 50, 6


def predictive_figures(fit: Fit) -> dict[str, Figure]:
    """ArviZ's check, by cumulative distributions if some outcome is discrete or very short."""
    import xarray as xr

    pairs = _observed_and_replicated(fit)
    if not pairs:
        return {}
    shown = dict(zip(as_titles(pairs), list(pairs.values())[:_MOST_OUTCOMES], strict=False))
    observed = {name: (f"{name} row", y) for name, (y, _) in shown.items()}
    replicated = {name: ((*SAMPLE_DIMS, f"{name} row"), x[None]) for name, (_, x) in shown.items()}
    groups = {"observed_data": xr.Dataset(observed), "posterior_predictive": xr.Dataset(replicated)}
    groups = {
        name: group.assign_coords({dim: np.arange(n) for dim, n in group.sizes.items()})
        for name, group in groups.items()
    }
    is_smooth = all(len(y) > 4 and (x != np.round(x)).any() for y, x in shown.values())
    width, height = grid_size(len(shown))
    kind, size = "predictive" if is_smooth else "predictive_counts", (max(width, 7), height + 0.8)
    figure = by_arviz(kind, arviz_api.from_groups(groups), size)
    return {"predictive": counted(figure, len(shown), len(pairs), "outcomes")}


def _observed_and_replicated(fit: Fit) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each outcome, its observed elements, and some replicates of them as rows."""
    if not all(results.has_group(fit, name) for name in ("posterior_predictive", "observed_data")):
        return {}
    predicted, data = (
        results.group(fit, "posterior_predictive"),
        results.group(fit, "observed_data"),
    )
    if (
        predicted.attrs.get("prediction", "draw") != "draw"
    ):  # Means and densities replicate nothing.
        return {}
    pairs = {}
    for name in (name for name in data.data_vars if name in predicted):
        y, draws = data[name].values.astype(float), predicted[name].transpose(*SAMPLE_DIMS, ...)
        if draws.shape[2:] != y.shape:
            continue
        x = draws.values.reshape(-1, y.size)
        if (upper := stored_upper(fit, name)) is not None:
            y = _completed(y.ravel(), upper.ravel(), x)
        is_seen = np.isfinite(y).ravel()
        rows = np.linspace(0, len(x) - 1, min(len(x), _MOST_REPLICATES)).astype(int)
        x = x[rows][:, is_seen].astype(float)
        if is_seen.sum() > 1 and np.isfinite(x).all():
            pairs[name] = y.ravel()[is_seen], x
    return pairs


def _completed(lower: np.ndarray, upper: np.ndarray, replicates: np.ndarray) -> np.ndarray:
    """Each censored element as a replicate within its bounds, or else as the nearest bound.

    Replicates are never censored, so beside the bare bounds even a right model would look wrong.
    """
    y = lower.copy()
    for element in np.flatnonzero(lower < upper):
        draws = np.roll(replicates[:, element], -element)  # Not the same draw for every element.
        inside = (lower[element] <= draws) & (draws <= upper[element])
        y[element] = np.clip(draws[inside.argmax()], lower[element], upper[element])
    return y
