import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import special

import unibayes as ub
from support.graphs import RandomGraph
from support.numerics import finite_difference
from unibayes import graph
from unibayes import math as m
from unibayes.graph.evaluate import evaluator

BLOCK = np.random.default_rng(0).normal(size=(3, 4, 5))
X = graph.variable("x", BLOCK.shape)


def at_block(expr):
    return graph.evaluate([expr], {X: BLOCK})[0]


@given(arrays.basic_indices(BLOCK.shape, allow_newaxis=True))
def test_basic_indexing_follows_numpy(key):
    np.testing.assert_array_equal(at_block(X[key]), BLOCK[key], strict=True)


PARTS = [0, -1, slice(None), slice(1, None), None, Ellipsis, np.array([2, 0]), np.array([[1], [2]])]


@given(st.lists(st.integers(0, len(PARTS) - 1), min_size=1, max_size=4))
def test_advanced_indexing_follows_numpy(choices):
    key = tuple(PARTS[i] for i in choices)
    try:
        expected = BLOCK[key]
    except IndexError:
        assume(False)
    np.testing.assert_array_equal(at_block(X[key]), expected, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[BLOCK[..., 0] > 0],
        lambda x: x.T.reshape(-1, 2).sum(0) + x.mean() - x.min(),
        lambda x: x @ BLOCK[0, 0] + (BLOCK[0, :, 0] @ x).std(),
        lambda x: BLOCK[0].T @ x,
        lambda x: np.exp(x) + np.abs(x) ** 1.5 + special.expit(x) + np.log10(x * x) + np.sinh(x),
        lambda x: np.where((x > 0) | (x < -1), x // 0.3, x % 0.7) + np.sign(x),
        lambda x: np.sum(np.stack([x, 2 * x], axis=1), axis=(0, 2)) + np.clip(x, 0, None).max(),
        lambda x: np.concatenate([x, BLOCK], axis=-1).cumsum(1),
        lambda x: np.outer(x[0, 0], np.dot(x[0], BLOCK[0, 0])),
    ],
)
def test_expressions_follow_numpy(function):
    np.testing.assert_allclose(at_block(function(X)), function(BLOCK), strict=True)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: m.logsumexp(x, 1), lambda x: special.logsumexp(x, 1)),
        (lambda x: m.logsumexp(x[:2] * 900, 0), lambda x: special.logsumexp(x[:2] * 900, 0)),
        (lambda x: m.logsumexp(x - np.inf, 2), lambda x: np.full((3, 4), -np.inf)),
        (m.softmax, lambda x: special.softmax(x, -1)),
        (lambda x: m.logit(m.ndtr(x)), lambda x: special.logit(special.ndtr(x))),
        (lambda x: m.diag(x[0, 0]), lambda x: np.diag(x[0, 0])),
        (lambda x: m.diag(x[0, :, :4]), lambda x: np.diag(x[0, :, :4])),
        (lambda x: m.cholesky(x @ x.mT), lambda x: np.linalg.cholesky(x @ x.mT)),
        (lambda x: m.solve(x[..., :4], x), lambda x: np.linalg.solve(x[..., :4], x)),
        (
            lambda x: m.solve_triangular(x[..., :4], x),
            lambda x: np.linalg.solve(np.tril(x[..., :4]), x),
        ),
        (
            lambda x: m.scan(lambda c, row: (c + row, c + row), BLOCK[0] * 0, x)[1],
            lambda x: x.cumsum(0),
        ),
    ],
)
def test_math_takes_numbers_and_expressions(ours, theirs):
    assert isinstance(ours(BLOCK), np.ndarray)
    np.testing.assert_allclose(ours(BLOCK), theirs(BLOCK), atol=1e-12)
    np.testing.assert_allclose(at_block(ours(X)), theirs(BLOCK), atol=1e-12)


def test_a_pandas_column_works_on_either_side():
    column = pd.Series(BLOCK[0, 0], index=[9, 3, 5, 1, 7])
    for expr in (column * X, X * column, np.multiply(column, X)):
        np.testing.assert_array_equal(at_block(expr), BLOCK * BLOCK[0, 0])


def test_an_expression_has_no_truth_value():
    with pytest.raises(ub.ModelError, match="where"):
        bool(X > 0)


