import arviz as az
import numpy as np
import pytest
from matplotlib import pyplot as plt

import unibayes as ub
from unibayes import dist


@ub.model
def visits(y, weights=None):
    rate = ub.latent("rate", dist.Gamma(2, rate=1))
    ub.deterministic("wait", 1 / rate)
    ub.observe("y", dist.Poisson(rate), y, weights=weights)


def predicted(model):
    return ub.predict(model, ub.infer(model, seed=1), seed=1)


@pytest.mark.parametrize(
    "model",
    [visits([0, 0, 0, 1, 3, 3]), visits([0, 1, 3, 9], [3, 1, 2, 0])],
    ids=["rows", "weights"],
)
def test_bars_count_each_observed_value(model):
    (ax,) = ub.plots(predicted(model))["bars"].axes
    assert [bar.get_height() for bar in ax.patches][:5] == [3, 1, 0, 2, 0]


def test_the_survival_curve_is_kaplan_and_meiers():
    @ub.model
    def lives(time, upper):
        rate = ub.latent("rate", dist.Gamma(2, rate=4))
        ub.observe("time", dist.Exponential(rate=rate), time, upper=upper)

    (ax,) = ub.plots(predicted(lives([1, 2, 3, 4], [1, np.inf, 3, np.inf])))["survival"].axes
    times, shares = ax.lines[-1].get_data()
    np.testing.assert_allclose(np.interp([0.5, 2.5, 3.5], times, shares), [1, 3 / 4, 3 / 8])


def test_a_sample_of_the_prior_has_plots():
    figures = ub.plots(ub.sample_prior(visits([0, 2, 1]), draws=100, seed=1))
    assert list(figures) == ["densities", "forest", "pairs", "predictive", "bars"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arviz_checks_a_prediction_with_a_scalar_deterministic(tmp_path):
    model = visits([0, 2, 1, 4, 2])
    fit = ub.infer(model, seed=1)
    ub.predict(model, fit, seed=1).to_netcdf(tmp_path / "prediction.nc")
    prediction = az.from_netcdf(tmp_path / "prediction.nc")
    getattr(az, "plot_ppc_dist", getattr(az, "plot_ppc", None))(prediction)
    plt.close("all")
    right = 1 / fit.posterior["rate"].values
    np.testing.assert_allclose(prediction.posterior_predictive["wait"], right)
    assert ub.estimate(prediction, "wait") == pytest.approx(right.mean())
