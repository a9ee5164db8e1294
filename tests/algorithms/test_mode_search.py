import numpy as np
import pytest
from scipy import optimize, special, stats

import unibayes as ub
from support.evidences import narrow_and_wide
from support.models import readings
from support.numerics import build
from unibayes import dist
from unibayes import math as m
from unibayes.algorithms.modes.ascent import ascend
from unibayes.algorithms.modes.forks import forks_of
from unibayes.algorithms.modes.log_concave import is_log_concave
from unibayes.algorithms.modes.rough_mass import weigh_roughly
from unibayes.algorithms.modes.search import search_modes
from unibayes.algorithms.modes.signs import Signs
from unibayes.algorithms.optimize.surface import Objective
from unibayes.density import Unconstrained
from unibayes.engine.compiler import native_compiler

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")


def searched(model, seed=1):
    density = native_compiler().compile(model)
    return search_modes(density, Unconstrained(model), np.random.default_rng(seed))


@ub.model
def spike_and_hill():
    """The spike at -6 is ten times as high, and holds a tenth of the mass."""
    ub.latent("x", dist.Mixture([0.1, 0.9], dist.Normal([-6, 6], [0.01, 0.9])))


def test_many_ascents_follow_a_curved_valley():
    def valley(rows):
        slopes = [optimize.rosen_der(x) for x in rows]
        return -optimize.rosen(rows.T), -np.array(slopes)

    starts = np.random.default_rng(1).uniform(-3, 3, (10, 2))
    np.testing.assert_allclose(ascend(Objective(valley, None), starts, 300, 1e-12).x, 1, atol=1e-3)


def test_ascents_end_in_the_same_places_by_address_by_rows_and_on_threads(monkeypatch):
    density = native_compiler().compile(readings())
    starts = np.linspace(-30, 30, 9)[:, None]
    expected = ascend(density, starts, 50, 1e-8).x
    np.testing.assert_array_equal(
        ascend(Objective(density.value_and_grad, None), starts, 50, 1e-8).x, expected
    )
    monkeypatch.setattr(density, "is_worth_threads", lambda rows: True)
    np.testing.assert_array_equal(ascend(density, starts, 50, 1e-8, cores=3).x, expected)


@pytest.mark.parametrize(
    "join",
    [
        m.logaddexp,
        m.maximum,
        lambda a, b: -m.minimum(-a, -b),
        lambda a, b: b + m.softplus(a - b),
        lambda a, b: m.log(2 * m.exp(a) + m.exp(b) / 0.5),
        lambda a, b: m.logsumexp(m.stack([b, a, a, b])),
        lambda a, b: m.logaddexp(m.logaddexp(b, a + np.log(2)), b),
    ],
)
def test_a_narrow_component_is_found_however_it_is_joined(join):
    masses = [mode.log_mass for mode in searched(narrow_and_wide(join)).weighty]
    np.testing.assert_allclose(special.softmax(masses), [0.69, 0.31], rtol=1e-3)


def test_a_narrow_component_of_one_element_is_found():
    def model():
        x, weights = ub.latent("x", dist.Flat(), shape=20), np.where(np.arange(20) == 7, 0.5, 1e-9)
        narrow = np.log(weights) + dist.Normal(6, 0.001).log_prob(x)
        ub.factor("two", m.logaddexp(narrow, dist.Normal(0, 1).log_prob(x)))

    np.testing.assert_allclose(
        [x.loc[7] for x in searched(build(model)).weighty], [0, 6], atol=0.01
    )


def test_links_and_normalisers_are_not_taken_for_components():
    def model():
        x = ub.latent("x", dist.Normal(0, ub.latent("scale", dist.Gamma(2, rate=1))), shape=3)
        ub.observe("y", dist.Bernoulli(logits=x), [0, 1, 1])
        ub.observe("k", dist.Categorical(logits=x), [0, 2])
        ub.observe("n", dist.Multinomial(3, ub.latent("p", dist.Dirichlet([2, 2]))), [1, 2])

    assert forks_of(Unconstrained(build(model))) is None


@pytest.mark.parametrize(
    ("prior", "likelihood", "is_proved"),
    [
        (dist.Flat(), lambda b: dist.Bernoulli(logits=1 - np.eye(2) @ b / 3), True),
        (dist.Laplace(0, 1), lambda b: dist.Poisson(log_rate=2 * b[[1, 0]]), True),
        (dist.Cauchy(0, 1), lambda b: dist.Normal(b, 1), False),
        (dist.Normal(0, 1), lambda b: dist.Cauchy(b, 1), False),
        (dist.Normal(0, 1), lambda b: dist.Normal(b * b[0], 1), False),
        (dist.Normal(0, 1), lambda b: dist.Normal(1 / b, 1), False),
        (dist.Normal(0, 1), lambda b: dist.Normal(abs(b), 1), False),
        (dist.Flat(lower=0), lambda b: dist.Normal(0, b), False),
    ],
)
def test_only_a_concave_function_of_affine_ones_is_spared_the_search(prior, likelihood, is_proved):
    model = build(lambda: ub.observe("y", likelihood(ub.latent("b", prior, shape=2)), [0, 1]))
    assert is_log_concave(model) == is_proved


