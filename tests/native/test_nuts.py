import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.models import counts, schools, standard
from support.numerics import assert_moments, build
from unibayes import dist
from unibayes.engine import Context, Progress
from unibayes.numerics.convergence import by_element, convergence
from unibayes_native.mcmc import bends, driver, nuts
from unibayes_native.mcmc.metric import Metric, fit_metric, principal_axes
from unibayes_native.mcmc.plateaus import towards_plateaus

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")


def correlated(size, seed=1):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(size, size)))[0]
    return rotation * np.geomspace(1e-3, 1e2, size) @ rotation.T


def fitted(x, g, old=None):
    points = np.column_stack([x, np.zeros(len(x)), g])
    return fit_metric(points, old or Metric.diagonal(np.ones(x.shape[1])), 100, 1e9)


def test_long_runs_have_no_bias():
    assert_moments(
        ub.infer(counts(), seed=1, draws=100_000).posterior["lam"], 5 / 4, np.sqrt(5) / 4
    )
    assert_moments(ub.infer(standard(20), seed=2, draws=20_000).posterior["x"], 0, 1)


def test_deep_trees_have_no_bias():
    """With no warm-up the step and the metric are wrong, so every level of the tree runs."""
    model = build(lambda: ub.latent("x", dist.Normal(0, [1, 30]), init=[0.5, 10]))
    fit = ub.infer(model, seed=1, tune=0, draws=20_000)
    assert fit.sample_stats["tree_depth"].mean() > 3
    assert_moments(fit.posterior["x"], 0, [1, 30])


def test_scales_and_locations_far_from_one():
    scale, loc = np.array([1e-6, 1, 1e6]), np.array([1e-3, 1e5, -1e8])

    def model():
        ub.observe("y", dist.Normal(ub.latent("x", dist.Flat(), shape=3), scale), loc)

    assert_moments((ub.infer(build(model), seed=1).posterior["x"] - loc) / scale, 0, 1)


@pytest.mark.parametrize("size", [2, 12, 40])
def test_the_warm_up_finds_strong_correlations_and_keeps_them(size):
    cov = correlated(size)
    fit = ub.infer(build(lambda: ub.latent("x", dist.MvNormal(5, cov))), seed=1)
    assert fit.sample_stats["n_steps"].mean() < 10
    assert_moments(fit.posterior["x"], 5, np.sqrt(np.diag(cov)))


def test_a_few_wide_directions_among_many_are_found_though_steps_are_cheap():
    wide = np.linalg.qr(np.random.default_rng(0).normal(size=(600, 3)))[0]

    def model():
        x = ub.latent("x", dist.Flat(), shape=600)
        ub.factor("f", ((1 - 30.0**-2) * ((x @ wide) ** 2).sum() - (x**2).sum()) / 2)

    along = nuts.run(build(model), ub.NUTS(chains=2), Context(seed=1)).values["x"] @ wide
    assert convergence(by_element(along)).ess_bulk.min() > 200
    assert_moments(along, 0, 30)


def test_the_dense_metric_is_exact_for_a_normal():
    cov = correlated(5)
    x = np.random.default_rng(2).normal(size=(12, 5))  # Any points will do.
    directions, variances = principal_axes(x, -np.linalg.solve(cov, x.T).T, span=5)
    np.testing.assert_allclose(directions.T * variances @ directions, cov, rtol=1e-3)


def test_independent_coordinates_keep_a_diagonal_metric():
    scale = np.geomspace(0.1, 10, 60)
    z = np.random.default_rng(3).logistic(size=(400, 60))
    metric = fitted(z * scale, -np.tanh(z / 2) / scale)
    assert len(metric.stretch) == 0
    np.testing.assert_allclose(metric.scale / scale, np.sqrt(np.pi), rtol=0.15)


def test_a_small_regression_on_an_uncentred_predictor_gets_a_dense_metric():
    x = np.arange(80.0, 140)
    y = 20 + 0.6 * x + np.random.default_rng(1).normal(0, 15, len(x))

    def model():
        mean = ub.latent("a", dist.Flat()) + ub.latent("b", dist.Flat()) * x
        ub.observe("y", dist.Normal(mean, ub.latent("sigma", dist.HalfCauchy(2.5))), y)

    fit = ub.infer(build(model), seed=1)
    assert fit.sample_stats["n_steps"].mean() < 8
    assert ub.diagnose(fit).worst.ess_bulk > 3000


