"""The error function and the normal's log CDF in vector arithmetic, for probits and censoring.

All come from erfcx(x) = exp(x²) erfc(x). For x >= 0, (1 + 2x) erfcx(x) is near 1, and so smooth in
t = (x - 3.75) / (x + 3.75) that one polynomial fits it all (Shepherd and Laframboise 1981).
"""

import functools
import math

import numpy as np
from numpy.polynomial import chebyshev

from unibayes_native.compiler.codegen.foreign import scipy_special
from unibayes_native.compiler.codegen.ir import Value
from unibayes_native.compiler.codegen.special import Unary, decay, log, out_of_line, polynomial

_MIDDLE, _TERMS, _POINTS = 3.75, 24, 2048
_ERF_SERIES = [
    2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(13)
]


@functools.cache
def _erfcx_series() -> list[float]:
    from scipy.special import erfcx

    def excess(t: np.ndarray) -> np.ndarray:
        x = _MIDDLE * (1 + t) / (1 - t)
        return (1 + 2 * x) * erfcx(x) - 1

    # Far more points than terms, so that SciPy's rounding errors average out.
    angles = np.pi * (np.arange(_POINTS) + 0.5) / _POINTS
    series = 2 * np.mean(np.cos(np.outer(range(_TERMS), angles)) * excess(np.cos(angles)), 1)
    series[0] = series[0] / 2 + 1
    return np.asarray(chebyshev.cheb2poly(series)).tolist()


def _erfcx(x: Value) -> Value:
    return polynomial(1 - 2 * _MIDDLE / (x + _MIDDLE), _erfcx_series()) / (1 + 2 * x)


def _erfc(x: Value) -> Value:
    tail = _erfcx(abs(x)) * decay(x * x)
    return (x < 0).choose(2 - tail, tail)


def _erf(x: Value) -> Value:
    far = (1 - _erfc(abs(x))).intrinsic("copysign", x)
    return (abs(x) < 0.5).choose(x * polynomial(x * x, _ERF_SERIES), far)


def _log_ndtr(z: Value) -> Value:
    scaled, exponent = 0.5 * _erfcx(abs(z) * math.sqrt(0.5)), 0.5 * z * z
    tail = scaled * decay(exponent)
    rest = 1 - tail
    lost = ((1 - rest) - tail) / rest  # As in log1p.
    return log((z < 0).choose(scaled, rest)) + (z < 0).choose(-exponent, lost)


def _in_vectors(name: str, body: Unary) -> Unary:
    return lambda x: scipy_special(name, x) if x.width == 1 else out_of_line(name, body, x)


erf = _in_vectors("erf", _erf)
erfc = _in_vectors("erfc", _erfc)
log_ndtr = _in_vectors("log_ndtr", _log_ndtr)
