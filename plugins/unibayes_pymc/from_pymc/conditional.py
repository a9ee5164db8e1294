"""One random variable of PyMC given its parameters: its log density and its draws."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.random.type import RandomType

from unibayes.extend import Expr, UnsupportedError
from unibayes_pymc.from_pymc.reader import Reader, nodes_before

Value = Any
_DRAWING = threading.Lock()


class Conditional:
    """A copy of the graph of a draw, in which the parameters are inputs and the data constants.

    `rvs` are the outputs of one node: two for a partly observed variable, and else one.
    """

    def __init__(self, rvs: Sequence[Variable], read: Reader) -> None:
        self.rvs = rvs
        self.parameters: dict[Variable, Variable] = {}
        """The model's variable behind each input."""
        copies: dict[Variable, Variable] = {}
        for node in nodes_before(rvs, _Outside(read.drawn | set(rvs))):
            for x in node.inputs:
                if x not in copies:
                    copies[x] = self._input(x, read(x))
            copy = node.clone_with_new_inputs([copies[x] for x in node.inputs])
            copies.update(zip(node.outputs, copy.outputs, strict=True))
        self.draws = [copies[rv] for rv in rvs]

    def _input(self, x: Variable, value: Value) -> Variable:
        if isinstance(x.type, RandomType):
            return pytensor.shared(np.random.default_rng(0))
        if isinstance(value, Expr):
            self.parameters[stand_in := x.type()] = x
            return stand_in
        return x if isinstance(x, Constant) else x.type.make_constant(value.astype(x.dtype))

    @cached_property
    def _densities(self) -> tuple[list[Variable], list[Variable]]:
        values = [pt.tensor(dtype=x.dtype, shape=(None,) * x.ndim) for x in self.draws]
        node = self.draws[0].owner
        try:
            if len(values) > 1:
                return values, list(_logprob(node.op, values, *node.inputs))
            return values, [pm.logp(self.draws[0], values[0], warn_rvs=False)]
        except NotImplementedError as error:
            raise UnsupportedError(f"PyMC has no log density for it ({error})") from None

    def log_density(self, rv: Variable, read: Reader, value: Value = None) -> Value:
        """The terms of `rv`, at `value` or else at what `read` gives for it."""
        inputs, terms = self._densities
        values = [read(x) if value is None or x is not rv else value for x in self.rvs]
        given = self._given(read) | dict(zip(inputs, values, strict=True))
        return Reader(given)(terms[self.rvs.index(rv)])

    def centre(self, rv: Variable, read: Reader) -> Value:
        """Where PyMC would start it; None if that takes a random draw."""
        reader = Reader(self._given(read))
        try:
            point = support_point(self.draws[self.rvs.index(rv)])
            value = reader(point)
        except (NotImplementedError, UnsupportedError):
            return None
        return None if point in reader.drawn or value.shape != read(rv).shape else value

    def _given(self, read: Reader) -> dict[Variable, Value]:
        return {stand_in: read(x) for stand_in, x in self.parameters.items()}

    def sampler(self, rv: Variable) -> "Sampler":
        return Sampler(list(self.parameters), self.draws[self.rvs.index(rv)])


class _Outside:
    def __init__(self, inside: set[Variable]) -> None:
        self._inside = inside

    def __contains__(self, x: object) -> bool:
        return x not in self._inside


class Sampler:
    """Draws by PyMC's own code, which is compiled when it is first needed."""

    def __init__(self, inputs: list[Variable], draw: Variable) -> None:
        self._inputs, self._draw = inputs, draw

    @cached_property
    def _function(self) -> Any:
        return pm.pytensorf.compile(self._inputs, self._draw, on_unused_input="ignore")

    def __call__(
        self, rng: np.random.Generator, count: int, values: Sequence[np.ndarray]
    ) -> np.ndarray:
        typed = [x.astype(stand_in.dtype) for x, stand_in in zip(values, self._inputs, strict=True)]
        with _DRAWING:  # The compiled function holds its generators.
            try:
                for state in self._function.get_shared():
                    state.set_value(np.random.default_rng(rng.integers(2**63)), borrow=True)
                return np.stack([self._function(*(x[i] for x in typed)) for i in range(count)])
            except NotImplementedError as error:
                raise UnsupportedError(f"PyMC cannot draw from it ({error}).") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Sampler, (self._inputs, self._draw)
