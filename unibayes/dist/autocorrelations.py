"""The Durbin-Levinson recursion, between an autoregression's coefficients and its partial
autocorrelations. It is stationary exactly when those all lie strictly between -1 and 1.
"""

from unibayes import math as m
from unibayes.graph import Value


def from_partials(partials: Value) -> Value:
    """The coefficients, along the last axis."""
    coefficients = partials[..., :1]
    for lag in range(1, partials.shape[-1]):
        last = partials[..., lag : lag + 1]
        coefficients = m.concatenate([coefficients - last * coefficients[..., ::-1], last], -1)
    return coefficients


def predictors(coefficients: Value) -> list[Value]:
    """The coefficients of the best prediction from 1, 2, ... and finally all of the lags."""
    found = [coefficients]
    while found[0].shape[-1] > 1:
        rest, last = found[0][..., :-1], found[0][..., -1:]
        found.insert(0, (rest + last * rest[..., ::-1]) / (1 - last * last))
    return found


def to_partials(coefficients: Value) -> Value:
    """The partial autocorrelations, along the last axis."""
    return m.concatenate([x[..., -1:] for x in predictors(coefficients)], -1)
