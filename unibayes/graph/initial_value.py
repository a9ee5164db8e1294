"""`ub.math.odeint`: an initial value problem, solved in pieces between its doses and switches.

Each piece, from a to b, is solved on a clock s of its own that runs from 0 to 1:

    dy/ds = (b - a) f(y, a + (b - a) s)

So its ends are ordinary parameters, and the derivative in the time of a jump needs no new rule.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from unibayes.errors import DataError, InferenceError, ModelError
from unibayes.graph import ode, shapes
from unibayes.graph.arrays import locate, require_finite
from unibayes.graph.elementwise import apply
from unibayes.graph.evaluate import evaluate, known_value
from unibayes.graph.expr import Expr, Value, as_expr, constant, is_symbolic, variable
from unibayes.graph.loops import scan
from unibayes.graph.ode_switches import find_switches, in_order
from unibayes.graph.traverse import substitute, variables

_FIRST_STEP = 0.2
_ATOL, _SMALL = 1e-10, 1e-4
_SMALLEST_GIVEN, _SMALLEST_DRIVEN = 1e-100, 1e-24  # A drive under that is the tail of a pulse.
_NEGLIGIBLE = 1e-8  # A start so far below its drive stands for 0.
_GOLDEN = (5**0.5 - 1) / 2


def odeint(
    f: Callable[[Expr, Expr], Value],
    y0: Value,
    times: Value,
    *,
    start: Value = None,
    doses: tuple[Value, Value] | None = None,
    rtol: float = 1e-8,
    atol: float | None = None,
) -> Value:
    """The solution of dy/dt = f(y, t) at `times`, along a first axis.

    `f` is called once, with expressions; it may use any other expression, jump and be stiff. Each
    step keeps its error within atol + rtol * |y|. Where that fails, a model has no density, and a
    problem that holds only numbers raises an error.

    Args:
        f: gives dy/dt, in the shape of y.
        y0: y at `start`.
        times: data that do not decrease.
        start: where y0 holds; by default the first of `times`.
        doses: a pair (times, amounts). Each amount has the shape of y and is added to it at its
            time, so the solution at that very time includes it. Both may depend on latents.
        rtol: the relative tolerance.
        atol: the absolute tolerance; by default 1e-10, and less where some of y is under 1e-4.

    >>> odeint(lambda y, t: -y, 1.0, [0, 1, 2]).round(6)
    array([1.      , 0.367879, 0.135335])
    >>> odeint(lambda y, t: -y, 0.0, [1, 3], start=0, doses=([0, 2], 10)).round(4)
    array([3.6788, 4.1767])
    """
    if not (rtol > 0 and (atol is None or atol > 0)):
        raise ModelError(f"odeint's tolerances must be positive, not {rtol} and {atol}.")
    first, at = as_expr(y0), _as_times(times)
    begin = _as_start(start, at)
    y, t = variable("y", (first.size,)), variable("t")
    slope = as_expr(f(y.reshape(first.shape), t))
    if not shapes.fits(slope.shape, first.shape):
        raise ModelError(f"odeint's f gave the shape {slope.shape} for y of {first.shape}.")
    slope = shapes.broadcast(slope, first.shape).ravel()

    switches = find_switches(slope, y, t, begin, at.max())
    dose_times, amounts = _as_doses(doses, first, begin)
    y_start = first.ravel()

    def held(during: Expr, now: Expr, time: Expr) -> Expr:
        return substitute([switches.slope], {y: now, t: time, switches.during: during})[0]

    parts = [begin[None], *switches.times, at]
    moments = in_order(parts)[0] if switches.times else shapes.concatenate(parts, 0)
    unit = constant(1.0) if atol else _unit(held, y_start, amounts, moments)
    solve = partial(_in_units, unit, rtol=rtol, atol=atol or _ATOL)
    if switches.times or doses is not None or not (at.is_known and begin.is_known):
        path = _in_pieces(solve, held, y_start, begin, at, switches.times, dose_times, amounts)
    elif start is None:
        path = solve(partial(held, begin), y_start, at)
    else:
        path = solve(partial(held, begin), y_start, moments)[1:]
    path = path.reshape(len(at), *first.shape)
    if not path.is_known:
        return path
    (values,) = evaluate([path])
    _require_solved(values, evaluate([at])[0])
    return path if is_symbolic(y0, times) else values


def _unit(f: Callable[[Expr, Expr, Expr], Expr], y0: Expr, amounts: Expr, times: Expr) -> Expr:
    """1, or less if some of y is in small units, by its start and doses or by what drives it."""
    given = abs(shapes.concatenate([y0[None], amounts], 0))
    known = known_value(given)
    if known is not None and known.any(0).all() and (known[known > 0] >= _SMALL).all():
        return constant(1.0)
    # At odd points, since a slope may vanish at a steady state, at a switch or at whole times.
    odd = np.arange(1, len(y0) + 1) * _GOLDEN % 1
    y = (y0 + amounts.sum(0) / max(len(amounts), 1)) * (1 - odd / 2)
    widths = times[1:] - times[:-1]
    between = times[:-1] + _GOLDEN * widths
    _, (slopes,) = scan(lambda _, t: ([], [f(t[0], y, t[0])]), [], [between], len(between))
    driven = apply("where", slopes == slopes, abs(slopes), 0.0).max(0) * _typical(widths)
    counts = (given > _NEGLIGIBLE * driven) & (given > _SMALLEST_GIVEN)
    driven = apply("where", (counts.max(0) == 0) & (driven > _SMALLEST_DRIVEN), driven, _SMALL)
    sizes = shapes.concatenate([apply("where", counts, given, _SMALL).ravel(), driven], 0)
    return apply("detach", apply("minimum", -(-sizes).max() / _SMALL, 1.0))


def _typical(widths: Expr) -> Expr:
    """The geometric mean of those that are not 0. One far time must not set the scale."""
    logs = apply("log", apply("where", widths > 0, widths, 1.0))
    return apply("exp", logs.sum() / apply("maximum", (widths > 0).sum(), 1.0))


def _in_units(
    unit: Expr, f: ode.Slope, y0: Expr, times: Expr, rtol: float, atol: float, **options: Any
) -> Expr:
    if (known := known_value(unit)) is not None:
        return ode.odeint(f, y0, times, rtol, atol * float(known), **options)
    inverse = 1 / unit  # PyTensor 2 can rewrite a known 0 over an unknown without end.
    return unit * ode.odeint(
        lambda y, t: f(unit * y, t) * inverse, y0 * inverse, times, rtol, atol, **options
    )


def _in_pieces(
    solve: Callable[..., Expr],
    f: Callable[[Expr, Expr, Expr], Expr],
    y0: Expr,
    start: Expr,
    times: Expr,
    switches: list[Expr],
    dose_times: Expr,
    amounts: Expr,
) -> Expr:
    end = times.max()
    # In this order a dose comes after the start, and before an output at the same time.
    doses = apply("maximum", apply("minimum", dose_times, end), start)
    knots, places = in_order([start[None], *switches, doses, times])
    amounts = apply("where", dose_times[:, None] <= end, amounts, 0.0)
    last = len(knots) - len(times)
    added = shapes.scatter(amounts, places[last - len(doses) : last], len(knots))

    def piece(carries: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        begin, width, dose = rows

        def rescaled(y: Expr, s: Expr) -> Expr:
            return width * f(begin + width / 2, y, begin + width * s)

        path = solve(rescaled, carries[0], constant([0.0, 1.0]), first_step=constant(_FIRST_STEP))
        return [following := path[1] + dose], [following]

    widths = knots[1:] - knots[:-1]
    _, (path,) = scan(piece, [y0], [knots[:-1], widths, added[1:]], len(widths))
    is_early = shapes.concatenate([dose_times < start, times < start], 0).max()
    return apply("where", is_early, np.nan, shapes.take(path, places[last:] - 1))


def _is_data(x: Expr) -> bool:
    """Whether it is known, or is a row that a scan runs over, such as one subject's times."""
    return all(node.detail == "row" for node in variables([x]))


