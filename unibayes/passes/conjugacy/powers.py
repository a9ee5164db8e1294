"""Prove that each element of an expression is a multiple of a power of one element of some latents.

That covers `rate[group] * exposure`, `1 / sqrt(t)`, `where(year <= s, early, late)`, `p[z]` and
dummy codes, as in `d * a + (1 - d) * b`, and the same on the log scale, as in `exp(log(t) + x)`.
The multiplier needs no analysis: it is the expression with the latents set to one.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes.language import Latent
from unibayes.passes.conjugacy.elements import MOVES, NONE, Mismatch, filled, fixed

ZERO = -2
"""In place of an element's number: an element that is zero, and so a multiple of any."""
_SAME_POWER = {"negative": 1.0, "abs": 1.0, "sqrt": 0.5, "square": 2.0}
_MIXING = {
    "sum": (1.0,),
    "cumsum": (1.0,),
    "cholesky": (0.5,),
    "matmul": (1.0, 1.0),
    "solve": (-1.0, 1.0),
    "solve_triangular": (-1.0, 1.0),
}


class Power(NamedTuple):
    which: Expr
    """For each element the number of its element, or NONE. Other latents may decide it."""
    exponent: float
    is_bare: bool
    """Whether the elements were only moved, so that the multiplier is one."""
    is_log: bool = False
    """Whether the expression is the logarithm of that."""


def power_of(x: Expr, starts: Mapping[Latent, int], count: int | None = None) -> Power:
    """`x` in latents whose first elements are numbered `starts`.

    An element is a whole event: a number, a vector or a matrix. A vector or a matrix must reach
    `x` in one piece. Given the `count` of all elements, 1 - p is an element too: that of p, plus
    the count.
    """
    found = {}
    for latent, start in starts.items():
        numbers = start + np.arange(int(np.prod(latent.batch_shape)))
        shape = latent.batch_shape + (1,) * len(latent.prior.event_shape)
        found[latent.value] = Power(filled(numbers.reshape(shape), latent.shape), 1.0, True)
    rank = max(len(latent.prior.event_shape) for latent in starts)
    ones = {latent.value: filled(1.0, latent.shape) for latent in starts}
    for node in graph.topological([x], stop=found):
        parts = [found.get(arg) for arg in node.args]
        if any(part is not None for part in parts):
            if rank and not _keeps_events(node, parts, rank):
                raise Mismatch(f"`{node}` does not keep the latent's vectors or matrices whole")
            if node.op == "log" or any(part and part.is_log for part in parts):
                power = _on_the_log_scale(node, parts)
            elif count and (power := _complement(node, parts, count)):
                rest = graph.substitute([node], ones)[0]
                ones[node] = graph.apply("where", power.which >= 0, filled(1.0, node.shape), rest)
            else:
                power = _rule(node, parts) or _dummy_coded(node, parts, ones)
            if power is None:
                raise Mismatch(f"`{node}` is not a multiple of a power of one latent")
            found[node] = power
    if found[x].is_log:
        raise Mismatch(f"`{x}` is a logarithm, and not a power, of the latent")
    return found[x]


def _complement(node: Expr, parts: list[Power | None], count: int) -> Power | None:
    match node.op, parts:
        case "subtract", [None, Power(which, 1, True)] if single_value(node.args[0]) == 1:
            other = which + count - 2 * count * (which >= count)
            return Power(graph.apply("where", which >= 0, other, filled(NONE, node.shape)), 1, True)
    return None


def _on_the_log_scale(node: Expr, parts: list[Power | None]) -> Power | None:
    """Here a sum is a product, and a multiple is a power."""
    live = [part for part in parts if part is not None]
    first = live[0]
    if node.op == "log":
        return None if first.is_log or _has_zeros(first.which) else first._replace(is_log=True)
    if not all(part.is_log for part in live):
        return None
    by: float | None = None
    match node.op, parts:
        case "exp", _:
            return first._replace(is_log=False)
        case op, _ if op in MOVES - {"pad"} or op == "where":
            moved = _rule(node, parts)
            return moved and moved._replace(is_log=True)
        case "add" | "subtract", [a, b] if _use_the_same(live):
            sign = -1 if node.op == "subtract" else 1
            exponent = (a.exponent if a else 0) + sign * (b.exponent if b else 0)
            return Power(first.which, exponent, False, True)
        case "negative", _:
            by = -1
        case "multiply" | "times", [_, None] | [None, _]:
            by = single_value(node.args[parts[1] is None])
        case "divide", [_, None] if divisor := single_value(node.args[1]):
            by = 1 / divisor
    return None if by is None else Power(first.which, first.exponent * by, False, True)


