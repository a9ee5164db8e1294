"""PyTensor's scan, and PyMC's differential equations."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply

from unibayes.extend import Expr, UnsupportedError, graph, importing
from unibayes.extend import math as m

arrays = importing.arrays
Value = Any


def scan(node: Apply, args: list[Value], body: Callable[..., list[Value]]) -> list[Value]:
    """A state that is read several steps back becomes one carry for each of those steps."""
    info, operands = node.op.info, iter(args)
    if info.as_while or info.n_mit_mot:
        kind = "that stops on a condition" if info.as_while else "made by differentiation"
        raise UnsupportedError(f"it uses a scan {kind}. Use a scan with a fixed number of steps")
    length = int(arrays.fixed(next(operands), "the length of a scan"))
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    xs = [x[:length] for x in islice(operands, info.n_seqs)]
    pasts = [arrays.getitem(next(operands), (slice(-min(lags)),)) for lags in taps]
    states = list(islice(operands, info.n_untraced_sit_sot))
    shared = list(operands)[info.n_nit_sot :]
    traced = len(taps) + info.n_nit_sot

    def step(carries: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        rest = iter(carries)
        windows = [list(islice(rest, len(past))) for past in pasts]
        read = [window[lag] for window, lags in zip(windows, taps, strict=True) for lag in lags]
        results = body(*rows, *read, *rest, *shared)
        moved = [x for w, new in zip(windows, results, strict=False) for x in (*w[1:], new)]
        return moved + results[traced:], results[:traced]

    dtypes = [x.dtype for x in node.outputs]
    pasts = [arrays.settled(past, dtype) for past, dtype in zip(pasts, dtypes, strict=False)]
    init = [*(past[i, ...] for past in pasts for i in range(len(past))), *states]
    if length and not any(isinstance(x, Expr) for x in args):
        ends, stacks = _on_numbers(step, init, xs, length)
    else:
        ends, stacks = importing.scan(step, init, xs, length)
    histories = [m.concatenate(pair) for pair in zip(pasts, stacks, strict=False)]
    return [*histories, *stacks[len(taps) :], *ends[len(ends) - len(states) :]]


def _on_numbers(
    step: Callable[..., Any], carries: list[Value], xs: list[np.ndarray], length: int
) -> tuple[list[Value], list[Value]]:
    outputs = []
    for t in range(length):
        carries, now = step(carries, [x[t, ...] for x in xs])
        outputs.append(now)
    return carries, [np.stack(series) for series in zip(*outputs, strict=True)]


def solve_ode(op: Any, as_function: Callable[..., Any], y0: Value, theta: Value) -> list[Value]:
    inputs = [pt.tensor(dtype="float64", shape=x) for x in ((op.n_states,), (), (op.n_theta,))]
    slope = op.func(*inputs)
    slope = pt.stack(slope) if isinstance(slope, list | tuple) else pt.atleast_1d(slope)
    function = as_function(inputs, [slope])
    path = m.odeint(lambda y, t: function(y, t, theta)[0], y0, [op.t0, *op.times])
    return [path[1:], graph.variable("the sensitivities of an ODE", (op.n_times, len(y0), op.n_p))]
