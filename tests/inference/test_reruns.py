import dataclasses

import numpy as np
import pytest

import unibayes as ub
from support import fakes
from support.hierarchies import hierarchy
from support.models import counts
from support.numerics import assert_moments, build
from unibayes import dist
from unibayes import math as m
from unibayes.engine import Draws
from unibayes.inference import reruns


def least_ess(fit):
    return ub.diagnose(fit).table[["ess_bulk", "ess_tail"]].min(axis=None)


def test_target_ess_runs_on_from_the_same_draws():
    fit = ub.infer(counts(), seed=1, target_ess=5000)
    assert 5000 <= least_ess(fit) < 8000
    plain = ub.infer(counts(), seed=1, draws=fit.posterior.sizes["draw"])
    np.testing.assert_array_equal(fit.posterior["lam"], plain.posterior["lam"])


def test_target_ess_has_a_limit():
    with pytest.warns(ub.DiagnosisWarning, match="short of the target of 100000"):
        fit = ub.infer(counts(), seed=1, draws=20, target_ess=100_000)
    assert fit.posterior.sizes["draw"] == 1000


@pytest.mark.parametrize("target", [0, -1, 2.5, "many"])
def test_target_ess_is_a_count(target):
    with pytest.raises(ub.ModelError, match="target_ess"):
        ub.NUTS(target_ess=target)


def test_target_ess_extends_a_checkpoint_in_the_coordinates_that_it_began_in(tmp_path):
    model, run = hierarchy("nested"), {"seed": 1, "checkpoint": tmp_path / "run"}
    assert least_ess(ub.infer(model, target_ess=2000, **run)) >= 2000
    fit = ub.infer(hierarchy("nested"), target_ess=4000, **run)
    assert least_ess(fit) >= 4000
    expected = ub.infer(model, seed=1, target_ess=4000).posterior["v"]
    np.testing.assert_array_equal(fit.posterior["v"], expected)


@pytest.mark.long
@pytest.mark.parametrize("backend", ["pymc", "numpyro"])
def test_target_ess_on_other_back_ends(backend):
    pytest.importorskip(backend)
    fit = ub.infer(counts(), backend=backend, seed=1, tune=200, draws=200, chains=2, target_ess=500)
    assert least_ess(fit) >= 500


def centred_funnel():
    v = ub.latent("v", dist.Normal(0, 2))
    ub.latent("x", dist.Normal(0, m.exp(v / 2)), shape=5, noncentered=False)


def test_split_steps_reach_the_neck_of_a_funnel_and_a_slow_run_is_thinned():
    fit = ub.infer(build(centred_funnel), seed=1)
    assert fit.posterior.attrs["thinning"] > 1
    assert fit.posterior.sizes["draw"] == 1000
    assert not fit.sample_stats["diverging"].any()
    assert_moments(fit.posterior["v"], 0, 2)
    assert_moments(fit.posterior["v"] < -4, 0.02275)


def test_a_short_run_is_left_short():
    with pytest.warns(ub.DiagnosisWarning):
        assert "thinning" not in ub.infer(build(centred_funnel), seed=1, draws=300).posterior.attrs


@pytest.mark.parametrize(("rho", "gap", "lengths"), [(0.3, 0, 1), (0.9, 0, 2), (0.3, 9, 1)])
def test_only_a_run_that_length_would_mend_is_lengthened(rho, gap, lengths):
    asked = []

    def run(request):
        asked.append(request.draws)
        x = fakes.autoregression(np.random.default_rng(1), rho, (4, request.draws))
        return Draws({"x": x + gap * np.arange(4)[:, None]})

    def finish(draws):
        assert draws.values["x"].shape == (4, 1000)
        return Draws({"y": draws.values["x"]})

    assert reruns.until_mixed(run, ub.NUTS(), finish).values["y"].shape == (4, 1000)
    assert len(asked) == lengths


def test_a_back_end_that_diverges_gets_shorter_steps_unless_the_user_chose_them():
    def run(request):
        return Draws({}, {"diverging": np.array([[request.target_accept < 0.9]])})

    careful = reruns.with_shorter_steps_if_needed(run)
    assert careful(ub.NUTS()).attrs["target_accept_used"] == 0.95
    assert careful(dataclasses.replace(ub.NUTS(), target_accept=0.85)).stats["diverging"].any()
