import json

import numpy as np
import pytest

import unibayes as ub
from support.hierarchies import CROSSED, GROUP, SPELLINGS, X, Y, hierarchy, moments_of_tau
from support.numerics import assert_moments, build
from unibayes import dist
from unibayes import math as m
from unibayes.density import Settings, Starts, log_joint
from unibayes.engine import Context
from unibayes.engine.compiler import native_compiler
from unibayes.inference import coordinates
from unibayes.passes.whitening import effects, measure
from unibayes.passes.whitening.loadings import with_loadings
from unibayes.passes.whitening.recognize import effect_of, standardize
from unibayes.passes.whitening.whiten import whiten

long = pytest.mark.long
QUICK = ("centred", "nested")


def forms(fit):
    return json.loads(fit.posterior.attrs.get("coordinates", "{}"))


@pytest.fixture
def by_a_pilot(monkeypatch):
    """Under their normal outcome, half of the spellings would need none."""
    monkeypatch.setattr(coordinates, "whiten_exactly", lambda _: None)


@pytest.mark.usefixtures("by_a_pilot")
@pytest.mark.parametrize(
    "spelling", [pytest.param(x, marks=[] if x in QUICK else long) for x in SPELLINGS]
)
def test_every_spelling_is_right_and_cheap(spelling):
    model = hierarchy(spelling)
    fit = ub.infer(model, seed=1)
    assert_moments(fit.posterior["tau"], *moments_of_tau(spelling))
    assert ub.diagnose(fit).ok
    assert fit.sample_stats["n_steps"].mean() < 20
    assert forms(fit)["u"] == "whitened"
    assert "'u' was sampled in whitened coordinates" in fit.posterior.attrs["notes"]
    assert list(fit.posterior.data_vars) == [x.name for x in model.latents]
    point = {x.name: fit.posterior[x.name].values[0, 0] for x in model.latents}
    assert fit.sample_stats["lp"][0, 0] == pytest.approx(ub.log_density(model, point))


@pytest.mark.usefixtures("by_a_pilot")
@pytest.mark.parametrize("spelling", ["nested", "slopes by hand", "basis", "summed steps", "walk"])
def test_the_change_is_one_to_one_and_has_its_jacobian(spelling, monkeypatch):
    monkeypatch.setattr(measure, "_MOST_MISFIT", 0)
    model = hierarchy(spelling)
    change, visited, *_ = coordinates.choose_coordinates(model, Context(1))
    point = np.concatenate([x[0].ravel() for x in visited.values()])
    rows = point + 1e-6 * np.vstack([np.zeros(len(point)), np.eye(len(point))])
    columns = np.split(rows, np.cumsum([x[0].size for x in visited.values()])[:-1], 1)
    new = {
        name: x.reshape(-1, *visited[name].shape[1:])
        for name, x in zip(visited, columns, strict=True)
    }
    old = Settings(model, change.restore(new, len(rows), None), len(rows))
    flat = np.hstack([x.reshape(len(rows), -1) for x in old.values.values()])
    log_jacobian = np.linalg.slogdet((flat[1:] - flat[0]) / 1e-6)[1]
    density = Settings(change.model, new, len(rows)).evaluate(log_joint(change.model))
    assert density[0] == pytest.approx(old.evaluate(log_joint(model))[0] + log_jacobian, abs=1e-3)
    for name, back in change.carry(old).items():
        np.testing.assert_allclose(back, new[name], atol=1e-8)


def test_rounding_makes_no_false_mode_far_out():
    """Huge coordinates give ordinary effects here, so their prior must cancel the factor."""
    standard = standardize(groups()).model
    pinned = effects.Quadratic(np.zeros(8), np.zeros(8), np.full(8, 1e40), {})
    model = whiten(standard, lambda *_: pinned).model
    points = np.random.default_rng(0).normal(0, [1] + [1e20] * 8, (100, 9))
    assert native_compiler().compile(model).value(points).max() < 0
    far = Settings(model, {"tau": np.ones(100), "u_raw_white": points[:, 1:]}, 100)
    assert far.evaluate(log_joint(model)).max() < -1e20


@ub.model
def responses(loading):
    ability = ub.latent("ability", dist.Normal(0, ub.latent("tau", dist.HalfNormal(1))), shape=8)
    hardness = ub.latent("hardness", dist.Normal(0, ub.latent("sd", dist.HalfNormal(1))), shape=5)
    slope = ub.latent("slope", loading, shape=5)
    logits = slope[CROSSED] * (ability[GROUP] - hardness[CROSSED])
    ub.observe("y", dist.Bernoulli(logits=logits), Y > 1)


def test_an_effect_is_whitened_times_its_loading_if_that_is_positive():
    signed = standardize(responses(dist.Normal(1, 1))).model
    assert with_loadings(signed) is signed
    standard = standardize(responses(dist.LogNormal(0, 1))).model
    loaded = with_loadings(standard)
    at = Settings(standard, Starts(standard).draw(np.random.default_rng(0).spawn(3)), 3)
    np.testing.assert_allclose(*at.evaluate_all([log_joint(standard), log_joint(loaded)]))
    slope = at.values["slope"]
    mean = slope.mean(1)[:, None]
    for name, loading in ("ability_raw", mean), ("hardness_raw", slope * mean / (slope + mean)):
        old, new = (at.evaluate(effect_of(x, x.latent(name)).node) for x in (standard, loaded))
        np.testing.assert_allclose(new, old * loading)