def test_a_range_of_categories_is_not_log_concave():
    def model():
        logits = ub.latent("b", dist.Normal(0, 4)) * np.array([0, 5, -5]) + [20, 0, 0]
        ub.observe("y", dist.Categorical(logits=logits), 1, upper=2)

    assert len(searched(build(model)).weighty) == 2
    assert not is_log_concave(build(model))


@pytest.mark.long
def test_basins_that_settle_slowly_are_weighed_among_over_a_thousand_unknowns():
    def model():
        ub.observe("y", dist.Normal(abs(ub.latent("x", dist.Normal(1, 4))), 0.2), 5.0)
        u = ub.latent("u", dist.Normal(0, 30), shape=1100)
        ub.observe("v", dist.Normal(u[2:] - 2 * u[1:-1] + u[:-2], 0.01), np.zeros(1098))

    assert sorted(round(mode.loc[0]) for mode in searched(build(model)).weighty) == [-5, 5]


def test_a_rough_mass_is_right_within_its_error():
    size, scales = 300, np.logspace(-2, 2, 300)
    banded = np.eye(size) + 0.45 * (np.eye(size, k=1) + np.eye(size, k=-1))
    precision = banded / np.outer(scales, scales)
    density = Objective(lambda x: (-np.vecdot(x @ precision, x) / 2, -x @ precision), None)
    mode = weigh_roughly(density, np.zeros(size), np.ones(size))
    assert mode.is_firm
    assert mode.error < 0.02 * size
    exact = -np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
    assert mode.log_mass == pytest.approx(exact, abs=4 * mode.error)


def test_each_factor_changes_sign_with_its_loadings():
    rng = np.random.default_rng(0)
    scores, loadings = rng.normal(size=(9, 3)), rng.normal(size=(3, 5))

    def model():
        f, w = (ub.latent(x, dist.Normal(0, 1), shape=n) for x, n in (("f", (9, 3)), ("w", (3, 5))))
        ub.latent("spare", dist.Normal(0, 1))
        ub.observe("y", dist.Normal(f @ w, 0.1), scores @ loadings)

    density = native_compiler().compile(build(model))
    x = np.concatenate([scores, loadings, 0.5], None)[None]
    signs = Signs.of(density, density.space, x)
    images = signs.scattered(np.repeat(x, 200, 0), rng)
    assert len(np.unique(images, axis=0)) == 8
    assert len(np.unique(signs.folded(images), axis=0)) == 1
    np.testing.assert_allclose(density.value(images), density.value(x)[0])


def test_a_normal_has_one_basin_and_its_own_mass_and_covariance():
    cov = np.array([[1e-4, 0.99], [0.99, 1e4]])
    found = searched(build(lambda: ub.latent("x", dist.MvNormal([3, -50], cov))))
    (mode,) = found.modes
    assert found.has_one_basin
    assert mode.log_mass == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(mode.loc, [3, -50])
    np.testing.assert_allclose(mode.root @ mode.root.T, cov, rtol=1e-6)


def test_modes_are_ranked_by_mass_and_not_by_height():
    modes = searched(spike_and_hill()).modes
    np.testing.assert_allclose([np.exp(mode.log_mass) for mode in modes], [0.9, 0.1], rtol=1e-3)
    assert modes[0].log_density < modes[1].log_density


def test_a_mode_with_a_corner_has_about_its_mass():
    (mode,) = searched(build(lambda: ub.latent("x", dist.Laplace(4, 0.01)))).modes
    assert abs(mode.log_mass) < 1


@pytest.mark.parametrize("seed", range(5))
def test_a_far_mode_is_found(seed):
    (mode,) = searched(readings(), seed).weighty
    assert mode.loc == pytest.approx(20, abs=0.05)


def test_relabellings_are_one_mode_and_signs_are_two():
    y = stats.norm.rvs(np.repeat([-3, 4], [30, 60]), random_state=1)

    def mixture():
        w = ub.latent("w", dist.Beta(2, 2))
        parts = dist.Normal(ub.latent("mu", dist.Normal(0, 5), shape=2), 1)
        ub.observe("y", dist.Mixture(ub.math.stack([w, 1 - w]), parts), y)

    def square():
        ub.observe("y", dist.Normal(ub.latent("x", dist.Normal(0, 3)) ** 2, 0.5), 9.0)

    assert len(searched(build(mixture)).weighty) == 1
    assert len(searched(build(square)).weighty) == 2


@pytest.mark.parametrize("method", ["map", "mle", "laplace", "advi"])
def test_optimisers_and_approximations_reach_the_main_mode(method):
    fit = ub.infer(readings(), method, seed=1)
    assert fit.posterior["mu"].mean() == pytest.approx(20, abs=0.05)


def test_map_takes_the_highest_mode_and_laplace_the_heaviest():
    assert ub.infer(spike_and_hill(), "map", seed=1).posterior["x"].item() == pytest.approx(-6)
    assert ub.infer(spike_and_hill(), "laplace", seed=1).approximation["mean"] == pytest.approx(6)
