import numpy as np
import pytest

import unibayes as ub
from support.numerics import assert_moments
from unibayes import dist

TIMES = np.linspace(0, 10, 60)
WAVE = np.sin(2 * TIMES) + np.random.default_rng(0).normal(0, 0.2, len(TIMES))


@ub.model
def wave(init=None):
    frequency = ub.latent("frequency", dist.Uniform(0, 6), init=init)
    ub.observe("y", dist.Normal(ub.math.sin(frequency * TIMES), 0.2), WAVE)


def exact_mean():
    grid = np.linspace(0, 6, 60_001)
    squares = ((np.sin(grid[:, None] * TIMES) - WAVE) ** 2).sum(1) / 0.08
    return np.average(grid, weights=np.exp(squares.min() - squares))


def test_a_rough_guess_beside_a_mode_without_mass_is_set_aside():
    fit = ub.infer(wave(4.5), seed=1)
    assert_moments(fit.posterior["frequency"], exact_mean())
    assert "set aside" in fit.posterior.attrs["notes"]


def test_an_init_in_the_call_or_at_a_mode_is_obeyed_and_reported():
    with pytest.warns(ub.DiagnosisWarning, match="a mode that holds no mass"):
        fit = ub.infer(wave(), seed=1, tune=0, draws=200, init={"frequency": 2.8})
    top = fit.posterior["frequency"].median().item()
    assert abs(top - 2.8) < 0.1
    with pytest.warns(ub.DiagnosisWarning, match="a mode that holds no mass"):
        fit = ub.infer(wave(top), seed=1, tune=0, draws=200)
    assert abs(fit.posterior["frequency"].median() - top) < 0.02


def test_an_init_that_is_above_every_other_mode_is_kept():
    assert "set aside" not in ub.infer(wave(2.01), seed=1).posterior.attrs["notes"]


@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_a_checkpoint_goes_on_without_the_inits(tmp_path):
    call = {"seed": 1, "tune": 100, "checkpoint": tmp_path / "run"}
    first, longer = (ub.infer(wave(4.5), draws=n, **call).posterior for n in (20, 40))
    np.testing.assert_array_equal(longer["frequency"][:, :20], first["frequency"])
    assert abs(longer["frequency"] - 2).max() < 0.1


@pytest.mark.parametrize("seed", [2, 5])
def test_a_narrow_mode_that_only_the_init_leads_to_is_not_lost(seed):
    x = np.linspace(0, 1000, 2000)
    y = 5 * np.exp(-((x - 700) ** 2) / 2) + 2 * np.exp(-((x - 100) ** 2) / 18)
    y += np.random.default_rng(0).normal(0, 0.3, len(x))

    @ub.model
    def peak():
        height = ub.latent("height", dist.HalfNormal(5))
        centre = ub.latent("centre", dist.Normal(0, 300), init=700.5)
        ub.observe("y", dist.Normal(height * ub.math.exp(-((x - centre) ** 2) / 2), 0.3), y)

    assert abs(ub.infer(peak(), seed=seed).posterior["centre"] - 700).max() < 0.5
