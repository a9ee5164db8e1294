"""Each family's likelihood against SciPy's, on each back end."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax

import unibayes as ub
from support.regressions import at_random, latents_at_random, table
from unibayes import dist
from unibayes.blocks.formula.families import FAMILIES

DATA = table(24).assign(
    share=np.linspace(0.05, 0.95, 24),
    count=np.arange(24) % 5,
    flag=np.arange(24) % 2,
    n=6,
    amount=np.arange(24) % 4 * 1.5,
)


def negative_binomial(eta, p):
    return stats.nbinom(p["dispersion"], p["dispersion"] / (p["dispersion"] + np.exp(eta)))


def inflated(law, y, p):
    extra = np.where(y == 0, np.log(p["p_zero"]), -np.inf)
    return np.logaddexp(extra, np.log1p(-p["p_zero"]) + law.logpmf(y))


def hurdle(log_rest, y, p):
    return np.where(y == 0, np.log(p["p_zero"]), np.log1p(-p["p_zero"]) + log_rest)


def gamma(eta, p):
    return stats.gamma(p["shape"], scale=np.exp(eta) / p["shape"])


def lognormal(eta, p):
    return stats.lognorm(p["scale"], scale=np.exp(eta))


def above_zero(law, y):
    return law.logpmf(y) - law.logsf(0)


CASES = {
    "normal": ("y", lambda y, eta, p: stats.norm(eta, p["scale"]).logpdf(y)),
    "student_t": ("y", lambda y, eta, p: stats.t(p["df"], eta, p["scale"]).logpdf(y)),
    "lognormal": ("w", lambda y, eta, p: lognormal(eta, p).logpdf(y)),
    "gamma": ("w", lambda y, eta, p: gamma(eta, p).logpdf(y)),
    "weibull": ("w", lambda y, eta, p: stats.weibull_min(p["shape"], 0, np.exp(eta)).logpdf(y)),
    "beta": (
        "share",
        lambda y, eta, p: stats.beta(*p["precision"] * expit([eta, -eta])).logpdf(y),
    ),
    "bernoulli": ("flag", lambda y, eta, p: stats.bernoulli(expit(eta)).logpmf(y)),
    "binomial": ("count", lambda y, eta, p: stats.binom(6, expit(eta)).logpmf(y)),
    "poisson": ("count", lambda y, eta, p: stats.poisson(np.exp(eta)).logpmf(y)),
    "negative_binomial": ("count", lambda y, eta, p: negative_binomial(eta, p).logpmf(y)),
    "zero_inflated_poisson": (
        "count",
        lambda y, eta, p: inflated(stats.poisson(np.exp(eta)), y, p),
    ),
    "zero_inflated_negative_binomial": (
        "count",
        lambda y, eta, p: inflated(negative_binomial(eta, p), y, p),
    ),
    "hurdle_poisson": (
        "count",
        lambda y, eta, p: hurdle(above_zero(stats.poisson(np.exp(eta)), y), y, p),
    ),
    "hurdle_negative_binomial": (
        "count",
        lambda y, eta, p: hurdle(above_zero(negative_binomial(eta, p), y), y, p),
    ),
    "hurdle_gamma": ("amount", lambda y, eta, p: hurdle(gamma(eta, p).logpdf(y), y, p)),
    "hurdle_lognormal": ("amount", lambda y, eta, p: hurdle(lognormal(eta, p).logpdf(y), y, p)),
}


def drawn(model):
    """A draw of the prior, and the log likelihood there."""
    values = at_random(model, seed=3)
    point = {x.name: values[x.name] for x in model.latents}
    return values, ub.log_density(ub.fix(model, **point), {})


def test_every_family_has_a_case():
    assert set(FAMILIES) == {*CASES, "ordinal", "categorical"}


@pytest.mark.parametrize("family", CASES)
def test_a_likelihood_with_an_offset(family):
    outcome, expected = CASES[family]
    trials = "n" if family == "binomial" else None
    f = ub.formula(f"{outcome} ~ x + offset(z / 10)", family, trials=trials)
    p, log_likelihood = drawn(f(DATA))
    eta = p["Intercept"] + p["x"] * DATA.x + DATA.z / 10
    assert log_likelihood == pytest.approx(expected(DATA[outcome], eta.to_numpy(), p).sum())


@pytest.mark.parametrize("priors", [{}, {"cutpoints": dist.Normal(0, 3)}])
def test_ordinal_cutpoints_are_on_the_scale_of_the_predictors(priors):
    levels = ["a2", "a0", "a1"]
    data = DATA.assign(a=pd.Categorical(DATA.a, levels, ordered=True))
    model = ub.formula("a ~ x * b", "ordinal", priors=priors)(data)
    p, log_likelihood = drawn(model)
    eta = p["x"] * data.x + (p["b"] + p["x:b"] * data.x) * (data.b == "b1")
    cuts, codes = np.r_[-np.inf, p["cutpoints"], np.inf], data.a.cat.codes
    assert model.coords["a_cut"].tolist() == ["a2|a0", "a0|a1"]
    expected = np.log(expit(cuts[codes + 1] - eta) - expit(cuts[codes] - eta)).sum()
    assert log_likelihood == pytest.approx(expected)


def test_a_categorical_outcome_has_a_predictor_for_each_level_but_the_first():
    p, log_likelihood = drawn(ub.formula("a ~ x", "categorical")(DATA))
    logits = [0 * DATA.x, *(p[f"{a}_Intercept"] + p[f"{a}_x"] * DATA.x for a in ("a1", "a2"))]
    expected = np.log(softmax(logits, 0))[np.arange(24) % 3, np.arange(24)].sum()
    assert log_likelihood == pytest.approx(expected)


def test_other_parameters_take_formulas():
    p, log_likelihood = drawn(ub.formula("y ~ 1", "student_t", scale="~ z", df="df ~ b")(DATA))
    scale = np.exp(p["scale_Intercept"] + p["scale_z"] * DATA.z)
    df = 1 + np.exp(p["df_Intercept"] + p["df_b"] * (DATA.b == "b1"))
    assert log_likelihood == pytest.approx(stats.t(df, p["Intercept"], scale).logpdf(DATA.y).sum())


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("w | cens(1 - flag) ~ 1", {}),
        ("Surv(w, flag) ~ 1", {}),
        ("Surv(w, event = flag + 1, type = 'right') ~ 1", {}),
        ("w | cens(side) ~ 1", {}),
        ("w ~ 1", {"upper": "until"}),
    ],
)
def test_censoring(text, options):
    is_exact = DATA.flag == 1
    data = DATA.assign(
        side=np.where(is_exact, "none", "right"), until=DATA.w.where(is_exact, np.inf)
    )
    p, log_likelihood = drawn(ub.formula(text, "weibull", **options)(data))
    law = stats.weibull_min(p["shape"], 0, np.exp(p["Intercept"]))
    expected = np.where(is_exact, law.logpdf(data.w), law.logsf(data.w)).sum()
    assert log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize(
    "left", ["count | trials(n)", "count | trials(6)", "cbind(count, n - count)"]
)
def test_the_spellings_of_trials(left):
    expected = drawn(ub.formula("count ~ x", "binomial", trials="n")(DATA))[1]
    assert drawn(ub.formula(f"{left} ~ x", "binomial")(DATA))[1] == expected


def test_left_and_interval_censoring():
    data = DATA.assign(side=["left", "interval", "none"] * 8)
    p, log_likelihood = drawn(ub.formula("w | cens(side, w + 1) ~ 1", "lognormal")(data))
    law, w = lognormal(p["Intercept"], p), data.w.to_numpy()
    terms = law.logcdf(w[::3]), np.log(law.cdf(w + 1) - law.cdf(w))[1::3], law.logpdf(w[2::3])
    assert log_likelihood == pytest.approx(np.sum(terms))


def test_known_standard_errors():
    for left, has_scale in (("y | se(w)", False), ("y | se(w, sigma = TRUE)", True)):
        p, log_likelihood = drawn(ub.formula(f"{left} ~ 1")(DATA))
        assert ("scale" in p) == has_scale
        law = stats.norm(p["Intercept"], np.hypot(DATA.w, p.get("scale", 0)))
        assert log_likelihood == pytest.approx(law.logpdf(DATA.y).sum())


def test_truncation():
    p, log_likelihood = drawn(ub.formula("w | trunc(lb = 1) ~ 1")(DATA))
    law = stats.norm(p["Intercept"], p["scale"])
    assert log_likelihood == pytest.approx((law.logpdf(DATA.w) - law.logsf(1)).sum())


@pytest.mark.parametrize(("link", "law"), [("probit", stats.norm), ("cloglog", stats.gumbel_l)])
def test_other_links_for_a_binomial_of_one_trial(link, law):
    p, log_likelihood = drawn(ub.formula("flag ~ x", "binomial", link=link)(DATA))
    eta = p["Intercept"] + p["x"] * DATA.x
    assert log_likelihood == pytest.approx(
        np.where(DATA.flag, law.logcdf(eta), law.logsf(eta)).sum()
    )


@pytest.mark.long
def test_the_back_ends_agree_on_every_kind_of_term(quick_backend):
    side = "a * x + mi(z) + s(w, k=4) + gp(y, k=4)"
    f = ub.formula(f"count ~ {side}", "zero_inflated_poisson", p_zero="~ b + (x | g)", weights="n")
    model = f(DATA.assign(z=DATA.z.mask(DATA.index % 7 == 0)))
    point = latents_at_random(model)
    expected = ub.log_density(model, point)
    assert ub.log_density(model, point, backend=quick_backend) == pytest.approx(expected)
