"""Rewrites that only large data set off give the plain evaluator's values."""

import numpy as np
import pytest

import unibayes as ub
from unibayes import dist, graph
from unibayes_native.compiler import program
from unibayes_native.compiler.passes import group_rows, shards
from unibayes_native.compiler.sharded import Sharded
from unibayes_native.target import Target

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(7013, 40)), RNG.integers(9, size=7013)
Y = RNG.integers(2, size=7013)


def predictor(*shape):
    return X @ ub.latent("b", dist.Normal(0, 1), shape=(40, *shape))


def logistic():
    ub.observe("y", dist.Bernoulli(logits=ub.latent("a", dist.Normal(0, 1)) + predictor()), Y)


def grouped():
    level = ub.latent("level", dist.Normal(0, 1), shape=9)[GROUP]
    ub.observe("y", dist.StudentT(4, level + predictor(), ub.latent("s", dist.HalfNormal(1))), Y)


def softmax():
    ub.observe("y", dist.Categorical(logits=predictor(6)), GROUP % 6)


def centred_on_its_own_mean():
    eta = predictor()
    ub.observe("y", dist.Poisson(log_rate=eta - eta.mean()), Y)


def assert_matches_the_evaluator(model):
    target = Target(model)
    space, x = target.space, RNG.normal(size=target.size) / 10
    total = space.log_prior + space.log_likelihood
    value, *gradient = space.evaluate([total, *graph.gradient(total, space.inputs)], x)
    found = target.value_and_grad(x)
    assert found[0] == pytest.approx(value, rel=1e-10)
    np.testing.assert_allclose(found[1], np.concatenate(gradient, None), rtol=1e-7, atol=1e-7)
    return target


@pytest.mark.parametrize(
    ("function", "is_blocked"),
    [(logistic, True), (grouped, True), (softmax, True), (centred_on_its_own_mean, False)],
)
def test_blocks_of_rows(function, is_blocked, monkeypatch):
    emitted, emit = [], program.emit_module
    monkeypatch.setattr(program, "emit_module", lambda x, y: emitted.extend(y) or emit(x, y))
    assert_matches_the_evaluator(ub.model(function)())
    assert any(node.op == "scan" for node in graph.topological(emitted)) == is_blocked


def test_a_wide_normal_regression_costs_its_columns_and_not_its_rows():
    @ub.model
    def wide(x):
        b = ub.latent("b", dist.Normal(0, 1), shape=450)
        ub.observe("y", dist.Normal(x @ b, ub.latent("s", dist.HalfNormal(1))), x[:, 0] + 1)

    few, many = (assert_matches_the_evaluator(wide(RNG.normal(size=(n, 450)))) for n in (950, 2000))
    assert many.gradient_program.work == few.gradient_program.work


@pytest.mark.parametrize(
    ("function", "is_cut"),
    [(logistic, True), (grouped, True), (softmax, True), (centred_on_its_own_mean, False)],
)
def test_shards_of_rows(function, is_cut, monkeypatch):
    monkeypatch.setattr(shards, "_LEAST_WORK", 1.5e4)
    target = assert_matches_the_evaluator(ub.model(function)())
    assert isinstance(target.gradient_program, Sharded) == is_cut


@pytest.mark.filterwarnings("ignore::unibayes.DiagnosisWarning")
def test_one_chain_gives_the_same_draws_on_any_number_of_cores(monkeypatch):
    monkeypatch.setattr(shards, "_LEAST_WORK", 1.5e4)
    model, request = ub.model(logistic)(), ub.NUTS(draws=10, tune=10, chains=1, max_depth=3)
    one, three = (ub.infer(model, request, seed=1, cores=n).posterior["b"] for n in (1, 3))
    assert len(np.unique(one[0, :, 0])) > 1
    np.testing.assert_array_equal(one, three)


def nested_and_crossed():
    room, item = RNG.integers(120, size=7013), RNG.integers(3000, size=7013)
    u = ub.latent("u", dist.Normal(0, 1), shape=(120, 2))
    school = ub.latent("school", dist.Normal(0, 1), shape=12)[room // 10]
    eta = u[room, 0] + u[room, 1] * X[:, 0] + school
    ub.observe(
        "y", dist.Bernoulli(logits=eta + ub.latent("v", dist.Normal(0, 1), shape=3000)[item]), Y
    )


def ordinal():
    cuts = ub.latent("cuts", dist.Normal(0, 1), shape=3, ordered=True)
    level = ub.latent("level", dist.Normal(0, 1), shape=9)[GROUP]
    eta = level + X[:, :3] @ ub.latent("b", dist.Normal(0, 1), shape=3)
    ub.observe("y", dist.OrderedLogistic(eta, cuts), RNG.integers(4, size=7013))


@pytest.mark.parametrize("function", [nested_and_crossed, ordinal])
def test_rows_stacked_by_group(function, monkeypatch):
    model = ub.model(function)()
    stacked = assert_matches_the_evaluator(model).gradient_program.work
    monkeypatch.setattr(group_rows, "_FEWEST_SAVED", 1e9)
    assert stacked < 0.9 * Target(model).gradient_program.work


def test_a_shard_is_stacked_by_group_too(monkeypatch):
    monkeypatch.setattr(shards, "_LEAST_WORK", 7e3)
    model = ub.model(ordinal)()
    stacked = assert_matches_the_evaluator(model).gradient_program
    monkeypatch.setattr(group_rows, "_FEWEST_SAVED", 1e9)
    assert isinstance(stacked, Sharded)
    assert stacked.work < 0.9 * Target(model).gradient_program.work


def test_normal_varying_slopes_cost_their_groups_and_not_their_rows():
    @ub.model
    def slopes(group, x):
        u = ub.latent("u", dist.Normal(0, 1), shape=(150, 2))[group]
        mean = x[:, :3] @ ub.latent("b", dist.Normal(0, 1), shape=3) + u[:, 0] + u[:, 1] * x[:, 0]
        ub.observe("y", dist.Normal(mean, ub.latent("s", dist.HalfNormal(1))), 1e3 + x[:, 5])

    # Two groups have fewer rows than there are columns.
    group = np.append([0, 1, 1], RNG.integers(2, 150, size=7010))
    few, many = (assert_matches_the_evaluator(slopes(group[:n], X[:n])) for n in (3000, 7013))
    assert many.gradient_program.work == few.gradient_program.work
