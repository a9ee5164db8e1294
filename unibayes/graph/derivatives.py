"""Reverse-mode differentiation, from graph to graph, so that it can be applied again.

Cotangents meet partial derivatives through `times`, in which zero wins over NaN and infinity.
That keeps a NaN in the unused branch of `where` out of the gradient.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from unibayes.graph import linalg, shapes
from unibayes.graph.elementwise import ELEMENTWISE, times
from unibayes.graph.expr import Expr, constant, variable
from unibayes.graph.loops import Loop, item, scan
from unibayes.graph.ode import Ode, State, odeint
from unibayes.graph.ode_jumps import across_jumps
from unibayes.graph.traverse import depends_on, substitute, topological


def gradient(output: Expr, wrt: Sequence[Expr]) -> list[Expr]:
    """The derivatives of the sum of `output` in each of `wrt`."""
    return pullback([(output, shapes.broadcast(constant(1.0), output.shape))], wrt)


def pullback(seeds: Sequence[tuple[Expr, Expr]], wrt: Sequence[Expr]) -> list[Expr]:
    """The derivatives of Σ sum(output * cotangent), over (output, cotangent) pairs, in `wrt`."""
    order = topological([output for output, _ in seeds], stop=set(wrt))
    active = depends_on([node for node in order if not _is_flat(node)], wrt)
    cotangents: dict[Expr, Expr] = {}
    item_cotangents: dict[Expr, dict[int, Expr]] = {}

    for output, cotangent in seeds:
        _accumulate(cotangents, output, cotangent)
    for node in reversed(order):
        needed = [i for i, arg in enumerate(node.args) if arg in active]
        if node in item_cotangents:
            for i, share in _scan(node, item_cotangents[node], needed):
                _accumulate(cotangents, node.args[i], share)
        elif node not in cotangents or not needed:
            continue
        elif node.op == "odeint":
            for i, slopes in sensitivities(node, needed).items():
                share = times(shapes.expand(cotangents[node], -1), slopes).sum((0, 1))
                _accumulate(cotangents, node.args[i], share.reshape(node.args[i].shape))
        elif node.op == "item":
            _accumulate(item_cotangents.setdefault(node.args[0], {}), node.detail, cotangents[node])
        else:
            rule = _elementwise if node.op in ELEMENTWISE else _RULES[node.op]
            for i in needed:
                if (part := rule(node, cotangents[node], i)) is not None:
                    _accumulate(cotangents, node.args[i], part)
    return [cotangents[x] if x in cotangents else zeros_like(x) for x in wrt]


def zeros_like(x: Expr) -> Expr:
    return shapes.broadcast(constant(0.0), x.shape)


def _is_flat(node: Expr) -> bool:
    return node.op in ELEMENTWISE and not any(ELEMENTWISE[node.op].partials)


def _accumulate(totals: dict, key: Expr | int, part: Expr) -> None:
    totals[key] = totals[key] + part if key in totals else part


def _elementwise(node: Expr, g: Expr, i: int) -> Expr | None:
    partial = ELEMENTWISE[node.op].partials[i]
    if partial is None:
        return None
    slope = partial(node, *node.args)
    if isinstance(slope, int):
        return g if slope == 1 else -g
    return times(g, slope)


def _broadcast(node: Expr, g: Expr, i: int) -> Expr:
    source = node.args[0].shape
    aligned = (1,) * (node.ndim - len(source)) + source
    stretched = tuple(a for a, size in enumerate(node.shape) if size != aligned[a])
    return shapes.reshape(g.sum(stretched), source)


def _concatenate(node: Expr, g: Expr, i: int) -> Expr:
    axis = node.detail
    start = sum(part.shape[axis] for part in node.args[:i])
    return shapes.slice_along(g, axis, range(start, start + node.args[i].shape[axis]))


def _spread(node: Expr, reduced: Expr) -> Expr:
    shape = node.args[0].shape
    return shapes.broadcast(shapes.restore_axes(reduced, shape, node.detail), shape)


def _max(node: Expr, g: Expr, i: int) -> Expr:
    is_mode = node.args[0] == _spread(node, node)
    return times(is_mode, _spread(node, g / is_mode.sum(node.detail)))


def _cumsum(node: Expr, g: Expr, i: int) -> Expr:
    return shapes.flip(shapes.cumsum(shapes.flip(g, node.detail), node.detail), node.detail)


def _matmul(node: Expr, g: Expr, i: int) -> Expr:
    other = node.args[1 - i]
    if other.op == "constant" and not np.isfinite(other.detail.array).all():
        # Such a row can be only in an unused branch, where its cotangent is zero.
        other = constant(np.nan_to_num(other.detail.array, posinf=0, neginf=0))
    return other.mT @ g if i else g @ other.mT


def _cholesky(factor: Expr, g: Expr, i: int) -> Expr:
    """Murray (2016), "Differentiation of the Cholesky decomposition", on the lower triangle."""
    n = factor.shape[-1]
    half_diagonal = constant(np.tri(n) - 0.5 * np.eye(n))
    inner = times(factor.mT @ linalg.triangle(g, lower=True), half_diagonal)
    left = linalg.solve_triangular(factor.mT, inner, lower=False)
    both = linalg.solve_triangular(factor.mT, left.mT, lower=False)
    return times(both + both.mT, half_diagonal)


def _solve(x: Expr, g: Expr, i: int) -> Expr:
    back = linalg.solve(x.args[0].mT, g)
    return back if i else -(back @ x.mT)


def _solve_triangular(x: Expr, g: Expr, i: int) -> Expr:
    back = linalg.solve_triangular(x.args[0].mT, g, lower=not x.detail)
    return back if i else linalg.triangle(-(back @ x.mT), lower=x.detail)


def _scan(node: Expr, given: dict[int, Expr], needed: list[int]) -> Iterator[tuple[int, Expr]]:
    """The reverse pass of a scan is a scan the other way, which replays each step."""
    loop: Loop = node.detail
    init, xs, closed = loop.split(node.args)
    n, m = len(init), len(xs)
    row_slots = [i for i in needed if n <= i < n + m]
    closed_slots = [i for i in needed if i >= n + m]
    stacked_slots = [position for position in given if position >= n]

    def step(carries: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        inputs = [*rows[: n + m], *closed]
        # A fresh node per input keeps the paths of two equal closed-over values apart.
        inputs[n + m :] = [Expr("reshape", (value,), value.shape) for value in closed]
        updates, outputs = loop.replay(inputs)
        values = [*updates, *outputs, *inputs[:n]]
        seeds = list(zip(updates, carries[:n], strict=True))
        seeds += zip([values[p] for p in stacked_slots], rows[n + m :], strict=True)
        slots = [*range(n), *row_slots, *closed_slots]
        parts = dict(zip(slots, pullback(seeds, [inputs[i] for i in slots]), strict=True))
        totals = [total + parts[i] for total, i in zip(carries[n:], closed_slots, strict=True)]
        return [*(parts[i] for i in range(n)), *totals], [parts[i] for i in row_slots]

    last = [given[p] if p in given else zeros_like(init[p]) for p in range(n)]
    history = [item(node, n + len(loop.outputs) + p) for p in range(n)]
    finals, stacks = scan(
        step,
        [*last, *(zeros_like(node.args[i]) for i in closed_slots)],
        [*history, *xs, *(given[p] for p in stacked_slots)],
        loop.length,
        reverse=not loop.reverse,
    )
    yield from ((i, finals[i]) for i in needed if i < n)
    yield from zip(row_slots, stacks, strict=True)
    yield from zip(closed_slots, finals[n:], strict=True)


def sensitivities(node: Expr, operands: Sequence[int]) -> dict[int, Expr]:
    """The slopes of an "odeint" node in some operands, each of shape (time, y, operand's size).

    They come from a larger system, which can be differentiated in its turn: S = dy/dθ follows
    dS/dt = (df/dy) S + df/dθ. Operands that do not move the solution are left out.
    """
    ode: Ode = node.detail
    moving = [i for i in operands if i == 0 or i >= len(node.args) - len(ode.closed)]
    if not moving:
        return {}
    slopes = _by_sensitivity_equations(node, moving)
    edges = np.cumsum([0, *(node.args[i].size for i in moving)])
    return {i: slopes[:, edges[k] : edges[k + 1]].mT for k, i in enumerate(moving)}


def _by_sensitivity_equations(node: Expr, moving: list[int]) -> Expr:
    ode: Ode = node.detail
    first, (at,), closed = ode.split(node.args)
    y0, n = first[0], len(first[0])
    rows = [gradient(f, [ode.state.y, *(ode.inputs[i] for i in moving)]) for f in ode.slope]
    in_y, *in_each = (
        shapes.stack([x.ravel() for x in column], 1) for column in zip(*rows, strict=True)
    )
    forcing = shapes.concatenate(
        [x if i else zeros_like(x) for i, x in zip(moving, in_each, strict=True)], 0
    )
    ends = np.cumsum([node.args[i].size for i in moving])
    units = dict(zip(moving, np.split(np.eye(ends[-1]), ends[:-1], 1), strict=True))
    start, slopes = units.get(0, np.zeros((ends[-1], n))), variable("slopes", (int(ends[-1]), n))
    tangents = {
        ode.inputs[i]: constant(x.reshape(-1, *node.args[i].shape))
        for i, x in units.items()
        if i and x.size
    }
    jumped = across_jumps(ode, slopes, tangents, pushforward)

    def inside(z: Expr, t: Expr) -> dict[Expr, Expr]:
        return dict(zip(ode.closed, closed, strict=True)) | {ode.state.y: z[:n], ode.state.clock: t}

    def slope(z: Expr, t: Expr) -> Expr:
        f, jacobian, push = substitute([ode.slope, in_y, forcing], inside(z, t))
        return shapes.concatenate([f, (z[n:].reshape(-1, n) @ jacobian + push).ravel()], 0)

    def reset(z: Expr, t: Expr, next_z: Expr, next_t: Expr) -> Expr:
        if jumped is slopes:
            return next_z
        given = dict(
            zip((*ode.after, slopes), (next_z[:n], next_t, next_z[n:].reshape(-1, n)), strict=True)
        )
        return shapes.concatenate(substitute([ode.reset, jumped.ravel()], inside(z, t) | given), 0)

    z0, step = shapes.concatenate([y0, constant(start.ravel())], 0), State(*first).step
    path = odeint(
        slope, z0, at, ode.rtol, ode.atol, equations=ode.equations, first_step=step, reset=reset
    )
    return path[:, n:].reshape(len(at), -1, n)


def pushforward(output: Expr, tangents: Mapping[Expr, Expr]) -> Expr:
    """The derivative of `output` along some tangents. It is the pullback of the pullback."""
    seed = variable("seed", output.shape)
    shares = pullback([(output, seed)], list(tangents))
    (slope,) = pullback(list(zip(shares, tangents.values(), strict=True)), [seed])
    return substitute([slope], {seed: zeros_like(seed)})[0]


# rule(node, cotangent, position of the operand) -> that operand's share, or None for zero.
_RULES: dict[str, Callable[[Expr, Expr, int], Expr | None]] = {
    "broadcast": _broadcast,
    "reshape": lambda y, g, i: shapes.reshape(g, y.args[0].shape),
    "transpose": lambda y, g, i: shapes.transpose(g, tuple(np.argsort(y.detail))),
    "slice": lambda y, g, i: shapes.pad(g, y.detail, y.args[0].shape),
    "pad": lambda y, g, i: shapes.slice_(g, y.detail),
    "concatenate": _concatenate,
    "take": lambda y, g, i: None if i else shapes.scatter(g, y.args[1], len(y.args[0])),
    "scatter": lambda y, g, i: None if i else shapes.take(g, y.args[1]),
    "sum": lambda y, g, i: _spread(y, g),
    "max": _max,
    "cumsum": _cumsum,
    "matmul": _matmul,
    "cholesky": _cholesky,
    "solve": _solve,
    "solve_triangular": _solve_triangular,
}
