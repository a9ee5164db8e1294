"""Metropolis and Gibbs against exact posteriors."""

import json
import runpy

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support.families import COV
from support.models import counts, schools
from support.numerics import MOST_STANDARD_ERRORS, assert_moments, build, standard_errors_from
from support.shared import ROOT, reference_table
from unibayes import dist
from unibayes import math as m
from unibayes.passes.rewrite import Rewrite
from unibayes_native.mcmc import driver, gibbs
from unibayes_native.mcmc.learnt_shapes import collapsed
from unibayes_native.mcmc.proposals import UserProposal

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
STANDARD = dist.Normal(0, 1)


def steps_of(fit):
    return json.loads(fit.posterior.attrs["steps"])


def wander(now):
    return {"lam": dist.LogNormal(np.log(now["lam"]), 1)}


@pytest.mark.parametrize(
    "method",
    [
        ub.Metropolis(draws=50_000),
        ub.Metropolis(proposal={"lam": dist.Exponential(rate=0.7)}, tune=50, draws=500),
        ub.Metropolis(proposal=wander, tune=50, draws=500),
        ub.Gibbs(draws=50_000),
    ],
    ids=["random walk", "independence", "asymmetric", "gibbs"],
)
def test_an_exact_posterior(method):
    assert_moments(ub.infer(counts(), method, seed=1).posterior["lam"], 5 / 4, np.sqrt(5) / 4)


def test_that_fails_without_the_hastings_ratio(monkeypatch):
    monkeypatch.setattr(UserProposal, "_log_hastings", lambda *args: 0.0)
    fit = ub.infer(counts(), "metropolis", proposal=wander, tune=50, draws=500, seed=1)
    assert standard_errors_from(fit.posterior["lam"], 5 / 4) > MOST_STANDARD_ERRORS


def run_with(prior, proposal):
    def model():
        ub.latent("other", STANDARD)
        ub.latent("x", prior, shape=2, init=prior.mean)

    def laws(now):
        return {"x": proposal(now["x"])}

    given = laws if callable(proposal) else {"x": proposal}
    return ub.infer(build(model), "metropolis", proposal=given, seed=1, chains=1, tune=2, draws=5)


@pytest.mark.parametrize(
    ("prior", "proposal"),
    [
        (dist.Normal(1, 1), dist.HalfNormal(2)),
        (dist.Normal([9, 1], 1), dist.HalfNormal(2)),
        (dist.Gamma(2, rate=1), dist.Uniform(0, 4)),
        (dist.Poisson(2), dist.DiscreteUniform(1, 4)),
        (dist.Binomial(2, 0.5), dist.Categorical([0.5, 0.5, 0])),
        (dist.Normal(0.5, 1), lambda x: dist.LogNormal(np.log(x), 0.5)),
        (dist.Normal(0.5, 1), lambda x: dist.Truncated(dist.Normal(x, 1), lower=0)),
    ],
)
def test_a_proposal_that_cuts_off_the_posterior_is_refused(prior, proposal):
    with pytest.raises(ub.ModelError, match=r"proposal for 'x' cannot reach about \d+%"):
        run_with(prior, proposal)


def keep_the_sign(x):
    side = np.where(x > 0, np.inf, 0)
    return dist.Truncated(dist.Normal(x, 1), lower=np.where(x > 0, 0, -np.inf), upper=side)


@pytest.mark.parametrize(
    ("prior", "proposal"),
    [
        (dist.Normal(1, 1), keep_the_sign),
        (dist.Normal([9, 1], 1), lambda x: dist.Uniform(x - abs(x) / 2, x + abs(x) / 2)),
        (dist.Uniform(0, 3), lambda x: dist.Uniform(np.floor(x), np.floor(x) + 1)),
        (
            dist.Binomial(3, 1 / 3),
            lambda x: dist.Categorical((np.arange(4) % 2 == x[:, None] % 2) / 2),
        ),
    ],
    ids=["sign", "sign in short steps", "whole part", "parity"],
)
def test_a_proposal_that_keeps_to_the_part_it_starts_in_is_refused(prior, proposal):
    with pytest.raises(ub.ModelError, match="proposal for 'x' has no way from"):
        run_with(prior, proposal)