@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_a_checkpoint_recalls_the_loadings(tmp_path):
    options = {"seed": 1, "tune": 100, "draws": 20, "checkpoint": tmp_path / "run"}
    model = responses(dist.LogNormal(0, 1))
    first, again = ub.infer(model, **options), ub.infer(model, **options)
    assert forms(first)["ability"] == "whitened"
    np.testing.assert_array_equal(first.posterior["ability"], again.posterior["ability"])


@ub.model
def groups(noncentered=None, init=None):
    tau = ub.latent("tau", dist.HalfNormal(1))
    u = ub.latent("u", dist.Normal(1, tau), shape=8, noncentered=noncentered, init=init)
    ub.observe("y", dist.Normal(u[GROUP], 1), Y)


@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
@pytest.mark.parametrize("forced", [True, False])
def test_a_forced_form_is_left_alone(forced):
    assert not forms(ub.infer(groups(forced), seed=1, tune=50, draws=10))


@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_a_whitened_latent_starts_at_its_init(monkeypatch):
    from unibayes_native.mcmc import tree

    monkeypatch.setattr("unibayes_native.mcmc.nuts.NutsChain._transitions", _stand_still(tree))
    start = np.linspace(-1, 2, 8)
    for model, init in (groups(init=start), {"tau": 0.7}), (groups(), {"u": start, "tau": 0.7}):
        fit = ub.infer(model, seed=1, tune=0, draws=1, init=init)
        assert forms(fit)
        np.testing.assert_allclose(fit.posterior["u"][:, 0], np.tile(start, (4, 1)))
        np.testing.assert_allclose(fit.posterior["tau"], 0.7)


def _stand_still(tree):
    def transitions(chain, address, workspace, *arguments):
        if chain.tune:  # The pilot.
            return tree.transitions(address, workspace, *arguments)
        arguments[-2][:] = workspace.points[0, : arguments[-2].shape[1]]
        arguments[-1][:, tree.STATISTICS.index("n_steps")] = 1
        return len(arguments[-2])

    return transitions


def test_a_hierarchy_beside_a_discrete_latent_is_whitened_unless_it_is_conjugate():
    def model(outcome):
        has_slope = ub.latent("has_slope", dist.Bernoulli(0.5))
        u = ub.latent("u", dist.Normal(0, ub.latent("tau", dist.HalfNormal(1))), shape=8)
        ub.observe("y", outcome(u[GROUP] + 0.1 * has_slope * X), Y)

    fit = ub.infer(build(model, lambda mean: dist.StudentT(5, mean, 1)), seed=1)
    assert forms(fit) == {"u": "whitened"}
    assert json.loads(fit.posterior.attrs["steps"])["u"] == "nuts"
    assert ub.diagnose(fit).ok
    exact = ub.infer(build(model, lambda mean: dist.Normal(mean, 1)), seed=1)
    assert json.loads(exact.posterior.attrs["steps"])["u"] == "conjugate"


@long
@pytest.mark.parametrize("backend", ["pymc", "numpyro"])
def test_other_back_ends_get_the_whitened_model(backend):
    pytest.importorskip(backend)
    fit = ub.infer(hierarchy("centred"), backend=backend, seed=1, chains=2)
    assert forms(fit) == {"u": "whitened"}
    assert_moments(fit.posterior["tau"], *moments_of_tau("centred"))
    assert not fit.sample_stats["diverging"].any()


@ub.model
def schools():
    mu, tau = ub.latent("mu", dist.Normal(0, 2)), ub.latent("tau", dist.HalfNormal(2))
    theta = ub.latent("theta", dist.Normal(mu, tau), shape=6)
    ub.observe("y", dist.Normal(theta, np.geomspace(0.1, 5, 6)), np.zeros(6))


@ub.model
def funnel():
    x = ub.latent("x", dist.Normal(0, m.exp(ub.latent("v", dist.Normal(0, 3)) / 2)), shape=6)
    ub.observe("y", dist.Normal(x, 3), np.zeros(6))


@ub.model
def walk():
    q = ub.latent("q", dist.HalfNormal(1))
    level = dist.Markov(lambda last, _: (dist.Normal(last, q), lambda y: y), 0.0)
    ub.observe("y", dist.Normal(ub.latent("level", level, shape=12), 1), np.zeros(12))


@ub.model
def two_modes():
    ub.observe("y", dist.Normal(abs(ub.latent("x", dist.Normal(1, 4))), 0.2), 5.0)


SHORT = {"seed": 1, "replicates": 100, "tune": 200, "draws": 200, "chains": 2, "cores": 1}


@long
@pytest.mark.usefixtures("by_a_pilot")
@pytest.mark.parametrize("model", [schools, funnel, walk, two_modes])
def test_calibration(model):
    assert ub.calibrate(model(), **SHORT).ok


@long
@pytest.mark.usefixtures("by_a_pilot")
def test_calibration_fails_without_the_jacobian(monkeypatch):
    right = effects.Effect.whiten

    def wrong(*arguments):
        change = right(*arguments)
        return change._replace(log_jacobian=0 * change.log_jacobian)

    monkeypatch.setattr(effects.Effect, "whiten", wrong)
    assert not ub.calibrate(schools(), **SHORT | {"replicates": 40}).ok
