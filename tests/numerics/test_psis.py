import numpy as np
import pytest
from scipy import special

from unibayes.numerics.psis import pareto_k, smooth, smooth_rows


def arviz_smooth(log_weights):
    import arviz as az

    if hasattr(az, "psislw"):
        return az.psislw(log_weights.copy())
    from arviz_stats.base import array_stats

    return array_stats.psislw(-log_weights)


@pytest.mark.parametrize("count", [100, 4000])
@pytest.mark.parametrize("spread", [0.1, 1.0, 4.0])
def test_smoothing_equals_arviz(count, spread):
    log_weights = np.random.default_rng(count).normal(-300, spread, count)
    smoothed, k = smooth(log_weights)
    # ArviZ 1 rounds the length of the tail down, and ArviZ 0.23 up.
    expected, expected_k = arviz_smooth(log_weights)
    assert k == pytest.approx(float(expected_k), abs=0.02)
    np.testing.assert_allclose(smoothed - special.logsumexp(smoothed), expected, atol=0.05)
    assert np.median(smoothed) == np.median(log_weights)


@pytest.mark.parametrize("shape", [0.2, 0.5, 1.0])
def test_the_shape_of_a_pareto_tail_is_recovered(shape):
    _, k = smooth_rows(shape * np.random.default_rng(1).exponential(size=(40, 20_000)))
    assert k.mean() == pytest.approx(shape, abs=0.04)


def test_zero_weights_stay_zero_and_leave_the_tail_alone():
    log_weights = np.random.default_rng(2).normal(size=1000)
    censored = np.where(log_weights < 0, -np.inf, log_weights)
    smoothed, k = smooth(censored)
    assert k == pareto_k(log_weights)
    np.testing.assert_array_equal(np.isinf(smoothed), log_weights < 0)


@pytest.mark.parametrize(
    ("log_weights", "expected"),
    [
        (np.zeros(500), -np.inf),
        (np.random.default_rng(3).normal(-50, 1e-14, 500), -np.inf),
        (np.repeat([0, -np.inf], 250), -np.inf),
        (np.r_[0, np.full(499, -np.inf)], np.inf),
        (np.r_[30, np.zeros(499)], np.inf),
        (np.full(500, -np.inf), np.inf),
        (np.r_[np.nan, np.linspace(0, 1, 499)], np.inf),
        (np.r_[np.inf, np.linspace(0, 1, 499)], np.inf),
        (np.linspace(0, 1, 20), np.inf),
    ],
)
def test_tails_that_cannot_be_fitted(log_weights, expected):
    smoothed, k = smooth(log_weights)
    assert k == expected
    np.testing.assert_array_equal(smoothed, log_weights)
