"""Real posteriors from posteriordb, against its reference draws."""

import pytest

import unibayes as ub
from support.shared import suite_case, suite_module

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
WITH_REFERENCE = ["eight_schools", "diamonds", "mixture", "garch", "gp_poisson", "hmm"]


@pytest.mark.parametrize("name", WITH_REFERENCE)
def test_native_draws_match_the_reference(name):
    model, reference = suite_case(name)
    fit = ub.infer(model, seed=1, log_likelihood=False)
    assert suite_module("cases").worst_error(fit.posterior, reference) < 0.15


@pytest.mark.parametrize("name", [*WITH_REFERENCE, "radon", "wells", "irt"])
def test_log_densities_are_equal(name, quick_backend):
    model, _ = suite_case(name)
    fit = ub.infer(model, seed=1, chains=1, tune=100, draws=1, log_likelihood=False)
    point = {latent.name: fit.posterior[latent.name].values[0, 0] for latent in model.latents}
    expected = fit.sample_stats["lp"].item()
    assert ub.log_density(model, point, backend=quick_backend) == pytest.approx(expected, rel=1e-9)
