"""At the edges of supports and parameters, every back end has the gradient that we have.

A case is one model of several terms, each with unknowns of its own, so that it compiles once.
The whole table of families takes PyMC and JAX several minutes, so they run it only with
EVERY_FAMILY=1.
"""

import os

import numpy as np
import pytest
from scipy import stats

import unibayes as ub
from support.families import SCALARS, each
from support.numerics import build
from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import log_joint
from unibayes.engine import REGISTRY

INF = np.inf
OFF_ON = np.array([0.0, 1.0])


def slopes_of_sampler(backend, model, point):
    """Through the function that each library's NUTS calls."""
    if backend == "native":
        from unibayes_native.target import Target

        target = Target(model)
        return target.value_and_grad(target.unconstrain(point))[1]
    exported = ub.export(model, backend)
    if backend == "pymc":
        function = exported.logp_dlogp_function(ravel_inputs=True, initial_point=point)
        function.set_extra_values({})
        with np.errstate(all="ignore"):
            return function(np.concatenate(list(point.values())))[1]
    import jax
    from numpyro.infer.util import log_density

    with jax.enable_x64(True):
        slopes = jax.jit(jax.grad(lambda p: log_density(exported, (), {}, p)[0]))(point)
        return np.concatenate([slopes[name] for name in point])


def assert_same_slopes(backend, numbers, terms):
    """Each term gives a distribution, values and any upper bounds, from unknowns at `numbers`."""

    def function():
        for name, term in terms.items():
            law, y, *upper = term(*ub.latent(name, dist.Flat(), shape=len(numbers)))
            ub.observe(f"{name} seen", law, np.array(y), upper=upper[0] if upper else None)

    model, point = build(function), dict.fromkeys(terms, np.array(numbers, float))
    given = {x.value: point[x.name] for x in model.latents}
    total = log_joint(model)
    value, *ours = graph.evaluate([total, *graph.gradient(total, list(given))], given)
    assert np.isfinite(value)
    theirs = np.split(slopes_of_sampler(backend, model, point), len(terms))
    pairs = dict(zip(terms, zip(ours, theirs, strict=True), strict=True))
    assert {k: x for k, x in pairs.items() if not np.allclose(*x, 1e-5, 1e-7)} == {}


def has_tails(family):
    try:
        dist.Truncated(family.ours, upper=family.ours.quantile(0.8))
    except ub.UnibayesError:
        return False
    return bool(family.numbers) and "-" not in family.name


@pytest.mark.long
@each([family for family in SCALARS if has_tails(family)])
def test_bounds_on_and_past_the_edges_of_a_support(family, quick_backend):
    usual = {"pymc": ["Normal"], "numpyro": ["Normal", "Gamma"]}.get(quick_backend, [family.name])
    if family.name not in usual and not os.environ.get("EVERY_FAMILY"):
        pytest.skip("EVERY_FAMILY is not set")
    low, middle, high = family.ours.quantile(np.array([0, 0.4, 1]))
    if family.name in ("Pareto", "Uniform"):  # Their edges are parameters, and kinks.
        low, high = low - 0.1, high + 0.1
    make = family.make
    terms = {
        "truncated": lambda *x: (
            dist.Truncated(make(*x), lower=[low, -INF, low], upper=[high, middle, INF]),
            [middle] * 3,
        ),
        "censored": lambda *x: (make(*x), [low, middle, low], [middle, high, high]),
    }
    assert_same_slopes(quick_backend, family.numbers, terms)


def shares(a):
    weights = np.array([[0, 1, 1], [1, 1, 1.0]]) * m.exp(a * np.arange(3))
    return weights / weights.sum(1)[:, None]


def logits(a):
    return a * np.arange(3) + np.array([[-INF, 0, 0], [0, 0, 0]])


