import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import optimize, signal, stats

import unibayes as ub
from unibayes import dist
from unibayes.results.arviz_api import from_groups

GAMMA = stats.gamma(4, scale=1 / 3)


def fit_of(attrs=None, **draws):
    """A result as another library would give it, of draws with (chain, draw) axes in front."""
    variables = {
        name: (("chain", "draw", *(f"{name}_dim_{a}" for a in range(x.ndim - 2))), x)
        for name, x in draws.items()
    }
    return from_groups({"posterior": xr.Dataset(variables, attrs=attrs)})


@pytest.fixture(scope="module")
def gamma(tmp_path_factory):
    """Fifty sets of 4,000 independent draws, saved and loaded."""
    draws = GAMMA.rvs((4, 1000, 50), random_state=1)
    path = tmp_path_factory.mktemp("fits") / "gamma.nc"
    fit_of(x=draws, one=draws[..., 0]).to_netcdf(path)
    return az.from_netcdf(path)


def assert_centred(estimates, expected, within, bias=0.0):
    assert np.abs(estimates - expected).max() < within
    errors = estimates.std(0) / np.sqrt(len(estimates))
    assert (np.abs(estimates.mean(0) - expected) < 4 * errors + bias).all()


def test_named_losses_give_the_mean_median_and_mode(gamma):
    assert_centred(ub.estimate(gamma, "x"), 1.333333, within=0.05)
    assert_centred(ub.estimate(gamma, "x", "absolute"), 1.224020, within=0.06)
    assert_centred(ub.estimate(gamma, "x", "zero_one"), 1.0, within=0.25, bias=0.04)
    assert isinstance(ub.estimate(gamma, "one", "zero_one"), float)


def test_intervals_of_a_skewed_posterior(gamma):
    assert_centred(ub.interval(gamma, "x"), [0.237500, 2.649432], within=0.2)
    assert_centred(ub.interval(gamma, "x", kind="eti"), [0.363288, 2.922424], within=0.2)
    assert ub.interval(gamma, "one", 0.5).shape == (2,)


@pytest.mark.parametrize(
    ("family", "mode", "within"),
    [
        (dist.Exponential(rate=1e-8), 0, 0.15e8),
        (dist.Beta(3, 1), 1, 0.05),
        (dist.Cauchy(1e9, 1e-3), 1e9, 0.3e-3),
        (dist.LogNormal(0, 1), np.exp(-1), 0.15),
        (dist.Mixture([0.3, 0.7], dist.Normal([0, 10], [0.1, 2])), 0, 0.05),
        (dist.Poisson(3.5), 3, 1e-9),
    ],
    ids=["on a lower bound", "on an upper bound", "heavy tails", "skewed", "two modes", "counts"],
)
def test_the_mode_of_awkward_posteriors(family, mode, within):
    fit = fit_of(x=family.sample((4, 1000), seed=1))
    assert abs(ub.estimate(fit, "x", "zero_one") - mode) < within


def test_intervals_of_counts_are_whole_and_hold_the_likeliest_values():
    fit = fit_of(k=np.repeat([0, 1, 2, 3], [200, 400, 350, 50])[None])
    assert ub.interval(fit, "k", 0.5).tolist() == [1, 2]
    assert ub.interval(fit, "k", 0.94, "eti").tolist() == [0, 3]


def test_other_losses_are_minimised(gamma):
    x = gamma.posterior["x"].values.reshape(4000, -1)

    def pinball(theta, action):
        return np.where(theta > action, 0.9, -0.1) * (theta - action)

    def linex(theta, action):
        return np.exp(action - theta) - (action - theta) - 1

    assert ub.estimate(gamma, "x", pinball) == pytest.approx(np.quantile(x, 0.9, 0), abs=0.01)
    assert ub.estimate(gamma, "one", linex) == pytest.approx(-np.log(np.exp(-x[:, 0]).mean()))
    far = ub.estimate(gamma, "one", lambda theta, a: (1000 * theta - a) ** 2)
    assert far == pytest.approx(1000 * x[:, 0].mean(), rel=1e-6)
    stein = ub.estimate(gamma, "one", lambda theta, a: a / theta - np.log(a / theta))
    assert stein == pytest.approx(1 / (1 / x[:, 0]).mean(), rel=1e-6)


