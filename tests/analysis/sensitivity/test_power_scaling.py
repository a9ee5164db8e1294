import arviz as az
import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from unibayes import dist

Y = np.array([5.1, 4.6, 5.3, 4.2])


@ub.model
def level(width=1.0):
    ub.observe("y", dist.Normal(ub.latent("mu", dist.Normal(0, width)), 1), Y)
    ub.latent("idle", dist.Gamma(2, rate=1))


@ub.model
def groups(by_hand=False):
    ub.dim("group", list("abcd"))
    tau = ub.latent("tau", dist.HalfNormal(3))
    u = ub.latent("u", dist.Normal(0, 1 if by_hand else tau), dims="group")
    ub.factor("tilt", -tau / 10)
    ub.observe("y", dist.Normal(tau * u if by_hand else u, 1), Y)


def test_the_log_prior_is_stored_pointwise_in_the_users_latents():
    fit = ub.infer(groups(), seed=1)
    tau, u = fit.posterior["tau"].values, fit.posterior["u"].values
    np.testing.assert_allclose(fit.log_prior["tau"], stats.halfnorm(scale=3).logpdf(tau))
    np.testing.assert_allclose(fit.log_prior["u"], stats.norm(0, tau[..., None]).logpdf(u))
    np.testing.assert_allclose(fit.log_prior["tilt"], -tau / 10)
    assert list(fit.log_prior["u"]["group"].values) == list("abcd")


@pytest.mark.skipif(not hasattr(az, "psense"), reason="ArviZ 0.23 has no power-scaling")
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_it_agrees_with_arviz():
    fit = ub.infer(level(), seed=1)
    table, theirs = ub.prior_sensitivity(fit).table, az.psense_summary(fit)
    parts = ["prior", "likelihood"]
    np.testing.assert_allclose(table[parts], theirs.loc[table.index, parts], rtol=0.05, atol=0.003)


def test_conflict_is_told_from_weak_data():
    found = ub.prior_sensitivity(ub.infer(level(), seed=1))
    assert not found.ok
    assert "mu: the prior and the data conflict" in str(found)
    assert "idle: the prior outweighs the data" in str(found)
    assert ub.prior_sensitivity(ub.infer(level(100), seed=1), "mu").ok


@pytest.mark.parametrize("by_hand", [False, True])
def test_the_levels_of_a_hierarchy_are_not_scaled(by_hand, tmp_path):
    ub.save(ub.infer(groups(by_hand), seed=1), tmp_path / "fit.nc")
    assert ub.prior_sensitivity(az.from_netcdf(tmp_path / "fit.nc")).priors == ("tau", "tilt")


def test_the_remedy_for_a_fit_without_the_group_works(tmp_path):
    fit = ub.infer(level(), seed=1, log_likelihood=False)
    with pytest.raises(ub.UnsupportedError, match=r"ub\.log_likelihood"):
        ub.prior_sensitivity(fit)
    assert not ub.prior_sensitivity(ub.log_likelihood(level(), fit)).ok
    with pytest.raises(ub.ModelError, match="Did you mean 'idle'"):
        ub.prior_sensitivity(fit, "idel")
    with pytest.raises(ub.UnsupportedError, match="at least 100 posterior draws"):
        ub.prior_sensitivity(ub.infer(level(), "map", seed=1))
