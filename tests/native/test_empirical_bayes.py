import arviz as az
import numpy as np
import pytest
from scipy import optimize, special, stats

import unibayes as ub
from tests.support.shared import reference_table
from unibayes import dist

pytestmark = pytest.mark.filterwarnings("error::unibayes.DiagnosisWarning")

EVEN = np.array([4, 5, 4, 5, 6, 4, 5, 5, 4, 6, 5, 5])
UNEVEN = np.array([4, 15, 2, 9, 31, 12, 7, 22, 5, 16, 48, 10])


def empirical(model, **options):
    return ub.infer(model, "empirical_bayes", seed=1, **options)


def constants(fit, *names):
    draws = [fit.posterior[name].values for name in names]
    assert all((x == x[0, 0]).all() for x in draws)
    return [x[0, 0] for x in draws]


def assert_drawn_from(draws, law):
    """Element by element, with one false failure in a thousand."""
    shares = law.cdf(draws.values[0])
    assert stats.kstest(shares, "uniform").pvalue.min() > 1e-3 / shares.shape[1]


def positive(name):
    return ub.latent(name, dist.Exponential(rate=1))


@ub.model
def chances(y, n):
    theta = ub.latent("theta", dist.Beta(positive("a"), positive("b")), shape=len(y))
    ub.observe("y", dist.Binomial(n, theta), y)


@ub.model
def rates(y, time=1.0):
    theta = ub.latent("theta", dist.Gamma(positive("a"), rate=positive("b")), shape=len(y))
    ub.observe("y", dist.Poisson(theta * time), y)


@ub.model
def effects(y, law, family=dist.Normal, noncentered=False):
    prior = family(ub.latent("mu", dist.Normal(0, 100)), positive("tau"))
    ub.observe("y", law(ub.latent("u", prior, shape=len(y), noncentered=noncentered)), y)


def test_rat_tumours(tmp_path):
    y, n = reference_table("rat_tumours")[:70].to_numpy().T
    empirical(chances(y, n), maximize=["a", "b"]).to_netcdf(tmp_path / "fit.nc")
    fit = az.from_netcdf(tmp_path / "fit.nc")
    a, b = constants(fit, "a", "b")
    assert [a, b] == pytest.approx([2.30478, 14.0798], rel=3e-6)
    assert fit.posterior.attrs["objective"] == pytest.approx(-154.140250, abs=1e-6)
    assert fit.posterior.attrs["integration"] == '{"theta": "exact"}'
    assert_drawn_from(fit.posterior["theta"], stats.beta(a + y, b + n - y))
    assert ub.diagnose(fit).ok
    assert ub.predict(chances(y, n), fit, seed=1).posterior_predictive["y"].shape == (1, 1000, 70)


def test_pumps():
    y, time = reference_table("pumps").to_numpy().T
    fit = empirical(rates(y, time))
    a, b = constants(fit, "a", "b")
    assert [a, b] == pytest.approx([0.822965, 1.261653], abs=1e-6)
    assert_drawn_from(fit.posterior["theta"], stats.gamma(a + y, scale=1 / (b + time)))


def test_the_priors_count_when_asked():
    def cost(x):
        a, b = np.exp(x)
        return a + b - stats.nbinom.logpmf(UNEVEN, a, b / (b + 1)).sum()

    best = optimize.minimize(cost, [0, -2])
    fit = empirical(rates(UNEVEN), use_prior=True, draws=7)
    assert constants(fit, "a", "b") == pytest.approx(np.exp(best.x), rel=1e-5)
    assert fit.posterior.attrs["objective"] == pytest.approx(-best.fun)
    assert fit.posterior.sizes["draw"] == 7


def test_normal_means_shrink_by_the_closed_form():
    fit = empirical(effects(UNEVEN, lambda u: dist.Normal(u, 5)))
    mean, var = UNEVEN.mean(), UNEVEN.var()
    assert constants(fit, "mu", "tau") == pytest.approx([mean, np.sqrt(var - 25)])
    assert fit.standard_errors["mu"].item() == pytest.approx(np.sqrt(var / 12))
    kept = 1 - 25 / var
    assert_drawn_from(fit.posterior["u"], stats.norm(mean + kept * (UNEVEN - mean), 5 * kept**0.5))


def test_integrating_a_flat_mean_gives_restricted_maximum_likelihood():
    @ub.model
    def sample():
        ub.observe("y", dist.Normal(ub.latent("mu", dist.Flat()), positive("s")), UNEVEN)

    fit = empirical(sample(), maximize="s")
    assert constants(fit, "s") == pytest.approx([UNEVEN.std(ddof=1)])


@pytest.mark.parametrize("noncentered", [False, True])
def test_laplaces_method_agrees_with_a_direct_one(noncentered):
    def cost(x):
        mu, var = x[0], x[1] ** 2
        u = mu + var * UNEVEN - special.wrightomega(np.log(var) + mu + var * UNEVEN)
        modes = stats.poisson.logpmf(UNEVEN, np.exp(u)) - (u - mu) ** 2 / var / 2
        return -(modes - np.log1p(var * np.exp(u)) / 2).sum()

    best = optimize.minimize(cost, [2, 1])
    model = effects(UNEVEN, lambda u: dist.Poisson(log_rate=u), noncentered=noncentered)
    fit = empirical(model, nodes=1)
    mu, tau = constants(fit, "mu", "tau")
    assert [mu, tau] == pytest.approx(best.x, abs=1e-4)
    assert fit.posterior.attrs["objective"] == pytest.approx(-best.fun)
    assert fit.posterior.attrs["integration"] == '{"u": "laplace"}'
    grid = np.linspace(-3, 6, 2001)[:, None]
    mass = stats.poisson.pmf(UNEVEN, np.exp(grid)) * stats.norm.pdf(grid, mu, tau)
    draws = fit.posterior["u"].values[0]
    errors = (draws.mean(0) - (grid * mass).sum(0) / mass.sum(0)) / draws.std(0) * 1000**0.5
    assert np.abs(errors).max() < 4.5


