"""Turn a sample into a vector, so that a distance between samples is one between vectors.

A fit compares the same data with thousands of simulations, and this makes each comparison cost
time in proportion to the rows, and not to their square or cube.
"""

from dataclasses import dataclass

import numpy as np

from unibayes import graph
from unibayes.algorithms.two_sample import gaussian_kernel, median_distance
from unibayes.dist.simulator import Simulator, as_given
from unibayes.graph import Expr
from unibayes.language import Outcome

_CANDIDATES = 400
_MOST_LANDMARKS = 150
_KERNEL_TOLERANCE = 1e-4
_DIRECTIONS = 24
_MOST_LEVELS = 20
_MOST_PREDICTORS = 50
_ELEMENTS_PER_CHUNK = 2**16
_FARTHEST = 1e100


def spread(x: np.ndarray) -> np.ndarray:
    """A robust standard deviation of each column, or the plain one where most values are tied."""
    robust = 1.4826 * np.median(np.abs(x - np.median(x, 0)), 0)
    return np.where(robust > 0, robust, x.std(0))


def predictors_of(outcome: Outcome) -> np.ndarray:
    """The arrays in an outcome's distribution that have a row for each of its rows, as columns.

    Codes of a few groups become indicators.
    """
    count, family = (*outcome.shape, 1)[0], outcome.distribution
    nodes = graph.topological(outcome.expressions())
    arrays = [node.detail.array for node in nodes if node.op == "constant"]
    if isinstance(family, Simulator):
        arrays += [as_given(x) for x in family._params if not isinstance(x, Expr)]
    else:
        arrays += list(family.parameters.values())
    columns: dict[bytes, np.ndarray] = {}
    for array in (
        np.asarray(x) for x in arrays if isinstance(x, np.ndarray | list | tuple | range)
    ):
        if array.dtype.kind not in "biuf" or count not in array.shape:
            continue
        for column in np.moveaxis(array, array.shape.index(count), -1).reshape(-1, count):
            levels = np.unique(column)
            if len(levels) > 1 and np.isfinite(levels).all():
                are_codes = column.dtype.kind != "f" and 2 < len(levels) <= _MOST_LEVELS
                new = column == levels[:, None] if are_codes else [column]
                columns |= {x.astype(float).tobytes(): x for x in new}
    chosen = list(columns.values())[:_MOST_PREDICTORS]
    return np.array(chosen, dtype=float).reshape(len(chosen), count).T


@dataclass(frozen=True)
class Rows:
    """Lays samples out as points, in the units of their first column, with their predictors.

    Without the predictors, a regression's simulations would look the same whichever row got which
    value (Alquier and Gerber 2024).
    """

    factors: np.ndarray
    predictors: np.ndarray

    @classmethod
    def like(cls, observed: np.ndarray, predictors: np.ndarray) -> "Rows":
        spreads = spread(observed.reshape(len(predictors), -1))
        unit = spreads[spreads > 0][0] if spreads.any() else 1.0
        widths = predictors.std(0)
        predictors = (predictors - predictors.mean(0))[:, widths > 0] / widths[widths > 0]
        # The predictors together weigh as much as the outcome does.
        weight = unit * np.sqrt(len(spreads) / max(predictors.shape[1], 1))
        return cls(unit / np.where(spreads > 0, spreads, unit), weight * predictors)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """(sample, row, column), from samples along a first axis."""
        values = samples.reshape(len(samples), len(self.predictors), -1)
        values = np.clip(values, -_FARTHEST, _FARTHEST) * self.factors
        if not self.predictors.size:
            return values
        shared = np.broadcast_to(self.predictors, (len(samples), *self.predictors.shape))
        return np.concatenate([values, shared], -1)


@dataclass(frozen=True)
class KernelMean:
    """The mean of the kernel's feature map over a sample, in a finite basis (Nyström's method).

    The Euclidean distance between two of these is the MMD between the samples, as far as the
    kernel is spanned by its values at some landmarks in and around the data.
    """

    rows: Rows
    bandwidth: float
    landmarks: np.ndarray
    whitening: np.ndarray

    @classmethod
    def around(cls, observed: np.ndarray, rows: Rows, bandwidth: float | None) -> "KernelMean":
        from scipy.linalg import lapack

        points, rng = rows(observed[None])[0], np.random.default_rng(0)
        h = median_distance(points) if bandwidth is None else bandwidth
        candidates = points[np.resize(rng.permutation(len(points)), _CANDIDATES)]
        near = candidates[_CANDIDATES // 2 :, : len(rows.factors)]
        near += h * rng.normal(size=near.shape) / np.sqrt(near.shape[1])
        kernel = gaussian_kernel(candidates, candidates, h)
        factor, pivots, rank, _ = lapack.dpstrf(kernel, tol=_KERNEL_TOLERANCE)
        rank = min(rank, _MOST_LANDMARKS)
        whitening = np.linalg.inv(np.triu(factor[:rank, :rank]))
        return cls(rows, h, candidates[pivots[:rank] - 1], whitening)

    def of_each_row(self, sample: np.ndarray) -> np.ndarray:
        return self._kernel(self.rows(sample[None])[0]) @ self.whitening

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        points = self.rows(samples)
        count, length, width = points.shape
        step = max(1, _ELEMENTS_PER_CHUNK // (length * len(self.landmarks)))
        means = [
            np.ones(length)
            @ self._kernel(points[i : i + step].reshape(-1, width)).reshape(
                -1, length, len(self.landmarks)
            )
            for i in range(0, count, step)
        ]
        return np.concatenate(means) @ self.whitening / length

    def _kernel(self, points: np.ndarray) -> np.ndarray:
        return gaussian_kernel(points, self.landmarks, self.bandwidth)


@dataclass(frozen=True)
class Slices:
    """A sample's sorted projections on some directions (Nadjahi et al. 2020).

    The mean absolute difference between two of these is the sliced Wasserstein distance of order
    1. For one column that is the Wasserstein distance itself.
    """

    rows: Rows
    directions: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> "Slices":
        width = len(rows.factors) + rows.predictors.shape[1]
        if width == 1:
            return cls(rows, np.ones((1, 1)))
        rng, blocks = np.random.default_rng(0), -(-_DIRECTIONS // width)
        frames = np.linalg.qr(rng.normal(size=(blocks, width, min(width, 4 * _DIRECTIONS))))[0]
        return cls(rows, np.concatenate(frames, 1).T)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """(sample, direction, rank)."""
        return np.sort(self.directions @ self.rows(samples).swapaxes(1, 2))
