"""Read results back, whether they are fresh or were saved and loaded."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes.density import Settings, log_joint
from unibayes.errors import ModelError, UnsupportedError
from unibayes.language import Model
from unibayes.numerics.convergence import by_element
from unibayes.results.arviz_api import Fit, group, has_group, stored_group
from unibayes.results.problem import Problem
from unibayes.results.writing import FORMAT_VERSION, SAMPLE_DIMS, as_settings

_DRAWS_CHECKED = 5
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Elements:
    """Every scalar in a posterior, as rows of (element, chain, draw)."""

    labels: list[str]
    """Such as "a[AITKIN]"."""
    variables: list[str]
    draws: np.ndarray
    may_be_constant: np.ndarray
    """Whether an element is a deterministic, or is fixed by its support."""

    def select(self, rows: Any) -> "Elements":
        rows = np.arange(len(self.labels))[rows]
        return Elements(
            [self.labels[i] for i in rows],
            [self.variables[i] for i in rows],
            self.draws[rows],
            self.may_be_constant[rows],
        )

    def varying(self) -> "Elements":
        """Without the elements that are constant by construction."""
        suspects = np.flatnonzero(self.may_be_constant)
        low, high = (f(self.draws[suspects], axis=(1, 2)) for f in (np.min, np.max))
        # Rounding moves a constant a little, but leaves it few distinct values.
        with np.errstate(invalid="ignore"):
            still = (low == high) | ((high - low) / np.maximum(np.abs(high), 1) <= _ROUNDING)
        for i in np.flatnonzero(still & (high - low > _ROUNDING * np.abs(high))):
            still[i] = 4 * len(np.unique(self.draws[suspects[i]])) <= self.draws[0].size
        if not still.any():
            return self
        return self.select(np.setdiff1d(np.arange(len(self.labels)), suspects[still]))


def attributes(fit: Fit) -> dict[str, Any]:
    """How a fit was made; empty for one from another library."""
    attrs = dict(stored_group(fit, "posterior").attrs)
    if attrs.get("inference_library") == "unibayes" and attrs["format_version"] > FORMAT_VERSION:
        raise UnsupportedError(
            f"This result has format {attrs['format_version']}, from unibayes "
            f"{attrs['inference_library_version']}. Upgrade unibayes to read it."
        )
    return attrs


def json_attribute(fit: Fit, name: str, default: Any) -> Any:
    attrs = attributes(fit)
    return json.loads(attrs[name]) if "format_version" in attrs and name in attrs else default


def method_problems(fit: Fit) -> list[Problem]:
    """What the method that made a fit found wrong with it."""
    return [Problem(*fields) for fields in json_attribute(fit, "problems", [])]


def statistics(fit: Fit) -> dict[str, np.ndarray]:
    """The sampler's statistics, each of shape (chain, draw)."""
    if not has_group(fit, "sample_stats"):
        return {}
    stats = group(fit, "sample_stats")
    return {name: stats.variables[name].values for name in stats.data_vars}


def elements(fit: Fit, only: Mapping[str, np.ndarray] | None = None) -> Elements:
    """The posterior's scalars; of the variables in `only`, those at the given flat positions."""
    posterior, only = group(fit, "posterior"), only or {}
    lead = tuple(posterior.sizes.get(dim, 1) for dim in SAMPLE_DIMS)
    labels, variables, blocks, flags = [], [], [np.zeros((0, *lead))], [np.zeros(0, dtype=bool)]
    for name, variable in posterior.data_vars.variables.items():
        if name in only and not len(only[name]):
            continue
        dims = [dim for dim in variable.dims if dim not in SAMPLE_DIMS]
        values, rows = variable.set_dims([*SAMPLE_DIMS, *dims]).values, only.get(name, slice(None))
        fixed = np.full(values.shape[2:], variable.attrs.get("role") == "deterministic")
        for element in json.loads(variable.attrs.get("constant_cells", "[]")):
            if len(element) <= fixed.ndim and all(
                np.less(element, fixed.shape[fixed.ndim - len(element) :])
            ):
                fixed[(..., *element)] = True
        positions = np.arange(fixed.size)[rows]
        labels += _element_labels(name, [posterior[dim].values for dim in dims], positions)
        variables += [name] * len(positions)
        blocks.append(by_element(values)[rows])
        flags.append(fixed.ravel()[rows])
    draws = np.concatenate(blocks, out=np.empty((len(labels), *lead)))
    return Elements(labels, variables, draws, np.concatenate(flags))


def _element_labels(name: str, coords: list[np.ndarray], positions: np.ndarray) -> list[str]:
    if not coords or not len(positions):
        return [name] * len(positions)
    places = np.unravel_index(positions, [len(c) for c in coords])
    texts = [
        np.datetime_as_string(c, unit="auto") if c.dtype.kind == "M" else map(str, c.tolist())
        for c in map(np.take, coords, places)
    ]
    return [f"{name}[{', '.join(element)}]" for element in zip(*texts, strict=True)]


def latent_draws(model: Model, fit: Fit) -> dict[str, np.ndarray]:
    """The draws of each of the model's latents, with (chain, draw) axes in front."""
    attributes(fit)
    posterior = group(fit, "posterior")
    draws = {}
    for latent in model.latents:
        if latent.name not in posterior:
            raise ModelError(f"This is not a fit of {model.name!r}: it lacks {latent.name!r}.")
        draws[latent.name] = posterior[latent.name].transpose(*SAMPLE_DIMS, ...).values
        if draws[latent.name].shape[2:] != latent.shape:
            raise ModelError(
                f"This is not a fit of {model.name!r}: its {latent.name!r} has the shape "
                f"{draws[latent.name].shape[2:]}, not {latent.shape}."
            )
    return draws


def stored_upper(fit: Fit, outcome: str) -> np.ndarray | None:
    """The upper bounds of an outcome in `observed_data`, or None if it is not censored."""
    name = group(fit, "observed_data")[outcome].attrs.get("upper")
    return None if name is None else group(fit, "constant_data")[name].values


def require_fit_of(model: Model, fit: Fit) -> dict[str, np.ndarray]:
    """The latents' draws, once the stored data and log densities show that they are the model's."""
    draws = latent_draws(model, fit)
    stored = group(fit, "observed_data") if has_group(fit, "observed_data") else {}
    for outcome in model.outcomes:
        if outcome.value is None:
            continue
        if outcome.name not in stored or not np.array_equal(
            np.ravel(stored[outcome.name]), np.ravel(outcome.value), equal_nan=True
        ):
            raise ModelError(f"This fit was made from other values of {outcome.name!r}.")
        bounds = (stored_upper(fit, outcome.name), outcome.upper)
        theirs, ours = (np.ravel(outcome.value if upper is None else upper) for upper in bounds)
        if not np.array_equal(theirs, ours, equal_nan=True):
            raise ModelError(f"This fit was made with other censoring of {outcome.name!r}.")
    lp = statistics(fit).get("lp")
    if lp is not None and "format_version" in attributes(fit):
        settings, _ = as_settings(model, draws)
        rows = np.linspace(0, lp.size - 1, _DRAWS_CHECKED).astype(int)
        some = Settings(model, {name: v[rows] for name, v in settings.values.items()}, len(rows))
        matches = np.isclose(
            some.evaluate(log_joint(model)), lp.ravel()[rows], rtol=1e-7, atol=1e-6
        )
        # A draw that rounded onto the edge of its support can lose its density, so most will do.
        if matches.mean() < 0.5:
            raise ModelError(
                f"This is not a fit of {model.name!r}: the log density at its draws differs, so "
                "it was made with other priors or other predictors."
            )
    return draws