def binary_pairs():
    y = np.repeat([0, 1, 2], [48, 24, 48])
    return effects(y, lambda u: dist.Binomial(2, logits=u), noncentered=True)


def test_it_notices_that_laplaces_method_is_biased_for_binary_pairs():
    with pytest.warns(ub.DiagnosisWarning, match="tau: Laplace's method is poor"):
        empirical(binary_pairs(), nodes=1)


@pytest.mark.long
def test_draws_correct_laplaces_method_where_there_is_no_quadrature(monkeypatch):
    exact = empirical(binary_pairs())
    monkeypatch.setattr("unibayes.algorithms.likelihood.quadrature.Groups.of", lambda joint: None)
    fit = empirical(binary_pairs())
    assert fit.posterior.attrs["integration"] == '{"u": "laplace"}'
    assert fit.posterior.attrs["corrections"] > 0
    (tau,), error = constants(exact, "tau"), exact.standard_errors["tau"].item()
    assert constants(fit, "tau") == pytest.approx([tau], abs=0.4 * error)
    assert fit.standard_errors["tau"].item() == pytest.approx(error, rel=0.3)
    spreads = [x.posterior["u"].values.std() for x in (fit, exact)]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.1)


def test_quadrature_is_right_for_binary_pairs():
    fit = empirical(binary_pairs())
    assert fit.posterior.attrs["integration"] == '{"u": "quadrature"}'
    # Two parameters can match the three frequencies exactly.
    assert fit.posterior.attrs["objective"] == pytest.approx(
        96 * np.log(0.4) + 24 * np.log(0.2), abs=2e-3
    )
    mu, tau = constants(fit, "mu", "tau")
    discordant = stats.norm(mu, tau).expect(lambda u: 2 * special.expit(u) * special.expit(-u))
    assert discordant == pytest.approx(0.2, abs=1e-3)


@pytest.mark.long
def test_thousands_of_effects_are_taken():
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(rng.normal(2, 0.5, 1500)))
    fit = empirical(effects(y, lambda u: dist.Poisson(log_rate=u)), draws=10)
    for name, truth in (("mu", 2), ("tau", 0.5)):
        assert abs(constants(fit, name)[0] - truth) < 4 * fit.standard_errors[name].item()


@pytest.mark.parametrize(
    ("model", "options", "limit"),
    [
        (rates(EVEN), {}, stats.poisson.logpmf(EVEN, EVEN.mean()).sum()),
        (chances(EVEN, 20), {}, stats.binom.logpmf(EVEN, 20, EVEN.mean() / 20).sum()),
        (
            effects(EVEN, lambda u: dist.Normal(u, 5)),
            {"maximize": "tau"},
            stats.multivariate_normal.logpdf(EVEN, np.zeros(12), 25 * np.eye(12) + 100**2),
        ),
    ],
)
def test_groups_that_differ_only_by_chance_end_at_the_pooled_model(model, options, limit):
    with pytest.warns(ub.DiagnosisWarning, match="boundary"):
        fit = empirical(model, **options)
    assert fit.posterior.attrs["objective"] == pytest.approx(limit, abs=1e-4)
    draws = fit.posterior[model.latents[-1].name].values[0]
    assert np.ptp(draws, axis=1).max() < 0.02


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (rates(EVEN), {"maximize": []}, "at least one"),
        (rates(EVEN), {"maximize": "aa"}, "no latent 'aa'"),
        (rates(EVEN), {"maximize": "theta"}, "Maximise both, or neither"),
        (rates(EVEN), {"use_prior": "yes"}, "True or False"),
        (rates(EVEN), {"nodes": 0}, "nodes"),
        (effects(EVEN, lambda u: dist.Laplace(u, 1)), {}, "no smooth mode"),
    ],
)
def test_refusals(model, options, words):
    with pytest.raises(ub.UnibayesError, match=words):
        empirical(model, **options)


@pytest.mark.long
def test_the_check_is_not_swayed_by_its_own_noise_where_the_data_fix_the_effects():
    """Laplace's method is all but exact for large counts, and the plain scores are then wild."""
    rng, (g, h) = np.random.default_rng(0), np.divmod(np.arange(72), 6)
    y = rng.poisson(np.exp(6 + rng.normal(size=12)[g] + rng.normal(0, 0.5, 6)[h]))
    model = ub.formula("y ~ 1 + (1 | g) + (1 | h)", "poisson")({"y": y, "g": g, "h": h})
    attrs = ub.infer(model, "empirical_bayes", seed=1).posterior.attrs
    assert attrs["corrections"] == 0
    assert attrs["laplace_error"] < 0.5  # Its Monte Carlo error is about 0.12.
