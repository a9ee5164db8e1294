"""Arithmetic on weights, and their Pareto tails."""

import numpy as np
import pytest
from scipy import stats

from support.numerics import MOST_STANDARD_ERRORS
from unibayes.numerics.psis import pareto_k, smooth
from unibayes.numerics.weights import effective_size, largest_power, resample


@pytest.mark.parametrize("shape", [-0.5, 0.0, 0.4, 1.0])
def test_pareto_k_is_the_shape_of_the_tail(shape):
    log_weights = np.log(stats.genpareto(shape).rvs(200_000, random_state=1))
    se = (1 + max(shape, 0)) / np.sqrt(3 * np.sqrt(len(log_weights)))
    assert abs(pareto_k(log_weights - 5000) - shape) < MOST_STANDARD_ERRORS * se


def test_smoothing_keeps_the_order_the_bulk_and_the_cap():
    log_weights = np.sort(np.random.default_rng(1).normal(0, 2, 1000))
    smoothed, _ = smooth(log_weights)
    np.testing.assert_array_equal(smoothed[:900], log_weights[:900])
    assert (smoothed != log_weights).any()
    assert (np.diff(smoothed) >= 0).all()
    assert smoothed.max() <= log_weights.max()


@pytest.mark.parametrize(
    ("log_weights", "k"),
    [(np.zeros(100), -np.inf), (np.zeros(10), np.inf), (np.r_[0, np.full(99, -np.inf)], np.inf)],
)
def test_tails_that_cannot_be_fitted(log_weights, k):
    assert pareto_k(log_weights) == k


def test_resampling_is_within_one_of_each_share():
    log_weights = np.array([-np.inf, *np.log([0.155, 0.6, 0.245]), -np.inf])
    chosen = resample(log_weights, 100, np.random.default_rng(1))
    assert np.abs(np.bincount(chosen, minlength=5) - [0, 15.5, 60, 24.5, 0]).max() < 1


@pytest.mark.parametrize("scale", [3.0, 1e100])
def test_the_largest_power_just_keeps_the_effective_size(scale):
    log_weights = np.random.default_rng(1).normal(0, scale, 1000)
    power = largest_power(log_weights, 500, 1.0)
    assert 500 <= effective_size(power * log_weights) < 520
