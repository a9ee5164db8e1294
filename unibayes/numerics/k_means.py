"""k-means, from well-spread seeds (Arthur and Vassilvitskii 2007)."""

import numpy as np

_LLOYD_STEPS = 10


def k_means(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """So many centres for rows of `points`, which are standardised and in random order."""
    centres, squares = points[:1], (points**2).sum(1)
    while len(centres) < count:  # Of a few far points, the one that leaves the least far.
        gaps = np.maximum(_distances(centres, points).min(0) + squares, 1e-12)
        options = points[rng.choice(len(points), 2 + int(np.log(count)), p=gaps / gaps.sum())]
        left = np.minimum(gaps, _distances(options, points) + squares).sum(1)
        centres = np.vstack([centres, options[left.argmin()]])
    for _ in range(_LLOYD_STEPS):
        belongs = members(centres, points)
        sizes = belongs.sum(1, keepdims=True)
        centres = np.where(sizes > 0, belongs @ points / np.maximum(sizes, 1), centres)
    return centres


def members(centres: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For each centre, whether it is the nearest to each point."""
    return _distances(centres, points).argmin(0) == np.arange(len(centres))[:, None]


def _distances(centres: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Squared, less the square of each point."""
    return (centres**2).sum(1, keepdims=True) - 2 * centres @ points.T
