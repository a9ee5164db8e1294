"""Axes are paired by name, indexes stay on their axes, and what is printed or refused is true."""

import datetime

import arviz as az
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import stats

import unibayes as ub
from support.fits import fit_with
from support.numerics import build
from unibayes import dist, graph, results

STANDARD = dist.Normal(0, 1)
X = pd.DataFrame({"dose": [0.0, 1], "age": [1.0, 2]})
ARRAY = xr.DataArray(X.to_numpy(), {"k": ["dose", "age"]}, ("row", "k"))


def value_of(model, b):
    return graph.evaluate([model.deterministics[0].value], {model.latents[0].value: b})[0].tolist()


def coefficients():
    ub.dim("k", ["age", "dose"])
    return ub.latent("b", STANDARD, dims="k")


@pytest.mark.parametrize("table", [X, pl.DataFrame(X.to_dict("list")), ARRAY])
@pytest.mark.parametrize(
    "product",
    [
        lambda x, b: (b * x).sum(1),
        lambda x, b: ub.math.sum(x * b, 1),
        lambda x, b: ub.data("x", x) @ b,
        lambda x, b: (2 * ub.data("x", x, dims=("row", "k"))) @ (b / 2),
    ],
)
def test_columns_meet_the_coefficients_of_their_names(table, product):
    model = build(lambda x: ub.deterministic("mean", product(x, coefficients())), table)
    assert value_of(model, [5, -3]) == [5, 7]


def test_two_frames_share_an_unlabelled_latent_by_name():
    def model(first, second):
        b = ub.latent("b", STANDARD, shape=2)
        ub.deterministic("gap", first @ b - second @ b)

    assert value_of(build(model, X, X[["age", "dose"]]), [5, -3]) == [0, 0]


def test_a_frame_of_outcomes_meets_the_means_of_its_names():
    model = build(lambda y: ub.observe("y", dist.Normal(coefficients(), 1), y), X)
    right = stats.norm.logpdf([5, -3, *(X.age - 5), *(X.dose + 3)]).sum()
    assert ub.log_density(model, {"b": [5, -3]}) == pytest.approx(right)


def test_columns_that_cannot_be_matched_are_refused():
    with pytest.raises(ub.DataError, match="which lacks 'dose'"):
        build(lambda x: ub.factor("f", x @ coefficients()), X.rename(columns={"dose": "mass"}))
    build(lambda x: ub.factor("f", x @ coefficients()), X.add_prefix("log_"))


@pytest.mark.parametrize("labels", [(list("abc"), [1, 2, 3]), (3, 3)])
def test_a_dimension_cannot_run_along_another(labels):
    def model(placed):
        ub.dim("site", labels[0])
        ub.dim("year", labels[1])
        mean = placed(ub.latent("a", STANDARD, dims="site"), ub.latent("b", STANDARD, dims="year"))
        ub.observe("y", dist.Normal(mean, 1), np.zeros((3, 3)), dims=("site", "year"))

    build(model, lambda a, b: a[:, None] + b)
    for placed in (lambda a, b: a, lambda a, b: a + b, lambda a, b: b[:, None] * 2):
        with pytest.raises(ub.UnibayesError, match=r"'site'.*'year'|'year'.*'site'"):
            build(model, placed)


@pytest.mark.parametrize(
    ("prior", "pick", "outside"),
    [
        (dist.DiscreteUniform(1, 3), lambda table, k: table[0, k], 3),
        (dist.Poisson(1), lambda table, k: table[1][k], 7),
        (dist.DiscreteUniform(0, 3), lambda table, k: table[0, k - 1], 0),
        (dist.DiscreteUniform(0, 3), lambda table, k: table[0 * k, k], 3),
    ],
)
def test_a_latent_index_off_its_axis_has_no_density(prior, pick, outside):
    def model(guarded=False):
        k = ub.latent("k", prior)
        mean = pick(ub.data("table", np.ones((2, 3))), k)
        ub.observe(
            "y", dist.Normal(ub.math.where(k == outside, 1, mean) if guarded else mean, 1), 1
        )

    right = [prior.log_prob(k) + stats.norm.logpdf(0) for k in (2, outside)]
    assert ub.log_density(build(model), {"k": 2}) == pytest.approx(right[0])
    assert ub.log_density(build(model), {"k": outside}) == -np.inf
    assert ub.log_density(build(model, True), {"k": outside}) == pytest.approx(right[1])


