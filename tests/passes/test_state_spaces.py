"""The Kalman filter, against dense Gaussian algebra on the whole model's own density."""

import pickle

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.numerics import assert_moments, build, finite_difference, slope_on
from support.series import GAUSSIAN
from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import Settings, log_joint
from unibayes.passes.marginalize import eliminate
from unibayes.passes.series.gaussian_states import GaussianStates

NAN = np.nan
Y = np.array([NAN, -0.8, 1.4, NAN, NAN, 1.1, -0.4, NAN])
PANEL = np.column_stack([Y, np.nan_to_num(Y[::-1])])
X = np.random.default_rng(1).normal(size=(8, 2))
COV = np.array([[1, 0.4], [0.4, 0.8]])
UNIT = dist.Normal(0, 1)


def walk(scale, init=0.0):
    return dist.Markov(lambda last, _: (dist.Normal(last, scale), lambda y: y), init)


def named_parts(s):
    parts = [ub.latent(name, law(s, moments=False), shape=8) for name, law in GAUSSIAN.items()]
    ub.observe("y", dist.Normal(sum(parts), 0.5), Y)


def groups_with_shared_coefficients(s):
    start, b = ub.latent("start", UNIT), ub.latent("b", dist.MvNormal([0, 1], COV))
    x = ub.latent("x", dist.RandomWalk([s, 1], init=dist.Normal(start, 1)), shape=(8, 2))
    ub.observe("y", dist.Normal(x + (X @ b)[:, None], s), PANEL)


def vector_states_partly_seen(s):
    def step(last, x):
        return dist.MvNormal(np.array([[0.9, 0.3], [-0.2, 1.1]]) @ last + x, s * COV), lambda y: y

    x = ub.latent("x", dist.Markov(step, np.zeros(2), X))
    ub.observe("y", dist.MvNormal(x @ COV, s * COV), PANEL)


def one_series_drives_another(s):
    slope = ub.latent("slope", walk(s, ub.latent("start", UNIT)), shape=8)
    level = ub.latent("level", dist.RandomWalk(0.5, drift=slope), shape=8)
    x = ub.latent("x", dist.RandomWalk(1, drift=s * level), shape=8)
    ub.observe("y", dist.LogNormal(x, 1), np.exp(Y))


def rows_in_any_order_with_lags(s):
    x, day = (
        ub.latent("x", dist.AR([0.5, 0.2], s), shape=(9, 2)),
        np.array([7, 3, 3, 8, 4, 3, 5, 5]),
    )
    own = ub.latent("own", UNIT, shape=8)
    ub.observe("y", dist.Normal(x[day, day % 2] - s * x[day - 3, day % 2] + own, 1), Y)
    ub.observe("z", dist.Normal(x[:8, 0], 2), X[:, 0])


def moving_average_with_a_clock(s):
    def step(carry, _):
        shock, t = carry
        return dist.Normal(0.5 * shock, s * (1 + t)), lambda y: (y - 0.5 * shock, t + 0.1)

    ub.observe("y", dist.Normal(ub.latent("x", dist.Markov(step, (0.0, 0.0)), shape=8), 1), Y)


def series_for_errors(s):
    x = ub.latent("x", walk(s), shape=8)
    ub.observe("y", dist.ARMA(0.5, 0.3, s, loc=x), Y)
    errors = dist.Markov(lambda e, x: (dist.Normal(x + 0.5 * e, s), lambda y: y - x), 0.0, x)
    ub.observe("z", errors, np.append(X[:6, 0], [NAN, NAN]))


def sums_and_scans(s):
    z = ub.latent("z", UNIT, shape=(2, 32))
    _, decayed = m.scan(lambda c, shock: (s * c + shock, c), 1.0, z[1])
    ub.observe("y", dist.Normal(m.cumsum(s * z[0]) + decayed, 1), np.tile(Y, 4))


def with_scale(declare):
    return build(lambda: declare(ub.latent("s", dist.Flat())))


