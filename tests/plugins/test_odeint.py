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


@pytest.mark.parametrize("unit", [1e-9, 1e-18])
def test_small_units_are_solved_as_well_as_any(unit):
    hours, size = np.arange(4.0), graph.variable("size")
    decay = np.exp(-3 * hours)
    beside_a_large_one = m.odeint(lambda y, t: -y * [0, 3], [1000, unit], hours)[:, 1]
    dosed = m.odeint(lambda y, t: -3 * y, 0.0, hours, doses=([0], unit))
    infused = m.odeint(lambda y, t: m.where(t >= 0, 3 * unit, 0) - 3 * y, 0.0, hours, start=-1)
    unknown = m.odeint(lambda y, t: -3 * y, size, hours)
    path, slope = graph.evaluate([unknown, *graph.gradient(unknown[-1], [size])], {size: unit})
    for found in (beside_a_large_one, dosed, unit - infused, path):
        np.testing.assert_allclose(found / unit, decay, atol=3e-6)
    assert slope == pytest.approx(decay[-1], rel=1e-4)


@pytest.mark.parametrize("unit", [1e-9, 1e-12])
def test_a_small_element_that_starts_at_zero_is_solved_as_well_as_any(unit):
    hours = np.array([0, 1, 2, 5, 10.0])
    fed = m.odeint(lambda y, t: m.stack([0 * y[0], 3 * (unit * y[0] - y[1])]), [1, 0], hours)
    np.testing.assert_allclose(fed[:, 1] / unit, -np.expm1(-3 * hours), atol=3e-5)
    infused = m.odeint(lambda y, t: m.where((t > 2.2) & (t < 3), unit, 0) - y, 0.0, hours)
    np.testing.assert_allclose(infused[3:] / unit, -np.expm1(-0.8) * np.exp([-2, -7]), atol=3e-5)
    settled = m.odeint(lambda y, t: unit - y, 0.0, [*hours, 1e6])
    np.testing.assert_allclose(settled[:-1] / unit, -np.expm1(-hours), atol=1e-4)
    forced = m.odeint(lambda y, t: unit * m.sin(np.pi * t) ** 2, 0.0, hours)
    np.testing.assert_allclose(forced / unit, hours / 2, atol=3e-4)


def test_rounding_is_not_taken_for_a_small_unit():
    def timer(y, t):
        return m.stack([1 + 0 * y[0], m.where(y[0] > 3, 1, 0)])

    def steady(y, t):
        return m.stack([1e-9 - 1e-9 * y[0], 0.1 * y[0] + 0.2 * y[0] - 0.3])

    assert m.odeint(timer, [np.cos(np.pi / 2), 0], [0, 10])[-1, 1] == pytest.approx(7)
    assert m.odeint(steady, [1, 0], [0, 10])[-1, 1] == pytest.approx(0, abs=1e-12)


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


def response(since, rate):
    """What a unit infusion that began so long ago has left."""
    return -np.expm1(-rate * np.maximum(since, 0)) / rate


def test_infusions_and_doses_at_unknown_times(quick_backend):
    times = np.array([1, 8, 12, 24.0])

    def model():
        rate, lag, amount = ub.latent("theta", dist.Flat(), shape=3)

        def f(c, t):
            return m.where((t >= 6 + lag) & (t < 6.5 + lag), 20.0, 0.0) - rate * c

        path = m.odeint(f, 0.0, times, start=0, doses=([lag, 12], amount))
        ub.factor("f", path * np.arange(1, 5))

    def exact(theta):
        rate, lag, amount = theta
        infused = 20 * (response(times - 6 - lag, rate) - response(times - 6.5 - lag, rate))
        dosed = sum((times >= t) * amount * np.exp(-rate * (times - t)) for t in (lag, 12))
        return (infused + dosed) @ np.arange(1, 5)

    point = {"theta": [0.2, 0.4, 3.0]}
    ours = ub.log_density(build(model), point, backend=quick_backend)
    assert ours == pytest.approx(exact(point["theta"]), rel=1e-7)
    slope = slope_on(quick_backend, build(model), point)
    np.testing.assert_allclose(slope, finite_difference(exact, point["theta"]), rtol=1e-6)


