"""Fit a mixture to weighted particles, to propose the next ones from."""

import math
from dataclasses import dataclass

import numpy as np

from unibayes.numerics.student_t import log_student_t
from unibayes.numerics.weights import effective_size, resample

_DF = 6
_SIZES = (2, 4, 8)
_POINTS = 500
_EM_STEPS = 12
_PRIOR_POINTS = 2


@dataclass(frozen=True)
class ProposalMixture:
    """A mixture of multivariate t distributions, whose tails keep importance weights small."""

    shares: np.ndarray
    centres: np.ndarray
    roots: np.ndarray
    """The Cholesky factor of each component's scale matrix."""

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        which = rng.choice(len(self.shares), count, p=self.shares)
        z = rng.normal(size=(count, self.centres.shape[1]))
        z /= np.sqrt(rng.chisquare(_DF, (count, 1)) / _DF)
        for k, (centre, root) in enumerate(zip(self.centres, self.roots, strict=True)):
            z[which == k] = centre + z[which == k] @ root.T
        return z

    def log_density(self, x: np.ndarray) -> np.ndarray:
        squares, log_factors = self._terms(x)
        return _log_sum(log_factors + log_student_t(squares, _DF, x.shape[1]))

    def log_normal_terms(self, x: np.ndarray) -> np.ndarray:
        """(component, point), up to a constant, if the components were normal."""
        squares, log_factors = self._terms(x)
        return log_factors - squares / 2

    def _terms(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        z = np.linalg.inv(self.roots) @ (x.T - self.centres[:, :, None])
        log_factors = np.log(self.shares) - np.log(np.diagonal(self.roots, 0, 1, 2)).sum(1)
        return np.square(z).sum(1), log_factors[:, None]


def fit_mixture(
    x: np.ndarray, log_weights: np.ndarray, least_sd: np.ndarray, rng: np.random.Generator
) -> ProposalMixture:
    """Normal mixtures of 1 to 8 components are fitted by EM, and one is chosen by BIC."""
    worth = min(effective_size(log_weights), _POINTS)
    points = x[resample(log_weights, _POINTS, rng)]
    size = x.shape[1]
    per_component = 1 + size + size * (size + 1) / 2
    floor = np.diag(least_sd**2 + 1e-10 * points.var(0) + (1e-14 * np.abs(points).max(0)) ** 2)
    floor += 1e-200 * np.eye(size)

    def score(mixture: ProposalMixture) -> float:
        fit = worth * _log_sum(mixture.log_normal_terms(points)).mean()
        return fit - len(mixture.shares) * per_component * math.log(worth) / 2

    mixtures = [_maximize(points, np.ones((1, _POINTS)), worth, floor)]
    for count in (count for count in _SIZES if 2 * count * per_component < worth):
        z = np.linalg.solve(mixtures[0].roots[0], (points - points[0]).T).T
        belonging = _nearest_of_scattered(z, count, rng)
        for _ in range(_EM_STEPS):
            mixture = _maximize(points, belonging, worth, floor)
            terms = mixture.log_normal_terms(points)
            belonging = np.exp(terms - _log_sum(terms))
        mixtures.append(mixture)
    best = max(mixtures, key=score)
    # A small mode gets more than its share, so that chance does not end it.
    return ProposalMixture(
        np.sqrt(best.shares) / np.sqrt(best.shares).sum(), best.centres, best.roots
    )


def _maximize(
    x: np.ndarray, belonging: np.ndarray, worth: float, floor: np.ndarray
) -> ProposalMixture:
    belonging = belonging[belonging.sum(1) > 1] * (worth / len(x))
    counts = belonging.sum(1)[:, None, None]
    centres = belonging @ x / counts[:, 0]
    gaps = x - centres[:, None]
    scatter = (gaps * belonging[..., None]).swapaxes(1, 2) @ gaps
    # A few points of the pooled variance keep a component from closing in on repeated particles.
    pooled = np.diag(np.diag(scatter.sum(0))) / counts.sum()
    weight = _PRIOR_POINTS if len(counts) > 1 or worth < 4 * x.shape[1] else 0
    covariances = (scatter + weight * pooled) / (counts + weight) + floor
    return ProposalMixture(counts.ravel() / counts.sum(), centres, np.linalg.cholesky(covariances))


def _nearest_of_scattered(z: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Which of some well-spread points each point is nearest to (k-means++)."""
    squares = [np.square(z - z[rng.integers(len(z))]).sum(1)]
    for _ in range(count - 1):
        far = np.min(squares, 0) + 1e-300
        squares.append(np.square(z - z[rng.choice(len(z), p=far / far.sum())]).sum(1))
    return np.eye(count)[:, np.argmin(squares, 0)]


def _log_sum(terms: np.ndarray) -> np.ndarray:
    top = terms.max(0)
    return top + np.log(np.exp(terms - top).sum(0))
