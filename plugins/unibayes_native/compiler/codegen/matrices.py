"""Matrix primitives: our own loops for small matrices, and BLAS or LAPACK for large ones.

The arrays here are row-major, so Fortran sees each as its transpose.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from unibayes.graph import Expr
from unibayes_native.compiler.codegen.foreign import fortran
from unibayes_native.compiler.codegen.frame import Frame
from unibayes_native.compiler.codegen.ir import INT32, Slot, Value
from unibayes_native.compiler.codegen.memory import Memory, View
from unibayes_native.compiler.codegen.nests import copy, vector_loop, width_for

_LARGEST_OWN = 32


@contextmanager
def _each_matrix(memory: Memory, *views: View) -> Iterator[list[View]]:
    with ExitStack() as loops:
        while len(views[0].shape) > 2:
            position = loops.enter_context(memory.code.loop(memory.size(views[0].shape[0])))
            views = tuple(memory.row(view, position) for view in views)
        yield list(views)


class _Elements:
    """The addresses of a matrix's elements."""

    def __init__(self, memory: Memory, view: View) -> None:
        self._origin = memory.pointer(view)
        self._steps = [memory.size(stride) for stride in view.strides]

    def __getitem__(self, element: tuple[Value, Value]) -> Value:
        return self._origin.at(element[0] * self._steps[0] + element[1] * self._steps[1])


def matmul(frame: Frame, node: Expr) -> None:
    memory = frame.memory

    def operand(x: Expr) -> tuple[bool, Value, Value]:
        """Whether it is stored transposed, its address, and the length of a stored row."""
        view = frame.view(x)
        is_transposed = not view.is_dense and view.transpose((1, 0)).is_dense
        stored = view if is_transposed else frame.dense(x)
        return is_transposed, memory.pointer(stored), memory.size(x.shape[not is_transposed])

    (m, k), n = node.args[0].shape, node.shape[1]
    (a_flipped, *a), (b_flipped, *b) = map(operand, node.args)
    out = memory.pointer(frame.allocate(node))
    if 1 in (m, n):
        matrix, vector, along = (a, b[0], not a_flipped) if n == 1 else (b, a[0], b_flipped)
        sizes = map(memory.size, (k, m * n) if along else (m * n, k))
        fortran(
            memory.code, "blas", "dgemv", "NT"[along], *sizes, 1.0, *matrix, vector, 1, 0.0, out, 1
        )
    else:
        flags, sizes = ("NT"[b_flipped], "NT"[a_flipped]), map(memory.size, (n, m, k))
        fortran(memory.code, "blas", "dgemm", *flags, *sizes, 1.0, *b, *a, 0.0, out, memory.size(n))


def cholesky(frame: Frame, node: Expr) -> None:
    memory, code, n = frame.memory, frame.memory.code, node.shape[-1]
    source, result = frame.view(node.args[0]), frame.allocate(node)
    copy(memory, code.constant(0.0), result)
    with _each_matrix(memory, source, result) as (matrix, factor):
        a, lower, size = _Elements(memory, matrix), _Elements(memory, factor), memory.size(n)
        info = Slot(code.constant(0, INT32))
        with code.loop(size) as j:
            if n > _LARGEST_OWN:
                with code.loop(j + 1) as i:
                    lower[j, i].store(a[j, i].load())
            else:
                _factor_column(a, lower, j, size)
        if n > _LARGEST_OWN:
            fortran(code, "lapack", "dpotrf", "U", size, memory.pointer(factor), size, info.address)
        # A bad pivot makes every later one NaN, so the last tells of them all.
        with code.rarely(info.get().differs(0) | ~(lower[size - 1, size - 1].load() > 0)):
            copy(memory, code.constant(math.nan), factor)


def _factor_column(a: _Elements, lower: _Elements, j: Value, size: Value) -> None:
    code = j.code

    def remainder(i: Value) -> Value:
        total = Slot(a[i, j].load())
        with code.loop(j) as k:
            total.set(total.get() - lower[i, k].load() * lower[j, k].load())
        return total.get()

    lower[j, j].store(pivot := remainder(j).intrinsic("sqrt"))
    inverse = 1 / pivot
    with code.loop(size - j - 1) as below:
        i = j + below + 1
        lower[i, j].store(remainder(i) * inverse)


def solve_triangular(frame: Frame, node: Expr) -> None:
    memory, (n, m), is_lower = frame.memory, node.shape[-2:], node.detail
    if n <= _LARGEST_OWN:
        operands = frame.view(node.args[0]), frame.dense(node.args[1]), frame.allocate(node)
        with _each_matrix(memory, *operands) as (a, b, x):
            if not is_lower:  # Read backwards, an upper system is a lower one.
                back = range(n)[::-1]
                a, b, x = (
                    a.slice((back, back)),
                    b.slice((back, range(m))),
                    x.slice((back, range(m))),
                )
            _substitute(memory, a, b, x)
        return
    triangle, result = frame.dense(node.args[0]), frame.allocate(node)
    frame.write(node.args[1], result)
    with _each_matrix(memory, triangle, result) as (a, x):
        rows, columns = memory.size(n), memory.size(m)
        matrices = memory.pointer(a), rows, memory.pointer(x), columns
        fortran(
            memory.code,
            "blas",
            "dtrsm",
            "R",
            "LU"[is_lower],
            "N",
            "N",
            columns,
            rows,
            1.0,
            *matrices,
        )


def _substitute(memory: Memory, *views: View) -> None:
    """Forward substitution, in vectors across the right-hand sides."""
    code, (n, m) = memory.code, views[2].shape
    (a, b, x), width = (_Elements(memory, view) for view in views), width_for(m)
    with code.loop(memory.size(n)) as i:
        inverse = (1 / a[i, i].load()).splat(width)
        with vector_loop(memory, m) as (column, _):
            total = Slot(b[i, column].load(width=width))
            with code.loop(i) as k:
                total.set(
                    total.get() - a[i, k].load().splat(width) * x[k, column].load(width=width)
                )
            x[i, column].store(total.get() * inverse)


def solve(frame: Frame, node: Expr) -> None:
    memory, code, (n, m) = frame.memory, frame.memory.code, node.shape[-2:]
    factors, columns, pivots = (memory.scratch(shape) for shape in ((n, n), (m, n), (n,)))
    with _each_matrix(memory, *map(frame.view, node.args), frame.allocate(node)) as (a, b, x):
        copy(memory, a.transpose((1, 0)), factors)
        copy(memory, b.transpose((1, 0)), columns)
        size, info = memory.size(n), Slot(code.constant(0, INT32))
        arrays = (
            memory.pointer(factors),
            size,
            memory.pointer(pivots),
            memory.pointer(columns),
            size,
        )
        fortran(code, "lapack", "dgesv", size, memory.size(m), *arrays, info.address)
        copy(memory, columns.transpose((1, 0)), x)
        with code.rarely(info.get().differs(0)):
            copy(memory, code.constant(math.nan), x)
