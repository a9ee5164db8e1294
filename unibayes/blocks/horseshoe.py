"""The regularised horseshoe (Piironen and Vehtari 2017), for many predictors of which few matter.

For standardised predictors, b[j] ~ Normal(0, s[j]) with

    1 / s[j]² = 1 / (τ λ[j])² + 1 / c²,    λ[j] ~ HalfCauchy(1),    c² ~ InverseGamma(2, 2 slab²),
    τ ~ HalfCauchy(p₀ / (p - p₀) · scale / √n),

where about p₀ of the p coefficients are thought to be far from 0.
"""

import math

import numpy as np

from unibayes import math as m
from unibayes.blocks import declaring
from unibayes.blocks.declaring import declare, fitted, named
from unibayes.dist import HalfCauchy, InverseGamma, Normal
from unibayes.errors import ModelError
from unibayes.graph import Expr, Value
from unibayes.language import index, latent

_SLAB = 2.0


def horseshoe(name: str, x: Value, *, expected: float | None = None, scale: float = 1.0) -> Expr:
    """A sum of many predictors, which averages 0, under a prior that most of them do nothing.

    It declares the coefficients `name`, in the predictors' units, along `<name>_column`.

    Args:
        name: what the coefficients are called.
        x: a matrix, or a table, whose columns are then matched by name.
        expected: a guess at how many predictors matter; by default a tenth, and at least one.
        scale: the rough size of the outcome's noise. For logits, 2 suits.

    >>> @ub.model
    ... def screen(genes, y):
    ...     ub.observe("y", dist.Normal(ub.blocks.horseshoe("b", genes, expected=2), 1), y)
    >>> screen(np.eye(5, 30), np.ones(5)).latent("b").shape
    (30,)
    """
    matrix, axis = declaring.as_matrix(x, name), f"{name}_column"
    n, p = matrix.shape
    order = index(axis, list(getattr(x, "columns", range(p))))
    if p < 2 or sorted(order) != list(range(len(declaring.labels_of(axis)))):
        raise ModelError(f"{name!r} needs two or more distinct columns, the same as in the fit.")
    expected = max(1, p / 10) if expected is None else expected
    if not 0 < expected < p:
        raise ModelError(f"`expected` must lie between 0 and the {p} columns of {name!r}.")
    matrix = matrix[:, np.argsort(order)]
    centre, spread = fitted(f"{name}_units", [matrix.mean(0), declaring.spread_of(matrix)])
    guess = expected / (p - expected) * scale / math.sqrt(fitted(f"{name}_rows", n))

    overall = declare(f"{name}_global", None, HalfCauchy(guess))
    local = declare(f"{name}_local", None, HalfCauchy(1), dims=axis)
    slab = declare(f"{name}_slab", None, InverseGamma(2, scale=2 * (_SLAB * scale) ** 2))
    free = overall * local
    sd = free / m.sqrt(1 + free**2 / slab) / spread
    coefficients = latent(name, Normal(0, sd), dims=axis)
    return named(matrix - centre, f"{name}_columns", x) @ coefficients
