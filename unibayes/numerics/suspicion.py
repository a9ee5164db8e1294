"""Find the elements whose R-hat or ESS may pass a limit, at a fraction of the cost of ranking them.

The draws, and their distances from the median, get coarse normal scores: the number of a few
quantiles that each exceeds. Like ranks, those are the same on any scale and for any tails. With the
indicators of the two tails they are the four series that `convergence` judges. Here each is judged
by the means of batches, against limits that leave room for the coarseness.
`benchmarks/screening.py` measures that room.
"""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
from scipy import special

from unibayes.numerics.convergence import FEWEST_DRAWS, joined_map, split

_SHARES = special.ndtr(special.ndtri(0.95) * np.arange(-3, 4) / 2)
_SHARES[[1, -2]] = 0.05, 0.95  # The tails, without rounding.
_LONG_BATCHES, _SHORT_IN_LONG = 16, 4
_ROOM = 1.7
_WEIGHTS_OF_TIMES = np.array([[1.5], [1.5], [1.5], [0.6]])  # The distances' ESS has no limit.
_SAMPLED = 250
_VALUES_PER_CHUNK = 2**17


def suspicion(parts: Iterable[np.ndarray], most_r_hat: float, least_ess: float) -> np.ndarray:
    """For the elements of arrays of (element, chain, draw): under 1 for those within the limits.

    It is 1 or more for any with many ties or a frozen chain, and infinite for any not finite.
    """
    judge = functools.partial(_suspicion, most_r_hat=most_r_hat, least_ess=least_ess)
    chunks = list(_chunks(parts))
    return joined_map(judge, chunks) if chunks else np.zeros(0)


def _chunks(parts: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Large parts cut and small ones grouped, to about the size of a core's cache."""
    waiting: list[np.ndarray] = []
    for part in parts:
        step = max(_VALUES_PER_CHUNK // max(part[:1].size, 1), 1)
        for start in range(0, len(part), step):
            waiting.append(part[start : start + step])
            if sum(map(len, waiting)) >= step:
                yield waiting
                waiting = []
    if waiting:
        yield waiting


@np.errstate(all="ignore")
def _suspicion(chunk: list[np.ndarray], most_r_hat: float, least_ess: float) -> np.ndarray:
    chains, length = chunk[0].shape[1:]
    if length < FEWEST_DRAWS:
        return np.where(np.isfinite(np.concatenate(chunk)).all((1, 2)), 1, np.inf)
    # From their first, single precision can tell the draws apart.
    draws = np.empty((sum(map(len, chunk)), chains, length), np.float32)
    np.concatenate([part - part[:, :1, :1] for part in chunk], out=draws)
    m, n = 2 * chains, length // 2
    rows = (split(draws) if length % 2 else draws).reshape(-1, m * n)
    ordered = np.sort(rows)
    median, sample = ordered[:, m * n // 2, None], ordered[:, :: 1 + m * n // _SAMPLED]
    scores = _coarse_scores(rows, ordered)
    folded = _coarse_scores(np.abs(rows - median), np.sort(np.abs(sample - median)))
    between, time = _variance_ratios([scores, scores < 2, scores > len(_SHARES) - 2, folded], m)

    # Halves that differ also lower the ESS, once that shows above the noise of a correlation.
    most_between = min(most_r_hat**2 - (n - 1) / n, m / (2 * least_ess) + (m * n) ** -0.5)
    found = np.fmax(between / most_between, time * _WEIGHTS_OF_TIMES * least_ess / (m * n))
    has_ties = (sample[:, 1:] == sample[:, :-1]).any(1) | (draws[..., 0] == draws[..., -1]).any(1)
    is_finite = np.isfinite(ordered[:, 0] + ordered[:, -1] + draws[..., n].sum(1))
    return np.where(is_finite, np.fmax(_ROOM * np.fmax.reduce(found), has_ties), np.inf)


def _coarse_scores(rows: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """How many of its row's quantiles each value exceeds."""
    quantiles = ordered.take((_SHARES * (ordered.shape[1] - 1)).astype(int), axis=1)
    return (rows[:, None] > quantiles[..., None]).view(np.uint8).sum(1, np.uint8)


def _variance_ratios(series: list[np.ndarray], m: int) -> tuple[np.ndarray, np.ndarray]:
    """For each series of (element, `m` halves joined): the variance between halves over that
    within them, and the autocorrelation time by the means of short batches or of long ones.
    """
    count, n = len(series[0]), series[0].shape[1] // m
    members = _members(n, _SHORT_IN_LONG * max(_LONG_BATCHES // m, 1))
    parts = (
        ((x.reshape(-1, n) @ members).reshape(count, -1), np.vecdot(x, x) / (m * n))
        for x in (x.astype(np.float32) for x in series)
    )
    means, squares = (np.array(part, float) for part in zip(*parts, strict=True))
    mean = means.mean(-1)
    means, total = means - mean[..., None], squares - mean**2
    short, long, between = (
        _variance_of_means(means, batches)
        for batches in (means.shape[-1], means.shape[-1] // _SHORT_IN_LONG, m)
    )
    time = np.fmax(short, long * _SHORT_IN_LONG) * (m * n / means.shape[-1]) / total
    return between / (total - between * (m - 1) / m), time


def _variance_of_means(centred: np.ndarray, batches: int) -> np.ndarray:
    means = centred @ _members(centred.shape[-1], batches)
    return np.vecdot(means, means) / (batches - 1)


@functools.lru_cache(maxsize=8)
def _members(n: int, batches: int) -> np.ndarray:
    """The matrix that takes `n` values to the means of as many batches, equally long."""
    before = np.clip(np.linspace(0, n, batches + 1) - np.arange(n)[:, None], 0, 1)
    return (np.diff(before) * batches / n).astype(np.float32)
