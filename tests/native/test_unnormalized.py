"""Score matching, NCE and contrastive divergence, against closed forms and exact likelihoods."""

import pickle
import runpy

import arviz as az
import numpy as np
import pytest
from scipy import optimize, special, stats

import unibayes as ub
from support.shared import ROOT
from support.unnormalized import (
    LOG_Z_OF_WELL,
    all_grids,
    assert_recovers,
    bonds,
    draw_grids,
    draw_well,
    estimate,
    gamma,
    ising,
    regression,
    well,
)
from unibayes import dist

METHODS = ["score_matching", "nce", "contrastive_divergence"]


@ub.model
def normal(x):
    mu = ub.latent("mu", dist.Normal(0, 10), shape=3)
    precision = ub.latent("precision", dist.Wishart(4, scale=np.eye(3)))
    density = dist.Unnormalized(lambda x: -0.5 * (x - mu) @ precision @ (x - mu), event_shape=3)
    ub.observe("x", density, x)


@ub.model
def of_two(x, family):
    a, b = ub.latent("a", dist.HalfNormal(10)), ub.latent("b", dist.HalfNormal(10))
    ub.deterministic("twice", 2 * a)
    ub.observe("x", family(a, b), x)


def far_normal_rows():
    cov = [[1, 0.5, 0], [0.5, 2, 0.3], [0, 0.3, 0.5]]
    return np.random.default_rng(1).multivariate_normal([1, -2, 30], cov, 300)


def test_score_matching_is_maximum_likelihood_for_a_normal():
    x = far_normal_rows()
    fit = ub.infer(normal(x), "score_matching", seed=1)
    mu, error = estimate(fit, "mu")
    np.testing.assert_allclose(mu, x.mean(0), atol=1e-6, rtol=0)
    precision = np.linalg.inv(np.cov(x.T, bias=True))
    np.testing.assert_allclose(estimate(fit, "precision")[0], precision, atol=1e-6, rtol=0)
    np.testing.assert_allclose(error, x.std(0) / np.sqrt(300 - 9), rtol=1e-4)


def test_nce_does_not_flatten_a_density_that_starts_far_from_the_data():
    fit = ub.infer(normal(far_normal_rows()), "nce", restarts=0, seed=1)
    assert_recovers(fit, mu=[1, -2, 30])


def test_score_matching_solves_the_linear_equations_of_an_exponential_family():
    x = draw_well(500, np.random.default_rng(1))
    slopes, bends = np.stack([2 * x, -4 * x**3]), np.stack([2 + 0 * x, -12 * x**2])
    expected = np.linalg.solve(slopes @ slopes.T, -bends.sum(1))
    fit = ub.infer(well(x), ub.ScoreMatching(), seed=1)
    np.testing.assert_allclose([estimate(fit, name)[0] for name in "ab"], expected, rtol=1e-8)
    assert "the prior is ignored" in fit.posterior.attrs["notes"]


@pytest.mark.parametrize(
    ("method", "shape", "rate"), [("score_matching", 3, 2), *((x, 0.6, 0.01) for x in METHODS)]
)
def test_a_gamma_is_recovered_on_the_half_line(method, shape, rate):
    x = np.random.default_rng(2).gamma(shape, 1 / rate, 1500)
    fit = ub.infer(gamma(x), method, seed=1)
    assert_recovers(fit, shape=shape, rate=rate)
    best = np.sqrt(shape / (shape * special.polygamma(1, shape) - 1) / len(x))  # Cramér-Rao.
    assert 0.85 < estimate(fit, "shape")[1] / best < 1.4


def test_an_ordinary_distribution_between_two_bounds_is_fitted():
    x = np.random.default_rng(3).beta(0.8, 4, 2000)
    fit = ub.infer(of_two(x, dist.Beta), "score_matching", seed=1)
    assert_recovers(fit, a=0.8, b=4)
    assert estimate(fit, "twice")[1] == pytest.approx(2 * estimate(fit, "a")[1])


