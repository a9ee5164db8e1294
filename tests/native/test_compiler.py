from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support.graphs import RandomGraph
from support.numerics import build, finite_difference
from unibayes import dist, graph
from unibayes import math as m
from unibayes_native.compiler import Program, simplify
from unibayes_native.target import Target


def flat(values):
    return np.concatenate([np.ravel(value) for value in values])


def assert_compiles(outputs, point, expected=None):
    ours = Program(list(point), outputs)(flat(point.values()))
    expected = flat(graph.evaluate(expected or outputs, point))
    np.testing.assert_allclose(ours, expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs_match_the_evaluator(seed):
    g = RandomGraph(seed)
    (total,) = simplify(g.inputs, [g.total])
    assert_compiles(
        [*g.outputs, total, *graph.gradient(total, g.inputs)],
        g.point,
        expected=[*g.outputs, g.total, *graph.gradient(g.total, g.inputs)],
    )


EDGES = [
    0.0,
    -0.0,
    5e-324,
    1e-310,
    1e-200,
    1e-17,
    1,
    -1,
    -2.5,
    709.7,
    710,
    -708,
    -745,
    -746,
    1e308,
    -1e308,
]


@pytest.mark.parametrize(
    "op", [name for name, op in graph.ELEMENTWISE.items() if len(op.partials) == 1]
)
@pytest.mark.parametrize("width", [1, 40])
def test_functions_are_accurate_up_to_the_edges(op, width):
    rng = np.random.default_rng(1)
    spread = rng.normal(size=2000) * 10.0 ** rng.integers(-3, 3, 2000)
    top = np.resize([*EDGES, 1, -1, 0, *spread], (2040 // width, width))
    bottom = np.resize([*[1] * len(EDGES), 0, 0, 0, *[1] * 2021], top.shape)  # Gives ±inf and NaN.
    a, b = graph.variable("a", (width,)), graph.variable("b", (width,))
    ours = Program([a, b], [graph.apply(op, a / b)])(np.hstack([top, bottom]))
    with np.errstate(all="ignore"):
        theirs = np.asarray(graph.ELEMENTWISE[op].compute(top / bottom), dtype=float)
    # The gamma functions cross zero, where only an absolute error means anything.
    atol = 2e-14 if "gamma" in op else 1e-307
    # In the normal's upper tail, rounding x² is magnified, in SciPy's result as in ours.
    rtol = 2e-15 * (2 + top.clip(0, 40) ** 2 / 4 if op == "log_ndtr" else 1)
    is_close = np.isclose(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)
    np.testing.assert_array_equal(ours[~is_close], theirs[~is_close])


@pytest.mark.parametrize("scale", [1e-300, 1e-20, 1, 1e200])
@pytest.mark.parametrize("op", [m.log, lambda x: m.log1p(x**2), m.softplus])
def test_a_sum_of_logs_survives_any_scale(op, scale):
    x = graph.variable("x", (1001,))
    values = np.random.default_rng(2).random(1001) * scale
    ours = Program([x], [op(x).sum()])(values)[0]
    with np.errstate(all="ignore"):
        assert ours == pytest.approx(op(values).sum(), rel=1e-12, abs=0)


@pytest.mark.parametrize(("bad", "expected"), [([0], -np.inf), ([-1], np.nan), ([-1] * 16, np.nan)])
def test_a_sum_of_logs_notices_a_bad_term(bad, expected):
    x = graph.variable("x", (100,))
    np.testing.assert_equal(
        Program([x], [m.log(x).sum()])(np.append(bad, np.ones(100 - len(bad))))[0], expected
    )


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 6, 6), (32, 32), (70, 70), (2, 40, 40)])
def test_matrices_of_every_size(shape):
    rng, n = np.random.default_rng(3), shape[-1]
    root, b = graph.variable("root", shape), graph.variable("b", (n, 5))
    matrix = root @ root.mT + n * np.eye(n)
    factor = m.cholesky(matrix)
    values = [
        factor,
        m.solve(matrix + root, b),
        m.solve_triangular(factor, b),
        m.solve_triangular(factor.mT, b[:, 0], False),
    ]
    values += [root @ b[:, 1], b[:, 2] @ root, root.mT @ b[:, 3], b[:, 4] @ root.mT]
    total = sum(m.sin(value).sum() for value in values)
    point = {root: rng.normal(size=shape), b: rng.normal(size=b.shape)}
    assert_compiles([*values, *graph.gradient(total, [root, b])], point)


