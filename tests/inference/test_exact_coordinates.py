"""One level of normal effects under a normal outcome, which is whitened with no pilot."""

import numpy as np
import pytest

import unibayes as ub
from support.hierarchies import BASIS, CROSSED, GROUP, ROWS, X, Y, hierarchy, moments_of_tau
from support.numerics import assert_moments, build
from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import Settings, Starts, log_joint
from unibayes.engine import Context
from unibayes.inference import coordinates
from unibayes.passes.whitening import groups
from unibayes.passes.whitening.exact import whiten_exactly
from unibayes.passes.whitening.recognize import standardize

MANY = np.arange(ROWS) * 7 % 40


def scale(name, shape=()):
    return ub.latent(name, dist.LogNormal(0, 0.5), shape=shape)


def real(name, shape=()):
    return ub.latent(name, dist.Normal(0, 1), shape=shape)


def effect(name, shape=8, loc=0):
    return ub.latent(name, dist.Normal(loc, scale(f"{name}_sd")), shape=shape)


def correlated(width):
    chol = scale("sd", width)[:, None] * ub.latent("corr", dist.LKJCholesky(width, 2))
    u = ub.latent("u", dist.MvNormal(real("mean", width), chol=chol), shape=(9, width))
    return m.sum(u[GROUP] * np.vander(X, width), -1)


def normal(mean, y=Y, **options):
    ub.observe("y", dist.Normal(mean, scale("noise")), y, **options)


