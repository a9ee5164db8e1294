import numpy as np
import pytest
from scipy import optimize, stats

import unibayes as ub
from support.models import readings
from support.numerics import build
from unibayes import dist
from unibayes.algorithms.modes.ascent import ascend
from unibayes.algorithms.modes.search import search_modes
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
