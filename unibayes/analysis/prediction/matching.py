"""Find each element of a model's latents among a fit's draws, by label."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes import graph, results
from unibayes.analysis.prediction.axis_use import Reach
from unibayes.analysis.prediction.history import is_real_vector
from unibayes.analysis.prediction.new_rows import NewRows
from unibayes.dist import Markov
from unibayes.errors import ModelError, UnsupportedError
from unibayes.language import Latent, Model
from unibayes.language.columns import values_of
from unibayes.language.fitted import require_unambiguous
from unibayes.language.model import default_dim
from unibayes.language.same_labels import UNSEEN, as_text, begins_with, is_counting
from unibayes.results.writing import SAMPLE_DIMS


class Matching:
    """The fit's draws of some latents, and the labels that it lacks."""

    def __init__(self, rows: NewRows, latents: Iterable[Latent]) -> None:
        self._rows, self._model = rows, rows.model
        posterior = results.group(rows.recalled.fit, "posterior")
        self._variables, constants = posterior.variables, rows.recalled.fitted.statistics
        count = posterior.sizes["chain"] * posterior.sizes["draw"]
        self.new_labels: dict[str, list[str]] = {}
        self.draws: dict[str, np.ndarray | None] = {}
        """Along one first axis: NaN at an unseen label, and None to draw it all."""
        afresh: set[str] = set()
        for latent in latents:
            name, parents = latent.name, graph.variables(latent.expressions() if afresh else ())
            if name in rows.resample or any(x.detail in afresh for x in parents):
                draws = None
            elif name in self._variables:
                draws = self._by_label(latent)
            elif not latent.shape and name in constants and constants[name].values.size == 1:
                draws = np.full(count, constants[name].values.item())  # It was fixed.
            else:
                raise ModelError(
                    f"The fit has no draws of {name!r}, so it may be a fit of another model. "
                    f"To draw it from its prior, pass resample=[{name!r}]."
                )
            self.draws[name] = draws
            afresh |= {name} if draws is None else set()

    def _by_label(self, latent: Latent) -> np.ndarray | None:
        variable = self._variables[latent.name]
        dims = [dim for dim in variable.dims if dim not in SAMPLE_DIMS]
        if len(dims) != len(latent.dims):
            raise ModelError(
                f"This is not a fit of {self._model.name!r}: its {latent.name!r} has the "
                f"dimensions {tuple(dims)}, not {latent.dims}."
            )
        dims = list(latent.dims) if set(dims) == set(latent.dims) else dims
        values = variable.transpose(*SAMPLE_DIMS, *dims).values
        values = values.reshape(values.shape[0] * values.shape[1], *values.shape[2:]).astype(float)
        if np.isnan(values).any():
            raise ModelError(
                f"Some of the fit's draws of {latent.name!r} are NaN; see ub.diagnose."
            )
        for position, dim in enumerate(dims):
            axis = self._axis(latent, position, dim, variable)
            places = self._places(axis) if axis.is_labelled else self._counted_places(axis)
            if places is None:
                return None
            if not np.array_equal(places, np.arange(len(axis.fitted))):
                _require_enough(axis, places, self._model)
                values = values.take(places, position + 1)
                np.moveaxis(values, position + 1, 0)[places == UNSEEN] = np.nan
        return values

    def _axis(self, latent: Latent, position: int, old: str, variable: Any) -> "_Axis":
        dim, model, rows = latent.dims[position], self._model, self._rows
        reach, implied = rows.use.of(latent, position), rows.recalled.inputs.implied_labels
        if old in implied and dim in model.implied_labels:
            return _Axis(
                latent, position, implied[old], model.implied_labels[dim], False, True, reach
            )
        stored = self._variables.get(old)
        fitted = np.arange(variable.sizes[old]) if stored is None else stored.values
        new, is_named = model.coords[dim], default_dim(latent.name, position) not in (old, dim)
        # Row numbers that start again from 0 are no labels.
        counts = is_counting(new) and (
            is_counting(fitted) or (reach.is_per_row and fitted.dtype.kind == "i")
        )
        is_labelled = is_named and (not counts or dim in model.levels or dim in reach.indexes)
        return _Axis(latent, position, fitted, new, is_named, is_labelled, reach)

    def _places(self, axis: "_Axis") -> np.ndarray:
        if self._is_numbered_again(axis):
            raise axis.refusal(
                "its labels are the numbers of the rows, which start again for the new ones. If "
                "these are the fitted units, pass their labels as a column"
            )
        places = require_unambiguous(axis.dim, axis.new, axis.fitted)
        if len(unseen := as_text(axis.new[places == UNSEEN])):
            if not axis.is_named:
                raise axis.refusal(
                    f"it meets the column {unseen[0]!r}, which the fit lacked. Pass the fitted "
                    f"columns, {', '.join(as_text(axis.fitted[:8]))}"
                )
            self.new_labels[axis.dim] = unseen
        return places

    def _is_numbered_again(self, axis: "_Axis") -> bool:
        """Whether `index` was given row numbers, such as a frame's index, and no column."""
        rows, levels = self._rows, self._model.levels.get(axis.dim)
        if levels is None or levels.is_declared or not rows.columns:
            return False
        own = levels.labels
        return (
            all(x.dtype.kind == "i" and x.size for x in (own, axis.fitted))
            and own[0] == axis.fitted[0]
            and all(is_counting(x - x[0]) for x in (own, axis.fitted, levels.codes))
            and rows.history.counts_rows(len(axis.fitted), len(own))
            and not any(np.array_equal(values_of(x), own) for x in rows.columns.values())
            and not (rows.are_fitted or rows.extend_fitted())
        )

    def _seems_per_row(self, axis: "_Axis") -> bool:
        """Whether it has an element for each row in both models, and not by chance."""
        reach, sizes = axis.reach, (len(axis.fitted), len(axis.new))
        if sizes[0] == sizes[1]:
            is_likely = reach.is_per_row or (reach.is_sequential and not self._rows.columns)
        else:
            is_likely = not reach.indexes & set(self._model.levels)
        return is_likely and self._rows.history.counts_rows(*sizes)

    def _counted_places(self, axis: "_Axis") -> np.ndarray | None:
        """Match by position, where there is nothing else to go by; None if the rows are all new."""
        rows, reach, (fitted, new) = self._rows, axis.reach, (len(axis.fitted), len(axis.new))
        places = np.where(np.arange(new) < fitted, np.arange(new), UNSEEN)
        grows = (axis.latent.name, axis.position) in rows.growing
        if grows or self._seems_per_row(axis):
            if (fitted == new and rows.are_fitted) or (fitted <= new and rows.extend_fitted()):
                return places
            if fitted == new and rows.are_as_many:
                raise axis.refusal(
                    "its elements belong to rows, and these are as many as the fitted rows but "
                    "hold other data. If they are the same units, label them with `dims=`"
                )
            if axis.is_joint or reach.is_sequential or (reach.is_pooled and not grows):
                raise axis.refusal(
                    "its elements belong to rows and bear on each other, but the fitted rows are "
                    "left out. Pass them first, then the new ones"
                )
            return None
        levels = rows.recalled.fitted.levels
        is_by_level = any(len(levels.get(x, ())) == fitted > new for x in axis.reach.indexes)
        if coded := rows.recalled.fitted.per_level.get(axis.dim):
            is_by_level = True
            if unseen := as_text(self._model.coords[coded[0]][fitted:]):
                self.new_labels[coded[0]] = unseen
        if fitted != new and not (axis.is_named or is_by_level):
            raise axis.refusal(
                f"it has {new} elements where the fit has {fitted}, and no labels. Give it a "
                "dimension from ub.index"
            )
        return places


