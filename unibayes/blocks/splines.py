"""Penalised splines as random effects (Wood 2003; Wood 2017, sections 5.5 and 5.8).

A thin plate spline is a plane plus Σ δ[j] η(|x - knot[j]|), with η(r) = r³ on a line and r² log r
in a plane. Its roughness ∫ |f''|² is δ' E δ, where E = η(knots, knots) and δ is orthogonal to the
planes. The leading eigenvectors of E, scaled to roughness 1, give a basis B in which the penalty
is a normal prior:

    f = plane + B w,    w ~ Normal(0, sd).

On a circle the same eigenvectors are sines and cosines, whose roughness grows as frequency⁴.

B is made orthogonal to the plane over the data, rotated so that its columns are orthogonal too,
and scaled so that sd is the typical size of B w. Beyond the data, a spline on a line is straight.

A tensor product multiplies the functions of each predictor alone. The products that are curved in
the same predictors share an sd (Wood, Scheipl and Faraway 2013).
"""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from unibayes import math as m
from unibayes.blocks import declaring
from unibayes.blocks.declaring import counted_dim, declare, fitted, named, sd_prior, spread_of
from unibayes.dist import Distribution, Normal
from unibayes.errors import ModelError
from unibayes.graph import Expr, Value
from unibayes.language import dim, index, latent

_DEFAULT_SIZES = {1: 20, 2: 40}
_DEFAULT_MARGIN = 5
_KNOTS = {1: 100, 2: 300}
_MOST_FUNCTIONS = 500
_ROWS_PER_BLOCK = 8192


def spline(
    name: str,
    x: Value,
    *,
    k: int | None = None,
    period: float | None = None,
    by: Any = None,
    linear: bool = True,
    scale: float = 1.0,
    sd: Distribution | None = None,
) -> Expr:
    """A smooth function of one or two predictors, which averages 0 over the fitted rows.

    The data choose how smooth. It declares `<name>_slope`, `<name>_sd` and `<name>_weight`.

    Args:
        name: what the function is called.
        x: a column, or two columns in a tuple or a table. Each is standardised.
        k: how many basis functions, which caps the detail: by default 20, and 40 in a plane.
        period: makes a function of one predictor cyclic, with f(x + period) = f(x).
        by: a label for each row. Each label gets its own curve, and its own `sd`.
        linear: False leaves out the straight part, for a model that has it already.
        scale: the rough size of the function.
        sd: the prior of the size of its curved part.

    >>> @ub.model
    ... def seasons(day, heat):
    ...     season = ub.blocks.spline("season", day, period=365, scale=10)
    ...     ub.observe("heat", dist.Normal(12 + season, 2), heat)
    >>> [x.name for x in seasons([10, 100, 190, 280], [2, 11, 24, 13]).latents]
    ['season_sd', 'season_weight']
    """
    inputs = declaring.as_inputs(x, name)
    if inputs.shape[1] > (2 if period is None else 1):
        raise ModelError(
            f"The spline {name!r} has {inputs.shape[1]} inputs, but takes one or two, and only one "
            "if it is cyclic. Add splines together, or use a Gaussian process."
        )
    k = declaring.require_count(_DEFAULT_SIZES[inputs.shape[1]] if k is None else k, 2, "`k`")
    if k > _MOST_FUNCTIONS:
        raise ModelError(f"The spline {name!r} can have k={_MOST_FUNCTIONS} at most, not {k}.")
    if period is None:
        centre, spread = fitted(f"{name}_units", [inputs.mean(0), spread_of(inputs)])
        plane = (inputs - centre) / spread
        raw = _thin_plate(name, plane, k)
    else:
        plane, raw = inputs[:, :0], _fourier(name, inputs, period, k)
    basis = named(_tidied(name, raw, plane), f"{name}_basis", x)
    codes, groups = (None, ()) if by is None else (index(f"{name}_by", by), (f"{name}_by",))
    size = declare(f"{name}_sd", sd, sd_prior(scale), dims=groups or None)
    curve = weighted_sum(name, basis, size[:, None] if groups else size, codes)
    if not linear or period is not None:
        return curve
    dims = (*groups, counted_dim(f"{name}_input", plane.shape[1]))
    slope = declare(f"{name}_slope", None, Normal(0, 2.5 * scale / spread), dims=dims)
    return curve + _combined(named(inputs - centre, f"{name}_inputs"), slope, codes)


