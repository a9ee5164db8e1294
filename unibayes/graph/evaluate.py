"""Evaluate a graph with NumPy.

Every value has one more axis in front, of size 1 or of the number of points, so one pass serves
many draws. This is the reference that each back end's lowering is tested against.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from unibayes.errors import UnsupportedError
from unibayes.graph.elementwise import ELEMENTWISE, LOGICAL
from unibayes.graph.expr import Expr, variable
from unibayes.graph.loops import Loop
from unibayes.graph.ode import Ode
from unibayes.graph.shapes import as_slice
from unibayes.graph.traverse import depends_on, interpret, substitute, topological

Array = np.ndarray
Evaluator = Callable[[Mapping[Expr, Array], int], list[Array]]
Compiler = Callable[[Sequence[Expr], Sequence[Expr]], Callable[[Array], Array]]
Step = tuple[int, Callable[..., Any], Expr, list[int], list[int]]
"""Where a value goes, its rule, its node, where its operands are, and which are then done with."""
_USUAL_ELEMENTS, _MOST_ELEMENTS = 2**14, 2**18
_FEWEST_POINTS = 32  # A matrix of data is read once for all of them.
_MOST_LOOP_OPERATIONS = 100_000  # NumPy takes about as long over these as compiling does.
_PASSES_PER_COMPILING = 30_000  # NumPy writes so many elements while one node compiles.
_ELEMENTS_PER_OPERATION = 500  # So many cost as much as calling NumPy at all.
_USUAL_ATTEMPTS = 10  # For each time of an ODE.
_compilers: list[Compiler] = []


def use_for_long_loops(compiler: Compiler) -> None:
    """Give the evaluator a compiler, which the tier of the graph cannot import."""
    _compilers[:] = [compiler]


def evaluate(outputs: Sequence[Expr], point: Mapping[Expr, Any] | None = None) -> list[Array]:
    """The values of `outputs` at one point."""
    given = {node: np.asarray(value, dtype=float)[None] for node, value in (point or {}).items()}
    with np.errstate(all="ignore"):
        return [value[0] for value in interpret(outputs, RULES, given)]


def evaluate_many(outputs: Sequence[Expr], points: Mapping[Expr, Array], count: int) -> list[Array]:
    """The values at `count` points, which lie along a first axis, in chunks of bounded memory."""
    return evaluator(outputs, list(points), count)(points, count)


def evaluator(
    outputs: Sequence[Expr], inputs: Sequence[Expr], count: int, *, is_kept: bool = False
) -> Evaluator:
    """`evaluate_many` as a function of the points, of which there will be `count` in all.

    Long loops are compiled; and if the function `is_kept`, so is arithmetic on long arrays.
    """
    order = topological(outputs, stop=set(inputs))
    chunk = _points_per_chunk(order)

    def by_numpy(points: Mapping[Expr, Array], count: int) -> list[Array]:
        run = _prepared(list(points), outputs, order)
        return _in_chunks(run, list(points.values()), outputs, chunk, count)

    # Both the steps and the chunks grow with a series, so NumPy's time would be quadratic.
    is_long = _loop_operations(order, -(-count // chunk), count) > _MOST_LOOP_OPERATIONS
    is_wide = is_kept and count * _passes_saved(order) > _PASSES_PER_COMPILING * len(order)
    if not (_compilers and (is_long or is_wide)) or any(node.op == "variable" for node in order):
        return by_numpy
    used = {*outputs, *(arg for node in order for arg in node.args)}
    fresh = {x: variable("input", x.shape) for x in inputs if x in used and x.size}
    program = _compilers[0](list(fresh.values()), substitute(outputs, fresh))
    ends = np.cumsum([x.size for x in outputs])
    rows = _FEWEST_POINTS + _MOST_ELEMENTS // (2 + 4 * int(ends[-1]))

    def run(*given: Array) -> list[Array]:
        columns = _aligned(np.zeros((1, 0)), *(x.reshape(len(x), -1) for x in given))
        parts = np.split(program(np.hstack(columns)), ends[:-1], axis=1)
        return [part.reshape(len(part), *x.shape) for part, x in zip(parts, outputs, strict=True)]

    def compiled(points: Mapping[Expr, Array], count: int) -> list[Array]:
        if not all(np.isfinite(points[x]).all() for x in fresh):  # Compiled code takes them to be.
            return by_numpy(points, count)
        return _in_chunks(run, [points[x] for x in fresh], outputs, rows, count)

    return compiled


def _passes_saved(order: list[Expr]) -> float:
    """The elements that NumPy writes at a point, less its gain from one product for all points."""
    shared = (x for node in order if node.op == "matmul" for x in node.args if x.is_known)
    return sum(x.size for x in order if x.op in ELEMENTWISE) - sum(x.size for x in shared) / 4


def _loop_operations(order: list[Expr], chunks: int, count: int) -> float:
    """About how many calls of NumPy the loops among some nodes would cost."""
    total = 0.0
    for loop in (node.detail for node in order if node.op in ("scan", "odeint")):
        is_ode = isinstance(loop, Ode)
        body = topological(loop.updates if is_ode else loop.updates + loop.outputs)
        step = sum(chunks + count * x.size / _ELEMENTS_PER_OPERATION for x in body)
        steps = loop.length * (_USUAL_ATTEMPTS if is_ode else 1)
        total += steps * (step + _loop_operations(body, chunks, count))
    return total


def _points_per_chunk(order: list[Expr]) -> int:
    """So few that the usual value stays in the cache, and that the widest is of bounded size."""
    sizes = [max(node.size, 1) for node in order if node.op != "constant"] or [1]
    most = max(1, _MOST_ELEMENTS // max(sizes))
    if any(node.op in ("scan", "odeint") for node in order):
        return 16 * most  # A loop pays Python's overhead at each step of each chunk.
    return min(most, max(_FEWEST_POINTS, _USUAL_ELEMENTS * len(sizes) // sum(sizes)))


def _in_chunks(
    run: Callable[..., list[Array]],
    points: list[Array],
    outputs: Sequence[Expr],
    chunk: int,
    count: int,
) -> list[Array]:
    results = [np.empty((count, *node.shape)) for node in outputs]
    with np.errstate(all="ignore"):
        for start in range(0, count, chunk):
            part = slice(start, start + chunk)
            given = (np.asarray(x[part] if len(x) > 1 else x, float) for x in points)
            for result, value in zip(results, run(*given), strict=True):
                result[part] = value
    return results


def _prepared(
    inputs: Sequence[Expr], outputs: Sequence[Expr], order: list[Expr] | None = None
) -> Callable[..., list[Array]]:
    """A graph as a function, which is spared the walk over it at every chunk, or step of a loop.

    What no input reaches is computed once. An elementwise operation leaves its operands' broadcasts
    to NumPy, so a function of a broadcast scalar is also computed once.
    """
    order = topological(outputs, stop=set(inputs)) if order is None else order
    places = {node: i for i, node in enumerate((*inputs, *order))}
    varying = depends_on(order, inputs)
    once = [node for node in order if node not in varying]
    each_time = [node for node in order if node in varying]
    last_uses = {x: node for node in once + each_time for x in node.args} | dict.fromkeys(outputs)

    def as_step(node: Expr) -> Step:
        if node.op not in RULES:
            raise UnsupportedError(f"There is no value or rule for `{node}` ({node.op}).")
        rule = _THIN_RULES.get(node.op) or partial(_of_whole_operands, RULES[node.op])
        dropped = [places[x] for x in node.args if last_uses[x] is node]
        return places[node], rule, node, [places[x] for x in node.args], dropped

    with np.errstate(all="ignore"):
        fixed = _after(map(as_step, once), [None] * (len(inputs) + len(order)))[len(inputs) :]
    steps = list(map(as_step, each_time))

    def run(*given: Array) -> list[Array]:
        values = _after(steps, [*given, *fixed])
        return [_whole(node, values[places[node]]) for node in outputs]

    return run


def _after(steps: Iterable[Step], values: list[Any]) -> list[Any]:
    for place, rule, node, args, dropped in steps:
        values[place] = rule(node, *[values[i] for i in args])
        for i in dropped:
            values[i] = None
    return values


def _of_whole_operands(rule: Callable[..., Any], node: Expr, *operands: Array) -> Any:
    return rule(node, *map(_whole, node.args, operands))


def _whole(node: Expr, x: Array) -> Array:
    """A value with any axis that was left at a length of 1 broadcast."""
    is_thin = node.op in _THIN_RULES and x.shape[1:] != node.shape
    return np.broadcast_to(x, (len(x), *node.shape)) if is_thin else x


def known_value(x: Expr) -> Array | None:
    """The value of an expression that has no unknown in it, else None."""
    if x.op == "constant":
        return x.detail.array
    if not x.is_known:
        return None
    (value,) = evaluate([x])
    while x.op in ("reshape", "transpose", "broadcast", "slice", "take"):
        x = x.args[0]
    if x.op == "constant":
        return value.astype(x.detail.array.dtype)
    return value.astype(bool) if x.op in LOGICAL else value


def _constant(node: Expr) -> Array:
    return np.asarray(node.detail.array, dtype=float)[None]


def _elementwise(compute: Callable[..., Any]) -> Callable[..., Array]:
    return lambda node, *args: np.asarray(compute(*args), dtype=float)


def _with_axes(node: Expr, x: Array) -> Array:
    return x.reshape(len(x), *[1] * (node.ndim + 1 - x.ndim), *x.shape[1:])


def _broadcast(node: Expr, x: Array) -> Array:
    return np.broadcast_to(_with_axes(node, x), (len(x), *node.shape))


def _aligned(*values: Array) -> list[Array]:
    count = max(map(len, values))
    return [x if len(x) == count else np.broadcast_to(x, (count, *x.shape[1:])) for x in values]


def _window(node: Expr) -> tuple[slice, ...]:
    return (slice(None), *map(as_slice, node.detail))


def _pad(node: Expr, x: Array) -> Array:
    out = np.zeros((len(x), *node.shape))
    out[_window(node)] = x
    return out


def _positions(index: Array, rows: int) -> Array:
    return np.fmin(np.fmax(index, 0), rows - 1).astype(np.intp)


def _points_axis(index: Array) -> Array:
    return np.arange(len(index)).reshape(-1, *[1] * (index.ndim - 1))


def _take(node: Expr, x: Array, index: Array) -> Array:
    if len(index) == 1:
        return np.take(x, _positions(index[0], x.shape[1]), axis=1)
    x, index = _aligned(x, _positions(index, x.shape[1]))
    return x[_points_axis(index), index]


def _scatter(node: Expr, values: Array, index: Array) -> Array:
    values, index = _aligned(values, _positions(index, node.shape[0]))
    out = np.zeros((len(values), *node.shape))
    np.add.at(out, (_points_axis(index), index), values)
    return out


def _shifted(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def _matmul(node: Expr, a: Array, b: Array) -> Array:
    if len(a) == 1 and node.ndim == 2 and b.shape[-1] == 1:
        return (b[:, :, 0] @ a[0].T)[:, :, None]  # One matrix product serves all the points.
    return a @ b


def _or_nan(routine: Callable[..., Array], *matrices: Array) -> Array:
    """Apply a LAPACK routine to a batch, with NaN for each matrix on which it fails."""
    matrices = tuple(_aligned(*matrices))
    with suppress(np.linalg.LinAlgError):
        return routine(*matrices)
    out = np.full(matrices[-1].shape, np.nan)
    for element in np.ndindex(out.shape[:-2]):
        with suppress(np.linalg.LinAlgError):
            out[element] = routine(*(matrix[element] for matrix in matrices))
    return out


def _cholesky(node: Expr, a: Array) -> Array:
    factor = _or_nan(np.linalg.cholesky, a)
    factor[np.isnan(factor.diagonal(0, -2, -1)).any(-1)] = np.nan  # A row's NaN reaches it.
    return factor


def _solve_triangular(node: Expr, a: Array, b: Array) -> Array:
    a, b = _aligned(a, b)
    n, lower = a.shape[-1], node.detail
    x = np.empty(b.shape)
    if math.prod(a.shape[:-2]) < n and np.diagonal(a, 0, -2, -1).all():
        from scipy.linalg import solve_triangular

        for element in np.ndindex(a.shape[:-2]):
            x[element] = solve_triangular(a[element], b[element], lower=lower, check_finite=False)
        return x
    # Many small systems: substitute row by row, for all of them at once.
    for i in range(n) if lower else reversed(range(n)):
        done = slice(0, i) if lower else slice(i + 1, n)
        known = (a[..., i, None, done] @ x[..., done, :])[..., 0, :]
        x[..., i, :] = (b[..., i, :] - known) / a[..., i, i, None]
    return x


def _scan(node: Expr, *operands: Array) -> list[Array]:
    loop: Loop = node.detail
    carries, xs, closed = loop.split(operands)
    count = max((len(operand) for operand in operands), default=1)
    step = _prepared(loop.inputs, loop.updates + loop.stacked)
    # With time first in memory, each step writes one block, and a later scan reads one.
    stacks = [np.empty((loop.length, count, *value.shape)) for value in loop.stacked]
    for t in range(loop.length)[:: -1 if loop.reverse else 1]:
        values = step(*carries, *(x[:, t] for x in xs), *closed)
        carries = values[: len(carries)]
        for stack, value in zip(stacks, values[len(carries) :], strict=True):
            stack[t] = value
    return [*carries, *(stack.swapaxes(0, 1) for stack in stacks)]


def _odeint(node: Expr, *operands: Array) -> Array:
    ode: Ode = node.detail
    state, (times,), closed = ode.split(operands)
    path = np.empty((max(map(len, operands)), *node.shape))
    attempts = [(_prepared(ode.inputs, body), stiff) for body, stiff in ode.attempts]
    state = [np.array(np.broadcast_to(x, (len(path), *x.shape[1:]))) for x in state]
    for i, end in enumerate(times.T):
        for attempt, stiff in attempts:
            while (is_due := (state[ode.CLOCK] < end) & (state[ode.STIFFNESS] < stiff)).any():
                inputs = (x[is_due] if len(x) > 1 else x.copy() for x in (*state, end, *closed))
                for old, new in zip(state, attempt(*inputs), strict=True):
                    old[is_due] = new
        path[:, i] = state[0]
    return path


RULES: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(op.compute) for name, op in ELEMENTWISE.items()},
    "constant": _constant,
    "broadcast": _broadcast,
    "reshape": lambda node, x: x.reshape(len(x), *node.shape),
    "transpose": lambda node, x: x.transpose(0, *_shifted(node.detail)),
    "slice": lambda node, x: x[_window(node)],
    "pad": _pad,
    "concatenate": lambda node, *parts: np.concatenate(_aligned(*parts), node.detail + 1),
    "take": _take,
    "scatter": _scatter,
    "sum": lambda node, x: x.sum(_shifted(node.detail)),
    "max": lambda node, x: x.max(_shifted(node.detail), initial=-np.inf),
    "cumsum": lambda node, x: x.cumsum(node.detail + 1),
    "matmul": _matmul,
    "cholesky": _cholesky,
    "solve": lambda node, a, b: _or_nan(np.linalg.solve, a, b),
    "solve_triangular": _solve_triangular,
    "scan": _scan,
    "odeint": _odeint,
    "item": lambda node, values: values[node.detail],
}
_THIN_RULES = {name: RULES[name] for name in ELEMENTWISE} | {"broadcast": _with_axes}
