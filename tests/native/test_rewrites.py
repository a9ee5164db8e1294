"""Rewrites of gathers, sums and products, and the loops' layouts, against the plain evaluator."""

import numpy as np
import pytest

from unibayes import graph
from unibayes import math as m
from unibayes_native.compiler import Program, program, summarize
from unibayes_native.compiler.passes.group_rows import in_group_columns

RNG = np.random.default_rng(0)
ROWS = 603
X, COUNTS = RNG.normal(size=(ROWS, 3)), RNG.poisson(3, ROWS)
ROOM, ITEM = RNG.integers(40, size=ROWS), RNG.integers(30, size=ROWS)


@pytest.fixture
def emitted(monkeypatch):
    """From a function and the shapes of its arguments to the nodes of its compiled gradient."""

    def check(function, *shapes):
        outputs, emit = [], program.emit_module
        monkeypatch.setattr(program, "emit_module", lambda x, y: outputs.extend(y) or emit(x, y))
        point = {graph.variable("x", shape): RNG.normal(size=shape) / 2 for shape in shapes}
        inputs, total = list(point), function(*point).sum()
        short = in_group_columns(*summarize(inputs, [total]))
        ours = Program(inputs, [short, *graph.gradient(short, inputs)])
        expected = graph.evaluate([total, *graph.gradient(total, inputs)], point)
        found = ours(np.concatenate(list(point.values()), None))
        np.testing.assert_allclose(found, np.concatenate(expected, None), rtol=1e-11, atol=1e-11)
        return graph.topological(outputs)

    return check


def count(nodes, op, size=ROWS):
    return sum(node.op == op and node.size == size for node in nodes)


@pytest.mark.parametrize(
    ("school", "gathers"),
    [(ROOM // 5, 1), (ROOM, 1), (np.append(ROOM[:-1] // 5, ROOM[-1] // 5 + 1), 2), (ITEM, 2)],
)
@pytest.mark.parametrize("order", [1, -1])
def test_only_nested_effects_share_a_gather(emitted, school, gathers, order):
    def predictor(a, b, c):
        first, second = [a[ROOM], b[school]][::order]
        return m.softplus(first - c * X[:, 0] + second)

    assert count(emitted(predictor, (45,), (41,), ()), "take") == gathers


def test_nested_effects_are_added_after_an_origin_is_taken_from_data(emitted):
    times = 1e15 + np.arange(ROWS)
    emitted(lambda t, a, b: m.sin(times - (t + 1e15) + a[ROOM] + b[ROOM // 5]), (), (40,), (8,))


def test_a_whole_row_of_a_matrix_is_no_gather_by_rows(emitted):
    emitted(lambda x: m.softplus(x[np.array([1])][0]) - m.exp(x[np.array(2)]), (3, ROWS))


@pytest.mark.parametrize("is_each_row_once", [True, False])
def test_censored_rows_are_computed_from_their_own_data(emitted, is_each_row_once):
    order = RNG.permutation(ROWS)
    back = np.argsort(order) if is_each_row_once else RNG.integers(ROWS, size=ROWS)

    def terms(b):
        scale = m.exp(X @ b)
        return m.concatenate([m.log(scale[order[:100]]), m.sin(scale[order[100:]])])[back]

    assert sum(node.op == "take" for node in emitted(terms, (3,))) == (not is_each_row_once)


def test_terms_that_repeat_are_summed_once_for_each_value(emitted):
    def terms(b, r):
        repeated = m.lgamma(COUNTS + m.exp(r))
        return repeated - (m.softplus(X @ b) - m.exp(r * COUNTS / 9)) + repeated

    nodes = emitted(terms, (3,), ())
    assert not count(nodes, "lgamma") + count(nodes, "digamma") + count(nodes, "exp")


@pytest.mark.parametrize("term", [m.softplus, lambda x: -m.softplus(x), lambda x: m.log1p(x**2)])
def test_a_log_that_only_some_rows_have_leaves_the_loop(emitted, term):
    assert not count(emitted(lambda b: m.where(COUNTS > 2, term(X @ b), 0), (3,)), "log1p")


@pytest.mark.parametrize("second", ["add", "subtract"])
@pytest.mark.parametrize("first", ["add", "subtract"])
def test_offsets_are_added_up_outside_the_loop(emitted, first, second):
    nodes = emitted(
        lambda x, a, b: m.sin(graph.apply(second, graph.apply(first, x, a), b)), (ROWS,), (), ()
    )
    assert count(nodes, "add") + count(nodes, "subtract") == 1


def test_a_difference_of_equals_does_not_swamp_other_slopes():
    """As in a hurdle model, where the chance of a count above 0 is tiny."""

    def terms(r, b):
        shared, huge = m.sin(r), m.exp(40 + X @ b)
        return m.sin(shared * COUNTS) + (m.sin(r + 0) - m.sin(r + 0)) * huge + m.sin(r) * X[:, 0]

    x, b = graph.variable("x"), graph.variable("b", (3,))
    (short,) = summarize([x, b], [terms(x, b).sum()])
    found = Program([x, b], graph.gradient(short, [x]))(np.full(4, 0.5))
    expected = np.cos(0.5) * np.sum(COUNTS * np.cos(np.sin(0.5) * COUNTS) + X[:, 0])
    assert found == pytest.approx(expected)


def test_an_offset_is_taken_from_data_before_another_is():
    a, b = graph.variable("a"), graph.variable("b")
    times = 1e15 + np.arange(20.0)
    found = Program([a, b], [times - a - b])(np.array([1e15, 0.01]))
    np.testing.assert_array_equal(found, np.arange(20) - 0.01)


@pytest.mark.parametrize(
    "shape", [(11, 11, 11), (9, 5, 17), (100, 20, 1), (20, 100, 1), (7, 70, 8)]
)
def test_small_products(emitted, shape):
    rows, inner, columns = shape
    data = RNG.normal(size=(rows, inner))
    emitted(lambda a, b: m.sin(a @ b) * (data @ b), (rows, inner), (inner, columns))


@pytest.mark.parametrize("axes", [0, 1, 2, (0, 1), (0, 2)])
@pytest.mark.parametrize("shape", [(5, 6, 19), (70, 9, 13)])
def test_reductions_along_any_axes(emitted, shape, axes):
    emitted(lambda x: m.sin(x).sum(axes) * m.cos(x).max(axes) + m.sin(x).sum(), shape)


@pytest.mark.parametrize(("largest", "levels"), [(127, 2**15), (128, 2**15 + 1), (0.5, 700)])
def test_long_data_in_few_bytes(emitted, largest, levels):
    y, codes = np.resize([-128, 0, 3, largest], 20_001), RNG.integers(levels, size=20_001)
    codes[0], group = levels - 1, RNG.integers(90, size=20_001)
    emitted(lambda a, b: m.sin(a[codes] + b[group] * y), (levels,), (90,))
