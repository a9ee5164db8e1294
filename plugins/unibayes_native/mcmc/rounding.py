"""Exact draws that float64 cannot tell from an edge, where a learnt prior reads their logs."""

from collections.abc import Iterator, Mapping

import numpy as np

from unibayes import dist, graph
from unibayes.engine import Draws
from unibayes.language import Latent, Model
from unibayes.results import Problem

_TINY, _EPSILON = 1e-280, 2.0**-53
_MOST_ROUNDED = 0.01
# A short run that comes half way to rounding, in logs, stands for a long one that gets there.
_HALF_WAY = 0.5


def learnt_shapes(model: Model, steps: Mapping[str, str]) -> dict[Latent, list[str]]:
    """Each latent that is drawn exactly, and the latents that set the shape of its prior."""
    found = {}
    for latent in model.latents:
        match latent.prior:
            case dist.Gamma() | dist.InverseGamma():
                shapes = [latent.prior.shape]
            case dist.Dirichlet():
                shapes = [latent.prior.concentration]
            case dist.Beta():
                shapes = [latent.prior.a, latent.prior.b]
            case _:
                continue
        read = set(graph.variables([graph.as_expr(shape) for shape in shapes]))
        if read and steps[latent.name] == "conjugate":
            found[latent] = [other.name for other in model.latents if other.value in read]
    return found


def near_an_edge(model: Model, pilot: Draws) -> frozenset[str]:
    return frozenset(
        latent.name
        for latent in learnt_shapes(model, pilot.attrs["steps"])
        if _is_rounded(latent, pilot.values[latent.name], _HALF_WAY).any()
    )


def rounding_problems(model: Model, draws: Draws) -> Iterator[Problem]:
    for latent, parents in learnt_shapes(model, draws.attrs["steps"]).items():
        x = draws.values[latent.name]
        share = _is_rounded(latent, x).reshape(*x.shape[:2], -1).any(-1).mean()
        if share > _MOST_ROUNDED:
            cause = (
                f"in {share:.0%} of the draws it is too near the edge of its support for float64, "
                f"which biases {', '.join(map(repr, parents))}"
            )
            remedy = "Integrate it out with `ub.marginalize`, or keep its prior's shape away from 0"
            yield Problem(latent.name, cause, remedy)


def _is_rounded(latent: Latent, x: np.ndarray, power: float = 1.0) -> np.ndarray:
    if isinstance(latent.prior, dist.InverseGamma):
        return x > _TINY**-power
    is_near_one = isinstance(latent.prior, dist.Beta) and x >= 1 - _EPSILON**power
    return (x < _TINY**power) | is_near_one