def test_directions_are_dropped_when_they_cannot_be_refitted(monkeypatch):
    def fail(*_):
        raise np.linalg.LinAlgError

    monkeypatch.setattr("unibayes_native.mcmc.metric.principal_axes", fail)
    cov = np.array([[4, 3], [3, 4]])
    x = np.random.default_rng(1).multivariate_normal([0, 0], cov, 400)
    old = Metric.diagonal(np.ones(2))._replace(directions=np.eye(1, 2), stretch=np.array([50.0]))
    metric = fitted(x, -x @ np.linalg.inv(cov), old)
    assert len(metric.stretch) == 0
    np.testing.assert_allclose(metric.scale, 7**0.25, rtol=0.1)


@pytest.mark.parametrize("size", [5, 2000])
def test_a_normal_takes_one_step_a_draw_whatever_its_size(size):
    fit = ub.infer(standard(size), seed=1, chains=2, draws=500)
    assert fit.sample_stats["n_steps"].mean() < 1.2
    assert fit.sample_stats["acceptance_rate"].mean() > 0.95
    assert_moments(fit.posterior["x"][..., :5], 0, 1)


def test_a_bend_is_undone_and_its_slopes_are_derivatives():
    curve, x, h = np.array([0.3, 2.0, -0.85]), np.linspace(-30, 30, 41), 1e-5
    np.testing.assert_allclose(bends.unbend(curve, bends.bend(curve, x)), x, atol=1e-12)

    def log_density(z):  # Of z, where x is standard normal.
        stretch = (bends.unbend(curve, z + 1e-3) - bends.unbend(curve, z - 1e-3)) / 2e-3
        return np.log(stretch) - bends.unbend(curve, z) ** 2 / 2

    z, (slope, gradient) = bends.bend(curve, x), bends.slopes(curve, x, -x)
    np.testing.assert_allclose(slope, (bends.bend(curve, x + h) - z) / h, rtol=1e-4)
    expected = (log_density(z + h) - log_density(z - h)) / (2 * h)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-4)


def test_only_skewed_coordinates_are_bent_and_only_odd_ones_slackened():
    rng = np.random.default_rng(4)
    gamma, logistic, normal = rng.gamma(1, size=400), rng.logistic(size=400), rng.normal(size=400)
    x = np.column_stack([normal, np.log(gamma), logistic])
    metric = fitted(x, np.column_stack([-normal, 1 - gamma, -np.tanh(logistic / 2)]))
    assert metric.bent.tolist() == [1]
    assert metric.stiffness[0] == 1
    assert (metric.stiffness[1:] < 0.5).all()


def test_skewed_coordinates_among_normal_ones_have_no_bias():
    def model():
        ub.latent("x", dist.Normal(0, 1), shape=30)
        ub.latent("half", dist.HalfNormal(2))
        ub.latent("share", dist.Beta(8, 0.8))

    fit = ub.infer(build(model), seed=1, draws=20_000, log_likelihood=False)
    assert fit.sample_stats["n_steps"].mean() < 7
    for name, law in (("half", stats.halfnorm(0, 2)), ("share", stats.beta(8, 0.8))):
        assert_moments(law.cdf(fit.posterior[name]), 0.5, 12**-0.5)
        assert_moments((fit.posterior[name] > law.ppf(0.99)).astype(float), 0.01)


@pytest.mark.parametrize(("share", "loc", "scale"), [(0.02, 0, 10), (0.05, 8, 3)])
@pytest.mark.parametrize("ray", [np.eye(9)[0], np.full(9, 1 / 3), np.eye(40)[0]])
def test_a_rare_wide_tail_or_a_shoulder_beyond_a_normal_core_is_found(ray, share, loc, scale):
    def model():
        x = ub.latent("x", dist.Flat(), shape=len(ray))
        law = dist.Mixture([1 - share, share], dist.Normal([0, loc], [1, scale]))
        ub.factor("f", law.log_prob(x @ ray) - ((x**2).sum() - (x @ ray) ** 2) / 2)

    draws = nuts.run(build(model), ub.NUTS(chains=8, draws=2000), Context(seed=1))
    beyond = share * (stats.norm.sf(5, loc, scale) + stats.norm.cdf(-5, loc, scale))
    assert np.mean(abs(draws.values["x"] @ ray) > 5) == pytest.approx(beyond, rel=0.75)
    assert draws.stats["step_size"].max() < 2


