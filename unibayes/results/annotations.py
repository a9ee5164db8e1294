"""What a diagnosis needs to know of the model, kept as attributes of the posterior's variables."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.density import Settings, terms
from unibayes.density.enumeration import finite_range
from unibayes.density.forward import draw_prior
from unibayes.errors import UnibayesError, UnsupportedError
from unibayes.language import Latent, Model
from unibayes.numerics.convergence import FEWEST_DRAWS
from unibayes.passes.marginalize import eliminate

_MOST_VALUES = 8
_PROBES = 512
_FEWEST_WITNESSES = 40  # So many agree with an element by chance once in 2 ** 40 times.
_NUMBERS_AT_ONCE = 2**23


def annotations(
    model: Model, draws: Mapping[str, np.ndarray], recovered: list[str]
) -> dict[str, dict[str, Any]]:
    """For each latent: its elements that cannot move, and which remedies the library would take.

    The `recovered` latents were drawn exactly, so they cannot be stuck.
    """
    found: dict[str, dict[str, Any]] = {}
    for latent in model.latents:
        attrs = found[latent.name] = {}
        constant = latent.prior.support.constant_elements(latent.prior.event_shape)
        x = draws[latent.name]
        if latent.is_discrete and latent.name not in recovered and x.shape[1] >= FEWEST_DRAWS:
            is_still = (x == x[0, 0]).all((0, 1))
            is_settled = _settled(model, latent, x[0, 0], is_still)
            constant = [*constant, *map(tuple, np.argwhere(is_settled).tolist())]
            if (is_still & ~is_settled).any():
                attrs["can_be_summed_out"] = int(_can_be_summed_out(model, latent))
        if constant:
            attrs["constant_cells"] = json.dumps(constant)
        if graph.variables(latent.expressions()):  # It is a hierarchy's.
            if latent.noncentered is not None:
                attrs["noncentered"] = int(latent.noncentered)
            if not latent.noncentered and _can_be_noncentred(latent):
                attrs["can_be_noncentred"] = 1
    return found


def _settled(model: Model, latent: Latent, value: np.ndarray, is_still: np.ndarray) -> np.ndarray:
    """The still elements that can have no other value, as where a species was seen at a site.

    Their draws look like those of a stuck chain, so the model is asked. The latents are drawn from
    the prior, and each still element gets its value in half of the draws. It is settled if some row
    of the density is finite in many draws, and in none where the element has another value.
    """
    values, is_settled = finite_range(latent), np.zeros(latent.shape, dtype=bool)
    if not is_still.any() or values is None or len(values) > _MOST_VALUES:
        return is_settled
    if len(values) == 1:
        return is_still
    rng = np.random.default_rng(0)
    try:
        probes = draw_prior(model, _PROBES, rng)
    except UnibayesError:
        return is_settled
    shape = probes[latent.name].shape
    shifts = rng.integers(1, len(values), shape) * rng.integers(2, size=shape)
    probes[latent.name] = values[0] + (value - values[0] + shifts) % len(values)
    has_other = (shifts[:, is_still] > 0).astype(np.float32).T
    found = np.zeros(len(has_other), dtype=bool)
    for is_finite in _finite_rows(model, latent, probes):
        step = 1 + _NUMBERS_AT_ONCE // len(has_other)
        for rows in np.split(is_finite, range(step, is_finite.shape[1], step), axis=1):
            found |= (has_other @ rows.astype(np.float32) == 0).any(1)
    is_settled[is_still] = found
    return is_settled


def _finite_rows(
    model: Model, latent: Latent, probes: Mapping[str, np.ndarray]
) -> Iterator[np.ndarray]:
    """For each term that uses a latent, as (probe, row), where its telling rows are finite."""
    for pointwise in (term.pointwise() for term in terms(model)):
        if any(x is latent.value for x in graph.variables([pointwise])):
            step = 1 + _NUMBERS_AT_ONCE // max(pointwise.size, 1)
            parts = []
            for start in range(0, _PROBES, step):
                some = {name: x[start : start + step] for name, x in probes.items()}
                at = Settings(model, some, len(some[latent.name]))
                parts.append(at.evaluate(pointwise).reshape(at.count, -1) > -np.inf)
            is_finite = np.concatenate(parts)
            counts = is_finite.sum(0)
            yield is_finite[:, (counts >= _FEWEST_WITNESSES) & (counts < _PROBES)]


def _can_be_summed_out(model: Model, latent: Latent) -> bool:
    try:
        eliminate(model, latent.name)
    except UnsupportedError:
        return False
    return True


def _can_be_noncentred(latent: Latent) -> bool:
    if latent.ordered and not latent.is_iid:
        return False
    try:
        latent.prior._standardized()
    except UnsupportedError:
        return False
    return True
