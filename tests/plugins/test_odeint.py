"""Differential equations, against closed forms and SciPy."""

import pickle

import numpy as np
import pytest
from scipy import integrate, linalg

import unibayes as ub
from support.numerics import assert_moments, build, finite_difference, slope_on
from support.shared import suite_case
from unibayes import dist, graph
from unibayes import math as m

TIMES = np.array([0.5, 1, 1, 2.5, 4])
WEIGHTS = np.arange(10).reshape(5, 2) - 3


def forced_predation(theta):
    return lambda z, t: [z[0] * (theta[0] - z[1]), z[1] * (z[0] - theta[1]) + np.sin(t)]


def by_scipy(theta):
    return integrate.odeint(forced_predation(theta), [theta[2], 1], TIMES, rtol=1e-12, atol=1e-12)


def test_numbers_in_numbers_out():
    path = m.odeint(forced_predation([1.2, 0.8]), [2, 1], TIMES)
    np.testing.assert_allclose(path, by_scipy([1.2, 0.8, 2]), rtol=1e-7)
    a = np.array([[-0.5, 1], [-1, 0]])
    path = m.odeint(lambda y, t: a @ y, np.eye(2), [0, 3])
    np.testing.assert_allclose(path[1], linalg.expm(3 * a), rtol=1e-7)


def test_value_and_gradient(quick_backend):
    def model():
        theta = ub.latent("theta", dist.Flat(), shape=3)
        ub.factor("f", WEIGHTS * m.odeint(forced_predation(theta), [theta[2], 1], TIMES))

    def exact(theta):
        return (WEIGHTS * by_scipy(theta)).sum()

    copy, point = pickle.loads(pickle.dumps(build(model))), {"theta": [1.2, 0.8, 2]}
    ours = ub.log_density(copy, point, backend=quick_backend)
    assert ours == pytest.approx(exact(point["theta"]), rel=1e-7)
    slope = finite_difference(exact, point["theta"], 1e-3)
    np.testing.assert_allclose(slope_on(quick_backend, copy, point), slope, rtol=1e-5)


def test_second_derivatives_at_many_points():
    rate, rates = graph.variable("rate"), np.array([0.1, 1.0, 3.0])
    last = m.odeint(lambda y, t: -rate * y, 3.0, [0, 2])[-1]
    (first,) = graph.gradient(last, [rate])
    values = graph.evaluate_many([last, first, *graph.gradient(first, [rate])], {rate: rates}, 3)
    np.testing.assert_allclose(values, np.outer([3, -6, 12], np.exp(-2 * rates)), rtol=1e-6)


def test_a_solution_that_blows_up_has_no_density(quick_backend):
    def model():
        path = m.odeint(lambda y, t: y * y, ub.latent("y0", dist.Flat()), [0, 1, 2])
        ub.factor("f", -path[-1])

    assert ub.log_density(build(model), {"y0": 0.25}, backend=quick_backend) == pytest.approx(-0.5)
    if quick_backend != "pymc":  # Uncompiled, it would take LSODA too long to give up.
        assert ub.log_density(build(model), {"y0": 2}, backend=quick_backend) == -np.inf


@pytest.mark.parametrize(
    ("f", "times", "message"),
    [
        (lambda y, t: y, [0, 2, 1], "must not decrease, but do in row 2"),
        (lambda y, t: y, [0, np.nan], "missing a value in row 1"),
        (lambda y, t: y, graph.variable("t", (2,)), "must be a vector of data"),
        (lambda y, t: [y, y], [0, 1], r"gave the shape \(2,\)"),
    ],
)
def test_misuse_is_refused(f, times, message):
    with pytest.raises(ub.UnibayesError, match=message):
        m.odeint(f, 1.0, times)


@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_lynx_and_hare_match_the_reference():
    model, reference = suite_case("lynx_hare")
    fit = ub.infer(model, seed=1, chains=2, tune=250, draws=250, log_likelihood=False)
    for latent in model.latents:
        means = [reference[f"{latent.name}[{i + 1}]"]["mean"] for i in range(latent.shape[0])]
        assert_moments(fit.posterior[latent.name], means)
