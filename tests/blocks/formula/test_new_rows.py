"""What is predicted for a row depends on nothing but that row and the fit."""

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import integrate, stats
from scipy.special import expit, softmax

import unibayes as ub
from support.regressions import prior_as_fit, table
from unibayes import blocks, dist

DATA = table(42).assign(flag=lambda d: d.z > -2, n=np.arange(42) % 4)
DATA["a"] = pd.Categorical(DATA.a, ["a2", "a0", "a1"], ordered=True)


def means(model, fit, kind="mean"):
    return (
        ub.predict(model, fit, kind=kind, seed=1).posterior_predictive[model_outcome(fit)].values[0]
    )


def model_outcome(fit):
    return list(fit.observed_data.data_vars)[-1]


def assert_rows_stand_alone(f, fit, kind="mean", data=DATA):
    whole = means(f(data), fit, kind)
    bare = data.drop(columns=model_outcome(fit)).astype({"g": object})
    shuffled = bare.iloc[[20, 7, 33], ::-1].astype({"a": str} if "a" in bare else {})
    for rows, new in (
        ([13], bare.iloc[[13]]),
        ([20, 7, 33], pl.DataFrame(shuffled.to_dict("list"))),
    ):
        np.testing.assert_allclose(means(f(new), fit, kind), whole[:, rows], rtol=1e-7)


@pytest.mark.parametrize(
    "side",
    [
        "a * x + b:z + C(n, ref=2) + offset(log(w))",
        "0 + flag + I(x / sd(x)) + log(z - min(z) + 1) + scale(w)",
        "poly(x, 2) + bs(z, df=4) + ns(w, knots=c(2, 3)) + cut(n, 2)",
        "s(x, by=a) + s(z, w, k=5) + s(n, bs='cc', k=2)",
        "gp(x, by=b, k=5) + gp(z, w, k=4) + s(x, by=w, k=3)",
        "(1 + x + a | g) + (z || b) + (1 | a/n)",
        "mi(x) * b + mi(z) + (1 | g)",
        "te(x, z, k=c(3, 2), by=b) + poly(w, n, degree=2)",
        "mo(n) * x + mo(a) + b:flag:z",
        "mo(n) * b + mo(a, id=1) * x",
        ". - g",
    ],
)
@pytest.mark.long
def test_every_term(side):
    f = ub.formula(f"y ~ {side}")
    assert_rows_stand_alone(f, prior_as_fit(f(DATA), draws=2))


def test_a_monotonic_effect_knows_the_whole_numbers_within_its_range():
    f = ub.formula("y ~ mo(n)")
    fit = prior_as_fit(f(DATA[DATA.n != 1]))
    low, between, high = means(f({"n": [0, 1, 3]}), fit)[0]
    share = fit.posterior["mo(n)_share"].values[0, 0, 0]
    assert (between - low) / (high - low) == pytest.approx(share)
    with pytest.raises(ub.DataError, match=r"'n' is 4 in row 1.*from 0 to 3"):
        means(f({"n": [3, 4]}), fit)


@pytest.mark.parametrize(
    ("text", "family", "options", "kind"),
    [
        ("a ~ x * b", "ordinal", {}, "probabilities"),
        (
            "a ~ x + (1 | g)",
            "categorical",
            {"priors": {"a1_x": dist.Normal(0, 1)}},
            "probabilities",
        ),
        ("b ~ a", "bernoulli", {"priors": {"a": dist.Normal([0, 1], 1)}}, "mean"),
        ("cbind(n, 5 - n) | weights(w) ~ x", "binomial", {}, "mean"),
        ("n ~ x", "hurdle_poisson", {"p_zero": "~ a + (1 | g)"}, "mean"),
        ("Surv(w, flag) ~ a", "weibull", {}, "mean"),
    ],
)
@pytest.mark.long
def test_every_kind_of_outcome(text, family, options, kind):
    f = ub.formula(text, family, **options)
    assert_rows_stand_alone(f, prior_as_fit(f(DATA), draws=2), kind)


@ub.model
def of_blocks(rows):
    ring = [(f"g{i}", f"g{(i + 1) % 7}") for i in range(7)]
    parts = (
        blocks.spline("s", rows["x"], k=4, by=rows["a"]),
        blocks.gp("f", rows["z"], k=4),
        blocks.varying("b", rows["b"], {"w": rows["w"]}),
        blocks.bym2("g", rows["g"], ring),
        blocks.horseshoe("h", rows[[x for x in rows.columns if x in "xzw"]]),
        blocks.imputed("w", rows["w"], given=rows["x"]),
    )
    ub.observe("y", dist.Normal(sum(parts), 1), rows["y"] if "y" in rows.columns else None)


@pytest.mark.long
def test_every_block_from_a_loaded_fit(tmp_path):
    ub.save(prior_as_fit(of_blocks(DATA), draws=2), tmp_path / "fit.nc")
    assert_rows_stand_alone(of_blocks, az.from_netcdf(tmp_path / "fit.nc"))


@pytest.mark.long
def test_a_formula_from_a_loaded_fit(tmp_path):
    f = ub.formula("y ~ a * scale(x / w) + s(z) + C(n) + flag:w + (x | b/g)")
    ub.save(prior_as_fit(f(DATA), draws=2), tmp_path / "fit.nc")
    assert_rows_stand_alone(f, az.from_netcdf(tmp_path / "fit.nc"))


def test_held_out_outcomes_of_one_label_are_scored_as_that_label():
    f = ub.formula("b ~ x", "bernoulli")
    fit, rows = prior_as_fit(f(DATA), draws=2), DATA[DATA.b == "b1"]
    np.testing.assert_allclose(means(f(rows), fit, "log_density"), np.log(means(f(rows), fit)))


