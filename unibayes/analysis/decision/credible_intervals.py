"""Credible intervals."""

import math
import numbers

import numpy as np

from unibayes.analysis.decision.draws import draws_of
from unibayes.errors import ModelError
from unibayes.results import Fit


def interval(fit: Fit, name: str, prob: float = 0.95, kind: str = "hdi") -> np.ndarray:
    """A credible interval for each element of a variable, with its two bounds on a last axis.

    Args:
        fit: a fit, or what `predict` or `sample_prior` gave.
        name: a latent, a deterministic or a predicted outcome.
        prob: the probability that the interval holds.
        kind: "hdi" for the shortest such interval, or "eti" for the one with equal tails.

    >>> @ub.model
    ... def coin():
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), 7)
    >>> ub.interval(ub.infer(coin(), "exact", seed=1), "p").round(1)
    array([0.2, 0.6])
    """
    if not isinstance(prob, numbers.Real) or not 0 < float(prob) < 1:
        raise ModelError(f"`prob` must be strictly between 0 and 1, not {prob!r}.")
    if kind not in ("hdi", "eti"):
        raise ModelError(f"`kind` must be 'hdi' or 'eti', not {kind!r}.")
    draws = draws_of(fit, name)
    if len(draws) * (1 - prob) < 1:
        raise ModelError(
            f"{len(draws)} draws are too few for an interval of probability {prob}: none would "
            "lie outside it. Take more draws."
        )
    if kind == "hdi":
        return shortest(np.sort(draws, axis=0), prob)
    method = "inverted_cdf" if draws.dtype.kind in "iu" else "linear"
    bounds = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0, method=method)  # type: ignore[call-overload]
    return np.moveaxis(bounds, 0, -1)


def shortest(ordered: np.ndarray, prob: float) -> np.ndarray:
    """The shortest interval that holds `prob` of some draws, which are sorted on a first axis."""
    span = math.floor(prob * len(ordered))
    if ordered.dtype.kind in "iu":
        return np.moveaxis(np.apply_along_axis(_shortest_of_counts, 0, ordered, span), 0, -1)
    lower, upper = ordered[: len(ordered) - span], ordered[span:]
    best = np.argmin(upper - lower, axis=0)[None]
    return np.stack([np.take_along_axis(side, best, 0)[0] for side in (lower, upper)], -1)


def _shortest_of_counts(ordered: np.ndarray, span: int) -> np.ndarray:
    """Whole numbers give several intervals of one length, of which the most probable is wanted."""
    lower, upper = ordered[: len(ordered) - span], ordered[span:]
    held = np.searchsorted(ordered, upper, "right") - np.searchsorted(ordered, lower)
    best = np.lexsort((-held, upper - lower))[0]
    return np.array([lower[best], upper[best]])
