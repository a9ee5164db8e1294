"""Compile expressions: rewrite, differentiate, rewrite again, schedule, emit and load."""

from collections.abc import Sequence

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes.limits import require_memory
from unibayes_native.compiler import jit
from unibayes_native.compiler.codegen.emit import emit_module
from unibayes_native.compiler.passes.algebra import ALGEBRA
from unibayes_native.compiler.passes.collapse import COLLAPSE
from unibayes_native.compiler.passes.expand import EXPAND
from unibayes_native.compiler.passes.gathers import GATHERS
from unibayes_native.compiler.passes.group_squares import GROUP_SQUARES
from unibayes_native.compiler.passes.lanes import in_lanes
from unibayes_native.compiler.passes.least_squares import LEAST_SQUARES
from unibayes_native.compiler.passes.rewrite import Rules, rewrite
from unibayes_native.compiler.passes.row_blocks import in_row_blocks
from unibayes_native.compiler.passes.scalar_loops import in_scalars
from unibayes_native.compiler.passes.sums import SUMS
from unibayes_native.compiler.passes.unroll import UNROLL
from unibayes_native.compiler.passes.views import VIEWS
from unibayes_native.compiler.work import work

_SIMPLIFY = Rules(VIEWS, ALGEBRA, SUMS)
_SUMMARIZE = Rules(_SIMPLIFY, GATHERS, COLLAPSE, LEAST_SQUARES)
_BEFORE_DERIVATIVES = Rules(_SIMPLIFY, UNROLL)
_SUMMARIZE_GROUPS = Rules(_BEFORE_DERIVATIVES, GROUP_SQUARES)
_BEFORE_EMITTING = Rules(_SIMPLIFY, UNROLL, EXPAND)


def simplify(inputs: Sequence[Expr], outputs: Sequence[Expr]) -> list[Expr]:
    """Cheaper expressions of the same values, which can still be differentiated."""
    return rewrite(outputs, _BEFORE_DERIVATIVES, _finite(inputs))


def summarize(inputs: Sequence[Expr], outputs: Sequence[Expr]) -> list[Expr]:
    """As `simplify`, but also reduces sums over the data, which takes a pass over it."""
    finite = _finite(inputs)
    return rewrite(rewrite(in_scalars(outputs), _SUMMARIZE, finite), _SUMMARIZE_GROUPS, finite)


def _finite(inputs: Sequence[Expr]) -> graph.Ranges:
    return graph.Ranges(dict.fromkeys(inputs, graph.Range()))


class Program:
    """Machine code from one flat vector of finite inputs to one flat vector of outputs."""

    def __init__(self, inputs: Sequence[Expr], outputs: Sequence[Expr]) -> None:
        self.input_size = sum(node.size for node in inputs)
        self.output_size = sum(node.size for node in outputs)
        finite = _finite(inputs)
        outputs = rewrite(outputs, _BEFORE_DERIVATIVES, finite)
        outputs = rewrite(in_scalars(outputs), _BEFORE_EMITTING, finite)
        outputs = in_lanes(outputs)
        module, self._layout = emit_module(inputs, in_row_blocks(outputs))
        require_memory(
            self._layout.scratch_size,
            "the arrays that one evaluation of this model needs",
            "Check for a column that meets a row by accident, or work on a part of the data.",
        )
        self._code = jit.load(module)
        self.work = work(outputs)
        """About how many nanoseconds a call takes, by counting operations."""

    @property
    def address(self) -> int:
        """Of the C function `void run(table, x, out)`. It is valid while this program lives."""
        return self._code.address

    def new_table(self) -> np.ndarray:
        """The first argument of `run`. Each thread needs its own."""
        return self._layout.allocate()

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """The outputs for inputs on a last axis. It releases the GIL."""
        x = np.require(x, float, "C")
        if x.shape[-1:] != (self.input_size,):
            raise ValueError(f"The last axis must have the size {self.input_size}, not {x.shape}.")
        out, table = np.empty((*x.shape[:-1], self.output_size)), self.new_table()
        sizes = int(np.prod(x.shape[:-1])), self.input_size, self.output_size
        self._code.run_many(table.ctypes.data, x.ctypes.data, out.ctypes.data, *sizes)
        return out
