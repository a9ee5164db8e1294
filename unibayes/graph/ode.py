"""`odeint`: adaptive steps, which are explicit until the system proves stiff and then implicit.

The explicit step is the Runge-Kutta 5(4) pair of Dormand and Prince (1980):

    k[i] = f(y + h Σ a[i, j] k[j], t + c[i] h),    y' = y + h Σ b[j] k[j],    error = h Σ e[j] k[j]

The implicit one takes n = 1, 2, ..., 6 linearly implicit Euler steps of length h / n,

    (I - J h / n) (y' - y) = f(y, t + h / n) h / n,

and extrapolates their ends to h / n = 0 (Deuflhard 1985). Its order does not rest on J, so a rough
Jacobian will do.

Each attempt at a step is written here once, as a graph. It is accepted if its error is within the
tolerances, and h is rescaled either way. So a back end needs only loops that repeat the attempts
until the clock reaches each time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unibayes.graph.elementwise import apply
from unibayes.graph.expr import Expr, Value, constant, variable
from unibayes.graph.linalg import solve
from unibayes.graph.loops import Loop, closed_over, scan
from unibayes.graph.ode_guards import find_guards, judge_step
from unibayes.graph.shapes import broadcast, take
from unibayes.graph.traverse import substitute

# The last row is b as well, so a step's last slope is the next step's first.
_A = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_C = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
_E = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_SUBSTEPS = np.arange(1, 7)

MOST_ATTEMPTS = 10_000
"""Between two times. Past that, the rest of the solution is NaN."""
MOST_STIFF_EQUATIONS = 500
"""A larger system takes only explicit steps, since an implicit one has a cubic cost."""
_SHORTEST_STEP = 1e-14
_SHORTEST_GUARDED = 1e-9  # Of the way that is left. A guard that jumps must let some step pass.
_DIFFERENCE = 1e-7

Slope = Callable[[Expr, Expr], Expr]
Reset = Callable[[Expr, Expr, Expr, Expr], Expr]
"""From y and t at the start of a step and at its end, to the y that the next step starts from."""


class State(NamedTuple):
    """What one attempt hands to the next."""

    y: Expr
    slope: Expr
    clock: Expr
    step: Expr
    attempts: Expr
    stiffness: Expr
    """How many explicit steps have lately been held short by stability."""


@dataclass(frozen=True, eq=False)
class Ode(Loop):
    """The body of an "odeint" node, whose operands line up with `inputs` as a scan's do.

    The carries are a `State`, the one row is the time to reach, and `updates` is an explicit
    attempt. The outputs are f(y, t), the reset and an implicit attempt. The node's value is y at
    each time.
    """

    rtol: float
    atol: float
    equations: int
    """How many elements of y are the user's. Their sensitivities follow, in blocks of this size."""
    is_guarded: bool
    """Whether the attempts watch for pulses that an estimate of the error could miss."""

    CLOCK = State._fields.index("clock")
    STIFFNESS = State._fields.index("stiffness")
    STIFF = 30.0

    @property
    def state(self) -> State:
        return State(*self.carries)

    @property
    def slope(self) -> Expr:
        return self.outputs[0]

    @property
    def reset(self) -> Expr:
        """What y becomes after a step, which starts from the state and ends at `after`."""
        return self.outputs[1]

    @property
    def after(self) -> tuple[Expr, Expr]:
        """Two inputs of the right shapes, which in `reset` stand for y and t at a step's end."""
        return self.state.slope, self.rows[0]

    @property
    def attempts(self) -> list[tuple[tuple[Expr, ...], float]]:
        """Each is repeated in turn, until the clock is at the end or the stiffness at its limit."""
        if implicit := self.outputs[2:]:
            return [(self.updates, self.STIFF), (implicit, math.inf)]
        return [(self.updates, math.inf)]


