import re
import warnings

import arviz as az
import numpy as np
import pytest

import unibayes as ub
from support import chains
from support.fakes import autoregression, fit_of
from support.models import counts, schools, standard
from support.numerics import build
from unibayes import dist
from unibayes.engine import Draws
from unibayes.inference.infer import as_fit, infer_quietly
from unibayes.numerics.convergence import convergence
from unibayes.numerics.suspicion import suspicion
from unibayes.results import diagnosis, draws_group, group, screening, set_group
from unibayes.results.arviz_api import from_groups


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape or (4, 500))


def kinds(fit):
    return {(problem.variable, problem.kind) for problem in ub.diagnose(fit).problems}


@pytest.mark.parametrize("rho", [-0.4, 0, 0.5, 0.97])
@pytest.mark.parametrize("draws", [301, 1000])
def test_r_hat_and_ess_equal_arvizs(rho, draws):
    x = autoregression(np.random.default_rng(2), rho, (4, draws, 6))
    x[..., 0] = np.round(x[..., 0], 1)
    x[0, :, 1] *= 3
    fit = fit_of(x=np.exp(x))
    table, posterior = ub.diagnose(fit).table, group(fit, "posterior")
    np.testing.assert_allclose(table.r_hat, az.rhat(posterior)["x"], rtol=1e-3)
    np.testing.assert_allclose(table.ess_bulk, az.ess(posterior)["x"], rtol=0.01)
    tail = az.ess(posterior, method="tail", prob=(0.05, 0.95))["x"]
    np.testing.assert_allclose(table.ess_tail, tail, rtol=0.01 if draws % 2 == 0 else 0.1)


def test_a_good_fit_is_ok_and_silent(recwarn):
    found = ub.diagnose(ub.infer(counts(), seed=1))
    assert found.ok
    assert str(found).startswith("Diagnosis: ok")
    assert not [w for w in recwarn if issubclass(w.category, ub.DiagnosisWarning)]


@pytest.mark.parametrize(
    ("x", "kind"),
    [
        (np.full((4, 500), 1.0), "frozen"),
        (noise() * [[1], [1], [1], [0]], "frozen"),
        (np.where(noise() > 3, np.nan, noise()), "nan"),
        (noise() + np.array([[0], [0], [0], [1]]), "r_hat"),
        (noise() * [[1], [1], [1], [3]], "r_hat"),
        (noise(1, 2000) + np.linspace(0, 2, 2000), "r_hat"),
        (autoregression(np.random.default_rng(1), 0.9, (4, 500)), "ess"),
        (noise(4, 2), "short"),
    ],
)
def test_each_fault_is_found(x, kind):
    assert ("x", kind) in kinds(fit_of(x=x))


def test_a_element_that_stays_on_a_whole_number_is_told_how_to_find_out_why():
    whole, other = (ub.diagnose(fit_of(x=np.full((4, 500), x))).problems[0] for x in (1.0, 1.5))
    assert "ub.marginalize" in whole.remedy
    assert "ub.marginalize" not in other.remedy


def test_low_bfmi_names_the_variable_that_follows_the_energy():
    slow = autoregression(np.random.default_rng(1), 0.95, (4, 500))
    assert ("tau", "bfmi") in kinds(fit_of({"energy": slow}, mu=noise()[::-1], tau=slow))


def test_a_funnel_warns_of_divergences_in_its_scale():
    with pytest.warns(ub.DiagnosisWarning, match="`noncentered=False`, leave it out"):
        fit = ub.infer(schools(noncentered=False), seed=1)
    assert ("tau", "divergences") in kinds(fit)


def test_cut_trajectories_are_reported():
    model = build(lambda: ub.latent("x", dist.Logistic(0, 1), shape=50))
    with pytest.warns(ub.DiagnosisWarning, match="max_depth"):
        ub.infer(model, seed=1, max_depth=1)


def test_elements_that_are_constant_by_construction_are_skipped():
    def model():
        factor = ub.latent("factor", dist.LKJCholesky(3, 2))
        ub.deterministic("correlation", factor @ factor.T)
        ub.deterministic("never", factor[1, 0] > 2)

    found = ub.diagnose(ub.infer(build(model), seed=1))
    assert found.ok
    assert len(found.table) == 5 + 6


def problem_of(fit, kind):
    return next(x for x in ub.diagnose(fit).problems if x.kind == kind)


