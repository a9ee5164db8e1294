"""Look past the warm-up's draws for a plateau: a rare wide tail, or a shoulder.

Steps that are made for a normal are turned back where the density stops falling like one. So a
chain would miss such mass, and its draws would show nothing amiss. A few rays are probed for it.

Along a ray, a log-concave density falls ever faster, so the tangent far out passes above the
centre. On a plateau it passes well below.
"""

from collections.abc import Callable

import numpy as np

Density = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From rows of y, which is nearly standard normal, to the log density and the force at each."""

_RAYS = 4  # Of each kind.
_RADII = (6.0, 6.0, 4.0)
_FEW_COORDINATES, _LEFT_OUT = 16, 0.05
_WELL_BELOW, _OUT_OF_REACH = 2.0, 11.0  # In log density.


def towards_plateaus(density: Density, y: np.ndarray, force: np.ndarray) -> np.ndarray:
    """Which coordinates lead to one. `y` has centred draws as rows, and `force` their forces."""
    rays, (centre,) = _likeliest_rays(y, y + force), density(np.zeros_like(y[:1]))[0]
    for radius in _RADII:
        far = radius * rays / np.linalg.norm(rays, axis=1, keepdims=True)
        far = far[np.isfinite(far).all(1)]
        height, pull = density(far)
        tangent = height - np.vecdot(pull, far)
        found = far[(tangent < centre - _WELL_BELOW) & (height > centre - _OUT_OF_REACH)]
        if len(found):
            return _main_coordinates(found / radius)
        rays = far + pull  # Towards where the density most exceeds a normal's.
    return np.zeros(y.shape[1], dtype=bool)


def _main_coordinates(rays: np.ndarray) -> np.ndarray:
    """Those that make up most of some unit ray; or all, if they are so few that it costs little."""
    shares = rays**2
    rising = np.sort(shares)
    least = np.where(rising.cumsum(1) > _LEFT_OUT, rising, np.inf).min(1, keepdims=True)
    return (shares >= least).any(0) | (rays.shape[1] <= _FEW_COORDINATES)


def _likeliest_rays(y: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The directions, and the axes, in which some draw was pulled back most weakly."""
    slack = y * residuals
    axes = np.argsort(-slack.max(0))[:_RAYS]
    along_axes = np.zeros((len(axes), y.shape[1]))
    along_axes[np.arange(len(axes)), axes] = y[slack[:, axes].argmax(0), axes]
    return np.vstack([along_axes, residuals[np.argsort(-slack.sum(1))[:_RAYS]]])
