"""The node of every graph, which is also the expression that users hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from unibayes import graph
from unibayes.errors import ModelError
from unibayes.graph.arrays import as_array, name_of
from unibayes.limits import MOST_AXES, require_memory

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = int | tuple[int, ...] | None
Value: TypeAlias = Any
"""An expression, a number, or an array in any container."""

_NUMBERS = (float, int, np.float64)


class Data(NamedTuple):
    """What a constant holds."""

    array: np.ndarray
    name: str | None


def _operator(op: str, *, swap: bool = False) -> Callable[[Expr, Value], Expr]:
    def method(self: Expr, other: Value) -> Expr:
        if getattr(other, "__array_ufunc__", True) is None:  # It asks to take over, as in NumPy.
            return NotImplemented
        return graph.apply(op, other, self) if swap else graph.apply(op, self, other)

    return method


class Expr:
    """An immutable float64 array that depends on unknowns, with NumPy's operators.

    `op` names a primitive, `args` are its operands and `detail` is whatever else it needs,
    such as axes. Nodes hash by identity. Truth values are held as 0 and 1.
    """

    __slots__ = ("args", "detail", "is_known", "op", "shape", "size")
    dtype = np.dtype(float)
    __array_priority__ = 10_000
    __pandas_priority__ = 10_000

    def __init__(self, op: str, args: tuple[Expr, ...], shape: Shape, detail: Any = None) -> None:
        self.op = op
        self.args = args
        self.shape = shape
        self.detail = detail
        self.size: int = math.prod(shape)
        self.is_known = op != "variable"
        for arg in args:  # Three times as fast as `all`, on the busiest path of building a graph.
            self.is_known &= arg.is_known

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", swap=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swap=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swap=True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __and__, __rand__ = _operator("logical_and"), _operator("logical_and", swap=True)
    __or__, __ror__ = _operator("logical_or"), _operator("logical_or", swap=True)
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return graph.apply("negative", self)

    def __pos__(self) -> Expr:
        return self

    def __abs__(self) -> Expr:
        return graph.apply("abs", self)

    def __invert__(self) -> Expr:
        return graph.apply("logical_not", self)

    def __floordiv__(self, other: Value) -> Expr:
        return graph.apply("floor", self / other)

    def __rfloordiv__(self, other: Value) -> Expr:
        return as_expr(other) // self

    def __mod__(self, other: Value) -> Expr:
        return self - self // other * other

    def __rmod__(self, other: Value) -> Expr:
        return as_expr(other) % self

    def __matmul__(self, other: Value) -> Expr:
        if graph.is_sparse(other):
            return graph.sparse_product(other.T, self.T).T
        return graph.matmul(self, as_expr(other))

    def __rmatmul__(self, other: Value) -> Expr:
        if graph.is_sparse(other):
            return graph.sparse_product(other, self)
        return graph.matmul(as_expr(other), self)

    def __getitem__(self, key: Any) -> Expr:
        return graph.getitem(self, key)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Expr:
        return graph.transpose(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Expr:
        """The last two axes swapped."""
        return graph.moveaxis(self, -1, -2)

    def reshape(self, *shape: Any) -> Expr:
        return graph.reshape(self, as_shape(shape[0] if len(shape) == 1 else shape))

    def ravel(self) -> Expr:
        return self.reshape(-1)

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Expr:
        return graph.reduce("sum", self, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Expr:
        return graph.reduce("max", self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Expr:
        return -(-self).max(axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Expr:
        total = self.sum(axis, keepdims)
        return total / (self.size / max(total.size, 1))

    def std(self, axis: Axes = None, keepdims: bool = False) -> Expr:
        return ((self - self.mean(axis, keepdims=True)) ** 2).mean(axis, keepdims) ** 0.5

    def cumsum(self, axis: int | None = None) -> Expr:
        return graph.cumsum(self.ravel(), 0) if axis is None else graph.cumsum(self, axis)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar expression has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Expr]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise ModelError(
            f"`{self}` has no single truth value, so Python's `if`, `and`, `or`, `min` and `max` "
            "cannot use it. Use ub.math.where, `&`, `|`, ub.math.minimum or ub.math.maximum."
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        value = graph.known_value(self)
        if value is None:
            raise TypeError(
                f"`{self}` depends on unknowns, so it cannot become a NumPy array. Use ub.math "
                "(ub.math.stack joins expressions); to index an array by it, or to put a data "
                "frame on the left of `@`, wrap that in ub.data. For a sparse X, write `b @ X.T`."
            )
        return np.array(value, dtype=dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Value, **options: Any) -> Expr:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return graph.numpy_call(name, args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return graph.numpy_call(function.__name__, args, options, function)

    def __repr__(self) -> str:
        return graph.show(self)


def as_shape(shape: Any) -> Shape:
    """A size or a sequence of sizes, as a tuple of Python integers."""
    sizes = np.atleast_1d(shape)
    if sizes.ndim > 1 or (sizes.size and sizes.dtype.kind not in "iu"):
        raise ModelError(f"A shape is a whole number or a tuple of them, not {shape!r}.")
    return require_room(tuple(int(size) for size in sizes), "an array")


def require_room(shape: Shape, subject: str) -> Shape:
    """Refuse a shape that is too large, or has too many axes."""
    if len(shape) > MOST_AXES:
        raise ModelError(f"{subject[0].upper()}{subject[1:]} has more than {MOST_AXES} axes.")
    require_memory(
        math.prod(shape),
        f"{subject}, of shape {shape}",
        "Check for a column that meets a row by accident, or work on a part of the data.",
    )
    return shape


def constant(values: Any, name: str | None = None) -> Expr:
    """A node that holds known numbers."""
    array = as_array(values, name)
    if not (name or type(values) in _NUMBERS):
        name = name_of(values)
    return Expr("constant", (), array.shape, Data(array, name))


def variable(name: str, shape: Shape = ()) -> Expr:
    """A node whose value is given later."""
    return Expr("variable", (), shape, name)


def _unwrapped(value: Any) -> Any:
    """An xarray on the left of an operator wraps the result, as it would any array."""
    return value.data if hasattr(value, "dims") and isinstance(value.data, Expr) else value


def is_symbolic(*values: Any) -> bool:
    """Whether any value is an expression, or a list that holds one."""
    for value in values:
        if isinstance(value, Expr) or isinstance(_unwrapped(value), Expr):
            return True
        if isinstance(value, (list, tuple)) and is_symbolic(*value):
            return True
    return False


def as_expr(value: Value) -> Expr:
    """An expression as it is; a list that holds expressions, stacked; data as a constant."""
    if isinstance(value, Expr):
        return value
    if isinstance(inner := _unwrapped(value), Expr):
        return inner
    if isinstance(value, (list, tuple)) and is_symbolic(value):
        return graph.stack([as_expr(item) for item in value], 0)
    return constant(value)