def odeint(
    f: Slope,
    y0: Expr,
    times: Expr,
    rtol: float,
    atol: float,
    *,
    equations: int | None = None,
    first_step: Value = None,
    reset: Reset = lambda y, t, next_y, next_t: next_y,
) -> Expr:
    """The solution of dy/dt = f(y, t) at `times`, for a vector y. It has no slope in `times`."""
    shapes = (y0.shape, y0.shape, (), (), (), ())
    state, end = State(*map(variable, State._fields, shapes)), variable("end")
    slope, equations = f(state.y, state.clock), equations or len(y0)
    ends = state.y, state.clock, state.slope, end
    parts = [slope, reset(*ends)]
    lifted = {node: variable("closed", node.shape) for node in closed_over(parts, list(ends))}
    body, restart = substitute(parts, lifted)

    def at(y: Expr, t: Expr) -> Expr:
        return substitute([body], {state.y: y, state.clock: t})[0]

    def reset_to(y: Expr, t: Expr) -> tuple[Expr, Expr]:
        (y,) = substitute([restart], {state.slope: y, end: t})
        return y, at(y, t)

    guards = find_guards(body, state.y, state.clock, atol)
    control = _Control(state, end, rtol, atol, guards, None if restart is state.slope else reset_to)
    implicit = _implicit(at, control, equations) if 0 < equations <= MOST_STIFF_EQUATIONS else ()
    ode = Ode(
        tuple(state),
        (end,),
        tuple(lifted.values()),
        tuple(_explicit(at, control)),
        (body, restart, *implicit),
        len(times),
        False,
        rtol,
        atol,
        equations,
        guards is not None,
    )
    (first_slope,) = substitute([slope], {state.y: y0, state.clock: times[0]})
    step = 1e-3 * (times[-1] - times[0]) if first_step is None else first_step
    first = State(y0, first_slope, times[0], step, constant(0.0), constant(0.0))
    return Expr("odeint", (*first, times, *lifted), (len(times), *y0.shape), ode)


@dataclass
class _Control:
    """Chooses the length `h` of an attempt, and judges what comes of it."""

    now: State
    end: Expr
    rtol: float
    atol: float
    guards: Expr | None
    reset: Callable[[Expr, Expr], tuple[Expr, Expr]] | None
    """From y and t at the end of a step, to the y and the slope that the next starts with."""

    def __post_init__(self) -> None:
        self.is_last = self.now.step >= self.end - self.now.clock
        self.h = _where(self.is_last, self.end - self.now.clock, self.now.step)

    def after(
        self, stages: list[Expr], slope: Expr, error: Expr, order: int, stiffness: Expr
    ) -> State:
        """The next state, given y at the fractions `_C` of a step, and its error, O(h ** order)."""
        now, end, h, y = self.now, self.end, self.h, stages[-1]
        allowed = self.atol + self.rtol * apply("maximum", abs(now.y), abs(y))
        excess = apply("square", error / allowed).mean()
        is_accepted = excess <= 1
        factor = 0.9 * apply("exp", -0.5 / order * apply("log", excess))
        step = h * _where(factor > 0.2, apply("minimum", factor, 5.0), 0.2)  # NaN shrinks it too.
        if self.guards is not None:
            points = zip(stages, _C, strict=True)
            along = [{now.y: x, now.clock: now.clock + fraction * h} for x, fraction in points]
            is_short, most = judge_step([substitute([self.guards], x)[0] for x in [{}, *along]])
            if self.reset is not None:  # It is exact only for a step of no length.
                y, slope = self.reset(y, now.clock + h)
                is_reset = (y != stages[-1]).max()
                is_short, most = is_short & ~is_reset, _where(is_reset, 0.0, most)
            least = _SHORTEST_GUARDED * (end - now.clock) + 10 * _SHORTEST_STEP * abs(now.clock)
            is_accepted &= is_short | (h <= 2 * least)
            step = apply("minimum", step, apply("maximum", h * apply("maximum", most, 0.2), least))
        has_arrived = is_accepted & self.is_last
        # A step that was cut short to land on `end` says nothing against a longer one.
        step = _where(has_arrived, apply("maximum", step, now.step), step)

        is_stuck = (now.attempts >= MOST_ATTEMPTS) | (now.step <= _SHORTEST_STEP * abs(now.clock))
        has_failed = is_stuck | (now.slope != now.slope).max()
        return State(
            _where(has_failed, math.nan, _where(is_accepted, y, now.y)),
            _where(has_failed, math.nan, _where(is_accepted, slope, now.slope)),
            _where(has_arrived | has_failed, end, _where(is_accepted, now.clock + h, now.clock)),
            step,
            _where(has_arrived, 0.0, now.attempts + 1),
            _where(is_accepted, stiffness, now.stiffness),
        )


