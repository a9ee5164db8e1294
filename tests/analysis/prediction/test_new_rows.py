"""A row's prediction does not depend on the other new rows or on their layout, or is refused."""

import collections
import dataclasses
import json
import pickle

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import sparse, special
from scipy.interpolate import BSpline

import unibayes as ub
from support.fits import fit_with, predicted
from support.numerics import assert_moments
from unibayes import dist, results

WIDE = dist.Normal(0, 10)


def means(model, fit, **options):
    return predicted(model, fit, kind="mean", **options)[0, 0].tolist()


def reloaded(fit, folder):
    ub.save(fit, folder / "fit.nc")
    return az.from_netcdf(folder / "fit.nc")


def unrecorded(fit):
    """As an older release wrote it."""
    fit = fit.copy()
    del fit.posterior.attrs["inputs"]
    return fit


def with_mean(mean):
    @ub.model
    def model(*args, y=None):
        ub.observe("y", dist.Normal(mean(*args), 1), y)

    return model


# Codes

ARMS = ["a", "b", "c"] * 2
BY_CODE = {
    "number": (lambda i: ub.latent("b", WIDE) * i, 5),
    "array": (lambda i: ub.latent("b", WIDE) * np.asarray(i, float), 5),
    "table": (lambda i: ub.latent("b", WIDE) * np.array([0, 1, 2])[i], 5),
    "dummies": (lambda i: np.eye(3)[i] @ ub.latent("b", WIDE, shape=3), [0, 5, 10]),
    "unlabelled": (lambda i: ub.latent("b", WIDE, shape=3)[i], [0, 5, 10]),
    "largest code": (lambda i: ub.latent("b", WIDE, shape=i.max() + 1)[i], [0, 5, 10]),
    "reference": (
        lambda i: ub.math.where(i == 0, 0, ub.latent("b", WIDE, dims="g")[i]),
        [7, 5, 10],
    ),
    "contrast": (lambda i: (b := ub.latent("b", WIDE, dims="g"))[i] - b[2] + 10, [1, 6, 11]),
    "centred": (lambda i: 5 + ((b := ub.latent("b", WIDE, dims="g")) - b.mean())[i], [1, 6, 11]),
    "running": (lambda i: ub.latent("b", WIDE, dims="g").cumsum()[i], [0, 5, 5]),
}


@pytest.mark.parametrize("use", BY_CODE)
def test_codes_mean_what_they_meant_in_the_fit(use):
    effect, b = BY_CODE[use]
    model = with_mean(lambda g: effect(ub.index("g", g)))
    fit = fit_with(model(ARMS, y=np.zeros(6)), 4, b=b)
    for new in (["c"], ["b"], ["c", "b"], pd.Categorical(["c", "a", "b"], ["c", "b", "a"])):
        assert means(model(new), fit) == [{"a": 0, "b": 5, "c": 10}[x] for x in new]


@pytest.mark.parametrize("by_dim", [False, True])
def test_a_latent_that_counts_the_levels_at_hand_keeps_the_fitted_ones(by_dim):
    def mean(g):
        ub.dim("groups", len(set(g)))
        size = {"dims": "groups"} if by_dim else {"shape": len(set(g))}
        return ub.latent("b", dist.Normal(50, 1), **size)[ub.index("g", g)]

    model = with_mean(mean)
    fit = fit_with(model(ARMS, y=np.zeros(6)), 400, b=[1, 5, 10])
    assert means(model(["c"]), fit) == [10]
    result = ub.predict(model(["c", "aa", "b"]), fit, kind="mean", seed=1).posterior_predictive
    assert result["y"].mean(("chain", "draw")).values == pytest.approx([10, 50, 5], abs=0.2)
    assert json.loads(result.attrs["new_labels"]) == {"g": ["aa"]}


@pytest.mark.parametrize(
    ("code", "new"),
    [
        (lambda g: pd.factorize(g)[0], "cab"),
        (lambda g: np.unique(g, return_inverse=True)[1], "bcd"),
    ],
)
def test_codes_by_hand_into_a_latent_that_counts_them_are_refused(code, new):
    model = with_mean(lambda g: ub.latent("b", WIDE, shape=len(set(g)))[code(np.array(g))])
    with pytest.raises(ub.ModelError, match="depends on the other new rows"):
        ub.predict(model(list(new)), fit_with(model(ARMS, y=np.zeros(6)), 4, b=[0, 5, 10]))


def test_codes_by_hand_in_order_of_appearance_are_refused():
    model = with_mean(lambda g: ub.latent("b", WIDE, shape=3)[pd.factorize(np.array(g))[0]])
    with pytest.raises(ub.ModelError, match="depends on the other new rows"):
        ub.predict(model(list("cab")), fit_with(model(ARMS, y=np.zeros(6)), 4, b=[0, 5, 10]))


