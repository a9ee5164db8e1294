"""The Kullback-Leibler divergence between two distributions, with its error."""

from dataclasses import dataclass

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist import Distribution
from unibayes.dist.base import Seed
from unibayes.dist.expectation import expectations
from unibayes.dist.kl_formulas import closed_form
from unibayes.dist.supports import Interval
from unibayes.engine import as_count
from unibayes.errors import ModelError, UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.graph.numbers import spread
from unibayes.results import Verdict

_MOST_QUADRATURE_ERROR = 1e-4
_MOST_TAIL_INDEX = 0.5


@dataclass(frozen=True, repr=False, eq=False)
class Divergence(Verdict):
    """KL(p ‖ q) in nats, for each member of the batch."""

    value: Value
    se: Value
    """0 for a closed form, an error estimate for quadrature, a standard error for Monte Carlo."""
    method: str
    """One of exact, quadrature and monte_carlo."""
    reliable: bool = True

    def __float__(self) -> float:
        return float(np.asarray(self.value))

    def __str__(self) -> str:
        error = "" if self.method == "exact" else f" ± {np.max(self.se):.2g}"
        warning = "" if self.reliable else "; not reliable: it did not settle, and may be infinite"
        return f"KL divergence {graph.show(as_expr(self.value))}{error} ({self.method}{warning})"


def kl_divergence(
    p: Distribution, q: Distribution, *, draws: int = 100_000, seed: Seed = None
) -> Divergence:
    """KL(p ‖ q) = E_p[log p(x) - log q(x)].

    It is a closed form where one is known, which may hold a model's expressions. Otherwise scalars
    are summed or integrated, and vectors and matrices are estimated from `draws` draws of `p`.

    >>> float(ub.kl_divergence(dist.Normal(0, 1), dist.Normal(1, 1)).value)
    0.5
    """
    batch = _common_batch(p, q)
    draws = as_count("draws", draws, 100)
    if (value := closed_form(p, q)) is not None:
        value = value if isinstance(value, Expr) else np.maximum(value, 0)
        return Divergence(spread(value, batch), spread(0.0, batch), "exact")
    if not all(x.is_known for x in (*p._expressions(), *q._expressions())):
        raise UnsupportedError(
            f"The divergence of {p!r} from {q!r} has no closed form, and an estimate needs numbers."
        )
    p, q = p._map(p._numbers), q._map(q._numbers)
    if p.event_shape:
        return _by_sampling(p, q, batch, draws, seed)
    return _by_quadrature(p, q, batch)


def _common_batch(p: Distribution, q: Distribution) -> Shape:
    for x in (p, q):
        if not isinstance(x, Distribution) or not x._is_normalized:
            raise ModelError(f"A divergence is between normalised distributions, unlike {x!r}.")
        x._require_independent("part of a divergence")
    if len({(x.event_shape, x.support.is_discrete, x._has_atom) for x in (p, q)}) > 1:
        raise ModelError(
            f"{p!r} and {q!r} must have values of one shape and one kind: discrete, continuous, "
            "or continuous with a point mass at zero."
        )
    # A simplex and a plain vector, for instance, have densities in different measures.
    if p.event_shape and type(p.support) is not type(q.support):
        raise ModelError(f"{p!r} is on {p.support}, but {q!r} is on {q.support}.")
    return graph.common_shape(p.batch_shape, q.batch_shape)


def _by_quadrature(p: Distribution, q: Distribution, batch: Shape) -> Divergence:
    def weighted(x: Expr, weight: Expr) -> list[Expr]:
        return [m.where(weight > 0, weight * (p.log_prob(x) - q.log_prob(x)), 0.0), weight]

    (value, error), (mass, _) = expectations(p, weighted)
    error = error + _cost_of_missing(p, q, np.abs(1 - mass))
    is_infinite = _overhangs(p._interval("bounds"), q._interval("bounds")) | np.isposinf(value)
    value, error = np.where(is_infinite, np.inf, value), np.where(is_infinite, 0, error)
    reliable = bool(np.all(error <= _MOST_QUADRATURE_ERROR * (1 + value)))
    return Divergence(
        spread(np.maximum(value, 0), batch), spread(error, batch), "quadrature", reliable
    )


def _cost_of_missing(p: Distribution, q: Distribution, missed: np.ndarray) -> Value:
    """What mass that the nodes missed would add if it lay far out, as a small distant mode does."""
    try:
        ends = p.quantile(missed / 2), p.quantile(1 - missed / 2)
    except UnsupportedError:  # It has no CDF.
        return 0.0
    with np.errstate(invalid="ignore"):
        ratios = np.nan_to_num([p.log_prob(x) - q.log_prob(x) for x in ends], posinf=0, neginf=0)
    return missed * np.abs(ratios).max(0)


def _overhangs(p: Interval, q: Interval) -> np.ndarray:
    """Whether p has an infinite tail where q has none, however little mass lies in it."""
    return np.isinf(p.lower) & np.isfinite(q.lower) | np.isinf(p.upper) & np.isfinite(q.upper)


def _by_sampling(
    p: Distribution, q: Distribution, batch: Shape, draws: int, seed: Seed
) -> Divergence:
    x = p.sample((draws, *[1] * (len(batch) - len(p.batch_shape))), seed=seed)
    with np.errstate(all="ignore"):
        ratios = p.log_prob(x) - q.log_prob(x)
        value = ratios.mean(0)
        se = np.where(np.isinf(value), 0, ratios.std(0, ddof=1) / np.sqrt(draws))
        # Hill's estimate of the tail index. From 1/2 on, there is no variance, and so no error.
        top = np.sort(np.abs(ratios - np.median(ratios, 0)), 0)[-int(np.sqrt(draws)) :]
        is_heavy = np.log(top / top[0]).mean(0) > _MOST_TAIL_INDEX
    reliable = bool(np.all(np.isposinf(value) | (np.isfinite(value) & ~is_heavy)))
    return Divergence(value[()], se[()], "monte_carlo", reliable)
