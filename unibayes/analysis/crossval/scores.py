"""A log predictive density from weighted draws, with its Monte Carlo error and its check.

With p_s a unit's likelihood at draw s, and w_s the draw's Pareto-smoothed weight,

    elpd = log(Σ_s w_s p_s / Σ_s w_s).

Leaving the unit out of the fit takes w = 1 / p (Vehtari, Gelman and Gabry 2017); a refit takes 1.
"""

import math
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import special

from unibayes.numerics.psis import MOST_PARETO_K, smooth_rows

MOST_ERROR = 0.05
"""Of one term. A larger one is mended by the next dearer method."""
_BATCHES = 40
_UNIT_NOISE = math.sqrt(_BATCHES - 1) * (-1.0) ** np.arange(_BATCHES)
_LEAST_TAIL = math.log(4)  # A tail that never reaches four times the mean cannot sway it.


@dataclass(frozen=True, eq=False)
class Scores:
    """Each array has a row for each unit."""

    elpd: np.ndarray
    pareto_k: np.ndarray
    noise: np.ndarray
    """The error that each batch of draws alone would give. Units that share draws err together."""
    is_sound: np.ndarray
    method: np.ndarray

    @classmethod
    def of(cls, elpd: np.ndarray, error: float = 0.0, method: str = "exact") -> Self:
        """Values of a known error. One that is NaN has failed."""
        count, noise = len(elpd), np.tile(error * _UNIT_NOISE, (len(elpd), 1))
        methods = np.full(count, method, dtype=object)
        return cls(elpd.astype(float), np.full(count, np.nan), noise, ~np.isnan(elpd), methods)

    @classmethod
    def failed(cls, count: int) -> Self:
        return cls.of(np.full(count, np.nan), np.nan, "failed")

    @property
    def mcse(self) -> np.ndarray:
        return _error(self.noise)

    def total_error(self, copies: np.ndarray) -> float:
        return float(_error(copies @ self.noise))

    def allow_for_bias(self, sizes: np.ndarray) -> None:
        """Add errors that all lean one way, and so add up in the total."""
        self.noise[:] += np.outer(sizes, _UNIT_NOISE)

    def __getitem__(self, units: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[units] for field in fields(self)))

    def __setitem__(self, units: np.ndarray | slice, other: "Scores") -> None:
        for field in fields(self):
            getattr(self, field.name)[units] = getattr(other, field.name)


@np.errstate(all="ignore")
def average(log_p: np.ndarray, log_weights: np.ndarray | None, method: str) -> Scores:
    """The scores from arrays with the axes (unit, draw), in which chains lie end to end."""
    count = log_p.shape[1]
    if count == 1:  # There are no unknowns, so leaving a unit out changes nothing.
        return Scores.of(log_p[:, 0])
    if log_weights is None:
        log_weights, k = np.zeros(log_p.shape), np.full(len(log_p), -np.inf)
        is_tame = np.full(len(log_p), True)
    else:
        log_weights, k, is_tame = _smoothed(log_weights)
    log_products = np.where(log_weights > -np.inf, log_weights + log_p, -np.inf)
    is_tame = is_tame & _smoothed(log_products)[2]
    elpd = special.logsumexp(log_products, 1) - special.logsumexp(log_weights, 1)

    shares = special.softmax(log_products, 1) - special.softmax(log_weights, 1)
    noise = _BATCHES * np.add.reduceat(shares, np.arange(_BATCHES) * count // _BATCHES, 1)
    is_sound = is_tame & (_error(noise) <= MOST_ERROR)
    k = np.where(k > -np.inf, k, np.nan)
    return Scores(elpd, k, noise, is_sound, np.full(len(elpd), method, dtype=object))


@np.errstate(all="ignore")
def leverages(log_p: np.ndarray) -> np.ndarray:
    """The Pareto k that the moments of each row imply, which does not hang on a few draws.

    In a normal model k is the leverage h, and log p = const - h (z + a)² / 2 for a standard normal
    z. Its variance v and third cumulant -c then obey c = 3 h v - h³ / 2, with h² at most 2 v.
    """
    centred = log_p - log_p.mean(1, keepdims=True)
    squares = centred**2
    most, third = np.sqrt(2 * squares.mean(1)), -np.vecdot(squares, centred) / log_p.shape[1]
    return np.nan_to_num(2 * most * np.sin(np.arcsin(np.clip(third / most**3, 0, 1)) / 3))


def _smoothed(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `smooth_rows`, and whether each row's mean can be trusted."""
    smoothed, k = smooth_rows(logs)
    reach = logs.max(1) - special.logsumexp(logs, 1) + math.log(logs.shape[1])
    return smoothed, k, (k <= MOST_PARETO_K) | (reach < _LEAST_TAIL)


def _error(noise: np.ndarray) -> np.ndarray:
    return noise.std(-1, ddof=1) / math.sqrt(_BATCHES)
