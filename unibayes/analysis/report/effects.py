"""The plot of a predictor's effect: its curve, with an interval, over the data."""

from typing import Any

import numpy as np

from unibayes.analysis.effects.effects import Effects
from unibayes.analysis.report.canvas import as_titles, blank, counted
from unibayes.results.arviz_api import Figure

_MOST_GROUPS, _MOST_PANELS, _MOST_POINTS = 10, 5, 2000


def effect_figures(effects: Effects) -> dict[str, Figure]:
    """A colour for each group; or, for an outcome of categories, a panel for each group."""
    averages, curve = effects.averages, effects.curve
    keys = [key if isinstance(key, tuple) else (key,) for key in curve.index]
    depth = len(averages.by)
    has_categories = curve.index.nlevels > depth + 1
    groups = list(averages.groups)[: _MOST_PANELS if has_categories else _MOST_GROUPS]
    panels = len(groups) if has_categories else 1
    figure, axes = blank((3.5 + 3.5 * panels, 4.2), panels)
    for g, group in enumerate(groups):
        ax = axes[g if has_categories else 0]
        lines = list(dict.fromkeys(key[:-1] for key in keys if key[:depth] == group))
        for j, line in enumerate(lines):
            colour, count = (j, len(lines)) if has_categories else (g, len(groups))
            shift = 0.5 * (colour - (count - 1) / 2) / count
            part = curve[[key[:-1] == line for key in keys]]
            label = _text(line[depth:] if has_categories else line)
            _draw_line(ax, effects, part, f"C{colour}", shift, label)
            if not has_categories:
                _draw_data(ax, effects, averages.groups[group], f"C{colour}", shift)
        ax.set_xlabel(_text([effects.of]))
        if has_categories and depth:
            ax.set_title(f"{_text(averages.by)}: {_text(group)}", fontsize="medium")
    axes[0].set_ylabel("Probability" if has_categories else _text([effects.outcome]))
    if has_categories or depth:
        title = _text([effects.outcome] if has_categories else averages.by)
        figure.legend(*axes[0].get_legend_handles_labels(), title=title, loc="outside right upper")
    return {"effects": counted(figure, len(groups), len(averages.groups), "groups")}


def _text(labels: Any) -> str:
    return ", ".join(as_titles(labels))


def _draw_line(ax: Any, effects: Effects, part: Any, colour: str, shift: float, label: str) -> None:
    x, mean = part.index.get_level_values(-1), part.iloc[:, 0]
    low, high = (part.iloc[:, -2], part.iloc[:, -1]) if part.shape[1] > 1 else (mean, mean)
    if effects.averages.levels is None:
        ax.fill_between(x, low, high, color=colour, alpha=0.25, linewidth=0)
        ax.plot(x, mean, color=colour, label=label)
        return
    places = np.arange(len(x))
    ax.vlines(places + shift, low, high, color=colour, linewidth=2)
    ax.plot(places + shift, mean, "o", color=colour, markeredgecolor="white", label=label)
    ax.set_xticks(places, as_titles(x), rotation=90 * (len(x) > 8))
    ax.set_xlim(-0.5, len(x) - 0.5)


def _draw_data(ax: Any, effects: Effects, rows: np.ndarray, colour: str, shift: float) -> None:
    """The observed rows. A triangle marks the lower bound of one that is censored."""
    averages, rng = effects.averages, np.random.default_rng(0)
    outcome = averages.scenarios.outcome
    if outcome.value is None:
        return
    rows = rng.permutation(rows[averages.weights[rows] > 0])[:_MOST_POINTS]
    x, y = averages.x[rows], outcome.value[rows]
    if averages.levels is not None:
        places = {level: i for i, level in enumerate(averages.levels.tolist())}
        x = np.array([places.get(level, np.nan) for level in x]) + shift
        x += rng.uniform(-0.05, 0.05, len(rows))
    is_censored = np.zeros(len(rows), bool) if outcome.upper is None else y < outcome.upper[rows]
    style = {"s": 12, "color": colour, "alpha": min(0.5, 8 / len(rows) ** 0.5), "linewidths": 0}
    for is_shown, marker in ((~is_censored, "o"), (is_censored, "^")):
        ax.scatter(np.asarray(x)[is_shown], y[is_shown], marker=marker, zorder=1, **style)