def test_the_chain_that_is_lost_is_named_with_how_far_below_it_is():
    offsets = np.array([[0], [0], [1], [0]])
    fit = fit_of({"lp": noise()[::-1] - 220 * offsets}, x=noise() + 9 * offsets)
    problem = problem_of(fit, "r_hat")
    assert re.search(r"in chain 2 and .* log density there is 2[12]\d\.\d below", problem.cause)
    assert "init=" in problem.remedy


def test_a_chain_in_another_mode_of_the_same_density_is_named_too():
    fit = fit_of({"lp": noise()[::-1]}, x=noise() + np.array([[0], [9], [0], [0]]))
    problem = problem_of(fit, "r_hat")
    assert "chain 1 differs most" in problem.cause
    assert "modes" in problem.remedy


def remedy_for_divergences(prior, method="nuts", centred=None, **options):
    def model():
        scale = ub.latent("scale", dist.Gamma(9, rate=9))
        ub.latent("x", prior(scale), shape=3, noncentered=centred)

    fit = infer_quietly(build(model), method, seed=1, tune=20, draws=20, **options)
    stats = group(fit, "sample_stats")
    set_group(fit, "sample_stats", stats.assign(diverging=stats["lp"] > stats["lp"].mean()))
    return problem_of(fit, "divergences").remedy


def test_only_remedies_that_are_accepted_and_not_in_force_are_offered():
    def normal(scale):
        return dist.Normal(0, scale)

    def walk(scale):
        return dist.RandomWalk(scale)

    for centred in (False, True):
        assert f"`noncentered={centred}`, leave" in remedy_for_divergences(normal, centred=centred)
    assert "noncentered" not in remedy_for_divergences(normal)
    assert "'x' `noncentered=True`" in remedy_for_divergences(normal, "gibbs")
    assert "noncentered" not in remedy_for_divergences(normal, "gibbs", centred=True)
    assert "noncentered" not in remedy_for_divergences(walk, "gibbs")
    assert "target_accept" in remedy_for_divergences(normal)
    assert "target_accept" not in remedy_for_divergences(normal, target_accept=0.99)
    assert "target_accept" not in remedy_for_divergences(normal, "metropolis")


def test_the_remedy_for_a_short_run_works():
    call = {"seed": 1, "draws": 50}
    assert "`target_ess=800`" in problem_of(infer_quietly(counts(), **call), "ess").remedy
    assert ub.diagnose(ub.infer(counts(), target_ess=800, **call)).ok
    assert "target_ess" not in problem_of(infer_quietly(counts(), "gibbs", **call), "ess").remedy


def frozen_in(model, **draws):
    """The latents that are called frozen if those given never leave these values."""
    values = {name: np.broadcast_to(x, (2, 50, *np.shape(x))) for name, x in draws.items()}
    moving = ub.sample_prior(model, draws=100, seed=1).prior
    values = {
        x.name: moving[x.name].values.reshape(2, 50, *x.shape) for x in model.latents
    } | values
    fit = from_groups({"posterior": draws_group(model, values, {})})
    return {name for name, kind in kinds(fit) if kind == "frozen"}


@ub.model
def occupancy(seen):
    z = ub.latent("z", dist.Bernoulli(ub.latent("psi", dist.Beta(1, 1))), shape=len(seen))
    ub.observe("seen", dist.Binomial(3, z * ub.latent("p", dist.Beta(2, 2))), seen)


def test_an_indicator_that_the_data_settle_is_not_frozen():
    assert frozen_in(occupancy([1, 2, 3]), z=[1, 1, 1]) == set()
    assert frozen_in(occupancy([1, 0, 3]), z=[1, 1, 1]) == {"z"}


@pytest.mark.parametrize(
    "law",
    [
        lambda z, x: dist.Bernoulli(abs(z[0] - z[1])),
        lambda z, x: dist.Uniform(x + 10 * z.sum() - 11, x + 10 * z.sum() - 8),
        lambda z, x: dist.Normal(x + 10 * z.sum(), 0.01),
    ],
)
def test_one_that_only_other_latents_hold_in_place_is(law):
    def model():
        z, x = ub.latent("z", dist.Bernoulli(0.5), shape=2), ub.latent("x", dist.Normal(0, 10))
        ub.observe("y", law(z, x), 1.0)

    assert frozen_in(build(model), z=[1, 0]) == {"z"}


