"""What is particular to sequential Monte Carlo."""

import math
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.numerics import MOST_STANDARD_ERRORS, assert_moments, build
from unibayes import dist
from unibayes.algorithms.weighting.smc_runs import pool

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")


def assert_evidence(fit, truth, most_error):
    attrs = fit.posterior.attrs
    assert abs(attrs["log_evidence"] - truth) < MOST_STANDARD_ERRORS * attrs["log_evidence_se"]
    assert attrs["log_evidence_se"] < most_error


@ub.model
def location(prior):
    ub.observe("y", dist.Normal(ub.latent("x", prior), 0.5), 6.0)


def test_runs_are_pooled_on_the_natural_scale():
    assert pool(np.array([-10.0, -12.0, -14.0]))[0] == pytest.approx(-10.955681)


def test_two_errors_of_four_runs_cover_95_percent():
    runs = np.random.default_rng(1).normal(-(0.1**2) / 2, 0.1, (2000, 4))
    estimates, errors = np.transpose([pool(four) for four in runs])
    assert (np.abs(estimates) < 2 * errors).mean() == pytest.approx(0.955, abs=0.02)


def test_a_regression_with_ten_unknowns():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(100, 9)) + rng.normal(size=(100, 1))
    y = rng.normal(x @ rng.normal(size=9))

    def model():
        sd = ub.latent("precision", dist.Gamma(2, rate=2)) ** -0.5
        ub.observe("y", dist.Normal(x @ ub.latent("b", dist.Normal(0, 10 * sd), shape=9), sd), y)

    fit = ub.infer(build(model), "smc", seed=1)
    truth = stats.multivariate_t(shape=np.eye(100) + 100 * x @ x.T, df=4).logpdf(y)
    assert_evidence(fit, truth, 0.2)
    assert_moments(fit.posterior["b"], np.linalg.solve(x.T @ x + np.eye(9) / 100, x.T @ y))


def test_modes_of_unlike_widths_in_five_dimensions():
    weights, centres, widths = np.array([0.2, 0.8]), np.array([-2.0, 2.0]), np.array([0.2, 0.4])

    def model():
        x = ub.latent("x", dist.Normal(0, 3), shape=5)
        bumps = dist.Normal(centres, widths).log_prob(x[:, None]).sum(0)
        ub.factor("y", ub.math.logsumexp(np.log(weights) + bumps), likelihood=True)

    parts = weights * stats.norm(0, np.hypot(3, widths)).pdf(centres) ** 5
    fit = ub.infer(build(model), "smc", seed=1)
    assert_moments(fit.posterior["x"][..., 0] > 0, parts[1] / parts.sum())
    assert_evidence(fit, math.log(parts.sum()), 0.2)


class Elsewhere(ThreadPoolExecutor):
    """Sends each task through cloudpickle, as Dask does."""

    def submit(self, *task):
        return super().submit(*cloudpickle.loads(cloudpickle.dumps(task)))


@pytest.mark.parametrize("prior", [dist.Normal(0, 3), dist.Flat()], ids=["proper", "improper"])
def test_runs_can_be_sent_elsewhere(prior):
    with Elsewhere(1) as executor:
        here, there = (
            ub.infer(location(prior), "smc", seed=1, draws=200, executor=where).posterior["x"]
            for where in (None, executor)
        )
    np.testing.assert_array_equal(here, there)


def test_one_run_has_no_error_and_says_so():
    with pytest.warns(ub.DiagnosisWarning, match="one run"):
        fit = ub.infer(location(dist.Normal(0, 3)), "smc", chains=1, seed=1)
    assert math.isnan(fit.posterior.attrs["log_evidence_se"])


def test_a_likelihood_that_is_zero_on_most_of_the_prior():
    def model(y):
        ub.observe("y", dist.Uniform(0, ub.latent("top", dist.Pareto(1, scale=1))), y)

    assert_evidence(ub.infer(build(model, 5.0), "smc", seed=1), -math.log(2 * 5**2), 0.2)
    with pytest.raises(ub.InferenceError, match="likelihood is zero at all"):
        ub.infer(build(model, 1e9), "smc", seed=1)


def test_a_prior_whose_draws_round_to_zero_is_not_the_start():
    def model():
        ub.observe("y", dist.Poisson(ub.latent("x", dist.Gamma(0.001, rate=0.001))), [3, 5, 4])

    fit = ub.infer(build(model), "smc", seed=1)
    assert "too vague" in fit.posterior.attrs["notes"]
    assert_moments(fit.posterior["x"], 12.001 / 3.001, 12.001**0.5 / 3.001)
    total = stats.nbinom(0.001, 0.001 / 3.001).logpmf(12)
    assert_evidence(fit, total + stats.multinomial(12, [1 / 3] * 3).logpmf([3, 5, 4]), 0.05)


def test_pymc_tempers_a_prior_factor_too():
    pytest.importorskip("pymc")

    def model():
        x = ub.latent("x", dist.Normal(0, 1), init=0.0)
        ub.factor("tilt", x)
        ub.observe("y", dist.Normal(x, 0.5), 3.0)

    fit = ub.infer(build(model), "smc", backend="pymc", seed=1, chains=3)
    assert_moments(fit.posterior["x"], 2.6, 0.2**0.5)
    assert_evidence(fit, 0.5 + stats.norm(1, 1.25**0.5).logpdf(3), 0.2)
    with pytest.raises(ub.UnsupportedError, match=r"improper.*native"):
        ub.infer(location(dist.Flat()), "smc", backend="pymc")
