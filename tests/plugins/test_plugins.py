import importlib.metadata
import sys
import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import unibayes as ub
from support.models import standard
from support.numerics import run_script
from unibayes import extend


@dataclass(frozen=True, kw_only=True)
class Guess(extend.Request):
    name = "guess"
    draws: int = 500
    label: str | None = None
    careful: bool = True


class Guesser:
    name, api_version, requests = "guesser", extend.API_VERSION, (Guess,)

    def refuses(self, model, request):
        return None

    def run(self, model, request, context):
        (rng,) = context.generators(1)
        return extend.Draws(
            {x.name: rng.normal(size=(4, request.draws, *x.shape)) for x in model.latents}
        )


def test_backends_lists_methods_and_versions():
    native = ub.backends()["native"]
    assert "nuts" in native.methods
    assert native.version == ub.__version__


def test_a_strangers_back_end_brings_its_own_request(register, tmp_path):
    register(Guesser())
    fit = ub.infer(standard(), "guess", backend="guesser", draws=600, seed=1)
    assert fit.posterior["x"].shape == (4, 600, 3)
    assert "lp" in fit.sample_stats
    fit.to_netcdf(tmp_path / "fit.nc")  # None and True are among its settings.
    with pytest.raises(ub.UnsupportedError, match="These back ends can: guesser"):
        ub.infer(standard(), "guess")


def test_draws_of_the_wrong_shape_are_refused(register):
    class Careless(Guesser):
        def run(self, model, request, context):
            return extend.Draws({"x": np.zeros((4, 10))})

    register(Careless())
    with pytest.raises(ub.InferenceError, match="did not give 'x'"):
        ub.infer(standard(), backend="guesser")


def test_two_back_ends_with_one_name_are_an_error(register):
    register(Guesser())
    register(Guesser())
    with pytest.raises(ub.UnibayesError, match="both offer"):
        ub.infer(standard(), backend="guesser")


def test_a_broken_plugin_is_reported_and_stops_no_other(register, monkeypatch):
    broken = importlib.metadata.EntryPoint("broken", "no_such_module", "unibayes")
    entries = [broken, *importlib.metadata.entry_points(group="unibayes")]
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: entries)
    with pytest.warns(ub.PluginWarning, match="no_such_module"):
        assert "native" in ub.backends()
    with pytest.raises(ub.UnsupportedError, match="failed to load"):
        ub.infer(standard(), backend="broken")


_PLUGIN = """
from unibayes import extend

class Backend:
    name, api_version = "broken", extend.API_VERSION
    {member}

{mark}
def unibayes_backends():
    return [Backend()]
"""


@pytest.fixture
def install_first(register, monkeypatch, tmp_path):
    """Install a module with this source as the first plugin to load."""

    def install(source):
        (tmp_path / "broken_plugin.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        entry = importlib.metadata.EntryPoint("broken", "broken_plugin", "unibayes")
        entries = [entry, *importlib.metadata.entry_points(group="unibayes")]
        monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: entries)

    yield install
    sys.modules.pop("broken_plugin", None)


def test_a_native_fit_loads_no_other_plugin(install_first):
    install_first("from unibayes_native import unibayes_backends")
    ub.infer(standard(), "map")
    assert "broken_plugin" not in sys.modules
    with pytest.raises(ub.UnibayesError, match="both offer the back end 'native'"):
        ub.backends()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("raise SystemExit('no licence')", "no licence"),
        (_PLUGIN.format(member="requests = (extend.NUTS,)", mark=""), "hookimpl"),
        (_PLUGIN.format(member="", mark="@extend.hookimpl"), "requests"),
        (_PLUGIN.format(member="requests = ('nuts',)", mark="@extend.hookimpl"), "subclasses"),
        (_PLUGIN.format(member="requests = (extend.Request,)", mark="@extend.hookimpl"), "`name`"),
    ],
    ids=["exits", "no hook", "no requests", "names for requests", "a nameless request"],
)
def test_a_plugin_that_exits_or_is_malformed_is_reported(source, cause, install_first):
    install_first(source)
    with pytest.warns(ub.PluginWarning, match=cause):
        installed = ub.backends()
    assert "native" in installed
    assert "broken" not in installed


def test_loading_goes_on_after_its_warning_was_raised(install_first):
    install_first("import no_such_module")
    with warnings.catch_warnings():
        warnings.simplefilter("error", ub.PluginWarning)
        with pytest.raises(ub.PluginWarning):
            ub.backends()
        assert "native" in ub.backends()


@pytest.mark.parametrize("name", ["pymc", "numpyro"])
def test_a_missing_library_says_how_to_install_it(name, register, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    assert name not in ub.backends()
    with pytest.raises(ub.UnsupportedError, match=rf"pip install '\.\[{name}\]'"):
        ub.infer(standard(), backend=name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target_acept": 0.9}, "Did you mean 'target_accept'"),
        ({"method": ub.NUTS(), "draw": 5}, "Did you mean 'draws'"),
        ({"method": "nut"}, "Did you mean 'nuts'"),
        ({"backend": "nativ"}, "Did you mean 'native'"),
        ({"draws": 0}, "whole number from 1"),
        ({"target_accept": 80}, "between 0 and 1"),
        ({"seed": -1}, "seed"),
        ({"init": {"z": 0}}, "no latent 'z'"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(ub.UnibayesError, match=message):
        ub.infer(standard(), **arguments)


@pytest.mark.long
def test_a_native_fit_is_light_and_repeats_in_a_new_process(tmp_path):
    script = """
import sys, unibayes as ub
assert not {"numba", "arviz", "xarray", "pandas", "matplotlib"} & set(sys.modules)
def model():
    ub.index("g", ["x", "y", "z"])
    a = ub.latent("a", ub.dist.Normal(0, 1), dims="g")
    ub.observe("y", ub.dist.Normal(a, ub.latent("s", ub.dist.HalfNormal(1))), [1, 2, 0])
print(ub.infer(ub.model(model)(), seed=1).posterior["a"].values.tobytes().hex()[-200:])
assert not {"pymc", "pytensor", "jaxlib", "numpyro"} & set(sys.modules)
"""
    assert run_script(tmp_path, script, PYTHONHASHSEED="1") == run_script(
        tmp_path, script, PYTHONHASHSEED="2"
    )
