"""Refuse a normal integral that rounding would spoil, while other latents still set its scales.

Predictors that repeat each other, or lie far from zero, spoil it at almost any scales. So it is
tried at the origin of those latents' coordinates, where every scale is 1.
"""

import dataclasses

import numpy as np

from unibayes import graph
from unibayes.density import Coordinates
from unibayes.errors import UnsupportedError
from unibayes.language import Model
from unibayes.passes.conjugacy.elements import used_by
from unibayes.passes.conjugacy.linear_gaussian import Normals

_LEAST_PRECISION_KEPT = 1e-13  # Rounding then reaches the third decimal of the log density.


def require_digits(model: Model, normals: Normals) -> None:
    kept, point = normals.arrow.precision_kept, {}
    for latent in used_by([kept], model.latents):
        if latent.is_discrete:
            return
        own = Coordinates.of(dataclasses.replace(latent, noncentered=False))
        if graph.variables([own.value]) != [own.free]:  # Its bounds depend on other latents.
            return
        point[latent.value] = graph.evaluate([own.value], {own.free: np.zeros(own.free.shape)})[0]
    if point and graph.evaluate([kept], point)[0] < _LEAST_PRECISION_KEPT:
        raise UnsupportedError(
            f"the posterior of {', '.join(repr(x.name) for x in normals.latents)} is singular to "
            "rounding error. Centre the predictors, drop those that repeat others, or give a "
            "Gaussian process as part of the outcome's covariance"
        )
