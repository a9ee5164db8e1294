"""The hook by which a plugin imports the models of another library."""

import pytest
from scipy import stats

import unibayes as ub
from support.numerics import run_script
from unibayes import dist, extend
from unibayes.language.importers import IMPORTERS, Importers


class Coin:
    def __init__(self, heads):
        self.heads = heads


class FromCoin:
    name, api_version = "coins", extend.API_VERSION

    def accepts(self, source):
        return isinstance(source, Coin)

    def convert(self, source, *, to_predict=False):
        @ub.model
        def coin():
            ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), source.heads)

        return coin()


class Plugin:
    @extend.hookimpl
    def unibayes_importers(self):
        return [FromCoin()]


def test_an_outside_importer_widens_every_call(monkeypatch):
    with pytest.raises(ub.ModelError, match="A Model is needed, not 'Coin'"):
        ub.conjugate(Coin(7))
    monkeypatch.setattr(IMPORTERS, "__dict__", Importers().__dict__)
    IMPORTERS.register(Plugin(), "coins")
    assert ub.conjugate(Coin(7)).posterior["p"] == dist.Beta(8, 14)
    assert ub.log_density(Coin(7), {"p": 0.3}) == pytest.approx(stats.binom.logpmf(7, 20, 0.3))


@pytest.mark.skipif(not extend.is_installed("pymc"), reason="pymc is not installed")
def test_the_calls_say_what_they_take():
    with pytest.raises(ub.ModelError, match=r"pm.Model or a Bambi model, not a builtins.dict"):
        ub.from_pymc({})
    with pytest.raises(ub.ModelError, match="a model function and then its arguments"):
        ub.from_numpyro({})
    with pytest.raises(ub.ModelError, match=r"give a NumPyro function to ub.from_numpyro"):
        ub.infer(lambda: None)


@pytest.mark.long
def test_asking_the_importers_loads_no_library(tmp_path):
    script = """
import sys
import unibayes as ub
try:
    ub.infer(object())
except ub.ModelError:
    assert not {"pymc", "pytensor", "jaxlib", "numpyro"} & set(sys.modules)
else:
    raise SystemExit(1)
"""
    run_script(tmp_path, script)