def test_codes_survive_saving_pickling_and_fixing(tmp_path):
    model = with_mean(lambda g: ub.latent("a", WIDE) + ub.latent("b", WIDE) * ub.index("g", g))
    fit = fit_with(model(["no", "yes"], y=[0, 0]), 4, a=1, b=10)
    assert means(pickle.loads(pickle.dumps(model(["yes"]))), reloaded(fit, tmp_path)) == [11]
    assert means(ub.fix(model(["yes"]), a=3), fit) == [13]
    with pytest.raises(ub.DataError, match="'maybe' of 'g' was not in the fit"):
        ub.predict(model(["maybe", "yes"]), fit)
    assert means(model(["no", "yes"]), unrecorded(fit)) == [1, 11]
    with pytest.raises(ub.ModelError, match="does not record the levels of 'g'"):
        ub.predict(model(["yes"]), unrecorded(fit))


def test_an_older_fit_gives_its_levels_through_a_latent():
    model = with_mean(lambda g: BY_CODE["reference"][0](ub.index("g", g)))
    fit = unrecorded(fit_with(model(ARMS, y=np.zeros(6)), 4, b=[7, 5, 10]))
    assert means(model(["b", "c"]), fit) == [5, 10]


@ub.model
def classes(y=None):
    codes = ub.index("class", y)
    ub.observe(
        "y", dist.Categorical(ub.latent("p", dist.Dirichlet(np.ones(3)), dims="class")), codes
    )


def test_an_outcome_keeps_the_fitted_classes():
    fit = fit_with(classes(list("aabc")), 4, p=[0.7, 0.2, 0.1])
    assert np.exp(predicted(classes(["b"]), fit, kind="log_density")) == pytest.approx(0.2)
    chances = ub.predict(classes(), fit, kind="probabilities").posterior_predictive["y"]
    assert chances.sel({"class": "c"}).values == pytest.approx(0.1)
    with pytest.raises(ub.ModelError, match='kind="probabilities"'):
        ub.predict(classes(), fit, kind="mean")
    with pytest.raises(ub.UnibayesError):
        ub.predict(classes(list("abd")), fit, kind="log_density")
    with pytest.raises(ub.DataError, match="few levels of 'class'"):
        ub.infer(classes(["b"]))


def test_ordinal_probabilities_are_labelled_without_the_outcome():
    @ub.model
    def rating(x, y=None):
        cuts = ub.latent("cuts", WIDE, shape=2, ordered=True)
        ub.observe("y", dist.OrderedLogistic(x, cuts), None if y is None else ub.index("level", y))

    levels = ["Low", "Medium", "High"]
    with pytest.raises(ub.DataError, match="High < Low < Medium"):
        rating([0, 1, 2], levels)
    fit = fit_with(rating([0, 1, 2], pd.Categorical(levels, levels, True)), 4, cuts=[0, 1])
    y = ub.predict(rating([0.5, 2]), fit, kind="probabilities").posterior_predictive["y"]
    assert y["level"].values.tolist() == levels
    assert y.sel(level="High")[0, 0].values == pytest.approx(special.expit([-0.5, 1]))
    assert y.sum("level").values == pytest.approx(1)


def county_level(u, g):
    return ub.latent("a", dist.Normal(ub.latent("b", WIDE) * u, 1), dims="g")[g]


@pytest.mark.long
@pytest.mark.parametrize("new", [["c"], ["b", "c"], ["a", "b", "c", "d"], ["d", "a"]])
@pytest.mark.parametrize("source", ["declared", "grouped", "picked"])
def test_a_predictor_of_groups_stays_with_its_group(source, new):
    values = {"a": 1.0, "b": 5.0, "c": 2.0, "d": 3.0}

    def mean(table, names=None, u=None):
        if source == "declared":
            ub.dim("g", names)
        else:
            u = table.groupby("g")["u"].first().to_numpy()
        g = ub.index("g", table["g"])
        if source == "picked":
            return ub.latent("b", WIDE) * u[g] + ub.latent("a", dist.Normal(0, 1), dims="g")[g]
        return county_level(u, g)

    def model(labels, y=None):
        table = pd.DataFrame({"g": labels, "u": [values[x] for x in labels]})
        names = list(dict.fromkeys(labels))
        more = (names, np.array([values[x] for x in names])) * (source == "declared")
        return with_mean(mean)(table, *more, y=y)

    a = 0 if source == "picked" else [10, 20, 30]
    fit = fit_with(model(list("aaccdd"), np.zeros(6)), 400, b=10, a=a)
    got = predicted(model(new), fit, kind="mean").mean((0, 1))
    assert got == pytest.approx([10 * values[x] for x in new], abs=0.2)


