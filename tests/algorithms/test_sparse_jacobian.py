import numpy as np
import pytest

from unibayes import graph
from unibayes import math as m
from unibayes.algorithms.likelihood.sparse_jacobian import sparse_jacobians, with_sparse_products

ROWS = np.array([0, 3, 3, 1, 2, 0])
MATRIX = np.array([[1.0, 2, -1], [0.5, 3, 2], [2, -2, 1]])


def recursion(x):
    _, (path,) = graph.scan(
        lambda last, row: ([y := m.tanh(last[0]) + row[0]], [y]), [x[0]], [x], 4
    )
    return path


# A function of a 4 x 3 array, and the most entries that its Jacobian may take.
CASES = {
    "elementwise": (lambda x: m.exp(x) * m.sin(x) / (2 + x**2), 12),
    "gather": (lambda x: x[ROWS, 0] + m.exp(x[ROWS, 1]) * x[ROWS[::-1], 1], 18),
    "joined": (lambda x: m.concatenate([x.T[1:], np.ones((1, 4)), x.T[:1] ** 2]), 12),
    "sum": (lambda x: m.sum(x**2, 1)[:, None] * x, 36),
    "product": (lambda x: m.exp(x @ MATRIX), 36),
    "cumsum": (lambda x: m.cumsum(x**2, 0), 48),
    "cholesky": (lambda x: m.cholesky(x.T @ x + np.eye(3)), 108),
    "gradient": (lambda x: graph.gradient(m.exp(x[ROWS, 0] + x[ROWS, 1]).sum(), [x])[0], 16),
    "recursion": (recursion, 144),
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_differences_and_keeps_few_entries(name):
    function, most = CASES[name]
    x, at = graph.variable("x", (4, 3)), np.random.default_rng(0).normal(size=(4, 3))
    y = function(x)
    ((rows, columns, values),) = sparse_jacobians([y], x)
    found = np.zeros((y.size, x.size))
    (found[rows, columns],) = graph.evaluate([values], {x: at})
    ends = [
        [graph.evaluate([y], {x: at + side * step.reshape(4, 3)})[0].ravel() for step in np.eye(12)]
        for side in (1e-6, -1e-6)
    ]
    np.testing.assert_allclose(found.T, np.subtract(*ends) / 2e-6, rtol=1e-6, atol=1e-7)
    assert len(rows) <= most


def test_a_design_of_indicators_is_as_sparse_as_an_index():
    x = graph.variable("x", (4,))
    ((rows, columns, _),) = sparse_jacobians([with_sparse_products(np.eye(4)[ROWS] @ x, [x])], x)
    assert (rows.tolist(), columns.tolist()) == (list(range(6)), ROWS.tolist())
