"""A batch of unnormalised densities, as a function of the states of many chains."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.transforms import Bounded
from unibayes.graph import Expr, as_expr
from unibayes.graph.vectorize import vectorize

Function: TypeAlias = Callable[..., list[np.ndarray]]
Compiler: TypeAlias = Callable[[Sequence[Expr], Sequence[Expr]], Function]
"""From inputs and outputs, to a function of an array for each input."""

_ELEMENTS_PER_CHUNK = 2**18


def interpreted(inputs: Sequence[Expr], outputs: Sequence[Expr]) -> Function:
    """The compiler that needs only NumPy."""
    return lambda *values: graph.evaluate(outputs, dict(zip(inputs, values, strict=True)))


@dataclass(frozen=True, eq=False)
class Space:
    """Where the elements of a value lie: between bounds, or among a list of values.

    The state of a continuous element is its unconstrained coordinate, and of a discrete one its
    value.
    """

    lower: np.ndarray
    upper: np.ndarray
    values: np.ndarray | None

    @property
    def elements(self) -> int:
        return len(self.lower)

    @property
    def size(self) -> float:
        """How many states there are."""
        return math.inf if self.values is None else len(self.values) ** self.elements

    def constrain(self, states: Expr) -> tuple[Expr, Expr]:
        """The values of states, and the log Jacobian of each whole value."""
        x, log_jacobian = Bounded(self.lower, self.upper).constrain(states)
        return x, graph.broadcast(log_jacobian, x.shape).sum(-1)

    def values_of(self, states: np.ndarray) -> np.ndarray:
        return graph.evaluate([self.constrain(as_expr(states))[0]])[0]

    def log_jacobian(self, states: np.ndarray) -> np.ndarray:
        return graph.evaluate([self.constrain(as_expr(states))[1]])[0]

    def states_of(self, x: np.ndarray) -> np.ndarray:
        """A value on a bound has no state, so it gets that of the nearest that is inside."""
        (states,) = graph.evaluate([Bounded(self.lower, self.upper).unconstrain(as_expr(x))])
        finite = states[np.isfinite(states)]
        low, high = finite.min(initial=0), finite.max(initial=0)
        return np.nan_to_num(states, neginf=low, posinf=high)

    def is_inside(self, x: np.ndarray) -> np.ndarray:
        """Whether each whole value has escaped rounding onto a bound."""
        return ((x > self.lower) & (x < self.upper)).all(-1)

    def listed(self, positions: np.ndarray) -> np.ndarray:
        """The discrete states at these positions in the list of them all."""
        assert self.values is not None
        base = len(self.values)
        return self.values[positions[..., None] // base ** np.arange(self.elements)[::-1] % base]


@dataclass(frozen=True, eq=False)
class Form:
    """log f, for one value of each member of a batch."""

    x: Expr
    log_f: Expr
    space: Space

    @property
    def members(self) -> int:
        return self.log_f.size

    def at(self, x: Expr, outputs: Sequence[Expr] = ()) -> list[Expr]:
        """log f and other `outputs` in `self.x`, at values of shape (chain, member, element)."""
        count = len(x)
        stack = {self.x: x.reshape(count, *self.x.shape)}
        log_f, *others = vectorize([self.log_f, *outputs], stack, count)
        return [log_f.reshape(count, self.members), *others]


class Energy:
    """The log density of states, with the Jacobian, and -inf where it cannot be computed.

    The nodes `inputs` take the values of `settings`, which may be changed between calls.
    """

    def __init__(
        self, form: Form, compiler: Compiler = interpreted, inputs: Sequence[Expr] = ()
    ) -> None:
        self.form, self.space, self.members = form, form.space, form.members
        self.settings: Sequence[np.ndarray] = ()
        self._compiler, self._inputs = compiler, inputs
        self._functions: dict[tuple[int, bool], Function] = {}

    def __call__(self, states: np.ndarray) -> np.ndarray:
        return self._evaluate(states, False)[0]

    def with_slope(self, states: np.ndarray) -> list[np.ndarray]:
        """The log density and its gradient."""
        return self._evaluate(states, True)

    def of_all_states(self) -> Iterator[np.ndarray]:
        """The log density of every discrete state, in chunks, in the order of `Space.listed`."""
        values, elements = self.space.values, self.space.elements
        assert values is not None
        room = max(1.0, _ELEMENTS_PER_CHUNK / (self.members * elements))
        inner = int(np.clip(math.log(room, len(values)), 1, elements))
        chunk = self.space.listed(np.arange(len(values) ** inner))
        states = np.repeat(chunk[:, None], self.members, 1)
        for outer in itertools.product(values, repeat=elements - inner):
            states[..., : elements - inner] = outer
            yield self(states)

    def _evaluate(self, states: np.ndarray, with_slope: bool) -> list[np.ndarray]:
        if (key := (len(states), with_slope)) not in self._functions:
            self._functions[key] = self._compile(states.shape, with_slope)
        return self._functions[key](*self.settings, states)

    def _compile(self, shape: tuple[int, ...], with_slope: bool) -> Function:
        space, states = self.space, graph.variable("states", shape)
        x, log_jacobian = space.constrain(states)
        log_f = self.form.at(x)[0] + log_jacobian
        is_usable = log_f < math.inf
        if np.isfinite(np.append(space.lower, space.upper)).any():
            is_usable &= ((x <= space.lower) | (x >= space.upper)).sum(-1) == 0
        slope = graph.gradient(log_f, [states]) if with_slope else []
        outputs = [m.where(is_usable, log_f, -math.inf), *slope]
        return self._compiler([*self._inputs, states], outputs)
