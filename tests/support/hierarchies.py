"""Hierarchies in many spellings. Each is normal given its scales, so quadrature is a yardstick."""

import numpy as np
from scipy import stats

import unibayes as ub
from unibayes import dist
from unibayes import math as m

_rng = np.random.default_rng(1)
GROUP = np.repeat(
    np.arange(8), [1, 1, 1, 2, 2, 3, 20, 30]
)  # Weak data for some, strong for others.
ROWS = len(GROUP)
X = _rng.normal(size=ROWS)
Y = 1 + 0.6 * _rng.normal(size=8)[GROUP] + _rng.normal(size=ROWS)
SUBGROUP = np.unique(2 * GROUP + np.arange(ROWS) % 2, return_inverse=True)[1]
CROSSED = np.arange(ROWS) % 5
BASIS = np.cos(np.outer(np.linspace(0, 1, ROWS), np.arange(1, 9)))
DECAY = 1 / np.arange(1, 9)
CORRELATED = np.linalg.cholesky([[1, 0.7], [0.7, 1]])


def _normal(name, scale, shape, loc=0):
    return ub.latent(name, dist.Normal(loc, scale), shape=shape)


def _indicators(codes):
    return np.eye(codes.max() + 1)[codes]


def _gram(design):
    return design @ design.T


_GROUPS, _GAPS = _gram(_indicators(GROUP)), np.subtract.outer(X, X)
_SLOPES = _GROUPS * _gram(np.c_[np.ones(ROWS), X] @ CORRELATED)


def _slopes(u):
    return u[GROUP, 0] + u[GROUP, 1] * X


def _walk(tau):
    step = dist.Markov(lambda last, _: (dist.Normal(last, tau), lambda y: y), 0.0)
    return ub.latent("u", step, shape=ROWS)


def _trend(tau):
    def step(last, _):
        return dist.Normal(2 * last[0] - last[1], 0.05 * tau), lambda y: (y, last[0])

    return ub.latent("u", dist.Markov(step, (0.0, 0.0)), shape=ROWS)


def _kernel(tau):
    return tau**2 * (np.exp(-(_GAPS[:8, :8] ** 2)) + 0.01 * np.eye(8))


def _two_levels(mu, tau):
    return _normal("v", tau, SUBGROUP.max() + 1, _normal("u", tau, 8, mu)[_PARENT])[SUBGROUP]


_PARENT = GROUP[np.unique(SUBGROUP, return_index=True)[1]]
_NESTED = _GROUPS + _gram(_indicators(SUBGROUP))

# The mean of the rows from mu and tau, and its covariance at tau = 1.
SPELLINGS = {
    "centred": (lambda mu, tau: _normal("u", tau, 8, mu)[GROUP], _GROUPS),
    "by hand": (lambda mu, tau: (mu + tau * _normal("u", 1, 8))[GROUP], _GROUPS),
    "scaled late": (lambda mu, tau: mu + _normal("u", 1, 8)[GROUP] * tau, _GROUPS),
    "two levels": (_two_levels, _NESTED),
    "nested": (
        lambda mu, tau: (
            mu + _normal("u", tau, 8)[GROUP] + _normal("v", tau, SUBGROUP.max() + 1)[SUBGROUP]
        ),
        _NESTED,
    ),
    "crossed": (
        lambda mu, tau: mu + _normal("u", tau, 8)[GROUP] + _normal("v", tau, 5)[CROSSED],
        _GROUPS + _gram(_indicators(CROSSED)),
    ),
    "slopes": (
        lambda mu, tau: (
            mu + _slopes(ub.latent("u", dist.MvNormal(0, chol=tau * CORRELATED), shape=(8, 2)))
        ),
        _SLOPES,
    ),
    "slopes by hand": (
        lambda mu, tau: mu + _slopes(((tau * CORRELATED) @ _normal("u", 1, (2, 8))).T),
        _SLOPES,
    ),
    "basis": (lambda mu, tau: mu + BASIS @ _normal("u", tau * DECAY, 8), _gram(BASIS * DECAY)),
    "process": (
        lambda mu, tau: mu + ub.latent("u", dist.MvNormal(0, _kernel(tau)))[GROUP],
        _kernel(1.0)[GROUP][:, GROUP],
    ),
    "zero sum": (
        lambda mu, tau: mu + ub.latent("u", dist.ZeroSumNormal(8, tau))[GROUP],
        _GROUPS - 1 / 8,
    ),
    "trend": (lambda mu, tau: mu + _trend(tau), _gram(0.05 * np.tri(ROWS) @ np.tri(ROWS))),
    "walk": (lambda mu, tau: mu + _walk(tau), _gram(np.tri(ROWS))),
    "summed steps": (lambda mu, tau: mu + m.cumsum(_normal("u", tau, ROWS)), _gram(np.tri(ROWS))),
}


@ub.model
def hierarchy(spelling):
    mu, tau = ub.latent("mu", dist.Normal(0, 2)), ub.latent("tau", dist.HalfNormal(1))
    ub.observe("y", dist.Normal(SPELLINGS[spelling][0](mu, tau), 1), Y)


def moments_of_tau(spelling):
    tau = (np.arange(400) + 0.5) ** 2 / 40_000
    values, vectors = np.linalg.eigh(SPELLINGS[spelling][1])
    y, ones = vectors.T @ Y, vectors.sum(0)
    precisions = 1 / (1 + np.outer(tau**2, values))
    of_mu, pull = 1 / 4 + precisions @ ones**2, precisions @ (ones * y)
    twice = np.log(precisions).sum(1) - np.log(of_mu) - precisions @ y**2 + pull**2 / of_mu
    weights = np.exp((twice - twice.max()) / 2) * stats.halfnorm.pdf(tau) * np.sqrt(tau)
    mean = np.average(tau, weights=weights)
    return mean, np.sqrt(np.average((tau - mean) ** 2, weights=weights))
