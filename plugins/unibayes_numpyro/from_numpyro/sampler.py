"""Draws from a distribution that is none of our families, by NumPyro's own code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from unibayes.extend import UnsupportedError


@dataclass(frozen=True)
class Sampler:
    layout: Any
    """The distribution, with a position in `dtypes` in place of each of its arrays."""
    dtypes: Sequence[np.dtype]
    shape: tuple[int, ...]

    def __call__(
        self, rng: np.random.Generator, count: int, values: Sequence[np.ndarray]
    ) -> np.ndarray:
        def draw(key: jax.Array, parameters: list[jax.Array]) -> jax.Array:
            d = jax.tree.map(parameters.__getitem__, self.layout)
            return d.expand(self.shape[: len(self.shape) - d.event_dim]).sample(key)

        typed = [x.astype(dtype) for x, dtype in zip(values, self.dtypes, strict=True)]
        with jax.enable_x64(True):
            keys = jax.random.split(jax.random.key(rng.integers(2**62)), count)
            try:
                return np.asarray(jax.vmap(draw)(keys, typed))
            except (NotImplementedError, AttributeError):
                raise UnsupportedError(
                    f"{type(self.layout).__name__} needs a `sample` method, and its arrays listed "
                    "in `arg_constraints`."
                ) from None
