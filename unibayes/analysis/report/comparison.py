"""The plot of a comparison of models."""

from typing import Any, NamedTuple

import numpy as np

from unibayes.analysis.report.canvas import as_titles, blank
from unibayes.errors import ModelError
from unibayes.results.arviz_api import Figure


class _Criterion(NamedTuple):
    title: str
    error: str | None = None
    """The column of its standard error."""
    more_is_better: bool = True
    is_share: bool = False


_CRITERIA = {
    "log_evidence": _Criterion("Log evidence", "se"),
    "probability": _Criterion("Posterior probability", is_share=True),
    "bic": _Criterion("BIC", more_is_better=False),
    "elpd_loo": _Criterion("Cross-validated elpd", "elpd_se"),
    "elpd_diff": _Criterion("elpd, less the best", "diff_se"),
    "stacking": _Criterion("Stacking weight", is_share=True),
}


def is_table(thing: object) -> bool:
    return hasattr(thing, "columns")


def require_comparison(table: Any) -> None:
    if not hasattr(table, "iloc") or not set(getattr(table, "columns", ())) & set(_CRITERIA):
        raise ModelError(
            "A comparison is the table that ub.compare gives, with some of the columns "
            f"{', '.join(_CRITERIA)}."
        )


def comparison_figures(table: Any) -> dict[str, Figure]:
    """A panel for each criterion that applies to some model, with a clear winner in colour."""
    require_comparison(table)
    columns = {key: table[key].to_numpy(float) for key in _CRITERIA if key in table}
    columns = {key: values for key, values in columns.items() if np.isfinite(values).any()}
    if "elpd_diff" in columns:  # Its error bars, unlike those of the totals, tell models apart.
        columns.pop("elpd_loo", None)
    if not columns:
        return {}
    is_weak = (
        ~table["reliable"].to_numpy(bool) if "reliable" in table else np.zeros(len(table), bool)
    )
    doubts = {"log_evidence": is_weak, "probability": is_weak | is_weak.any()}
    figure, axes = blank((2 + 2.1 * len(columns), 1.3 + 0.4 * len(table)), len(columns))
    for ax, (key, values) in zip(axes, columns.items(), strict=True):
        error = _CRITERIA[key].error
        reach = 2 * table[error].to_numpy(float) if error in table else None
        _panel(ax, _CRITERIA[key], values, reach, doubts.get(key, np.zeros_like(is_weak)))
    axes[0].set_yticks(np.arange(len(table)), as_titles(table.index))
    axes[0].set_ylim(len(table) - 0.5, -0.5)
    return {"comparison": figure}


def _panel(
    ax: Any,
    criterion: _Criterion,
    values: np.ndarray,
    reach: np.ndarray | None,
    is_weak: np.ndarray,
) -> None:
    rows, is_known = np.arange(len(values)), np.isfinite(values)
    best = (np.max if criterion.more_is_better else np.min)(values[is_known])
    is_best = (values == best) & is_known.all() & ~is_weak.any()
    edges = np.where(is_weak, "C3", np.where(is_best, "C0", "0.55"))
    faces = np.where(is_weak, "white", edges)
    hints = []
    if criterion.is_share:
        ax.barh(rows, np.nan_to_num(values), height=0.5, color=faces, edgecolor=edges)
        ax.set_xlim(0, 1)
    else:
        if reach is not None:
            ax.hlines(rows, values - reach, values + reach, colors=edges)
        ax.scatter(values, rows, c=faces, edgecolors=edges, zorder=3)
        hints.append("± 2 se; higher is better" if criterion.more_is_better else "lower is better")
        ax.locator_params(axis="x", nbins=3)
        ax.ticklabel_format(axis="x", useOffset=False)
        ax.margins(x=0.1)
    for row in rows[~is_known]:
        ax.text(0.5, row, "n/a", transform=ax.get_yaxis_transform(), ha="center", va="center")
    ax.set_xlabel("\n".join(hints + ["hollow: NOT reliable"] * bool(is_weak.any())))
    ax.set_title(criterion.title, fontsize="medium")
