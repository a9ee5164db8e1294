"""The data that a model function reads without being passed them.

They lie in its closure or its module, or in those of the user's functions that it calls.
"""

import datetime
import dis
import functools
import inspect
import numbers
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from unibayes.language.columns import fields_of, library_of

_ITEMS_READ = 100
_DEEPEST = 4
_SCALARS = numbers.Real | str | datetime.date | None


def captured_data(function: Callable[..., object]) -> dict[str, Any]:
    """Its tables, columns and numbers by name, which then count among its arguments."""
    found: dict[str, Any] = {}
    _Rebinding(function, found.setdefault).function()
    return found


def with_captured(function: Callable[..., object], data: Mapping[str, Any]) -> Any:
    """A copy of the function that reads these data instead. The original is left as it is."""
    return _Rebinding(function, data.get).function()


def is_data(value: Any, depth: int = 0) -> bool:
    """Whether it is a number, a text, an array or a table, or a plain container of those."""
    if isinstance(value, _SCALARS | range) or depth == _DEEPEST:
        return depth < _DEEPEST
    if library_of(value):
        return not callable(value)
    if isinstance(value, list | tuple):
        return bool(value) and all(is_data(x, depth + 1) for x in value[:_ITEMS_READ])
    is_record = isinstance(value, dict | SimpleNamespace) or _is_users(type(value).__module__)
    fields = islice(fields_of(value).values(), _ITEMS_READ) if is_record else ()
    return any(is_data(x, depth + 1) for x in fields)


class _Rebinding:
    """A walk over what a function can reach, with `change(name, value)` in place of each datum."""

    def __init__(self, root: Callable[..., object], change: Callable[[str, Any], Any]) -> None:
        self._root, self._change, self._entered = root, change, set[Any]()
        self._home = getattr(root, "__module__", None) or ""
        self._taken = set(inspect.signature(root).parameters)

    def function(self) -> Any:
        return self._visit(self._root, "", ())

    def _visit(self, value: Any, path: str, attributes: Collection[str]) -> Any:
        """`attributes` are the names that the code which holds `value` may look up in it."""
        if isinstance(value, functools.partial):
            args = self._each(dict(enumerate(value.args)), f"{path}.args.", ())
            keywords = self._each(value.keywords, f"{path}.keywords.", ())
            function = self._visit(value.func, path, ())
            return functools.partial(function, *args.values(), **keywords)
        if isinstance(value, MethodType):
            owner = self._visit(value.__self__, f"{path}.self", ())
            return MethodType(self._visit(value.__func__, path, ()), owner)
        if not isinstance(value, FunctionType | ModuleType):
            return self._change(path, value) if is_data(value) else value
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
        is_own = module == self._home and not module.startswith("unibayes")
        if value in self._entered or not (is_own or _is_users(module)):
            return value
        self._entered.add(value)
        try:
            if isinstance(value, FunctionType):
                return self._function(value, path)
            read = {name: vars(value)[name] for name in attributes if name in vars(value)}
            copy = ModuleType(module)
            vars(copy).update(vars(value) | self._each(read, f"{module}.", attributes))
            return copy
        finally:
            self._entered.remove(value)

    def _each(self, values: Mapping[Any, Any], prefix: str, attributes: Collection[str]) -> Any:
        return {key: self._visit(x, f"{prefix}{key}", attributes) for key, x in values.items()}

    def _function(self, function: FunctionType, path: str) -> FunctionType:
        code, scope = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._taken.update(() if path else cells)
        names, attributes = _names_in(code)
        enclosed = self._each(dict(_contents(cells)), path and f"{path}.", attributes)
        shared = {
            name: self._visit(scope[name], self._global_name(scope, name), attributes)
            for name in names
            if name in scope
        }
        changed = {name: x for name, x in shared.items() if x is not scope[name]}
        if not changed and all(x is cells[name].cell_contents for name, x in enclosed.items()):
            return function
        closure = tuple(CellType(enclosed[x]) if x in enclosed else cells[x] for x in cells)
        copy = FunctionType(code, scope | changed, None, function.__defaults__, closure)
        copy.__kwdefaults__ = function.__kwdefaults__
        return functools.update_wrapper(copy, function)  # type: ignore[return-value]

    def _global_name(self, scope: Mapping[str, Any], name: str) -> str:
        """One that is the same for every function that reads it, and that no parameter has."""
        module = scope.get("__name__")
        return name if module == self._home and name not in self._taken else f"{module}.{name}"


def _contents(cells: Mapping[str, CellType]) -> Iterator[tuple[str, Any]]:
    for name, cell in cells.items():
        with suppress(ValueError):  # It is not yet assigned.
            yield name, cell.cell_contents


@functools.lru_cache(1024)
def _names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals that some code loads, and those with the attributes that it looks up."""
    loaded = [x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"]
    every = list(code.co_names)
    for inner in (_names_in(x) for x in code.co_consts if isinstance(x, CodeType)):
        loaded += inner[0]
        every += inner[1]
    return tuple(dict.fromkeys(loaded)), tuple(dict.fromkeys(every))


@functools.cache
def _is_users(module: str) -> bool:
    """Whether a module is a script or a notebook, or lies beside one, and is no library."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package.startswith("unibayes"):
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_installed = "site-packages" in file or file.startswith(sysconfig.get_path("purelib"))
    return package == "__main__" or not is_installed
