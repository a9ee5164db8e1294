"""The values of a model's frozen statistics, and the fitted ones that stand in for them."""

from collections.abc import Iterable, Mapping

import numpy as np

from unibayes.errors import ModelError
from unibayes.language.fitted import Fitted, Statistic
from unibayes.language.model import Frozen, Site
from unibayes.language.same_labels import UNSEEN, as_text, find, is_counting


def statistics_of(sites: Iterable[Site], coords: Mapping[str, np.ndarray]) -> dict[str, Statistic]:
    return {
        site.name: Statistic(site.value.detail.array, tuple(coords[dim] for dim in site.dims))
        for site in sites
        if isinstance(site, Frozen)
    }


def fitted_value(name: str, new: Statistic, fitted: Fitted) -> Statistic:
    """What stands in for a statistic of new rows: the fitted one, at the labels that they have."""
    if name not in fitted.statistics:
        if fitted.is_trial or fitted.least_levels:
            return new
        raise ModelError(
            f"The fit holds no value of the frozen statistic {name!r}. Fit a model that has it."
        )
    old = fitted.statistics[name]
    if old.values.size == new.values.size == 1 and not new.labels:
        return Statistic(old.values.reshape(()), ())  # ArviZ 0.23 stores a number as a vector.
    if old.values.ndim != new.values.ndim:
        return old
    values, labels = old.values, list(old.labels)
    for axis, (theirs, ours) in enumerate(zip(old.labels, new.labels, strict=True)):
        counting = is_counting(theirs), is_counting(ours)
        # 0, 1, 2, ... are labels only beside other whole numbers.
        if all(counting) or (any(counting) and {theirs.dtype.kind, ours.dtype.kind} != {"i"}):
            continue
        places = find(ours, theirs)
        if (places == UNSEEN).any() and not fitted.is_trial:
            raise ModelError(
                f"The frozen statistic {name!r} has no fitted value for the label "
                f"{as_text(ours[places == UNSEEN])[0]!r}. Pass that statistic to the model "
                "function as data instead."
            )
        if not fitted.is_coded(theirs):
            values, labels[axis] = values.take(places, axis), ours
    return Statistic(values, tuple(labels))
