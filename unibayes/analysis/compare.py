"""Several models of the same data, in one table."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from unibayes import results
from unibayes.analysis.crossval.loo import loo
from unibayes.analysis.evidence.bayes_factor import evidence_of
from unibayes.analysis.evidence.bic import bic
from unibayes.analysis.evidence.comparability import Basis, require_same_data, why_constants_differ
from unibayes.analysis.evidence.methods import Job
from unibayes.engine import REGISTRY, Context, resolve_seed
from unibayes.engine.executors import Workers
from unibayes.errors import InferenceError, ModelError, UnsupportedError
from unibayes.inference.infer import infer_quietly
from unibayes.language import Model, require_model
from unibayes.numerics.psis import MOST_PARETO_K
from unibayes.results import Fit
from unibayes.results.diagnosis import diagnose

COLUMNS = ["log_evidence", "se", "probability", "bic", "elpd_loo", "elpd_se", "notes"]


class _Elements(NamedTuple):
    """Part of a model's row."""

    numbers: dict[str, float]
    notes: list[str]


def compare(
    models: Sequence[Model] | Mapping[str, Model],
    fits: Sequence[Fit | None] | Mapping[str, Fit | None] | None = None,
    *,
    prior: Sequence[float] | Mapping[str, float] | None = None,
    backend: str = "native",
    seed: int | np.random.Generator | None = None,
    executor: Workers | None = None,
) -> Any:
    """A data frame of evidence, posterior probability, BIC and PSIS-LOO, with a row for each model.

    A number that does not apply is NaN, and `notes` says why. Models of different data are refused.

    Args:
        models: a list, named after their functions, or a dict.
        fits: a list or a dict like `models`. A model that has no fit is fitted here.
        prior: the models' prior weights, as a list or a dict; by default equal.
        backend: where the missing fits are made.
        seed: one seed gives the same table, wherever the work is done.
        executor: a `concurrent.futures.Executor` or a Dask `Client`; each model is one task.
    """
    import pandas as pd

    named = _named(models)
    log_prior = _log_prior(prior, list(named))
    bases = [replace(Basis.of(model), name=name) for name, model in named.items()]
    pairs = itertools.combinations(bases, 2)
    doubts = list(dict.fromkeys(note for a, b in pairs for note in require_same_data(a, b)))
    REGISTRY.get(backend)
    context = Context(resolve_seed(seed), executor=executor)
    tasks = [
        (Job(model, fit, backend, resolve_seed(rng)), _why_no_evidence(basis, bases))
        for model, fit, basis, rng in zip(
            named.values(),
            _mirrored(fits, list(named), "fits"),
            bases,
            context.generators(len(named)),
            strict=True,
        )
    ]
    rows = context.map(_row, tasks)

    table = pd.DataFrame([row.numbers for row in rows], list(named), COLUMNS, dtype=float)
    log_posterior = table["log_evidence"].to_numpy() + log_prior
    if np.isfinite(log_posterior.max()):
        table["probability"] = special.softmax(log_posterior)
        if weak := [x for x, row in zip(named, rows, strict=True) if not row.numbers["reliable"]]:
            doubts.append(f"The probability is NOT reliable: it uses the evidence of {weak[0]!r}.")
    else:
        doubts.append("No probability: it needs the evidence of every model.")
    if len({row.numbers["terms"] for row in rows if "terms" in row.numbers}) > 1:
        doubts.append("The models split the data into different terms: BIC and LOO do not compare.")
    table["notes"] = [" ".join([*row.notes, *doubts]) for row in rows]
    return table.rename_axis("model")


def _named(models: Sequence[Model] | Mapping[str, Model]) -> dict[str, Model]:
    if not isinstance(models, Sequence | Mapping) or not models:
        raise ModelError("`models` must be a list or a dict of models, with at least one.")
    if isinstance(models, Mapping):
        return {name: require_model(model) for name, model in models.items()}
    seen: Counter[str] = Counter()
    named = {}
    for model in map(require_model, models):
        seen[model.name] += 1
        named[model.name + f" ({seen[model.name]})" * (seen[model.name] > 1)] = model
    return named


