"""`odeint` as a PyTensor operation. SciPy's LSODA solves it, which shares no code with ours."""

import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy import integrate

from unibayes.extend import Expr, graph

Tensor = Any
# LSODA's global error is larger than Dormand-Prince's at the same tolerances.
_STRICTER = 0.02
_MOST_STEPS = 20_000


class Solve(pytensor.graph.op.Op):
    """Takes the operands of an "odeint" node, and lowers its graphs by `rules`."""

    def __init__(self, node: Expr, rules: Mapping[str, Callable[..., Tensor]]) -> None:
        self._node, self._rules = graph.isolated(node), rules

    def __getstate__(self) -> dict[str, Any]:
        return {"_node": self._node, "_rules": self._rules}

    def make_node(self, *operands: Tensor) -> Any:
        output = pt.tensor(dtype="float64", shape=self._node.shape)
        return pytensor.graph.basic.Apply(self, list(map(pt.as_tensor, operands)), [output])

    @cached_property
    def _slope(self) -> Callable[..., np.ndarray]:
        ode: graph.Ode = self._node.detail
        nodes = (ode.state.y, ode.state.clock, *ode.closed)
        given = {x: pt.tensor(dtype="float64", shape=x.shape) for x in nodes}
        (slope,) = graph.interpret([ode.slope], self._rules, given)
        function = pytensor.function(list(given.values()), slope, on_unused_input="ignore")
        function.trust_input = True
        return function

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        ode: graph.Ode = self._node.detail
        (y0, *_), (times,), closed = ode.split([np.array(x, dtype=float) for x in inputs])
        slope = self._slope
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", integrate.ODEintWarning)
            try:
                path = integrate.odeint(
                    lambda y, t: slope(y, np.array(t), *closed),
                    y0,
                    times,
                    rtol=max(_STRICTER * ode.rtol, 1e-13),
                    atol=_STRICTER * ode.atol,
                    mxstep=_MOST_STEPS,
                )
            except integrate.ODEintWarning:
                path = np.full(self._node.shape, np.nan)
        output_storage[0][0] = path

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
