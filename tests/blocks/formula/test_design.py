"""Terms against design matrices that are built another way, and what cannot be fitted."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import unibayes as ub
from support.regressions import at_random, linear_predictor, table
from unibayes import dist

SIDES = [
    "x",
    "0 + x",
    "x * z",
    "x:z",
    "x + x:z",
    "a",
    "0 + a",
    "a * b",
    "0 + a:b",
    "a / b",
    "a * x",
    "a + a:x",
    "0 + a + a:x",
    "a:x",
    "x + a:x",
    "a * b * x",
    "b * a + a:b:x",
    "0 + a:b + b:a:x",
    "a * x * z",
    "x + I(x**2) + I(x**3)",
    "I(x**2) + x",
    "a * (x + I(x**2))",
    "(x + z + a)**2",
    "np.log(w) + x",
]


def from_reported(side, data, values):
    """X b, with formulaic's columns for X and the coefficients that a fit reports for b."""
    import formulaic

    matrix = formulaic.model_matrix(side, data, context={"np": np})
    total = 0
    for term, columns in matrix.model_spec.term_slices.items():
        name = "Intercept" if str(term) == "1" else str(term).replace(" ** ", "**")
        # formulaic's first factor varies fastest.
        total += matrix.to_numpy()[:, columns] @ values[name].T.ravel()
    return total


@pytest.mark.parametrize("side", SIDES)
def test_reported_coefficients_are_those_of_the_usual_design_matrix(side):
    data = table()
    model = ub.formula(f"y ~ {side}")(data)
    values = at_random(model)
    assert not model.objections
    np.testing.assert_allclose(linear_predictor(model, values), from_reported(side, data, values))


@pytest.mark.parametrize("given", [["Intercept"], ["x"], ["a", "x:z"], ["Intercept", "x", "a"]])
def test_a_prior_by_name_is_on_the_reported_coefficient(given):
    data, side = table(), "a * x * z"
    model = ub.formula(f"y ~ {side}", priors=dict.fromkeys(given, dist.Normal(1, 2)))(data)
    values = at_random(model)
    assert {x.name for x in model.latents if not x.has_default_prior} == set(given)
    assert all(model.latent(name).prior == dist.Normal(1, 2) for name in given)
    np.testing.assert_allclose(linear_predictor(model, values), from_reported(side, data, values))


@pytest.mark.parametrize(
    "side",
    [
        "x * z",
        "a * x * z",
        "0 + a + a:x",
        "x + I(x^2)",
        "a * poly(x, 2)",
        "x + (1 + x | g)",
        "s(x)",
        "s(x, z)",
        "s(x, by=a)",
        "gp(x)",
        "te(x, z)",
        "poly(x, z, degree=2)",
    ],
)
def test_origins_and_units_do_not_change_the_prior_of_the_outcome(side):
    data = table()
    moved = data.assign(x=2000 + 30 * data.x, z=data.z / 1000 - 1, y=1e4 + 50 * data.y)
    f = ub.formula(f"y ~ {side}")
    old, new = (
        ub.sample_prior(f(x), draws=20, seed=1).prior_predictive["y"] for x in (data, moved)
    )
    np.testing.assert_allclose((new - 1e4) / 50, old, atol=1e-4)


def test_a_summary_has_only_what_is_on_the_users_scale():
    model = ub.formula("C(a, ['a0', 'a1', 'a2']) ~ x * z + (x | b)", "ordinal")(table())
    prior = ub.sample_prior(model, draws=1, seed=1)
    names = {label.split("[")[0] for label in ub.summary(prior).index}
    assert names == {"x", "z", "x:z", "b_sd", "b_corr", "b_effect", "cutpoints"}
    assert len(ub.summary(prior, "x_centred")) == 1


def test_varying_slopes_are_reported_for_the_columns_as_given():
    data = table().eval("x = x + 10")
    model = ub.formula("y ~ 1 + (1 + x | g)")(data)
    values, codes = at_random(model), pd.factorize(data.g, sort=True)[0]
    own = values["g_effect"][codes]
    expected = values["Intercept"] + own[:, 0] + own[:, 1] * data.x
    np.testing.assert_allclose(linear_predictor(model, values), expected)

    priors = ub.fix(model, g_sd_centred=[2, 1], g_chol_centred=[[1, 0], [0.6, 0.8]])
    draws = ub.sample_prior(priors, draws=1000, seed=1).prior
    effects = draws["g_effect"].values.reshape(-1, 2)
    np.testing.assert_allclose(effects.std(0), draws["g_sd"][0, 0], rtol=4 / len(effects) ** 0.5)
    assert np.corrcoef(effects.T)[0, 1] == pytest.approx(draws["g_corr"].values[0, 0, 0], abs=0.003)


