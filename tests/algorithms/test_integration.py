"""ub.integrate against closed forms."""

import math

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support.numerics import MOST_STANDARD_ERRORS
from unibayes import dist

STANDARD = dist.Normal(0, 1)
UNIT = {"lower": 0, "upper": 1}
AREA = special.gamma(4 / 3) * special.gammainc(1 / 3, 1)
TAIL = stats.norm.sf(4)


def cubic(x):
    return np.exp(-(x**3))


def square(x):
    return x**2


def assert_near(found, truth):
    assert found.reliable
    assert abs(found.value - truth) < MOST_STANDARD_ERRORS * found.se < 0.2 * abs(truth)


def bell(x):
    return -(x**2) / 2


CASES = {
    "area": (cubic, UNIT, AREA),
    "mean": (square, {"under": dist.Normal(1, 2)}, 5),
    "negative": (lambda x: x, {"under": dist.Normal(-3, 1)}, -3),
    "counts": (square, {"under": dist.Poisson(3)}, 12),
    "part of counts": (np.ones_like, {"under": dist.Poisson(2), "lower": 1}, 1 - math.exp(-2)),
    "undefined outside": (np.sqrt, {"under": dist.Uniform(-1, 1), "lower": 0}, 1 / 3),
    "box": (lambda x: x.prod(-1), {"lower": [0, 2], "upper": [1, 3]}, 1.25),
    "cube": (lambda x: square(x).sum((1, 2)), {**UNIT, "shape": (2, 3)}, 2),
    "plane": (
        lambda x: np.exp(-square(x).sum(-1)),
        {"proposal": dist.Cauchy(0, 1), "shape": 2},
        math.pi,
    ),
    "proposal": (square, {"under": dist.Gamma(3, rate=1), "proposal": dist.Cauchy(3, 3)}, 12),
    "undefined beyond": (
        square,
        {"log_density": lambda x: 2 * np.log(x) - x, "proposal": dist.Exponential(rate=0.3)},
        12,
    ),
    "negligible beyond": (square, {"log_density": bell, "proposal": dist.Uniform(-7, 7)}, 1),
    "up to a constant": (
        square,
        {"log_density": lambda x: 2000 - x**4, "proposal": STANDARD},
        special.gamma(0.75) / special.gamma(0.25),
    ),
}


@pytest.mark.parametrize("method", ["monte_carlo", "sobol"])
@pytest.mark.parametrize("case", CASES)
def test_closed_forms(case, method):
    function, options, truth = CASES[case]
    assert_near(ub.integrate(function, **options, method=method, draws=10_000, seed=1), truth)


@pytest.mark.parametrize(
    ("case", "method"),
    [("area", "monte_carlo"), ("up to a constant", "monte_carlo"), ("mean", "sobol")],
)
def test_the_error_is_the_spread_over_seeds(case, method):
    function, options, truth = CASES[case]
    runs = [ub.integrate(function, **options, method=method, draws=512, seed=s) for s in range(100)]
    assert 0.7 < np.sqrt(np.mean([((run.value - truth) / run.se) ** 2 for run in runs])) < 1.3


def test_sobol_points_give_six_digits():
    found = ub.integrate(cubic, **UNIT, method="sobol", seed=1)
    assert found.value == pytest.approx(0.807511, abs=5e-7)
    assert found.se < 1e-6


def test_scramblings_that_agree_by_chance_still_give_an_error():
    truth = 0.5 + 1e-6
    found = ub.integrate(lambda x: x < truth, **UNIT, method="sobol", draws=1024, seed=1)
    assert found.value == 0.5
    assert_near(found, truth)


def test_a_far_tail_by_a_shifted_proposal():
    shifted = dist.Normal(4, 1)
    found = ub.integrate(lambda z: z > 4, STANDARD, proposal=shifted, draws=10**6, seed=1)
    assert found.value == pytest.approx(3.16712e-5, rel=0.01)
    assert_near(found, TAIL)


def test_the_best_proposal_has_no_error():
    best = dist.Truncated(STANDARD, lower=4)
    found = ub.integrate(np.ones_like, STANDARD, lower=4, proposal=best, draws=100, seed=1)
    assert (found.value, found.se) == pytest.approx((TAIL, 0), abs=1e-15)


def test_vectors_and_simplexes():
    normal = dist.MvNormal(np.zeros(2), np.array([[1, 0.5], [0.5, 1]]))
    assert_near(ub.integrate(lambda x: np.ones(len(x)), normal, lower=0, seed=1), 1 / 3)
    shares, flat = dist.Dirichlet([2, 3, 5]), dist.Dirichlet([1, 1, 1])
    assert_near(ub.integrate(lambda w: w[:, 0], shares, proposal=flat, seed=1), 0.2)


def test_an_integral_that_overflows_keeps_its_log():
    found = ub.integrate(lambda x: 1000 + x, **UNIT, log=True, seed=1)
    assert abs(found.log_value - 1000 - math.log(math.e - 1)) < 4 * found.log_se < 0.01
    assert "exp(1000.54" in str(found)


@pytest.mark.parametrize(
    ("function", "options", "note"),
    [
        (lambda z: z > 4, {"under": STANDARD}, "carry the whole sum"),
        (lambda z: z > 9, {"under": STANDARD}, "zero at every point"),
        (lambda x: x**-0.6, UNIT, "no variance"),
        (lambda x: x, {"under": dist.Cauchy(0, 1)}, "proposal"),
        (square, {"log_density": lambda x: -np.abs(x) / 3, "proposal": STANDARD}, "weights"),
    ],
)
def test_an_error_bar_that_cannot_be_believed(function, options, note):
    found = ub.integrate(function, **options, seed=1)
    assert not found.reliable
    assert note in str(found)