@pytest.mark.parametrize(
    ("prior", "proposal"),
    [
        (dist.Gamma(0.5, rate=1), lambda x: dist.Uniform(x / 2, 2 * x)),
        (dist.Normal(0, 1), lambda x: dist.Uniform(-x - 0.5, -x + 0.5)),
        (dist.Normal(4, 1), dist.HalfNormal(5)),
        (dist.Beta(1, 1), dist.Uniform(0, 1)),
        (dist.Binomial(4, 0.5), dist.DiscreteUniform(0, 4)),
        (dist.Normal(0, 1), lambda x: dist.Uniform(x - 0.01, x + 0.01)),
        (dist.Poisson(3), lambda x: dist.DiscreteUniform(x - 1, x + 1)),
        (dist.Binomial(2, 0.5), lambda x: dist.Categorical((1 - np.eye(3))[x.astype(int)] / 2)),
    ],
)
def test_a_bounded_proposal_that_gets_everywhere_is_taken(prior, proposal):
    assert steps_of(run_with(prior, proposal))["x"] == "proposal"


def test_the_random_walk_learns_a_covariance():
    cov = np.array([[1e-4, 0.099], [0.099, 100]])
    fit = ub.infer(
        build(lambda: ub.latent("x", dist.MvNormal(3, cov))), "metropolis", seed=1, draws=3000
    )
    assert ub.diagnose(fit).ok
    assert_moments(fit.posterior["x"], 3, [0.01, 10])


def test_the_random_walk_copes_with_a_regression_in_raw_units():
    rng = np.random.default_rng(0)
    area = rng.normal(1500, 400, 100)
    price = rng.normal(5e4 + 120 * area, 2e4)

    def model():
        a, b = (ub.latent(name, dist.Flat()) for name in "ab")
        ub.observe("price", dist.Normal(a + b * area, 2e4), price)

    fit = ub.infer(build(model), "metropolis", seed=1, draws=3000)
    design = np.column_stack([np.ones(100), area])
    inverse = np.linalg.inv(design.T @ design)
    means, sds = inverse @ design.T @ price, 2e4 * np.sqrt(np.diag(inverse))
    assert ub.diagnose(fit).ok
    for name, mean, sd in zip("ab", means, sds, strict=True):
        assert_moments(fit.posterior[name], mean, sd)


@pytest.mark.parametrize("method", ["metropolis", "gibbs"])
def test_an_unbounded_count_beside_a_continuous_latent(method):
    def model():
        n = ub.latent("n", dist.Poisson(20), init=20)
        ub.observe("seen", dist.Binomial(n, 0.4), 9)
        ub.latent("x", dist.Laplace(n, 5))

    posterior = ub.infer(build(model), method, seed=1, draws=10_000).posterior
    assert posterior["n"].dtype == np.int64
    assert_moments(posterior["n"], 9 + 12, np.sqrt(12))
    assert_moments(posterior["x"], 21, np.sqrt(12 + 50))


