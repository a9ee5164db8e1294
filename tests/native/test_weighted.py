"""Importance sampling, rejection and SMC against exact posteriors and evidences."""

import math

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.models import counts
from support.numerics import MOST_STANDARD_ERRORS, assert_moments, build
from unibayes import dist

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")
STANDARD = dist.Normal(0, 1)
each_method = pytest.mark.parametrize("method", ["importance", "rejection", "smc"])
each_with_proposal = pytest.mark.parametrize("method", ["importance", "rejection"])


def assert_evidence(fit, truth, most_error=0.1):
    attrs = fit.posterior.attrs
    assert (
        abs(attrs["log_evidence"] - truth) < 1e-6 + MOST_STANDARD_ERRORS * attrs["log_evidence_se"]
    )
    assert attrs["log_evidence_se"] < most_error


@ub.model
def location(prior, y, noise=1.0):
    ub.observe("y", dist.Normal(ub.latent("x", prior), noise), y)


@ub.model
def with_prior_factor():
    x = ub.latent("x", STANDARD)
    ub.factor("tilt", x)
    ub.observe("y", dist.Normal(x, 1), 2.0)


@ub.model
def shares():
    ub.observe("y", dist.Categorical(ub.latent("x", dist.Dirichlet([1, 1, 1]))), [0, 2, 2, np.nan])


@ub.model
def ordered(centres):
    ub.latent("x", dist.Normal(centres, 1), shape=2, ordered=True)


@ub.model
def two_modes():
    ub.observe("y", dist.Normal(np.abs(ub.latent("x", dist.Normal(1, 4))), 0.2), 5.0)


CUT = stats.truncnorm(-3, -1, loc=3)
SHARES = stats.dirichlet([2, 1, 3])
MODES = stats.norm(1, math.hypot(4, 0.2)).pdf([-5, 5])
FAR = stats.norm(0, 1.25**0.5).logpdf(30)
# The model, the mean and sd of x, and the log evidence.
EXACT = {
    "bounded": (location(dist.Uniform(0, 2), 3.0), 1.489950, CUT.std(), -2.542714),
    "in the prior's tail": (location(STANDARD, 6.0, 0.5), 4.8, 0.2**0.5, -15.430510),
    "improper prior": (location(dist.Flat(), 1e6, 1e-3), 1e6, 1e-3, 0.0),
    "prior factor": (with_prior_factor(), 1.5, 0.5**0.5, 0.5 + stats.norm(1, 2**0.5).logpdf(2)),
    "simplex": (shares(), SHARES.mean(), SHARES.var() ** 0.5, math.log(1 / 30)),
    "ordered": (ordered(0), np.array([-1, 1]) / math.pi**0.5, (1 - 1 / math.pi) ** 0.5, 0.0),
}


@each_method
def test_an_exact_posterior(method):
    fit = ub.infer(counts(), method, seed=1)
    assert_moments(fit.posterior["lam"], 5 / 4, np.sqrt(5) / 4)
    assert_evidence(fit, math.log(4 * 24 / 2 / 4**5))


@each_method
@pytest.mark.parametrize("case", EXACT)
def test_closed_forms(case, method):
    model, mean, sd, log_evidence = EXACT[case]
    fit = ub.infer(model, method, seed=1)
    assert_moments(fit.posterior["x"], mean, sd)
    assert_evidence(fit, log_evidence)


@each_method
def test_a_posterior_far_from_the_prior(method):
    fit = ub.infer(location(STANDARD, 30.0, 0.5), method, seed=1, draws=500)
    assert_moments(fit.posterior["x"], 24, 0.2**0.5)
    assert_evidence(fit, FAR, 0.3)


@each_method
def test_an_ordering_that_cuts_the_prior(method):
    fit = ub.infer(ordered(np.array([1.0, 0.0])), method, seed=1)
    assert_evidence(fit, stats.norm.logsf(0.5**0.5))


@each_method
def test_separated_modes_have_their_weights(method):
    fit = ub.infer(two_modes(), method, seed=1)
    assert_moments(fit.posterior["x"] > 0, MODES[1] / MODES.sum())
    assert_evidence(fit, math.log(MODES.sum()))


@each_method
def test_one_seed_gives_one_result(method):
    a, b, other = (
        ub.infer(EXACT["bounded"][0], method, seed=seed, cores=cores).posterior["x"]
        for seed, cores in [(1, 1), (1, 2), (2, 1)]
    )
    np.testing.assert_array_equal(a, b)
    assert (a != other).any()


@each_method
def test_too_many_unknowns_are_refused(method):
    with pytest.raises(ub.UnsupportedError, match="limit is 300"):
        ub.infer(build(lambda: ub.latent("x", STANDARD, shape=301)), method)


# The user's proposal


@each_with_proposal
def test_a_proposal_may_spill_over_the_support(method):
    model, mean, sd, log_evidence = EXACT["bounded"]
    fit = ub.infer(model, method, proposal=dist.Normal(1, 1), seed=1)
    assert_moments(fit.posterior["x"], mean, sd)
    assert_evidence(fit, log_evidence)


@ub.model
def switch():
    z = ub.latent("z", dist.Bernoulli(0.3))
    x = ub.latent("x", dist.Normal(ub.data("centres", [-1.0, 2.0])[z], 1))
    ub.observe("y", dist.Normal(x, 1), 1.0)


