"""The intrinsic conditional autoregression, made proper and scaled.

An ICAR field has the density exp(-Σ (φ[i] - φ[j])² / 2) over pairs of neighbours, which says
nothing of its level. Here each connected part of n areas adds the term (Σ φ)² / n, so that its
level is normal and independent of the rest. The density is then normalised, and taking the level
out leaves the field that sums to 0. Each part is scaled so that the variances of that field have
the geometric mean 1 (Freni-Sterrantino, Ventrucci and Rue 2018).
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist import Distribution, parameter
from unibayes.dist.base import Standardized
from unibayes.dist.special import LOG_TAU
from unibayes.dist.supports import POSITIVE, REAL, Support, Vectors
from unibayes.graph import Expr, Shape, Value, as_expr

_COLUMNS_PER_SOLVE = 256


class Borders:
    """A map of neighbours: each pair once, by the codes of its areas."""

    def __init__(self, areas: int, pairs: np.ndarray) -> None:
        from scipy import sparse

        self.areas, (self.first, self.second) = areas, pairs.T
        ones, rows = np.ones(len(pairs)), np.tile(np.arange(len(pairs)), 2)
        entries = np.append(ones, -ones), (rows, pairs.T.ravel())
        self._differences = sparse.csc_array(entries, shape=(len(pairs), areas))
        laplacian = self._differences.T @ self._differences
        self.parts = sparse.csgraph.connected_components(laplacian)[1].astype(np.int64)
        self.sizes = np.bincount(self.parts)
        # Tying one area of each part to 0 makes the Laplacian regular, and changes only levels.
        is_tied = np.isin(np.arange(areas), np.unique(self.parts, return_index=True)[1])
        self._tied = sparse.csc_array(laplacian + sparse.diags_array(is_tied * 1.0))

        factors = self._factors()
        log_scales = self.sums(np.log(self._variances(factors))) / self.sizes
        self.stiffness = np.exp(log_scales)[self.parts[self.first]]
        self.log_determinant = float(
            np.log(np.abs(factors.U.diagonal())).sum()
            + np.sum(np.log(self.sizes) + (self.sizes - 1) * log_scales)
        )

    def sums(self, x: Value) -> Value:
        """The sum over each part, along a first axis."""
        total = graph.scatter(as_expr(x), graph.constant(self.parts), len(self.sizes))
        return total if isinstance(x, Expr) else graph.evaluate([total])[0]

    def draws(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Fields of scale 1, one in each row: Q⁺ D' ε has the covariance Q⁺, as Q = D' D."""
        noise = rng.standard_normal((len(self.first), count)) / np.sqrt(self.stiffness)[:, None]
        fields = self._factors().solve(self._differences.T @ noise)
        sizes = self.sizes[:, None]
        levels = rng.standard_normal((len(sizes), count)) / np.sqrt(sizes)
        return (fields + (levels - self.sums(fields) / sizes)[self.parts]).T

    def _factors(self) -> Any:
        from scipy.sparse.linalg import splu

        return splu(self._tied, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)

    def _variances(self, factors: Any) -> np.ndarray:
        """The diagonal of the Laplacian's pseudo-inverse, and 1 for an area with no neighbour."""
        tied = np.concatenate(
            [
                np.diagonal(factors.solve(np.eye(self.areas, _COLUMNS_PER_SOLVE, -start))[start:])
                for start in range(0, self.areas, _COLUMNS_PER_SOLVE)
            ]
        )
        sizes = self.sizes[self.parts]
        with_level = factors.solve(np.ones(self.areas)) / sizes
        variances = tied - 2 * with_level + self.sums(with_level)[self.parts] / sizes
        return np.where(sizes > 1, variances, 1.0)


class ProperIcar(Distribution):
    """A normal vector with an element for each area of a map."""

    scale: Value = parameter(POSITIVE)
    borders: Borders = dataclasses.field()

    def _support(self) -> Support:
        return Vectors(REAL)

    def _event_shape(self) -> Shape:
        return (self.borders.areas,)

    def _log_density(self, x: Value) -> Value:
        borders = self.borders
        steps = m.sum(borders.stiffness * (x[..., borders.first] - x[..., borders.second]) ** 2, -1)
        levels = m.sum(borders.sums(x.T).T ** 2 / borders.sizes, -1)
        normalizer = borders.areas * (m.log(self.scale) + LOG_TAU / 2) - borders.log_determinant / 2
        return -(steps + levels) / (2 * self.scale**2) - normalizer

    def _mean(self) -> Value:
        return 0.0

    def _standardized(self) -> Standardized:
        return Standardized(
            ProperIcar(1.0, self.borders),
            lambda z: self.scale * z,
            lambda x: x / self.scale,
            lambda z: self.borders.areas * m.log(self.scale),
        )

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        fields = self.borders.draws(rng, int(np.prod(batch)))
        return np.asarray(self.scale)[..., None] * fields.reshape(*batch, -1)

    def _describe(self, names: Mapping[Expr, str]) -> str:
        return f"ProperIcar({graph.show(as_expr(self.scale), names)})"
