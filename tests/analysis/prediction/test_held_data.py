"""A statistic of the new rows is found wherever they are held, and however they are passed."""

import collections
import functools
import pickle
import types

import numpy as np
import pandas as pd
import polars as pl
import pytest

import unibayes as ub
from support.fits import fit_with, predicted
from unibayes import dist

OLD, REFUSAL = [1.5, 2.0, 6.0], "depends on the other new rows"


def means(model, fit):
    return predicted(model, fit, kind="mean")[0, 0].tolist()


def line(x, centre, y, **options):
    x = np.asarray(x, float)
    mean = ub.latent("b", dist.Normal(0, 10)) * (x - centre(x))
    ub.observe("y", dist.Normal(mean, 1), y, **options)


def assert_right_or_refused(model):
    """`model(x, centre, y)` regresses on `x - centre(x)`."""

    def frozen(x):
        return ub.frozen("centre", np.median(x)) + 0 / ub.frozen("scale", np.std(x))

    fit = fit_with(model(OLD, frozen, np.zeros(3)), 4, b=2)
    for new in ([4.5], [4.5, 3.0, 7.0]):
        assert means(model(new, frozen, None), fit) == [2 * (x - 2) for x in new]
    fit = fit_with(model(OLD, np.median, np.zeros(3)), 4, b=2)
    assert means(model(OLD, np.median, None), fit) == [-1, 0, 8]
    for new in ([4.5], [4.5, 3.0, 7.0]):
        with pytest.raises(ub.ModelError, match=REFUSAL):
            ub.predict(model(new, np.median, None), fit)


def arrow():
    return pytest.importorskip("pyarrow")


def table(x):
    return {"x": x, "g": ["a"] * len(x)}


HOLDERS = {
    "lazy": (lambda x: pl.LazyFrame(table(x)), lambda d: d.collect()["x"]),
    "arrow": (lambda x: arrow().table(table(x)), lambda d: d.column("x")),
    "arrow array": (lambda x: arrow().array(x), lambda d: d.to_pylist()),
    "by name": (lambda x: dict(zip("pqr", x, strict=False)), lambda d: list(d.values())),
    "by number": (lambda x: dict(enumerate(x)), lambda d: list(d.values())),
    "by pair": (lambda x: {("a", i): v for i, v in enumerate(x)}, lambda d: list(d.values())),
    "columns": (lambda x: pd.DataFrame(table(x)).to_dict(), lambda d: pd.DataFrame(d).x),
    "rows": (
        lambda x: pd.DataFrame(table(x)).to_dict("index"),
        lambda d: [row["x"] for row in d.values()],
    ),
    "one row": (
        lambda x: {"x": x, "z": x} if len(x) > 1 else {"z": 0.0, "x": x[0]},
        lambda d: np.atleast_1d(d["x"]),
    ),
    "one row after a lazy frame": (
        lambda x: pl.LazyFrame(table(x)) if len(x) > 1 else {"x": x[0], "g": "a"},
        lambda d: np.atleast_1d(d["x"]) if isinstance(d, dict) else d.collect()["x"],
    ),
    "deque": (collections.deque, list),
}


def mostly_long(names, *quick):
    return [x if x in quick else pytest.param(x, marks=pytest.mark.long) for x in names]


@pytest.mark.parametrize("holder", mostly_long(HOLDERS, "lazy", "arrow", "by name"))
def test_rows_may_be_in_any_holder(holder):
    hold, read = HOLDERS[holder]
    model = ub.model(lambda d, centre, y: line(read(d), centre, y))
    assert_right_or_refused(lambda x, *rest: model(hold(x), *rest))


