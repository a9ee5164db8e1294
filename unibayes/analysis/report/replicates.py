"""An outcome's observed values beside some replicates of them, ready to be drawn."""

from typing import NamedTuple

import numpy as np

from unibayes import results
from unibayes.results import Fit
from unibayes.results.writing import SAMPLE_DIMS

_MOST_REPLICATES = 200
_MOST_COPIES = 20_000


class Replicates(NamedTuple):
    observed: np.ndarray
    """A censored element is a replicate within its bounds, or else the nearest bound: replicates
    are never censored, so beside the bare bounds even a right model would look wrong."""
    draws: np.ndarray
    """A row for each replicated data set."""
    last_seen: np.ndarray
    """The lower bound of each right-censored element, and NaN for the others."""

    @property
    def is_discrete(self) -> bool:
        return bool((self.draws == np.round(self.draws)).all())

    def thinned(self, most: int) -> np.ndarray:
        return self.draws[_spread(len(self.draws), most)]


def replicates_of(fit: Fit) -> dict[str, Replicates]:
    """For each observed outcome that the posterior predictive, or else the prior's, replicates."""
    stages = [x for x in ("posterior_predictive", "prior_predictive") if results.has_group(fit, x)]
    if not stages or not results.has_group(fit, "observed_data"):
        return {}
    predicted, data = results.group(fit, stages[0]), results.group(fit, "observed_data")
    if predicted.attrs.get("prediction", "draw") != "draw":  # Means replicate nothing.
        return {}
    found = {}
    for name in (name for name in data.data_vars if name in predicted):
        draws = predicted[name].transpose(*SAMPLE_DIMS, ...)
        if draws.shape[2:] == data[name].shape and data[name].size:
            pair = _paired(fit, name, draws.values.reshape(-1, data[name].size))
            if len(pair.observed) > 1 and np.isfinite(pair.draws).all():
                found[name] = pair
    return found


def _paired(fit: Fit, name: str, draws: np.ndarray) -> Replicates:
    outcome = results.group(fit, "observed_data")[name]

    def stored(role: str, default: np.ndarray) -> np.ndarray:
        if role not in outcome.attrs:
            return default
        values = results.group(fit, "constant_data")[outcome.attrs[role]]
        return values.broadcast_like(outcome).values.ravel()

    lower = outcome.values.astype(float).ravel()
    upper, weights = stored("upper", lower), stored("weights", np.ones(len(lower)))
    observed = _completed(lower, upper, draws)
    weights = np.where(np.isfinite(observed), weights, 0)
    if weights.sum() > max(_MOST_COPIES, len(weights)):
        weights = weights * max(_MOST_COPIES, len(weights)) / weights.sum()
    copies = np.diff(np.round(weights.cumsum()), prepend=0).astype(int)
    rows = np.repeat(np.arange(len(lower)), copies)
    # Each further copy of a row takes another draw, or the copies would all be equal.
    shifts = np.arange(len(rows)) - np.repeat(copies.cumsum() - copies, copies)
    chosen = (_spread(len(draws), _MOST_REPLICATES)[:, None] + shifts) % len(draws)
    last_seen = np.where(np.isposinf(upper), lower, np.nan)
    return Replicates(observed[rows], draws[chosen, rows].astype(float), last_seen[rows])


def _completed(lower: np.ndarray, upper: np.ndarray, replicates: np.ndarray) -> np.ndarray:
    y = lower.copy()
    for element in np.flatnonzero(lower < upper):
        draws = np.roll(replicates[:, element], -element)  # Not the same draw for every element.
        inside = (lower[element] <= draws) & (draws <= upper[element])
        y[element] = np.clip(draws[inside.argmax()], lower[element], upper[element])
    return y


def _spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(int)
