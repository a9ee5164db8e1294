"""A random model keeps its density through `ub.export` and back."""

import numpy as np
import pytest

import unibayes as ub
from support.graphs import RandomGraph
from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import Starts

pytestmark = pytest.mark.long

PRIORS = [
    lambda x: dist.Normal(x, 2),
    lambda x: dist.StudentT(4, x, 1),
    lambda x: dist.Gamma(2, rate=m.exp(x)),
    lambda x: dist.LogNormal(x, 0.3),
    lambda x: dist.Beta(2, 1 + x**2),
    lambda x: dist.Uniform(x - 1, 5),
    lambda x: dist.HalfCauchy(m.softplus(x)),
]
OUTCOMES = [
    (lambda x: dist.Normal(x, 1.5), 0.4),
    (lambda x: dist.Weibull(1.5, scale=m.exp(x)), 1.3),
    (lambda x: dist.Poisson(log_rate=x), 2),
    (lambda x: dist.Bernoulli(logits=x), 1),
    (lambda x: dist.NegativeBinomial(mean=m.exp(x), dispersion=3), 4),
    (lambda x: dist.Truncated(dist.Normal(x, 1), lower=0), 0.7),
    (lambda x: dist.Mixture([0.3, 0.7], [dist.Normal(x, 1), dist.Laplace(0, 2)]), -0.2),
    (lambda x: dist.Hurdle(dist.Poisson(log_rate=x), p_zero=0.2), 3),
]


@ub.model
def random_model(seed):
    rng, random = np.random.default_rng(seed), RandomGraph(seed)
    latents, parent = {}, 0.0
    for i, node in enumerate(random.inputs):
        latents[node] = ub.latent(f"x{i}", rng.choice(PRIORS)(parent), shape=node.shape)
        parent = m.tanh(latents[node].mean())
    for i, x in enumerate(graph.substitute(random.outputs, latents)):
        family, value = OUTCOMES[rng.integers(len(OUTCOMES))]
        ub.observe(f"y{i}", family(m.tanh(x)), np.full(x.shape, value))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("library", ["pymc", "numpyro"])
def test_a_round_trip_keeps_the_density(library, seed, request):
    pytest.importorskip(library)
    if library == "pymc":
        request.getfixturevalue("plain_pytensor")
    model = random_model(seed)
    back = getattr(ub, f"from_{library}")(ub.export(model, library))
    points = Starts(model).draw(np.random.default_rng(seed).spawn(2))
    for i in range(2):
        point = {name: x[i] for name, x in points.items()}
        assert ub.log_density(back, point) == pytest.approx(ub.log_density(model, point), rel=1e-9)
