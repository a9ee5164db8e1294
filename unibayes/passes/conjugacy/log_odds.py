"""Recognise log odds, however they are spelt, as those of a chance.

Each node is written as a product of powers of some p and of 1 - p, or as the log of one. Log odds
are the log of p / (1 - p), or of its inverse.
"""

from typing import NamedTuple

from unibayes import graph
from unibayes.graph import Expr, Value
from unibayes.passes.conjugacy.elements import MOVES
from unibayes.passes.conjugacy.powers import single_value


class _Odds(NamedTuple):
    """p ** successes * (1 - p) ** failures, or its log."""

    p: Expr
    successes: int = 1
    failures: int = 0
    is_log: bool = False


def chance_of(logits: Value | None) -> Expr | None:
    """The p of which these are the log odds, if they are written so."""
    if not isinstance(logits, Expr):
        return None
    found: dict[Expr, _Odds] = {}
    for node in graph.topological([logits]):
        found[node] = _Odds(node) if node.is_known else _rule(node, found) or _Odds(node)
    match found[logits]:
        case _Odds(p, 1, -1, True):
            return p
        case _Odds(p, -1, 1, True):
            return 1 - p
    return None


def _rule(node: Expr, found: dict[Expr, _Odds]) -> _Odds | None:
    parts = [found[arg] for arg in node.args]
    match node.op, parts:
        case "subtract", [_, _Odds(p, 1, 0, False)] if _is_one(node.args[0]):
            return _Odds(p, 0, 1)
        case "subtract", [_, _Odds(p, 0, 1, False)] if _is_one(node.args[0]):
            return _Odds(p)
        case "subtract", [_Odds(p, -1, 0, False), _] if _is_one(node.args[1]):
            return _Odds(p, -1, 1)
        case "divide", [_, _Odds(p, s, f, False)] if _is_one(node.args[0]):
            return _Odds(p, -s, -f)
        case "log", [_Odds(p, s, f, False)]:
            return _Odds(p, s, f, True)
        case "log1p", _ if node.args[0].op == "negative":
            if (x := found[node.args[0].args[0]])[1:] in ((1, 0, False), (0, 1, False)):
                return _Odds(x.p, x.failures, x.successes, True)
        case "negative", [_Odds(p, s, f, True)]:
            return _Odds(p, -s, -f, True)
        case "multiply" | "divide" | "add" | "subtract", [a, b]:
            if a.is_log == b.is_log == (node.op in ("add", "subtract")) and _are_same(a.p, b.p):
                sign = 1 if node.op in ("multiply", "add") else -1
                s, f = a.successes + sign * b.successes, a.failures + sign * b.failures
                return _Odds(a.p, s, f, a.is_log)
        case op, [first, *_] if op in MOVES - {"pad"} or op == "where":
            moved = range(op == "where", 1 if op == "take" else len(parts))
            first = parts[moved[0]]
            if first[1:] != (1, 0, False) and all(parts[i][1:] == first[1:] for i in moved):
                args = [parts[i].p if i in moved else x for i, x in enumerate(node.args)]
                return first._replace(p=graph.with_args(node, args))
    return None


def _is_one(x: Expr) -> bool:
    return single_value(x) == 1


def _are_same(a: Expr, b: Expr) -> bool:
    """Whether they are one formula, as `p[group]` is when it is written twice."""
    pairs, seen = [(a, b)], set()
    while pairs:
        x, y = pair = pairs.pop()
        if x is y or (id(x), id(y)) in seen:
            continue
        seen.add(tuple(map(id, pair)))
        if x.shape != y.shape:
            return False
        if x.is_known and y.is_known:
            if not graph.evaluate([x == y])[0].all():
                return False
        elif x.op == "variable" or (x.op, len(x.args), x.detail) != (y.op, len(y.args), y.detail):
            return False
        else:
            pairs += zip(x.args, y.args, strict=True)
    return True
