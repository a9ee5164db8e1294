"""What the NUTS of every back end has in common, beyond the conformance suite."""

import json

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.models import schools
from support.numerics import run_script
from unibayes import dist
from unibayes.results import group
from unibayes.testing import cases

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")


@pytest.mark.long
def test_results_have_one_layout_and_options_are_honoured(backend):
    def layout(fit):
        names = ("posterior", "sample_stats", "log_likelihood", "observed_data")
        return {
            (name, key): (x.dims, x.shape, x.dtype, [x[dim].values.tolist() for dim in x.dims])
            for name in names
            for key, x in group(fit, name).items()
        }

    model = cases.conjugate().model
    options = {"seed": 3, "chains": 2, "tune": 60, "draws": 30, "max_depth": 2}
    fit = ub.infer(model, backend=backend, **options)
    assert layout(fit) == layout(ub.infer(model, **options))
    assert fit.sample_stats["n_steps"].median() == 3  # A split step counts its parts.
    assert fit.sample_stats["tree_depth"].max() == 2
    attrs = fit.posterior.attrs
    assert (attrs["backend"], attrs["method"], attrs["seed"]) == (backend, "nuts", 3)
    assert json.loads(attrs["settings"])["draws"] == 30
    expected = stats.poisson(fit.posterior["rate"].values[1, 7]).logpmf([1, 2])
    np.testing.assert_allclose(fit.log_likelihood["count"][1, 7], expected)


def test_a_model_that_cannot_start_names_the_term(backend):
    @ub.model
    def impossible():
        top = ub.latent("top", dist.Uniform(0, 1))
        ub.observe("weight", dist.Uniform(0, top), [0.001, 5])

    with pytest.raises(ub.InferenceError, match="'weight' is -inf in row 1"):
        ub.infer(impossible(), backend=backend, seed=1)


def test_a_discrete_latent_is_refused_by_nuts(backend):
    with pytest.raises(ub.UnsupportedError, match="'k' is discrete"):
        ub.infer(ub.model(lambda: ub.latent("k", dist.Poisson(3)))(), "nuts", backend=backend)


def test_export_gives_a_real_pymc_model():
    pm = pytest.importorskip("pymc")
    exported = ub.export(schools(noncentered=False), "pymc")
    assert isinstance(exported, pm.Model)
    assert [rv.name for rv in exported.basic_RVs] == ["mu", "tau", "theta", "y"]
    assert exported.coords["school"][0] == "A"


def test_export_gives_a_real_numpyro_model():
    handlers = pytest.importorskip("numpyro.handlers")
    trace = handlers.trace(handlers.seed(ub.export(schools(), "numpyro"), 0)).get_trace()
    assert list(trace) == ["mu", "tau", "theta_raw", "theta", "spread", "y"]


@pytest.mark.long
def test_jax_then_pymc_in_a_script_with_no_main_guard(tmp_path):
    pytest.importorskip("pymc")
    pytest.importorskip("numpyro")
    script = """
import jax, unibayes as ub
assert jax.numpy.ones(1).dtype == "float32"
model = ub.model(lambda: ub.latent("x", ub.dist.Normal(1e9, 1)))()
for backend in ("numpyro", "pymc"):
    fit = ub.infer(model, backend=backend, cores=2, chains=2, tune=100, draws=100, seed=1)
    x = fit.posterior["x"]
    print(x.dtype, 0.5 < x.std().item() < 2)
print(jax.numpy.ones(1).dtype)
"""
    assert run_script(tmp_path, script).split() == ["float64", "True", "float64", "True", "float32"]
