"""Numerical questions about a log density on a box: does it factorise, and is its mass finite?"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

LogDensity: TypeAlias = Callable[[np.ndarray], np.ndarray]
"""From points as rows, to a value for each."""

_TOLERANCE = 1e-6
_STEPS = (2**-4, 2**-7, 2**-10)
_EVALUATED, _EXTENDED = 40, 240
# Closer to a bound than this share of its size, a distance to it has too few digits.
_NEAREST = 1e-9


class Margin(NamedTuple):
    """A density of one coordinate, on a grid of its stretched form."""

    log_mass: float
    grid: np.ndarray
    cdf: np.ndarray


@dataclass(frozen=True, eq=False)
class Box:
    """The vectors between two bounds, in coordinates s in which power tails are exponential."""

    lower: np.ndarray
    upper: np.ndarray

    def at(self, s: np.ndarray) -> np.ndarray:
        return self._stretch(s)[0]

    def probes(self) -> np.ndarray:
        """Points in general position, from near the centre to well away from it."""
        spreads = np.geomspace(1e-3, 1.5, 32)[::-1, None]
        return self.at(spreads * np.random.default_rng(0).normal(size=(32, len(self.lower))))

    def probes_at_all_scales(self) -> np.ndarray:
        """`probes` from the centre outwards, and then points far nearer to it or to the bounds."""
        jitter = np.random.default_rng(0).uniform(0.9, 1.1, len(self.lower))
        sizes = np.append(np.geomspace(1e-6, 1e-96, 16), np.geomspace(4, 100, 8))
        extremes = self.at(np.outer(sizes, [1, -1]).reshape(-1, 1) * jitter)
        return np.vstack([self.probes()[::-1], extremes])

    def anchor(self) -> np.ndarray:
        return self.probes()[8]

    def separates(self, f: LogDensity, j: int) -> bool:
        """Whether f(x) = a(x[j]) + b(the other elements) at every probe."""
        x, anchor, is_j = self.probes(), self.anchor(), np.arange(len(self.lower)) == j
        with np.errstate(invalid="ignore"):
            parts = f(np.where(is_j, x, anchor)) + f(np.where(is_j, anchor, x))
            return bool(np.all(np.abs(f(x) + f(anchor[None]) - parts) < _TOLERANCE / 10))

    def margins(self, f: LogDensity) -> list[Margin] | None:
        """The factors of exp(f) through the anchor, if it is a product and each is integrable."""
        size, found = len(self.lower), []
        for j in range(size):
            margin = self._margin(f, j) if size == 1 or self.separates(f, j) else None
            if margin is None:
                return None
            found.append(margin)
        return found

    def log_mass(self, f: LogDensity) -> float | None:
        """log ∫ exp(f); None if it is infinite or could not be found to six digits."""
        if (margins := self.margins(f)) is None:
            return None
        repeated = (len(margins) - 1) * f(self.anchor()[None])[0] if len(margins) > 1 else 0
        return float(sum(margin.log_mass for margin in margins) - repeated)

    def _margin(self, f: LogDensity, j: int) -> Margin | None:
        line = Box(self.lower[j], self.upper[j])
        for step in _STEPS:
            s = np.arange(-_EXTENDED, _EXTENDED + step, step)
            x, log_jacobian = line._stretch(s)
            is_sharp = np.abs(s) <= _EVALUATED
            for bound in (line.lower, line.upper):
                is_sharp &= np.isinf(bound) | (np.abs(x - bound) > _NEAREST * np.abs(bound))
            points = np.tile(self.anchor(), (int(is_sharp.sum()), 1))
            points[:, j] = x[is_sharp]
            log_g = np.full(len(s), -np.inf)
            log_g[is_sharp] = f(points) + log_jacobian[is_sharp]
            # Two readings of the tails' slopes agree only if the tails are exponential or nil.
            near, far = (_extended(log_g, round(span / step)) for span in (1 / 4, 1 / 2))
            if not np.isfinite(mode := near.max()) or max(near[0], near[-1]) > mode - 25:
                return None
            g = np.exp(near - mode)
            rivals = np.exp(special.logsumexp(far) - mode), 3 * g[::3].sum(), 3 * g[1::3].sum()
            if np.allclose(rivals, g.sum(), rtol=_TOLERANCE, atol=0):
                cdf = (np.cumsum(g) - g / 2) / g.sum()
                return Margin(mode + np.log(step * g.sum()), s, cdf)
        return None

    def _stretch(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The point at `s`, and the log of its slope."""
        low, high = self.lower, self.upper
        cases = [np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)]
        with np.errstate(all="ignore"):
            x = [low + (high - low) * special.expit(s), low + np.exp(s), high - np.exp(-s)]
            slopes = [np.log(high - low) + special.log_expit(s) + special.log_expit(-s), s, -s]
            return np.select(cases, x, np.sinh(s)), np.select(cases, slopes, np.log(np.cosh(s)))


def _extended(log_g: np.ndarray, span: int) -> np.ndarray:
    """`log_g`, continued in straight lines beyond its first and last finite values."""
    log_g = np.where(np.isfinite(log_g), log_g, -np.inf)
    finite = np.flatnonzero(log_g > -np.inf)
    if len(finite) <= span:
        return np.full(len(log_g), np.inf)
    steps = np.arange(len(log_g))
    for edge, inner in ((finite[0], finite[span]), (finite[-1], finite[-1 - span])):
        beyond = (steps - edge) / (edge - inner)
        log_g = np.where(beyond > 0, log_g[edge] + beyond * (log_g[edge] - log_g[inner]), log_g)
    return log_g
