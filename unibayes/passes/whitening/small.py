"""Small matrices, one for each group, written out entry by entry.

An entry is a vector over the groups. So all the algebra fuses into one loop over them, and NumPy
too is far quicker than it is with a stack of tiny matrices.
"""

import functools
import operator
from collections.abc import Iterable
from typing import NamedTuple

from unibayes import graph
from unibayes import math as m
from unibayes.graph import Expr, Value

WIDEST = 4
Vector = list[Value]
Matrix = list[Vector]
"""By rows. An entry that is the integer 0 costs nothing."""


def columns(x: Expr, count: int) -> Vector:
    """The columns of `x` as a matrix of `count` rows. One that is uniform is a scalar."""
    width, narrow = x.size // count, before_broadcasting(x)
    if narrow.is_known and not graph.evaluate([narrow])[0].any():
        return [0] * width
    if narrow.size == 1:
        return [narrow.reshape(())] * width
    if narrow.size == width == narrow.shape[-1]:
        return list(narrow.reshape(width))
    x = graph.broadcast(narrow, x.shape)
    return [x.reshape(count)] if width == 1 else list(x.reshape(count, width).T)


def from_columns(parts: Vector, shape: graph.Shape) -> Expr:
    return (parts[0] if len(parts) == 1 else m.stack(parts, -1)).reshape(shape)


def total(parts: Iterable[Value]) -> Value:
    kept = [x for x in parts if not is_zero(x)]
    return functools.reduce(operator.add, kept) if kept else 0


def dot(a: Iterable[Value], b: Iterable[Value]) -> Value:
    """Of as many entries as the shorter has."""
    return total(x * y for x, y in zip(a, b, strict=False) if not (is_zero(x) or is_zero(y)))


def less(a: Value, b: Value) -> Value:
    return a if is_zero(b) else a - b


def transposed(a: Matrix) -> Matrix:
    return [list(column) for column in zip(*a, strict=True)]


def product(a: Matrix, b: Matrix) -> Matrix:
    return [[dot(row, column) for column in transposed(b)] for row in a]


class Gaussian(NamedTuple):
    """A normal z in each group, with the precision L D L' for a unit lower triangular L."""

    lower: Matrix
    """The entries of L before its diagonal."""
    pivots: Vector
    means: Vector
    """Of L' z."""

    @classmethod
    def tilted(cls, information: Matrix, slope: Vector) -> "Gaussian":
        """A standard normal times the exponential of a quadratic, with this slope at 0."""
        lower: Matrix = []
        pivots: Vector = []
        for i, row in enumerate([*information, slope]):
            scaled: Vector = []
            for before, entry in zip(lower, row, strict=False):
                scaled.append(less(entry, dot(before, scaled)))
            lower.append([x / d for x, d in zip(scaled, pivots, strict=True)])
            pivots += [less(1 + x, dot(scaled, lower[i])) for x in row[i : i + 1]]
        return cls(lower[:-1], pivots, lower[-1])

    @classmethod
    def regressed(cls, design: Matrix, outcomes: Vector) -> tuple["Gaussian", Value]:
        """A standard normal, given outcomes ~ Normal(design z, 1); and their Mahalanobis square.

        Gentleman's (1973) rotations take in one row at a time. They form no cross-products, in
        which a large design would round the prior away.
        """
        size = len(design[0])
        lower: Matrix = [[0] * i for i in range(size + 1)]
        pivots: Vector = [1] * size
        squares = []
        for row, outcome in zip(design, outcomes, strict=True):
            x, weight = [*row, outcome], graph.constant(1.0)
            for j in range(size):
                if is_zero(x[j]):
                    continue
                old, pivots[j] = pivots[j], pivots[j] + weight * x[j] ** 2
                share = 1 / pivots[j]
                rotation = [old * share, weight * x[j] * share]
                for i in range(j + 1, size + 1):
                    entry, lower[i][j] = lower[i][j], dot(rotation, [lower[i][j], x[i]])
                    x[i] = less(x[i], dot([x[j]], [entry]))
                weight *= rotation[0]
            squares.append(weight * x[size] ** 2)
        return cls(lower[:-1], pivots, lower[-1]), total(squares)

    def log_jacobian(self, count: int) -> Expr:
        """Of `whiten`, summed over `count` groups."""
        determinant = functools.reduce(operator.mul, self.pivots)
        return -graph.broadcast(m.log(determinant), (count,)).sum() / 2

    def whiten(self, w: Vector, z: Vector) -> tuple[Vector, Vector]:
        """z from a standard w, and w from z."""
        value, inverse = list(w), list(z)
        for i in reversed(range(len(w))):
            below, root = [row[i] for row in self.lower[i + 1 :]], m.sqrt(self.pivots[i])
            value[i] = less(self.means[i] + w[i] / root, dot(below, value[i + 1 :]))
            inverse[i] = total([z[i] - self.means[i], dot(below, z[i + 1 :])]) * root
        return value, inverse


def is_zero(x: Value) -> bool:
    return isinstance(x, int) and not x


def before_broadcasting(x: Expr) -> Expr:
    """An expression that broadcasts to `x`, and is as small as elementwise operations allow."""
    new: dict[Expr, Expr] = {}
    for node in graph.topological([x]):
        args = [new[arg] for arg in node.args]
        if node.op == "broadcast":
            new[node] = args[0]
        elif node.op in graph.ELEMENTWISE and max(arg.size for arg in args) < node.size:
            new[node] = graph.apply(node.op, *args)
        else:
            new[node] = node
    return new[x]
