"""Find columns that the data cannot tell apart, without a dense design matrix.

With columns of length 1, inverse iteration on X'X + εI turns a random vector towards one that X
sends to 0, if there is one. The columns on which that vector lies are aliased.
"""

import math
from collections.abc import Sequence

import numpy as np

from unibayes.blocks.formula.design import Coded

_TOLERANCE = 1e-7
"""On the length of X v, for v of length 1. R's `lm` uses the same."""
_RIDGE = 1e-14
_MOST_COLUMNS = 2000
"""Beside those of the widest term: crossed factors fill the factorisation in."""
_MOST_NAMED = 6


def aliasing(
    terms: Sequence[Coded], numbers: Sequence[np.ndarray], weights: np.ndarray | None
) -> str | None:
    """A sentence that names any aliased columns. `numbers` are the terms' numeric products."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    root = 1.0 if weights is None else np.sqrt(weights)[:, None]
    widths = {term: math.prod(term.cells) * term.width for term in terms}
    widest = max(widths.values(), default=0)
    if not widest:
        return None
    narrow = sorted(terms, key=widths.__getitem__)
    totals = np.cumsum([widths[term] for term in narrow])
    kept = {narrow[-1], *(x for x, n in zip(narrow, totals, strict=True) if n <= _MOST_COLUMNS)}
    pairs = [(x, product) for x, product in zip(terms, numbers, strict=True) if x in kept]
    matrix = sparse.hstack([x.matrix(root * product) for x, product in pairs], format="csc")
    starts = np.cumsum([0] + [widths[x] for x, _ in pairs])

    def name(column: int) -> str:
        place = int(np.searchsorted(starts, column, "right")) - 1
        return repr(pairs[place][0].column_name(column - int(starts[place])))

    lengths = np.sqrt(matrix.multiply(matrix).sum(0))
    if not lengths.all():
        column = int(np.argmin(lengths))
        term, product = pairs[np.searchsorted(starts, column, "right") - 1]
        return f"The coefficient {name(column)} cannot be estimated: {_why(term, product, terms)}."
    matrix = matrix @ sparse.diags_array(1 / lengths)
    gram = sparse.csc_array(matrix.T @ matrix + _RIDGE * sparse.eye_array(len(lengths)))
    factors = splu(gram, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)
    direction = np.random.default_rng(0).standard_normal(len(lengths))
    for _ in range(3):
        direction = factors.solve(direction)
        direction /= np.linalg.norm(direction)
    if np.linalg.norm(matrix @ direction) > _TOLERANCE:
        return None
    aliased = np.flatnonzero(np.abs(direction) > 1e-4 * np.abs(direction).max())
    if len(aliased) > _MOST_NAMED:  # One column stands for each term.
        aliased = aliased[np.unique(np.searchsorted(starts, aliased, "right"), True)[1]]
    names = ", ".join(map(name, aliased[:_MOST_NAMED].tolist())) + ", ..." * (
        len(aliased) > _MOST_NAMED
    )
    return (
        f"The columns of {names} are aliased: some are sums of multiples of the others, so the "
        "data cannot tell their coefficients apart. Leave one term out, or write (1 | g) for a "
        "factor that is nested in another."
    )


def _why(term: Coded, centred: np.ndarray, terms: Sequence[Coded]) -> str:
    """Why a column is 0 once simpler terms have been taken out of it."""
    if centred.any(0).all():
        return "its cell has no rows. Leave that term out, or write it as (1 | a:b)"
    simpler = [x.name for x in terms if x is not term and x.sources and x.sources <= term.sources]
    if not simpler or not np.ptp(term.numbers, axis=0).all():
        return "its column is constant, and so aliased with the intercept. Leave that term out"
    return f"its column is aliased with {', '.join(map(repr, simpler))}. Leave one term out"