grouped = with_mean(lambda g: (lambda i: ub.latent("a", WIDE, dims="g")[i])(ub.index("g", g)))
DAYS = pd.date_range("2020", periods=2, tz="UTC")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([False, True], [0, 1]),
        (np.float32([0.1, 0.2]), [0.1, 0.2]),
        (DAYS, DAYS.tz_convert("Europe/Paris")),
        ([b"a", b"b"], ["a", "b"]),
        ([("a", 1), ("a", 2)], [("a", 1.0), ("a", 2.0)]),
        (np.array(["1500-01-01", "2020-01-01"], "M8[D]"),) * 2,
    ],
)
def test_a_label_of_another_type_is_the_same_label(old, new, tmp_path):
    fit = reloaded(fit_with(grouped(old, y=[0, 0]), 4, a=[5, 9]), tmp_path)
    assert means(grouped(new[1:]), fit) == [9]


def test_new_labels_are_listed_and_near_misses_refused():
    fit = fit_with(grouped(["North", "South"], y=[0, 0]), 4, a=[5, 9])
    result = ub.predict(grouped(["South", "East"]), fit).posterior_predictive
    assert json.loads(result.attrs["new_labels"]) == {"g": ["East"]}
    assert result["g"].values.tolist() == ["North", "South", "East"]
    for label in ("north", " South"):
        with pytest.raises(ub.DataError, match="only by case, spaces"):
            ub.predict(grouped([label]), fit)
    centred = with_mean(lambda g: BY_CODE["centred"][0](ub.index("g", g)))
    with pytest.raises(ub.DataError, match="pools their effects"):
        ub.predict(centred(["a", "d"]), fit_with(centred(ARMS, y=np.zeros(6)), 4, b=[1, 2, 3]))


# Statistics

TABLE = pd.DataFrame(
    {
        "x": [1.0, 2.5, 4, 7, 3, 9, 5, 6],
        "k": [0, 1, 2, 0, 1, 2, 2, 1],
        "g": list("aabbccab"),
        "t": pd.date_range("2020", periods=8),
    }
)
NEW = TABLE.iloc[[5, 1, 2]].assign(x=[8.0, 2, 3.5])
STATISTICS = {
    "mean": lambda d: d.x - d.x.mean(),
    "in the graph": lambda d: (x := ub.data("x", d.x)) - x.mean(),
    "bare": lambda d: d.x.to_numpy() - np.median(d.x.to_numpy()),
    "minimum": lambda d: d.x - d.x.min(),
    "maximum": lambda d: d.x / d.x.max(),
    "first": lambda d: d.x - d.x.iloc[0],
    "median split": lambda d: d.x > d.x.median(),
    "rank": lambda d: d.x.rank(),
    "winsorised": lambda d: d.x.clip(upper=d.x.quantile(0.25)),
    "group mean": lambda d: d.x - d.groupby("g").x.transform("mean"),
    "whole-number groups": lambda d: d.x - d.groupby("k").x.transform("mean"),
    "factorize": lambda d: pd.factorize(d.g)[0],
    "trend": lambda d: np.arange(len(d)),
    "running sum": lambda d: d.x.cumsum(),
    "rounded": lambda d: d.x - round(d.x.mean(), -1),
    "first month": lambda d: (d.t + pd.Timedelta(days=45)).dt.month.pipe(lambda x: x - x.min()),
    "days since": lambda d: (d.t - d.t.min()).dt.days,
}
ROW_WISE = {
    "log": lambda d: np.log(d.x) + np.sqrt(d.k) + special.logit(d.x / 9.01),
    "lookup": lambda d: d.g.map({"a": 1, "b": 2, "c": 4}) + np.array([3, 1, 2])[d.k],
    "dict": lambda d: np.array([{"a": 1, "b": 2, "c": 4}[g] for g in d.g]),
    "across columns": lambda d: d[["x", "k"]].mean(axis=1) - d[["x", "k"]].max(axis=1),
    "bins": lambda d: np.digitize(d.x, [2, 5]) + d.t.dt.day + (d.g == "a"),
    "frozen": lambda d: (d.x - ub.frozen("m", d.x.mean())) / ub.frozen("s", d.x.std()),
    "frozen by group": lambda d: ub.frozen("m", d.groupby("g").x.mean())[ub.index("g", d.g)],
    "single precision": lambda d: d[["x", "k"]].to_numpy("float32") @ np.float32([0.3, 0.7]),
}


def slope_on(column):
    return with_mean(lambda *args: ub.latent("b", WIDE) * column(*args))