def _rule(node: Expr, parts: list[Power | None]) -> Power | None:
    live = [part for part in parts if part is not None]
    which, exponent, *_ = live[0]
    are_alike = all(part.exponent == exponent for part in live)
    match node.op, parts:
        case "take", [Power(), None]:
            return live[0]._replace(which=graph.take(which, node.args[1]))
        case "pad", _:
            return live[0]._replace(which=graph.with_args(node, [which - ZERO]) + ZERO)
        case op, _ if are_alike and (op in MOVES - {"take"} or (op == "where" and not parts[0])):
            args = [
                part.which if part else filled(NONE, arg.shape)
                for part, arg in zip(parts, node.args, strict=True)
            ]
            args[0] = node.args[0] if op == "where" else args[0]
            return Power(graph.with_args(node, args), exponent, all(p.is_bare for p in live))
        case op, _ if op in _SAME_POWER:
            return Power(which, exponent * _SAME_POWER[op], False)
        case "power", [Power(), None] if (by := single_value(node.args[1])) is not None:
            if by > 0 or not _has_zeros(which):
                return Power(which, exponent * by, False)
        case "multiply" | "times" | "divide", [a, b] if _use_the_same(live):
            sign = -1 if node.op == "divide" else 1
            return Power(which, (a.exponent if a else 0) + sign * (b.exponent if b else 0), False)
        case "add" | "subtract", [Power(), Power()] if are_alike and _use_the_same(live):
            return Power(which, exponent, False)
        case "add" | "subtract", [_, None] | [None, _]:
            if single_value(node.args[parts[1] is None]) == 0:
                return Power(which, exponent, False)
        case op, _ if op in _MIXING:
            elements = {single_value(part.which, but=ZERO) for part in live}
            if len(elements) == 1 and None not in elements:
                total = sum(s * p.exponent for s, p in zip(_MIXING[op], parts, strict=True) if p)
                return Power(filled(elements.pop(), node.shape), total, False)
    return None


def _dummy_coded(node: Expr, parts: list[Power | None], ones: dict[Expr, Expr]) -> Power | None:
    """A sum over several elements, where in each element only one has a non-zero multiplier."""
    exponents = [part.exponent for part in parts if part]
    is_product = node.op == "matmul" and len(exponents) == 1 and 1 in node.shape[-2:]
    if not (is_product or (node.op == "add" and exponents[1:] == exponents[:1])):
        return None
    whiches = [
        p.which if p else filled(ZERO, x.shape) for p, x in zip(parts, node.args, strict=True)
    ]
    operands = graph.substitute(node.args, ones)
    if not all(x.is_known for x in operands + whiches):
        return None
    pairs = graph.evaluate(operands), graph.evaluate(whiches)
    if is_product:
        (a, b), numbers = (
            [x[..., None, :], np.swapaxes(y, -1, -2)[..., None, :, :]] for x, y in pairs
        )
        multipliers, which = a * b, np.maximum(*numbers)
    else:
        multipliers, which = (np.stack(pair, -1) for pair in pairs)
    which = np.where(multipliers == 0, ZERO, which)
    element = which.max(-1)
    if not ((which == element[..., None]) | (which == ZERO)).all():
        return None
    is_bare = exponents[0] == 1 and ((multipliers.sum(-1) == 1) | (element < 0)).all()
    return Power(fixed(element), exponents[0], bool(is_bare))


def single_value(x: Expr, but: int | None = None) -> float | None:
    """The one value in all elements, if it is known that there is one."""
    values = graph.known_value(x.args[0] if x.op == "broadcast" else x)
    if values is None:
        return None
    values = values[values != but]
    return float(values[0]) if values.size and (values == values[0]).all() else None


def _has_zeros(which: Expr) -> bool:
    return any(node.op == "pad" for node in graph.topological([which]))


def _use_the_same(parts: list[Power]) -> bool:
    a, b = parts[0].which, parts[-1].which
    return a is b or (a.is_known and b.is_known and bool(graph.evaluate([a == b])[0].all()))


def _keeps_events(node: Expr, parts: list[Power | None], rank: int) -> bool:
    first, lead = node.args[0], node.ndim - rank
    match node.op:
        case "broadcast" | "reshape":
            return lead >= 0 and first.shape[-rank:] == node.shape[-rank:]
        case "slice":
            return node.detail[lead:] == tuple(map(range, first.shape[lead:]))
        case "transpose":
            return node.detail[lead:] == tuple(range(lead, node.ndim))
        case "take":
            return first.ndim > rank
        case "concatenate":
            return bool(node.detail < lead)
        case "log" | "exp":
            return rank == 1
        case "where":
            return _is_level(first, rank)
        case "multiply" | "divide":
            pairs = zip(parts, node.args, strict=True)
            return all(part is not None or _is_level(arg, rank) for part, arg in pairs)
    return False


def _is_level(x: Expr, rank: int) -> bool:
    """Whether `x` is one number throughout each event."""
    source = x.args[0] if x.op == "broadcast" else x
    return all(size == 1 for size in source.shape[-rank:])


def element_of_events(which: Expr, rank: int, latents_are_scalar: bool) -> Expr:
    """The element that each vector or matrix of a parameter uses, which must be only one."""
    if not rank or not latents_are_scalar:
        return which[(..., *[0] * rank)]
    elements = graph.known_value(which)
    if elements is not None:
        axes = tuple(range(-rank, 0))
        element = elements.max(axes, keepdims=True)
        if ((elements == element) | (elements == ZERO)).all():
            return fixed(element.squeeze(axes))
    raise Mismatch("its matrix is not a multiple of one latent throughout")
