"""NumPyro's log density and JAX's derivatives, in our unconstrained coordinates."""

from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpyro.infer.util import log_density

from unibayes.extend import LogDensity, Lowering, Model, Unconstrained, per_model
from unibayes_numpyro.operations import RULES
from unibayes_numpyro.to_numpyro import Translation

# Every call on rows takes this many, so JAX compiles once and memory stays bounded.
_ROWS = 8


class Density(LogDensity):
    def __init__(self, model: Model, jacobian: bool) -> None:
        self._space, self._jacobian = Unconstrained(model), jacobian
        self._translation = Translation(model, plain=True)
        self._at_point = jax.jit(jax.value_and_grad(self._log_joint))
        with jax.enable_x64(True):
            jax.eval_shape(self._at_point, np.zeros(self._space.size))  # It fills the notes.
        self.notes = list(self._translation.notes.values())

    def value_and_grad(self, x: np.ndarray) -> tuple[Any, np.ndarray]:
        with jax.enable_x64(True):
            if x.ndim == 1:
                return jax.device_get(self._at_point(x))
            padded = np.resize(x, (-(-len(x) // _ROWS), _ROWS, x.shape[1]))
            values, gradients = np.empty(padded.shape[:2]), np.empty(padded.shape)
            for i, rows in enumerate(padded):
                values[i], gradients[i] = self._at_rows(rows)
        return values.ravel()[: len(x)], gradients.reshape(-1, x.shape[1])[: len(x)]

    def hessian(self, x: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            rows = np.asarray(self._hessian(x))
        return (rows + rows.T) / 2

    @cached_property
    def _at_rows(self) -> Any:
        return jax.jit(jax.vmap(jax.value_and_grad(self._log_joint)))

    @cached_property
    def _hessian(self) -> Any:
        """A row at a time, so that memory does not grow with the unknowns times the data."""
        gradient = jax.grad(self._log_joint)
        return jax.jit(lambda x: jax.lax.map(jax.linearize(gradient, x)[1], jax.numpy.eye(len(x))))

    def _log_joint(self, x: Any) -> Any:
        space, lower = self._space, Lowering(RULES)
        for block in space.blocks:
            lower.bind(block.free, x[space.slices[block.latent.name]].reshape(block.free.shape))
        values = dict(zip(space.slices, map(lower, space.values), strict=True))
        logp = log_density(self._translation, (), {}, values)[0]
        return logp + (lower(space.log_jacobian) if self._jacobian else 0.0)


density_of = per_model(Density)
