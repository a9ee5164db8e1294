"""Factor the effects' design as Z = Q R, group by group, and project the residuals on Q.

The residuals are y - X b - W v, for the other unknowns b and v. The few columns of X are projected
now, once. W is wide and sparse, as a crossed factor's design is, so it is projected at each point.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.graph import Expr, Value
from unibayes.passes.conjugacy.elements import Mismatch
from unibayes.passes.whitening import small
from unibayes.passes.whitening.effects import MOST_ROTATED, Blocks, Effect
from unibayes.passes.whitening.regression import MOST_NUMBERS, Design, Regression, Term
from unibayes.passes.whitening.small import Matrix, Vector

_DEPENDENT = 1e-13  # What rounding leaves of a column that depends on those before, as a share.
_ROUNDING = 1e-14  # Of a difference of sums of squares.
_MOST_FILL, _ALWAYS_AFFORDABLE = 4, 4096  # In products for each gradient.
_NARROW, _TALLEST_RUN = 32, 4


class Groups(NamedTuple):
    """Effects as independent groups of a few columns."""

    count: int  # type: ignore[assignment]
    factor: Matrix
    """R."""
    projected: Vector
    """Q' times the residuals."""
    squares: Expr
    """The sum of the squares of what Q leaves of them."""
    rounding: Value = 0
    """The most that rounding adds to that sum."""
    axes: np.ndarray | None = None
    """Each row is a group's direction, if the groups are those of a rotated basis."""

    def split(self, x: Expr) -> Vector:
        parts = small.columns(x, self.count)
        if self.axes is None or small.is_zero(parts[0]):
            return parts
        return [self.axes @ x.ravel()]

    def join(self, parts: Vector, shape: graph.Shape) -> Expr:
        return small.from_columns(parts if self.axes is None else [self.axes.T @ parts[0]], shape)


def group_counts(effects: Sequence[Effect]) -> list[int]:
    """Into how many groups the effects' shapes allow them to fall."""
    shape = min((x.loc.shape for x in effects), key=math.prod)
    size = sum(x.loc.size for x in effects)
    return [
        count
        for count in dict.fromkeys([math.prod(shape), math.prod(shape[:1])])
        if size <= small.WIDEST * count and all(x.divides_into(count) for x in effects)
    ]


def groups_of(effects: Sequence[Effect], regression: Regression) -> Groups:
    """Raises `Mismatch` if the data tie too many of the effects' elements together."""
    first, size = effects[0], sum(x.loc.size for x in effects)
    narrow, wide = _narrow_and_wide(regression, size)
    data = np.column_stack([regression.y, -narrow.design.dense(narrow.unknowns.size)])
    for count in group_counts(effects):
        if grouped := _by_group(effects, regression.z, count):
            return _factored(*grouped, count, data, narrow.unknowns, wide)
    is_basis = len(effects) == 1 and not isinstance(first, Blocks) and first.has_one_scale
    if not is_basis or size > MOST_ROTATED or wide.unknowns.size:
        raise Mismatch("the data tie too many of them together")
    return _rotated(regression.z[0].dense(size), data, narrow.unknowns)


def _narrow_and_wide(regression: Regression, size: int) -> tuple[Term, Term]:
    """Dense products with so many effects must not cost much more than the rows do."""
    terms, rows = regression.others, len(regression.y)
    entries = sum(x.coef.size for x in (*regression.z, *(term.design for term in terms)))

    def is_narrow(term: Term) -> bool:
        return term.unknowns.size <= max(_NARROW, _MOST_FILL * term.design.coef.shape[1])

    for narrow in (terms, list(filter(is_narrow, terms))):
        width, whole = (sum(x.unknowns.size for x in some) for some in (narrow, terms))
        is_cheap = (size + whole) * width <= _MOST_FILL * entries + _ALWAYS_AFFORDABLE
        if is_cheap and rows * width <= MOST_NUMBERS:
            wide = [] if narrow is terms else [x for x in terms if not is_narrow(x)]
            return Term.sum(narrow, rows), Term.sum(wide, rows)
    raise Mismatch("the mean has too many other unknowns")


