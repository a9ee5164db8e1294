"""Find each element of a model's latents among a fit's draws, by label."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from unibayes import graph, results
from unibayes.analysis.prediction.axis_use import Reach, reach_of
from unibayes.analysis.prediction.history import History, is_real_vector, stored
from unibayes.dist import Markov
from unibayes.errors import DiagnosisWarning, ModelError, UnsupportedError
from unibayes.language import Latent, Model
from unibayes.language.labels import as_text
from unibayes.language.model import default_dim
from unibayes.results import Fit
from unibayes.results.writing import SAMPLE_DIMS

_UNSEEN = -1


def fitted_draws(
    model: Model, fit: Fit, history: History, resample: Collection[str]
) -> dict[str, np.ndarray | None]:
    """Each latent's draws along one first axis: NaN at an unseen label, and None to draw it all."""
    posterior = results.group(fit, "posterior")
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    constants = stored(fit, "constant_data")
    draws: dict[str, np.ndarray | None] = {}
    for latent in model.latents:
        parents = {x.detail for x in graph.variables(latent.expressions())}
        if latent.name in resample or any(draws.get(name, 0) is None for name in parents):
            draws[latent.name] = None
        elif latent.name in posterior.data_vars:
            draws[latent.name] = _by_label(latent, posterior[latent.name], model, history)
        elif not latent.shape and np.size(constants.get(latent.name, ())) == 1:
            draws[latent.name] = np.full(count, constants[latent.name].item())  # It was fixed.
        else:
            raise ModelError(
                f"The fit has no draws of {latent.name!r}, so it may be a fit of another model. "
                f"To draw it from its prior, pass resample=[{latent.name!r}]."
            )
    return draws


@dataclass(frozen=True)
class _Axis:
    """One axis of a latent, as it was fitted and as it is now."""

    latent: Latent
    position: int
    fitted: list[str]
    new: list[str]
    is_named: bool
    reach: Reach

    @property
    def dim(self) -> str:
        return self.latent.dims[self.position]

    @property
    def is_labelled(self) -> bool:
        """Whether its labels mean something, and do not merely count."""
        counts = all(x == list(map(str, range(len(x)))) for x in (self.fitted, self.new))
        return self.is_named and (not counts or self.dim in self.reach.indexes)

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


def _by_label(latent: Latent, variable: Fit, model: Model, history: History) -> np.ndarray | None:
    dims = [dim for dim in variable.dims if dim not in SAMPLE_DIMS]
    if len(dims) != len(latent.dims):
        raise ModelError(
            f"This is not a fit of {model.name!r}: its {latent.name!r} has the dimensions "
            f"{tuple(dims)}, not {latent.dims}."
        )
    dims = list(latent.dims) if set(dims) == set(latent.dims) else dims
    values = variable.transpose(*SAMPLE_DIMS, *dims).values
    values = values.reshape(values.shape[0] * values.shape[1], *values.shape[2:]).astype(float)
    if np.isnan(values).any():
        raise ModelError(f"Some of the fit's draws of {latent.name!r} are NaN; see ub.diagnose.")
    outputs = [x for site in (*model.latents, *model.outcomes) for x in site.expressions()]
    for position, (old, new) in enumerate(zip(dims, latent.dims, strict=True)):
        axis = _Axis(
            latent,
            position,
            as_text(variable[old].values),
            as_text(model.coords[new]),
            default_dim(latent.name, position) not in (old, new),
            reach_of(latent.value, position, outputs),
        )
        places = _places(axis) if axis.is_labelled else _counted_places(axis, model, history)
        if places is None:
            return None
        if places.tolist() != list(range(len(axis.fitted))):
            _require_enough(axis, places)
            values = values.take(places, position + 1)
            np.moveaxis(values, position + 1, 0)[places == _UNSEEN] = np.nan
    return values


def _places(axis: _Axis) -> np.ndarray:
    places = {label: place for place, label in enumerate(axis.fitted)}
    return np.array([places.get(label, _UNSEEN) for label in axis.new], dtype=int)


def _counted_places(axis: _Axis, model: Model, history: History) -> np.ndarray | None:
    """Match by position, where there is nothing else to go by; None if the rows are all new."""
    name, sizes = axis.latent.name, (len(axis.fitted), len(axis.new))
    places = np.where(np.arange(sizes[1]) < sizes[0], np.arange(sizes[1]), _UNSEEN)
    is_per_row = history.counts_rows(*sizes) and max(sizes) > 1
    remedy = f"Label it with ub.index and `dims=`, or pass resample=[{name!r}] for new rows."
    if is_per_row and history.is_extended(*sizes):
        return places
    if sizes[0] != sizes[1]:
        if is_per_row and not (axis.is_joint or axis.reach.is_pooled):
            _warn(f"{name!r} has no labels and other rows, so it is drawn from its prior. {remedy}")
            return None
        if not axis.is_named:
            raise axis.refusal(
                f"it has {sizes[1]} elements where the fit has {sizes[0]}, and no labels. Give it "
                "a dimension from ub.index"
            )
    codes = sorted(axis.reach.indexes & set(model.coords))
    if (is_per_row or codes) and not history.is_unchanged:
        what = f"is indexed by the codes of {codes[0]!r}" if codes else "has an element a row"
        _warn(
            f"{name!r} {what} but has no labels, and the data have changed. Its fitted values are "
            f"reused by position, which is wrong unless these are the same units. {remedy}"
        )
    return places


def _warn(message: str) -> None:
    warnings.warn(message, DiagnosisWarning, stacklevel=6)


def _require_enough(axis: _Axis, places: np.ndarray) -> None:
    """Refuse new labels under which the fitted values would lose their meaning."""
    latent, kept = axis.latent, places[places != _UNSEEN]
    lost = [axis.fitted[place] for place in np.setdiff1d(np.arange(len(axis.fitted)), kept)]
    has_unseen = len(kept) < len(places)
    extends_series = isinstance(latent.prior, Markov) and has_unseen
    keep = f"Declare the fitted labels first, with ub.dim({axis.dim!r}, ...)"
    if axis.is_joint and (latent.ordered or not is_real_vector(latent.prior)):
        is_shuffled = not (lost or has_unseen or latent.ordered)
        if not is_shuffled or len(latent.prior.event_shape) > 1:
            raise axis.refusal(f"its elements form one value, whose labels cannot change. {keep}")
    if lost and (axis.reach.is_pooled or (axis.is_joint and has_unseen)):
        raise axis.refusal(
            f"its elements bear on each other, but the fitted label {lost[0]!r} is left out. {keep}"
        )
    if extends_series and axis.position:
        raise axis.refusal("a Markov takes new labels only along its first axis. Fit them too")
    is_appended = places[: len(axis.fitted)].tolist() == list(range(len(axis.fitted)))
    if (extends_series or axis.reach.is_sequential) and not is_appended:
        raise axis.refusal(f"its order matters, so new labels must follow the rest. {keep}")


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