EXACT = {
    "two effects of a group": lambda: normal(
        effect("a", loc=real("mu"))[GROUP] - effect("b")[GROUP] * (X > 0) / 3
    ),
    "uncorrelated columns": lambda: normal(
        m.sum(ub.latent("u", dist.Normal(1, scale("sd", 3)), shape=(8, 3))[GROUP] * BASIS[:, :3], 1)
    ),
    "correlated columns": lambda: normal(correlated(4) + BASIS @ real("b", 8)),
    "correlated and alone": lambda: normal(correlated(2) + effect("a", 9)[GROUP] * X**2),
    "a slope on the year": lambda: normal(effect("a")[GROUP] + effect("b")[GROUP] * (2000 + X)),
    "an effect for each row": lambda: normal(m.exp(real("b") * X) + effect("u", ROWS)),
    "a curved fixed effect": lambda: normal(
        X + m.exp(real("b", 5))[CROSSED] + real("c") ** 2 * X + effect("u")[GROUP]
    ),
    "a basis": lambda: normal(real("a") + BASIS @ effect("u", loc=real("mu"))),
    "a basis wider than it is long": lambda: normal(real("a") + BASIS[:5] @ effect("u"), Y[:5]),
    "a table": lambda: normal(effect("u", (6, 1)) + real("b", 10), Y.reshape(6, 10)),
    "missing rows": lambda: normal(effect("u")[GROUP], np.where(X > 1, np.nan, Y)),
    "an unread infinity": lambda: normal(
        effect("u")[GROUP] + m.log(scale("b") * np.arange(6))[1 + CROSSED]
    ),
    "one number": lambda: normal(effect("u", ()), 0.3),
    "one group": lambda: normal(effect("u", ()) + effect("v", ()) * X),
    "known weights": lambda: ub.observe(
        "y", dist.Normal(effect("u")[GROUP], scale("noise") / np.exp(X)), Y
    ),
    "log-normal": lambda: ub.observe("y", dist.LogNormal(effect("u")[GROUP], np.exp(X)), np.exp(Y)),
    "crossed": lambda: normal(effect("u")[GROUP] + effect("v", 5)[CROSSED]),
    "nested": lambda: normal(effect("v", loc=effect("u", 4)[np.arange(8) // 2])[GROUP]),
    "nested in pairs": lambda: normal(effect("v")[GROUP] + effect("u", 4)[GROUP // 2]),
    "slopes crossed with many levels": lambda: normal(
        correlated(2) + real("a") + real("v", 90)[MANY] + real("w", 80)[MANY[::-1]] * X
    ),
    "far from zero": lambda: normal(1e7 + real("a") + effect("u")[GROUP], 1e7 + Y),
}
INEXACT = {
    "curved": lambda: normal(m.exp(effect("u"))[GROUP]),
    "an unknown loading": lambda: normal(effect("u")[GROUP] * real("loading", 5)[CROSSED]),
    "also in the noise": lambda: ub.observe(
        "y", dist.Normal((u := effect("u"))[GROUP], m.exp(u[0])), Y
    ),
    "also in a prior": lambda: normal(
        (u := effect("u"))[GROUP] + ub.latent("a", dist.Normal(u[0], 1))
    ),
    "noise by row": lambda: ub.observe(
        "y", dist.Normal(effect("u")[GROUP], m.exp(real("b") * X)), Y
    ),
    "heavy tails": lambda: normal(ub.latent("u", dist.StudentT(3, 0, scale("sd")), shape=8)[GROUP]),
    "too large a matrix": lambda: normal(m.cumsum(effect("u", 10**5))[::2000], Y[:50]),
    "weighted": lambda: normal(effect("u")[GROUP], weights=1 + CROSSED),
}


@pytest.mark.parametrize("name", EXACT)
def test_the_density_is_the_same_and_the_coordinates_are_independent(name):
    model = build(EXACT[name])
    standard, rng = standardize(model), np.random.default_rng(0)
    exact = whiten_exactly(standard.model)
    change = standard.then(exact.change)
    used = graph.variables(x for site in change.model.sites for x in site.expressions())
    assert exact.white.isdisjoint(x.detail for x in used)
    assert (exact.rounding is not None) == ("many levels" in name)
    new = Settings(change.model, Starts(change.model).draw(rng.spawn(5)), 5)
    old = Settings(model, change.restore(new.values, 5, rng), 5)
    expected = old.evaluate(log_joint(model)) + new.evaluate(change.log_jacobian)
    np.testing.assert_allclose(new.evaluate(log_joint(change.model)), expected, rtol=1e-7)
    for key, back in change.carry(old).items():
        np.testing.assert_allclose(back, new.values[key], atol=1e-6)


def test_a_tiny_noise_does_not_round_the_prior_away():
    def model():
        u = ub.latent("u", dist.Normal(0, scale("sd")), shape=2)
        ub.observe("y", dist.Normal(u[0] + u[1], 1e-12), 3.0)

    change = whiten_exactly(standardize(build(model)).model).change
    point = {"sd": np.ones(2), "u_raw_white": np.array([[0.0, 0.0], [0.0, 1.0]])}
    u = change.restore(point, 2, None)["u_raw"]
    np.testing.assert_allclose(u, 1.5 + np.sqrt(0.5) * np.array([[0, 0], [-1, 1]]))


@pytest.mark.parametrize("name", INEXACT)
def test_other_models_are_left_to_the_pilot(name):
    assert whiten_exactly(standardize(build(INEXACT[name])).model) is None


@pytest.mark.parametrize("spelling", ["slopes by hand", "zero sum", "summed steps", "crossed"])
def test_chains_without_the_effects_give_the_posterior(spelling, monkeypatch):
    monkeypatch.setattr(coordinates, "_FEWEST_SPARED", 1)
    model = hierarchy(spelling)
    assert coordinates.choose_coordinates(model, Context(1)).white
    fit = ub.infer(model, seed=1)
    assert_moments(fit.posterior["tau"], *moments_of_tau(spelling))
    point = {x.name: fit.posterior[x.name].values[1, 2] for x in model.latents}
    assert fit.sample_stats["lp"][1, 2] == pytest.approx(ub.log_density(model, point))


@pytest.mark.parametrize(("noise", "is_exact"), [(1.0, True), (1e-7, False)])
def test_squares_are_not_subtracted_if_that_loses_the_noise(noise, is_exact, monkeypatch):
    monkeypatch.setattr(groups, "_ALWAYS_AFFORDABLE", 0)

    def model():
        mean = effect("u")[GROUP] + real("v", 200)[MANY]
        ub.observe("y", dist.Normal(mean, noise), Y[GROUP] + X[MANY])

    change = coordinates.choose_coordinates(build(model), Context(1)).change
    assert bool(change.model.observed) != is_exact


def test_another_back_end_gets_the_outcome_itself():
    choice = coordinates.choose_coordinates(hierarchy("centred"), Context(1), keeps_outcomes=True)
    assert choice.forms == {"u": "whitened"}
    assert [x.name for x in choice.change.model.observed] == ["y"]


@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_a_checkpoint_gives_the_same_effects_again(tmp_path):
    model = build(lambda: normal(effect("u", 100)[GROUP] + effect("v", 5)[CROSSED]))
    options = {"seed": 1, "tune": 100, "draws": 50, "checkpoint": tmp_path / "run"}
    first, again = ub.infer(model, **options), ub.infer(model, **options)
    np.testing.assert_array_equal(first.posterior["u"], again.posterior["u"])
    unseen = first.posterior["u"][..., 8:] / first.posterior["u_sd"]
    assert unseen.std() == pytest.approx(1, abs=4 / np.sqrt(2 * unseen.size))
