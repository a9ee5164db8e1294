"""The mode of each closed form.

Once Q's form in a latent is known, its gradient at a few points gives its coefficients: the
weighted counts, sums and scatters of the usual formulas. So one compiled gradient serves them all.
"""

from collections.abc import Callable

import numpy as np

from unibayes_native.em.closed_forms import Form

Slope = Callable[[np.ndarray], np.ndarray]

# A step that changes a scale by more would be lost to rounding, so it takes several.
_MOST_RATIO = 1e6
_EDGE = 1e-14


def mode_of(form: Form, x: np.ndarray, here: np.ndarray, slope: Slope) -> np.ndarray:
    """The mode, from the gradient `here` at `x`. What Q says nothing of stays where it is."""
    match form.kind:
        case "quadratic":
            mode = _quadratic(x, here, slope)
        case "power":
            mode = _power(x, here, slope, form.exponent)
        case "matrix":
            mode = _matrix(x, here, slope, form.exponent)
        case "chance":
            mode = _chance(x, slope)
        case "simplex":
            counts = np.maximum(x * here, _EDGE * np.abs(x * here).sum(-1, keepdims=True))
            mode = counts / counts.sum(-1, keepdims=True)
    return np.where(np.isfinite(mode), mode, x)


def _quadratic(x: np.ndarray, here: np.ndarray, slope: Slope) -> np.ndarray:
    """Weighted least squares. The gradient is linear, so its differences are exact."""
    steps = np.maximum(np.abs(x), 1)
    precision = np.array([here - slope(x + step) for step in np.diag(steps)]) / steps[:, None]
    if not np.isfinite(precision).all():
        return x
    scale = np.sqrt(np.where(np.diag(precision) > 0, np.diag(precision), np.inf))
    values, vectors = np.linalg.eigh(precision / scale / scale[:, None])
    pull = vectors.T @ (here / scale)
    return x + vectors @ np.where(values > 1e-13, pull / values, 0) / scale


def _power(x: np.ndarray, here: np.ndarray, slope: Slope, p: float) -> np.ndarray:
    """With xᵖ taken c times, the derivative in log c is a - c b, which vanishes at c = a / b."""
    doubled = x * 2 ** (1 / p)
    once, twice = x * here / p, doubled * slope(doubled) / p
    return x * _ratio(2 * once - twice, once - twice) ** (1 / p)


def _matrix(x: np.ndarray, here: np.ndarray, slope: Slope, p: float) -> np.ndarray:
    """The same for each eigenvalue, in the basis where `x` is the identity."""
    factor = np.linalg.cholesky(x)

    def whitened(g: np.ndarray) -> np.ndarray:
        return p * factor.swapaxes(-1, -2) @ (g + g.swapaxes(-1, -2)) @ factor

    once, twice = whitened(here), whitened(2**p * slope(2**p * x))
    if not np.isfinite(once + twice).all():
        return x
    a = np.trace(2 * once - twice, axis1=-2, axis2=-1)[..., None] / x.shape[-1]
    b, vectors = np.linalg.eigh(once - twice)
    root = factor @ vectors * _ratio(a, b)[..., None, :] ** (p / 2)
    return root @ root.swapaxes(-1, -2)


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    least = np.maximum(a, b) / _MOST_RATIO
    return np.where(least > 0, np.maximum(a, least) / np.maximum(b, least), 1)


def _chance(x: np.ndarray, slope: Slope) -> np.ndarray:
    """x (1 - x) times the derivative is a - (a + b) x, a line through the mode."""
    low, high = (slope(np.full(x.shape, at)) for at in (0.25, 0.75))
    return np.clip(0.25 + 0.5 * low / (low - high), _EDGE, 1 - _EDGE)
