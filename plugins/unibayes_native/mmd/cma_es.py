"""Minimise a noisy function of unknown scale by an evolution strategy (CMA-ES; Hansen 2016).

It uses only the ranks of the values, so it needs no gradient, and overflows do it no harm.
"""

import math
from collections.abc import Callable

import numpy as np

_MOST_GENERATIONS = 150
_PATIENCE = 8


def evolve(
    losses: Callable[[np.ndarray], np.ndarray],
    mean: np.ndarray,
    root: np.ndarray,
    widest: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Move a normal cloud, of covariance `root @ root.T`, downhill until noise hides the slope.

    `losses` takes points as rows. No coordinate's sd grows beyond `widest`.
    """
    size = len(mean)
    parents = 6 + 2 * size
    weights = math.log(parents + 0.5) - np.log(np.arange(1, parents + 1))
    weights /= weights.sum()
    mass = 1 / np.square(weights).sum()
    memory = (mass + 2) / (size + mass + 5)
    learning = min(0.5, 2 * mass / ((size + 2) ** 2 + mass))
    usual_length = math.sqrt(size) * (1 - 1 / (4 * size) + 1 / (21 * size**2))

    path, levels = np.zeros(size), list[float]()
    for _ in range(_MOST_GENERATIONS):
        root = root * np.minimum(1, widest / np.linalg.norm(root, axis=1))[:, None]
        z = rng.normal(size=(2 * parents, size))
        values = np.nan_to_num(losses(mean + z @ root.T), nan=np.inf, posinf=np.inf)
        best = z[np.argsort(values, kind="stable")[:parents]]
        mean = mean + root @ (weights @ best)
        # Steps that keep one direction lengthen the path, and so widen the cloud.
        path = (1 - memory) * path + math.sqrt(memory * (2 - memory) * mass) * (weights @ best)
        growth = math.exp(min(1, memory / (1 + memory) * (np.linalg.norm(path) / usual_length - 1)))
        shape = (1 - learning) * np.eye(size) + learning * (best.T * weights) @ best
        variances, axes = np.linalg.eigh(shape)
        root = growth * root @ (axes * np.sqrt(variances)) @ axes.T
        levels.append(float(np.sort(values)[parents]))
        is_travelling = np.linalg.norm(path) > 1.5 * usual_length
        patience = _PATIENCE + size
        if len(levels) > patience and not (is_travelling or levels[-1] < 0.9 * levels[-patience]):
            break
    return mean, root
