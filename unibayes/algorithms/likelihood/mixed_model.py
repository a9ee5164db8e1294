"""The maximum of a likelihood whose random effects are integrated out numerically."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from unibayes.algorithms.likelihood.grid import GridMarginal
from unibayes.algorithms.likelihood.joint import Joint
from unibayes.algorithms.likelihood.laplace import LaplaceMarginal, Mode
from unibayes.algorithms.likelihood.other_modes import other_modes
from unibayes.algorithms.likelihood.quadrature import MOST_WIDTH, Groups, Rule, reach_of
from unibayes.algorithms.optimize.ascent import Ascent
from unibayes.algorithms.optimize.multistart import Search, best_of
from unibayes.algorithms.optimize.surface import Split, Surface
from unibayes.density import Starts, Unconstrained
from unibayes.engine import ONE_BLAS_THREAD, Context
from unibayes.engine.requests.optimization import RESTARTS
from unibayes.errors import InferenceError, UnsupportedError
from unibayes.language import Model
from unibayes.language.verbs import as_init
from unibayes.limits import require_memory
from unibayes.results import Problem

# The nodes along each axis that are tried in turn, by the width of a group. The first serve the
# search from many starts, so they are few.
_NODES = {
    1: (9, 15, 25, 41, 65, 101, 161),
    2: (1, 5, 9, 15, 25, 41, 65, 101),
    3: (1, 5, 7, 11, 15, 21),
    4: (1, 3, 5, 7, 9),
}
_GRID_NODES = (256, 512, 1024, 2048, 4096, 8192)
_ERROR_SOUGHT, _ERROR_ALLOWED = 2e-3, 0.01  # In the log likelihood.
_MISSED_BY_LAPLACE = 0.1  # Its error at one mode is often as large.
# A start costs a factorisation at each step, so fewer are made above so many effects.
_FEWER_RESTARTS = {2000: 0, 200: 2}
_SAME_LOG_DENSITY = 1e-4


@dataclass(frozen=True)
class Maximum:
    search: Search
    objective: LaplaceMarginal | GridMarginal
    integration: str
    """Which of "exact", "quadrature" and "laplace" it was."""
    error: float
    """If the finest rule of quadrature was needed, how far others move the log likelihood."""
    missed: float = 0.0
    """What other modes of the effects would add to the log likelihood, if that matters."""

    @property
    def problems(self) -> list[Problem]:
        if self.missed:
            cause = (
                "the effects have another mode, which an expansion around the first leaves out, so "
                f"the log likelihood is short by about {self.missed:.2g} or more"
            )
        elif not self.error < _ERROR_ALLOWED:
            cause = (
                f"quadrature has not converged: rules of about {self.objective.nodes} nodes differ "
                f"by {self.error:.2g} in log likelihood, as when a group's outcomes are all alike"
            )
        else:
            return []
        remedy = "Use NUTS on the whole model, or set `nodes=1` to accept Laplace's approximation"
        return [Problem(self.objective.joint.names[0], cause, remedy)]

    def require_accurate(self) -> None:
        for name, cause, remedy, _ in self.problems:
            raise InferenceError(f"{name!r} cannot be integrated out: {cause}. {remedy}.")

    @property
    def values(self) -> dict[str, np.ndarray]:
        """The parameters, and the effects at their conditional modes."""
        with np.errstate(all="ignore"):
            return self.objective.joint.values(self.objective.point(self.search.best.x))

    @property
    def attrs(self) -> dict[str, Any]:
        attrs = {"nodes": self.objective.nodes, "quadrature_error": self.error}
        return attrs | ({"rule": "grid"} if isinstance(self.objective, GridMarginal) else {})


class MixedModel:
    """The density of a model's other latents, with `effects` integrated out."""

    def __init__(self, model: Model, effects: Sequence[str]) -> None:
        self.joint = Joint(model, effects)
        self.space = Unconstrained(self.joint.parameters)

    def objective(self, nodes: int, near: Mode | None = None) -> LaplaceMarginal:
        """By quadrature with so many nodes along each axis of a group. One is Laplace's method."""
        if nodes == 1 or self.joint.is_quadratic:
            return LaplaceMarginal(self.joint, None, near)
        if (groups := self._groups) is None:
            raise UnsupportedError(
                f"Quadrature needs effects that fall into independent groups of at most "
                f"{MOST_WIDTH}, and {self.joint.names} do not. Leave `nodes` out, or make it 1 for "
                "Laplace's method."
            )
        what = f"{nodes:,} nodes along each axis of {groups.count:,} groups"
        require_memory(nodes**groups.width * (4.0 * groups.count + 20), what, "Lower `nodes`.")
        return LaplaceMarginal(self.joint, Rule(groups, nodes), near)

    def objectives_from(self, attrs: Mapping[str, Any]) -> Iterator[Split]:
        """The one that a fit with these attributes maximised, and then any finer quadratures."""
        nodes = int(attrs.get("nodes", 1))
        if attrs.get("rule") == "grid":
            return (self._grid(count) for count in _GRID_NODES if count >= nodes)
        ladder = _NODES[self._groups.width] if nodes > 1 and self._groups else ()
        return map(self.objective, [nodes, *(count for count in ladder if count > nodes)])

    def maximize(self, restarts: int | None, nodes: int | None, context: Context) -> Maximum:
        """With no `nodes` given, more are taken until the likelihood at the mode stops changing."""
        context.require_no_executor("Optimisation")
        with np.errstate(all="ignore"), ONE_BLAS_THREAD:
            try:
                best = self._around_modes(restarts, nodes, context)
                return self._checked(best) if nodes is None else best
            except UnsupportedError:
                if nodes is not None or not (self.joint.has_fixed_corners and self._suits_grid):
                    raise
            found = self._search(self._grid(_GRID_NODES[0]), restarts, context)
            return self._refined(self._grid, _GRID_NODES, found)

    def _around_modes(self, restarts: int | None, nodes: int | None, context: Context) -> Maximum:
        if nodes is not None or self.joint.is_quadratic or self._groups is None:
            objective = self.objective(nodes or 1)
            found = self._search(objective, restarts, context)
            if not self.joint.is_quadratic:
                return Maximum(found, objective, "quadrature" if objective.rule else "laplace", 0)
            if not self._is_normal(objective.mode(found.best.x)):
                raise self.joint.no_smooth_mode()
            return Maximum(found, objective, "exact", 0)
        ladder = _NODES[self._groups.width]
        objective = self.objective(ladder[0])
        found = self._search(objective, restarts, context)
        if grids := self._grids_needed(found.best.x):
            return self._refined(self._grid, grids, self._again(self._grid(grids[0]), found))
        return self._refined(
            partial(self.objective, near=objective.mode(found.best.x)), ladder, found
        )

    def _checked(self, best: Maximum) -> Maximum:
        """Taken on by a rule that reaches other modes, or by a grid if no rule has settled."""
        while isinstance(best.objective, LaplaceMarginal) and best.integration != "exact":
            if best.problems and self._suits_grid:
                first = self._again(self._grid(_GRID_NODES[0]), best.search)
                on_grid = self._refined(self._grid, _GRID_NODES, first)
                # As a spread grows without end, the likelihood settles and its mode does not.
                return best if on_grid.search.faults else on_grid
            if best.problems or (mode := best.objective.mode(best.search.best.x)) is None:
                break
            missed, distance = other_modes(self.joint, mode)
            if missed < (_ERROR_ALLOWED if self._groups else _MISSED_BY_LAPLACE):
                break
            rungs = _NODES[self._groups.width] if self._groups else ()
            ladder = [count for count in rungs if reach_of(count) > distance + 1]
            if len(ladder) < 2:
                return replace(best, missed=missed)
            if best.objective.nodes >= ladder[0]:
                break
            rule = partial(self.objective, near=mode)
            best = self._refined(rule, ladder, self._again(rule(ladder[0]), best.search))
        return best

    def _refined(
        self,
        rule: Callable[[int], LaplaceMarginal | GridMarginal],
        ladder: Sequence[int],
        found: Search,
    ) -> Maximum:
        """The search on the first rule of a `ladder`, taken on until finer ones agree with it."""
        # The last is checked too. Rules with nearly as many nodes would share its error.
        objective = rule(ladder[0])
        counts = [*ladder, round(ladder[-1] * 1.25), round(ladder[-1] / 1.25)]
        for rung in range(1, len(ladder) + 1):
            # One finer rule may agree by chance, since the search seeks out the errors.
            finer = [rule(count) for count in counts[rung : rung + 2]]
            gaps = (abs(x.value(found.best.x[None])[0] - found.best.log_density) for x in finer)
            if rung == len(ladder):
                error = np.max(list(gaps))
                break
            error = next((gap for gap in gaps if not gap < _ERROR_SOUGHT), 0.0)
            if not error and objective.nodes > 1:
                break
            objective, found = finer[0], self._again(finer[0], found)
        return Maximum(found, objective, "quadrature", float(error))

    def _grids_needed(self, theta: np.ndarray) -> Sequence[int]:
        """The grids that resolve a second mode of some effect, if Gauss's nodes miss one."""
        if not self._suits_grid or not self._grid(_GRID_NODES[0]).has_several_modes(theta):
            return ()
        (around_modes,), coarser = self.objective(_NODES[1][3]).value(theta[None]), np.inf
        for rung, nodes in enumerate(_GRID_NODES):
            (value,) = self._grid(nodes).value(theta[None])
            if abs(value - coarser) < _ERROR_SOUGHT:
                return () if abs(value - around_modes) < _ERROR_SOUGHT else _GRID_NODES[rung - 1 :]
            coarser = value
        return ()

    def _grid(self, nodes: int) -> GridMarginal:
        assert self._groups is not None
        return GridMarginal(self._groups, nodes)

    @property
    def _suits_grid(self) -> bool:
        """A grid ends somewhere, so it would give an improper prior a finite integral."""
        is_proper = all(self.joint.model.latent(x).prior._is_normalized for x in self.joint.names)
        return is_proper and self._groups is not None and self._groups.width == 1

    @cached_property
    def _groups(self) -> Groups | None:
        return Groups.of(self.joint)

    def _search(self, objective: Split, restarts: int | None, context: Context) -> Search:
        surface, size = Surface.of(objective, self.space), self.joint.pattern.size
        first, others = self._starts(surface, RESTARTS if restarts is None else restarts, context)
        if not self.space.size:
            return Search(self.space, [only := Ascent(surface, first)], only, [], [])
        usual = next((count for most, count in _FEWER_RESTARTS.items() if size > most), RESTARTS)
        planned = usual if restarts is None else restarts
        with context.progress.task(f"{self.joint.model.name}: optimisations", 1 + planned):
            ascents = [Ascent(surface, first)]
            for turn, start in enumerate(others):
                context.progress.advance(turn <= planned)
                if turn >= planned and _is_settled(ascents, turn - planned):
                    break
                best = max(ascents, key=lambda ascent: ascent.log_density)
                ascents.append(Ascent(surface, self._within_reach(start, best.x, turn)))
        return best_of(self.space, [x for x in ascents if x.log_density > -np.inf])

    def _starts(
        self, surface: Surface, restarts: int, context: Context
    ) -> tuple[np.ndarray, np.ndarray]:
        """The centre of the priors, and points around it. Latents with an init start there."""
        model, space = self.joint.parameters, self.space
        given = {x.name: x.init for x in model.latents if x.init is not None}
        given |= {name: as_init(model.latent(name), x) for name, x in (context.init or {}).items()}
        starts, rngs = Starts(model, space.blocks), context.generators(1 + restarts)

        def around(radius: float) -> np.ndarray:
            points = space.unconstrain(starts._propose(rngs, radius, given))
            return points.reshape(len(rngs) if space.size else 1, space.size)

        candidates = itertools.chain(around(0.0)[:1], *(around(r)[:3] for r in (0.01, 1.0, 4.0)))
        first = next((x for x in candidates if surface.log_densities(x[None])[0] > -np.inf), None)
        if first is None:
            Starts(self.joint.model).draw(rngs[:1], given)  # It says which term has no density.
            raise self.joint.no_smooth_mode()
        return first, around(2.0)[1:] if len(given) < len(model.latents) else first[None][:0]

    def _within_reach(self, start: np.ndarray, best: np.ndarray, turn: int) -> np.ndarray:
        """A start moved towards the best point until its fit is no longer absurd.

        With a predictor in large units, a slope from the prior can put a rate at exp(500).
        """

        def height(theta: np.ndarray) -> float:
            return self.joint.expand(self.joint.typical(theta))[0]

        is_bounded = Surface.of(self.objective(1), self.space).is_bounded
        floor = height(best) - 10 * (abs(height(best)) + 10)
        if turn % 2 == 0:  # A scale that has gone to zero is best approached again from above.
            start = np.where(is_bounded, np.maximum(start, best) + 2, best)
        for share in 0.25 ** np.arange(12):
            moved = best + np.where(is_bounded, share**0.25, share) * (start - best)
            if height(moved) > floor:
                break
        return moved

    def _again(self, objective: Split, found: Search) -> Search:
        """The search taken on from each of its distinct ends, on a better approximation."""
        surface, ends = Surface.of(objective, self.space), dict[float, Ascent]()
        for ascent in sorted(found.ascents, key=lambda ascent: -ascent.log_density):
            same = (x for at, x in ends.items() if at - ascent.log_density < _SAME_LOG_DENSITY)
            ends[ascent.log_density] = next(same, None) or Ascent(surface, ascent.x)
        return best_of(self.space, [ends[ascent.log_density] for ascent in found.ascents])

    def _is_normal(self, mode: Mode | None) -> bool:
        """Whether h falls around its mode as its Hessian says, with no corner on the way."""
        assert mode is not None
        noise = np.random.default_rng(0).standard_normal(self.joint.pattern.size)
        step = np.concatenate([np.zeros(self.joint.outer), 3 * mode.factor.colour(noise)])
        falls = mode.log_joint - np.array([self.joint.expand(mode.x + x)[0] for x in (step, -step)])
        return np.allclose(falls, 4.5 * noise @ noise, rtol=1e-5, atol=1e-3)


def _is_settled(ascents: list[Ascent], extra: int) -> bool:
    """Whether to stop. An end at no ordinary mode may be a trap, so it earns two more starts."""
    best = max(ascents, key=lambda ascent: ascent.log_density)
    is_ordinary = best.is_stationary and best.curvature is not None and best.curvature.is_firm.all()
    return bool(is_ordinary) or extra >= 2
