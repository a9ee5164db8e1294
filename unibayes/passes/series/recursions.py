"""Take the loops out of a graph, so that it shows which step of a series each element uses."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from unibayes import graph
from unibayes.graph import Expr
from unibayes.graph.vectorize import vectorize
from unibayes.passes.conjugacy.elements import Mismatch

Exprs = list[Expr]


class Recursion(NamedTuple):
    """A loop as equations, with time along the first axis: each state equals its update."""

    states: Exprs
    """Variables for the carries that the latents reach, as each step leaves them."""
    updates: Exprs
    values: Exprs
    """The loop's values, in terms of the states."""


def loops_over(outputs: Sequence[Expr], sources: Iterable[Expr]) -> dict[Expr, int]:
    """The scans and running sums that `sources` reach, with their lengths."""
    order = graph.topological(outputs)
    reached = graph.depends_on(order, sources)
    return {
        node: node.detail.length if node.op == "scan" else node.shape[node.detail]
        for node in order
        if node in reached and node.op in ("scan", "cumsum")
    }


def without_loops(
    outputs: Sequence[Expr], sources: Iterable[Expr], settle: Callable[[Recursion], Exprs]
) -> Exprs:
    """`outputs`, in which `settle` gives the values of each loop that `sources` reach."""
    live = set(sources)
    lengths = loops_over(outputs, live)
    longest = max(lengths.values(), default=0)
    new, values = dict[Expr, Expr](), dict[Expr, Exprs]()
    for old in graph.topological(outputs):
        if old.op == "item" and old.args[0] in values:
            new[old] = values[old.args[0]][old.detail]
            continue
        new[old] = node = graph.with_args(old, [new[arg] for arg in old.args])
        # A short running sum is not over time, and stays an ordinary linear map.
        if not lengths.get(old) or (old.op == "cumsum" and 2 * lengths[old] < longest):
            continue
        reached = graph.depends_on(graph.topological(node.args), live)
        is_live = [arg in reached for arg in node.args]
        recursion = _of_scan(node, is_live) if old.op == "scan" else _of_cumsum(node)
        live.update(recursion.states)
        if old.op == "scan":
            values[old] = settle(recursion)
        else:
            (new[old],) = settle(recursion)
    return [new[x] for x in outputs]


def _of_cumsum(node: Expr) -> Recursion:
    steps = graph.moveaxis(node.args[0], node.detail, 0)
    total = graph.variable("state", steps.shape)
    update = _before(graph.zeros_like(steps[0]), total) + steps
    return Recursion([total], [update], [graph.moveaxis(total, 0, node.detail)])


def _of_scan(node: Expr, is_live: list[bool]) -> Recursion:
    loop: graph.Loop = node.detail
    if loop.reverse:
        raise Mismatch("a recursion runs backwards")
    live = {x for x, flag in zip(loop.inputs, is_live, strict=True) if flag}
    for _ in loop.carries:  # The latents may reach one more carry at each step.
        pairs = zip(loop.carries, loop.updates, strict=True)
        live |= {carry for carry, update in pairs if live.intersection(graph.variables([update]))}

    init, xs, closed = loop.split(node.args)
    updates, outputs = loop.replay([*loop.carries, *loop.rows, *closed])
    after = _inert_carries(loop, init, xs, updates, live)
    moving = [i for i, carry in enumerate(loop.carries) if carry in live]
    after |= {i: graph.variable("state", (loop.length, *init[i].shape)) for i in moving}
    before = [_before(first, after[i]) for i, first in enumerate(init)]
    stacks = dict(zip(loop.carries + loop.rows, [*before, *xs], strict=True))
    # An output that is read from the new state then needs neither the old one nor the noise.
    known = {updates[i]: after[i] for i in moving} | stacks
    return Recursion(
        [after[i] for i in moving],
        vectorize([updates[i] for i in moving], stacks, loop.length),
        [
            *(after[i][-1] for i in range(len(init))),
            *vectorize(outputs, known, loop.length),
            *before,
        ],
    )


def _inert_carries(
    loop: graph.Loop, init: Exprs, xs: Exprs, updates: Exprs, live: set[Expr]
) -> dict[int, Expr]:
    """What each step leaves in the carries that no latent reaches, from a loop of their own."""
    inert = [i for i, carry in enumerate(loop.carries) if carry not in live]
    rows = {row: x for row, x in zip(loop.rows, xs, strict=True) if row not in live}

    def step(carries: Exprs, now: Exprs) -> tuple[Exprs, Exprs]:
        pairs = zip([*(loop.carries[i] for i in inert), *rows], carries + now, strict=True)
        following = graph.substitute([updates[i] for i in inert], dict(pairs))
        return following, following

    _, stacks = graph.scan(step, [init[i] for i in inert], list(rows.values()), loop.length)
    return dict(zip(inert, stacks, strict=True))


def _before(first: Expr, after: Expr) -> Expr:
    return graph.concatenate([first[None], after[:-1]], 0)
