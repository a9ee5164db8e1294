import itertools
import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import unibayes as ub
from unibayes import dist

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")


def by_definition(x, y, h):
    def kernel(a, b):
        return np.exp(-np.square(a[:, None] - b).reshape(len(a), len(b), -1).sum(-1) / (2 * h**2))

    within = [(kernel(a, a).sum() - len(a)) / (len(a) * (len(a) - 1)) for a in (x, y)]
    return sum(within) - 2 * kernel(x, y).mean()


def estimate(fit, name):
    return fit.posterior[name].values[0, 0], fit.standard_errors[name].values


def test_the_estimate_is_the_unbiased_sum_across_tiles():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(700, 2)), rng.normal(0.3, 1, (530, 2))
    assert ub.mmd(x, y, bandwidth=0.8).value == pytest.approx(by_definition(x, y, 0.8), rel=1e-9)
    far = ub.mmd(x + 1e8, y + 1e8, bandwidth=0.8, permutations=0)
    assert float(far) == pytest.approx(by_definition(x, y, 0.8), rel=1e-5)


def test_two_normals_give_the_closed_form_and_the_error_is_honest():
    rng = np.random.default_rng(1)
    found = [
        ub.mmd(rng.normal(0, 1, 200), rng.normal(1, 1, 300), bandwidth=1, permutations=0)
        for _ in range(150)
    ]
    values = np.array([one.value for one in found])
    assert values.mean() == pytest.approx(0.177268, abs=3 * stats.sem(values))
    assert np.mean([one.se for one in found]) == pytest.approx(values.std(), rel=0.2)


def test_the_default_bandwidth_is_the_median_distance():
    assert ub.mmd([0, 1], [3, 7]).bandwidth == np.median([1, 3, 7, 2, 6, 4])
    assert ub.mmd([0] * 9, [0] * 8 + [2]).bandwidth == 2


def test_the_p_value_is_that_of_every_relabelling():
    pooled = np.array([0.1, 0.5, 1.9, 1.2, 2.5, 3.1, 0.8])
    splits = (np.isin(np.arange(7), rows) for rows in itertools.combinations(range(7), 3))
    values = np.array([by_definition(pooled[is_x], pooled[~is_x], 1) for is_x in splits])
    found = ub.mmd(pooled[:3], pooled[3:], bandwidth=1, permutations=5000, seed=1)
    assert found.p_value == pytest.approx(np.mean(values >= values[0]), abs=0.02)


def test_false_alarms_match_the_level_and_a_difference_is_found():
    rng = np.random.default_rng(2)
    pairs = zip(rng.normal(size=(2000, 12)), rng.normal(size=(2000, 8)), strict=True)
    p = np.array([ub.mmd(x, y, permutations=19, seed=rng).p_value for x, y in pairs])
    for level in (0.05, 0.2):
        assert stats.binomtest(int((p <= level).sum()), len(p), level).pvalue > 0.001
    assert "differ (p" in str(ub.mmd(rng.normal(0, 1, 200), rng.normal(0, 2, 200), seed=1))


def test_memory_is_bounded():
    x, y = np.random.default_rng(3).normal(size=(2, 2000))
    ub.mmd(x[:5], y[:5])
    tracemalloc.start()
    ub.mmd(x, y, permutations=20)
    mode = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert mode < 4000**2 * 8 / 8


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ([1], [1, 2], {}, "two or more"),
        ([1, np.nan], [1, 2], {}, "sample x"),
        (np.ones((3, 2)), np.ones((3, 4)), {}, "shape"),
        ([1, 2], [1, 2], {"bandwidth": 0}, "positive"),
        (np.zeros(200_000), [1, 2], {}, "at most"),
    ],
)
def test_bad_samples_are_refused(x, y, options, message):
    with pytest.raises(ub.UnibayesError, match=message):
        ub.mmd(x, y, **options)


def test_the_columns_of_frames_are_matched_by_name():
    x, y = np.random.default_rng(9).normal([0, 5], 1, (2, 40, 2))
    ours, theirs = (pd.DataFrame(values, columns=["a", "b"]) for values in (x, y))
    found = ub.mmd(ours, theirs[["b", "a"]], bandwidth=1, permutations=0)
    assert found.value == pytest.approx(by_definition(x, y, 1))
    with pytest.raises(ub.DataError, match="has the columns"):
        ub.mmd(ours, theirs.set_axis(["b", "c"], axis=1))


@ub.model
def normal(y):
    mu, sd = ub.latent("mu", dist.Normal(0, 10)), ub.latent("sd", dist.HalfNormal(10))
    ub.deterministic("variance", sd**2)
    ub.observe("y", dist.Normal(mu, sd), y)


@pytest.mark.parametrize(("mu", "sd"), [(5e4, 10), (5e6, 1e3)])
def test_data_thousands_of_sds_from_the_start_are_found(mu, sd):
    y = np.random.default_rng(10).normal(mu, sd, 200)
    fit = ub.infer(normal(y), "mmd", seed=1)
    for name, best in (("mu", y.mean()), ("sd", y.std())):
        value, error = estimate(fit, name)
        assert abs(value - best) < 2 * error < 0.2 * sd


