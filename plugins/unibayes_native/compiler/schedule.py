"""Order the nodes into steps, fusing as much as possible into each loop.

Small loops go first. That puts off each large one until all that it can hold is ready, so that
a likelihood's forward and reverse passes usually end up in one loop over the rows.
"""

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from unibayes import graph
from unibayes.graph import Expr

REDUCTIONS = {"sum", "max", "sum_log", "sum_log1p", "scatter"}
# The processor overlaps more turns of two short loops than of one long one. So a loop ends at an
# exponential, if what it hands on fits in the cache.
_SIZES_SPLIT = range(256, 8193)


@dataclass(eq=False)
class Kernel:
    """One loop nest over `shape`, which computes `nodes` and keeps `stored` in memory."""

    shape: graph.Shape
    nodes: list[Expr] = field(default_factory=list)
    stored: list[Expr] = field(default_factory=list)


def is_elementwise(node: Expr) -> bool:
    return node.op in graph.ELEMENTWISE or node.op in ("decay", "quotient")


def _domain(node: Expr) -> graph.Shape | None:
    """The shape of the loop that computes a node, or None if it is a step by itself."""
    if node.op in REDUCTIONS:
        return node.args[0].shape
    return node.shape if node.op == "take" or (node.shape and is_elementwise(node)) else None


def _can_share_loop(arg: Expr, user: Expr) -> bool:
    """Whether `user` needs only the element of `arg` that the same iteration has computed."""
    if arg.op in REDUCTIONS or _domain(arg) is None or _domain(user) is None:
        return False
    if arg.op in ("exp", "decay") and arg.size in _SIZES_SPLIT and user.op not in REDUCTIONS:
        return False
    return user.op != "take" and not (user.op == "scatter" and arg is user.args[1])


def schedule(outputs: Sequence[Expr]) -> list[Kernel | Expr]:
    """Kernels and single nodes, in an order in which they can run."""
    order = graph.topological(outputs)
    users: dict[Expr, list[Expr]] = {node: [] for node in order}
    for node in order:
        for arg in dict.fromkeys(node.args):
            users[arg].append(node)
    steps, position = _earliest(order, users)

    # A node that only later loops use moves into the first of them, to save a store and a load.
    results = set(outputs)
    for node in reversed(order):
        if node not in results and all(_can_share_loop(node, user) for user in users[node]):
            position[node] = min(position[user] for user in users[node])

    for node in order:
        kernel = steps[position[node]]
        if isinstance(kernel, Kernel):
            kernel.nodes.append(node)
            escapes = node in results or any(
                position[user] != position[node] for user in users[node]
            )
            if escapes and node.op not in REDUCTIONS:
                kernel.stored.append(node)
    return [step for step in steps if not isinstance(step, Kernel) or step.nodes]


def _earliest(
    order: list[Expr], users: dict[Expr, list[Expr]]
) -> tuple[list[Kernel | Expr], dict[Expr, int]]:
    steps: list[Kernel | Expr] = []
    position: dict[Expr, int] = {}
    missing = {node: len(set(node.args)) for node in order}
    singles: deque[Expr] = deque()
    ready: dict[graph.Shape, list[Expr]] = defaultdict(list)

    def offer(node: Expr) -> None:
        domain = _domain(node)
        (singles if domain is None else ready[domain]).append(node)

    def place(node: Expr) -> list[Expr]:
        """Put a node in the last step, and give the users that now have all their operands."""
        position[node] = len(steps) - 1
        for user in users[node]:
            missing[user] -= 1
        return [user for user in users[node] if not missing[user]]

    for node in order:
        if not node.args:
            offer(node)
    while singles or ready:
        if singles:
            steps.append(node := singles.popleft())
            for user in place(node):
                offer(user)
            continue
        shape = min(ready, key=math.prod)
        steps.append(Kernel(shape))
        members = ready.pop(shape)
        for member in members:
            for user in place(member):
                here = (arg for arg in user.args if position[arg] == len(steps) - 1)
                if all(_can_share_loop(arg, user) for arg in here):
                    members.append(user)
                else:
                    offer(user)
    return steps, position