def _explicit(f: Slope, control: _Control) -> State:
    now, h = control.now, control.h
    stages, slopes = [now.y], [now.slope]
    for row, fraction in zip(_A, _C, strict=True):
        stages.append(now.y + h * _combine(row, slopes))
        slopes.append(f(stages[-1], now.clock + fraction * h))

    # The last two stages share a time, so they show the fastest rate λ (Hairer and Wanner 1996).
    rise, run = (apply("square", x[-1] - x[-2]).sum() for x in (slopes, stages))
    is_held_short = (h * h * rise > run) & (control.end - now.clock > 10 * h)
    stiffness = _where(is_held_short, now.stiffness + 1, 0.99 * now.stiffness)
    return control.after(stages[1:], slopes[-1], h * _combine(_E, slopes), 5, stiffness)


def _implicit(f: Slope, control: _Control, n: int) -> State:
    now, h = control.now, control.h
    identities = broadcast(constant(np.eye(n)), (len(_SUBSTEPS), n, n))
    lengths = h / constant(_SUBSTEPS)
    inverses = solve(identities - lengths[:, None, None] * _jacobian(f, control, n), identities)

    def euler(carries: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        (change, best, error), (run, count, weight, error_weight) = carries, rows
        change, length = _where(count == 1, 0.0, change), take(lengths, run)
        slope = f(now.y + change, now.clock + count * length)
        # Sensitivities have the Jacobian of the equations that they come from.
        change = change + length * (slope.reshape(-1, n) @ take(inverses, run).T).ravel()
        return [change, best + weight * change, error + error_weight * change], []

    runs = np.repeat(np.arange(len(_SUBSTEPS)), _SUBSTEPS)
    counts = np.concatenate([np.arange(1, size + 1) for size in _SUBSTEPS])
    weights, coarser = _to_zero(1 / _SUBSTEPS), np.append(0, _to_zero(1 / _SUBSTEPS[1:]))
    ends = [(counts == _SUBSTEPS[runs]) * x[runs] for x in (weights, weights - coarser)]
    zeros = broadcast(constant(0.0), now.y.shape)
    (_, change, error), _ = scan(
        euler, [zeros] * 3, [constant(x) for x in (runs, counts, *ends)], len(runs)
    )
    stages = [now.y + fraction * change for fraction in _C]
    return control.after(stages, f(stages[-1], now.clock + h), error, len(_SUBSTEPS), now.stiffness)


def _jacobian(f: Slope, control: _Control, n: int) -> Expr:
    """df/dy of the first n equations, by forward differences."""
    now = control.now

    def column(_: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        position, nudge = rows
        nudged = now.y + nudge * (constant(np.arange(len(now.y))) == position)
        return [], [(f(nudged, now.clock) - now.slope)[:n] / nudge]

    nudges = _DIFFERENCE * abs(now.y[:n]) + 0.01 * control.atol
    return scan(column, [], [constant(np.arange(n)), nudges], n)[1][0].T


def _to_zero(x: np.ndarray) -> np.ndarray:
    """Lagrange's weights, which give a polynomial at 0 from its values at `x`."""
    return np.array([np.prod(x[x != at] / (x[x != at] - at)) for at in x])


def _combine(weights: Sequence[float], slopes: Sequence[Expr]) -> Expr:
    first, *rest = (weight * k for weight, k in zip(weights, slopes, strict=True) if weight)
    return sum(rest, first)


def _where(condition: Expr, a: Expr | float, b: Expr | float) -> Expr:
    return apply("where", condition, a, b)
