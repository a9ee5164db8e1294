"""PyMC's log density and PyTensor's derivatives, in our unconstrained coordinates."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.utils import MethodNotDefined

from unibayes.extend import LogDensity, Lowering, Model, Unconstrained, per_model
from unibayes_pymc.operations import RULES
from unibayes_pymc.to_pymc import Translation, in_float64

_FIRST_STEP, _STEP_IN_SDS = 1e-6, 1e-3


class Density(LogDensity):
    def __init__(self, model: Model, jacobian: bool) -> None:
        space, lower = Unconstrained(model), Lowering(RULES)
        self._x = x = pt.tensor("x", shape=(space.size,), dtype="float64")
        # By default PyTensor 2 holds small constants in float32, which costs PyMC 5 eight digits.
        with in_float64(cast_policy="numpy+floatX"):
            translation = Translation(model, plain=True)
            for block in space.blocks:
                lower.bind(block.free, x[space.slices[block.latent.name]].reshape(block.free.shape))
            values = dict(zip(space.slices, map(lower, space.values), strict=True))
            self._pm_model = pm_model = translation.pm_model
            latents = {v: v.type.filter_variable(values[v.name]) for v in pm_model.value_vars}
            logp = graph_replace(pm_model.logp(), latents, strict=False)
            if jacobian:
                logp += lower(space.log_jacobian)
        with in_float64():  # That policy would break the loop in an incomplete gamma's slope.
            self._gradient = pt.grad(logp, x, disconnected_inputs="ignore")
        self._at_point = self._compiled([x], [logp, self._gradient])
        self.notes = translation.notes

    def value_and_grad(self, x: np.ndarray) -> tuple[Any, np.ndarray]:
        if x.ndim == 1:
            return self._at_point(x)
        values, gradients = np.empty(len(x)), np.empty(x.shape)
        for i, point in enumerate(np.ascontiguousarray(x)):
            values[i], gradients[i] = self._at_point(point)
        return values, gradients

    def hessian(self, x: np.ndarray) -> np.ndarray:
        times = self._hessian_times or self._by_differences
        rows = np.array([times(x, axis) for axis in np.eye(len(x))])
        return (rows + rows.T) / 2

    @cached_property
    def _hessian_times(self) -> Callable[..., np.ndarray] | None:
        """None where PyTensor has only a first derivative, as in an incomplete gamma's shape."""
        direction = self._x.type("direction")
        try:
            with in_float64():
                product = pt.grad(self._gradient @ direction, self._x, disconnected_inputs="ignore")
        except (MethodNotDefined, NotImplementedError, pytensor.gradient.NullTypeGradError):
            return None
        return self._compiled([self._x, direction], product)

    def _by_differences(self, x: np.ndarray, axis: np.ndarray) -> np.ndarray:
        """Central differences of the gradient. A first one finds the scale for the second."""

        def difference(step: float) -> np.ndarray:
            after, before = (self._at_point(x + s * axis)[1] for s in (step, -step))
            return (after - before) / (2 * step)

        size = max(abs(x @ axis), 1)
        rough = difference(_FIRST_STEP * size)
        curvature = abs(rough @ axis)
        return difference(_STEP_IN_SDS * min(curvature**-0.5, size)) if curvature > 0 else rough

    @in_float64()
    def _compiled(self, inputs: list[Any], outputs: Any) -> Callable[..., Any]:
        return self._pm_model.compile_fn(
            outputs, inputs=inputs, on_unused_input="ignore", point_fn=False
        )


density_of = per_model(Density)
