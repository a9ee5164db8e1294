"""Families of covariance and correlation matrices."""

import dataclasses

import numpy as np

from unibayes import math as m
from unibayes.dist.base import Distribution, Rule, parameter
from unibayes.dist.special import INF, LOG_2, LOG_PI, log_multigamma, square, swap_last
from unibayes.dist.supports import (
    POSITIVE,
    POSITIVE_DEFINITE,
    Correlation,
    CorrelationFactor,
    Support,
)
from unibayes.dist.vectors import log_det_factor
from unibayes.errors import ModelError
from unibayes.graph import Shape, Value

__all__ = ["InverseWishart", "LKJCholesky", "LKJCorrelation", "Wishart"]


class WishartFamily(Distribution):
    """What the Wishart and its inverse share."""

    df: Value = parameter(POSITIVE)
    scale: Value = parameter(POSITIVE_DEFINITE, kw_only=True)

    @property
    def _size(self) -> int:
        return self.scale.shape[-1]

    @property
    def _df(self) -> Value:
        """`df`, to broadcast against matrices."""
        return self.df[..., None, None]

    def _event_shape(self) -> Shape:
        return self.scale.shape[-2:]

    def _support(self) -> Support:
        return POSITIVE_DEFINITE

    def _relations(self) -> list[Rule]:
        least = self._size - 1
        return [Rule(f"{type(self).__name__}'s df must exceed {least}", self.df > least)]

    def _log_kernel(self, top: Value, bottom: Value) -> Value:
        """The terms in the Cholesky factors of A and B, where the exponent is -tr(B⁻¹ A) / 2."""
        trace = m.sum(square(m.solve_triangular(bottom, top)), (-2, -1))
        normalizer = self.df * self._size / 2 * LOG_2 + log_multigamma(self.df / 2, self._size)
        return self.df * (log_det_factor(top) - log_det_factor(bottom)) - trace / 2 - normalizer

    def _diagonal_products(self) -> Value:
        diagonal = m.diag(self.scale)
        return diagonal[..., None] * diagonal[..., None, :]

    def _bartlett(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        """The Cholesky factor of a Wishart draw whose scale is the identity."""
        n = self._size
        diagonal = np.sqrt(rng.chisquare(self.df[..., None] - np.arange(n), (*batch, n)))
        return np.tril(rng.standard_normal((*batch, n, n)), -1) + diagonal[..., None] * np.eye(n)


class Wishart(WishartFamily):
    """Positive definite matrices of mean df * scale."""

    def _log_density(self, x: Value) -> Value:
        factor = m.cholesky(x)
        kernel = self._log_kernel(factor, m.cholesky(self.scale))
        return kernel - (self._size + 1) * log_det_factor(factor)

    def _mean(self) -> Value:
        return self._df * self.scale

    def _variance(self) -> Value:
        return self._df * (square(self.scale) + self._diagonal_products())

    def _mode(self) -> Value:
        excess = self._df - self._size - 1
        return m.where(excess >= 0, excess * self.scale, np.nan)

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        root = m.cholesky(self.scale) @ self._bartlett(rng, batch)
        return root @ swap_last(root)


class InverseWishart(WishartFamily):
    """The inverse of a Wishart(df, scale⁻¹) matrix, of mean scale / (df - size - 1)."""

    def _log_density(self, x: Value) -> Value:
        factor = m.cholesky(x)
        kernel = self._log_kernel(m.cholesky(self.scale), factor)
        return kernel - (self._size + 1) * log_det_factor(factor)

    def _mean(self) -> Value:
        spare = self._df - self._size
        return m.where(spare > 1, self.scale / (spare - 1), np.nan)

    def _variance(self) -> Value:
        spare = self._df - self._size
        top = (spare + 1) * square(self.scale) + (spare - 1) * self._diagonal_products()
        return m.where(spare > 3, top / (spare * square(spare - 1) * (spare - 3)), INF)

    def _mode(self) -> Value:
        return self.scale / (self._df + self._size + 1)

    def _typical(self) -> Value:
        return self.scale / self._df

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        root = m.solve_triangular(self._bartlett(rng, batch), swap_last(m.cholesky(self.scale)))
        return swap_last(root) @ root


class LKJCholesky(Distribution):
    """The lower Cholesky factor of an n by n correlation matrix R of density ∝ det(R)^(eta - 1).

    The density is of the entries below the diagonal (Lewandowski, Kurowicka and Joe 2009).
    """

    n: int = dataclasses.field()
    eta: Value = parameter(POSITIVE)

    def __post_init__(self) -> None:
        if not isinstance(self.n, int | np.integer) or self.n < 2:
            raise ModelError(f"An LKJ's n must be a whole number from 2, not {self.n!r}.")
        super().__post_init__()

    def _event_shape(self) -> Shape:
        return (int(self.n), int(self.n))

    def _support(self) -> Support:
        return CorrelationFactor()

    def _diagonal_shapes(self) -> Value:
        """For rows i = 1 to n - 1: the squared diagonal entry is Beta(this, i / 2)."""
        return self.eta[..., None] + (self.n - 1 - np.arange(1, self.n)) / 2

    def _log_density(self, x: Value) -> Value:
        a, rows = self._diagonal_shapes(), np.arange(1, self.n)
        normalizer = rows / 2 * LOG_PI + m.lgamma(a) - m.lgamma(a + rows / 2)
        return m.sum(2 * (a - 1) * m.log(m.diag(x)[..., 1:]) - normalizer, -1)

    def _mean(self) -> Value:
        a, half = self._diagonal_shapes(), np.arange(1, self.n) / 2
        root = m.exp(
            m.lgamma(a + 0.5) - m.lgamma(a) + m.lgamma(a + half) - m.lgamma(a + half + 0.5)
        )
        diagonal = m.concatenate([np.ones((*self.batch_shape, 1)), root], -1)
        return diagonal[..., None] * np.eye(self.n)

    def _variance(self) -> Value:
        off_diagonal = 1 / (2 * self.eta[..., None, None] + self.n - 1)
        on_diagonal = (1 - np.arange(self.n) * off_diagonal) * np.eye(self.n)
        return off_diagonal * np.tri(self.n, k=-1) + on_diagonal - square(self._mean())

    def _typical(self) -> Value:
        return np.eye(self.n)

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        n = self.n
        rows = np.tril(rng.standard_normal((*batch, n, n)), -1)
        diagonal = np.sqrt(rng.chisquare(2 * self._diagonal_shapes(), (*batch, n - 1)))
        rows[..., range(1, n), range(1, n)] = np.maximum(diagonal, 1e-150)
        rows[..., 0, 0] = 1
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


class LKJCorrelation(LKJCholesky):
    """An n by n correlation matrix R of density ∝ det(R)^(eta - 1) in its lower entries."""

    def _support(self) -> Support:
        return Correlation()

    def _log_density(self, x: Value) -> Value:
        factor = m.cholesky(x)
        stretch = m.sum(m.log(m.diag(factor)) * np.arange(self.n - 1, -1, -1), -1)
        return super()._log_density(factor) - stretch

    def _mean(self) -> Value:
        return np.eye(self.n)

    def _variance(self) -> Value:
        return (1 - np.eye(self.n)) / (2 * self.eta[..., None, None] + self.n - 1)

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        factor = super()._draw(rng, batch)
        return np.where(np.eye(self.n), 1.0, factor @ swap_last(factor))
