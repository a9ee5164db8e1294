"""R-hat and effective sample sizes, for arrays of shape (element, chain, draw).

These follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021) and equal ArviZ's. Every fit
is diagnosed, and ArviZ's loop over elements would take longer than the sampling, so they are
computed here for many elements at once.
"""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from unibayes.limits import available_cores

FEWEST_DRAWS = 4
_DIRECT_LAGS = (12, 64)
_VALUES_PER_CHUNK = 2**15
_FEWEST_CHUNKS_FOR_THREADS = 5


class Convergence(NamedTuple):
    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def convergence(draws: np.ndarray) -> Convergence:
    """Rank-normalised split R-hat, and the bulk and tail ESS; NaN where they are undefined."""
    if draws.shape[-1] < FEWEST_DRAWS or not len(draws):
        return Convergence(*np.full((3, len(draws)), np.nan))
    chunks = np.array_split(draws, min(len(draws), -(-draws.size // _VALUES_PER_CHUNK)))
    return Convergence(*joined_map(_convergence, chunks))


def joined_map(function: Callable[[Any], Any], chunks: Sequence[Any]) -> np.ndarray:
    """A function of each chunk of elements, joined along the last axis."""
    if len(chunks) < _FEWEST_CHUNKS_FOR_THREADS:
        return np.hstack([function(chunk) for chunk in chunks])
    with ThreadPoolExecutor(min(len(chunks), available_cores())) as pool:  # NumPy frees the GIL.
        return np.hstack(list(pool.map(function, chunks)))


def by_element(x: np.ndarray) -> np.ndarray:
    """A variable's draws as (element, chain, draw), from (chain, draw, ...)."""
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:])).transpose(2, 0, 1)


@np.errstate(all="ignore")
def _convergence(draws: np.ndarray) -> tuple[np.ndarray, ...]:
    halves = split(np.ascontiguousarray(draws))
    flat = halves.reshape(len(halves), -1)
    order, ordered = _sort(flat)
    low, median, high = (_quantile(ordered, p)[:, None] for p in (0.05, 0.5, 0.95))
    # In order, the distances from the median fall and then rise, so a merge sorts them.
    by_distance, distances = _sort(np.abs(ordered - median), kind="stable")
    # Scores and indicators are of the size of 1, so single precision keeps five digits.
    scores, folded = (
        _scores(positions, values, np.float32).reshape(halves.shape)
        for positions, values in ((order, ordered), (order[by_distance], distances))
    )
    series = np.concatenate([scores, *((flat <= x).reshape(halves.shape) for x in (low, high))])
    bulk, lower, upper = ess(series).reshape(3, -1)
    # A discrete element may never pass its own quantile, which leaves only the other tail.
    values = np.fmax(_r_hat(scores), _r_hat(folded)), bulk, np.fmin(lower, upper)
    is_finite = np.isfinite(ordered[:, 0] + ordered[:, -1])
    return tuple(np.where(is_finite, value, np.nan) for value in values)


def split(draws: np.ndarray) -> np.ndarray:
    """Each chain as two, so that a drift shows as a difference between chains."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def normal_scores(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each element's ranks as normal quantiles, with ties averaged; and its draws in order."""
    order, ordered = _sort(draws.reshape(len(draws), -1))
    return _scores(order, ordered, np.float64).reshape(draws.shape), ordered


