"""R's spellings, against the same columns computed beforehand."""

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline

import unibayes as ub
from support.regressions import at_random, evaluated, linear_predictor, table
from unibayes import dist

DATA = table(30).assign(flag=lambda d: d.z > -2, day=pd.date_range("2020-01-20", periods=30))


def columns_of(side):
    """The design matrix that a formula's latents span."""
    model = ub.formula(f"y ~ {side}")(DATA)
    assert not model.objections
    zeros = {x.name: np.zeros(x.shape) for x in model.latents}
    units = [
        zeros | {x.name: unit.reshape(x.shape)}
        for x in model.latents[:-1]
        for unit in np.eye(x.value.size)
    ]
    return np.transpose([linear_predictor(model, unit) + 0 * DATA.x for unit in units])


def assert_same_span(a, b):
    assert a.shape[1] == np.linalg.matrix_rank(b) == np.linalg.matrix_rank(np.hstack([a, b]), 1e-8)


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("I((x - mean(x))^2 * sd(z))", (DATA.x - DATA.x.mean()) ** 2 * DATA.z.std()),
        ("{x * 2}", DATA.x * 2),
        ("log(w, 2)", np.log2(DATA.w)),
        ("scale(x)", (DATA.x - DATA.x.mean()) / DATA.x.std()),
        ("scale(x, scale = FALSE)", DATA.x - DATA.x.mean()),
        ("pmax(x - 3, 0)", (DATA.x - 3).clip(0)),
        (
            "ifelse(x > 3 & z < -2 | !flag, w, 0)",
            DATA.w * ((DATA.x > 3) & (DATA.z < -2) | ~DATA.flag),
        ),
        ('as.numeric(a %in% c("a0", "a2"))', DATA.a != "a1"),
        ("I(w %% 2)", DATA.w % 2),
        ("I(flag + (x > 3))", 1 * DATA.flag + (DATA.x > 3)),
        ("I(-flag - (x > 3))", -1 * DATA.flag - (DATA.x > 3)),
        ("exp(flag)", np.exp(1.0 * DATA.flag)),
        ("I(day.dt.year^3 * x)", 2020**3 * DATA.x),
        ("pmax(x, w, 3)", DATA[["x", "w"]].max(axis=1).clip(3)),
        ("I(x - mean(w, na.rm = TRUE))", DATA.x - DATA.w.mean()),
        ("as.integer(z)", DATA.z.astype(int)),
        ("as.numeric(day)", 18281 + np.arange(30)),
        ("as.numeric(day - min(day))", np.arange(30)),
        ("day.dt.month", DATA.day.dt.month),
        ("np.log(w).clip(0, 1)", np.log(DATA.w).clip(0, 1)),
    ],
)
def test_a_coefficient_has_the_name_and_the_column_as_written(text, column):
    model = ub.formula(f"y ~ {text}")(DATA)
    values = at_random(model)
    expected = values["Intercept"] + values[text] * column
    np.testing.assert_allclose(linear_predictor(model, values), expected)


def dummies(labels):
    return pd.get_dummies(labels).to_numpy(float)


POWERS = np.vander(DATA.x, 4)


@pytest.mark.parametrize(
    ("side", "expected"),
    [
        ("poly(x, 3)", POWERS),
        ("poly(x, 3, raw = T)", POWERS),
        ("bs(x, knots = c(3))", np.column_stack([POWERS, (DATA.x - 3).clip(0) ** 3])),
        ("cut(w, c(0, 2, 4, 5))", dummies(np.digitize(DATA.w, [2, 4]))),
        (
            "cut(w, quantile(w, c(0, 0.5, 1)), c('low', 'high'), include.lowest = TRUE)",
            dummies(DATA.w > DATA.w.median()),
        ),
        ("as.factor(round(w))", dummies(DATA.w.round())),
        ("0 + flag", dummies(DATA.flag)),
        ("0 + x:flag", dummies(DATA.flag) * DATA[["x"]].to_numpy()),
        ("0 + Intercept + x", POWERS[:, 2:]),
        ("-1 + `x` + x", POWERS[:, 2:3]),
        (
            "poly(x, z, degree = 2)",
            np.column_stack([POWERS[:, 1:], DATA.z, DATA.z**2, DATA.x * DATA.z]),
        ),
        ("b %in% a + a", dummies(DATA.a + DATA.b)),
        (". - day - g - a - b - flag", DATA[["x", "z", "w"]].assign(one=1).to_numpy()),
    ],
)
def test_terms_span_what_they_do_in_r(side, expected):
    assert_same_span(columns_of(side), expected)


@pytest.mark.parametrize(
    ("side", "same"),
    [
        ("a:b", "0 + a:b"),
        ("x + a:b:x", "a:b:x"),
        ("a:b:flag", "0 + a:b:flag"),
        ("flag + a:b:flag", "0 + a:b:flag"),
        ("a:b + flag:C(w > 3)", "a * b + flag * C(w > 3)"),
    ],
)
def test_cells_beside_what_they_span_have_no_spare_coefficient(side, same):
    found, expected = columns_of(side), columns_of(same)
    assert_same_span(found, expected)
    assert found.shape == expected.shape


