"""The left side of a formula: the outcome's values, and what they say of the scale of priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from unibayes.blocks.declaring import fitted, labels_of, object_to_fitting, spread_of
from unibayes.blocks.formula.evaluation import columns_in, evaluate
from unibayes.blocks.formula.families import LINKS, Likelihood
from unibayes.blocks.formula.fixed_effects import Units
from unibayes.blocks.formula.scope import Scope
from unibayes.blocks.formula.table import is_numeric, whole_if_possible
from unibayes.blocks.formula.variable import Variable
from unibayes.errors import DataError
from unibayes.graph import Value
from unibayes.graph.arrays import locate
from unibayes.language import index

_LABELLED = ("binary", "ordinal", "categorical")
_MOST_LEVELS = 200
_SIDES = {0: "none", 1: "right", -1: "left", 2: "interval"}


@dataclass
class Response:
    """What the table holds of the outcome. New rows may hold none of its values."""

    values: np.ndarray | None = None
    upper: np.ndarray | None = None
    levels: Sequence[Any] = ()
    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    """What its distribution takes from the table: "trials", "se", "lb" and "ub"."""
    has_scale: bool = True
    """False if known standard errors are all of the noise."""


def read_response(
    outcome: Variable, additions: Mapping[str, Variable], kind: str, scope: Scope
) -> Response:
    """The outcome and what follows its bar. It sets `scope.weights`."""
    response = Response(inputs=_inputs(additions, scope))
    if "se" in additions:
        sigma = additions.get("sigma")
        response.has_scale = sigma is not None and bool(evaluate(sigma, scope.table, "sigma"))
    if absent := [x for variable in (outcome, *additions.values()) for x in scope.absent(variable)]:
        object_to_fitting(scope.table.absence(absent[0]))
    is_given = not scope.absent(outcome)
    if kind in _LABELLED or (kind == "successes" and "trials" not in additions):
        response.values, response.levels = _as_codes(outcome if is_given else None, kind, scope)
    elif is_given:
        response.values = scope.numbers(outcome, missing_ok=True)
    if response.values is not None and np.isnan(response.values).all():
        object_to_fitting(f"The outcome {outcome.name!r} is missing in every row.")
        response.values = None
    if response.values is not None:
        response.values, response.upper = _bounds(response.values, additions, scope)
        if "weights" in additions and not scope.absent(additions["weights"]):
            scope.weights = _weights(additions["weights"], scope)
    return response


def _inputs(additions: Mapping[str, Variable], scope: Scope) -> dict[str, np.ndarray]:
    inputs = {}
    for key in (key for key in ("trials", "se", "lb", "ub") if key in additions):
        variable = additions[key]
        if columns_in(variable, scope.table):
            x = scope.numbers(variable, infinite_ok=key in ("lb", "ub"))
        else:
            x = np.full(scope.table.rows, float(evaluate(variable, scope.table, key)))
        is_bad = {"trials": (x < 0) | (x != np.floor(x)), "se": x <= 0}.get(key, np.isnan(x))
        if is_bad.any():
            element, where = locate(is_bad)
            raise DataError(f"{variable.name!r} is {x[element]}{where}, which {key} cannot be.")
        inputs[key] = x
    return inputs


def _weights(variable: Variable, scope: Scope) -> np.ndarray:
    weights = scope.numbers(variable)
    if (weights < 0).any():
        raise DataError(f"The weight {variable.name!r} is negative{locate(weights < 0)[1]}.")
    if not weights.any():
        object_to_fitting(f"The weight {variable.name!r} is 0 in every row.")
    return weights if weights.any() else weights + 1


def _bounds(
    y: np.ndarray, additions: Mapping[str, Variable], scope: Scope
) -> tuple[np.ndarray, np.ndarray | None]:
    """The ends of the interval that each outcome is known to lie in, if any are censored."""
    if "upper" in additions:
        return y, scope.numbers(additions["upper"], missing_ok=True)
    if "event" in additions:
        # As in R, 1 is a censored time if the other mark is 2.
        marks = set(scope.labels(additions["event"]))
        alive = int(fitted(f"{scope.outcome}_censored_mark", marks in ({1, 2}, {2})))
        sides = _marks(additions["event"], {alive + 1: "none", alive: "right"}, scope)
    elif "cens" in additions:
        known = {mark: x for mark, x in _SIDES.items() if x != "interval" or "y2" in additions}
        sides = _marks(additions["cens"], known | {x: x for x in known.values()}, scope)
    else:
        return y, None
    ends = scope.numbers(additions["y2"], missing_ok=True) if "y2" in additions else y
    sides = np.where(np.isnan(y), "none", sides)
    upper = np.select([sides == "right", sides == "interval"], [np.inf, ends], y)
    return np.where(sides == "left", -np.inf, y), upper


def _marks(variable: Variable, meanings: Mapping[Any, str], scope: Scope) -> np.ndarray:
    marks = scope.labels(variable).tolist()
    sides = np.array([meanings.get(mark, "") for mark in marks])
    if (sides == "").any():
        (row,), where = locate(sides == "")
        raise DataError(
            f"{variable.name!r} is {marks[row]!r}{where}, which is no mark of censoring. They "
            f"are {', '.join(f'{mark} ({x})' for mark, x in meanings.items() if mark != x)}."
        )
    return sides


def _as_codes(
    outcome: Variable | None, kind: str, scope: Scope
) -> tuple[np.ndarray | None, Sequence[Any]]:
    """Codes with NaN for missing labels, and the levels that they count."""
    name, is_binary = scope.outcome, kind in ("binary", "successes")
    seen = pd.Series([], dtype=object)
    if outcome is not None:
        seen = whole_if_possible(scope.value(outcome, missing_ok=True).dropna())
    if is_binary and not fitted(f"{name}_is_labelled", not is_numeric(seen)):
        return None if outcome is None else _zeros_and_ones(outcome, scope), ()
    is_categorical = isinstance(seen.dtype, pd.CategoricalDtype)
    if is_categorical and kind != "ordinal":
        seen = seen.cat.remove_unused_categories()
    codes = index(f"{name}_level", seen)
    levels = labels_of(f"{name}_level").tolist()
    count = int(fitted(f"{name}_levels", len(levels)))
    if (codes >= count).any():
        row = seen.index[np.argmax(codes >= count)]
        raise DataError(
            f"The outcome {name!r} is {seen[row]!r} in row {row}, a level new to the fit."
        )
    if count > _MOST_LEVELS:
        raise DataError(
            f"The outcome {name!r} has {count} levels, and {_MOST_LEVELS} is the most. If it is a "
            "quantity, choose a family for numbers."
        )
    if kind == "ordinal" and not (is_numeric(seen) or (is_categorical and seen.cat.ordered)):
        object_to_fitting(
            f"The ordinal outcome {name!r} has labels with no declared order. Make it an ordered "
            f"categorical or a polars enum, or write C({name}, {levels[:6]}) ~ ..., with the "
            "levels from lowest to highest."
        )
    if count < 2 or (count > 2 and is_binary):
        wanted = "two" if is_binary else "two or more"
        object_to_fitting(f"The outcome {name!r} needs {wanted} levels, not {levels}.")
        return None, ["?", "??"]  # New rows may show few, and `predict` will bring the fitted ones.
    values = np.full(scope.table.rows, np.nan)
    values[seen.index] = codes
    return values, levels[:count]


def _zeros_and_ones(outcome: Variable, scope: Scope) -> np.ndarray:
    y = scope.numbers(outcome, missing_ok=True)
    if (is_other := ~np.isin(y, (0, 1)) & ~np.isnan(y)).any():
        element, where = locate(is_other)
        raise DataError(
            f"The outcome {outcome.name!r} is {y[element]:g}{where}, not 0 or 1. Counts need the "
            f"family 'binomial' with `trials=`; for two labels, write C({outcome.name})."
        )
    return y


def units_of(response: Response, likelihood: Likelihood, offset: Value, scope: Scope) -> Units:
    """The outcome's centre and spread on the link's scale."""
    if likelihood.family.kind in ("ordinal", "categorical"):
        return Units()
    measured = _measured(response, likelihood, offset, scope)
    return Units(*fitted(f"{scope.outcome}_units", measured))


def _measured(response: Response, likelihood: Likelihood, offset: Value, scope: Scope) -> Units:
    kind, link = likelihood.family.kind, LINKS[likelihood.link]
    if (y := response.values) is None:
        return Units()
    if response.upper is not None:
        is_lower = np.isfinite(y) & ((y > 0) | (kind != "positive"))
        y = np.where(is_lower, y, response.upper)
    weights = np.ones(len(y)) if scope.weights is None else scope.weights
    with np.errstate(all="ignore"):
        if kind in ("binary", "successes"):
            trials = response.inputs.get("trials", 1)
            hits, misses = (np.nansum(weights * x) + 0.5 for x in (y, trials - y))
            centre = link(hits / (hits + misses)) - np.average(
                offset + 0 * weights, weights=weights
            )
            return Units(float(np.nan_to_num(centre)))
        linked = link(y + 0.5 * (kind == "count")) - offset
    is_used = np.isfinite(linked) & (weights > 0)
    if not is_used.any():
        return Units()
    linked, weights = linked[is_used], weights[is_used]
    spread = float(spread_of(linked, weights))
    spread = spread if kind in ("real", "positive") else max(spread, 1.0)
    return Units(np.average(linked, weights=weights), spread, np.ptp(linked))
