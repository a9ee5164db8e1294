"""How a model uses one axis of a latent, which decides whether its labels may change."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from unibayes import graph
from unibayes.graph import Expr
from unibayes.graph.axes import Action, flow


@dataclass
class Reach:
    is_pooled: bool = False
    """Whether elements are combined, as by a sum, so that each one bears on every row."""
    is_sequential: bool = False
    """Whether their order matters too, as in a running sum or a product with a Cholesky factor."""
    indexes: set[str] = field(default_factory=set)
    """The names of the arrays that index the axis."""


def reach_of(source: Expr, axis: int, outputs: Sequence[Expr]) -> Reach:
    """Follow one axis of `source` through the graph of `outputs`."""
    reach = Reach()
    # Where the axis lies in each node, and whether an index has already spread it over rows.
    places: dict[Expr, set[tuple[int, bool]]] = {source: {(axis, False)}}
    for node in graph.topological(outputs):
        for operand, arg in enumerate(node.args):
            for at, is_spread in places.get(arg, ()):
                action, moved = flow(node, operand, at)
                if action is Action.INDEXES:
                    reach.indexes |= set() if is_spread else _names_in(node.args[1])
                    is_spread = True
                elif action is Action.RECURS:
                    reach.is_pooled, moved = True, None
                    reach.is_sequential |= not is_spread
                elif action in (Action.MIXES, Action.SHIFTS):
                    reach.is_pooled |= not is_spread
                    reach.is_sequential |= not is_spread and _is_square_product(node, operand)
                    moved = None
                if moved is not None:
                    places.setdefault(node, set()).add((moved, is_spread))
    return reach


def _names_in(index: Expr) -> set[str]:
    nodes = graph.topological([index]) if index.is_known else []
    return {x.detail.name for x in nodes if x.op == "constant"} - {None}


def _is_square_product(node: Expr, operand: int) -> bool:
    if node.op == "matmul":
        return len(set(node.args[1 - operand].shape[-2:])) == 1
    return node.op == "solve_triangular" and operand == 1