@pytest.mark.parametrize("name", STATISTICS)
def test_a_statistic_that_is_not_frozen_is_refused(name):
    model = slope_on(STATISTICS[name])
    fit = fit_with(model(TABLE, y=np.zeros(8)), 4, b=2)
    for new in (NEW, NEW[:1]):
        with pytest.raises(ub.ModelError, match="depends on the other new rows"):
            ub.predict(model(new), fit)
    assert means(model(TABLE), fit) == means(model(TABLE, y=np.ones(8)), fit)


@pytest.mark.parametrize("name", ROW_WISE)
def test_a_row_wise_transform_is_never_refused(name):
    model = slope_on(ROW_WISE[name])
    fit = fit_with(model(TABLE, y=np.zeros(8)), 4, b=2)
    whole = np.array(means(model(TABLE), fit))
    for rows in ([5], [0], [5, 0, 2]):
        assert means(model(TABLE.iloc[rows]), fit) == pytest.approx(whole[rows])


@pytest.mark.parametrize(
    "x", [[5], np.ones(1), pd.Series([5]), pl.Series([5]), xr.DataArray([5]), 5]
)
def test_a_statistic_of_one_row_is_found_in_any_container(x):
    @ub.model
    def model(x, n, y=None):
        centred = np.asarray(x) - np.mean(np.asarray(x))
        ub.observe("y", dist.Normal(ub.latent("b", WIDE) * centred, 1), y, shape=n)

    fit = fit_with(model([1.0, 2, 6], 3, np.zeros(3)), 4, b=2)
    with pytest.raises(ub.ModelError, match="depends on the other new rows"):
        ub.predict(model(x, 1), fit)


@pytest.mark.parametrize(
    ("column", "old", "new"),
    [
        (lambda x: pd.qcut(x, 2, labels=False), [1.0, 2, 5, 6], [10.0, 12]),
        (lambda g: pd.get_dummies(g).to_numpy() @ [1, 2], list("aabb"), list("cb")),
        (lambda X: X[0] - X[0].mean(), np.eye(2, 4), np.eye(2, 3)),
        (lambda d: (d.x - d.x.mean()).values, TABLE[:4].to_xarray(), NEW.to_xarray()),
        (lambda d: d.x - d.x.mean(), TABLE[:4].to_records(), NEW[:1].to_records()),
        (lambda d: (d.index - d.index[0]).days, TABLE[:4].set_index("t"), NEW[:1].set_index("t")),
    ],
    ids=["bins", "dummies", "sideways", "dataset", "records", "index"],
)
def test_a_statistic_is_found_where_a_plain_copy_would_hide_it(column, old, new):
    model = slope_on(column)
    with pytest.raises(ub.ModelError, match="depends on the other new rows"):
        ub.predict(model(new), fit_with(model(old, y=np.zeros(4)), 4, b=2))


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    x: object


class Plain:
    def __init__(self, x):
        self.x = x


