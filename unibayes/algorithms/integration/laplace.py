"""Laplace's method for an integral, in the variable as it is given.

With g the log of the integrand, m its mode and H minus its Hessian there,
∫ exp g ≈ exp g(m) (2π)^(d/2) det(H)^(-1/2). For g = -N h that is the usual large-N formula.
The formula knows nothing of its own error, so importance sampling around the modes checks it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from unibayes import graph
from unibayes.algorithms.integration.measures import Box
from unibayes.algorithms.optimize.modes import find_modes
from unibayes.algorithms.optimize.surface import Objective, Surface
from unibayes.density import Unconstrained
from unibayes.dist import Distribution, Flat, MvStudentT
from unibayes.dist.supports import Interval
from unibayes.errors import InferenceError, ModelError, UnsupportedError
from unibayes.graph import Expr
from unibayes.language import Factor, Latent, Model
from unibayes.numerics.weights import log_mean

_MOST_COORDINATES = 200
_START_SCALES = (1.0, 1.0, 3.0, 10.0) * 20
_CHECK_DRAWS, _CHECK_DF = 4000, 5
_MOST_GAP = 0.1


class Bump(NamedTuple):
    """The normal curve that is fitted to a mode."""

    loc: np.ndarray
    covariance: np.ndarray
    log_mass: float


def laplace_integral(
    log_function: Callable[[Any], Any],
    under: Distribution | None,
    box: Box,
    rng: np.random.Generator,
) -> tuple[float, tuple[str, ...]]:
    """The log of the integral, summed over the modes that are found, and reasons to doubt it."""
    if box.lower.size > _MOST_COORDINATES:
        raise UnsupportedError(f"Laplace's method takes at most {_MOST_COORDINATES} coordinates.")
    x = graph.variable("x", box.shape)
    log_density = _traced(log_function, x)
    if under is not None:
        region = box.cut(under.support)
        if type(region) is not Interval or under._has_atom:
            raise UnsupportedError(f"Laplace's method needs a smooth density, unlike {under!r}.")
        log_density, box = (
            log_density + under.log_prob(x).sum(),
            Box.of(region.lower, region.upper, (), []),
        )
    bumps, has_more = _bumps(log_density, x, box, rng)
    log_value = float(special.logsumexp([bump.log_mass for bump in bumps]))
    doubts = ["The integrand has many modes, and some were probably missed."] * has_more
    if not abs(gap := _by_importance(log_density, x, box, bumps, rng) - log_value) <= _MOST_GAP:
        doubts.append(
            f"The integrand is not close to a normal curve: importance sampling gives "
            f"{np.exp(gap):.3g} times this value. Use method='sobol'."
        )
    return log_value, tuple(doubts)


def _traced(log_function: Callable[[Any], Any], x: Expr) -> Expr:
    try:
        log_density = graph.as_expr(log_function(x))
    except (TypeError, ValueError) as error:
        raise ModelError(
            "Laplace's method differentiates `function`, so write it with ub.math or NumPy's "
            f"ufuncs. It raised: {error}"
        ) from error
    if log_density.shape:
        raise ModelError(f"`function` must give one number for a point, not {log_density.shape}.")
    return log_density


def _bumps(
    log_density: Expr, x: Expr, box: Box, rng: np.random.Generator
) -> tuple[list[Bump], bool]:
    """A curve for each mode, and whether others seem to be left."""
    sites = (
        Latent("x", (), Flat(lower=box.lower, upper=box.upper), x),
        Factor("f", (), log_density, False),
    )
    # The search keeps inside the bounds by a change of variable. With no Jacobian the mode stays.
    space = Unconstrained(Model("the integral", sites, {}), jacobian=False)
    search, exact = _objective(space.log_prior, *space.inputs), _objective(log_density, x)
    starts = rng.logistic(0, np.c_[list(_START_SCALES)], (len(_START_SCALES), x.size))
    is_usable = np.isfinite(Surface.of(search, space).log_densities(starts))
    modes, has_more = find_modes(search, space, starts[is_usable])
    if not modes:
        raise InferenceError(
            "Laplace's method needs a positive integrand with a smooth mode inside the bounds, "
            "and none was found. Use method='sobol', or `log=True` if the integrand underflows."
        )
    bumps = []
    for mode in modes:
        at = space.constrain(mode.loc)["x"].ravel()
        covariance = np.linalg.inv(-exact.hessian(at))
        log_volume = np.linalg.slogdet(2 * math.pi * covariance)[1] / 2
        bumps.append(
            Bump(at, (covariance + covariance.T) / 2, exact.value_and_grad(at)[0] + log_volume)
        )
    return bumps, has_more


def _by_importance(
    log_density: Expr, x: Expr, box: Box, bumps: list[Bump], rng: np.random.Generator
) -> float:
    """The log of the integral, from equally many draws of Student's t around each mode."""
    parts = [MvStudentT(_CHECK_DF, bump.loc, scale=bump.covariance) for bump in bumps]
    flat = np.concatenate([part.sample(_CHECK_DRAWS, seed=rng) for part in parts])
    log_proposal = np.logaddexp.reduce([part.log_prob(flat) for part in parts]) - np.log(len(parts))
    points = flat.reshape(len(flat), *x.shape)
    (log_densities,) = graph.evaluate_many([log_density], {x: points}, len(points))
    return log_mean(np.where(box.contains(points), log_densities - log_proposal, -np.inf))


def _objective(log_density: Expr, x: Expr) -> Objective:
    """An expression as a function of one flat vector, evaluated by NumPy."""
    (slope,) = graph.gradient(log_density, [x])
    direction = graph.variable("direction", x.shape)
    (bend,) = graph.pullback([(slope, direction)], [x])
    axes = np.eye(x.size).reshape(x.size, *x.shape)

    def value_and_grad(at: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = graph.evaluate([log_density, slope], {x: at.reshape(x.shape)})
        return float(value), gradient.ravel()

    def hessian(at: np.ndarray) -> np.ndarray:
        given = {x: np.broadcast_to(at.reshape(x.shape), axes.shape), direction: axes}
        return graph.evaluate_many([bend], given, x.size)[0].reshape(x.size, x.size)

    return Objective(value_and_grad, hessian)
