"""Expectations under a scalar distribution, by a sum or the trapezoid rule, with their errors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Distribution
from unibayes.dist.transforms import Bounded
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, Value, as_expr, numbers_of

Weighted: TypeAlias = Callable[[Expr, Expr], Sequence[Expr]]
_REACH = 40.0
_NODES = (2**10, 2**13, 2**16)
_TOLERANCE = 1e-9
_MOST_TERMS = 10**6
_MOST_ELEMENTS = 2**22


class Integral(NamedTuple):
    value: np.ndarray
    error: np.ndarray


def expectations(p: Distribution, weighted: Weighted) -> list[Integral]:
    """Sum the arrays `weighted(x, weight)` over nodes x, each with the batch shape of `p`.

    The error adds the gap between three interleaved rules, the terms at the two ends, and
    the share of the probability that the nodes missed.
    """
    p._interval("a quadrature rule")
    p._require_independent("integrated over")
    t = graph.variable("t")
    x, weight, grids = _whole_numbers(p, t) if p.support.is_discrete else _real_numbers(p, t)
    weight = m.where(weight < np.inf, weight, 0.0)  # Far out, x rounds onto a bound or overflows.
    outputs = [weight, *weighted(x, weight)]
    atoms = _at_atom(p, weighted) if p._has_atom else [0.0] * len(outputs)
    for grid in grids:
        sums = _add_up(outputs, t, grid, is_exact=p.support.is_discrete)
        sums = [Integral(v + atom, error) for (v, error), atom in zip(sums, atoms, strict=True)]
        missed = np.max(np.abs(sums[0].value - 1))
        with np.errstate(invalid="ignore"):
            found = [Integral(v, error + missed * (1 + np.abs(v))) for v, error in sums[1:]]
        if all(np.max(error) <= _TOLERANCE * (1 + np.max(np.abs(v))) for v, error in found):
            break
    return found


def _at_atom(p: Distribution, weighted: Weighted) -> list[Value]:
    zero = as_expr(np.zeros(p.batch_shape))
    weight = m.exp(p.log_prob(zero))
    return graph.evaluate([weight, *weighted(zero, weight)])


def _add_up(outputs: list[Expr], t: Expr, grid: np.ndarray, is_exact: bool) -> list[Integral]:
    step = 1.0 if is_exact else grid[1] - grid[0]

    def total(nodes: np.ndarray) -> list[Value]:
        parts = 1 + len(nodes) * max(x.size for x in outputs) // _MOST_ELEMENTS
        sums = [
            [x.sum(0) for x in graph.evaluate_many(outputs, {t: some}, len(some))]
            for some in np.array_split(nodes, parts)
        ]
        return [step * sum(column) for column in zip(*sums, strict=True)]

    with np.errstate(invalid="ignore"):
        ends = graph.evaluate_many(outputs, {t: grid[[0, -1]]}, 2)
        # Thirds, since the two halves of a symmetric integrand would agree however coarse.
        thirds = zip(*(total(grid[start::3]) for start in range(3)), strict=True)
        return [
            Integral(
                np.sum(parts, 0), np.abs(end).sum(0) + (0 if is_exact else np.ptp(parts, axis=0))
            )
            for parts, end in zip(thirds, ends, strict=True)
        ]


def _whole_numbers(p: Distribution, t: Expr) -> tuple[Expr, Expr, list[np.ndarray]]:
    support, numeric = p._interval("a sum"), p._map(p._numbers)
    first, last = (np.asarray(numbers_of(b), dtype=float) for b in (support.lower, support.upper))
    if np.max(last - first) > _MOST_TERMS / 100:
        first, last = numeric.quantile(1e-15), numeric.quantile(1 - 1e-15)
    count = np.max(last - first)
    if not count < _MOST_TERMS:
        raise UnsupportedError(f"{p!r} takes too many values to sum over.")
    x = graph.broadcast(first + t, p.batch_shape)
    return x, m.exp(p.log_prob(x)), [np.arange(-1, count + 2)]


def _real_numbers(p: Distribution, t: Expr) -> tuple[Expr, Expr, list[np.ndarray]]:
    """Unconstrained coordinates stretched by sinh, so that even a power tail falls fast in t."""
    support = p._interval("an integral")
    onto = Bounded(numbers_of(support.lower), numbers_of(support.upper))
    try:
        quartiles = [p._map(p._numbers).quantile(q) for q in (0.25, 0.75)]
        low, high = graph.evaluate([onto.unconstrain(as_expr(x)) for x in quartiles])
    except UnsupportedError:  # It has no CDF.
        low = high = np.zeros(())
    is_apart = np.isfinite(low) & np.isfinite(high) & (low < high)
    low, high = np.where(is_apart, low, -1), np.where(is_apart, high, 1)
    centre, width = (low + high) / 2, (high - low) / 2
    x, log_jacobian = onto.constrain(centre + width * (m.exp(t) - m.exp(-t)) / 2)
    x = graph.broadcast(x, p.batch_shape)
    weight = m.exp(p.log_prob(x) + log_jacobian) * width * (m.exp(t) + m.exp(-t)) / 2
    is_inside = (support.lower < x) & (x < support.upper)
    return x, m.where(is_inside, weight, 0.0), [np.linspace(-_REACH, _REACH, n) for n in _NODES]
