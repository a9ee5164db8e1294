import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import stats

import unibayes as ub
from support.models import schools
from support.numerics import assert_moments, build
from unibayes import dist
from unibayes import math as m

STANDARD = dist.Normal(0, 1)


@ub.model
def grouped(group, x, y):
    g = ub.index("group", group)
    a = ub.latent("a", STANDARD, dims="group")
    ub.observe("y", dist.Poisson(log_rate=x * ub.latent("b", STANDARD) + a[g]), y)


GROUP, X, Y = ["β", "α", "β", "北"], [0.5, -1.0, 2.0, 0.0], [2, 0, 1, 3]
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "numpy": np.array,
    "objects": lambda v: np.array(v, dtype=object),
    "masked": np.ma.array,
    "pandas": lambda v: pd.Series(v, index=[7, 3, 9, 1]),
    "nullable": lambda v: pd.Series(v).convert_dtypes(),
    "categorical": lambda v: pd.Series(
        v, dtype="category" if isinstance(v[0], str | int) else None
    ),
    "polars": pl.Series,
    "xarray": lambda v: xr.DataArray(np.array(v)),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_any_container_gives_one_density(container):
    model = grouped(*map(CONTAINERS[container], (GROUP, X, Y)))
    rate = np.exp(0.3 * np.array(X) + [0.2, 0.1, 0.2, -0.4])
    expected = stats.poisson(rate).logpmf(Y).sum() + stats.norm.logpdf([0.1, 0.2, -0.4, 0.3]).sum()
    assert list(model.coords["group"]) == ["α", "β", "北"]
    assert ub.log_density(model, {"a": [0.1, 0.2, -0.4], "b": 0.3}) == pytest.approx(expected)


def test_a_polars_frame_gives_columns_that_work_on_the_left():
    def model(frame):
        ub.observe("y", dist.Poisson(log_rate=frame["x"] * ub.latent("b", STANDARD)), frame["y"])

    polars, pandas = (build(model, kind({"x": X, "y": Y})) for kind in (pl.DataFrame, pd.DataFrame))
    assert ub.log_density(polars, {"b": 0.3}) == ub.log_density(pandas, {"b": 0.3})


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, [2, 2.7, 1, 3], "'y' is 2.7 in row 1"),
        (X, [2, 0, -1, 3], "'y' is -1 in row 2"),
        (X, [2, 0, np.inf, 3], "'y' holds inf in row 2"),
        ([0, np.inf, 1, 2], Y, "'x'.* holds inf in row 1"),
        ([0, 1, None, 2], Y, "'x'.* missing a value in row 2"),
        (pd.Series([0, 1, pd.NA, 2], dtype="Int64"), Y, "'x'.* missing a value in row 2"),
        (pl.Series([0.0, 1, None, 2]), Y, "'x'.* missing a value in row 2"),
        (np.ma.array(X, mask=[0, 0, 1, 0]), Y, "'x'.* missing a value in row 2"),
        ([0, 1, 2, "many"], Y, "'x' holds 'many' in row 3"),
        (pd.Series(pd.date_range("2020", periods=4)), Y, "'x' holds dates"),
    ],
)
def test_bad_data_is_refused_by_name_and_row(x, y, message):
    with pytest.raises(ub.DataError, match=message):
        grouped(GROUP, x, y)


def test_whole_floats_and_truth_values_are_counts():
    point = {"a": 0, "b": 1}
    expected = ub.log_density(grouped(GROUP, X, [1, 0, 1, 1]), point)
    for y in ([1.0, 0.0, 1.0, 1.0], [True, False, True, True]):
        assert ub.log_density(grouped(GROUP, X, y), point) == expected


def test_a_column_against_a_row_is_refused_with_both_shapes():
    with pytest.raises(ub.ModelError, match=r"\(3, 1\).*\(3,\)"):
        build(
            lambda: ub.observe(
                "y", dist.Normal(ub.latent("mu", STANDARD, shape=3), 1), [[1], [2], [4]]
            )
        )


