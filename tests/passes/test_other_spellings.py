"""Conjugate models that are written by scans, series, dummy codes, logarithms or with gaps."""

import numpy as np
import pytest
from scipy import integrate, stats

import unibayes as ub
from support.conjugates import COUNTS, GROUP, OTHER, PAIRS, REAL, ROWS, SIZE, S, X
from support.numerics import assert_moments, build, finite_difference, slope_on
from unibayes import dist
from unibayes import math as m
from unibayes.density import Settings, draw_prior, log_joint

STANDARD, RATE = dist.Normal(0, 1), dist.Gamma(3, rate=2)
HOLED = np.where(np.eye(ROWS, 2) + np.eye(ROWS, 2, -5), np.nan, PAIRS)


def series(step, init=0.0):
    return dist.Markov(lambda last, _: (step(last), lambda y: y), init)


def states():
    sd = ub.latent("t", RATE) ** -0.5
    x = ub.latent("x", series(lambda last: dist.Normal(0.8 * last, 2 * sd)), shape=ROWS)
    ub.observe("y", dist.Normal(x, sd), REAL)


def vector_states():
    start, turn = ub.latent("start", STANDARD, shape=2), np.array([[1, 1], [0, 0.9]])
    x = ub.latent("x", series(lambda last: dist.MvNormal(turn @ last, S), start), shape=(ROWS, 2))
    ub.observe("y", dist.Normal(x[:, 0], 1), REAL)


def scanned_with_a_changing_slope():
    z, a = ub.latent("z", STANDARD, shape=ROWS), ub.latent("a", STANDARD)

    def step(carry, row):
        (level, slope), (shock, size) = carry, row
        return (slope * level + shock + a * size, 0.9 * slope), level

    (last, _), levels = m.scan(step, (a, 1.0), (z, SIZE))
    ub.observe("y", dist.Normal(levels - last, 1), REAL)


def autoregression():
    sd = ub.latent("t", RATE) ** -0.5
    b = ub.latent("b", dist.Normal(0, sd), shape=3)

    def step(lags, x):
        return dist.Normal(b[0] * lags[0] + b[1] * lags[1] + b[2] * x, sd), lambda y: (y, lags[0])

    ub.observe("y", dist.Markov(step, (0.0, 0.0), SIZE), np.append(REAL[:-2], [np.nan] * 2))


def vector_autoregression():
    cov = ub.latent("cov", dist.InverseWishart(6, scale=S))
    b = ub.latent("b", dist.MvNormal(0, cov), shape=(2, 2))
    ub.observe("y", series(lambda last: dist.MvNormal(last @ b, cov), np.ones(2)), PAIRS)


def transitions():
    p = ub.latent("p", dist.Dirichlet([1, 2, 3]), shape=(3, 3))
    ub.observe("y", series(lambda last: dist.Categorical(p[last]), 0), GROUP)


def log_normal():
    sd = ub.latent("t", RATE) ** -0.5
    b = ub.latent("b", dist.Normal(0, sd), shape=3)
    ub.observe("y", dist.LogNormal(X @ b, sd), np.where(OTHER, SIZE, np.nan))


def survival():
    rate = ub.latent("rate", RATE, shape=3)
    ub.observe("y", dist.Exponential(rate=rate[GROUP]), SIZE, upper=np.where(OTHER, np.inf, SIZE))


def partly_missing():
    t = ub.latent("t", RATE)
    mu = ub.latent("mu", dist.Normal(0, t**-0.5), shape=2)
    ub.observe("y", dist.MvNormal(mu, precision=t * S), HOLED)


def dummy_codes():
    a, b = ub.latent("a", dist.Beta(2, 3)), ub.latent("b", dist.Uniform(0, 1))
    ub.observe("y", dist.Binomial(9, OTHER * a + (1 - OTHER) * b), COUNTS)


def one_hot():
    rate, design = ub.latent("rate", RATE, shape=3), np.eye(3)[GROUP] * SIZE[:, None]
    ub.observe("y", dist.Poisson(design @ rate), COUNTS)
    ub.observe("wait", dist.Exponential(rate=rate @ design.T), SIZE)


