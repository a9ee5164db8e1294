"""Each family's Fisher information, as its line element ds² = Σ weight * direction².

A rule takes a distribution and the differential `d` in the parameter of interest, and yields the
pairs (weight, direction). So the chain rule is `d`'s business, and a rule reads as in a book.
"""

import math
from collections.abc import Callable, Iterator
from functools import singledispatch
from typing import Protocol, TypeAlias

import numpy as np

from unibayes import math as m
from unibayes.dist.base import Distribution
from unibayes.dist.bounded import Beta
from unibayes.dist.categories import Categorical
from unibayes.dist.counts import Bernoulli, BetaBinomial, Binomial, NegativeBinomial, Poisson
from unibayes.dist.matrices import InverseWishart, LKJCholesky, WishartFamily
from unibayes.dist.positive import (
    Exponential,
    Folded,
    Gamma,
    InverseGamma,
    LogNormal,
    Lomax,
    Pareto,
    Weibull,
)
from unibayes.dist.real import Cauchy, Gumbel, Laplace, Logistic, Normal, StudentT
from unibayes.dist.special import LOG_TAU, square, swap_last
from unibayes.dist.supports import Interval
from unibayes.dist.vectors import Dirichlet, DirichletMultinomial, Multinomial, MvNormal, MvStudentT
from unibayes.errors import UnsupportedError
from unibayes.graph import Value, numbers_of

Terms: TypeAlias = Iterator[tuple[Value, Value]]
_MOST_TERMS = 10_000
_BERNOULLI_NUMBERS = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


class Differential(Protocol):
    def __call__(self, x: Value) -> Value:
        """The derivatives of `x`, along a new first axis."""

    def moves(self, x: Value) -> bool:
        """Whether `x` depends on the parameter."""


class NoClosedForm(UnsupportedError):
    """The information is an integral or an infinite sum that has no formula here."""


def _trigamma(x: Value) -> Value:
    """Ten steps of its recurrence, then DLMF 5.15.8: arithmetic that every back end can lower."""
    inverse = 1 / (x + 10)
    series: Value = 0.0
    for number in reversed(_BERNOULLI_NUMBERS):
        series = (series + number) * square(inverse)
    return sum(1 / square(x + k) for k in range(10)) + inverse * (1 + inverse / 2 + series)


@singledispatch
def line_element(p: Distribution, d: Differential) -> Terms:
    """The terms for `p`, whose parameters have its full batch shape. By default, a finite sum."""
    p._require_independent("summed over for its Fisher information")
    support = p.support
    if isinstance(support, Interval) and support.is_discrete:
        lower, upper = numbers_of(support.lower), numbers_of(support.upper)
        if lower is not None and upper is not None and np.max(upper) - np.min(lower) < _MOST_TERMS:
            values = np.arange(np.min(lower), np.max(upper) + 1.0)
            log_p = p.log_prob(values.reshape(-1, *[1] * len(p.batch_shape)))
            yield m.exp(log_p), d(m.where(log_p > -math.inf, log_p, 0.0))
            return
    raise NoClosedForm(f"The Fisher information of this {type(p).__name__} has no closed form.")


def _location_scale(in_loc: float, in_scale: float) -> Callable[..., Terms]:
    def rule(p: Normal, d: Differential) -> Terms:
        yield in_loc, d(p.loc) / p.scale
        yield in_scale, d(p.scale) / p.scale

    return rule


line_element.register(Normal, _location_scale(1, 2))
line_element.register(Cauchy, _location_scale(1 / 2, 1 / 2))
line_element.register(Laplace, _location_scale(1, 1))
line_element.register(Logistic, _location_scale(1 / 3, (math.pi**2 + 3) / 9))

# A one-to-one map of the value keeps the information, and so does dropping a symmetric sign.
line_element.register(Folded, lambda p, d: line_element(p._whole(), d))
line_element.register(LogNormal, lambda p, d: line_element(p._log(), d))
line_element.register(Pareto, lambda p, d: line_element(p._excess(), d))
line_element.register(InverseGamma, lambda p, d: line_element(Gamma(p.shape, rate=p.scale), d))
line_element.register(Weibull, lambda p, d: line_element(Gumbel(-m.log(p.scale), 1 / p.shape), d))
line_element.register(Beta, lambda p, d: line_element(Dirichlet(m.stack([p.a, p.b], -1)), d))


@line_element.register
def _gumbel(p: Gumbel, d: Differential) -> Terms:
    yield 1, d(p.loc + (np.euler_gamma - 1) * p.scale) / p.scale
    yield math.pi**2 / 6, d(p.scale) / p.scale


@line_element.register
def _student(p: StudentT, d: Differential) -> Terms:
    df, e = p.df, 1 / p.df
    yield (df + 1) / (df + 3), d(p.loc) / p.scale
    yield 2 * df / (df + 3), d(p.scale) / p.scale - d(df) / (df * (df + 1))
    plain = (_trigamma(df / 2) - _trigamma((df + 1) / 2)) / 4 - (df + 5) / (
        2 * df * (df + 1) * (df + 3)
    )
    # The plain formula cancels as df grows, and its asymptotic series takes over.
    series = e**4 / 2 * ((7 + 3 * e) / ((1 + e) * (1 + 3 * e)) - e + 3 * e**3 - 17 * e**5)
    yield m.where(df < 60, plain, series) - 2 / (df * (df + 3) * square(df + 1)), d(df)


