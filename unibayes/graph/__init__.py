"""Expression graphs: nodes, primitives, evaluation and derivatives."""

from unibayes.graph.derivatives import gradient, pullback, sensitivities, zeros_like
from unibayes.graph.elementwise import ELEMENTWISE, LOGICAL, apply, gap, times
from unibayes.graph.evaluate import evaluate, evaluate_many, known_value
from unibayes.graph.expr import (
    Axes,
    Expr,
    Shape,
    Value,
    as_expr,
    as_shape,
    constant,
    is_symbolic,
    variable,
)
from unibayes.graph.indexing import getitem
from unibayes.graph.linalg import cholesky, diagonal, matmul, solve, solve_triangular
from unibayes.graph.loops import Loop, item, scan
from unibayes.graph.nan_guard import Guard
from unibayes.graph.numbers import numbers_of
from unibayes.graph.numpy_calls import numpy_call
from unibayes.graph.ode import Ode, odeint
from unibayes.graph.ranges import Range, Ranges
from unibayes.graph.shapes import (
    as_slice,
    broadcast,
    common_shape,
    concatenate,
    cumsum,
    expand,
    fits,
    moveaxis,
    pad,
    reduce,
    reshape,
    scatter,
    slice_,
    slice_along,
    stack,
    take,
    transpose,
)
from unibayes.graph.show import show
from unibayes.graph.sparse import is_sparse, sparse_product
from unibayes.graph.traverse import (
    depends_on,
    interpret,
    isolated,
    substitute,
    topological,
    variables,
    with_args,
)

__all__ = [
    "ELEMENTWISE",
    "LOGICAL",
    "Axes",
    "Expr",
    "Guard",
    "Loop",
    "Ode",
    "Range",
    "Ranges",
    "Shape",
    "Value",
    "apply",
    "as_expr",
    "as_shape",
    "as_slice",
    "broadcast",
    "cholesky",
    "common_shape",
    "concatenate",
    "constant",
    "cumsum",
    "depends_on",
    "diagonal",
    "evaluate",
    "evaluate_many",
    "expand",
    "fits",
    "gap",
    "getitem",
    "gradient",
    "interpret",
    "is_sparse",
    "is_symbolic",
    "isolated",
    "item",
    "known_value",
    "matmul",
    "moveaxis",
    "numbers_of",
    "numpy_call",
    "odeint",
    "pad",
    "pullback",
    "reduce",
    "reshape",
    "scan",
    "scatter",
    "sensitivities",
    "show",
    "slice_",
    "slice_along",
    "solve",
    "solve_triangular",
    "sparse_product",
    "stack",
    "substitute",
    "take",
    "times",
    "topological",
    "transpose",
    "variable",
    "variables",
    "with_args",
    "zeros_like",
]
