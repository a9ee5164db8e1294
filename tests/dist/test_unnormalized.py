"""The distribution itself: its forms, draws and constant, and what is refused."""

import numpy as np
import pytest
from scipy import special, stats

import unibayes as ub
from support.graphs import RandomGraph
from support.unnormalized import (
    LOG_Z_OF_GRID,
    LOG_Z_OF_WELL,
    bonds,
    gamma,
    ising,
    regression,
    well,
)
from unibayes import dist, graph
from unibayes.dist import Unnormalized
from unibayes.engine import REGISTRY
from unibayes.graph.vectorize import vectorize


@ub.model
def observed(density, x):
    mu = ub.latent("mu", dist.Normal(0, 1))
    ub.observe("x", density(mu), x)


def shifted(mu):
    return Unnormalized(lambda x: -0.5 * (x - mu) ** 2)


def simulated(mu):
    return dist.Simulator(lambda rng, mu: rng.normal(mu, 1, 30), mu)


@pytest.mark.parametrize("seed", range(40))
def test_a_vectorized_graph_gives_each_value_of_the_stack(seed):
    case = RandomGraph(seed)
    outputs = [*case.outputs, *graph.gradient(sum(x.sum() for x in case.outputs), case.inputs)]
    stacks = {x: np.stack([case.point[x] * k for k in (1, 0.99, 1.01)]) for x in case.inputs[::2]}
    together = vectorize(outputs, {x: graph.constant(v) for x, v in stacks.items()}, 3)
    found = graph.evaluate(together, case.point)
    for i in range(3):
        one = graph.evaluate(outputs, case.point | {x: v[i] for x, v in stacks.items()})
        for stack, value in zip(found, one, strict=True):
            np.testing.assert_allclose(stack[i], value, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    "log_f", [lambda x: x[0] * x[1], lambda x: x[..., 0] * x[..., 1], lambda x: x[:, 0] * x[:, 1]]
)
def test_a_function_of_one_value_or_of_rows_means_the_same(log_f):
    pair = Unnormalized(log_f, event_shape=2, values=[-0.5, 2])
    np.testing.assert_array_equal(pair.log_prob([[2, 2], [2, -0.5], [2, 1]]), [4, -1, -np.inf])
    exact = special.logsumexp([4, -1, -1, 0.25])
    assert ub.log_partition(pair).value == pytest.approx(exact)
    assert set(pair.sample(2000, seed=1).ravel()) == {-0.5, 2}


def two_modes(x):
    return np.logaddexp(np.log(0.25) - (x - 20) ** 2 / 2, -((x + 20) ** 2) / 2)


@pytest.mark.parametrize(
    ("density", "cdf", "log_z"),
    [
        (
            Unnormalized(lambda x: -0.5 * ((x - 1e4) / 0.01) ** 2),
            stats.norm(1e4, 0.01).cdf,
            np.log(0.01 * np.sqrt(2 * np.pi)),
        ),
        (Unnormalized(lambda x: -np.log1p(x * x)), stats.cauchy.cdf, np.log(np.pi)),
        (
            Unnormalized(lambda x: 2 * np.log1p(-x) - np.log(x) / 2, lower=0, upper=1),
            stats.beta(0.5, 3).cdf,
            special.betaln(0.5, 3),
        ),
        (
            Unnormalized(two_modes),
            lambda x: 0.2 * stats.norm.cdf(x, 20) + 0.8 * stats.norm.cdf(x, -20),
            np.log(1.25 * np.sqrt(2 * np.pi)),
        ),
    ],
    ids=["far", "heavy", "bounded", "two modes"],
)
def test_draws_and_constants_of_awkward_densities(density, cdf, log_z):
    assert stats.kstest(density.sample(1000, seed=1), cdf).pvalue > 0.001
    found = ub.log_partition(density, draws=4000, seed=1)
    assert found.reliable
    assert abs(found.value - log_z) < 4 * found.se < 0.15


