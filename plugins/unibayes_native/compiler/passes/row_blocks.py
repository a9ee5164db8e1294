"""Work through a large design matrix in blocks of rows that fit the processor's cache.

A regression's gradient is Xᵀ f(X b). As two whole products that reads X from memory twice. In
blocks, the second product finds its rows still in the cache.

Buys: with many predictors and many rows, a gradient takes little more than one read of the data.
"""

from collections.abc import Sequence

from unibayes import graph
from unibayes.graph import Expr
from unibayes.graph.axes import row_operands
from unibayes_native.compiler.passes.rewrite import filled
from unibayes_native.compiler.schedule import is_elementwise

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
            elif reached <= set(kept := _kept_operands(node)):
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
        self._inputs = list(dict.fromkeys([matrix, *(arg for arg, is_cut in operands if is_cut)]))
        later = graph.depends_on(order, self._nodes)
        self.is_closed = any(node.op == "matmul" for node in self._sums) and later.isdisjoint(
            arg for arg, _ in operands
        )
        """Whether one pass will do: it holds the second product, and needs none of its own sums."""

    def in_blocks(self, rows: int) -> dict[Expr, Expr]:
        """What stands for each result. The last block takes the rows that are left over too."""
        count = self._length // rows - 1
        split, arrays = count * rows, [x for x in self._inputs if not _is_uniform(x)]

        def step(totals: list[Expr], blocks: list[Expr]) -> tuple[list[Expr], list[Expr]]:
            new = self._on(dict(zip(arrays, blocks, strict=True)))
            added = [total + new[node] for total, node in zip(totals, self._sums, strict=True)]
            return added, [new[node] for node in self._kept]

        blocks = [x[:split].reshape(count, rows, *x.shape[1:]) for x in arrays]
        totals, first = graph.scan(step, [filled(0, x.shape) for x in self._sums], blocks, count)
        totals, last = step(totals, [x[split:] for x in arrays])
        whole = [
            graph.concatenate([a.reshape(split, *b.shape[1:]), b], 0)
            for a, b in zip(first, last, strict=True)
        ]
        return dict(zip(self._sums + self._kept, totals + whole, strict=True))

    def _on(self, block: dict[Expr, Expr]) -> dict[Expr, Expr]:
        """Every node of the region, for one block of its inputs' rows."""
        rows, sums = len(block[self._matrix]), set(self._sums)
        for x in filter(_is_uniform, self._inputs):
            block[x] = graph.broadcast(x.args[0], (rows, *x.shape[1:]))
        for node, cut in self._nodes.items():
            args = [block[arg] if i in cut else arg for i, arg in enumerate(node.args)]
            if _transposed_data(node) is self._matrix:
                args[0] = block[self._matrix].T
            shape = node.shape if node in sums else (rows, *node.shape[1:])
            block[node] = Expr(node.op, tuple(args), shape, node.detail)
        return block


def _kept_operands(node: Expr) -> list[int]:
    if is_elementwise(node):
        return list(range(len(node.args)))
    return row_operands(node) if node.op in ("matmul", "reshape", "broadcast", "sum", "max") else []


def _is_sum_over_rows(node: Expr, matrix: Expr) -> bool:
    is_sum = node.op in ("sum", "sum_log", "sum_log1p") and 0 in node.detail
    return is_sum or _transposed_data(node) is matrix


def _is_uniform(x: Expr) -> bool:
    """Whether it repeats one row."""
    return x.op == "broadcast" and not row_operands(x)
