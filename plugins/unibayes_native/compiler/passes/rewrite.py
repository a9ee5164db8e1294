"""Apply rules until none fires, sharing equal subexpressions and folding what is known.

Buys: every value is computed once, and whatever depends only on data is computed at compile time.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from unibayes import graph
from unibayes.graph import Expr

Rule: TypeAlias = Callable[[Expr, graph.Ranges], Expr | None]
"""Gives a better node of the same shape and value, or None. The operands are already rewritten."""

_COMMUTATIVE = {"add", "multiply", "times", "equal", "not_equal", "logical_and", "logical_or"}
_DISCONTINUOUS = graph.LOGICAL | {"floor"}


class Rules:
    """A table of rules, by the operation that they match, tried in the order of declaration."""

    def __init__(self, *tables: "Rules") -> None:
        self.by_op: dict[str, list[Rule]] = {}
        for table in tables:
            for op, rules in table.by_op.items():
                self.by_op.setdefault(op, []).extend(rules)

    def on(self, *ops: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for op in ops:
                self.by_op.setdefault(op, []).append(rule)
            return rule

        return register


def rewrite(outputs: Sequence[Expr], rules: Rules, ranges: graph.Ranges) -> list[Expr]:
    """`outputs`, rewritten. `ranges` knows which unknowns are sure to be finite."""
    outputs, order = _with_exact_quotients(outputs)
    done: dict[Expr, Expr] = {}
    shared: dict[Hashable, Expr] = {}
    replaced: dict[Expr, tuple[Hashable, Expr]] = {}
    tried: dict[Hashable, Expr] = {}  # Ends the search if rules ever lead back to a node.
    stack = order[::-1]
    while stack:
        node = stack.pop()
        if node in done:
            continue
        if node in replaced:
            key, replacement = replaced.pop(node)
            done[node] = shared[key] = done[replacement]
            continue
        args = [done[arg] for arg in node.args if arg in done]
        if len(args) < len(node.args):
            stack += [node, *reversed(node.args)]
            continue
        new = graph.with_args(node, args)
        if (key := _key(new)) in shared:
            done[node] = shared[key]
            continue
        better = _improve(new, rules, ranges)
        # Rules tell apart orders of the operands that the key does not.
        if better is not None and (attempt := (key, *map(id, args))) not in tried:
            tried[attempt] = new
            replaced[node] = key, better
            stack += [node, better]
            continue
        if new.op in ("scan", "odeint"):
            new = _rewrite_body(new, rules, ranges)
            shared[_key(new)] = new
        done[node] = done[new] = shared[key] = new
    return [done[node] for node in outputs]


def _with_exact_quotients(outputs: Sequence[Expr]) -> tuple[Sequence[Expr], list[Expr]]:
    """Hide from the rules each division that a floor or a comparison reads: 49 * (1 / 49) < 1.

    Gives the outputs, and their nodes in order.
    """

    def is_division(x: Expr) -> bool:
        return x.op == "divide" and not x.is_known

    order = graph.topological(outputs)
    readers = {x for x in order if x.op in _DISCONTINUOUS and any(map(is_division, x.args))}
    if not readers:
        return outputs, order
    new: dict[Expr, Expr] = {}
    for node in order:
        args = [new[arg] for arg in node.args]
        if node in readers:
            args = [Expr("quotient", x.args, x.shape) if is_division(x) else x for x in args]
        new[node] = graph.with_args(node, args)
    outputs = [new[node] for node in outputs]
    return outputs, graph.topological(outputs)


def _improve(node: Expr, rules: Rules, ranges: graph.Ranges) -> Expr | None:
    if not node.size and node.op != "constant":
        return graph.constant(np.zeros(node.shape))
    for rule in rules.by_op.get(node.op, ()):
        if (better := rule(node, ranges)) is not None:
            return better
    # A broadcast or a transpose of data is free as a view, and would cost memory as a copy.
    if node.is_known and node.op not in ("constant", "broadcast", "transpose", "scan"):
        (value,) = graph.evaluate([node.args[0] / node.args[1] if node.op == "quotient" else node])
        if node.op in graph.LOGICAL and value.min() == value.max():
            return filled(value.min(), node.shape)
        return graph.constant(value)
    return None


def _rewrite_body(node: Expr, rules: Rules, ranges: graph.Ranges) -> Expr:
    loop: graph.Loop = node.detail
    n = len(loop.carries)
    pairs = zip(loop.inputs[n:], node.args[n:], strict=True)
    known = {inner: bounds for inner, outer in pairs if (bounds := ranges[outer]) is not None}
    body = rewrite(loop.updates + loop.outputs, rules, graph.Ranges(known))
    loop = dataclasses.replace(loop, updates=tuple(body[:n]), outputs=tuple(body[n:]))
    return Expr(node.op, node.args, node.shape, loop)


def _key(node: Expr) -> Hashable:
    if node.op == "variable":
        return id(node)
    if node.op == "constant":
        array = np.asarray(node.detail.array, dtype=float, order="C")
        return node.shape, array.tobytes() if array.size < 8 else hashlib.sha1(array.data).digest()
    if node.op in _COMMUTATIVE:
        a, b = map(id, node.args)
        return (node.op, a, b) if a < b else (node.op, b, a)
    return node.op, node.shape, node.detail, *map(id, node.args)


def filled(value: float, shape: graph.Shape) -> Expr:
    return graph.broadcast(graph.constant(float(value)), shape)


def source_of(x: Expr) -> Expr:
    """`x` before it was broadcast."""
    return x.args[0] if x.op == "broadcast" else x


def literal(x: Expr) -> float | None:
    """The one number that fills `x`, if it is a scalar constant or its broadcast."""
    x = source_of(x)
    return float(x.detail.array.item()) if x.op == "constant" and x.size == 1 else None
