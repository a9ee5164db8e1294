"""Our back ends and the emcee example pass the conformance suite, and wrong ones fail it."""

import dataclasses
import functools
import runpy
from unittest import SkipTest

import numpy as np
import pytest

import unibayes as ub
from support import fakes
from support.models import counts, schools, standard
from support.numerics import assert_moments
from support.shared import ROOT
from unibayes import extend, testing
from unibayes_native import Native

NAMES = [check.name for check in testing.checks("native")]
SHORT = {"chains": 2, "tune": 400, "draws": 800}


@functools.cache
def suite(backend):
    return {check.name: check for check in testing.checks(backend, **SHORT)}


def skipped(checks):
    """Run the checks, and give the names of those that did not apply."""
    names = set()
    for check in checks:
        try:
            check()
        except SkipTest:
            names.add(check.name)
    return names


# Each costs PyMC or NumPyro more compiling; test_incomplete.py covers the first for them.
@pytest.mark.long
@pytest.mark.parametrize("name", [x for x in NAMES if x not in ("incomplete_data", "error_bars")])
@pytest.mark.xdist_group("conformance")
def test_nuts_conforms_on_each_back_end(backend, name):
    may_skip = {"discrete_latent"} | ({"executor"} if backend != "native" else set())
    assert skipped([suite(backend)[name]]) <= may_skip


@pytest.mark.parametrize(
    ("method", "options", "must_run"),
    [
        ("nuts", {}, {"incomplete_data", "error_bars"}),
        ("gibbs", SHORT, {"discrete_latent", "constrained_posterior"}),
        ("exact", {}, {"simple_posterior", "error_bars"}),
        ("laplace", {}, {"simple_posterior", "seeds"}),
        ("map", {}, {"simple_posterior", "layout"}),
    ],
)
def test_native_methods_of_each_kind_conform(method, options, must_run):
    assert not skipped(testing.checks("native", method, **options)) & must_run


class Unseeded(fakes.Twin):
    def run(self, model, request, context):
        return super().run(model, request, dataclasses.replace(context, seed=context.cores))


class SeedsGlobally(fakes.Twin):
    def spoil(self, x):
        np.random.random()  # noqa: NPY002
        return x


class DropsInit(fakes.Twin):
    def run(self, model, request, context):
        return super().run(model, request, dataclasses.replace(context, init=None))


class DropsOptions(fakes.Twin):
    def run(self, model, request, context):
        return super().run(model, dataclasses.replace(request, draws=50), context)


class RefusesAll(fakes.Twin):
    def refuses(self, model, request):
        return "it is shy"


@pytest.mark.parametrize(
    ("spoiled", "name", "message"),
    [
        (fakes.NoJacobian, "simple_posterior", "mean of 'rate'"),
        (fakes.Overconfident, "simple_posterior", "variance of 'level'"),
        (fakes.IgnoresData, "impossible_data", "gave draws"),
        (fakes.IgnoresCensoring, "incomplete_data", "mean of 'rate'"),
        (fakes.SharedChains, "error_bars", "times their stated error"),
        (fakes.DroppedConstant, "log_density", "it is"),
        (Unseeded, "seeds", "other draws on two cores"),
        (SeedsGlobally, "seeds", "global generator"),
        (DropsInit, "init", "gave draws"),
        (DropsOptions, "layout", "50 draws, not 1000"),
        (RefusesAll, "protocol", "it is shy"),
    ],
)
def test_a_wrong_back_end_fails(spoiled, name, message, register):
    register(spoiled())
    with pytest.raises(AssertionError, match=message):
        testing.checks("twin")[NAMES.index(name)]()


@pytest.fixture
def emcee(register, monkeypatch):
    """The example package, from its folder, whether or not it is installed."""
    pytest.importorskip("emcee")
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [])
    plugin = runpy.run_path(ROOT / "examples/unibayes-emcee/unibayes_emcee.py")
    register(Native(), *plugin["unibayes_backends"]())
    return plugin


def test_emcee_conforms(emcee):
    checks = testing.checks("emcee", chains=2, tune=500, draws=400)
    # The package's own tests run `error_bars` too, which takes twelve more fits.
    assert skipped(x for x in checks if x.name != "error_bars") == {"discrete_latent"}


def test_emcee_agrees_with_native(emcee):
    assert ub.backends()["emcee"].methods == ("ensemble",)
    check = ub.crosscheck(counts(), backend="emcee", against="native", seed=1, tune=400)
    assert check.verdict == "agree"
    assert "only the sampler is independent" in str(check)


def test_emcee_starts_at_an_init_and_owns_up_to_a_short_warm_up(emcee):
    fit = ub.infer(counts(), backend="emcee", init={"lam": 1}, chains=2, tune=400, seed=1)
    assert_moments(fit.posterior["lam"], 5 / 4, np.sqrt(5) / 4)
    with pytest.warns(ub.DiagnosisWarning, match="the warm-up is short"):
        ub.infer(schools(), backend="emcee", chains=1, tune=50, draws=100, seed=1)
    with pytest.raises(ub.UnsupportedError, match="too slowly in 60 coordinates"):
        ub.infer(standard(60), backend="emcee")


def test_the_lent_density_has_the_jacobian_and_is_never_nan():
    density = extend.compiled_density(counts())
    expected = ub.log_density(counts(), {"lam": 2}) + np.log(2)
    np.testing.assert_allclose(
        density(np.array([[np.log(2)], [np.nan], [1e4]])), [expected, -np.inf, -np.inf]
    )