HOLDERS = {
    "slots": (Slotted, lambda d: d.x),
    "object": (Plain, lambda d: d.x),
    "ordered dict": (lambda x: collections.OrderedDict(x=x), lambda d: d["x"]),
    "dicts": (lambda x: [{"x": v, "g": "a"} for v in x], lambda d: [r["x"] for r in d]),
    "tuples": (lambda x: [("a", v) for v in x], lambda d: [r[1] for r in d]),
    "objects": (lambda x: list(map(Slotted, x)), lambda d: [r.x for r in d]),
    "arrays": (lambda x: list(np.c_[x, x]), lambda d: [r[0] for r in d]),
    "text": (lambda x: list(map(str, x)), lambda d: list(map(float, d))),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_statistic_is_found_in_objects_and_in_lists_of_records(holder):
    hold, read = HOLDERS[holder]
    old, new = hold(np.array([1.5, 2, 6])), hold(np.array([4.5]))

    def on(column):
        return ub.model(
            lambda d, y=None: ub.observe("y", dist.Normal(ub.latent("b", WIDE) * column(d), 1), y)
        )

    centred, plain = on(lambda d: read(d) - np.mean(read(d))), slope_on(read)
    assert means(plain(new), fit_with(plain(old, y=np.zeros(3)), 4, b=2)) == [9]
    with pytest.raises(ub.ModelError, match="depends on the other new rows"):
        ub.predict(centred(new), fit_with(centred(old, y=np.zeros(3)), 4, b=2))


def test_a_function_with_no_parameters_is_judged_by_the_data_that_it_reads():
    def model(x, y=None, centre=np.mean):
        x = np.array(x)
        return ub.model(
            lambda: ub.observe("y", dist.Normal(ub.latent("b", WIDE) * (x - centre(x)), 1), y)
        )()

    fit = fit_with(model([1.0, 3], [0, 0]), 4, b=2)
    assert means(model([1.0, 3]), fit) == [-2, 2]
    assert means(model([5.0], centre=lambda x: 2), fit) == [6]
    with pytest.raises(ub.ModelError, match="through x"):
        ub.predict(model([5.0]), fit)


def test_a_statistic_is_found_in_a_deterministic_of_the_rows():
    @ub.model
    def model(x, centre, y=None):
        mu = ub.latent("b", WIDE) * x
        ub.deterministic("share", mu / mu.sum())
        ub.deterministic("centred", mu - centre(x))
        ub.observe("y", dist.Normal(mu, 1), y)

    fit, new = fit_with(model(np.arange(3.0), np.mean, np.zeros(3)), 4, b=2), np.array([1.0, 3])
    assert predicted(model(new, lambda x: 1), fit, "share")[0, 0].tolist() == [0.25, 0.75]
    with pytest.raises(ub.ModelError, match="What 'centred' is"):
        ub.predict(model(new, np.mean), fit)


def test_a_statistic_is_found_in_a_table_that_is_looked_up():
    model = slope_on(
        lambda rows, units: rows.merge(units.assign(u=units.u - units.u.mean()), "left").u.values
    )
    rows, units = pd.DataFrame({"g": ARMS}), pd.DataFrame({"g": list("abc"), "u": [1.0, 2, 6]})
    fit = fit_with(model(rows, units, y=np.zeros(6)), 4, b=1)
    assert means(model(rows[2:3], units), fit) == [3]
    with pytest.raises(ub.ModelError, match=r"through args\[1\]"):
        ub.predict(model(rows[2:3], units[1:]), fit)

    plain, centred = (slope_on(lambda g, u, k=k: (u - k * u.mean())[g].values) for k in (0, 1))
    u = units.set_index("g").u
    fit = fit_with(plain(ARMS, u, y=np.zeros(6)), 4, b=1)
    assert means(plain(["c", "c"], u[2:]), fit) == [6, 6]
    with pytest.raises(ub.ModelError, match="depends on the other new rows"):
        ub.predict(centred(["c", "c"], u[2:]), fit)


def test_the_mean_of_a_reference_group_is_found_wherever_its_rows_lie():
    model = slope_on(lambda d: d.x - d.x[d.g == "a"].mean())
    with pytest.raises(ub.ModelError, match=r"\['x'\]"):
        ub.predict(model(TABLE.iloc[[5, 1, 2]]), fit_with(model(TABLE, y=np.zeros(8)), 4, b=2))


def test_the_refusal_names_the_column():
    @ub.model
    def model(table):
        b = ub.latent("b", WIDE)
        ub.observe("y", dist.Normal(b * table["k"], table["x"] / table["x"].max()), None)

    fit = fit_with(model(pl.DataFrame({"k": [1, 2], "x": [1.0, 2]})), 4, b=2)
    with pytest.raises(ub.ModelError, match=r"through table\['x'\]"):
        ub.predict(model(pl.DataFrame({"k": [1], "x": [5.0]})), fit)


def test_what_only_looks_like_a_statistic_is_taken():
    @ub.model
    def model(x, z, knots, y=None):
        spread = 1 if y is None else np.std(y) + 1
        b = ub.latent("b", dist.Normal(0, spread / np.std([0, *x])))
        mu = b * (np.interp(z, knots, knots**2) + x - np.mean(x))
        ub.deterministic("average", mu.mean())
        ub.observe("y", dist.Normal(mu, 1), y)

    x, knots = np.array([1.0, 2, 3]), np.array([0.0, 1, 2])
    fit = fit_with(model(x, np.zeros(3), knots, [1, 5, 2]), 4, b=2)
    assert means(model(x, np.array([2.0, 2, 1]), knots), fit) == [6, 8, 4]

    polynomial = slope_on(lambda x, weights: np.polyval(weights, x))
    fit = fit_with(polynomial([1.0, 2, 3], [1, 1], y=np.zeros(3)), 4, b=2)
    for some in (fit, unrecorded(fit)):
        assert means(polynomial([4.0, 5], [1, 1]), some) == [10, 12]


def test_tables_of_other_things_may_be_as_long_as_the_new_rows():
    merged = slope_on(lambda rows, units: rows.merge(units, on="g", how="left")["u"].to_numpy())
    old, new = (pd.DataFrame({"g": list(g), "u": u}) for g, u in (("ab", [1, 2]), ("cb", [5, 2])))
    fit = fit_with(merged(old.loc[[0, 0, 1], ["g"]], old, y=np.zeros(3)), 4, b=1)
    assert means(merged(new[["g"]], new[::-1]), fit) == [5, 2]

    radial = with_mean(lambda x, k: abs(x[:, None] - k) @ ub.latent("b", WIDE, shape=len(k)))
    knots = np.arange(2.0)
    fit = fit_with(radial(knots, knots, y=[0, 0]), 4, b=1)
    assert means(radial(knots + 5, knots), fit) == [9, 11]

    enum = slope_on(lambda g: g.replace_strict({"a": 1, "b": 2}).to_numpy())
    levels = pl.Series(["a", "b"], dtype=pl.Enum(["a", "b"]))
    assert means(enum(levels[1:]), fit_with(enum(levels, y=[0, 0]), 4, b=1)) == [2]


def test_rows_may_be_sorted_lagged_sparse_or_coded_by_hand():
    ordered = slope_on(lambda x: np.sort(x))
    assert means(ordered([5.0, 1, 3]), fit_with(ordered([1.0, 2], y=[0, 0]), 4, b=2)) == [2, 6, 10]
    lagged = slope_on(lambda x: np.diff(x))
    assert means(lagged([5.0, 1, 3]), fit_with(lagged([1.0, 2], y=[0]), 4, b=2)) == [-8, 4]
    trend = slope_on(lambda x: np.cumsum(x))
    fit = fit_with(trend([1.0, 2], y=[0, 0]), 4, b=2)
    assert means(trend([1.0, 2, 4]), fit) == [2, 6, 14]
    assert means(trend([4.0, 1]), fit, resample="y") == [8, 10]
    design = with_mean(lambda X: X @ ub.latent("b", WIDE, shape=2))
    fit = fit_with(design(sparse.eye_array(2), y=[0, 0]), 4, b=[1, 10])
    assert means(design(sparse.coo_array([[2.0, 3]])), fit) == [32]

    def by_hand(g):
        codes, labels = pd.factorize(np.array(g))
        ub.dim("g", labels)
        return ub.latent("a", WIDE, dims="g")[codes]

    fit = fit_with(with_mean(by_hand)(ARMS, y=np.zeros(6)), 4, a=[1, 2, 3])
    assert means(with_mean(by_hand)(["c", "a", "c"]), fit) == [3, 1, 3]


def test_the_codes_and_dummies_of_a_categorical_are_the_fitted_ones():
    def mean(g):
        return ub.latent("b", WIDE) * g.cat.codes + pd.get_dummies(g).to_numpy().argmax(1)

    fit = fit_with(with_mean(mean)(pd.Series(ARMS, dtype="category"), y=np.zeros(6)), 4, b=10)
    assert means(with_mean(mean)(pd.Series(["c", "b", "c"], dtype="category")), fit) == [22, 11, 22]


def test_a_scored_outcome_must_not_be_scaled_by_its_own_rows():
    @ub.model
    def model(y, freeze):
        centre = ub.frozen("centre", np.mean(y)) if freeze else np.mean(y)
        ub.observe("y", dist.Normal(ub.latent("a", WIDE), 1), y - centre)

    fit = fit_with(model(np.array([1.0, 3]), True), 4, a=0)
    density = predicted(model(np.array([5.0]), True), fit, kind="log_density")
    assert density == pytest.approx(-4.5 - 0.5 * np.log(2 * np.pi))
    with pytest.raises(ub.ModelError, match="through y"):
        ub.predict(model(np.array([5.0]), False), fit, kind="log_density")


def test_frozen_knots_work_through_scipy_for_one_row(tmp_path):
    def mean(x):
        knots = np.pad(ub.frozen("knots", np.quantile(x, [0, 0.5, 1])), 3, mode="edge")
        return BSpline.design_matrix(x, knots, 3).toarray() @ ub.latent("w", WIDE, shape=5)

    model, w = with_mean(mean), [1, 4, 2, 8, 5]
    fit = reloaded(fit_with(model(np.linspace(0, 6, 7), y=np.zeros(7)), 4, w=w), tmp_path)
    right = BSpline([0] * 4 + [3] + [6] * 4, w, 3)
    for new in ([2.5], [1.0, 6.0]):
        assert means(model(np.array(new)), fit) == pytest.approx(right(new))


def test_a_model_with_no_function_is_judged_by_its_graph():
    model = slope_on(lambda x: (x := ub.data("x", x)) - x.mean())
    fit, new = fit_with(model([1.0, 2], y=[0, 0]), 4, b=2), model([4.0, 5, 6])
    with pytest.raises(ub.ModelError, match="statistic of 'x'"):
        ub.predict(new.with_sites(new.sites), fit)


# Columns

FRAME = pd.DataFrame({"age": [1.0, 2, 3], "dose": [0.0, 1, 5]})
BY_COLUMN = {
    "labelled": lambda X: ub.dim("k", ["age", "dose"]) or X @ ub.latent("b", WIDE, dims="k"),
    "unlabelled": lambda X: X @ ub.latent("b", WIDE, shape=2),
    "bare": lambda X: X.to_numpy() @ ub.latent("b", WIDE, shape=2),
    "data": lambda X: (ub.data("X", X) * ub.latent("b", WIDE, shape=2)).sum(1),
}


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("use", BY_COLUMN)
def test_columns_are_matched_by_name(use, kind):
    model = with_mean(BY_COLUMN[use])
    fit = fit_with(model(FRAME, y=np.zeros(3)), 4, b=[5, -3])
    assert means(model(kind({"dose": [0.0, 1], "age": [1.0, 1]})), fit) == [5, 2]
    with pytest.raises(ub.UnibayesError, match="weight"):
        ub.predict(model(kind({"age": [1.0], "weight": [0.0]})), fit)


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (lambda d: d.to_dict("records"), lambda X: pd.DataFrame(X).values),
        (lambda d: d.to_records(index=False), lambda X: pd.DataFrame(X).values),
        (lambda d: d.to_xarray(), lambda X: X.to_dataarray().values.T),
        (lambda d: d if len(d) > 1 else d.iloc[0], lambda X: np.atleast_2d(X.values)),
    ],
    ids=["dicts", "structured", "dataset", "row"],
)
def test_fields_of_records_are_matched_by_name(hold, read):
    @ub.model
    def model(X, y=None):
        ub.observe("y", dist.Normal(read(X) @ ub.latent("b", WIDE, shape=2), 1), y)

    fit = fit_with(model(hold(FRAME), np.zeros(3)), 4, b=[5, -3])
    assert means(model(hold(pd.DataFrame({"dose": [0.0], "age": [1.0]}))), fit) == [5]


