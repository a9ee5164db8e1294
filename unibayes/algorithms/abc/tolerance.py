"""ABC's kernel: how gaps become one distance, and how small a tolerance a sample can afford."""

import math

import numpy as np

from unibayes.algorithms.abc.embeddings import spread
from unibayes.numerics.weights import effective_size

_STEP = 1.5
_MOST_STEPS = 200
_BISECTIONS = 4


def noise_of(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The sd of each gap at fixed latents, from two simulations at each of several settings."""
    differences = (first - second)[np.isfinite(first - second).all(1)]
    if not len(differences):
        return np.zeros(first.shape[1])
    return spread(np.concatenate([differences, -differences])) / math.sqrt(2)


def scales_of(noise: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """What to divide each gap by, so that all are as noisy as the first.

    A gap that has no noise goes by its spread among the particles, unless none has any.
    """
    if not noise.any():
        return np.ones_like(noise)
    finite = gaps[np.isfinite(gaps).all(1)]
    sizes = np.where(noise > 0, noise, spread(finite) if len(finite) else 0.0)
    unit = sizes[sizes > 0][0]
    return np.where(sizes > 0, sizes, unit) / unit


def distances(gaps: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A simulation whose summary is not a number is infinitely far from the data."""
    return np.nan_to_num(np.linalg.norm(gaps / scales, axis=1), nan=np.inf, posinf=np.inf)


def log_kernel(distance: np.ndarray, epsilon: float) -> np.ndarray:
    """-d² / 2ε², which at ε = 0 keeps only exact matches."""
    if epsilon == 0:
        return np.where(distance == 0, 0.0, -np.inf)
    return -0.5 * np.square(distance / epsilon)


def worth(log_weights: np.ndarray) -> float:
    """The effective sample size, which is zero if nothing has weight."""
    return effective_size(log_weights) if np.isfinite(log_weights).any() else 0.0


def least_tolerance(
    distance: np.ndarray, log_weights: np.ndarray, size: float, goal: float
) -> float:
    """The least tolerance from `goal` up that leaves an effective size; else the one nearest to."""

    def worth_at(epsilon: float) -> float:
        return worth(log_weights + log_kernel(distance, epsilon))

    apart = np.sort(distance[np.isfinite(distance) & (distance > 0)])
    if not len(apart) or worth_at(goal) >= size:
        return goal
    # Only differences of d² weigh, and the nearest simulations can all be far from the data.
    edge = apart[min(int(size), len(apart) - 1)]
    high = max(goal, (math.sqrt(edge**2 - distance.min() ** 2) or edge) / 8)
    tried = {high: worth_at(high)}
    for _ in range(_MOST_STEPS):
        if tried[high] >= size and high > goal and high == min(tried):
            high = max(goal, high / _STEP)
        elif max(tried.values()) < size and high < 10 * apart[-1]:
            high *= _STEP
        else:
            break
        tried[high] = worth_at(high)
    enough = [epsilon for epsilon, value in tried.items() if value >= size]
    if not enough:
        return float(max(tried, key=tried.__getitem__))
    high = min(enough)
    low = max(goal, high / _STEP)
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if worth_at(middle) >= size else (middle, high)
    return float(high)
