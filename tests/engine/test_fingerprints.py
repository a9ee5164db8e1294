import pickle

import numpy as np
import pytest

import unibayes as ub
from support.numerics import build
from unibayes import dist
from unibayes import math as m
from unibayes.engine.fingerprints import fingerprints


def of(law, y=(0.0, 1.0), **options):
    def model():
        a, b = (ub.latent(name, dist.Beta(2, 2)) for name in "ab")
        ub.observe("y", law(a, b), np.array(y), **options)

    return build(model)


def loop(pick):
    def law(a, b):
        _, means = m.scan(lambda c, _: ((c[0] * 2, c[1] * 3), c[pick]), (a, b), np.zeros(2))
        return dist.Normal(means, 1)

    return law


def own_family(power):
    class Peak(dist.Laplace):
        def _log_density(self, x):
            return -(abs(x - self.loc) ** power)

    return lambda a, b: Peak(a, b)


LAWS = [
    lambda a, b: dist.Normal(a, b),
    lambda a, b: dist.Normal(b, a),
    lambda a, b: dist.Cauchy(a, b),
    lambda a, b: dist.Normal(a + 1e12, b),
    lambda a, b: dist.Normal(a + (1e12 + 1), b),
    lambda a, b: dist.Truncated(dist.Normal(a, b), upper=9),
    lambda a, b: dist.Truncated(dist.Normal(a, b), upper=8),
    lambda a, b: dist.Custom(lambda x: -((x - a) ** 2)),
    lambda a, b: dist.Custom(lambda x: -((x - a) ** 4)),
    lambda a, b: dist.Markov(lambda last, _: (dist.Normal(a * last, 1), lambda y: y), 0.0),
    lambda a, b: dist.Markov(lambda last, _: (dist.Normal(a * last, 1), lambda y: -y), 0.0),
    loop(0),
    loop(1),
    own_family(2),
    own_family(3),
]


def test_models_that_differ_in_any_way_differ():
    models = [of(law, y=(0.5, 1.0)) for law in LAWS]
    models += [of(LAWS[0], **x) for x in ({}, {"upper": [0, 2]}, {"weights": [1, 2]})]
    assert len({fingerprints(model)["y"] for model in models}) == len(models)


@pytest.mark.parametrize("law", LAWS[:-2])
def test_a_model_that_is_built_again_or_pickled_is_the_same(law):
    model, again = of(law, y=(0.5, 1.0)), of(law, y=(0.5, 1.0))
    assert (
        fingerprints(model)
        == fingerprints(again)
        == fingerprints(pickle.loads(pickle.dumps(model)))
    )


def test_alternative_parameters_differ():
    chance, logit = of(lambda a, b: dist.Bernoulli(a)), of(lambda a, b: dist.Bernoulli(logits=a))
    assert fingerprints(chance) != fingerprints(logit)


def test_the_last_bit_of_a_predictor_and_a_deterministic_do_not_count():
    x = np.log([2.0, 3.0])

    def law(a, b):
        ub.deterministic("ratio", a / b)
        return dist.Normal(a * np.nextafter(x, 9), b)

    assert fingerprints(of(law)) == fingerprints(of(lambda a, b: dist.Normal(a * x, b)))
