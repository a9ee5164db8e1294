"""Give a model of new rows the levels, statistics and layout that it had in the fit.

Its function is called again, and `index` then puts the fitted levels first. That cannot be done
if the function also holds arrays in the new rows' own order of levels, as a predictor for each
group may be. Such a dimension keeps its own order, which is right if its codes only pick elements.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes import results
from unibayes.analysis.prediction.arguments import (
    as_fitted,
    fitted_paths,
    renamed,
    strange_columns,
    with_columns_reversed,
    with_stored_layouts,
)
from unibayes.analysis.prediction.axis_use import AxisUse
from unibayes.analysis.prediction.history import History
from unibayes.analysis.prediction.trials import Baseline, attempt
from unibayes.errors import DataError, ModelError, UnibayesError
from unibayes.language import Deterministic, Model, Outcome
from unibayes.language.columns import Arguments, columns_of, length_of, values_of
from unibayes.language.fitted import Fitted, joined, require_unambiguous
from unibayes.language.holders import collected, has_lazy_frame, opened
from unibayes.language.model import Unfinished
from unibayes.language.same_labels import UNSEEN, as_text, begins_with, find, is_counting
from unibayes.passes.call_again import call_again, stale_statistic
from unibayes.results import Fit
from unibayes.results.inputs import Inputs, read_inputs, stored_statistics

_LABELLED_GROUPS = ("posterior", "constant_data", "observed_data")


@dataclass(frozen=True)
class Recalled:
    """A model that is ready to predict, and how its function was called for that."""

    model: Model
    fit: Fit
    inputs: Inputs
    fitted: Fitted
    arguments: Arguments

    def trial(self, arguments: Arguments, *, holds_levels: bool = True) -> Model | None:
        """The model of made-up arguments. With `holds_levels`, a made-up label is a known one."""
        moved = self.model.levels.keys() - self.fitted.unmoved if holds_levels else ()
        levels = {dim: self.model.coords[dim] for dim in moved}
        return attempt(self.model, self.with_levels(levels), arguments)

    def with_levels(self, levels: Mapping[str, np.ndarray]) -> Fitted:
        """What a trial is told, if these are to be its levels."""
        known = self.fitted
        return Fitted(levels, known.statistics, per_level=known.per_level, is_trial=True)

    def baseline(self) -> Baseline:
        coded = {dim: name for dim, (name, _) in self.fitted.per_level.items()}
        return Baseline(self.model, self.fit, predicted_sites(self.model), coded=coded)


def predicted_sites(model: Model) -> list[Outcome | Deterministic]:
    return [*(model.outcomes or model.deterministics)]


def recall(model: Model, fit: Fit) -> Recalled:
    if model.call is not None:
        model.call.require_unchanged()
    inputs = read_inputs(fit)
    fitted = Fitted(
        inputs.levels if inputs.is_recorded else _stored_labels(fit), stored_statistics(fit)
    )
    if not isinstance(model, Unfinished):
        fitted = dataclasses.replace(fitted, per_level=_sized_by_levels(model, fit, fitted))
        if not inputs.is_recorded:
            inputs = dataclasses.replace(inputs, layouts=_layouts_of_one_row(model, fitted))
    given = _opened_inputs(model, fit, inputs)
    if not inputs.is_recorded:
        inputs = with_stored_layouts(inputs, given, fitted.levels.values())
    recalled = Recalled(model, fit, inputs, fitted, as_fitted(given, inputs))
    if isinstance(model, Unfinished):
        recalled = _called(recalled)
    elif model.call is None:
        _require_own_codes(call_again(model, fitted), fitted)
    elif recalled.arguments is not given or _moved(model, fitted) or stale_statistic(model, fitted):
        recalled = _with_fitted_codes(recalled)
    if not inputs.is_recorded:
        _require_stored_levels(recalled)
    if model.call is not None:
        _require_known_order(recalled)
        _require_fitted_columns(recalled)
        _require_new_levels_apart(recalled)
    return recalled


def _layouts_of_one_row(model: Model, fitted: Fitted) -> dict[str, list[Any]]:
    """Of each dict that must hold the one row to predict, since no column was passed."""
    call, sizes = model.call, {x.shape[:1] for x in predicted_sites(model)}
    if call is None or sizes - {(), (1,)} or columns_of(call.given):
        return {}
    return {
        name: [[None, None], [None, list(row)]]
        for name, row in call.given.items()
        if type(row) is dict and row and all(map(np.isscalar, row.values()))
        # A lone key that the function ignores labels a row, and no field.
        if len(row) > 1 or not attempt(model, fitted, {**call.inputs, name: _relabelled(row)})
    }


def _relabelled(row: dict[Any, Any]) -> dict[str, Any]:
    return {f"~{key}": value for key, value in row.items()}


def _opened_inputs(model: Model, fit: Fit, inputs: Inputs) -> Arguments:
    given = opened(model.call.inputs, fitted_paths(inputs)) if model.call else {}
    # The fitted rows need no checks, and may be a lazy frame too large to collect.
    is_needed = has_lazy_frame(given) and (
        isinstance(model, Unfinished) or not History(model, fit).is_unchanged
    )
    return collected(given) if is_needed else given


def _stored_labels(fit: Fit) -> dict[str, np.ndarray]:
    groups = [results.group(fit, name) for name in _LABELLED_GROUPS if results.has_group(fit, name)]
    labels = {dim: x.variables[dim].values for x in groups for dim in x.dims if dim in x.variables}
    return {dim: x.astype(str) if x.dtype == object else x for dim, x in labels.items()}


def _sized_by_levels(model: Model, fit: Fit, fitted: Fitted) -> dict[str, tuple[str, int]]:
    """The unlabelled dimensions that codes index, and that are as long as their levels are many."""
    axes = [
        (latent, axis, dim)
        for latent in (model.latents if model.levels else ())
        for axis, dim in enumerate(latent.dims)
        if dim not in model.levels and is_counting(model.coords[dim])
    ]
    if not axes:
        return {}
    use, stored, found = AxisUse(model), results.group(fit, "posterior").sizes, {}
    for latent, axis, dim in axes:
        if len(coded := use.of(latent, axis).indexes & model.levels.keys()) == 1:
            own, old = model.coords[name := coded.pop()], fitted.levels.get(name, np.empty(0))
            if (latent.shape[axis], stored.get(dim)) == (len(own), len(old)):
                found[dim] = name, len(fitted.order(name, own))
    return found


def _moved(model: Model, fitted: Fitted) -> list[str]:
    """The dimensions whose own codes are not the fit's."""
    known = [dim for dim in model.levels if dim in fitted.levels]
    for dim in known:
        require_unambiguous(dim, model.coords[dim], fitted.levels[dim])
    return [dim for dim in known if not begins_with(model.coords[dim], fitted.levels[dim])]


