"""A simultaneous band for the empirical CDF of uniform values.

Of n uniform values, the number at or below z is Binomial(n, z). The band is that binomial's
central interval at each z of a grid, at the one pointwise level for which the whole ECDF stays
inside with the chance asked for (Säilynoja, Bürkner and Vehtari 2022).
"""

import functools
import math
from typing import NamedTuple

import numpy as np

_ELEMENTS = 100
_BISECTIONS = 16


class Band(NamedTuple):
    """At each point of `grid`, the fewest and the most values that may lie at or below it."""

    grid: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def counts(self, values: np.ndarray) -> np.ndarray:
        """How many of the values lie at or below each point."""
        return np.searchsorted(np.sort(values), self.grid, side="right")

    def holds(self, values: np.ndarray) -> bool:
        counts = self.counts(values)
        return bool(((self.lower <= counts) & (counts <= self.upper)).all())


@functools.lru_cache(maxsize=16)
def simultaneous_band(count: int, false_alarms: float) -> Band:
    """The narrowest band that `count` uniform values leave with at most this chance."""
    safe, rash = false_alarms / _ELEMENTS, 1.0  # The first is Bonferroni's.
    for _ in range(_BISECTIONS):
        level = math.sqrt(safe * rash)
        is_safe = chance_of_leaving(_pointwise_band(count, level), count) <= false_alarms
        safe, rash = (level, rash) if is_safe else (safe, level)
    return _pointwise_band(count, safe)


def chance_of_leaving(band: Band, count: int) -> float:
    """The exact chance that the ECDF of `count` uniform values leaves a band somewhere.

    They are the arrivals of a Poisson process, given that it has `count` in all. So each element of
    the grid convolves the running count with one Poisson distribution, and the band trims it.
    """
    from scipy.stats import poisson

    rate = count / (len(band.grid) + 1)
    arrivals = poisson.pmf(np.arange(poisson.isf(1e-15, rate) + 10), rate)
    mass = np.eye(1, count + 1)[0]
    for lower, upper in zip([*band.lower, count], [*band.upper, count], strict=True):
        mass = np.convolve(mass, arrivals)[: upper + 1]
        mass[:lower] = 0
    return float(1 - mass.sum() / poisson.pmf(count, count))


def _pointwise_band(count: int, level: float) -> Band:
    from scipy.stats import binom

    grid = np.arange(1, _ELEMENTS) / _ELEMENTS
    lower = binom.ppf(level / 2, count, grid).astype(int)
    return Band(grid, lower, count - lower[::-1])
