"""Walk a graph without recursion."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from unibayes.errors import UnsupportedError
from unibayes.graph.expr import Expr, variable

Rules: TypeAlias = Mapping[str, Callable[..., Any]]
"""For each operation's name, `rule(node, *values of its operands) -> value`."""


def topological(outputs: Iterable[Expr], stop: Container[Expr] = frozenset()) -> list[Expr]:
    """Every node that `outputs` need, operands first, leaving out `stop` and what only it needs."""
    order: list[Expr] = []
    seen: set[Expr] = set()
    path: list[Expr] = []
    unvisited = [iter(outputs)]
    while unvisited:
        for node in unvisited[-1]:
            if node not in seen and node not in stop:
                seen.add(node)
                path.append(node)
                unvisited.append(iter(node.args))
                break
        else:
            unvisited.pop()
            if path:
                order.append(path.pop())
    return order


def variables(outputs: Iterable[Expr]) -> list[Expr]:
    """The unknowns that `outputs` depend on."""
    return [node for node in topological(outputs) if node.op == "variable"]


def interpret(
    outputs: Sequence[Expr], rules: Rules, given: Mapping[Expr, Any] | None = None
) -> list[Any]:
    """Give every node a value by its operation's rule, starting from the `given` values.

    A value is dropped after its last use, so memory follows the graph's width, not its length.
    """
    values = dict(given or {})
    order = topological(outputs, stop=values)
    last_users = {arg: node for node in order for arg in node.args}
    for node in outputs:
        last_users.pop(node, None)
    for node in order:
        if node.op not in rules:
            raise UnsupportedError(f"There is no value or rule for `{node}` ({node.op}).")
        values[node] = rules[node.op](node, *[values[arg] for arg in node.args])
        for arg in node.args:
            if last_users.get(arg) is node:
                values.pop(arg, None)
    return [values[node] for node in outputs]


def with_args(node: Expr, args: Sequence[Expr]) -> Expr:
    """`node` with other operands of the same shapes."""
    for position, old in enumerate(node.args):
        if args[position] is not old:
            return Expr(node.op, tuple(args), node.shape, node.detail)
    return node


def isolated(node: Expr) -> Expr:
    """`node` with a new variable for each operand that is not known."""
    return with_args(node, [x if x.is_known else variable("operand", x.shape) for x in node.args])


def substitute(outputs: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """`outputs` with some nodes replaced by others of the same shape."""
    new = dict(replacements)
    for node in topological(outputs, stop=replacements):
        new[node] = with_args(node, [new[arg] for arg in node.args])
    return [new[node] for node in outputs]


def depends_on(order: Sequence[Expr], sources: Iterable[Expr]) -> set[Expr]:
    """`sources`, and the nodes of a topological `order` that depend on them."""
    reached = set(sources)
    for node in order:
        if not reached.isdisjoint(node.args):
            reached.add(node)
    return reached
