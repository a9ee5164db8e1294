"""Emit one fused loop nest: loads and gathers, a scalar graph, then stores, sums and scatters."""

import functools
from collections.abc import Callable

import numpy as np

from unibayes.graph import Expr, Shape
from unibayes_native.compiler.codegen.frame import Frame
from unibayes_native.compiler.codegen.ir import INT8, INT16, INT32, Value
from unibayes_native.compiler.codegen.memory import View
from unibayes_native.compiler.codegen.nests import Access, Nest, copy
from unibayes_native.compiler.codegen.operations import as_real, compute
from unibayes_native.compiler.codegen.reductions import MERGES, accumulator
from unibayes_native.compiler.schedule import REDUCTIONS, Kernel

Codes = Callable[[Expr, Shape], Access]
_LONG = 2**14  # From here on, data are stored in as few bytes as will do, to stay in the cache.


def emit_kernel(frame: Frame, kernel: Kernel) -> None:
    code = frame.memory.code
    codes = functools.cache(functools.partial(_codes, frame))  # A gather's serve its scatter too.
    scalars, reads = _operands(frame, kernel, codes)
    writes = {node: Access(frame.allocate(node)) for node in kernel.stored}
    sinks = [node for node in kernel.nodes if node.op in REDUCTIONS]
    targets = {node: _target(frame, node, codes) for node in sinks if node.shape}
    arrays = [*reads.values(), *writes.values()]
    nest = Nest(frame.memory, kernel.shape, arrays, list(targets.values()))
    for node, access in targets.items():
        if not nest.writes_once(access):
            copy(frame.memory, code.constant(MERGES[node.op][1]), frame.view(node))

    def merge_in(node: Expr, x: Value) -> None:
        (merge, neutral), access = MERGES[node.op], targets[node]
        if nest.writes_once(access):
            return nest.write(access, x)
        if nest.fresh is not None and not nest.is_uniform(access):
            x = nest.fresh.choose(x, neutral)
        return nest.write(access, x, merge)

    values = {node: value.splat(nest.width) for node, value in scalars.items()}
    totals = {node: accumulator(code, node.op, nest.width) for node in sinks if not node.shape}
    with nest.outer():
        values |= {node: nest.read(x) for node, x in reads.items() if nest.is_held(x)}
        held = {
            node: accumulator(code, node.op, nest.width)
            for node, access in targets.items()
            if nest.is_held(access)
        }
        with nest.inner():

            def value_of(node: Expr) -> Value:
                if node not in values:
                    values[node] = nest.read(reads[node])
                return values[node]

            for node in kernel.nodes:
                if node.op in REDUCTIONS:
                    x = as_real(value_of(node.args[0]))
                    if node in totals:
                        totals[node].add(x, nest.fresh)
                    elif node in held:
                        held[node].add(x, nest.fresh if nest.is_uniform(targets[node]) else None)
                    else:
                        merge_in(node, x)
                    continue
                if node.op != "take":
                    values[node] = compute(node.op, [value_of(arg) for arg in node.args])
                if node in writes:
                    nest.write(writes[node], as_real(value_of(node)))
        for node, total in held.items():
            merge_in(node, total.result() if nest.is_uniform(targets[node]) else total.lanes())
    for node, total in totals.items():
        frame.places[node] = total.result()


def _operands(
    frame: Frame, kernel: Kernel, codes: Codes
) -> tuple[dict[Expr, Value], dict[Expr, Access]]:
    """What the loop takes from outside: scalars, and arrays to read."""
    scalars, reads, inside = {}, {}, set(kernel.nodes)
    for node in kernel.nodes:
        if node.op == "take":
            reads[node] = _indexed(frame.view(node.args[0]), node.args[1], codes)
            continue
        for arg in node.args[:1] if node.op == "scatter" else node.args:
            if arg not in inside:
                place = frame.places[arg]
                if isinstance(place, Value):
                    scalars[arg] = place
                elif arg not in reads:
                    is_narrow = arg.op == "constant" and _fits_bytes(arg.detail.array)
                    view = frame.memory.known(arg.detail.array, INT8) if is_narrow else place
                    reads[arg] = Access(view)
    return scalars, reads


def _fits_bytes(data: np.ndarray) -> bool:
    is_in_range = data.size >= _LONG and -128 <= data.min() <= data.max() < 128
    return is_in_range and np.array_equal(data.astype(np.int8), data)


def _target(frame: Frame, node: Expr, codes: Codes) -> Access:
    """The array that a reduction merges into."""
    view = frame.allocate(node)
    if node.op == "scatter":
        return _indexed(view, node.args[1], codes)
    shape, kept = node.args[0].shape, iter(view.strides)
    return Access(
        view.with_axes(
            shape, tuple(0 if a in node.detail else next(kept) for a in range(len(shape)))
        )
    )


def _indexed(table: View, index: Expr, codes: Codes) -> Access:
    view = table.with_axes(index.shape + table.shape[1:], (0,) * index.ndim + table.strides[1:])
    return Access(view, codes(index, table.shape), table.strides[0], table.shape[0])


def _codes(frame: Frame, index: Expr, table: Shape) -> Access:
    """How a loop reads an index into a table of some shape."""
    if index.op == "constant":
        kind = INT16 if index.size >= _LONG and table[0] <= 2**15 else INT32
        view = frame.memory.known(np.clip(index.detail.array.astype(float), 0, table[0] - 1), kind)
    else:
        view = frame.view(index)
    return Access(view.with_axes(index.shape + table[1:], view.strides + (0,) * (len(table) - 1)))
