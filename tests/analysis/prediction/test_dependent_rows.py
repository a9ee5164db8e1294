"""Predictions that depend on the fitted rows: joint outcomes, processes and forecasts."""

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.fits import fit_with, predicted
from support.numerics import assert_moments
from support.shared import reference_table
from unibayes import dist

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")


def kernel(x):
    return np.exp(-0.5 * np.subtract.outer(x, x) ** 2) + 0.1 * np.eye(len(x))


def kriging(x, y):
    """The mean and sd at the last of `x`, given `y` at the others."""
    k = kernel(x)
    weights = np.linalg.solve(k[:-1, :-1], k[-1, :-1])
    return weights @ y, np.sqrt(k[-1, -1] - weights @ k[-1, :-1])


@ub.model
def process(x, y=None):
    ub.observe("y", dist.MvNormal(0, ub.latent("v", dist.HalfNormal(1)) * kernel(x)), y)


def test_missing_values_of_a_joint_outcome_are_drawn_given_the_rest():
    fit = fit_with(process([0, 1, 2], [1, 3, 2]), v=1)
    mean, sd = kriging([0, 1, 2, 1.5], [1, 3, 2])
    model = process([0, 1, 1.5, 2], [1, 3, np.nan, 2])
    assert_moments(predicted(model, fit)[..., 2], mean, sd)
    assert predicted(model, fit, kind="mean")[0, 0] == pytest.approx([0, 0, mean, 0])


@pytest.mark.parametrize(
    "model", [process([5, 6]), process([5, 6, 7]), process([2, 3, 4], [2, np.nan, np.nan])]
)
def test_a_joint_outcome_without_the_fitted_rows_is_refused(model):
    fit = fit_with(process([0, 1, 2.5], [1, 3, 2]), v=1)
    with pytest.raises(ub.ModelError, match="leaves out"):
        ub.predict(model, fit)
    assert_moments(predicted(model, fit, resample="y")[..., 0], 0, np.sqrt(1.1))
    assert_moments(predicted(process([0, 1, 2.5]), fit)[..., 0], 0, np.sqrt(1.1))


def test_a_process_may_be_centred_on_its_observed_values():
    @ub.model
    def centred(x, y):
        covariance = ub.latent("v", dist.HalfNormal(1)) * kernel(x)
        ub.observe("y", dist.MvNormal(np.nanmean(y), covariance), y)

    fit = fit_with(centred([0, 1, 2], [1, 3, 2]), 4, v=1)
    means = predicted(centred([0, 1, 1.5, 2], [1, 3, np.nan, 2]), fit, kind="mean")
    assert means[0, 0, 2] == pytest.approx(2 + kriging([0, 1, 2, 1.5], [-1, 1, 0])[0])


def test_independent_vectors_need_no_fitted_rows():
    @ub.model
    def pairs(y=None):
        mu = ub.latent("mu", dist.Normal(0, 10), shape=2)
        ub.observe("y", dist.MvNormal(mu, [[1, 0.5], [0.5, 1]]), y)

    fit = fit_with(pairs(np.zeros((5, 2))), mu=[1, 2])
    assert_moments(predicted(pairs(), fit)[..., 1], 2, 1)
    means = predicted(pairs([[3, np.nan], [np.nan, np.nan], [np.nan, 0]]), fit, kind="mean")
    assert means[0, 0] == pytest.approx(np.array([[1, 3], [1, 2], [0, 2]]))


def test_mauna_loa_in_january_1998():
    table = reference_table("mauna_loa")
    times = np.append(table.year + (table.month - 1) / 12, 1998)
    r = np.abs(np.subtract.outer(times, times))
    k = (
        34.4**2 * np.exp(-0.5 * (r / 41.8) ** 2)
        + 3.27**2 * np.exp(-0.5 * (r / 180) ** 2 - 2 * np.sin(np.pi * r) ** 2 / 1.44**2)
        + 0.446**2 * (1 + r**2 / (2 * 17.7 * 0.957**2)) ** -17.7
        + 0.197**2 * np.exp(-0.5 * (r / 0.138) ** 2)
        + 0.0336 * np.eye(len(r))
    )

    @ub.model
    def co2(y):
        ub.observe("y", dist.MvNormal(ub.latent("mu", dist.Flat()), k[: len(y), : len(y)]), y)

    fit = fit_with(co2(table.co2), 100, mu=table.co2.mean())
    draws = predicted(co2(np.append(table.co2, np.nan)), fit)[..., -1]
    assert_moments(draws, 365.15, 0.27)


@ub.model
def latent_process(x, whitened=False):
    ub.dim("x", x)
    if whitened:
        f = np.linalg.cholesky(kernel(x)) @ ub.latent("f", dist.Normal(0, 1), dims="x")
    else:
        f = ub.latent("f", dist.MvNormal(0, kernel(x)), dims="x")
    ub.observe("y", dist.Normal(f, 1), None)


