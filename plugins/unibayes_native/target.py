"""A model's compiled log density: the one target that every native algorithm works on."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.cache import per_model
from unibayes.density import Starts, Unconstrained, or_minus_infinity
from unibayes.engine.compiler import LogDensity
from unibayes.graph import Expr
from unibayes.language import Model
from unibayes_native.compiler import Program, simplify, summarize
from unibayes_native.compiler.passes.group_rows import in_group_columns
from unibayes_native.compiler.passes.shards import shards
from unibayes_native.compiler.sharded import Sharded

Values = Mapping[str, np.ndarray]

_NANOSECONDS_WORTH_THREADS = 4e6


class Target(LogDensity):
    """log prior + temperature * log likelihood, over flat unconstrained vectors.

    Only the `free` latents have coordinates. The values of the others, `fixed`, and the
    temperature are given at each call, so changing them compiles nothing. Without `jacobian` it
    is the density of the latents themselves, whose mode is the MAP. Each program is compiled on
    first use, and any thread may call it.
    """

    def __init__(
        self, model: Model, *, free: Collection[str] | None = None, jacobian: bool = True
    ) -> None:
        self.model = model
        self.space = Unconstrained(model, free, jacobian)
        self.size = self.space.size
        self._temperature = graph.variable("temperature")
        self.inputs = [*self.space.inputs, *(x.value for x in self.space.fixed), self._temperature]

    def value_and_grad(
        self, x: np.ndarray, *, fixed: Values | None = None, temperature: float = 1.0
    ) -> tuple[Any, np.ndarray]:
        """The log density and its gradient, at one point or at each row."""
        out = self.gradient_program(self.pack(x, fixed, temperature))
        return out[..., 0][()], out[..., 1:]

    def value(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.add(*self.batch(rows))

    def is_worth_threads(self, rows: int) -> bool:
        return rows * self.gradient_program.work >= _NANOSECONDS_WORTH_THREADS

    def batch(self, x: np.ndarray, *, fixed: Values | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The log prior and the log likelihood, at one point or at each row."""
        out = self.value_program(self.pack(x, fixed))
        return out[..., 0], out[..., 1]

    def hessian(
        self, x: np.ndarray, *, fixed: Values | None = None, temperature: float = 1.0
    ) -> np.ndarray:
        """The exact matrix of second derivatives at one point."""
        points = np.tile(self.pack(x, fixed, temperature), (self.size, 1))
        rows = self._curvature_program(np.hstack([points, np.eye(self.size)]))
        return (rows + rows.T) / 2

    def constrain(self, x: np.ndarray, *, fixed: Values | None = None) -> dict[str, np.ndarray]:
        """The free latents at points with any leading axes."""
        return self.space.constrain(x, fixed)

    def unconstrain(self, values: Values) -> np.ndarray:
        """The points for values of the latents, with any leading axes."""
        return self.space.unconstrain(values)

    def initial(
        self, rngs: list[np.random.Generator], init: Mapping[str, Any] | None = None
    ) -> np.ndarray:
        """A starting point for each generator, at which the density and its gradient are finite.

        `init` must hold the fixed latents, and may hold free ones.
        """
        return self.initial_states(rngs, init)[:, : self.size]

    def initial_states(
        self,
        rngs: list[np.random.Generator],
        init: Mapping[str, Any] | None = None,
        chosen: Values | None = None,
    ) -> np.ndarray:
        """As `initial`, but packed, and with starts for the fixed latents too.

        They are the `chosen` points, if there is a usable one for each generator.
        """

        def packed(points: Values) -> np.ndarray:
            count = len(next(iter(points.values()))) if points else len(rngs)
            return self.pack(self.unconstrain(points).reshape(count, self.size), points)

        def is_usable(points: Values) -> np.ndarray:
            x = packed(points)
            return np.isfinite(np.hstack([x, self.gradient_program(x)])).all(-1)

        if chosen and len(x := packed(chosen)) == len(rngs) and is_usable(chosen).all():
            return x
        return packed(self._starts.draw(rngs, init, is_usable))

    def unpack(self, x: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Every latent at packed points, and the log Jacobian there."""
        space = self.space
        fixed = {
            v.name: x[..., self.positions[v.name]].reshape(x.shape[:-1] + v.shape)
            for v in space.fixed
        }
        log_jacobian, *values = space.evaluate(
            [space.log_jacobian, *space.values], x[..., : self.size], fixed
        )
        return dict(zip(space.slices, values, strict=True)) | fixed, log_jacobian

    @cached_property
    def positions(self) -> dict[str, np.ndarray]:
        """Where each fixed latent is in a packed point."""
        ends = self.size + np.cumsum([x.value.size for x in self.space.fixed], dtype=int)
        return {
            x.name: np.arange(end - x.value.size, end)
            for x, end in zip(self.space.fixed, ends, strict=True)
        }

    def pack(
        self, x: np.ndarray, fixed: Values | None = None, temperature: float = 1.0
    ) -> np.ndarray:
        """What the programs take: the coordinates, the fixed latents and the temperature."""
        lead = np.shape(x)[:-1]
        held = [
            np.broadcast_to((fixed or {})[latent.name], lead + latent.shape).reshape(
                *lead, latent.value.size
            )
            for latent in self.space.fixed
        ]
        return np.concatenate([x, *held, np.full((*lead, 1), temperature)], -1)

    @cached_property
    def gradient_program(self) -> Program | Sharded:
        """From a packed point to the log density and then its gradient."""
        first, *rest = (
            Program(self.inputs, [or_minus_infinity(x), *graph.gradient(x, self.space.inputs)])
            for x in map(in_group_columns, shards(self._density))
        )
        return Sharded([first, *rest]) if rest else first

    @cached_property
    def value_program(self) -> Program:
        """From a packed point to the log prior and the log likelihood."""
        return Program(self.inputs, [or_minus_infinity(part) for part in self._parts])

    @cached_property
    def _curvature_program(self) -> Program:
        """From a packed point and a direction to the Hessian times that direction."""
        directions = [graph.variable("direction", x.shape) for x in self.space.inputs]
        slopes = simplify(self.inputs, graph.gradient(self._density, self.space.inputs))
        products = graph.pullback(list(zip(slopes, directions, strict=True)), self.space.inputs)
        return Program([*self.inputs, *directions], products)

    @cached_property
    def _parts(self) -> list[Expr]:
        return summarize(self.inputs, [self.space.log_prior, self.space.log_likelihood])

    @cached_property
    def _density(self) -> Expr:
        return self._parts[0] + graph.times(self._parts[1], self._temperature)

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.model, None if self.space.fixed else self.space.blocks)


def target_of(model: Model, free: Collection[str] | None = None, jacobian: bool = True) -> Target:
    """A model's target, kept for the next call."""
    return _kept_target(model, None if free is None else frozenset(free), jacobian)


@per_model
def _kept_target(model: Model, free: frozenset[str] | None, jacobian: bool) -> Target:
    return Target(model, free=free, jacobian=jacobian)