def test_a_dict_that_rows_look_values_up_in_is_held_to_the_rule():
    @ub.model
    def model(g, u, share, y=None):
        line([u[x] for x in g], lambda _: share * np.mean(list(u.values())), y)

    groups, u = list("abcabc"), {"a": 1.0, "b": 2.0, "c": 6.0}
    fit = fit_with(model(groups, u, 1, np.zeros(6)), 4, b=1)
    assert means(model(["c", "c"], u, 1), fit) == [3, 3]
    assert means(model(["c", "c"], {"c": 6.0}, 0), fit) == [6, 6]
    with pytest.raises(ub.ModelError, match="through u"):
        ub.predict(model(["c", "c"], {"c": 6.0}, 1), fit)


def test_a_statistic_of_one_value_that_is_looked_up_is_found():
    model = ub.model(lambda g, u, centre, y=None: line([u[x] for x in g], centre, y))
    u = dict(zip("abc", OLD, strict=True))
    fit = fit_with(model(list(u), u, np.median, np.zeros(3)), 4, b=1)
    assert means(model(["c"], u, lambda _: 2), fit) == [4]
    with pytest.raises(ub.ModelError, match=REFUSAL):
        ub.predict(model(["c"], u, np.median), fit)


def test_a_lazy_frame_of_the_fitted_rows_is_not_collected():
    unreadable = pl.LazyFrame(table(OLD)).with_columns(pl.col("g").cast(int))
    model = ub.model(lambda d, y=None: line(d.select("x").collect()["x"], np.median, y))
    assert means(model(unreadable), fit_with(model(unreadable, np.zeros(3)), 4, b=2)) == [-1, 0, 8]


def script(text, **names):
    module = types.ModuleType("script")
    vars(module).update(names, line=line)
    exec(text, vars(module))
    return module


def from_global(x):
    return script("def f(centre, y): line(x, centre, y, shape=n)", x=x, n=len(x)).f


def from_helper(x):
    text = "def read(): return y.x\ndef f(centre, y): line(read(), centre, y)"
    return script(text, y=pd.DataFrame({"x": x})).f


def from_module(x):
    return script("def f(centre, y): line(data.x, centre, y)", data=script("", x=x)).f


class Study:
    def __init__(self, x):
        self.x = x

    def model(self, centre, y):
        line(self.x, centre, y)


SOURCES = {
    "global": from_global,
    "helper": from_helper,
    "module": from_module,
    "closure": lambda x: lambda centre, y: line(x, centre, y),
    "default": lambda x: lambda centre, y, x=x: line(x, centre, y),
    "partial": lambda x: functools.partial(line, x),
    "method": lambda x: Study(x).model,
}


@pytest.mark.parametrize("source", mostly_long(SOURCES, "global", "helper", "closure"))
def test_rows_need_not_be_passed(source):
    assert_right_or_refused(lambda x, *rest: ub.model(SOURCES[source](x))(*rest))


def test_a_model_keeps_the_globals_that_it_was_called_with():
    module = script("def f(centre, y=None): line(x, centre, y)", x=OLD)
    model, frozen = ub.model(module.f), lambda x: ub.frozen("centre", np.median(x))
    fit = fit_with(model(frozen, np.zeros(3)), 4, b=2)
    module.x = [4.5]
    first = model(frozen)
    module.x = [9.0]
    assert means(first, fit) == means(pickle.loads(pickle.dumps(first)), fit) == [5]
    assert module.x == [9]


def test_the_first_call_gets_the_objects_that_were_passed():
    study, seen = Study({"x": OLD}), []
    ub.model(lambda study: seen.append(study) or line(study.x["x"], np.median, None))(study)
    assert seen[0] is study


def unrecorded(fit):
    """As an older release wrote it."""
    fit = fit.copy()
    del fit.posterior.attrs["inputs"]
    return fit


def test_a_statistic_of_the_fitted_rows_may_be_taken_from_a_closure():
    old = pd.DataFrame({"x": np.arange(61.0)})
    model = ub.model(lambda x, y=None: line(x, lambda _: old.x.mean(), y))
    fit = fit_with(model(old.x, np.zeros(61)), 4, b=1)
    for some in (fit, unrecorded(fit)):
        assert means(model(old.x + 30), some) == old.x.tolist()