@line_element.register
def _exponential(p: Exponential, d: Differential) -> Terms:
    yield 1, d(p.rate) / p.rate


@line_element.register
def _gamma(p: Gamma, d: Differential) -> Terms:
    a = p.shape
    yield m.where(a < 1e3, _trigamma(a) - 1 / a, (1 / 2 + 1 / (6 * a)) / square(a)), d(a)
    yield a, d(a) / a - d(p.rate) / p.rate


@line_element.register
def _lomax(p: Lomax, d: Differential) -> Terms:
    a, stretch = p.shape, d(p.scale) / p.scale
    yield 1, d(a) / a - a / (a + 1) * stretch
    yield a / ((a + 2) * square(a + 1)), stretch


@line_element.register
def _binomial(p: Binomial, d: Differential) -> Terms:
    success, failure = p._chances()
    if p.p is None:
        yield p.n * success * failure, d(p.logits)
    else:
        yield p.n / (success * failure), d(p.p)


@line_element.register
def _bernoulli(p: Bernoulli, d: Differential) -> Terms:
    if (z := p.probits) is None:
        yield from _binomial(Binomial(1, p.p, logits=p.logits), d)
    else:
        yield m.exp(-square(z) - LOG_TAU - m.log_ndtr(z) - m.log_ndtr(-z)), d(z)


@line_element.register
def _poisson(p: Poisson, d: Differential) -> Terms:
    yield (m.exp(p.log_rate), d(p.log_rate)) if p.rate is None else (1 / p.rate, d(p.rate))


@line_element.register
def _negative_binomial(p: NegativeBinomial, d: Differential) -> Terms:
    if d.moves(p.dispersion):
        raise NoClosedForm("The information in a NegativeBinomial's dispersion has no closed form.")
    yield 1 / p._variance(), d(p.mean)


@line_element.register
def _categorical(p: Categorical, d: Differential) -> Terms:
    yield (m.exp(p._table()), d(p._table())) if p.p is None else (1 / p.p, d(p.p))


@line_element.register
def _multinomial(p: Multinomial, d: Differential) -> Terms:
    yield p.n[..., None] / p.p, d(p.p)


@line_element.register
def _dirichlet(p: Dirichlet, d: Differential) -> Terms:
    yield _trigamma(p.concentration), d(p.concentration)
    yield -_trigamma(p._total()), d(p._total())


@line_element.register
def _dirichlet_multinomial(p: DirichletMultinomial, d: Differential) -> Terms:
    a, n = p.concentration, p.n[..., None]
    total = m.sum(a, -1, keepdims=True)
    counts, log_p = BetaBinomial(n, a, total - a)._table(0)
    yield _trigamma(a) - m.sum(m.exp(log_p) * _trigamma(a + counts), 0), d(a)
    yield _trigamma(total + n) - _trigamma(total), d(total)


def _whitened(factor: Value, change: Value) -> Value:
    """L⁻¹ change L⁻ᵀ."""
    return m.solve_triangular(factor, swap_last(m.solve_triangular(factor, change)))


def _whitened_loc(p: MvNormal, d: Differential) -> Value:
    return p._with({"loc": np.zeros(p.event_shape)})._z(d(p.loc))


@line_element.register
def _multivariate_normal(p: MvNormal, d: Differential) -> Terms:
    yield 1, _whitened_loc(p, d)
    matrix = p._matrix() if p.chol is None else p.chol @ swap_last(p.chol)
    if d.moves(matrix):
        yield 1 / 2, _whitened(p._factor(), d(matrix))


@line_element.register
def _multivariate_student(p: MvStudentT, d: Differential) -> Terms:
    df, n = p.df, p.event_shape[0]
    total, stretch = df + n, _whitened(m.cholesky(p.scale), d(p.scale))
    share = total / (total + 2)
    yield share[..., None], _whitened_loc(p._normal(), d)
    yield share[..., None, None] / 2, stretch
    yield -1 / (2 * (total + 2)), m.sum(m.diag(stretch), -1) + 2 * d(df) / total
    curvature = (_trigamma(df / 2) - _trigamma(total / 2)) / 4
    yield curvature + (2 / total - n * (total + 4) / (2 * df)) / (total * (total + 2)), d(df)


@line_element.register
def _wishart(p: WishartFamily, d: Differential) -> Terms:
    n, sign = p._size, -1 if isinstance(p, InverseWishart) else 1
    stretch = sign * _whitened(m.cholesky(p.scale), d(p.scale))
    yield p._df / 2, stretch + d(p._df) / p._df * np.eye(n)
    yield m.sum(_trigamma((p.df[..., None] - np.arange(n)) / 2), -1) / 4 - n / (2 * p.df), d(p.df)


@line_element.register
def _lkj(p: LKJCholesky, d: Differential) -> Terms:
    a = p._diagonal_shapes()
    yield m.sum(_trigamma(a) - _trigamma(a + np.arange(1, p.n) / 2), -1), d(p.eta)