@pytest.mark.parametrize("noise", [None, dist.Normal(0, 1.5), dist.Uniform(-3, 3)])
def test_nce_recovers_the_constant(noise):
    x = draw_well(5000, np.random.default_rng(4))
    fit = ub.infer(well(x), ub.NCE(noise=noise, restarts=0), seed=1)
    assert_recovers(fit, a=2, b=1)
    attrs = fit.posterior.attrs
    assert abs(attrs["log_partition"] - LOG_Z_OF_WELL) < 4 * attrs["log_partition_se"] < 0.15


def test_noise_outside_the_support_counts_as_noise():
    x = np.random.default_rng(5).gamma(3, 0.5, 2000)
    fit = ub.infer(gamma(x), "nce", noise=dist.Normal(0, 3), restarts=0, seed=1)
    attrs, exact = fit.posterior.attrs, special.gammaln(3) - 3 * np.log(2)
    assert_recovers(fit, shape=3, rate=2)
    assert abs(attrs["log_partition"] - exact) < 4 * attrs["log_partition_se"]


@pytest.mark.long
@pytest.mark.parametrize("method", METHODS[:2])
def test_errors_shrink_as_the_root_of_n_and_are_the_standard_errors(method):
    rng, repeats, sizes = np.random.default_rng(6), 25, (400, 3600)
    scores, errors = [], []
    for n in sizes:
        models = (well(draw_well(n, rng)) for _ in range(repeats))
        fits = (ub.infer(model, method, restarts=0, seed=rng) for model in models)
        found, error = np.array([estimate(fit, "a") for fit in fits]).T
        scores += list((found - 2) / error)
        errors.append([np.sqrt(np.mean((found - 2) ** 2)), error.mean()])
    actual, stated = np.divide(*errors)
    assert stated == pytest.approx(3, rel=0.1)
    assert 0.0005 < stats.f(repeats, repeats).cdf(actual**2 / 9) < 0.9995
    assert 0.0005 < stats.chi2(len(scores)).cdf(np.square(scores).sum()) < 0.9995


@pytest.mark.parametrize("persistent", [False, True])
def test_contrastive_divergence_nears_maximum_likelihood_on_a_grid(persistent):
    spins, every = draw_grids(2000, np.random.default_rng(7)), bonds(all_grids())
    best = optimize.brentq(lambda j: special.softmax(j * every) @ every - bonds(spins).mean(), 0, 1)
    information = 2000 * np.cov(every, aweights=special.softmax(best * every), bias=True)
    fit = ub.infer(ising(spins), ub.ContrastiveDivergence(persistent=persistent), seed=1)
    found, error = estimate(fit, "coupling")
    assert ub.diagnose(fit).ok
    assert abs(found - best) < (0.001 if persistent else 0.005)
    assert error == pytest.approx(information**-0.5, rel=0.15)


def test_one_grid_has_errors_only_from_persistent_chains():
    (grid,), every = draw_grids(1, np.random.default_rng(0)), bonds(all_grids())
    with pytest.warns(ub.DiagnosisWarning, match="persistent=True"):
        fit = ub.infer(ising(grid), "contrastive_divergence", seed=1)
    assert np.isnan(estimate(fit, "coupling")[1])
    fit = ub.infer(ising(grid), "contrastive_divergence", persistent=True, seed=1)
    found, error = estimate(fit, "coupling")
    weights = special.softmax(found * every)
    spread = np.sqrt(np.cov(every, aweights=weights, bias=True))
    assert abs(weights @ every - bonds(grid)) < 0.1 * spread
    assert error == pytest.approx(1 / spread, rel=0.1)