def _called(given: Recalled, unmoved: Iterable[str] = ()) -> Recalled:
    fitted = dataclasses.replace(given.fitted, unmoved=frozenset(unmoved), used_as_numbers=set())
    model = call_again(given.model, fitted, given.arguments)
    return dataclasses.replace(given, model=model, fitted=fitted)


def _as_numbers(recalled: Recalled) -> set[str]:
    return recalled.fitted.used_as_numbers | AxisUse(recalled.model).codes_used_as_numbers()


def _with_fitted_codes(given: Recalled) -> Recalled:
    moved = _moved(given.model, given.fitted)
    if not moved:
        return _called(given)
    try:
        coded = _called(given)
        _require_same_outcomes(given.model, coded.model)
    except Exception as error:
        return _in_own_order(given, moved, error)
    doubtful = [dim for dim in moved if _may_misalign(coded.model, dim)]
    if not doubtful:
        return coded
    numbers, use = _as_numbers(coded), AxisUse(coded.model)
    followed = [
        x for x in doubtful if _is_followed(given, x) or any(y.is_per_row for y in use.along(x))
    ]
    if both := numbers.intersection(followed):
        raise _both_orders(min(both))
    # Only an array that is made from these rows can have a place for a new label.
    followed += [x for x in doubtful if x not in numbers and len(_new_labels(coded, x))]
    if not followed:
        return coded
    unmoved = dataclasses.replace(given.fitted, unmoved=frozenset(followed))
    own = attempt(given.model, unmoved, given.arguments)
    return _called(given, followed) if own and _differs(coded, own, followed) else coded


