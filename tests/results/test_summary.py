import arviz as az
import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from unibayes import dist


@ub.model
def slopes():
    ub.dim("term", ["a", "b"])
    ub.dim("subject", ["s1", "s2", "s3"])
    b = ub.latent("b", dist.Normal(0, 1), dims="term")
    ub.latent("u", dist.Normal(np.arange(6.0).reshape(3, 2), 0.01), dims=("subject", "term"))
    ub.observe("y", dist.Normal(b, 1), [1, 3], dims="term")


@pytest.fixture(scope="module")
def fit():
    return ub.infer(slopes(), seed=1)


def test_each_row_has_its_own_label(fit):
    table = ub.summary(fit, "u")
    assert list(table.index) == [f"u[s{i}, {term}]" for i in (1, 2, 3) for term in "ab"]
    np.testing.assert_allclose(table["mean"], np.arange(6), atol=0.01)


def test_the_columns_are_arvizs_and_the_closed_forms(fit):
    table, draws = ub.summary(fit, ["b"], prob=0.8), ub.results.group(fit, "posterior")[["b"]]
    np.testing.assert_allclose(table["mcse_mean"], az.mcse(draws)["b"], rtol=1e-3)
    np.testing.assert_allclose(table["ess_bulk"], az.ess(draws)["b"], rtol=1e-3)
    np.testing.assert_allclose(table["r_hat"], az.rhat(draws)["b"], rtol=1e-6)
    right = stats.norm.ppf([0.1, 0.9], [[0.5], [1.5]], 0.5**0.5)
    np.testing.assert_allclose(table[["10%", "90%"]], right, atol=10 * table["mcse_mean"].max())


def test_draws_without_chains_have_no_r_hat():
    table = ub.summary(ub.sample_prior(slopes(), draws=400, seed=1), ["y", "b"])
    assert list(table.index) == ["y[a]", "y[b]", "b[a]", "b[b]"]
    assert table["r_hat"].isna().all()
    np.testing.assert_allclose(table["mcse_mean"], table["sd"] / 20)


def test_a_prediction_and_a_point_estimate_have_summaries(fit):
    means = ub.summary(ub.predict(slopes(), fit, seed=1))
    assert (abs(means["mean"] - [0.5, 1.5]) < 5 * means["mcse_mean"]).all()
    point = ub.summary(ub.infer(slopes(), "map", seed=1), "b")
    np.testing.assert_allclose(point["estimate"], [0.5, 1.5], atol=1e-6)


def test_bad_arguments_are_refused(fit):
    with pytest.raises(ub.ModelError, match="Did you mean 'u'"):
        ub.summary(fit, "uu")
    with pytest.raises(ub.ModelError, match="between 0 and 1"):
        ub.summary(fit, prob=95)