@pytest.mark.parametrize("loop", ["scan", "Markov"])
def test_a_step_cannot_index_by_latents_that_reach_past_the_axis(loop):
    def model(first):
        states = ub.latent("k", dist.DiscreteUniform(first, first + 2), shape=4)
        table = ub.data("table", [0.0, 1, 2])
        if loop == "scan":
            ub.factor("f", ub.math.scan(lambda total, k: (total + table[k], k), 0.0, states)[0])
        else:
            steps = dist.Markov(lambda y, k: (dist.Normal(y + table[k], 1), abs), 0.0, states)
            ub.observe("y", steps, np.zeros(4))

    build(model, 0)
    with pytest.raises(ub.ModelError, match="3 elements by `k`, which may be from 1 to 3"):
        build(model, 1)


def test_an_index_from_a_loops_carry_is_not_clamped():
    def counted(steps):
        table = ub.latent("table", STANDARD, shape=3)
        _, picked = ub.math.scan(lambda t, _: (t + 1, table[t]), 0, np.zeros(steps))
        ub.observe("y", dist.Normal(picked, 1), np.zeros(steps))

    at = {"table": np.zeros(3)}
    assert ub.log_density(build(counted, 3), at) == pytest.approx(6 * stats.norm.logpdf(0))
    assert ub.log_density(build(counted, 4), at) == -np.inf

    def chain(rows, update):
        P = ub.data("P", np.full((rows, 3), 1 / 3))
        ub.observe("y", dist.Markov(lambda k, _: (dist.Categorical(P[k]), update(k)), 0), [2, 0, 1])

    for update in (lambda k: lambda y: y, lambda k: lambda y: k + 1):
        assert ub.log_density(build(chain, 3, update), {}) == pytest.approx(-3 * np.log(3))
        with pytest.raises(ub.ModelError, match="2 elements by its carry"):
            build(chain, 2, update)


@pytest.mark.parametrize(
    "change", [lambda i: i + 0, lambda i: i.astype(float), lambda i: 2 - i, lambda i: i[2:], list]
)
def test_ordinal_codes_of_unordered_text_are_refused_after_a_change(change):
    def model(change):
        codes = change(ub.index("level", ["Low", "Medium", "High"] * 6))
        ub.observe("y", dist.OrderedLogistic(0, [0, 1]), codes)

    build(model, lambda i: np.array([2, 0, 1])[i])
    with pytest.raises(ub.DataError, match="High < Low < Medium"):
        build(model, change)


@pytest.mark.parametrize(
    "text",
    [
        "a[:, None] * M",
        "M @ a - a @ M",
        "sum(M, axis=1) / sum(M)",
        "M[0, :] + M[:, 1][::-1]",
        "M.reshape(9)[:3] * cumsum(M, axis=1)",
        "((a < 0) | (a < 1)) & (1 < a)",
        "(-2) ** a[0] - (a - a[1:2])",
        "sum(broadcast_to(a[0], (3,)))",
        "M[None, :, :].transpose(1, 0, 2)",
    ],
)
def test_an_expression_prints_as_it_was_written(text):
    scope = {"a": graph.variable("a", (3,)), "M": graph.variable("M", (3, 3))}
    scope |= {name: getattr(np, name) for name in ("sum", "cumsum", "broadcast_to")}
    code = text.replace("M[None, :, :].transpose(1, 0, 2)", "np.transpose(M[None], (1, 0, 2))")
    assert repr(eval(code, {"np": np}, scope)) == text


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_what_is_computed_from_a_column_is_not_printed_as_the_column(kind):
    def model(table):
        b = ub.latent("b", STANDARD)
        ub.deterministic("mean", b * table["days"] + b * (table["days"] + 1))

    model = build(model, kind({"days": [1.0, 2.0]}))
    assert "mean[2] = b * days + b * <from days>" in str(model)
    assert "b * &lt;from days&gt;" in model._repr_html_()


