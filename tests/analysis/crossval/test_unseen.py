"""Rows that alone rule out some place, where the fit therefore has no draw."""

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from unibayes import dist
from unibayes import math as m
from unibayes.analysis.crossval import unseen

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")


@ub.model
def occupancy(seen):
    is_there = ub.latent("is_there", dist.Bernoulli(0.5), shape=len(seen))
    ub.observe("seen", dist.Bernoulli(is_there[:, None] * np.full(3, 0.4)), seen)


def test_a_lone_sighting_makes_an_empty_site_impossible():
    found = ub.cross_validate(occupancy([[0, 0, 1], [1, 1, 0]]), seed=1).table
    assert list(np.flatnonzero(found["method"] == "refit")) == [2]
    expected = np.log(0.4 * 0.6**2 / (0.6**2 + 1))
    assert found["elpd"].iloc[2] == pytest.approx(expected, abs=4 * found["mcse"].iloc[2])


def test_too_many_values_to_try_are_refused(monkeypatch):
    monkeypatch.setattr(unseen, "_MOST_CELLS", 10)
    with pytest.raises(ub.UnsupportedError, match=r"'is_there'.*folds=10"):
        ub.cross_validate(occupancy([[0, 0, 1], [1, 1, 0]]), seed=1)


@pytest.mark.long
@pytest.mark.parametrize("prior", [dist.DiscreteUniform(0, 999), dist.Poisson(500)])
def test_a_change_point_among_many_positions(prior):
    times = np.arange(495, 505)

    @ub.model
    def change(y):
        ub.observe("y", dist.Normal(1.0 * (times >= ub.latent("at", prior)), 0.1), y)

    found = ub.cross_validate(change(1.0 * (times >= 500)), seed=1).table
    expected = stats.norm.logpdf(0, 0, 0.1) - np.log(2) * np.isin(times, [499, 500])
    np.testing.assert_allclose(found["elpd"], expected, atol=4 * found["mcse"].max() + 0.002)


@pytest.mark.long
@pytest.mark.parametrize("extra", ["discrete", "wide", "unsummable"])
def test_a_reading_that_alone_tells_the_sign(extra):
    @ub.model
    def signed(y):
        x = ub.latent("x", dist.Normal(0, 3))
        if extra == "wide":
            ub.latent("others", dist.Normal(0, 1), shape=250)
        else:
            ub.latent("other", dist.Bernoulli(0.5) if extra == "discrete" else dist.Poisson(3))
        mean = m.where(np.arange(12) == 0, x, x * x)
        ub.observe("y", dist.Normal(mean, np.where(np.arange(12) == 0, 0.7, 0.3)), y)

    first = ub.cross_validate(signed([2.0] + [4.0] * 11), seed=1).table.iloc[0]
    if extra == "unsummable":  # The row is noticed, but no evidence can then score it.
        assert first["method"] == "failed"
    else:
        assert first["elpd"] == pytest.approx(stats.norm.logpdf(0, 0, 0.7) - np.log(2), abs=0.1)
