"""Take the skew out of a few coordinates, so that the sampler sees them as nearly normal.

The log of a scale that may be near 0 has a long tail on one side and a wall on the other, and no
one step suits both. So the sampler moves in z, along the hyperbola

    z = d + skew √(width² + d²),    d = x - centre,    -1 < skew < 1.

That is the sinh-arcsinh map of Jones and Pewsey (2009), at their δ = 1. Its slope is bounded, so
neither tail changes its kind. A curve is its centre, width and skew, along a first axis.
"""

from typing import Any

import numpy as np

_SKEWS = np.array([-0.93, -0.85, -0.72, -0.55, -0.35, -0.17, 0.17, 0.35, 0.55, 0.72, 0.85, 0.93])
# In standard deviations. A centre further out fits a wall better, but draws out a tail that is not.
_CENTRE, _WIDTH = 0.6, 1.25
_MOST_TRIED, _MOST_DRAWS = 8, 200
_LEAST_GAIN, _LEAST_SHARE = 0.02, 0.15
_MOST_MISFIT = 0.6  # More comes of strong correlations, which a bend would curve.


def bend(curve: np.ndarray, x: Any) -> Any:
    centre, width, skew = curve[0], curve[1], curve[2]
    return x - centre + skew * np.sqrt(width * width + (x - centre) * (x - centre))


def unbend(curve: np.ndarray, z: Any) -> Any:
    centre, width, skew = curve[0], curve[1], curve[2]
    rest = 1 - skew * skew
    return centre + (z - skew * np.sqrt(rest * width * width + z * z)) / rest


def slopes(curve: np.ndarray, x: Any, gradient: Any) -> tuple[Any, Any]:
    """dz/dx, and the gradient of the log density of z, from that of x."""
    centre, width, skew = curve[0], curve[1], curve[2]
    square = width * width + (x - centre) * (x - centre)
    tilt = skew / np.sqrt(square)
    slope = 1 + tilt * (x - centre)
    return slope, (gradient - tilt * width * width / (square * slope)) / slope


def fit_bends(x: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates that a bend clearly helps, and a row for each one's curve.

    `x` has the draws as rows, and `g` their gradients.
    """
    x, g = (a[:: 1 + (len(x) - 1) // _MOST_DRAWS].T for a in (x, g))
    before = misfit(x, g)
    (hopeful,) = np.nonzero((before > _LEAST_GAIN) & (before < 4 * _MOST_MISFIT))
    tried = hopeful[np.argsort(-before[hopeful])[:_MOST_TRIED]]
    if not len(tried):
        return tried, np.empty((0, 3))
    x, g, before = x[tried, None], g[tried, None], before[tried]
    curves, sd = np.empty((3, len(tried), len(_SKEWS), 1)), x.std(-1)
    curves[0, ..., 0] = x.mean(-1) + _CENTRE * np.sign(_SKEWS) * sd
    curves[1, ..., 0], curves[2, ..., 0] = _WIDTH * sd, _SKEWS
    misfits = misfit(bend(curves, x), slopes(curves, x, g)[1])
    best, after = misfits.argmin(1), misfits.min(1)
    kept = (before - after > np.maximum(_LEAST_GAIN, _LEAST_SHARE * before)) & (
        after < _MOST_MISFIT
    )
    return tried[kept], curves[:, kept, best[kept], 0].T.copy()


def misfit(x: np.ndarray, g: np.ndarray) -> np.ndarray:
    """A Fisher divergence from the nearest normal, for draws along a last axis.

    It is 0 if the gradient is linear in the draw, as a normal's is at any few points.
    """
    x, g = x - x.mean(-1, keepdims=True), g - g.mean(-1, keepdims=True)
    return np.sqrt(np.vecdot(x, x) * np.vecdot(g, g)) / np.abs(np.vecdot(x, g)) - 1
