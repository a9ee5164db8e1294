"""Stop a prior from closing in on a point before rounding takes over.

When groups differ by no more than chance, their marginal likelihood rises to a limit as their prior
narrows. Draws given so narrow a prior keep few digits, and so does a Gaussian integral, whose
rounding errors a search would end up maximising. So the objective gets a wall where half the digits
are gone, and the limit has long been reached.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import unused_name
from unibayes.density.terms import add_up
from unibayes.graph import Expr, Value, as_expr
from unibayes.language import Factor, Latent, Model
from unibayes.passes.conjugacy.continuous import Continuous
from unibayes.passes.conjugacy.pairs import prior_of
from unibayes.passes.marginalize import Step

_MOST_PSEUDO_COUNTS = 1e7
_LEAST_PRECISION_KEPT = 1e-10
_NEAR = 1e-3


class Wall:
    """For the latents that `steps` integrate out, in the `parameters` that are maximised."""

    def __init__(self, steps: Sequence[Step], parameters: Collection[Latent]) -> None:
        self._parameters, free = parameters, {x.value for x in parameters}
        self._nearness = {
            names: nearness
            for step in steps
            if isinstance(step, Continuous)
            for names, nearness in _nearness(step)
            if (used := set(graph.variables([nearness]))) and used <= free
        }

    def around(self, model: Model) -> Model:
        """The model, with no density past the wall."""
        if not self._nearness:
            return model
        value = add_up([as_expr(m.where(x < 1, 0.0, -np.inf)) for x in self._nearness.values()])
        wall = Factor(unused_name(model, "rounding"), (), value, True)
        return model.with_sites((*model.sites, wall))

    def reached(self, values: Mapping[str, np.ndarray]) -> list[str]:
        """The latents whose prior has all but closed at these values of the parameters."""
        point = {x.value: values[x.name] for x in self._parameters}
        found = graph.evaluate(list(self._nearness.values()), point)
        return [
            x for xs, near in zip(self._nearness, found, strict=True) if near > _NEAR for x in xs
        ]


def _nearness(step: Continuous) -> Iterator[tuple[tuple[str, ...], Expr]]:
    """Names of latents, and a number that is 1 at their wall."""
    for latent in step.posteriors:
        yield (latent.name,), as_expr(_pseudo_counts(prior_of(latent))).max() / _MOST_PSEUDO_COUNTS
    if step.normals is not None:
        names = tuple(x.name for x in step.normals.latents)
        yield names, _LEAST_PRECISION_KEPT / step.normals.arrow.precision_kept


def _pseudo_counts(prior: Any) -> Value:
    """About the square of the prior's mean over its standard deviation."""
    match prior:
        case dist.Beta():
            return m.minimum(prior.a, prior.b)
        case dist.Dirichlet():
            return m.sum(prior.concentration, -1) - m.max(prior.concentration, -1)
        case dist.Gamma() | dist.InverseGamma():
            return prior.shape
    return as_expr(prior.df)