def complements():
    p, q = ub.latent("p", dist.Beta(2, 3), shape=3), ub.latent("q", dist.Beta(4, 1))
    ub.observe("y", dist.Binomial(9, 1 - p[GROUP]), COUNTS)
    ub.observe("chosen", dist.Bernoulli(m.where(OTHER, 1 - q, 1 - (1 - p)[GROUP])), GROUP > 0)
    ub.observe("coded", dist.Binomial(9, OTHER * q + (1 - OTHER) * (1 - q)), COUNTS)
    ub.observe("by logits", dist.Binomial(9, logits=m.logit(1 - q)), COUNTS)
    ub.observe("partly", dist.Bernoulli(1 - m.where(OTHER, q, 0.3)), GROUP > 1)


def log_odds():
    p, q = ub.latent("p", dist.Beta(2, 3), shape=3), ub.latent("q", dist.Beta(4, 1))
    spellings = [
        np.log(q / (1 - q)),
        np.log((1 - q) / q),
        np.log(q) - np.log(1 - q),
        -np.log(1 / q - 1),
        -m.logit(q),
        m.logit(p)[GROUP],
        np.log(p[GROUP] / (1 - p[GROUP])),
        m.where(OTHER, m.logit(q), np.log(p / (1 - p))[GROUP]),
    ]
    for i, logits in enumerate(spellings):
        ub.observe(f"y{i}", dist.Binomial(9 + i, logits=logits), COUNTS)


def logarithms():
    t, v = ub.latent("t", RATE, shape=3), ub.latent("v", dist.InverseGamma(5, scale=2))
    ub.observe("y", dist.Poisson(log_rate=m.log(t)[GROUP] + np.log(SIZE)), COUNTS)
    ub.observe("wait", dist.Exponential(rate=m.exp(X[:, 0] - m.log(v))), SIZE)
    ub.observe("z", dist.Normal(0, m.exp(-0.5 * m.log(t[GROUP]))), REAL)
    ub.observe("w", dist.Normal(0, m.exp(m.log(v) / 2)), REAL)
    shares = ub.latent("shares", dist.Dirichlet([1, 2, 3]))
    ub.observe("kind", dist.Categorical(logits=m.log(shares)), GROUP)


@pytest.mark.parametrize(
    "function",
    [
        complements,
        log_odds,
        logarithms,
        states,
        vector_states,
        scanned_with_a_changing_slope,
        autoregression,
        vector_autoregression,
        transitions,
        log_normal,
        survival,
        partly_missing,
        dummy_codes,
        one_hot,
    ],
)
def test_the_posterior_is_proportional_to_the_joint(function):
    model = build(function)
    exact, points = ub.conjugate(model), draw_prior(model, 10, np.random.default_rng(1))
    ratios = Settings(model, points, 10).evaluate(log_joint(model)) - exact.log_probs(points)
    np.testing.assert_allclose(ratios, exact.log_evidence, rtol=1e-9)
    for name, draws in exact.sample(2000, seed=1).items():
        law = exact.posterior[name]
        assert_moments(draws[None], law.mean, np.sqrt(law.variance))


def test_the_predictive_of_a_complement():
    def coin():
        p = ub.latent("p", dist.Beta(2, 3))
        ub.observe("y", dist.Binomial(9, m.where([True, False], p, 1 - p)), [7, 1])

    expected = stats.betabinom(9, [17, 6], [6, 17]).mean()
    np.testing.assert_allclose(ub.conjugate(build(coin)).predictive("y").mean, expected)


def state_space(y):
    phi, log_sd = ub.latent("phi", STANDARD), ub.latent("log_sd", STANDARD)
    x = ub.latent("x", series(lambda last: dist.Normal(phi * last, m.exp(log_sd))), shape=len(y))
    ub.observe("y", dist.Normal(x, 0.5), y)


def test_integrating_states_out_gives_the_kalman_filter():
    def filtered(at):
        total, mean, variance = stats.norm.logpdf(at).sum(), 0.0, 0.0
        for y in REAL:
            mean, variance = at[0] * mean, at[0] ** 2 * variance + np.exp(2 * at[1])
            total += stats.norm(mean, np.sqrt(variance + 0.25)).logpdf(y)
            gain = variance / (variance + 0.25)
            mean, variance = mean + gain * (y - mean), (1 - gain) * variance
        return total

    marginal, point = ub.marginalize(build(state_space, REAL), "x"), {"phi": 0.7, "log_sd": 0.3}
    at = np.array(list(point.values()))
    assert ub.log_density(marginal, point) == pytest.approx(filtered(at))
    slope = slope_on("native", marginal, point)
    np.testing.assert_allclose(slope, finite_difference(filtered, at), rtol=1e-6)


