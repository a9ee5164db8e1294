"""The maximum mean discrepancy between two samples (Gretton et al. 2012).

With the kernel k(x, y) = exp(-|x - y|² / 2h²), the unbiased estimate of its square is

    Σ_{i≠j} k(x_i, x_j) / m(m - 1) + Σ_{i≠j} k(y_i, y_j) / n(n - 1) - 2 Σ k(x_i, y_j) / mn.

The kernel matrix is computed a tile at a time, and each tile serves every permutation.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes.engine import as_count, resolve_seed
from unibayes.engine.requests.simulation import as_length
from unibayes.errors import DataError, UnsupportedError
from unibayes.graph.arrays import as_array, require_finite
from unibayes.results import Verdict

_TILE = 512
_ROWS_FOR_MEDIAN = 1000
_MOST_ROWS = 200_000
_MOST_LABELS = 10**8
_ROUNDING = 1e-12
_LEVEL = 0.05


@dataclass(frozen=True, repr=False)
class Discrepancy(Verdict):
    """The squared MMD between two samples, and the test of whether they share a distribution."""

    value: float
    """The unbiased estimate of MMD², which can be negative."""
    se: float
    """Its standard error, which errs on the large side when the distributions are close."""
    p_value: float
    """From the permutation test; NaN without permutations."""
    bandwidth: float

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        text = f"MMD² = {self.value:.4g} ± {self.se:.2g} at bandwidth {self.bandwidth:.4g}"
        if math.isnan(self.p_value):
            return text
        verdict = "the samples differ" if self.p_value <= _LEVEL else "no difference is found"
        return f"{text}: {verdict} (p = {self.p_value:.3g})"


def mmd(
    x: Any,
    y: Any,
    *,
    bandwidth: float | None = None,
    permutations: int = 199,
    seed: int | np.random.Generator | None = None,
) -> Discrepancy:
    """The squared maximum mean discrepancy between two samples, with a permutation test.

    Args:
        x, y: independent observations along a first axis, 200,000 at most in all. The columns of
            two data frames are matched by name, if they have the same names.
        bandwidth: the h of the kernel exp(-|x - y|² / 2h²); by default the median distance
            between the pooled observations. Columns are not rescaled.
        permutations: how many the test uses; 0 skips it.
        seed: for the permutations. The estimate does not depend on it.

    >>> round(mmd([0, 1], [2, 3], bandwidth=1, permutations=0).value, 6)
    0.768906
    """
    columns = _matching_columns(x, y)
    x, y = _as_sample(x, "x"), _as_sample(y, "y")[:, columns]
    if x.shape[1:] != y.shape[1:]:
        raise DataError(f"An observation of x has the shape {x.shape[1:]}, but of y {y.shape[1:]}.")
    count, m, n = as_count("permutations", permutations, 0), len(x), len(y)
    if m + n > _MOST_ROWS or (m + n) * count > _MOST_LABELS:
        raise UnsupportedError(
            f"ub.mmd takes at most {_MOST_ROWS:,} observations, and {_MOST_LABELS:,} observations "
            f"times permutations, not {m + n:,} and {count:,}. Subsample, or lower `permutations`."
        )
    # The smaller sample is the one that is marked, so that no sum is a small difference.
    (x, y), (m, n) = sorted((x, y), key=len), sorted((m, n))
    pooled = np.concatenate([x, y]).reshape(m + n, -1)
    h = median_distance(pooled) if bandwidth is None else as_length("bandwidth", bandwidth)

    labels = np.tile(np.arange(m + n) < m, (1 + count, 1))
    np.random.default_rng(resolve_seed(seed)).permuted(labels[1:], axis=1, out=labels[1:])
    within_x, x_to_all, to_x, to_all = _kernel_sums(pooled, labels, h)
    across = x_to_all - within_x
    within_y = to_all.sum() - within_x - 2 * across
    values = within_x / (m * (m - 1)) + within_y / (n * (n - 1)) - 2 * across / (m * n)

    to_y = to_all - to_x
    witness_x, witness_y = to_x[:m] / (m - 1) - to_y[:m] / n, to_x[m:] / m - to_y[m:] / (n - 1)
    error = 2 * math.sqrt(witness_x.var(ddof=1) / m + witness_y.var(ddof=1) / n)
    p_value = float(np.mean(values >= values[0] - _ROUNDING)) if count else math.nan
    return Discrepancy(float(values[0]), error, p_value, h)


def _kernel_sums(pooled: np.ndarray, labels: np.ndarray, h: float) -> list[np.ndarray]:
    """Sums of the kernel off its diagonal. Each row of `labels` marks one choice of x.

    For each choice: over pairs in x, and from x to everything. For each observation: to the first
    choice of x, and to everything.
    """
    within, to_x, to_all = np.zeros(len(labels)), np.zeros(len(pooled)), np.zeros(len(pooled))
    tiles = [slice(start, start + _TILE) for start in range(0, len(pooled), _TILE)]
    for i, rows in enumerate(tiles):
        marks = labels[:, rows].astype(float)
        for columns in tiles[i:]:
            k = gaussian_kernel(pooled[rows], pooled[columns], h)
            if columns is rows:  # Every tile counts for its mirror image too.
                k = np.triu(k, 1)
            sums = marks @ k
            within += 2 * np.einsum("pj,pj->p", sums, labels[:, columns])
            to_x[columns] += sums[0]
            to_x[rows] += k @ labels[0, columns]
            to_all[columns] += k.sum(0)
            to_all[rows] += k.sum(1)
    return [within, np.array([to_all[marked].sum() for marked in labels]), to_x, to_all]


def gaussian_kernel(a: np.ndarray, b: np.ndarray, h: float) -> np.ndarray:
    """The kernel between each row of `a` and each row of `b`."""
    from scipy.spatial.distance import cdist

    exponent = cdist(a / h, b / h, "sqeuclidean")
    exponent *= -0.5
    # Beyond this the kernel is nil, and the exponential slow.
    return np.exp(np.maximum(exponent, -700, out=exponent), out=exponent)


def median_distance(rows: np.ndarray) -> float:
    """The median distance between rows that differ, from a fixed subsample if there are many."""
    from scipy.spatial.distance import pdist

    if len(rows) > _ROWS_FOR_MEDIAN:
        rows = np.random.default_rng(0).choice(rows, _ROWS_FOR_MEDIAN, replace=False)
    distances = pdist(rows)
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _matching_columns(x: Any, y: Any) -> list[int] | slice:
    """The columns of y in the order of x's, if both are data frames with the same names."""
    ours, theirs = (list(getattr(frame, "columns", ())) for frame in (x, y))
    if ours == theirs or not set(ours) & set(theirs):
        return slice(None)
    if set(ours) == set(theirs) and len(ours) == len(theirs) == len(set(ours)):
        return [theirs.index(name) for name in ours]
    if any(name in theirs[:i] + theirs[i + 1 :] for i, name in enumerate(ours)):
        raise DataError(f"x has the columns {ours}, but y has {theirs}. Select the same of both.")
    return slice(None)


def _as_sample(values: Any, name: str) -> np.ndarray:
    sample = as_array(values, name).astype(float)
    if not sample.ndim or len(sample) < 2 or not sample.size:
        raise DataError(
            f"{name} needs two or more observations on its first axis, not the shape "
            f"{sample.shape}."
        )
    require_finite(sample, f"The sample {name}")
    return sample[:, None] if sample.ndim == 1 else sample
