"""Maximise a sum of terms, one for each independent row, and give sandwich standard errors.

With H minus the Hessian of the sum and s the gradient of a row's term, the estimate has the
covariance H⁻¹ (Σ s s') H⁻¹ (Huber 1967). The terms stand in for a likelihood, in a model whose
priors are ignored, so the search for its mode is that of maximum likelihood.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unibayes.algorithms.optimize.ascent import Ascent
from unibayes.algorithms.optimize.curvature import NOTICEABLE
from unibayes.algorithms.optimize.degeneracy import Fault, Remedies, examine
from unibayes.algorithms.optimize.multistart import Search, search
from unibayes.algorithms.optimize.surface import Surface
from unibayes.density import Starts, Unconstrained
from unibayes.engine import Context, Draws
from unibayes.graph import Expr
from unibayes.language import Deterministic, Factor, Latent, Model, Site
from unibayes.passes.likelihood import Ignored
from unibayes.results import Problem
from unibayes_native.target import Target

_FEWEST_ROWS = 10
_DIFFERENCE = 1e-3  # In standard errors.
_LOCAL_FAULTS = {"flat", "boundary", "infinite"}
"""Those that leave the other latents with standard errors."""
# The usual remedies name methods that need a likelihood.
_REMEDIES: Remedies = {
    "flat": "Give each parameter once, as in one triangle of a matrix, or set one with ub.fix",
    "unbounded": "Bound it away from that edge, or try another of the three estimators",
    "infinite": "Look for elements that never vary, or gather more rows",
    "boundary": "Standard errors do not apply there; widen its support, or set it with ub.fix",
    "corner": "Use ContrastiveDivergence, which needs no second derivative",
}


def stand_in(model: Model, terms: Mapping[str, Expr], more: Iterable[Site] = ()) -> Model:
    """The model with no prior densities, and with `terms` in place of its outcomes' likelihood."""
    latents = (replace(x, prior=Ignored(x.prior), noncentered=False) for x in model.latents)
    factors = (Factor(name, (f"{name}_row",), rows, True) for name, rows in terms.items())
    return model.with_sites((*latents, *model.deterministics, *more, *factors))


def maximize(model: Model, restarts: int, context: Context) -> Search:
    """A full optimisation from the centre, and restarts that get Hessians only if they end higher.

    With no Z to forbid it, a density that starts far from the data is soonest mended by making it
    flat. An optimisation seldom comes back from there, and Newton's method would spend long in
    trying.
    """
    objective = Target(model, jacobian=False)  # Each run makes a new model, so none is kept.
    model = _recentred(model, objective, context)
    first = search(model, objective, 0, context)
    if not restarts:
        return first
    rough = search(model, objective, restarts, context, with_hessian=False)
    if rough.best.log_density < first.best.log_density + NOTICEABLE:
        return first
    with np.errstate(all="ignore"):
        best = Ascent(rough.best.surface, rough.best.x)
    ascents = [first.best, *(best if x is rough.best else x for x in rough.ascents)]
    found = Search(first.space, ascents, best, examine(best, first.space.labels), [])
    if any(fault.kind == "unbounded" for fault in found.faults) and first.best.is_stationary:
        return replace(first, passed_over=found.faults)
    return found


def _recentred(model: Model, objective: Target, context: Context) -> Model:
    """The model with its starts around the best locations for the scales that it would start at."""
    space = Unconstrained(model)
    surface = Surface.of(objective, space)
    scales = np.flatnonzero(surface.is_bounded)
    if len(scales) in (0, space.size):
        return model
    with np.errstate(all="ignore"):
        centre = Starts(model, space.blocks)._propose(context.generators(1), 0.0, {})
        first = space.unconstrain(centre)[0]
    located = Ascent(surface.holding(first, scales), np.delete(first, scales))
    if not (located.is_stationary and located.curvature and located.curvature.is_firm.all()):
        return model
    values = space.constrain(located.surface.whole(located.x))
    sites = (
        replace(x, prior=_Centred(x.prior, values[x.name])) if isinstance(x, Latent) else x
        for x in model.sites
    )
    return model.with_sites(sites)


