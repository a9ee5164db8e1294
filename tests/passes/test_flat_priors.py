"""Exact posteriors under flat priors, against the textbook's formulas."""

import numpy as np
import pytest
from scipy import integrate, stats

import unibayes as ub
from support.conjugates import COUNTS, GROUP, REAL, ROWS, SIZE, X
from support.numerics import assert_moments, build
from unibayes import dist
from unibayes import math as m
from unibayes.density import Settings, log_joint

FLAT, POSITIVE = dist.Flat(), dist.Flat(lower=0)


def regression(by_precision):
    u, b = ub.latent("u", POSITIVE), ub.latent("b", FLAT, shape=3)
    ub.factor("reference", -m.log(u))
    ub.observe("y", dist.Normal(X @ b, u**-0.5 if by_precision else m.sqrt(u)), REAL)


@pytest.mark.parametrize("by_precision", [False, True])
def test_the_reference_regression_gives_the_classical_t(by_precision):
    exact, df = ub.conjugate(build(regression, by_precision)), ROWS - 3
    best, (squares,), *_ = np.linalg.lstsq(X, REAL)
    b, u = exact.posterior["b"], exact.posterior["u"]
    np.testing.assert_allclose(b.df, df)
    np.testing.assert_allclose(b.loc, best)
    np.testing.assert_allclose(b.scale, squares / df * np.linalg.inv(X.T @ X))
    assert type(u) is (dist.Gamma if by_precision else dist.InverseGamma)
    assert list(u.parameters.values()) == pytest.approx([df / 2, squares / 2])
    leverage = np.diag(X @ np.linalg.solve(X.T @ X, X.T))
    np.testing.assert_allclose(exact.predictive("y").scale ** 2, squares / df * (1 + leverage))


def test_the_evidence_counts_a_flat_prior_as_one():
    def counts():
        ub.observe("y", dist.Poisson(ub.latent("rate", POSITIVE) * SIZE), COUNTS)

    exact = ub.conjugate(build(counts))
    assert exact.posterior["rate"] == dist.Gamma(1 + COUNTS.sum(), rate=SIZE.sum())
    area, _ = integrate.quad(lambda t: stats.poisson.pmf(COUNTS, t * SIZE).prod(), 0, 20, epsabs=0)
    assert exact.log_evidence == pytest.approx(np.log(area))
    assert ub.evidence(build(counts)).up_to_constant


def known_scale():
    mu = ub.latent("mu", FLAT)
    theta = ub.latent("theta", dist.Normal(mu, 2), shape=3)
    ub.observe("y", dist.Normal(theta[GROUP], SIZE), REAL)
    ub.observe("heads", dist.Binomial(9, ub.latent("p", dist.Flat(lower=0, upper=1))), COUNTS)


def a_scale_for_each_group():
    t, mu = ub.latent("t", dist.Gamma(4, rate=2), shape=3), ub.latent("mu", FLAT, shape=3)
    ub.observe("y", dist.Normal(mu[GROUP], SIZE * t[GROUP] ** -0.5), REAL)


def flat_and_proper_means():
    v, a = ub.latent("v", POSITIVE), ub.latent("a", FLAT)
    ub.factor("steep", -4 * m.log(v))
    b = ub.latent("b", dist.Normal(0, m.sqrt(v)), shape=2)
    ub.observe("y", dist.Normal(a + X[:, 1:] @ b, m.sqrt(v)), REAL)


@pytest.mark.parametrize("function", [known_scale, a_scale_for_each_group, flat_and_proper_means])
def test_the_posterior_is_proportional_to_the_joint(function):
    model = build(function)
    exact = ub.conjugate(model)
    draws = exact.sample(2000, seed=1)
    ratios = Settings(model, draws, 2000).evaluate(log_joint(model)) - exact.log_probs(draws)
    np.testing.assert_allclose(ratios, exact.log_evidence, rtol=1e-9)
    for name, x in draws.items():
        assert_moments(x[None], exact.posterior[name].mean, np.sqrt(exact.posterior[name].variance))


@pytest.mark.parametrize(
    ("law", "message"),
    [
        (lambda a, b, v: dist.Normal(a + b * np.arange(4), m.sqrt(v)), "too few"),
        (lambda a, b, v: dist.Normal(a + b, m.sqrt(v)), "singular"),
        (lambda a, b, v: dist.Normal(a, m.sqrt(v)), "singular"),
        (lambda a, b, v: dist.Normal(a + b * np.arange(4), v), "goes as"),
    ],
)
def test_an_improper_posterior_is_refused(law, message):
    def model():
        a, b, v = ub.latent("a", FLAT), ub.latent("b", FLAT), ub.latent("v", POSITIVE)
        ub.observe("y", law(a, b, v), REAL[:4])

    with pytest.raises(ub.UnsupportedError, match=message):
        ub.conjugate(build(model))