def test_each_conjugate_family_is_drawn_exactly():
    rows = np.array([[1.0, 0.5], [-2.0, 0.0], [0.3, 2.0]])
    scale, scatter = COV[:2, :2], rows.T @ rows

    def model():
        ub.observe("a", dist.Binomial(10, ub.latent("p", dist.Beta(2, 3), shape=2)), [7, 1])
        ub.observe("b", dist.Categorical(ub.latent("w", dist.Dirichlet([1, 1, 1]))), [0, 2, 2])
        ub.observe(
            "c", dist.Normal(0, ub.latent("v", dist.InverseGamma(6, scale=2)) ** 0.5), [1, 3]
        )
        ub.observe(
            "d", dist.MvNormal(0, precision=ub.latent("q", dist.Wishart(4, scale=scale))), rows
        )
        ub.observe("e", dist.MvNormal(0, ub.latent("s", dist.InverseWishart(9, scale=scale))), rows)
        ub.observe(
            "f", dist.Normal(ub.latent("x", dist.Normal(ub.latent("mu", STANDARD), 1)), 1), 3.0
        )

    fit = ub.infer(build(model), "gibbs", seed=1, tune=10, draws=5000)
    assert set(steps_of(fit).values()) == {"conjugate"}
    exact = {
        "p": stats.beta([9, 3], [6, 12]),
        "w": stats.dirichlet([2, 1, 3]),
        "v": stats.invgamma(7, 0, 7),
        "q": stats.wishart(7, np.linalg.inv(np.linalg.inv(scale) + scatter)),
        "s": stats.invwishart(12, scale + scatter),
        "mu": stats.norm(1, np.sqrt(2 / 3)),
        "x": stats.norm(2, np.sqrt(2 / 3)),
    }
    for name, law in exact.items():
        assert_moments(fit.posterior[name], law.mean(), np.sqrt(law.var()))


def test_shares_whose_gamma_draws_all_underflow():
    concentration = np.array([1e-3, 2e-3, 1e-4])

    def model():
        ub.latent("p", dist.Beta(1e-3, 2e-3))
        ub.latent("w", dist.Dirichlet(concentration))

    posterior = ub.infer(build(model), "gibbs", seed=1, draws=5000).posterior
    for name, law in {"p": stats.beta(1e-3, 2e-3), "w": stats.dirichlet(concentration)}.items():
        assert_moments(posterior[name], law.mean(), np.sqrt(law.var()))


def test_rounding_does_not_bias_a_learnt_shape():
    y = np.array([5, 5, 5, 5, 0])

    def model():
        a = ub.latent("a", dist.Exponential(rate=10))
        ub.observe("y", dist.Binomial(5, ub.latent("p", dist.Beta(a, a), shape=5)), y)

    a = np.linspace(1e-6, 3, 30_000)
    weights = np.exp(-10 * a) * stats.betabinom.pmf(y[:, None], 5, a, a).prod(0)
    for spelling in (build(model), ub.marginalize(build(model), ["p"])):
        fit = ub.infer(spelling, "gibbs", seed=1)
        assert_moments(fit.posterior["a"], np.average(a, weights=weights))


@pytest.mark.parametrize(
    ("prior", "is_rounded"),
    [
        (lambda a: dist.Gamma(a, rate=1), True),
        (lambda a: dist.InverseGamma(a, scale=1), True),
        (lambda a: dist.Dirichlet(a * np.ones(3)), True),
        (lambda a: dist.Gamma(1e-3, rate=a), False),
        (lambda a: dist.Beta(a + 1, 1), False),
    ],
)
def test_exact_draws_are_given_up_only_under_a_small_learnt_shape(prior, is_rounded, monkeypatch):
    model = build(lambda: ub.latent("x", prior(ub.latent("a", dist.Uniform(1e-3, 3e-3)))))
    monkeypatch.setattr(gibbs, "collapsed", lambda model: Rewrite(model, model))
    fit = ub.infer(model, "gibbs", seed=1, chains=1)
    assert steps_of(fit)["x"] == ("nuts" if is_rounded else "conjugate")
    # If the pilot run misses the rounding, the chains begin again.
    monkeypatch.setattr(gibbs, "_too_near_an_edge", lambda *_: frozenset())
    assert steps_of(ub.infer(model, "gibbs", seed=1, chains=1)) == steps_of(fit)


@ub.model
def rare_events(y):
    a = ub.latent("a", dist.Exponential(rate=1))
    ub.observe("y", dist.Poisson(ub.latent("rate", dist.Gamma(a, rate=1), shape=len(y))), y)


