"""The multivariate Student t, of which every adaptive proposal is a mixture."""

import math

import numpy as np
from scipy import special


def log_student_t(square: np.ndarray, df: float, size: int) -> np.ndarray:
    """The standard log density in `size` dimensions, at points of these squared lengths."""
    power = (df + size) / 2
    constant = special.gammaln(power) - special.gammaln(df / 2)
    return constant - size / 2 * math.log(math.pi * df) - power * np.log1p(square / df)
