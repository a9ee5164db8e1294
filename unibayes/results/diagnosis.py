"""Whether a fit can be trusted, and what to do when it cannot."""

import dataclasses
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from unibayes import results
from unibayes.errors import DiagnosisWarning
from unibayes.numerics.convergence import FEWEST_DRAWS, Convergence, bfmi, convergence
from unibayes.results import Elements, Fit, Problem, Verdict
from unibayes.results.remedies import Remedies
from unibayes.results.screening import (
    LEAST_ESS,
    MOST_R_HAT,
    Positions,
    suspects,
    suspects_of_large,
)
from unibayes.results.writing import Arrays

LEAST_BFMI = 0.3
MOST_AT_MAX_DEPTH = 0.01
_PROBLEMS_SHOWN = 8
_OF_THE_RUN = ("interrupted", "divergences", "depth", "bfmi")
_SDS_BETWEEN_MODES = 4.0
_SDS_OF_A_LOST_CHAIN = 2.0


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Verdict):
    """The problems of a fit, and the table of R-hat and ESS behind them."""

    problems: list[Problem]
    _labels: list[str] = field(default_factory=list)
    _numbers: Convergence | None = None
    _screened: Fit | None = None
    """The fit, if some elements of its deterministics were not judged."""

    @property
    def ok(self) -> bool:
        return not self.problems

    @cached_property
    def table(self) -> Any:
        """A data frame of `r_hat`, `ess_bulk` and `ess_tail`, with a row for each scalar."""
        import pandas as pd

        labels, numbers = self._labels, self._numbers
        if self._screened is not None:
            elements = _varying(self._screened, results.elements(self._screened))
            labels, numbers = elements.labels, convergence(elements.draws)
        return pd.DataFrame(numbers._asdict() if numbers else {}, index=labels)

    @property
    def worst(self) -> Convergence:
        """The largest R-hat, and the least bulk and tail ESS, that were found."""
        r_hat, bulk, tail = self._numbers or np.empty((3, 0))
        least = [np.fmin.reduce(x, initial=np.inf) for x in (bulk, tail)]
        return Convergence._make([np.fmax.reduce(r_hat, initial=0), *least])

    def __str__(self) -> str:
        if self.problems:
            lines = [f"  - {problem}" for problem in self.problems[:_PROBLEMS_SHOWN]]
            more = len(self.problems) - len(lines)
            title = f"Diagnosis: {len(self.problems)} problem{'s' * (len(self.problems) > 1)}"
            return "\n".join([title, *lines, *[f"  and {more} more in .problems"] * bool(more)])
        if not self._labels:
            return "Diagnosis: ok"
        r_hat, bulk, tail = self.worst
        return (
            f"Diagnosis: ok (R-hat at most {r_hat:.3f}; ESS at least "
            f"{bulk:.0f} in the bulk and {tail:.0f} in the tails)"
        )


def diagnose(fit: Fit) -> Diagnosis:
    """Check a fit: R-hat, bulk and tail ESS, divergences, tree depth, BFMI, frozen chains and NaN.

    Elements that are constant by construction, or that the data settle, are skipped.

    >>> @ub.model
    ... def coin():
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), 7)
    >>> ub.diagnose(ub.infer(coin(), seed=1)).ok
    True
    """
    return _diagnosis(fit, suspects_of_large(fit))


def _diagnosis(fit: Fit, only: Positions) -> Diagnosis:
    own, remedies = results.method_problems(fit), Remedies(fit, LEAST_ESS)
    elements = results.elements(fit, only)
    if results.attributes(fit).get("kind", "mcmc") != "mcmc":  # There is no chain to judge.
        broken = elements.select(~np.isfinite(elements.draws).all((1, 2)))
        return Diagnosis(
            [*own, *_element_problems(fit, broken, convergence(broken.draws), remedies)]
        )
    elements = _varying(fit, elements)
    numbers = convergence(elements.draws)
    problems = [
        *own,
        *_element_problems(fit, elements, numbers, remedies),
        *_run_problems(fit, elements, numbers, remedies),
    ]
    return Diagnosis(problems, elements.labels, numbers, fit if only else None)


def warn_of_problems(fit: Fit, draws: Arrays, subject: str) -> None:
    """Warn the caller's caller of what `diagnose` would find in a fit just made of these draws.

    Whatever stops the diagnosis, the fit is not lost.
    """
    try:
        diagnosis = _diagnosis(fit, suspects(fit, draws))
        if any(problem.kind in _OF_THE_RUN for problem in diagnosis.problems):
            diagnosis = diagnose(fit)  # Any element may be the one most bound up with it.
    except (KeyboardInterrupt, MemoryError) as error:
        cause = "ran out of memory" if isinstance(error, MemoryError) else "was interrupted"
        message = f"The fit is whole, but its diagnosis {cause}. Check it with ub.diagnose."
    else:
        message = "" if diagnosis.ok else str(diagnosis)
    if message:
        warnings.warn(f"{subject}. {message}", DiagnosisWarning, stacklevel=3)


def _varying(fit: Fit, elements: Elements) -> Elements:
    """A latent that was drawn back exactly is no chain, so it cannot be stuck."""
    recovered = set(results.json_attribute(fit, "recovered", []))
    is_exact = np.array([name in recovered for name in elements.variables], dtype=bool)
    may_be_constant = elements.may_be_constant | is_exact
    return dataclasses.replace(elements, may_be_constant=may_be_constant).varying()


