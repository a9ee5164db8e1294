"""Missing and censored outcomes have the density of what was seen, on every back end."""

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special, stats

import unibayes as ub
from support.families import COV, FAMILIES, LOC, SCALARS, each
from support.numerics import assert_moments, build, finite_difference, slope_on
from support.shared import reference_table
from unibayes import density, dist, graph
from unibayes import math as m

NAN, INF = np.nan, np.inf


def standard(name):
    return ub.latent(name, dist.Normal(0, 1))


@ub.model
def mean_of(y, upper=None):
    ub.dim("day", ["Mon", "Tue", "Wed"])
    ub.observe("y", dist.Normal(standard("mu"), 1), y, dims="day", upper=upper)


def in_theta(make, size, y, upper=None):
    def model():
        theta = ub.latent("theta", dist.Flat(), shape=max(size, 1))
        ub.observe("y", make(*theta[:size]), y, upper=upper)

    return build(model)


def core_density(model, theta):
    return graph.evaluate([density.log_joint(model)], {model.latents[0].value: theta or [0]})[0]


def assert_density(backend, model, theta, exact):
    point = {"theta": theta}
    assert ub.log_density(model, point, backend=backend) == pytest.approx(exact(theta), rel=1e-9)
    slope = finite_difference(exact, theta)
    np.testing.assert_allclose(slope_on(backend, model, point), slope, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(
    "y",
    [
        [1, NAN, 3],
        [1, None, 3],
        pd.Series([1, pd.NA, 3], dtype="Int64"),
        pl.Series([1, None, 3]),
        np.ma.array([1, 99, 3], mask=[0, 1, 0]),
    ],
)
def test_a_missing_value_in_any_container_adds_no_term(y):
    expected = stats.norm.logpdf([0.5, 0.5, 2.5]).sum()
    assert ub.log_density(mean_of(y), {"mu": 0.5}) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_a_fit_keeps_missing_values_in_the_data_and_out_of_the_likelihood(quick_backend, tmp_path):
    options = {"backend": quick_backend, "chains": 1, "tune": 150, "draws": 400, "cores": 1}
    model = build(lambda: ub.observe("y", dist.Normal(standard("mu"), 1), [1, None, 3]))
    ub.infer(model, seed=1, **options).to_netcdf(tmp_path / "fit.nc")
    fit = az.from_netcdf(tmp_path / "fit.nc")
    assert_moments(fit.posterior["mu"], 4 / 3, 3**-0.5)
    np.testing.assert_array_equal(fit.observed_data["y"], [1, NAN, 3])
    assert list(fit.log_likelihood["y_dim_observed"].values) == [0, 2]
    expected = stats.norm.logpdf([1, 3], fit.posterior["mu"].values[..., None])
    np.testing.assert_allclose(fit.log_likelihood["y"], expected)


@each(FAMILIES)
def test_every_family_drops_a_missing_row(family):
    y = family.ours.sample(3, seed=1).astype(float)
    expected = family.scipy_log_prob(y[[0, 2]]).sum()
    y[1] = NAN
    model = in_theta(family.make, len(family.numbers), y)
    assert core_density(model, family.numbers) == pytest.approx(expected, rel=1e-9)


def test_missing_values_in_a_table_with_broadcast_parameters(quick_backend):
    y, rows, columns = np.array([[1, NAN, 0], [NAN, 4, 2]]), np.array([[1], [2]]), np.arange(1, 4)
    model = in_theta(lambda a, b: dist.Poisson(a * rows + b * columns), 2, y)

    def exact(theta):
        return np.nansum(stats.poisson.logpmf(y, theta[0] * rows + theta[1] * columns))

    assert_density(quick_backend, model, [0.7, 0.4], exact)


def test_a_missing_row_may_have_any_parameters(quick_backend):
    model = in_theta(lambda s: dist.Normal(0, m.sqrt(s * np.array([4, -1]))), 1, [1, NAN])
    assert_density(quick_backend, model, [1.0], lambda t: stats.norm.logpdf(1, 0, 2 * t[0] ** 0.5))


def test_missing_values_under_a_custom_density(quick_backend):
    model = in_theta(lambda r: dist.Custom(lambda y: m.log(r) - r * y, lower=0), 1, [1, NAN, 2])
    assert_density(quick_backend, model, [1.5], lambda t: 2 * np.log(t[0]) - 3 * t[0])


def test_an_outcome_that_is_all_missing_values(quick_backend):
    model = mean_of([None] * 3)
    assert ub.log_density(model, {"mu": 1}, backend=quick_backend) == pytest.approx(
        stats.norm.logpdf(1)
    )


VECTORS = np.array([[0.1, NAN, 2.5], [1, -1, 2], [NAN] * 3, [NAN, 0.3, NAN], [1.2, NAN, 1]])
JOINT_FORMS = {
    "cov": lambda a, s: dist.MvNormal(a * LOC, s * COV),
    "chol": lambda a, s: dist.MvNormal(a * LOC, chol=m.sqrt(s) * m.cholesky(COV)),
    "precision": lambda a, s: dist.MvNormal(a * LOC, precision=np.linalg.inv(COV) / s),
    "t": lambda a, s: dist.MvStudentT(7, a * LOC, scale=s * COV),
    "mixture": lambda a, s: dist.Mixture([0.3, 0.7], dist.MvNormal([a * LOC, -LOC], s * COV)),
}


def log_marginal(form, theta, row):
    seen = ~np.isnan(row)
    loc, cov = LOC[seen], theta[1] * COV[seen][:, seen]
    if form == "t":
        return stats.multivariate_t(theta[0] * loc, cov, 7).logpdf(row[seen])
    first, second = (
        stats.multivariate_normal(a * loc, cov).logpdf(row[seen]) for a in (theta[0], -1)
    )
    return special.logsumexp([first, second], b=[0.3, 0.7]) if form == "mixture" else first


@pytest.mark.parametrize("form", JOINT_FORMS)
def test_single_elements_of_a_vector_are_integrated_out(form):
    model, theta = in_theta(JOINT_FORMS[form], 2, VECTORS), [0.8, 1.3]
    term = density.terms(model)[-1]
    (pointwise,) = graph.evaluate([term.pointwise()], {model.latents[0].value: theta})
    assert term.rows.tolist() == [0, 1, 3, 4]
    np.testing.assert_allclose(
        pointwise, [log_marginal(form, theta, r) for r in VECTORS[term.rows]]
    )


def test_single_elements_on_each_back_end(quick_backend):
    model = in_theta(JOINT_FORMS["cov"], 2, VECTORS[:3])
    assert_density(
        quick_backend,
        model,
        [0.8, 1.3],
        lambda t: sum(log_marginal("cov", t, r) for r in VECTORS[:2]),
    )


@pytest.mark.parametrize("form", JOINT_FORMS)
def test_a_missing_value_is_drawn_given_the_rest_of_its_row(form):
    theta, count = [0.8, 1.3], 20_000
    model = in_theta(JOINT_FORMS[form], 2, VECTORS)
    settings = density.Settings(model, {"theta": np.tile(theta, (count, 1))}, count)
    draws = model.outcomes[0].distribution._simulate_given(
        np.random.default_rng(1), (5,), settings, VECTORS
    )
    grid = np.linspace(-25, 25, 251)
    for row in (0, 4):
        first, _, last = VECTORS[row]
        weights = special.softmax(
            [log_marginal(form, theta, np.array([first, x, last])) for x in grid]
        )
        mean = weights @ grid
        assert_moments(draws[None, :, row, 1], mean, np.sqrt(weights @ (grid - mean) ** 2))


@each(SCALARS)
def test_every_scalar_family_can_be_censored(family):
    low, middle, high = family.scipy.ppf([0.2, 0.5, 0.9])
    before = low - family.ours.support.is_discrete
    y, upper = [middle, -INF, low, NAN, low], [middle, high, INF, NAN, high]
    d = family.scipy
    expected = family.scipy_log_prob([middle])[0] + np.log(
        d.cdf(high) * d.sf(before) * (d.cdf(high) - d.cdf(before))
    )
    model = in_theta(family.make, len(family.numbers), y, upper)
    assert core_density(model, family.numbers) == pytest.approx(expected, rel=1e-8)


@pytest.mark.long
def test_each_kind_of_censoring(quick_backend):
    x = np.array([1, 2, 3, 1, 2, 3])
    y, upper = [1.5, -INF, 2, NAN, 0.5, 0], [1.5, 1, INF, INF, 3, 2]
    model = in_theta(lambda k, s: dist.Weibull(k, scale=s * x), 2, y, upper)

    def exact(theta):
        d = [stats.weibull_min(theta[0], 0, theta[1] * scale) for scale in x]
        between = d[4].cdf(3) - d[4].cdf(0.5)
        return np.log(d[0].pdf(1.5) * d[1].cdf(1) * d[2].sf(2) * between * d[5].cdf(2))

    assert_density(quick_backend, model, [1.4, 0.9], exact)


@pytest.mark.long
@pytest.mark.parametrize(
    ("make", "theta", "y", "upper", "exact"),
    [
        (lambda x: dist.Normal(x, 1), 0.0, 45, INF, lambda t: stats.norm.logsf(45 - t[0])),
        (lambda x: dist.Normal(x, 1), 0.0, -46, -45, lambda t: stats.norm.logcdf(-45 - t[0])),
        (dist.Poisson, 2.0, 4, INF, lambda t: stats.poisson.logsf(3, t[0])),
    ],
)
def test_censoring_in_a_tail(make, theta, y, upper, exact, quick_backend):
    assert_density(quick_backend, in_theta(make, 1, y, upper), [theta], exact)


def test_a_fit_knows_how_its_data_were_censored(tmp_path):
    model = mean_of([1, 2, 3], [1, INF, 3])
    assert "(observed, 1 censored)" in str(model)
    ub.infer(model, seed=1, log_likelihood=False).to_netcdf(tmp_path / "fit.nc")
    fit = az.from_netcdf(tmp_path / "fit.nc")
    np.testing.assert_array_equal(fit.constant_data["y_upper"], [1, INF, 3])
    pointwise = ub.log_likelihood(model, fit).log_likelihood["y"]
    np.testing.assert_allclose(pointwise.sel(day="Tue"), stats.norm.logsf(2, fit.posterior["mu"]))
    for other in (None, [1, 9, 3]):
        with pytest.raises(ub.ModelError, match="other censoring"):
            ub.log_likelihood(mean_of([1, 2, 3], other), fit)


@pytest.mark.parametrize(
    ("family", "y", "upper", "message"),
    [
        (dist.Normal(0, 1), [1, 2], [1, 1], "row 1 is above its upper bound"),
        (dist.Normal(0, 1), [1, 2], [1, NAN], "row 1 has no upper bound"),
        (dist.Normal(0, 1), [1, NAN], [1, 2], "row 1 has an upper bound but no value"),
        (dist.Normal(0, 1), [1, INF], [2, INF], "holds inf in row 1"),
        (dist.Normal(0, 1), [1, 2], [[3], [3]], r"\(2,\), but upper has \(2, 1\)"),
        (dist.HalfNormal(1), [1, -INF], [1, 0], "between -inf and 0.0 in row 1"),
        (dist.Poisson(1), [1, 2.2], [1, 2.8], "row 1 hold no whole number"),
        (dist.Poisson(1), [1, 2.7], [INF, 2.7], "2.7 in row 1"),
        (dist.Poisson(1), [NAN, 2.7], None, "2.7 in row 1"),
        (dist.MvNormal(LOC, COV), LOC, LOC + 1, "censored values.*not a scalar"),
        (dist.Custom(lambda y: -abs(y - y.max())), [1, NAN], None, "use one another's values"),
        (dist.Multinomial(3, [0.5, 0.5]), [[1, 2], [1, NAN]], None, "row 1 must be whole"),
    ],
)
def test_impossible_bounds_and_missing_values_are_refused(family, y, upper, message):
    with pytest.raises(ub.UnibayesError, match=message):
        build(lambda: ub.observe("y", family, y, upper=upper))


def test_a_failing_row_is_counted_as_in_the_data():
    model = in_theta(lambda top: dist.Uniform(0, top), 1, [NAN, 1, 5])
    assert "in row 2" in density.explain(model, {"theta": np.array([2.0])})


def test_lung_has_the_published_log_likelihood(quick_backend):
    lung = reference_table("lung")
    upper = lung["time"].where(lung["event"] == 1, INF)
    model = in_theta(lambda k, b: dist.Weibull(k, scale=m.exp(b)), 2, lung["time"], upper)
    ours = ub.log_density(model, {"theta": [1 / 0.7593936, 6.034904]}, backend=quick_backend)
    assert ours == pytest.approx(-1153.851188, abs=1e-6)
