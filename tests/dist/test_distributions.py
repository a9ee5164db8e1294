import dataclasses
import pickle

import mpmath
import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.families import COV, FAMILIES, JOINT, PARTIAL, SCALARS, each
from support.numerics import MOST_STANDARD_ERRORS, build, finite_difference
from unibayes import dist, graph

LEVELS = np.array([0.003, 0.11, 0.52, 0.83, 0.997])


def test_the_table_has_every_family():
    tested = {type(family.ours).__name__ for family in FAMILIES}
    tested_elsewhere = {"Distribution", "Custom", "Flat", "Jeffreys", "Markov", "Reference"}
    tested_elsewhere |= {"Simulator", "Unnormalized", "parameter", "supports", *dist.series.__all__}
    assert tested >= set(dist.__all__) - tested_elsewhere


@each(FAMILIES)
def test_density_matches_scipy(family):
    x = family.ours.sample(6, seed=1)
    assert family.ours.support.contains(x.astype(float)).all()
    np.testing.assert_allclose(family.ours.log_prob(x), family.scipy_log_prob(x), rtol=1e-10)


@each(FAMILIES)
def test_no_density_outside_the_support(family):
    assert family.ours.log_prob(family.outside) == -np.inf


@each(SCALARS)
def test_cdf_and_quantile_match_scipy(family):
    d, x = family.ours, family.scipy.ppf(LEVELS)
    np.testing.assert_allclose(d.quantile(LEVELS), x, rtol=1e-8, atol=1e-12)
    x = np.append(x, [family.outside, x[2] + 0.5])
    np.testing.assert_allclose(np.exp(d.log_cdf(x)), family.scipy.cdf(x), rtol=1e-9, atol=1e-14)
    np.testing.assert_allclose(np.exp(d.log_sf(x)), family.scipy.sf(x), rtol=1e-9, atol=1e-14)


@each(SCALARS)
def test_moments_match_scipy(family):
    ours = family.ours.mean, family.ours.variance
    np.testing.assert_allclose(ours, (family.scipy.mean(), family.scipy.var()), rtol=1e-6)


@each([f for f in SCALARS if "Mixture" not in f.name and "Uniform" not in f.name])
def test_the_mode_is_the_mode(family):
    grid = family.ours.quantile(np.linspace(0.001, 0.999, 300))
    assert family.ours.log_prob(family.ours.mode) >= family.scipy_log_prob(grid).max() - 1e-9


@each(SCALARS + PARTIAL)
def test_draws_follow_scipys_cdf(family):
    x = family.ours.sample(5000, seed=2)
    spread = np.random.default_rng(3).random(len(x))
    below = family.scipy.cdf(x - 1) if family.ours.support.is_discrete else family.scipy.cdf(x)
    assert stats.kstest(below + spread * (family.scipy.cdf(x) - below), "uniform").pvalue > 1e-4


@each(JOINT)
def test_draws_have_the_stated_moments(family):
    d, n = family.ours, 20_000
    x = d.sample(n, seed=4)
    for values, expected in ((x, d.mean), ((x - d.mean) ** 2, d.variance)):
        se = values.std(0) / np.sqrt(n)
        assert (np.abs(values.mean(0) - expected) <= MOST_STANDARD_ERRORS * se + 1e-12).all()


@each([family for family in FAMILIES if family.numbers])
def test_draws_and_density_belong_together(family):
    """The score has mean zero, wherever the support does not move."""
    if family.name in ("Uniform", "Pareto"):
        return
    x = family.ours.sample(4000, seed=5)
    first, *rest = family.numbers
    score = finite_difference(lambda a: family.make(a, *rest).log_prob(x), first)
    assert abs(score.mean()) < MOST_STANDARD_ERRORS * score.std() / np.sqrt(len(x))


@each([family for family in FAMILIES if family.numbers])
def test_gradient_in_the_parameters(family):
    x, theta = family.ours.sample(4, seed=6), graph.variable("theta", (len(family.numbers),))
    methods = ["log_prob", "log_cdf", "log_sf"] if family in SCALARS else ["log_prob"]
    for method in methods:
        usable = x[np.isfinite(getattr(family.ours, method)(x))]

        def total(numbers, method=method, usable=usable):
            return getattr(family.make(*numbers), method)(usable).sum()

        (slope,) = graph.evaluate(graph.gradient(total(theta), [theta]), {theta: family.numbers})
        np.testing.assert_allclose(
            slope, finite_difference(total, family.numbers), rtol=1e-6, atol=1e-7
        )


@each(FAMILIES)
def test_prior_draws_with_unknown_parameters(family):
    def model():
        theta = [ub.latent(f"t{i}", dist.Normal(x, 1e-9)) for i, x in enumerate(family.numbers)]
        ub.observe("y", family.make(*theta), None, shape=(2, *family.ours.event_shape))

    y = ub.sample_prior(build(model), draws=1500, seed=7).prior_predictive["y"].values[0]
    last = (slice(None), *[-1] * len(family.ours.event_shape))
    assert stats.ks_2samp(y[:, 1][last], family.ours.sample(1500, seed=8)[last]).pvalue > 1e-4


