"""The one way from the core to compiled code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from unibayes.density import Unconstrained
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


@np.errstate(all="ignore")
def values_and_grads(density: LogDensity, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With -inf and no slope wherever anything is not finite."""
    is_point = np.isfinite(rows.sum(1))
    values, slopes = density.value_and_grad(rows if is_point.all() else np.nan_to_num(rows))
    is_usable = is_point & np.isfinite(values + slopes.sum(1))
    if is_usable.all():
        return values, slopes
    return np.where(is_usable, values, -np.inf), np.where(is_usable[:, None], slopes, 0)


class Ends(NamedTuple):
    """Where optimisations have got to, a row for each."""

    x: np.ndarray
    log_density: np.ndarray
    variances: np.ndarray
    """A rough guess at each coordinate's, given the others."""
    is_moving: np.ndarray

    def rows(self, which: np.ndarray | list[int]) -> "Ends":
        return Ends(*(column[which] for column in self))


class Ascents(Protocol):
    """Optimisations from many starts. Each stops once two steps running gain too little."""

    @property
    def ends(self) -> Ends: ...

    def advance(self, rounds: int) -> None:
        """Give each so many more gradients."""


class NativeDensity(LogDensity, Protocol):
    space: Unconstrained


class Compile(Protocol):
    """A back end's `compile`. Without `jacobian`, the density is that of the latents themselves."""

    def __call__(self, model: Model, *, jacobian: bool = True) -> LogDensity: ...


class Compiler(Protocol):
    """A back end that compiles any graph, and not only a model's density."""

    def compile(self, model: Model, *, jacobian: bool = True) -> NativeDensity: ...

    def program(
        self, inputs: Sequence[Expr], outputs: Sequence[Expr]
    ) -> Callable[[np.ndarray], np.ndarray]:
        """A function from the inputs to the outputs, each laid end to end on a last axis."""

    def ascents(
        self, density: LogDensity, starts: np.ndarray, tolerance: float, cores: int
    ) -> Ascents:
        """On a density that any back end compiled."""


def native_compiler() -> Compiler:
    """For work that belongs to no back end, such as bridge sampling on any back end's draws."""
    return cast("Compiler", REGISTRY.get("native"))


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
