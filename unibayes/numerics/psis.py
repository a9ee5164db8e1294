"""The weight of the tail of importance ratios, and Pareto smoothing.

A generalised Pareto distribution is fitted to the largest min(n / 5, 3 sqrt n) ratios by the
empirical Bayes rule of Zhang and Stephens (2009). Its shape k says how many moments the ratios
have: about 1 / k. Smoothing replaces those ratios by the fitted quantiles (Vehtari, Simpson,
Gelman, Yao and Gabry 2024). ArviZ does the same, but takes seconds to import.
"""

import math

import numpy as np
from scipy import special

MOST_PARETO_K = 0.7
"""Above it, an average of the ratios converges too slowly to be used."""

_FEWEST_IN_TAIL = 5
_PRIOR_COUNT, _PRIOR_SHAPE = 10, 0.5
_ROUNDING = 1e-9


def pareto_k(log_weights: np.ndarray) -> float:
    """The shape of the weights' right tail. A log weight may be -inf.

    It is inf where it cannot be judged: there are 20 weights or fewer, fewer than five carry
    everything, or one is NaN or +inf. It is -inf where the largest are all equal.
    """
    return smooth(log_weights)[1]


def smooth(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The log weights with their tail smoothed, on the scale they came in, and `pareto_k`."""
    smoothed, k = smooth_rows(np.asarray(log_weights, dtype=float)[None])
    return smoothed[0], float(k[0])


@np.errstate(under="ignore")
def smooth_rows(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`smooth` for each row of a matrix."""
    smoothed = np.array(log_weights, dtype=float)
    count = smoothed.shape[1]
    size = math.ceil(min(count / 5, 3 * math.sqrt(count)))
    k = np.full(len(smoothed), np.inf)
    if size < _FEWEST_IN_TAIL:
        return smoothed, k

    # The tail in rising order, after the threshold that it exceeds.
    places = np.argpartition(smoothed, -size - 1)[:, -size - 1 :]
    places = np.take_along_axis(places, np.take_along_axis(smoothed, places, 1).argsort(), 1)
    largest = np.take_along_axis(smoothed, places, 1)
    top = largest[:, -1:]
    with np.errstate(invalid="ignore"):
        weights = np.exp(largest - top)
    excess = weights[:, 1:] - weights[:, :1]
    # Weights that tie with the threshold do not exceed it, so rows differ in length.
    lengths = (excess > _ROUNDING * weights[:, :1]).sum(1)
    k[(lengths < _FEWEST_IN_TAIL) & (weights[:, 0] > 0.5)] = -np.inf

    for length in np.unique(lengths[lengths >= _FEWEST_IN_TAIL]):
        rows = np.flatnonzero(lengths == length)
        with np.errstate(all="ignore"):
            shape, scale = _fit(excess[rows, -length:])
            log_survival = np.log1p(-(np.arange(length) + 0.5) / length)
            quantiles = -scale * log_survival * special.exprel(-shape * log_survival)
            tail = np.minimum(np.log(weights[rows, :1] + quantiles), 0) + top[rows]
        fitted = np.isfinite(tail).all(1)
        k[rows[fitted]] = shape[fitted, 0]
        smoothed[rows[fitted, None], places[rows[fitted], -length:]] = tail[fitted]
    return smoothed, k


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns of shapes and scales for sorted rows, from the posterior mean of b = -k / scale."""
    n = excess.shape[1]
    points = 30 + int(math.sqrt(n))
    quartile = excess[:, [int(n / 4 + 0.5) - 1]]
    grid = (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile) + 1 / excess[:, -1:]
    shapes = np.stack([np.log1p(-b[:, None] * excess).mean(1) for b in grid.T], 1)
    profile = np.nan_to_num(n * (np.log(-grid / shapes) - shapes - 1), nan=-np.inf)
    b = (special.softmax(profile, 1) * grid).sum(1, keepdims=True)
    shape = np.log1p(-b * excess).mean(1, keepdims=True)
    return (n * shape + _PRIOR_COUNT * _PRIOR_SHAPE) / (n + _PRIOR_COUNT), -shape / b
