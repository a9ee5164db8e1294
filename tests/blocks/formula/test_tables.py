"""Tables as people hold them, and formulas as people mistype them."""

import functools
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import unibayes as ub
from support.regressions import latents_at_random, table
from unibayes import dist

DATA = table(24).assign(flag=lambda d: d.z > -2, n=np.arange(24) % 5)
UNTIDY = DATA.assign(
    day=pd.Timestamp("2020-01-01"),
    date=lambda d: d.day.dt.date,
    mixed=[1.5, "n/a"] * 12,
    gappy=[5, None] * 12,
    text=DATA.x.astype(str).mask(DATA.index == 3, "n/a"),
)
SIDE = "x * a + flag + I(n^2) + (1 | g)"


def density(model):
    return ub.log_density(model, latents_at_random(model))


@functools.cache
def usual_density(side):
    return density(ub.formula(f"y ~ {side}")(DATA))


@pytest.mark.parametrize(
    "held",
    [
        lambda d: d.to_dict("list"),
        lambda d: d.convert_dtypes(),
        lambda d: d.astype(object),
        lambda d: d.astype({"a": "category", "g": "category", "n": "uint8"}),
        lambda d: d.assign(a=pd.Categorical(d.a, ["a0", "unused", "a1", "a2"])),
        lambda d: d.set_index(pd.Index([5] * 24))[d.columns[::-1]],
        lambda d: pl.DataFrame(d.to_dict("list")),
        lambda d: pl.DataFrame(d.to_dict("list")).cast(
            {"a": pl.Categorical, "g": pl.Enum(sorted(set(d.g))), "n": pl.UInt8}
        ),
    ],
)
def test_storage_changes_nothing(held):
    f = ub.formula(f"y ~ {SIDE}")
    assert density(f(held(DATA))) == pytest.approx(usual_density(SIDE))


@pytest.mark.parametrize(
    "name", ["body mass", "km/h", "आयु", "µg", "体重", "a ~ b | c", "draw", "scale", "exit()"]
)
def test_any_name_can_be_a_column(name, tmp_path):
    data = DATA.rename(columns={"x": name})
    model = ub.formula(f"y ~ `{name}` + log(`{name}`) + (0 + `{name}` | g)")(data)
    assert density(model) == usual_density("x + log(x) + (0 + x | g)")
    ub.sample_prior(model, draws=2, seed=1).to_netcdf(tmp_path / "prior.nc")


@pytest.mark.parametrize("name", ["आयु", "µg", "体重", "Sepal.Length", "yield", "x.1", "is.in"])
def test_words_need_no_backticks(name):
    model = ub.formula(f"y ~ {name} + log({name})")(DATA.rename(columns={"x": name}))
    assert f"log({name})" in [x.name for x in model.latents]


def test_names_and_labels_are_never_run(capsys):
    code = "print('run')"
    data = DATA.assign(a=DATA.a.replace("a1", code)).rename(columns={"n": code})
    model = ub.formula("y ~ a", weights=code)(data)
    assert code in model.coords["a_contrast"]
    assert not capsys.readouterr().out


@pytest.mark.parametrize("name", ["Intercept", "a_contrast", "a_level"])
def test_a_column_may_have_a_name_that_the_formula_needs(name):
    model = ub.formula(f"y ~ {name} + a")(DATA.rename(columns={"x": name}))
    assert density(model) == usual_density("x + a")


def test_a_grouping_may_be_a_predictor_too():
    model = ub.formula("y ~ n + (1 | n)")(DATA)
    assert model.latent("n").shape == ()
    assert model.latent("n_effect").shape == (5,)


@pytest.mark.parametrize("column", ["x", "a", "g", "flag"])
@pytest.mark.parametrize("held", [pd.DataFrame, pl.DataFrame])
def test_a_missing_predictor_is_refused_with_its_column_and_row(column, held):
    columns = DATA.to_dict("list")
    columns[column][4] = None
    with pytest.raises(ub.DataError, match=f"'{column}' is missing a value in row 4"):
        ub.infer(ub.formula(f"y ~ {SIDE}")(held(columns)))


