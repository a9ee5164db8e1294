"""Cut a density that sums over many rows into shards, which threads can share.

Where f is affine in sums S over the rows, f(S) is the mean of f(K S_k) over K shards of them. Each
shard is then the same graph on fewer rows, so most share their machine code.

Buys: one chain can use several cores. The shards depend on the model alone, so the draws do too.
"""

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.rows import on_rows
from unibayes_native.compiler.work import work

_LEAST_WORK = 5e5  # Nanoseconds for each shard. Waking a thread takes a tenth of that.
_MOST_SHARDS = 16
_MOST_EXTRA_WORK = 1.1
_LINEAR = ("add", "subtract", "negative", "reshape", "broadcast", "sum")


def shards(density: Expr) -> list[Expr]:
    """Scalars whose mean is the density. It stays whole if it is cheap, or cannot be cut."""
    whole = work([density])
    count = 2 ** int(np.log2(np.clip(whole / _LEAST_WORK, 1, _MOST_SHARDS)))
    if count == 1 or not (sums := _affine_sums(density, count)):
        return [density]

    def shard(k: int) -> Expr:
        return graph.substitute([density], _on_a_part(sums, k, count))[0]

    if count * work([first := shard(0)]) > _MOST_EXTRA_WORK * whole:
        return [density]
    return [first, *map(shard, range(1, count))]


def _affine_sums(density: Expr, count: int) -> list[Expr]:
    """The sums along the longest first axis, if the density is affine in them."""
    order = graph.topological([density])
    sums = [x for x in order if x.op == "sum" and 0 in x.detail]
    longest = max([count, *(len(x.args[0]) for x in sums)])
    sums = [x for x in sums if len(x.args[0]) == longest]
    reached, cut = graph.depends_on(order, sums), set(sums)

    def is_affine(node: Expr) -> bool:
        where = [i for i, arg in enumerate(node.args) if arg in reached]
        if not where or node in cut:
            return not where
        return (
            node.op in _LINEAR
            or (node.op in ("multiply", "times") and len(where) == 1)
            or (node.op == "divide" and where == [0])
            or (node.op == "where" and 0 not in where)
        )

    return sums if all(map(is_affine, order)) else []


def _on_a_part(sums: list[Expr], k: int, count: int) -> dict[Expr, Expr]:
    """Each sum over the k-th part of its rows, scaled up to stand for them all."""
    length = len(sums[0].args[0])
    rows = range(k * length // count, (k + 1) * length // count)

    def cut(x: Expr) -> Expr:
        if x.op == "constant":  # It stays one, so that the shard's rows can be stacked by group.
            return graph.constant(x.detail.array[graph.as_slice(rows)])
        return graph.slice_along(x, 0, rows)

    parts = on_rows([x.args[0] for x in sums], (len(rows),), cut)
    return {x: count * part.sum(x.detail) for x, part in zip(sums, parts, strict=True)}