@pytest.mark.parametrize("method", ["enumeration", "importance", "annealing"])
def test_the_constant_of_a_grid(method):
    found = ub.log_partition(ising(np.ones((4, 4))), {"coupling": 0.4}, method=method, seed=1)
    assert found.method == method
    assert abs(found.value - LOG_Z_OF_GRID) < 4 * found.se + 1e-6
    assert method != "annealing" or (found.se < 0.012 and found.reliable)


def test_the_error_of_annealing_covers():
    density = Unnormalized(lambda x: 2 * x**2 - x**4)
    runs = [ub.log_partition(density, method="annealing", draws=500, seed=i) for i in range(20)]
    squares = sum(((run.value - LOG_Z_OF_WELL) / run.se) ** 2 for run in runs)
    assert 0.0005 < stats.chi2(20).cdf(squares) < 0.9995


@pytest.mark.parametrize(
    ("bond", "values"),
    [
        (lambda a, b: 0.8 * a * b, [-1, 1]),
        (lambda a, b: -0.5 * (a - b) ** 2, [0, 1, 2]),
        (lambda a, b: 0.03 * a * a * a * b, [-1, 0, 2]),
        (lambda a, b: 1.0 * (a == b), [0, 1, 2]),
    ],
    ids=["linear", "square", "cube", "no polynomial"],
)
def test_a_row_too_long_to_list_agrees_with_its_transfer_matrix(bond, values):
    elements = 24 if len(values) == 2 else 14
    row = Unnormalized(lambda s: bond(s[:-1], s[1:]).sum(), event_shape=elements, values=values)
    table = bond(np.array(values)[:, None], np.array(values))

    def log_z(power):
        return np.log(np.linalg.matrix_power(np.exp(power * table), elements - 1).sum())

    found = ub.log_partition(row, method="annealing", draws=500, seed=1)
    assert abs(found.value - log_z(1)) < 4 * found.se < 0.2
    log_densities, mean = row.log_prob(row.sample(200, seed=1)), (log_z(1.001) - log_z(0.999)) / 0.002
    assert abs(log_densities.mean() - mean) < 4 * stats.sem(log_densities)


def test_uneven_weights_are_not_called_reliable():
    cold = Unnormalized(lambda s: bonds(s), event_shape=(6, 6), values=[-1, 1])
    found = ub.log_partition(cold, method="importance", draws=5000, seed=1)
    assert not found.reliable
    assert 'Use method="annealing"' in str(found)


def test_each_row_has_its_own_constant_and_draw():
    design, point = np.linspace(-50, 50, 40)[:, None], {"beta": [2.0], "sigma": 0.5}
    model = regression(design, None)
    found = ub.log_partition(model, point, draws=2000, seed=1)
    assert found.value.shape == (40,)
    assert (np.abs(found.value - np.log(0.5 * np.sqrt(2 * np.pi))) < 4.5 * found.se).all()
    y = ub.sample_prior(ub.fix(model, **point), draws=10, seed=1).prior_predictive["y"].values
    assert stats.kstest((y - design[:, 0] * 2).ravel(), stats.norm(0, 0.5).cdf).pvalue > 0.001


def test_prior_draws_follow_their_own_latents():
    prior = ub.sample_prior(observed(shifted, np.zeros(5)), draws=200, seed=1)
    residuals = prior.prior_predictive["x"] - prior.prior["mu"]
    assert stats.kstest(residuals.values.ravel(), stats.norm.cdf).pvalue > 0.001


@pytest.mark.parametrize(
    "density",
    [Unnormalized(lambda x: 0 * x), Unnormalized(lambda x: -np.log(x) - x, lower=0)],
    ids=["flat", "pole"],
)
def test_a_density_with_no_integral_is_refused(density):
    with pytest.raises(ub.ModelError, match="no finite integral"):
        ub.log_partition(density, seed=1)


