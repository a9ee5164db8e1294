import arviz as az
import numpy as np
import pytest

import unibayes as ub
from support.fakes import autoregression, fit_of
from support.models import counts, schools, standard
from support.numerics import build
from unibayes import dist
from unibayes.results import group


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
    diagnosis = ub.diagnose(ub.infer(counts(), seed=1))
    assert diagnosis.ok
    assert str(diagnosis).startswith("Diagnosis: ok")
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
    with pytest.warns(ub.DiagnosisWarning, match="noncentered=True"):
        fit = ub.infer(schools(noncentered=False), seed=1)
    assert ("tau", "divergences") in kinds(fit)


def test_cut_trajectories_are_reported():
    with pytest.warns(ub.DiagnosisWarning, match="max_depth"):
        ub.infer(standard(50), seed=1, max_depth=1)


def test_elements_that_are_constant_by_construction_are_skipped():
    def model():
        factor = ub.latent("factor", dist.LKJCholesky(3, 2))
        ub.deterministic("correlation", factor @ factor.T)
        ub.deterministic("never", factor[1, 0] > 2)

    diagnosis = ub.diagnose(ub.infer(build(model), seed=1))
    assert diagnosis.ok
    assert len(diagnosis.table) == 5 + 6
