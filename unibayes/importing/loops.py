"""A scan with everything taken out of it that needs no loop.

Other libraries use a scan for counters, lags and running sums too. Whole-array operations do those
faster, and leave each result depending only on what it uses.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from unibayes import graph
from unibayes.graph import Expr, Value, as_expr
from unibayes.graph.loops import Step, closed_over
from unibayes.graph.vectorize import vectorize
from unibayes.importing.arrays import settled

Nodes = Mapping[Expr, Expr]


def scan(
    step: Step, init: Sequence[Value], xs: Sequence[Value], length: int
) -> tuple[list[Expr], list[Expr]]:
    """The last carries and the stacked outputs of `step(carries, rows) -> (carries, outputs)`."""
    carries = [graph.variable("carry", np.shape(x)) for x in init]
    rows = [graph.variable("row", np.shape(x)[1:]) for x in xs]
    firsts = dict(zip(carries, map(as_expr, init), strict=True))
    stacks = dict(zip(rows, map(as_expr, xs), strict=True))
    updates, outputs = ([as_expr(x) for x in part] for part in step(carries, rows))
    pending = {c: graph.broadcast(x, c.shape) for c, x in zip(carries, updates, strict=True)}
    finals = dict(firsts)

    while length and pending:
        if (carry := next((c for c in pending if _is_direct(c, pending)), None)) is not None:
            after = _after_each_step(carry, pending.pop(carry), firsts[carry], stacks, length)
            stacks[carry] = graph.concatenate([firsts[carry][None], after[:-1]], 0)
            finals[carry] = after[-1]
        elif known := _known_among(pending, firsts, stacks):
            ends, pasts = _loop({c: pending.pop(c) for c in known}, known, firsts, stacks, length)
            finals.update(zip(known, ends, strict=True))
            stacks.update(zip(known, pasts, strict=True))
        else:
            break

    looped = [x for x in outputs if _uses(x, pending)]
    ends, outs = _loop(pending, looped, firsts, stacks, length)
    finals.update(zip(pending, ends, strict=True))
    direct = [x for x in outputs if not _uses(x, pending)]
    stacked = dict(zip([*looped, *direct], outs + vectorize(direct, stacks, length), strict=True))
    results = _tidied([*finals.values(), *(stacked[x] for x in outputs)])
    return results[: len(carries)], results[len(carries) :]


def _loop(
    updates: Nodes, outputs: list[Expr], firsts: Nodes, stacks: Nodes, length: int
) -> tuple[list[Expr], list[Expr]]:
    """What needs no carry is computed for all steps at once, and comes in as rows."""
    body = [*updates.values(), *outputs]
    hoisted = [x for x in closed_over(body, list(updates)) if _uses(x, stacks)]

    def replay(now: list[Expr], row: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        values = graph.substitute(body, dict(zip([*updates, *hoisted], now + row, strict=True)))
        return values[: len(updates)], values[len(updates) :]

    starts = [firsts[carry] for carry in updates]
    return graph.scan(replay, starts, vectorize(hoisted, stacks, length), length)


def _known_among(pending: Nodes, firsts: Nodes, stacks: Nodes) -> list[Expr]:
    """The carries that follow from data alone, such as a mask."""
    needs = {c: set(graph.variables([x])) for c, x in pending.items() if firsts[c].is_known}
    data = {row for row, stack in stacks.items() if stack.is_known}
    while doubtful := [c for c, used in needs.items() if not used <= data | needs.keys()]:
        del needs[doubtful[0]]
    return list(needs)


def _uses(x: Expr, carries: Collection[Expr]) -> bool:
    return any(node in carries for node in graph.variables([x]))


def _increment(carry: Expr, update: Expr) -> Expr | None:
    """d, if the update is carry + d, however the sum is bracketed."""
    terms, others = [update], []
    while terms:
        term = terms.pop()
        if term.op == "add" and term.shape == carry.shape:
            terms.extend(term.args)
        else:
            others.append(term)
    rest = [term for term in others if term is not carry]
    return (
        as_expr(sum(rest[1:], rest[0]) if rest else 0.0) if len(rest) == len(others) - 1 else None
    )


def _is_direct(carry: Expr, pending: Nodes) -> bool:
    """Whether the carry is a lag or a running sum of what is already known at every step."""
    increment = _increment(carry, pending[carry])
    return not _uses(pending[carry] if increment is None else increment, pending)


def _after_each_step(carry: Expr, update: Expr, first: Expr, stacks: Nodes, length: int) -> Expr:
    increment = _increment(carry, update)
    each = update if increment is None else graph.broadcast(increment, carry.shape)
    (stack,) = vectorize([each], stacks, length)
    return stack if increment is None else first + stack.cumsum(0)


def _tidied(outputs: list[Expr]) -> list[Expr]:
    """With x[i], for a counter i, as the plain slice that it is."""
    slices: dict[Expr, Expr] = {}
    for node in graph.topological(outputs):
        if node.op == "take" and node.args[1].is_known and node.args[1].ndim == 1:
            table, index = graph.substitute(node.args[:1], slices)[0], settled(node.args[1], int)
            if (
                len(index)
                and (np.diff(index) == 1).all()
                and 0 <= index[0] <= index[-1] < len(table)
            ):
                slices[node] = table[index[0] : index[-1] + 1]
    return graph.substitute(outputs, slices)
