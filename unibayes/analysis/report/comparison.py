"""The plot of a comparison of models."""

from typing import Any

import numpy as np

from unibayes.analysis.report.canvas import as_titles, blank
from unibayes.errors import ModelError
from unibayes.results.arviz_api import Figure

# Each criterion's title, the column of its standard error, and whether more is better.
_CRITERIA = {
    "log_evidence": ("Log evidence", "se", True),
    "probability": ("Posterior probability", None, True),
    "bic": ("BIC", None, False),
    "elpd_loo": ("PSIS-LOO elpd", "elpd_se", True),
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
    if not columns:
        return {}
    rows = np.arange(len(table))
    figure, axes = blank((2 + 2.3 * len(columns), 1.3 + 0.4 * len(rows)), len(columns))
    for ax, (key, values) in zip(axes, columns.items(), strict=True):
        title, error, more_is_better = _CRITERIA[key]
        is_known = np.isfinite(values)
        best = (np.max if more_is_better else np.min)(values[is_known])
        colours = np.where((values == best) & is_known.all(), "C0", "0.55")
        if key == "probability":
            ax.barh(rows[is_known], values[is_known], height=0.5, color=colours[is_known])
            ax.set_xlim(0, 1)
        else:
            if error in table:
                reach = 2 * table[error].to_numpy(float)
                ax.hlines(rows, values - reach, values + reach, colors=colours)
            ax.scatter(values, rows, c=colours, zorder=3)
            ax.set_xlabel("± 2 se; higher is better" if more_is_better else "lower is better")
            ax.locator_params(axis="x", nbins=3)
            ax.ticklabel_format(axis="x", useOffset=False)
            ax.margins(x=0.1)
        for row in rows[~is_known]:
            ax.text(0.5, row, "n/a", transform=ax.get_yaxis_transform(), ha="center", va="center")
        ax.set_title(title, fontsize="medium")
    axes[0].set_yticks(rows, as_titles(table.index))
    axes[0].set_ylim(len(rows) - 0.5, -0.5)
    return {"comparison": figure}
