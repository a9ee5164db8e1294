"""The plot of a Bayes factor against the width of a prior."""

import math

import numpy as np

from unibayes.analysis.report.canvas import as_titles, blank
from unibayes.analysis.sensitivity.bayes_factor_curve import BayesFactorCurve
from unibayes.results.arviz_api import Figure

_SLIGHT = math.log10(3)  # Under a factor of 3, Jeffreys found the evidence barely worth a mention.


def prior_width_figures(curve: BayesFactorCurve) -> dict[str, Figure]:
    """It is drawn in powers of ten, since a Bayes factor can overflow."""
    from matplotlib import ticker

    widths, is_sound = curve.table.index.to_numpy(), curve.table["reliable"].to_numpy(bool)
    powers, se = (curve.table[key].to_numpy(float) / math.log(10) for key in ("log_value", "se"))
    figure, (ax,) = blank((7, 4))
    ax.axhspan(-_SLIGHT, _SLIGHT, color="0.93", linewidth=0)
    ax.axhline(0, color="0.55", linewidth=0.8)
    ax.errorbar(widths, powers, 2 * np.nan_to_num(se), color="C0")
    edges = np.where(is_sound, "C0", "C3")
    ax.scatter(widths, powers, c=np.where(is_sound, edges, "white"), edgecolors=edges, zorder=3)
    ax.set_xscale("log")
    ax.margins(y=0.15)
    for axis, text in ((ax.xaxis, "{:g}".format), (ax.yaxis, _power_of_ten)):
        axis.set_major_formatter(lambda value, _, text=text: text(value))
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    ax.yaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    first, second = as_titles(curve.names)
    ax.text(0.01, 0.99, f"favours {first}", transform=ax.transAxes, va="top", color="0.35")
    ax.text(0.01, 0.01, f"favours {second}", transform=ax.transAxes, va="bottom", color="0.35")
    hints = ["grey: under a factor of 3", *["hollow: NOT reliable"] * (not is_sound.all())]
    ax.set_xlabel(f"The {curve.axis}\n{'; '.join(hints)}".replace("$", r"\$"))
    ax.set_ylabel("Bayes factor, ± 2 se")
    return {"prior_width": figure}


def _power_of_ten(power: float) -> str:
    return f"{10**power:.4g}" if abs(power) < 4 else f"$10^{{{power:g}}}$"
