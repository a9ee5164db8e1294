"""The report: one HTML file, with its styles and images inside it and no script."""

import base64
import importlib.resources
import io
import numbers
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unibayes import results
from unibayes.analysis.checks.crosscheck import CrossCheck
from unibayes.analysis.report.comparison import comparison_figures, require_comparison
from unibayes.analysis.report.figures import fit_figures, overlay_figures
from unibayes.analysis.report.prior_width import prior_width_figures
from unibayes.analysis.sensitivity.bayes_factor_curve import BayesFactorCurve
from unibayes.analysis.sensitivity.power_scaling import THRESHOLD, sensitivity_of
from unibayes.errors import ModelError, UnsupportedError
from unibayes.language import Model, require_model
from unibayes.results import Elements, Fit, Verdict
from unibayes.results.arviz_api import Figure
from unibayes.results.diagnosis import LEAST_ESS, MOST_R_HAT, diagnose
from unibayes.results.summary import has_chains, worst_first
from unibayes.results.summary import table as summary_table

_MOST_ROWS, _MOST_DIFFERENCES = 200, 10
_DOTS_PER_INCH, _PIXELS_PER_INCH = 130, 84
_KINDS = {
    "independent": "These are independent draws, so there are no chains to judge.",
    "weighted": "These draws were resampled by their weights, so there are no chains to judge.",
    "approximate": "These draws come from an approximation, whose intervals may be too narrow.",
    "point": "This is a point estimate, not a posterior distribution.",
}
_CAPTIONS = {
    "trace": "Each chain's density and path. The chains should overlap, and show no trend.",
    "rank": "The ranks of each chain among all draws. The chains should look alike.",
    "densities": "Marginal densities.",
    "forest": "The 50% and 90% highest-density intervals.",
    "energy": "The energy and its change at each step. The two should be about as wide.",
    "pairs": "Joint draws, with any divergences marked.",
    "estimates": "The point estimates.",
    "predictive": "Replicated data sets, and the observed one, which should look like them.",
    "bars": "How often each value occurs, beside the range that replicated data sets give.",
    "survival": "The Kaplan-Meier curve of the data, over those of replicated data sets.",
    "comparison": "Where a criterion applies to every model, its best is in colour.",
    "prior_width": "A conclusion that holds at every reasonable width is safe from the prior.",
}
_FORMATS = {
    **dict.fromkeys(("ess_bulk", "ess_tail"), ".0f"),
    **dict.fromkeys(("bic", "elpd_loo", "elpd_se", "elpd_diff", "diff_se", "stacking", "z"), ".2f"),
    **dict.fromkeys(("r_hat", "log_evidence", "prior", "likelihood"), ".3f"),
}


class Cell(NamedTuple):
    text: str
    style: str = ""


class Table(NamedTuple):
    headings: list[Cell]
    rows: list[tuple[str, list[Cell]]]


class Image(NamedTuple):
    name: str
    caption: str
    png: str
    width: int


def report(
    fit: Fit,
    path: str | os.PathLike[str],
    *,
    model: Model | None = None,
    comparison: Any = None,
    crosscheck: CrossCheck | None = None,
    evidence: Verdict | None = None,
    bic: Verdict | None = None,
    prior_width: BayesFactorCurve | None = None,
) -> Path:
    """Write a fit's diagnosis, summary, prior sensitivity and plots to one offline HTML file.

    Args:
        fit: a result with a posterior, from any method.
        path: the file to write; missing folders are made. It is returned.
        model: the fitted model, to be printed. A model that the fit is not of is refused.
        comparison: the table from `ub.compare`.
        crosscheck: the result of `ub.crosscheck`.
        evidence: the result of `ub.evidence`.
        bic: the result of `ub.bic`.
        prior_width: the result of `ub.bayes_factor_curve`.

    >>> model = ub.model(lambda: ub.latent("x", dist.Normal(0, 1)))()
    >>> ub.report(ub.infer(model, "map"), "report.html", model=model).name
    'report.html'
    """
    import jinja2

    attrs = results.attributes(fit)
    model = None if model is None else require_model(model)
    _check(fit, path, model, comparison)
    _require("crosscheck", crosscheck, CrossCheck, "crosscheck")
    _require("evidence", evidence, Verdict, "evidence")
    _require("bic", bic, Verdict, "bic")
    _require("prior_width", prior_width, BayesFactorCurve, "bayes_factor_curve")
    elements = results.elements(fit)
    shown = elements.select(sorted(worst_first(fit, elements)[:_MOST_ROWS]))
    estimates = summary_table(fit, shown, prob=0.9)
    if not has_chains(fit):
        estimates = estimates.drop(columns=["ess_bulk", "ess_tail", "r_hat"], errors="ignore")
    source = importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8")
    template = jinja2.Template(
        source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    page = template.render(
        title=model.name if model else attrs.get("model", "A fit"),
        facts=_facts(fit, attrs),
        caveat=_KINDS.get(attrs.get("kind", "")),
        notes=results.json_attribute(fit, "notes", []),
        model=model,
        diagnosis=diagnose(fit),
        summary=_table(estimates),
        total=len(elements.labels),
        images=_images(fit_figures(fit)),
        sensitivity=_sensitivity(fit, shown),
        prior_width=_images(prior_width_figures(prior_width)) if prior_width else [],
        criteria=[x for x in (evidence, bic) if x is not None],
        comparison=None if comparison is None else _comparison(comparison),
        crosscheck=crosscheck,
        differences=crosscheck and _largest_differences(crosscheck),
        crosscheck_images=_images(overlay_figures(crosscheck)) if crosscheck else [],
        version=results.version("unibayes"),
    )
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, "utf-8")
    return path


