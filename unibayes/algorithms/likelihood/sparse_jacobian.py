"""Sparse Jacobians, by forward differentiation from graph to graph (Griewank and Walther 2008).

Which entries are not zero is worked out now, in NumPy. Their values stay expressions, so they can
be compiled and differentiated again. The Jacobian of a gradient is a sparse Hessian.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr
from unibayes.graph.axes import Action, flow
from unibayes.graph.vectorize import vectorize
from unibayes.passes.conjugacy.elements import MOVES, filled, fixed, sources

_MOST_ENTRIES = 30_000_000
_MOST_DENSITY = 0.1  # Of a known matrix whose zeros are worth finding.


class Entries(NamedTuple):
    """d node[rows] / d variable[columns] = values, with flat positions in the order of the rows."""

    rows: np.ndarray
    columns: np.ndarray
    values: Expr

    def chosen(self, positions: np.ndarray) -> "Entries":
        return Entries(self.rows[positions], self.columns[positions], _at(self.values, positions))


class _Scaled(NamedTuple):
    """Entries whose rows are yet to be multiplied, so that elementwise work is done once a row."""

    entries: Entries
    by: Expr | None = None

    def multiplied(self) -> Entries:
        rows, columns, values = self.entries
        if self.by is None:
            return self.entries
        return Entries(rows, columns, graph.times(values, _at(self.by.ravel(), rows)))


def sparse_jacobians(
    outputs: Sequence[Expr], variable: Expr, *, with_steps: bool = False
) -> list[Entries]:
    """The Jacobian of each output in `variable`.

    `with_steps` keeps an entry, of 0, where the dependence is only through a comparison or a floor.
    """
    every = np.arange(variable.size)
    found = {variable: _Scaled(Entries(every, every, filled(1.0, every.shape)))}
    for node in graph.topological(outputs, stop={variable}):
        # A scan has no value of its own, so each item of it is taken from the scan's operands.
        operands = (node.args[0] if node.op == "item" else node).args
        parts = {i: found[arg] for i, arg in enumerate(operands) if arg in found}
        if not parts or node.op == "scan":
            continue
        if node.op in graph.ELEMENTWISE:
            result = _elementwise(node, parts, with_steps)
        elif node.op == "reshape":
            entries, by = parts[0]
            result = _Scaled(entries, None if by is None else by.reshape(node.shape))
        else:
            result = _Scaled(_rule(node, {i: part.multiplied() for i, part in parts.items()}))
        if result is not None and len(result.entries.rows):
            found[node] = result
    nothing = Entries(every[:0], every[:0], filled(0.0, (0,)))
    return [found[x].multiplied() if x in found else nothing for x in outputs]


def with_sparse_products(x: Expr, variables: Sequence[Expr]) -> Expr:
    """`x` with each product of the variables by a known, sparse matrix written as a gather."""
    order, new = graph.topological([x]), dict[Expr, Expr]()
    live = graph.depends_on(order, variables)
    for node in order:
        new[node] = graph.with_args(node, [new[arg] for arg in node.args])
        if node in live and node.op == "matmul" and node.ndim == 2:
            a, b = new[node].args
            if a.is_known and (product := _sparse_product(a, b)) is not None:
                new[node] = product
            elif b.is_known and (product := _sparse_product(b.T, a.T)) is not None:
                new[node] = product.T
    return new[x]


def _sparse_product(known: Expr, x: Expr) -> Expr | None:
    (matrix,) = graph.evaluate([known])
    if np.count_nonzero(matrix) > _MOST_DENSITY * matrix.size and (matrix != 0).sum(1).max() > 1:
        return None
    i, j = matrix.nonzero()
    return graph.scatter(graph.take(x, fixed(j)) * matrix[i, j, None], fixed(i), len(matrix))


def _elementwise(node: Expr, parts: dict[int, _Scaled], with_steps: bool) -> _Scaled | None:
    shares = []
    for i, (entries, by) in parts.items():
        if (partial := graph.ELEMENTWISE[node.op].partials[i]) is not None or with_steps:
            slope = filled(partial(node, *node.args) if partial else 0.0, node.shape)
            shares.append((entries, slope if by is None else graph.times(by, slope)))
    if not shares:
        return None
    (first, total), *others = shares
    if all(entries is first for entries, _ in others):
        return _Scaled(first, sum((by for _, by in others), total))
    return _Scaled(_added([_Scaled(*share).multiplied() for share in shares]))


def _rule(node: Expr, parts: dict[int, Entries]) -> Entries:
    is_indexed = node.op in ("take", "scatter")
    if is_indexed and not node.args[1].is_known:
        return _added([_by_lanes(node, i, part) for i, part in parts.items()])
    if node.op in MOVES:
        starts = np.cumsum([0, *(arg.size for arg in node.args)])
        joined = _joined([x._replace(rows=x.rows + starts[i]) for i, x in parts.items()])
        rows, positions = _lookup(joined.rows, sources(node))
        return joined.chosen(positions)._replace(rows=rows)
    if node.op in ("sum", "scatter"):
        # Each is the adjoint of a move, which says where every element goes.
        numbers, stand_in = fixed(np.arange(node.size).reshape(node.shape)), graph.isolated(node)
        (places,) = graph.evaluate(graph.pullback([(stand_in, numbers)], stand_in.args[:1]))
        return _added([parts[0]._replace(rows=places.ravel()[parts[0].rows].astype(int))])
    return _added([_by_lanes(node, i, part) for i, part in parts.items()])


def _by_lanes(node: Expr, operand: int, part: Entries) -> Entries:
    """The share of one operand, for an operation that mixes elements.

    Positions along the axes that it keeps are *lanes*, which it never mixes. Within a lane the
    Jacobian is taken to be dense, and one stack of tangents serves all lanes at once.
    """
    x = (node.args[0] if node.op == "item" else node).args[operand]
    flows = [] if node.op == "item" else [flow(node, operand, axis) for axis in range(x.ndim)]
    kept = {axis: to for axis, (action, to) in enumerate(flows) if action is Action.KEEPS}
    span = part.columns.max() + 1
    keys = _lanes(x.shape, list(kept))[part.rows] * span + part.columns
    distinct, which = np.unique(keys, return_inverse=True)
    lanes, columns = np.divmod(distinct, span)
    slots = np.arange(len(lanes)) - lanes.searchsorted(lanes)
    width = int(slots.max()) + 1
    _require_room(width * max(x.size, node.size))
    tangents = _summed(part.values, slots[which] * x.size + part.rows, width * x.size)
    pushed = _push_forward(node, operand, tangents.reshape(width, *x.shape)).ravel()
    rows, positions = _lookup(lanes, _lanes(node.shape, list(kept.values())))
    return Entries(rows, columns[positions], _at(pushed, slots[positions] * node.size + rows))


def _push_forward(node: Expr, operand: int, tangents: Expr) -> Expr:
    """The node's change for each of many changes in an operand: the adjoint of its adjoint."""
    inner = node.args[0] if node.op == "item" else node
    x = inner.args[operand]
    stand_in, tangent = graph.variable("operand", x.shape), graph.variable("tangent", x.shape)
    alone = graph.with_args(inner, [*inner.args[:operand], stand_in, *inner.args[operand + 1 :]])
    alone = graph.item(alone, node.detail) if node.op == "item" else alone
    seed = graph.variable("seed", node.shape)
    (back,) = graph.pullback([(alone, seed)], [stand_in])
    pushed = graph.pullback([(back, tangent)], [seed])
    pushed = graph.substitute(pushed, {seed: graph.zeros_like(seed), stand_in: x})
    return vectorize(pushed, {tangent: tangents}, len(tangents))[0]


