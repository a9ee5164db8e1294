"""polars tables that hand an operator to an expression or an array on their right.

They are instances of subclasses of polars' own types, over the same memory, so any library takes
them. As pandas columns they would gain an index, and `y[1:] - y[:-1]` would subtract each row from
itself.
"""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from unibayes.graph import Expr

_ON_THE_WAY_TO_TABLES = ("LazyFrame", "GroupBy", "NameSpace")


def is_polars(value: Any) -> bool:
    kind = type(value)
    return isinstance(value, _Deferring) or (
        kind.__module__.startswith("polars.")
        and kind.__name__.endswith(("Series", "DataFrame", *_ON_THE_WAY_TO_TABLES))
    )


def is_lazy(value: Any) -> bool:
    return type(value).__name__ == "LazyFrame" and is_polars(value)


def deferring(value: Any) -> Any:
    """A polars object in its deferring form, and anything else as it is."""
    if not is_polars(value) or isinstance(value, _Deferring):
        return value
    return _viewed_as(_subclass(value.__class__), value)


def plain(value: Any) -> Any:
    """The inverse of `deferring`."""
    return _viewed_as(type(value).__bases__[-1], value) if isinstance(value, _Deferring) else value


def _viewed_as(kind: type, value: Any) -> Any:
    view: Any = object.__new__(kind)
    view.__dict__ = value.__dict__  # Shared, so that a change in place reaches both.
    return view


@functools.cache
def _subclass(kind: type) -> type:
    mixin = {"Series": _Column, "DataFrame": _Table}.get(kind.__name__, _Deferring)
    if kind.__name__.endswith("GroupBy"):
        mixin = _Groups
    return type(kind.__name__, (mixin, kind), {"__module__": __name__})


def _replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, replace) for item in value)
    if type(value) is dict:
        return {key: _replaced(item, replace) for key, item in value.items()}
    return replace(value) if is_polars(value) else value


class _Deferring:
    """Lets polars do the work, and makes what comes back defer too."""

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_"):
            return super().__getattribute__(name)
        found = getattr(plain(self), name)
        if not hasattr(found, "__self__"):
            return deferring(found)

        def method(*args: Any, **options: Any) -> Any:
            result = found(*_replaced(args, plain), **_replaced(options, plain))
            is_long = type(result) is list and result and not is_polars(result[0])
            return result if is_long or name.startswith("to_dict") else _replaced(result, deferring)

        return method

    def __reduce_ex__(self, protocol: Any) -> Any:
        return deferring, (plain(self),)


class _Groups(_Deferring):
    def __iter__(self) -> Iterator[Any]:
        return (_replaced(item, deferring) for item in plain(self))


def _binary(function: Callable[[Any, Any], Any], swap: bool = False) -> Callable[..., Any]:
    def method(self: "_Table", other: Any) -> Any:
        if isinstance(other, Expr):
            return NotImplemented
        operands = [plain(self), plain(other)]
        if function is operator.matmul or not (is_polars(other) or np.ndim(other) == 0):
            operands = [np.asarray(x) if is_polars(x) else x for x in operands]
        return deferring(function(*(operands[::-1] if swap else operands)))

    return method


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    return _binary(function), _binary(function, swap=True)


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    return _both_ways(lambda a, b: function(_signed(a), _signed(b)))


def _signed(x: Any) -> Any:
    """polars refuses `1 - flag`, and its counts are unsigned, so that `count - 1` could wrap."""
    is_narrow = is_polars(x) and str(getattr(x, "dtype", "")).startswith(("Boolean", "UInt"))
    return x.cast(int) if is_narrow else x


class _Table(_Deferring):
    """A frame or a column. NumPy sees an array."""

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __matmul__, __rmatmul__ = _both_ways(operator.matmul)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)
    __eq__, __ne__ = _binary(operator.eq), _binary(operator.ne)  # type: ignore[assignment]

    def __neg__(self) -> Any:
        return deferring(-plain(self))

    def __abs__(self) -> Any:
        return deferring(abs(plain(self)))

    def __invert__(self) -> Any:
        return deferring(~plain(self))

    def __iter__(self) -> Iterator[Any]:
        return map(deferring, plain(self))

    def __getitem__(self, key: Any) -> Any:
        return deferring(plain(self)[_replaced(key, plain)])

    def __getattr__(self, name: str) -> Any:
        """NumPy lends what polars lacks, such as `astype`."""
        is_lent = not name.startswith("_") and hasattr(np.ndarray, name)
        return getattr(np.asarray(self) if is_lent else plain(self), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(plain(self).to_numpy(), dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if any(isinstance(arg, Expr) for arg in args):
            return NotImplemented
        return getattr(ufunc, method)(*_replaced(args, np.asarray), **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return function(*_replaced(args, np.asarray), **_replaced(options, np.asarray))


class _Column(_Table):
    def __getitem__(self, key: Any) -> Any:
        column = plain(self)
        if isinstance(key, int | slice):
            return deferring(column[key])
        rows = np.arange(len(column))[key]  # polars takes no mask, and has no second axis.
        return deferring(column.gather(rows)) if rows.ndim == 1 else np.asarray(self)[rows]
