"""Emit a whole graph, step by step."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from unibayes.graph import Expr
from unibayes_native.compiler.codegen import matrices
from unibayes_native.compiler.codegen.frame import Frame, Place
from unibayes_native.compiler.codegen.ir import INT, POINTER, Function, Module, Slot, Value
from unibayes_native.compiler.codegen.kernels import emit_kernel
from unibayes_native.compiler.codegen.memory import Layout, Memory, View
from unibayes_native.compiler.codegen.nests import copy
from unibayes_native.compiler.codegen.operations import as_real, compute
from unibayes_native.compiler.codegen.scalar_scans import ScalarScan
from unibayes_native.compiler.codegen.stretches import ScanInLanes
from unibayes_native.compiler.scans import LoopInLanes, is_in_scalars
from unibayes_native.compiler.schedule import Kernel, is_elementwise, schedule

Records = Sequence[tuple[Expr, View]]


def emit_module(inputs: Sequence[Expr], outputs: Sequence[Expr]) -> tuple[Module, Layout]:
    """A module with two functions, for flat vectors of the inputs and of the outputs.

    `run(table, x, out)` does one point, and `run_many(table, x, out, count, x_size, out_size)` does
    the rows of two matrices.
    """
    module = Module()
    code = Function(module, "run", "void", *[(POINTER, 1)] * 3)
    table, x, out = code.parameters
    memory = Memory(code, table)
    places = dict(zip(inputs, _packed(x, inputs), strict=True))
    _emit_graph(
        memory, places, list(zip(outputs, _packed(out, outputs), strict=True)), is_outermost=True
    )
    code.line("ret void")

    code = Function(module, "run_many", "void", *[(POINTER, 1)] * 3, *[(INT, 1)] * 3)
    table, x, out, count, x_size, out_size = code.parameters
    with code.loop(count) as row:
        code.run("run", table, x.at(row * x_size), out.at(row * out_size))
    code.line("ret void")
    return module, Layout(memory.entries)


def _packed(base: Value, nodes: Sequence[Expr]) -> list[View]:
    views, offset = [], 0
    for node in nodes:
        views.append(View.dense(base, node.shape, offset))
        offset += node.size
    return views


def _emit_graph(
    memory: Memory,
    inputs: Mapping[Expr, Place],
    outputs: Sequence[tuple[Expr, View | None]],
    is_outermost: bool = False,
) -> Frame:
    """Compute some nodes, and write those that have a view beside them to it."""
    nodes = [node for node, _ in outputs]
    frame = Frame(memory, inputs, {node: view for node, view in outputs if view})
    steps = schedule(nodes)
    items: dict[Expr, list[Expr]] = {}
    for step in steps:
        if isinstance(step, Expr) and step.op == "item":
            items.setdefault(step.args[0], []).append(step)
    for step in steps:
        memory.clock += is_outermost  # Within a scan, every buffer stays in use throughout.
        if isinstance(step, Kernel):
            emit_kernel(frame, step)
        elif is_elementwise(step):
            frame.places[step] = compute(step.op, [frame.scalar(arg) for arg in step.args])
        elif step.op == "scan" and is_in_scalars(step.detail):
            kind = ScanInLanes if isinstance(step.detail, LoopInLanes) else ScalarScan
            kind(frame, step, items[step]).emit()
        elif step.op == "scan":
            _scan(frame, step, items[step])
        elif step.op not in ("variable", "item"):
            _STEPS[step.op](frame, step)
    for node, view in outputs:
        if view:
            frame.write(node, view)
    return frame


def _constant(frame: Frame, node: Expr) -> None:
    array, memory = node.detail.array, frame.memory
    frame.places[node] = (
        memory.number(float(array.item())) if node.size == 1 else memory.known(array)
    )


def _view(frame: Frame, node: Expr) -> None:
    (x,) = node.args
    place = frame.scalar(x) if x.size == 1 else frame.places[x]
    if isinstance(place, View):
        match node.op:
            case "broadcast":
                place = place.broadcast(node.shape)
            case "transpose":
                place = place.transpose(node.detail)
            case "slice":
                place = place.slice(node.detail)
            case _:
                place = place.reshape(node.shape) or frame.dense(x).reshape(node.shape) or place
    frame.places[node] = place


def _concatenate(frame: Frame, node: Expr) -> None:
    out, axis, start = frame.allocate(node), node.detail, 0
    for part in node.args:
        frame.write(part, out.with_axes(part.shape, out.strides, start * out.strides[axis]))
        start += part.shape[axis]


def _pad(frame: Frame, node: Expr) -> None:
    out = frame.allocate(node)
    copy(frame.memory, frame.memory.code.constant(0.0), out)
    frame.write(node.args[0], out.slice(node.detail))


def _cumsum(frame: Frame, node: Expr) -> None:
    memory, code = frame.memory, frame.memory.code
    order = (*(axis for axis in range(node.ndim) if axis != node.detail), node.detail)

    def along(source: View, target: View) -> None:
        total = Slot(code.constant(0.0))
        with code.loop(memory.size(source.shape[0])) as i:
            x, out = memory.row(source, i), memory.row(target, i)
            if x.shape:
                along(x, out)
            else:
                total.set(total.get() + memory.pointer(x).load())
                memory.pointer(out).store(total.get())

    along(frame.view(node.args[0]).transpose(order), frame.allocate(node).transpose(order))


class _Carries:
    """What a loop hands from one turn to the next. Scalars live in registers."""

    def __init__(self, frame: Frame, node: Expr) -> None:
        self._memory, self._loop = frame.memory, node.detail
        init, _, closed = self._loop.split(node.args)
        self._slots = {i: Slot(as_real(frame.scalar(x))) for i, x in enumerate(init) if not x.shape}
        self._arrays = {i: self._memory.scratch(x.shape) for i, x in enumerate(init) if x.shape}
        self._following = {i: self._memory.scratch(view.shape) for i, view in self._arrays.items()}
        for i, view in self._arrays.items():
            frame.write(init[i], view)
        self._outside = [frame.places[x] if x.shape else frame.scalar(x) for x in closed]

    def __getitem__(self, i: int) -> Place:
        return self.scalar(i) if i in self._slots else self._arrays[i]

    def scalar(self, i: int) -> Value:
        return self._slots[i].get()

    def turn(self, updates: Sequence[Expr], rows: Sequence[Place], records: Records) -> None:
        """Emit a body once, which updates the carries and writes the `records`."""
        loop = self._loop
        places = [*(self[i] for i in range(len(loop.carries))), *rows, *self._outside]
        outputs = [(update, self._following.get(i)) for i, update in enumerate(updates)]
        given = dict(zip(loop.inputs, places, strict=True))
        body = _emit_graph(self._memory, given, [*outputs, *records])
        for i, slot in self._slots.items():
            slot.set(as_real(body.scalar(updates[i])))
        for i, view in self._arrays.items():
            copy(self._memory, self._following[i], view)


def _scan(frame: Frame, node: Expr, items: list[Expr]) -> None:
    """Only the stacks that something reads are written."""
    memory, loop, carries = frame.memory, node.detail, _Carries(frame, node)
    n = len(loop.carries)
    sources = [frame.view(x) for x in loop.split(node.args)[1]]
    stacks = [
        (loop.stacked[item.detail - n], frame.allocate(item)) for item in items if item.detail >= n
    ]
    length = memory.size(loop.length)
    with memory.code.loop(length) as count:
        t = length - 1 - count if loop.reverse else count
        carries.turn(
            loop.updates,
            [memory.row(source, t) for source in sources],
            [(value, memory.row(stack, t)) for value, stack in stacks],
        )
    for item in items:
        if item.detail < n:
            frame.places[item] = carries[item.detail]


def _odeint(frame: Frame, node: Expr) -> None:
    memory, ode, state = frame.memory, node.detail, _Carries(frame, node)
    times, path = frame.view(ode.split(node.args)[1][0]), frame.allocate(node)

    def is_due(end: Value, stiff: float) -> Value:
        return (state.scalar(ode.CLOCK) < end) & (state.scalar(ode.STIFFNESS) < stiff)

    with memory.code.loop(memory.size(ode.length)) as i:
        end = memory.pointer(memory.row(times, i)).load()
        for attempt, stiff in ode.attempts:
            with memory.code.loop_while(partial(is_due, end, stiff)):
                state.turn(attempt, [end], [])
        copy(memory, state[0], memory.row(path, i))


_STEPS: dict[str, Callable[[Frame, Expr], None]] = {
    "constant": _constant,
    **dict.fromkeys(("broadcast", "reshape", "transpose", "slice"), _view),
    "concatenate": _concatenate,
    "pad": _pad,
    "cumsum": _cumsum,
    "odeint": _odeint,
    "matmul": matrices.matmul,
    "cholesky": matrices.cholesky,
    "solve": matrices.solve,
    "solve_triangular": matrices.solve_triangular,
}