ZEROS = {
    "chances": {
        "Bernoulli": lambda a: (dist.Bernoulli(a * OFF_ON), [0, 1]),
        "Bernoulli at 1": lambda a: (dist.Bernoulli(1 - a * OFF_ON), [1, 1]),
        "Binomial": lambda a: (dist.Binomial(3, a * OFF_ON), [0, 1]),
        "Binomial at 1": lambda a: (dist.Binomial(3, 1 - a * OFF_ON), [3, 1]),
        "no trials": lambda a: (dist.Binomial([0, 3], a), [0, 1]),
        "no trials, by logits": lambda a: (dist.Binomial([0, 3], logits=a), [0, 1]),
        "BetaBinomial": lambda a: (dist.BetaBinomial([0, 3], a, 2), [0, 3]),
    },
    "rates": {
        "Poisson": lambda a: (dist.Poisson(a * OFF_ON), [0, 2]),
        "NegativeBinomial": lambda a: (
            dist.NegativeBinomial(mean=a * OFF_ON, dispersion=2),
            [0, 2],
        ),
        "ZeroInflated": lambda a: (dist.ZeroInflated(dist.Poisson(a), p_zero=a * OFF_ON), [1, 0]),
        "Hurdle": lambda a: (dist.Hurdle(dist.Gamma(a, rate=1), p_zero=a), [0, 1.5]),
        "root": lambda a: (dist.Normal((a * OFF_ON) ** 0.5, 1), [0, 2]),
        "power": lambda a: (dist.Normal((a * OFF_ON) ** a, 1), [1, 2]),
    },
    "categories": {
        "Categorical": lambda a: (dist.Categorical(shares(a)), [1, 0]),
        "Categorical by logits": lambda a: (dist.Categorical(logits=logits(a)), [1, 0]),
        "Multinomial": lambda a: (dist.Multinomial(3, shares(a)), [[0, 2, 1], [2, 0, 1]]),
        "DirichletMultinomial": lambda a: (dist.DirichletMultinomial(3, [a, 1]), [[0, 3]]),
        "Mixture": lambda a: (dist.Mixture(shares(a), dist.Normal(a * np.arange(3), 1)), [1, 0]),
        "Mixture of counts": lambda a: (dist.Mixture([a, 1 - a], dist.Poisson(a * OFF_ON)), [0, 2]),
    },
    "values": {
        "HalfNormal": lambda a: (dist.HalfNormal(a), [0, 1]),
        "HalfCauchy": lambda a: (dist.HalfCauchy(a), [0, 1]),
        "HalfStudentT": lambda a: (dist.HalfStudentT(3, a), [0, 1]),
        "Exponential": lambda a: (dist.Exponential(rate=a), [0, 1]),
        "Lomax": lambda a: (dist.Lomax(a, scale=a), [0, 1]),
        "Pareto": lambda a: (dist.Pareto(a, scale=1), [1, 2]),
        "StudentT": lambda a: (dist.StudentT(a, a, a), [0.3, 1]),
        "Cauchy": lambda a: (dist.Cauchy(a, a), [0.3, 1]),
        "Logistic": lambda a: (dist.Logistic(a, a), [0.3, -900, 900]),
    },
}


@pytest.mark.long
@pytest.mark.parametrize("kind", ZEROS)
def test_parameters_and_values_of_exactly_zero(kind, quick_backend):
    assert_same_slopes(quick_backend, [0.3], ZEROS[kind])


@pytest.mark.long
def test_the_curvature_of_a_censored_gamma_in_its_shape(quick_backend):
    def model():
        shape = ub.latent("shape", dist.Gamma(2, rate=1))
        ub.observe("t", dist.Gamma(shape, rate=1), [3.0, 2.0], upper=[3.0, INF])

    def log_posterior(u):
        a = np.exp(u)
        return stats.gamma.logpdf(a, 2) + u + stats.gamma.logpdf(3, a) + stats.gamma.logsf(2, a)

    expected = np.diff(log_posterior(np.array([0.999, 1, 1.001])), 2) / 0.001**2
    density = REGISTRY.get(quick_backend).compile(build(model))
    assert density.hessian(np.ones(1))[0] == pytest.approx(expected, rel=1e-4)
