"""First guesses at which component each row belongs to.

Runs take turns. One clusters the values by k-means. The next gives each component a few random
rows, which also parts components that overlap in their values, such as crossing regressions.
"""

import numpy as np

from unibayes.numerics.k_means import k_means, members

_ROWS_CLUSTERED = 2000
_FEW_ROWS = 4
_SHARED = 0.01


def guess_chances(
    values: np.ndarray | None, shape: tuple[int, ...], rng: np.random.Generator, turn: int
) -> np.ndarray:
    """Weights of `shape`, (components, rows), for rows of `values` that may have missing values."""
    count, rows = shape
    if values is None or turn % 2 or rows < 2 * count:
        width = 0 if values is None else values.shape[1]
        chosen = rng.choice(rows, min(rows, count * (_FEW_ROWS + width)), replace=False)
        chances = np.zeros(shape)
        chances[np.resize(rng.permutation(count), len(chosen)), chosen] = rows / len(chosen)
    else:
        chances = _clusters(values, count, rng)
    return softened(chances)


def softened(chances: np.ndarray) -> np.ndarray:
    """Every component gets a share of all the rows, so none starts on the edge of its support."""
    return (1 - _SHARED) * chances + _SHARED / len(chances)


def filled(values: np.ndarray) -> np.ndarray:
    """Rows with each missing or infinite value set to the mean of its column."""
    is_seen = np.isfinite(values)
    if is_seen.all():
        return values
    means = np.where(is_seen, values, 0).sum(0) / np.maximum(is_seen.sum(0), 1)
    return np.where(is_seen, values, means)


def _clusters(values: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Each cluster's members. Clusters rise with the first column, as ordered latents need."""
    values = filled(values)
    some = values[rng.choice(len(values), min(len(values), _ROWS_CLUSTERED), replace=False)]
    middle, spread = some.mean(0), np.where(np.ptp(some, axis=0) > 0, some.std(0), 1)
    centres = k_means((some - middle) / spread, count, rng)
    return members(centres[centres[:, 0].argsort()], (values - middle) / spread)
