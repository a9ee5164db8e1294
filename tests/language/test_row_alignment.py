"""One data set has one density in any container, and rows are never paired wrongly."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import unibayes as ub
from support.numerics import build
from unibayes import density, dist, graph
from unibayes import math as m

STANDARD = dist.Normal(0, 1)
EFFECTS = {"north": 0.4, "south": -0.2, "west": 0.1}


@ub.model
def visits(region, x, y, upper):
    codes = ub.index("region", region)
    a = ub.latent("a", STANDARD, dims="region")
    ub.observe("y", dist.Poisson(log_rate=x * ub.latent("b", STANDARD) + a[codes]), y, upper=upper)


def log_joint(model):
    a, b = (latent.value for latent in model.latents)
    point = {a: [EFFECTS[name] for name in model.coords["region"]], b: 0.3}
    return graph.evaluate([density.log_joint(model)], point)[0]


ROW = st.tuples(
    st.sampled_from(list(EFFECTS)), st.floats(-2, 2), st.none() | st.integers(0, 9), st.booleans()
)


@settings(max_examples=25)
@given(st.lists(ROW, min_size=1, max_size=8), st.randoms(use_true_random=False))
def test_one_data_set_has_one_density_in_any_container(rows, random):
    columns = dict(zip(("region", "x", "y"), map(list, zip(*rows, strict=True)), strict=False))
    columns["upper"] = [np.inf if at_least else y and float(y) for *_, y, at_least in rows]
    expected = stats.norm.logpdf([0.3, *(EFFECTS[name] for name in set(columns["region"]))]).sum()
    for region, x, y, at_least in rows:
        count = stats.poisson(np.exp(0.3 * x + EFFECTS[region]))
        expected += 0 if y is None else count.logsf(y - 1) if at_least else count.logpmf(y)

    frame = pd.DataFrame(columns)
    numbers = {key: np.array(columns[key], dtype=float) for key in ("x", "y", "upper")}
    tables = [
        columns,
        numbers | {"region": np.array(columns["region"])},
        columns | {"y": np.ma.masked_invalid(numbers["y"])},
        frame,
        frame.astype({"y": "Int64", "x": "Float64", "upper": "Float64", "region": "string"}),
        frame.astype({"y": "category", "region": "category"}),
        frame.iloc[random.sample(range(len(rows)), len(rows))],
        pl.DataFrame(columns, schema_overrides={"upper": pl.Float64}, strict=False),
    ]
    for table in tables:
        model = visits(*(table[key] for key in ("region", "x", "y", "upper")))
        assert log_joint(model) == pytest.approx(expected, rel=1e-10)


TABLE = pd.DataFrame({"g": ["a", "b", "a"], "x": [0.3, 0.1, 0.2], "y": [1.0, 2.0, 3.0]})
SORTED = TABLE.sort_values("x")


def slope():
    return ub.latent("b", STANDARD)


def by_group(labels):
    codes = ub.index("g", labels)
    return ub.latent("a", STANDARD, dims="g")[codes]


@pytest.mark.parametrize(
    "declare",
    [
        lambda: ub.observe("y", dist.Normal(SORTED.x * slope(), 1), TABLE.y),
        lambda: ub.observe("y", dist.Normal(m.log(SORTED.x) * slope(), 1), TABLE.y),
        lambda: ub.observe("y", dist.Normal(m.logit(SORTED.x) * slope(), 1), TABLE.y),
        lambda: ub.observe("y", dist.Normal(ub.data("x", SORTED.x) * slope(), 1), TABLE.y),
        lambda: ub.observe("y", dist.Normal(slope(), SORTED.x), TABLE.y),
        lambda: ub.observe("y", dist.Truncated(dist.Normal(slope(), SORTED.x), lower=0), TABLE.y),
        lambda: ub.observe("y", dist.Normal(by_group(SORTED.g), 1), TABLE.y),
        lambda: ub.observe(
            "y", dist.Normal(ub.data("x", SORTED[["x"]]) @ slope()[None], 1), TABLE.y
        ),
        lambda: ub.observe("y", dist.Normal(slope(), 1), TABLE.y, upper=SORTED.y + 9),
        lambda: ub.observe("y", dist.Normal(slope() * TABLE.x[:2], 1), TABLE.y[1:]),
        lambda: ub.factor("y", slope() * SORTED.x + TABLE.y),
    ],
)
def test_columns_whose_indexes_disagree_are_refused(declare):
    with pytest.raises(ub.DataError, match=r"'y' pairs .* indexes disagree: row 0"):
        build(declare)


@pytest.mark.parametrize("x", [SORTED.x.to_numpy(), pl.Series(SORTED.x.to_numpy()), SORTED.x])
def test_a_column_with_no_index_or_the_same_is_paired_by_position(x):
    model = build(lambda x: ub.observe("y", dist.Normal(x * slope(), 1), SORTED.y), x)
    expected = stats.norm.logpdf([1, *(SORTED.y - SORTED.x)]).sum()
    assert ub.log_density(model, {"b": 1}) == pytest.approx(expected)


def test_tables_of_one_length_that_never_meet_row_by_row_are_accepted():
    def model():
        b = slope()
        ub.observe("first", dist.Normal(b * TABLE.x, 1), TABLE.y)
        ub.observe("second", dist.Normal((b * TABLE.x)[SORTED.index.to_numpy()], 1), SORTED.y)

    expected = stats.norm.logpdf(1) + 2 * stats.norm.logpdf(TABLE.y - TABLE.x).sum()
    assert ub.log_density(build(model), {"b": 1}) == pytest.approx(expected)


COLUMNS = {"x": [0.5, 2.0, -1.0, 4.0], "k": [0, 2, 1, 0], "on": [True, False, True, True]}


@pytest.mark.parametrize(
    "predictor",
    [
        lambda d: d["x"][1:] - d["x"][:-1],
        lambda d: d["x"][1:] - d["x"][1:][1] + d["x"][-1],
        lambda d: d["x"][np.array([3, 3, 0, 1])] + d["k"],
        lambda d: d["x"][d["on"]],
        lambda d: (1 - d["on"]) * d["x"] ** 2,
        lambda d: (d["x"] > 1) * (d["x"] - np.mean(d["x"])),
        lambda d: np.column_stack([d["x"], d["k"].astype(float)]) @ [1, 2],
        lambda d: d["x"] + pd.Series([1, 2, 3, 4], index=[3, 2, 1, 0]),
    ],
)
def test_polars_columns_are_paired_by_position_as_arrays_are(predictor):
    def model(table):
        ub.deterministic("mean", predictor(table) * slope())

    arrays = {name: np.array(column) for name, column in COLUMNS.items()}
    np.testing.assert_allclose(
        recorded(build(model, pl.DataFrame(COLUMNS)), 2), 2 * predictor(arrays)
    )


def recorded(model, b):
    return graph.evaluate([model.deterministics[0].value], {model.latents[0].value: b})[0]


def test_a_polars_table_keeps_its_own_methods():
    def model(table):
        kept = table.lazy().filter(pl.col("on")).collect()
        spread = kept.get_column("x").abs() / kept["x"].std()
        ub.deterministic("mean", (spread + (kept["k"].cast(pl.UInt32) - 1)) * slope())

    x = np.array([0.5, -1, 4])
    expected = np.abs(x) / x.std(ddof=1) + [-1, 0, -1]
    np.testing.assert_allclose(recorded(build(model, pl.DataFrame(COLUMNS)), 1), expected)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_tables_stand_on_the_left_of_a_matrix_product(kind):
    def model(table):
        b = ub.latent("b", STANDARD, shape=2)
        ub.deterministic("mean", (2 * table[["x", "k"]]) @ b + table["x"][:2] @ b)

    expected = 2 * np.array(COLUMNS["x"]) + 20 * np.array(COLUMNS["k"]) + 20.5
    np.testing.assert_allclose(recorded(build(model, kind(COLUMNS)), [1, 10]), expected)
    with pytest.raises(ub.DataError, match=r"\[x, k\].* missing a value in row 2, column 1"):
        build(model, kind(COLUMNS | {"k": [0, 2, None, 0]}))


@pytest.mark.parametrize(
    "effect",
    [
        lambda u, g: ub.latent("a", dist.Normal(slope() * u, 1), dims="g")[g],
        lambda u, g: (slope() * u + ub.latent("a", STANDARD, dims="g"))[g],
        lambda u, g: slope() * ub.data("u", u)[g],
    ],
)
def test_a_predictor_of_groups_must_be_in_their_order(effect):
    def model(u):
        ub.observe("y", dist.Normal(effect(u, ub.index("g", TABLE.g)), 1), TABLE.y)

    u = pd.Series([1.0, 2.0], index=["b", "a"])
    with pytest.raises(ub.DataError, match=r"'u', used by .* in another order"):
        build(model, u)
    assert str(build(model, u.sort_index())) == str(build(model, u.to_numpy()))


def test_a_table_with_a_row_for_each_label_may_be_in_any_order():
    def model(table):
        ub.observe("y", dist.Normal(by_group(table.index), table.error), table.y)

    table = pd.DataFrame({"y": [1.0, 2.0], "error": [1.0, 3.0]}, index=["b", "a"])
    expected = stats.norm.logpdf([2, 1]).sum() + stats.norm.logpdf(0, 0, [1, 3]).sum()
    assert ub.log_density(build(model, table), {"a": [2, 1]}) == pytest.approx(expected)
