"""A small table for formulas, and ways to read a model at one point without fitting it."""

import numpy as np
import pandas as pd

import unibayes as ub
from unibayes import graph, results


def table(rows=60, seed=0):
    rng, row = np.random.default_rng(seed), np.arange(rows)
    x = rng.normal(3, 1, rows)
    return pd.DataFrame(
        {
            "x": x,
            "z": rng.normal(-2, 2, rows),
            "w": rng.uniform(1, 5, rows),
            "a": [f"a{i % 3}" for i in row],
            "b": [f"b{i // 3 % 2}" for i in row],
            "g": [f"g{i % 7}" for i in row],
            "y": rng.normal(x, 1),
        }
    )


def prior_as_fit(model, draws=1, seed=1):
    """Draws of the prior, as a fit of the model: prediction does not mind where they came from."""
    prior = ub.sample_prior(model, draws=draws, seed=seed).prior
    posterior = results.sampled_group(model, {name: prior[name].values for name in prior.data_vars})
    posterior.attrs = results.provenance(model, seed)
    return results.result(model, {"posterior": posterior})


def at_random(model, seed=1):
    """One draw of each latent and deterministic."""
    prior = ub.sample_prior(model, draws=1, seed=seed).prior
    return {name: prior[name].values[0, 0] for name in prior.data_vars}


def latents_at_random(model):
    values = at_random(model)
    return {x.name: values[x.name] for x in model.latents}


def evaluated(model, expression, values):
    constants = {x.value: graph.constant(np.asarray(values[x.name])) for x in model.latents}
    return graph.evaluate(graph.substitute([expression], constants))[0]


def linear_predictor(model, values):
    return evaluated(model, model.outcomes[-1].distribution.loc, values)