def test_only_persistent_chains_reach_maximum_likelihood_if_the_model_is_wrong():
    rng, every = np.random.default_rng(7), bonds(all_grids())
    spins = np.concatenate([draw_grids(500, rng, coupling) for coupling in (0, 1)])
    best = optimize.brentq(lambda j: special.softmax(j * every) @ every - bonds(spins).mean(), 0, 1)
    short = ub.infer(ising(spins), "contrastive_divergence", steps=1, seed=1)
    long = ub.infer(ising(spins), "contrastive_divergence", persistent=True, seed=1)
    assert abs(estimate(short, "coupling")[0] - best) > 3 * estimate(short, "coupling")[1]
    assert abs(estimate(long, "coupling")[0] - best) < 0.3 * estimate(long, "coupling")[1]


def test_steps_that_have_not_settled_are_reported():
    # No one coupling suits both halves, and chains that start from the aligned grids melt slowly.
    spins = np.concatenate([np.ones((4000, 4, 4)), draw_grids(1000, np.random.default_rng(7), 0)])
    request = ub.ContrastiveDivergence(persistent=True, steps=1, iterations=12, restarts=0)
    with pytest.warns(ub.DiagnosisWarning, match="had not settled"):
        ub.infer(ising(spins), request, seed=1)


@pytest.mark.parametrize("method", METHODS)
def test_rows_with_predictors_and_gaps_have_their_own_constants(method):
    rng = np.random.default_rng(8)
    design = np.c_[np.ones(300), rng.normal(size=300)]
    y = design @ [1, 2] + 0.5 * rng.normal(size=300)
    y[::10] = np.nan
    fit = ub.infer(pickle.loads(pickle.dumps(regression(design, y))), method, restarts=0, seed=1)
    assert_recovers(fit, beta=[1, 2], sigma=0.5)
    assert "log_partition" not in fit.posterior.attrs
    if method == "score_matching":
        seen = ~np.isnan(y)
        least_squares = np.linalg.lstsq(design[seen], y[seen], rcond=None)[0]
        np.testing.assert_allclose(estimate(fit, "beta")[0], least_squares, rtol=1e-7)


def test_score_matching_refuses_a_corner_and_takes_a_smooth_join():
    x = np.random.default_rng(9).laplace(1, 0.5, 600)
    laplace = of_two(x, lambda a, b: dist.Unnormalized(lambda x: -b * abs(x - a)))
    with pytest.raises(ub.UnsupportedError, match=r"corner.*ContrastiveDivergence"):
        ub.infer(laplace, "score_matching", restarts=0, seed=1)
    assert_recovers(ub.infer(laplace, "contrastive_divergence", restarts=0, seed=1), a=1, b=2)

    def halves(a, b):
        return dist.Unnormalized(lambda x: -ub.math.where(x > 0, a, b) * x**2 / 2)

    z = np.random.default_rng(9).normal(size=600)
    assert_recovers(ub.infer(of_two(z, halves), "score_matching", restarts=0, seed=1), a=1, b=1)


@pytest.mark.parametrize(
    "distance",
    [abs, lambda d: ub.math.sqrt(d * d), lambda d: (d**2) ** 0.5],
    ids=["abs", "sqrt", "power"],
)
@pytest.mark.parametrize("prior", [dist.Normal(0, 1), dist.HalfNormal(1)], ids=["real", "positive"])
def test_a_corner_is_refused_with_no_branch_or_once_the_ascent_has_flattened_it(distance, prior):
    @ub.model
    def peaked(x):
        a, b = ub.latent("a", prior), ub.latent("b", dist.HalfNormal(1))
        ub.observe("x", dist.Unnormalized(lambda x: -a * distance(x - 1) - b * (x - 1) ** 2), x)

    x = np.random.default_rng(13).laplace(1, 2, 600)
    with pytest.raises(ub.UnsupportedError, match="corner"):
        ub.infer(peaked(x), "score_matching", restarts=0, seed=1)


def test_a_smooth_root_is_no_corner():
    def hyperbolic(a, b):
        return dist.Unnormalized(lambda x: -b * ub.math.sqrt(1 + (x - a) ** 2))

    x = stats.genhyperbolic(1, 2, 0, loc=3).rvs(1000, random_state=14)
    assert_recovers(ub.infer(of_two(x, hyperbolic), "score_matching", restarts=0, seed=1), a=3, b=2)


