"""The columns of a formula's terms, with factors kept as codes and never spread into dummies.

A term is a product of numeric variables, times a coefficient for each cell of its factors. Its
columns span some *pieces*: for a set S of its factors, the contrasts among the cells of S, times
the numeric product. As in R, a factor is coded by contrasts with its first level if the term
without that factor is spanned already, and else by all its levels.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.blocks.declaring import counted_dim
from unibayes.blocks.formula.scope import Factor, Numeric, Scope, storable
from unibayes.blocks.formula.variable import Term, name_of_term
from unibayes.graph import Expr, Shape, Value

Piece = tuple[frozenset[Factor], frozenset[Numeric]]
LEVEL: Piece = (frozenset(), frozenset())
"""What an intercept spans."""


@dataclass(frozen=True, eq=False)
class Coded:
    """A term whose coding is settled."""

    name: str
    factors: tuple[Factor, ...]
    contrasts: frozenset[Factor]
    numerics: tuple[Numeric, ...]
    rows: int

    @functools.cached_property
    def numbers(self) -> np.ndarray:
        """The numeric product, as a matrix."""
        return self._product([x.numbers for x in self.numerics])

    @functools.cached_property
    def values(self) -> Value:
        """The same, with latents in the place of guesses."""
        return self._product([x.values for x in self.numerics])

    def _product(self, parts: list[Value]) -> Value:
        product: Value = np.ones((self.rows, 1))
        for part in parts:
            product = (product[:, :, None] * part.reshape(self.rows, 1, -1)).reshape(self.rows, -1)
        return product

    @functools.cached_property
    def sources(self) -> frozenset[str]:
        """The columns of the table that its numbers are computed from."""
        return frozenset().union(*(x.sources for x in self.numerics))

    @property
    def cells(self) -> Shape:
        return tuple(len(x.levels) - (x in self.contrasts) for x in self.factors)

    @property
    def width(self) -> int:
        return math.prod(x.numbers[0].size for x in self.numerics)

    def dims(self) -> list[str]:
        """Of its coefficients: one for each factor, and one if it has several numeric columns."""
        axes = [x.axis(x in self.contrasts) for x in self.factors]
        return [*axes, counted_dim(f"{self.name}_column", self.width)] if self.width > 1 else axes

    def pieces(self) -> Iterator[Piece]:
        whole = [x for x in self.factors if x not in self.contrasts]
        for size in range(len(whole) + 1):
            for some in itertools.combinations(whole, size):
                yield self.contrasts.union(some), frozenset(self.numerics)

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's cell, counted flat, and whether it has one: a reference level has none."""
        place, has_cell = np.zeros(self.rows, np.int64), np.ones(self.rows, bool)
        for factor, size in zip(self.factors, self.cells, strict=True):
            codes = factor.codes - (factor in self.contrasts)
            place, has_cell = place * size + codes, has_cell & (codes >= 0)
        return place * has_cell, has_cell

    def matrix(self, numbers: np.ndarray) -> Any:
        """Its columns as a sparse matrix, with `numbers` for the numeric product."""
        from scipy import sparse

        place, has_cell = self.places()
        rows = np.repeat(np.flatnonzero(has_cell), self.width)
        columns = (place[has_cell, None] * self.width + np.arange(self.width)).ravel()
        shape = (self.rows, math.prod(self.cells) * self.width)
        return sparse.csc_array((numbers[has_cell].ravel(), (rows, columns)), shape=shape)

    def column_name(self, column: int) -> str:
        *cell, part = np.unravel_index(column, (*self.cells, self.width))
        pairs = zip(self.factors, cell, strict=True)
        labels = [str(x.levels[i + (x in self.contrasts)]) for x, i in pairs]
        labels += [str(part)] * (self.width > 1)
        return f"{self.name}[{', '.join(labels)}]" if labels else self.name

    def split(self, coefficients: Expr) -> dict[frozenset[Factor], Expr]:
        """Coefficients for its cells, with one more last axis, as coefficients of its pieces.

        A piece has an axis for each of the term's factors, of length 1 if it lacks that factor.
        """
        pieces = {self.contrasts: coefficients}
        for axis, factor in enumerate(self.factors):
            for key, whole in [] if factor in self.contrasts else list(pieces.items()):
                first = graph.slice_along(whole, axis, range(1))
                rest = graph.slice_along(whole, axis, range(1, len(factor.levels)))
                pieces |= {key: first, key | {factor}: rest - first}
        return pieces

    def joined(self, key: frozenset[Factor], piece: Expr, order: Sequence[Factor]) -> Expr:
        """One of its pieces, as a term with the factors `order` split it, in its own coding."""
        held = [x for x in order if x in key]
        piece = piece.reshape(*(len(x.levels) - 1 for x in held), piece.shape[-1])
        piece = graph.transpose(
            piece, (*(held.index(x) for x in self.factors if x in key), len(held))
        )
        piece = piece.reshape(
            *(len(x.levels) - 1 if x in key else 1 for x in self.factors), self.width
        )
        for axis, factor in enumerate(self.factors):
            if factor in key and factor not in self.contrasts:
                first = np.zeros((*piece.shape[:axis], 1, *piece.shape[axis + 1 :]))
                piece = m.concatenate([first, piece], axis)
        return piece


def code(terms: Sequence[Term], scope: Scope, *, full_rank: bool = False) -> list[Coded]:
    """The terms with their codings, each after its margins.

    Beside an intercept, the cells of a:b have one coefficient too many. `full_rank` then adds the
    margin a, which gives the same model as a / b.
    """
    coded: list[Coded] = []
    spanned: set[Piece] = set()
    waiting = sorted(terms, key=len)[::-1]
    while waiting:
        variables = {x: scope.variable(x) for x in waiting[-1]}
        factors = tuple(x for x in variables.values() if isinstance(x, Factor))
        numerics = tuple(x for x in variables.values() if isinstance(x, Numeric))
        rest = {x: (frozenset(factors) - {x}, frozenset(numerics)) for x in factors}
        contrasts = frozenset(x for x in factors if rest[x] in spanned)
        name = storable(name_of_term(waiting[-1]))
        term = Coded(name, factors, contrasts, numerics, scope.table.rows)
        whole = [x for x in factors if x not in contrasts]
        if full_rank and whole and not spanned.isdisjoint(term.pieces()):
            waiting.append(tuple(key for key, x in variables.items() if x is not whole[-1]))
        else:
            waiting.pop()
            coded.append(term)
            spanned.update(term.pieces())
    return coded
