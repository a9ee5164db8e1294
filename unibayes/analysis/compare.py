"""Several models of the same data, in one table."""

import itertools
import math
import re
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special

from unibayes.analysis.crossval.cross_validate import CrossValidation, Design, error_of_sum
from unibayes.analysis.crossval.rows import Rows
from unibayes.analysis.crossval.stacking import stacking_weights
from unibayes.analysis.crossval.units import labels_along
from unibayes.analysis.evidence.bayes_factor import Evidence, evidence_of
from unibayes.analysis.evidence.bic import BIC, bic
from unibayes.analysis.evidence.comparability import (
    Basis,
    default_priors,
    require_same_data,
    why_constants_differ,
)
from unibayes.analysis.evidence.methods import Job
from unibayes.engine import REGISTRY, Context, Progress, resolve_seed
from unibayes.engine.executors import Workers
from unibayes.errors import DataError, InferenceError, ModelError, UnsupportedError
from unibayes.language import Model, require_model
from unibayes.results import Fit

_NUMBERS = ["log_evidence", "se", "probability", "bic"]
_NUMBERS += ["elpd_loo", "elpd_se", "elpd_diff", "diff_se", "stacking"]
_LONGEST_NOTE = 120
_REFUSALS = (InferenceError, ModelError, UnsupportedError)


@dataclass(eq=False)
class _Entry:
    """One model's row, as it is filled in."""

    job: Job
    no_evidence: str | None
    has_same_data: bool
    evidence: Evidence | None = None
    bic: BIC | None = None
    validation: CrossValidation | None = None
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        """The first sentence, which gives the cause. The call for that column gives the rest."""
        sentence = re.split(r"(?<=[^.]\.) (?=[A-Z])", text)[0]
        self.notes.append(textwrap.shorten(sentence, _LONGEST_NOTE, placeholder=" …"))


def compare(
    models: Sequence[Model] | Mapping[str, Model],
    fits: Sequence[Fit | None] | Mapping[str, Fit | None] | None = None,
    *,
    prior: Sequence[float] | Mapping[str, float] | None = None,
    by: Any = None,
    folds: Any = None,
    ahead: int | None = None,
    outcome: str | None = None,
    backend: str = "native",
    seed: int | np.random.Generator | None = None,
    executor: Workers | None = None,
    progress: bool | None = None,
) -> Any:
    """A data frame of evidence, posterior probability, BIC and cross-validation, a row a model.

    A number that does not apply is NaN, and `notes` says why. Models of different data are refused.

    Args:
        models: a list, named after their functions, or a dict.
        fits: a list or a dict like `models`. A model that has no fit is fitted here.
        prior: the models' prior weights, as a list or a dict; by default equal.
        by: as in `cross_validate`. Only one of the models need have a dimension of this name.
        folds: as in `cross_validate`. Every model gets the same folds.
        ahead: as in `cross_validate`.
        outcome: cross-validate only this outcome. The models may then differ in their others.
        backend: where the missing fits are made.
        seed: one seed gives the same table, wherever the work is done.
        executor: a `concurrent.futures.Executor` or a Dask `Client`, for the models and the refits.
        progress: whether refits show a bar; by default only in a terminal or a notebook.

    >>> @ub.model
    ... def coin(flips):
    ...     ub.observe("flips", dist.Bernoulli(ub.latent("p", dist.Beta(1, 1))), flips)
    >>> model = coin([1, 1, 0, 1, 1, 1, 1, 1, 0, 1])
    >>> table = ub.compare({"bent": model, "fair": ub.fix(model, p=0.5)}, seed=1)
    >>> table.probability.round(2).to_dict()
    {'bent': 0.67, 'fair': 0.33}
    """
    named = _named(models)
    log_prior = _log_prior(prior, list(named))
    bases = [replace(Basis.of(model), name=name) for name, model in named.items()]
    doubts, has_same_data = _doubts_of_data(bases, outcome)
    REGISTRY.get(backend)
    context = Context(resolve_seed(seed), executor=executor, progress=Progress(progress))
    entries = [
        _Entry(
            Job(model, fit, backend, resolve_seed(rng)), _why_no_evidence(x, bases), has_same_data
        )
        for model, fit, x, rng in zip(
            named.values(),
            _mirrored(fits, list(named), "fits"),
            bases,
            context.generators(len(named)),
            strict=True,
        )
    ]
    order = (*bases[0].observed, *bases[0].factors)
    by, folds = (_shared_labels(x, list(named.values()), outcome, order) for x in (by, folds))
    designs: list[Design | str] = []
    for model in named.values():
        try:
            designs.append(
                Design(Rows(model, outcome, order), by, folds, ahead, None, context.seed)
            )
        except UnsupportedError as error:
            designs.append(str(error))

    entries = context.map(_with_evidence_and_bic, entries)
    for entry, design in zip(entries, designs, strict=True):
        _cross_validate(entry, design, replace(context, seed=entry.job.seed))
    return _table(dict(zip(named, entries, strict=True)), log_prior, doubts)


def _named(models: Sequence[Model] | Mapping[str, Model]) -> dict[str, Model]:
    given = list(models.values()) if isinstance(models, Mapping) else models
    if any(
        hasattr(x, "posterior") for x in [models, *(given if isinstance(given, Sequence) else ())]
    ):
        raise ModelError(
            "ub.compare needs the models, which a fit does not hold. Pass them first, and their "
            "fits second: ub.compare({'a': model_a, 'b': model_b}, {'a': fit_a, 'b': fit_b})."
        )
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