def _element_problems(
    fit: Fit, elements: Elements, numbers: Convergence, remedies: Remedies
) -> Iterator[Problem]:
    """For each variable, the gravest kind of problem that it has, at its worst element."""
    draws = elements.draws
    low, high = draws.min(-1), draws.max(-1)
    is_broken = ~(np.isfinite(low) & np.isfinite(high)).all(-1)
    is_whole = (low == np.round(low)).all(-1) & (high == np.round(high)).all(-1)
    # A discrete element, or an indicator, may rightly sit still in one chain.
    may_rest = elements.may_be_constant | (is_whole & (low.min(-1) < high.max(-1)))
    frozen = np.where(may_rest, 0, (low == high).sum(-1)) * (draws.shape[-1] >= FEWEST_DRAWS)
    ess = np.fmin(numbers.ess_bulk, numbers.ess_tail)
    faulty: dict[str, list[int]] = {}
    for i in np.flatnonzero(
        is_broken | (frozen > 0) | (numbers.r_hat > MOST_R_HAT) | (ess < LEAST_ESS)
    ):
        faulty.setdefault(elements.variables[i], []).append(int(i))

    for variable, rows in faulty.items():
        if is_broken[rows].any():
            cause = f"{elements.labels[rows[is_broken[rows].argmax()]]} has NaN or infinite draws"
            yield Problem(variable, cause, "Look for an overflow or an invalid operation", "nan")
        elif frozen[rows].any():
            i = rows[frozen[rows].argmax()]
            where = _chain_names(fit, np.flatnonzero(low[i] == high[i]))
            cause = f"{elements.labels[i]} is frozen: it never moves in {where}"
            yield Problem(variable, cause, remedies.frozen(variable, is_whole[i]), "frozen")
        else:
            i, remedy = rows[np.nan_to_num(numbers.r_hat[rows]).argmax()], ""
            if numbers.r_hat[i] > MOST_R_HAT:
                how, remedy = _disagreement(fit, draws[i], remedies)
                cause = f"R-hat of {elements.labels[i]} is {numbers.r_hat[i]:.3f}: {how}"
                yield Problem(variable, cause, remedy, "r_hat")
            i = rows[np.nan_to_num(ess[rows], nan=np.inf).argmin()]
            if ess[i] < LEAST_ESS:
                part = "bulk" if ess[i] == numbers.ess_bulk[i] else "tail"
                cause = f"{part} ESS of {elements.labels[i]} is {ess[i]:.0f}, under {LEAST_ESS}"
                yield Problem(variable, cause, remedy or remedies.slow_mixing(), "ess")


def _disagreement(fit: Fit, x: np.ndarray, remedies: Remedies) -> tuple[str, str]:
    """How the chains of one element differ, and the remedy for that."""
    if len(x) == 1:
        return "the chain's two halves differ", remedies.slow_mixing()
    lp = results.statistics(fit).get("lp", np.zeros(x.shape))
    # The best chain is the yardstick, since most of them may be lost.
    best = lp[lp.mean(1).argmax()]
    is_lost = lp.mean(1) < best.mean() - _SDS_OF_A_LOST_CHAIN * max(best.std(), 1)
    if is_lost.any():
        gap = lp[~is_lost].mean() - lp[is_lost].mean()
        lost = _chain_names(fit, np.flatnonzero(is_lost))
        return (
            f"its mean is {x[is_lost].mean():.4g} in {lost} and {x[~is_lost].mean():.4g} in the "
            f"others, and the log density there is {gap:,.1f} below theirs"
        ), remedies.lost_chain()
    without = convergence(np.stack([np.delete(x, chain, 0) for chain in range(len(x))])).r_hat
    odd = int(np.nan_to_num(without, nan=np.inf).argmin())
    own, rest = x[odd], np.delete(x, odd, 0)
    how = (
        f"{_chain_names(fit, [odd])} differs most, with {own.mean():.4g} ± {own.std():.2g} against "
        f"{rest.mean():.4g} ± {rest.std():.2g} in the others"
    )
    is_apart = np.ptp(x.mean(1)) > _SDS_BETWEEN_MODES * x.std(1).max()
    return how, remedies.several_modes() if is_apart else remedies.slow_mixing()


def _chain_names(fit: Fit, positions: Any) -> str:
    *names, last = map(str, results.group(fit, "posterior")["chain"].values[positions])
    return f"chains {', '.join(names)} and {last}" if names else f"chain {last}"


def _run_problems(
    fit: Fit, elements: Elements, numbers: Convergence, remedies: Remedies
) -> Iterator[Problem]:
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
        yield Problem(variable, cause, remedies.divergences(variable), "divergences")
    if (
        "reached_max_treedepth" in stats
        and (share := stats["reached_max_treedepth"].mean()) > MOST_AT_MAX_DEPTH
    ):
        cause = f"{share:.0%} of the trajectories were cut short at the maximum tree depth"
        yield Problem(slowest, cause, remedies.depth(), "depth")
    if "energy" in stats and (least := bfmi(stats["energy"]).min()) < LEAST_BFMI:
        cause = f"BFMI is {least:.2f}, under {LEAST_BFMI}: the energy mixes slowly"
        yield Problem(_most_related(elements, stats["energy"]), cause, remedies.bfmi(), "bfmi")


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
