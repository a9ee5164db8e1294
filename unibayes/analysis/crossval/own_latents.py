"""Integrate out the latents that only one unit's rows use (Vehtari and others 2016).

Leaving out such a unit sends its own latents z back to their prior, which no reweighting of the
posterior can follow. The other latents θ hardly move, so the unit's term becomes

    p(y | θ) = ∫ p(y | z, θ) p(z | θ) dz,

at each draw of θ: a sum if z is discrete, and otherwise adaptive Gauss-Hermite quadrature. If z
is one state of a series, the other states are part of θ.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from unibayes import graph
from unibayes.analysis.crossval.quadrature import log_integrals
from unibayes.analysis.crossval.rows import Rows
from unibayes.analysis.crossval.series_conditionals import Conditional, conditional, is_series
from unibayes.analysis.crossval.units import NONE, Units, members_used
from unibayes.density import Settings, or_minus_infinity, term_of
from unibayes.dist.supports import Integers
from unibayes.dist.transforms import Bounded, transform_onto
from unibayes.engine.compiler import native_compiler
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, as_expr, numbers_of
from unibayes.language import Latent
from unibayes.passes.conjugacy.elements import children
from unibayes.passes.hold_out import has_independent_rows

_MOST_DIMENSIONS = 3
_MOST_VALUES = 200


@dataclass(frozen=True, eq=False)
class Own:
    """A latent whose members along an axis belong to units."""

    latent: Latent
    axis: int | None
    """None for a series, each of whose elements is a member."""
    members: np.ndarray
    """The member that only each unit uses, or NONE."""
    given_rest: Conditional | None = None
    """For a series, each member's prior given the others, at some draws."""

    @property
    def width(self) -> int:
        return 1 if self.axis is None else self.latent.value.size // self.latent.shape[self.axis]

    def at(self, settings: Settings) -> "Own | None":
        """Ready to be integrated out at these draws, or None if it cannot be."""
        if self.axis is not None:
            return self
        found = conditional(self.latent, values_of(self.latent), settings)
        return None if found is None else replace(self, given_rest=found)

    def by_member(self, x: Expr, units: np.ndarray) -> Expr:
        """The elements of the units' members, in a row for each unit."""
        x = x.ravel() if self.axis is None else graph.moveaxis(x, self.axis, 0)
        return graph.take(x.reshape(len(x), -1), graph.constant(self.members[units]))

    def elements(self, units: np.ndarray) -> np.ndarray:
        """Where those elements lie in the flattened latent."""
        flat = np.arange(self.latent.value.size).reshape(self.latent.shape)
        return np.moveaxis(flat, self.axis or 0, 0).reshape(-1, self.width)[self.members[units]]


def own_latents(rows: Rows, units: Units) -> list[Own]:
    """The latents to integrate out, each for those units that have room for its dimensions."""
    if any(source.is_joint for source in rows.sources):
        return []
    terms = [source.terms(np.arange(len(source.positions))) for source in rows.sources]
    terms += [term_of(site).pointwise() for site in rows.unscored]
    # Another copy of a row shares its latents, and so does an outcome that stays in.
    users = np.where(units.amounts == rows.copies, units.codes, NONE)
    users = np.pad(users, (0, sum(x.size for x in terms) - len(users)), constant_values=NONE)
    found, room = [], np.full(len(units), _MOST_DIMENSIONS)
    for latent in sorted(_candidates(rows, units), key=lambda latent: not latent.is_discrete):
        for axis in [None] if is_series(latent) else range(len(latent.batch_shape)):
            if (used := members_used(terms, latent, axis)) is None:
                continue
            own = Own(latent, axis, _sole_members(np.concatenate(used), users, len(units)))
            needs = own.width * (_MOST_DIMENSIONS if latent.is_discrete else 1)
            own.members[room < needs] = NONE
            if (own.members != NONE).any():
                room -= needs * (own.members != NONE)
                found.append(own)
                break
    return found