def _sort(rows: np.ndarray, kind: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """The flat positions that sort each row, and the sorted rows."""
    order = np.argsort(rows, kind=kind)
    order += np.arange(0, rows.size, rows.shape[1])[:, None]
    return order.ravel(), rows.take(order)


def _scores(order: np.ndarray, ordered: np.ndarray, dtype: type) -> np.ndarray:
    n = ordered.shape[1]
    table = _scores_by_half_rank(n)
    scores: np.ndarray = np.empty(ordered.size, dtype)
    scores[order.reshape(-1, n)] = table[::2].astype(dtype)
    repeats: np.ndarray = np.zeros(ordered.shape, dtype=bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=repeats[:, 1:])
    repeats = np.append(repeats, False)
    first, last = np.flatnonzero(repeats[1:] != repeats[:-1]).reshape(-1, 2).T  # Of each tie.
    tied = np.flatnonzero(repeats[1:] | repeats[:-1])
    scores[order[tied]] = np.repeat(table[first % n + last % n], last - first + 1)
    return scores


@functools.lru_cache(maxsize=4)
def _scores_by_half_rank(n: int) -> np.ndarray:
    return special.ndtri((np.arange(2 * n - 1) / 2 + 5 / 8) / (n + 1 / 4))


def _quantile(ordered: np.ndarray, p: float) -> np.ndarray:
    below, part = divmod(p * (ordered.shape[1] - 1), 1)
    return ordered[:, int(below)] + part * (ordered[:, int(below) + 1] - ordered[:, int(below)])


def _r_hat(chains: np.ndarray) -> np.ndarray:
    n = chains.shape[-1]
    means = chains.mean(-1, dtype=float)
    centred = chains - means[..., None].astype(chains.dtype)
    within = np.vecdot(centred, centred).mean(-1, dtype=float) / (n - 1)
    return np.sqrt((n - 1) / n + means.var(-1, ddof=1) / within)


def ess(chains: np.ndarray) -> np.ndarray:
    """The effective sample size for a mean, by Geyer's initial monotone sequence.

    It is NaN for a constant element. Pass chains through `split` first.
    """
    count, m, n = chains.shape
    means = chains.mean(-1, keepdims=True)
    between = means[..., 0].var(-1, ddof=1, dtype=float)
    # Zeros keep the chains apart, so that a lag is one product for all of them.
    is_single = chains.dtype == np.float32
    padded = np.zeros((count, m, n + _DIRECT_LAGS[-1]), np.float32 if is_single else float)
    np.subtract(chains, means, out=padded[..., :n])
    time, rows = np.empty(count), np.arange(count)
    # Most elements forget within a few lags, which are cheaper one by one than all by FFT.
    for lags in (*_DIRECT_LAGS, n):
        covariances = _lagged_products(padded, min(lags, n)).astype(float) / (m * n)
        time[rows], is_settled = _autocorrelation_time(covariances, between[rows], n)
        if is_settled.all():
            break
        rows, padded = rows[~is_settled], padded[~is_settled]
    return m * n / np.maximum(time, 1 / np.log10(m * n))


def _lagged_products(padded: np.ndarray, lags: int) -> np.ndarray:
    """For each element and lag, the sum over chains and draws of x[t] x[t + lag]."""
    if lags > _DIRECT_LAGS[-1]:
        spectrum = np.fft.rfft(padded, 2 * lags)
        return np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(1))[:, :lags]
    joined = padded.reshape(len(padded), -1)
    shifted = sliding_window_view(joined, joined.shape[1] - lags + 1, axis=1)
    return np.vecdot(shifted[:, :1], shifted)


def _autocorrelation_time(
    covariances: np.ndarray, between: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """The time, and whether the lags given were enough to settle it."""
    within = covariances[:, :1]
    with np.errstate(all="ignore"):
        rho = 1 - (within * n / (n - 1) - covariances) / (within + between[:, None])
    rho[:, 0] = 1
    count = max(min(rho.shape[1], n - 1) // 2, 1)
    even = rho[:, : 2 * count : 2]
    pairs = even + rho[:, 1 : 2 * count : 2]
    has_ended = ~(pairs > 0)
    end = np.where(has_ended.any(1), has_ended.argmax(1), count - 1)[:, None]
    total = np.where(np.arange(count) < end, np.minimum.accumulate(pairs, 1), 0).sum(1)
    last = np.maximum(np.take_along_axis(even, end, 1)[:, 0], 0)
    return np.where(np.isnan(pairs[:, 0]), np.nan, 2 * total - 1 + last), has_ended.any(1)


def bfmi(energy: np.ndarray) -> np.ndarray:
    """For each chain, how much of the energy's spread one momentum draw covers."""
    with np.errstate(all="ignore"):
        return (np.diff(energy) ** 2).mean(-1) / energy.var(-1, ddof=1)
