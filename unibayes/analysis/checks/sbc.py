"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018).

Draw θ from the prior and y given θ. Then θ is itself a draw from the posterior given y, so its
rank r among L independent draws from a right method is uniform on 0, ..., L. That holds for any
function of θ and y too, and the log likelihood shows faults that no one latent does, such as a
method that ignores the data.

Each fit is thinned to its own effective size, so L varies. The fractional rank (r + U) / (L + 1),
with U uniform on (0, 1), is uniform whatever L is.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from unibayes import results
from unibayes.analysis.checks.sbc_ranks import Calibration
from unibayes.analysis.checks.simulated_data import (
    draw_truths,
    require_data_to_simulate,
    with_simulated_data,
)
from unibayes.density import Settings, unused_name, why_no_likelihood
from unibayes.density.terms import add_up, or_minus_infinity
from unibayes.engine import REGISTRY, Context, Progress, Request, as_count, resolve_seed
from unibayes.engine.executors import Workers
from unibayes.errors import DataError, InferenceError, UnsupportedError
from unibayes.inference.infer import infer_quietly
from unibayes.inference.method_choice import Method, as_request, require_support
from unibayes.language import Deterministic, Latent, Model, require_model
from unibayes.language.model import count_elements
from unibayes.limits import require_memory
from unibayes.numerics.convergence import convergence
from unibayes.results import Fit

_PILOT_DRAWS = 1000
_BATCHES = 4
_ROUNDING = 1e-14
_COPIES = 4  # A rank and its size, by replicate and joined. The pilot's draws are copied as often.


class Replicate(NamedTuple):
    """What is kept of one fit."""

    ranks: np.ndarray
    sizes: np.ndarray
    """How many draws each rank is among."""
    fault: str | None
    """A fault that the method reported, or that it diverged."""


def calibrate(
    model: Model,
    method: Method = None,
    *,
    backend: str = "native",
    replicates: int = 200,
    seed: int | np.random.Generator | None = None,
    init: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    cores: int | None = None,
    executor: Workers | None = None,
    **options: Any,
) -> Calibration:
    """Check a method on a model, by fitting data sets whose true values are known.

    Args:
        model: it gives the prior, the design, and which outcomes are missing or censored.
        method: as for `infer`. It must give draws, and not a point.
        backend: as for `infer`.
        replicates: how many data sets to simulate and fit. More show smaller faults.
        seed: one seed gives the same result wherever it runs, and every method the same data sets.
        init: starting values for every fit.
        progress: whether to show a bar; by default only in a terminal or a notebook.
        cores: for each fit; by default all of them, or one on an executor.
        executor: runs the replicates, which otherwise go one at a time.
        **options: options of the method, such as `draws=500`.

    >>> @ub.model
    ... def trial():
    ...     ub.observe("cured", dist.Binomial(16, ub.latent("p", dist.Beta(1, 1))), None)
    >>> ub.calibrate(trial(), "exact", replicates=20, seed=1).verdict
    'passed'
    """
    count, engine = as_count("replicates", replicates, 2), REGISTRY.get(backend)
    context = Context(resolve_seed(seed), executor=executor, progress=Progress(progress))
    _require_room(model := require_model(model), count)
    model = _pilot_model(model, *context.generators(1, stream=1))
    request = as_request(model, method, engine, options)
    if request.kind == "point":
        raise UnsupportedError(
            f"{request.name} gives a point, which has no ranks. ub.risk judges an estimator."
        )
    require_support(model, request, engine)
    labels, elements = _ranked_elements(model, *context.generators(1, stream=2))
    if executor is not None and cores is None:
        cores = 1
    arguments = {"backend": backend, "init": init, "cores": cores}
    task = functools.partial(_replicate, model, request, arguments, elements)
    seeds, answers = context.seeds(count), []
    # A bar can move only between batches, each of which waits for its slowest fit.
    batch = 1 if executor is None else -(-count // (_BATCHES if context.progress.shown else 1))
    with context.progress.task(f"{model.name}: calibrating {request.name}", count):
        for start in range(0, count, batch):
            answers += (done := context.map(task, seeds[start : start + batch]))
            context.progress.advance(len(done))
    return _collect(f"{request.name} on {backend}, for {model.name!r}", labels, answers)


def _require_room(model: Model, count: int) -> None:
    elements = count_elements(*model.latents, *model.deterministics)
    require_memory(
        _COPIES * max(count, _PILOT_DRAWS) * elements,
        f"a calibration of {elements:,} quantities in {count:,} replicates",
        "Calibrate a smaller model, record fewer deterministics, or ask for fewer replicates.",
    )


def _pilot_model(model: Model, rng: np.random.Generator) -> Model:
    """The model with every outcome that the replicates observe, or a refusal to simulate it."""
    require_data_to_simulate(model)
    if factors := [x.name for x in model.factors if not x.value.is_known]:
        raise UnsupportedError(
            f"Calibration draws true values from the prior, which the factor {factors[0]!r} "
            "prevents. Write it into the priors, as with Truncated, or use ub.crosscheck."
        )
    try:
        simulated = with_simulated_data(draw_truths(model, 1, rng), rng)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"{error} Calibration needs proper priors and outcomes that can be simulated; "
            "ub.crosscheck does not."
        ) from None
    except (DataError, InferenceError):
        return model  # Only this draw failed, and the replicates will say how often one does.
    return model if any(y.value is not None for y in model.outcomes) else simulated