def integrated(
    terms: Expr, owned: Sequence[Own], units: np.ndarray, settings: Settings
) -> np.ndarray:
    """The units' `terms` with these latents integrated out; NaN where the quadrature fails."""
    nodes: dict[Expr, Expr] = {}
    values = {x.value: settings.values[x.name] for x in settings.model.latents}
    for own in owned:
        if own.given_rest:
            prior = own.given_rest.log_density
            values |= own.given_rest.inputs
        else:
            prior = term_of(own.latent, check_support=own.latent.is_discrete).pointwise()
        terms = terms + own.by_member(prior, units).sum(1)
    typical: list[np.ndarray] = []
    for own in owned:
        latent, free = own.latent, graph.variable("free", own.latent.shape)
        if latent.is_discrete:
            values[free], nodes[latent.value] = values[latent.value], free
            continue
        transform = transform_onto(latent.prior.support)
        nodes[latent.value], log_jacobian = transform.constrain(free)
        terms = terms + own.by_member(graph.broadcast(log_jacobian, latent.shape), units).sum(1)
        values[free] = settings.evaluate(transform.unconstrain(latent.value))
        if own.given_rest and (centres := own.given_rest.centre) is not None:
            typical.append(centres.reshape(settings.count, -1)[:, own.elements(units)])
        else:
            centre = transform.unconstrain(graph.broadcast(_typical(latent), latent.shape))
            typical.append(settings.evaluate(own.by_member(centre, units)))
    frees = list(values)[-len(owned) :]
    integrand = _Integrand(graph.substitute([terms], nodes)[0], values, owned, frees, units)
    if not typical:
        sums = [integrand.value(np.array(value)) for value in values_of(owned[0].latent)]
        return special.logsumexp(sums, 0).T
    return log_integrals(integrand, [integrand.drawn, np.concatenate(typical, -1)]).T


class _Integrand:
    """Every unit's log integrand at once, at points with the axes (draw, unit, dimension)."""

    def __init__(
        self,
        terms: Expr,
        values: dict[Expr, np.ndarray],
        owned: Sequence[Own],
        frees: list[Expr],
        units: np.ndarray,
    ) -> None:
        self._inputs = list(dict.fromkeys([*frees, *graph.variables([terms])]))
        self._x = np.hstack(
            [values[x].reshape(len(values[x]), -1) for x in self._inputs], dtype=float
        )
        starts = np.cumsum([0, *(x.size for x in frees)])
        self._columns = np.hstack(
            [start + own.elements(units) for own, start in zip(owned, starts, strict=False)]
        )
        self.drawn = self._x[:, self._columns]
        self._value = native_compiler().program(self._inputs, [or_minus_infinity(terms)])
        if not owned[0].latent.is_discrete:

            def slopes(y: Expr) -> Expr:
                parts = zip(owned, graph.gradient(y, frees), strict=True)
                return graph.concatenate([own.by_member(g, units) for own, g in parts], 1)

            # No term holds two units' latents, so one pass gives a column of every Hessian.
            first = slopes(terms)
            outputs = [first, *(slopes(first[:, j]) for j in range(first.shape[1]))]
            self._derivatives = native_compiler().program(self._inputs, outputs)

    def value(self, z: np.ndarray) -> np.ndarray:
        self._x[:, self._columns] = z
        return np.where(np.isfinite(z).all(-1), self._value(self._x), -np.inf)

    def derivatives(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._x[:, self._columns] = z
        found = self._derivatives(self._x).reshape(len(z), -1, *z.shape[1:])
        return found[:, 0], np.moveaxis(found[:, 1:], 1, -1)


def _candidates(rows: Rows, units: Units) -> Iterator[Latent]:
    """Series, and latents with independent and proper priors, which only the likelihood uses."""
    for latent in rows.model.latents:
        prior, users = latent.prior, children(rows.model, [latent])
        is_plain = prior._is_normalized and has_independent_rows(prior) and not latent.ordered
        # Forecasts multiply the terms of several steps, so none may be given the others' states.
        is_plain |= is_series(latent) and units.noun != "step"
        is_leaf = all(not isinstance(x, Latent) and getattr(x, "likelihood", True) for x in users)
        if is_plain and is_leaf and latent.value.size and _has_coordinates(latent):
            yield latent


def _has_coordinates(latent: Latent) -> bool:
    if latent.is_discrete:
        return len(values_of(latent)) > 0
    try:
        return type(transform_onto(latent.prior.support)) is Bounded
    except UnsupportedError:
        return False


def values_of(latent: Latent) -> np.ndarray:
    """Those of a discrete latent, or none if they are too many."""
    if isinstance(support := latent.prior.support, Integers):
        lower, upper = numbers_of(support.lower), numbers_of(support.upper)
        if lower is not None and upper is not None and upper.max() - lower.min() < _MOST_VALUES:
            return np.arange(lower.min(), upper.max() + 1.0)
    return np.zeros(0)


def _typical(latent: Latent) -> Expr:
    try:
        return as_expr(latent.prior._typical())
    except UnsupportedError:
        return as_expr(math.nan)


def _sole_members(used: np.ndarray, users: np.ndarray, count: int) -> np.ndarray:
    """For each unit, a member that no other uses, from the member and the unit of each term."""
    members, users = used[used != NONE], users[used != NONE]
    size = used.max(initial=NONE) + 1
    first, last = np.full(size, count), np.full(size, NONE)
    np.minimum.at(first, members, users)
    np.maximum.at(last, members, users)
    sole, found = np.flatnonzero((first == last) & (last != NONE)), np.full(count, NONE)
    found[last[sole]] = sole
    return found
