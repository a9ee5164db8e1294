"""List every public name with its arguments. Run this file to write the list to names.txt."""

import inspect
import re
from pathlib import Path

import unibayes
import unibayes.extend
import unibayes.testing

PINNED = Path(__file__).with_name("names.txt")
_BASES = (unibayes.dist.Distribution, unibayes.extend.Request)


def listed():
    lines, seen = [], set()
    for module in (unibayes, unibayes.extend, unibayes.testing):
        lines += _describe(module.__name__, module, seen)
    return lines


def _describe(name, value, seen):
    is_open = inspect.ismodule(value) or inspect.isclass(value)
    if is_open and id(value) in seen:
        return [name]
    seen.add(id(value))
    if inspect.ismodule(value):
        parts = (_describe(f"{name}.{x}", getattr(value, x), seen) for x in _exports(value))
        return [name, *(line for part in parts for line in part)]
    if not inspect.isclass(value):
        return [name + _arguments(value)]
    # What a public base brings is listed under that base, and fields are among the arguments.
    parent = next((x for x in _BASES if issubclass(value, x) and value is not x), object)
    fields = getattr(value, "__dataclass_fields__", {})
    members = {
        key: x
        for base in value.__mro__[::-1]
        if base.__module__.startswith("unibayes") and base not in parent.__mro__
        for key, x in vars(base).items()
        if not key.startswith("_") and key not in fields
    }
    methods = [key + _arguments(x) for key, x in sorted(members.items())]
    is_plain = issubclass(value, BaseException) or getattr(value, "_is_protocol", False)
    return [name + ("" if is_plain else _arguments(value)), *(f"{name}.{x}" for x in methods)]


def _exports(module):
    """Its `__all__`, or else the public functions that it defines."""
    own = (
        x for x in vars(module).values() if inspect.isfunction(x) and inspect.getmodule(x) is module
    )
    return sorted(getattr(module, "__all__", [x.__name__ for x in own if x.__name__[0] != "_"]))


def _arguments(value):
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        return ""
    bare = [x.replace(annotation=x.empty) for x in inspect.signature(value).parameters.values()]
    return re.sub(r"<[^,)]*>", "...", str(inspect.Signature(bare)))


if __name__ == "__main__":
    PINNED.write_text("\n".join(listed()) + "\n", "utf-8")
