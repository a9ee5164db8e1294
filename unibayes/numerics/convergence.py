"""R-hat and effective sample sizes, for arrays of shape (element, chain, draw).

These follow Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021) and equal ArviZ's. Every fit
is diagnosed, and ArviZ's loop over elements would take longer than the sampling, so they are
computed here for many elements at once.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy import special

from unibayes.limits import available_cores

FEWEST_DRAWS = 4
_FIRST_LAGS = 8
_VALUES_PER_CHUNK = 2**16


class Convergence(NamedTuple):
    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def convergence(draws: np.ndarray) -> Convergence:
    """Rank-normalised split R-hat, and the bulk and tail ESS; NaN where they are undefined."""
    if draws.shape[-1] < FEWEST_DRAWS or not len(draws):
        return Convergence(*np.full((3, len(draws)), np.nan))
    chunks = np.array_split(draws, min(len(draws), -(-draws.size // _VALUES_PER_CHUNK)))
    with ThreadPoolExecutor(min(len(chunks), available_cores())) as pool:  # NumPy frees the GIL.
        return Convergence(*np.hstack(list(pool.map(_convergence, map(split, chunks)))))


@np.errstate(all="ignore")
def _convergence(halves: np.ndarray) -> tuple[np.ndarray, ...]:
    scores, ordered = normal_scores(halves)
    low, median, high = (_quantile(ordered, p)[:, None, None] for p in (0.05, 0.5, 0.95))
    folded, _ = normal_scores(np.abs(halves - median))
    is_finite = np.isfinite(ordered[:, 0] + ordered[:, -1])
    values = (
        np.fmax(_r_hat(scores), _r_hat(folded)),
        ess(scores),
        # A discrete element may never pass its own quantile, which leaves only the other tail.
        np.fmin(ess(halves <= low), ess(halves <= high)),
    )
    return tuple(np.where(is_finite, value, np.nan) for value in values)


def split(draws: np.ndarray) -> np.ndarray:
    """Each chain as two, so that a drift shows as a difference between chains."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def normal_scores(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each element's ranks as normal quantiles, with ties averaged; and its draws in order."""
    flat = draws.reshape(len(draws), -1)
    n = flat.shape[1]
    order = (np.argsort(flat) + np.arange(0, flat.size, n)[:, None]).ravel()
    ordered = flat.ravel()[order]
    is_first = np.ones(flat.size + 1, dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:-1])
    is_first[::n] = True
    starts = np.flatnonzero(is_first)
    lengths = np.diff(starts)
    scores = np.empty(flat.size)
    scores[order] = np.repeat(_scores_by_half_rank(n)[2 * (starts[:-1] % n) + lengths - 1], lengths)
    return scores.reshape(draws.shape), ordered.reshape(flat.shape)


@functools.lru_cache(maxsize=4)
def _scores_by_half_rank(n: int) -> np.ndarray:
    return special.ndtri((np.arange(2 * n - 1) / 2 + 5 / 8) / (n + 1 / 4))


def _quantile(ordered: np.ndarray, p: float) -> np.ndarray:
    below, part = divmod(p * (ordered.shape[1] - 1), 1)
    return ordered[:, int(below)] + part * (ordered[:, int(below) + 1] - ordered[:, int(below)])


def _r_hat(chains: np.ndarray) -> np.ndarray:
    n = chains.shape[-1]
    means = chains.mean(-1)
    within = (np.vecdot(chains, chains) - n * means**2).mean(-1) / (n - 1)
    return np.sqrt((n - 1) / n + means.var(-1, ddof=1) / np.maximum(within, 0))


def ess(chains: np.ndarray) -> np.ndarray:
    """The effective sample size for a mean, by Geyer's initial monotone sequence.

    It is NaN for a constant element. Pass chains through `split` first.
    """
    _, m, n = chains.shape
    means = chains.mean(-1, keepdims=True)
    centred = (chains - means).astype(float, copy=False)
    between = means[..., 0].var(-1, ddof=1)
    # Most elements forget within a few lags, which are cheaper one by one than all by FFT.
    lags = range(min(_FIRST_LAGS, n))
    products = [np.vecdot(centred[..., : n - lag], centred[..., lag:]).mean(-1) for lag in lags]
    time, is_settled = _autocorrelation_time(np.stack(products, -1) / n, between, n)
    if not is_settled.all():
        spectrum = np.fft.rfft(centred[~is_settled], 2 * n)
        power = (spectrum.real**2 + spectrum.imag**2).mean(1)
        covariances = np.fft.irfft(power)[:, :n] / n
        time[~is_settled], _ = _autocorrelation_time(covariances, between[~is_settled], n)
    return m * n / np.maximum(time, 1 / np.log10(m * n))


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
