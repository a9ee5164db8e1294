"""Write out the small arrays in a long scan's step as scalars, as in a filter with a few states.

Buys: the carries stay in registers, and a step is straight-line code with no loops or copies.
"""

import functools
from collections.abc import Sequence

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes.graph.evaluate import RULES
from unibayes_native.compiler.schedule import is_elementwise

Exprs = list[Expr]
_FEWEST_STEPS = 17
_LARGEST_CARRY = 36
_MOST_OPERATIONS = 4000
_MOVES = frozenset(["broadcast", "reshape", "transpose", "slice", "pad", "concatenate"])
_OTHERS = frozenset(["variable", "constant", "sum", "max", "cumsum", "matmul", "take"])


def in_scalars(outputs: Sequence[Expr]) -> Exprs:
    order, new, values = graph.topological(outputs), dict[Expr, Expr](), dict[Expr, Exprs]()
    for node in order:
        if node.op == "item" and node.args[0] in values:
            new[node] = values[node.args[0]][node.detail]
            continue
        new[node] = graph.with_args(node, [new[arg] for arg in node.args])
        if node.op == "scan" and _is_worth_it(node.detail):
            values[node] = _written_out(new[node])
    return [new[node] for node in outputs]


def _is_worth_it(loop: graph.Loop) -> bool:
    body = graph.topological([*loop.inputs, *loop.updates, *loop.outputs])
    cost = sum(x.size * (x.args[0].shape[-1] if x.op == "matmul" else 1) for x in body)
    return (
        loop.length >= _FEWEST_STEPS
        and any(x.shape for x in loop.carries)
        and cost <= _MOST_OPERATIONS
        and all(x.size <= _LARGEST_CARRY for x in loop.inputs)
        and all(x.size and (is_elementwise(x) or x.op in _MOVES | _OTHERS) for x in body)
    )


def _written_out(node: Expr) -> Exprs:
    """The values of a scan's items, from a scan over scalars."""
    loop: graph.Loop = node.detail
    init, xs, closed = loop.split(node.args)
    columns = [x.reshape(len(x), -1)[:, i] for x in xs for i in range(x.size // len(x))]
    # A column of data that never changes, as in a transition matrix, is one number.
    known = graph.evaluate([x for x in columns if x.is_known])
    pairs = zip((x for x in columns if x.is_known), known, strict=True)
    literals = {x: graph.constant(data[0]) for x, data in pairs if (data == data[0]).all()}
    moving = [x for x in columns if x not in literals]

    def step(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
        now = literals | dict(zip(moving, rows, strict=True))
        given = [*carries, *(now[x] for x in columns), *_elements(closed)]
        cells = dict(zip(loop.inputs, _split(given, loop.inputs), strict=True))
        for x in graph.topological(loop.updates + loop.outputs, stop=cells):
            cells[x] = _cells(x, [cells[arg] for arg in x.args])
        updates, stacked = (
            [c for x in xs for c in cells[x]] for xs in (loop.updates, loop.stacked)
        )
        return updates, stacked

    finals, stacks = graph.scan(step, _elements(init), moving, loop.length, loop.reverse)
    lasts = zip(_split(finals, loop.carries), loop.carries, strict=True)
    records = zip(_split(stacks, loop.stacked), loop.stacked, strict=True)
    return [
        *(graph.stack(parts, 0).reshape(x.shape) for parts, x in lasts),
        *(
            graph.moveaxis(graph.stack(parts, 0).reshape(*x.shape, -1), -1, 0)
            for parts, x in records
        ),
    ]


def _cells(node: Expr, args: list[Exprs]) -> Exprs:
    """A node's elements in order, from those of its operands."""
    if is_elementwise(node):
        return [Expr(node.op, operands, ()) for operands in zip(*args, strict=True)]
    if node.op == "constant":
        return [graph.constant(float(x)) for x in np.ravel(node.detail.array)]
    pool, places = [graph.constant(0.0)], []
    for arg, cells in zip(node.args, args, strict=True):
        places.append(len(pool) + np.arange(arg.size).reshape(arg.shape))
        pool += cells

    def combined(op: str, positions: np.ndarray) -> Expr:
        return functools.reduce(functools.partial(graph.apply, op), (pool[i] for i in positions))

    match node.op:
        case "sum" | "max":
            rows = np.moveaxis(places[0], node.detail, range(-len(node.detail), 0))
            op = "add" if node.op == "sum" else "maximum"
            return [combined(op, row) for row in rows.reshape(node.size, -1)]
        case "cumsum":
            rows = np.moveaxis(places[0], node.detail, -1).reshape(-1, node.shape[node.detail])
            sums = {i: combined("add", row[: k + 1]) for row in rows for k, i in enumerate(row)}
            return [sums[i] for i in places[0].flat]
        case "matmul":
            a, b = np.broadcast_arrays(
                places[0][..., None, :], places[1].swapaxes(-1, -2)[..., None, :, :]
            )
            pairs = np.stack([a, b], -1).reshape(node.size, -1, 2)
            products = ([combined("multiply", pair) for pair in row] for row in pairs)
            return [sum(terms[1:], terms[0]) for terms in products]
        case "take":
            columns = places[0].reshape(len(places[0]), -1).T
            return [_chosen([pool[i] for i in column], at) for at in args[1] for column in columns]
    moved = RULES[node.op](node, *(x[None] for x in places))
    return [pool[int(i)] for i in moved.flat]


def _chosen(options: Exprs, index: Expr) -> Expr:
    chosen = options[0]
    for position, option in enumerate(options[1:], 1):
        chosen = graph.apply("where", index >= position, option, chosen)
    return chosen


def _elements(arrays: Sequence[Expr]) -> Exprs:
    return [x.ravel()[i] for x in arrays for i in range(x.size)]


def _split(cells: Exprs, like: Sequence[Expr]) -> list[Exprs]:
    ends = np.cumsum([x.size for x in like])
    return [cells[end - x.size : end] for x, end in zip(like, ends, strict=True)]