@pytest.mark.parametrize(
    ("is_on", "hours"),
    [
        (lambda t: t % 8 < 0.01, 0.03),
        (lambda t: abs(t - 11) < 0.01, 0.02),
        (lambda t: m.sin(t * np.pi / 12) > np.cos(0.01 * np.pi / 12), 0.02),
        (lambda t: graph.constant(np.arange(240) == 77)[t * 10], 0.1),
    ],
)
def test_a_brief_pulse_is_found_however_it_is_written(is_on, hours):
    total = m.odeint(lambda y, t: m.where(is_on(t), 1.0, 0.0), 0.0, [0, 23])[-1]
    assert total == pytest.approx(hours, rel=1e-6)


def rise(x):
    return 1 / (1 + m.exp(-x))


# Each is a function of the time, a state that equals the time, and an unknown, with its area.
PULSES = {
    "state": (lambda t, y, a: (y > a) & (y < 1.002 * a), lambda a: 0.002 * a),
    "state's period": (lambda t, y, a: y % 8 < a / 500, lambda a: 3 * a / 500),
    "state's tent": (lambda t, y, a: m.maximum(0, a - 500 * abs(y - 9)), lambda a: a * a / 500),
    "unknown period": (lambda t, y, a: t % a < a / 500, lambda a: 3 * a / 500),
    "curved": (lambda t, y, a: a * (m.cos(t - a) > np.cos(0.01)), lambda a: 0.08 * a),
    "bell": (
        lambda t, y, a: m.exp(-a * 1e3 * (t - 9) * (t - 9)),
        lambda a: (np.pi / a / 1e3) ** 0.5,
    ),
    "sigmoids": (
        lambda t, y, a: rise(900 * (t - a)) - rise(900 * (t - 1.01 * a)),
        lambda a: a / 100,
    ),
}


def pulsed(pulse):
    def model():
        a = ub.latent("a", dist.Flat())
        ub.factor(
            "area", m.odeint(lambda y, t: [1, 1.0 * pulse(t, y[0], a)], [0, 0], [0, 20])[1, 1]
        )

    return build(model)


@pytest.mark.parametrize("name", PULSES)
def test_a_pulse_whose_time_cannot_be_solved_for_is_not_passed_over(name):
    (pulse, area), point = PULSES[name], {"a": 7.0}
    assert ub.log_density(pulsed(pulse), point) == pytest.approx(area(7.0), rel=1e-4)
    slope = slope_on("native", pulsed(pulse), point)
    np.testing.assert_allclose(slope, finite_difference(area, 7.0), rtol=1e-4)


def test_the_slope_beside_a_pulse_much_narrower_than_any_difference():
    def model():
        a = ub.latent("a", dist.Flat())
        path = m.odeint(lambda y, t: [1, 1e4 * ((y[0] > a) & (y[0] < 7.0004))], [0, 0], [0, 20])
        ub.factor("area", path[1, 1])

    assert slope_on("native", build(model), {"a": 7.0}) == pytest.approx(-1e4, rel=1e-6)


@pytest.mark.long
def test_first_and_second_derivatives_across_thresholds():
    """Each decay turns to a steady fall at its own level, and at first both do so at one time."""
    theta = graph.variable("theta", (3,))
    rate, levels = theta[0], theta[1:]
    path = m.odeint(lambda y, t: m.where(y > levels, -rate * y, -0.1), [2.0, 2.0], [0, 3])
    exact = levels - 0.1 * (3 - m.log(2 / levels) / rate)
    (found,), (right,) = (graph.gradient(x * np.array([1, 3]), [theta]) for x in (path[1], exact))
    np.testing.assert_allclose(*graph.evaluate([found, right], {theta: [0.7, 1, 1]}), rtol=1e-6)
    bends = [graph.gradient(x * np.array([1, 2, 4]), [theta])[0] for x in (found, right)]
    np.testing.assert_allclose(*graph.evaluate(bends, {theta: [0.7, 1, 1.3]}), rtol=1e-5)


def test_a_table_that_the_state_indexes_has_a_slope():
    rate = graph.variable("rate")
    table = graph.constant([1.0, 3.0])
    path = m.odeint(lambda y, t: [rate, graph.take(table, y[0])], [0, 0], [0, 1])
    assert graph.evaluate(graph.gradient(path[1, 1], [rate]), {rate: 1.6})[0] == pytest.approx(
        2 / 1.6**2
    )


