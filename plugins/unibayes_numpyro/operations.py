"""Each primitive in JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import linalg, special

from unibayes.extend import Expr, graph

Array = Any


def _times(a: Array, b: Array) -> Array:
    return jnp.where(jnp.isnan(a * b) & ((a == 0) | (b == 0)), 0.0, a * b)


def _with_our_slopes(op: str) -> Callable[..., Array]:
    """In a shape parameter JAX has no derivative, or no second one, so ours are lowered."""
    function = jax.custom_jvp(getattr(special, op))

    @function.defjvp
    def slope(args: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        nodes = [graph.variable("operand", arg.shape) for arg in args]
        node = graph.apply(op, *nodes)
        value, *slopes = graph.interpret(
            [node, *graph.gradient(node, nodes)], RULES, dict(zip(nodes, args, strict=True))
        )
        return value, sum(
            jnp.where(jnp.isfinite(s), s, 0.0) * t for s, t in zip(slopes, tangents, strict=True)
        )

    return function


_SAME_NAME = (
    "add subtract multiply divide power negative square sqrt abs floor exp expm1 log log1p sin cos "
    "arctan tanh logaddexp maximum minimum where less less_equal equal not_equal logical_and "
    "logical_or logical_not"
)
_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    **{name: getattr(jnp, name) for name in _SAME_NAME.split()},
    **{name: getattr(special, name) for name in ("erf", "erfc", "digamma", "zeta")},
    **{name: _with_our_slopes(name) for name in ("gammainc", "gammaincc", "betainc")},
    "times": _times,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "log_ndtr": lambda x: special.log_ndtr(x, series_order=8),
    "lgamma": special.gammaln,
    "detach": jax.lax.stop_gradient,
}


def _window(node: Expr) -> tuple[slice, ...]:
    return tuple(map(graph.as_slice, node.detail))


def _positions(index: Array, rows: int) -> Array:
    return jnp.clip(index, 0, rows - 1).astype(int)


def _scan(node: Expr, *operands: Array) -> list[Array]:
    loop: graph.Loop = node.detail
    init, xs, closed = loop.split(operands)

    def step(carries: list[Array], rows: list[Array]) -> tuple[list[Array], list[Array]]:
        given = dict(zip(loop.inputs, [*carries, *rows, *closed], strict=True))
        values = graph.interpret(loop.updates + loop.stacked, RULES, given)
        return values[: len(init)], values[len(init) :]

    finals, stacks = jax.lax.scan(step, init, xs, loop.length, reverse=loop.reverse)
    return [*finals, *stacks]


def _odeint(node: Expr, *operands: Array) -> Array:
    """JAX cannot reverse a `while`, so the derivative is lowered from our sensitivities."""
    node = graph.isolated(node)
    ode: graph.Ode = node.detail
    unknown = [i for i, x in enumerate(node.args) if not x.is_known]

    @jax.custom_jvp
    def solve(*values: Array) -> Array:
        first, (times,), closed = ode.split(values)

        def reach(state: list[Array], end: Array) -> tuple[list[Array], Array]:
            def is_due(stiff: float, now: list[Array]) -> Array:
                return (now[ode.CLOCK] < end) & (now[ode.STIFFNESS] < stiff)

            def attempt(body: tuple[Expr, ...], now: list[Array]) -> list[Array]:
                given = dict(zip(ode.inputs, [*now, end, *closed], strict=True))
                return graph.interpret(body, RULES, given)

            for body, stiff in ode.attempts:
                state = jax.lax.while_loop(partial(is_due, stiff), partial(attempt, body), state)
            return state, state[0]

        return jax.lax.scan(reach, first, times)[1]

    @solve.defjvp
    def solve_with_slope(
        values: tuple[Array, ...], tangents: tuple[Array, ...]
    ) -> tuple[Array, Array]:
        slopes = graph.sensitivities(node, unknown)
        found = graph.interpret(
            list(slopes.values()), RULES, {node.args[i]: values[i] for i in unknown}
        )
        moves = (slope @ tangents[i].ravel() for i, slope in zip(slopes, found, strict=True))
        return solve(*values), sum(moves, jnp.zeros(node.shape))

    return solve(*operands)


RULES: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(_ELEMENTWISE, lambda node, *args: _ELEMENTWISE[node.op](*args).astype(float)),
    "constant": lambda node: jnp.asarray(np.asarray(node.detail.array, dtype=float)),
    "broadcast": lambda node, x: jnp.broadcast_to(x, node.shape),
    "reshape": lambda node, x: x.reshape(node.shape),
    "transpose": lambda node, x: x.transpose(node.detail),
    "slice": lambda node, x: x[_window(node)],
    "pad": lambda node, x: jnp.zeros(node.shape).at[_window(node)].set(x),
    "concatenate": lambda node, *parts: jnp.concatenate(parts, node.detail),
    "take": lambda node, x, index: x[_positions(index, len(x))],
    "scatter": lambda node, x, index: jnp.zeros(node.shape).at[_positions(index, len(node))].add(x),
    "sum": lambda node, x: x.sum(node.detail),
    "max": lambda node, x: x.max(node.detail),
    "cumsum": lambda node, x: x.cumsum(node.detail),
    "matmul": lambda node, a, b: a @ b,
    "cholesky": lambda node, a: jnp.linalg.cholesky(a),
    "solve": lambda node, a, b: jnp.linalg.solve(a, b),
    "solve_triangular": lambda node, a, b: linalg.solve_triangular(a, b, lower=node.detail),
    "scan": _scan,
    "odeint": _odeint,
    "item": lambda node, values: values[node.detail],
}
