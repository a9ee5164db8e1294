"""Lay draws out so that ArviZ 1 labels their elements rightly.

Its summary takes the values of every variable in the order in which dimensions first appear in the
group, but the labels in the variable's own order. So the two orders are made to agree.
"""

import json
from collections import defaultdict
from typing import Any

_DECLARED = "declared_dims"


def in_one_order(group: Any, *, may_alias: bool) -> Any:
    """The group with some variables moved later. If that is not enough, an axis gets an alias."""
    axes = {name: _own_dims(group, name) for name in group.data_vars}
    order, ranks = _order_of_variables(axes), dict[str, int]()
    variables, coords = {}, {}
    for name in order:
        variable, aliases, last = group.variables[name], {}, -1
        for dim in axes[name] if may_alias else ():
            alias = dim
            while ranks.get(alias, len(ranks)) < last or (alias != dim and alias in group):
                alias += "_bis"
            last = ranks.setdefault(alias, len(ranks))
            if alias != dim:
                aliases[dim], coords[alias] = alias, group[dim].values
        dims = [aliases.get(dim, dim) for dim in variable.dims]
        declared = {_DECLARED: json.dumps({b: a for a, b in aliases.items()})} if aliases else {}
        variables[name] = dims, variable.data, variable.attrs | declared
    if order == list(axes) and not coords:
        return group
    return type(group)(variables, {**group.coords, **coords}, group.attrs)


def as_declared(group: Any) -> Any:
    """The group with each variable's axes named as its model named them."""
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


def _order_of_variables(axes: dict[str, list[str]]) -> list[str]:
    """As declared, but none brings in a dimension before one that comes first in some variable."""
    earlier: dict[str, set[str]] = defaultdict(set)
    for dims in axes.values():
        for i, dim in enumerate(dims):
            earlier[dim].update(dims[:i])
    order: list[str] = []
    waiting: list[str] = []
    seen: set[str] = set()

    def is_ready(name: str) -> bool:
        return all(x in seen or x in axes[name] for dim in axes[name] for x in earlier[dim])

    for name in axes:
        if not is_ready(name):
            waiting.append(name)
            continue
        order.append(name)
        if not seen.issuperset(axes[name]):
            seen.update(axes[name])
            for other in [x for x in waiting if is_ready(x)]:
                waiting.remove(other)
                order.append(other)
                seen.update(axes[other])
    return order + sorted(waiting, key=lambda name: -len(axes[name]))


def _own_dims(group: Any, name: str) -> list[str]:
    """An axis of one element can lie anywhere."""
    sizes = group.variables[name].sizes
    return [dim for dim, size in sizes.items() if dim not in ("chain", "draw") and size > 1]
