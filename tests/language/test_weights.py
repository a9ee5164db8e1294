"""A row of weight 3 is three rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import unibayes as ub
from support.numerics import assert_moments
from unibayes import dist

X, Y = np.array([0.5, 1.0, 2.0, 3.0, 1.5]), np.array([1, 0, 4, 7, np.nan])
WEIGHTS = np.array([3, 1, 0, 2, 5])


@ub.model
def counts(x, y, weights=None, upper=None):
    rate = ub.latent("rate", dist.Gamma(2, rate=1))
    ub.observe("y", dist.Poisson(rate * x), y, weights=weights, upper=upper)


def repeated():
    return counts(np.repeat(X, WEIGHTS), np.repeat(Y, WEIGHTS))


def test_the_density_is_that_of_the_repeated_rows(quick_backend):
    right = stats.gamma.logpdf(1.3, 2) + WEIGHTS[:4] @ stats.poisson.logpmf(Y[:4], 1.3 * X[:4])
    found = ub.log_density(counts(X, Y, WEIGHTS), {"rate": 1.3}, backend=quick_backend)
    assert found == pytest.approx(right, rel=1e-10)


def test_censored_rows_take_weights():
    model = counts(X[:2], [1, 2], [0.5, 4], upper=[1, np.inf])
    right = stats.gamma.logpdf(1, 2) + stats.poisson.logpmf(1, 0.5) / 2
    assert ub.log_density(model, {"rate": 1}) == pytest.approx(
        right + 4 * stats.poisson.logsf(1, 1)
    )


def test_a_row_of_weight_zero_may_be_impossible():
    model = counts(np.array([1.0, 0.0]), [2, 3], [1, 0])
    right = stats.gamma.logpdf(1, 2) + stats.poisson.logpmf(2, 1)
    assert ub.log_density(model, {"rate": 1}) == pytest.approx(right)


@pytest.mark.parametrize("method", ["nuts", "gibbs"])
def test_samplers_find_the_posterior_of_the_repeated_rows(method):
    fit = ub.infer(counts(X, Y, WEIGHTS), method, seed=1)
    assert_moments(fit.posterior["rate"], 19 / 9.5, np.sqrt(19) / 9.5)


def test_bic_and_evidence_are_those_of_the_repeated_rows():
    model = counts(X, Y, WEIGHTS)
    assert ub.bic(model, seed=1).value == pytest.approx(ub.bic(repeated(), seed=1).value)
    found = ub.evidence(model, seed=1)
    assert abs(found.log_evidence - ub.conjugate(repeated()).log_evidence) < 4 * found.se + 1e-9


@pytest.mark.parametrize("method", ["em", "cavi", "abc", "mmd", "nce"])
def test_methods_that_would_ignore_weights_refuse_them(method):
    with pytest.raises(ub.UnsupportedError, match="takes no weights"):
        ub.infer(counts(X, Y, WEIGHTS), method)


def test_simulated_data_cannot_have_weights():
    with pytest.raises(ub.UnsupportedError, match="Repeat its rows"):
        ub.calibrate(counts(X, Y, WEIGHTS), seed=1)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1, 1, 1], "is -1.0 in row 1"),
        ([1, 1, None, 1, 1], "missing a value in row 2"),
        ([1, 2], "shape"),
        (pd.Series(WEIGHTS)[::-1], "index"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ub.UnibayesError, match=message):
        counts(X, pd.Series(Y), weights)
