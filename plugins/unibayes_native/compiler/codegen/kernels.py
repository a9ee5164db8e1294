"""Emit one fused loop nest: loads and gathers, a scalar graph, then stores, sums and scatters."""

import numpy as np

from unibayes.graph import Expr
from unibayes_native.compiler.codegen.frame import Frame
from unibayes_native.compiler.codegen.ir import INT32, Value
from unibayes_native.compiler.codegen.memory import View
from unibayes_native.compiler.codegen.nests import Access, Nest, copy
from unibayes_native.compiler.codegen.operations import as_real, compute
from unibayes_native.compiler.codegen.reductions import MERGES, accumulator
from unibayes_native.compiler.schedule import REDUCTIONS, Kernel


def emit_kernel(frame: Frame, kernel: Kernel) -> None:
    code = frame.memory.code
    scalars, reads = _operands(frame, kernel)
    writes = {node: Access(frame.allocate(node)) for node in kernel.stored}
    sinks = [node for node in kernel.nodes if node.op in REDUCTIONS]
    targets = {node: _target(frame, node) for node in sinks if node.shape}
    nest = Nest(frame.memory, kernel.shape, [*reads.values(), *writes.values(), *targets.values()])

    values = {node: value.splat(nest.width) for node, value in scalars.items()}
    totals = {node: accumulator(code, node.op, nest.width) for node in sinks if not node.shape}
    with nest.outer():
        values |= {
            node: nest.read(access) for node, access in reads.items() if nest.is_uniform(access)
        }
        per_row = {
            node: accumulator(code, node.op, nest.width)
            for node, access in targets.items()
            if nest.is_uniform(access)
        }
        with nest.inner():

            def value_of(node: Expr) -> Value:
                if node not in values:
                    values[node] = nest.read(reads[node])
                return values[node]

            for node in kernel.nodes:
                if node.op in REDUCTIONS:
                    merge, neutral = MERGES[node.op]
                    x = as_real(value_of(node.args[0]))
                    x = x if nest.fresh is None else nest.fresh.choose(x, neutral)
                    if held := totals.get(node) or per_row.get(node):
                        held.add(x)
                    else:
                        nest.write(targets[node], x, merge)
                    continue
                if node.op != "take":
                    values[node] = compute(node.op, [value_of(arg) for arg in node.args])
                if node in writes:
                    nest.write(writes[node], as_real(value_of(node)))
        for node, held in per_row.items():
            nest.write(targets[node], held.result(), MERGES[node.op][0])
    for node, held in totals.items():
        frame.places[node] = held.result()


def _operands(frame: Frame, kernel: Kernel) -> tuple[dict[Expr, Value], dict[Expr, Access]]:
    """What the loop takes from outside: scalars, and arrays to read."""
    scalars, reads, inside = {}, {}, set(kernel.nodes)
    for node in kernel.nodes:
        if node.op == "take":
            reads[node] = _indexed(frame, frame.view(node.args[0]), node.args[1])
            continue
        for arg in node.args[:1] if node.op == "scatter" else node.args:
            if arg not in inside:
                place = frame.places[arg]
                if isinstance(place, Value):
                    scalars[arg] = place
                else:
                    reads[arg] = Access(place)
    return scalars, reads


def _target(frame: Frame, node: Expr) -> Access:
    """The array that a reduction merges into, filled with its neutral element."""
    view = frame.allocate(node)
    copy(frame.memory, frame.memory.code.constant(MERGES[node.op][1]), view)
    if node.op == "scatter":
        return _indexed(frame, view, node.args[1])
    shape, kept = node.args[0].shape, iter(view.strides)
    return Access(
        view.with_axes(
            shape, tuple(0 if a in node.detail else next(kept) for a in range(len(shape)))
        )
    )


def _indexed(frame: Frame, table: View, index: Expr) -> Access:
    rows, shape = table.shape[0], index.shape + table.shape[1:]
    if index.op == "constant":
        codes = frame.memory.known(np.clip(index.detail.array.astype(float), 0, rows - 1), INT32)
    else:
        codes = frame.view(index)
    return Access(
        table.with_axes(shape, (0,) * index.ndim + table.strides[1:]),
        Access(codes.with_axes(shape, codes.strides + (0,) * (len(shape) - index.ndim))),
        table.strides[0],
        rows,
    )