def test_columns_made_inside_the_function_are_matched_by_name():
    def mean(g):
        dummies = ub.data("X", pd.get_dummies(pd.Categorical(g, list(dict.fromkeys(g)))))
        return dummies @ ub.latent("b", WIDE, shape=dummies.shape[1])

    fit = fit_with(with_mean(mean)(list("aab"), y=np.zeros(3)), 4, b=[1, 2])
    assert means(with_mean(mean)(list("bab")), fit) == [2, 1, 2]
    with pytest.raises(ub.ModelError, match="column 'c'"):
        ub.predict(with_mean(mean)(list("bcb")), fit)


def test_an_xarray_is_matched_by_its_dims_and_labels():
    model = with_mean(lambda X: X.values @ ub.latent("b", WIDE, shape=2))
    X = xr.DataArray(FRAME.to_numpy(), {"k": ["age", "dose"]}, ("row", "k"))
    fit = fit_with(model(X, y=np.zeros(3)), 4, b=[5, -3])
    assert means(model(X[:2, ::-1].T), fit) == [5, 7]


# Positions


@pytest.mark.parametrize("numbers", [lambda d: d.index, lambda d: np.arange(len(d)) + 1])
def test_row_numbers_are_no_labels(numbers):
    def mean(d):
        row = ub.index("row", numbers(d))
        return d.x + ub.latent("e", dist.Normal(0, 1), dims="row")[row]

    model, old, new = with_mean(mean), pd.DataFrame({"x": [1.0, 2, 3]}), pd.DataFrame({"x": [7.0]})
    fit = fit_with(model(old, y=np.zeros(3)), e=50)
    assert means(model(old), fit) == [51, 52, 53]
    with pytest.raises(ub.ModelError, match="numbers of the rows"):
        ub.predict(model(new), fit)
    assert_moments(predicted(model(new), fit, kind="mean", resample="e")[..., 0], 7, 1)


