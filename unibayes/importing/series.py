"""Recognise a batch of distributions that depend on earlier rows of their own value as a Markov."""

from typing import Any

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution, Markov
from unibayes.graph import Expr, as_expr


def as_markov(d: Distribution, value: Expr) -> Markov | None:
    """None unless `value` reaches the parameters of `d` row by row, and only through lags.

    A lag is what `loops.scan` makes of a carry: a first row, joined to all rows but the last.
    """
    constraints = d._constraints()
    if constraints.keys() != d.parameters.keys() or value.ndim == len(d.event_shape):
        return None
    batch, whole = value.shape[: value.ndim - len(d.event_shape)], {}
    for key, within in constraints.items():
        x = as_expr(getattr(d, key))
        whole[key] = graph.broadcast(x, batch + x.shape[x.ndim - within.event_rank :])
    rows = _Rows(value, list(whole.values()))
    if not rows.is_complete or rows.now in set(graph.variables(map(rows.of, whole.values()))):
        return None
    law = d._with({key: rows.of(x) for key, x in whole.items()})

    def step(carries: tuple[Expr, ...], xs: tuple[Expr, ...] | None) -> tuple[Distribution, Any]:
        given = dict(zip([*rows.firsts, *rows.stacks], [*carries, *(xs or ())], strict=True))
        return (
            law._map(lambda x: graph.substitute([x], given)[0]),
            lambda y: tuple(graph.substitute(rows.updates, given | {rows.now: y})),
        )

    return Markov(step, tuple(rows.firsts.values()), tuple(rows.stacks.values()) or None)


class _Rows:
    """One row of each array that depends on the series."""

    def __init__(self, value: Expr, outputs: list[Expr]) -> None:
        self.now = graph.variable("value", value.shape[1:])
        self.firsts: dict[Expr, Expr] = {}
        self.updates: list[Expr] = []
        self.stacks: dict[Expr, Expr] = {}
        self._rows, self._length = {value: self.now}, len(value)
        order = graph.topological(outputs)
        self._moving = graph.depends_on(order, [value])
        for node in order:
            if node in self._moving and node is not value and (row := self._row(node)) is not None:
                self._rows[node] = row
        self.is_complete = all(x in self._rows for x in outputs if x in self._moving)

    def of(self, x: Expr) -> Expr:
        if x not in self._rows:
            least = x.args[0] if x.op == "broadcast" else x
            if least.ndim < x.ndim or len(least) == 1:
                shared = least if least.ndim < x.ndim else least[0]
                self._rows[x] = graph.broadcast(shared, x.shape[1:])
            else:
                self._rows[x] = graph.variable("row", x.shape[1:])
                self.stacks[self._rows[x]] = x
        return self._rows[x]

    def _row(self, node: Expr) -> Expr | None:
        if node.shape[:1] != (self._length,):
            return None
        if node.op == "concatenate" and node.detail == 0:
            return self._lag(*node.args) if len(node.args) == 2 else None
        if any(arg in self._moving and arg not in self._rows for arg in node.args):
            return None
        first, shape = node.args[0], node.shape[1:]
        match node.op:
            case op if op in graph.ELEMENTWISE:
                return graph.apply(op, *map(self.of, node.args))
            case "broadcast" if first.ndim == node.ndim:
                return graph.broadcast(self.of(first), shape)
            case "reshape":
                return self.of(first).reshape(shape)
            case "transpose" if node.detail[0] == 0:
                return graph.transpose(self.of(first), tuple(np.subtract(node.detail[1:], 1)))
            case "slice" if node.detail[0] == range(self._length):
                return graph.slice_(self.of(first), node.detail[1:])
            case "concatenate":
                return graph.concatenate(list(map(self.of, node.args)), node.detail - 1)
            case "sum" | "max" if 0 not in node.detail:
                return graph.reduce(node.op, self.of(first), tuple(a - 1 for a in node.detail))
            case "take" if first not in self._moving:
                return graph.take(first, self.of(node.args[1]))
            case "matmul" if node.ndim == 2 and node.args[1] not in self._moving:
                return self.of(first) @ node.args[1]
        return None

    def _lag(self, first: Expr, rest: Expr) -> Expr | None:
        if first in self._moving or rest.op != "slice" or rest.args[0] not in self._rows:
            return None
        if rest.detail != tuple(map(range, (self._length - 1, *rest.args[0].shape[1:]))):
            return None
        carry = graph.variable("carry", first.shape[1:])
        self.firsts[carry] = first[0]
        self.updates.append(self._rows[rest.args[0]])
        return carry
