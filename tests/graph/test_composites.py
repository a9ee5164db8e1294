import numpy as np
import pytest
from scipy import special

import unibayes as ub
from support.numerics import finite_difference
from unibayes import graph
from unibayes import math as m

X = np.array([[2.0, -1.5, 0.0, 0.5, 3.0], [1.0, 4.0, -2.0, 0.25, 1.5], [0.0, 1.0, 0.0, 2.0, 3.0]])


@pytest.mark.parametrize(
    ("name", "args"),
    [
        *[("prod", args) for args in [(), (0,), (-1,), ((0, 1),)]],
        *[("cumprod", args) for args in [(), (0,), (1,)]],
        *[("diff", args) for args in [(), (2,), (1, 0), (0,), (7,)]],
        *[("repeat", args) for args in [(2,), (3, 1), ([1, 0, 2], 0)]],
        *[("tile", args) for args in [(2,), ((2, 1),), ((2, 1, 3),)]],
    ],
)
def test_values_and_derivatives_are_numpys(name, args):
    x, function = graph.variable("x", X.shape), getattr(np, name)
    expected = function(X, *args)
    weights = np.random.default_rng(1).normal(size=np.shape(expected))
    result = function(x, *args)
    value, slope = graph.evaluate([result, *graph.gradient(result * weights, [x])], {x: X})
    numeric = finite_difference(
        lambda v: np.sum(function(v.reshape(3, 5), *args) * weights), X.ravel()
    )

    np.testing.assert_allclose(value, expected, strict=True)
    np.testing.assert_allclose(getattr(m, name)(X, *args), expected)
    np.testing.assert_allclose(slope.ravel(), numeric, atol=1e-6)


def test_an_empty_product_is_one():
    np.testing.assert_array_equal(m.prod(np.zeros((0, 2)), 0), [1, 1])


@pytest.mark.parametrize(
    "call", [lambda: m.repeat(X, [1, 2], 0), lambda: m.repeat(X, 1.5), lambda: m.tile(X, -1)]
)
def test_bad_counts_are_refused(call):
    with pytest.raises(ub.ModelError, match="count"):
        call()


def test_the_bessel_function_and_its_derivative():
    order, at = np.array([[0], [1], [2.5], [30]]), np.array([1e-3, 1, 20, 99.9, 100.1, 1e3, 1e6])
    x = graph.variable("x", (4, 7))
    result = m.log_bessel_i(order, x)
    value, slope = graph.evaluate([result, *graph.gradient(result, [x])], {x: at + 0 * order})

    np.testing.assert_allclose(value - at, np.log(special.ive(order, at)), atol=1e-9)
    ratio = special.ive(order + 1, at) / special.ive(order, at)
    np.testing.assert_allclose(slope, ratio + order / at, rtol=1e-9)
    assert m.log_bessel_i(0, 0) == 0
