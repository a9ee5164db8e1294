import datetime

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import unibayes as ub
from support.models import EFFECTS, ERRORS, counts, schools
from support.numerics import build
from unibayes import dist
from unibayes.results import group

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")


def test_arviz_takes_a_result_as_it_is():
    fit = ub.infer(schools(), seed=1)
    assert "theta[A]" in az.summary(fit).index
    loo = az.loo(fit)
    assert -32 < (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) < -30
    theta = fit.posterior["theta"].values
    np.testing.assert_allclose(fit.log_likelihood["y"], stats.norm(theta, ERRORS).logpdf(EFFECTS))
    np.testing.assert_allclose(fit.posterior["spread"], np.ptp(theta, axis=-1))
    assert fit.constant_data["se"].sel(school="C") == 16


@pytest.mark.parametrize(
    "labels",
    [
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        [datetime.date(1500, 1, 1), datetime.date(2500, 1, 1)],
        [datetime.date(1700, 1, 1), datetime.date(2200, 1, 1)],
        pd.date_range("2020", periods=2, tz="Asia/Tokyo"),
        pd.period_range("2020-01", periods=2, freq="M"),
        pd.interval_range(0, 2),
        pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]),
        pd.Categorical(["é", "北/南"]),
        [("a", 1), ("a", 2)],
        [True, False],
        [0.5, 2],
        ["a", 1],
    ],
)
def test_any_labels_save_and_load(labels, tmp_path):
    def model():
        ub.dim("g", labels)
        ub.latent("x", dist.Wishart(3, scale=np.eye(2)), dims=("g", "g"))

    fit = ub.infer(build(model), seed=2**80, tune=50, draws=20)
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded = az.from_netcdf(tmp_path / "fit.nc")
    assert loaded.posterior["x"].dims == ("chain", "draw", "g", "g_bis")
    assert loaded.posterior["x"].equals(fit.posterior["x"])
    assert len(az.summary(loaded)) == len(ub.diagnose(loaded).table) == 4


def test_a_large_log_likelihood_is_left_out_until_asked_for():
    model = counts(np.arange(3000) % 4)
    assert "log_likelihood" not in ub.infer(model, seed=1)
    fit = ub.infer(model, seed=1, draws=10, log_likelihood=False)
    assert "log_likelihood" not in fit
    assert ub.log_likelihood(model, fit).log_likelihood["y"].shape == (4, 10, 3000)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (counts([1, 3]), "other values of 'y'"),
        (counts(rate=3), "other priors"),
        (schools(), "lacks 'mu'"),
    ],
)
def test_a_fit_of_another_model_is_refused(other, message):
    with pytest.raises(ub.ModelError, match=message):
        ub.log_likelihood(other, ub.infer(counts(), seed=1, draws=10))


def test_only_likelihood_factors_are_pointwise():
    def model():
        x = ub.latent("x", dist.Flat())
        ub.factor("prior", -(x**2))
        ub.factor("rows", dist.Normal(x, 1).log_prob([1, 2]), likelihood=True)
        ub.observe("later", dist.Normal(x, 1), None)

    assert list(group(ub.infer(build(model), seed=1), "log_likelihood")) == ["rows"]


def test_a_result_of_a_later_format_is_refused():
    fit = ub.infer(counts(), seed=1)
    fit.posterior.attrs["format_version"] += 1
    with pytest.raises(ub.UnsupportedError, match="Upgrade"):
        ub.diagnose(fit)
