"""MAP with too many unknowns for a Hessian finds the same faults as with one."""

import json

import numpy as np
import pytest

import unibayes as ub
from unibayes import dist

pytestmark = pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")

N = 1100
Y = np.random.default_rng(0).normal(size=N)


def _groups(loc=0.0):
    ub.observe("y", dist.Normal(loc + ub.latent("u", dist.Normal(0, 1), shape=N), 1), Y)


def _flat(name, shape=()):
    return ub.latent(name, dist.Flat(), shape=shape)


def sum_of_two():
    _groups(_flat("a") + _flat("b"))


def product_of_two():
    _groups(_flat("a") * _flat("b") - 3)


def intercept_and_every_level():
    ub.observe("y", dist.Normal(_flat("a") + _flat("u", N), 1), Y)


def unused():
    _groups()
    _flat("a")


def all_successes():
    _groups()
    ub.observe("k", dist.Binomial(10, ub.latent("a", dist.Beta(1, 1))), 10)


def separated():
    _groups()
    ub.observe("k", dist.Bernoulli(logits=_flat("a") * np.array([-2, -1, 1, 2])), [0, 0, 1, 1])


def partly_separated():
    _groups()
    logit = _flat("a") + _flat("b") * np.array([0, 0, 1, 1])
    ub.observe("k", dist.Bernoulli(logits=logit), [0, 0, 0, 1])


def funnel():
    u = ub.latent("u", dist.Normal(0, ub.latent("a", dist.HalfNormal(1))), shape=N)
    ub.observe("y", dist.Normal(u, 1), Y)


def upper_bound():
    _groups()
    ub.observe("z", dist.Uniform(0, ub.latent("a", dist.Gamma(9, rate=3))), [1, 2, 3.5])


def lasso():
    _groups()
    ub.observe("z", dist.Normal(ub.latent("a", dist.Laplace(0, 1), shape=3), 1), [0.1, 3, -0.5])


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (sum_of_two, "flat"),
        (product_of_two, "flat"),
        (intercept_and_every_level, "flat"),
        (unused, "flat"),
        (all_successes, "boundary"),
        (separated, "infinite"),
        (partly_separated, "infinite"),
        (funnel, "unbounded"),
        (upper_bound, "cliff"),
        (lasso, "corner"),
    ],
)
def test_a_fault_is_named(function, kind):
    fit = ub.infer(ub.model(function)(), "map", restarts=0, seed=1)
    assert json.loads(fit.posterior.attrs["faults"]) == [kind]
    assert "'a'" in str(ub.diagnose(fit))


@pytest.mark.parametrize("seed", range(2, 6))
def test_a_cliff_is_named_however_far_before_it_the_search_stalls(seed):
    fit = ub.infer(ub.model(upper_bound)(), "map", restarts=0, seed=seed)
    assert json.loads(fit.posterior.attrs["faults"]) == ["cliff"]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_mode_in_any_units_is_found_and_has_no_fault(unit):
    x = np.linspace(-1, 1, N)

    @ub.model
    def model():
        _groups(_flat("b") * unit * x)

    fit = ub.infer(model(), "map", restarts=0, seed=1)
    assert not json.loads(fit.posterior.attrs["faults"])
    assert fit.posterior["b"].item() * unit == pytest.approx(x @ Y / (x @ x), abs=1e-4)


def test_vague_priors_are_not_flat():
    @ub.model
    def model():
        ub.latent("unused", dist.Normal(0, 1e4))
        loc = ub.latent("a", dist.Normal(0, 1e3)) + ub.latent("u", dist.Normal(0, 1e3), shape=N)
        ub.observe("y", dist.Normal(loc, 0.1), Y)

    assert not ub.diagnose(ub.infer(model(), "map", restarts=0, seed=1)).problems
