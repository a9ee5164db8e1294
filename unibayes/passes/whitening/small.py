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


class Factored(NamedTuple):
    """L D L', where L is lower triangular with ones on its diagonal."""

    lower: Matrix
    """The entries before the diagonal."""
    pivots: Vector

    @classmethod
    def identity_plus(cls, a: Matrix) -> "Factored":
        lower: Matrix = []
        pivots: Vector = []
        for i, row in enumerate(a):
            scaled = cls(lower, pivots).solve(row[:i])
            lower.append([x if is_zero(x) else x / d for x, d in zip(scaled, pivots, strict=True)])
            pivots.append(less(1 + row[i], dot(scaled, lower[i])))
        return cls(lower, pivots)

    def solve(self, b: Vector) -> Vector:
        """L⁻¹ b."""
        x: Vector = []
        for row, entry in zip(self.lower, b, strict=True):
            x.append(less(entry, dot(row, x)))
        return x

    def log_determinant(self, count: int) -> Expr:
        """Summed over `count` groups."""
        return graph.broadcast(m.log(functools.reduce(operator.mul, self.pivots)), (count,)).sum()

    def whiten(self, slope: Vector, w: Vector, z: Vector) -> tuple[Vector, Vector]:
        """z from w and w from z, if z is normal with this precision, and this slope at 0."""
        value, inverse, pulls = list(w), list(z), self.solve(slope)
        for i in reversed(range(len(w))):
            below, root = [row[i] for row in self.lower[i + 1 :]], m.sqrt(self.pivots[i])
            value[i] = less((pulls[i] / root + w[i]) / root, dot(below, value[i + 1 :]))
            inverse[i] = total([z[i], dot(below, z[i + 1 :])]) * root - pulls[i] / root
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
