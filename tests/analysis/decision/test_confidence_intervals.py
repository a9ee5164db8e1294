"""Wald and profile confidence intervals, against closed forms."""

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from unibayes import dist
from unibayes.inference.infer import infer_quietly

Y = np.array([1.0, 2.0, 6.0, 3.5, -1.0])
CUT = stats.chi2(1).ppf(0.95)


@ub.model
def normal(y):
    mu, sigma = ub.latent("mu", dist.Normal(0, 1)), ub.latent("sigma", dist.HalfNormal(1))
    ub.observe("y", dist.Normal(mu, sigma), y)


def test_a_normal_mean_and_scale():
    model, n = normal(Y), len(Y)
    fit = ub.infer(model, "mle", seed=1)
    wald = stats.norm(Y.mean(), Y.std() / np.sqrt(n)).interval(0.9)
    assert ub.confidence_interval(model, fit, "mu", 0.9, "wald") == pytest.approx(wald)
    reach = Y.std() * np.sqrt(np.expm1(CUT / n))
    assert ub.confidence_interval(model, fit, "mu") - Y.mean() == pytest.approx([-reach, reach])
    ratio = (Y.std() / ub.confidence_interval(model, fit, "sigma")) ** 2
    assert ratio[0] > 1 > ratio[1]
    assert n * (ratio - 1 - np.log(ratio)) == pytest.approx(CUT)


def test_an_estimate_on_a_boundary_has_a_profile_interval_only():
    @ub.model
    def chances():
        ub.observe("y", dist.Binomial(10, ub.latent("p", dist.Beta(1, 1), shape=2)), [0, 10])

    fit = infer_quietly(model := chances(), "mle", seed=1)
    least = np.exp(-CUT / 20)
    expected = np.array([[0, 1 - least], [least, 1]])
    assert ub.confidence_interval(model, fit, "p") == pytest.approx(expected)
    assert np.isnan(ub.confidence_interval(model, fit, "p", kind="wald")).all()


def test_a_flat_direction_sets_no_limit():
    @ub.model
    def a_sum():
        ub.observe(
            "y", dist.Normal(ub.latent("a", dist.Flat()) + ub.latent("b", dist.Flat()), 1), 1
        )

    fit = infer_quietly(model := a_sum(), "mle", seed=1)
    assert ub.confidence_interval(model, fit, "a").tolist() == [-np.inf, np.inf]


def test_the_variance_of_random_effects():
    @ub.model
    def groups():
        a = ub.latent("a", dist.Normal(0, ub.latent("tau", dist.HalfNormal(1))), shape=len(Y))
        ub.observe("y", dist.Normal(a, 2.5), Y)

    fit = ub.infer(model := groups(), "mle", seed=1)
    low, high = ub.confidence_interval(model, fit, "tau")
    ratio = (Y**2).mean() / (high**2 + 2.5**2)
    assert (low, len(Y) * (ratio - 1 - np.log(ratio))) == pytest.approx((0, CUT))
    with pytest.raises(ub.ModelError, match="random effect"):
        ub.confidence_interval(model, fit, "a")


def test_other_fits_are_refused():
    with pytest.raises(ub.ModelError, match=r"ub\.interval"):
        ub.confidence_interval(normal(Y), ub.infer(normal(Y), "map", seed=1), "mu")
    with pytest.raises(ub.ModelError, match="other values"):
        ub.confidence_interval(normal(Y + 1), ub.infer(normal(Y), "mle", seed=1), "mu")


def test_a_deterministic_has_a_wald_interval_where_it_has_an_error():
    @ub.model
    def located(y):
        mu = ub.latent("mu", dist.Normal(0, 1))
        ub.deterministic("twice", 2 * mu)
        ub.observe("y", dist.Unnormalized(lambda x: -((x - mu) ** 2) / 2), y)

    model = located(np.tile(Y, 4))
    fit = infer_quietly(model, ub.ScoreMatching())
    low, high = ub.confidence_interval(model, fit, "twice", kind="wald")
    assert (low + high) / 2 == pytest.approx(2 * Y.mean())
    assert [low, high] == pytest.approx(2 * ub.confidence_interval(model, fit, "mu", kind="wald"))
    with pytest.raises(ub.ModelError, match="no standard error of 'thrice'"):
        ub.confidence_interval(model, fit, "thrice", kind="wald")


def test_a_deterministic_has_the_error_and_the_profile_of_a_latent_in_its_place():
    @ub.model
    def named(y):
        mu, sigma = ub.latent("a", dist.Normal(0, 1)), ub.latent("b", dist.HalfNormal(1))
        ub.deterministic("mu", centre := mu + 3 * sigma)
        ub.deterministic("variance", sigma**2)
        ub.deterministic("is_positive", centre > 0)
        ub.observe("y", dist.Normal(centre, sigma), y)

    fit, plain = ub.infer(model := named(Y), "mle", seed=1), ub.infer(normal(Y), "mle", seed=1)
    errors = fit.standard_errors
    assert errors["mu"].item() == pytest.approx(Y.std() / np.sqrt(5))
    assert errors["variance"].item() == pytest.approx(Y.var() * np.sqrt(2 / 5))
    assert np.isnan(errors["is_positive"].item())
    for name, latent, power in (("mu", "mu", 1), ("variance", "sigma", 2)):
        expected = ub.confidence_interval(normal(Y), plain, latent) ** power
        assert ub.confidence_interval(model, fit, name) == pytest.approx(expected, rel=1e-4)


@pytest.mark.long
def test_the_elements_of_a_simplex_have_binomial_profiles():
    @ub.model
    def die():
        ub.observe("y", dist.Multinomial(20, ub.latent("p", dist.Dirichlet(np.ones(3)))), counts)

    counts = np.array([1, 6, 13])
    ends = ub.confidence_interval(model := die(), ub.infer(model, "mle", seed=1), "p").T
    falls = stats.binom.logpmf(counts, 20, counts / 20) - stats.binom.logpmf(counts, 20, ends)
    assert falls == pytest.approx(CUT / 2, abs=1e-3)
    assert (ends[0] < ends[1]).all()


def test_the_profile_of_a_deterministic_ends_with_its_range():
    @ub.model
    def groups():
        ub.deterministic("variance", (tau := ub.latent("tau", dist.HalfNormal(1))) ** 2)
        ub.observe("y", dist.Normal(ub.latent("a", dist.Normal(0, tau), shape=len(Y)), 2.5), Y)

    fit = ub.infer(model := groups(), "mle", seed=1)
    expected = ub.confidence_interval(model, fit, "tau") ** 2
    assert ub.confidence_interval(model, fit, "variance") == pytest.approx(expected, abs=1e-3)