def test_a_polars_frame_is_one_to_other_libraries():
    def model(table):
        assert isinstance(table, pl.DataFrame)
        assert nw.from_native(table).columns == ["x", "day"]
        assert len(pl.concat([table, table])) == 2
        ub.factor("f", table @ ub.latent("b", STANDARD, shape=2))

    with pytest.raises(ub.DataError, match="holds dates"):
        build(model, pl.DataFrame({"x": [1.0], "day": [datetime.date(2020, 1, 1)]}))


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: dist.Exponential(1), r"Write Exponential\(rate=...\)"),
        (lambda: dist.Gamma(2, 1), r"Write Gamma\(\w+, rate="),
        (lambda: dist.Normal(mu=0, sigma=1), r"'mu'.*Write Normal\(loc, scale\)"),
        (
            lambda: ub.observe("y", STANDARD, ["0.13", "2.5"]),
            "'0.13' in row 0.* number held as text",
        ),
        (lambda: ub.observe("y", STANDARD, ["0.13", "n/a"]), "'n/a' in row 1.*pd.to_numeric"),
        (lambda: 2 * ub.observe("y", STANDARD, 1), "data that you passed for 'y'"),
        (lambda: dist.Normal(ub.observe("y", STANDARD, 1), 1), "data that you passed for 'y'"),
        (lambda: ub.dim("g", ["a\0b"]), "a result file cannot store"),
        (lambda: ub.dim("g", ["caf\udce9"]), "a result file cannot store"),
        (lambda: ub.factor("f", ub.latent("b", STANDARD) * ub.data("x", [1, None])), "'x'.* row 1"),
    ],
)
def test_a_common_mistake_gets_its_own_advice(declare, message):
    with pytest.raises(ub.UnibayesError, match=message):
        build(declare)


def test_an_outcome_with_a_gap_may_pass_through_data():
    model = build(lambda: ub.observe("y", STANDARD, ub.data("raw", [1, np.nan, 3])))
    assert ub.log_density(model, {}) == pytest.approx(stats.norm.logpdf([1, 3]).sum())


def test_arviz_labels_crossed_varying_slopes_rightly(tmp_path):
    def slopes():
        ub.dim("term", ["a", "b"])
        ub.latent("b", STANDARD, dims="term")
        for name, dim in (("u", "subject"), ("v", "item")):
            ub.dim(dim, [f"{dim[0]}{i}" for i in range(3)])
            ub.latent(name, STANDARD, dims=(dim, "term"))

    table = np.arange(6.0).reshape(3, 2) + np.linspace(-0.01, 0.01, 20)[:, None, None]
    fit = fit_with(build(slopes), 20, b=table[:, 0], u=table, v=10 + table)
    ub.save(fit, tmp_path / "fit.nc")
    for some in (fit, az.from_netcdf(tmp_path / "fit.nc")):
        means = az.summary(some, kind="stats")["mean"].astype(float)
        assert means[["u[s0, b]", "u[s1, a]", "v[i0, b]"]].tolist() == pytest.approx([1, 2, 11])
        assert some.posterior["u"].dims[2:] == ("subject", "term")
        assert some.posterior["v"].dims[2:] == ("item", "term")
        assert float(some.posterior["v"].sel(item="i2", term="a").mean()) == pytest.approx(14)
        assert set(results.group(some, "posterior")) == {"b", "u", "v"}


@pytest.mark.parametrize("seed", range(6))
def test_arviz_labels_any_arrangement_of_dimensions_rightly(seed):
    rng = np.random.default_rng(seed)
    dims = [tuple(rng.permutation(list("pqrs"))[: rng.integers(1, 4)].tolist()) for _ in range(5)]

    def arrays():
        for dim in "pqrs":
            ub.dim(dim, [f"{dim}0", f"{dim}1"])
        for i, some in enumerate(dims):
            ub.latent(f"v{i}", STANDARD, dims=some)

    values = {f"v{i}": rng.normal(size=(8, *[2] * len(x))) for i, x in enumerate(dims)}
    fit = fit_with(build(arrays), 8, **values)
    ours, theirs = ub.summary(fit)["mean"], az.summary(fit, kind="stats", round_to=6)["mean"]
    assert len(ours) == sum(2 ** len(x) for x in dims)
    assert theirs[ours.index].tolist() == pytest.approx(ours.tolist(), abs=1e-5)


@pytest.mark.long
def test_dimensions_may_have_names_that_arviz_uses(tmp_path):
    names = ["summary", "label", "variable", "sample"]

    def model():
        for i, name in enumerate(names):
            ub.dim(name, ["a", "b"])
            ub.observe(
                f"y{i}", dist.Normal(ub.latent(f"m{i}", STANDARD, dims=name), 1), [2, 4], dims=name
            )

    ub.save(ub.infer(build(model), seed=1), tmp_path / "fit.nc")
    fit = az.from_netcdf(tmp_path / "fit.nc")
    assert ub.summary(fit)["mean"].tolist() == pytest.approx([1, 2] * 4, abs=0.1)
    assert ub.diagnose(fit).ok
    assert "predictive" in ub.plots(ub.predict(build(model), fit, seed=1))
    ub.report(fit, tmp_path / "report.html", model=build(model))