def _doubts_of_data(bases: list[Basis], outcome: str | None) -> tuple[list[str], bool]:
    """Notes on the data, and whether all of them are the same, and not only those of `outcome`."""
    try:
        pairs = itertools.combinations(bases, 2)
        return list(dict.fromkeys(x for pair in pairs for x in require_same_data(*pair))), True
    except DataError:
        if outcome is None:
            raise
    return _doubts_of_data([basis.only(outcome) for basis in bases], None)[0], False


def _why_no_evidence(basis: Basis, bases: list[Basis]) -> str | None:
    reasons = (why_constants_differ(basis, other) for other in bases if basis.unnormalized)
    return next(filter(None, reasons), None)


def _shared_labels(
    given: Any, models: list[Model], outcome: str | None, order: Sequence[str]
) -> Any:
    """A dimension's name as a label for each row, since a pooled model has no such dimension."""
    owners = [model for model in models if isinstance(given, str) and given in model.coords]
    return labels_along(Rows(owners[0], outcome, order), given) if owners else given


def _with_evidence_and_bic(entry: _Entry) -> _Entry:
    job = entry.job
    if not entry.has_same_data:
        entry.note("No evidence or BIC: the models differ in their other outcomes.")
        return entry
    try:
        if entry.no_evidence:
            raise UnsupportedError(entry.no_evidence)
        entry.evidence = found = evidence_of(job, "auto")
        if not found.reliable:
            entry.note(f"The evidence is NOT reliable: {found.notes[0]}")
    except _REFUSALS as error:
        entry.note(f"No evidence: {error}")
    try:
        entry.bic = bic(job.model, backend=job.backend, seed=job.seed)
        for note in entry.bic.notes:
            entry.note(f"BIC: {note}.")
    except _REFUSALS as error:
        entry.note(f"No BIC: {error}")
    return entry


def _cross_validate(entry: _Entry, design: Design | str, context: Context) -> None:
    try:
        if isinstance(design, str):
            raise UnsupportedError(design)
        found = design.run(entry.job.fit, entry.job.backend, context)
        if not found.reliable:
            raise InferenceError(found.notes[0])
    except _REFUSALS as error:
        entry.note(f"No LOO: {error}")
    else:
        entry.validation = found
        entry.notes += found.notes


def _table(entries: dict[str, _Entry], log_prior: np.ndarray, doubts: list[str]) -> Any:
    import pandas as pd

    table = pd.DataFrame(
        np.nan, pd.Index(list(entries), name="model", tupleize_cols=False), _NUMBERS
    )
    rows = list(entries.values())
    evidences = [row.evidence for row in rows]
    table["log_evidence"] = [x.log_evidence if x else np.nan for x in evidences]
    table["se"] = [x.se if x else np.nan for x in evidences]
    table["bic"] = [row.bic.value if row.bic else np.nan for row in rows]
    table["reliable"] = [x is None or x.reliable for x in evidences]

    log_posterior = table["log_evidence"].to_numpy() + log_prior
    if np.isfinite(log_posterior.max()):
        table["probability"] = special.softmax(log_posterior)
        if weak := list(table.index[~table["reliable"]]):
            doubts.append(f"The probability is NOT reliable: it uses the evidence of {weak[0]!r}.")
        doubts += default_priors([x._basis for x in evidences if x])
    elif rows[0].has_same_data:
        doubts.append("No probability: it needs the evidence of every model.")
    if len({row.bic.n_obs for row in rows if row.bic}) > 1:
        doubts.append("The BICs count the data differently: give ub.bic one `n_obs=` for all.")
    doubts += _add_cross_validation(table, [row.validation for row in rows])
    table["notes"] = ["\n".join([*row.notes, *doubts]) for row in rows]
    return table


def _add_cross_validation(table: Any, found: list[CrossValidation | None]) -> list[str]:
    table["elpd_loo"] = [x.elpd if x else np.nan for x in found]
    table["elpd_se"] = [x.se if x else np.nan for x in found]
    if not (known := [x for x in found if x]):
        return []
    if len({x.table["copies"].sum() for x in known}) > 1:
        return ["The elpds do not compare: the models' rows differ. Give `by` a label for each."]
    has, best = [x is not None for x in found], int(np.argmax([x.elpd for x in known]))
    # Equal rows may be weighted in one model and repeated in another.
    ends = [x.table["copies"].to_numpy().cumsum() for x in known]
    edges = np.unique(np.concatenate(ends))
    terms = np.column_stack(
        [
            x.table["elpd"].to_numpy()[np.searchsorted(end, edges)]
            for x, end in zip(known, ends, strict=True)
        ]
    )
    copies = np.diff(edges, prepend=0)
    table.loc[has, "elpd_diff"] = [x.elpd - known[best].elpd for x in known]
    with np.errstate(invalid="ignore"):
        differences = terms.T - terms[:, best]
    table.loc[has, "diff_se"] = [error_of_sum(x, copies, known[0]._overlap) for x in differences]
    table.loc[has, "stacking"] = stacking_weights(terms, copies)
    return []
