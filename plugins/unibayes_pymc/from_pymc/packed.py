"""Triangles that PyMC packs into a vector, as latents of our own and a deterministic."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from unibayes.extend import Expr, dist, graph, importing, supports
from unibayes.extend import math as m
from unibayes_pymc.from_pymc.families import Families
from unibayes_pymc.from_pymc.operations import name_of


def unpack(rv: Variable, families: Families, draft: importing.Draft) -> Expr | None:
    """Declare the latents behind a packed variable, and give its value. None if it is not one."""
    if rv.ndim == 1 and name_of(rv.owner.op) == "_LKJCholeskyCovRV":
        return _covariance_factor(rv.name, families, draft, *rv.owner.inputs[1:])
    if rv.ndim == 1 and name_of(rv.owner.op) == "LKJCorrRV":
        return _correlations(rv.name, families, draft, *rv.owner.inputs[2:])
    return None


def _covariance_factor(
    name: str, families: Families, draft: importing.Draft, n: Any, eta: Any, sd_dist: Any
) -> Expr | None:
    """Row i of the factor is sd[i] L[i], a map whose Jacobian is sd[i] ** i / L[i, i]."""
    size, prior = int(families.value(n)), families.of(sd_dist)
    if prior is not None and not importing.priors.covers(supports.POSITIVE, prior.support):
        prior = importing.priors.restricted(prior, supports.POSITIVE)
    if prior is None:
        return None
    sd = graph.variable(f"{name}_scales", (size,))
    factor = graph.variable(f"{name}_factor", (size, size))
    draft.latent(sd.detail, sd, prior)
    draft.latent(factor.detail, factor, dist.LKJCholesky(size, families.value(eta)))
    change = m.log(m.diag(factor)) - np.arange(size) * m.log(sd)
    draft.claim(name, [sd.detail, factor.detail], change, up_to_constant=True)
    return (sd[:, None] * factor)[np.tril_indices(size)]


def _correlations(name: str, families: Families, draft: importing.Draft, n: Any, eta: Any) -> Expr:
    size = int(families.value(n))
    matrix = graph.variable(f"{name}_matrix", (size, size))
    draft.latent(matrix.detail, matrix, dist.LKJCorrelation(size, families.value(eta)))
    draft.claim(name, [matrix.detail], up_to_constant=True)
    return matrix[np.triu_indices(size, 1)]
