"""Find the times at which the right side of a differential equation jumps or turns sharply.

Adaptive steps can pass over a pulse without seeing it, and a jump has no derivative to tell of its
time. So each comparison and each floor of the time is found in the graph, and its argument g(t) is
solved for where it switches. Between the times of the switches inside it, g is usually linear.
What cannot be solved for is left to `ode_guards`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unibayes.errors import UnsupportedError
from unibayes.graph import shapes
from unibayes.graph.derivatives import pushforward, zeros_like
from unibayes.graph.elementwise import apply
from unibayes.graph.evaluate import evaluate, evaluate_many
from unibayes.graph.expr import Expr, constant, variable
from unibayes.graph.ode_guards import CONSTANT, CURVED, JUMPS, LINEAR, degree_of, gap_of
from unibayes.graph.traverse import depends_on, substitute, topological, variables, with_args
from unibayes.graph.vectorize import vectorize

MOST_SWITCHES = 100_000
# These stay continuous, but a brief pulse that is built from them lies where g(t) = 0.
_TURNS = ("abs", "maximum", "minimum", "square", "power", "sigmoid", "tanh", "erf", "erfc")
_GRID, _BISECTIONS = 2**14, 50
_TIE = 1e-13
_LARGEST_EXPONENT = 700.0


class Switches(NamedTuple):
    times: list[Expr]
    """Vectors of times within the span, in no order and perhaps with repeats."""
    slope: Expr
    """The right side, with each jump held as it is at the time `during`."""
    during: Expr


def find_switches(slope: Expr, y: Expr, t: Expr, start: Expr, end: Expr) -> Switches:
    """Where `slope`, an expression in y and t, switches between `start` and `end`."""
    slope, span, during = (
        _with_whole_indices(slope, [y, t]),
        _Span(t, start, end),
        variable("during"),
    )
    order = topological([slope])
    varying = depends_on(order, [y, t])
    timed = varying - depends_on(order, [y])
    # For each node: itself with ties broken, its degree in t, and the switches that it rests on.
    new, degrees, earlier = {t: t}, {t: LINEAR}, dict[Expr, list[Expr]]()
    jumps = []
    for old in (node for node in order if node is not t):
        node = with_args(old, [new[arg] for arg in old.args])
        times = list(dict.fromkeys(x for arg in old.args for x in earlier.get(arg, ())))
        inner = [degrees[arg] for arg in old.args]
        degree, argument = degree_of(old.op, inner), max(inner) if old in timed else CONSTANT
        if old.op in JUMPS and argument == LINEAR and span.can_count(node):
            node = span.untied(node)
            times.append(span.crossings(node, times))
            jumps.append(node)
        elif old.op in JUMPS and argument == CURVED and variables([node, start, end]) == [t]:
            times.append(span.search(node))
            jumps.append(node)
        elif old.op in JUMPS and argument != CONSTANT:
            degree = CURVED
        elif old.op == "scan" and old in varying:
            _require_smooth(old, varying)
        elif old.op in _TURNS and argument == LINEAR:
            times.append(span.crossings(node, times))
        elif old.op == "exp" and argument == LINEAR:
            # Far from a steep rise it would overflow, and make the derivative 0 * inf.
            excess = apply("maximum", node.args[0] - _LARGEST_EXPONENT, 0.0)
            node = apply("exp", node.args[0] - apply("detach", excess))
        new[old], degrees[old], earlier[old] = node, degree, times
    held = dict(zip(jumps, substitute(jumps, {t: during}), strict=True))
    return Switches(earlier.get(slope, []), substitute([new[slope]], held)[0], during)


def _with_whole_indices(slope: Expr, moving: list[Expr]) -> Expr:
    """A table that is indexed by y or t jumps where a floor of its index would."""
    order, new = topological([slope]), dict[Expr, Expr]()
    varying = depends_on(order, moving)
    for node in order:
        args = [new[arg] for arg in node.args]
        if node.op == "take" and node.args[1] in varying:
            args[1] = apply("floor", args[1])
        new[node] = with_args(node, args)
    return new[slope]


class _Span:
    """Solves for the times between a start and an end."""

    def __init__(self, t: Expr, start: Expr, end: Expr) -> None:
        self.t, self.start, self.end = t, start, end
        self._moved = 0

    def can_count(self, node: Expr) -> bool:
        """Whether data alone bounds how often a node that is linear in t can switch."""
        if node.op != "floor":
            return True
        return all(x.is_known for x in (self._rate(gap_of(node)), self.start, self.end))

    def untied(self, node: Expr) -> Expr:
        """An unknown switch is moved a little, since two at once would mix their derivatives."""
        if variables([node]) == [self.t]:
            return node
        gap = gap_of(node)
        places = self._moved + 1 + np.arange(gap.size).reshape(gap.shape)
        self._moved += gap.size
        shift = _TIE * places * (abs(self.start) + abs(self.end))
        gap = gap - apply("detach", shift * self._rate(gap))
        return with_args(node, [gap, zeros_like(gap)][: len(node.args)])

    def crossings(self, node: Expr, inner: list[Expr]) -> Expr:
        """Where a node switches in each piece between the `inner` times, or else the piece's start.

        One step of Newton's method from the middle of the piece is exact.
        """
        gap = gap_of(node)
        edges = in_order([self.start[None], *inner, self.end[None]])[0]
        lower, upper = edges[:-1, None], edges[1:, None]
        _require_few(len(lower) * gap.size)
        middle = (lower + upper) / 2
        value, rate = vectorize(
            [gap.ravel(), self._rate(gap).ravel()], {self.t: middle[:, 0]}, len(middle)
        )
        if node.op == "floor":
            value = value - apply("floor", value) - self._whole_steps(gap, rate, upper - lower)
        roots = middle - value / apply("where", rate == 0, 1.0, rate)
        is_inside = (rate != 0) & (lower < roots) & (roots < upper)
        return _distinct(apply("where", is_inside, roots, lower).ravel())

    def _rate(self, gap: Expr) -> Expr:
        return pushforward(gap, {self.t: constant(1.0)})

    def _whole_steps(self, gap: Expr, rate: Expr, widths: Expr) -> np.ndarray:
        """How far a floor may lie, within a piece, from its value in the middle."""
        turns = abs(rate) * (widths if widths.is_known else self.end - self.start)
        reach = math.ceil(evaluate([turns])[0].max(initial=0) / 2)
        _require_few(2 * reach * rate.size)
        return np.arange(-reach, reach + 1).reshape(-1, 1, 1)

    def search(self, node: Expr) -> Expr:
        """Where a node that holds only data changes on a fine grid, refined by bisection."""

        def at(times: np.ndarray) -> np.ndarray:
            return evaluate_many([node.ravel()], {self.t: times}, len(times))[0]

        start, end = evaluate([self.start, self.end])
        grid = np.linspace(start, end, _GRID)
        values = at(grid)
        cells, elements = np.nonzero(values[:-1] != values[1:])
        lower, upper, before = grid[cells], grid[cells + 1], values[cells, elements]
        for _ in range(_BISECTIONS):
            middle = (lower + upper) / 2
            is_before = at(middle)[np.arange(len(cells)), elements] == before
            lower, upper = np.where(is_before, middle, lower), np.where(is_before, upper, middle)
        return constant(np.unique(upper))


def _require_smooth(scan: Expr, varying: set[Expr]) -> None:
    loop = scan.detail
    moving = [x for x, arg in zip(loop.inputs, scan.args, strict=True) if arg in varying]
    reached = depends_on(topological(loop.updates + loop.outputs), [*moving, *loop.carries])
    if any(node.op in JUMPS for node in reached):
        raise UnsupportedError(
            "odeint cannot find the jumps inside a scan that uses t or y. Compare with arrays "
            "instead, as in ((t >= starts) & (t < ends)) @ rates."
        )


def _require_few(count: int) -> None:
    if count > MOST_SWITCHES:
        raise UnsupportedError(
            f"The right side of odeint may switch {count:,} times, and the limit is "
            f"{MOST_SWITCHES:,}. Solve over a shorter span, or for one subject at a time in a scan."
        )


def _distinct(times: Expr) -> Expr:
    return constant(np.unique(evaluate([times])[0])) if times.is_known else times


def in_order(parts: Sequence[Expr]) -> tuple[Expr, Expr]:
    """Vectors joined and sorted, and where each element went. Ties keep the order given."""
    times = shapes.concatenate(list(parts), 0)
    is_known = np.repeat([part.is_known for part in parts], [len(part) for part in parts])
    known, moving = np.flatnonzero(is_known), np.flatnonzero(~is_known)
    values = np.concatenate([[], *evaluate([part for part in parts if part.is_known])])
    ranks = np.zeros(len(times))
    ranks[known] = np.argsort(np.argsort(values, kind="stable"))
    if not len(moving):
        return constant(np.sort(values)), constant(ranks)
    # Only the unknown times need comparing with all the others.
    mine, is_later = times[moving][:, None], moving[:, None] > np.arange(len(times))
    follows = (mine > times) | ((mine == times) & is_later)
    own = shapes.scatter(follows.sum(1), constant(moving), len(times))
    places = apply("where", is_known, ranks + (~follows).sum(0), own)
    return shapes.scatter(times, places, len(times)), places
