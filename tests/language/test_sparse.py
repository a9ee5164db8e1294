"""A sparse design gives what its dense copy gives."""

import numpy as np
import pytest
from scipy import sparse, stats

import unibayes as ub
from unibayes import dist

RNG = np.random.default_rng(0)
EVEN = RNG.normal(size=(60, 50)) * (RNG.random((60, 50)) < 0.04)
ONE_FULL_ROW = np.vstack([RNG.normal(size=50), EVEN[1:]])
Y, B = RNG.normal(size=60), RNG.normal(size=(50, 2))


@ub.model
def regression(x, y=None):
    b = ub.latent("b", dist.Normal(0, 1), shape=(50, 2))
    mean = x @ b[:, 0] + (x[:, :10] @ b[:10])[:, 1] + b[:, 1] @ x.T
    ub.observe("y", dist.Normal(mean, 1), y)


def mean_at(x, b):
    return x @ b[:, 0] + x[:, :10] @ b[:10, 1] + x @ b[:, 1]


@pytest.mark.parametrize("dense", [EVEN, ONE_FULL_ROW, 0 * EVEN], ids=["even", "full row", "zero"])
@pytest.mark.parametrize("stored", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_the_density(dense, stored):
    expected = stats.norm.logpdf(B).sum() + stats.norm.logpdf(Y, mean_at(dense, B)).sum()
    assert ub.log_density(regression(stored(dense), Y), {"b": B}) == pytest.approx(expected)


@pytest.mark.parametrize("dense", [EVEN, ONE_FULL_ROW], ids=["even", "full row"])
def test_a_fit_predicts_new_rows(dense):
    fit = ub.infer(regression(sparse.csr_array(dense), Y), seed=1)
    new = ub.predict(regression(sparse.csr_array(dense[:7])), fit, kind="mean")
    expected = mean_at(dense[:7], fit.posterior["b"].mean(("chain", "draw")).values)
    np.testing.assert_allclose(
        new.posterior_predictive["y"].mean(("chain", "draw")), expected, atol=1e-9
    )


def test_a_missing_element_is_named():
    x = EVEN.copy()
    x[3, 4] = np.nan
    with pytest.raises(ub.DataError, match="'x' holds nan in row 3, column 4"):
        regression(sparse.csr_array(x), Y)
