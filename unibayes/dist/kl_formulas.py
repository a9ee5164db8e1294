"""Closed forms of KL(p ‖ q) = E_p[log p(x) - log q(x)], for two members of one family."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unibayes import math as m
from unibayes.dist.base import Distribution
from unibayes.dist.bounded import Beta, Uniform
from unibayes.dist.categories import Categorical, Categories
from unibayes.dist.counts import Bernoulli, Binomial, Poisson
from unibayes.dist.matrices import InverseWishart, Wishart
from unibayes.dist.positive import Exponential, Gamma, HalfNormal, InverseGamma, LogNormal
from unibayes.dist.real import Cauchy, Laplace, Normal
from unibayes.dist.special import INF, log_multigamma, square, swap_last, times
from unibayes.dist.supports import same_value
from unibayes.dist.vectors import Dirichlet, Multinomial, MvNormal, log_det_factor
from unibayes.graph import Value
from unibayes.graph.numbers import elementwise

_digamma = elementwise("digamma")


def closed_form(p: Distribution, q: Distribution) -> Value | None:
    """The divergence for each member of the batch, or None if no formula is known."""
    p, q = _as_wider_family(p), _as_wider_family(q)
    if type(p) is not type(q) or type(p) not in _FORMULAS:
        return None
    with np.errstate(all="ignore"):
        return _FORMULAS[type(p)](p, q)


def _as_wider_family(p: Distribution) -> Distribution:
    if isinstance(p, Exponential):
        return Gamma(1, rate=p.rate)
    return Categorical(logits=p._table()) if isinstance(p, Categories) else p


def _term(log_p: Value, log_q: Value) -> Value:
    return times(m.exp(log_p), log_p - log_q)


def _normal(p: Normal, q: Normal) -> Value:
    log_ratio = 2 * m.log(p.scale / q.scale)
    return (square(q._z(p.loc)) + m.expm1(log_ratio) - log_ratio) / 2


def _laplace(p: Laplace, q: Laplace) -> Value:
    gap, ratio = m.abs(p.loc - q.loc), p.scale / q.scale
    return ratio * m.exp(-gap / p.scale) + gap / q.scale - m.log(ratio) - 1


def _cauchy(p: Cauchy, q: Cauchy) -> Value:
    return m.log1p((square(p.loc - q.loc) + square(p.scale - q.scale)) / (4 * p.scale * q.scale))


def _uniform(p: Uniform, q: Uniform) -> Value:
    ratio = (q.upper - q.lower) / (p.upper - p.lower)
    return m.where((q.lower <= p.lower) & (p.upper <= q.upper), m.log(ratio), INF)


def _gamma(p: Gamma, q: Gamma) -> Value:
    ratio = q.rate / p.rate
    shapes = (p.shape - q.shape) * _digamma(p.shape) - m.lgamma(p.shape) + m.lgamma(q.shape)
    return shapes - q.shape * m.log(ratio) + p.shape * (ratio - 1)


def _dirichlet(p: Dirichlet, q: Dirichlet) -> Value:
    def log_beta(a: Value) -> Value:
        return m.sum(m.lgamma(a), -1) - m.lgamma(m.sum(a, -1))

    a, b = p.concentration, q.concentration
    return m.sum((a - b) * (_digamma(a) - _digamma(p._total())), -1) + log_beta(b) - log_beta(a)


def _bernoulli(p: Bernoulli, q: Bernoulli) -> Value:
    return sum(_term(p._log_density(x), q._log_density(x)) for x in (0.0, 1.0))


def _binomial(p: Binomial, q: Binomial) -> Value | None:
    if not same_value(p.n, q.n):
        return None
    return times(p.n, _bernoulli(*(Bernoulli(x.p, logits=x.logits) for x in (p, q))))


def _poisson(p: Poisson, q: Poisson) -> Value:
    log_p, log_q = (m.log(x.rate) if x.log_rate is None else x.log_rate for x in (p, q))
    return _term(log_p, log_q) - p._mean() + q._mean()


def _categorical(p: Categorical, q: Categorical) -> Value | None:
    return m.sum(_term(p._table(), q._table()), -1) if p._count() == q._count() else None


def _multinomial(p: Multinomial, q: Multinomial) -> Value:
    return m.where(p.n == q.n, times(p.n, m.sum(_term(m.log(p.p), m.log(q.p)), -1)), INF)


def _multivariate_normal(p: MvNormal, q: MvNormal) -> Value:
    n, root = p.event_shape[0], p._factor()
    if p.precision is not None:
        root = swap_last(m.solve_triangular(root, np.eye(n)))
    if q.precision is None:
        stretch = m.solve_triangular(q._factor(), root)
    else:
        stretch = swap_last(q._factor()) @ root
    squares = m.sum(square(stretch), (-2, -1)) + m.sum(square(q._z(p.loc)), -1)
    return (squares - n) / 2 + q._log_scale() - p._log_scale()


def _wishart(p: Wishart | InverseWishart, q: Wishart | InverseWishart) -> Value:
    n, top, bottom = p._size, m.cholesky(p.scale), m.cholesky(q.scale)
    if isinstance(p, InverseWishart):
        top, bottom = bottom, top
    trace = m.sum(square(m.solve_triangular(bottom, top)), (-2, -1))
    scales = p.df * (trace - n) / 2 - q.df * (log_det_factor(top) - log_det_factor(bottom))
    slope = m.sum(_digamma((p.df[..., None] - np.arange(n)) / 2), -1)
    gammas = log_multigamma(q.df / 2, n) - log_multigamma(p.df / 2, n)
    return scales + gammas + (p.df - q.df) / 2 * slope


def _through(change: Callable[[Any], Distribution]) -> Callable[..., Value]:
    """A one-to-one map of the value leaves a divergence as it is."""
    return lambda p, q: closed_form(change(p), change(q))


_FORMULAS: dict[type, Callable[..., Value | None]] = {
    Normal: _normal,
    Laplace: _laplace,
    Cauchy: _cauchy,
    Uniform: _uniform,
    Gamma: _gamma,
    Dirichlet: _dirichlet,
    Bernoulli: _bernoulli,
    Binomial: _binomial,
    Poisson: _poisson,
    Categorical: _categorical,
    Multinomial: _multinomial,
    MvNormal: _multivariate_normal,
    Wishart: _wishart,
    InverseWishart: _wishart,
    LogNormal: _through(lambda p: p._log()),
    HalfNormal: _through(lambda p: p._whole()),
    InverseGamma: _through(lambda p: Gamma(p.shape, rate=p.scale)),
    Beta: _through(lambda p: Dirichlet(m.stack([p.a, p.b], -1))),
}