def test_a_loss_with_steps_finds_the_commonest_count():
    fit = fit_of(k=np.repeat([0, 1, 7], [300, 300, 400])[None])
    assert ub.estimate(fit, "k", lambda theta, action: theta != action) == 7


def test_a_loss_that_ties_elements_gives_the_geometric_median():
    x = np.random.default_rng(1).exponential(size=(500, 2)) @ [[1, 0.5], [0, 3]]
    found = ub.estimate(fit_of(x=x[None]), "x", lambda t, a: np.linalg.norm(t - a, axis=1))
    pull = optimize.root(lambda a: ((x - a).T / np.linalg.norm(x - a, axis=1)).sum(1), [1, 2])
    assert found == pytest.approx(pull.x, abs=1e-3)


def test_the_best_action_is_the_critical_quantile(gamma):
    def cost(stock, draws):
        return 3 * np.maximum(draws["one"] - stock, 0) + np.maximum(stock - draws["one"], 0)

    choice = ub.decide(gamma, [1.0, GAMMA.ppf(0.75), 2.5], cost)
    exact = [GAMMA.expect(lambda x, a=a: max(3 * (x - a), a - x)) for a in choice.table.index]
    assert choice.action == GAMMA.ppf(0.75)
    assert choice.clear
    assert (abs(choice.table.expected_loss - exact) < 4 * choice.table.se).all()


def test_a_close_choice_is_flagged_and_a_paired_one_is_not(gamma):
    def loss(action, draws):
        return {"keep": 4 / 3, "risk": draws["one"], "worse": draws["one"] + 1e-3}[action]

    close = ub.decide(gamma, ["keep", "risk"], loss)
    assert not close.clear
    assert "could change the choice" in str(close)
    assert close.table.se["keep"] == 0
    assert ub.decide(gamma, ["worse", "risk"], loss).clear


def test_the_error_of_an_expected_loss_allows_for_autocorrelation():
    noise = np.random.default_rng(1).normal(size=(4, 4000))
    fit = fit_of(x=signal.lfilter([1], [1, -0.9], noise))
    (se,) = ub.decide(fit, [None], lambda action, draws: 1e-20 * draws["x"]).table.se
    assert se / 1e-20 == pytest.approx(1 / (1 - 0.9) / np.sqrt(noise.size), rel=0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: ub.estimate(fit, "onne"), "Did you mean 'one'"),
        (lambda fit: ub.estimate(fit, "one", "square"), "Did you mean 'squared'"),
        (lambda fit: ub.estimate(fit, "one", lambda t, a: -((t - a) ** 2)), "no finite minimum"),
        (lambda fit: ub.estimate(fit, "one", lambda t, a: a), "for each draw"),
        (lambda fit: ub.interval(fit, "one", 95), "between 0 and 1"),
        (lambda fit: ub.interval(fit, "one", 0.99999), "too few"),
        (lambda fit: ub.interval(fit, "one", kind="hpd"), "'hdi' or 'eti'"),
        (lambda fit: ub.interval(fit_of(x=np.ones((1, 1))), "x"), "point estimate"),
        (lambda fit: ub.interval(fit_of(x=np.full((1, 99), np.nan)), "x"), "NaN"),
        (lambda fit: ub.decide(fit, [], lambda a, d: 0), "at least one"),
        (lambda fit: ub.decide(fit, [1], lambda a, d: d["x"]), "sum over any other axis"),
        (lambda fit: ub.decide(fit, [1], lambda a, d: d["one"].mean()), "not average"),
        (lambda fit: ub.decide(fit, [1], lambda a, d: d["one"] * np.nan), "NaN"),
    ],
)
def test_refusals(gamma, call, message):
    with pytest.raises(ub.UnibayesError, match=message):
        call(gamma)
