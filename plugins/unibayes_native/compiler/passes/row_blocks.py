"""Work through a large design matrix in blocks of rows that fit the processor's cache.

A regression's gradient is Xᵀ f(X b). As two whole products that reads X from memory twice. In
blocks, the second product finds its rows still in the cache.

Buys: with many predictors and many rows, a gradient takes little more than one read of the data.
"""

from collections.abc import Sequence

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.rewrite import filled
from unibayes_native.compiler.passes.rows import cut_operands, on_rows

_ELEMENTS_PER_BLOCK = 2**14
_FEWEST_ROWS, _FEWEST_BLOCKS = 32, 16


def in_row_blocks(outputs: Sequence[Expr]) -> list[Expr]:
    """The same values, with a loop for each large matrix that is read both ways."""
    outputs, order = list(outputs), graph.topological(outputs)
    for matrix in dict.fromkeys(x for x in map(_transposed_data, order) if x is not None):
        rows = max(_ELEMENTS_PER_BLOCK // matrix.shape[1] // 8 * 8, _FEWEST_ROWS)
        if len(matrix) >= _FEWEST_BLOCKS * rows and (region := _Region(matrix, outputs)).is_closed:
            outputs = graph.substitute(outputs, region.in_blocks(rows))
    return outputs


def _transposed_data(node: Expr) -> Expr | None:
    """X, if the node is Xᵀ g."""
    if node.op == "matmul" and node.ndim == 2 and node.args[0].op == "transpose":
        (matrix,) = node.args[0].args
        return matrix if matrix.op == "constant" else None
    return None


class _Region:
    """The work that follows from a matrix row by row, and the sums over rows that end it."""

    def __init__(self, matrix: Expr, outputs: Sequence[Expr]) -> None:
        self._length, order = len(matrix), graph.topological(outputs)
        self._nodes: dict[Expr, list[int]] = {}
        """Each with the operands whose rows it needs."""
        self._sums: list[Expr] = []
        by_row, escaping = {matrix}, dict.fromkeys(outputs)
        for node in order:
            reached = {i for i, arg in enumerate(node.args) if arg in by_row}
            if not reached or (node.op == "transpose" and node.args[0] is matrix):
                continue
            if _is_sum_over_rows(node, matrix):
                self._sums.append(node)
                self._nodes[node] = [len(node.args) - 1]
            elif reached <= set(kept := cut_operands(node) or []):
                self._nodes[node] = kept
                by_row.add(node)
            else:
                escaping |= dict.fromkeys(node.args)
        self._matrix, self._kept = matrix, [x for x in escaping if x in by_row and x is not matrix]
        operands = [
            (arg, i in rows)
            for node, rows in self._nodes.items()
            for i, arg in enumerate(node.args)
            if arg not in by_row
        ]
        cut = (arg for arg, is_cut in operands if is_cut and cut_operands(arg) != [])
        self._inputs = list(dict.fromkeys([matrix, *cut]))
        later = graph.depends_on(order, self._nodes)
        self.is_closed = any(node.op == "matmul" for node in self._sums) and later.isdisjoint(
            arg for arg, _ in operands
        )
        """Whether one pass will do: it holds the second product, and needs none of its own sums."""

    def in_blocks(self, rows: int) -> dict[Expr, Expr]:
        """What stands for each result. The last block takes the rows that are left over too."""
        count = self._length // rows - 1
        split = count * rows

        def step(totals: list[Expr], blocks: list[Expr]) -> tuple[list[Expr], list[Expr]]:
            given = dict(zip(self._inputs, blocks, strict=True))
            matrix, wanted = given[self._matrix], [*self._kept, *(x.args[-1] for x in self._sums)]
            new = on_rows(wanted, matrix.shape[:1], given.__getitem__, given)
            added = [
                total + (matrix.T @ x if y.op == "matmul" else Expr(y.op, (x,), y.shape, y.detail))
                for total, y, x in zip(totals, self._sums, new[len(self._kept) :], strict=True)
            ]
            return added, new[: len(self._kept)]

        blocks = [x[:split].reshape(count, rows, *x.shape[1:]) for x in self._inputs]
        totals, first = graph.scan(step, [filled(0, x.shape) for x in self._sums], blocks, count)
        totals, last = step(totals, [x[split:] for x in self._inputs])
        whole = [
            graph.concatenate([a.reshape(split, *b.shape[1:]), b], 0)
            for a, b in zip(first, last, strict=True)
        ]
        return dict(zip(self._sums + self._kept, totals + whole, strict=True))


def _is_sum_over_rows(node: Expr, matrix: Expr) -> bool:
    is_sum = node.op in ("sum", "sum_log", "sum_log1p") and 0 in node.detail
    return is_sum or _transposed_data(node) is matrix
