"""Take in an outcome's values, which may be missing, censored or weighted."""

import dataclasses

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution
from unibayes.dist.supports import Interval
from unibayes.errors import DataError, ModelError, UnsupportedError
from unibayes.graph.arrays import as_array, locate, require_finite
from unibayes.language.checks import check_support, known_support
from unibayes.language.model import Outcome


def as_observed(
    name: str, distribution: Distribution, value: np.ndarray, upper: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Checked values, in one type however they were held; `upper` is None if all are exact."""
    if upper is not None:
        value, upper = _as_intervals(name, distribution, value, upper)
    check_outcome(name, distribution, value, upper)
    return as_array(distribution._as_draws(value)), None if upper is None else as_array(upper)


def check_outcome(
    name: str, distribution: Distribution, value: np.ndarray, upper: np.ndarray | None = None
) -> None:
    """Refuse values that can never occur, and missing values that cannot be integrated out."""
    subject = f"The outcome {name!r}"
    is_missing = np.isnan(value)
    is_censored = np.zeros(value.shape, dtype=bool) if upper is None else value < upper
    is_inexact = is_missing | is_censored
    require_finite(np.where(is_inexact, 0, value), subject)
    try:
        if is_missing.any():
            distribution._check_missing(is_missing)
        if upper is not None:
            distribution._require_independent("censored")
            distribution.log_cdf(np.zeros(value.shape))
    except UnsupportedError as error:
        state = "missing values" if upper is None else "censored values"
        raise UnsupportedError(f"{subject} has {state}. {error}") from None
    event_axes = tuple(range(-len(distribution.event_shape), 0))
    check_support(subject, distribution, value, unless=is_inexact.any(event_axes))
    if upper is not None:
        _check_overlap(subject, distribution, value, upper)


def with_weights(outcome: Outcome, weights: np.ndarray) -> Outcome:
    """An outcome with checked frequency weights, which a row with no value may lack."""
    assert outcome.value is not None
    subject, batch = f"The weight of {outcome.name!r}", outcome.batch_shape
    if weights.ndim and (weights.ndim != len(batch) or not graph.fits(weights.shape, batch)):
        raise ModelError(
            f"{outcome.name!r} has rows of shape {batch}, but its weights have the shape "
            f"{weights.shape}. Give one weight for each row."
        )
    is_absent = np.isnan(outcome.value).all(tuple(range(len(batch), outcome.value.ndim)))
    weights = np.where(is_absent, 1.0, weights)
    require_finite(weights, subject)
    if (weights < 0).any():
        element, where = locate(weights < 0)
        raise DataError(f"{subject} is {weights[element]}{where}, but a frequency is at least 0.")
    if (weights == 1).all():
        return outcome
    try:
        outcome.distribution._require_independent("weighted")
    except UnsupportedError as error:
        raise UnsupportedError(f"The outcome {outcome.name!r} has weights. {error}") from None
    return dataclasses.replace(outcome, weights=as_array(weights))


def _as_intervals(
    name: str, distribution: Distribution, value: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    if not graph.fits(upper.shape, value.shape):
        raise ModelError(
            f"{name!r} has values of shape {value.shape}, but upper has {upper.shape}."
        )
    lower, upper = value.astype(float), np.broadcast_to(upper, value.shape).astype(float)
    # An interval with no end at all says no more than a missing value does.
    is_missing = ~(lower > -np.inf) & ~(upper < np.inf)
    is_censored = lower < upper
    for bad, problem in (
        (np.isnan(lower), "has an upper bound but no value; write -inf for no lower bound"),
        (np.isnan(upper), "has no upper bound; write inf for none, or the value if it is exact"),
        (lower > upper, "is above its upper bound"),
    ):
        if (bad & ~is_missing).any():
            raise DataError(f"The outcome {name!r}{locate(bad & ~is_missing)[1]} {problem}.")
    if distribution.support.is_discrete:
        lower, upper = np.where(is_censored, [np.ceil(lower), np.floor(upper)], [lower, upper])
        if (lower > upper).any():
            where = locate(lower > upper)[1]
            raise DataError(f"The bounds of the outcome {name!r}{where} hold no whole number.")
    lower, upper = (np.where(is_missing, np.nan, bound) for bound in (lower, upper))
    return lower, upper if (lower < upper).any() else None


def _check_overlap(
    subject: str, distribution: Distribution, lower: np.ndarray, upper: np.ndarray
) -> None:
    support = known_support(distribution)
    assert isinstance(support, Interval)
    first, last = np.maximum(lower, support.lower), np.minimum(upper, support.upper)
    has_mass = support.is_discrete | (distribution._has_atom & (first == 0))
    bad = (lower < upper) & np.where(has_mass, first > last, first >= last)
    if bad.any():
        element, where = locate(bad)
        low, high = (np.broadcast_to(b, bad.shape)[element] for b in (support.lower, support.upper))
        raise DataError(
            f"{subject} lies between {lower[element]} and {upper[element]}{where}, but its "
            f"{type(distribution).__name__} takes only "
            f"{dataclasses.replace(support, lower=low, upper=high)}."
        )
