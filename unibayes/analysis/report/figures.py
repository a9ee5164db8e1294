"""The standard plots, drawn by ArviZ from a selection of elements that keeps them readable."""

from typing import Any

import numpy as np

from unibayes import results
from unibayes.analysis.checks.crosscheck import CrossCheck
from unibayes.analysis.effects.effects import Effects
from unibayes.analysis.report.canvas import as_titles, blank, by_arviz, counted, grid_size
from unibayes.analysis.report.comparison import comparison_figures, is_table
from unibayes.analysis.report.effects import effect_figures
from unibayes.analysis.report.predictive import predictive_figures
from unibayes.analysis.report.prior_width import prior_width_figures
from unibayes.analysis.sensitivity.bayes_factor_curve import BayesFactorCurve
from unibayes.errors import ModelError
from unibayes.numerics.convergence import FEWEST_DRAWS
from unibayes.results import Elements, Fit, arviz_api
from unibayes.results.arviz_api import Figure
from unibayes.results.summary import by_interest, has_chains, standard_errors, worst_first
from unibayes.results.writing import SAMPLE_DIMS

_MOST_TRACES, _MOST_PANELS, _MOST_PAIRS, _MOST_ROWS = 8, 9, 5, 40


def plots(fit: Fit | CrossCheck | Effects | Any) -> dict[str, Figure]:
    """Matplotlib figures by name, for a fit, a prior, a prediction, or what an analysis gave.

    MCMC gives "trace", "rank", "forest", "energy" and "pairs"; other draws give "densities",
    "forest" and "pairs"; a point estimate gives "estimates". A sample of the prior is drawn
    as other draws are. Replicated data add "predictive", with "bars" for counts and categories
    and "survival" for censored times; an outcome whose last steps are missing adds "forecast".
    A cross-check overlays its back ends in "densities" and "forest", and the table of `compare`
    gives "comparison". What `effects` returns gives "effects", a curve over the data, and a
    `bayes_factor_curve` gives "prior_width".

    A plot that does not apply is left out. With many unknowns, each plot shows some of every
    variable, those that mixed worst first. The figures are not left open in pyplot.

    >>> model = ub.model(lambda: ub.latent("x", dist.Normal(0, 1)))()
    >>> list(ub.plots(ub.infer(model, "map")))
    ['estimates']
    """
    if isinstance(fit, CrossCheck):
        figures = overlay_figures(fit)
    elif isinstance(fit, BayesFactorCurve):
        figures = prior_width_figures(fit)
    elif isinstance(fit, Effects):
        figures = effect_figures(fit)
    else:
        figures = comparison_figures(fit) if is_table(fit) else fit_figures(fit)
    if not figures:
        raise ModelError(
            "There is nothing to plot: it takes finite posterior draws that vary, replicates of "
            "observed outcomes, or a comparison with some number in it."
        )
    return figures


def fit_figures(fit: Fit) -> dict[str, Figure]:
    checks = predictive_figures(fit)
    if results.has_group(fit, "prior") and not results.has_group(fit, "posterior"):
        fit = arviz_api.from_groups({"posterior": results.group(fit, "prior")})
    if not results.has_group(fit, "posterior") or not (elements := _plottable(fit)).labels:
        return checks
    draw = _of_point if elements.draws[0].size == 1 else _of_draws
    return draw(fit, elements) | checks


