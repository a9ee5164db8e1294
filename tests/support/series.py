"""Gaussian series with their means and covariances, from the equations that define them."""

import functools

import numpy as np
from scipy import linalg, signal

from unibayes import dist

T = 8
STEPS = np.arange(T)
GAUSSIAN = {}


def conditional(mean, cov, seen, values):
    """The mean and covariance of the other elements of a normal vector."""
    gain = np.linalg.solve(cov[seen][:, seen], cov[seen][:, ~seen]).T
    rest = cov[~seen][:, ~seen] - gain @ cov[seen][:, ~seen]
    return mean[~seen] + gain @ (values - mean[seen]), rest


def case(law):
    def register(moments):
        @functools.wraps(moments)
        def series(scale, moments=True, of=moments):
            return (law(scale), *of(scale)) if moments else law(scale)

        GAUSSIAN[moments.__name__] = series

    return register


def _arma(ar, ma, scale):
    weights = signal.lfilter([1, *ma], [1, *-np.array(ar)], np.eye(1, 600)[0])
    return scale**2 * linalg.toeplitz([weights[k:] @ weights[: 600 - k] for k in STEPS])


def _solved(equations, means, scales):
    inverse = np.linalg.inv(equations)
    return inverse @ means, inverse * np.square(scales) @ inverse.T


@case(lambda s: dist.RandomWalk(s, drift=0.2, init=dist.Normal(1, 2)))
def walk(s):
    return 1 + 0.2 * STEPS, 4 + s**2 * np.minimum.outer(STEPS, STEPS)


@case(lambda s: dist.AR([0.5, -0.3, 0.2], s, loc=1))
def autoregression(s):
    return np.ones(T), _arma([0.5, -0.3, 0.2], [], s)


@case(lambda s: dist.AR([0.9, 0.3], s, loc=1, init=dist.Normal(0, 2)))
def explosive(s):
    equations = np.eye(T) - (STEPS > 1)[:, None] * (0.9 * np.eye(T, k=-1) + 0.3 * np.eye(T, k=-2))
    return _solved(equations, np.where(STEPS > 1, -0.2, 0), np.where(STEPS > 1, s, 2))


@case(lambda s: dist.ARMA([0.6, -0.2], [0.4, 0.3], s, loc=-1))
def arma(s):
    return -np.ones(T), _arma([0.6, -0.2], [0.4, 0.3], s)


@case(lambda s: dist.LocalTrend(s, 0.3, init=dist.Normal(1, 2), init_slope=dist.Normal(0.5, 1)))
def trend(s):
    earlier = np.minimum.outer(STEPS, STEPS)
    summed = np.tri(T, k=-1)
    return 1 + 0.5 * STEPS, 4 + s**2 * earlier + summed @ (1 + 0.09 * earlier) @ summed.T


@case(lambda s: dist.Seasonal(4, s, init=dist.Normal(0.5, 2)))
def seasons(s):
    equations = np.where((STEPS > 2)[:, None], np.tri(T) - np.tri(T, k=-4), np.eye(T))
    return _solved(equations, 0.5 * (STEPS <= 2), np.where(STEPS > 2, s, 2))


@case(lambda s: dist.Seasonal(4.5, s, init=dist.Normal(0, 2), harmonics=2))
def waves(s):
    angles = 2 * np.pi * np.subtract.outer(STEPS, STEPS) / 4.5
    weights = 4 + s**2 * np.minimum.outer(STEPS, STEPS)
    return np.zeros(T), weights * (np.cos(angles) + np.cos(2 * angles))
