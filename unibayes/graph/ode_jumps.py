"""How the sensitivities of an ODE jump, where its right side does at a time that is not known.

Let the right side go from f- to f+ as some g(y, t, θ) crosses 0. With S = dy/dθ, the crossing is
delayed by τ = -(dg/dy S + dg/dθ) / (dg/dt along f-), and S gains (f- - f+) τ. Where y itself is
reset to R(y, t, θ), as the sensitivities are in a second derivative, the rule is

    S+ = dR/dy (S + f- τ) + dR/dt τ + dR/dθ - f+ τ.
"""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from unibayes.graph import shapes
from unibayes.graph.elementwise import apply, times
from unibayes.graph.expr import Expr, constant, variable
from unibayes.graph.ode import Ode
from unibayes.graph.ode_guards import JUMPS, gap_of
from unibayes.graph.traverse import depends_on, substitute, topological, with_args
from unibayes.graph.vectorize import vectorize

Tangents = Mapping[Expr, Expr]
Pushforward = Callable[[Expr, Tangents], Expr]


def across_jumps(ode: Ode, slopes: Expr, closed: Tangents, pushforward: Pushforward) -> Expr:
    """The sensitivities at the end of a brief step, in the nodes of `ode.reset`.

    `slopes` are those that the step gave, and `closed` has the slopes of the closed-over values.
    Each has a row for each element of θ.
    """
    ode = dataclasses.replace(ode, outputs=(_with_plain_divisions(ode.slope), ode.reset))
    (y, t), (next_y, next_t), count = (ode.state.y, ode.state.clock), ode.after, len(slopes)
    order = topological([ode.slope])
    varying = depends_on(order, [y, t])
    if not (jumps := [x for x in order if x.op in JUMPS and x in varying and x.size]):
        return slopes

    def along(x: Expr, stacks: Tangents) -> Expr:
        tangents = {node: variable("tangent", node.shape) for node in stacks}
        stacked = {tangents[node]: stack for node, stack in stacks.items()}
        return vectorize([pushforward(x, tangents)], stacked, count)[0]

    later = substitute(jumps, {y: next_y, t: next_t})
    is_first = _first_changes({x: abs(x - new) > 0 for x, new in zip(jumps, later, strict=True)})
    gaps = shapes.concatenate([gap_of(x).ravel() for x in jumps], 0)
    rates = pushforward(gaps, {y: ode.slope, t: constant(1.0)})
    delays = apply("where", is_first & (rates != 0), -along(gaps, {y: slopes, **closed}) / rates, 0)
    delay = delays.sum(1) / apply("maximum", is_first.sum(), 1.0)

    moved = slopes + times(delay[:, None], ode.slope)
    new = along(ode.reset, {y: moved, next_y: moved, t: delay, next_t: delay, **closed})
    new -= times(delay[:, None], substitute([ode.slope], {y: ode.reset, t: next_t})[0])
    if len(gaps) > 1:  # Of several switches at one time, each has its own delay.
        lateness = times(is_first, delays - delay[:, None])
        new += times(lateness[..., None], _each_undone(ode, jumps)).sum(1)
    return apply("where", is_first.max(), new, slopes)


def _with_plain_divisions(slope: Expr) -> Expr:
    """A compiler may have marked those that a jump reads as exact, and so without a derivative."""
    new: dict[Expr, Expr] = {}
    for x in topological([slope]):
        args = [new[arg] for arg in x.args]
        new[x] = args[0] / args[1] if x.op == "quotient" else with_args(x, args)
    return new[slope]


def _first_changes(changes: dict[Expr, Expr]) -> Expr:
    """Which elements switch of themselves, and not since a jump within their arguments does."""
    parts = []
    for node, has_changed in changes.items():
        inner = [changes[x].max() for x in topological(node.args) if x in changes]
        parts.append((has_changed & (sum(inner) == 0)).ravel())
    return shapes.concatenate(parts, 0)


def _each_undone(ode: Ode, jumps: list[Expr]) -> Expr:
    """For each element of the jumps, what f+ would gain if it alone had not switched."""
    ends = dict(zip(jumps, np.cumsum([x.size for x in jumps]).tolist(), strict=True))
    is_undone = variable("is_undone", (ends[jumps[-1]],))
    after = dict(zip((ode.state.y, ode.state.clock), ode.after, strict=True))
    new = dict(after)
    for node in topological([ode.slope], stop=after):
        new[node] = with_args(node, [new[arg] for arg in node.args])
        if node in ends:
            own = is_undone[ends[node] - node.size : ends[node]].reshape(node.shape)
            new[node] = apply("where", own, node, new[node])
    size = len(is_undone)
    (undone,) = vectorize([new[ode.slope]], {is_undone: constant(np.eye(size))}, size)
    return undone - substitute([ode.slope], after)[0]
