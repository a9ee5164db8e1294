"""Coefficients, under default priors that do not depend on the predictors' origins or units.

A prior on the coefficient of z beside x:z is about z's slope where x = 0, which may be the year 0.
So each numeric product v is first replaced by v' = v - Σ a[k] v[k], what is left of it after a
regression on its margins: the simpler products of the same columns that the model holds. For x the
margin is 1; for I(x^2), 1 and x; for x:z, 1, x and z. That leaves the model as it is, and

    θ v' = θ v - Σ θ a[k] v[k]

gives the user's coefficients: each margin's is its own θ, less the a[k] θ of the terms above it.
The default prior is θ ~ Normal(0, 2.5 s / rms(v')), for an outcome of spread s on the link's scale.
A margin's θ is the latent `<name>_centred`. If the user gives `<name>` a prior, that is the latent.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.blocks.declaring import (
    as_auxiliary,
    declare,
    fitted,
    named,
    object_to_fitting,
    regression,
    size_of,
    without_rounding,
)
from unibayes.blocks.formula.aliasing import aliasing
from unibayes.blocks.formula.design import LEVEL, Coded, Piece
from unibayes.blocks.formula.scope import Numeric, Scope
from unibayes.dist import Distribution, Normal
from unibayes.graph import Expr, Value
from unibayes.language import deterministic
from unibayes.language.dimensions import is_predicting
from unibayes.limits import require_memory

WIDTH = 2.5


class Units(NamedTuple):
    """Where a parameter is thought to lie on its link's scale, before any predictor is seen."""

    centre: float = 0.0
    spread: float = 1.0
    span: float = 0.0
    """The outcome's range, which a rare level may cover though it adds little to the spread."""


@dataclass(frozen=True)
class _Centred:
    """A term's numeric product less its margins."""

    numbers: np.ndarray
    values: Value
    size: np.ndarray
    loadings: dict[frozenset[Numeric], np.ndarray]


def fixed_effects(
    terms: list[Coded], scope: Scope, prefix: str, units: Units, *, hides_intercept: bool = False
) -> tuple[Value, Value]:
    """The sum of the terms in each row, and what centring has added to the intercept.

    With `hides_intercept` the intercept is not declared, since cutpoints stand in for it.
    """
    owners = {piece: term for term in reversed(terms) for piece in term.pieces()}
    centred = {term: _centred(term, terms, owners, scope, prefix) for term in terms}
    numbers = [x.numbers for x in centred.values()]
    if not is_predicting() and (reason := aliasing(terms, numbers, scope.weights)):
        object_to_fitting(reason)
    if LEVEL not in owners:  # The slopes must then reach the outcome's level from 0.
        units = units._replace(spread=math.hypot(units.centre, units.spread))
    margins = {
        owners[factors, numerics]
        for term in terms
        for numerics in centred[term].loadings
        for factors, _ in term.pieces()
    }

    latents: dict[Coded, tuple[str, str, Expr]] = {}
    for term in terms[hides_intercept:]:
        name = own = scope.free(prefix + term.name)
        scope.reserved.add(name)
        if term in margins and name not in scope.priors:
            own = scope.free(f"{name}_centred")
        default = _default_prior(term, centred[term], units, owners.get(LEVEL) is term)
        latents[term] = name, own, _coefficients(own, term, default)

    thetas: dict[Coded, Expr] = {}
    shifts: dict[Coded, Value] = {}
    for term in sorted(latents, key=lambda x: _rank(x, terms), reverse=True):
        name, own, theta = latents[term]
        if term in shifts:
            shift = graph.broadcast(shifts[term], (*term.cells, term.width)).reshape(theta.shape)
            if own == name:
                theta = theta + shift
            else:
                deterministic(name, theta - shift, dims=term.dims() or None)
                as_auxiliary(own)
        thetas[term] = theta
        for numerics, loadings in centred[term].loadings.items():
            for factors, piece in term.split(_through(term, theta, loadings)).items():
                margin = owners[factors, numerics]
                part = margin.joined(factors, piece, term.factors) if piece.ndim else piece
                shifts[margin] = shifts[margin] + part if margin in shifts else part
    parts = [_rows(term, thetas[term], centred[term]) for term in latents]
    level = shifts.get(terms[0], 0.0) if hides_intercept else 0.0
    return (sum(parts[1:], parts[0]) if parts else 0.0), level


def _rank(term: Coded, terms: list[Coded]) -> tuple[int, int, int]:
    """Orders numeric products so that a margin comes before what it is a margin of."""
    first = next(i for i, x in enumerate(terms) if set(x.numerics) == set(term.numerics))
    return len(term.numerics), len(term.sources), first


def _centred(
    term: Coded, terms: list[Coded], owners: Mapping[Piece, Coded], scope: Scope, prefix: str
) -> _Centred:
    if not term.numerics:
        return _Centred(term.numbers, term.numbers, np.ones(1), {})
    margins = {
        numerics: other
        for other in terms
        if other.sources <= term.sources and _rank(other, terms) < _rank(term, terms)
        for numerics in [frozenset(other.numerics)]
        if all((factors, numerics) in owners for factors, _ in term.pieces())
    }
    below = np.hstack([term.numbers[:, :0], *(x.numbers for x in margins.values())])
    loadings = regression(below, term.numbers, scope.weights)
    left = without_rounding(term.numbers - below @ loadings, term.numbers)
    statistics = np.vstack([loadings, size_of(left, scope.weights)])
    *_, size = statistics = fitted(scope.free(f"{prefix}{term.name}_centring"), statistics)
    values, ends = term.values, np.cumsum([0] + [x.width for x in margins.values()])
    by_margin = {key: statistics[a:b] for key, a, b in zip(margins, ends, ends[1:], strict=False)}
    for key, margin in margins.items():
        values = values - margin.values @ by_margin[key]
    return _Centred(left, values, size, by_margin)


def _default_prior(term: Coded, centred: _Centred, units: Units, is_level: bool) -> Distribution:
    if not term.numerics:
        width = max(WIDTH * units.spread, units.span if term.factors else 0)
        return Normal(units.centre if is_level else 0, width)
    return Normal(0, WIDTH * units.spread / (centred.size if term.width > 1 else centred.size[0]))


def _coefficients(name: str, term: Coded, default: Distribution) -> Expr:
    count = math.prod(term.cells) * term.width
    require_memory(1000 * count, f"draws of {name!r}", "Write (1 | a:b) for its cells.")
    return declare(name, None, default, dims=term.dims() or None)


def _through(term: Coded, theta: Expr, loadings: np.ndarray) -> Expr:
    """Σ a θ: what the term's coefficients take from those of one margin, in each of its cells."""
    if not theta.ndim and loadings.size == 1:
        return theta * loadings.item()
    return (theta.reshape(-1, term.width) @ loadings.T).reshape(*term.cells, len(loadings))


def _rows(term: Coded, theta: Expr, centred: _Centred) -> Value:
    """The term's part of each row's sum."""
    if not theta.size:
        return m.sum(theta)
    if term.factors:
        place, has_cell = term.places()
        theta = theta.reshape(-1, *[term.width] * (term.width > 1))
        if not has_cell.all():
            theta = m.concatenate([np.zeros((1, *theta.shape[1:])), theta])
            place = place + has_cell
        theta = theta[named(place, f"{term.name}_cell")]
    if not term.numerics:
        return theta
    values = centred.values if term.width > 1 else centred.values[:, 0]
    if isinstance(values, np.ndarray):
        named(values, f"centred({term.name})" if centred.loadings else f"column({term.name})")
    return theta * values if term.width == 1 else m.sum(theta * values, -1)
