"""The kinds of scan that have code of their own."""

from dataclasses import dataclass

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.schedule import is_elementwise

LANES = 8
_LARGEST_MATRIX = 4


@dataclass(frozen=True, eq=False)
class LoopInLanes(graph.Loop):
    """Its rows and stacks are in the order of `passes.lanes.interleaved`."""


def is_in_scalars(loop: graph.Loop) -> bool:
    body = graph.topological([*loop.inputs, *loop.updates, *loop.outputs])
    return bool(loop.carries) and all(
        not x.shape and (is_elementwise(x) or not x.args) for x in body
    )


def linear_part(loop: graph.Loop) -> list[Expr] | None:
    """The updates without their constant terms, if they are linear in a few carries."""
    if len(loop.carries) > _LARGEST_MATRIX:
        return None
    parts, zero = {x: x for x in loop.carries}, graph.constant(0.0)
    for node in graph.topological(loop.updates, stop=parts):
        match node.op, [i for i, x in enumerate(node.args) if x in parts]:
            case _, []:
                continue
            case ("add", [i]) | ("subtract", [0 as i]):
                parts[node] = parts[node.args[i]]
            case "add" | "subtract" | "negative", _:
                parts[node] = graph.with_args(node, [parts.get(x, zero) for x in node.args])
            case ("multiply" | "times", [_]) | ("divide", [0]):
                parts[node] = graph.with_args(node, [parts.get(x, x) for x in node.args])
            case "where", [1 | 2, *_]:
                branches = (parts.get(x, zero) for x in node.args[1:])
                parts[node] = graph.with_args(node, [node.args[0], *branches])
            case _:
                return None
    return [parts.get(x, zero) for x in loop.updates]