def test_a_deterministic_has_an_error_by_the_delta_method():
    fit = ub.infer(normal(np.random.default_rng(11).normal(1, 2, 200)), "mmd", seed=1)
    sd, error = estimate(fit, "sd")
    assert estimate(fit, "variance") == pytest.approx((sd**2, 2 * sd * error), rel=1e-4)


@pytest.mark.parametrize("kind", [tuple, lambda x: x])
def test_predictors_may_be_a_tuple_or_a_range(kind):
    def line(rng, slope, x):
        return rng.normal(slope * np.array(x))

    @ub.model
    def trend(y):
        slope = ub.latent("slope", dist.Normal(0, 1))
        ub.observe("y", dist.Simulator(line, slope, kind(range(-30, 30))), y)

    x = np.arange(-30, 30)
    y = line(np.random.default_rng(12), -0.1, x)
    value, error = estimate(ub.infer(trend(y), "mmd", seed=1), "slope")
    assert abs(value - x @ y / (x @ x)) < 2 * error < 0.03


@ub.model
def location(y):
    mu = ub.latent("mu", dist.Normal(-5, 0.1))
    ub.observe("y", dist.Simulator(lambda rng, mu, n: rng.normal(mu, 1, n), mu, len(y)), y)


def test_a_location_survives_outliers_and_matches_the_exact_minimiser(tmp_path):
    y = np.random.default_rng(4).normal(300, 1, 300)
    y[:30] = 1e4
    fit = ub.infer(location(y), "mmd", bandwidth=1.0, seed=1)
    value, error = estimate(fit, "mu")

    # Under a normal model, only the cross term of the MMD depends on the location.
    def score(mu):
        return (y - mu) * np.exp(-((y - mu) ** 2) / 4)

    exact = optimize.brentq(lambda mu: score(mu).sum(), 299, 301)
    slope = (score(exact + 1e-5) - score(exact - 1e-5)).sum() / 2e-5
    assert value == pytest.approx(300, abs=3 * error)
    assert value == pytest.approx(exact, abs=0.2 * error)
    assert error == pytest.approx(np.linalg.norm(score(exact)) / abs(slope), rel=0.2)
    assert "prior is ignored" in fit.posterior.attrs["notes"]
    fit.to_netcdf(tmp_path / "fit.nc")
    again = az.from_netcdf(tmp_path / "fit.nc")
    assert ub.predict(location(y[:7]), again, seed=1).posterior_predictive["y"].shape == (1, 1, 7)


def test_standard_errors_cover_for_counts():
    @ub.model
    def counts(y):
        ub.observe("y", dist.Poisson(ub.latent("rate", dist.Flat(lower=0))), y)

    rng = np.random.default_rng(5)
    fits = [ub.infer(counts(rng.poisson(6, 60)), "mmd", seed=i) for i in range(12)]
    values, errors = np.array([estimate(fit, "rate") for fit in fits]).T
    assert 0.005 < stats.chi2(len(fits)).cdf(np.square((values - 6) / errors).sum()) < 0.995
    assert np.median(errors) == pytest.approx(1.1 * np.sqrt(6 / 60), rel=0.2)


def test_a_regression_keeps_rows_with_their_predictors():
    rng = np.random.default_rng(6)
    x = rng.normal(size=150)
    y = rng.normal(1 - 2 * x, 0.5)
    y[:10], y[10] = 50, np.nan

    @ub.model
    def line():
        b = ub.latent("b", dist.Normal(0, 1), shape=2)
        ub.observe("y", dist.Normal(b[0] + b[1] * x, 0.5), y)

    value, error = estimate(ub.infer(line(), "mmd", seed=1), "b")
    assert (np.abs(value - [1, -2]) < 4 * error).all()
    assert (error < 0.15).all()


def test_what_the_data_cannot_determine_has_no_error():
    @ub.model
    def twice(y):
        a, b = ub.latent("a", dist.Normal(0, 1)), ub.latent("b", dist.Normal(0, 1))
        ub.observe("y", dist.Normal(a + b, 1), y)

    with pytest.warns(ub.DiagnosisWarning, match="does not determine"):
        fit = ub.infer(twice(np.random.default_rng(7).normal(size=40)), "mmd", seed=1)
    assert np.isnan([estimate(fit, name)[1] for name in "ab"]).all()


def test_rows_that_differ_only_by_position_are_reported():
    def halves(rng, mu):
        return rng.normal(np.repeat(mu, 30))

    @ub.model
    def two_groups(y):
        ub.observe("y", dist.Simulator(halves, ub.latent("mu", dist.Normal(0, 3), shape=2)), y)

    with pytest.warns(ub.DiagnosisWarning, match="y: its rows differ by their position"):
        ub.infer(two_groups(halves(np.random.default_rng(8), [0, 3])), "mmd", seed=1)


def test_random_effects_are_refused():
    @ub.model
    def nested(y):
        tau = ub.latent("tau", dist.HalfNormal(1))
        ub.observe("y", dist.Normal(ub.latent("u", dist.Normal(0, tau), shape=6), 1), y)

    with pytest.raises(ub.UnsupportedError, match="no outcome uses 'tau'"):
        ub.infer(nested(np.arange(6.0)), "mmd")
