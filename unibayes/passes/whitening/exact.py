"""Whiten one level of normal effects under a normal outcome exactly, with nothing to measure.

Factor each group's design as Z = Q R, and let r be the residuals without the effects. For effects
loc + F z with z standard, and B = R F / noise,

    e = (Q'r - R loc) / noise ~ Normal(0, I + B B'),    z | e has the precision I + B'B,

and the rest of r is noise alone. So the whitened coordinates are independent standard normals, and
the other latents keep their marginal density, which reads only a few numbers for each group.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist import Normal
from unibayes.graph import Expr
from unibayes.language import Factor, Model
from unibayes.passes.conjugacy.elements import Mismatch
from unibayes.passes.reparameterize import Reparameterized
from unibayes.passes.whitening import small
from unibayes.passes.whitening.effects import MOST_ROTATED, Blocks, Effect
from unibayes.passes.whitening.recognize import effect_of
from unibayes.passes.whitening.regression import Design, Regression, regression_of
from unibayes.passes.whitening.small import Factored, Matrix, Vector
from unibayes.passes.whitening.whiten import white_latent

_ROUNDING = 1e-13  # What is left of a column that depends on those before, as a share of it.
_MOST_FILL, _ALWAYS_AFFORDABLE = 8, 4096  # In products for each gradient.


class _Groups(NamedTuple):
    """Effects as independent groups of a few columns."""

    count: int  # type: ignore[assignment]
    factor: Matrix
    """R."""
    projected: list[np.ndarray]
    """Q'[y X], for each column."""
    remainder: np.ndarray
    """What Q leaves of [y X]."""
    axes: np.ndarray | None = None
    """Each row is a group's direction, if the groups are those of a rotated basis."""

    def split(self, x: Expr) -> Vector:
        parts = small.columns(x, self.count)
        if self.axes is None or isinstance(parts[0], int):
            return parts
        return [self.axes @ x.ravel()]

    def join(self, parts: Vector, shape: graph.Shape) -> Expr:
        return small.from_columns(parts if self.axes is None else [self.axes.T @ parts[0]], shape)


@np.errstate(all="ignore")
def whiten_exactly(standard: Model) -> Reparameterized | None:
    """None unless that serves for all the effects of a model that `standardize` gave."""
    found = [effect for x in standard.latents if (effect := effect_of(standard, x))]
    effects = [x for x in found if isinstance(x, Effect) and type(x.latent.prior) is Normal]
    if not effects or len(effects) < len(found):
        return None
    try:
        regression = regression_of(standard, effects)
        groups = _groups(effects, regression)
    except Mismatch:
        return None
    return _whitened(standard, effects, regression, groups)


def _whitened(
    model: Model, effects: Sequence[Effect], regression: Regression, groups: _Groups
) -> Reparameterized:
    noise, others, count = regression.noise, regression.others, groups.count

    def residuals(data: np.ndarray) -> Expr:
        return data[:, 0] - data[:, 1:] @ others if others.size else graph.constant(data[:, 0])

    locs = [x for effect in effects for x in groups.split(effect.loc)]
    gaps = [
        small.less(residuals(data), small.dot(row, locs)) / noise
        for data, row in zip(groups.projected, groups.factor, strict=True)
    ]
    b = small.product(groups.factor, _block_diagonal([x.root(count, 1 / noise) for x in effects]))
    covariance = Factored.identity_plus(small.product(b, small.transposed(b)))
    errors = zip(covariance.solve(gaps), covariance.pivots, strict=True)
    squares = small.total(x**2 / pivot for x, pivot in errors).sum()
    squares += (residuals(np.linalg.qr(groups.remainder, mode="r")) ** 2).sum() / noise**2
    log_determinant = covariance.log_determinant(count)
    marginal = -(squares + log_determinant) / 2 - len(regression.y) * m.log(noise)
    marginal += regression.log_constant
    factor = Factor(regression.outcome.name, (), marginal, True, len(regression.y))

    white = {x.latent: white_latent(model, x.latent) for x in effects}
    w = [x for e in effects for x in small.columns(e.as_rows(white[e.latent].value), count)]
    z = [x for e in effects for x in groups.split(e.as_rows(e.latent.value))]
    precision = Factored.identity_plus(small.product(small.transposed(b), b))
    values, inverses = precision.whiten([small.dot(x, gaps) for x in small.transposed(b)], w, z)
    formulas, back, start = {}, {}, 0
    for effect in effects:
        shape, end = effect.loc.shape, start + effect.loc.size // count
        formulas[effect.latent.name] = effect.from_rows(groups.join(values[start:end], shape))
        back[white[effect.latent].name] = effect.from_rows(
            small.from_columns(inverses[start:end], shape)
        )
        start = end
    sites = ({regression.outcome: factor} | white).get
    new = model.with_sites(sites(site, site) for site in model.sites)
    return Reparameterized.of(model, new, formulas, back, -precision.log_determinant(count) / 2)


