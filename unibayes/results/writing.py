"""Turn plain arrays into a result, so that every back end gives the same groups and names."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from unibayes.density import Settings, Term, terms, unused_name
from unibayes.language import Deterministic, Latent, Model, Outcome
from unibayes.limits import require_memory
from unibayes.passes.hold_out import for_leaving_out
from unibayes.passes.marginalize import for_leave_one_out, whole_model
from unibayes.results.annotations import annotations
from unibayes.results.arviz_api import Dataset, Fit, from_groups, laid_out, version
from unibayes.results.inputs import ATTRIBUTE, describe_inputs

FORMAT_VERSION = 1
SAMPLE_DIMS = ("chain", "draw")
Arrays = Mapping[str, np.ndarray]


def as_settings(model: Model, draws: Arrays) -> tuple[Settings, tuple[int, ...]]:
    """The latents' draws with chains joined, and the (chain, draw) shape that they had."""
    lead = next(iter(draws.values())).shape[:2] if draws else (1, 1)
    count = lead[0] * lead[1]
    flat = {x.name: draws[x.name].reshape(count, *x.shape) for x in model.latents}
    return Settings(model, flat, count), lead


def dataset(
    model: Model,
    variables: Iterable[tuple[str, tuple[str, ...], np.ndarray]],
    attrs: Mapping[str, Any] | None = None,
) -> Dataset:
    """A group from (name, dims, values), with the model's labels."""
    import xarray as xr

    data = {name: (dims, values) for name, dims, values in variables}
    sizes = {
        d: n for dims, values in data.values() for d, n in zip(dims, values.shape, strict=True)
    }
    coords = {d: model.coords[d] if d in model.coords else np.arange(n) for d, n in sizes.items()}
    return xr.Dataset(data, coords, dict(attrs or {}))


def sampled_group(model: Model, values: Arrays, attrs: Mapping[str, Any] | None = None) -> Dataset:
    """A group of some of the model's sites, given with (chain, draw) axes in front."""
    sites = (site for site in model.sites if site.name in values)
    return dataset(model, ((s.name, SAMPLE_DIMS + s.dims, values[s.name]) for s in sites), attrs)


def draws_group(model: Model, draws: Arrays, attrs: Mapping[str, Any]) -> Dataset:
    """The latents' draws and the deterministics that follow from them."""
    settings, lead = as_settings(model, draws)
    values = {x.name: _as_stored(x, draws[x.name]) for x in model.latents}
    computed = settings.evaluate_all([site.value for site in model.deterministics])
    for site, value in zip(model.deterministics, computed, strict=True):
        values[site.name] = value.reshape(lead + site.shape)
    group = sampled_group(model, values, attrs)
    # What a diagnosis needs, to tell an element that cannot move from a chain that does not.
    for site in model.deterministics:
        group.variables[site.name].attrs["role"] = "deterministic"
    for latent in (x for x in model.latents if x.is_auxiliary):
        group.variables[latent.name].attrs["role"] = "auxiliary"
    recovered = json.loads(attrs.get("recovered", "[]"))
    for name, facts in annotations(model, values, recovered).items():
        group.variables[name].attrs.update(facts)
    return group


def _as_stored(latent: Latent, draws: np.ndarray) -> np.ndarray:
    if latent.is_discrete:
        return latent.prior._as_draws(draws)
    return np.require(draws, float, ("C", "W"))


def likelihood_terms(model: Model) -> list[Term]:
    return [term for term in terms(model) if term.is_likelihood]


def require_room_for_likelihood(model: Model, draws: int) -> None:
    rows = sum(term.formula.size for term in likelihood_terms(model))
    require_memory(
        draws * rows,
        f"the log likelihood of {rows:,} rows at {draws:,} draws",
        "Thin the draws, or use ub.compare, which works in chunks.",
    )


