"""A fitted model's means for a table in which one column has been set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes import results
from unibayes.analysis.prediction.categories import has_no_mean
from unibayes.analysis.prediction.predict import predict
from unibayes.analysis.prediction.recall import recall
from unibayes.errors import DataError, ModelError, UnsupportedError, suggest
from unibayes.graph.arrays import locate
from unibayes.language import Model, Outcome, require_model
from unibayes.results import Fit


class Frame:
    """A pandas or polars table, which stays what it is as rows are taken and a column is set."""

    def __init__(self, data: Any) -> None:
        import narwhals as nw
        import pandas as pd

        data = pd.DataFrame(dict(data)) if isinstance(data, Mapping) else data
        if not nw.dependencies.is_into_dataframe(data):
            raise DataError(f"`data` must be a data frame, not {type(data).__name__!r}.")
        self.native, self._frame = data, nw.from_native(data, eager_only=True)

    def __len__(self) -> int:
        return len(self._frame)

    def column(self, name: str) -> Any:
        """As a pandas Series of numbers or labels, with no value missing."""
        from unibayes.blocks.formula.table import Table

        values = Table(self.native)[name]
        if (is_missing := values.isna().to_numpy()).any():
            where = locate(is_missing)[1]
            raise DataError(f"The column {name!r} is missing a value{where}. Leave such rows out.")
        return values

    def changed(self, rows: np.ndarray, name: str, values: np.ndarray) -> Any:
        """Some rows, in which a column holds `values`."""
        import narwhals as nw

        taken, old = self._frame[rows], self._frame.get_column(name)
        if nw.dependencies.is_pandas_dataframe(self.native):
            taken = nw.from_native(taken.to_native().reset_index(drop=True), eager_only=True)
        if values.dtype.kind == "O":
            places = {label: row for row, label in enumerate(self.column(name))}
            # Copying labels from rows that have them keeps a categorical's type and order.
            if all(label in places for label in values):
                return taken.with_columns(old[[places[label] for label in values]]).to_native()
        new = nw.new_series(name, values.tolist(), backend=old.implementation)
        return taken.with_columns(new).to_native()


@dataclass(frozen=True)
class Scenarios:
    """One seed serves them all, so that what is drawn, as a new group is, is the same in each."""

    function: Callable[[Any], Model]
    fit: Fit
    frame: Frame
    of: str
    outcome: Outcome
    seed: int

    def model(self, rows: np.ndarray, values: np.ndarray) -> Model:
        return as_fitted(self.function(self.frame.changed(rows, self.of, values)), self.fit)

    def predicted(self, rows: np.ndarray, values: np.ndarray) -> Any:
        """The `posterior_predictive` group of means, or of each category's probability."""
        kind = "probabilities" if has_no_mean(self.outcome.distribution) else "mean"
        model = self.function(self.frame.changed(rows, self.of, values))
        prediction = predict(model, self.fit, kind=kind, seed=self.seed)
        return results.group(prediction, "posterior_predictive")


def as_fitted(model: Model, fit: Fit) -> Model:
    """A model of some rows, with the fit's levels and statistics."""
    return recall(require_model(model, to_predict=True), fit).model


def outcome_of(model: Model, name: str | None, rows: int) -> Outcome:
    """The outcome to report on, which must have an independent value in each row."""
    outcomes = {x.name: x for x in model.outcomes}
    if not outcomes or (name is not None and name not in outcomes):
        raise ModelError(f"{model.name!r} has no outcome {name!r}. {suggest(str(name), outcomes)}")
    outcome = model.outcomes[-1] if name is None else outcomes[name]
    if outcome.batch_shape != (rows,):
        raise UnsupportedError(
            f"Effects need an outcome that is independent from row to row, but {outcome.name!r} "
            f"has {outcome.batch_shape or 'no'} independent values for {rows} rows. Compare calls "
            "of ub.predict instead."
        )
    outcome.distribution._require_independent("given effects")
    return outcome
