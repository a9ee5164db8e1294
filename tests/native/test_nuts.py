import multiprocessing
import signal
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import unibayes as ub
from support.models import counts, schools, standard
from support.numerics import assert_moments, build
from unibayes import dist
from unibayes.engine import Progress
from unibayes_native.mcmc import driver
from unibayes_native.mcmc.metric import Metric, fit_metric, principal_axes

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")


def correlated(size, seed=1):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(size, size)))[0]
    return rotation * np.geomspace(1e-3, 1e2, size) @ rotation.T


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


def test_the_dense_metric_is_exact_for_a_normal():
    cov = correlated(5)
    x = np.random.default_rng(2).normal(size=(12, 5))  # Any points will do.
    directions, variances = principal_axes(x, -np.linalg.solve(cov, x.T).T, span=5)
    np.testing.assert_allclose(directions.T * variances @ directions, cov, rtol=1e-3)


def test_independent_coordinates_keep_a_diagonal_metric():
    scale = np.geomspace(0.1, 10, 60)
    z = np.random.default_rng(3).logistic(size=(400, 60))
    metric = fit_metric(z * scale, -np.tanh(z / 2) / scale, Metric.diagonal(np.ones(60)), 100, 1e9)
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
    x = np.random.default_rng(1).normal(0, 2, (400, 3))
    metric = fit_metric(x, -x / 4, Metric(np.ones(3), np.eye(1, 3), np.array([50.0])), 100, 1e9)
    assert len(metric.stretch) == 0
    np.testing.assert_allclose(metric.scale, 2)


def test_target_accept_is_met():
    for target in (0.6, 0.95):
        fit = ub.infer(standard(50), seed=1, target_accept=target)
        assert fit.sample_stats["acceptance_rate"].mean() == pytest.approx(target, abs=0.04)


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