def test_new_dates_are_counted_from_the_first_fitted_one():
    days = pd.date_range("2020-03-01 12:00:00.000000001", periods=42, tz="UTC")
    data, f = DATA.assign(day=days), ub.formula("y ~ I((day - min(day)).dt.days)")
    fit = prior_as_fit(f(data))
    np.testing.assert_allclose(means(f(data[9:10]), fit), means(f(data), fit)[:, 9:10])


def test_a_nested_label_is_the_same_however_it_is_stored():
    data, f = DATA.assign(n=DATA.n.replace({2: 0.1})), ub.formula("y ~ (1 | flag:n)")
    fit = prior_as_fit(f(data), draws=2)
    for row, dtype in ((1, int), (2, np.float32)):
        new = data.iloc[[row]].astype({"n": dtype, "flag": int})
        np.testing.assert_allclose(means(f(new), fit), means(f(data), fit)[:, [row]])


def test_a_gap_keeps_its_imputed_value_only_among_the_fitted_rows():
    data, f = DATA.assign(x=DATA.x.mask(DATA.index == 0)), ub.formula("y ~ mi(x)")
    fit = prior_as_fit(f(data), draws=3)
    b = {name: x.values[0] for name, x in fit.posterior.data_vars.items()}
    fitted = b["Intercept"] + b["mi(x)"] * b["x_missing"][:, 0]
    np.testing.assert_allclose(means(f(data), fit)[:, 0], fitted)
    assert not np.isclose(means(f({"x": [None, 1.0]}), fit)[:, 0], fitted).any()


@pytest.mark.parametrize(
    ("side", "new", "message"),
    [
        ("b", {"b": ["b0", "b7"]}, "'b' is 'b7' in row 1, a level that the fit did not see"),
        ("C(n)", {"n": [9]}, "'C\\(n\\)' is 9 in row 0"),
        ("x", {"x": ["high"]}, "must be numbers"),
        ("gp(x)", {"x": [100.0]}, "too far from the fitted range"),
        ("x.rank()", {"x": [1.0, 2.0]}, "x"),
        ("I(x - x.groupby(g).transform('mean'))", {"x": [1.0, 2.0], "g": ["g0", "g0"]}, "x"),
    ],
)
def test_what_cannot_be_matched_is_refused(side, new, message):
    f = ub.formula(f"y ~ {side}")
    fit = prior_as_fit(f(DATA), draws=2)
    with pytest.raises(ub.UnibayesError, match=message):
        ub.predict(f(new), fit)


def at_one_point(f, count=1, **values):
    """A fit whose draws all have these values."""
    fit = prior_as_fit(f(DATA), draws=count)
    for name, value in values.items():
        fit.posterior[name].values[...] = value
    return fit


def test_given_new_typical_and_average_groups():
    f = ub.formula("n ~ 1 + (1 | g)", "poisson")
    fit = at_one_point(f, 4000, Intercept=5, g_sd=0.8, g_effect=0.5)
    given, new, same = np.log(means(f({"g": ["g1", "new", "new"]}), fit)).T
    np.testing.assert_allclose(given, 5.5)
    assert (new == same).all()
    assert stats.kstest(new, stats.norm(5, 0.8).cdf).pvalue > 0.001
    row = {"x": [0]}
    np.testing.assert_allclose(means(f(row, groups="typical"), fit), np.exp(5))
    np.testing.assert_allclose(means(f(row, groups="average"), fit), np.exp(5 + 0.8**2 / 2))
    draws = means(f(row, groups="average"), fit, "draw")[:, 0]
    expected = np.random.default_rng(0).poisson(np.exp(new))
    assert stats.ks_2samp(draws, expected).pvalue > 0.001


def test_the_average_over_one_of_two_groupings_with_slopes():
    f = ub.formula("flag ~ 1 + (x | g) + (1 | b)", "bernoulli", priors={"g_sd": dist.HalfNormal(1)})
    chol = [[1, 0], [0.6, 0.8]]
    fit = at_one_point(f, Intercept=1, g_sd=[1, 0.5], g_chol=chol, b_effect=[0.3, 9])
    sd = np.sqrt(1 + 2 * 0.6 * 0.5 * 2 + 0.5**2 * 2**2)
    expected = stats.norm(1.3, sd).expect(expit)
    found = means(f({"x": [2], "b": ["b0"]}, groups={"g": "average"}), fit)
    assert found.item() == pytest.approx(expected, abs=1e-5)


def test_the_average_of_a_categorical_outcome():
    f = ub.formula("a ~ (1 | g)", "categorical")
    fit = at_one_point(f, a0_Intercept=1, a1_Intercept=-1, a0_g_sd=1.5, a1_g_sd=0.5)
    z = np.linspace(-8, 8, 161)
    shares = softmax(np.broadcast_arrays(0, 1 + 1.5 * z[:, None], -1 + 0.5 * z), 0)
    expected = integrate.trapezoid(
        integrate.trapezoid(shares * np.outer(*[stats.norm.pdf(z)] * 2), z), z
    )
    found = means(f({"x": [0]}, groups="average"), fit, "probabilities")
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-4)


def test_the_average_of_the_groups_of_another_parameter():
    f = ub.formula("w ~ (1 | g)", "hurdle_gamma", p_zero="~ (1 | g)")
    fit = at_one_point(f, Intercept=1, g_sd=0.5, p_zero_Intercept=-1, p_zero_g_sd=1)
    expected = np.exp(1 + 0.5**2 / 2) * stats.norm(1, 1).expect(expit)
    assert means(f({"x": [0]}, groups="average"), fit).item() == pytest.approx(expected, rel=1e-5)