def _block_diagonal(blocks: list[Matrix]) -> Matrix:
    width, rows = sum(map(len, blocks)), list[Vector]()
    for block in blocks:
        rows += [([0] * len(rows) + row + [0] * width)[:width] for row in block]
    return rows


def _groups(effects: Sequence[Effect], regression: Regression) -> _Groups:
    first = effects[0]
    for count in dict.fromkeys([first.loc.size, math.prod(first.loc.shape[:1])]):
        if grouped := _by_group(effects, regression.z, count):
            codes, design = grouped
            return _factored(codes, design, count, _data(regression, count * design.shape[1]))
    is_basis = not isinstance(first, Blocks) and first.has_one_scale
    if len(effects) > 1 or not is_basis or first.loc.size > MOST_ROTATED:
        raise Mismatch("the data tie too many of them together")
    return _rotated(regression.z[0].dense(first.loc.size), _data(regression, first.loc.size))


def _data(regression: Regression, size: int) -> np.ndarray:
    """[y X], unless its dense products with so many effects would cost more than the rows do."""
    width = regression.others.size
    entries = sum(x.coef.size for x in (regression.x, *regression.z))
    if (size + width) * width > _MOST_FILL * entries + _ALWAYS_AFFORDABLE:
        raise Mismatch("the mean has too many other unknowns")
    x = regression.x.dense(max(width, 1))[:, :width]
    return np.column_stack([regression.y, x])


def _by_group(
    effects: Sequence[Effect], designs: list[Design], count: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's group, and what it multiplies that group's columns by; None if it has several."""
    widths = [x.loc.size // count for x in effects]
    if sum(widths) > small.WIDEST or not all(x.divides_into(count) for x in effects):
        return None
    pairs = list(zip(designs, widths, strict=True))
    touched = np.hstack([np.where(x.coef != 0, x.index // width, -1) for x, width in pairs])
    codes = np.maximum(touched.max(1), 0)
    if ((touched >= 0) & (touched != codes[:, None])).any():
        return None
    return codes, np.hstack([Design(x.coef, x.index % width).dense(width) for x, width in pairs])


def _factored(codes: np.ndarray, design: np.ndarray, count: int, data: np.ndarray) -> _Groups:
    """By modified Gram-Schmidt on [Z y X], in all the groups at once."""
    width, left = design.shape[1], np.vstack([design.T, data.T])

    def sums(x: np.ndarray) -> np.ndarray:
        return np.bincount(codes, x, count)

    factor, projected = list[Vector](), []
    for j in range(width):
        squares = sums(left[j] ** 2)
        is_new = squares > _ROUNDING**2 * sums(design[:, j] ** 2)
        q = left[j] * np.where(is_new, squares**-0.5, 0)[codes]
        row = np.array([sums(q * column) for column in left[j:]])
        left[j:] -= q * row[:, codes]
        factor.append([*[0] * j, *map(graph.constant, row[: width - j])])
        projected.append(row[width - j :].T)
    return _Groups(count, factor, projected, left[width:].T)


def _rotated(design: np.ndarray, data: np.ndarray) -> _Groups:
    """Weights that share a scale are independent along the singular vectors of their basis."""
    size = design.shape[1]
    whole = np.linalg.qr(np.hstack([design, data]), mode="r")
    whole = np.pad(whole, [(0, whole.shape[1] - len(whole)), (0, 0)])
    left, values, axes = np.linalg.svd(whole[:size, :size])
    projected = left.T @ whole[:size, size:]
    return _Groups(size, [[graph.constant(values)]], [projected], whole[size:, size:], axes)