def test_a_step_beyond_the_data_is_refused_unless_it_has_no_mass_beside_it():
    def cut_at(edge):
        return lambda a, b: dist.Unnormalized(
            lambda x: ub.math.where(x > edge, -(((x - a) / b) ** 2) / 2, -np.inf)
        )

    x = np.random.default_rng(15).normal(1, 2, 1000)
    with pytest.raises(ub.UnsupportedError, match=r"step.*`lower`"):
        ub.infer(of_two(x[x > 0], cut_at(0)), "score_matching", restarts=0, seed=1)
    fit = ub.infer(of_two(x, cut_at(-11)), "score_matching", restarts=0, seed=1)
    np.testing.assert_allclose([estimate(fit, name)[0] for name in "ab"], [x.mean(), x.std()])


@ub.model
def cauchy(x):
    loc, scale = ub.latent("loc", dist.Normal(0, 10)), ub.latent("scale", dist.HalfNormal(10))
    ub.observe("x", dist.Unnormalized(lambda x: -ub.math.log1p(((x - loc) / scale) ** 2)), x)


def test_contrastive_divergence_finds_heavy_tails_far_from_its_start():
    x = 300 + 2 * np.random.default_rng(1).standard_cauchy(1000)
    fit = ub.infer(cauchy(x), "contrastive_divergence", restarts=0, seed=1)
    for name, best in zip(("loc", "scale"), stats.cauchy.fit(x), strict=True):
        found, error = estimate(fit, name)
        assert abs(found - best) < error < 0.12


@pytest.mark.parametrize("method", METHODS)
def test_latents_that_cannot_be_told_apart_are_named(method):
    @ub.model
    def twice(x):
        a, b = ub.latent("a", dist.Normal(0, 1), shape=2), ub.latent("b", dist.HalfNormal(1))
        ub.observe("x", dist.Unnormalized(lambda x: a.sum() * x - b * x**2), x)

    with pytest.warns(ub.DiagnosisWarning, match="flat direction in 'a'"):
        fit = ub.infer(
            twice(np.random.default_rng(10).normal(size=200)), method, restarts=0, seed=1
        )
    found, error = estimate(fit, "b")
    assert np.isnan(estimate(fit, "a")[1]).all()
    assert abs(found - 0.5) < 4 * error


def test_noise_that_is_unlike_the_data_is_reported():
    x = draw_well(100, np.random.default_rng(11))
    with pytest.warns(ub.DiagnosisWarning, match="easily told from the noise"):
        ub.infer(well(x), "nce", noise=dist.Normal(0, 2000), restarts=0, seed=1)


def test_a_saved_fit_serves_every_later_call(tmp_path):
    model = gamma(np.random.default_rng(12).gamma(3, 0.5, 500))
    fit, again = (ub.infer(model, "nce", restarts=0, seed=1) for _ in range(2))
    again.to_netcdf(tmp_path / "fit.nc")
    loaded = az.from_netcdf(tmp_path / "fit.nc")
    (shape, error), (rate, _) = estimate(fit, "shape"), estimate(fit, "rate")
    bounds = ub.confidence_interval(model, loaded, "shape", kind="wald")
    np.testing.assert_allclose(bounds, [shape - 1.959964 * error, shape + 1.959964 * error])
    constant = ub.log_partition(model, loaded, seed=1)
    assert abs(constant.value - special.gammaln(shape) + shape * np.log(rate)) < 4 * constant.se
    draws = ub.predict(model, loaded, seed=1).posterior_predictive["x"].values.ravel()
    assert stats.kstest(draws, stats.gamma(shape, scale=1 / rate).cdf).pvalue > 0.001


def test_the_example_finds_the_links_of_a_boltzmann_machine():
    table = runpy.run_path(str(ROOT / "examples" / "boltzmann.py"))["main"]()
    for method in ("cd", "nce"):
        assert (abs(table[method] - table["truth"]) < 4 * table[f"{method} error"]).all()