def _by_group(
    effects: Sequence[Effect], designs: list[Design], count: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's group, and what it multiplies that group's columns by; None if it has several."""
    pairs = [(design, x.loc.size // count) for design, x in zip(designs, effects, strict=True)]
    touched = np.hstack([np.where(x.coef != 0, x.index // width, -1) for x, width in pairs])
    codes = np.maximum(touched.max(1), 0)
    if ((touched >= 0) & (touched != codes[:, None])).any():
        return None
    return codes, np.hstack([Design(x.coef, x.index % width).dense(width) for x, width in pairs])


def _factored(
    codes: np.ndarray, design: np.ndarray, count: int, data: np.ndarray, b: Expr, wide: Term
) -> Groups:
    """By modified Gram-Schmidt on [Z y -X], in all the groups at once."""
    width, left = design.shape[1], np.vstack([design.T, data.T])

    def sums(x: np.ndarray) -> np.ndarray:
        return np.bincount(codes, x, count)

    factor, projected, basis = list[Vector](), [], []
    for j in range(width):
        norms = sums(left[j] ** 2)
        to_unit = np.where(norms > _DEPENDENT**2 * sums(design[:, j] ** 2), norms**-0.5, 0)
        basis.append((left[j].copy(), to_unit))
        q = left[j] * to_unit[codes]
        row = np.array([sums(q * column) for column in left[j:]])
        left[j:] -= q * row[:, codes]
        factor.append([*[0] * j, *map(graph.constant, row[: width - j])])
        projected.append(_residuals(row[width - j :].T, b))
    squares = _squares(left[width:].T, b)
    if not (v := wide.unknowns).size:
        return Groups(count, factor, projected, squares)

    coef, index = wide.design
    # Scaled last, so that an intercept's entries stay small integers, which are stored in a byte.
    along = [k * _sparse_product(x[:, None] * coef, codes, index, count, v) for x, k in basis]
    overlaps = [
        np.bincount(index.ravel(), (x[:, None] * coef).ravel(), v.size) for x in left[width:]
    ]
    whole = (small.total(x * v[i] for x, i in zip(coef.T, index.T, strict=True)) ** 2).sum()
    # Rounding must never make the sum too small, or a tiny noise would have a spike of density.
    rounding = _ROUNDING * (squares + whole)
    squares += whole - small.dot(along, along).sum() + rounding
    squares -= 2 * (_residuals(np.transpose(overlaps), b) * v).sum()
    projected = [x - y for x, y in zip(projected, along, strict=True)]
    return Groups(count, factor, projected, squares, 2 * rounding)


def _rotated(design: np.ndarray, data: np.ndarray, b: Expr) -> Groups:
    """Weights that share a scale are independent along the singular vectors of their basis."""
    size = design.shape[1]
    whole = np.linalg.qr(np.hstack([design, data]), mode="r")
    whole = np.pad(whole, [(0, whole.shape[1] - len(whole)), (0, 0)])
    left, values, axes = np.linalg.svd(whole[:size, :size])
    projected = _residuals(left.T @ whole[:size, size:], b)
    squares = _squares(whole[size:, size:], b)
    return Groups(size, [[graph.constant(values)]], [projected], squares, axes=axes)


def _residuals(data: np.ndarray, b: Expr) -> Expr:
    return data[:, 0] + data[:, 1:] @ b if b.size else graph.constant(data[:, 0])


def _squares(data: np.ndarray, b: Expr) -> Expr:
    return (_residuals(np.linalg.qr(data, mode="r"), b) ** 2).sum()


def _sparse_product(
    entries: np.ndarray, rows: np.ndarray, columns: np.ndarray, count: int, v: Expr
) -> Expr:
    """A matrix of `count` rows times v. Short runs of each row are summed side by side."""
    places, inverse = np.unique(rows[:, None] * v.size + columns, return_inverse=True)
    entries, (rows, columns) = np.bincount(inverse.ravel(), entries.ravel()), divmod(places, v.size)
    height = int(np.clip(len(rows) // (3 * count), 1, _TALLEST_RUN))
    turn, level = divmod(np.arange(len(rows)) - np.searchsorted(rows, rows), height)
    runs, run = np.unique(turn * count + rows, return_inverse=True)
    weights = np.zeros((height, len(runs)))
    index = np.resize(np.arange(v.size), weights.shape)  # Padding in one place would queue there.
    weights[level, run], index[level, run] = entries, columns
    sums = small.total(x * v[i] for x, i in zip(weights, index, strict=True))
    return graph.scatter(sums, graph.constant(runs % count), count)
