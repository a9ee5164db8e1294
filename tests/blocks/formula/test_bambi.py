"""Under the same priors a formula has the posterior density of Bambi's, on every back end."""

import functools

import numpy as np
import pytest
from scipy.special import expit

import unibayes as ub
from support.regressions import latents_at_random, table
from unibayes import dist

pytestmark = pytest.mark.long

RNG, DATA = np.random.default_rng(0), table(84)
ETA = 0.5 * (DATA.x - 3) + 0.4 * (DATA.a == "a1") + RNG.normal(0, 0.5, 7)[np.arange(84) % 7]
DATA = DATA.assign(
    y=RNG.normal(ETA),
    flag=RNG.binomial(1, expit(ETA)),
    count=RNG.negative_binomial(3, 3 / (3 + DATA.w * np.exp(ETA))),
    amount=RNG.gamma(3, np.exp(ETA) / 3),
    share=RNG.beta(8 * expit(ETA), 8 * expit(-ETA)),
)
# Our family; the formula; Bambi's family and link; and our names for the rest, with Bambi's.
CASES = {
    "normal": ("y ~ a * x + (1 | g)", "gaussian", "identity", {"scale": "sigma"}),
    "bernoulli": ("flag ~ x + a + (1 | g)", "bernoulli", "logit", {}),
    "negative_binomial": (
        "count ~ x + offset(np.log(w))",
        "negativebinomial",
        "log",
        {"dispersion": "alpha"},
    ),
    "gamma": ("amount ~ x + z", "gamma", "log", {"shape": "alpha"}),
    "beta": ("share ~ x + a", "beta", "logit", {"precision": "kappa"}),
}


@functools.cache
def ours(family):
    """One model for all the tests, which then share what is compiled for it."""
    f = ub.formula(CASES[family][0], family)
    latents = [x.name.removesuffix("_centred") for x in f(DATA).latents if x.has_default_prior]
    is_positive = {"g_sd", *CASES[family][3]}.__contains__
    priors = {x: dist.HalfNormal(5) if is_positive(x) else dist.Normal(0, 2) for x in latents}
    return ub.formula(CASES[family][0], family, priors=priors)(DATA)


def bambis(family, **options):
    """Bambi's model, and its name for each of our latents."""
    bambi = pytest.importorskip("bambi")
    text, their_family, link, others = CASES[family]
    positive = bambi.Prior("HalfNormal", sigma=5)
    priors = dict.fromkeys(["Intercept", "common"], bambi.Prior("Normal", mu=0, sigma=2))
    priors |= dict.fromkeys(others.values(), positive)
    priors |= {"1|g": bambi.Prior("Normal", mu=0, sigma=positive)} if "|" in text else {}
    model = bambi.Model(text, DATA, their_family, priors, link, center_predictors=False, **options)
    return model, {"g_sd": "1|g_sigma", "g_effect": "1|g", **others}


def point_of(model):
    return {name: x / 4 for name, x in latents_at_random(model).items()}


@pytest.mark.parametrize("family", CASES)
def test_the_density_is_that_of_bambi(family):
    model, (theirs, names) = ours(family), bambis(family, noncentered=False)
    from pymc.model.transform.conditioning import remove_value_transforms
    from pytensor.compile.mode import Mode

    theirs.build()
    plain, point = remove_value_transforms(theirs.backend.model), point_of(model)
    density = plain.compile_logp(mode=Mode("py", "None"))
    expected = density({names.get(name, name): value for name, value in point.items()})
    assert ub.log_density(model, point) == pytest.approx(expected)


@pytest.mark.parametrize("family", CASES)
def test_the_back_ends_agree(family, quick_backend):
    model = ours(family)
    expected = ub.log_density(model, point := point_of(model))
    assert ub.log_density(model, point, backend=quick_backend) == pytest.approx(expected)