@pytest.mark.parametrize(
    ("x", "kind"),
    [
        (np.where(noise() > 3, np.nan, noise()), "nan"),
        (noise() + np.array([[0], [0], [0], [1]]), "r_hat"),
        (noise() * [[1], [1], [1], [3]], "r_hat"),
        (autoregression(np.random.default_rng(1), 0.8, (4, 500)), "ess"),
    ],
)
def test_a_large_deterministic_is_screened_and_its_one_fault_is_found(x, kind, monkeypatch):
    rows, ranked = noise(4, 500, 40, 25) + 1e9, []
    rows[..., 31, 7] = x
    fit = fit_of(b=noise(), mean=rows)
    fit.posterior["mean"].attrs["role"] = "deterministic"
    monkeypatch.setattr(diagnosis, "convergence", lambda x: ranked.append(len(x)) or convergence(x))
    assert "mean[31, 7]" in problem_of(fit, kind).cause
    assert max(ranked) <= 121
    assert kind != "ess" or len(ub.diagnose(fit).table) == 1001


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_a_diagnosis_that_is_stopped_does_not_lose_the_fit(error, monkeypatch):
    def stop(draws):
        raise error

    monkeypatch.setattr(diagnosis, "convergence", stop)
    with pytest.warns(ub.DiagnosisWarning, match="The fit is whole"):
        assert ub.infer(counts(), seed=1).posterior["lam"].shape == (4, 1000)


@pytest.mark.parametrize("kind", chains.KINDS)
def test_the_screen_passes_no_element_that_r_hat_or_ess_would_flag(kind):
    rng, flagged = np.random.default_rng(1), 0
    for shape in [(40, 4, 1000), (10, 1, 3000), (10, 6, 301)]:
        x = kind(rng, shape)
        r_hat, bulk, tail = convergence(x)
        is_flagged = (r_hat > 1.01) | (np.fmin(bulk, tail) < 400)
        assert (suspicion([x[:3], x[3:]], 1.01, 400)[is_flagged] >= 1).all()
        flagged += is_flagged.sum()
    assert flagged


@pytest.mark.parametrize("rho", [-0.5, 0, 0.3])
def test_the_screen_passes_good_chains_with_any_tails_and_at_any_distance(rho):
    x = autoregression(np.random.default_rng(1), rho, (4, 1000, 20)).transpose(2, 0, 1)
    assert (suspicion([1e12 + x, np.exp(2 * x), x**3], 1.01, 400) < 1).mean() > 0.9


def spoiled(x):
    values = np.random.default_rng(2).normal(size=(4, 1000, 3, 4))
    values[..., 2, 1] = x
    return values


@pytest.mark.parametrize("is_judged", [False, True])
@pytest.mark.parametrize(
    ("x", "stats", "named"),
    [
        (noise(4, 1000), {}, ""),
        (noise(4, 1000) * [[1], [1], [1], [0]], {}, "x[2, 1] is frozen"),
        (np.full((4, 1000), 0.5), {}, "x[2, 1] is frozen"),
        (np.where(noise(4, 1000) > 3, np.inf, noise(4, 1000)), {}, "x[2, 1] has NaN"),
        (noise(4, 1000) * [[1], [1], [1], [3]], {}, "R-hat of x[2, 1]"),
        (autoregression(np.random.default_rng(1), 0.9, (4, 1000)), {}, "ESS of x[2, 1]"),
        (spoiled(0)[..., 0, 0] * [[1], [1], [1], [-1]], {}, "R-hat of product"),
        (noise(4, 1000), {"diverging": noise(4, 1000) > 2}, "transitions diverged"),
    ],
)
def test_the_warning_is_the_whole_diagnosis(x, stats, named, is_judged):
    def model():
        x = ub.latent("x", dist.Normal(0, 1), shape=(3, 4))
        ub.deterministic("product", x[2, 1] * x[0, 0])
        ub.deterministic("rows", x[0, 1] * np.arange(150))

    values = screening.Judged({"x": spoiled(x)}) if is_judged else {"x": spoiled(x)}
    fit = as_fit(build(model), Draws(values, stats), {}, False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        diagnosis.warn_of_problems(fit, values, "It")
    assert [str(x.message) for x in caught] == [f"It. {ub.diagnose(fit)}"] * bool(named)
    assert not named or named in str(caught[0].message)


def test_a_good_fit_is_screened_once_and_little_of_it_is_ranked(monkeypatch):
    screened, ranked = [], []

    def screen(parts, *limits):
        screened.extend(map(len, parts))
        return suspicion(parts, *limits)

    monkeypatch.setattr(screening, "suspicion", screen)
    for module in (screening, diagnosis):
        monkeypatch.setattr(module, "convergence", lambda x: ranked.extend(x) or convergence(x))
    ub.infer(standard(50), seed=1)
    assert sum(screened) == 50
    assert len(ranked) < 25