def likelihood_group(model: Model, draws: Arrays, as_forecasts: bool = False) -> Dataset:
    """The pointwise log likelihood of each outcome and likelihood factor, where observed.

    A step of a series is given all the others, or with `as_forecasts` only those before it.
    """
    model, draws = for_leave_one_out(model, draws, np.random.default_rng(0))
    settings, lead = as_settings(model, draws)
    require_room_for_likelihood(model, settings.count)
    parts = likelihood_terms(model) if as_forecasts else for_leaving_out(model)
    values = settings.evaluate_all([term.pointwise() for term in parts])
    group = dataset(
        model,
        (
            (term.name, SAMPLE_DIMS + term.dims, value.reshape(lead + value.shape[1:]))
            for term, value in zip(parts, values, strict=True)
        ),
    )
    outcomes = {outcome.name: outcome for outcome in model.outcomes}
    labels = {
        term.dims[0]: _labels_of_rows(model, outcomes[term.name], term.rows)
        for term in parts
        if term.rows is not None
    }
    return group.assign_coords(labels) if labels else group


def _labels_of_rows(model: Model, outcome: Outcome, rows: np.ndarray) -> np.ndarray:
    """The labels of members of a batch, joined as text if it has several axes."""
    if not outcome.batch_shape:
        return rows
    elements = np.unravel_index(rows, outcome.batch_shape)
    labels = [model.coords[dim][at] for dim, at in zip(outcome.dims, elements, strict=False)]
    if len(labels) == 1:
        return labels[0]
    return np.array(
        [f"({', '.join(map(str, element))})" for element in zip(*labels, strict=True)], str
    )


def stats_group(model: Model, stats: Arrays) -> Dataset:
    return dataset(model, ((name, SAMPLE_DIMS, value) for name, value in stats.items()))


def result(model: Model, groups: Mapping[str, Dataset]) -> Fit:
    """A result of these groups and the model's data.

    A censored outcome keeps its lower bounds in `observed_data`. Their attribute `upper` names
    the upper bounds in `constant_data`, and the attribute `weights` names the weights there.
    """
    model = whole_model(model)
    outcomes = ((x.name, x.dims, x.value.copy()) for x in model.outcomes if x.value is not None)
    observed = dataset(model, outcomes)
    constants = [(x.name, x.dims, x.value.detail.array.copy()) for x in model.data]
    for outcome in model.outcomes:
        for role, values in (("upper", outcome.upper), ("weights", outcome.weights)):
            if outcome.value is not None and values is not None:
                name = unused_name(model, f"{outcome.name}_{role}")
                observed.variables[outcome.name].attrs[role] = name
                constants.append((name, outcome.dims[: values.ndim], values.copy()))
    data = {"observed_data": observed, "constant_data": dataset(model, constants)}
    if (predicted := groups.get("posterior_predictive")) is not None:
        predicted = laid_out(predicted, may_add=False)  # It must line up with the data.
        data["posterior_predictive"] = _with_scalars_as_coordinates(model, predicted)
    for name in groups.keys() & {"posterior", "prior"}:
        data[name] = laid_out(groups[name])
    if "posterior" in data:
        data["posterior"] = data["posterior"].assign_attrs({ATTRIBUTE: describe_inputs(model)})
    return from_groups({**groups, **data})


def _with_scalars_as_coordinates(model: Model, group: Dataset) -> Dataset:
    """ArviZ's checks take every variable for rows of data, and fail on one number a draw.

    A coordinate is still found by its name, and `arviz_api.group` makes it a variable again.
    """
    sites: tuple[Latent | Deterministic, ...] = (*model.latents, *model.deterministics)
    scalars = [site.name for site in sites if not site.shape and site.name in group]
    return group.set_coords(scalars) if len(scalars) < len(group.data_vars) else group


def provenance(model: Model, seed: int, **more: Any) -> dict[str, Any]:
    """Attributes that say how draws were made. What netCDF cannot store becomes JSON text."""
    attrs = {
        "inference_library": "unibayes",
        "inference_library_version": version("unibayes"),
        "format_version": FORMAT_VERSION,
        "model": model.name,
        "seed": seed,
        **more,
    }
    return {key: _storable(value) for key, value in attrs.items()}


def _storable(value: Any) -> Any:
    if isinstance(value, bool):
        return int(value)
    if isinstance(value, str | float) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return json.dumps(value, default=_as_json)


def _as_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)