def test_an_older_fit_takes_a_list_of_labels_that_is_as_long_as_the_rows():
    labels = list("abc")
    model = ub.model(lambda g, y=None: line(list(map(labels.index, g)), lambda _: 0, y))
    fit = unrecorded(fit_with(model(labels * 2, np.zeros(6)), 4, b=1))
    assert means(model(list("cab")), fit) == [2, 0, 1]


def test_an_older_fit_holds_a_dict_of_one_row_to_the_rules():
    model = ub.model(lambda d, read, centre, y=None: line(np.atleast_1d(read(d)), centre, y))
    row, x = {"z": 0.0, "x": 4.5}, lambda d: d["x"]
    fit = unrecorded(fit_with(model({"x": OLD, "z": OLD}, x, np.mean, np.zeros(3)), 4, b=2))
    assert means(model(row, x, lambda _: 2), fit) == [5]
    for d, read in ((row, x), ({"x": 4.5}, x), ({"Ann": 4.5}, lambda d: list(d.values()))):
        with pytest.raises(ub.ModelError, match=REFUSAL):
            ub.predict(model(d, read, np.mean), fit)
    with pytest.raises(ub.ModelError, match="does not record their order"):
        ub.predict(model(row, lambda d: next(iter(d.values())), lambda _: 2), fit)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.LazyFrame, dict, "arrow"])
def test_columns_are_in_the_fitted_order_or_refused(kind):
    @ub.model
    def model(X, y=None, names=None, dims=None):
        X = X.collect() if isinstance(X, pl.LazyFrame) else X
        X = pd.DataFrame(X) if isinstance(X, dict) else pd.DataFrame({k: X[k] for k in keys(X)})
        if dims:
            ub.dim(dims, ["age", "dose"])
        b = ub.latent("b", dist.Normal(0, 10), shape=2, dims=dims)
        ub.observe("y", dist.Normal(X[names or list(X)].to_numpy() @ b, 1), y)

    def keys(X):
        return getattr(X, "column_names", X.columns)

    hold = arrow().table if kind == "arrow" else kind
    old, new = hold({"age": [1.0, 2, 3], "dose": [0.0, 1, 5]}), hold({"dose": [0.0], "age": [1.0]})
    fit = fit_with(model(old, np.zeros(3)), 4, b=[5, -3])
    assert means(model(new), fit) == [5]
    assert means(model(old), unrecorded(fit)) == [5, 7, 0]
    with pytest.raises(ub.ModelError, match="does not record their order"):
        ub.predict(model(new), unrecorded(fit))
    assert means(model(new, names=["age", "dose"]), unrecorded(fit)) == [5]
    if kind is not dict:
        labelled = unrecorded(fit_with(model(old, np.zeros(3), dims="k"), 4, b=[5, -3]))
        assert means(model(new, dims="k"), labelled) == [5]


@pytest.mark.parametrize("declare", [lambda x: x, lambda x: ub.data("x", x)])
def test_a_process_at_shifted_inputs_is_not_taken_for_the_fitted_one(declare):
    @ub.model
    def model(d, y=None):
        x = declare(d.x.to_numpy())
        cov = ub.math.exp(-ub.math.abs(x[:, None] - x))
        ub.observe("y", dist.Normal(ub.latent("f", dist.MvNormal(np.zeros(3), cov)), 1), y)

    old = pd.DataFrame({"x": [0.0, 1, 2], "unused": [1, 2, 3]})
    fit = fit_with(model(old, np.zeros(3)), 4, f=[1, 2, 3])
    assert means(model(old.assign(unused=[4, 5, 6])), fit) == [1, 2, 3]
    with pytest.raises(ub.ModelError, match="hold other data"):
        ub.predict(model(old.assign(x=old.x + 8)), fit)
