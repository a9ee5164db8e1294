import numpy as np
import pytest

import unibayes as ub
from unibayes import dist
from unibayes import math as m
from unibayes.passes.random_effects import random_effects

GROUP = np.repeat(np.arange(4), 3)
X = np.linspace(-1, 1, 12)
HALF = X > 0
ITEM = np.arange(12) % 3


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
    "relative": lambda: real("mu") * (1 + positive("tau") * real("u", 4))[GROUP],
    "items": lambda: positive("a", 3)[ITEM] * (real("u", 4)[GROUP] - real("b", 3)[ITEM]),
    "of mean one": lambda: m.exp((tau := positive("tau")) * real("u", 4)[GROUP] - tau**2 / 2),
    "around data": lambda: real("a") + ub.latent("u", dist.Normal(X, 0.3)),
    "added to data": lambda: real("a") + real("b") * (X + 0.3 * real("u", 12)),
    "joined gaps": lambda: real("b") * m.concatenate([X[:8], real("u", 4)]),
    "masked gaps": lambda: real("b") * m.where(HALF, real("u", 12), X),
}
FIXED = {
    "levels": lambda: real("u", 4)[GROUP],
    "a reference level": lambda: m.concatenate([np.zeros(1), real("u", 3)])[GROUP],
    "a curve": lambda: real("u", 4)[GROUP] * m.exp(-positive("rate") * X),
    "a product of scalars": lambda: real("a") * real("b") * X + real("c"),
    "a gain": lambda: (gain := real("gain")) * real("u", 4)[GROUP] + gain * X,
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


def two_of_a_vector():
    sd = positive("sd", 2)
    return sd[0], sd[1]


def shares_of_a_total():
    total, share = positive("total"), ub.latent("share", dist.Beta(1, 1))
    return total * m.sqrt(share), total * m.sqrt(1 - share)


def units_of_the_noise():
    variance = positive("variance")
    return m.sqrt(10 * variance), m.sqrt(variance)


@pytest.mark.parametrize("is_centred", [True, False])
@pytest.mark.parametrize("scales", [two_of_a_vector, shares_of_a_total, units_of_the_noise])
def test_a_spread_may_share_unknowns_with_the_noise(scales, is_centred):
    @ub.model
    def one_way():
        tau, noise = scales()
        u = ub.latent("u", dist.Normal(0, tau), shape=4) if is_centred else tau * real("u", 4)
        ub.observe("y", dist.Normal(real("mu") + u[GROUP], noise), np.sin(5 * X))

    assert random_effects(one_way(), None) == ("u",) * (scales is not units_of_the_noise)


@pytest.mark.parametrize("is_by_hand", [True, False])
def test_noise_that_is_no_parameter_of_its_own_still_sets_only_units(is_by_hand):
    @ub.model
    def line():
        b = ub.latent("b", dist.Normal(0, noise := positive("noise")), shape=2)
        mean = m.exp(b[0] + b[1] * X)
        if is_by_hand:
            ub.factor("y", dist.Normal(mean, noise).log_prob(X + 2), likelihood=True)
        else:
            ub.observe("y", dist.Gamma((mean / noise) ** 2, rate=mean / noise**2), X + 2)

    assert random_effects(line(), None) == ()


@pytest.mark.parametrize(
    "coefficients",
    [
        lambda local, tau: ub.latent("u", dist.Normal(0, local * tau)),
        lambda local, tau: local * tau * real("u", 4),
        lambda local, tau: real("u", 4) * local * tau,
    ],
)
def test_the_local_scales_of_a_horseshoe_are_effects(coefficients):
    def mean():
        return coefficients(positive("local", 4), positive("tau"))[GROUP]

    assert random_effects(regression(mean), None) == ("local", "u")


def test_the_noise_of_each_group_is_no_local_scale():
    @ub.model
    def uneven():
        noise = positive("noise", 4)
        u = ub.latent("u", dist.Normal(0, positive("ratio") * noise))
        ub.observe("y", dist.Normal(u[GROUP], noise[GROUP]), np.sin(5 * X))

    assert random_effects(uneven(), None) == ("u",)