def test_a_failed_cholesky_is_nan():
    assert np.isnan(m.cholesky([[1, 2], [2, 1]])).all()


def test_scan_refuses_a_carry_that_changes_shape():
    with pytest.raises(ub.ModelError, match="like `init`"):
        m.scan(lambda carry, row: (carry + row, None), 0.0, X)


@pytest.mark.parametrize("op", sorted(set(graph.ELEMENTWISE) - {"detach", "zeta", "where"}))
def test_each_elementwise_rule_to_second_order(op):
    point = np.array([1.7, 0.6, 0.35][-len(graph.ELEMENTWISE[op].partials) :])
    x = graph.variable("x", point.shape)
    value = graph.apply(op, *x)
    (slope,) = graph.gradient(value, [x])
    (curve,) = graph.gradient(slope.sum(), [x])
    for function, derivative in ((value, slope), (slope.sum(), curve)):
        numeric = finite_difference(
            lambda v, f=function: graph.evaluate([f], {x: v})[0], point, 1e-3
        )
        np.testing.assert_allclose(
            graph.evaluate([derivative], {x: point})[0], numeric, rtol=1e-5, atol=1e-7
        )


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_differentiate_to_second_order(seed):
    g = RandomGraph(seed, length=8)
    direction = [g.rng.normal(size=x.shape) for x in g.inputs]
    function = g.total
    for _ in range(2):
        along = sum(
            (s * d).sum()
            for s, d in zip(graph.gradient(function, g.inputs), direction, strict=True)
        )

        def moved(t, f=function):
            return graph.evaluate(
                [f], {x: g.point[x] + t * d for x, d in zip(g.inputs, direction, strict=True)}
            )[0]

        assert graph.evaluate([along], g.point)[0] == pytest.approx(
            finite_difference(moved, 0.0, 1e-7), rel=1e-5, abs=1e-5
        )
        function = along


@pytest.mark.parametrize("seed", range(20))
def test_many_points_evaluate_as_each_does_alone(seed):
    g = RandomGraph(seed)
    points = {x: np.stack([value, value / 2, -value]) for x, value in g.point.items()}
    outputs = [*g.outputs, *graph.gradient(g.total, g.inputs)]
    alone = graph.evaluate(outputs, {x: value[2] for x, value in points.items()})
    for together, one in zip(graph.evaluate_many(outputs, points, 3), alone, strict=True):
        np.testing.assert_allclose(together[2], one, rtol=1e-9, atol=1e-11)


def test_many_points_in_chunks_equal_each_alone():
    scale, shift = graph.variable("scale"), graph.variable("shift", (5,))
    wide, data = m.exp(graph.broadcast(scale, X.shape)), m.exp(graph.constant(BLOCK))
    outputs = [
        wide,
        wide.sum(1),
        (wide + shift)[1:, 2],
        data,
        m.where(X > 0, data * shift, wide),
        X,
    ]
    rng = np.random.default_rng(1)
    points = {x: rng.normal(size=(2000, *x.shape)) for x in (X, scale, shift)}
    values = graph.evaluate_many(outputs, points, 2000)
    for i in (0, 777, 1999):
        alone = graph.evaluate(outputs, {x: value[i] for x, value in points.items()})
        for value, expected in zip(values, alone, strict=True):
            np.testing.assert_allclose(value[i], expected, rtol=1e-14, strict=True)


@pytest.mark.parametrize("odd", [0.5, np.inf])
def test_a_kept_evaluator_compiles_wide_arithmetic_to_the_same_values(odd, monkeypatch):
    module, compiled = sys.modules[evaluator.__module__], []
    (compiler,) = module._compilers
    monkeypatch.setattr(module, "_compilers", [lambda *x: compiled.append(x) or compiler(*x)])
    scale = graph.variable("scale")
    outputs = [m.log1p(m.exp(X) * scale).sum(), X / m.sqrt(1 + scale * BLOCK**2) + 0 * scale, scale]
    points = {X: np.random.default_rng(1).normal(size=(3000, *X.shape)), scale: np.ones(3000)}
    points[scale][2000] = odd
    expected = graph.evaluate_many(outputs, points, 3000)
    assert not compiled
    values = evaluator(outputs, list(points), 3000, is_kept=True)(points, 3000)
    assert compiled
    for pair in zip(values, expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-13, strict=True)
