"""Markov series and families with a point mass, against recursions and formulas in NumPy."""

import pickle

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.families import COV
from support.numerics import assert_moments, build, finite_difference, slope_on
from unibayes import density, dist
from unibayes import math as m

NAN = np.nan
Y = np.array([0.3, -0.8, 1.4, 0.2, 2.0])


@ub.model
def autoregression(y, **shape):
    rho = ub.latent("rho", dist.Normal(0, 1))
    series = dist.Markov(lambda last, _: (dist.Normal(rho * last, 1), lambda y: y), 0.0)
    ub.observe("y", series, y, **shape)


@ub.model
def garch(y, x):
    b, weight = ub.latent("theta", dist.Flat(), shape=2)

    def step(variance, x):
        def update(y):
            return 0.1 + weight * (y - b * x) ** 2 + 0.5 * variance

        return dist.Normal(b * x, m.sqrt(variance)), update

    ub.observe("y", dist.Markov(step, 1 + weight, x), y)


def garch_by_hand(theta):
    (b, weight), total = theta, 0.0
    variance = 1 + weight
    for x, y in enumerate(Y):
        total += stats.norm.logpdf(y, b * x, np.sqrt(variance))
        variance = 0.1 + weight * (y - b * x) ** 2 + 0.5 * variance
    return total


def test_garch_with_steps_left_to_forecast(quick_backend):
    model, point = garch([*Y, NAN, NAN], np.arange(7)), {"theta": [0.2, 0.3]}
    model = pickle.loads(pickle.dumps(model))
    ours = ub.log_density(model, point, backend=quick_backend)
    assert ours == pytest.approx(garch_by_hand(point["theta"]), rel=1e-9)
    slope = finite_difference(garch_by_hand, point["theta"])
    np.testing.assert_allclose(slope_on(quick_backend, model, point), slope, rtol=1e-6)
    assert ub.log_density(model, {"theta": [0, -2]}, backend=quick_backend) == -np.inf


def test_gaps_in_linear_and_in_discrete_steps(quick_backend):
    def model():
        a = ub.latent("a", dist.Flat())
        steps = dist.Markov(lambda last, _: (dist.Normal(a * last, 1), lambda y: y), 0.0)
        flips = dist.Markov(lambda last, _: (dist.Bernoulli(0.2 + a * last), lambda y: y), 0.0)
        ub.observe("y", steps, [1, NAN, 2])
        ub.observe("z", flips, [NAN, 1])

    def by_hand(a):
        normal = stats.norm.logpdf([1, 2], [0, a * a], [1, np.sqrt(1 + a * a)]).sum()
        return normal + np.log(0.2 + 0.2 * a)

    found = ub.log_density(build(model), {"a": 0.6}, backend=quick_backend)
    assert found == pytest.approx(by_hand(0.6))
    slope = slope_on(quick_backend, build(model), {"a": 0.6})
    np.testing.assert_allclose(slope, finite_difference(by_hand, 0.6), rtol=1e-6)


def test_an_autoregression_has_its_conjugate_posterior_and_a_term_for_each_step():
    fit, before = ub.infer(autoregression([*Y, NAN]), seed=1), np.append(0, Y[:-1])
    precision = 1 + before @ before
    assert_moments(fit.posterior["rho"], before @ Y / precision, precision**-0.5)
    rho = fit.posterior["rho"].values[..., None]
    precisions = 1 + rho**2 * (np.arange(len(Y)) < len(Y) - 1)  # Each given both its neighbours.
    means = rho * (before + np.append(Y[1:], 0)) / precisions
    expected = stats.norm.logpdf(Y, means, precisions**-0.5)
    np.testing.assert_allclose(fit.log_likelihood["y"], expected)


def test_steps_follow_the_observed_past_and_forecasts_widen():
    model, count = autoregression([*Y, *[NAN] * 12]), 20_000
    (outcome,) = model.outcomes
    settings = density.Settings(model, {"rho": np.full(count, 0.9)}, count)
    rng = np.random.default_rng(1)
    draws = outcome.distribution._simulate_given(rng, outcome.batch_shape, settings, outcome.value)
    assert_moments(draws[None, :, :5], 0.9 * np.append(0, Y[:-1]), 1)
    assert_moments(draws[None, :, -1], 0.9**12 * Y[-1], 2.2007)


def test_prior_draws_of_a_series():
    model = ub.fix(autoregression(None, shape=3), rho=0.5)
    y = ub.sample_prior(model, draws=4000, seed=1).prior_predictive["y"]
    assert_moments(y, 0, np.sqrt([1, 1.25, 1.3125]))


def test_a_series_as_a_prior():
    walk = dist.Markov(lambda last, _: (dist.Normal(last, 1), lambda y: y), 0.0)
    model = build(lambda: ub.observe("y", dist.Normal(ub.latent("x", walk, shape=5), 1), Y))
    prior = np.minimum.outer(np.arange(1, 6), np.arange(1, 6))
    cov = np.linalg.inv(np.linalg.inv(prior) + np.eye(5))
    assert_moments(ub.infer(model, seed=1).posterior["x"], cov @ Y, np.sqrt(np.diag(cov)))


