"""Sum over the distinct rows of the data, each with its count.

Buys: a model whose predictors are groups and categories costs as much as its elements, not its
rows. For a sum of squared residuals the outcome need not repeat: only its mean in each element
matters.
"""

import math

import numpy as np

from unibayes import graph
from unibayes.graph import Expr
from unibayes_native.compiler.passes.algebra import is_scalar
from unibayes_native.compiler.passes.rewrite import Rules
from unibayes_native.compiler.passes.rows import at_rows

COLLAPSE = Rules()
FEWEST_ROWS = 64
_LEAST_GAIN = 2.5
_MOST_TERMS = 16
_COSTLY = ("take", "exp", "log", "log1p", "softplus", "power", "lgamma", "log_ndtr")


def is_sum_over_rows(node: Expr) -> bool:
    return node.args[0].ndim == 1 and len(node.args[0]) >= FEWEST_ROWS


def by_row(x: Expr) -> list[Expr]:
    """The elementwise nodes under `x` and their operands, operands first."""
    leaves: set[Expr] = set()
    seen, stack = {x}, [x]
    while stack:
        node = stack.pop()
        if node.op in graph.ELEMENTWISE:
            stack.extend(arg for arg in node.args if arg not in seen)
            seen.update(node.args)
        else:
            leaves.add(node)
    inner = graph.topological([x], stop=leaves)
    operands = [arg for node in inner for arg in node.args if arg in leaves] or [x]
    return [*dict.fromkeys(operands), *inner]


def row_data(leaf: Expr) -> Expr | None:
    """The constant that a leaf varies by, with a row for each of its own: itself, the codes of a
    gather, or the matrix of a product.
    """
    if leaf.op == "take" and leaf.args[1].ndim:
        leaf = leaf.args[1]
    elif leaf.op == "reshape" and leaf.args[0].op == "matmul" and leaf.args[0].shape[1:] == (1,):
        leaf = leaf.args[0].args[0]
    return leaf if leaf.op == "constant" else None


def cells(groups: np.ndarray, *factors: np.ndarray) -> np.ndarray:
    """Groups that are numbered from 0, each split by the values of some more factors."""
    for factor in factors:
        codes = np.unique(factor, return_inverse=True)[1]
        groups = np.unique(groups * len(codes) + codes, return_inverse=True)[1]
    return groups


def _elements(x: Expr) -> np.ndarray | None:
    """For each row a number that it shares with its equals, if there are few enough of those."""
    data = [row_data(y) for y in by_row(x) if y.op not in graph.ELEMENTWISE and not is_scalar(y)]
    tables = [y.detail.array.reshape(len(x), -1) for y in data if y is not None]
    if len(tables) < len(data) or not all(_repeats(table[:, 0]) for table in tables):
        return None
    elements = np.zeros(len(x), dtype=np.int64)
    for column in (column for table in tables for column in table.T):
        levels, codes = np.unique(column, return_inverse=True)
        if _LEAST_GAIN * len(levels) <= len(x):
            levels, elements = np.unique(elements * len(levels) + codes, return_inverse=True)
        if _LEAST_GAIN * len(levels) > len(x):
            return None
    return elements


def _repeats(column: np.ndarray) -> bool:
    """Whether a sample has a tie. One of a column with few enough values would have about fifty."""
    size = min(8 * math.isqrt(len(column)), len(column))
    return len(np.unique(np.random.default_rng(0).choice(column, size, replace=False))) < size


def _once_per_element(x: Expr, elements: np.ndarray) -> Expr:
    return at_rows(x, np.unique(elements, return_index=True)[1])


@COLLAPSE.on("sum")
def squares_by_cell(node: Expr, ranges: graph.Ranges) -> Expr | None:
    """Σ (y - m)² = Σ n (ȳ - m)² + Σ (y - ȳ)², where m is the same throughout an element."""
    (x,) = node.args
    if not is_sum_over_rows(node) or x.op != "square" or x.args[0].op != "subtract":
        return None
    outcome, mean = sorted(x.args[0].args, key=lambda part: part.op != "constant")
    if (
        outcome.op != "constant"
        or not ranges.is_finite(outcome)
        or (elements := _elements(mean)) is None
    ):
        return None
    y, counts = outcome.detail.array.astype(float), np.bincount(elements)
    centres = np.bincount(elements, y) / counts
    between = (_once_per_element(mean, elements) - centres) * np.sqrt(counts)
    return graph.apply("square", between).sum() + np.sum((y - centres[elements]) ** 2)


@COLLAPSE.on("sum")
def terms_by_cell(node: Expr, ranges: graph.Ranges) -> Expr | None:
    (x,) = node.args
    if node.is_known or not is_sum_over_rows(node):
        return None
    if (whole := _weighted(x)) is not None:
        return whole
    # Some terms may repeat where the whole does not, as those of a count and a dispersion do.
    terms = addends(x)
    costly = [t for t in terms if len(terms) > 1 and any(y.op in _COSTLY for y in by_row(t))]
    sums = {term: total for term in costly if (total := _weighted(term)) is not None}
    if not sums:
        return None
    rest = graph.broadcast(graph.as_expr(sum(t for t in terms if t not in sums)), x.shape)
    return sum((sums[term] for term in terms if term in sums), rest.sum())


def _weighted(x: Expr) -> Expr | None:
    if (elements := _elements(x)) is None:
        return None
    return (_once_per_element(x, elements) * np.bincount(elements)).sum()


def addends(x: Expr) -> list[Expr]:
    """A few terms whose sum is `x`."""
    terms, waiting = list[Expr](), [(x, False)]
    while waiting:
        x, is_negated = waiting.pop()
        if x.op in ("add", "subtract") and len(terms) + len(waiting) < _MOST_TERMS:
            waiting += [(x.args[1], is_negated != (x.op == "subtract")), (x.args[0], is_negated)]
        else:
            terms.append(-x if is_negated else x)
    return terms