def dense(model, s):
    """The log integral, mean and covariance, from the exact quadratic that the log joint is."""
    latents = model.latents[1:]
    ends = np.cumsum([x.value.size for x in latents])
    flat, n = graph.variable("flat", (ends[-1],)), ends[-1]
    given = {
        x.value: flat[end - x.value.size : end].reshape(x.shape)
        for x, end in zip(latents, ends, strict=True)
    }
    (f,) = graph.substitute([log_joint(model)], given | {model.latents[0].value: graph.constant(s)})
    points = {flat: np.eye(n + 1, n, -1)}
    values, slopes = graph.evaluate_many([f, *graph.gradient(f, [flat])], points, n + 1)
    cov = np.linalg.inv(slopes[0] - slopes[1:])
    mean = cov @ slopes[0]
    return values[0] + slopes[0] @ mean / 2 + np.linalg.slogdet(2 * np.pi * cov)[1] / 2, mean, cov


@pytest.mark.parametrize(
    "declare",
    [
        named_parts,
        groups_with_shared_coefficients,
        vector_states_partly_seen,
        one_series_drives_another,
        rows_in_any_order_with_lags,
        moving_average_with_a_clock,
        series_for_errors,
        sums_and_scans,
    ],
)
def test_the_filter_and_the_smoother(declare):
    model, count = with_scale(declare), 1500
    names = [x.name for x in model.latents[1:]]
    marginal, (integral, mean, cov) = eliminate(model, names), dense(model, 0.7)
    assert isinstance(marginal.steps[0], GaussianStates)
    at = Settings(marginal.model, {"s": np.array([0.7, -0.7])}, 2)
    found = at.evaluate(log_joint(marginal.model))
    assert found[0] == pytest.approx(integral, rel=1e-9)
    assert found[1] == -np.inf or declare is sums_and_scans

    modes = marginal.steps[0].mode(Settings(model, {"s": np.array([0.7])}, 1))
    np.testing.assert_allclose(np.concatenate([modes[x] for x in names], None), mean, atol=1e-8)
    draws = marginal.restore({"s": np.full(count, 0.7)}, count, np.random.default_rng(1))
    draws = np.hstack([draws[name].reshape(count, -1) for name in names])
    whitened = np.linalg.solve(np.linalg.cholesky(cov), (draws - mean).T).T
    assert_moments(whitened[None], 0, 1)


def test_every_back_end_runs_the_filter(quick_backend):
    model = with_scale(one_series_drives_another)
    marginal = pickle.loads(pickle.dumps(ub.marginalize(model, ["start", "slope", "level", "x"])))
    ours = ub.log_density(marginal, {"s": 0.7}, backend=quick_backend)
    assert ours == pytest.approx(dense(model, 0.7)[0])
    slope = finite_difference(lambda s: dense(model, s)[0], 0.7, 1e-3)
    np.testing.assert_allclose(slope_on(quick_backend, marginal, {"s": 0.7}), slope, rtol=1e-6)


def test_the_state_grows_neither_with_the_steps_nor_with_the_groups():
    def model():
        trend = dist.LocalTrend(1, 1, init=UNIT, init_slope=UNIT)
        ub.observe("y", dist.Normal(ub.latent("x", trend, shape=(2000, 5)), 1), np.ones((2000, 5)))

    (step,) = eliminate(build(model), "x").steps
    assert step._space.transition.shape == (10_000, 2, 2)


def test_a_very_wide_start_loses_no_digits():
    def model():
        x = ub.latent("x", dist.RandomWalk(0.01, init=dist.Normal(0, 1e6)), shape=2)
        ub.observe("y", dist.Normal(x, 0.01), [5, 5.02])

    exact = stats.norm.logpdf([5, 0.02], 0, [1e6, 0.01 * 3**0.5]).sum()
    assert ub.log_density(ub.marginalize(build(model), "x"), {}) == pytest.approx(exact, abs=1e-8)


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (lambda x: dist.StudentT(4, x, 1), "'y' ~ StudentT.* only of the mean of a normal"),
        (lambda x: dist.Normal(0, m.exp(x)), "in its spread"),
        (lambda x: dist.Normal(x * x, 1), "not affine"),
        (lambda x: dist.Normal(x + x[::-1], 1), "its state would hold .* the limit is 128"),
    ],
)
def test_other_models_are_refused(outcome, message):
    model = build(
        lambda: ub.observe("y", outcome(ub.latent("x", walk(1), shape=600)), np.ones(600))
    )
    with pytest.raises(ub.UnsupportedError, match=message):
        ub.marginalize(model, "x")