def test_a_vector_series_with_two_lags_outside_a_model():
    def step(lags, _):
        return dist.MvNormal(0.5 * lags[0] - 0.2 * lags[1], COV), lambda y: (y, lags[0])

    series = dist.Markov(step, (np.zeros(3), np.zeros(3)))
    y = series.sample((3000, 4), seed=1)
    past = np.pad(y, [(0, 0), (2, 0), (0, 0)])
    shocks = y - 0.5 * past[:, 1:-1] + 0.2 * past[:, :-2]
    assert_moments(shocks[None], 0, np.sqrt(np.diag(COV)))
    expected = stats.multivariate_normal(cov=COV).logpdf(shocks[0])
    np.testing.assert_allclose(series.log_prob(y[0]), expected)


def test_a_panel_of_counts_whose_support_moves():
    survivors = dist.Markov(lambda n, _: (dist.Binomial(n, 0.6), lambda y: y), np.array([9, 5]))
    model = build(lambda: ub.observe("y", survivors, [[6, 2], [3, 2], [NAN, NAN]]))
    expected = stats.binom.logpmf([6, 2, 3, 2], [9, 5, 6, 2], 0.6).sum()
    assert ub.log_density(model, {}) == pytest.approx(expected)
    assert survivors.log_prob([[6, 2], [7, 2]])[1, 0] == -np.inf
    assert (np.diff(survivors.sample((50, 4), seed=1), axis=1) <= 0).all()


WALK = dist.Markov(lambda last, _: (dist.Normal(last, 1), lambda y: y), 0.0)
LEAPS = dist.Markov(lambda last, _: (dist.Cauchy(last, 1), lambda y: y), 0.0)
RAIN = dist.Hurdle(dist.Gamma(2, rate=1), p_zero=0.3)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (
            lambda: ub.observe("y", LEAPS, [1, NAN, 2]),
            "'y' has missing values.* the one in row 1",
        ),
        (lambda: ub.observe("y", WALK, [1, 2], upper=[1, 3]), "cannot be censored"),
        (lambda: ub.observe("y", WALK, None), "no length"),
        (lambda: ub.observe("y", WALK, [[1, 2]]), r"cannot have the shape \(1, 2\)"),
        (lambda: dist.Truncated(WALK, lower=0), "cannot be truncated"),
        (lambda: dist.Markov(lambda c, _: dist.Normal(c, 1), 0), "must return a pair"),
        (lambda: dist.Markov(lambda c, _: (RAIN, lambda y: (y, c)), 0), "carry like `init`"),
        (lambda: ub.latent("x", RAIN), "point mass"),
        (lambda: ub.observe("y", RAIN, [0, -1]), "-1 in row 1"),
        (lambda: dist.Hurdle(dist.DiscreteUniform(-1, 1), p_zero=0.5), "cannot be negative"),
        (lambda: dist.ZeroInflated(dist.Poisson(1), p_zero=1.5), "p_zero must be among"),
    ],
)
def test_misuse_is_refused(declare, message):
    with pytest.raises(ub.UnibayesError, match=message):
        build(declare)


def test_a_hurdle_before_a_density(quick_backend):
    def model():
        amount = dist.Gamma(ub.latent("shape", dist.Flat()), rate=1)
        ub.observe("y", dist.Hurdle(amount, p_zero=0.3), [0, 1.5])

    point = {"shape": 2.0}
    ours = ub.log_density(build(model), point, backend=quick_backend)
    assert ours == pytest.approx(-2.655183, abs=1e-6)
    assert slope_on(quick_backend, build(model), point) == pytest.approx([-0.017319], abs=1e-6)


@pytest.mark.parametrize("inner", ["gamma", "norm"])
def test_a_point_mass_counts_in_tails_intervals_and_draws(inner):
    rest = stats.gamma(2) if inner == "gamma" else stats.norm(1, 2)
    d = RAIN if inner == "gamma" else dist.ZeroInflated(dist.Normal(1, 2), p_zero=0.3)
    x = np.array([-1, 0, 2])
    cdf = 0.7 * rest.cdf(x) + 0.3 * (x >= 0)
    np.testing.assert_allclose(np.exp([d.log_cdf(x), d.log_sf(x)]), [cdf, 1 - cdf])
    np.testing.assert_allclose(d.quantile([cdf[1] - 0.1, cdf[2]]), [0, 2])
    model = build(lambda: ub.observe("y", d, 0, upper=2))
    assert ub.log_density(model, {}) == pytest.approx(np.log(cdf[2] - 0.7 * rest.cdf(0)))
    draws = d.sample((1, 20_000), seed=1)
    assert_moments(draws == 0, 0.3)
    assert_moments(draws, 0.7 * rest.mean(), np.sqrt(d.variance))
