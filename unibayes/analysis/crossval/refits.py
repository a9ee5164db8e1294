"""Score units by fitting the model again without them.

The refit's draws give p(y_unit | y_kept) as a plain mean. Where few of them come near the unit, as
for a far outlier, it is instead the ratio of two evidences, Z(y_kept, y_unit) / Z(y_kept).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from unibayes.analysis.crossval.likelihood import UnitLikelihood
from unibayes.analysis.crossval.posterior import Sample, sample
from unibayes.analysis.crossval.rows import Rows
from unibayes.analysis.crossval.scores import Scores, average
from unibayes.analysis.crossval.units import Units
from unibayes.analysis.evidence.estimate import Estimate
from unibayes.analysis.evidence.methods import Job, integral
from unibayes.engine import Context, available_cores, resolve_seed
from unibayes.errors import InferenceError, UnsupportedError
from unibayes.passes.marginalize import integrated

R = TypeVar("R")
MOST_REFITS = 200
_TASKS_PER_CORE = 16  # Sent at once: enough to fill a cluster, and few enough to show progress.


class Fitting(NamedTuple):
    """A fit with so many copies of each row held out."""

    rows: Rows
    removed: np.ndarray
    backend: str
    seed: int

    def sample(self) -> Sample:
        model = self.rows.without(self.removed)
        return sample(model, self.backend, self.seed, without=integrated(self.rows.given))


@dataclass(eq=False)
class Refits:
    """Runs the refits of one cross-validation, and keeps count of them."""

    rows: Rows
    units: Units
    backend: str
    context: Context
    count: int = 0
    faults: list[str] = field(default_factory=list)
    """Why some unit has no score."""

    def has_room(self, count: int) -> bool:
        if count > MOST_REFITS:
            self.faults.append(
                f"{count:,} fits would be needed, over the limit of {MOST_REFITS}. Use `folds=10`."
            )
        return count <= MOST_REFITS

    def run(
        self, function: Callable[[Any], R], removals: Sequence[np.ndarray], *more: Sequence[Any]
    ) -> list[R]:
        """`function((fitting, *extras))` for each removal, with its own item of each of `more`."""
        seeds = map(resolve_seed, self.context.generators(len(removals), stream=1 + self.count))
        fittings = [Fitting(self.rows, x, self.backend, next(seeds)) for x in removals]
        tasks, found = list(zip(fittings, *more, strict=True)), list[R]()
        step = 1 if self.context.executor is None else _TASKS_PER_CORE * available_cores()
        self.count += len(tasks)
        for start in range(0, len(tasks), step):
            found += self.context.map(function, some := tasks[start : start + step])
            self.context.progress.advance(len(some))
        return found

    def score(self, removals: Sequence[np.ndarray], chosen: Sequence[np.ndarray]) -> list[Scores]:
        """For each removal, the scores of some of the units that it holds."""
        with self.context.progress.task("Refitting", len(removals)):
            found = self.run(_score, removals, [self.units] * len(removals), chosen)
        self.faults += [fault for _, fault in found if fault]
        return [scores for scores, _ in found]

    def by_evidence(self, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Scores:
        """A score for each pair of the rows that are held out, and those of them to predict."""
        sides = [side for removed, scored in pairs for side in (removed - scored, removed)]
        distinct = {side.tobytes(): side for side in sides}
        scores = Scores.failed(len(pairs))
        if not pairs or not self.has_room(len(distinct)):
            return scores
        with self.context.progress.task("Bridging", len(distinct)):
            found = dict(zip(distinct, self.run(_evidence, list(distinct.values())), strict=True))
        for i in range(len(pairs)):
            seen, unseen = (found[side.tobytes()] for side in sides[2 * i : 2 * i + 2])
            if faults := seen.faults + unseen.faults:
                self.faults.append(f"A refit has no reliable evidence. {faults[0]}")
            else:
                ratio = np.array([seen.log_evidence - unseen.log_evidence])
                scores[i : i + 1] = Scores.of(ratio, math.hypot(seen.se, unseen.se), "evidence")
        return scores


def _score(task: tuple[Fitting, Units, np.ndarray]) -> tuple[Scores, str | None]:
    fitting, units, chosen = task
    scores = Scores.failed(len(chosen))
    settings, fault = fitting.sample()
    if fault:
        return scores, f"A refit failed: {fault}."
    for block in UnitLikelihood(fitting.rows, units).blocks(settings, chosen, fitting.removed > 0):
        scores[np.searchsorted(chosen, block.units)] = average(block.log_likelihood, None, "refit")
    return scores, None


def _evidence(task: tuple[Fitting]) -> Estimate:
    ((rows, removed, backend, seed),) = task
    try:
        return integral(Job(rows.without(removed), None, backend, seed), "auto")
    except (InferenceError, UnsupportedError) as error:
        return Estimate(math.nan, math.nan, "auto", (str(error),))
