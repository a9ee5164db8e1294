"""The multivariate Student t, of which every adaptive proposal is a mixture."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special


def log_student_t(square: np.ndarray, df: float, size: int) -> np.ndarray:
    """The standard log density in `size` dimensions, at points of these squared lengths."""
    power = (df + size) / 2
    constant = special.gammaln(power) - special.gammaln(df / 2)
    return constant - size / 2 * math.log(math.pi * df) - power * np.log1p(square / df)


class Layer(NamedTuple):
    """One of the distributions around every centre of a mixture."""

    df: float
    share: float = 1.0
    width: float = 1.0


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


@dataclass(frozen=True, eq=False)
class StudentMixture:
    centres: tuple[Centre, ...]
    layers: tuple[Layer, ...]

    @cached_property
    def shares(self) -> np.ndarray:
        masses = np.array([centre.mass for centre in self.centres])
        return masses / masses.sum()

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        layers = np.array(self.layers, float)
        df, _, width = layers[rng.choice(len(layers), count, p=layers[:, 1])].T
        x = rng.standard_normal((count, len(self.centres[0].loc)))
        x *= (width * np.sqrt(df / rng.chisquare(df)))[:, None]
        owners = rng.choice(len(self.centres), count, p=self.shares)
        for i, centre in enumerate(self.centres):
            x[owners == i] = centre.loc + x[owners == i] @ centre.root
        return x

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce([log_part for _, _, log_part, _ in self._parts(x)])

    def value_and_grad(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [
            (log_part, -pull[..., None] * (z @ centre.inverse_root.T))
            for centre, z, log_part, pull in self._parts(x)
        ]
        total = np.logaddexp.reduce([log_part for log_part, _ in parts])
        return total, np.sum([np.exp(part - total)[..., None] * slope for part, slope in parts], 0)

    def responsibilities(self, x: np.ndarray) -> np.ndarray:
        """For each centre, the chance that each row was drawn around it."""
        chances = special.softmax([log_part for _, _, log_part, _ in self._parts(x)], 0)
        return chances.reshape(len(self.centres), len(self.layers), -1).sum(1)

    def _parts(self, x: np.ndarray) -> Iterator[tuple[Centre, np.ndarray, np.ndarray, np.ndarray]]:
        """For each: its centre, the whitened points z, its log density, and minus its slope / z."""
        size = x.shape[-1]
        for centre, centre_share in zip(self.centres, self.shares, strict=True):
            z = centre.whiten(x)
            distance = np.einsum("...i,...i", z, z)
            for df, share, width in self.layers:
                log_weight = math.log(centre_share * share) - centre.log_volume
                log_part = log_student_t(distance / width**2, df, size) - size * math.log(width)
                yield centre, z, log_weight + log_part, (df + size) / (df * width**2 + distance)