@pytest.mark.parametrize(
    ("side", "latents"),
    [
        ("(1 | g)", "g_sd g_effect"),
        ("(x || g)", "g_sd g_effect"),
        ("(1 | g) + (0 + x | g)", "g_sd g_effect g_x_sd g_x_effect"),
        ("(1 | a/b)", "a_sd a_effect a:b_sd a:b_effect"),
        ("(1|a)+(1|b)", "a_sd a_effect b_sd b_effect"),
        ("(0 + a | g)", "g_sd_centred g_chol_centred g_effect_centred"),
    ],
)
def test_the_notation_of_varying_effects(side, latents):
    model = ub.formula(f"y ~ {side}")(table())
    assert [x.name for x in model.latents] == ["Intercept", *latents.split(), "scale"]


def test_weights_give_the_priors_of_repeated_rows():
    data = table().assign(n=np.arange(60) % 4)
    weighted = ub.formula("y ~ a * x", weights="n")(data)
    repeated = ub.formula("y ~ a * x")(data.loc[data.index.repeat(data.n)])
    point = {x.name: at_random(weighted)[x.name] for x in weighted.latents}
    assert ub.log_density(weighted, point) == pytest.approx(ub.log_density(repeated, point))


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ("x + z + I(x - 2 * z)", r"'I\(x - 2 \* z\)' .* is aliased with 'x', 'z'"),
        ("x + z + total", "'x', 'z', 'total' are aliased"),
        ("x + I(3 * x)", r"'I\(3 \* x\)' cannot be estimated"),
        ("x + constant", "'constant' cannot be estimated"),
        ("a + copy", r"'a\[a1\]'.*'copy\[a1\]'.* are aliased"),
        ("a:nested", r"'a:nested\[a0, .*\]' cannot be estimated"),
        ("a * nested", r"'a:nested\[a1, .*\]' cannot be estimated"),
        ("same", "'same' has the one level 'only'"),
        ("C(a, ref='a9')", "reference level 'a9'"),
    ],
)
def test_aliased_columns_are_refused_by_name(side, message):
    data = table()
    data = data.assign(
        constant=0.1, copy=data.a, nested=data.a + data.b, same="only", total=data.x + data.z
    )
    with pytest.raises(ub.DataError, match=message):
        ub.infer(ub.formula(f"y ~ {side}")(data))


def test_columns_that_are_merely_close_are_not_refused():
    data = table()
    assert not ub.formula("y ~ x + z")(data.assign(z=data.x + 1e-5 * data.z)).objections


@pytest.mark.parametrize("side", ["id + x", "id * x", "x + (1 + x | id)"])
@pytest.mark.long
def test_ten_thousand_levels_build_no_dense_matrix(side):
    rng, rows = np.random.default_rng(0), 30_000
    ids = pd.Categorical(np.arange(rows) % 10_000)
    data = pd.DataFrame({"id": ids, "x": rng.normal(size=rows), "y": rng.normal(size=rows)})
    f = ub.formula(f"y ~ {side}")
    tracemalloc.start()
    model = f(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not model.objections
    assert peak < 50e6  # Dummies would take 2,400 MB.


@pytest.mark.long
def test_a_bayes_factor_says_when_it_rests_on_a_default():
    null = ub.evidence(ub.formula("y ~ x")(table()), seed=1)
    for priors in ({}, {"z": dist.Normal(0, 1)}):
        other = ub.evidence(ub.formula("y ~ x + z", priors=priors)(table()), seed=1)
        assert ("default prior" in str(ub.bayes_factor(other, null))) == (not priors)


def test_a_formula_and_its_model_can_be_pickled():
    f = ub.formula("y ~ a * scale(x) + s(z) + (1 | g)", "student_t")
    model = f(table())
    point = {x.name: at_random(model)[x.name] for x in model.latents}
    for copy in (pickle.loads(pickle.dumps(model)), pickle.loads(pickle.dumps(f))(table())):
        assert ub.log_density(copy, point) == ub.log_density(model, point)