def _lanes(shape: graph.Shape, axes: list) -> np.ndarray:
    """For each element, a number for its position along `axes`."""
    lanes, positions = np.zeros(shape, int), np.indices(shape, sparse=True)
    for axis in axes:
        lanes = lanes * shape[axis] + positions[axis]
    return lanes.ravel()


def _lookup(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a position in `wanted` and a position in the sorted `keys` that match."""
    ends = np.cumsum(np.bincount(keys + 1, minlength=wanted.max(initial=0) + 2))
    firsts = np.where(wanted < 0, 0, ends[wanted])
    counts = ends[wanted + 1] - firsts
    _require_room(counts.sum())
    offsets = np.repeat(firsts - np.cumsum(counts) + counts, counts)
    return np.repeat(np.arange(len(wanted)), counts), np.arange(len(offsets)) + offsets


def _joined(parts: list[Entries]) -> Entries:
    rows, columns, values = zip(*parts, strict=True)
    return Entries(np.concatenate(rows), np.concatenate(columns), graph.concatenate(values, 0))


def _added(parts: list[Entries]) -> Entries:
    """The sum, with one entry for each place."""
    span = max(part.columns.max(initial=0) for part in parts) + 1
    keys = [part.rows * span + part.columns for part in parts]
    distinct, places = np.unique(np.concatenate(keys), return_inverse=True)
    shares = np.split(places, np.cumsum([len(own) for own in keys[:-1]], dtype=int))
    first, *others = (
        _summed(part.values, own, len(distinct)) for part, own in zip(parts, shares, strict=True)
    )
    return Entries(distinct // span, distinct % span, sum(others, first))


def _at(values: Expr, positions: np.ndarray) -> Expr:
    return values if _is_range(positions, len(values)) else graph.take(values, fixed(positions))


def _summed(values: Expr, places: np.ndarray, size: int) -> Expr:
    return values if _is_range(places, size) else graph.scatter(values, fixed(places), size)


def _is_range(positions: np.ndarray, size: int) -> bool:
    return len(positions) == size and np.array_equal(positions, np.arange(size))


def _require_room(entries: int) -> None:
    if entries > _MOST_ENTRIES:
        raise UnsupportedError(
            f"they are so tied together that their Hessian takes {math.floor(entries):,} numbers "
            f"to compute, and the limit is {_MOST_ENTRIES:,}"
        )