@pytest.mark.parametrize("codes", [[1, 2, 3], [0, -1, 1], [0, 0.5, 1]])
def test_codes_out_of_range_are_refused(codes):
    with pytest.raises(ub.DataError, match=r"in row \d.*from 0 to 2"):
        build(lambda: ub.latent("a", STANDARD, shape=3)[np.array(codes)])


@pytest.mark.parametrize("name", ["draw", "chain", "kg/m", "group", "a", "a_dim_0", "", 3])
def test_names_that_a_result_cannot_hold_are_refused(name):
    def model():
        ub.dim("group", 2)
        ub.latent("a", STANDARD, shape=2)
        ub.latent(name, STANDARD)

    with pytest.raises(ub.ModelError, match="name"):
        build(model)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: ub.latent("a", STANDARD, dims="nowhere"), "Declare it first"),
        (lambda: ub.latent("a", stats.norm()), "needs a distribution"),
        (lambda: ub.latent("a", dist.Dirichlet([1, 1]), shape=3), "does not broadcast"),
        (lambda: ub.latent("a", dist.HalfNormal(1), init=-1), "init of 'a' is -1"),
        (lambda: ub.latent("a", STANDARD, ordered=True), "vector"),
        (lambda: ub.latent("a", STANDARD, shape=2, ordered=True, init=[1, 0]), "must increase"),
        (lambda: ub.latent("a", dist.Beta(1, 1), noncentered=True), "cannot be noncentered"),
        (lambda: ub.observe("y", dist.Gamma(2, rate=1), [1, 0]), "'y' is 0 in row 1"),
        (lambda: ub.observe("y", STANDARD, ub.latent("a", STANDARD)), "must be data"),
        (lambda: ub.index("g", ["a", None]), "missing in row 1"),
        (lambda: ub.dim("g", ["a", "a"]), "twice"),
        (lambda: (ub.dim("g", ["a"]), ub.index("g", ["a", "b"])), "'b' in row 1"),
        (lambda: (ub.dim("g", 3), ub.data("x", [1, 2], dims="g")), r"\(2,\).*\(3,\)"),
        (
            lambda: (ub.dim("g", ["a", "b"]), ub.data("x", pd.Series({"b": 1, "a": 2}), dims="g")),
            "another order",
        ),
        (lambda: ub.factor("f", schools().latents[0].value), "inside another"),
    ],
)
def test_mistakes_are_refused_at_definition(declare, message):
    with pytest.raises(ub.UnibayesError, match=message):
        build(declare)


def test_a_latent_of_another_model_is_refused():
    foreign = schools().latents[0].value
    with pytest.raises(ub.ModelError, match="not a latent of this model"):
        build(lambda: ub.factor("f", foreign))


def test_verbs_need_a_model():
    with pytest.raises(ub.ModelError, match=r"@ub\.model"):
        ub.latent("a", STANDARD)


@pytest.mark.parametrize(
    ("earlier", "labels", "order", "codes"),
    [
        (None, [10, 2, 10], [2, 10], [1, 0, 1]),
        (["z", "a", "q"], ["a", "z"], ["z", "a", "q"], [1, 0]),
        (3, [2, 0], [0, 1, 2], [2, 0]),
        (None, pd.Categorical(["lo", "hi"], ["lo", "mid", "hi"]), ["lo", "mid", "hi"], [0, 2]),
        (None, pl.Series(["hi", "lo"], dtype=pl.Enum(["lo", "hi"])), ["lo", "hi"], [1, 0]),
        (None, [("b", 10), ("b", 9)], ["(b, 9)", "(b, 10)"], [1, 0]),
        (None, pd.MultiIndex.from_tuples([("b", 1), ("a", 2)]), ["(a, 2)", "(b, 1)"], [1, 0]),
        (None, ["b", 1], ["1", "b"], [1, 0]),
        (
            pd.date_range("2020", periods=2),
            [datetime.date(2020, 1, 2)],
            list(pd.date_range("2020", periods=2)),
            [1],
        ),
    ],
)
def test_index_orders_and_codes_labels(earlier, labels, order, codes):
    def model():
        if earlier is not None:
            ub.dim("g", earlier)
        assert ub.index("g", labels).tolist() == codes

    assert build(model).coords["g"].tolist() == order


