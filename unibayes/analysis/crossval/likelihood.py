"""The log likelihood of each unit at each draw, a block of units at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.analysis.crossval.joint import conditional_terms, sequential_terms
from unibayes.analysis.crossval.own_latents import integrated, own_latents
from unibayes.analysis.crossval.rows import Rows
from unibayes.analysis.crossval.units import NONE, Units
from unibayes.density import Settings, or_minus_infinity
from unibayes.density.terms import add_up
from unibayes.dist.missing import patterns
from unibayes.engine.compiler import native_compiler
from unibayes.graph import Expr
from unibayes.language import Latent

_ELEMENTS_PER_BLOCK = 2**21


class Block(NamedTuple):
    units: np.ndarray
    log_likelihood: np.ndarray
    """With the axes (unit, draw)."""
    is_integrated: np.ndarray
    """Whether each unit's own latents were integrated out."""
    has_own: bool


class UnitLikelihood:
    def __init__(self, rows: Rows, units: Units) -> None:
        self.rows, self.units = rows, units
        self._owned = own_latents(rows, units)

    def shared_elements(self, latent: Latent) -> np.ndarray:
        """Where the elements that no one unit owns lie in the flattened latent."""
        owned = [
            own.elements(np.flatnonzero(own.members != NONE)).ravel()
            for own in self._owned
            if own.latent is latent
        ]
        return np.setdiff1d(np.arange(latent.value.size), owned)

    def blocks(
        self,
        settings: Settings,
        chosen: np.ndarray,
        absent: np.ndarray | None = None,
        floor: float | None = None,
    ) -> Iterator[Block]:
        """The terms of the `chosen` units, so that the whole matrix is never held.

        A joint outcome is conditioned on the rows that are not `absent`, by default on all but the
        unit's own; or, if the units are steps, on the earlier ones. No other row's term is below
        the `floor`.
        """
        ready = [own.at(settings) for own in self._owned if (own.members[chosen] != NONE).any()]
        usable = list(filter(None, ready))
        owns = [own.members[chosen] != NONE for own in usable]
        size = max(1, _ELEMENTS_PER_BLOCK // settings.count)
        for pattern, alike in patterns(np.column_stack([*owns, np.ones(len(chosen), bool)])):
            owned = [own for own, has in zip(usable, pattern, strict=False) if has]
            for units in np.array_split(chosen[alike], -(-len(alike) // size)):
                places = np.full(len(self.units), NONE)
                places[units] = np.arange(len(units))
                codes = places[self.units.codes]
                terms = self._terms(codes, len(units), floor)
                values = _evaluate(terms, settings) + self._joint(settings, codes, units, absent)
                is_integrated = np.zeros(len(units), dtype=bool)
                if owned:
                    marginal = integrated(terms, owned, units, settings)
                    is_integrated = ~np.isnan(marginal).any(1)
                    values[is_integrated] = marginal[is_integrated]
                yield Block(units, values, is_integrated, bool(owned))

    def _terms(self, codes: np.ndarray, count: int, floor: float | None) -> Expr:
        """The sum over each unit's rows, but for those of joint outcomes."""
        parts = [graph.constant(np.zeros(count))]
        shares = zip(self.rows.split(codes), self.rows.split(self.units.amounts), strict=True)
        for (source, own), (_, amounts) in shares:
            if not source.is_joint and len(chosen := np.flatnonzero(own != NONE)):
                terms = floored(source.terms(chosen), floor) * amounts[chosen]
                is_in_order = np.array_equal(own[chosen], np.arange(count))
                index = graph.constant(own[chosen])
                parts.append(terms if is_in_order else graph.scatter(terms, index, count))
        return add_up(parts)

    def _joint(
        self, settings: Settings, codes: np.ndarray, units: np.ndarray, absent: np.ndarray | None
    ) -> np.ndarray:
        total = np.zeros(1)
        for source, at in self.rows.split(np.arange(len(codes))):
            if source.is_joint and self.units.noun == "step":
                total = total + sequential_terms(source, settings, self.units.codes[at], units)
            elif source.is_joint and (codes[at] != NONE).any():
                gone = None if absent is None else absent[at]
                total = total + conditional_terms(source, settings, codes[at], len(units), gone)
        return total


def floored(terms: Expr, floor: float | None) -> Expr:
    return terms if floor is None else graph.apply("where", terms > floor, terms, floor)


def _evaluate(terms: Expr, settings: Settings) -> np.ndarray:
    used = set(graph.variables([terms]))
    if not (latents := [x for x in settings.model.latents if x.value in used and x.value.size]):
        return settings.evaluate(or_minus_infinity(terms)).T
    program = native_compiler().program([x.value for x in latents], [or_minus_infinity(terms)])
    inputs = [settings.values[x.name].reshape(settings.count, -1) for x in latents]
    return np.ascontiguousarray(program(np.hstack(inputs, dtype=float)).T)
