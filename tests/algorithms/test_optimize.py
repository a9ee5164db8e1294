"""MAP, MLE and Laplace against closed forms, on every back end."""

import math
import warnings

import arviz as az
import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support.shared import reference_table
from unibayes import dist

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")

Y = np.array([1.0, 2.0, 6.0, 3.5])


@ub.model
def rate():
    ub.observe("y", dist.Poisson(ub.latent("rate", dist.Gamma(1, rate=1))), [1, 2])


@ub.model
def normal(y=Y):
    mu, sigma = ub.latent("mu", dist.Normal(0, 1)), ub.latent("sigma", dist.HalfNormal(1))
    ub.observe("y", dist.Normal(mu, sigma), y)


@ub.model
def regression(x, y):
    beta = ub.latent("beta", dist.Normal(0, 10), shape=x.shape[1])
    ub.observe("y", dist.Normal(x @ beta, ub.latent("sigma", dist.HalfNormal(1))), y)


def point(fit, name):
    assert fit.posterior[name].shape[:2] == (1, 1)
    return fit.posterior[name].values[0, 0]


def test_map_has_no_jacobian_and_laplace_has_one(quick_backend):
    model = rate()
    assert point(ub.infer(model, "map", backend=quick_backend, seed=1), "rate") == pytest.approx(1)
    fit = ub.infer(model, "laplace", backend=quick_backend, seed=1)
    assert np.exp(fit.approximation["mean"].item()) == pytest.approx(4 / 3)
    assert fit.approximation["covariance"].item() == pytest.approx(0.25)
    assert fit.posterior.attrs["log_evidence"] == pytest.approx(-3.316628, abs=1e-6)
    draws = np.log(fit.posterior["rate"].values[0])
    assert stats.kstest(draws, stats.norm(math.log(4 / 3), 0.5).cdf).pvalue > 1e-3


def test_mle_ignores_priors_and_has_standard_errors(quick_backend):
    fit = ub.infer(normal(), ub.MLE(restarts=1), backend=quick_backend, seed=1)
    assert ub.diagnose(fit).ok
    assert (point(fit, "mu"), point(fit, "sigma")) == pytest.approx((Y.mean(), Y.std()))
    assert fit.standard_errors["mu"].item() == pytest.approx(Y.std() / math.sqrt(4))
    assert fit.standard_errors["sigma"].item() == pytest.approx(Y.std() / math.sqrt(8))
    best = stats.norm(Y.mean(), Y.std()).logpdf(Y).sum()
    assert fit.posterior.attrs["objective"] == pytest.approx(best)
    assert fit.optimization["objective"].values[-1] == pytest.approx(best)


def test_mle_keeps_a_simplex_and_drops_a_prior_factor(quick_backend):
    @ub.model
    def shares(counts):
        p = ub.latent("p", dist.Dirichlet([9.0, 1.0, 1.0]))
        ub.factor("pull", 5 * p[0])
        ub.observe("y", dist.Multinomial(20, p), counts)

    fit = ub.infer(shares([3, 7, 10]), "mle", restarts=0, backend=quick_backend, seed=1)
    p = np.array([3, 7, 10]) / 20
    assert point(fit, "p") == pytest.approx(p)
    assert fit.standard_errors["p"].values == pytest.approx(np.sqrt(p * (1 - p) / 20))


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (0, 1e9), (0, 1e-9), (2000, 1)])
def test_units_and_collinearity_are_no_fault(offset, unit):
    rng = np.random.default_rng(1)
    t = np.linspace(-10, 10, 40)
    x, y = np.vander(t + offset, 3), unit * (0.1 * t**2 + t + rng.normal(size=40))
    fit = ub.infer(regression(x, y), "mle", seed=1)
    assert ub.diagnose(fit).ok
    beta = np.linalg.lstsq(x / x.max(0), y)[0] / x.max(0)
    sigma = (y - x @ beta).std()
    errors = sigma * np.linalg.norm(np.linalg.pinv(x / x.max(0)), axis=1) / x.max(0)
    assert (point(fit, "beta") - beta) / errors == pytest.approx(0, abs=1e-3)
    assert fit.standard_errors["beta"].values / errors == pytest.approx(1, rel=1e-3)


def test_a_censored_weibull_matches_survreg():
    table = reference_table("lung")

    @ub.model
    def survival(time, died):
        scale = ub.math.exp(ub.latent("b0", dist.Flat()))
        life = dist.Weibull(ub.latent("shape", dist.Flat(lower=0)), scale=scale)
        ub.observe("time", life, time[died])
        ub.factor("alive", life.log_sf(time[~died]), likelihood=True)

    fit = ub.infer(survival(table.time.to_numpy(), table.event.to_numpy() == 1), "mle", seed=1)
    assert fit.posterior.attrs["objective"] == pytest.approx(-1153.851188, abs=1e-5)
    assert (point(fit, "b0"), point(fit, "shape")) == pytest.approx((6.034904, 1 / 0.7593936))