def test_xarray_inputs_bring_their_dims():
    table = xr.DataArray([[1, 2, 3], [4, 5, 6]], {"site": ["a", "b"], "year": [1, 2, 3]})
    model = build(lambda: (ub.data("x", table), ub.data("flipped", table, dims=("year", "site"))))
    assert [site.dims for site in model.data] == [("site", "year"), ("year", "site")]
    assert np.asarray(model.data[1].value)[2, 0] == 3


def test_a_model_prints_as_its_equations():
    assert str(grouped(GROUP, X, Y)).splitlines() == [
        "Model grouped",
        "  a[group] ~ Normal(0, 1)",
        "         b ~ Normal(0, 1)",
        "      y[4] ~ Poisson(log_rate=x * b + a[group])  (observed)",
    ]


def test_a_model_does_not_follow_later_changes_to_its_data():
    x = np.array(X)
    model = grouped(GROUP, x, Y)
    x[:] = 9
    point = {"a": 0, "b": 1}
    assert ub.log_density(model, point) == ub.log_density(grouped(GROUP, X, Y), point)


def test_a_deep_model_with_closures_pickles():
    def model():
        x = total = ub.latent("x", STANDARD)
        for _ in range(1500):
            total = 0.5 * total + x
        last, _ = m.scan(lambda carry, row: (carry + row * total, None), 0.0, [1, 2])
        custom = dist.Custom(
            lambda y: -((y - last) ** 2), sample=lambda rng, shape: 6 * x + np.zeros(shape)
        )
        ub.observe("y", custom, [5.0])

    copy = pickle.loads(pickle.dumps(build(model)))
    assert ub.log_density(copy, {"x": 1}) == pytest.approx(stats.norm.logpdf(1) - 1)
    prior = ub.sample_prior(copy, draws=3, seed=1)
    np.testing.assert_allclose(prior.prior_predictive["y"][..., 0], 6 * prior.prior["x"])


def test_fix_sets_a_latent_and_drops_its_prior():
    model, point = grouped(GROUP, X, Y), {"a": [0.1, 0.2, -0.4]}
    fixed = ub.fix(model, b=0.3)
    expected = ub.log_density(model, point | {"b": 0.3}) - stats.norm.logpdf(0.3)
    assert ub.log_density(fixed, point) == pytest.approx(expected)
    assert ub.sample_prior(fixed, draws=2, seed=1).constant_data["b"] == 0.3
    with pytest.raises(ub.ModelError, match="Did you mean 'theta'"):
        ub.fix(schools(), theat=0)
    with pytest.raises(ub.ModelError, match="do not suit 'theta'"):
        ub.fix(schools(), tau=-1)


def test_prior_draws_follow_the_hierarchy():
    prior = ub.sample_prior(schools(), draws=4000, seed=1)
    assert prior.prior["theta"].dims == ("chain", "draw", "school")
    assert_moments(prior.prior["theta"], 0, np.sqrt(50))
    assert_moments(prior.prior_predictive["y"][..., 0], 0, np.sqrt(50 + 15**2))


@pytest.mark.parametrize("gap", [0, 1])
def test_prior_draws_of_an_ordered_latent(gap):
    model = build(lambda: ub.latent("x", dist.Normal([0, gap], 1), ordered=True))
    difference = stats.truncnorm(-gap / np.sqrt(2), np.inf, gap, np.sqrt(2))
    draws = ub.sample_prior(model, draws=4000, seed=1).prior["x"]
    assert_moments(np.diff(draws), difference.mean(), difference.std())


def test_a_prior_that_cannot_be_sampled_is_named():
    with pytest.raises(ub.UnsupportedError, match="'tilt'"):
        ub.sample_prior(build(lambda: ub.factor("tilt", ub.latent("x", STANDARD))))
    with pytest.raises(ub.UnsupportedError, match=r"'x'.*improper"):
        ub.sample_prior(build(lambda: ub.latent("x", dist.Flat())))