def _ranked_elements(model: Model, rng: np.random.Generator) -> tuple[list[str], np.ndarray]:
    """The labels of what is ranked, and where the scalars that can vary are among them all."""
    pilot = {name: x[None] for name, x in draw_truths(model, _PILOT_DRAWS, rng).values.items()}
    prior = results.result(model, {"posterior": results.draws_group(model, pilot, {})})
    elements = results.elements(prior)
    labels = elements.varying().labels
    positions = np.flatnonzero(np.isin(elements.labels, labels))
    if why_no_likelihood(model):
        return labels, positions
    return [*labels, unused_name(model, "log_likelihood")], np.append(positions, -1)


def _replicate(
    model: Model,
    request: Request,
    arguments: dict[str, Any],
    elements: np.ndarray,
    seed: np.random.SeedSequence,
) -> Replicate | DataError | InferenceError:
    rng = np.random.default_rng(seed)
    try:
        truth = draw_truths(model, 1, rng)
        simulated = with_simulated_data(truth, rng)
        fit = infer_quietly(
            simulated, request, seed=rng, progress=False, log_likelihood=False, **arguments
        )
    except (DataError, InferenceError) as error:
        return error
    attrs = results.attributes(fit)
    if attrs["interrupted"]:
        raise KeyboardInterrupt
    # Resampled draws come in random order, so only their weights show how few they are worth.
    worth = attrs.get("ess", math.inf) if request.kind == "weighted" else math.inf
    ranks, sizes = fractional_ranks(*_quantities(simulated, truth, fit, elements), rng, worth)
    faults = [cause for _, cause, _ in results.json_attribute(fit, "problems", [])]
    if np.any(results.statistics(fit).get("diverging", False)):
        faults.append("some transitions diverged")
    return Replicate(ranks, sizes, next(iter(faults), None))


def _quantities(
    model: Model, truth: Settings, fit: Fit, elements: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The true value of each ranked quantity, and its draws as (element, chain, draw)."""
    draws, lead = results.as_settings(model, results.latent_draws(model, fit))
    both = {name: np.concatenate([truth.values[name], x]) for name, x in draws.values.items()}
    outputs = [x.value for x in model.sites if isinstance(x, Latent | Deterministic)]
    if not why_no_likelihood(model):
        terms = results.likelihood_terms(model)
        outputs.append(or_minus_infinity(add_up([term.total() for term in terms])))
    values = Settings(model, both, draws.count + 1).evaluate_all(outputs)
    rows = np.vstack([x.reshape(len(x), x[0].size).T for x in values], dtype=float)[elements]
    return rows[:, 0], rows[:, 1:].reshape(len(rows), *lead)


@np.errstate(all="ignore")
def fractional_ranks(
    truths: np.ndarray, draws: np.ndarray, rng: np.random.Generator, most: float = math.inf
) -> tuple[np.ndarray, np.ndarray]:
    """Each truth's place in (0, 1) among its thinned (chain, draw) draws, and how many they are."""
    # Any order will do if it is the same for both, so NaN goes last.
    truths, draws = (np.clip(np.nan_to_num(x, nan=1e300), -1e300, 1e300) for x in (truths, draws))
    numbers, total = convergence(draws), draws[0].size
    # Draws that never move have no ESS. They are either certain, or shown up by their ranks.
    sizes = np.fmin(numbers.ess_bulk, numbers.ess_tail)
    sizes = np.fmin(sizes, min(total, most)).clip(1).astype(int)
    ranks = np.empty(len(truths))
    for i, (truth, size) in enumerate(zip(truths, sizes, strict=True)):
        gaps = draws[i].ravel()[(2 * np.arange(size) + 1) * total // (2 * size)] - truth
        slack = _ROUNDING * abs(truth)
        below, tied = np.sum(gaps < -slack), np.sum(np.abs(gaps) <= slack)
        ranks[i] = (below + (tied + 1) * rng.random()) / (size + 1)
    return ranks, sizes


def _collect(
    subject: str, labels: list[str], answers: list[Replicate | DataError | InferenceError]
) -> Calibration:
    import pandas as pd

    fitted = {i: answer for i, answer in enumerate(answers) if isinstance(answer, Replicate)}
    errors = [answer for answer in answers if not isinstance(answer, Replicate)]
    if len(fitted) < 2:
        raise errors[0]
    ranks, sizes, faults = zip(*fitted.values(), strict=True)
    index = pd.Index(list(fitted), name="replicate")
    return Calibration(
        ranks=pd.DataFrame(np.array(ranks), index, labels),
        _sizes=np.array(sizes),
        _subject=subject,
        _errors=[str(error) for error in errors],
        _faults=[fault for fault in faults if fault],
    )