@each_with_proposal
def test_a_discrete_latent_with_a_proposal(method):
    parts = np.array([0.7, 0.3]) * stats.norm([-1, 2], 2**0.5).pdf(1)
    proposal = {"z": dist.Poisson(1), "x": dist.StudentT(4, 1, 1)}
    fit = ub.infer(switch(), method, proposal=proposal, seed=1)
    assert fit.posterior["z"].dtype == np.int64
    assert_moments(fit.posterior["z"], parts[1] / parts.sum())
    assert_evidence(fit, math.log(parts.sum()))


@each_method
def test_a_discrete_latent_without_one_is_refused(method):
    with pytest.raises(ub.UnsupportedError, match=r"'z' is discrete.*marginalize"):
        ub.infer(switch(), method)


@each_with_proposal
def test_a_proposal_that_misses_a_mode_is_refused(method):
    with pytest.raises(ub.InferenceError, match=r"for 'x' misses about 3\d% .* value -[45]"):
        ub.infer(two_modes(), method, proposal=dist.Normal(5, 0.4), seed=1)


@each_with_proposal
def test_so_is_one_that_misses_a_discrete_value(method):
    proposal = {"z": dist.Bernoulli(1e-9), "x": dist.StudentT(4, 1, 1)}
    with pytest.raises(ub.InferenceError, match="misses about"):
        ub.infer(switch(), method, proposal=proposal, seed=1)


def test_a_wide_proposal_does_not_widen_the_draws():
    fit = ub.infer(location(STANDARD, 1.0, 0.02), "importance", proposal=dist.Normal(0, 8), seed=1)
    assert_moments(fit.posterior["x"], 2500 / 2501, 2501**-0.5)


@each_method
def test_numpy_may_be_set_to_raise(method):
    model, options = location(STANDARD, 1.0, 0.1), {"seed": 1, "draws": 500}
    if method != "smc":
        options["proposal"] = dist.Normal(0, 2)
    with np.errstate(all="raise"):
        fit = ub.infer(model, method, **options)
    assert_moments(fit.posterior["x"], 100 / 101)


@each_with_proposal
def test_a_narrow_proposal_is_refused(method):
    with pytest.raises(ub.InferenceError, match=r"misses about|kept \d+ of"):
        ub.infer(location(STANDARD, 0.0), method, proposal=dist.Normal(0, 0.2), seed=1)


def test_one_so_wide_that_few_weights_count_fails_the_diagnosis():
    with pytest.warns(ub.DiagnosisWarning, match="x: the .*weights have an effective size"):
        ub.infer(location(STANDARD, 0.0), "importance", proposal=dist.Normal(0, 900), seed=1)


@each_with_proposal
@pytest.mark.parametrize(
    ("proposal", "message"),
    [
        ({"lamb": STANDARD}, "Did you mean"),
        ({}, "nothing for 'lam'"),
        (dist.Uniform(0, 5), "must reach"),
        (dist.Poisson(1), "must reach"),
        (dist.Flat(), "normalised"),
        (dist.Normal([0, 0], 1), "shape"),
        (3, "must map"),
    ],
)
def test_bad_proposals_are_refused(method, proposal, message):
    with pytest.raises(ub.ModelError, match=message):
        ub.infer(counts(), method, proposal=proposal)


# Rejection


@ub.model
def coin():
    ub.observe("y", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), 7)


def test_the_acceptance_rate_is_the_evidence_over_the_bound():
    bound = stats.binom(20, 0.35).logpmf(7)
    fit = ub.infer(coin(), ub.Rejection(proposal=dist.Uniform(0, 1), log_bound=bound), seed=1)
    assert fit.posterior.attrs["acceptance_rate"] == pytest.approx(1 / 21 / np.exp(bound), rel=0.06)
    assert stats.kstest(fit.posterior["p"].values[0], stats.beta(8, 14).cdf).pvalue > 1e-3
    assert_evidence(fit, -3.044522)


def test_a_bound_that_is_slightly_broken_gives_no_draws():
    bound = stats.binom(20, 0.35).logpmf(7) - 0.001
    with pytest.raises(ub.InferenceError, match=r"`log_bound` is .* at p = 0\.3"):
        ub.infer(coin(), "rejection", proposal=dist.Uniform(0, 1), log_bound=bound, seed=1)


def test_nor_does_one_that_is_broken_where_nothing_is_proposed():
    with pytest.raises(ub.InferenceError, match=r"`log_bound` is .* at x = -5"):
        ub.infer(two_modes(), "rejection", proposal=dist.Normal(5, 0.4), log_bound=0, seed=1)


def test_a_low_rate_and_few_draws_are_no_fault():
    model = location(dist.Normal(0, 100), 3.0)
    fit = ub.infer(model, "rejection", proposal=dist.Normal(0, 100), draws=50, seed=1)
    assert fit.posterior.attrs["acceptance_rate"] == pytest.approx(0.01, rel=0.15)
    assert_moments(fit.posterior["x"], 3)


def test_hopeless_rejection_gives_up():
    with pytest.raises(ub.InferenceError, match=r"of 50,000 proposals.*NUTS or SMC"):
        ub.infer(EXACT["in the prior's tail"][0], "rejection", proposal=STANDARD, seed=1)


def test_a_bound_needs_its_proposal():
    with pytest.raises(ub.ModelError, match="needs the `proposal`"):
        ub.Rejection(log_bound=0)
