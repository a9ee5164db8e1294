"""A normal distribution whose precision is an arrow: small blocks, and a few hubs that join them.

        Q = | A   B |  =  L Lᵀ,     L = | chol A          0       |,     W = (chol A)⁻¹ B.
            | Bᵀ  C |                   |   Wᵀ    chol(C - WᵀW)   |

A is block diagonal, with a block for each group, and blocks of one size are factorised as one
batch. So the cost is linear in the rows and in the groups. Everything is an expression.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes.passes.conjugacy.affine import Rows, require_room
from unibayes.passes.conjugacy.elements import NONE, filled, fixed, folded


class Layout:
    """Which elements are hubs, which share a block, and where each entry of Q is stored."""

    def __init__(self, sizes: Sequence[int], indices: Sequence[np.ndarray]) -> None:
        # The smallest latents are the likely hubs: try each number of them.
        owners = np.repeat(sizes, sizes)
        options = (_blocks(owners <= most, indices) for most in sorted({0, *sizes}))
        self.block = block = min(options, key=_cost)
        is_hub = block == NONE
        self.hubs, self.locals = int(is_hub.sum()), int((~is_hub).sum())
        width = np.where(is_hub, self.hubs, np.bincount(block + 1)[block + 1])
        self.order = np.lexsort((block, width, is_hub))
        self.place = np.argsort(self.order)
        widths, elements = np.unique(width[~is_hub], return_counts=True)
        self.batches = [(int(n // m), int(m)) for m, n in zip(widths, elements, strict=True)]
        """(blocks, elements in each) for every size of block."""
        slots = [np.tile(np.arange(m), n) for n, m in (*self.batches, (1, self.hubs))]
        self.slot = np.concatenate(slots)[self.place]
        self._row = (np.cumsum(width[self.order]) - width[self.order])[self.place]
        self.cross = int(width.sum())
        self.entries = self.cross + self.locals * self.hubs
        require_room(self.entries)

    def address(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Where Q[i, j] is. B and Bᵀ share their places, and one spare place takes NONE."""
        i_is_hub, j_is_hub = self.block[i] == NONE, self.block[j] == NONE
        local, hub = np.where(i_is_hub, j, i), np.where(i_is_hub, i, j)
        across = self.cross + self.place[local] * self.hubs + self.slot[hub]
        places = np.where(i_is_hub == j_is_hub, self._row[i] + self.slot[j], across)
        return np.where((i == NONE) | (j == NONE), self.entries, places)


def _blocks(is_hub: np.ndarray, indices: Sequence[np.ndarray]) -> np.ndarray:
    """A label for each set of elements that rows join once the hubs are set aside."""
    from scipy.sparse import coo_array, csgraph

    ends = []
    for index in indices:
        local = np.where(is_hub[index], NONE, index)
        anchor = np.broadcast_to(local.max(1, keepdims=True, initial=NONE), local.shape)
        joined = (local != NONE) & (local != anchor)
        ends.append([local[joined], anchor[joined]])
    i, j = np.hstack(ends)
    links = coo_array((np.ones(len(i)), (i, j)), shape=(len(is_hub),) * 2)
    return np.where(is_hub, NONE, csgraph.connected_components(links, directed=False)[1])


def _cost(block: np.ndarray) -> float:
    counts = np.bincount(block + 1, minlength=1).astype(float)
    hubs, widths = counts[0], counts[1:]
    return float((widths * (widths + hubs) ** 2).sum() + hubs**3)