@dataclass(frozen=True)
class _Axis:
    """One axis of a latent, as it was fitted and as it is now."""

    latent: Latent
    position: int
    fitted: np.ndarray
    new: np.ndarray
    is_named: bool
    is_labelled: bool
    """Whether its labels mean something, and do not merely count."""
    reach: Reach

    @property
    def dim(self) -> str:
        return self.latent.dims[self.position]

    @property
    def is_joint(self) -> bool:
        """Whether the prior ties its elements together."""
        if isinstance(self.latent.prior, Markov):
            return True
        is_ordered = self.latent.ordered and self.position == len(self.latent.shape) - 1
        return is_ordered or self.position >= len(self.latent.batch_shape)

    def refusal(self, reason: str) -> ModelError:
        return ModelError(
            f"{self.latent.name!r} cannot be matched with the fit along {self.dim!r}: {reason}. "
            f"Or draw all of it from its prior, with resample=[{self.latent.name!r}]."
        )


def _require_enough(axis: _Axis, places: np.ndarray, model: Model) -> None:
    """Refuse new labels under which the fitted values would lose their meaning."""
    latent, kept = axis.latent, places[places != UNSEEN]
    lost = as_text(np.delete(axis.fitted, kept))
    has_unseen = len(kept) < len(places)
    extends_series = isinstance(latent.prior, Markov) and has_unseen
    keep = f"Declare the fitted labels first, with ub.dim({axis.dim!r}, ...)"
    if axis.is_joint and (latent.ordered or not is_real_vector(latent.prior)):
        is_shuffled = not (lost or has_unseen or latent.ordered)
        if not is_shuffled or len(latent.prior.event_shape) > 1:
            raise axis.refusal(f"its elements form one value, whose labels cannot change. {keep}")
    if lost and len(places) and (axis.reach.is_pooled or (axis.is_joint and has_unseen)):
        raise axis.refusal(
            f"its elements bear on each other, but the fitted label {lost[0]!r} is left out. {keep}"
        )
    if extends_series and axis.position:
        raise axis.refusal("a Markov takes new labels only along its first axis. Fit them too")
    is_appended = places[: len(axis.fitted)].tolist() == list(range(len(axis.fitted)))
    if has_unseen and axis.dim in model.levels:  # The fitted labels were put first in any case.
        is_appended &= begins_with(model.levels[axis.dim].labels, axis.fitted)
    if (extends_series or axis.reach.is_sequential) and not is_appended:
        raise axis.refusal(
            f"its order matters, so new labels must follow the fitted, with none left out. {keep}"
        )


def require_drawable(latent: Latent, model: Model) -> None:
    """Refuse to draw a latent from a prior that is not the whole of its prior."""
    for factor in model.factors:
        if not factor.likelihood and latent.value in set(graph.variables([factor.value])):
            raise UnsupportedError(
                f"New values of {latent.name!r} cannot be drawn from its prior, because of the "
                f"factor {factor.name!r}. Fit a model that holds the new labels."
            )
    if latent.ordered and not latent.is_iid:
        raise UnsupportedError(
            f"New values of {latent.name!r} cannot be drawn, because it is ordered and its prior "
            "is not iid. Fit a model that holds the new labels."
        )
