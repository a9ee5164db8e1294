"""The data that a model function reads without being passed them.

They lie in its closure or its module, or in those of the user's functions that it calls.
"""

import datetime
import functools
import inspect
import numbers
import sys
import sysconfig
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from unibayes.language.columns import Arguments, fields_of, library_of, map_arrays
from unibayes.language.variable_uses import (
    WHOLE,
    Use,
    by_first_key,
    narrowed,
    uses_in,
    uses_of_self,
)

_ITEMS_READ = 100
_DEEPEST = 4
_SCALARS = numbers.Real | str | datetime.date | None
_UNSET = object()


def captured_data(function: Callable[..., object]) -> dict[str, Any]:
    """Its tables, columns and numbers by name, which then count among its arguments.

    Parts that it cannot read are left out, so that no fit records them and no trial copies them.
    """
    read = (x for x in _Reach(function).variables.values() if x.uses and is_data(x.value))
    return {x.name: part for x in read if is_data(part := narrowed(x.value, x.uses))}


def with_captured(
    function: Callable[..., object], data: Arguments, passed: Arguments
) -> tuple[Any, Arguments]:
    """A copy of the function that reads these data instead. The original is left as it is.

    A helper among the `passed` arguments becomes its copy too, since the two may be compared.
    """
    copy_of = _Rebinding(_Reach(function), data).copy_of
    return copy_of(function), map_arrays(lambda value, _: copy_of(value), passed)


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


class _Place(NamedTuple):
    """Where a value is held: in the globals of a module, in a cell, or by a callable itself."""

    holder: int
    key: int | str | None = None


@dataclass(eq=False)
class _Variable:
    name: str
    value: Any
    uses: set[Use] = field(default_factory=set)
    users: set[int] = field(default_factory=set)
    """The identities of the callables and modules through which it is reached."""
    is_assigned: bool = False


class _Reach:
    """The variables of a callable, and those of the user's callables and modules that they hold."""

    def __init__(self, root: Callable[..., object]) -> None:
        self.variables: dict[_Place, _Variable] = {}
        self.scopes: dict[int, Mapping[str, Any]] = {}
        self._declared = inspect.unwrap(root)
        self._home = getattr(getattr(root, "func", root), "__module__", None) or ""
        self._taken, self._entered = set(inspect.signature(root).parameters), set[int]()
        self._enter(root, "", ())

    def _enter(self, value: Any, path: str, uses: Collection[Use]) -> None:
        prefix = path and f"{path}."
        if isinstance(value, ModuleType) and self._is_own(value.__name__):
            for name, rest in by_first_key(uses).items():
                self._note_global(value, vars(value), name, rest)
        elif isinstance(value, functools.partial):
            for key, x in (dict[Any, Any](enumerate(value.args)) | value.keywords).items():
                self._note(value, _Place(id(value), key), f"{prefix}bound.{key}", x, WHOLE)
            self._note(value, _Place(id(value)), prefix + "func", value.func, (), path)
        elif isinstance(value, MethodType):
            read = uses_of_self(value.__func__)
            self._note(value, _Place(id(value), 0), prefix + "self", value.__self__, read)
            self._note(value, _Place(id(value)), prefix + "func", value.__func__, (), path)
        elif isinstance(value, FunctionType) and self._is_own(value.__module__):
            self._enter_function(value, prefix)

    def _enter_function(self, function: FunctionType, prefix: str) -> None:
        if id(function) in self._entered:
            return
        self._entered.add(id(function))
        uses, scope = uses_in(function.__code__), function.__globals__
        self.scopes[id(scope)] = scope
        is_wrapper = not self._is_own(scope.get("__name__"))  # A library's, around the user's.
        for name, cell in _cells(function).items():
            read = () if is_wrapper else uses.of_locals.get(name, ())
            variable = self._note(function, _Place(id(cell)), prefix + name, _held(cell), read)
            variable.is_assigned |= name in uses.assigned
        if is_wrapper:
            return
        for name, read in uses.of_globals.items():
            self._note_global(function, scope, name, read).is_assigned |= name in uses.assigned
        for name, x in _defaults(function).items() if function is not self._declared else ():
            read = uses.of_locals.get(name, ())
            self._note(function, _Place(id(function), name), prefix + name, x, read)

    def _note_global(
        self, user: object, scope: Mapping[str, Any], name: str, uses: Collection[Use]
    ) -> _Variable:
        self.scopes[id(scope)], module = scope, scope.get("__name__")
        path = name if module == self._home and name not in self._taken else f"{module}.{name}"
        return self._note(user, _Place(id(scope), name), path, scope.get(name, _UNSET), uses)

    def _note(
        self,
        user: object,
        place: _Place,
        name: str,
        value: Any,
        uses: Collection[Use],
        path: str | None = None,
    ) -> _Variable:
        """`path` begins the names of the value's own variables, if its name is not to."""
        if place not in self.variables:
            while name in self._taken:
                name += "'"
            self._taken.add(name)
            self.variables[place] = _Variable(name, value)
        variable = self.variables[place]
        variable.uses.update(uses)
        variable.users.add(id(user))
        self._enter(value, variable.name if path is None else path, uses)
        return variable

    def _is_own(self, module: str | None) -> bool:
        name = module or ""
        return _is_users(name) or (name == self._home and not name.startswith("unibayes"))


