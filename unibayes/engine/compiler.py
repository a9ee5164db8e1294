"""The one way from the core to compiled code."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from unibayes.engine.registry import REGISTRY
from unibayes.graph import Expr
from unibayes.graph.evaluate import use_for_long_loops
from unibayes.language import Model


class LogDensity(Protocol):
    """A log density and its exact derivatives, over the flat vector of `Unconstrained(model)`.

    Every back end works in those coordinates, since a Laplace approximation depends on them.
    """

    notes: Sequence[str] = ()
    """As in `Draws`."""

    def value_and_grad(self, x: np.ndarray) -> tuple[Any, np.ndarray]:
        """At one point, or at each row."""

    def hessian(self, x: np.ndarray) -> np.ndarray:
        """At one point."""

    def value(self, rows: np.ndarray) -> np.ndarray:
        """At each row."""
        return np.array([self.value_and_grad(x)[0] for x in rows])

    def is_worth_threads(self, rows: int) -> bool:
        """Whether several threads may share so many gradients, and would gain by it."""
        return False


class Compile(Protocol):
    """A back end's `compile`. Without `jacobian`, the density is that of the latents themselves."""

    def __call__(self, model: Model, *, jacobian: bool = True) -> LogDensity: ...


@runtime_checkable
class Compiler(Protocol):
    """A back end that compiles any graph, and not only a model's density."""

    def compile(self, model: Model, *, jacobian: bool = True) -> LogDensity: ...

    def program(
        self, inputs: Sequence[Expr], outputs: Sequence[Expr]
    ) -> Callable[[np.ndarray], np.ndarray]:
        """A function from the inputs to the outputs, each laid end to end on a last axis."""


def native_compiler() -> Compiler:
    """For work that belongs to no back end, such as bridge sampling on any back end's draws."""
    backend = REGISTRY.get("native")
    assert isinstance(backend, Compiler)
    return backend


use_for_long_loops(lambda inputs, outputs: native_compiler().program(inputs, outputs))


def compiled_density(model: Model) -> Callable[[np.ndarray], np.ndarray]:
    """The log density over the coordinates of `Unconstrained(model)`, with the Jacobian.

    The function takes a point or rows of points, gives -inf where there is no density, and may be
    called from any thread. It cannot be pickled, so a task that runs elsewhere makes its own.
    """
    density = native_compiler().compile(model)

    def log_density(x: np.ndarray) -> np.ndarray:
        value = density.value(x)
        return np.where(np.isfinite(x).all(-1) & ~np.isnan(value), value, -np.inf)

    return log_density


def compiled(inputs: Sequence[Expr], outputs: Sequence[Expr]) -> Callable[..., list[np.ndarray]]:
    """A function from an array for each input to an array for each output."""
    program, ends = native_compiler().program(inputs, outputs), np.cumsum([x.size for x in outputs])

    def function(*values: np.ndarray) -> list[np.ndarray]:
        flat = program(np.concatenate(values, None) if len(values) > 1 else values[0].ravel())
        return [
            flat[end - x.size : end].reshape(x.shape) for x, end in zip(outputs, ends, strict=True)
        ]

    return function
