"""Families of vectors."""

import math

import numpy as np

from unibayes import math as m
from unibayes.dist.base import Distribution, Standardized, parameter
from unibayes.dist.real import Normal
from unibayes.dist.special import (
    INF,
    LOG_TAU,
    log_rising,
    log_rising_excess,
    square,
    swap_last,
    xlogy,
)
from unibayes.dist.supports import (
    COUNT,
    POSITIVE,
    POSITIVE_DEFINITE,
    REAL,
    SIMPLEX,
    CholeskyFactor,
    Counts,
    Support,
    Vectors,
)
from unibayes.errors import ModelError
from unibayes.graph import Shape, Value
from unibayes.graph.numbers import as_value, spread

__all__ = ['Dirichlet', 'DirichletMultinomial', 'Multinomial', 'MvNormal', 'MvStudentT']


def log_det_factor(factor: Value) -> Value:
    """The log determinant of a triangular matrix."""
    return m.sum(m.log(m.diag(factor)), -1)


def _multiply(matrix: Value, x: Value) -> Value:
    """matrix @ x for each vector on the last axis of x."""
    return x @ matrix.T if matrix.ndim == 2 else (matrix @ x[..., None])[..., 0]


def _divide(factor: Value, x: Value, lower: bool = True) -> Value:
    """factor⁻¹ x for each vector on the last axis of x; one solve if they share the factor."""
    if factor.ndim > 2:
        return m.solve_triangular(factor, x[..., None], lower)[..., 0]
    columns = x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).T
    return m.solve_triangular(factor, columns, lower).T.reshape(x.shape)


def _vector_shape(family: Distribution, loc: Value, matrix: Value) -> Shape:
    n = matrix.shape[-1]
    if matrix.shape[-2] != n or loc.shape[-1:] not in ((), (1,), (n,)):
        raise ModelError(
            f"{type(family).__name__} needs a square matrix and a loc of its size, "
            f"not the shapes {matrix.shape} and {loc.shape}."
        )
    return (n,)


def _loc_as_vector(family: Distribution, matrix: Value) -> None:
    """Let a scalar loc stand for a vector that repeats it."""
    loc = family.loc  # type: ignore[attr-defined]
    if matrix is not None and not isinstance(loc, list | tuple) and not np.ndim(loc):
        object.__setattr__(family, "loc", spread(loc, as_value(matrix).shape[-1:]))


def _draw_dirichlet(
    rng: np.random.Generator, concentration: np.ndarray, batch: Shape
) -> np.ndarray:
    # In logs, by Gamma(a) = Gamma(a + 1) U^(1/a), so that small concentrations do not give 0 / 0.
    shape = batch + concentration.shape[-1:]
    log_gamma = np.log(rng.standard_gamma(concentration + 1, shape))
    return np.maximum(
        m.softmax(log_gamma - rng.standard_exponential(shape) / concentration), 1e-300
    )