class _Rebinding:
    """Copies of the callables and modules that reach other data, which share their variables."""

    def __init__(self, reach: _Reach, data: Mapping[str, Any]) -> None:
        self._variables, self._data = reach.variables, data
        self._copies: dict[int, Any] = {}
        self._stale: set[int] = set()
        variables = reach.variables.values()
        changed = [x for x in variables if data.get(x.name, x.value) is not x.value]
        # What one function sets, a copy of another must see.
        changed += [x for x in variables if x.is_assigned] if changed else []
        self._changed = set(changed)
        while users := {user for x in changed for user in x.users} - self._stale:
            self._stale |= users
            changed = [x for x in variables if id(x.value) in users]
            self._changed.update(changed)
        self._modules = {key: ModuleType("") for key in reach.scopes}
        for key, scope in reach.scopes.items():
            vars(self._modules[key]).update(scope)
        for place, variable in reach.variables.items():
            is_global = place.holder in self._modules and variable in self._changed
            if is_global and (value := self._at(place)) is not _UNSET:
                setattr(self._modules[place.holder], str(place.key), value)

    def copy_of(self, value: Any) -> Any:
        if id(value) not in self._stale:
            return value
        if isinstance(value, ModuleType):
            return self._modules[id(vars(value))]
        if isinstance(value, FunctionType):
            return self._copies.get(id(value)) or self._function(value)
        function = self._at(_Place(id(value)))
        if isinstance(value, MethodType):
            return MethodType(function, self._at(_Place(id(value), 0)))
        args = (self._at(_Place(id(value), i)) for i in range(len(value.args)))
        keywords = {key: self._at(_Place(id(value), key)) for key in value.keywords}
        return functools.partial(function, *args, **keywords)

    def _at(self, place: _Place, otherwise: Any = None) -> Any:
        if (variable := self._variables.get(place)) is None:
            return otherwise
        is_data = variable.name in self._data
        return self._data[variable.name] if is_data else self.copy_of(variable.value)

    def _function(self, function: FunctionType) -> FunctionType:
        """It is made before its variables are filled, since they may lead back to it."""
        cells = function.__closure__ or ()
        own = [x for x in cells if self._variables[_Place(id(x))] in self._changed]
        fresh = [x for x in own if id(x) not in self._copies]
        self._copies |= {id(x): CellType() for x in fresh}
        closure = tuple(self._copies.get(id(x), x) for x in cells)
        scope = vars(self._modules[id(function.__globals__)])
        copy = self._copies[id(function)] = FunctionType(function.__code__, scope, closure=closure)
        for cell in fresh:
            if (value := self._at(_Place(id(cell)))) is not _UNSET:
                self._copies[id(cell)].cell_contents = value
        defaults = {k: self._at(_Place(id(function), k), x) for k, x in _defaults(function).items()}
        copy.__kwdefaults__ = {name: defaults.pop(name) for name in function.__kwdefaults__ or ()}
        copy.__defaults__ = tuple(defaults.values())
        return functools.update_wrapper(copy, function)  # type: ignore[return-value]


def _cells(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _held(cell: CellType) -> Any:
    with suppress(ValueError):  # It is not yet assigned.
        return cell.cell_contents
    return _UNSET


def _defaults(function: FunctionType) -> dict[str, Any]:
    values, code = function.__defaults__ or (), function.__code__
    names = code.co_varnames[code.co_argcount - len(values) : code.co_argcount]
    return dict(zip(names, values, strict=True)) | (function.__kwdefaults__ or {})


@functools.cache
def _is_users(module: str) -> bool:
    """Whether a module is a script or a notebook, or lies beside one, and is no library."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package.startswith("unibayes"):
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    places = "site-packages", "dist-packages", sysconfig.get_path("purelib")
    return package == "__main__" or not any(place in file for place in places)
