import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from unibayes import dist

GRID = {"p": np.linspace(0, 1, 21)}


@ub.model
def binomial(n, y=None):
    p = ub.latent("p", dist.Beta(1, 1))
    ub.deterministic("failure", 1 - p)
    ub.observe("y", dist.Binomial(n, p), y)


@ub.model
def normal(n, shape=()):
    mu = ub.latent("mu", dist.Normal(0, 1), shape=shape)
    sigma = ub.latent("sigma", dist.HalfNormal(1))
    ub.observe("y", dist.Normal(mu, sigma), None, shape=(n, *shape))


def test_the_risk_of_the_proportion_and_of_the_minimax_estimator():
    plain = ub.risk(binomial(16), lambda y: y / 16, loss="squared", at=GRID)
    minimax = ub.risk(binomial(16), lambda y: (y + 2) / 20, loss="squared", at=GRID)
    assert plain.value == pytest.approx(GRID["p"] * (1 - GRID["p"]) / 16)
    assert plain.maximum == pytest.approx(0.015625)
    assert minimax.value == pytest.approx(np.full(21, 0.01))
    assert not plain.se.any()
    assert "0.015625 at p = 0.5" in str(plain)
    figure = plain.plot(label="proportion")
    assert minimax.plot(figure.axes[0], label="minimax") is figure
    assert figure.axes[0].lines[1].get_ydata() == pytest.approx(minimax.value)


def test_bayes_risk_is_the_posterior_risk_averaged_over_the_data():
    averaged = np.mean([stats.beta(y + 1, 17 - y).var() for y in range(17)])
    assert averaged == pytest.approx(0.009259, abs=1e-6)
    bayes = ub.risk(binomial(16), lambda y: (y + 1) / 18, loss="squared", seed=1)
    assert abs(bayes.value - averaged) < 4 * bayes.se < 0.0006
    with pytest.raises(ub.ModelError, match="no maximum"):
        bayes.maximum  # noqa: B018


def test_simulated_risk_has_the_error_of_a_chi_square():
    at = {"mu": 3, "sigma": [1, 2]}
    found = ub.risk(normal(4), np.mean, loss="squared", at=at, name="mu", replicates=4000, seed=1)
    exact = np.array([1, 4]) / 4
    assert (abs(found.value - exact) < 4 * found.se).all()
    assert found.se == pytest.approx(exact * np.sqrt(2 / 4000), rel=0.15)
    assert list(found.table) == ["mu", "sigma", "risk", "se"]


def test_latents_that_are_not_set_are_averaged_over_and_named():
    found = ub.risk(normal(1), np.mean, loss="squared", at={"mu": 0}, replicates=4000, seed=1)
    assert abs(found.value - 1) < 4 * found.se
    assert "prior of sigma" in str(found)


def test_james_stein_has_risk_two_at_the_origin():
    def shrunk(y):
        return (1 - 8 / (y**2).sum()) * y[0]

    at = {"mu": 0, "sigma": 1}
    found = ub.risk(normal(1, (10,)), shrunk, loss="squared", at=at, name="mu", seed=1)
    assert abs(found.value - 2) < 4 * found.se


def test_a_deterministic_can_be_the_subject_and_each_data_set_is_answered_once():
    seen = []

    def estimator(y):
        seen.append(y)
        return 1 - y / 4

    found = ub.risk(binomial(4), estimator, loss="squared", at=GRID, name="failure")
    assert found.maximum == pytest.approx(1 / 16)
    assert sorted(seen) == [0, 1, 2, 3, 4]


def wald(y):
    half = stats.norm.ppf(0.975) * np.sqrt(y / 20 * (1 - y / 20) / 20)
    return y / 20 - half, y / 20 + half


def jeffreys(y):
    return stats.beta(y + 0.5, 20.5 - y).ppf([0.025, 0.975])


@pytest.mark.parametrize(("procedure", "expected"), [(wald, 0.8760), (jeffreys, 0.9568)])
def test_the_coverage_of_binomial_intervals(procedure, expected):
    found = ub.coverage(binomial(20), procedure, at={"p": 0.1})
    assert found.value == found.minimum == pytest.approx(expected, abs=5e-5)


def test_a_credible_interval_covers_as_it_claims_over_the_prior():
    def credible(y):
        return stats.beta(y + 1, 6 - y).interval(0.8)

    found = ub.coverage(binomial(5), credible, replicates=4000, seed=1)
    assert abs(found.value - 0.8) < 4 * found.se < 0.03


def test_a_normal_interval_with_an_estimated_scale_covers_as_a_t_says():
    def naive(y):
        return y.mean(0) + np.outer([-1.96, 1.96], y.std(0, ddof=1) / 2)

    at = {"mu": [0, 5], "sigma": 2}
    model = normal(4, (2,))
    found = ub.coverage(model, lambda y: tuple(naive(y)), at=at, name="mu", replicates=3000, seed=1)
    assert abs(found.value - (1 - 2 * stats.t(3).sf(1.96))) < 4 * found.se


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ub.risk(normal(2), np.mean, loss="squared"), "name="),
        (lambda: ub.risk(normal(2), np.mean, loss="squared", at={"mmu": 0}), "Did you mean 'mu'"),
        (lambda: ub.risk(normal(2), np.mean, loss="squared", at=[0, 1]), "must map"),
        (lambda: ub.risk(normal(2), abs, loss="squared", at={"mu": 0}), "gave the shape"),
        (lambda: ub.risk(binomial(2), abs, loss="squared", at={"p": 2}), "do not suit"),
        (lambda: ub.coverage(normal(2), wald, at={"mu": [0], "sigma": [1, 2]}), "one length"),
        (lambda: ub.coverage(binomial(2), lambda y: (1, 0), at=GRID), "above its upper"),
        (lambda: ub.coverage(binomial(2), lambda y: (0, np.nan), at=GRID), "NaN"),
        (lambda: ub.coverage(binomial(2), lambda y: y, at=GRID), "lower and an upper"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ub.UnibayesError, match=message):
        call()


def test_an_interval_that_never_missed_in_simulation_keeps_an_error():
    found = ub.coverage(normal(1), lambda y: (-9, 9), name="mu", replicates=100, seed=1)
    assert (found.value, found.se, found.table.width[0]) == (1, 0.01, 18)
