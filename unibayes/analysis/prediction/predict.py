"""The posterior predictive: p(new | data) = ∫ p(new | θ, data) p(θ | data) dθ, draw by draw."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from unibayes import results
from unibayes.analysis.prediction import categories
from unibayes.analysis.prediction.chunks import Chunks
from unibayes.analysis.prediction.conditionals import draw_latent, draw_outcome, mean_of_outcome
from unibayes.analysis.prediction.matching import Matching, require_drawable
from unibayes.analysis.prediction.mediators import with_mediators_drawn
from unibayes.analysis.prediction.new_rows import NewRows
from unibayes.analysis.prediction.recall import Recalled, recall
from unibayes.analysis.prediction.row_independence import require_independent
from unibayes.density import Settings
from unibayes.engine import Context, available_cores, resolve_seed
from unibayes.errors import ModelError, suggest
from unibayes.inference.recover import as_whole
from unibayes.language import Latent, Model, Outcome, require_model
from unibayes.language.model import count_elements
from unibayes.limits import require_memory
from unibayes.results import Fit
from unibayes.results.arviz_api import Dataset
from unibayes.results.writing import SAMPLE_DIMS

_KINDS = ("draw", "mean", "probabilities", "log_density")
_INHERITED = ("kind", "ess")
"""What a fit records of its draws that holds for predictions from them too."""


def predict(
    model: Model,
    fit: Fit,
    *,
    kind: str = "draw",
    resample: str | Iterable[str] = (),
    seed: int | np.random.Generator | None = None,
) -> Fit:
    """Predict a model's outcomes at each draw of a fit, and return a new result.

    Its `posterior_predictive` holds the outcomes, the deterministics, and any latent of which
    something was drawn. Latents are matched by label, and an unseen label is drawn from its prior
    given the rest; the attribute `new_labels` lists those. A missing outcome is drawn given the
    observed ones. A row's prediction does not depend on the other new rows, or it is refused.

    Args:
        model: the fitted model, or a call of its function with new data.
        fit: a fit from any back end.
        kind: at each draw, "draw" gives a value of each outcome, "mean" gives its expected value,
            "probabilities" gives that of each category of a categorical or ordinal outcome,
            and "log_density" gives the log density of the values that the model holds.
        resample: latents to draw afresh from their prior, along with those that depend on them.
            It may also name an outcome whose rows are a new series, and no sequel to the fitted.
        seed: one seed gives the same draws, whatever the number of processors.

    >>> @ub.model
    ... def trial(arm, y=None):
    ...     codes = ub.index("arm", arm)
    ...     ub.observe("y", dist.Normal(ub.latent("a", dist.Flat(), dims="arm")[codes], 1), y)
    >>> fit = ub.infer(trial(["control", "treated"], [1, 9]), "mle")
    >>> new = ub.predict(trial(["treated"]), fit, kind="mean")
    >>> round(new.posterior_predictive["y"].item(), 3)
    9.0
    """
    if kind not in _KINDS:
        raise ModelError(f"There is no `kind` {kind!r}. {suggest(kind, _KINDS)}")
    model, fit = as_whole(require_model(model, to_predict=True), fit, seed)
    attrs, posterior = results.attributes(fit), results.group(fit, "posterior")
    lead = (posterior.sizes["chain"], posterior.sizes["draw"])
    recalled = recall(model, fit)
    names = _resampled(recalled.model, resample)
    if (mediators := recalled.model.mediators) and kind != "log_density":
        recalled = recall(with_mediators_drawn(recalled.model, fit, names), fit)
        drawn = {x.name for x in recalled.model.latents}.intersection(mediators.names)
        names += sorted(drawn.difference(names))
    model, outcomes = recalled.model, _outcomes_for(kind, recalled.model)
    _require_room(model, math.prod(lead), kind)
    rows = NewRows(recalled, names)
    rows.history.require_fitted_rows(names, lambda: rows.is_unchanged)
    require_independent(rows, with_values=kind == "log_density")
    matched = Matching(rows, model.latents)

    values: dict[str, np.ndarray] = {}
    settings, predicted = Settings(model, values, math.prod(lead)), {}
    chunks = Chunks(settings, Context(resolve_seed(seed), available_cores()))
    for latent in model.latents:
        fitted = matched.draws[latent.name]
        if fitted is None or np.isnan(fitted[0]).any():
            fitted = predicted[latent.name] = _completed(latent, fitted, chunks)
        values[latent.name] = fitted
    computed = settings.evaluate_all([site.value for site in model.deterministics])
    predicted |= {site.name: x for site, x in zip(model.deterministics, computed, strict=True)}
    if kind in ("draw", "mean"):
        predicted |= {x.name: _predicted(x, kind, chunks) for x in outcomes}

    group = results.sampled_group(model, _by_chain(predicted, lead))
    if kind == "log_density":
        group = group.merge(_log_densities(settings, lead))
    if kind == "probabilities":
        group = group.assign({x.name: _probabilities(x, recalled, chunks, lead) for x in outcomes})
    if not group.data_vars:
        raise ModelError(f"{model.name!r} has no outcome or deterministic to predict.")
    more = {key: attrs[key] for key in _INHERITED if key in attrs}
    more |= {"resample": names, "new_labels": matched.new_labels}
    group.attrs = results.provenance(
        model, chunks.context.seed, method="predict", prediction=kind, **more
    )
    group = group.assign_coords(chain=posterior["chain"].values, draw=posterior["draw"].values)
    return results.result(model, {"posterior_predictive": group})


def _outcomes_for(kind: str, model: Model) -> list[Outcome]:
    """The outcomes that have this kind of prediction."""
    if kind == "probabilities":
        suited = [x for x in model.outcomes if categories.count_categories(x.distribution)]
        if not suited:
            raise ModelError(
                f"{model.name!r} has no categorical, ordinal or Bernoulli outcome, so there are no "
                'probabilities to give. Use kind="draw" or "mean".'
            )
        return suited
    suited = [
        x for x in model.outcomes if kind != "mean" or not categories.has_no_mean(x.distribution)
    ]
    if model.outcomes and not suited:
        raise ModelError(
            f"The values of {model.outcomes[0].name!r} are codes of categories, which have no "
            'mean. Use kind="probabilities".'
        )
    return suited


def _require_room(model: Model, count: int, kind: str) -> None:
    elements = count_elements(*model.latents, *model.deterministics, *model.outcomes)
    for outcome in model.outcomes if kind == "probabilities" else ():
        elements += count_elements(outcome) * categories.count_categories(outcome.distribution)
    require_memory(
        count * elements,
        f"a prediction of {elements:,} numbers at {count:,} draws",
        "Predict some of the rows at a time, or thin the fit's draws.",
    )


def _resampled(model: Model, resample: str | Iterable[str]) -> list[str]:
    if not isinstance(resample, Iterable):
        raise ModelError(f"`resample` must be a list of names, not {resample!r}.")
    names = [resample] if isinstance(resample, str) else list(resample)
    known = [site.name for site in (*model.latents, *model.outcomes)]
    for name in names:
        if name not in known:
            raise ModelError(f"{model.name!r} has no {name!r} to resample. {suggest(name, known)}")
    return names


def _completed(latent: Latent, fitted: np.ndarray | None, chunks: Chunks) -> np.ndarray:
    def draw(part: slice, some: Settings, rng: np.random.Generator) -> np.ndarray:
        return draw_latent(latent, None if fitted is None else fitted[part], some, rng)

    require_drawable(latent, chunks.settings.model)
    return latent.prior._as_draws(chunks.values_of(latent, draw))


def _predicted(outcome: Outcome, kind: str, chunks: Chunks) -> np.ndarray:
    compute = draw_outcome if kind == "draw" else mean_of_outcome
    return chunks.values_of(outcome, lambda _, some, rng: compute(outcome, some, rng))


def _probabilities(
    outcome: Outcome, recalled: Recalled, chunks: Chunks, lead: tuple[int, int]
) -> Any:
    dim, labels = categories.category_axis(outcome, recalled.model, recalled.inputs)
    values = chunks.values_of(outcome, lambda _, some, rng: categories.probabilities(outcome, some))
    variable = (
        outcome.name,
        (*SAMPLE_DIMS, *outcome.dims, dim),
        values.reshape(lead + values.shape[1:]),
    )
    return results.dataset(recalled.model, [variable])[outcome.name].assign_coords({dim: labels})


def _by_chain(values: dict[str, np.ndarray], lead: tuple[int, int]) -> dict[str, np.ndarray]:
    return {name: draws.reshape(*lead, *draws.shape[1:]) for name, draws in values.items()}


def _log_densities(settings: Settings, lead: tuple[int, int]) -> Dataset:
    draws = _by_chain(dict(settings.values), lead)
    group = results.likelihood_group(settings.model, draws, as_forecasts=True)
    if not group.data_vars:
        raise ModelError(
            f"{settings.model.name!r} holds no value of an outcome, so there is no log density "
            "to give. Pass the new rows' outcomes to the model function."
        )
    # A model with no latent has one density for all the draws.
    return group if settings.values else group.isel(chain=[0] * lead[0], draw=[0] * lead[1])
