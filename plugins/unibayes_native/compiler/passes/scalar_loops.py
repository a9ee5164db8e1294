"""Write out the small arrays in a long scan's step as scalars, as in a filter with a few states.

Buys: the carries stay in registers, with one for both halves of a symmetric matrix. What is the
same at every step is no array, and `recurrences` can take the step apart.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.cells import MOVES, Cells, TooVariedError, has_cells
from unibayes_native.compiler.passes.recurrences import Recurrence

Exprs = list[Expr]
_FEWEST_STEPS = 17
_LARGEST_CARRY = 36
_MOST_OPERATIONS = 4000
_ROOM_IF_SPARSE = 5.5  # Most of the arithmetic on a seasonal filter's covariance folds away.
_MOST_CHOICES = 3


def in_scalars(outputs: Sequence[Expr]) -> Exprs:
    order, items = graph.topological(outputs), defaultdict[Expr, Exprs](list)
    for node in order:
        if node.op == "item":
            items[node.args[0]].append(node)
    if not items:
        return list(outputs)
    new, columns = dict[Expr, Expr](), dict[Expr, Exprs]()
    for node in (node for node in order if node not in new):
        new[node] = graph.with_args(node, [new[arg] for arg in node.args])
        if node in items and not node.is_known and _is_worth_it(loop := _with_constants(node)):
            parts = _written_out(loop, new[node].args, [x.detail for x in items[node]], columns)
            for item, elements in zip(items[node], parts, strict=True):
                columns[new.setdefault(item, _assembled(elements, item.shape))] = elements
    return [new[node] for node in outputs]


def _with_constants(scan: Expr) -> graph.Loop:
    """A scan's loop with the constants that it closes over put back, such as sparse indices."""
    loop: graph.Loop = scan.detail
    pairs = zip(loop.closed, loop.split(scan.args)[2], strict=True)
    known = {inner: x for inner, x in pairs if x.op == "constant"}
    updates, outputs = loop.replay([known.get(x, x) for x in loop.inputs])
    return dataclasses.replace(loop, updates=tuple(updates), outputs=tuple(outputs))


def _is_worth_it(loop: graph.Loop) -> bool:
    body = graph.topological([*loop.inputs, *loop.updates, *loop.outputs])
    cost = sum(x.size * (x.args[0].shape[-1] if x.op == "matmul" else 1) for x in body)
    has_square = any(x.ndim == 2 and x.shape[0] == x.shape[1] for x in loop.carries)
    room = _ROOM_IF_SPARSE if has_square and any(x.op == "scatter" for x in body) else 1
    return (
        loop.length >= room * _FEWEST_STEPS
        and cost <= room * _MOST_OPERATIONS
        and all(x.size <= room * _LARGEST_CARRY for x in loop.inputs)
        and all(x.size and has_cells(x) for x in body)
    )