def test_an_imputed_value_is_not_taken_from_another_row():
    def mean(x):
        is_missing = np.isnan(x)
        z = ub.latent("z", dist.Normal(0, 1), shape=is_missing.sum())
        return ub.math.where(is_missing, z[np.maximum(is_missing.cumsum() - 1, 0)], x)

    model, x = with_mean(mean), np.array([1, np.nan, 3])
    fit = fit_with(model(x, y=np.zeros(3)), z=50)
    assert means(model(x), fit) == [1, 50, 3]
    assert_moments(predicted(model(np.array([np.nan, 2])), fit, kind="mean")[..., 0], 0, 1)
    with pytest.raises(ub.ModelError, match="belong to rows"):
        ub.predict(model(np.array([np.nan, 2, 7])), fit)


def test_a_list_of_missing_rows_does_not_carry_their_values_over():
    def mean(x, gaps):
        z = ub.latent("z", dist.Normal(0, 1), shape=len(gaps))
        return np.nan_to_num(x) + np.eye(len(x))[:, gaps] @ z

    model = with_mean(mean)
    fit = fit_with(model([1, np.nan, 3], [1], y=np.zeros(3)), z=50)
    assert_moments(predicted(model([2, np.nan], [1]), fit, kind="mean")[..., 1], 0, 1)


