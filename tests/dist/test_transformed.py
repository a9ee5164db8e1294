import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.numerics import build
from unibayes import dist
from unibayes import math as m


@pytest.mark.parametrize(
    ("ours", "scipy"),
    [
        (dist.Transformed(dist.Normal(1, 0.4), m.exp, m.log), stats.lognorm(0.4, 0, np.e)),
        (dist.Transformed(dist.Gumbel(0, 1), np.negative, np.negative), stats.gumbel_l()),
        (dist.Transformed(dist.Logistic(0, 1), m.sigmoid, m.logit, scale=3), stats.uniform(0, 3)),
        (dist.Transformed(dist.HalfNormal(1), np.square, np.sqrt), stats.chi2(1)),
        (dist.Transformed(dist.Uniform(0, 1), np.log, np.exp), stats.weibull_max(1)),
    ],
)
def test_a_change_of_variables_gives_the_known_family(ours, scipy):
    levels = np.array([0.01, 0.4, 0.95])
    x = scipy.ppf(levels)
    assert (ours.support.lower, ours.support.upper) == scipy.support()
    np.testing.assert_allclose(ours.log_prob(x), scipy.logpdf(x))
    np.testing.assert_allclose(ours.log_cdf(x), np.log(levels))
    np.testing.assert_allclose(ours.quantile(levels), x)


def test_a_shift_may_be_unknown_and_values_missing_or_censored():
    def model():
        family = dist.Transformed(dist.Normal(0, 1), m.exp, m.log, loc=ub.latent("t", dist.Flat()))
        ub.observe("y", family, [2, np.nan, 3], upper=[2, np.nan, np.inf])

    exact = stats.lognorm(1, 0.5)
    assert ub.log_density(build(model), {"t": 0.5}) == pytest.approx(
        exact.logpdf(2) + exact.logsf(3)
    )
    assert ub.log_density(build(model), {"t": 2.5}) == -np.inf


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((dist.Normal(0, 1), np.square, np.sqrt), "strictly monotone"),
        ((dist.Normal(0, 1), np.exp, np.log1p), "must undo it"),
        ((dist.Normal(0, 1), np.log, np.exp), "strictly monotone"),
        ((dist.Normal(0, 1), np.exp), "both"),
        ((dist.Poisson(1), np.exp, np.log), "shifted"),
    ],
)
def test_what_is_no_change_of_variables_is_refused(arguments, message):
    with pytest.raises(ub.ModelError, match=message):
        dist.Transformed(*arguments)


def test_the_functions_cannot_hold_unknowns():
    def model():
        a = ub.latent("a", dist.HalfNormal(1))
        dist.Transformed(dist.Normal(0, 1), lambda z: a * z, lambda x: x / a)

    with pytest.raises(ub.ModelError, match="`loc` and `scale`"):
        build(model)
