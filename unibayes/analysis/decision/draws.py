"""The draws that a conclusion rests on, from a fit, a prediction or a sample of the prior."""

from typing import Any

import numpy as np

from unibayes import results
from unibayes.errors import InferenceError, ModelError, suggest
from unibayes.results import Fit
from unibayes.results.arviz_api import Dataset
from unibayes.results.writing import SAMPLE_DIMS

_STAGES = (("posterior", "posterior_predictive"), ("prior", "prior_predictive"))


def sampled_groups(fit: Fit) -> list[Dataset]:
    """The posterior and its predictions, or else the prior and its. Refuses a point estimate."""
    for names in _STAGES:
        groups = [results.group(fit, name) for name in names if results.has_group(fit, name)]
        if not groups:
            continue
        if groups[0].attrs.get("kind") == "point" or count_of(groups[0]) < 2:
            raise ModelError(
                "This result is a point estimate, so it says nothing of the posterior's spread. "
                "Read the point from the result itself, or fit by a method that gives draws."
            )
        return groups
    raise ModelError("This result holds no draws of a posterior, a prediction or a prior.")


def count_of(group: Dataset) -> int:
    return int(np.prod([group.sizes.get(dim, 1) for dim in SAMPLE_DIMS]))


def joined(variable: Any) -> np.ndarray:
    """A variable's draws along one first axis."""
    values = variable.transpose(*SAMPLE_DIMS, ...).values
    return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])


def draws_of(fit: Fit, name: str) -> np.ndarray:
    """The draws of one variable, along a first axis."""
    groups = sampled_groups(fit)
    holder = next((group for group in groups if name in group.data_vars), None)
    if holder is None:
        names = [str(key) for group in groups for key in group.data_vars]
        raise ModelError(f"This result has no draws of {name!r}. {suggest(name, names)}")
    draws = joined(holder[name])
    if not np.isfinite(draws).all():
        raise InferenceError(f"Some draws of {name!r} are NaN or infinite; see ub.diagnose.")
    return draws.astype(np.int64) if draws.dtype == bool else draws