@ub.model
def two_modes():
    parts = [dist.Normal(-0.6, 0.1), dist.Normal(0.9, 0.1)]
    ub.latent("x", dist.Mixture([0.4, 0.6], parts))


def test_restarts_find_the_higher_mode_and_init_chooses_one():
    fit = ub.infer(two_modes(), "map", seed=1)
    assert point(fit, "x") == pytest.approx(0.9)
    assert 0 < fit.posterior.attrs["times_found"] < fit.optimization["final_objective"].size
    assert point(ub.infer(two_modes(), "map", init={"x": -0.55}), "x") == pytest.approx(-0.6)


def test_map_of_many_unknowns_does_without_the_hessian():
    y = np.random.default_rng(1).poisson(5, 1500)

    @ub.model
    def rates():
        ub.observe("y", dist.Poisson(ub.latent("r", dist.Gamma(2, rate=1), shape=1500)), y)

    fit = ub.infer(rates(), "map", restarts=0, seed=1)
    assert ub.diagnose(fit).ok
    assert point(fit, "r") == pytest.approx((y + 1) / 2, rel=1e-3)


def test_laplace_is_exact_for_a_normal_posterior():
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(30, 5)) + 1, rng.normal(size=30)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit = ub.infer(ub.fix(regression(x, y), sigma=1.0), "laplace", seed=1)
    exact = stats.multivariate_normal(cov=100 * x @ x.T + np.eye(30)).logpdf(y)
    assert fit.posterior.attrs["log_evidence"] == pytest.approx(exact)
    covariance = np.linalg.inv(x.T @ x + np.eye(5) / 100)
    assert fit.approximation["covariance"].values == pytest.approx(covariance)


def test_laplace_says_when_it_is_poor():
    @ub.model
    def skewed():
        ub.latent("fine", dist.Normal(0, 1))
        ub.latent("x", dist.Gamma(0.2, rate=1), shape=3)

    with pytest.warns(ub.DiagnosisWarning, match="x: the normal approximation is poor"):
        fit = ub.infer(skewed(), "laplace", seed=1)
    stirling = 0.2 * math.log(0.2) - 0.2 + math.log(2 * math.pi / 0.2) / 2
    assert fit.posterior.attrs["log_evidence"] == pytest.approx(
        3 * (stirling - special.gammaln(0.2))
    )
    with pytest.warns(ub.DiagnosisWarning, match="several modes"):
        ub.infer(two_modes(), "laplace", seed=1)


@pytest.mark.parametrize("method", ["map", "mle", "laplace"])
def test_a_fit_repeats_and_survives_saving(method, tmp_path):
    fit, again = (ub.infer(normal(), method, seed=3) for _ in range(2))
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded = az.from_netcdf(tmp_path / "fit.nc")
    assert np.array_equal(loaded.posterior["mu"], again.posterior["mu"])
    assert np.array_equal(loaded.optimization["objective"], again.optimization["objective"])
    assert loaded.posterior.attrs["converged"]


def test_bad_options_are_refused():
    with pytest.raises(ub.ModelError, match="restarts"):
        ub.MAP(restarts=-1)
    with pytest.raises(ub.ModelError, match="names of latents"):
        ub.MLE(random=3)
    with pytest.raises(ub.ModelError, match="Did you mean 'sigma'"):
        ub.infer(normal(), "mle", random="sigm")


def test_a_mode_that_only_one_ascent_found_is_doubted():
    @ub.model
    def ripples():
        x = ub.latent("x", dist.Normal(0, 1), shape=30)
        ub.factor("ripples", 5 * ub.math.cos(8 * x - 4))

    with pytest.warns(ub.DiagnosisWarning, match="only one of 2 optimisations.*Raise `restarts`"):
        ub.infer(ripples(), "map", restarts=1, seed=1)


@pytest.mark.parametrize("method", ["mle", "laplace"])
def test_too_many_unknowns_for_a_hessian_are_refused(method):
    @ub.model
    def means():
        ub.observe(
            "y", dist.Normal(ub.latent("x", dist.Cauchy(0, 1), shape=3001), 1), np.ones(3001)
        )

    with pytest.raises(ub.UnsupportedError, match=r"3,001 unknowns.*limited to 3,000"):
        ub.infer(means(), method)