def laplace(function, *under, **options):
    return ub.integrate(function, *under, method="laplace", seed=1, **options)


def test_laplaces_method_gives_stirlings_formula():
    found = laplace(lambda x: x**10 * np.exp(-x), lower=0)
    assert found.value == pytest.approx(3_598_695.6, abs=0.05)
    assert found.reliable


def test_laplaces_method_is_exact_for_a_far_and_narrow_normal_curve():
    n, hessian, centre = 1e4, np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([500.0, -70.0])
    found = laplace(
        lambda x: -n * (7 + (x - centre) @ hessian @ (x - centre) / 2), shape=2, log=True
    )
    assert found.log_value == pytest.approx(-7 * n + math.log(2 * math.pi / n / 5**0.5), abs=1e-6)
    assert found.reliable


def test_laplaces_method_under_a_distribution():
    assert laplace(np.exp, dist.Normal(1, 2)).value == pytest.approx(math.exp(3))


def test_laplaces_method_adds_up_the_modes():
    found = laplace(lambda x: -50 * (x**2 - 1) ** 2, log=True)
    assert found.value == pytest.approx(2 * math.sqrt(2 * math.pi / 400), rel=1e-5)


@pytest.mark.parametrize(
    ("log_function", "bounds"),
    [(lambda x: -(x**4) - 0.01 * x**2, {}), (lambda x: -(x**2), {"lower": -0.2})],
    ids=["flat top", "cut off"],
)
def test_laplaces_method_says_when_it_is_poor(log_function, bounds):
    found = laplace(log_function, log=True, **bounds)
    assert not found.reliable
    assert "not close to a normal curve" in str(found)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (cubic, {"under": (0, 1)}, "`lower=`"),
        (cubic, {"under": dist.Flat()}, "normalised"),
        (cubic, {"lower": 0}, "infinite range"),
        (cubic, {"lower": 1, "upper": 0}, "below"),
        (cubic, {"lower": [0, 0], "upper": [1, 1, 1]}, "shape of a point"),
        (cubic, {**UNIT, "method": "sobel"}, "sobol"),
        (cubic, {**UNIT, "shape": 10**4}, "Lower `draws`"),
        (cubic, {**UNIT, "shape": 2}, "a number for each"),
        (math.exp, UNIT, "NumPy"),
        (np.log, {"lower": -1, "upper": 1}, "NaN"),
        (cubic, {"under": STANDARD, "proposal": dist.HalfNormal(1)}, "must reach"),
        (cubic, {"under": dist.Poisson(1), "proposal": STANDARD}, "must reach"),
        (cubic, {"log_density": bell, "proposal": dist.Exponential(rate=1)}, "cannot reach"),
        (cubic, {"log_density": bell, "proposal": dist.Uniform(-2.5, 9)}, "cannot reach"),
        (cubic, {"log_density": bell, "proposal": dist.Poisson(1)}, "cannot reach"),
        (
            cubic,
            {"under": dist.Binomial(2, 0.5), "proposal": dist.Categorical([0.5, 0, 0.5])},
            "cannot reach",
        ),
        (cubic, {"log_density": square}, "needs a `proposal`"),
        (cubic, {"log_density": square, "lower": 0, "proposal": STANDARD}, "no bounds"),
        (cubic, {"under": dist.Dirichlet([1, 1]), "method": "sobol"}, "quantile"),
        (np.exp, {**UNIT, "method": "laplace"}, "smooth mode"),
        (np.exp, {"under": dist.Poisson(1), "method": "laplace"}, "smooth density"),
        (math.exp, {"method": "laplace"}, "ub.math"),
    ],
)
def test_refusals(function, options, message):
    with pytest.raises(ub.UnibayesError, match=message):
        ub.integrate(function, **options, seed=1)


def test_a_proposal_may_have_a_gap_only_where_the_integrand_is_zero():
    gap = dist.Mixture([0.5, 0.5], dist.Uniform(np.array([-5, 1.0]), np.array([0.0, 5])))
    box = {"lower": -2, "upper": 2, "proposal": gap, "seed": 1}
    with pytest.raises(ub.ModelError, match="cannot reach"):
        ub.integrate(lambda x: x, **box)
    found = ub.integrate(lambda x: x * (x > 1), **box)
    assert abs(found.value - 1.5) < 4 * found.se


@pytest.mark.parametrize("far", [12, 30, 100])
def test_a_mode_that_no_draw_came_near_is_refused(far):
    def two_modes(x):
        return np.logaddexp(-(x**2) / 2, -((x - far) ** 2) / 2)

    with pytest.raises(ub.InferenceError, match="far from every draw"):
        ub.integrate(lambda x: x, log_density=two_modes, proposal=dist.Normal(0, 1.5), seed=1)


@pytest.mark.parametrize(("draws", "loc", "scale"), [(100, 0, 1), (1000, 0.7, 1), (1000, 0, 1.15)])
def test_a_tail_past_the_farthest_of_a_few_draws_is_no_missed_mode(draws, loc, scale):
    call = {"log_density": dist.Normal(loc, scale).log_prob, "proposal": dist.Normal(0, 1)}
    found = [ub.integrate(lambda x: x, **call, draws=draws, seed=seed) for seed in range(30)]
    assert abs(np.mean([x.value for x in found]) - loc) < 4 * found[0].se / np.sqrt(30)