@pytest.mark.parametrize(
    ("density", "advice"), [(shifted, "ScoreMatching.*NCE.*Contrastive"), (simulated, "ABC.*MMD")]
)
def test_whatever_needs_a_likelihood_names_the_methods_that_work(density, advice):
    x = np.random.default_rng(1).normal(size=30)
    model = observed(density, x)
    fit = ub.infer(observed(shifted, x), "score_matching", seed=1)
    requests = [kind for kind in REGISTRY.get("native").requests if kind.needs_likelihood]
    options = {"empirical_bayes": {"maximize": ["mu"]}}
    calls = [
        *(lambda k=k: ub.infer(model, k, **options.get(k.name, {})) for k in requests),
        *(lambda k=k: ub.evidence(model, method=k) for k in ("auto", "exact", "smc", "laplace")),
        lambda: ub.infer(model),
        lambda: ub.bic(model),
        lambda: ub.compare({"a": model, "b": observed(lambda mu: dist.Normal(mu, 1), x)}),
        lambda: ub.conjugate(model),
        lambda: ub.marginalize(model, "mu"),
        lambda: ub.log_density(model, {"mu": 0}),
        lambda: ub.log_likelihood(model, fit),
        lambda: ub.predict(model, fit, kind="log_density"),
    ]
    for name in {"pymc", "numpyro"} & set(ub.backends()):
        calls += [lambda b=name: ub.export(model, b), lambda b=name: ub.infer(model, backend=b)]
    for call in calls:
        with pytest.raises(ub.UnsupportedError, match=advice):
            call()


@ub.model
def as_prior():
    ub.latent("x", Unnormalized(lambda x: -(x**2)))


ROWS = np.linspace(0.5, 3, 12)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: Unnormalized(3), "takes a function"),
        (lambda: Unnormalized(abs, values=[1]), "two or more"),
        (lambda: Unnormalized(abs, values=[0, 1], lower=0), "not both"),
        (lambda: Unnormalized(abs, lower=1, upper=0), "below its upper"),
        (lambda: observed(lambda mu: Unnormalized(abs, lower=mu), ROWS), "must be data"),
        (
            lambda: observed(lambda mu: Unnormalized(lambda x: x, event_shape=12), ROWS),
            "one number",
        ),
        (
            lambda: observed(lambda mu: Unnormalized(lambda x: ROWS * x - x.sum() * mu), ROWS),
            "values of other rows",
        ),
        (lambda: gamma(-ROWS), "-0.5 in row 0"),
        (lambda: ub.infer(gamma(ROWS - 0.5), "nce"), "on a bound in row 0"),
        (lambda: ising(np.zeros((3, 4, 4))), "the values -1, 1"),
        (lambda: dist.Truncated(shifted(0), lower=0), "cannot be truncated"),
        (as_prior, "only an outcome"),
        (lambda: ub.infer(ising(np.ones((4, 4))), "score_matching"), "discrete.*Use NCE"),
        (lambda: ub.infer(observed(simulated, np.zeros(30)), "nce"), "Use ABC"),
        (lambda: ub.infer(observed(lambda mu: shifted(0), ROWS), "nce"), "no outcome uses 'mu'"),
        (lambda: ub.infer(well(ROWS), "nce", noise=dist.Uniform(0, 1)), "covers the support"),
        (lambda: ub.infer(well(ROWS), "nce", noise=dist.Poisson(1)), "both discrete"),
        (
            lambda: ub.infer(observed(lambda c: Unnormalized(lambda x: c - x**2), ROWS), "nce"),
            "'mu' only adds a constant",
        ),
        (lambda: ub.NCE(noise=dist.Flat()), "normalised"),
        (lambda: ub.ContrastiveDivergence(steps=0), "`steps`"),
        (lambda: ub.log_partition(well(ROWS), {"a": 1}), "depends on `b`"),
        (lambda: ub.log_partition(shifted(0), method="enumeration"), "is continuous"),
    ],
)
def test_a_mistake_is_named(call, words):
    with pytest.raises(ub.UnibayesError, match=words):
        call()