class Arrow:
    """The factor of Q, the sum of weight * rowᵀ row over some rows with a weight for each set."""

    def __init__(self, sizes: Sequence[int], parts: Sequence[tuple[Rows, Expr]]) -> None:
        self.layout = layout = Layout(sizes, [rows.index for rows, _ in parts])
        grams = [weight * _gram(rows, layout) for rows, weight in parts]
        (stored,) = folded(sum(grams[1:], grams[0]))
        hubs, start, blocks = layout.hubs, 0, []
        for n, m in (*layout.batches, (1, hubs)):
            block = stored[start : start + n * m * m].reshape(n, m, m)
            blocks.append((block + block.mT) / 2)
            start += n * m * m
        *blocks, corner = blocks
        self._factors = folded(*(x**0.5 if x.shape[-1] == 1 else graph.cholesky(x) for x in blocks))
        self._ties = self._corner = None
        if hubs:
            border = stored[layout.cross : layout.entries].reshape(layout.locals, hubs) / 2
            rest = corner[0]
            if blocks:
                (self._ties,) = folded(self._by_block(border, lower=True))
                rest = rest - self._ties.T @ self._ties
            (self._corner,) = folded(graph.cholesky(rest))
        factors = self._factors + ([] if self._corner is None else [self._corner])
        pivots, diagonal = (
            graph.concatenate([graph.diagonal(x).ravel() for x in xs], 0)
            for xs in (factors, [*blocks, corner][: len(factors)])
        )
        self.log_det_factor = graph.apply("log", pivots).sum()
        self.precision_kept = (pivots * pivots / diagonal).min()
        """The least share of a diagonal entry that survives; rounding grows as its inverse."""

    def solve(self, b: Expr) -> Expr:
        """Q⁻¹ b."""
        b = graph.take(b, fixed(self.layout.order))[:, None]
        local, hub = b[: self.layout.locals], b[self.layout.locals :]
        local = self._by_block(local, lower=True)
        if self._corner is not None:
            hub = hub if self._ties is None else hub - self._ties.T @ local
            hub = graph.solve_triangular(self._corner, hub, lower=True)
        return self.colour(graph.concatenate([local, hub], 0))[:, 0]

    def colour(self, noise: Expr) -> Expr:
        """L⁻ᵀ noise: columns of covariance Q⁻¹ from standard normal ones."""
        local, hub = noise[: self.layout.locals], noise[self.layout.locals :]
        if self._corner is not None:
            hub = graph.solve_triangular(self._corner.T, hub, lower=False)
            local = local if self._ties is None else local - self._ties @ hub
        joined = graph.concatenate([self._by_block(local, lower=False), hub], 0)
        return graph.take(joined, fixed(self.layout.place))

    def quadratic(self, x: Expr) -> Expr:
        """xᵀ Q x."""
        x = graph.take(x, fixed(self.layout.order))[:, None]
        local, hub = x[: self.layout.locals], x[self.layout.locals :]
        parts = [(factor.mT @ part).reshape(-1, 1) for factor, part in self._batched(local)]
        if self._ties is not None:
            parts = [graph.concatenate(parts, 0) + self._ties @ hub]
        if self._corner is not None:
            parts.append(self._corner.T @ hub)
        return graph.apply("square", graph.concatenate(parts, 0)).sum()

    def covariance(self, rows: Rows, event: int) -> np.ndarray:
        """The covariance matrix of each run of `event` rows, when everything is known."""
        coef = graph.evaluate([rows.coef])[0].reshape(-1, event, rows.width, 1)
        index = rows.full_index.reshape(-1, event, rows.width)
        within, shared = self._roots
        block = self.layout.block[index]
        if len(rows.index) == 1:
            through_hubs = coef[..., 0] @ shared[rows.index[0]]
        else:
            through_hubs = sum(coef[:, :, k] * shared[index[..., k]] for k in range(rows.width))
        total = through_hubs @ np.swapaxes(through_hubs, -1, -2)
        # Columns that lie in the same blocks are added first, which leaves few pairs.
        roots: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}
        for k in np.flatnonzero((block != NONE).any((0, 1))):
            root = coef[:, :, k] * within[index[..., k]]
            key = block[..., k].tobytes()
            roots[key] = block[..., k], root + (roots[key][1] if key in roots else 0)
        for block_a, a in roots.values():
            for block_b, b in roots.values():
                total += (block_a[:, :, None] == block_b[:, None]) * (a @ np.swapaxes(b, -1, -2))
        return total

    @cached_property
    def _roots(self) -> list[np.ndarray]:
        """The columns of L⁻ᵀ: those of all blocks laid over each other, and those of the hubs."""
        layout = self.layout
        widest = max((m for _, m in layout.batches), default=0)
        columns = layout.slot[layout.order] + widest * (
            np.arange(len(layout.order)) >= layout.locals
        )
        noise = (columns[:, None] == np.arange(widest + layout.hubs)).astype(float)
        return np.hsplit(graph.evaluate([self.colour(fixed(noise))])[0], [widest])

    def _batched(self, x: Expr) -> Iterator[tuple[Expr, Expr]]:
        start = 0
        for factor, (n, m) in zip(self._factors, self.layout.batches, strict=True):
            yield factor, x[start : start + n * m].reshape(n, m, x.shape[1])
            start += n * m

    def _by_block(self, x: Expr, lower: bool) -> Expr:
        """(chol A)⁻¹ x, or its transpose's."""
        parts = [
            part / factor
            if factor.shape[-1] == 1
            else graph.solve_triangular(factor if lower else factor.mT, part, lower)
            for factor, part in self._batched(x)
        ]
        return graph.concatenate([p.reshape(-1, x.shape[1]) for p in parts], 0) if parts else x


def _gram(rows: Rows, layout: Layout) -> Expr:
    """rowsᵀ rows as it is stored, up to symmetry. Columns that all rows share are one product."""
    is_shared = (rows.index == rows.index[:1]).all(0)
    total = filled(0.0, (layout.entries + 1,))

    def add(values: Expr, i: np.ndarray, j: np.ndarray) -> Expr:
        places = fixed(layout.address(i[..., :, None], j[..., None, :]).ravel())
        return total + graph.scatter(values.ravel(), places, layout.entries + 1)

    if is_shared.any():
        coef, elements = _columns(rows.coef, is_shared), rows.index[0, is_shared]
        total = add(coef.T @ coef, elements, elements)
    if not is_shared.all():
        coef, elements = _columns(rows.coef, ~is_shared), rows.index[:, ~is_shared]
        require_room(coef.size * rows.width)
        twice_if_shared = rows.coef * (1.0 + is_shared)
        total = add(coef[:, :, None] * twice_if_shared[:, None, :], elements, rows.index)
    return total


def _columns(coef: Expr, chosen: np.ndarray) -> Expr:
    return coef if chosen.all() else coef[:, np.flatnonzero(chosen)]


def transposed_product(rows: Rows, y: Expr, size: int) -> Expr:
    """rowsᵀ y, with an element for each of `size`."""
    values = y @ rows.coef if len(rows.index) == 1 else (rows.coef * y[:, None]).ravel()
    return graph.scatter(values, fixed(rows.index.ravel() + 1), size + 1)[1:]