class _Centred(Ignored):
    centre: np.ndarray = field()

    def _typical(self) -> np.ndarray:
        return self.centre


@dataclass
class Estimate:
    """A point of a stand-in's unconstrained coordinates, and how far to trust it."""

    model: Model
    space: Unconstrained
    x: np.ndarray
    root: np.ndarray | None
    """R such that R R' is the covariance, if that is known."""
    faults: Sequence[Fault]
    problems: list[Problem] = field(default_factory=list)

    @classmethod
    def at_mode(cls, model: Model, found: Search, surface: str) -> "Estimate":
        assert found.best.curvature is not None
        x, inverse_root = found.best.x, found.best.curvature.root
        terms = [factor.value for factor in model.factors]
        scores = np.hstack(_slopes(found.space, terms, x, inverse_root))
        estimate = cls(model, found.space, x, sandwich(inverse_root, scores), found.faults)
        estimate.problems += found.problems(surface, _REMEDIES)
        if estimate.root is None:
            estimate.problems.append(too_few_rows(model.factors[0].name, scores.shape[1]))
        return estimate

    def values_and_errors(
        self, sites: Sequence[Latent | Deterministic]
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """The errors are by the delta method, and NaN where a fault makes them void."""
        expressions = [site.value for site in sites]
        values = self.space.evaluate(self.space.in_coordinates(expressions), self.x)
        errors = [np.full(site.shape, np.nan) for site in sites]
        if self.root is not None and {fault.kind for fault in self.faults} <= _LOCAL_FAULTS:
            named = {name for fault in self.faults for name in fault.names}
            for i, slopes in enumerate(_slopes(self.space, expressions, self.x, self.root)):
                if sites[i].name not in named and (isinstance(sites[i], Latent) or not named):
                    errors[i] = np.linalg.norm(slopes, axis=0)
        return {site.name: (values[i], errors[i]) for i, site in enumerate(sites)}

    def as_draws(
        self, model: Model, attrs: dict[str, Any], trace: Any, notes: Sequence[str] = ()
    ) -> Draws:
        """The result for the user's `model`. `trace` is its group `optimization`."""
        sites: list[Latent | Deterministic] = [*model.latents, *model.deterministics]
        found = self.values_and_errors(sites)
        ignored = "".join(f", and so is the factor {factor.name!r}" for factor in model.factors)
        return Draws(
            {x.name: found[x.name][0][None, None] for x in model.latents},
            attrs=attrs,
            notes=[f"the prior is ignored, apart from its support{ignored}", *notes],
            problems=self.problems,
            groups={
                "optimization": trace,
                "standard_errors": {x.name: (x.dims, found[x.name][1]) for x in sites},
            },
        )


def sandwich(inverse_root: np.ndarray, scores: np.ndarray) -> np.ndarray | None:
    """A root of the covariance, from R with R R' = H⁻¹, and a column R's for each row."""
    size, rows = scores.shape
    if rows < max(size + 1, _FEWEST_ROWS):
        return None
    return inverse_root @ np.linalg.qr(scores.T, mode="r").T * np.sqrt(rows / (rows - size))


def too_few_rows(name: str, rows: int) -> Problem:
    return Problem(
        name,
        f"standard errors come from the scatter between rows, and {rows} row(s) are too few",
        "Use ContrastiveDivergence(persistent=True), which takes them from the model",
    )


def problems_of(faults: Iterable[Fault], surface: str) -> list[Problem]:
    return [fault.as_problem(surface, _REMEDIES) for fault in faults]


def _slopes(
    space: Unconstrained, expressions: list[Expr], x: np.ndarray, directions: np.ndarray
) -> list[np.ndarray]:
    """The derivatives along each column of `directions`, on a first axis."""
    outputs, steps = space.in_coordinates(expressions), _DIFFERENCE * directions.T
    above, below = space.evaluate(outputs, x + steps), space.evaluate(outputs, x - steps)
    return [(a - b) / (2 * _DIFFERENCE) for a, b in zip(above, below, strict=True)]