@each(FAMILIES)
def test_a_distribution_is_an_immutable_value(family):
    d = family.ours
    assert pickle.loads(pickle.dumps(d)) == d
    assert hash(d) == hash(family.ours)
    assert repr(d).startswith(type(d).__name__)
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(d, next(iter(d.parameters)), 1.0)


def _gamma_tail(a, low, high):
    return mpmath.log(mpmath.gammainc(a, low, high, regularized=True))


def _beta_below(a, b, x):
    return mpmath.log(mpmath.betainc(a, b, 0, x, regularized=True))


@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        (lambda: dist.Normal(0, 1).log_sf(45), lambda: mpmath.log(mpmath.ncdf(-45))),
        (lambda: dist.Gamma(3, rate=1).log_sf(2000), lambda: _gamma_tail(3, 2000, mpmath.inf)),
        (lambda: dist.Gamma(900, rate=1).log_cdf(100), lambda: _gamma_tail(900, 0, 100)),
        (lambda: dist.Poisson(2).log_sf(400), lambda: _gamma_tail(401, 0, 2)),
        (lambda: dist.Beta(800, 30).log_cdf(0.2), lambda: _beta_below(800, 30, 0.2)),
        (lambda: dist.Binomial(3000, 0.9).log_cdf(1000), lambda: _beta_below(2000, 1001, 0.1)),
        (
            lambda: dist.StudentT(500, 0, 1).log_cdf(-300),
            lambda: _beta_below(250, 0.5, mpmath.mpf(500) / 90500) - mpmath.log(2),
        ),
        (lambda: dist.StudentT(1e15, 0, 1).log_prob(1), lambda: mpmath.log(mpmath.npdf(1))),
        (lambda: dist.Cauchy(0, 1).log_cdf(-1e200), lambda: -mpmath.log(mpmath.pi * 1e200)),
        (lambda: dist.Gumbel(0, 1).log_sf(900), lambda: -900),
        (
            lambda: dist.OrderedLogistic(-900, [0, 1]).log_prob(1),
            lambda: mpmath.log(1 - mpmath.exp(-1)) - 900,
        ),
        (lambda: dist.BetaBinomial(10, 1e15, 1e15).log_prob(3), lambda: mpmath.log(120 / 1024)),
    ],
)
def test_far_tails_keep_their_digits(ours, exact):
    with mpmath.workdps(40):
        assert ours() == pytest.approx(float(exact()), rel=1e-9)


def test_a_far_truncation_is_sampled_inside_its_bounds():
    d = dist.Truncated(dist.Normal(0, 1), lower=40, upper=41)
    x = d.sample(4000, seed=1)
    assert d.mean == pytest.approx(40.024969, abs=1e-6)
    assert ((x >= 40) & (x <= 41)).all()
    assert abs(x.mean() - 40.024969) < MOST_STANDARD_ERRORS * x.std() / np.sqrt(len(x))


def test_batches_broadcast():
    d = dist.MvNormal(np.zeros((4, 1, 3)), np.stack([COV, 2 * COV]))
    x = d.sample(5, seed=1)
    assert (d.batch_shape, d.event_shape, x.shape) == ((4, 2), (3,), (5, 4, 2, 3))
    expected = stats.multivariate_normal(np.zeros(3), 2 * COV).logpdf(x[:, :, 1])
    np.testing.assert_allclose(d.log_prob(x)[:, :, 1], expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dist.Normal(0, [1, -1]), "scale .* row 1"),
        (lambda: dist.Normal([0, np.nan], 1), "loc is missing a value in row 1"),
        (lambda: dist.Normal([0, 0], [1, 1, 1]), "do not broadcast"),
        (lambda: dist.Bernoulli(0.5, logits=0), "exactly one of"),
        (lambda: dist.Binomial(2.5, 0.5), "whole numbers"),
        (lambda: dist.Uniform(2, 1), "lower must be below"),
        (lambda: dist.Categorical([0.5, 0.6]), "sum to 1"),
        (lambda: dist.MvNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: dist.MvNormal([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: dist.MvNormal([0, 0], COV), "square matrix and a loc"),
        (lambda: dist.OrderedLogistic(0, [1, 0]), "increasing"),
        (lambda: dist.Wishart(1.5, scale=COV), "exceed 2"),
        (lambda: dist.Truncated(dist.HalfNormal(1), upper=-1), "leave some values"),
        (lambda: dist.Mixture([0.5, 0.5], dist.Normal([0, 1, 2], 1)), "weights of shape"),
        (lambda: dist.Mixture([0.5, 0.5], [dist.Poisson(1), dist.Normal(0, 1)]), "discrete"),
        (lambda: dist.Flat().sample(), "improper"),
    ],
)
def test_bad_parameters_are_refused(make, message):
    with pytest.raises(ub.UnibayesError, match=message):
        make()


def test_a_rate_or_scale_must_be_named():
    with pytest.raises(TypeError):
        dist.Gamma(2, 3)
