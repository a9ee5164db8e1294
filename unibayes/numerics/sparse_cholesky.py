"""A = L D Lᵀ for many sparse matrices of one pattern, and the entries of A⁻¹ on that pattern.

Unknowns that are not neighbours can be eliminated at once, so the factor is built in a few rounds
of array operations (Liu 1985, multiple minimum degree). What is left when the rounds stop paying is
nearly dense, and goes to LAPACK. The inverse Z follows the rounds backwards (Takahashi, Fagan and
Chin 1973): for a pivot p with the column l of L,

    Z[i, p] = -Σⱼ Z[i, j] l[j],    Z[p, p] = 1 / D[p] - Σᵢ l[i] Z[i, p].

CHOLMOD's bindings need a C compiler, and the libraries that need none do not give these entries.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from unibayes.limits import require_memory

# A pivot is cheaper in a round than in LAPACK while its neighbours are under this share of all.
_MOST_SHARE = 1 / 6
# What a round costs, in the units of the pivots * size² that it saves.
_COST_OF_ROUND, _COST_OF_ENTRY = 1e6, 100
_REMEDY = "Use fewer crossed effects, or NUTS on the whole model."


class _Round(NamedTuple):
    pivots: slice
    entries: slice
    """Where their columns are stored, end to end."""
    starts: np.ndarray
    rows: np.ndarray
    """Of each entry."""
    pair_starts: np.ndarray
    partners: np.ndarray
    """For each entry in turn, those of its column up to itself."""
    targets: np.ndarray
    """Where the product of each pair is subtracted."""


class Pattern:
    """The order of elimination for the symmetric matrices with entries at (`rows`, `columns`).

    Each entry is listed once, in either triangle. Unknowns of one `kind`, such as the levels of a
    factor, are eliminated together where they can be.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray, kind: np.ndarray) -> None:
        self.size = size = len(kind)
        rounds = list(_rounds(rows, columns, kind))
        first = np.concatenate([np.zeros(0, int), *(pivots for pivots, _ in rounds)])
        self.order = np.concatenate([first, np.setdiff1d(np.arange(size), first)])
        self.place = np.argsort(self.order)
        self.sparse, self.dense = len(first), size - len(first)
        keys = [np.sort(self.place[p] * size + self.place[i]) for _, (p, i) in rounds]
        self._keys = np.concatenate([np.zeros(0, int), *keys])
        self.corner = self.sparse + len(self._keys)
        """The storage holds the pivots, then their columns, and from here the dense corner."""
        pairs = (np.bincount(self._keys // size).astype(float) ** 2).sum() / 2
        require_memory(
            4 * self.dense**2 + 6 * pairs, f"the Cholesky factor for {size:,} effects", _REMEDY
        )
        self.addresses = self._address(self.place[rows], self.place[columns])
        self.rounds: list[_Round] = []
        pivot, entry = 0, self.sparse
        for (pivots, _), own in zip(rounds, keys, strict=True):
            self.rounds.append(self._round(slice(pivot, pivot + len(pivots)), entry, own))
            pivot, entry = pivot + len(pivots), entry + len(own)

    def factorize(self, values: np.ndarray) -> "Factor | None":
        """The factor of the matrix with these entries; None unless it is positive definite."""
        from scipy.linalg import lapack

        a = np.zeros(self.corner + self.dense**2)
        a[self.addresses] = values
        for step in self.rounds:
            if not (a[step.pivots] > 0).all():
                return None
            products = a[step.entries][step.partners]
            a[step.entries] /= np.repeat(a[step.pivots], np.diff(step.starts))
            products *= np.repeat(a[step.entries], np.diff(step.pair_starts))
            np.subtract.at(a, step.targets, products)
        if self.dense and lapack.dpotrf(self.corner_of(a), True, False, overwrite_a=True)[1]:
            return None
        factor = Factor(self, a)
        return factor if np.isfinite(factor.log_determinant) else None

    def corner_of(self, stored: np.ndarray) -> np.ndarray:
        """A view of the dense part, in LAPACK's order. Only its lower triangle is used."""
        return stored[self.corner :].reshape(self.dense, self.dense).T

    def _address(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        low, high = np.minimum(i, j), np.maximum(i, j)
        in_corner = self.corner + (low - self.sparse) * self.dense + high - self.sparse
        places = np.where(low < self.sparse, low, in_corner)
        below = np.flatnonzero((low < self.sparse) & (low < high))
        places[below] = self.sparse + self._keys.searchsorted(low[below] * self.size + high[below])
        return places

    def _round(self, pivots: slice, entry: int, keys: np.ndarray) -> _Round:
        columns, rows = np.divmod(keys, self.size)
        starts = columns.searchsorted(np.arange(pivots.start, pivots.stop + 1))
        firsts = starts[columns - pivots.start]
        counts = np.arange(len(keys)) - firsts + 1
        pair_starts = np.concatenate([[0], np.cumsum(counts)])
        partners = np.arange(pair_starts[-1]) + np.repeat(firsts - pair_starts[:-1], counts)
        targets = self._address(np.repeat(rows, counts), rows[partners])
        entries = slice(entry, entry + len(keys))
        return _Round(pivots, entries, starts, rows, pair_starts, partners, targets)


class Factor:
    """One matrix, factorised."""

    def __init__(self, pattern: Pattern, stored: np.ndarray) -> None:
        from scipy.sparse import csr_array

        self._pattern, self._stored = pattern, stored
        self._pivots, self._corner = stored[: pattern.sparse], pattern.corner_of(stored)
        self.log_determinant = np.log(self._pivots).sum() + 2 * np.log(np.diag(self._corner)).sum()
        self._columns = [
            csr_array((stored[x.entries], x.rows, x.starts), (len(x.starts) - 1, pattern.size))
            for x in pattern.rounds
        ]

    def solve(self, b: np.ndarray) -> np.ndarray:
        """A⁻¹ b, for a vector or for columns."""
        from scipy.linalg import lapack

        pattern = self._pattern
        x = b[pattern.order]
        for step, columns in zip(pattern.rounds, self._columns, strict=True):
            x -= columns.T @ x[step.pivots]
        x[: pattern.sparse] = (x[: pattern.sparse].T / self._pivots).T
        if pattern.dense:
            x[pattern.sparse :] = lapack.dpotrs(self._corner, x[pattern.sparse :], lower=True)[0]
        return self._backwards(x)

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """A vector or columns of covariance A⁻¹, from standard normal ones."""
        from scipy.linalg import solve_triangular

        first, rest = np.split(noise, [self._pattern.sparse])
        rest = solve_triangular(self._corner, rest, trans="T", lower=True, check_finite=False)
        return self._backwards(np.concatenate([(first.T / np.sqrt(self._pivots)).T, rest]))

    def inverse_entries(self) -> np.ndarray:
        """The entries of A⁻¹ at the places where those of A were given."""
        from scipy.linalg import lapack
        from scipy.sparse import csr_array

        pattern, z = self._pattern, self._stored.copy()
        if pattern.dense:
            lapack.dpotri(pattern.corner_of(z), lower=True, overwrite_c=True)
        for step in reversed(pattern.rounds):
            column, known = self._stored[step.entries], z[step.targets]
            half = csr_array((known, step.partners, step.pair_starts), (len(column),) * 2)
            diagonal = known[step.pair_starts[1:] - 1]
            z[step.entries] = diagonal * column - half @ column - half.T @ column
            count = len(step.starts) - 1
            owners = np.repeat(np.arange(count), np.diff(step.starts))
            lost = np.bincount(owners, column * z[step.entries], count)
            z[step.pivots] = 1 / self._pivots[step.pivots] - lost
        return z[pattern.addresses]

    def _backwards(self, x: np.ndarray) -> np.ndarray:
        for step, columns in zip(self._pattern.rounds[::-1], self._columns[::-1], strict=True):
            x[step.pivots] -= columns @ x
        return x[self._pattern.place]


def _rounds(
    rows: np.ndarray, columns: np.ndarray, kind: np.ndarray
) -> Iterator[tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]]:
    """Each round's pivots, and the (pivot, neighbour) of each entry of their columns."""
    from scipy.sparse import csr_array, eye_array

    left = np.arange(len(kind))
    links = csr_array((np.ones(len(rows), bool), (rows, columns)), (len(left),) * 2)
    links = links + links.T + eye_array(len(left), dtype=bool)
    while len(left):
        is_pivot = _independent_pivots(links, kind[left])
        if is_pivot.sum() * float(len(left)) ** 2 < _COST_OF_ROUND + _COST_OF_ENTRY * links.nnz:
            return
        pivots, left = left[is_pivot], left[~is_pivot]
        border = links[is_pivot][:, ~is_pivot]
        p, i = border.nonzero()
        yield pivots, (pivots[p], left[i])
        links = links[~is_pivot][:, ~is_pivot] + border.T @ border


def _independent_pivots(links: Any, kind: np.ndarray) -> np.ndarray:
    """The unknowns that come before all their neighbours, by their kind's degree and their own.

    Ties are broken in a scrambled order, so that a chain loses a third of its links in each round.
    """
    degree, size = np.diff(links.indptr), len(kind)
    of_kind = np.bincount(kind, degree)[kind] / np.bincount(kind)[kind]
    is_cheap = degree - 1 <= _MOST_SHARE * size
    scrambled = np.random.default_rng(0).permutation(size)
    rank = np.argsort(np.lexsort((scrambled, degree, of_kind, ~is_cheap)))
    return is_cheap & (np.minimum.reduceat(rank[links.indices], links.indptr[:-1]) == rank)
