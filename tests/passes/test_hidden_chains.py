"""The forward algorithm and backward sampling, against enumeration."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support.numerics import assert_moments, build, finite_difference, slope_on
from unibayes import dist
from unibayes import math as m
from unibayes.density import Settings, log_joint
from unibayes.passes.marginalize import eliminate
from unibayes.passes.series.hidden_chain import HiddenChain

NAN = np.nan
Y = np.array([NAN, -0.8, 1.4, NAN, 0.3, 1.1])
DENSE = np.array([[0.6, 0.3, 0.1], [0.1, 0.5, 0.4], [0.2, 0.2, 0.6]])
ONWARD = np.array([[0.6, 0.4, 0], [0, 0.5, 0.5], [0, 0, 1]])


def named(a):
    z = ub.latent("z", dist.MarkovChain(DENSE, init=[0.5, 0.5, 0]), shape=6)
    ub.observe("y", dist.Normal(a * z, 1), Y)


def with_zeros(a):
    transition = m.stack([m.stack([a, 1 - a, 0]), ONWARD[1], ONWARD[2]])
    z = ub.latent("z", dist.MarkovChain(transition, init=[1, 0, 0]), shape=6)
    ub.observe("y", dist.Normal(a * z, 1), Y)


def by_hand_in_groups(a):
    def step(last, _):
        return dist.Bernoulli(m.where(last, a, np.array([0.2, 0.4]))), lambda z: z

    z = ub.latent("z", dist.Markov(step, np.array([0, 1])), shape=(4, 2))
    ub.observe("y", dist.Normal(z, a), np.column_stack([Y[:4], Y[2:]]))


def second_order_with_predictors(a):
    def step(lags, x):
        law = dist.Bernoulli(logits=a * lags[0] - 2 * lags[1] + x)
        return law, lambda z: m.concatenate([z[None], lags[:-1]])

    z = ub.latent("z", dist.Markov(step, np.zeros(2), np.linspace(-1, 1, 6)))
    ub.observe("y", dist.Normal(z[[0, 0, 3, 2, 5, 5]], a), Y)


def switching_autoregression(a):
    z = ub.latent("z", dist.MarkovChain(DENSE), shape=5)
    ub.observe("y", dist.AR([0.5, 0.2], 1 + z, loc=a * z), [0.3, -0.8, 1.4, 2.2, NAN])
    errors = dist.Markov(lambda e, z: (dist.Normal(z + a * e, 1), lambda y: y - z), 0.0, z)
    ub.observe("x", errors, [1, 0, 2, 1, 0])


def chains_that_share_an_outcome(a):
    z = ub.latent("z", dist.MarkovChain([[a, 1 - a], [0.3, 0.7]]), shape=(4, 2))
    ub.observe("y", dist.Normal(z @ np.array([1, -2]), 1), Y[:4])


def with_parameter(declare):
    return build(lambda: declare(ub.latent("a", dist.Uniform(0, 1))))


def enumerated(model, a):
    z = model.latent("z")
    paths = itertools.product(range(int(np.max(z.prior.support.upper)) + 1), repeat=z.value.size)
    paths = np.reshape(list(paths), (-1, *z.shape))
    at = Settings(model, {"a": np.full(len(paths), a), "z": paths}, len(paths))
    return paths.reshape(len(paths), -1), at.evaluate(log_joint(model))


def pairs(paths):
    return np.hstack([paths, paths[:, 1:] * paths[:, :-1], paths[:, 2:] * paths[:, :-2]])


@pytest.mark.parametrize(
    "declare",
    [
        named,
        with_zeros,
        by_hand_in_groups,
        second_order_with_predictors,
        switching_autoregression,
        chains_that_share_an_outcome,
    ],
)
def test_the_sum_and_the_draws(declare):
    model, count = with_parameter(declare), 4000
    marginal, (paths, joints) = eliminate(model, "z"), enumerated(model, 0.7)
    assert isinstance(marginal.steps[0], HiddenChain)
    found = Settings(marginal.model, {"a": np.array([0.7])}, 1).evaluate(log_joint(marginal.model))
    assert found[0] == pytest.approx(special.logsumexp(joints))
    draws = marginal.restore({"a": np.full(count, 0.7)}, count, np.random.default_rng(1))
    assert np.isfinite(Settings(model, draws, count).evaluate(log_joint(model))).all()
    best = marginal.steps[0].mode(Settings(model, {"a": np.array([0.7])}, 1))["z"].ravel()
    assert joints[(paths == best).all(1)] == pytest.approx(joints.max())
    expected = special.softmax(joints) @ pairs(paths)
    assert_moments(pairs(draws["z"].reshape(count, -1))[None], expected)


@pytest.mark.parametrize("declare", [named, with_zeros])
def test_every_back_end_runs_the_forward_algorithm(declare, quick_backend):
    def exact(a):
        return special.logsumexp(enumerated(model, a)[1])

    model = build(lambda: declare(ub.latent("a", dist.Normal(0, 1))))
    marginal = pickle.loads(pickle.dumps(ub.marginalize(model, "z")))
    assert ub.log_density(marginal, {"a": 0.7}, backend=quick_backend) == pytest.approx(exact(0.7))
    slope = slope_on(quick_backend, marginal, {"a": 0.7})
    np.testing.assert_allclose(slope, finite_difference(exact, 0.7), rtol=1e-6)


def test_a_state_that_was_all_but_ruled_out_can_come_back():
    def model():
        z = ub.latent("z", dist.MarkovChain([[0.5, 0.5], [0, 1]], init=[1, 0]), shape=4)
        ub.observe("y", dist.Normal(z, 0.01), [0, 1, 0, 0])

    exact = 3 * np.log(0.5) + stats.norm.logpdf([0, 1, 0, 0], 0, 0.01).sum()
    assert ub.log_density(ub.marginalize(build(model), "z"), {}) == pytest.approx(exact)


def test_a_long_memory_is_refused():
    def model():
        z = ub.latent("z", dist.MarkovChain(DENSE), shape=40)
        ub.observe("y", dist.Normal(m.cumsum(z), 1), np.ones(40))

    with pytest.raises(ub.UnsupportedError, match=r"'y' ~ Normal.* more than 12 before it"):
        ub.marginalize(build(model), "z")
