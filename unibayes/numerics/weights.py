"""Arithmetic on log weights."""

import math

import numpy as np

from unibayes.numerics.psis import MOST_PARETO_K

LEAST_EFFECTIVE_SIZE = 400


@np.errstate(under="ignore")
def log_mean(log_weights: np.ndarray) -> float:
    """The log of the mean weight."""
    top = float(np.max(log_weights))
    return top + math.log(np.exp(log_weights - top).mean()) if math.isfinite(top) else top


@np.errstate(under="ignore")
def normalized(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


@np.errstate(under="ignore")
def effective_size(log_weights: np.ndarray) -> float:
    """Kish's effective sample size, (Σ w)² / Σ w²."""
    return 1 / float(np.square(normalized(log_weights)).sum())


def relative_variance(log_weights: np.ndarray) -> float:
    """The variance of the mean of independent weights over its square: that of `log_mean`."""
    return max(1 / effective_size(log_weights) - 1 / len(log_weights), 0.0)


@np.errstate(under="ignore")
def resample(log_weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Positions chosen by systematic resampling (Kitagawa 1996).

    They keep their order, so copies are neighbours, and an ESS or a Monte Carlo error that is
    computed as for a Markov chain counts them as the repeats that they are.
    """
    edges = np.cumsum(normalized(log_weights))
    return np.searchsorted(edges / edges[-1], (np.arange(1, count + 1) - rng.random()) / count)


def largest_power(log_weights: np.ndarray, least_size: float, most: float) -> float:
    """The largest power of the weights, up to `most`, that keeps an effective size.

    Weights of zero stay so at any power, so the size is at most 95% of the number of the others.
    """
    finite = log_weights[np.isfinite(log_weights)]
    least_size = min(least_size, 0.95 * len(finite))
    if effective_size(most * finite) >= least_size:
        return most
    # Bisect the logarithm: under a vague prior the answer can be 1e-100.
    low, high = math.log(0.1 / np.ptp(finite)), math.log(most)
    while high - low > 0.02:
        middle = (low + high) / 2
        is_safe = effective_size(math.exp(middle) * finite) >= least_size
        low, high = (middle, high) if is_safe else (low, middle)
    return math.exp(low)


def evidence_attributes(log_weights: np.ndarray) -> dict[str, float]:
    """The log of the mean of independent weights and its standard error, as a fit records them."""
    return {
        "log_evidence": log_mean(log_weights),
        "log_evidence_se": math.sqrt(relative_variance(log_weights)),
    }


def fault_of_weights(log_weights: np.ndarray, k: float) -> str | None:
    """Why the error of an average under these weights, of Pareto shape k, cannot be believed."""
    size = effective_size(log_weights)
    if size < LEAST_EFFECTIVE_SIZE:
        return f"the {len(log_weights):,} weights have an effective size of {size:.0f}"
    if k > MOST_PARETO_K:
        return f"the weights have a heavy tail: Pareto k is {k:.2f}, over {MOST_PARETO_K}"
    return None


def most_extreme_column(x: np.ndarray, log_weights: np.ndarray) -> int:
    """The column in which the points of the largest weights are least like the others."""
    heaviest = x[np.argsort(log_weights)[-10:]]
    shares_below = (x[:1000, None] < heaviest).mean(0)
    return int(np.abs(shares_below - 0.5).mean(0).argmax())