def _differs(coded: Recalled, own: Model, dims: list[str]) -> bool:
    """Whether the order of some levels matters to a prediction, or to the prior of a new level."""
    along = [x for x in coded.model.latents if set(dims) & set(x.dims)]
    priors = Baseline(coded.model, coded.fit, along).outputs
    # A prior that differs from level to level is in the order of the arrays that it is made of.
    return any(
        parameter.ndim > back and parameter.shape[-back] == latent.shape[-back]
        for latent in along
        for back, dim in enumerate(reversed(latent.dims), 1)
        if dim in dims
        for parameter in priors[latent.name]
    ) or bool(coded.baseline().changed_in(own))


def _in_own_order(given: Recalled, moved: list[str], error: Exception) -> Recalled:
    """The model that failed with the fitted codes, with its own for those that only pick."""
    try:
        own = _called(given, moved)
    except UnibayesError:
        raise error from None
    numbers = _as_numbers(own).intersection(moved)
    if not numbers:
        return own
    if len(numbers) < len(moved):
        with suppress(Exception):
            return _called(given, set(moved) - numbers)
    if isinstance(error, DataError) and not isinstance(error, IndexError):
        raise error
    raise _both_orders(min(numbers), f" With the fitted codes it fails: {error}") from error


def _both_orders(dim: str, detail: str = "") -> ModelError:
    return ModelError(
        f"The model computes with the codes of {dim!r}, so they must be the fit's, but it has an "
        "array without a place for each fitted level and then each new one. Give its latents "
        f"`dims={dim!r}`, and declare the fitted levels first with ub.dim({dim!r}, ...).{detail}"
    )


def _require_same_outcomes(given: Model, coded: Model) -> None:
    """An outcome with a value for each level must keep the levels that were asked for."""
    for outcome in given.outcomes:
        for dim in outcome.dims:
            own, new = given.coords[dim], coded.coords.get(dim, given.coords[dim])
            if len(own) != len(new) or (dim in given.levels and not begins_with(own, new)):
                raise ModelError(f"{outcome.name!r} would have other rows along {dim!r}.")


def _may_misalign(coded: Model, dim: str) -> bool:
    """Whether an array in the rows' own order of levels would be indexed wrongly, with no error."""
    codes, size = coded.levels[dim].codes, len(coded.levels[dim].labels)
    return size > 1 and (codes.max(initial=0) < size or size == len(coded.coords[dim]))


def _is_followed(given: Recalled, dim: str) -> bool:
    """Whether an argument has changed along with a dimension's levels, and is not their labels."""
    levels, inputs = given.model.levels[dim], given.inputs
    for path, column in columns_of(given.arguments).items():
        old = inputs.columns.get(path)
        if length_of(column) != len(levels.labels) or (old and old.equals(column)):
            continue
        is_per_level = old.length == len(given.fitted.levels[dim]) if old else levels.is_declared
        labels = set(map(str, values_of(column).ravel().tolist()))
        if is_per_level and labels != set(map(str, levels.labels.tolist())):
            return True
    return False


def _new_labels(recalled: Recalled, dim: str) -> np.ndarray:
    labels = recalled.model.coords[dim]
    return labels[find(labels, recalled.fitted.levels.get(dim, labels)) == UNSEEN]


