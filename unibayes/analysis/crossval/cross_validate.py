"""How well a model predicts data that it has not seen."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unibayes.analysis.crossval.filtering import with_series_filtered
from unibayes.analysis.crossval.refits import Refits
from unibayes.analysis.crossval.rows import Rows
from unibayes.analysis.crossval.schemes import leave_folds_out, leave_future_out, leave_one_out
from unibayes.analysis.crossval.scores import Scores
from unibayes.analysis.crossval.units import Units, deal
from unibayes.analysis.evidence.methods import require_fit
from unibayes.dist import Markov
from unibayes.engine import REGISTRY, Context, Progress, Workers, as_count, resolve_seed
from unibayes.errors import ModelError, UnsupportedError
from unibayes.language import Model, Outcome, require_model
from unibayes.results import Fit, Verdict


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Verdict):
    """A model's expected log predictive density (elpd). Higher is better."""

    table: Any
    """A data frame with a row for each term: its `elpd`, the `method` that gave it, its `mcse`,
    the `pareto_k` of its importance weights, and how many `copies` of it the data hold."""
    mcse: float
    """The Monte Carlo error of `elpd`."""
    refits: int
    notes: tuple[str, ...]
    _title: str = field(kw_only=True)
    _overlap: int = field(kw_only=True)

    @property
    def elpd(self) -> float:
        """The sum of the terms, or NaN if any could not be found."""
        return float(self.table["elpd"].to_numpy() @ self.table["copies"].to_numpy())

    @property
    def se(self) -> float:
        """How much `elpd` would change with other data like these, from the spread of the terms."""
        terms, copies = self.table["elpd"].to_numpy(), self.table["copies"].to_numpy()
        return error_of_sum(terms, copies, self._overlap)

    @property
    def pointwise(self) -> Any:
        """The terms as a labelled series, in which a row of weight 3 comes three times."""
        return self.table["elpd"].repeat(self.table["copies"])

    @property
    def reliable(self) -> bool:
        return not math.isnan(self.elpd)

    def __str__(self) -> str:
        value = f"elpd {self.elpd:.2f} ± {self.se:.2f} (Monte Carlo error {self.mcse:.2g})"
        methods = ", ".join(f"{n:,} {how}" for how, n in Counter(self.table["method"]).items())
        lines = [f"Terms: {methods}.", *self.notes]
        title = f"{self._title}: {value if self.reliable else 'no elpd'}"
        return "\n".join([title, *(f"  - {line}" for line in lines)])


