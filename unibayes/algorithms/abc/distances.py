"""What ABC measures of a simulation: its gaps from the data, which are all zero for a match.

Under the Euclidean distance there is a gap for each summary. Any other distance is one gap.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.algorithms.abc.embeddings import KernelMean, Rows, Slices
from unibayes.algorithms.abc.simulations import Experiment, Measure, Observed
from unibayes.engine.requests.simulation import ABC, Distance, Summary
from unibayes.errors import InferenceError, ModelError, suggest
from unibayes.language import Model

_FEWEST_ROWS = 10
_MOST_ELEMENTS_SCALED = 100


def experiment_for(
    model: Model, request: ABC, has_order: Callable[[Observed], bool]
) -> tuple[Experiment, list[str]]:
    """The experiment whose rows are gaps, and notes on the choices that were made for the user."""
    outcomes = model.observed
    names = [outcome.name for outcome in outcomes]
    is_by_name = isinstance(request.summary, Mapping)
    summaries: Any = request.summary if is_by_name else dict.fromkeys(names, request.summary)
    if unknown := [name for name in summaries if name not in names]:
        raise ModelError(
            f"`summary` names {unknown[0]!r}, which is no observed outcome. "
            f"{suggest(unknown[0], names)}"
        )
    parts, width, notes = [], 0, []
    for observed in map(Observed, outcomes):
        summary, distance = summaries.get(observed.outcome.name), request.distance
        if distance is not None or summary is not None:
            measure = _measure(observed, summary, distance or "euclidean")
        elif _may_be_a_sample(observed) and (observed.predictors.size or not has_order(observed)):
            measure = _measure(observed, None, "wasserstein")
            notes.append(f"{observed.outcome.name!r} was compared by the Wasserstein distance")
        else:
            is_small = observed.values.size <= _MOST_ELEMENTS_SCALED
            measure = functools.partial(_by_element if is_small else _by_norm, observed.values)
            notes.append(f"{observed.outcome.name!r} was compared element by element")
        parts.append((observed, measure))
        width += measure(observed.values[None].copy()).shape[1]
    return Experiment(model, parts, width), notes


def _may_be_a_sample(observed: Observed) -> bool:
    """Whether there are many rows, which are whole and have no latents of their own."""
    if len(observed.values) < _FEWEST_ROWS or observed.has_partial_rows:
        return False
    latents = graph.variables(observed.outcome.expressions())
    return not any(observed.outcome.shape[0] in latent.shape for latent in latents)


def _measure(observed: Observed, summary: Summary | None, distance: str | Distance) -> Measure:
    name, target = observed.outcome.name, observed.values
    if summary is not None:
        target = np.atleast_1d(_apply(summary, "summary", name, [(target.copy(),)])[0])
        if not target.size or not np.isfinite(target).all():
            raise ModelError(f"The summary of the observed {name!r} is {target}, not finite.")
    compare: Measure
    if callable(distance):
        compare = functools.partial(_by_function, distance, name, target)
    elif distance == "euclidean":
        compare = functools.partial(_by_norm if summary is None else _by_summary, target)
    else:
        if summary is None:
            observed.require_whole_rows(f"the distance {distance!r}", "Give a `summary`")
        predictors = observed.predictors if summary is None else np.zeros((len(target), 0))
        rows = Rows.like(target, predictors)
        embed = KernelMean.around(target, rows, None) if distance == "mmd" else Slices.of(rows)
        by = _by_mmd if distance == "mmd" else _by_wasserstein
        compare = functools.partial(by, embed, embed(target[None]))
    if summary is None:
        return compare
    return functools.partial(_after_summary, summary, name, target.shape, compare)


def _after_summary(
    summary: Summary, name: str, shape: tuple[int, ...], compare: Measure, simulations: np.ndarray
) -> np.ndarray:
    values = _apply(summary, "summary", name, [(x,) for x in simulations])
    if (values.shape[1:] or (1,)) != shape:
        raise ModelError(
            f"The summary of {name!r} has the shape {shape} for the data, but "
            f"{values.shape[1:]} for a simulation. It must always have one shape."
        )
    return compare(values.reshape(len(values), *shape))


def _by_summary(target: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (values - target).reshape(len(values), -1)


def _by_element(target: np.ndarray, values: np.ndarray) -> np.ndarray:
    return _by_summary(target.astype(float), values)[:, ~np.isnan(target).ravel()]


def _by_norm(target: np.ndarray, values: np.ndarray) -> np.ndarray:
    gaps = _by_element(target, values)
    return gaps if gaps.shape[1] == 1 else np.linalg.norm(gaps, axis=1, keepdims=True)


def _by_mmd(embed: Measure, target: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.linalg.norm(embed(values) - target, axis=1, keepdims=True)


def _by_wasserstein(embed: Measure, target: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.abs(embed(values) - target).mean((1, 2))[:, None]


def _by_function(
    distance: Distance, name: str, target: np.ndarray, values: np.ndarray
) -> np.ndarray:
    gaps = _apply(distance, "distance", name, [(target.copy(), x) for x in values])
    if gaps.size != len(values) or (gaps < 0).any():
        wrong = gaps[0] if gaps.size != len(values) else gaps.min()
        raise ModelError(f"`distance` must give one number that is not negative, not {wrong}.")
    return gaps.reshape(-1, 1)


def _apply(function: Callable[..., Any], role: str, name: str, calls: list[tuple]) -> np.ndarray:
    """What the user's function gives for each call, along a first axis."""
    try:
        results = [function(*arguments) for arguments in calls]
    except Exception as error:
        raise InferenceError(f"The {role} raised {error!r} on values of {name!r}.") from error
    try:
        return np.array(results, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(
            f"The {role} of {name!r} must give a number or an array, always of one shape; it gave "
            f"such values as {results[0]!r}."
        ) from None