def _check(fit: Fit, path: Any, model: Any, comparison: Any) -> None:
    if not isinstance(path, str | os.PathLike) or Path(path).is_dir():
        raise ModelError(f"`path` must name a file to write, such as 'report.html', not {path!r}.")
    if model is not None:
        results.require_fit_of(model, fit)
    if comparison is not None:
        require_comparison(comparison)


def _require(keyword: str, given: Any, kind: type, call: str) -> None:
    if given is not None and not isinstance(given, kind):
        raise ModelError(f"`{keyword}` takes what ub.{call} gives, not {type(given).__name__!r}.")


def _sensitivity(fit: Fit, shown: Elements) -> dict[str, Any] | None:
    try:
        found = sensitivity_of(fit, shown)
    except UnsupportedError:
        return None
    worst = found.table.sort_values("prior", ascending=False).head(_MOST_DIFFERENCES)
    return {"verdict": found, "table": _table(worst)}


def _facts(fit: Fit, attrs: dict[str, Any]) -> dict[str, Any]:
    sizes = results.group(fit, "posterior").sizes
    facts = {"Method": attrs.get("method"), "Back end": attrs.get("backend")}
    if attrs.get("kind") != "point":
        facts["Draws"] = f"{sizes.get('chain', 1)} × {sizes.get('draw', 1):,}"
    facts["Seed"] = attrs.get("seed")
    if "sampling_time" in attrs:
        facts["Time"] = f"{attrs['sampling_time']:.2f} s"
    settings = results.json_attribute(fit, "settings", {})
    shown = [f"{key}={value}" for key, value in settings.items() if value is not None]
    facts["Settings"] = ", ".join(shown) or None
    return {key: value for key, value in facts.items() if value is not None}


def _comparison(table: Any) -> dict[str, Any]:
    """The numbers as a table, and the notes apart, which also say what is not reliable."""
    notes = table["notes"].dropna().items() if "notes" in table else ()
    return {
        "table": _table(table.drop(columns=["notes", "reliable"], errors="ignore")),
        "notes": [(name, note) for name, note in notes if note],
        "images": _images(comparison_figures(table)),
    }


def _largest_differences(check: CrossCheck) -> Table:
    worst = check.table.sort_values("z", key=np.abs, ascending=False).head(_MOST_DIFFERENCES)
    return _table(worst.set_index("variable")[["statistic", "against", "a", "b", "z"]])


def _table(frame: Any) -> Table:
    styles = ["" if frame[key].dtype.kind in "fiu" else "text" for key in frame.columns]
    return Table(
        [Cell(str(key), style) for key, style in zip(frame.columns, styles, strict=True)],
        [(str(label), list(map(_cell, frame.columns, row))) for label, *row in frame.itertuples()],
    )


def _cell(column: str, value: Any) -> Cell:
    if not isinstance(value, numbers.Real):
        return Cell(str(value), "text")
    if np.isnan(number := float(value)):
        return Cell("–")
    is_poor = number > MOST_R_HAT if column == "r_hat" else False
    is_poor |= column in ("ess_bulk", "ess_tail") and number < LEAST_ESS
    is_poor |= column == "prior" and number >= THRESHOLD
    usual = ".1f" if 1e3 <= abs(number) < 1e9 else "#.4g"
    return Cell(format(number, _FORMATS.get(column, usual)), "poor" * is_poor)


def _images(figures: dict[str, Figure]) -> list[Image]:
    images = []
    for name, figure in figures.items():
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=_DOTS_PER_INCH, facecolor="white")
        png = base64.b64encode(buffer.getvalue()).decode("ascii")
        width = round(figure.get_figwidth() * _PIXELS_PER_INCH)
        images.append(Image(name, _CAPTIONS[name], png, width))
    return images
