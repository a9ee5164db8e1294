"""`effects`, and what it gives."""

import functools
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes.analysis.effects.averages import Averages
from unibayes.analysis.effects.scenarios import Frame, Scenarios, as_fitted, outcome_of
from unibayes.engine import resolve_seed
from unibayes.errors import ModelError
from unibayes.language import Model
from unibayes.results import Fit, Verdict


@dataclass(frozen=True, repr=False, eq=False)
class Effects(Verdict):
    """What one predictor does to an outcome's mean. `ub.plots` draws its curve over the data."""

    of: str
    outcome: str
    draws: Any
    """A data frame with a row for each draw, and a column for each slope or contrast."""
    prob: float
    averages: Averages
    """How they were taken, and over which rows."""

    @property
    def table(self) -> Any:
        """A row for each slope or contrast: its mean, sd, interval and chance of being positive."""
        table = _summarised(self.draws, self.prob)
        return table.assign(p_positive=(self.draws > 0).mean()) if len(self.draws) > 1 else table

    @functools.cached_property
    def curve(self) -> Any:
        """The outcome's mean if every row had each value of the predictor, with intervals."""
        return _summarised(self.averages.curve(), self.prob)

    def __str__(self) -> str:
        table = self.table.to_string(float_format=lambda x: f"{x:.4g}")
        return f"Average effect of {self.of} on {self.outcome}\n{table}"


def effects(
    function: Callable[..., Model],
    fit: Fit,
    data: Any,
    of: str,
    *,
    by: str | Sequence[str] | None = None,
    at: Sequence[Any] | None = None,
    outcome: str | None = None,
    prob: float = 0.95,
    seed: int | np.random.Generator | None = None,
    **options: Any,
) -> Effects:
    """What changing one predictor does to the outcome's mean, averaged over the rows of a table.

    A numeric predictor gets its slope. A factor, or a column with two values, gets the contrast of
    each level with the first. Categorical and ordinal outcomes get them for each probability.

    Args:
        function: a formula, or any model function of one data frame.
        fit: a fit of it.
        data: the rows to average over, most often the fitted ones.
        of: the column to change.
        by: a column, or several, within whose values to average.
        at: values of `of` to contrast with the first of them.
        outcome: which outcome, if not the model's last.
        prob: the mass of the equal-tailed intervals.
        seed: for what must be drawn, such as the effects of new groups.
        **options: for `function`, such as a formula's `groups="average"`.

    >>> table = {"dose": [0, 1, 2, 3, 4, 5], "cured": [0, 0, 1, 0, 1, 1]}
    >>> f = ub.formula("cured ~ dose", "bernoulli")
    >>> slope = ub.effects(f, ub.infer(f(table), "mle"), table, "dose")
    >>> round(slope.table.estimate.item(), 2)  # In the chance of a cure, for each unit of dose.
    0.16
    """
    if not callable(function):
        raise ModelError("`effects` takes the model function itself, since it changes the data.")
    if not isinstance(prob, numbers.Real) or not 0 < float(prob) < 1:
        raise ModelError(f"`prob` must be strictly between 0 and 1, not {prob!r}.")
    frame, function = Frame(data), functools.partial(function, **options)
    names = [by] if isinstance(by, str) else list(by or ())
    model = as_fitted(function(frame.native), fit)
    chosen = outcome_of(model, outcome, len(frame))
    averages = Averages(
        Scenarios(function, fit, frame, of, chosen, resolve_seed(seed)), model, names, at
    )
    draws = averages.slopes() if averages.levels is None else averages.contrasts()
    return Effects(of, chosen.name, draws, float(prob), averages)


def _summarised(draws: Any, prob: float) -> Any:
    import pandas as pd

    if len(draws) == 1:
        return pd.DataFrame({"estimate": draws.iloc[0]})
    tails = {f"{100 * p:.6g}%": draws.quantile(p) for p in ((1 - prob) / 2, (1 + prob) / 2)}
    return pd.DataFrame({"mean": draws.mean(), "sd": draws.std(), **tails})
