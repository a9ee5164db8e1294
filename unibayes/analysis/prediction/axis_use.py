"""How a model uses one axis of a latent, which decides whether its labels may change."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from unibayes import graph
from unibayes.graph import Expr
from unibayes.graph.axes import Action, flow
from unibayes.language import Latent, Model
from unibayes.language.named_axes import map_aligned


@dataclass
class Reach:
    is_pooled: bool = False
    """Whether elements are combined, as by a sum, so that each one bears on every row."""
    is_sequential: bool = False
    """Whether their order matters too, as in a running sum or a product with a Cholesky factor."""
    is_per_row: bool = False
    """Whether it becomes the first axis of an outcome, with no index on the way."""
    indexes: set[str] = field(default_factory=set)
    """The names of the arrays that index the axis."""


class AxisUse:
    """The graph of a model's priors and outcomes, to be followed forwards."""

    def __init__(self, model: Model) -> None:
        self._model = model
        outputs = [x for site in (*model.latents, *model.outcomes) for x in site.expressions()]
        self._users: dict[Expr, list[tuple[Expr, int]]] = defaultdict(list)
        self._nodes, self._outputs = graph.topological(outputs), set(outputs)
        for node in self._nodes:
            for operand, arg in enumerate(node.args):
                self._users[arg].append((node, operand))
        self._rows: set[Expr] = set()
        for outcome in (x for x in model.outcomes if x.batch_shape):
            map_aligned(self._note_rows, outcome.distribution, len(outcome.shape))
        self._reaches: dict[tuple[Expr, int], Reach] = {}

    def _note_rows(self, value: Any, offset: int, rank: int) -> Any:
        if isinstance(value, Expr) and rank and not offset:
            self._rows.add(value)
        return value

    def of(self, latent: Latent, axis: int) -> Reach:
        if (latent.value, axis) not in self._reaches:
            self._reaches[latent.value, axis] = self._followed(latent.value, axis)
        return self._reaches[latent.value, axis]

    def along(self, dim: str) -> list[Reach]:
        """Of every latent that has this dimension."""
        return [self.of(x, x.dims.index(dim)) for x in self._model.latents if dim in x.dims]

    def _followed(self, source: Expr, axis: int) -> Reach:
        reach = Reach()
        # Where the axis lies in a node, and whether an index has already spread it over rows.
        stack = [(source, axis, False)]
        seen = set(stack)
        while stack:
            arg, at, was_spread = stack.pop()
            reach.is_per_row |= arg in self._rows and not at and not was_spread
            for node, operand in self._users.get(arg, ()):
                (action, moved), is_spread = flow(node, operand, at), was_spread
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
                if moved is not None and (node, moved, is_spread) not in seen:
                    seen.add((node, moved, is_spread))
                    stack.append((node, moved, is_spread))
        return reach

    def codes_used_as_numbers(self) -> set[str]:
        """The coded dimensions whose codes do more than pick elements that are labelled alike."""
        model = self._model
        used = {x.levels for x in model.outcomes if x.levels}
        for latent in model.latents if model.levels else ():
            for axis in range(len(latent.dims)):
                used |= self.of(latent, axis).indexes - set(latent.dims)
        for codes in (x for x in self._nodes if x.op == "constant"):
            if codes.detail.name in model.levels and not self._only_picks(codes):
                used.add(codes.detail.name)
        return used & set(model.levels)

    def _only_picks(self, codes: Expr) -> bool:
        stack, seen = [codes], {codes}
        while stack:
            if (arg := stack.pop()) in self._outputs:
                return False
            for node, operand in self._users.get(arg, ()):
                if (node.op, operand) != ("take", 1) and node not in seen:
                    seen.add(node)
                    stack.append(node)
        return True

    def data_pooled_over_rows(self, data: Expr) -> bool:
        """Whether a statistic is taken, in the graph, along the first axis of some data."""
        stack = [(data, 0)]
        seen = set(stack)
        while stack:
            arg, at = stack.pop()
            for node, operand in self._users.get(arg, ()):
                action, moved = flow(node, operand, at) if node.is_known else (None, None)
                if action is Action.MIXES and node.op in ("sum", "max"):
                    return True
                if action is Action.KEEPS and moved is not None and (node, moved) not in seen:
                    seen.add((node, moved))
                    stack.append((node, moved))
        return False


def _names_in(index: Expr) -> set[str]:
    nodes = graph.topological([index]) if index.is_known else []
    return {x.detail.name for x in nodes if x.op == "constant"} - {None}


def _is_square_product(node: Expr, operand: int) -> bool:
    if node.op != "matmul":
        return node.op == "solve_triangular" and operand == 1
    other = node.args[1 - operand]
    # Dummies only pick elements, and may be square by chance.
    picks = other.op == "constant" and ((other.detail.array != 0).sum(-1) <= 1).all()
    return len(set(other.shape[-2:])) == 1 and not picks
