"""The left side of a formula: the outcome's values, and what they say of the scale of priors."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unibayes.blocks.declaring import fitted, labels_of, object_to_fitting, spread_of
from unibayes.blocks.formula.fixed_effects import Units
from unibayes.blocks.formula.parsing import Variable
from unibayes.blocks.formula.scope import Scope
from unibayes.blocks.formula.table import is_numeric
from unibayes.errors import DataError
from unibayes.graph import Value
from unibayes.graph.arrays import locate
from unibayes.language import index

_LABELLED = ("binary", "ordinal", "categorical")
_MOST_LEVELS = 200
_CENSORING = {0: 0, 1: 1, -1: -1, "none": 0, "right": 1, "left": -1}


@dataclass
class Response:
    """What the table holds of the outcome. New rows may hold none of it."""

    values: np.ndarray | None = None
    upper: np.ndarray | None = None
    trials: np.ndarray | None = None
    levels: np.ndarray | None = None


def read_response(
    outcome: Variable, additions: Mapping[str, Variable], kind: str, scope: Scope
) -> Response:
    """The outcome, with its "trials", "upper", "cens" and "weights". It sets `scope.weights`."""
    response = Response()
    if "trials" in additions:
        response.trials = _counts(additions["trials"], scope)
    others = [x for key, x in additions.items() if key != "trials"]
    absent = [name for variable in (outcome, *others) for name in scope.absent(variable)]
    if absent:
        object_to_fitting(scope.table.absence(absent[0]))
    is_given = not scope.absent(outcome)
    if kind in _LABELLED:
        labels = scope.value(outcome, missing_ok=True) if is_given else None
        response.values, response.levels = _as_codes(labels, kind, scope.outcome)
    elif is_given:
        response.values = scope.numbers(outcome, missing_ok=True)
    if response.values is None:
        return response
    if np.isnan(response.values).all():
        object_to_fitting(f"The outcome {outcome.name!r} is missing in every row.")
        return Response(None, None, response.trials, response.levels)
    if "weights" in additions and not scope.absent(additions["weights"]):
        scope.weights = _weights(additions["weights"], scope)
    if "upper" in additions:
        response.upper = scope.numbers(additions["upper"], missing_ok=True)
    if "cens" in additions:
        side = _sides(additions["cens"], scope)
        response.upper = np.where(side > 0, np.inf, response.values)
        response.values = np.where(side < 0, -np.inf, response.values)
    return response


def _counts(variable: Variable, scope: Scope) -> np.ndarray:
    if variable.code.isdigit():
        return np.full(scope.table.rows, float(variable.code))
    counts = scope.numbers(variable)
    if (is_bad := (counts < 0) | (counts % 1 != 0)).any():
        element, where = locate(is_bad)
        raise DataError(f"The trials {variable.name!r} are {counts[element]}{where}: not a count.")
    return counts


def _weights(variable: Variable, scope: Scope) -> np.ndarray:
    weights = scope.numbers(variable)
    if (weights < 0).any() or not weights.any():
        where = locate(weights < 0)[1]
        raise DataError(f"The weights {variable.name!r} are negative{where}, or are all 0.")
    return weights


def _sides(variable: Variable, scope: Scope) -> np.ndarray:
    marks = scope.labels(variable).astype(object)
    sides = np.array([_CENSORING.get(mark, np.nan) for mark in marks])
    if np.isnan(sides).any():
        (row,), where = locate(np.isnan(sides))
        raise DataError(
            f"cens({variable.name}) is {marks[row]!r}{where}. It takes 0 or 'none', 1 or 'right', "
            "and -1 or 'left'. For intervals, name the column of upper bounds with `upper=`."
        )
    return sides


def _as_codes(
    labels: pd.Series | None, kind: str, name: str
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Codes with NaN for missing labels, and the levels that they count."""
    seen = pd.Series([], dtype=object) if labels is None else labels.dropna()
    is_categorical = isinstance(seen.dtype, pd.CategoricalDtype)
    if kind == "binary" and not fitted(f"{name}_is_labelled", not is_numeric(seen)):
        return None if labels is None else labels.to_numpy(float), None
    if is_categorical and kind != "ordinal":
        seen = seen.cat.remove_unused_categories()
    elif seen.dtype.kind == "f" and (seen % 1 == 0).all():
        seen = seen.astype(np.int64)
    codes = index(f"{name}_level", seen)
    levels = labels_of(f"{name}_level")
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
    if count < 2 or (count > 2 and kind == "binary"):
        wanted = "two" if kind == "binary" else "two or more"
        object_to_fitting(f"The outcome {name!r} needs {wanted} levels, not {levels.tolist()}.")
    if kind == "ordinal" and not (is_numeric(seen) or (is_categorical and seen.cat.ordered)):
        object_to_fitting(
            f"The ordinal outcome {name!r} has labels with no declared order. Make it an ordered "
            f"categorical or a polars enum, or write C({name}, {levels[:6].tolist()}) ~ ..., with "
            "the levels from lowest to highest."
        )
    if labels is None or (count > 2 and kind == "binary"):
        return None, levels
    values = np.full(len(labels), np.nan)
    values[seen.index] = codes
    return values, levels


def units_of(response: Response, kind: str, offset: Value, scope: Scope) -> Units:
    """The outcome's centre and spread on the link's scale."""
    if kind in ("ordinal", "categorical"):
        return Units()
    return Units(*fitted(f"{scope.outcome}_units", _measured(response, kind, offset, scope)))


def _measured(response: Response, kind: str, offset: Value, scope: Scope) -> Units:
    if (y := response.values) is None:
        return Units()
    if response.upper is not None:
        is_lower = np.isfinite(y) & ((y > 0) | (kind != "positive"))
        y = np.where(is_lower, y, response.upper)
    weights = np.ones(len(y)) if scope.weights is None else scope.weights
    with np.errstate(all="ignore"):
        if kind in ("binary", "successes"):
            trials = 1 if response.trials is None else response.trials
            hits, misses = (np.nansum(weights * x) + 0.5 for x in (y, trials - y))
            centre = np.log(hits / misses) - np.average(offset + 0 * weights, weights=weights)
            return Units(float(np.nan_to_num(centre)))
        links = {"real": y, "positive": np.log(y), "count": np.log(y + 0.5)}
        linked = links.get(kind, np.log(y / (1 - y))) - offset
    is_used = np.isfinite(linked) & (weights > 0)
    if not is_used.any():
        return Units()
    linked, weights = linked[is_used], weights[is_used]
    spread = float(spread_of(linked, weights))
    spread = spread if kind in ("real", "positive") else max(spread, 1.0)
    return Units(np.average(linked, weights=weights), spread, np.ptp(linked))
