"""How the data of a prediction stand to the data that were fitted."""

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unibayes import graph, results
from unibayes.dist import Distribution, Markov
from unibayes.dist.supports import Interval, Vectors
from unibayes.errors import ModelError
from unibayes.language import Model, Outcome
from unibayes.results import Fit


def stored(fit: Fit, group: str) -> dict[str, np.ndarray]:
    """The arrays of a group, which the fit may lack."""
    if not results.has_group(fit, group):
        return {}
    data = results.group(fit, group)
    return {name: data.variables[name].values for name in data.data_vars}


@dataclass(frozen=True)
class History:
    """A fit's outcomes, beside those of the model that is to predict."""

    model: Model
    fit: Fit

    @cached_property
    def pairs(self) -> list[tuple[Outcome, np.ndarray]]:
        """Each outcome that was fitted, with the values that it had."""
        values = stored(self.fit, "observed_data")
        return [(x, values[x.name]) for x in self.model.outcomes if x.name in values]

    @cached_property
    def is_unchanged(self) -> bool:
        """Whether the model has the fitted data, though it may leave outcomes to be predicted.

        Bare predictors are not stored, but they leave their mark on the log density.
        """
        blank = [(x, old) for x, old in self.pairs if x.value is None]
        is_ours = "format_version" in results.attributes(self.fit)
        if (blank and not is_ours) or any(old.size != np.prod(x.shape) for x, old in self.pairs):
            return False
        if self._has_other_predictors():
            return False
        filled = {x.name: dataclasses.replace(x, value=old.reshape(x.shape)) for x, old in blank}
        sites = tuple(filled.get(site.name, site) for site in self.model.sites)
        try:
            results.require_fit_of(self.model.with_sites(sites), self.fit)
        except ModelError:
            return False
        return True

    def _has_other_predictors(self) -> bool:
        """The density may hide them: a stationary process has the same one at shifted inputs."""
        fitted = stored(self.fit, "constant_data")
        data = {x.name: x.value.detail.array for x in self.model.data if x.name in fitted}
        return any(
            not np.array_equal(fitted[name], new, equal_nan=True)
            for name, new in data.items()
            if new.ndim and fitted[name].shape == new.shape and self.counts_rows(len(new), len(new))
        )

    def counts_rows(self, fitted: int, new: int) -> bool:
        """Whether an axis of these two sizes has one element for each row of an outcome."""
        return any(old.shape[:1] == (fitted,) and x.shape[:1] == (new,) for x, old in self.pairs)

    def is_extended(self, fitted: int, new: int) -> bool:
        """Whether such an outcome is its fitted rows with others after them."""
        return new > fitted and any(
            old.shape[:1] == (fitted,) and x.shape[:1] == (new,) and _begins_with(x, old)
            for x, old in self.pairs
        )

    def require_fitted_rows(
        self, exempt: Collection[str], is_unchanged: Callable[[], bool]
    ) -> None:
        """Refuse an outcome whose rows inform each other, if the fitted ones are left out."""
        for outcome, old in self.pairs:
            if outcome.name in exempt or _begins_with(outcome, old):
                continue
            if _is_recursive(outcome):
                kind = "a recursion"
            elif _is_joint_over_rows(outcome, old) and not _includes(outcome, old):
                kind = "one joint distribution"
            else:
                continue
            if not (outcome.value is None and is_unchanged()):
                raise ModelError(
                    f"The rows of {outcome.name!r} come from {kind}, so new rows depend on the "
                    "fitted ones, which this model leaves out. Pass the fitted rows, then the new "
                    "ones with missing outcomes. If the new rows are a series of their own, pass "
                    f"resample=[{outcome.name!r}]."
                )


def _is_recursive(outcome: Outcome) -> bool:
    return isinstance(outcome.distribution, Markov) or any(
        node.op == "scan" and outcome.shape and abs(node.detail.length - outcome.shape[0]) <= 1
        for node in graph.topological(outcome.expressions())
    )


def _is_joint_over_rows(outcome: Outcome, old: np.ndarray) -> bool:
    """Whether the event runs over rows, and not over the columns of rows that are independent."""
    event = outcome.distribution.event_shape
    if not event or not is_real_vector(outcome.distribution):
        return False
    return old.ndim <= len(event) or old.shape[-len(event) :] != event


def is_real_vector(distribution: Distribution) -> bool:
    """Whether some elements of a value make sense without the others, as a simplex's do not."""
    return type(distribution.support) is Vectors or isinstance(distribution.support, Interval)


def _begins_with(outcome: Outcome, old: np.ndarray) -> bool:
    if outcome.value is None or old.ndim != len(outcome.shape):
        return False
    start = outcome.value[tuple(slice(size) for size in old.shape)]
    return start.shape == old.shape and bool((_match(start, old) | np.isnan(old)).all())


def _includes(outcome: Outcome, old: np.ndarray) -> bool:
    """Whether every fitted value is among the outcome's, in any order."""
    if outcome.value is None:
        return False
    wanted, held = old[~np.isnan(old)], np.sort(outcome.value[~np.isnan(outcome.value)])
    if len(held) < len(wanted) or not len(wanted):
        return not len(wanted)
    after = np.searchsorted(held, wanted)
    neighbours = held.take([after - 1, after], mode="clip")
    return bool(_match(neighbours, wanted).any(0).all())


def _match(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    # Centring the same values among more rows may round differently.
    return np.isclose(new, old, rtol=0, atol=1e-9 * np.abs(old[np.isfinite(old)]).max(initial=0))