def _of_draws(fit: Fit, elements: Elements) -> dict[str, Figure]:
    stats = results.statistics(fit) if has_chains(fit) else {}
    order = worst_first(fit, elements)
    count, chains, draws = elements.draws.shape
    is_long = draws >= FEWEST_DRAWS
    figures = {}

    def draw(kind: str, most: int, width: float, height: float) -> None:
        shown = _as_fit(elements.select(sorted(order[:most])), stats)
        figure = by_arviz(kind, shown, (width, height))
        figures[kind] = figure if kind == "energy" else counted(figure, most, count)

    if is_long and not has_chains(fit):
        draw("densities", _MOST_PANELS, *grid_size(min(count, _MOST_PANELS)))
    if is_long and has_chains(fit):
        draw("trace", _MOST_TRACES, 11, 0.6 + 1.5 * min(count, _MOST_TRACES))
    if is_long and has_chains(fit) and chains > 1:
        draw("rank", _MOST_PANELS, *grid_size(min(count, _MOST_PANELS)))
    draw("forest", _MOST_ROWS, 8, 1.5 + 0.25 * min(count, _MOST_ROWS))
    if is_long and "energy" in stats:
        draw("energy", 1, 10, 4)
    if is_long and count > 1:
        draw("pairs", _MOST_PAIRS, *[2 + 1.8 * min(count, _MOST_PAIRS)] * 2)
    return figures


def _of_point(fit: Fit, everything: Elements) -> dict[str, Figure]:
    elements = everything.select(sorted(worst_first(fit, everything)[:_MOST_ROWS]))
    values, reach = elements.draws.ravel(), 2 * standard_errors(fit, elements)
    rows = np.arange(len(values))
    figure, (ax,) = blank((8, 1.2 + 0.28 * len(rows)))
    ax.errorbar(values, rows, xerr=np.where(np.isfinite(reach), reach, np.nan), fmt="o")
    ax.set_yticks(rows, as_titles(elements.labels))
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.set_xlabel("Point estimate" + " ± 2 se, where known" * bool(np.isfinite(reach).any()))
    return {"estimates": counted(figure, len(rows), len(everything.labels))}


def overlay_figures(check: CrossCheck) -> dict[str, Figure]:
    everything = {name: _plottable(fit) for name, fit in check.fits.items()}
    first = next(iter(everything.values()))
    first = first.select(
        [all(label in c.labels for c in everything.values()) for label in first.labels]
    )
    if not first.labels or any(c.draws.shape[2] < FEWEST_DRAWS for c in everything.values()):
        return {}
    worst = check.table.z.abs().groupby(check.table.variable).max()
    order = by_interest(first, -worst.reindex(first.labels).fillna(0).to_numpy(float))

    def draw(kind: str, most: int, size: tuple[float, float]) -> Figure:
        labels = [first.labels[i] for i in sorted(order[:most])]
        fits = {
            name: _as_fit(elements.select([elements.labels.index(label) for label in labels]), {})
            for name, elements in everything.items()
        }
        return counted(by_arviz(kind, fits, size), len(labels), len(order))

    rows = min(len(order), _MOST_ROWS // 2)
    return {
        "densities": draw("densities", _MOST_PANELS, grid_size(min(len(order), _MOST_PANELS))),
        "forest": draw("forest", rows, (8, 1.5 + rows * (0.15 + 0.12 * len(everything)))),
    }


def _plottable(fit: Fit) -> Elements:
    elements = results.elements(fit)
    elements = elements.select(np.isfinite(elements.draws).all((1, 2)))
    if elements.draws.shape[1:] == (1, 1):
        return elements
    return elements.select(elements.draws.min((1, 2)) < elements.draws.max((1, 2))).varying()


def _as_fit(elements: Elements, stats: dict[str, np.ndarray]) -> Fit:
    """A result in which each element is a variable of its own."""
    import xarray as xr

    chains, draws = elements.draws.shape[1:]
    coords = {"chain": np.arange(chains), "draw": np.arange(draws)}
    posterior = {
        name: (SAMPLE_DIMS, values)
        for name, values in zip(as_titles(elements.labels), elements.draws, strict=True)
    }
    wanted = {"diverging": np.zeros((chains, draws), dtype=bool)} | stats
    sample_stats = {
        name: (SAMPLE_DIMS, wanted[name]) for name in ("diverging", "energy") if name in wanted
    }
    return arviz_api.from_groups(
        {
            "posterior": xr.Dataset(posterior, coords),
            "sample_stats": xr.Dataset(sample_stats, coords),
        }
    )
