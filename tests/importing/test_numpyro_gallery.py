"""Imported NumPyro models have the densities and gradients that JAX computes."""

import pickle

import numpy as np
import pytest

import unibayes as ub
from support.gallery import assert_same_density

jax = pytest.importorskip("jax")
numpyro = pytest.importorskip("numpyro")
gallery = pytest.importorskip("support.numpyro_gallery")

pytestmark = pytest.mark.long


def density_of(function, discrete=()):
    def log_joint(real, whole):
        return numpyro.infer.util.log_density(function, (), {}, real | whole)[0]

    quickly = {"xla_backend_optimization_level": 0}
    compiled = jax.jit(jax.value_and_grad(log_joint), compiler_options=quickly)

    def density(point):
        whole = {name: point.pop(name).astype(int) for name in discrete}
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, compiled(point, whole))

    return density


@pytest.mark.parametrize("name", gallery.MODELS)
def test_a_numpyro_model_keeps_its_density(name):
    function, families, differences = gallery.MODELS[name]
    model = pickle.loads(pickle.dumps(ub.from_numpyro(function)))
    laws = [x.prior for x in model.latents] + [x.distribution for x in model.outcomes]
    assert set(families) <= {type(law).__name__ for law in laws}
    if "extra" in differences:
        differences = differences | {"extra": differences["extra"](model)}
    sites = {site.name: site.value for site in (*model.latents, *model.deterministics)}
    inputs = {name: sites[name] for name in (x.name.removesuffix("_free") for x in model.latents)}
    discrete = [x.name for x in model.latents if x.is_discrete]
    assert_same_density(model, density_of(function, discrete), inputs=inputs, **differences)
