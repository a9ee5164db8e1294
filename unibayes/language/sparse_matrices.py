"""SciPy's sparse matrices, made to hand `@` to an expression on their right."""

from typing import Any

from scipy import sparse

from unibayes.graph import Expr


class _Deferring:
    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Expr):
            return other.__rmatmul__(self)
        return super().__matmul__(other)  # type: ignore[misc]


class Array(_Deferring, sparse.csr_array):
    pass


class Matrix(_Deferring, sparse.csr_matrix):
    pass


def deferring(matrix: Any) -> Array | Matrix:
    """The same elements, stored by row. Rows and columns taken from it defer too."""
    return (Matrix if sparse.isspmatrix(matrix) else Array)(matrix)