def states_by_steps(count):
    walk = dist.Markov(lambda last, _: (dist.Normal(last, 1), lambda y: y), 0.0)
    ub.observe("y", dist.Normal(ub.latent("x", walk, shape=count), 1), np.zeros(count))


def test_a_long_recursion_has_no_dense_posterior():
    with pytest.raises(ub.UnsupportedError, match=r"'x' ~ Markov.* 500 elements"):
        ub.conjugate(build(states_by_steps, 501))


def test_a_log_normal_predictive():
    def model():
        ub.observe("y", dist.LogNormal(ub.latent("mu", STANDARD), 2), np.exp([1, 2, 6, 7]))

    found = ub.conjugate(build(model)).predictive("y")
    assert type(found) is dist.LogNormal
    assert (found.loc, found.scale) == pytest.approx((2, np.sqrt(4.5)))


def jeffreys(chance=lambda p: p, upper=1):
    prior = dist.Jeffreys(lambda p: dist.Binomial(10, chance(p)), lower=0, upper=upper)
    ub.observe("y", dist.Binomial(10, ub.latent("p", prior)), 3)


def test_jeffreys_for_a_binomial_is_conjugate():
    exact = ub.conjugate(build(jeffreys))
    assert exact.posterior["p"] == dist.Beta(3.5, 7.5)
    mass, _ = integrate.quad(lambda p: stats.binom(10, p).pmf(3) * stats.arcsine.pdf(p), 0, 1)
    assert exact.log_evidence == pytest.approx(np.log(mass), abs=1e-6)


def moving_average():
    a = ub.latent("a", STANDARD)
    law = dist.Markov(lambda shock, _: (dist.Normal(a * shock, 1), lambda y: y - a * shock), 0.0)
    ub.observe("y", law, REAL)


def compounding():
    a = ub.latent("a", STANDARD)
    # The latent reaches the last carry only at the third step.
    _, x = m.scan(lambda c, _: ((a + c[0], c[0], c[1]), a * c[2]), (0.0, 0.0, 0.0), REAL)
    ub.observe("y", dist.Normal(x, 1), REAL)


def states_in_their_own_spread():
    ub.latent("x", series(lambda last: dist.Normal(0, m.sqrt(1 + last**2))), shape=4)


def states_with_a_latent_slope():
    phi = ub.latent("phi", STANDARD)
    ub.latent("x", series(lambda last: dist.Normal(phi * last, 1)), shape=4)


def failed_by_then():
    ub.observe("y", dist.Exponential(rate=ub.latent("t", RATE)), [0, 1], upper=[2, 1])


def holes_under_a_wishart():
    ub.observe("y", dist.MvNormal(0, ub.latent("cov", dist.InverseWishart(5, scale=S))), HOLED)


def overlapping_codes():
    a, b = ub.latent("a", RATE), ub.latent("b", RATE)
    ub.observe("y", dist.Poisson(a * (GROUP > 0) + b * (GROUP < 2)), COUNTS)


def a_code_beside_a_constant():
    a = ub.latent("a", RATE)
    ub.observe("y", dist.Poisson(m.where(OTHER, a, 1) + a * (1 - OTHER)), COUNTS)


def scaled_codes():
    p = ub.latent("p", dist.Beta(2, 3), shape=3)
    ub.observe("y", dist.Bernoulli(0.9 * np.eye(3)[GROUP] @ p), OTHER)


@pytest.mark.parametrize(
    "function",
    [
        moving_average,
        compounding,
        states_in_their_own_spread,
        states_with_a_latent_slope,
        failed_by_then,
        holes_under_a_wishart,
        overlapping_codes,
        a_code_beside_a_constant,
        scaled_codes,
        lambda: jeffreys(upper=0.9),
        lambda: jeffreys(lambda p: p**2),
    ],
)
def test_a_near_miss_is_refused(function):
    with pytest.raises(ub.UnsupportedError, match=r"the term '[xyp]' ~ .* in the way"):
        ub.conjugate(build(function))
