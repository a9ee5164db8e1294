"""Published tables, against what lme4, MASS, survival and mgcv give for them."""

import numpy as np
import pandas as pd
import pytest

import unibayes as ub
from support.shared import reference_table

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")]

# The table, the formula and its family, and R's log likelihood and count of parameters.
MODELS = [
    ("sleepstudy", "reaction ~ days + (days | subject)", "normal", -875.969672, 6),
    ("sleepstudy", "reaction ~ days + (days || subject)", "normal", -876.001628, 5),
    ("sleepstudy", "reaction ~ days + (1 | subject)", "normal", -897.039322, 4),
    ("penicillin", "diameter ~ (1 | plate) + (1 | sample)", "normal", -166.0942, 4),
    ("pastes", "strength ~ (1 | batch/cask)", "normal", -123.9972, 4),
    ("orthodont", "distance ~ age * Sex + (1 + age | Subject)", "normal", -213.9030, 8),
    ("cbpp", "incidence | trials(size) ~ factor(period) + (1 | herd)", "binomial", -91.98337, 5),
    (
        "grouseticks",
        "TICKS ~ factor(YEAR) + HEIGHT + (1 | BROOD) + (1 | INDEX) + (1 | LOCATION)",
        "poisson",
        -890.2714,
        7,
    ),
    (
        "verbagg",
        "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)",
        "bernoulli",
        -4075.7002,
        8,
    ),
    (
        "housing",
        "C(Sat, ['Low', 'Medium', 'High']) | weights(Freq) ~ Infl + Type + Cont",
        "ordinal",
        -1739.575,
        8,
    ),
    ("lung", "Surv(time, event) ~ 1", "weibull", -1153.851188, 2),
]
LARGE = ("insteval", "y ~ service + (1 | s) + (1 | d) + (1 | dept)", "normal", -118860.8844, 6)


@pytest.mark.parametrize(("name", "text", "family", "log_likelihood", "k"), [*MODELS, LARGE])
def test_the_likelihood_is_that_of_r(name, text, family, log_likelihood, k):
    bic = ub.bic(ub.formula(text, family)(reference_table(name)))
    assert (bic.log_likelihood, bic.n_params) == (pytest.approx(log_likelihood, abs=0.002), k)


@pytest.mark.parametrize(("name", "text", "family"), [x[:3] for x in MODELS])
def test_the_default_fit_has_no_warning(name, text, family):
    assert ub.diagnose(ub.infer(ub.formula(text, family)(reference_table(name)), seed=1)).ok


def test_a_smooth_is_within_a_standard_error_of_mgcvs():
    f, new = ub.formula("accel ~ s(times)"), pd.DataFrame({"times": [10, 20, 30, 40]})
    fit = ub.infer(f(reference_table("mcycle")), seed=1)
    curve = ub.estimate(ub.predict(f(new), fit, kind="mean"), "accel")
    assert (np.abs(curve - [-0.6, -112.7, 29.4, 3.9]) < [7.3, 6.4, 7.5, 7.8]).all()