def tensor_product(
    name: str, x: Value, *, k: Any = _DEFAULT_MARGIN, by: Any = None, scale: float = 1.0
) -> Expr:
    """The curved part of a surface that may be rougher along one predictor than along another.

    `k` counts the curved functions of each predictor. The model must hold the straight part: the
    predictors and their products.
    """
    inputs = declaring.as_inputs(x, name)
    count = inputs.shape[1]
    if not 2 <= count <= 3 or np.size(k) not in (1, count):
        raise ModelError(f"{name} takes two or three predictors, and one `k` or one for each.")
    sizes = [declaring.require_count(size, 2, "`k`") for size in np.resize(k, count).tolist()]
    if (total := math.prod(size + 2 for size in sizes)) > _MOST_FUNCTIONS:
        raise ModelError(
            f"{name} has {total} functions, and {_MOST_FUNCTIONS} is the most. Lower k."
        )
    centre, spread = fitted(f"{name}_units", [inputs.mean(0), spread_of(inputs)])
    margins = []
    for i, (line, size) in enumerate(zip(((inputs - centre) / spread).T, sizes, strict=True)):
        own, line = f"{name}_margin{i}", line[:, None]
        curves = _tidied(own, _thin_plate(own, line, size), line)
        margins.append({"straight": np.hstack([np.ones_like(line), line]), "curved": curves})
    products = {
        ":".join(kinds): functools.reduce(_row_products, map(operator.getitem, margins, kinds))
        for kinds in itertools.product(("straight", "curved"), repeat=count)
    }
    plane = products.pop(":".join(["straight"] * count))[:, 1:]
    parts = [_tidied(f"{name}_{key}", product, plane) for key, product in products.items()]
    codes, groups = (None, ()) if by is None else (index(f"{name}_by", by), (f"{name}_by",))
    dim(f"{name}_part", list(products))
    sd = declare(f"{name}_sd", None, sd_prior(scale), dims=(*groups, f"{name}_part"))
    part_of = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    basis = named(np.hstack(parts), f"{name}_basis", x)
    return weighted_sum(name, basis, sd[..., part_of], codes)


def _row_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)


def weighted_sum(name: str, basis: np.ndarray, sd: Expr, codes: np.ndarray | None) -> Expr:
    """B w with w ~ Normal(0, sd), and with a w for each label of `<name>_by` if there are codes."""
    dims: tuple[str, ...] = (counted_dim(f"{name}_function", basis.shape[1]),)
    if codes is not None:
        declaring.require_rows(name, len(basis), len(codes))
        dims = (f"{name}_by", *dims)
    return _combined(basis, latent(f"{name}_weight", Normal(0, sd), dims=dims), codes)


def _combined(basis: np.ndarray, weights: Expr, codes: np.ndarray | None) -> Expr:
    return basis @ weights if codes is None else m.sum(basis * weights[codes], -1)


def _thin_plate(name: str, points: np.ndarray, k: int) -> np.ndarray:
    """The k smoothest functions of roughness 1, at standardised points."""
    knots = fitted(f"{name}_knots", _knots(points, max(_KNOTS[points.shape[1]], 2 * k)))
    planes = np.column_stack([np.ones(len(knots)), knots])
    allowed = np.linalg.qr(planes, mode="complete")[0][:, planes.shape[1] :]
    values, vectors = np.linalg.eigh(allowed.T @ _radial(knots, knots) @ allowed)
    values, vectors = values[::-1][:k], vectors[:, ::-1][:, :k]
    # With few distinct points there are few functions; the rest are 0.
    values = np.where(values > 1e-11 * max(values[0], 1), values, np.inf)
    deltas = fitted(f"{name}_deltas", allowed @ vectors / np.sqrt(values))
    blocks = np.array_split(points, 1 + len(points) // _ROWS_PER_BLOCK)
    return np.vstack([_radial(block, knots) @ deltas for block in blocks])


def _knots(points: np.ndarray, count: int) -> np.ndarray:
    """`count` of the distinct points, some of them twice if there are too few."""
    distinct = np.unique(points, axis=0)
    if points.shape[1] > 1:  # Even steps through a sorted grid could keep to one of its lines.
        distinct = np.random.default_rng(0).permutation(distinct)
    return distinct[np.linspace(0, len(distinct) - 1, count).round().astype(int)]


def _radial(points: np.ndarray, knots: np.ndarray) -> np.ndarray:
    from scipy.special import xlogy

    squares = np.square(points[:, None] - knots).sum(-1)
    return squares**1.5 if points.shape[1] == 1 else xlogy(squares, squares)


def _fourier(name: str, x: np.ndarray, period: float, k: int) -> np.ndarray:
    if np.ndim(period) or not 0 < period < np.inf:
        raise ModelError(f"The period of {name!r} must be a positive number, not {period!r}.")
    frequencies = np.arange(1, k // 2 + 1)
    angles = 2 * np.pi * frequencies * (x % period / period)
    return np.hstack([np.sin(angles), np.cos(angles)]) / np.tile(frequencies**2, 2)


def _tidied(name: str, raw: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """The same functions less their planes, orthogonal over the data, and of mean square 1."""
    unpenalised = np.column_stack([np.ones(len(raw)), plane])
    curved = raw - unpenalised @ fitted(f"{name}_planes", declaring.regression(unpenalised, raw))
    squares, rotation = np.linalg.eigh(curved.T @ curved / len(curved))
    # The sign of an eigenvector is arbitrary, and would follow the order of the rows.
    rotation *= np.sign(rotation[np.abs(rotation).argmax(0), range(len(rotation))])
    size = np.sqrt(squares.sum()) if squares.sum() > 1e-16 else 1.0
    return curved @ fitted(f"{name}_rotation", rotation[:, ::-1] / size)