@pytest.mark.parametrize("whitened", [False, True])
def test_a_latent_process_is_extended_given_its_fitted_values(whitened):
    x, f = [0.0, 1.0, 2.0], np.array([1, 3, 2])
    values = np.linalg.solve(np.linalg.cholesky(kernel(x)), f) if whitened else f
    fit = fit_with(latent_process(x, whitened), f=values)
    means = predicted(latent_process([*x, 1.5], whitened), fit, kind="mean")
    assert_moments(means[..., 3], *kriging([*x, 1.5], f))
    with pytest.raises(ub.ModelError, match="fitted label '0' is left out"):
        ub.predict(latent_process([1.5, 2.0], whitened), fit)
    if whitened:
        with pytest.raises(ub.ModelError, match="order matters"):
            ub.predict(latent_process([0.0, 1.0, 1.5, 2.0], whitened), fit)


@pytest.mark.parametrize(
    "combine",
    [
        lambda a, g: a.cumsum()[g],
        lambda a, g: a[g].cumsum(),
        lambda a, g: ub.math.scan(lambda c, x: (c + x, c + x), 0.0, a)[1][g],
    ],
)
def test_effects_that_bear_on_each_other_need_every_fitted_label(combine):
    @ub.model
    def walk(year):
        g = ub.index("year", year)
        a = ub.latent("a", dist.Normal(0, 1), dims="year")
        ub.observe("y", dist.Normal(combine(a, g), 1), None)

    fit = fit_with(walk([2001, 2002]), a=[1, 2])
    assert predicted(walk([2001, 2002, 2003]), fit).shape == (2, 1000, 3)
    with pytest.raises(ub.ModelError, match="left out"):
        ub.predict(walk([2003, 2004]), fit)


@ub.model
def autoregression(y=None, length=None):
    phi = ub.latent("phi", dist.Uniform(-1, 1))
    series = dist.Markov(lambda last, _: (dist.Normal(phi * last, 1), lambda y: y), 0.0)
    ub.observe("y", series, y, shape=length)


def test_a_forecast_spreads_as_it_runs_on():
    fit = fit_with(autoregression([1, 3, 5]), 4000, phi=0.9)
    y = predicted(autoregression([1, 3, 5, *[np.nan] * 12]), fit)
    assert_moments(y[..., 3], 4.5, 1)
    assert_moments(y[..., -1], 5 * 0.9**12, 2.2007)
    held_out = predicted(autoregression([1, 3, 5, 4]), fit, kind="log_density")
    assert held_out[0, 0, -1] == pytest.approx(stats.norm(4.5).logpdf(4))
    assert_moments(predicted(autoregression(length=3), fit)[..., 1], 0, np.sqrt(1.81))
    means = predicted(autoregression([1, 3, 5, np.nan, np.nan]), fit, kind="mean")
    np.testing.assert_allclose(means[0, 0, :4], [0, 0.9, 2.7, 4.5])
    assert_moments(means[..., 4], 4.05, 0.9)


@pytest.mark.parametrize("arguments", [{"length": 12}, {"y": [5, np.nan]}, {"y": [np.nan] * 3}])
def test_a_forecast_without_the_past_is_refused(arguments):
    with pytest.raises(ub.ModelError, match="a recursion"):
        ub.predict(autoregression(**arguments), fit_with(autoregression([1, 3, 5]), phi=0.9))


def test_a_scan_over_new_rows_alone_is_refused():
    @ub.model
    def stock(x, y=None):
        keep = ub.latent("keep", dist.Uniform(0, 1))
        _, level = ub.math.scan(lambda c, x: (keep * c + x,) * 2, 0.0, np.array(x, float))
        ub.observe("y", dist.Normal(level, 1), y)

    fit = fit_with(stock([8, 0], [8, 4]), keep=0.5)
    assert (predicted(stock([8, 0, 0], [8, 4, np.nan]), fit, kind="mean") == [8, 4, 2]).all()
    with pytest.raises(ub.ModelError, match="a recursion"):
        ub.predict(stock([0, 0]), fit)


def test_a_latent_series_runs_on_from_each_draw():
    @ub.model
    def level(years, drift):
        ub.dim("year", years)
        walk = dist.Markov(lambda last, d: (dist.Normal(last + d, 1), lambda y: y), 0.0, drift)
        ub.observe("y", dist.Normal(ub.latent("level", walk, dims="year"), 1), None)

    last = np.linspace(-100, 100, 2000)
    fit = fit_with(level([2001, 2002], np.zeros(2)), level=np.outer(last, [0, 1]))
    path = predicted(level(range(2001, 2005), np.array([0, 0, 1, 2])), fit, "level")
    assert_moments(path[..., 3] - last.reshape(2, -1), 3, np.sqrt(2))
    with pytest.raises(ub.ModelError, match="left out"):
        ub.predict(level([2003, 2004], np.zeros(2)), fit)