def test_a_learnt_shape_so_small_that_most_rates_underflow():
    y, a = np.r_[3, np.zeros(499)], np.linspace(1e-6, 0.1, 2000)
    fit = ub.infer(rare_events(y), "gibbs", seed=1, draws=500)
    weights = np.exp(-a) * stats.nbinom.pmf(3, a, 0.5) * 0.5 ** (499 * a)
    mean = np.average(a, weights=weights)
    assert_moments(fit.posterior["a"], mean, np.sqrt(np.average((a - mean) ** 2, weights=weights)))
    assert_moments(fit.posterior["rate"][..., 0], (3 + mean) / 2)


def test_an_indicator_that_chooses_a_small_shape():
    def model():
        a = m.where(ub.latent("z", dist.Bernoulli(0.5)), 1e-3, 2e-3)
        ub.observe("y", dist.Poisson(ub.latent("rate", dist.Gamma(a, rate=1), shape=3)), [2, 0, 0])

    odds = stats.nbinom.pmf([[2], [0], [0]], [1e-3, 2e-3], 0.5).prod(0)
    assert_moments(ub.infer(build(model), seed=1).posterior["z"], odds[0] / odds.sum())


def test_rates_stay_in_the_sweep_where_they_would_tie_labels_together():
    def model():
        rate = ub.latent("rate", dist.Gamma(ub.latent("a", dist.Gamma(9, rate=3)), rate=1), shape=2)
        z = ub.latent("z", dist.Bernoulli(0.5), shape=30)
        ub.observe("y", dist.Poisson(rate[z]), np.arange(30) % 7)

    whole = build(model)
    assert collapsed(whole).model is whole


def test_a_checkpoint_of_a_collapsed_run_goes_on_and_so_does_one_of_the_whole(
    tmp_path, monkeypatch
):
    model, call = rare_events([3, 5, 9]), {"method": "gibbs", "seed": 1, "tune": 50, "chains": 2}
    first = {"new": ub.infer(model, **call, draws=20, checkpoint=tmp_path / "new")}
    with monkeypatch.context() as patch:
        patch.setattr(gibbs, "collapsed", lambda model: Rewrite(model, model))
        first["old"] = ub.infer(model, **call, draws=20, checkpoint=tmp_path / "old")
    for name, fit in first.items():
        longer = ub.infer(model, **call, draws=40, checkpoint=tmp_path / name)
        np.testing.assert_array_equal(longer.posterior["rate"][:, :20], fit.posterior["rate"])


def test_empty_latents_are_no_obstacle():
    def model():
        ub.latent("e", STANDARD, shape=0)
        ub.latent("z", dist.Bernoulli(0.5), shape=0)
        ub.latent("x", dist.Gamma(2, rate=1))

    assert_moments(ub.infer(build(model), "gibbs", seed=1).posterior["x"], 2, np.sqrt(2))


def test_labels_are_enumerated_all_at_once_and_gibbs_is_the_default():
    y, centres = np.linspace(-2, 3, 40), np.array([-1.0, 2.0])

    def model():
        z = ub.latent("z", dist.Categorical([0.3, 0.7]), shape=40)
        ub.observe("y", dist.Normal(ub.data("centres", centres)[z], 1.5), y)

    fit = ub.infer(build(model), seed=1)
    chances = special.softmax(np.log([0.3, 0.7]) + stats.norm(centres, 1.5).logpdf(y[:, None]), 1)
    assert (fit.posterior.attrs["method"], steps_of(fit)) == ("gibbs", {"z": "enumeration"})
    assert_moments(fit.posterior["z"], chances[:, 1])


