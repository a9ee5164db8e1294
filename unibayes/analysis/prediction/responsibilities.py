"""Which component each row came from."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from unibayes import dist, graph, results
from unibayes import math as m
from unibayes.algorithms.modes.label_switching import Symmetry
from unibayes.analysis.prediction.history import stored
from unibayes.analysis.prediction.matching import Matching
from unibayes.analysis.prediction.new_rows import NewRows
from unibayes.analysis.prediction.recall import recall
from unibayes.analysis.prediction.row_independence import require_independent
from unibayes.density import Settings, unused_name
from unibayes.errors import InferenceError, ModelError, UnsupportedError, suggest
from unibayes.graph import Expr
from unibayes.language import Latent, Model, Outcome, require_model
from unibayes.language.model import default_dim
from unibayes.passes.conjugacy.discrete import Discrete
from unibayes.passes.conjugacy.elements import filled, fixed, used_by
from unibayes.passes.conjugacy.mixtures import mixture_table
from unibayes.passes.marginalize import marginalize
from unibayes.results import Fit

_ELEMENTS_PER_CHUNK = 2**21
_MOST_SWITCHED = 0.05


def responsibilities(model: Model, fit: Fit, name: str | None = None) -> Any:
    """Each row's probability of each component, averaged over the fit's draws, as a DataArray.

    Exchangeable components that swap labels between draws are put in one order first.

    Args:
        model: the model that was fitted, or a call of its function with new rows.
        fit: from any method and back end. It may be of the model with its labels summed out.
        name: a `Mixture` outcome or a discrete latent; needed only if there are several.

    >>> @ub.model
    ... def clusters(y):
    ...     parts = dist.Normal(ub.latent("gap", dist.Normal(4, 0.1)) * np.array([-1, 1]), 1)
    ...     ub.observe("y", dist.Mixture([0.5, 0.5], parts), y)
    >>> model = clusters([-4, 0, 4])
    >>> ub.responsibilities(model, ub.infer(model, "map")).values[:, 1].round(2)
    array([0. , 0.5, 1. ])
    """
    posterior = results.group(fit, "posterior")
    recalled = recall(require_model(model, to_predict=True), fit)
    model, rows = recalled.model, NewRows(recalled)
    require_independent(rows, with_values=True)
    site = _site(model, name)
    if isinstance(site, Latent):
        absent = [x.name for x in model.latents if x.is_discrete and x.name not in posterior]
        chances, labels = _of_latent(marginalize(model, set(absent) - {site.name}), site)
    else:
        chances = _of_mixture(site)
        labels = np.arange(chances.shape[-1])
    settings = _settings(rows, used_by([chances], model.latents))

    by_chain, switched = _averages(settings, chances, posterior.sizes["chain"])
    if switched > _MOST_SWITCHED and (in_order := _in_one_order(rows)):
        ordered = Settings(model, {**settings.values, **in_order}, settings.count)
        if np.allclose(_without_labels(settings, chances), _without_labels(ordered, chances)):
            by_chain, _ = _averages(ordered, chances, len(by_chain))
    if any(_is_relabelled(by_chain[0], other) for other in by_chain[1:]):
        raise InferenceError(
            f"The components of {site.name!r} swap labels between chains, so an average would mix "
            "them up. Give `ordered=True` to a latent that tells them apart, and fit again."
        )
    dim = _component_dim(model, site, len(labels))
    dims = (*site.dims[: len(site.batch_shape)], dim)
    mean = by_chain.mean(0).reshape(*site.batch_shape, len(labels))
    array = results.dataset(model, [(site.name, dims, mean)])[site.name]
    return array if dim in model.coords else array.assign_coords({dim: labels})


def _site(model: Model, name: str | None) -> Latent | Outcome:
    sites: dict[str, Latent | Outcome] = {x.name: x for x in model.latents if x.is_discrete}
    sites |= {x.name: x for x in model.outcomes if isinstance(x.distribution, dist.Mixture)}
    if not sites:
        raise ModelError(f"{model.name!r} has neither a Mixture outcome nor a discrete latent.")
    if name is None and len(sites) > 1:
        raise ModelError(f"Say which of {list(sites)} is meant, with `name`.")
    if name is not None and name not in sites:
        raise ModelError(
            f"{name!r} is not a Mixture outcome or a discrete latent. {suggest(name, sites)}"
        )
    return sites[name or next(iter(sites))]


def _settings(rows: NewRows, needed: list[Latent]) -> Settings:
    """The draws of the latents that are `needed`, matched by label as for a prediction."""
    model, fit = rows.model, rows.recalled.fit
    posterior = results.group(fit, "posterior")
    for latent in needed:
        if latent.name not in posterior and latent.name not in stored(fit, "constant_data"):
            raise ModelError(
                f"The fit has no draws of {latent.name!r}, so it may be a fit of another model. "
                "If that latent was integrated out, add it with ub.recover."
            )
    values = {}
    for name, draws in Matching(rows, needed).draws.items():
        if draws is None or np.isnan(draws[0]).any():
            raise ModelError(
                f"These rows need elements of {name!r} that the fit lacks. Fit them too."
            )
        values[name] = draws
    return Settings(model, values, posterior.sizes["chain"] * posterior.sizes["draw"])


def _of_mixture(outcome: Outcome) -> Expr:
    """Rows by components. A missing row has the weights themselves."""
    weights = outcome.distribution.weights  # type: ignore[attr-defined]
    prior = filled(weights, outcome.batch_shape + weights.shape[-1:]).reshape(-1, weights.shape[-1])
    if outcome.value is None or np.isnan(outcome.value).all():
        return prior
    table, rows = mixture_table(outcome)
    if np.array_equal(rows, np.arange(len(prior))):
        return m.softmax(table, -1)
    sources = np.arange(len(prior))
    sources[rows] = len(prior) + np.arange(len(rows))
    return graph.concatenate([prior, m.softmax(table, -1)], 0)[sources]


def _of_latent(model: Model, latent: Latent) -> tuple[Expr, np.ndarray]:
    """Elements by values, from the full conditional, which is less noisy than counting draws."""
    try:
        step = Discrete(model, latent)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"{latent.name!r} has no responsibilities, since {error}. Count its draws instead."
        ) from None
    chances, values = m.softmax(step.table, 0).T, np.unique(step._options)
    if len(chances) != latent.value.size:  # Its options are combinations of all its elements.
        has_value = step._options.reshape(len(step._options), -1, 1) == values
        chances = chances @ fixed(has_value.reshape(len(has_value), -1).astype(float))
    return chances.reshape(-1, len(values)), values.astype(np.int64)


def _averages(settings: Settings, chances: Expr, chains: int) -> tuple[np.ndarray, float]:
    """Each chain's mean, and the share of draws whose labels are not those of the first."""
    totals, length = np.zeros((chains, *chances.shape)), settings.count // chains
    first, switched = None, 0
    for i, draw in enumerate(draw for chunk in _chunks(settings, chances) for draw in chunk):
        first = draw if first is None else first
        totals[i // length] += draw
        switched += _is_relabelled(first, draw)
    return totals / length, switched / settings.count


def _in_one_order(rows: NewRows) -> dict[str, np.ndarray]:
    """The draws with exchangeable components sorted, if the model has any."""
    model = rows.model
    if all(x.value is None or np.isnan(x.value).all() for x in model.outcomes):
        return {}  # Without data, components that the fit told apart may look exchangeable.
    with suppress(ModelError, UnsupportedError):
        summed = marginalize(model, [x.name for x in model.latents if x.is_discrete])
        if values := _settings(rows, list(summed.latents)).values:
            symmetry = Symmetry(summed, {name: x[None] for name, x in values.items()}, fold=False)
            symmetry.fold_all()
            return {name: x[0] for name, x in symmetry.draws.items()}
    return {}


def _without_labels(settings: Settings, chances: Expr) -> np.ndarray:
    """What a trade of labels leaves unchanged, and a symmetry of the data does not."""
    return np.sum([np.sort(chunk).sum(0) for chunk in _chunks(settings, chances)], 0)


def _chunks(settings: Settings, chances: Expr) -> Iterator[np.ndarray]:
    step = max(1, _ELEMENTS_PER_CHUNK // max(chances.size, 1))
    for start in range(0, settings.count, step):
        values = {name: value[start : start + step] for name, value in settings.values.items()}
        yield Settings(settings.model, values, min(step, settings.count - start)).evaluate(chances)


def _is_relabelled(first: np.ndarray, draw: np.ndarray) -> bool:
    """Whether another order of the draw's columns is far nearer to those of the first."""
    from scipy.optimize import linear_sum_assignment

    if len(first) <= first.shape[1] or not np.isfinite(overlap := first.T @ draw).all():
        return False
    best = overlap[linear_sum_assignment(overlap, maximize=True)].sum()
    most = ((first**2).sum() + (draw**2).sum()) / 2
    return bool(most - best < (most - np.trace(overlap)) / 4 - 1e-9)


def _component_dim(model: Model, site: Latent | Outcome, count: int) -> str:
    """The dimension of the weights, if they are a latent's and it is named."""
    law = site.prior if isinstance(site, Latent) else site.distribution
    weights = law.parameters.get("weights", law.parameters.get("p"))
    for latent in model.latents:
        if latent.value is weights and latent.shape[-1:] == (count,):
            dim = latent.dims[-1]
            if dim != default_dim(latent.name, len(latent.dims) - 1) and dim not in site.dims:
                return dim
    return unused_name(model, "component")