def _mirrored(given: Any, names: list[str], what: str) -> list[Any]:
    """A value, or None, for each model."""
    if given is None:
        return [None] * len(names)
    if hasattr(given, "keys") and not hasattr(given, "groups"):
        if unknown := [name for name in given.keys() if name not in names]:  # noqa: SIM118
            raise ModelError(f"`{what}` names {unknown[0]!r}, but the models are {names}.")
        return [given.get(name) for name in names]
    if not isinstance(given, Sequence | np.ndarray) or len(given) != len(names):
        raise ModelError(f"`{what}` must be a dict, or a list with one for each of {names}.")
    return list(given)


def _log_prior(prior: Any, names: list[str]) -> np.ndarray:
    if prior is None:
        return np.zeros(len(names))
    given = _mirrored(prior, names, "prior")
    is_weight = [isinstance(x, int | float | np.number) and 0 <= x < math.inf for x in given]
    if not all(is_weight) or not any(given):
        raise ModelError(f"`prior` needs a weight from 0 up for each of {names}, not all 0.")
    with np.errstate(divide="ignore"):
        return np.log(np.array(given, dtype=float))


def _why_no_evidence(basis: Basis, bases: list[Basis]) -> str | None:
    reasons = (why_constants_differ(basis, other) for other in bases if basis.unnormalized)
    return next(filter(None, reasons), None)


def _row(task: tuple[Job, str | None]) -> _Elements:
    job, refusal = task
    parts = [
        _Elements({}, [f"No evidence: {refusal}"])
        if refusal
        else _attempt("evidence", _evidence, job),
        _attempt("BIC", _bic, job),
        _attempt("LOO", _loo, job),
    ]
    numbers = {column: value for part in parts for column, value in part.numbers.items()}
    return _Elements(numbers, [note for part in parts for note in part.notes])


def _attempt(what: str, compute: Callable[[Job], _Elements], job: Job) -> _Elements:
    try:
        return compute(job)
    except (InferenceError, ModelError, UnsupportedError) as error:
        return _Elements({}, [f"No {what}: {error}"])


def _evidence(job: Job) -> _Elements:
    found = evidence_of(job, "auto")
    warning = ["The evidence is NOT reliable."] * (not found.reliable)
    numbers = {"log_evidence": found.log_evidence, "se": found.se, "reliable": found.reliable}
    return _Elements(numbers, [*warning, *found.notes])


def _bic(job: Job) -> _Elements:
    found = bic(job.model, backend=job.backend, seed=job.seed)
    values = sum(map(len, Basis.of(job.model).observed.values()))
    if found.n_params and found.n_obs == 1 < values:
        raise UnsupportedError("the outcome is one joint term. Give n to ub.bic as `n_obs=`.")
    notes = [f"BIC: {note}." for note in found.notes]
    return _Elements({"bic": found.value, "terms": found.n_obs}, notes)


def _loo(job: Job) -> _Elements:
    outcomes = [x for x in job.model.outcomes if x.value is not None]
    if names := [x.name for x in outcomes if not x.distribution._is_normalized]:
        raise UnsupportedError(f"the density of {names[0]!r} is not normalised.")
    if (terms := _count_terms(job.model)) < 2:
        raise UnsupportedError("the likelihood does not split into a term for each observation.")
    model, draws, notes = job.model, {}, []
    # A row's own discrete label is best summed out, but a shared one would join the terms.
    with suppress(UnsupportedError):
        model = job.smooth if _count_terms(job.smooth) == terms else model
    if any(latent.value.size for latent in model.latents):
        fit = job.fit
        if fit is None or not _can_weigh(fit, model):
            fit = infer_quietly(model, backend=job.backend, seed=job.seed, log_likelihood=False)
        draws = results.latent_draws(model, fit)
        if problems := diagnose(fit).problems:
            notes.append(f"LOO uses a fit with a problem: {problems[0]}")
    found = loo(model, draws)
    if count := int((found.pareto_k > MOST_PARETO_K).sum()):
        notes.append(f"LOO is not reliable: Pareto k is over 0.7 for {count} of {terms} terms.")
    return _Elements({"elpd_loo": found.elpd, "elpd_se": found.se, "terms": terms}, notes)


def _can_weigh(fit: Fit, model: Model) -> bool:
    posterior = results.group(fit, "posterior")
    is_whole = all(latent.name in posterior for latent in model.latents)
    return is_whole and results.attributes(fit).get("kind") not in ("point", "approximate")


def _count_terms(model: Model) -> int:
    return sum(term.formula.size for term in results.likelihood_terms(model))