def test_a_latent_that_moves_anothers_coordinates_is_not_drawn_exactly():
    def model():
        mu = ub.latent("mu", STANDARD)
        x = ub.latent("x", dist.Normal(mu, 1), noncentered=True)
        ub.factor("y", dist.Normal(x, 1).log_prob(3.0), likelihood=True)

    fit = ub.infer(build(model), "gibbs", seed=1)
    assert steps_of(fit) == {"mu": "nuts", "x": "nuts"}
    assert_moments(fit.posterior["mu"], 1, np.sqrt(2 / 3))


@pytest.mark.parametrize("method", ["metropolis", "gibbs"])
def test_draws_do_not_depend_on_slices_and_lp_is_the_log_joint(method, monkeypatch):
    model, options = schools(), {"seed": 1, "tune": 200, "draws": 50}
    fit = ub.infer(model, method, **options)
    monkeypatch.setattr(driver, "_SLICE_NANOSECONDS", 3e3)
    np.testing.assert_array_equal(
        ub.infer(model, method, cores=1, **options).posterior["mu"], fit.posterior["mu"]
    )
    point = {latent.name: fit.posterior[latent.name].values[1, 7] for latent in model.latents}
    assert fit.sample_stats["lp"][1, 7] == pytest.approx(ub.log_density(model, point))


@pytest.mark.parametrize(
    ("proposal", "message"),
    [
        ({"lamb": STANDARD}, "Did you mean"),
        ({"lam": dist.Poisson(1)}, "discrete"),
        (lambda now: 3, "dict"),
        (3, "must map"),
    ],
)
def test_bad_proposals_are_refused(proposal, message):
    with pytest.raises(ub.ModelError, match=message):
        ub.infer(counts(), "metropolis", proposal=proposal)


@pytest.mark.long
def test_the_coal_change_point(backend):
    table = reference_table("coal").dropna()

    def model():
        s = ub.latent("s", dist.DiscreteUniform(1851, 1961))
        early, late = (ub.latent(name, dist.Exponential(rate=1)) for name in ("early", "late"))
        ub.observe("y", dist.Poisson(m.where(table.year <= s, early, late)), table.disasters)

    posterior = ub.infer(build(model), backend=backend, seed=1, chains=2, tune=500).posterior
    for name, mean in {"s": 1889.7841, "early": 3.087042, "late": 0.931733}.items():
        assert_moments(posterior[name], mean)


def test_the_pumps():
    table = reference_table("pumps")

    def model():
        a, b = ub.latent("a", dist.Exponential(rate=1)), ub.latent("b", dist.Gamma(0.1, rate=1))
        theta = ub.latent("theta", dist.Gamma(a, rate=b), shape=10)
        ub.observe("y", dist.Poisson(theta * table.time), table.failures)

    fit = ub.infer(build(model), "gibbs", seed=1, draws=10_000)
    assert steps_of(fit) == {"a": "nuts", "b": "nuts", "theta": "conjugate"}
    assert_moments(fit.posterior["a"], 0.697169, 0.270775)
    assert_moments(fit.posterior["b"], 0.926807, 0.542821)
    assert_moments(fit.posterior["theta"][..., [0, 9]], [0.059818, 1.989835])


def test_metropolis_agrees_with_pymc():
    pytest.importorskip("pymc")
    ours, theirs = (
        ub.infer(counts(), "metropolis", backend=b, seed=1, chains=2, draws=5000)
        for b in ("native", "pymc")
    )
    assert ub.agreement(ours, theirs).verdict == "agree"


def test_chains_that_cannot_leave_a_discrete_value_do_not_look_converged():
    def stuck():
        z = ub.latent("z", dist.Bernoulli(0.5), shape=3)
        ub.latent("x", dist.Normal(100 * z, 1))

    problems = ub.diagnose(ub.infer(build(stuck), seed=1)).problems
    assert any(x.variable.startswith("x") and "R-hat" in x.cause for x in problems)


@pytest.mark.long
def test_the_example():
    example = runpy.run_path(str(ROOT / "examples" / "change_point.py"))
    assert example["main"]().verdict == "agree"