def test_a_wide_normal_or_an_exponential_tail_is_no_plateau():
    y = np.random.default_rng(1).normal(size=(100, 3))
    for density in (
        lambda y: (-(y**2).sum(1) / 20, -y / 10),
        lambda y: (-abs(y).sum(1), -np.sign(y)),
    ):
        assert not towards_plateaus(density, y, density(y)[1]).any()


def test_many_nearly_normal_coordinates_turn_before_they_come_back_round():
    law = stats.t(30)
    fit = ub.infer(build(lambda: ub.latent("x", dist.StudentT(30, 0, 1), shape=100)), seed=1)
    assert fit.sample_stats["n_steps"].mean() < 4
    assert_moments((fit.posterior["x"] ** 2).mean("x_dim_0"), law.var())


def test_target_accept_is_met():
    model = build(lambda: ub.latent("x", dist.Logistic(0, 1), shape=200))
    for target in (0.7, 0.95):
        fit = ub.infer(model, seed=1, target_accept=target)
        # The mean of the steps tried is a little safer than they were.
        assert target - 0.02 < fit.sample_stats["acceptance_rate"].mean() < target + 0.06


def test_init_is_where_chains_start():
    model = build(
        lambda: ub.latent("x", dist.Mixture([0.5, 0.5], dist.Normal([-50, 50], 1)), init=50)
    )
    assert ub.infer(model, seed=1).posterior["x"].min() > 40
    assert ub.infer(model, seed=1, init={"x": -50}).posterior["x"].max() < -40


def test_draws_do_not_depend_on_slices_or_workers(monkeypatch):
    model, options = schools(), {"seed": 1, "tune": 200, "draws": 100}
    expected = ub.infer(model, **options).posterior["theta"]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(
            ub.infer(model, executor=pool, **options).posterior["theta"], expected
        )
    monkeypatch.setattr(driver, "_SLICE_NANOSECONDS", 3e3)
    np.testing.assert_array_equal(ub.infer(model, cores=3, **options).posterior["theta"], expected)


def test_a_fresh_seed_is_recorded():
    fit = ub.infer(counts(), draws=5)
    again = ub.infer(counts(), draws=5, seed=fit.posterior.attrs["seed"])
    np.testing.assert_array_equal(fit.posterior["lam"], again.posterior["lam"])


def interrupt_after(monkeypatch, iterations):
    done = [0]

    def advance(self, steps):
        done[0] += steps
        if done[0] - steps < iterations <= done[0]:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Progress, "advance", advance)
    monkeypatch.setattr(driver, "_SLICE_NANOSECONDS", 1e4)


def test_ctrl_c_keeps_the_draws_so_far(monkeypatch):
    interrupt_after(monkeypatch, 6000)
    fit = ub.infer(counts(), seed=1, draws=1_000_000, cores=1)
    monkeypatch.undo()
    kept = fit.posterior.sizes["draw"]
    assert 300 < kept < 1_000_000
    assert fit.posterior.attrs["interrupted"]
    assert "interrupted" in str(ub.diagnose(fit))
    np.testing.assert_array_equal(
        fit.posterior["lam"], ub.infer(counts(), seed=1, draws=kept).posterior["lam"]
    )


def test_ctrl_c_during_the_warm_up_has_nothing_to_keep(monkeypatch):
    interrupt_after(monkeypatch, 100)
    with pytest.raises(KeyboardInterrupt):
        ub.infer(counts(), seed=1, tune=1_000_000)


def test_uneven_chains_are_cut_to_the_shortest():
    kept = [(np.zeros((n, 1)), {"lp": np.zeros(n)}) for n in (300, 220)]
    draws = driver._as_draws(driver.target_of(counts()), kept, interrupted=True)
    assert draws.values["lam"].shape == (2, 220)


def test_the_progress_bar_reaches_the_end(capsys):
    ub.infer(counts(), seed=1, progress=True)
    assert "8000/8000" in capsys.readouterr().err