def test_coefficients_as_many_as_the_rows_are_kept():
    model = with_mean(lambda X: X @ ub.latent("b", WIDE, shape=2))
    assert means(model(np.ones((2, 2))), fit_with(model(np.eye(2), y=[0, 0]), 4, b=[1, 2])) == [
        3,
        3,
    ]


def test_a_differential_equation_keeps_its_start():
    def decay(times, **options):
        k = ub.latent("k", dist.LogNormal(0, 1))
        return ub.math.odeint(lambda y, t: -k * y, 10.0, np.array(times), **options)

    model, started = with_mean(decay), with_mean(lambda times: decay(times, start=0))
    fit = fit_with(model([0.0, 1.5], y=[10, 5]), 4, k=0.5)
    assert means(model([0.0, 5.5]), fit) == pytest.approx(10 * np.exp([0, -2.75]))
    assert means(started([5.5]), fit) == pytest.approx(10 * np.exp([-2.75]))
    assert means(model([5.5, 7.5]), fit, resample="y") == pytest.approx(10 * np.exp([0, -1]))
    with pytest.raises(ub.ModelError, match="start again"):
        ub.predict(model([5.5, 7]), fit)


# Formulas


@pytest.mark.long
@pytest.mark.parametrize("side", ["x * g + (1 + x | k)", "s(x) + scale(k) + C(k):x", "mi(x) + g"])
def test_every_term_of_a_formula_predicts_one_row(side, tmp_path):
    table = pd.concat([TABLE, TABLE.assign(x=TABLE.x**0.5)], ignore_index=True).assign(
        y=np.arange(16)
    )
    table.loc[3, "x"] = np.nan if "mi" in side else 7
    f = ub.formula(f"y ~ {side}")
    prior = results.group(ub.sample_prior(f(table), draws=1, seed=1), "prior")
    values = {x.name: prior[x.name].values[0, 0] for x in f(table).latents}
    fit = reloaded(fit_with(f(table), 4, **values), tmp_path)
    assert means(f(table[5:6][["k", "g", "x"]]), fit) == pytest.approx(means(f(table), fit)[5:6])


# The rule, on random models

TERMS = [
    lambda d, n: ub.latent(n, WIDE) * np.log(d["x"]),
    lambda d, n: ub.latent(n, WIDE) * (d["x"] - ub.frozen(f"{n}_centre", d["x"].mean())) ** 2,
    lambda d, n: ub.latent(n, WIDE) * ub.index("g", d["g"]),
    lambda d, n: (ub.index("g", d["g"]) != 0) * ub.latent(n, WIDE, dims="g")[ub.index("g", d["g"])],
    lambda d, n: ub.latent(n, WIDE, shape=3)[ub.index("h", d["h"])] * d["z"],
    lambda d, n: d[[x for x in d.columns if x in "xz"]] @ ub.latent(n, WIDE, shape=2),
    lambda d, n: ub.latent(n, WIDE) * (d["z"] > ub.frozen(f"{n}_cut", np.median(d["z"]))),
]


def random_table(rng, rows):
    g, h = (rng.permutation(np.resize(x, rows)) for x in (list("pqrs"), [30, 10, 20]))
    return pd.DataFrame({"x": rng.gamma(2, size=rows), "z": rng.normal(size=rows), "g": g, "h": h})


@pytest.mark.long
@pytest.mark.parametrize("seed", range(8))
def test_rows_together_alone_shuffled_or_laid_out_otherwise_agree(seed):
    rng = np.random.default_rng(seed)
    chosen = rng.choice(len(TERMS), 4, replace=False)
    model = with_mean(lambda d: sum(TERMS[i](d, f"b{i}") for i in chosen))
    old, new = random_table(rng, 12), random_table(rng, 4)
    fitted = model(old, y=np.zeros(12))
    fit = fit_with(fitted, 4, **{x.name: rng.normal(size=x.shape) for x in fitted.latents})
    assert means(model(old[-3:]), fit) == pytest.approx(means(fitted, fit)[-3:])

    together, order = np.array(means(model(new), fit)), rng.permutation(4)
    assert [means(model(new[i : i + 1]), fit)[0] for i in range(4)] == pytest.approx(together)
    assert means(model(new.iloc[order]), fit) == pytest.approx(together[order])
    other = new[rng.permutation(new.columns)]
    levels = pd.CategoricalDtype(rng.permutation(list("pqrs")))
    for table in (other.astype({"g": levels, "h": float}), pl.DataFrame(other.to_dict("list"))):
        assert means(model(table), fit) == pytest.approx(together)
