"""The log of a conjugate prior's density over its posterior's, with every digit kept.

As a prior closes in on a point, both log densities become sums of terms that grow without bound,
while their difference tends to zero. So it is written in what the data add, f and s. For a gamma:

    log Γ(a + f) / Γ(a) - a log(1 + s / b) - f log((b + s) u) + s u.
"""

from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.dist.special import LOG_2, log_rising, square
from unibayes.graph import Expr, Value, as_expr
from unibayes.passes.conjugacy.elements import filled
from unibayes.passes.conjugacy.pairs import inverse


def log_ratio(prior: Any, first: Expr, last: Expr, typical: Value) -> tuple[Expr, Expr]:
    """A point, and the ratio there. The posterior adds `first` and `last` to the prior."""
    u = graph.apply("detach", filled(typical, last.shape))
    ratio: Value
    match prior:
        case dist.Gamma():
            ratio = _of_gammas(prior.shape, prior.rate, first, last, u)
        case dist.InverseGamma():
            ratio = _of_gammas(prior.shape, prior.scale, first, last, 1 / u)
        case dist.Beta():  # A typical chance may round to 0 or 1, and the middle never does.
            u = filled(0.5, last.shape)
            ratio = log_rising(prior.a, first) + log_rising(prior.b, last)
            ratio = ratio - log_rising(prior.a + prior.b, first + last) + (first + last) * LOG_2
        case dist.Dirichlet():
            a, n, size = prior.concentration, last.sum(-1), last.shape[-1]
            u = filled(1 / size, last.shape)
            ratio = m.sum(log_rising(a, last), -1) - log_rising(m.sum(a, -1), n) + n * np.log(size)
        case _:
            ratio = _of_wisharts(prior, first, last, u)
    return u, as_expr(ratio).sum()


def _of_gammas(a: Value, b: Value, f: Expr, s: Expr, u: Expr) -> Value:
    return log_rising(a, f) - a * m.log1p(s / b) - f * m.log((b + s) * u) + s * u


def _of_wisharts(prior: Any, f: Expr, s: Expr, u: Expr) -> Value:
    """The same in matrices: b is an inverse Wishart's scale, or the inverse of a Wishart's."""
    size, root = s.shape[-1], graph.cholesky(as_expr(prior.scale))
    if isinstance(prior, dist.InverseWishart):
        root, u = graph.solve_triangular(root, as_expr(np.eye(size)), True).mT, inverse(u)
    growth = _log_det_of_one_plus(root.mT @ s @ root)
    pivots = graph.diagonal(graph.cholesky(u)) / graph.diagonal(root)
    rising = m.sum(log_rising((prior.df[..., None] - np.arange(size)) / 2, f[..., None] / 2), -1)
    rest = (s * u).sum((-2, -1)) - (prior.df + f) * growth - f * m.log(square(pivots) / 2).sum(-1)
    return rising + rest / 2


def _log_det_of_one_plus(x: Expr) -> Expr:
    """log det(I + x), from how far each squared pivot of its Cholesky factor exceeds one."""
    size = x.shape[-1]
    below = graph.cholesky(x + np.eye(size)) * np.tri(size, k=-1)
    return m.log1p(graph.diagonal(x) - square(below).sum(-1)).sum(-1)
