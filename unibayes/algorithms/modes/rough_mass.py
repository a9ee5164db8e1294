"""The mass around a mode from a few hundred gradients, however many coordinates there are.

Each coordinate is scaled so that its row of the Hessian H has length one. Then log det H is the
mean of v' log(H) v over vectors v of random signs, which Lanczos's iteration gives as a Gaussian
quadrature (Ubaru, Chen and Saad 2017). Every mode gets the same vectors, so errors tend to cancel.
"""

import math
from collections.abc import Callable

import numpy as np

from unibayes.algorithms.modes.mass import GAIN_ALLOWED, MOST_COORDINATES, Mode, weigh
from unibayes.engine.compiler import LogDensity, values_and_grads

_VECTORS, _SCALINGS, _STEPS = 8, 4, 20
_SHORTFALL = 0.1
_PROBE = 0.1  # In standard deviations.
_CURVATURES = (1e-4, 1e4)  # The most that is believed at once.


def weigh_any(density: LogDensity, x: np.ndarray, variances: np.ndarray) -> Mode:
    """As closely as the number of coordinates allows."""
    return (weigh if len(x) <= MOST_COORDINATES else weigh_roughly)(density, x, variances)


@np.errstate(all="ignore")
def weigh_roughly(density: LogDensity, x: np.ndarray, variances: np.ndarray) -> Mode:
    """The mode at `x`, with only a width for each coordinate. `variances` are a first guess."""
    size, widths, rng = len(x), np.sqrt(variances), np.random.default_rng(0)
    (value,), (slope,) = values_and_grads(density, x[None])

    def times_precision(rows: np.ndarray) -> np.ndarray:
        reach = _PROBE / (np.abs(rows).max(1, keepdims=True) + np.finfo(float).tiny)
        steps = np.nan_to_num(reach * rows) * widths
        below, above = np.split(values_and_grads(density, x + np.vstack([-steps, steps]))[1], 2)
        return (below - above) * widths / (2 * reach)

    for _ in range(_SCALINGS):
        products = times_precision(rng.choice([-1.0, 1.0], (_VECTORS, size)))
        widths = widths / np.sqrt(np.sqrt((products**2).mean(0)).clip(*_CURVATURES))
    vectors = np.vstack([rng.choice([-1.0, 1.0], (_VECTORS, size)), slope * widths])
    curvatures, weights = _quadratures(times_precision, vectors)
    believed = np.maximum(np.abs(curvatures), _CURVATURES[0])
    log_volumes = np.log(widths).sum() - np.vecdot(weights, np.log(believed))[:-1] / 2
    gain = (weights[-1] / believed[-1]).sum() / 2  # Of Newton's step.
    # An ascent in so many coordinates may stop short, which matters little beside a draw's depth.
    allowed = max(GAIN_ALLOWED, _SHORTFALL * size / 2)
    is_firm = gain < allowed and (weights[:-1] * (curvatures[:-1] <= 0)).sum(1).mean() < 0.1
    log_mass = value + size / 2 * math.log(2 * math.pi) + log_volumes.mean()
    error = math.hypot(log_volumes.std(ddof=1) / math.sqrt(_VECTORS), np.fmin(gain, allowed))
    return Mode(x, widths, float(value), float(log_mass), bool(is_firm), error=float(error))


def _quadratures(
    times: Callable[[np.ndarray], np.ndarray], vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row v, nodes θ and weights w such that v' f(H) v is about Σ w f(θ)."""
    squares = np.vecdot(vectors, vectors)[:, None]
    last, new, length = np.zeros_like(vectors), vectors, np.sqrt(squares)
    tridiagonal = np.zeros((len(vectors), _STEPS, _STEPS))
    for i in range(_STEPS):
        now = np.nan_to_num(new / length)
        new = times(now) - length * last
        tridiagonal[:, i, i] = along = np.vecdot(new, now)
        new, last = new - along[:, None] * now, now
        length = np.linalg.norm(new, axis=1, keepdims=True)
        tridiagonal[:, i + 1 : i + 2, i] = length
    nodes, axes = np.linalg.eigh(np.nan_to_num(tridiagonal, posinf=0, neginf=0))
    return nodes, squares * axes[:, 0] ** 2
