"""Nested tuples of values, as a loop's carry may be."""

from collections.abc import Sequence
from typing import Any

from unibayes.graph.expr import Expr, Value, as_expr


def leaves(tree: Any) -> list[Expr]:
    """The values in nested tuples, as expressions. None holds no value."""
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [] if tree is None else [as_expr(tree)]


def nested_like(tree: Any, values: Sequence[Value]) -> Any:
    """`values`, nested as `tree` is."""
    remaining = iter(values)

    def rebuild(branch: Any) -> Any:
        if isinstance(branch, tuple):
            return tuple(map(rebuild, branch))
        return None if branch is None else next(remaining)

    return rebuild(tree)
