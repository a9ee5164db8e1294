"""Arrays as scalars: each scalar expression is made once, and an array holds their numbers.

Buys: zeros and ones leave the arithmetic, and equal elements are seen to be equal, however long
the array.
"""

import functools
import itertools
from collections.abc import Hashable

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes.graph.evaluate import RULES
from unibayes_native.compiler.passes.rewrite import literal
from unibayes_native.compiler.schedule import is_elementwise

MOVES = frozenset(["broadcast", "reshape", "transpose", "slice", "pad", "concatenate"])
_OTHERS = frozenset(["variable", "constant", "sum", "max", "cumsum", "matmul", "take"])
_PRODUCTS = ("multiply", "times")
ZERO, ONE = 0, 1


def has_cells(node: Expr) -> bool:
    if node.op == "scatter":
        return node.args[1].op == "constant"
    return bool(node.size) and (is_elementwise(node) or node.op in MOVES | _OTHERS)


class TooVariedError(Exception):
    """An array has more distinct elements than were allowed."""


class Cells:
    def __init__(self, most: float = np.inf) -> None:
        self.nodes, self._most = list[Expr](), most
        self._numbers: dict[Hashable, int] = {}
        self.constants(np.array([ZERO, ONE]))

    def number(self, node: Expr) -> int:
        """The number of a scalar, which is taken as it is."""
        key = node if literal(node) is None else literal(node)
        if key not in self._numbers:
            self._numbers[key] = len(self.nodes)
            self.nodes.append(node)
        return self._numbers[key]

    def constants(self, array: np.ndarray) -> np.ndarray:
        values, places = self._distinct(np.asarray(array, float))
        return np.array([self.number(graph.constant(float(x))) for x in values])[places]

    def of(self, node: Expr, args: list[np.ndarray]) -> np.ndarray:
        """The numbers of a node's elements, from those of its operands."""
        if is_elementwise(node):
            return self._apply(node.op, *args)
        match node.op:
            case "constant":
                return self.constants(node.detail.array)
            case "sum" | "max":
                parts = np.moveaxis(args[0], node.detail, range(len(node.detail)))
                op = "add" if node.op == "sum" else "maximum"
                return self._fold(op, parts.reshape(-1, *node.shape))[-1]
            case "cumsum":
                return np.stack(
                    self._fold("add", np.moveaxis(args[0], node.detail, 0)), node.detail
                )
            case "matmul":
                products = self._apply("multiply", args[0][..., None], args[1][..., None, :, :])
                return self._fold("add", np.moveaxis(products, -2, 0))[-1]
            case "scatter":
                return self._scatter(node, args[0])
            case "take" if node.args[1].op == "constant":
                args = [args[0], node.args[1].detail.array]
            case "take":
                self._require_few(len(args[0]))
                index, chosen = (
                    args[1].reshape(args[1].shape + (1,) * (args[0].ndim - 1)),
                    args[0][0],
                )
                for position, option in enumerate(args[0][1:], 1):
                    is_past = self._apply("less_equal", self.constants(np.array(position)), index)
                    chosen = self._apply("where", is_past, option, chosen)
                return np.broadcast_to(chosen, node.shape)
        return np.asarray(RULES[node.op](node, *(np.asarray(x)[None] for x in args))[0], int)

    def _scatter(self, node: Expr, values: np.ndarray) -> np.ndarray:
        index = node.args[1].detail.array.ravel().clip(0, len(node) - 1).astype(int)
        values, total = values.reshape(len(index), *node.shape[1:]), np.full(node.shape, ZERO)
        self._require_few(int(np.bincount(index).max()))
        while len(index):
            targets, firsts = np.unique(index, return_index=True)
            total[targets] = self._apply("add", total[targets], values[firsts])
            index, values = np.delete(index, firsts), np.delete(values, firsts, 0)
        return total

    def _fold(self, op: str, parts: np.ndarray) -> list[np.ndarray]:
        """The running results along a first axis."""
        self._require_few(len(parts))
        return list(itertools.accumulate(parts, functools.partial(self._apply, op)))

    def _apply(self, op: str, *arrays: np.ndarray) -> np.ndarray:
        sizes = (len(self.nodes),) * len(arrays)
        keys, places = self._distinct(np.asarray(np.ravel_multi_index(arrays, sizes)))
        combinations = np.transpose(np.unravel_index(keys, sizes)).tolist()
        return np.array([self._scalar(op, *operands) for operands in combinations])[places]

    def _scalar(self, op: str, *operands: int) -> int:
        if op == "add" or op in _PRODUCTS:
            a, b = operands = tuple(sorted(operands))
            if a == ZERO or (a == ONE and op != "add"):
                return ZERO if a == ZERO and op != "add" else b
        elif op == "subtract" and operands[1] == ZERO:
            return operands[0]
        elif op == "where" and (condition := literal(self.nodes[operands[0]])) is not None:
            return operands[1 if condition else 2]
        if (op, operands) not in self._numbers:
            node = Expr(op, tuple(self.nodes[i] for i in operands), ())
            if op in graph.ELEMENTWISE and all(x.op == "constant" for x in node.args):
                node = graph.constant(float(graph.evaluate([node])[0]))
            self._numbers[op, operands] = self.number(node)
        return self._numbers[op, operands]

    def _distinct(self, array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, places = np.unique(array, return_inverse=True)
        self._require_few(len(values))
        return values, places.reshape(array.shape)

    def _require_few(self, count: int) -> None:
        if count > self._most:
            raise TooVariedError
