"""XLA's gathers and scatters, as NumPy's indexing."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unibayes.extend import DataError, Expr, UnsupportedError, importing

arrays = importing.arrays
Value = Any


def _windows(
    x: Value, starts: dict[int, Value], sizes: Sequence[int], batch: tuple[int, ...]
) -> Value:
    """For each of a batch of corners, the window of `sizes` there: of shape `batch + sizes`."""
    picked = [a for a in sorted(starts) if sizes[a] < x.shape[a]]
    rest = [a for a in range(x.ndim) if a not in picked]
    wide = [a for a in picked if sizes[a] > 1]
    key: list[Any] = []
    for axis in picked:
        start = starts[axis].reshape(starts[axis].shape + (1,) * len(wide))
        steps = np.arange(sizes[axis]).reshape([-1 if a == axis else 1 for a in wide])
        key.append(start + steps if axis in wide else start)
    table = np.transpose(x, (*picked, *rest))
    key += [slice(sizes[a]) for a in rest]
    is_symbolic = any(isinstance(part, Expr) for part in (x, *key))
    found = arrays.getitem(table, tuple(key), wrap=False) if is_symbolic else table[tuple(key)]
    found = arrays.broadcast(found, (*batch, *(sizes[a] for a in (*wide, *rest))))
    if wide:
        found = np.transpose(found, (*range(len(batch)), *len(batch) + np.argsort(wide + rest)))
    return found.reshape((*batch, *sizes))


def _within(start: Value, last: int, *, clip: bool) -> Value:
    """JAX moves a stray index in silence, which is a mistake unless the user asked for it."""
    if isinstance(start, Expr):
        return start
    if not clip and (is_stray := (start < 0) | (start > last)).any():
        raise DataError(
            f"an index holds {start[is_stray][0]} at position {np.argmax(is_stray)}, but the array "
            f"takes whole numbers from 0 to {last}. Count from 0"
        )
    return np.clip(start, 0, last)


def _gathered(
    x: Value,
    indices: Value,
    sizes: Sequence[int],
    mode: Any,
    *,
    indexed: Sequence[int],
    dropped: Sequence[int],
    paired: dict[int, int],
    window_axes: Sequence[int],
) -> Value:
    batch, clip = indices.shape[:-1], getattr(mode, "name", None) == "CLIP"
    starts = {
        axis: _within(arrays.last_axis(indices, i), x.shape[axis] - sizes[axis], clip=clip)
        for i, axis in enumerate(indexed)
    }
    starts |= {axis: np.indices(batch, sparse=True)[other] for axis, other in paired.items()}
    kept = [size for axis, size in enumerate(sizes) if axis not in (*dropped, *paired)]
    found = _windows(x, starts, sizes, batch).reshape((*batch, *kept))
    batch_axes = [axis for axis in range(found.ndim) if axis not in window_axes]
    return np.transpose(found, tuple(np.argsort([*batch_axes, *window_axes]).tolist()))


def _gather(eqn: Any, x: Value, indices: Value) -> Value:
    n = eqn.params["dimension_numbers"]
    return _gathered(
        x,
        indices,
        eqn.params["slice_sizes"],
        eqn.params["mode"],
        indexed=n.start_index_map,
        dropped=n.collapsed_slice_dims,
        paired=dict(zip(n.operand_batching_dims, n.start_indices_batching_dims, strict=True)),
        window_axes=n.offset_dims,
    )


def _scatter(eqn: Any, x: Value, indices: Value, updates: Value) -> Expr:
    n, name = eqn.params["dimension_numbers"], eqn.primitive.name
    widths = iter(updates.shape[axis] for axis in n.update_window_dims)
    single = (*n.inserted_window_dims, *n.operand_batching_dims)
    positions = _gathered(
        arrays.positions_in(x),
        indices,
        [1 if axis in single else next(widths) for axis in range(x.ndim)],
        eqn.params["mode"],
        indexed=n.scatter_dims_to_operand_dims,
        dropped=n.inserted_window_dims,
        paired=dict(zip(n.operand_batching_dims, n.scatter_indices_batching_dims, strict=True)),
        window_axes=n.update_window_dims,
    )
    if name == "scatter-mul":
        count = 1 if isinstance(positions, Expr) else len(np.unique(positions))
        if count < positions.size:
            raise UnsupportedError("it multiplies into an array at places that may repeat")
        return x * arrays.updated(np.ones(x.shape), positions, updates, add=False)
    updates = -updates if name == "scatter-sub" else updates
    return arrays.updated(x, positions, updates, add=name != "scatter")


def _window(x: Value, starts: Sequence[Value], sizes: Sequence[int]) -> Value:
    lasts = [whole - size for whole, size in zip(x.shape, sizes, strict=True)]
    corner = {}
    for axis, (start, last) in enumerate(zip(starts, lasts, strict=True)):
        if isinstance(start, Expr):
            corner[axis] = start if sizes[axis] == 1 else importing.apply("clip", start, 0, last)
        else:
            # A literal x[-1] comes here too, so an index that is out of range is JAX's to move.
            first = int(_within(start, last, clip=True))
            x = x[(*[slice(None)] * axis, slice(first, first + sizes[axis]))]
    return _windows(x, corner, sizes, ())


def _update_slice(eqn: Any, x: Value, update: Value, *starts: Value) -> Expr:
    positions = _window(arrays.positions_in(x), starts, update.shape)
    return arrays.updated(x, positions, update, add=False)


def _slice(eqn: Any, x: Value) -> Value:
    steps = eqn.params["strides"] or [None] * x.ndim
    key = tuple(map(slice, eqn.params["start_indices"], eqn.params["limit_indices"], steps))
    return arrays.getitem(x, key) if isinstance(x, Expr) else x[key]


RULES: dict[str, Callable[..., Any]] = {
    "gather": _gather,
    "scatter": _scatter,
    "scatter-add": _scatter,
    "scatter-sub": _scatter,
    "scatter-mul": _scatter,
    "dynamic_slice": lambda eqn, x, *starts: _window(x, starts, eqn.params["slice_sizes"]),
    "dynamic_update_slice": _update_slice,
    "slice": _slice,
}
