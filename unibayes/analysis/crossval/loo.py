"""Leave-one-out cross-validation by Pareto-smoothed importance sampling.

With p_is the likelihood of term i at draw s, and w_is its smoothed reciprocal,

    elpd = Σ_i log(Σ_s w_is p_is / Σ_s w_is)

(Vehtari, Gelman and Gabry 2017). The terms are taken in blocks, so the whole matrix is never held.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from unibayes import graph, results
from unibayes.graph import Expr
from unibayes.graph.axes import row_operands
from unibayes.language import Model
from unibayes.numerics.psis import smooth_rows

_ELEMENTS_PER_BLOCK = 2**22


class Loo(NamedTuple):
    pointwise: np.ndarray
    pareto_k: np.ndarray

    @property
    def elpd(self) -> float:
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        with np.errstate(invalid="ignore"):
            return math.sqrt(len(self.pointwise) * self.pointwise.var(ddof=1))


def loo(model: Model, draws: Mapping[str, np.ndarray]) -> Loo:
    """Over the terms of all the outcomes and likelihood factors, joined."""
    blocks = [_of_block(block) for block in _blocks(model, draws)]
    return Loo(*map(np.concatenate, zip(*blocks, strict=True)))


def _of_block(log_likelihood: np.ndarray) -> Loo:
    if log_likelihood.shape[1] == 1:  # No unknowns, so leaving a term out changes nothing.
        return Loo(log_likelihood[:, 0], np.full(len(log_likelihood), -np.inf))
    log_weights, k = smooth_rows(-log_likelihood)
    with np.errstate(invalid="ignore"):
        weighted = special.logsumexp(log_weights + log_likelihood, 1)
        return Loo(weighted - special.logsumexp(log_weights, 1), k)


def _blocks(model: Model, draws: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
    """Matrices of log likelihoods, with a row for each term and a column for each draw."""
    settings, _ = results.as_settings(model, draws)
    for term in results.likelihood_terms(model):
        whole = term.pointwise() if term.formula.ndim else term.pointwise().ravel()
        if whole.size:
            step = max(1, _ELEMENTS_PER_BLOCK * len(whole) // (whole.size * settings.count))
            for start in range(0, len(whole), step):
                part = _rows_of(whole, range(len(whole))[start : start + step])
                yield np.ascontiguousarray(settings.evaluate(part).reshape(settings.count, -1).T)


def _separable(node: Expr) -> list[int]:
    """The operands to take rows of instead. A slice or a padding holds its own count of rows."""
    return [] if node.op in ("slice", "pad") else row_operands(node)


def _rows_of(x: Expr, rows: range) -> Expr:
    """x[rows], with the slice pushed towards the data, so that other rows are not computed."""
    order, wanted, cut = graph.topological([x]), {x}, dict[Expr, Expr]()
    for node in reversed(order):
        if node in wanted:
            wanted.update(node.args[i] for i in _separable(node))
    for node in filter(wanted.__contains__, order):
        if positions := _separable(node):
            args = tuple(cut[arg] if i in positions else arg for i, arg in enumerate(node.args))
            cut[node] = Expr(node.op, args, (len(rows), *node.shape[1:]), node.detail)
        else:
            cut[node] = graph.slice_along(node, 0, rows)
    return cut[x]
