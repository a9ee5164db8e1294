"""One row for each distribution, with SciPy's version of it. The generic tests read this table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from unibayes import dist
from unibayes import math as m

COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.7]])
LOC = np.array([0.5, -1.0, 2.0])
P = np.array([0.2, 0.5, 0.3])
CUTS = np.array([-1.0, 0.2, 1.5])


class Family(NamedTuple):
    name: str
    make: Callable[..., dist.Distribution]
    """From `numbers`, which the tests also replace with unknowns."""
    numbers: tuple[float, ...]
    scipy: Any
    outside: Any

    @property
    def ours(self):
        return self.make(*self.numbers)

    def scipy_log_prob(self, x):
        f = self.scipy.logpmf if hasattr(self.scipy, "logpmf") else self.scipy.logpdf
        return np.array([f(value) for value in x], dtype=float)


def _table(p, first=0):
    return stats.rv_discrete(values=(first + np.arange(len(p)), np.divide(p, np.sum(p))))


def _continuous(pdf, cdf, **bounds):
    members = {"_pdf": lambda self, x: pdf(x), "_cdf": lambda self, x: cdf(x)}
    return type("Made", (stats.rv_continuous,), members)(momtype=0, **bounds)


def _cut(d, low, high):
    mass = d.cdf(high) - d.cdf(low)
    return _continuous(
        lambda x: d.pdf(x) / mass, lambda x: (d.cdf(x) - d.cdf(low)) / mass, a=low, b=high
    )


def _mixed(weight, a, b, **bounds):
    return _continuous(
        lambda x: weight * a.pdf(x) + (1 - weight) * b.pdf(x),
        lambda x: weight * a.cdf(x) + (1 - weight) * b.cdf(x),
        **bounds,
    )


class _Lkj3:
    """For n = 3, the partial correlations are independent symmetric betas."""

    def __init__(self, eta):
        self.first, self.second = (stats.beta(a, a, -1, 2) for a in (eta + 0.5, eta))

    def logpdf(self, x):
        room = np.sqrt(1 - x[2, 0] ** 2)
        return self.first.logpdf(x[1:, 0]).sum() + self.second.logpdf(x[2, 1] / room) - np.log(room)


class _Correlation3(_Lkj3):
    def logpdf(self, x):
        factor = np.linalg.cholesky(x)
        return super().logpdf(factor) - np.log(factor[1, 1])


COUNTS = np.arange(80)
SCALARS = [
    Family("Normal", dist.Normal, (1.0, 2.0), stats.norm(1, 2), np.inf),
    Family("StudentT", dist.StudentT, (9.5, 1.0, 2.0), stats.t(9.5, 1, 2), np.inf),
    Family("Cauchy", dist.Cauchy, (1.0, 2.0), stats.cauchy(1, 2), np.inf),
    Family("Laplace", dist.Laplace, (1.0, 2.0), stats.laplace(1, 2), np.inf),
    Family("Logistic", dist.Logistic, (1.0, 2.0), stats.logistic(1, 2), np.inf),
    Family("Gumbel", dist.Gumbel, (1.0, 2.0), stats.gumbel_r(1, 2), -np.inf),
    Family("HalfNormal", dist.HalfNormal, (2.0,), stats.halfnorm(0, 2), -1),
    Family("HalfCauchy", dist.HalfCauchy, (2.0,), stats.halfcauchy(0, 2), -1),
    Family("HalfStudentT", dist.HalfStudentT, (9.5, 2.0), _cut(stats.t(9.5, 0, 2), 0, np.inf), -1),
    Family("LogNormal", dist.LogNormal, (1.0, 0.4), stats.lognorm(0.4, 0, np.e), 0),
    Family("Exponential", lambda r: dist.Exponential(rate=r), (2.0,), stats.expon(0, 0.5), -1),
    Family("Gamma", lambda a, r: dist.Gamma(a, rate=r), (3.5, 2.0), stats.gamma(3.5, 0, 0.5), -1),
    Family(
        "InverseGamma",
        lambda a, s: dist.InverseGamma(a, scale=s),
        (9.0, 2.0),
        stats.invgamma(9, 0, 2),
        0,
    ),
    Family(
        "Weibull",
        lambda k, s: dist.Weibull(k, scale=s),
        (1.5, 2.0),
        stats.weibull_min(1.5, 0, 2),
        -1,
    ),
    Family(
        "Pareto", lambda a, s: dist.Pareto(a, scale=s), (12.0, 2.0), stats.pareto(12, 0, 2), 1.9
    ),
    Family("Lomax", lambda a, s: dist.Lomax(a, scale=s), (12.0, 2.0), stats.lomax(12, 0, 2), -1),
    Family(
        "LogLogistic",
        lambda a, s: dist.LogLogistic(a, scale=s),
        (9.0, 2.0),
        stats.fisk(9, 0, 2),
        0,
    ),
    Family("Geometric", dist.Geometric, (0.3,), stats.geom(0.3), 0),
    Family(
        "Geometric-logits",
        lambda z: dist.Geometric(logits=z),
        (-0.7,),
        stats.geom(special.expit(-0.7)),
        1.5,
    ),
    Family(
        "OrderedProbit",
        lambda eta, s: dist.OrderedProbit(eta, s * CUTS),
        (0.4, 1.1),
        _table(np.diff([0, *special.ndtr(1.1 * CUTS - 0.4), 1])),
        4,
    ),
    Family(
        "Transformed-Gamma",
        lambda a, s: dist.Transformed(dist.Gamma(a, rate=1), loc=-1, scale=s),
        (3.5, 2.0),
        stats.gamma(3.5, -1, 2),
        -2,
    ),
    Family(
        "Transformed-Poisson",
        lambda r: dist.Transformed(dist.Poisson(r), loc=2),
        (3.5,),
        stats.poisson(3.5, loc=2),
        1,
    ),
    Family("Beta", dist.Beta, (2.5, 4.0), stats.beta(2.5, 4), 1.1),
    Family("Uniform", dist.Uniform, (0.5, 2.0), stats.uniform(0.5, 1.5), 5),
    Family("Bernoulli", dist.Bernoulli, (0.3,), stats.bernoulli(0.3), 2),
    Family(
        "Bernoulli-logits",
        lambda z: dist.Bernoulli(logits=z),
        (0.7,),
        stats.bernoulli(special.expit(0.7)),
        0.5,
    ),
    Family(
        "Bernoulli-probits",
        lambda z: dist.Bernoulli(probits=z),
        (0.7,),
        stats.bernoulli(special.ndtr(0.7)),
        -1,
    ),
    Family("Binomial", lambda p: dist.Binomial(12, p), (0.3,), stats.binom(12, 0.3), 13),
    Family(
        "Binomial-logits",
        lambda z: dist.Binomial(12, logits=z),
        (0.7,),
        stats.binom(12, special.expit(0.7)),
        -1,
    ),
    Family("Poisson", dist.Poisson, (3.5,), stats.poisson(3.5), 2.7),
    Family(
        "Poisson-log", lambda z: dist.Poisson(log_rate=z), (1.2,), stats.poisson(np.exp(1.2)), -1
    ),
    Family(
        "NegativeBinomial",
        lambda mu, r: dist.NegativeBinomial(mean=mu, dispersion=r),
        (5.0, 2.5),
        stats.nbinom(2.5, 1 / 3),
        -1,
    ),
    Family(
        "NegativeBinomial-known",
        lambda mu: dist.NegativeBinomial(mean=mu, dispersion=2.5),
        (5.0,),
        stats.nbinom(2.5, 1 / 3),
        -1,
    ),
    Family(
        "BetaBinomial",
        lambda a, b: dist.BetaBinomial(12, a, b),
        (2.5, 4.0),
        stats.betabinom(12, 2.5, 4),
        13,
    ),
    Family("Categorical", lambda a: dist.Categorical([a, 0.7 - a, 0.3]), (0.2,), _table(P), 3),
    Family(
        "Categorical-logits",
        lambda a: dist.Categorical(logits=a * LOC),
        (0.8,),
        _table(np.exp(0.8 * LOC)),
        -1,
    ),
    Family("DiscreteUniform", lambda: dist.DiscreteUniform(-2, 4), (), stats.randint(-2, 5), 5),
    Family(
        "OrderedLogistic",
        lambda eta, s: dist.OrderedLogistic(eta, s * CUTS),
        (0.4, 1.1),
        _table(np.diff([0, *special.expit(1.1 * CUTS - 0.4), 1])),
        4,
    ),
    Family(
        "Truncated-Normal",
        lambda mu, s, top: dist.Truncated(dist.Normal(mu, s), lower=0, upper=top),
        (1.0, 2.0, 4.0),
        stats.truncnorm(-0.5, 1.5, 1, 2),
        4.1,
    ),
    Family(
        "Truncated-Gamma",
        lambda a, r: dist.Truncated(dist.Gamma(a, rate=r), lower=1),
        (3.5, 2.0),
        _cut(stats.gamma(3.5, 0, 0.5), 1, np.inf),
        0.9,
    ),
    Family(
        "Truncated-StudentT",
        lambda df, mu: dist.Truncated(dist.StudentT(df, mu, 2), upper=2),
        (9.5, 1.0),
        _cut(stats.t(9.5, 1, 2), -np.inf, 2),
        2.1,
    ),
    Family(
        "Truncated-Poisson",
        lambda r: dist.Truncated(dist.Poisson(r), lower=1, upper=6),
        (2.2,),
        _table(stats.poisson(2.2).pmf(COUNTS[1:7]), first=1),
        0,
    ),
    Family(
        "Mixture-batch",
        lambda w, mu: dist.Mixture([w, 1 - w], dist.Normal([mu, 2], [1, 0.5])),
        (0.3, 0.4),
        _mixed(0.3, stats.norm(0.4, 1), stats.norm(2, 0.5)),
        np.inf,
    ),
    Family(
        "Mixture-list",
        lambda w, a: dist.Mixture([w, 1 - w], [dist.Gamma(a, rate=2), dist.Normal(1, 2)]),
        (0.3, 3.5),
        _mixed(0.3, stats.gamma(3.5, 0, 0.5), stats.norm(1, 2)),
        np.inf,
    ),
    Family(
        "Mixture-counts",
        lambda w, r: dist.Mixture([w, 1 - w], [dist.Poisson(r), dist.Poisson(9)]),
        (0.3, 2.0),
        _table(0.3 * stats.poisson(2).pmf(COUNTS) + 0.7 * stats.poisson(9).pmf(COUNTS)),
        -1,
    ),
    Family(
        "ZeroInflated-Poisson",
        lambda p, r: dist.ZeroInflated(dist.Poisson(r), p_zero=p),
        (0.3, 3.5),
        _table(0.3 * (COUNTS == 0) + 0.7 * stats.poisson(3.5).pmf(COUNTS)),
        -1,
    ),
    Family(
        "Hurdle-NegativeBinomial",
        lambda mu, p: dist.Hurdle(dist.NegativeBinomial(mean=mu, dispersion=4), p_zero=p),
        (4.0, 0.2),
        _table(np.where(COUNTS, 0.8 * stats.nbinom(4, 0.5).pmf(COUNTS) / (1 - 0.5**4), 0.2)),
        0.5,
    ),
]

NOT_DEFINITE = COV - np.eye(3)
JOINT = [
    Family(
        "MvNormal",
        lambda a, s: dist.MvNormal(a * LOC, s * COV),
        (1.0, 1.0),
        stats.multivariate_normal(LOC, COV),
        [np.inf, 0, 0],
    ),
    Family(
        "MvNormal-precision",
        lambda s: dist.MvNormal(LOC, precision=s * COV),
        (1.0,),
        stats.multivariate_normal(LOC, np.linalg.inv(COV)),
        [np.inf, 0, 0],
    ),
    Family(
        "MvNormal-chol",
        lambda s: dist.MvNormal(LOC, chol=s * m.cholesky(COV)),
        (1.0,),
        stats.multivariate_normal(LOC, COV),
        [np.inf, 0, 0],
    ),
    Family(
        "MvStudentT",
        lambda df, s: dist.MvStudentT(df, LOC, scale=s * COV),
        (9.5, 1.0),
        stats.multivariate_t(LOC, COV, 9.5),
        [np.inf, 0, 0],
    ),
    Family(
        "Dirichlet",
        lambda a: dist.Dirichlet(a * P),
        (7.0,),
        stats.dirichlet(7 * P),
        [0.2, 0.2, 0.2],
    ),
    Family(
        "Multinomial",
        lambda a: dist.Multinomial(9, [a, 0.7 - a, 0.3]),
        (0.2,),
        stats.multinomial(9, P),
        [1, 2, 3],
    ),
    Family(
        "DirichletMultinomial",
        lambda a: dist.DirichletMultinomial(9, a * P),
        (7.0,),
        stats.dirichlet_multinomial(7 * P, 9),
        [10, -1, 0],
    ),
    Family(
        "Wishart",
        lambda df, s: dist.Wishart(df, scale=s * COV),
        (6.5, 1.0),
        stats.wishart(6.5, COV),
        NOT_DEFINITE,
    ),
    Family(
        "InverseWishart",
        lambda df, s: dist.InverseWishart(df, scale=s * COV),
        (16.5, 1.0),
        stats.invwishart(16.5, COV),
        NOT_DEFINITE,
    ),
    Family("LKJCholesky", lambda eta: dist.LKJCholesky(3, eta), (1.7,), _Lkj3(1.7), np.tri(3)),
    Family(
        "LKJCorrelation", lambda eta: dist.LKJCorrelation(3, eta), (1.7,), _Correlation3(1.7), COV
    ),
    Family(
        "ZeroSumNormal",
        lambda s: dist.ZeroSumNormal(3, s),
        (2.0,),
        stats.multivariate_normal(np.zeros(3), 4 * (np.eye(3) - 1 / 3), allow_singular=True),
        LOC,
    ),
]

# Scalar families that lack a CDF or a mean.
PARTIAL = [
    Family(
        "SkewNormal",
        lambda mu, s, a: dist.SkewNormal(mu, s, skew=a),
        (1.0, 2.0, -3.0),
        stats.skewnorm(-3, 1, 2),
        np.inf,
    ),
    Family(
        "VonMises",
        lambda k, mu: dist.VonMises(mu, concentration=k),
        (2.5, 0.0),
        stats.vonmises(2.5),
        4,
    ),
    Family(
        "Transformed-reciprocal",
        lambda a, s: dist.Transformed(dist.Gamma(a, rate=1), np.reciprocal, np.reciprocal, scale=s),
        (9.0, 2.0),
        stats.invgamma(9, 0, 2),
        0,
    ),
]

FAMILIES = SCALARS + PARTIAL + JOINT
CONTINUOUS = [family for family in FAMILIES if not family.ours.support.is_discrete]


def each(families):
    import pytest

    return pytest.mark.parametrize("family", families, ids=lambda family: family.name)
