from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pytest
from scipy import optimize, special, stats

import unibayes as ub
from support.models import counts, schools, standard
from support.numerics import MOST_STANDARD_ERRORS, assert_moments, build
from support.shared import suite_case, suite_module
from unibayes import dist

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")

YEARS = np.arange(1990.0, 2020)


@ub.model
def correlated(rho=0.9):
    ub.latent("x", dist.MvNormal([0, 0], [[1, rho], [rho, 1]]))


@ub.model
def squared(init=None):
    ub.observe("y", dist.Normal(ub.latent("x", dist.Normal(0, 3), init=init) ** 2, 0.3), 4.0)


def advi(model, seed=1, **options):
    return ub.infer(model, "advi", seed=seed, log_likelihood=False, **options)


def causes(fit):
    return " ".join(f"{p.variable}: {p.cause}" for p in ub.diagnose(fit).problems)


def test_mean_field_is_too_narrow_and_full_rank_closes_the_gap(quick_backend):
    model = correlated()
    fit = advi(model, backend=quick_backend, restarts=0)
    assert fit.approximation["sd"].values == pytest.approx(0.435890, abs=1e-6)
    assert fit.posterior.attrs["elbo"] == pytest.approx(-0.830366, abs=1e-6)
    assert "x: the approximation is poor" in causes(fit)

    fit = advi(model, backend=quick_backend, restarts=0, full_rank=True)
    assert fit.approximation["covariance"].values.ravel() == pytest.approx([1, 0.9, 0.9, 1])
    assert fit.posterior.attrs["elbo"] == pytest.approx(0, abs=1e-9)
    assert_moments(fit.posterior["x"].values.prod(-1), 0.9)
    assert ub.diagnose(fit).ok


def test_it_does_not_stop_short_of_a_posterior_far_from_the_prior(quick_backend):
    def far():
        ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, 1)), 0.5), 30.0)

    fit = advi(build(far), backend=quick_backend)
    assert fit.approximation["mean"].item() == pytest.approx(24, abs=1e-6)
    assert fit.approximation["sd"].item() == pytest.approx(0.447214, abs=1e-6)
    assert_moments(fit.posterior["mu"], 24, 0.447214)
    assert fit.posterior.attrs["converged"]
    assert ub.diagnose(fit).ok


def test_a_skewed_posterior_gets_its_best_normal_with_the_jacobian(quick_backend):
    """For Gamma(a, b), the best normal of the log has variance 1 / a and keeps the mean."""
    model, (a, b) = counts(), (5, 4)
    fit = advi(model, backend=quick_backend, restarts=0)
    mean, sd, attrs = np.log(a / b) - 1 / (2 * a), a**-0.5, fit.posterior.attrs
    assert fit.approximation["mean"].item() == pytest.approx(mean, abs=0.03 * sd)
    assert fit.approximation["sd"].item() == pytest.approx(sd, rel=0.03)
    kl = special.gammaln(a) - a * np.log(b) - a * mean + a - stats.norm(0, sd).entropy()
    best = ub.conjugate(model).log_evidence - kl
    assert abs(attrs["elbo"] - best) < MOST_STANDARD_ERRORS * attrs["elbo_se"]
    point = {"lam": fit.posterior["lam"].values[0, 0]}
    assert fit.sample_stats["lp"].values[0, 0] == pytest.approx(ub.log_density(model, point))


def test_the_error_of_the_elbo_is_calibrated():
    model, (nodes, weights) = counts(), special.roots_hermitenorm(40)
    log_evidence, scores = ub.conjugate(model).log_evidence, []
    for seed in range(40):
        fit = advi(model, seed, restarts=0, draws=1)
        q = stats.norm(fit.approximation["mean"].item(), fit.approximation["sd"].item())
        x = q.mean() + q.std() * nodes
        energy = np.average(stats.gamma(5, scale=1 / 4).logpdf(np.exp(x)) + x, weights=weights)
        attrs = fit.posterior.attrs
        scores.append((attrs["elbo"] - log_evidence - energy - q.entropy()) / attrs["elbo_se"])
    assert 1e-4 < stats.chi2(40).cdf(np.square(scores).sum()) < 1 - 1e-4


def test_a_logistic_regression_agrees_with_quadrature():
    x = np.column_stack([np.ones(20), np.linspace(-1, 3, 20)])
    signs = np.where(np.random.default_rng(0).logistic(x @ [-1, 1]) > 0, 1, -1)
    nodes, weights = special.roots_hermitenorm(40)

    def cost(v):
        mean, root = v[:2], np.array([[v[2], 0], [v[3], v[4]]])
        eta = (x @ mean)[:, None] + np.linalg.norm(x @ root, axis=1)[:, None] * nodes
        likelihood = np.average(special.log_expit(signs[:, None] * eta), 1, weights).sum()
        return (v @ v / 4 - 2 - np.log((v[2] * v[4] / 4) ** 2)) / 2 - likelihood

    def logistic():
        b = ub.latent("b", dist.Normal(0, 2), shape=2)
        ub.observe("y", dist.Bernoulli(logits=x @ b), signs > 0)

    best, fit = optimize.minimize(cost, [0, 0, 1, 0, 1]), advi(build(logistic), full_rank=True)
    root = np.linalg.cholesky(fit.approximation["covariance"].values)
    assert cost(np.r_[fit.approximation["mean"].values, root[np.tril_indices(2)]]) < best.fun + 3e-3
    attrs = fit.posterior.attrs
    assert abs(attrs["elbo"] + best.fun) < MOST_STANDARD_ERRORS * attrs["elbo_se"] + 1e-3


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_scales_and_correlations_do_not_matter(unit):
    x = np.column_stack([np.ones(30), YEARS, np.sin(YEARS) * 1e-5])
    y, widths = unit * (3 * YEARS + np.cos(YEARS)), unit * np.array([1e4, 10, 1e6])

    def trend():
        ub.observe("y", dist.Normal(x @ ub.latent("b", dist.Normal(0, widths)), unit), y)

    precision = x.T @ x / unit**2 + np.diag(widths**-2)
    mean, sd = (
        np.linalg.solve(precision, x.T @ y / unit**2),
        np.diag(np.linalg.inv(precision)) ** 0.5,
    )
    for full_rank, expected in ((False, np.diag(precision) ** -0.5), (True, sd)):
        q = advi(build(trend), full_rank=full_rank).approximation
        assert np.abs((q["mean"].values - mean) / sd).max() < 0.01
        assert q["sd"].values / expected == pytest.approx(1, rel=1e-3)


