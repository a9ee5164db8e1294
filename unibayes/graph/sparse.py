"""Products with a SciPy sparse matrix, as gathers that cost only its stored elements."""

import sys
from typing import Any

import numpy as np

from unibayes.errors import DataError, ModelError
from unibayes.graph.arrays import name_of
from unibayes.graph.expr import Expr, constant
from unibayes.graph.shapes import scatter, take

_MOST_PADDING = 4


def is_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def sparse_product(matrix: Any, x: Expr) -> Expr:
    """`matrix @ x`, for a vector or a matrix x."""
    name, rows = name_of(matrix), matrix.tocsr()
    if rows.ndim != 2 or x.ndim not in (1, 2) or rows.shape[1] != len(x):
        raise ModelError(f"The shapes {rows.shape} and {x.shape} do not fit a matrix product.")
    counts, trailing = np.diff(rows.indptr), (1,) * (x.ndim - 1)
    row = np.repeat(np.arange(len(counts)), counts)
    if (bad := ~np.isfinite(rows.data)).any():
        raise DataError(
            f"{repr(name) if name else 'A sparse matrix'} holds {rows.data[bad][0]} in row "
            f"{row[bad][0]}, column {rows.indices[bad][0]}; every element must be a finite number."
        )
    width = max(counts.max(initial=0), 1)
    if width * len(counts) > _MOST_PADDING * (len(row) + len(counts)):
        terms = constant(rows.data.reshape(-1, *trailing), name) * take(x, constant(rows.indices))
        return scatter(terms, constant(row), len(counts))
    # Rows padded to one length stay rows, which the compiler and cross-validation can see.
    values, columns = np.zeros((len(counts), width)), np.zeros((len(counts), width), dtype=int)
    place = row, np.arange(len(row)) - rows.indptr[row]
    values[place], columns[place] = rows.data, rows.indices
    weights = constant(values.reshape(values.shape + trailing), name)
    return (weights * take(x, constant(columns))).sum(1)
