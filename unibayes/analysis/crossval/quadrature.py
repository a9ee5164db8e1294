"""Adaptive Gauss-Hermite quadrature of many small integrals at once (Naylor and Smith 1982).

Newton's method finds each integrand's mode m and the root R of its inverse curvature. Then

    ∫ f(z) dz = |R| Σ_k w_k exp(|x_k|² / 2) f(m + R x_k),

on finer and finer product rules (x, w), until two agree.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

_ORDERS = (1, 3, 6, 10, 18, 32, 60)
_MOST_NODES = 1100
_TOLERANCE = 0.003
_MOST_STEPS, _MOST_HALVINGS = 40, 12
_LEAST_GAIN = 1e-3
_NEAR = 2.0  # In standard deviations: two modes this close are under one rule.


class Integrand(Protocol):
    """Log integrands with the axes (draw, unit), at points with one more axis."""

    def value(self, z: np.ndarray) -> np.ndarray: ...

    def derivatives(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradients and the Hessians."""


class _Modes(NamedTuple):
    z: np.ndarray
    value: np.ndarray
    axes: np.ndarray
    scales: np.ndarray

    @property
    def log_volume(self) -> np.ndarray:
        return np.log(self.scales).sum(-1)

    def at(self, x: np.ndarray) -> np.ndarray:
        return self.z + np.vecdot(self.axes, (self.scales * x)[..., None, :])


@np.errstate(all="ignore")
def log_integrals(f: Integrand, starts: Sequence[np.ndarray]) -> np.ndarray:
    """The log integrals. All of a unit's are NaN if its rules disagree, or it has two modes."""
    modes, other = (_modes(f, start) for start in starts)
    offsets = np.vecdot(modes.axes.mT, (other.z - modes.z)[..., None, :]) / modes.scales
    share = special.expit(other.value + other.log_volume - modes.value - modes.log_volume)
    is_single = ~(np.where(np.abs(offsets).max(-1) > _NEAR, share, 0).mean(0) > _TOLERANCE)

    size = modes.z.shape[-1]
    coarse, has_settled = None, np.zeros_like(is_single)
    for order in (order for order in _ORDERS if order**size <= _MOST_NODES):
        fine = _by_rule(f, modes, order)
        if coarse is not None:
            # The draws with the least integrals count most in leaving out, so weigh both ways.
            weights = (special.softmax(-fine, 0) + special.softmax(fine, 0)) / 2
            has_settled = (weights * np.abs(fine - coarse)).sum(0) < _TOLERANCE
            if (has_settled | ~is_single).all():
                break
        coarse = fine
    return np.where(has_settled & is_single, fine, np.nan)


def _modes(f: Integrand, z: np.ndarray) -> _Modes:
    value = f.value(z)
    for _ in range(_MOST_STEPS):
        slope, hessian = (np.nan_to_num(x, posinf=0, neginf=0) for x in f.derivatives(z))
        is_scalar = z.shape[-1] == 1
        curvatures, axes = (
            (hessian[..., 0], np.ones_like(hessian)) if is_scalar else np.linalg.eigh(hessian)
        )
        modes = _Modes(z, value, axes, (np.abs(curvatures) + 1e-12) ** -0.5)
        pull = np.vecdot(axes.mT, slope[..., None, :]) * modes.scales
        is_moving = (np.vecdot(pull, pull) > _LEAST_GAIN) & np.isfinite(value)
        has_gained = np.zeros_like(is_moving)
        for halvings in range(_MOST_HALVINGS):
            if not (is_waiting := is_moving & ~has_gained).any():
                break
            tried = f.value(trial := modes.at(pull / 2**halvings))
            has_gained |= (is_better := is_waiting & (tried > value))
            z, value = np.where(is_better[..., None], trial, z), np.where(is_better, tried, value)
        if not has_gained.any():
            break
    return modes


def _by_rule(f: Integrand, modes: _Modes, order: int) -> np.ndarray:
    nodes, weights = special.roots_hermitenorm(order)
    log_weights, total = np.log(weights) + nodes**2 / 2, np.zeros(modes.value.shape)
    for node in map(list, itertools.product(range(order), repeat=modes.z.shape[-1])):
        total += np.exp(f.value(modes.at(nodes[node])) - modes.value + log_weights[node].sum())
    return modes.value + modes.log_volume + np.log(total)
