"""Imported PyMC and Bambi models have the densities and gradients that PyTensor computes."""

import pickle

import numpy as np
import pytest

import unibayes as ub
from support.gallery import assert_same_density

pm = pytest.importorskip("pymc")
pytensor = pytest.importorskip("pytensor")
gallery = pytest.importorskip("support.pymc_gallery")

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("plain_pytensor")]


def density_of(source):
    """By PyMC's joint log density and PyTensor's own derivative and evaluator."""
    values = {rv: rv.type(rv.name) for rv in source.free_RVs}
    given = values | {rv: source.rvs_to_values[rv] for rv in source.observed_RVs}
    terms = list(pm.logprob.conditional_logp(given).values())
    terms += pytensor.graph.clone_replace(list(source.potentials), given, rebuild_strict=False)
    total = sum(term.sum() for term in terms)
    real = [x for x in values.values() if x.dtype.startswith("float")]
    with pytensor.config.change_flags(cast_policy="custom"):  # PyTensor 2's gammainc needs it.
        slopes = pytensor.grad(total, real, disconnected_inputs="ignore")
    function = pytensor.function([*values.values()], [total, *slopes], on_unused_input="ignore")

    def density(point):
        total, *slopes = function(*(point[x.name].astype(x.dtype) for x in values.values()))
        return total, {x.name: slope for x, slope in zip(real, slopes, strict=True)}

    return density


def free_variables(source, model):
    sites = {site.name: site.value for site in (*model.latents, *model.deterministics)}
    return {x.name: sites.get(f"{x.name}_centered", sites[x.name]) for x in source.free_RVs}


@pytest.mark.parametrize("name", gallery.MODELS)
def test_a_pymc_model_keeps_its_density(name):
    function, families, differences = gallery.MODELS[name]
    source = gallery.build(function)
    model = pickle.loads(pickle.dumps(ub.from_pymc(source)))
    laws = [x.prior for x in model.latents] + [x.distribution for x in model.outcomes]
    assert set(families) <= {type(law).__name__ for law in laws}
    assert {x.name for x in source.deterministics} <= {x.name for x in model.deterministics}
    if "extra" in differences:
        differences = differences | {"extra": differences["extra"](model)}
    inputs = free_variables(source, model)
    assert_same_density(model, density_of(source), inputs=inputs, **differences)


@pytest.mark.parametrize("name", gallery.FORMULAS)
def test_a_bambi_model_keeps_its_density(name):
    pytest.importorskip("bambi")
    model = ub.from_pymc(source := gallery.bambi_model(name))
    source = source.backend.model
    assert not any(type(x.distribution).__name__ == "Translated" for x in model.outcomes)
    constant = sum(np.log(2) for x in model.latents if x.ordered and x.is_iid)
    inputs = free_variables(source, model)
    assert_same_density(model, density_of(source), inputs=inputs, constant=constant)
