"""Fit a mixture to weighted particles, to propose the next ones from."""

import math
from typing import NamedTuple

import numpy as np

from unibayes.numerics.k_means import k_means, members
from unibayes.numerics.student_t import Centre, Layer, StudentMixture
from unibayes.numerics.weights import effective_size, resample

_TAILS = (Layer(df=6),)  # They keep importance weights small.
_SIZES = (2, 4, 8)
_POINTS = 500
_EM_STEPS = 12
_PRIOR_POINTS = 2


class _Normals(NamedTuple):
    shares: np.ndarray
    centres: np.ndarray
    roots: np.ndarray
    """The Cholesky factor of each component's covariance."""

    def log_terms(self, x: np.ndarray) -> np.ndarray:
        """(component, point), up to a constant."""
        z = np.linalg.inv(self.roots) @ (x.T - self.centres[:, :, None])
        log_factors = np.log(self.shares) - np.log(np.diagonal(self.roots, 0, 1, 2)).sum(1)
        return log_factors[:, None] - np.square(z).sum(1) / 2


def fit_mixture(
    x: np.ndarray, log_weights: np.ndarray, least_sd: np.ndarray, rng: np.random.Generator
) -> StudentMixture:
    """Normal mixtures of 1 to 8 components are fitted by EM, and one is chosen by BIC."""
    worth = min(effective_size(log_weights), _POINTS)
    points = x[resample(log_weights, _POINTS, rng)]
    size = x.shape[1]
    per_component = 1 + size + size * (size + 1) / 2
    floor = np.diag(least_sd**2 + 1e-10 * points.var(0) + (1e-14 * np.abs(points).max(0)) ** 2)
    floor += 1e-200 * np.eye(size)

    def score(mixture: _Normals) -> float:
        fit = worth * _log_sum(mixture.log_terms(points)).mean()
        return fit - len(mixture.shares) * per_component * math.log(worth) / 2

    mixtures = [_maximize(points, np.ones((1, _POINTS)), worth, floor)]
    for count in (count for count in _SIZES if 2 * count * per_component < worth):
        z = np.linalg.solve(mixtures[0].roots[0], (points - points[0]).T).T
        belonging = members(k_means(rng.permutation(z), count, rng), z)
        for _ in range(_EM_STEPS):
            mixture = _maximize(points, belonging, worth, floor)
            terms = mixture.log_terms(points)
            belonging = np.exp(terms - _log_sum(terms))
        mixtures.append(mixture)
    best = max(mixtures, key=score)
    # A small mode gets more than its share, so that chance does not end it.
    centres = map(Centre, np.sqrt(best.shares), best.centres, best.roots.mT)
    return StudentMixture(tuple(centres), _TAILS)


def _maximize(x: np.ndarray, belonging: np.ndarray, worth: float, floor: np.ndarray) -> _Normals:
    belonging = belonging[belonging.sum(1) > 1] * (worth / len(x))
    counts = belonging.sum(1)[:, None, None]
    centres = belonging @ x / counts[:, 0]
    gaps = x - centres[:, None]
    scatter = (gaps * belonging[..., None]).swapaxes(1, 2) @ gaps
    # A few points of the pooled variance keep a component from closing in on repeated particles.
    pooled = np.diag(np.diag(scatter.sum(0))) / counts.sum()
    weight = _PRIOR_POINTS if len(counts) > 1 or worth < 4 * x.shape[1] else 0
    covariances = (scatter + weight * pooled) / (counts + weight) + floor
    return _Normals(counts.ravel() / counts.sum(), centres, np.linalg.cholesky(covariances))


def _log_sum(terms: np.ndarray) -> np.ndarray:
    top = terms.max(0)
    return top + np.log(np.exp(terms - top).sum(0))
