"""What the ranks of a calibration say: a verdict, the coverage of intervals, and a plot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import special

from unibayes.analysis.checks.ecdf_band import Band, simultaneous_band
from unibayes.errors import ModelError, suggest
from unibayes.results import Verdict

FALSE_ALARMS = 0.01
"""The chance that a right method fails, over all the quantities together."""
LEVELS = (0.5, 0.8, 0.9, 0.95)

# A rank among few draws is mostly noise, and noise is uniform: it would hide any fault.
_FEWEST_DRAWS, _MOST_SHORT = 10, 0.25
_FEWEST_REPLICATES, _MOST_LOST = 20, 0.05
_FAULTS_SHOWN, _PANELS = 5, 12


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Verdict):
    """Whether true values fall among a method's draws as they would among the posterior's."""

    ranks: Any
    """A data frame, of replicates by quantities, of the share of draws below the true value."""
    _sizes: np.ndarray
    _subject: str
    _errors: list[str]
    _faults: list[str]

    @property
    def ok(self) -> bool:
        return self.verdict == "passed"

    @property
    def verdict(self) -> Literal["passed", "failed", "inconclusive"]:
        if not self.table.uniform.all():
            return "failed"
        return "inconclusive" if any(self._doubts()) else "passed"

    @cached_property
    def coverage(self) -> Any:
        """A data frame, of quantities by levels, of how often central intervals held the truth."""
        import pandas as pd

        reach = 2 * (self.ranks - 0.5).abs()
        return pd.DataFrame({level: (reach <= level).mean() for level in LEVELS})

    @cached_property
    def table(self) -> Any:
        """A data frame with a row for each quantity.

        `uniform` says whether its ranks stay inside the band. `shift` and `spread` are the mean
        and the excess variance of their normal scores, in standard errors. `draws` is the median
        number that thinning left.
        """
        import pandas as pd

        scores = special.ndtri(self.ranks.to_numpy())
        count = len(scores)
        columns = {
            "uniform": [self._band.holds(ranks) for ranks in self.ranks.to_numpy().T],
            "shift": scores.mean(0) * np.sqrt(count),
            "spread": np.log(scores.var(0, ddof=1)) * np.sqrt((count - 1) / 2),
            "draws": np.median(self._sizes, 0).astype(int),
        }
        return pd.DataFrame(columns, self.ranks.columns)

    def plot(self, names: str | Sequence[str] | None = None) -> Any:
        """A Matplotlib figure of each quantity's ECDF of ranks, less the uniform's, in its band.

        `names` are variables or single elements. At most twelve are drawn, the least uniform first.
        """
        from matplotlib.figure import Figure

        labels = self._worst_first() if names is None else self._labels_of(names)
        shown, count = labels[:_PANELS], len(self.ranks)
        columns = len(shown) if len(shown) <= 4 else 3 if len(shown) in (5, 6, 9) else 4
        rows = -(-len(shown) // columns)
        figure = Figure(figsize=(max(6, 1 + 2.6 * columns), 1 + 2.1 * rows), layout="constrained")
        axes = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
        band = self._band
        grid = np.concatenate([[0], band.grid, [1]])

        def excess(counts: np.ndarray) -> np.ndarray:
            return np.pad(counts / count - band.grid, 1)

        for ax, label in zip(axes, shown, strict=False):
            ax.fill_between(grid, excess(band.lower), excess(band.upper), color="0.88", lw=0)
            colour = "C0" if self.table.uniform[label] else "C3"
            ax.plot(grid, excess(band.counts(self.ranks[label])), color=colour)
            ax.set_title(label, fontsize="medium", parse_math=False)
            ax.spines[["top", "right"]].set_visible(False)
        for ax in axes[len(shown) :]:
            ax.remove()
        part = f" ({len(shown)} of {len(labels)} quantities)" * (len(shown) < len(labels))
        figure.suptitle(self._title + part, fontsize="medium", parse_math=False)
        figure.supxlabel("fractional rank of the true value", fontsize="medium")
        figure.supylabel("ECDF less uniform", fontsize="medium")
        return figure

    def __str__(self) -> str:
        return "\n".join([self._title, *(f"  - {note}" for note in self._notes())])

    @property
    def _title(self) -> str:
        return f"Calibration of {self._subject}: {self.verdict}"

    @property
    def _band(self) -> Band:
        return simultaneous_band(len(self.ranks), FALSE_ALARMS / self.ranks.shape[1])

    def _worst_first(self) -> list[str]:
        table = self.table
        return list(
            table.index[np.lexsort([-np.hypot(table["shift"], table.spread), table.uniform])]
        )

    def _labels_of(self, names: str | Sequence[str]) -> list[str]:
        names = [names] if isinstance(names, str) else list(names)
        found = []
        for name in names:
            elements = [x for x in self._worst_first() if x == name or x.startswith(f"{name}[")]
            if not elements:
                raise ModelError(f"{name!r} was not ranked. {suggest(name, self.ranks.columns)}")
            found += elements
        return found or self._worst_first()

    def _notes(self) -> Iterator[str]:
        count, quantities = self.ranks.shape
        faulty = [label for label in self._worst_first() if not self.table.uniform[label]]
        yield (
            f"{len(faulty)} of {quantities} quantities left the band in {count} replicates; a "
            f"right method has a {FALSE_ALARMS:.0%} chance that any does"
        )
        for label in faulty[:_FAULTS_SHOWN]:
            held = self.coverage.at[label, 0.9]
            yield f"{label}: {self._fault(label)}; its 90% intervals held {held:.0%} of true values"
        yield from self._doubts()
        if self.ok:
            low, high = self.coverage[0.9].agg(["min", "max"])
            error = np.sqrt(0.9 * 0.1 / count)
            yield f"90% intervals held {low:.0%} to {high:.0%} of true values (each ± {error:.0%})"
            middle = (self._band.upper[len(self._band.grid) // 2] + 0.5) / (count + 1)
            yield f"a bias under about {special.ndtri(middle):.2f} posterior sd could go unseen"
        if self._errors:
            yield f"{len(self._errors)} more could not be fitted. The first: {self._errors[0]}"
        if self._faults:
            yield f"{len(self._faults)} of the fits reported a fault. The first: {self._faults[0]}"

    def _fault(self, label: str) -> str:
        shift, spread = self.table.loc[label, ["shift", "spread"]]
        if abs(shift) > abs(spread):
            return f"the draws are too {'low' if shift > 0 else 'high'}"
        return f"the draws are too {'narrow' if spread > 0 else 'wide'}"

    def _doubts(self) -> Iterator[str]:
        """Why uniform ranks would not show that the method is right."""
        count = len(self.ranks)
        if count < _FEWEST_REPLICATES:
            yield f"under {_FEWEST_REPLICATES} replicates show too little. Raise `replicates`"
        if len(self._errors) > _MOST_LOST * (count + len(self._errors)):
            yield f"over {_MOST_LOST:.0%} of the data sets were lost. Narrow the priors"
        short = (self._sizes < _FEWEST_DRAWS).mean(0)
        if short.max() > _MOST_SHORT:
            yield (
                f"{self.ranks.columns[short.argmax()]} had an ESS under {_FEWEST_DRAWS} in "
                f"{short.max():.0%} of the fits. Raise `draws`, or look for several modes"
            )