@pytest.mark.parametrize("n", [3, 40])
def test_a_failed_factorisation_gives_no_density(n):
    def model():
        rho = ub.latent("rho", dist.Normal(0, 1))
        ub.observe("y", dist.MvNormal(0, rho + (1 - rho) * np.eye(n)), np.zeros(n))

    assert np.isfinite(ub.log_density(build(model), {"rho": 0.5}))
    assert ub.log_density(build(model), {"rho": -0.9}) == -np.inf


def test_nested_scans_and_their_gradient():
    x, w = graph.variable("x", (6, 20)), graph.variable("w")

    def outer(carry, row):
        last, _ = m.scan(lambda c, v: (m.tanh(w * c + v + carry), None), 0.0, row)
        return last, last

    total = m.scan(outer, w, x)[1].sum()
    assert_compiles(
        [total, *graph.gradient(total, [x, w])],
        {x: np.random.default_rng(4).normal(size=x.shape), w: 0.7},
    )


def test_a_long_python_loop_compiles():
    x = total = graph.variable("x")
    for i in range(1200):
        total = 0.5 * total + m.sin(x * (i % 7))
    assert_compiles([total, *graph.gradient(total, [x])], {x: 0.3})


def regression(x, y):
    b = ub.latent("b", dist.Normal(0, 2), shape=2)
    scale = ub.latent("scale", dist.Gamma(ub.latent("a", dist.Exponential(rate=1)), rate=1))
    ub.observe("y", dist.StudentT(4, b[0] + b[1] * x, scale), y)


def regression_on(seed, n=200):
    return build(regression, *np.random.default_rng(seed).normal(size=(2, n)))


def test_new_data_compiles_nothing():
    programs = [
        Target(regression_on(*case)).gradient_program for case in [(1, 200), (2, 200), (3, 777)]
    ]
    assert len({program.address for program in programs}) == 1
    assert len({program(np.ones(5))[0] for program in programs}) == 3


def test_the_target_keeps_prior_and_likelihood_apart():
    x, y = np.random.default_rng(1).normal(size=(2, 200))
    target, u = Target(regression_on(1), free=["b", "scale"]), np.array([0.2, -0.4, 0.3])
    prior = stats.norm(0, 2).logpdf(u[:2]).sum() + stats.gamma(1.5).logpdf(np.exp(0.3)) + 0.3 - 1.5
    likelihood = stats.t(4, 0.2 - 0.4 * x, np.exp(0.3)).logpdf(y).sum()
    held = {"fixed": {"a": 1.5}}
    np.testing.assert_allclose(target.batch(u, **held), [prior, likelihood])
    value, gradient = target.value_and_grad(u, temperature=0.3, **held)
    assert value == pytest.approx(prior + 0.3 * likelihood)
    np.testing.assert_allclose(
        gradient, finite_difference(lambda v: np.dot(target.batch(v, **held), [1, 0.3]), u)
    )
    assert Target(target.model, free=["b", "scale"], jacobian=False).batch(u, **held)[
        0
    ] == pytest.approx(prior - 0.3)


def test_the_hessian_is_exact():
    target, u = Target(regression_on(1)), np.array([0.2, -0.4, 0.3, 0.1])
    numeric = finite_difference(lambda v: target.value_and_grad(v)[1], u)
    np.testing.assert_allclose(target.hessian(u), numeric, rtol=1e-7, atol=1e-7)


def test_zeta_matches_scipy():
    x = graph.variable("x", (5,))
    values = np.array([1e-3, 0.5, 3, 40, 1e6])
    ours = Program([x], [graph.apply("zeta", s, x) for s in (2.0, 3.0)])(values)
    np.testing.assert_allclose(ours, flat(special.zeta([[2], [3]], values)), rtol=1e-13)


def test_threads_share_a_program_but_no_scratch_space():
    g = RandomGraph(5)
    program = Program(g.inputs, graph.gradient(g.total, g.inputs))
    batches = np.random.default_rng(6).normal(size=(8, 200, program.input_size))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(program, batches)), program(batches))
