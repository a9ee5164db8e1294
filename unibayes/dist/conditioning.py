"""Directions in which an information matrix can be formed without losing its digits.

Predictors in the millions, or far from zero, make the matrix overflow or look singular. Its root B
still shows the rank, and the rows of (R⁻¹)ᵀ, for B = QR, are directions that make it the identity.
"""

from collections.abc import Iterable, Sequence

import numpy as np

# Up to these powers of ten in the root, its square can be formed as it stands.
_HARMLESS_CONDITION, _HARMLESS_SIZE = 4, 100
_SINGULAR_CONDITION = 13


def steady_basis(roots: Iterable[np.ndarray], order: Sequence[int]) -> np.ndarray | None:
    """Directions as rows, from the roots at several points; None if all of those are singular.

    They are triangular in `order`, so a Cholesky factor's diagonal changes only by constants.
    """
    basis, least = None, np.inf
    for root in roots:
        sizes = np.abs(root[:, order]).max(0)
        if not (np.isfinite(sizes) & (sizes > 1e-290)).all():
            continue
        triangle = np.linalg.qr(root[:, order] / sizes, mode="r")
        condition = np.log10(np.linalg.cond(triangle))
        harm = max(condition / _HARMLESS_CONDITION, np.abs(np.log10(sizes)).max() / _HARMLESS_SIZE)
        if harm < 1:
            return np.eye(len(order))
        if condition < _SINGULAR_CONDITION and harm < least:
            basis, least = np.empty(triangle.shape), harm
            triangle *= np.sign(np.diag(triangle))[:, None]
            basis[np.ix_(order, order)] = np.linalg.inv(triangle).T / sizes
    return basis