def cross_validate(
    model: Model,
    fit: Fit | None = None,
    *,
    by: Any = None,
    folds: Any = None,
    ahead: int | None = None,
    start: int | None = None,
    outcome: str | None = None,
    backend: str = "native",
    seed: int | np.random.Generator | None = None,
    executor: Workers | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """The log density that a model gives to data left out of its fit; by default, to each row.

    Each term is checked, and one that importance sampling gets wrong is found by a refit.

    Args:
        model: what a call of a model function gave.
        fit: a fit of the model to all its data. One is made if it is needed and this will not do.
        by: leave out whole groups, and score each jointly. It is a dimension's name, or a label
            for each row. With `ahead`, it gives each row's time.
        folds: leave out so many random folds of the rows, or of the groups; or give each row's.
        ahead: leave out all the future, and score so many steps jointly, from each step in turn.
        start: with `ahead`, how many steps the first forecast sees; by default half of them.
        outcome: score only this one. The other outcomes then stay in every fit.
        backend: where fits are made.
        seed: one seed gives the same folds and the same result, wherever the work is done.
        executor: a `concurrent.futures.Executor` or a Dask `Client`; each refit is one task.
        progress: whether refits show a bar; by default only in a terminal or a notebook.

    >>> @ub.model
    ... def level(y):
    ...     ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, 10)), 1), y)
    >>> found = ub.cross_validate(level([0.1, -0.4, 0.6, 0.3, -0.2]), seed=1)
    >>> abs(found.elpd + 5.54) < 0.05, len(found.pointwise)
    (True, 5)
    """
    model = require_model(model)
    model.require_fittable()
    REGISTRY.get(backend)
    if fit is not None:
        require_fit(model, fit)
    context = Context(resolve_seed(seed), executor=executor, progress=Progress(progress))
    design = Design(Rows(model, outcome), by, folds, ahead, start, context.seed)
    return design.run(fit, backend, context)


class Design:
    """What is to be left out of a model's fits. Making one checks the arguments."""

    def __init__(
        self, rows: Rows, by: Any, folds: Any, ahead: int | None, start: int | None, seed: int
    ) -> None:
        self.rows, self.dealt, self.ahead, self.start = rows, None, 0, 0
        if ahead is None and start is not None:
            raise ModelError("`start` is where forecasts begin, so it needs `ahead=`.")
        if ahead is not None and folds is not None:
            raise ModelError("`ahead` leaves out the future, so it cannot have `folds` too.")
        if ahead is not None:
            self.units, self.ahead = Units.of_steps(rows, by), as_count("ahead", ahead, 1)
            self.start = len(self.units) // 2 if start is None else as_count("start", start, 0)
            if self.start + self.ahead > len(self.units):
                raise ModelError(
                    f"There are {len(self.units)} observed steps, too few to start after "
                    f"{self.start} and look {self.ahead} ahead. Lower `start` or `ahead`."
                )
            self.rows = with_series_filtered(rows, self.units)
            return
        self.units = Units.of_rows(rows) if by is None else Units.of_groups(rows, by)
        if self.units.copies.sum() < 2:
            raise UnsupportedError(
                f"The likelihood of {rows.model.name!r} has only one {self.units.noun}, so none "
                "can be left out. Use ub.evidence."
            )
        if by is None and folds is None and any(x.is_series for x in rows.sources):
            self.rows = Rows(rows.given, rows.outcome, rows.order, singly=True)
        else:
            _require_whole_series(rows, self.units)
        if folds is not None:
            self.dealt = deal(rows, self.units, folds, np.random.default_rng(seed))

    def run(self, fit: Fit | None, backend: str, context: Context) -> CrossValidation:
        import pandas as pd

        units, refits = self.units, Refits(self.rows, self.units, backend, context)
        extra: dict[str, np.ndarray] = {}
        if self.ahead:
            scores = leave_future_out(refits, self.start, self.ahead)
            members = self.start + np.arange(len(scores.elpd))
            copies, scheme = units.copies[members], f"Forecasts {self.ahead} ahead"
        elif self.dealt is not None:
            folds, members = np.nonzero(self.dealt)
            order = np.argsort(members, kind="stable")
            scores, members = leave_folds_out(refits, self.dealt)[order], members[order]
            extra["fold"], scheme = folds[order], f"{len(self.dealt)} folds of {units.noun}s"
            copies = self.dealt[folds[order], members]
        else:
            scores, members = leave_one_out(refits, fit), np.arange(len(units))
            copies, scheme = units.copies, f"Leaving out each {units.noun}"

        is_lost = ~scores.is_sound
        scores[is_lost] = Scores.failed(is_lost.sum())
        columns = {"elpd": scores.elpd, "method": scores.method, "mcse": scores.mcse}
        columns |= {"pareto_k": scores.pareto_k, "copies": copies.astype(np.int64), **extra}
        table = pd.DataFrame(columns, pd.Index(units.labels[members], name=units.noun))
        notes = refits.faults[:1] * bool(is_lost.any())
        return CrossValidation(
            table,
            scores.total_error(copies),
            refits.count,
            tuple(notes),
            _title=f"{scheme}, for {self.rows.model.name}",
            _overlap=max(self.ahead, 1),
        )


def _require_whole_series(rows: Rows, units: Units) -> None:
    """Refuse units that cut a series, whose later steps would see what is left out."""
    for source, codes in rows.split(units.codes):
        law = source.site.distribution if isinstance(source.site, Outcome) else None
        if isinstance(law, Markov):
            members = source.positions % (
                1 if law._owners() is None else math.prod(source.shape[1:])
            )
            if np.unique([members, codes], axis=1).shape[1] > len(np.unique(members)):
                raise UnsupportedError(
                    f"Later steps of {source.site.name!r} would still see the rows that are left "
                    "out. Score forecasts with `ahead=`, leave out single rows, or give `by` "
                    "whole series that do not depend on each other."
                )


def error_of_sum(terms: np.ndarray, copies: np.ndarray, overlap: int = 1) -> float:
    """The standard error of a sum of terms, each of which shares data with `overlap` in a row."""
    count = copies.sum()
    with np.errstate(all="ignore"):
        variance = copies @ (terms - copies @ terms / count) ** 2 / (count - 1)
    return math.sqrt(count * overlap * variance)
