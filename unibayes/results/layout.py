"""Lay draws out so that ArviZ 1 labels their elements rightly.

Its summary takes the values of every variable in the order in which dimensions first appear in the
group, but the labels in the variable's own order. So the two orders are made to agree.
"""

import json
from collections import defaultdict
from typing import Any

_DECLARED = "declared_dims"
_PART_OF = "part_of"


def in_one_order(group: Any, *, may_add: bool) -> Any:
    """The group with some variables moved later, and if need be with these additions.

    A dimension that no variable can bring in early enough is brought in by a slice of one. An axis
    whose place contradicts an earlier variable's gets an alias.
    """
    variables, coords = dict(group.data_vars.variables), dict[str, Any]()
    earlier: dict[str, set[str]] = defaultdict(set)
    for name, variable in variables.items():
        dims, aliases = _own_dims(variable), {}
        for i, dim in enumerate(dims):
            while may_add and (
                dims[i] in _all_before(dims[:i], earlier) or (dims[i] != dim and dims[i] in group)
            ):
                dims[i] += "_bis"
            if dims[i] != dim:
                aliases[dims[i]], coords[dims[i]] = dim, group[dim].values
            earlier[dims[i]].update(dims[:i])
        if aliases:
            renamed = {dim: alias for alias, dim in aliases.items()}
            attrs = variable.attrs | {_DECLARED: json.dumps(aliases)}
            axes = [renamed.get(dim, dim) for dim in variable.dims]
            variables[name] = type(variable)(axes, variable.data, attrs)
    ordered = _ordered(variables, earlier, {*group.variables} if may_add else None)
    if list(ordered) == list(variables) and not coords:
        return group
    return type(group)(ordered, {**group.coords, **coords}, group.attrs)


def as_declared(group: Any) -> Any:
    """The group with only its model's variables, and their axes named as it named them."""
    if parts := [name for name, x in group.variables.items() if _PART_OF in x.attrs]:
        group = group.drop_vars(parts)
    restored, aliases = {}, set[str]()
    for name, variable in group.variables.items():
        if _DECLARED in variable.attrs:
            attrs = dict(variable.attrs)
            declared = json.loads(attrs.pop(_DECLARED))
            dims = [declared.get(dim, dim) for dim in variable.dims]
            renamed = {a: b for a, b in zip(variable.dims, dims, strict=True) if a != b}
            # A selection may have cut one of the two axes and not the other.
            if all(list(group[a].values) == list(group[b].values.flat) for a, b in renamed.items()):
                restored[name], aliases = (dims, variable.data, attrs), aliases | renamed.keys()
    if not restored:
        return group
    group = group.assign(restored)
    return group.drop_vars(aliases - {dim for x in group.data_vars.values() for dim in x.dims})


def _ordered(
    variables: dict[str, Any], earlier: dict[str, set[str]], taken: set[str] | None
) -> dict[str, Any]:
    """As declared, but none brings in a dimension before one that comes first in some variable.

    Slices are added under names that are not `taken`, unless that is None.
    """
    axes = {name: _own_dims(variable) for name, variable in variables.items()}
    ordered: dict[str, Any] = {}
    waiting: list[str] = []
    seen: set[str] = set()

    def lacking(name: str) -> set[str]:
        return {x for dim in axes[name] for x in earlier[dim]} - seen - set(axes[name])

    def release() -> None:
        while ready := next((x for x in waiting if not lacking(x)), None):
            waiting.remove(ready)
            ordered[ready] = variables[ready]
            seen.update(axes[ready])

    for name in variables:
        if lacking(name):
            waiting.append(name)
            continue
        ordered[name] = variables[name]
        if not seen.issuperset(axes[name]):
            seen.update(axes[name])
            release()
    while waiting and taken is not None:
        needed = _all_before(list(lacking(waiting[0])), earlier) - seen
        dim = min(x for x in needed if earlier[x] <= seen)
        whole = next(x for x in waiting if dim in axes[x])
        part = f"{whole}_first"
        while part in taken or part in ordered:
            part += "_"
        ordered[part] = variables[whole].isel({x: 0 for x in axes[whole] if x != dim})
        ordered[part].attrs = {_PART_OF: whole}
        seen.add(dim)
        release()
    return ordered | {x: variables[x] for x in sorted(waiting, key=lambda x: -len(axes[x]))}


def _all_before(dims: list[str], earlier: dict[str, set[str]]) -> set[str]:
    """These dimensions, and all that must come before them."""
    found, stack = set(dims), list(dims)
    while stack:
        new = earlier[stack.pop()] - found
        found |= new
        stack += new
    return found


def _own_dims(variable: Any) -> list[str]:
    """An axis of one element can lie anywhere."""
    return [dim for dim, n in variable.sizes.items() if dim not in ("chain", "draw") and n > 1]
