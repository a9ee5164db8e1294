"""The data that a model function with no parameters reads from its closure or its module."""

import dis
import numbers
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any

from unibayes.language.columns import is_column, is_frame, library_of


def captured_data(function: Callable[..., object]) -> dict[str, Any]:
    """Its arrays, frames and lists by name, which then stand for its arguments."""
    if not isinstance(function, FunctionType):
        return {}
    code, scope = function.__code__, function.__globals__
    found = {name: scope[name] for name in _names_in(code) if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is not yet assigned.
            found[name] = cell.cell_contents
    return {name: value for name, value in found.items() if _is_data(value)}


def with_captured(function: Any, data: Mapping[str, Any]) -> FunctionType:
    """A copy of the function that reads these data instead."""
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(CellType(data[name]) if name in data else cell for name, cell in cells)
    return FunctionType(code, {**function.__globals__, **data}, closure=closure)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


def _is_data(value: Any) -> bool:
    if type(value) is dict:
        return any(is_column(x) and _is_data(x) for x in value.values())
    if type(value) is list:
        return bool(value) and all(isinstance(x, numbers.Real | str | None) for x in value)
    return library_of(value) is not None and (is_frame(value) or is_column(value))