def _as_times(times: Value) -> Expr:
    at = as_expr(times)
    if not _is_data(at) or at.ndim != 1 or not at.size:
        raise ModelError("odeint's times must be a vector of data, with at least one time in it.")
    if (known := known_value(at)) is None:
        return at
    require_finite(known, "The times of odeint")
    if (is_early := np.append(False, known[1:] < known[:-1])).any():
        raise DataError(f"The times of odeint must not decrease, but do{locate(is_early)[1]}.")
    return constant(known.astype(float))


def _as_start(start: Value, times: Expr) -> Expr:
    begin = times[0] if start is None else as_expr(start)
    if begin.ndim:
        raise ModelError(f"odeint's start must be one time, not an array of shape {begin.shape}.")
    if begin.is_known and times.is_known:
        given, first = evaluate([begin, times[0]])
        if not -np.inf < given <= first:
            raise DataError(f"odeint's start is {given}, but its first time is {first}.")
    return begin


def _as_doses(doses: tuple[Value, Value] | None, y0: Expr, start: Expr) -> tuple[Expr, Expr]:
    """Their times, and a row of amounts for each."""
    if doses is None:
        return constant(np.zeros(0)), constant(np.zeros((0, y0.size)))
    if not isinstance(doses, tuple) or len(doses) != 2:
        raise ModelError("odeint's doses must be a tuple of two: (times, amounts).")
    times, amounts = as_expr(doses[0]), as_expr(doses[1])
    shape = (times.size, *y0.shape)
    # One number for several compartments would be given to each of them, which is seldom meant.
    is_whole = amounts.shape[max(amounts.ndim - y0.ndim, 0) :] == y0.shape or y0.size == 1
    if times.ndim > 1 or not is_whole or not shapes.fits(amounts.shape, shape):
        raise ModelError(
            f"odeint's doses need a vector of times, and amounts of the shape {y0.shape} or "
            f"{shape}, but have the shapes {times.shape} and {amounts.shape}. Give 0 to each "
            "element of y that a dose does not enter."
        )
    for subject, x in (("times", times), ("amounts", amounts)):
        if x.is_known:
            require_finite(evaluate([x])[0], f"The {subject} of odeint's doses")
    if (is_early := known_value(times.ravel() < start)) is not None and is_early.any():
        raise DataError(
            f"odeint has a dose before its start{locate(is_early)[1]}, which would be lost. Pass "
            "an earlier `start`."
        )
    return times.ravel(), shapes.broadcast(amounts, shape).reshape(times.size, y0.size)


def _require_solved(path: np.ndarray, times: np.ndarray) -> None:
    if (has_failed := np.isnan(path).reshape(len(path), -1).any(1)).any():
        raise InferenceError(
            f"odeint could not reach the time {times[has_failed.argmax()]:g} within its "
            f"tolerances. Either the solution blows up, f is NaN, or more than "
            f"{ode.MOST_ATTEMPTS:,} steps lie between two times; for the last, add times between."
        )