def _written_out(
    loop: graph.Loop, args: Sequence[Expr], positions: list[int], columns: dict[Expr, Exprs]
) -> list[Exprs]:
    """The elements of some of a scan's items: scalars, or columns with a value for each step."""
    init, xs, closed = loop.split(args)
    cells, outside, n = Cells(), dict[Expr, Expr](), len(init)
    operands = [_elements(x, x.shape) for x in (*init, *closed)]
    operands[n:n] = [
        columns[x] if len(columns.get(x, ())) * len(x) == x.size else _elements(x, x.shape[1:])
        for x in xs
    ]

    def stand_in(x: Expr) -> int:
        if x.op == "constant" and not x.shape:
            return cells.number(x)
        return cells.number(outside.setdefault(x, graph.variable("outside")))

    firsts = [x for elements in operands[:n] for x in elements]
    given = [stand_in(x) for elements in operands[n:] for x in elements]
    carries = [cells.number(graph.variable("carry")) for _ in firsts]

    def step(carries: list[int]) -> tuple[dict[Expr, np.ndarray], list[int]]:
        values = dict(zip(loop.inputs, _split(carries + given, loop.inputs), strict=True))
        for x in graph.topological(loop.updates + loop.outputs, stop=values):
            values[x] = cells.of(x, [values[arg] for arg in x.args])
        return values, [i for x in loop.updates for i in np.ravel(values[x]).tolist()]

    # Carries that start alike and get the same update are one.
    (values, updates), twins = step(carries), dict[tuple[int, int], int]()
    keys = zip(map(stand_in, firsts), updates, strict=True)
    carries = [twins.setdefault(key, carry) for key, carry in zip(keys, carries, strict=True)]
    if len(twins) < len(carries):
        values, updates = step(carries)

    at = cells.nodes.__getitem__
    wanted = [[*map(at, np.ravel(values[(loop.carries + loop.stacked)[p]]))] for p in positions]
    lasts, stacks = Recurrence(
        {at(carry): first for carry, first in zip(carries, firsts, strict=True)},
        {at(carry): at(update) for carry, update in zip(carries, updates, strict=True)},
        {inner: x for x, inner in outside.items()},
        loop.length,
        loop.reverse,
    ).solve(
        [x for p, xs in zip(positions, wanted, strict=True) if p < n for x in xs],
        [x for p, xs in zip(positions, wanted, strict=True) if p >= n for x in xs],
    )
    return [
        [(lasts if p < n else stacks)[x] for x in xs]
        for p, xs in zip(positions, wanted, strict=True)
    ]


def _elements(x: Expr, each: graph.Shape) -> Exprs:
    """A scalar or a column for each position in the last axes, which have the shape `each`."""
    if x.is_known:
        (data,) = graph.evaluate([x])
        table = data.reshape(-1, int(np.prod(each))).T
        return [graph.constant(a[0] if (a == a[0]).all() else a.copy()) for a in table]
    whole = [x[(..., *position)] if each else x for position in np.ndindex(each)]
    try:
        cells, numbers = _traced(x)
    except TooVariedError:
        return whole
    for i, column in enumerate(numbers.reshape(-1, len(whole)).T):
        first, *rest = np.unique(column)
        if len(rest) < _MOST_CHOICES:
            whole[i] = cells.nodes[first]
            for other in rest:
                whole[i] = graph.apply("where", column == other, cells.nodes[other], whole[i])
    return whole


def _traced(x: Expr) -> tuple[Cells, np.ndarray]:
    """The elements of an array that is made from a few numbers, as a filter's matrices are."""
    cells, values = Cells(_LARGEST_CARRY), dict[Expr, np.ndarray]()
    order = graph.topological([x])
    sources = {y for y in order if y.size <= _LARGEST_CARRY and y.op not in {*MOVES, "constant"}}
    order = graph.topological([x], stop=sources)
    if not all(has_cells(y) and y.op != "variable" for y in order):
        raise TooVariedError

    def value(y: Expr) -> np.ndarray:
        if y not in values and y.op == "constant":
            values[y] = cells.of(y, [])
        elif y not in values:
            numbers = [cells.number(y[i] if i else y) for i in np.ndindex(y.shape)]
            values[y] = np.reshape(numbers, y.shape).astype(int)
        return values[y]

    for y in (y for y in order if y.op != "constant"):
        is_indexed = y.op in ("take", "scatter") and y.args[1].op == "constant"
        values[y] = cells.of(y, [value(arg) for arg in (y.args[:1] if is_indexed else y.args)])
    return cells, value(x)


def _assembled(elements: Exprs, shape: graph.Shape) -> Expr:
    """Each column stays whole in memory, where vector loops can use it."""
    if len(elements) == 1 or not elements[0].shape:
        return (graph.stack(elements, 0) if elements[1:] else elements[0]).reshape(shape)
    planes = graph.stack(elements, 0).reshape(*(n for n in shape[1:] if n != 1), shape[0])
    return graph.moveaxis(planes, -1, 0).reshape(shape)


def _split(numbers: list[int], like: Sequence[Expr]) -> list[np.ndarray]:
    parts = np.split(np.array(numbers, int), np.cumsum([x.size for x in like]))
    return [part.reshape(x.shape) for part, x in zip(parts, like, strict=False)]
