"""Pick some members out of a batch of distributions, as an outcome with missing values needs."""

from collections.abc import Iterator

import numpy as np

from unibayes import graph
from unibayes.graph import Expr, Shape, Value


def take_members(value: Value, batch: Shape, rows: np.ndarray, rank: int = 0) -> Value:
    """`value` at the flat positions `rows` of a batch. Its last `rank` axes make one member."""
    if np.ndim(value) <= rank:
        return value
    own, event = value.shape[: value.ndim - rank], value.shape[value.ndim - rank :]
    count = int(np.prod(own))
    if count == 1:
        return value.reshape(event)
    positions = np.broadcast_to(np.arange(count).reshape(own), batch).ravel()[rows]
    if positions.ndim == 2 and (positions == positions[:, :1]).all():
        positions = positions[:, :1]  # Spares a copy of a shared matrix for every row.
    table = value.reshape((count, *event))
    return (
        graph.take(table, graph.constant(positions))
        if isinstance(value, Expr)
        else table[positions]
    )


def patterns(is_seen: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each distinct row of a matrix of truth values, with the positions of the rows like it."""
    distinct, kinds = np.unique(is_seen, axis=0, return_inverse=True)
    for kind, pattern in enumerate(distinct):
        yield pattern, np.flatnonzero(kinds.ravel() == kind)