def test_more_coordinates_than_curvature_is_measured_for():
    scales = np.logspace(-2, 2, 600)
    model = build(lambda: ub.latent("x", dist.Normal(5 * scales, scales)))
    fit = advi(model, restarts=0, draws=10)
    assert fit.approximation["mean"].values / scales == pytest.approx(5, abs=0.03)
    assert fit.approximation["sd"].values / scales == pytest.approx(1, abs=0.03)
    assert ub.diagnose(fit).ok
    with pytest.raises(ub.UnsupportedError, match="at most 500 coordinates"):
        advi(model, full_rank=True)


@pytest.mark.parametrize("name", ["diamonds", "mixture"])
def test_full_rank_matches_reference_posteriors(name):
    model, reference = suite_case(name)
    fit = advi(model, full_rank=True, draws=4000)
    assert suite_module("cases").worst_error(fit.posterior, reference) < 0.12
    assert ub.diagnose(fit).ok


def test_a_narrow_q_is_reported_though_its_weights_are_usable():
    fits = [advi(correlated(0.75), seed, restarts=0) for seed in range(8)]
    assert not any(ub.diagnose(fit).ok for fit in fits)
    assert any("x: the approximation is too narrow: its sd" in causes(fit) for fit in fits)
    assert ub.diagnose(advi(correlated(0.3))).ok


def test_a_funnel_is_reported():
    assert "too narrow" in causes(advi(schools(noncentered=False), full_rank=True))


@pytest.mark.parametrize("seed", range(4))
def test_a_second_mode_is_reported(seed):
    assert "x: the posterior has several modes" in causes(advi(squared(), seed))


def test_an_init_chooses_the_mode():
    for start in (-1.5, 1.5):
        for fit in (advi(squared(), init={"x": start}), advi(squared(start))):
            assert fit.approximation["mean"].item() == pytest.approx(2 * np.sign(start), abs=0.02)


def test_restarts_leave_a_minor_mode():
    def lopsided():
        ub.latent("x", dist.Mixture([1e-4, 1 - 1e-4], dist.Normal([0, 1], 0.05)), init=0.0)

    means = [advi(build(lopsided), restarts=n).approximation["mean"].item() for n in (0, 8)]
    assert means == pytest.approx([0, 1], abs=1e-3)


def test_a_ascent_with_no_end_is_not_converged():
    def separated():
        slope = ub.latent("b", dist.Flat())
        ub.observe("y", dist.Bernoulli(logits=slope * np.array([-1, 1])), [0, 1])

    fit = advi(build(separated), restarts=0)
    assert not fit.posterior.attrs["converged"]
    assert "b: ADVI has not converged" in causes(fit)


def test_a_wall_inside_the_support_is_reported():
    def bounded():
        ub.observe("y", dist.Uniform(0, ub.latent("top", dist.HalfNormal(10))), [1, 2, 3.0])

    assert "top: ADVI has not converged: q keeps reaching" in causes(advi(build(bounded)))


def test_one_far_draw_does_not_derail_a_stage():
    model = build(lambda: ub.latent("x", dist.Gamma(0.01, rate=0.01)))
    for seed in (2, 3):
        assert -2 < advi(model, seed, restarts=0).posterior.attrs["elbo"] < 0


@pytest.mark.parametrize("full_rank", [False, True])
def test_an_improper_posterior_is_an_error(full_rank):
    with pytest.raises(ub.InferenceError, match="proper"):
        advi(build(lambda: ub.latent("x", dist.Flat())), full_rank=full_rank, restarts=0)


def test_a_fit_is_reproducible_and_survives_a_file(tmp_path):
    model = schools()
    fit = advi(model, full_rank=True, draws=50, cores=1)
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded, again = az.from_netcdf(tmp_path / "fit.nc"), advi(model, full_rank=True, draws=50)
    assert loaded.posterior["theta"].shape == (1, 50, 8)
    assert np.array_equal(loaded.posterior["theta"], again.posterior["theta"])
    assert list(loaded.approximation["latent"].values[:3]) == ["mu", "tau", "theta"]
    assert loaded.optimization["draws"].values[-1] > loaded.optimization["draws"].values[0]
    assert ub.evidence(model, loaded, "elbo").log_evidence == fit.posterior.attrs["elbo"]


def test_refusals():
    with pytest.raises(ub.UnsupportedError, match="discrete"):
        advi(build(lambda: ub.latent("z", dist.Bernoulli(0.5))))
    with ThreadPoolExecutor(1) as pool, pytest.raises(ub.UnsupportedError, match="executor"):
        advi(standard(), executor=pool)
    for options in ({"full_rank": "yes"}, {"draws": 0}, {"restarts": -1}):
        with pytest.raises(ub.ModelError, match=next(iter(options))):
            ub.ADVI(**options)