@pytest.mark.parametrize(
    ("outcome", "family"), [("y", "normal"), ("b", "bernoulli"), ("a", "categorical")]
)
def test_a_missing_outcome_keeps_its_row(outcome, family):
    data = DATA.assign(**{outcome: DATA[outcome].mask(DATA.index == 4)})
    (observed,) = ub.formula(f"{outcome} ~ x", family)(data).outcomes
    assert np.flatnonzero(np.isnan(observed.value)).tolist() == [4]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y ~ flags", {}, "no column 'flags'. Did you mean 'flag'"),
        ("y ~ log(flags)", {}, "no column 'flags'. Did you mean 'flag'"),
        ("flags ~ x", {}, "no column 'flags'. Did you mean 'flag'"),
        ("y ~ x", {"weights": "flags"}, "no column 'flags'"),
        ("y ~ log(n)", {}, r"'log\(n\)' holds -inf in row 0"),
        ("y ~ s(a)", {}, "'a' must be numbers, but is 'a0' in row 0"),
        ("y ~ day", {}, "'day' holds dates"),
        ("y ~ mixed", {}, "the text 'n/a' in row 1"),
        ("y ~ x.mean()", {}, "must give a value for each of the 24 rows"),
        ("y ~ lg(x)", {}, "no function 'lg' to call. Did you mean 'log'"),
        ("y ~ s(x, knots=3)", {}, "no option 'knots'"),
        ("y ~ mi(flag)", {}, "only two values"),
        ("y x", {}, "one `~`"),
        ("y ~ x | g", {}, "needs brackets"),
        ("y ~ (1 | g", {}, "brackets do not match"),
        ("y ~ x +", {}, "cannot be read"),
        ("y ~ text", {}, "nearly all numbers, and is 'n/a' in row 3"),
        ("y ~ date", {}, "'date' holds dates"),
        ("y ~ I(x * T)", {}, "no column 'T'"),
        ("y ~ mi(gappy)", {"weights": "n"}, "takes no weights"),
        ("y ~ x^2", {}, r"I\(x\^2\)"),
        ("y ~ log(x.mena)", {}, "cannot be computed"),
        ("y ~ log(Fla.g)", {}, "no column 'Fla.g'"),
        ("y ~ ti(x, z)", {}, r"Write te\(x, z\)"),
        ("y ~ te(x)", {}, "two or three predictors"),
        ("y ~ te(x, z, k=30)", {}, "1024 functions"),
        ("y ~ poly(x, z, degree=40)", {}, "at most 500 columns"),
        ("y ~ mo(g)", {}, "'g' have no order"),
        ("y ~ mo(x)", {}, r"whole numbers.*mo\(C\(x\)\)"),
        ("y ~ mo(1000 * n)", {}, "at most 500 apart"),
        ("y ~ mo(n, id=1) + mo(C(x), id=1)", {}, "not as many levels"),
        ("y ~ mo(n):poly(x, 2)", {}, r"Give mo\(n\) an `id`"),
        ("y ~ (mo(n) | g)", {}, "needs plain terms"),
        ("y ~ s(x, by=mo(n))", {}, "must stand alone"),
        ("y ~ s(g, bs='re')", {}, r"write \(1 \| g\)"),
        ("y | rate(n) ~ x", {}, "may follow the outcome's bar"),
        ("log(z) ~ x", {}, r"log\(z\) is nan in row 0, where 'z' is -"),
        ("I(gappy > 3) ~ x", {"family": "bernoulli"}, "is False in row 1, where 'gappy' is nan"),
        ("Surv(w, n) ~ x", {"family": "weibull"}, "'n' is 2 in row 2, which is no mark"),
        ("Surv(w, flag, type='left') ~ x", {"family": "weibull"}, r"cens\(c, y2\)"),
        ("y ~ exp(x, z)", {}, "cannot be computed"),
        ("y ~ mi(I(n * gappy)) + (1 | n)", {}, "one value in each 'n"),
        ("y ~ x", {"link": "probit"}, "no link 'probit'"),
        ("y ~ (1 | g)", {"priors": {"g_effect": dist.Normal(0, 1)}}, "prior for 'g_effect'"),
        ("y ~ a:s(x)", {}, r"s\(x, by=g\)"),
        ("y + x ~ a", {}, "one outcome"),
        ("y ~ x", {"family": "gaussian"}, "Did you mean 'normal'"),
        ("y ~ x", {"sigma": "~ x"}, "Did you mean 'scale'"),
        ("n ~ x", {"family": "binomial"}, "is 2 in row 2.* with `trials=`"),
        ("y ~ x", {"family": "poisson"}, "'y' is .* in row 0"),
        ("a ~ x", {"family": "ordinal"}, "no declared order"),
        ("a ~ x", {"family": "bernoulli"}, "needs two levels"),
        ("y ~ flag", {"priors": {"flags": dist.Normal(0, 1)}}, "'flags'. Did you mean 'flag'"),
        ("y ~ (x | g)", {"priors": {"g_corr": dist.Normal(0, 1)}}, "prior for 'g_corr'"),
        ("y ~ a", {"priors": {"a": dist.Normal([0, 0, 0], 1)}}, r"'a' has the shape \(2,\)"),
    ],
)
def test_a_mistake_is_named(text, options, message):
    data = UNTIDY.assign(flag=DATA.flag.mask(DATA.index == 2)) if "mi(" in text else UNTIDY
    with pytest.raises(ub.UnibayesError, match=message):
        ub.infer(ub.formula(text, **options)(data))


@pytest.mark.parametrize("call", [ub.bic, ub.cross_validate])
def test_a_misspelt_outcome_gets_the_nearest_name_from_other_calls(call):
    with pytest.raises(ub.DataError, match="Did you mean 'flag'"):
        call(ub.formula("flags ~ x")(DATA))


def test_a_misspelt_prior_does_not_leave_a_default_to_be_sampled():
    with pytest.raises(ub.DataError, match="Did you mean 'flag'"):
        ub.sample_prior(ub.formula("y ~ flag", priors={"flags": dist.Normal(0, 1)})(DATA))


@pytest.mark.long
def test_formulaic_is_imported_only_when_it_is_needed():
    code = "import sys, unibayes; print('formulaic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
