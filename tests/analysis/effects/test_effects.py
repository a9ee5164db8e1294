"""Effects against their closed forms at each draw. Draws of a prior stand in for a fit."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

import unibayes as ub
from support.regressions import prior_as_fit, table
from unibayes import dist

DATA = table(30).assign(flag=lambda d: d.z > -2, n=np.arange(30) % 4)


def fitted(text, family="normal", data=DATA, **options):
    f = ub.formula(text, family, **options)
    fit = prior_as_fit(f(data), draws=5)
    return f, fit, {name: x.values[0] for name, x in fit.posterior.data_vars.items()}


def test_a_slope_goes_through_every_term_and_the_link():
    f, fit, b = fitted("flag ~ x + log(x) + x:w", "bernoulli")
    x, w = DATA.x.to_numpy()[:, None], DATA.w.to_numpy()[:, None]
    p = expit(b["Intercept"] + b["x"] * x + b["log(x)"] * np.log(x) + b["x:w"] * x * w)
    expected = (p * (1 - p) * (b["x"] + b["log(x)"] / x + b["x:w"] * w)).mean(0)
    np.testing.assert_allclose(ub.effects(f, fit, DATA, "x").draws["slope"], expected, rtol=2e-3)


@pytest.mark.parametrize(
    ("term", "x", "derivative"),
    [
        ("log1p(x)", np.r_[0, np.geomspace(100, 2e5, 29)], lambda x: 1 / (1 + x)),
        ("log(x)", np.geomspace(1e-8, 1, 30), lambda x: 1 / x),
        ("x", np.geomspace(1e-15, 1, 30), np.ones_like),
    ],
)
def test_a_slope_of_values_of_many_sizes(term, x, derivative):
    f, fit, b = fitted(f"y ~ {term}", data=DATA.assign(x=x))
    found = ub.effects(f, fit, DATA.assign(x=x), "x").draws["slope"]
    np.testing.assert_allclose(found, b[term] * derivative(x).mean(), rtol=2e-3)


@pytest.mark.parametrize("held", [lambda d: d, lambda d: pl.DataFrame(d.to_dict("list"))])
def test_contrasts_are_weighted_within_each_value_of_by(held):
    f, fit, b = fitted("y ~ a * x", weights="n")
    found = ub.effects(f, fit, held(DATA), "a", by="b")
    assert found.table.index.tolist()[:2] == [("b0", "a1 - a0"), ("b0", "a2 - a0")]
    rows = DATA[DATA.b == "b1"]
    expected = b["a"][:, 1] + b["a:x"][:, 1] * np.average(rows.x, weights=rows.n)
    np.testing.assert_allclose(found.draws["b1", "a2 - a0"], expected)


@pytest.mark.parametrize(
    ("side", "of", "at", "name", "expected"),
    [
        ("C(n)", "n", None, "3 - 0", lambda b: b["C(n)"][:, 2]),
        ("flag", "flag", None, "True - False", lambda b: b["flag"]),
        ("x", "x", [1, 4], "4 - 1", lambda b: 3 * b["x"]),
        ("abs(n - 1.5)", "n", None, "slope", lambda b: -2 / 30 * b["abs(n - 1.5)"]),
        ("n", "n", None, "slope", lambda b: b["n"]),
    ],
)
def test_what_is_contrasted(side, of, at, name, expected):
    f, fit, b = fitted(f"y ~ {side}")
    np.testing.assert_allclose(ub.effects(f, fit, DATA, of, at=at).draws[name], expected(b), 1e-6)


def test_a_level_may_be_one_that_these_rows_lack():
    f, fit, b = fitted("y ~ a")
    found = ub.effects(f, fit, {"a": ["a1"]}, "a", at=["a0", "a2"])
    np.testing.assert_allclose(found.draws["a2 - a0"], b["a"][:, 1])


def test_the_slope_at_one_row():
    f, fit, b = fitted("y ~ a + I(x^2 * sd(x))")
    found = ub.effects(f, fit, {"a": ["a1"], "x": [4]}, "x")
    np.testing.assert_allclose(found.draws["slope"], 8 * DATA.x.std() * b["I(x^2 * sd(x))"])


def test_an_ordinal_outcome_has_an_effect_on_each_category():
    f, fit, b = fitted("C(a, ['a2', 'a0', 'a1']) ~ flag", "ordinal")
    draws = ub.effects(f, fit, DATA, "flag").draws
    expected = expit(b["cutpoints"][:, 0] - b["flag"]) - expit(b["cutpoints"][:, 0])
    np.testing.assert_allclose(draws["a2", "True - False"], expected)
    np.testing.assert_allclose(draws.sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize(("rows", "tolerance"), [(30, 1e-9), (3000, 0.005)])
@pytest.mark.long
def test_the_curve_is_the_mean_if_every_row_had_the_value(rows, tolerance):
    data = table(rows).assign(flag=lambda d: d.z > -2)
    f, fit, b = fitted("flag ~ x + w", "bernoulli", data, priors={"w": dist.Normal(1, 0.1)})
    curve = ub.effects(f, fit, data, "x").curve
    grid, w = curve.index.to_numpy()[:, None, None], data.w.to_numpy()[:, None]
    expected = expit(b["Intercept"] + b["x"] * grid + b["w"] * w).mean((1, 2))
    np.testing.assert_allclose(curve["mean"], expected, atol=tolerance)


def test_a_model_function_of_ones_own_with_a_new_group():
    @ub.model
    def growth(rows):
        g = ub.index("g", rows.g)
        slopes = ub.latent("b", dist.Normal(2, 1e-3), dims="g")
        ub.observe("y", dist.Normal(slopes[g] * rows.x**2, 1), rows.get("y"))

    new = pd.DataFrame({"g": ["new"] * 3, "x": [1.0, 2, 6]})
    found = ub.effects(growth, prior_as_fit(growth(DATA), draws=5), new, "x", seed=1)
    np.testing.assert_allclose(found.draws["slope"], 12, rtol=0.003)


@pytest.mark.parametrize(
    ("side", "of", "options", "message"),
    [
        ("x", "xx", {}, "Did you mean 'x'"),
        ("x", "x", {"by": "bb"}, "Did you mean 'b'"),
        ("x", "x", {"at": [1]}, "from 2 to 100 values"),
        ("a", "a", {"at": ["a0", "a9"]}, "'a9'"),
        ("n + I(n > 1)", "n", {}, "jumps where 'n' is 1"),
        ("sqrt(n)", "n", {}, "'n' is .*infinitely steep"),
        ("log(w) + I(w > 2.5):b", "w", {}, "jumps where 'w' is 2.5,"),
        ("x + mi(gappy)", "x", {}, "what is drawn for 'gappy_missing'"),
    ],
)
def test_refusals(side, of, options, message):
    data = DATA.assign(gappy=DATA.w.mask(DATA.index == 3))
    f, fit, _ = fitted(f"y ~ {side}", data=data)
    with pytest.raises(ub.UnibayesError, match=message):
        ub.effects(f, fit, data, of, **options)


def test_the_plot_has_a_curve_and_the_rows_of_each_group():
    f, fit, _ = fitted("y ~ x * b")
    found = ub.effects(f, fit, DATA, "x", by="b")
    (ax,) = ub.plots(found)["effects"].axes
    assert [line.get_label() for line in ax.lines] == ["b0", "b1"]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), found.curve.loc["b1", "mean"])
    points = np.vstack([x.get_offsets() for x in ax.collections[1::3]])
    np.testing.assert_allclose(np.sort(points[:, 1]), np.sort(DATA.y))
