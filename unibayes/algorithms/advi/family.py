"""The family that ADVI searches, and the noise that its draws are made from."""

import math
from dataclasses import dataclass

import numpy as np

from unibayes.dist.special import LOG_TAU

_MOST_COORDINATES_WHITENED = 500


@dataclass(frozen=True)
class Normal:
    """The distribution of mean + L ε, for standard normal ε."""

    mean: np.ndarray
    root: np.ndarray
    """L, which is lower triangular; for mean-field, only its diagonal."""

    @property
    def is_full_rank(self) -> bool:
        return self.root.ndim == 2

    @property
    def sd(self) -> np.ndarray:
        return np.linalg.norm(self.root, axis=1) if self.is_full_rank else self.root

    @property
    def entropy(self) -> float:
        diagonal = np.diag(self.root) if self.is_full_rank else self.root
        return float(np.log(diagonal).sum()) + len(self.mean) / 2 * (1 + LOG_TAU)

    def points(self, noise: np.ndarray) -> np.ndarray:
        return self.mean + (noise @ self.root.T if self.is_full_rank else noise * self.root)

    def log_density(self, noise: np.ndarray) -> np.ndarray:
        """At `points(noise)`."""
        return (len(self.mean) - np.square(noise).sum(-1)) / 2 - self.entropy


def balanced_noise(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    """Rows ε, then -ε, with unit variances and, if they are enough, no correlation.

    An average over them is then exact for any cubic, and so for a normal posterior.
    """
    half = rng.standard_normal((count // 2, size))
    if size <= min(len(half), _MOST_COORDINATES_WHITENED):
        values, vectors = np.linalg.eigh(half.T @ half)
        half = half @ (vectors / np.sqrt(values) @ vectors.T)
    half *= math.sqrt(len(half)) / np.linalg.norm(half, axis=0)
    return np.vstack([half, -half])
