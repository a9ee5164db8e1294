"""Fisher information, I(θ) = E[∇log p(x | θ) ∇log p(x | θ)ᵀ], in any parameterisation."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Distribution
from unibayes.dist.custom import Argument
from unibayes.dist.expectation import expectations
from unibayes.dist.fisher_metrics import NoClosedForm, Terms, line_element
from unibayes.dist.special import times
from unibayes.dist.supports import Support
from unibayes.errors import ModelError, UnsupportedError
from unibayes.graph import Expr, Value, as_expr
from unibayes.graph.arrays import require_finite
from unibayes.graph.numbers import as_value, spread

Family: TypeAlias = Callable[[Any], Distribution]
_MOST_ERROR = 1e-6


def fisher_information(family: Family, at: Value) -> Value:
    """The information about θ in one draw from `family(θ)`, of shape `at.shape + at.shape`.

    The members of a batch are independent, so their information adds. A family with no closed
    form is integrated numerically, which needs numbers throughout.

    >>> from unibayes import dist
    >>> float(fisher_information(lambda p: dist.Binomial(10, p), 0.5))
    40.0
    """
    at = as_value(at)
    theta = graph.variable(Argument("θ"), at.shape)
    p = trace(family, theta)
    if isinstance(at, np.ndarray):
        require_finite(at, "The parameter")
        _at(p, theta, at)._check()
    try:
        (matrix,) = graph.substitute([information_matrix(p, theta)], {theta: as_expr(at)})
    except NoClosedForm as error:
        unknowns = graph.variables([as_expr(at), *p._expressions()])
        if p.event_shape or not all(isinstance(x.detail, Argument) for x in unknowns):
            raise UnsupportedError(
                f"{error} Only scalars with known parameters can be integrated."
            ) from None
        matrix = as_expr(_integrated(p, theta, np.asarray(at)))
    matrix = matrix.reshape(at.shape + at.shape)
    if isinstance(at, Expr) or not matrix.is_known:
        return matrix
    return np.array(graph.evaluate([matrix])[0])[()]


def trace(family: Family, theta: Expr) -> Distribution:
    """`family(theta)`, once it is seen to be a regular family."""
    p = family(theta) if callable(family) else family
    if not callable(family) or not isinstance(p, Distribution):
        raise ModelError(
            "A family is a function from a parameter to a distribution, such as "
            f"`lambda p: dist.Binomial(10, p)`; this one gives {p!r}."
        )
    p, d = p._bind(None), _Differential(theta)
    if not p._is_normalized:
        raise ModelError(f"{p!r} is not normalised, so it has no Fisher information.")
    if any(d.moves(bound) for part in _parts(p) for bound in _bounds(part.support)):
        raise ModelError(
            f"The parameter moves the support of {p!r}, so the family is not regular and has no "
            "Fisher information."
        )
    return p


def information_matrix(p: Distribution, theta: Expr, basis: np.ndarray | None = None) -> Expr:
    """The information in `p` about the flattened `theta`, or along the rows of `basis`."""
    total = as_expr(np.zeros((theta.size, theta.size)))
    for weight, direction in _terms(p, _Differential(theta, basis)):
        total = total + _outer(weight, direction)
    return total


def information_root(p: Distribution, theta: Expr) -> Expr:
    """A tall B of the information's rank and scales, with half its range of exponents.

    Unless a weight is negative, as one of the Dirichlet's is, the information is BᵀB.
    """
    blocks = [as_expr(np.zeros((theta.size, theta.size)))] + [
        times(m.sqrt(abs(weight)), direction).reshape(theta.size, -1)
        for weight, direction in _terms(p, _Differential(theta))
        if isinstance(direction, Expr)
    ]
    return graph.concatenate(blocks, 1).T


def _terms(p: Distribution, d: "_Differential") -> Terms:
    whole = {
        key: spread(x := getattr(p, key), p.batch_shape + x.shape[x.ndim - within.event_rank :])
        for key, within in p._constraints().items()
    }
    if d.moves(*p._expressions()):
        yield from line_element(p._with(whole), d)


@dataclass(frozen=True, eq=False)
class _Differential:
    theta: Expr
    basis: np.ndarray | None = None

    def moves(self, *values: Value) -> bool:
        found = graph.variables(x for x in values if isinstance(x, Expr))
        return any(node is self.theta for node in found)

    def __call__(self, x: Value) -> Value:
        if not self.moves(x):
            return np.zeros((self.theta.size, *np.shape(x)))
        # The reverse pass is linear in its seed, so its own reverse pass is the forward one.
        seed = graph.variable(Argument("seed"), x.shape)
        (back,) = graph.pullback([(x, seed)], [self.theta])
        basis = np.eye(self.theta.size) if self.basis is None else self.basis
        units = basis.reshape(self.theta.size, *self.theta.shape)
        rows = [graph.pullback([(back, as_expr(unit))], [seed])[0] for unit in units]
        return graph.substitute([graph.stack(rows, 0)], {seed: graph.zeros_like(seed)})[0]


def _outer(weight: Value, direction: Value) -> Value:
    """Σ weight * direction[i] * direction[j], over all axes but the first."""
    if not isinstance(direction, Expr):
        return 0.0  # The parameter does not move this way.
    count = len(direction)
    return times(weight, direction).reshape(count, -1) @ direction.reshape(count, -1).T


def _integrated(p: Distribution, theta: Expr, at: np.ndarray) -> np.ndarray:
    def weighted(x: Expr, weight: Expr) -> list[Expr]:
        score = _Differential(theta)(graph.broadcast(as_expr(p._log_density(x)), x.shape))
        (score,) = graph.substitute([m.where(weight > 0, score, 0.0)], {theta: as_expr(at)})
        return [_outer(weight, score), weight * score]

    (matrix, error), (mean_score, _) = expectations(_at(p, theta, at), weighted)
    scale = np.sqrt(np.diag(matrix))
    if not np.all(error <= _MOST_ERROR * (np.outer(scale, scale) + _MOST_ERROR)):
        raise UnsupportedError(
            f"The Fisher information of {p!r} did not converge: it may be infinite, or the density "
            "may not integrate to 1."
        )
    if np.any(np.abs(mean_score).reshape(theta.size, -1).max(1) > 100 * _MOST_ERROR * scale):
        raise ModelError(
            f"The score of {p!r} does not average 0, so the family is not regular: the parameter "
            "moves a jump in the density, or its normalising constant."
        )
    return matrix


def _at(p: Distribution, theta: Expr, value: Value) -> Distribution:
    return p._map(lambda x: graph.substitute([x], {theta: as_expr(value)})[0])


def _parts(p: Distribution) -> Iterator[Distribution]:
    """`p`, and the distributions that it is built from."""
    yield p
    for value in p.parameters.values():
        for inner in value if isinstance(value, tuple) else (value,):
            if isinstance(inner, Distribution):
                yield from _parts(inner)


def _bounds(support: Support) -> Iterator[Value]:
    for value in vars(support).values():
        yield from _bounds(value) if isinstance(value, Support) else (value,)
