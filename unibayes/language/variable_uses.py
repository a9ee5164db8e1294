"""How some code uses its variables, as its bytecode shows, and so what it can read of a value."""

import dis
import functools
import inspect
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from unibayes.language.columns import fields_of, is_frame

_DEEPEST = 4


class Step(NamedTuple):
    key: str
    is_attribute: bool


Use = tuple[Step, ...]
"""The lookups that follow a variable at once, as in `data["train"].age`. Empty for other uses."""
WHOLE: Collection[Use] = frozenset({()})


class Uses(NamedTuple):
    """By name, in some code and the functions that it defines."""

    of_globals: dict[str, set[Use]]
    of_locals: dict[str, set[Use]]
    """Parameters and enclosed variables are among them."""
    assigned: set[str]
    """The globals and enclosed variables that it sets."""


@functools.lru_cache(1024)
def uses_in(code: CodeType) -> Uses:
    uses = Uses(defaultdict(set), defaultdict(set), set())
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    cells = {*code.co_cellvars, *code.co_freevars}
    for place, instruction in enumerate(instructions):
        operation, operand = instruction.opname, instruction.argval
        is_global = operation.endswith(("_GLOBAL", "_GLOBALS", "LOAD_NAME"))
        if not (is_global or "LOAD_FAST" in operation or operation.endswith("DEREF")):
            continue
        named = uses.of_globals if is_global else uses.of_locals
        *others, name = operand if isinstance(operand, tuple) else (operand,)
        for other in others:  # One instruction may load two.
            named[other].update([()] * (other not in cells))
        if "LOAD" not in operation:
            uses.assigned.add(name)
            named.setdefault(name, set())
        elif "FAST" not in operation or name not in cells:  # Else an inner function gets the cell.
            named[name].add(tuple(_steps(instructions, place + 1)))
    for inner in (uses_in(x) for x in code.co_consts if isinstance(x, CodeType)):
        for own, more in zip(uses[:2], inner[:2], strict=True):
            for name, found in more.items():
                own[name] |= found
        uses.assigned.update(inner.assigned)
    return Uses(dict(uses.of_globals), dict(uses.of_locals), uses.assigned)


def _steps(instructions: Sequence[dis.Instruction], place: int) -> Iterator[Step]:
    while place + 1 < len(instructions):
        first, second = instructions[place : place + 2]
        is_attribute = first.opname in ("LOAD_ATTR", "LOAD_METHOD")
        is_subscript = second.opname == "BINARY_SUBSCR" or second.argrepr == "[]"
        is_key = first.opname == "LOAD_CONST" and isinstance(first.argval, str) and is_subscript
        if not (is_attribute or is_key):
            return
        yield Step(first.argval, is_attribute)
        place += 1 + is_key


def by_first_key(uses: Collection[Use]) -> dict[str, set[Use]]:
    """The uses of each part of a value."""
    parts = defaultdict(set)
    for first, *rest in sorted(filter(None, uses)):
        parts[first.key].add(tuple(rest))
    return dict(parts)


def narrowed(value: Any, uses: Collection[Use], depth: int = 0) -> Any:
    """A frame, a dict or an object with just the parts that are used, if all are used by name."""
    if not all(uses) or depth == _DEEPEST:
        return value
    steps, parts = {use[0] for use in uses}, by_first_key(uses)
    if is_frame(value):
        is_method = any(x.is_attribute and hasattr(type(value), x.key) for x in steps)
        if is_method or not parts.keys() <= set(value.columns):
            return value
        return value[[key for key in dict.fromkeys(value.columns) if key in parts]]
    if not isinstance(value, dict):
        return _narrowed_object(value, uses, depth)
    if type(value) is dict and all(not x.is_attribute and x.key in value for x in steps):
        return {key: narrowed(value[key], rest, depth + 1) for key, rest in parts.items()}
    return value


def _narrowed_object(value: Any, uses: Collection[Use], depth: int) -> Any:
    """Its methods and properties count with the fields that they use in turn."""
    if not (fields := fields_of(value)):
        return value
    kind = type(value)
    every, waiting = set(uses), list(uses)
    while waiting:
        use = waiting.pop()
        if not (use and use[0].is_attribute):
            return value
        member = inspect.getattr_static(kind, use[0].key, None)
        is_computed = inspect.isdatadescriptor(member) and not inspect.ismemberdescriptor(member)
        if use[0].key in fields and is_computed:
            return value
        if use[0].key not in fields:
            more = set(uses_of_self(member.fget if isinstance(member, property) else member))
            waiting += more - every
            every |= more
    parts = by_first_key(every)
    kept = {key: narrowed(x, parts[key], depth + 1) for key, x in fields.items() if key in parts}
    if not any(hasattr(kind, key) for key in parts):
        return SimpleNamespace(**kept)
    if kind.__new__ is not object.__new__ or hasattr(kind, "__del__"):
        return value
    other = object.__new__(kind)
    for key, field in kept.items():
        object.__setattr__(other, key, field)
    return other


def uses_of_self(method: Any) -> Collection[Use]:
    if not isinstance(method, FunctionType):
        return WHOLE
    code = method.__code__
    is_hidden = not code.co_argcount or "__class__" in code.co_freevars  # As `super()` hides it.
    return WHOLE if is_hidden else uses_in(code).of_locals.get(code.co_varnames[0], ())
