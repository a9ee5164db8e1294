"""Let one formula serve both numbers and expressions."""

from collections.abc import Callable

import numpy as np

from unibayes.graph.arrays import as_array, name_of
from unibayes.graph.elementwise import ELEMENTWISE, apply
from unibayes.graph.evaluate import known_value
from unibayes.graph.expr import Expr, Shape, Value, as_expr, is_symbolic
from unibayes.graph.row_index import inherit_rows
from unibayes.graph.shapes import broadcast


def as_value(value: Value, name: str | None = None) -> Value:
    """An expression if `value` holds one, else a float64 array."""
    if is_symbolic(value):
        return as_expr(value)
    return as_array(value, name).astype(float, copy=False)


def elementwise(op: str, doc: str = "") -> Callable[..., Value]:
    """An operation of the table as a function that computes numbers at once."""
    compute, partials = ELEMENTWISE[op]

    def function(*values: Value) -> Value:
        if len(values) != len(partials):
            raise TypeError(f"{op} takes {len(partials)} argument(s), not {len(values)}.")
        if is_symbolic(*values):
            return apply(op, *values)
        arrays = [
            v if isinstance(v, np.ndarray) and v.dtype == float else as_value(v) for v in values
        ]
        with np.errstate(all="ignore"):
            result = np.asarray(compute(*arrays))[()]
        for value in values:
            inherit_rows(result, value, name_of(value))
        return result

    function.__name__ = function.__qualname__ = op
    function.__module__, function.__doc__ = "unibayes.math", doc
    return function


def spread(value: Value, shape: Shape) -> Value:
    """`value` broadcast to `shape`, staying a number or an expression as it was."""
    if isinstance(value, Expr):
        return broadcast(value, shape)
    return np.array(np.broadcast_to(value, shape), dtype=float)[()]


def numbers_of(value: Value) -> np.ndarray | None:
    """The numbers in a value, or None if it depends on unknowns."""
    return known_value(value) if isinstance(value, Expr) else np.asarray(value)
