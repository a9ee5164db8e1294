"""Every back end gives every distribution and operation the density that SciPy does."""

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.families import CONTINUOUS, FAMILIES, each
from support.graphs import RandomGraph
from support.numerics import build, finite_difference, slope_on
from unibayes import dist, graph
from unibayes import math as m


def with_unknown_parameters(family):
    theta = ub.latent("theta", dist.Flat(), shape=max(len(family.numbers), 1))
    return family.make(*theta[: len(family.numbers)])


@each(FAMILIES)
def test_as_an_outcome(family, quick_backend):
    y = family.ours.sample(3, seed=1)
    model = build(lambda: ub.observe("y", with_unknown_parameters(family), y))
    ours = ub.log_density(model, {"theta": family.numbers or 0}, backend=quick_backend)
    assert ours == pytest.approx(family.scipy_log_prob(y).sum(), rel=1e-9)


@each(CONTINUOUS)
def test_as_a_prior(family, quick_backend):
    x = family.ours.sample(2, seed=2)
    model = build(lambda: ub.latent("x", family.ours, shape=x.shape))
    assert ub.log_density(model, {"x": x}, backend=quick_backend) == pytest.approx(
        family.scipy_log_prob(x).sum(), rel=1e-9
    )
    x[1] = family.outside
    assert ub.log_density(model, {"x": x}, backend=quick_backend) == -np.inf


@pytest.mark.long
@each([family for family in FAMILIES if "Truncated" in family.name or "Mixture" in family.name])
def test_gradients_of_built_families(family, quick_backend):
    y = family.ours.sample(6, seed=3)
    model = build(lambda: ub.observe("y", with_unknown_parameters(family), y))
    numeric = finite_difference(lambda theta: family.make(*theta).log_prob(y).sum(), family.numbers)
    np.testing.assert_allclose(
        slope_on(quick_backend, model, {"theta": family.numbers}), numeric, rtol=1e-5
    )


@pytest.mark.long
@pytest.mark.parametrize("seed", range(6))
def test_random_graphs(seed, quick_backend):
    g = RandomGraph(seed, length=7)

    def model():
        latents = {x: ub.latent(x.detail, dist.Flat(), shape=x.shape) for x in g.inputs}
        ub.factor("total", graph.substitute([g.total], latents)[0])

    point = {x.detail: value for x, value in g.point.items()}
    total, *slopes = graph.evaluate([g.total, *graph.gradient(g.total, g.inputs)], g.point)
    assert ub.log_density(build(model), point, backend=quick_backend) == pytest.approx(
        total, rel=1e-9
    )
    expected = np.concatenate([slope.ravel() for slope in slopes])
    np.testing.assert_allclose(
        slope_on(quick_backend, build(model), point), expected, rtol=1e-7, atol=1e-9
    )


@pytest.mark.parametrize(
    ("make", "x", "y", "expected"),
    [
        (lambda x: dist.Uniform(0, x), 2, 5, -np.inf),
        (lambda x: dist.Normal(0, x), -1, 0.5, -np.inf),
        (lambda x: dist.Bernoulli(x), 0, 1, -np.inf),
        (lambda x: dist.Bernoulli(logits=x), -800, 1, -800),
        (lambda x: dist.Binomial(3, logits=x), 800, 0, -2400),
        (lambda x: dist.OrderedLogistic(x, [0, 1]), -900, 2, -901),
        (lambda x: dist.Truncated(dist.Normal(x, 1), lower=40, upper=41), 0, 40.5, -16.435497),
        (lambda x: dist.Truncated(dist.Poisson(x), lower=1), 2, 1, -1.161439),
        (lambda x: dist.NegativeBinomial(mean=x, dispersion=1e16), 5, 7, -2.259096),
        (lambda x: dist.NegativeBinomial(mean=5, dispersion=x), 1e16, 7, -2.259096),
        (lambda x: dist.Poisson(x), 1e7, 1e7, -8.977986),
        (lambda x: dist.StudentT(5, 0, x), 2, 1, -1.808137),
        (lambda x: dist.InverseGamma(3, scale=x), 2, 1, -0.613706),
        (lambda x: dist.Custom(lambda y: m.log(x) - x * y, lower=0), 2, 3, np.log(2) - 6),
    ],
)
def test_awkward_densities(make, x, y, expected, quick_backend):
    model = build(lambda: ub.observe("y", make(ub.latent("x", dist.Flat())), y))
    assert ub.log_density(model, {"x": x}, backend=quick_backend) == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (lambda b: ((b * np.array([0, 4])) ** 0.5).sum(), 1),
        (lambda b: m.sqrt(b * np.array([0, 4])).sum(), 1),
        (lambda b: m.where(b > 0, 3 * b, m.sqrt(-b)), 3),
        (
            lambda b: m.where(b * np.array([-1, 2]) > 0, b * m.log(b * np.array([-1, 2])), 0),
            1 + np.log(2),
        ),
        (lambda b: m.where([True, False], b * np.array([5, np.nan]), 0), 5),
        (lambda b: np.array([0, 2]) ** b, 2 * np.log(2)),
        (lambda b: m.logsumexp(b + np.array([-np.inf, 0, 0])), 1),
    ],
)
def test_a_hidden_nan_stays_out_of_the_gradient(term, expected, quick_backend):
    model = build(lambda: ub.factor("f", term(ub.latent("b", dist.Flat()))))
    assert slope_on(quick_backend, model, {"b": 1.0}) == pytest.approx([expected])


def test_an_ordered_iid_prior_is_normalised(quick_backend):
    model = build(lambda: ub.latent("x", dist.Normal(0, 1), shape=(2, 3), ordered=True))
    x = np.array([[-1, 0, 2], [0, 1, 3]])
    expected = stats.norm.logpdf(x).sum() + 2 * np.log(6)
    assert ub.log_density(model, {"x": x}, backend=quick_backend) == pytest.approx(expected)
    assert ub.log_density(model, {"x": -x}, backend=quick_backend) == -np.inf


def test_a_discrete_latent_as_an_index(quick_backend):
    def model():
        z = ub.latent("z", dist.Categorical([0.2, 0.3, 0.5]), shape=2)
        ub.observe("y", dist.Normal(ub.data("centres", [-1, 0, 4])[z], 1), [3.0, 0.5])

    expected = np.log(0.5 * 0.2) + stats.norm.logpdf([-1, 1.5]).sum()
    assert ub.log_density(build(model), {"z": [2, 0]}, backend=quick_backend) == pytest.approx(
        expected
    )
    for outside in ([3, 0], [0.5, 0]):
        assert ub.log_density(build(model), {"z": outside}, backend=quick_backend) == -np.inf
