"""The default fit of gamma, beta and Dirichlet hierarchies, against their marginal likelihoods."""

import numpy as np
import pytest
from scipy import integrate, stats

import unibayes as ub
from support.numerics import assert_moments
from unibayes import dist
from unibayes.inference import chains
from unibayes.passes.rewrite import Rewrite

EVENTS, HEADS = np.r_[3, np.zeros(49, int)], np.r_[4, np.repeat([0, 10], 10)]
VOTES = np.vstack([[3, 3, 0], 6 * np.eye(3, dtype=int)[np.arange(14) % 3]])
HIERARCHIES = {
    "gamma": (
        lambda a: dist.Gamma(a, rate=1),
        dist.Poisson,
        EVENTS,
        lambda a: stats.nbinom.logpmf(EVENTS, a, 0.5),
    ),
    "beta": (
        lambda a: dist.Beta(a, a),
        lambda p: dist.Binomial(10, p),
        HEADS,
        lambda a: stats.betabinom.logpmf(HEADS, 10, a, a),
    ),
    "dirichlet": (
        lambda a: dist.Dirichlet(a * np.ones(3)),
        lambda p: dist.Multinomial(6, p),
        VOTES,
        lambda a: stats.dirichlet_multinomial.logpmf(VOTES, a * np.ones(3), 6),
    ),
}


@ub.model
def hierarchy(kind, noncentered=None):
    prior, outcome, y, _ = HIERARCHIES[kind]
    law = prior(ub.latent("a", dist.Exponential(rate=1)))
    ub.observe("y", outcome(ub.latent("x", law, shape=y.shape, noncentered=noncentered)), y)


@pytest.mark.parametrize("kind", HIERARCHIES)
def test_a_tiny_shape_and_its_evidence(kind):
    model, a = hierarchy(kind), np.linspace(1e-6, 0.6, 400)
    joint = np.exp([HIERARCHIES[kind][-1](x).sum() - x for x in a])
    fit = ub.infer(model, seed=1)
    assert_moments(fit.posterior["a"], np.average(a, weights=joint))
    assert ub.diagnose(fit).ok
    assert np.isfinite(fit.sample_stats["lp"]).all()
    found = ub.evidence(model, fit, seed=1)
    assert found.reliable
    assert abs(found.log_evidence - np.log(integrate.simpson(joint, x=a))) < 5 * found.se


@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_a_forced_form_and_a_checkpoint_of_the_whole_model_are_kept(tmp_path, monkeypatch):
    call = {"seed": 1, "tune": 20, "chains": 1, "max_depth": 3}
    forced = ub.infer(hierarchy("gamma", noncentered=False), **call, draws=5)
    assert "integrated" not in forced.posterior.attrs["notes"]
    with monkeypatch.context() as patch:
        patch.setattr(chains, "without_learnt_shapes", lambda model: Rewrite(model, model))
        first = ub.infer(hierarchy("gamma"), **call, draws=5, checkpoint=tmp_path / "run")
    longer = ub.infer(hierarchy("gamma"), **call, draws=10, checkpoint=tmp_path / "run")
    np.testing.assert_array_equal(longer.posterior["x"][:, :5], first.posterior["x"])
