"""What a fit knew, for a model function that is being called again in order to predict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from unibayes.errors import DataError
from unibayes.language.labels import storable
from unibayes.language.same_labels import UNSEEN, as_text, begins_with, find, near_miss


class NeedsFit(DataError):
    """These rows give a model only with a fit's levels and statistics, so only `predict` can."""


class Statistic(NamedTuple):
    """A frozen value, and the labels of each of its axes."""

    values: np.ndarray
    labels: tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Fitted:
    """The levels of each dimension that `index` coded, and the value of each frozen statistic."""

    levels: Mapping[str, np.ndarray] = field(default_factory=dict)
    statistics: Mapping[str, Statistic] = field(default_factory=dict)
    unmoved: frozenset[str] = frozenset()
    """Dimensions that keep the new rows' own order, since other arrays follow it."""
    per_level: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """For an unlabelled dimension with a place for each level of a coded one: that, and how many
    levels it has with the new ones. The function may have counted only those at hand."""
    is_trial: bool = False
    """Whether some rows are made up. They go unchecked, and their labels add no level."""
    least_levels: int = 0
    """Made-up levels bring each undeclared dimension to this size."""
    used_as_numbers: set[str] = field(default_factory=set)
    """Filled by the call: the dimensions whose codes NumPy computed with."""

    def is_coded(self, labels: np.ndarray) -> bool:
        """Whether these are the levels of a dimension whose fitted codes are in force."""
        moved = (x for dim, x in self.levels.items() if dim not in self.unmoved)
        return any(len(x) == len(labels) and begins_with(x, labels) for x in moved)

    def size_of(self, dim: str, declared: int) -> int:
        coded, size = self.per_level.get(dim, ("", 0))
        is_coded = coded in self.levels and coded not in self.unmoved
        return max(size, len(self.levels[coded])) if is_coded else declared

    def order(self, dim: str, labels: np.ndarray) -> np.ndarray:
        """A dimension's fitted labels in the fitted order, then those of `labels` that are new."""
        if dim not in self.levels or dim in self.unmoved:
            return labels
        fitted = self.levels[dim]
        new = labels[find(labels, fitted) == UNSEEN]
        if self.is_trial or not len(new):
            return fitted
        return joined(dim, fitted, new)


def joined(dim: str, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Two sets of labels as one, in a type that holds both."""
    kinds = {first.dtype.kind, second.dtype.kind}
    if len(kinds) == 1 or kinds <= set("bif"):
        return np.concatenate([first, second])
    return storable(np.array([*as_text(first), *as_text(second)], dtype=object), dim)


def require_unambiguous(dim: str, labels: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The places of labels among the fitted ones; refuse one that is nearly a fitted one."""
    places = find(labels, fitted)
    if pair := near_miss(labels[places == UNSEEN], fitted):
        raise DataError(
            f"The label {pair[0]!r} of {dim!r} was not fitted, but differs from the fitted "
            f"{pair[1]!r} only by case, spaces, rounding or a time zone. Write it as in the fit, "
            "or give a new group a clearly different name."
        )
    return places
