"""Draws from full conditionals, as expressions in the other latents and in standard noise.

In that form a back end can compile a Gibbs sweep without knowing any family.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import Coordinates
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr
from unibayes.language import Latent, Model
from unibayes.passes.conjugacy.continuous import Continuous
from unibayes.passes.conjugacy.discrete import Discrete
from unibayes.passes.conjugacy.elements import filled, fixed
from unibayes.passes.conjugacy.linear_gaussian import is_normal

_SMALLEST = 1e-300


class Update(NamedTuple):
    """New `values` for `latents`, given three vectors of independent noise."""

    step: str
    latents: Sequence[Latent]
    values: Sequence[Expr]
    shapes: Expr
    """Of the standard gamma variables in `gammas`."""
    gammas: Expr
    normals: Expr
    uniforms: Expr


def steps_of(model: Model, updates: Sequence[Update]) -> dict[str, str]:
    """How each latent moves in a sweep with these updates."""
    steps = {x.name: "metropolis" if x.is_discrete else "nuts" for x in model.latents}
    return steps | {x.name: update.step for update in updates for x in update.latents}


def exact_updates(model: Model, left_out: Collection[str] = ()) -> list[Update]:
    """Updates for as many latents as have one, while the rest move in their own coordinates.

    A latent that such coordinates depend on is left out: changing it would move the others too.
    """
    updates = {
        x: update
        for x in model.latents
        if x.value.size and x.name not in left_out and (update := _update_of(model, [x]))
    }
    for latent in reversed(model.latents):
        if latent not in updates and not latent.is_discrete:
            parents = set(graph.variables([Coordinates.of(latent).value]))
            updates = {x: update for x, update in updates.items() if x.value not in parents}
    normal = [latent for latent in updates if is_normal(latent.prior)]
    if len(normal) > 1 and (joint := _update_of(model, normal)):
        return [joint, *(update for x, update in updates.items() if x not in normal)]
    return list(updates.values())


def _update_of(model: Model, latents: list[Latent]) -> Update | None:
    try:
        if latents[0].is_discrete:
            return _by_enumeration(Discrete(model, latents[0]))
        conditional = Continuous(model, latents)
    except UnsupportedError:
        return None
    if conditional.normals is None:
        return _from_gammas(latents[0], *conditional.posteriors.values())
    gammas, normals, uniforms = _noise(0, conditional.normals.size, 0)
    elements = conditional.normals.mean + conditional.normals.arrow.colour(normals[:, None]).ravel()
    values = list(conditional.normals.split(elements).values())
    return Update("conjugate", latents, values, filled(1.0, (0,)), gammas, normals, uniforms)


def _noise(*sizes: int) -> list[Expr]:
    return [graph.variable("noise", (size,)) for size in sizes]


def _by_enumeration(conditional: Discrete) -> Update:
    (latent,), table = conditional.latents, conditional.table
    gammas, normals, uniforms = _noise(0, 0, table.shape[1])
    reached = m.exp(table - table.max(0, keepdims=True)).cumsum(0)
    codes = (reached[:-1] <= uniforms * reached[-1]).sum(0)
    value = graph.take(fixed(conditional._options), codes).reshape(latent.shape)
    return Update("enumeration", [latent], [value], filled(1.0, (0,)), gammas, normals, uniforms)


def _from_gammas(latent: Latent, law: Any) -> Update:
    is_matrix = len(law.event_shape) == 2
    if is_matrix:
        shapes = filled((law.df[..., None] - np.arange(latent.shape[-1])) / 2, latent.shape[:-1])
    elif isinstance(law, dist.Beta):
        shapes = m.stack([filled(law.a, latent.shape), law.b])
    else:
        shapes = filled(law.concentration if law.event_shape else law.shape, latent.shape)
    is_share = isinstance(law, dist.Beta | dist.Dirichlet)
    gammas, normals, uniforms = _noise(
        shapes.size, latent.value.size * is_matrix, shapes.size * is_share
    )
    g = m.maximum(gammas.reshape(shapes.shape), _SMALLEST)
    match law:
        case dist.Gamma():
            value = g / law.rate
        case dist.InverseGamma():
            value = law.scale / g
        case dist.Beta():
            value = m.minimum(_shares(g, shapes, uniforms, 0)[0], np.nextafter(1, 0))
        case dist.Dirichlet():
            value = _shares(g, shapes, uniforms, -1)
        case _:  # Bartlett's factor of a standard Wishart.
            n, root = latent.shape[-1], graph.cholesky(filled(law.scale, latent.shape))
            factor = normals.reshape(latent.shape) * np.tri(n, k=-1)
            factor = factor + m.sqrt(2 * g)[..., None] * np.eye(n)
            is_inverse = isinstance(law, dist.InverseWishart)
            root = m.solve_triangular(factor, root.mT).mT if is_inverse else root @ factor
            value = root @ root.mT
    return Update("conjugate", [latent], [value], shapes.ravel(), gammas, normals, uniforms)


def _shares(g: Expr, shapes: Expr, uniforms: Expr, axis: int) -> Expr:
    """Gamma variables over their sum, even when their shapes are so small that all underflow.

    Given that one lies under a tiny bound, it is that bound times U^(1 / shape).
    """
    under = m.log1p(-uniforms.reshape(shapes.shape)) / shapes
    return m.maximum(m.softmax(m.log(g) + m.where(g > _SMALLEST, 0, under), axis), _SMALLEST)
