"""Optimise from several starting points, and keep the best mode."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes.algorithms.optimize.ascent import Ascent
from unibayes.algorithms.optimize.curvature import NOTICEABLE
from unibayes.algorithms.optimize.degeneracy import Fault, Remedies, examine
from unibayes.algorithms.optimize.starts import starting_points
from unibayes.algorithms.optimize.surface import Surface
from unibayes.density import Unconstrained, unused_name
from unibayes.engine import Context
from unibayes.engine.compiler import LogDensity
from unibayes.errors import UnsupportedError
from unibayes.language import Model
from unibayes.results import Problem

# Optimisations that end this close in log density are taken to have found equally good modes.
_SAME_LOG_DENSITY = 1e-4
# Each Newton step takes the eigenvectors of the Hessian, in cubic time.
_MOST_COORDINATES_WITH_HESSIAN = 3000


@dataclass(frozen=True)
class Search:
    space: Unconstrained
    ascents: list[Ascent]
    best: Ascent
    faults: list[Fault]
    """Those of `best`."""
    passed_over: list[Fault]
    """Where higher ascents rose without limit, as a mixture's can by closing in on one point."""

    @property
    def values(self) -> dict[str, np.ndarray]:
        return self.space.constrain(self.best.x)

    def problems(self, surface: str, remedies: Remedies | None = None) -> list[Problem]:
        skipped = [fault.as_problem(surface, remedies) for fault in self.passed_over]
        return [
            *(fault.as_problem(surface, remedies) for fault in self.faults),
            *(
                x._replace(cause=f"{x.cause}. This is the highest finite mode found")
                for x in skipped
            ),
            *self._lone_mode(surface),
        ]

    @property
    def times_found(self) -> int:
        return sum(
            abs(ascent.log_density - self.best.log_density) < _SAME_LOG_DENSITY
            for ascent in self.ascents
        )

    def _lone_mode(self, surface: str) -> Iterator[Problem]:
        """If just one start led to the best of several modes, a better one is easily missed."""
        floor = self.best.log_density - NOTICEABLE
        lower = [
            ascent for ascent in self.ascents if ascent.is_stationary and ascent.log_density < floor
        ]
        if lower and self.times_found == 1:
            other = max(lower, key=lambda ascent: ascent.log_density)
            yield Problem(
                self.space.labels[np.abs(other.x - self.best.x).argmax()],
                f"the {surface} has several modes, and only one of {len(self.ascents)} "
                "optimisations reached this one, so there may be a higher",
                "Raise `restarts`",
            )

    @property
    def attrs(self) -> dict[str, Any]:
        kinds = [fault.kind for fault in self.faults]
        return {
            "converged": not {"unbounded", "infinite", "corner", "unconverged"} & set(kinds),
            "faults": kinds,
            "objective": self.best.log_density,
            "times_found": self.times_found,
        }

    def trace_group(self, model: Model) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
        log_densities = np.array([ascent.log_density for ascent in self.ascents])
        return {
            "objective": ((unused_name(model, "iteration"),), np.array(self.best.trace)),
            "final_objective": ((unused_name(model, "start"),), log_densities),
        }


def _log_mass(ascent: Ascent) -> float:
    at = ascent.curvature
    return at.log_mass if at and ascent.is_stationary and at.is_firm.all() else -np.inf


def search(
    model: Model,
    objective: LogDensity,
    restarts: int,
    context: Context,
    with_hessian: bool = True,
    *,
    explore: bool = False,
    by_mass: bool = False,
) -> Search:
    """The highest mode, or with `by_mass` the heaviest.

    With `explore`, some restarts come from a search over the whole prior. That takes about a
    thousand gradients, by rows.
    """
    context.require_no_executor("Optimisation")
    space = Unconstrained(model)
    if with_hessian and space.size > _MOST_COORDINATES_WITH_HESSIAN:
        raise UnsupportedError(
            f"{model.name!r} has {space.size:,} unknowns, and the Hessian of MLE, BIC and Laplace "
            f"is limited to {_MOST_COORDINATES_WITH_HESSIAN:,}. Use MAP, ADVI or NUTS."
        )
    surface, ascents = Surface.of(objective, space), list[Ascent]()
    with context.progress.task(f"{model.name}: optimisations", 1 + restarts):
        for start in starting_points(model, space, surface, restarts, context, ascents, explore):
            ascents.append(Ascent(surface, start, with_hessian=with_hessian))
            context.progress.advance(1)
    return best_of(space, ascents, by_mass)


def best_of(space: Unconstrained, ascents: list[Ascent], by_mass: bool = False) -> Search:
    """The highest finite mode that the optimisations reached, or else the heaviest."""
    ranked = sorted(ascents, key=lambda c: -c.log_density - _SAME_LOG_DENSITY * c.is_stationary)
    if by_mass and _log_mass(ranked[0]) > -np.inf:
        heaviest = max(ranked, key=_log_mass)
        if _log_mass(heaviest) > _log_mass(ranked[0]) + NOTICEABLE:
            ranked.insert(0, heaviest)
    unbounded: list[Fault] = []
    for ascent in ranked:
        faults = examine(ascent, space.labels)
        if [fault.kind for fault in faults] == ["unbounded"]:
            unbounded = unbounded or faults
        elif ascent.is_stationary or not unbounded:
            return Search(space, ascents, ascent, faults, unbounded)
    return Search(space, ascents, ranked[0], unbounded, [])
