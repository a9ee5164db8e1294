"""A heavy-tailed density over unconstrained coordinates, which learns from weighted draws.

Around each of a few centres it has a multivariate Student's t, and with a small weight a wider
Cauchy, which guards the tails (Hesterberg 1995). It is refitted by a step of importance-weighted
EM (Cappé, Douc, Guillin, Marin and Robert 2008).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unibayes.numerics.student_t import log_student_t
from unibayes.numerics.weights import normalized

# (share, degrees of freedom, width) of the layers around each centre.
_LAYERS = np.array([(0.9, 5.0, 1.0), (0.1, 1.0, 2.0)])
_EVEN_SHARE = 0.1  # Of the draws, spread evenly over the centres whatever they seem to hold.
_FEWEST_FOR_REFIT = 10


@dataclass(frozen=True, eq=False)
class Centre:
    mass: float
    loc: np.ndarray
    root: np.ndarray
    """A draw is `loc + z @ root`, for a standard z."""

    @cached_property
    def inverse_root(self) -> np.ndarray:
        return np.linalg.inv(self.root)

    @cached_property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root)[1])

    def whiten(self, x: np.ndarray) -> np.ndarray:
        return (x - self.loc) @ self.inverse_root

    def refitted(self, x: np.ndarray, weights: np.ndarray) -> "Centre":
        """Move towards the weighted draws, as far as they are more than noise."""
        z, mass, size, df = self.whiten(x), float(weights.sum()), len(self.loc), _LAYERS[0, 1]
        weights = weights * (df + size) / (df + np.square(z).sum(1))
        weights = weights / weights.sum()
        noise = float(np.square(weights).sum())
        if not noise < 1 / _FEWEST_FOR_REFIT:
            return Centre(mass, self.loc, self.root)
        shift = _shrunk(weights @ z, size * noise)
        z = z - shift
        scatter = (z.T * weights) @ z
        log_sd = np.log(np.diag(scatter)) / 2
        correlation = scatter / np.exp(log_sd + log_sd[:, None]) - np.eye(size)
        shape = np.eye(size) + 0.9999 * _shrunk(correlation, size * (size - 1) * noise)
        sd = np.exp(log_sd.mean() + _shrunk(log_sd - log_sd.mean(), size * noise / 2))
        root = (np.linalg.cholesky(shape).T * sd) @ self.root
        return Centre(mass, self.loc + shift @ self.root, root)


@dataclass(frozen=True, eq=False)
class AdaptiveMixture:
    centres: tuple[Centre, ...]

    @cached_property
    def _shares(self) -> np.ndarray:
        masses = np.array([centre.mass for centre in self.centres])
        return (1 - _EVEN_SHARE) * masses / masses.sum() + _EVEN_SHARE / len(masses)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        _, df, width = _LAYERS[rng.choice(len(_LAYERS), count, p=_LAYERS[:, 0])].T
        x = rng.standard_normal((count, len(self.centres[0].loc)))
        x *= (width * np.sqrt(df / rng.chisquare(df)))[:, None]
        owners = rng.choice(len(self.centres), count, p=self._shares)
        for i, centre in enumerate(self.centres):
            x[owners == i] = centre.loc + x[owners == i] @ centre.root
        return x

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self._log_parts(x))

    def value_and_grad(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [
            (log_part, -pull[..., None] * (z @ centre.inverse_root.T))
            for centre, z, log_part, pull in self._layers(x)
        ]
        total = np.logaddexp.reduce([log_part for log_part, _ in parts])
        return total, np.sum([np.exp(part - total)[..., None] * slope for part, slope in parts], 0)

    def refitted(self, x: np.ndarray, log_weights: np.ndarray) -> "AdaptiveMixture":
        parts = self._log_parts(x)
        shares = np.exp(parts - np.logaddexp.reduce(parts)) * normalized(log_weights)
        shares = shares.reshape(len(self.centres), len(_LAYERS), -1).sum(1)
        return AdaptiveMixture(
            tuple(c.refitted(x, w) for c, w in zip(self.centres, shares, strict=True))
        )

    def _log_parts(self, x: np.ndarray) -> np.ndarray:
        return np.array([log_part for _, _, log_part, _ in self._layers(x)])

    def _layers(self, x: np.ndarray) -> Iterator[tuple[Centre, np.ndarray, np.ndarray, np.ndarray]]:
        """For each: its centre, the whitened points z, its log density, and minus its slope / z."""
        size = x.shape[-1]
        for centre, centre_share in zip(self.centres, self._shares, strict=True):
            z = centre.whiten(x)
            distance = np.einsum("...i,...i", z, z)
            for share, df, width in _LAYERS:
                log_weight = math.log(centre_share * share) - centre.log_volume
                log_part = log_student_t(distance / width**2, df, size) - size * math.log(width)
                yield centre, z, log_weight + log_part, (df + size) / (df * width**2 + distance)


def _shrunk(estimate: np.ndarray, noise: float) -> np.ndarray:
    """James and Stein's shrinkage towards zero, for the expected sum of squared errors."""
    signal = float(np.square(estimate).sum())
    return estimate * (1 - noise / signal if signal > noise else 0.0)
