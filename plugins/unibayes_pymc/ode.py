"""`odeint` as a PyTensor operation. SciPy's LSODA solves it, which shares no code with ours.

LSODA cannot watch for a brief pulse, so where there may be one the node's own attempts are used.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy import integrate

from unibayes.extend import Expr, graph

Tensor = Any
Arrays = Sequence[np.ndarray]
# LSODA's global error is larger than Dormand-Prince's at the same tolerances.
_STRICTER = 0.02
_MOST_STEPS = 20_000


class Solve(pytensor.graph.op.Op):
    """Takes the operands of an "odeint" node, and lowers its graphs by `rules`."""

    def __init__(self, node: Expr, rules: Mapping[str, Callable[..., Tensor]]) -> None:
        self._node, self._rules = graph.isolated(node), rules
        self._functions: dict[tuple[Expr, ...], Callable[..., list[np.ndarray]]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"_node": self._node, "_rules": self._rules, "_functions": {}}

    def make_node(self, *operands: Tensor) -> Any:
        output = pt.tensor(dtype="float64", shape=self._node.shape)
        return pytensor.graph.basic.Apply(self, list(map(pt.as_tensor, operands)), [output])

    def _compiled(self, inputs: Sequence[Expr], outputs: tuple[Expr, ...]) -> Callable[..., Any]:
        if outputs not in self._functions:
            given = {x: pt.tensor(dtype="float64", shape=x.shape) for x in inputs}
            values = [pt.cast(x, "float64") for x in graph.interpret(outputs, self._rules, given)]
            function = pytensor.function(list(given.values()), values, on_unused_input="ignore")
            function.trust_input = True
            self._functions[outputs] = function
        return self._functions[outputs]

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        ode: graph.Ode = self._node.detail
        state, (times,), closed = ode.split([np.array(x, dtype=float) for x in inputs])
        solve = self._by_attempts if ode.is_guarded else self._by_lsoda
        with np.errstate(all="ignore"):
            output_storage[0][0] = solve(ode, state, times, closed)

    def _by_attempts(self, ode: graph.Ode, state: Arrays, times: Any, closed: Arrays) -> np.ndarray:
        path = np.empty(self._node.shape)
        for i, end in enumerate(times):
            for attempt, stiff in ode.attempts:
                while state[ode.CLOCK] < end and state[ode.STIFFNESS] < stiff:
                    following = self._compiled(ode.inputs, attempt)(*state, np.array(end), *closed)
                    state = [np.array(x) for x in following]
            path[i] = state[0]
        return path

    def _by_lsoda(self, ode: graph.Ode, state: Arrays, times: Any, closed: Arrays) -> np.ndarray:
        slope = self._compiled((ode.state.y, ode.state.clock, *ode.closed), (ode.slope,))
        with warnings.catch_warnings():
            warnings.simplefilter("error", integrate.ODEintWarning)
            try:
                return integrate.odeint(
                    lambda y, t: slope(y, np.array(t), *closed)[0],
                    state[0],
                    times,
                    rtol=max(_STRICTER * ode.rtol, 1e-13),
                    atol=_STRICTER * ode.atol,
                    mxstep=_MOST_STEPS,
                )
            except integrate.ODEintWarning:
                return np.full(self._node.shape, np.nan)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        node, cotangent = self._node, graph.variable("cotangent", self._node.shape)
        given = {x: value for x, value in zip(node.args, inputs, strict=True) if not x.is_known}
        shares = graph.pullback([(node, cotangent)], list(given))
        values = graph.interpret(
            shares, self._rules, given | {cotangent: pt.specify_shape(cotangents[0], node.shape)}
        )
        found = dict(zip(given, values, strict=True))
        return [
            found[x] if x in found else value.zeros_like()
            for x, value in zip(node.args, inputs, strict=True)
        ]

    L_op = pullback  # Its name in PyTensor 2.
