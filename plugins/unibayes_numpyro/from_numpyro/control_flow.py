"""JAX's operations that hold jaxprs of their own. Each rule is given the class that reads those."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from unibayes.extend import Expr, graph, importing
from unibayes.extend import math as m

arrays = importing.arrays
Value = Any


def _parts_of_scan(eqn: Any, operands: list[Any]) -> list[list[Any]]:
    """What every step shares, the first carries, and the arrays that are run over."""
    if "ft_in" in eqn.params:
        return [list(part) for part in eqn.params["ft_in"].update(operands).unpack()]
    a, b = eqn.params["num_consts"], eqn.params["num_consts"] + eqn.params["num_carry"]
    return [operands[:a], operands[a:b], operands[b:]]


def _sound(values: list[Value]) -> list[Value]:
    return [x for x in values if not isinstance(x, Exception)]


def _among(faults: list[Value], sound: list[Value]) -> list[Value]:
    """`faults`, with its sound values replaced."""
    rest = iter(sound)
    return [x if isinstance(x, Exception) else next(rest) for x in faults]


def _scan(reader: Any, eqn: Any, args: list[Value]) -> list[Value]:
    shared, init, xs = _parts_of_scan(eqn, args)
    order, outputs = slice(None, None, -1 if eqn.params["reverse"] else 1), []

    def step(carries: list[Expr], rows: list[Expr]) -> tuple[list[Value], list[Value]]:
        given = [*shared, *_among(init, carries), *_among(xs, rows)]
        results = reader(eqn.params["jaxpr"], given).outputs()
        updates = [y for x, y in zip(init, results, strict=False) if not isinstance(x, Exception)]
        if faults := [x for x in updates if isinstance(x, Exception)]:
            raise faults[0]
        outputs.extend(results[len(init) :])
        return updates, _sound(outputs)

    rows = [x[order] for x in _sound(xs)]
    ends, stacks = importing.scan(step, _sound(init), rows, eqn.params["length"])
    return [*_among(init, ends), *_among(outputs, [x[order] for x in stacks])]


def _cond(reader: Any, eqn: Any, args: list[Value]) -> list[Value]:
    """Every branch is computed, and one is chosen."""
    (index, *operands), branches = args, eqn.params["branches"]
    if isinstance(index, Exception):
        raise index
    if not isinstance(index, Expr):
        return reader(branches[int(index)], operands).outputs()
    results = []
    for cases in zip(*(reader(body, operands).outputs() for body in branches), strict=True):
        faults = [x for x in cases if isinstance(x, Exception)]
        results.append(faults[0] if faults else importing.choose(index, cases))
    return results


def _linear_solve(reader: Any, eqn: Any, args: list[Value]) -> list[Value]:
    starts = np.cumsum([0, *eqn.params["const_lengths"]])
    operands = [*args[starts[2] : starts[3]], *args[starts[4] :]]
    return reader(eqn.params["jaxprs"].solve, operands).outputs()


def _expanded(reader: Any, eqn: Any, args: list[Value]) -> list[Value]:
    """A primitive that JAX itself writes with others."""
    expand = functools.partial(eqn.primitive.to_lojax, **eqn.params)
    likes = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in eqn.invars]
    return reader(jax.make_jaxpr(expand)(*likes), args).outputs()


def odeint(reader: Any, eqn: Any, args: list[Value]) -> Value:
    """`jax.experimental.ode`. Its loop starts from the state and the slope there, which is `f`."""
    body, at = eqn.params["call_jaxpr"], eqn.params["num_consts"]
    loop = next(x for x in getattr(body, "jaxpr", body).eqns if x.primitive.name == "scan")
    first_slope = _parts_of_scan(loop, list(loop.invars))[1][1]
    times = arrays.fixed(args[at + 1], "the times of an ODE")

    def slope(y: Expr, t: Expr) -> Value:
        given = [*args[:at], y, graph.broadcast(t, times.shape), *args[at + 2 :]]
        return reader(body, given)(first_slope)

    return m.odeint(slope, args[at], times)


RULES: dict[str, Callable[..., list[Value]]] = {
    "scan": _scan,
    "cond": _cond,
    "call_hi_primitive": _expanded,
    "custom_linear_solve": _linear_solve,
}
