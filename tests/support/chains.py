"""Simulated chains, as (element, chain, draw), on both sides of the limits of a diagnosis."""

import numpy as np
from scipy import signal, special


def _correlated(rng, shape, rho):
    """Standard normal chains, with a lag-one correlation for each element."""
    x = rng.normal(size=shape)
    for row, r in zip(x, np.broadcast_to(rho, len(x)), strict=True):
        row[:, 1:] *= np.sqrt(1 - r**2)
        row[:] = signal.lfilter([1], [1, -r], row)
    return x


def _usual(rng, shape):
    return _correlated(rng, shape, rng.uniform(-0.6, 0.3, shape[0]))


def _each(rng, shape, low, high):
    return rng.uniform(low, high, (shape[0], 1, 1))


def _stretch(rng, shape, longest):
    """For each element, a run of draws in its first chain, of up to this share of it."""
    length = _each(rng, shape, 0.01, longest) * shape[2]
    since = np.arange(shape[2]) - _each(rng, shape, 0, 1) * (shape[2] - length)
    return (since >= 0) & (since < length) & (np.arange(shape[1])[:, None] == 0)


def slow(rng, shape):
    return _correlated(rng, shape, 1 - 10 ** rng.uniform(-1.5, -0.3, shape[0]))


def antithetic(rng, shape):
    return -slow(rng, shape) * (-1) ** np.arange(shape[2])


def partly_slow(rng, shape):
    drift = _correlated(rng, shape, 1 - 10 ** rng.uniform(-3, -1, shape[0]))
    return _usual(rng, shape) + _each(rng, shape, 0, 0.5) * drift


def shifted(rng, shape):
    offsets = _each(rng, shape, 0, 0.25) * rng.normal(size=(*shape[:2], 1))
    return _correlated(rng, shape, rng.uniform(-0.9, 0.3, shape[0])) + offsets


def rescaled(rng, shape):
    return _usual(rng, shape) * np.exp(_each(rng, shape, 0, 0.3) * rng.normal(size=(*shape[:2], 1)))


def stuck(rng, shape):
    x, creeps = _usual(rng, shape), _each(rng, shape, 0, 1) < 0.5
    return np.where(_stretch(rng, shape, 0.15), _each(rng, shape, -3, 3) + 0.01 * creeps * x, x)


def excursion(rng, shape):
    return _usual(rng, shape) + _stretch(rng, shape, 0.15) * _each(rng, shape, -5, 5)


def neck(rng, shape):
    return _usual(rng, shape) * np.where(_stretch(rng, shape, 0.3), 1e-3, 1)


def funnel(rng, shape):
    return _usual(rng, shape) * np.exp(_each(rng, shape, 0, 3) * slow(rng, shape))


def heavy_tailed(rng, shape):
    return np.tan(np.pi * (special.ndtr(partly_slow(rng, shape)) - 0.5))


def skewed(rng, shape):
    return np.exp(_each(rng, shape, 0, 6) * rescaled(rng, shape))


def two_modes(rng, shape):
    return _usual(rng, shape) + 20 * (slow(rng, shape) > _each(rng, shape, 0, 3))


def rejecting(rng, shape):
    """As a random walk, which stays longer where it is far out."""
    x = _usual(rng, shape)
    moves = rng.random(shape) < _each(rng, shape, 0.3, 1) / (1 + _each(rng, shape, 0, 2) * x**2)
    return np.take_along_axis(x, np.maximum.accumulate(moves * np.arange(shape[2]), -1), -1)


def whole_numbers(rng, shape):
    return np.round(_each(rng, shape, 0.15, 4) * partly_slow(rng, shape))


KINDS = [
    *(slow, antithetic, partly_slow, shifted, rescaled, stuck, excursion, neck),
    *(funnel, heavy_tailed, skewed, two_modes, rejecting, whole_numbers),
]