def _require_own_codes(model: Model, fitted: Fitted) -> None:
    if (moved := _moved(model, fitted)) and (
        dims := AxisUse(model).codes_used_as_numbers() & {*moved}
    ):
        raise ModelError(
            f"The codes of {min(dims)!r} are not the fit's, and this model no longer has its "
            "function. Call the model function with these data again."
        )


def _require_stored_levels(recalled: Recalled) -> None:
    """An older result holds a dimension's labels only if some variable lay along it."""
    model = recalled.model
    for dim, levels in model.levels.items():
        if dim in recalled.fitted.levels or levels.is_declared:
            continue
        is_labelling = any(dim in x.dims for x in model.latents)  # Matching judges these.
        if not is_labelling and not History(model, recalled.fit).is_unchanged:
            raise ModelError(
                f"This fit does not record the levels of {dim!r}, so it cannot tell what their "
                f"codes meant. Declare the fitted levels in order with ub.dim({dim!r}, ...), or "
                "fit the model again."
            )


def _require_known_order(recalled: Recalled) -> None:
    """Refuse a table that is read by position, if the fit does not say how its columns lay."""
    for path, backwards in with_columns_reversed(recalled.arguments, recalled.inputs):
        baseline, other = recalled.baseline(), recalled.trial(backwards)
        if other is not None and not baseline.changed_in(other):
            continue
        again = recalled.trial(recalled.arguments)
        is_repeatable = again is not None and not baseline.changed_in(again)
        if is_repeatable and not History(recalled.model, recalled.fit).is_unchanged:
            raise ModelError(
                f"The model takes the columns of {path!r} by position, and this fit does not "
                "record their order. Have the function select them by name, in the fitted order, "
                "or fit the model again."
            )


def _require_fitted_columns(recalled: Recalled) -> None:
    """Refuse a column that is read by its position, where the fit had one of another name."""
    for path, (keys, lacking) in strange_columns(recalled.arguments, recalled.inputs).items():
        baseline = recalled.baseline()
        dropped, other = (
            recalled.trial(renamed(recalled.arguments, path, keys, drop=x)) for x in (True, False)
        )
        is_read = dropped is None or baseline.changed_in(dropped)
        if is_read and other is not None and not baseline.changed_in(other):
            raise DataError(
                f"{path!r} has the column {keys[0]!r}, which the fit lacked, and lacks the fitted "
                f"{lacking!r}. The model takes columns by position, so give them the fitted names."
            )


def _require_new_levels_apart(recalled: Recalled) -> None:
    """Refuse a new level if one more, put before it, would change any prediction."""
    model, fitted = recalled.model, recalled.fitted
    dims = [x for x in model.levels.keys() - fitted.unmoved if len(_new_labels(recalled, x))]
    if not dims:
        return
    use, levels = AxisUse(model), {x: model.coords[x] for x in model.levels.keys() - fitted.unmoved}
    for dim in sorted(dims):
        reaches, new = use.along(dim), _new_labels(recalled, dim)
        if any(x.is_sequential for x in reaches):  # Matching requires the new ones to follow on.
            continue
        is_numeric = levels[dim].dtype.kind in "bif"
        made_up = np.array([levels[dim].max() + 1] if is_numeric else ["~"])
        more = levels | {dim: joined(dim, joined(dim, fitted.levels[dim], made_up), new)}
        other = attempt(model, recalled.with_levels(more), recalled.arguments)
        if other is not None and (changed := recalled.baseline().changed_in(other)):
            raise DataError(
                f"The level {as_text(new)[0]!r} of {dim!r} was not in the fit, and {changed[0]!r} "
                "would depend on which other levels are new, since the model computes with their "
                f"codes or pools their effects. Declare it with ub.dim({dim!r}, ...), and refit."
            )
