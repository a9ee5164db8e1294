"""ABC by rejection or sequential Monte Carlo. The time goes on the simulator, not on a density."""

from unibayes.algorithms.abc.sampler import Approximation
from unibayes.engine import Context, Draws
from unibayes.engine.requests import ABC
from unibayes.language import Model


def run(model: Model, request: ABC, context: Context) -> Draws:
    approximation = Approximation(model, request, context)
    return approximation.as_draws(approximation.sample(approximation.explore()))
