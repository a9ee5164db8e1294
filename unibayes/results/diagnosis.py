"""Whether a fit can be trusted, and what to do when it cannot."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from unibayes import results
from unibayes.numerics.convergence import FEWEST_DRAWS, Convergence, bfmi, convergence
from unibayes.results import Elements, Fit, Problem, Verdict

MOST_R_HAT = 1.01
LEAST_ESS = 400
LEAST_BFMI = 0.3
MOST_AT_MAX_DEPTH = 0.01
_PROBLEMS_SHOWN = 8

_REPARAMETERISE = "if it is a hierarchy's, try `noncentered=True`"
_START_ELSEWHERE = "Start elsewhere with `init=`, and look for a jump or a spike in the density"
_SUM_OUT = (
    "That is right only if the data leave no doubt of its value. If it is discrete, sum it out "
    "with `ub.marginalize` to be sure; if not, start elsewhere with `init=`"
)


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Verdict):
    """The problems of a fit, and the table of R-hat and ESS behind them."""

    problems: list[Problem]
    _labels: list[str] = field(default_factory=list)
    _numbers: Convergence | None = None

    @property
    def ok(self) -> bool:
        return not self.problems

    @cached_property
    def table(self) -> Any:
        """A data frame of `r_hat`, `ess_bulk` and `ess_tail`, with a row for each scalar."""
        import pandas as pd

        return pd.DataFrame(self._numbers._asdict() if self._numbers else {}, index=self._labels)

    def __str__(self) -> str:
        if self.problems:
            lines = [f"  - {problem}" for problem in self.problems[:_PROBLEMS_SHOWN]]
            more = len(self.problems) - len(lines)
            title = f"Diagnosis: {len(self.problems)} problem{'s' * (len(self.problems) > 1)}"
            return "\n".join([title, *lines, *[f"  and {more} more in .problems"] * bool(more)])
        if not self._labels:
            return "Diagnosis: ok"
        top, bottom = self.table.max(), self.table.min()
        return (
            f"Diagnosis: ok (R-hat at most {top.r_hat:.3f}; ESS at least "
            f"{bottom.ess_bulk:.0f} in the bulk and {bottom.ess_tail:.0f} in the tails)"
        )


def diagnose(fit: Fit) -> Diagnosis:
    """Check a fit: R-hat, bulk and tail ESS, divergences, tree depth, BFMI, frozen chains and NaN.

    Elements that are constant by construction are skipped.
    """
    own = results.method_problems(fit)
    elements = results.elements(fit)
    if results.attributes(fit).get("kind", "mcmc") != "mcmc":  # There is no chain to judge.
        broken = elements.select(~np.isfinite(elements.draws).all((1, 2)))
        return Diagnosis([*own, *_element_problems(broken, convergence(broken.draws))])
    elements = elements.varying()
    numbers = convergence(elements.draws)
    problems = [*own, *_element_problems(elements, numbers), *_run_problems(fit, elements, numbers)]
    return Diagnosis(problems, elements.labels, numbers)


def _element_problems(elements: Elements, numbers: Convergence) -> Iterator[Problem]:
    """For each variable, the gravest kind of problem that it has, at its worst element."""
    draws = elements.draws
    low, high = draws.min(-1), draws.max(-1)
    is_broken = ~np.isfinite(low + high).all(-1)
    is_whole = (low == np.round(low)).all(-1) & (high == np.round(high)).all(-1)
    # A discrete element, or an indicator, may rightly sit still in one chain.
    may_rest = elements.may_be_constant | (is_whole & (low.min(-1) < high.max(-1)))
    frozen = np.where(may_rest, 0, (low == high).sum(-1)) * (draws.shape[-1] >= FEWEST_DRAWS)
    ess = np.fmin(numbers.ess_bulk, numbers.ess_tail)
    suspects: dict[str, list[int]] = {}
    for i in np.flatnonzero(
        is_broken | (frozen > 0) | (numbers.r_hat > MOST_R_HAT) | (ess < LEAST_ESS)
    ):
        suspects.setdefault(elements.variables[i], []).append(int(i))

    for variable, rows in suspects.items():
        if is_broken[rows].any():
            cause = f"{elements.labels[rows[is_broken[rows].argmax()]]} has NaN or infinite draws"
            yield Problem(variable, cause, "Look for an overflow or an invalid operation", "nan")
        elif frozen[rows].any():
            i = rows[frozen[rows].argmax()]
            cause = f"{elements.labels[i]} is frozen: it never moves in {frozen[i]} chain(s)"
            yield Problem(variable, cause, _SUM_OUT if is_whole[i] else _START_ELSEWHERE, "frozen")
        else:
            i = rows[np.nan_to_num(numbers.r_hat[rows]).argmax()]
            if numbers.r_hat[i] > MOST_R_HAT:
                cause = (
                    f"R-hat of {elements.labels[i]} is {numbers.r_hat[i]:.3f}: the chains differ"
                )
                remedy = f"Raise `tune` and `draws`, look for several modes, or, {_REPARAMETERISE}"
                yield Problem(variable, cause, remedy, "r_hat")
            i = rows[np.nan_to_num(ess[rows], nan=np.inf).argmin()]
            if ess[i] < LEAST_ESS:
                part = "bulk" if ess[i] == numbers.ess_bulk[i] else "tail"
                cause = f"{part} ESS of {elements.labels[i]} is {ess[i]:.0f}, under {LEAST_ESS}"
                yield Problem(variable, cause, f"Raise `draws`, or, {_REPARAMETERISE}", "ess")


def _run_problems(fit: Fit, elements: Elements, numbers: Convergence) -> Iterator[Problem]:
    stats = results.statistics(fit)
    count = elements.draws.shape[-1]
    slowest = (
        elements.variables[np.nan_to_num(numbers.ess_bulk).argmin()] if elements.labels else "all"
    )
    if results.attributes(fit).get("interrupted"):
        cause = f"the run was interrupted after {count} draws a chain"
        yield Problem(slowest, cause, "Run it again to the end", "interrupted")
    if count < FEWEST_DRAWS:
        yield Problem(
            slowest, f"{count} draw(s) a chain cannot be judged", "Raise `draws`", "short"
        )
        return
    if "diverging" in stats and stats["diverging"].any():
        diverging = stats["diverging"]
        variable = _most_related(elements, diverging)
        cause = f"{diverging.sum()} of {diverging.size} transitions diverged"
        yield Problem(
            variable, cause, f"Raise `target_accept`, or, {_REPARAMETERISE}", "divergences"
        )
    if (
        "reached_max_treedepth" in stats
        and (share := stats["reached_max_treedepth"].mean()) > MOST_AT_MAX_DEPTH
    ):
        cause = f"{share:.0%} of the trajectories were cut short at the maximum tree depth"
        yield Problem(
            slowest, cause, "Raise `max_depth`, or centre and scale the predictors", "depth"
        )
    if "energy" in stats and (least := bfmi(stats["energy"]).min()) < LEAST_BFMI:
        cause = f"BFMI is {least:.2f}, under {LEAST_BFMI}: the energy mixes slowly"
        remedy = f"Give it a lighter-tailed prior, or, {_REPARAMETERISE}"
        yield Problem(_most_related(elements, stats["energy"]), cause, remedy, "bfmi")


def _most_related(elements: Elements, statistic: np.ndarray) -> str:
    """The variable with the element whose ranks correlate most with a statistic of the run."""
    rows = np.flatnonzero(~elements.may_be_constant)
    if not len(rows):
        return "all"
    is_scalar = [elements.labels[i] == elements.variables[i] for i in rows]
    rows = rows[
        np.argsort(np.logical_not(is_scalar), kind="stable")[:50]
    ]  # Scales are mostly scalars.
    centred = np.nan_to_num(statistic.ravel() - statistic.mean())
    ranks = elements.draws[rows].reshape(len(rows), -1).argsort().argsort()
    return elements.variables[rows[np.abs(ranks @ centred).argmax()]]
