"""An outcome's law over all groups: p(y) = ∫ p(y | η + sd z) φ(z) dz, for each row alone.

Each linear predictor has varying effects of its own, so z has an element for each that varies.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist import Bernoulli, Categorical, Distribution, parameter
from unibayes.dist.categories import Categories
from unibayes.dist.supports import BOUND, NONNEGATIVE, Support, Vectors
from unibayes.errors import UnsupportedError
from unibayes.graph import Shape, Value

_HERMITE_NODES = {1: 32, 2: 16, 3: 8}
_SOBOL_NODES = 512

Law = Callable[[Mapping[str, Value]], Distribution]


def over_groups(
    law: Law, inputs: Mapping[str, Value], variances: Mapping[str, Value], rows: int
) -> Distribution:
    """The law when those inputs that have a variance are normal about the values given."""
    sds = {key: m.sqrt(graph.broadcast(x, (rows,))) for key, x in variances.items()}
    if isinstance(law(inputs), Bernoulli | Categories):
        return _of_categories(law, inputs, sds)
    keys = [*sds, *(key for key in inputs if key not in sds)]
    centres = m.stack([graph.broadcast(graph.as_expr(inputs[key]), (rows,)) for key in keys], -1)
    return OverGroups(
        centres, m.stack(list(sds.values()), -1), functools.partial(_by_key, law, keys)
    )


def _of_categories(law: Law, inputs: Mapping[str, Value], sds: Mapping[str, Value]) -> Distribution:
    """A mixture of laws on a few codes is one such law. Here the nodes are a first axis."""
    nodes, weights = _nodes(len(sds))
    moved = {key: inputs[key] + sds[key] * z[:, None] for key, z in zip(sds, nodes.T, strict=True)}
    at_nodes = law({**inputs, **moved})
    if isinstance(at_nodes, Categories):
        return Categorical(m.sum(m.exp(at_nodes._table()) * weights[:, None, None], 0))
    return Bernoulli(m.minimum(weights @ at_nodes.mean, 1))


def _by_key(law: Law, keys: Sequence[str], stacked: Value) -> Distribution:
    return law({key: stacked[..., i] for i, key in enumerate(keys)})


@functools.cache
def _nodes(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights for a standard normal: Gauss-Hermite's, or in many dimensions Sobol's."""
    if dimensions not in _HERMITE_NODES:
        from scipy.stats import norm, qmc

        half = norm.ppf(qmc.Sobol(dimensions, seed=0).random(_SOBOL_NODES // 2))
        return np.vstack([half, -half]) / np.sqrt(np.mean(half**2, 0)), np.full(
            _SOBOL_NODES, 1 / _SOBOL_NODES
        )
    points, weights = np.polynomial.hermite_e.hermegauss(_HERMITE_NODES[dimensions])
    places = np.indices([len(points)] * dimensions).reshape(dimensions, -1).T
    return points[places], (weights / weights.sum())[places].prod(1)


class OverGroups(Distribution):
    """`law(centres + sds z)`, where `sds` are those of the first few inputs. Draws are exact."""

    centres: Value = parameter(Vectors(BOUND))
    sds: Value = parameter(Vectors(NONNEGATIVE))
    law: Callable[[Value], Distribution] = dataclasses.field()

    def _support(self) -> Support:
        return self.law(self.centres).support

    @property
    def _has_atom(self) -> bool:
        return self.law(self.centres)._has_atom

    def _given(self, z: np.ndarray) -> Distribution:
        shifts = self.sds * z
        rest = np.zeros((*shifts.shape[:-1], self.centres.shape[-1] - shifts.shape[-1]))
        return self.law(self.centres + m.concatenate([shifts, rest], -1))

    def _mean(self) -> Value:
        nodes, weights = _nodes(self.sds.shape[-1])
        return sum(weight * self._given(z).mean for z, weight in zip(nodes, weights, strict=True))

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return self._given(rng.standard_normal((*batch, self.sds.shape[-1])))._draw(rng, batch)

    def _log_density(self, x: Value) -> Value:
        raise UnsupportedError(
            'groups="average" gives this family draws and means, but no density. To score groups '
            "that the fit has not seen, use ub.cross_validate with `by=`."
        )

    def _describe(self, names: Mapping[graph.Expr, str]) -> str:
        return f"{type(self.law(self.centres)).__name__}, averaged over groups"
