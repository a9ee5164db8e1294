import runpy

import numpy as np
import pytest

import unibayes as ub
from support import conjugates
from support.models import counts
from support.numerics import build
from support.shared import ROOT
from unibayes import dist

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))["main"]()


def test_the_elbo_is_marked_as_a_lower_bound():
    model = counts()
    bound, exact = ub.evidence(model, method="elbo", seed=1), ub.evidence(model)
    assert bound.method == "elbo"
    assert 0 < exact.log_evidence - bound.log_evidence < 0.05
    assert "lower bound" in str(bound)
    assert not bound.reliable
    assert not ub.bayes_factor(bound, exact).reliable


def test_without_a_fit_it_is_full_rank_and_with_one_it_is_that_fits():
    model = build(conjugates.crossed, np.arange(conjugates.ROWS))
    exact = ub.conjugate(model).log_evidence
    assert ub.evidence(model, method="elbo", seed=1).log_evidence == pytest.approx(exact)
    for method in ("advi", "cavi"):
        fit = ub.infer(model, method, seed=1)
        bound = ub.evidence(model, fit, "elbo")
        assert bound.log_evidence == fit.posterior.attrs["elbo"] < exact - 0.5
        assert "too narrow" in str(bound)
        with pytest.raises(ub.UnsupportedError, match="only approximate"):
            ub.evidence(model, fit, "bridge")


def test_importance_weights_measure_a_small_gap():
    model = build(conjugates.normal_gamma_by_group, np.arange(conjugates.ROWS))
    attrs = ub.infer(model, "cavi", seed=1).posterior.attrs
    gap = ub.conjugate(model).log_evidence - attrs["elbo"]
    assert attrs["log_evidence_gap"] == pytest.approx(gap, abs=0.05)


def test_discrete_latents_are_summed_out():
    def shifted():
        mean = ub.latent("mu", dist.Normal(0, 1)) + ub.latent("z", dist.Bernoulli(0.5))
        ub.observe("y", dist.Normal(mean, 1), 0.5)

    exact = -np.log(4 * np.pi) / 2 - 1 / 16
    assert ub.evidence(build(shifted), method="elbo", seed=1).log_evidence == pytest.approx(
        exact, abs=1e-3
    )


def test_a_fit_of_other_data_is_refused():
    with pytest.raises(ub.UnibayesError, match="other values"):
        ub.evidence(counts((3, 4)), ub.infer(counts(), "advi", seed=1), "elbo")


def test_the_example_of_advi():
    mean_field, full_rank, nuts = example("variational.py")
    assert full_rank == pytest.approx(nuts, rel=0.15)
    assert mean_field < nuts / 2


def test_the_example_of_cavi_finds_three_clusters():
    assert example("how_many_clusters.py") == pytest.approx([0.5, 0.3, 0.2], abs=0.06)
