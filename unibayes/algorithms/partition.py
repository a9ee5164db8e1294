"""The partition function Z = ∫ f, by enumeration, importance sampling or annealing.

Annealed importance sampling (Neal 2001) leads independent chains from a reference q through
q^(1 - β) f^β. Each gains the weight Π (f / q)^Δβ, whose mean is Z. With one stage it is plain
importance sampling. The reference, the moves and the number of stages are settled on other draws
beforehand, so the weights are independent, and their scatter gives the standard error.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import special

from unibayes import graph, results
from unibayes.algorithms.unnormalized_sample import Sample
from unibayes.dist.energies.chains import Chains
from unibayes.dist.energies.energy import Energy, Form
from unibayes.dist.energies.tempering import require_mass, survey
from unibayes.dist.unnormalized import Unnormalized
from unibayes.engine import ONE_BLAS_THREAD, as_count, resolve_seed
from unibayes.engine.compiler import compiled
from unibayes.errors import ModelError, UnsupportedError, suggest
from unibayes.language import Model, Outcome, require_model
from unibayes.language.fitted import Fitted
from unibayes.language.frozen_values import statistics_of
from unibayes.limits import require_memory
from unibayes.numerics.psis import smooth_rows
from unibayes.numerics.weights import effective_size, fault_of_weights, relative_variance
from unibayes.passes.call_again import call_again
from unibayes.passes.fix import fix
from unibayes.results import Fit, Verdict
from unibayes.results.inputs import stored_statistics

_METHODS = ("auto", "enumeration", "importance", "annealing")
_LISTED_BY_DEFAULT, _MOST_LISTED = 2**22, 2**30
_DRAWS = {"importance": 100_000, "annealing": 4000}
_FEWEST_DRAWS, _ELEMENT_STEPS = 1000, 8_000_000
"""By default there are fewer draws where they would move more elements than this in all."""
_HARMLESS_WEIGHT = 20
"""As a multiple of the mean weight."""
_PILOTS = 256
_LEAST_SHARES = {"importance": 0.2, "annealing": 0.7}
"""Of the pilots, in effective size, for importance sampling to do, and for the stages to."""
_FEWEST_STAGES, _MOST_STAGES = 8, 2048
_ELEMENTS_PER_CHUNK = 2**18


@dataclass(frozen=True, repr=False, eq=False)
class Partition(Verdict):
    """log Z of one row; an array over the rows if their densities differ."""

    value: Any
    se: Any
    """The Monte Carlo error, at the given values of the latents; 0 for enumeration."""
    method: str
    reliable: bool
    notes: tuple[str, ...] = ()
    """Why it is not reliable."""

    def __str__(self) -> str:
        error = np.max(self.se)
        digits = 6 if not error else max(0, 1 - math.floor(math.log10(error)))
        number = f"{np.min(self.value):.{digits}f}"
        if np.ndim(self.value):
            number = f"{number} to {np.max(self.value):.{digits}f} over {np.size(self.value)} rows"
        number += f" ± {error:.{digits}f}" * bool(error)
        title = f"log Z: {number} ({self.method}{', not reliable' * (not self.reliable)})"
        return "\n".join([title, *(f"  - {note}" for note in self.notes)])


def log_partition(
    model: Model | Unnormalized,
    at: Fit | Mapping[str, Any] | None = None,
    *,
    name: str | None = None,
    method: Literal["auto", "enumeration", "importance", "annealing"] = "auto",
    draws: int | None = None,
    seed: int | np.random.Generator | None = None,
) -> Partition:
    """The log of the constant that an `Unnormalized` lacks, with its Monte Carlo error.

    >>> log_partition(Unnormalized(lambda s: 0 * s.sum(), event_shape=3, values=[0, 1]))
    log Z: 2.079442 (enumeration)

    Args:
        model: a model with such an outcome, or the distribution itself.
        at: a point estimate of the model, or values of its latents by name.
        name: the outcome, if there are several.
        method: "auto" enumerates where that is quick, then tries importance sampling, and then
            anneals.
        draws: how many weights to average; by default up to 100,000, or 4,000 if annealed.
        seed: one seed gives the same estimate.
    """
    if method not in _METHODS:
        raise UnsupportedError(f"There is no method {method!r}. {suggest(method, _METHODS)}")
    count = None if draws is None else as_count("draws", draws, 100)
    form, sample = _form_of(model, at, name)
    energy, rng = Energy(form, compiled), np.random.default_rng(resolve_seed(seed))
    states = form.space.size * form.members

    def shaped(x: np.ndarray) -> Any:
        return x.reshape(form.log_f.shape) if form.log_f.ndim else x.item()

    with np.errstate(all="ignore"), ONE_BLAS_THREAD:
        if method == "enumeration" or (method == "auto" and states <= _LISTED_BY_DEFAULT):
            value = _enumerate(energy)
            return Partition(shaped(value), shaped(np.zeros(value.shape)), "enumeration", True)
        first = sample.students(0.5) if sample and form.space.values is None else None
        chains = survey(energy, rng, first)
        chains.is_tuning = False
        stages = _stages(chains, method)
        chosen = "importance" if stages == 1 else "annealing"
        room = _ELEMENT_STEPS // (stages * form.x.size)
        count = count or min(_DRAWS[chosen], max(_FEWEST_DRAWS, room))
        require_memory(4 * count * form.members, f"{count:,} weights", "Lower `draws`.")
        log_weights = _anneal(chains, stages, count)
    require_mass(log_weights.T)
    value = special.logsumexp(log_weights, 1) - math.log(count)
    se = np.sqrt([relative_variance(row) for row in log_weights])
    # Where the Cauchy takes over from the t, bounded weights can have the shape of a heavy tail.
    is_bounded = log_weights.max(1) - value < math.log(_HARMLESS_WEIGHT)
    shapes = np.where(is_bounded, 0, smooth_rows(log_weights)[1])
    faults = map(fault_of_weights, log_weights, shapes)
    remedy = 'Use method="annealing"' if stages == 1 else "Raise `draws`"
    notes = tuple(f"{fault[0].upper()}{fault[1:]}. {remedy}." for fault in faults if fault)[:1]
    return Partition(shaped(value), shaped(se), chosen, not notes, notes)


def _enumerate(energy: Energy) -> np.ndarray:
    space = energy.space
    if space.size * energy.members > _MOST_LISTED:
        states = "is continuous" if space.values is None else "has too many states"
        raise UnsupportedError(
            f"Enumeration sums at most {_MOST_LISTED:,} terms, and this density {states}. Use "
            'method="annealing".'
        )
    sums = np.array([special.logsumexp(chunk, 0) for chunk in energy.of_all_states()])
    require_mass(sums)
    return special.logsumexp(sums, 0)


def _stages(chains: Chains, method: str) -> int:
    """The fewest that keep the weights of some pilot chains even."""

    def is_even(stages: int, least_share: float) -> bool:
        sizes = np.nan_to_num([effective_size(row) for row in _anneal(chains, stages, _PILOTS)])
        return bool(np.quantile(sizes, 0.1) >= least_share * _PILOTS)

    if method == "importance" or (method == "auto" and is_even(1, _LEAST_SHARES["importance"])):
        return 1
    # No number of stages revives the chains that start where f is as good as zero.
    first = _anneal(chains, 1, _PILOTS)
    alive = np.quantile((first > first.max(1, keepdims=True) - _MOST_STAGES**2).mean(1), 0.1)
    stages = _FEWEST_STAGES
    while stages < _MOST_STAGES and not is_even(stages, alive * _LEAST_SHARES["annealing"]):
        stages *= 2
    return stages


def _anneal(chains: Chains, stages: int, count: int) -> np.ndarray:
    """The log weights of `count` independent chains, in a row for each member."""
    powers = np.linspace(0, 1, stages + 1) ** 2
    chunks = math.ceil(count * chains.states[0].size / _ELEMENTS_PER_CHUNK)
    log_weights = np.zeros((chunks, math.ceil(count / chunks), chains.energy.members))
    for chunk in log_weights:
        chains.restart(chains.reference.draw(len(chunk), chains.rng))
        for power, rise in zip(powers, np.diff(powers), strict=False):
            if power:
                chains.step(power)
            chunk += rise * chains.log_ratios()
    return np.concatenate(log_weights)[:count].T


def _form_of(model: Any, at: Any, name: str | None) -> tuple[Form, Sample | None]:
    """The density at given values of the latents, and any data, which show where its mass is."""
    if isinstance(model, Unnormalized):
        if at is not None or name is not None:
            raise ModelError("`at` and `name` go with a model, not with a distribution.")
        form, sample = model._bind(None)._form, None
    else:
        outcome = _outcome(_fixed(require_model(model), at), name)
        assert isinstance(outcome.distribution, Unnormalized)
        has_rows = outcome.value is not None and not np.isnan(outcome.value).all()
        form, sample = outcome.distribution._form, Sample.of(outcome) if has_rows else None
    if unknowns := [x for x in graph.variables([form.log_f]) if x is not form.x]:
        raise ModelError(f"Z depends on `{unknowns[0]}`. Give a fit, or its value in a dict.")
    return form, sample


def _fixed(model: Model, at: Any) -> Model:
    if at is None or isinstance(at, dict):
        return fix(model, **(at or {}))
    draws = results.latent_draws(model, at)
    if any(value.shape[:2] != (1, 1) for value in draws.values()):
        raise ModelError("Z is found at one point. Give a point estimate, or values in a dict.")
    if statistics_of(model.sites, model.coords):
        model = call_again(model, Fitted(statistics=stored_statistics(at)))
    return fix(model, **{key: value[0, 0] for key, value in draws.items()})


def _outcome(model: Model, name: str | None) -> Outcome:
    known = {x.name: x for x in model.outcomes if isinstance(x.distribution, Unnormalized)}
    if not known:
        raise ModelError(f"{model.name!r} has no Unnormalized outcome.")
    if name is None and len(known) > 1:
        raise ModelError(f"Say with `name=` which outcome is meant: {', '.join(known)}.")
    if name is not None and name not in known:
        raise ModelError(f"There is no Unnormalized outcome {name!r}. {suggest(name, known)}")
    return known[name or next(iter(known))]