class MvNormal(Distribution):
    """The multivariate normal, by its covariance, its precision or the covariance's factor."""

    loc: Value = parameter(Vectors(REAL))
    cov: Value = parameter(POSITIVE_DEFINITE, default=None)
    precision: Value = parameter(POSITIVE_DEFINITE, kw_only=True, default=None)
    chol: Value = parameter(CholeskyFactor(), kw_only=True, default=None)
    _one_of = ("cov", "precision", "chol")

    def __post_init__(self) -> None:
        _loc_as_vector(self, self._matrix())
        super().__post_init__()

    def _matrix(self) -> Value:
        return next((x for x in (self.cov, self.precision, self.chol) if x is not None), None)

    def _factor(self) -> Value:
        """The Cholesky factor of the matrix that was given."""
        return m.cholesky(self._matrix()) if self.chol is None else self.chol

    def _z(self, x: Value) -> Value:
        if self.precision is None:
            return _divide(self._factor(), x - self.loc)
        return _multiply(swap_last(self._factor()), x - self.loc)

    def _x(self, z: Value) -> Value:
        if self.precision is None:
            return self.loc + _multiply(self._factor(), z)
        return self.loc + _divide(swap_last(self._factor()), z, lower=False)

    def _log_scale(self) -> Value:
        return log_det_factor(self._factor()) * (1 if self.precision is None else -1)

    def _event_shape(self) -> Shape:
        return _vector_shape(self, self.loc, self._matrix())

    def _support(self) -> Support:
        return Vectors(REAL)

    def _log_density(self, x: Value) -> Value:
        normalizer = self._log_scale() + 0.5 * self.event_shape[0] * LOG_TAU
        return -0.5 * m.sum(square(self._z(x)), -1) - normalizer

    def _mean(self) -> Value:
        return self.loc

    def _variance(self) -> Value:
        if self.precision is None:
            return m.sum(square(self._factor()), -1)
        return m.sum(square(m.solve_triangular(self._factor(), np.eye(self.event_shape[0]))), -2)

    def _mode(self) -> Value:
        return self.loc

    def _standardized(self) -> Standardized:
        return Standardized(
            Normal(0, 1), self._x, self._z, lambda z: self._log_scale() + np.zeros(z.shape[:-1])
        )

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return self._x(rng.standard_normal(batch + self.event_shape))

    def _marginal(self, elements: np.ndarray) -> "MvNormal":
        n = self.event_shape[0]
        loc = self.loc[..., elements % self.loc.shape[-1]]  # A loc of one element stands for all.
        if self.cov is not None:
            cov = self.cov[..., elements[:, None], elements]
        else:
            root = (
                self.chol
                if self.precision is None
                else swap_last(m.solve_triangular(self._factor(), np.eye(n)))
            )
            cov = root[..., elements, :] @ swap_last(root[..., elements, :])
        return self._with({"loc": loc, "cov": cov, "precision": None, "chol": None})

    def _given(
        self, seen: np.ndarray, missing: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean and Cholesky factor of the missing values, and the whitened values.

        With the seen elements first, all three are blocks of one factorisation.
        """
        ordered, k = self._marginal(np.append(seen, missing)), len(seen)
        factor = ordered._factor()
        z = _divide(factor[..., :k, :k], values - ordered.loc[..., :k])
        return ordered.loc[..., k:] + _multiply(factor[..., k:, :k], z), factor[..., k:, k:], z

    def _draw_missing(
        self,
        rng: np.random.Generator,
        batch: Shape,
        seen: np.ndarray,
        missing: np.ndarray,
        values: np.ndarray,
    ) -> np.ndarray:
        mean, factor, _ = self._given(seen, missing, values)
        return mean + _multiply(factor, rng.standard_normal((*batch, len(missing))))


class MvStudentT(Distribution):
    """The multivariate t, whose covariance is scale * df / (df - 2)."""

    df: Value = parameter(POSITIVE)
    loc: Value = parameter(Vectors(REAL))
    scale: Value = parameter(POSITIVE_DEFINITE, kw_only=True)

    def __post_init__(self) -> None:
        _loc_as_vector(self, self.scale)
        super().__post_init__()

    def _normal(self) -> MvNormal:
        return MvNormal(self.loc, self.scale)

    def _event_shape(self) -> Shape:
        return _vector_shape(self, self.loc, self.scale)

    def _support(self) -> Support:
        return Vectors(REAL)

    def _log_density(self, x: Value) -> Value:
        normal, n = self._normal(), self.event_shape[0]
        normalizer = log_rising_excess(self.df / 2, n / 2) - n / 2 * LOG_TAU - normal._log_scale()
        return normalizer - (self.df + n) / 2 * m.log1p(m.sum(square(normal._z(x)), -1) / self.df)

    def _mean(self) -> Value:
        return m.where(self.df[..., None] > 1, self.loc, np.nan)

    def _variance(self) -> Value:
        df = self.df[..., None]
        return m.where(df > 2, m.diag(self.scale) * df / (df - 2), m.where(df > 1, INF, np.nan))

    def _mode(self) -> Value:
        return self.loc

    def _typical(self) -> Value:
        return self.loc

    def _standardized(self) -> Standardized:
        base = MvStudentT(self.df, 0, scale=np.eye(self.event_shape[0]))
        return self._normal()._standardized()._replace(base=base)

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        stretch = np.sqrt(self.df / rng.chisquare(self.df, batch))
        return self._normal()._x(rng.standard_normal(batch + self.event_shape) * stretch[..., None])

    def _marginal(self, elements: np.ndarray) -> "MvStudentT":
        normal = self._normal()._marginal(elements)
        return self._with({"loc": normal.loc, "scale": normal.cov})

    def _draw_missing(
        self,
        rng: np.random.Generator,
        batch: Shape,
        seen: np.ndarray,
        missing: np.ndarray,
        values: np.ndarray,
    ) -> np.ndarray:
        # A t with more degrees of freedom, and wider if the seen elements are far out.
        mean, factor, z = self._normal()._given(seen, missing, values)
        stretch = np.sqrt((self.df + square(z).sum(-1)) / rng.chisquare(self.df + len(seen), batch))
        return (
            mean + _multiply(factor, rng.standard_normal((*batch, len(missing)))) * stretch[..., None]
        )


class Dirichlet(Distribution):
    """Probabilities that sum to 1, of mean concentration / sum(concentration)."""

    concentration: Value = parameter(Vectors(POSITIVE))

    def _total(self) -> Value:
        return m.sum(self.concentration, -1, keepdims=True)

    def _event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def _support(self) -> Support:
        return SIMPLEX

    def _log_density(self, x: Value) -> Value:
        a = self.concentration
        return m.sum(xlogy(a - 1, x), -1) + (m.lgamma(m.sum(a, -1)) - m.sum(m.lgamma(a), -1))

    def _mean(self) -> Value:
        return self.concentration / self._total()

    def _variance(self) -> Value:
        return self._mean() * (1 - self._mean()) / (self._total() + 1)

    def _mode(self) -> Value:
        excess = self.concentration - 1
        has_mode = m.max(-excess, -1, keepdims=True) <= 0
        return m.where(has_mode, excess / m.sum(excess, -1, keepdims=True), np.nan)

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return _draw_dirichlet(rng, self.concentration, batch)


class Multinomial(Distribution):
    """How many of n trials fall in each category."""

    n: Value = parameter(COUNT)
    p: Value = parameter(SIMPLEX)

    def _event_shape(self) -> Shape:
        return self.p.shape[-1:]

    def _support(self) -> Support:
        return Counts(self.n)

    def _log_density(self, x: Value) -> Value:
        return m.sum(xlogy(x, self.p), -1) + (m.lgamma(self.n + 1) - m.sum(m.lgamma(x + 1), -1))

    def _mean(self) -> Value:
        return self.n[..., None] * self.p

    def _variance(self) -> Value:
        return self._mean() * (1 - self.p)

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        p = self.p / self.p.sum(-1, keepdims=True)
        return rng.multinomial(self.n.astype(np.int64), p, batch)


class DirichletMultinomial(Distribution):
    """A multinomial whose probabilities are drawn from a Dirichlet."""

    n: Value = parameter(COUNT)
    concentration: Value = parameter(Vectors(POSITIVE))

    def _event_shape(self) -> Shape:
        return self.concentration.shape[-1:]

    def _support(self) -> Support:
        return Counts(self.n)

    def _log_density(self, x: Value) -> Value:
        a = self.concentration
        orders = m.lgamma(self.n + 1) - m.sum(m.lgamma(x + 1), -1)
        return m.sum(log_rising(a, x), -1) - log_rising(m.sum(a, -1), self.n) + orders

    def _mean(self) -> Value:
        return self.n[..., None] * Dirichlet(self.concentration)._mean()

    def _variance(self) -> Value:
        n, chances = self.n[..., None], Dirichlet(self.concentration)
        return n * (n + chances._total()) * chances._variance()

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return Multinomial(self.n, _draw_dirichlet(rng, self.concentration, batch))._draw(
            rng, batch
        )
