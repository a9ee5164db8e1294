import arviz as az
import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from unibayes import dist

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")

Y = np.array([0, 1, 0, 2, 1, 3, 9, 7, 12, 5, 8, 4, 10, 1.0])


def _parameters():
    ub.dim("kind", ["quiet", "busy"])
    w = ub.latent("w", dist.Dirichlet([3, 3]), dims="kind")
    return w, ub.latent("rate", dist.Gamma([2, 16], rate=2), dims="kind")


@ub.model
def mixed(y, upper=None):
    w, rate = _parameters()
    ub.observe("y", dist.Mixture(w, dist.Poisson(rate)), y, upper=upper)


@ub.model
def labelled(y):
    w, rate = _parameters()
    ub.observe("y", dist.Poisson(rate[ub.latent("z", dist.Categorical(w), shape=len(y))]), y)


def by_bayes_rule(fit, chance):
    w, rate = (fit.posterior[name].values.reshape(-1, 1, 2) for name in ("w", "rate"))
    joint = w * chance(rate)
    return (joint / joint.sum(-1, keepdims=True)).mean(0)


@pytest.fixture(scope="module")
def fit():
    return ub.infer(mixed(Y), seed=1)


def test_they_are_averaged_over_the_draws_of_a_reloaded_fit(fit, tmp_path):
    fit.to_netcdf(tmp_path / "fit.nc")
    found = ub.responsibilities(mixed(Y), az.from_netcdf(tmp_path / "fit.nc"))
    np.testing.assert_allclose(
        found, by_bayes_rule(fit, lambda r: stats.poisson.pmf(Y[:, None], r))
    )
    assert found["kind"].values.tolist() == ["quiet", "busy"]


def test_new_rows_may_be_missing_or_censored(fit):
    def chance(rate):
        return np.hstack([stats.poisson.pmf(4, rate), rate**0, stats.poisson.sf(2, rate)])

    found = ub.responsibilities(mixed([4, np.nan, 3], [4, np.nan, np.inf]), fit)
    np.testing.assert_allclose(found, by_bayes_rule(fit, chance))


@pytest.mark.parametrize("rows", [Y, Y[:3] + 2])
def test_a_discrete_latent_may_be_in_the_fit_or_not(fit, rows):
    for one in (fit, ub.infer(labelled(Y), "em", seed=1, restarts=0)):
        expected = by_bayes_rule(one, lambda rate: stats.poisson.pmf(rows[:, None], rate))
        np.testing.assert_allclose(ub.responsibilities(labelled(rows), one), expected)


def test_a_change_point_keeps_its_values_as_labels():
    years = np.arange(2000, 2014)

    @ub.model
    def change():
        last, rate = ub.latent("last", dist.DiscreteUniform(2000, 2012)), _parameters()[1]
        ub.observe("y", dist.Poisson(ub.math.where(years <= last, rate[0], rate[1])), Y)

    fit = ub.infer(change(), "em", objective="map", seed=1, restarts=0)
    rates = np.where(years <= years[:-1, None], *fit.posterior["rate"].values[0, 0])
    expected = stats.poisson.pmf(Y, rates).prod(1)
    found = ub.responsibilities(change(), fit)
    np.testing.assert_allclose(found, expected / expected.sum())
    assert found.idxmax().item() == fit.posterior["last"].item() == years[expected.argmax()]


def test_chains_that_label_unlike_components_differently_are_refused(fit):
    swapped = fit.copy(deep=True) if hasattr(fit, "children") else fit.copy()
    for name in ("w", "rate"):
        values = swapped.posterior[name].values
        values[0] = values[0, :, ::-1].copy()
    with pytest.raises(ub.InferenceError, match="swap labels"):
        ub.responsibilities(mixed(Y), swapped)


@pytest.mark.parametrize("swapped", [np.s_[:2], np.s_[:, ::2]], ids=["chains", "draws"])
@pytest.mark.parametrize("has_labels", [False, True])
def test_exchangeable_components_are_put_in_one_order(fit, swapped, has_labels):
    @ub.model
    def alike(y):
        ub.dim("kind", ["quiet", "busy"])
        w = ub.latent("w", dist.Dirichlet([3, 3]), dims="kind")
        rate = ub.latent("rate", dist.Gamma(2, rate=0.5), dims="kind")
        if has_labels:
            ub.observe("y", dist.Poisson(rate[ub.latent("z", dist.Categorical(w), shape=14)]), y)
        else:
            ub.observe("y", dist.Mixture(w, dist.Poisson(rate)), y)

    mixed_up = fit.copy(deep=True) if hasattr(fit, "children") else fit.copy()
    for name in ("w", "rate"):
        values = mixed_up.posterior[name].values
        values[swapped] = values[swapped][..., ::-1].copy()
    expected = by_bayes_rule(fit, lambda rate: stats.poisson.pmf(Y[:, None], rate))
    np.testing.assert_allclose(ub.responsibilities(alike(Y), mixed_up), expected, atol=1e-3)


def test_known_components_with_unsure_weights_are_not_taken_for_swapped():
    @ub.model
    def known(y):
        w = ub.latent("w", dist.Dirichlet([1, 1]))
        ub.observe("y", dist.Mixture(w, dist.Normal(np.array([-0.1, 0.1]), 1)), y)

    found = ub.responsibilities(model := known([-1, 0, 1]), ub.infer(model, seed=1))
    np.testing.assert_allclose(found[1], 0.5, atol=0.03)


def test_refusals(fit):
    @ub.model
    def other(count, law):
        rate = ub.latent("rate" if count == 3 else "mean", dist.Gamma(2, rate=1), shape=count)
        ub.observe("y", law(rate), Y)

    def mixture(rate):
        return dist.Mixture(np.ones(len(rate)) / len(rate), dist.Poisson(rate))

    for model, name, words in [
        (mixed(Y), "z", "'z' is not a Mixture"),
        (other(1, dist.Poisson), None, "neither a Mixture"),
        (other(2, mixture), None, "no draws of 'mean'"),
        (other(3, mixture), None, "'rate' cannot be matched"),
    ]:
        with pytest.raises(ub.ModelError, match=words):
            ub.responsibilities(model, fit, name)
