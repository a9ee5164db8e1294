"""What only a fit can show."""

import numpy as np
import pandas as pd
import pytest

import unibayes as ub
from support.regressions import table

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")]


@pytest.mark.parametrize(
    ("text", "family", "shift", "factor"),
    [
        ("y ~ a * x + s(z) + (1 + x | g)", "normal", 1e9, 1e4),
        ("y ~ x + I(x^2) + gp(z)", "student_t", -1e-4, 1e-7),
        ("w ~ x * z + (1 | g)", "gamma", 0, 1e6),
    ],
)
def test_origins_and_units_change_no_prediction(text, family, shift, factor):
    f, data, outcome = ub.formula(text, family), table(), text[0]
    moved = data.assign(x=2000 + 30 * data.x, z=data.z / 1e6 - 1)
    moved[outcome] = shift + factor * data[outcome]
    old, new = (
        ub.summary(ub.predict(f(x[:10]), ub.infer(f(x), seed=seed), kind="mean"), outcome)
        for seed, x in enumerate((data, moved))
    )
    gaps = (new["mean"] - shift) / factor - old["mean"]
    assert (gaps.abs() < 4 * np.hypot(old.mcse_mean, new.mcse_mean / factor)).all()


def test_two_related_predictors_with_gaps_get_their_own_coefficients():
    rng = np.random.default_rng(0)
    x, z = rng.multivariate_normal([0, 5], [[1, 0.8], [0.8, 1]], 400).T
    data = pd.DataFrame({"x": x, "z": z, "y": rng.normal(2 * x - z, 0.5)})
    gaps = {name: data[name].mask(rng.random(400) < 0.3) for name in "xz"}
    fit = ub.infer(ub.formula("y ~ mi(x) + mi(z)")(data.assign(**gaps)), seed=1)
    found = ub.summary(fit, ["mi(x)", "mi(z)", "scale", "z_slope"])
    assert ((found["mean"] - [2, -1, 0.5, 0.8]).abs() < 3 * found.sd).all()


def test_a_tensor_product_finds_a_surface_that_is_rough_along_one_predictor():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0, 1, (2, 300))
    truth = np.sin(6 * x) * (1 + 2 * z)
    model = ub.formula("y ~ te(x, z)")({"x": x, "z": 1000 * z, "y": rng.normal(truth, 0.3)})
    fit = ub.infer(model, seed=1)
    surface = ub.summary(ub.predict(model, fit, kind="mean"), "y")
    assert np.mean(((surface["mean"] - truth) / surface.sd) ** 2) < 2
    assert surface.sd.mean() < 0.1
    sds = fit.posterior["te(x, z)_sd"].median(["chain", "draw"]).to_series()
    assert sds["curved:straight"] > 10 * sds["straight:curved"]


def test_a_monotonic_effect_finds_unequal_steps():
    rng = np.random.default_rng(0)
    dose, shares = rng.choice([0, 1, 5, 20], 200), np.array([0.6, 0.1, 0.3])
    rises = np.r_[0, shares.cumsum()][np.searchsorted([0, 1, 5, 20], dose)]
    data = {"dose": dose, "y": rng.normal(2 - 6 * rises, 0.5)}
    fit = ub.infer(ub.formula("y ~ mo(C(dose))")(data), seed=1)
    found = ub.summary(fit, ["Intercept", "mo(C(dose))", "mo(C(dose))_share"])
    assert ((found["mean"] - [2, -2, *shares]).abs() < 3.5 * found.sd).all()