def test_polynomials_in_two_columns_are_in_the_order_of_r():
    model = ub.formula("y ~ 0 + poly(x, z, degree=2, raw=TRUE)")({"x": [2], "z": [3], "y": [0]})
    values = {"poly(x, z, degree=2, raw=TRUE)": [1e8, 1e6, 1e4, 1e2, 1], "scale": 1}
    assert linear_predictor(model, values) == 2_04_03_06_09  # x, x², z, x z and z².


def test_a_monotonic_effect_takes_each_levels_share_of_the_steps():
    grades = pd.Categorical(["low", "high", "mid", "top"], ["low", "mid", "high", "top"], True)
    model = ub.formula("y ~ mo(grade)")({"grade": grades, "y": [1, 5, 2, 4]})
    values = at_random(model)
    rises = np.r_[0, np.cumsum(values["mo(grade)_share"])][[0, 2, 1, 3]]
    expected = values["Intercept"] + 3 * values["mo(grade)"] * rises
    np.testing.assert_allclose(linear_predictor(model, values), expected)


@pytest.mark.parametrize("mo", ["mo(n)", "mo(n, id=1)"])
def test_each_monotonic_coefficient_has_its_own_shares_unless_there_is_an_id(mo):
    data = DATA.assign(n=np.random.default_rng(0).choice([2, 3, 6], len(DATA)))
    model = ub.formula(f"y ~ {mo} * (a + z)")(data)
    values = at_random(model)

    def rise(term, cell=()):
        shares = values[f"{mo}_share"] if "id" in mo else values[f"{term}_share"][cell]
        return values[term][cell] * 4 * np.r_[0, shares.cumsum()][data.n - 2]  # 4 and 5 count too.

    expected = values["Intercept"] + rise(mo) + data.z * (values["z"] + rise(f"{mo}:z"))
    for cell, level in enumerate(["a1", "a2"]):
        expected += (data.a == level) * (values["a"][cell] + rise(f"{mo}:a", cell))
    np.testing.assert_allclose(linear_predictor(model, values), expected)


def test_natural_splines_are_the_cubic_ones_with_straight_ends():
    from scipy.linalg import null_space

    knots = np.pad(np.quantile(DATA.x, np.linspace(0, 1, 5)), 3, "edge")
    cubic = BSpline(knots, np.eye(7), 3)
    assert_same_span(
        columns_of("ns(x, df = 4)"), cubic(DATA.x) @ null_space(cubic(knots[[0, -1]], 2))
    )


def test_polynomials_are_scaled_as_in_r():
    model = ub.formula("y ~ poly(x, 2)")({"x": [1, 2, 3], "y": [1, 5, 2]})
    values = {"Intercept_centred": 0, "poly(x, 2)": [1, 10], "scale": 1}
    expected = np.array([-1, 0, 1]) / 2**0.5 + 10 * np.array([1, -2, 1]) / 6**0.5
    np.testing.assert_allclose(linear_predictor(model, values), expected)


@pytest.mark.parametrize(
    "term", ["relevel(a, ref = 'a1')", "factor(a, levels = c('a1', 'a0', 'a2'))"]
)
def test_a_reference_level(term):
    model = ub.formula(f"y ~ {term}")(DATA)
    assert model.coords[model.latents[1].dims[0]].tolist() == ["a0", "a2"]


def test_a_cyclic_basis_joins_the_ends_of_the_data():
    model = ub.formula("y ~ s(x, bs = 'cc')")(DATA)
    curve = linear_predictor(model, at_random(model))
    assert curve[DATA.x.argmin()] == pytest.approx(curve[DATA.x.argmax()])


def test_a_smooth_by_a_number_is_0_where_that_is():
    data = DATA.assign(w=DATA.w * DATA.flag)
    model = ub.formula("y ~ s(x, by=w)")(data)
    values = at_random(model)
    np.testing.assert_allclose(linear_predictor(model, values)[~DATA.flag], values["Intercept"])


def test_a_gap_is_imputed_from_its_own_group():
    model = ub.formula("y ~ mi(x) + (1 | g)")(DATA.assign(x=DATA.x.mask(DATA.index == 3)))
    values = at_random(model)
    mean = evaluated(model, model.latent("x_missing").prior.loc, values)
    assert mean == pytest.approx([values["x_mean"] + values["x_g_effect"][3]])


def test_every_default_that_is_printed_can_be_replaced_by_its_name():
    data = DATA.assign(z=DATA.z.mask(DATA.index == 3))
    text, options = "y ~ a * x + mi(z) + s(w) + gp(x) + (1 + x | g)", {"scale": "~ (1 | b)"}
    defaults = [x for x in ub.formula(text, **options)(data).latents if x.has_default_prior]
    priors = {x.name: x.prior if x.prior.event_shape else dist.HalfNormal(7) for x in defaults}
    model = ub.formula(text, priors=priors, **options)(data)
    assert not model.objections
    assert "(default)" not in repr(model)
    assert all(model.latent(name).prior == prior for name, prior in priors.items())
