"""Walk a PyTensor graph, with nothing compiled.

What depends on no unknown is computed by PyTensor's own Python code. So one walk both translates
a graph and, given numbers for the unknowns, evaluates it independently of that translation.
"""

import inspect
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.random.type import RandomType

from unibayes.extend import Expr, UnsupportedError, graph, importing
from unibayes_pymc.from_pymc import loops, numeric, operations

arrays = importing.arrays
Value = Any


class Reader:
    """The value of each variable that it is called with: an array, or else an expression."""

    def __init__(self, given: Mapping[Variable, Value] | None = None) -> None:
        self.values = dict(given or {})
        self.drawn: set[Variable] = set()
        """What depends on a random draw that was not given a value."""

    def __call__(self, variable: Variable) -> Value:
        return self.run(nodes_before([variable], self.values), [variable])[0]

    def run(self, nodes: Iterable[Apply], outputs: Sequence[Variable]) -> list[Value]:
        with np.errstate(all="ignore"):
            for node in nodes:
                args = [self._value(x) for x in node.inputs]
                is_random = _is_random(node)
                results = self._draws(node, args) if is_random else evaluate(node, args)
                if is_random or not self.drawn.isdisjoint(node.inputs):
                    pairs = zip(node.outputs, results, strict=True)
                    self.drawn.update(x for x, y in pairs if isinstance(y, Expr))
                for output, result in zip(node.outputs, results, strict=True):
                    self.values.setdefault(output, result)
        return [self._value(x) for x in outputs]

    def _value(self, variable: Variable) -> Value:
        if variable not in self.values:
            self.values[variable] = _leaf(variable)
        return self.values[variable]

    def _draws(self, node: Apply, args: list[Value]) -> list[Value]:
        """Stand-ins that have only a shape, which is all that a graph may ask of a `.dist`."""
        shapes = [getattr(x.type, "shape", None) for x in node.outputs]
        if any(shape and None in shape for shape in shapes):
            sizes = [
                tuple(pt.constant(n, dtype="int64") for n in x.shape)
                if hasattr(x, "shape")
                else None
                for x in args
            ]
            takes_graph = "fgraph" in inspect.signature(node.op.infer_shape).parameters
            shapes = [
                None if shape is None else tuple(int(self(pt.as_tensor(n))) for n in shape)
                for shape in node.op.infer_shape(*[None] * takes_graph, node, sizes)
            ]
        name = f"a random draw of {operations.name_of(node.op).removesuffix('RV')}"
        return [None if shape is None else graph.variable(name, shape) for shape in shapes]


def _is_random(node: Apply) -> bool:
    has_generator = any(isinstance(x.type, RandomType) for x in node.inputs)
    return has_generator or isinstance(node.op, SymbolicRandomVariable)


def nodes_before(outputs: Iterable[Variable], stop: Container[Variable]) -> list[Apply]:
    """The nodes that `outputs` need, operands first, without those that only `stop` needs."""
    order, seen = [], set()
    stack = [(x.owner, False) for x in reversed(list(outputs)) if x.owner and x not in stop]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend(
                (x.owner, False) for x in reversed(node.inputs) if x.owner and x not in stop
            )
    return order


def as_function(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> Callable[..., list[Value]]:
    nodes = nodes_before(outputs, set(inputs))
    leaves = {x: _leaf(x) for node in nodes for x in node.inputs if isinstance(x, Constant)}
    return lambda *args: Reader(leaves | dict(zip(inputs, args, strict=True))).run(nodes, outputs)


def evaluate(node: Apply, args: list[Value]) -> list[Value]:
    """The values of a node's outputs."""
    op, name = node.op, operations.name_of(node.op)
    is_known = not any(isinstance(x, Expr) for x in args)
    if name in operations.VIEWS:
        results = operations.VIEWS[name](node, *args)
    elif name == "Scan":
        results = loops.scan(node, args, as_function(op.inner_inputs, op.inner_outputs))
    elif name == "DifferentialEquation" and not is_known:
        results = loops.solve_ode(op, as_function, *args)
    elif isinstance(op, pt.blockwise.Blockwise) and (is_known or name not in operations.BATCHED):
        results = _blockwise(node, args, is_known)
    elif not is_known and name in operations.RULES:
        results = operations.RULES[name](node, *args)
    elif isinstance(op, OpFromGraph):
        results = as_function(op.inner_inputs, op.inner_outputs)(*args)
    elif is_known:
        results = numeric.perform(node, args)
    else:
        raise UnsupportedError(
            f"it uses the operation {op}, which has no translation. Write that step with other "
            "operations, or keep unknowns out of it"
        )
    results = results if isinstance(results, list) else [results]
    return [_typed(x, output) for x, output in zip(results, node.outputs, strict=True)]


def _blockwise(node: Apply, args: list[Value], is_known: bool) -> list[Value]:
    if is_known and (results := numeric.at_once(node, args)) is not None:
        return results
    core = node.op._create_dummy_core_node(node.inputs)
    ranks = [len(axes) for axes in node.op.inputs_sig]
    over_batch = numeric.batched if is_known else arrays.batched
    return over_batch(lambda *members: evaluate(core, list(members)), args, ranks)


def _leaf(variable: Variable) -> Value:
    if isinstance(variable.type, RandomType):
        return None
    if not isinstance(variable, Constant | SharedVariable):
        raise UnsupportedError(f"it uses {variable}, which is no variable or data of the model")
    value = variable.data if isinstance(variable, Constant) else variable.get_value()
    value = _typed(value, variable)
    is_data = isinstance(value, np.ndarray) and value.ndim and variable.name
    return arrays.named(value, variable.name) if is_data else value


def _typed(value: Value, variable: Variable) -> Value:
    """Slices, None and sparse matrices stay as they are."""
    is_dense = isinstance(value, Expr | np.ndarray | np.generic | int | float)
    return arrays.settled(value, variable.type.dtype) if is_dense else value
