"""A scan that is written out in scalars, against the same scan in NumPy."""

import numpy as np
import pytest

import unibayes as ub
from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import log_joint
from unibayes_native.compiler.passes.scalar_loops import in_scalars
from unibayes_native.compiler.program import Program


@pytest.mark.parametrize("reverse", [False, True])
def test_values_and_gradients(reverse):
    rng = np.random.default_rng(1)
    w, x = graph.variable("w", (3, 2)), graph.variable("x", (20, 2, 2))
    data = np.column_stack([np.full(20, 0.5), rng.uniform(-1, 4, 20)])

    def step(carries, rows):
        (state, total), (matrix, known) = carries, rows
        moved = m.tanh(w @ matrix + state[::-1].cumsum(0) * known[0])
        picked = graph.take(moved, known[1])
        edges = m.concatenate([moved.max(0), m.diag(picked).sum(1)])
        return [moved, total + picked.sum()], [edges, moved.T]

    finals, stacks = graph.scan(step, [w, w[0, 0]], [x, graph.constant(data)], 20, reverse)
    outputs = [*finals, *stacks, *graph.gradient(finals[1] + m.sin(stacks[0]).sum(), [w, x])]
    loops = loops_of(in_scalars(outputs))
    assert len(loops) == 2
    assert not any(carry.shape for carry in loops[0].carries)

    assert_compiles(outputs, {node: rng.normal(size=node.shape) for node in (w, x)})


def assert_compiles(outputs, point):
    found = Program(list(point), outputs)(np.concatenate(list(point.values()), None))
    expected = np.concatenate(graph.evaluate(outputs, point), None)
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-11)


def loops_of(outputs):
    return [node.detail for node in graph.topological(outputs) if node.op == "scan"]


def random_recurrence(rng, w, length):
    """Lags, sums, linear and curved carries, on rows that are data, steady, or neither."""
    is_late = np.arange(length) > rng.integers(length)
    few = graph.scatter(w[:2], graph.constant(rng.integers(length, size=2)), length)
    xs = [m.where(is_late, w[0], w[1]), few, graph.constant(rng.normal(size=length)) * w[2]]
    xs = xs[: rng.integers(1, 4)]

    def step(carries, rows):
        def pick(options):
            return options[rng.integers(len(options))]

        steps = [
            lambda own: m.exp(pick(rows)),
            lambda own: pick(carries),
            lambda own: own - m.sin(pick(carries + rows)),
            lambda own: pick(rows) + own,
            lambda own: (own - pick(carries) * 0.3 + pick(rows)) * m.tanh(w[1]) * 0.7,
            lambda own: 1 / (1 + (pick(carries) + pick(rows)) ** 2),
        ]
        updates = [pick(steps)(own) for own in carries]
        return updates, [pick(updates) * pick(rows), pick(carries), w[0]]

    init = [w[0], graph.constant(0.0), w[0]][: rng.integers(1, 4)]
    finals, stacks = graph.scan(step, init, xs, length, bool(rng.integers(2)))
    return [*finals, *stacks[: rng.integers(4)]]


@pytest.mark.parametrize("seed", range(12))
def test_random_recurrences(seed):
    rng, w = np.random.default_rng(seed), graph.variable("w", (3,))
    values, point = random_recurrence(rng, w, 90 + seed % 2 * 60), {w: rng.normal(size=3)}

    def with_gradient(values):
        return [*values, *graph.gradient(sum(m.sin(x / 9).sum() for x in values), [w])]

    found = Program([w], with_gradient(in_scalars(values)))(point[w])
    expected = np.concatenate(graph.evaluate(with_gradient(values), point), None)
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-11)


def test_only_the_recursion_stays_in_the_loop():
    w, y = graph.variable("w", (3,)), graph.constant(np.random.default_rng(1).normal(size=50))

    def step(carries, rows):
        (variance, last, total), (now,) = carries, rows
        term = m.log(variance) + (now - w[2] * last) ** 2 / variance
        return [m.exp(w[0] * now) + w[1] * variance, now, total + term - now], []

    (total,) = in_scalars(graph.scan(step, [graph.constant(1.0)] * 3, [y], 50)[0][2:])
    outputs = [total, *graph.gradient(total, [w])]
    forward, reverse = loops_of(in_scalars(outputs))
    assert [x.op for x in graph.topological(forward.updates) if x.args] == ["multiply", "add"]
    assert len(reverse.carries) == 1
    assert_compiles(outputs, {w: np.array([0.3, 0.6, 0.2])})


def test_a_nan_that_nothing_uses_stays_out_of_the_gradient():
    w, y = graph.variable("w"), np.where(np.arange(40) < 30, 1.0, -9.0)

    def step(carries, rows):
        return [m.sqrt(w * carries[0] + rows[0])], carries

    _, (path,) = graph.scan(step, [w], [graph.constant(y)], 40)
    outputs = graph.gradient(m.where(y > 0, path, 0.0).sum(), [w])
    assert np.isfinite(graph.evaluate(outputs, {w: 0.5})[0])
    assert_compiles(outputs, {w: np.array(0.5)})


@pytest.mark.long
def test_a_seasonal_filter_keeps_half_of_its_covariance():
    y = np.where(np.arange(100) % 30 == 20, np.nan, np.random.default_rng(1).normal(size=100))

    @ub.model
    def seasons():
        scale = ub.latent("scale", dist.Flat())
        pattern = ub.latent("x", dist.Seasonal(8, scale, init=dist.Normal(0, 9)), shape=100)
        ub.observe("y", dist.Normal(pattern, 1), y)

    model = ub.marginalize(seasons(), "x")
    scale, total = model.latents[0].value, log_joint(model)
    (scalar,) = in_scalars([total])
    assert max(len(loop.carries) for loop in loops_of([scalar])) == 7 * 8 / 2
    found = Program([scale], [scalar, *graph.gradient(scalar, [scale])])(np.array([0.4]))
    expected = graph.evaluate([total, *graph.gradient(total, [scale])], {scale: 0.4})
    np.testing.assert_allclose(found, expected)