def test_every_back_end_sees_a_pulse_that_the_state_sets_off(quick_backend):
    found = ub.log_density(pulsed(PULSES["state"][0]), {"a": 7.0}, backend=quick_backend)
    assert found == pytest.approx(0.014, rel=1e-4)
    slope = slope_on(quick_backend, pulsed(PULSES["state"][0]), {"a": 7.0})
    assert slope == pytest.approx(0.002, rel=1e-4)


def test_doses_at_the_start_and_at_outputs_in_several_subjects():
    times, given = np.array([[0, 2, 5], [1, 3, 3.0]]), np.array([[0, 2], [3, 4.0]])

    def subject(_, own):
        def f(c, t):
            return m.where(t % 2 < 0.5, 1.0, 0.0) - 0.3 * c

        return 0.0, m.odeint(f, 0.0, own[0], start=0, doses=(own[1], 10))

    since, begins = times[..., None] - given[:, None], times[..., None] - [0, 2, 4]
    dosed = (10 * (since >= 0) * np.exp(-0.3 * since)).sum(-1)
    infused = (response(begins, 0.3) - response(begins - 0.5, 0.3)).sum(-1)
    weights = WEIGHTS.T[:, :3]

    def model():
        late = given + ub.latent("lag", dist.Flat())
        ub.factor("f", weights * m.scan(subject, 0.0, (times, late))[1])

    exact = (weights * (dosed + infused)).sum()
    assert ub.log_density(build(model), {"lag": 0}) == pytest.approx(exact, rel=1e-6)


def robertson(rates):
    def f(y, t):
        a, b, c = 0.04 * rates[0] * y[0], 1e4 * rates[1] * y[1] * y[2], 3e7 * y[1] * y[1]
        return [b - a, a - b - c, c]

    return f


@pytest.mark.long
def test_a_stiff_system_needs_no_option(quick_backend):
    times, weights = np.array([0, 0.4, 40, 4e3, 4e5]), np.array([1, 1e4, -1])

    def radau(rates):
        options = {"method": "Radau", "t_eval": times, "rtol": 1e-9, "atol": 1e-14}
        f = robertson(rates)
        return integrate.solve_ivp(lambda t, y: f(y, t), times[[0, -1]], [1, 0, 0], **options).y.T

    def model():
        rates = ub.latent("rates", dist.Flat(), shape=2)
        ub.factor("f", weights * m.odeint(robertson(rates), [1, 0, 0], times))

    def density(rates):
        return ub.log_density(copy, {"rates": rates}, backend=quick_backend)

    copy, exact = build(model), radau([1, 1])
    assert density([1, 1]) == pytest.approx((weights * exact).sum(), rel=1e-6)
    if quick_backend == "native":
        np.testing.assert_allclose(m.odeint(robertson([1, 1]), [1, 0, 0], times), exact, rtol=1e-5)
        slope = finite_difference(density, [1, 1], 1e-2)
        np.testing.assert_allclose(slope_on("native", copy, {"rates": [1, 1]}), slope, rtol=1e-5)


def test_a_solver_that_fails_says_so():
    with pytest.raises(ub.InferenceError, match="could not reach the time 2 within"):
        m.odeint(lambda y, t: y * y, 0.9, [0, 1, 2], rtol=1e-3)
    with pytest.raises(ub.DataError, match="dose before its start"):
        m.odeint(lambda y, t: -y, 0.0, [1, 2], doses=([0], 1))


@pytest.mark.parametrize(
    ("f", "times", "message"),
    [
        (lambda y, t: y, [0, 2, 1], "must not decrease, but do in row 2"),
        (lambda y, t: y, [0, np.nan], "missing a value in row 1"),
        (lambda y, t: y, graph.variable("t", (2,)), "must be a vector of data"),
        (lambda y, t: m.scan(lambda c, x: (c + (t > x), c), y, [1, 2])[0], [0, 3], "inside a scan"),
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
    assert ub.diagnose(fit).table["r_hat"].max() < 1.1  # Chains in two modes have a wide error.
