"""Newton's method for a density in two parts, of which only the leading one has a cheap Hessian.

The Hessian of the remainder is built up from changes in its gradient, by symmetric updates of rank
one (Dennis, Martínez and Tapia 1989, structured secant methods). The steps do not depend on the
units or the centring of the coordinates, so few are needed.
"""

from collections.abc import Iterator

import numpy as np

from unibayes.algorithms.optimize.surface import Surface

_MOST_STEPS = 300
_MOST_HALVINGS = 25
_GAIN_SOUGHT = 1e-10
_GAIN_ALLOWED = 1e-7  # Below it, log densities are too rough to shorten a step by.
_LEAST_EIGENVALUE = 1e-13
_LEAST_COSINE = 1e-4
_REACH = 2.0  # The longest step in a log or a logit.


def secant_steps(surface: Surface, x: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Ever higher points from `x` on, each with its log density."""
    log_density, slope = surface.value_and_grad(x)
    lead, precision = surface.leading_part(x)
    rest = np.zeros_like(precision)
    for _ in range(_MOST_STEPS):
        step, scale = _step(precision + rest, slope, x, surface.is_bounded)
        if not (gain := slope @ step / 2) > _GAIN_SOUGHT:
            return
        for length in 0.5 ** np.arange(_MOST_HALVINGS if gain > _GAIN_ALLOWED else 1):
            is_higher = surface.log_densities(x[None] + length * step)[0] > log_density
            if is_higher and (ahead := surface.value_and_grad(x + length * step))[0] > -np.inf:
                break
        else:
            return
        step, before = length * step, slope - lead
        x, (log_density, slope) = x + step, ahead
        lead, precision = surface.leading_part(x)
        yield x, log_density
        miss = before - (slope - lead) - rest @ step
        lengths = np.linalg.norm(miss / scale) * np.linalg.norm(step * scale)
        if abs(miss @ step) > _LEAST_COSINE * lengths:
            rest += np.outer(miss, miss) / (miss @ step)


def _step(
    precision: np.ndarray, slope: np.ndarray, x: np.ndarray, is_bounded: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A step uphill, and the scale of each coordinate.

    Far out along a log or a logit the surface is level, and shows no way back. So those
    coordinates are damped until they move only a little.
    """
    scale = np.maximum(np.sqrt(np.abs(np.diag(precision))), 1e-3 / np.maximum(np.abs(x), 1))
    values, vectors = np.linalg.eigh(precision / scale / scale[:, None])
    upright = vectors * np.maximum(np.abs(values), _LEAST_EIGENVALUE) @ vectors.T
    reach, damping = np.where(is_bounded, np.maximum(_REACH, np.abs(x) / 2), np.inf), 0 * x
    for _ in range(100):
        step = np.linalg.solve(upright + np.diag(damping), slope / scale) / scale
        if not (is_far := np.abs(step) > reach).any():
            break
        damping[is_far] = np.maximum(2 * damping[is_far], 1e-10)
    return step, scale
