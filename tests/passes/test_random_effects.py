import numpy as np
import pytest

import unibayes as ub
from unibayes import dist
from unibayes import math as m
from unibayes.passes.random_effects import random_effects

GROUP = np.repeat(np.arange(4), 3)
X = np.linspace(-1, 1, 12)
HALF = X > 0


def real(name, *shape):
    return ub.latent(name, dist.Normal(0, 1), shape=shape)


def positive(name, *shape):
    return ub.latent(name, dist.HalfNormal(1), shape=shape)


@ub.model
def regression(mean):
    ub.observe("y", dist.Normal(mean(), positive("noise")), np.sin(5 * X))


def correlated():
    factor = positive("sd", 2)[:, None] * ub.latent("corr", dist.LKJCholesky(2, 1))
    return m.sum((factor @ real("u", 2, 4)).T[GROUP] * np.c_[X**0, X], -1)


def gaussian_process():
    kernel = m.exp(-(((X[:, None] - X) / positive("length")) ** 2))
    return m.cholesky(positive("size") * kernel + 1e-6 * np.eye(12)) @ real("u", 12)


RANDOM = {
    "centred": lambda: ub.latent("u", dist.Normal(real("mu"), positive("tau")), shape=4)[GROUP],
    "scaled first": lambda: (real("mu") + positive("tau") * real("u", 4))[GROUP],
    "scaled last": lambda: real("mu") + real("u", 4)[GROUP] * positive("tau"),
    "by a log scale": lambda: m.exp(real("log_tau")) * real("u", 4)[GROUP],
    "by a precision": lambda: real("u", 4)[GROUP] / m.sqrt(positive("precision")),
    "slopes": lambda: positive("tau") * real("u", 4)[GROUP] * X,
    "by a design": lambda: np.eye(4)[GROUP] @ (positive("tau") * real("u", 4)),
    "random walk": lambda: real("start") + positive("tau") * m.cumsum(real("u", 12)),
    "correlated": correlated,
    "gaussian process": gaussian_process,
    "joined gaps": lambda: real("b") * m.concatenate([X[:8], real("u", 4)]),
    "masked gaps": lambda: real("b") * m.where(HALF, real("u", 12), X),
}
FIXED = {
    "levels": lambda: real("u", 4)[GROUP],
    "a reference level": lambda: m.concatenate([np.zeros(1), real("u", 3)])[GROUP],
    "a curve": lambda: real("u", 4)[GROUP] * m.exp(-positive("rate") * X),
    "a product of scalars": lambda: real("a") * real("b") * X + real("c"),
    "a broken line": lambda: m.where(HALF, real("a"), X),
}


@pytest.mark.parametrize("name", RANDOM)
def test_effects_are_found_however_they_are_written(name):
    assert random_effects(regression(RANDOM[name]), None) == ("u",)


def test_effects_may_be_declared_one_by_one():
    def mean():
        tau = positive("tau")
        return m.stack([tau * real(name) for name in "abcd"])[GROUP]

    assert random_effects(regression(mean), None) == tuple("abcd")


@pytest.mark.parametrize("name", FIXED)
def test_parameters_are_not_taken_for_effects(name):
    assert random_effects(regression(FIXED[name]), None) == ()


@pytest.mark.parametrize("name", ["centred", "scaled first"])
def test_effects_stay_random_when_their_hyperparameters_are_fixed(name):
    model = ub.fix(ub.fix(regression(RANDOM[name]), tau=2), mu=0)
    assert random_effects(model, None) == ("u",)
    assert random_effects(model, []) == ()
