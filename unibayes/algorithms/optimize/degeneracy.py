"""Name what is wrong with the end of an optimisation, when it is not an ordinary mode."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from unibayes.algorithms.optimize.ascent import Ascent, profile_log_density
from unibayes.algorithms.optimize.curvature import NEGLIGIBLE, NOTICEABLE, Curvature, walk
from unibayes.algorithms.optimize.probes import Probes
from unibayes.results import Problem

Kind = Literal["flat", "unbounded", "infinite", "boundary", "cliff", "corner", "unconverged"]
Remedies = Mapping[Kind, str]

# For each kind, a cause and a remedy.
_WORDS: dict[Kind, tuple[str, str]] = {
    "flat": (
        "the {surface} has a flat direction in {names}, so no one point is its mode",
        "Set one of them with ub.fix, or use a proper prior. For MLE and BIC, declare random "
        "effects as latents with their own scale, and name them in `random=`",
    ),
    "unbounded": (
        "the {surface} is unbounded: it rises without limit as {names} nears an edge of its "
        "support",
        "Bound it away from that edge, integrate out the latents that it scales, or use NUTS",
    ),
    "infinite": (
        "the {surface} has no finite mode: it keeps rising as {names} goes to infinity",
        "Look for separation or an empty group in the data, or use MAP with a proper prior",
    ),
    "boundary": (
        "the mode of the {surface} is on the boundary of the support of {names}",
        "Standard errors do not apply there; use a profile interval, or NUTS",
    ),
    "cliff": (
        "the mode of the {surface} is on a boundary in {names}, past which it is zero",
        "Make that boundary a bound of the prior; standard errors do not apply there",
    ),
    "corner": (
        "the {surface} is not quadratic in {names} where the search stopped, as at a corner, so "
        "the mode cannot be confirmed",
        "Replace `abs`, `where` or a Laplace density by a smooth form, or use NUTS",
    ),
    "unconverged": (
        "the search did not converge: the {surface} was still rising in {names}",
        "Centre and scale the predictors, give `init=`, and check that there is a mode",
    ),
}
_FAR_ON_A_LOG_SCALE = 15.0
_FAR = 1e10
_FAR_OUT = 1e4  # In extents.
_LEAST_SHARE = 1e-3
_NAMES_SHOWN = 6


@dataclass(frozen=True)
class Fault:
    kind: Kind
    names: tuple[str, ...]
    """The latents at fault."""

    def words(self, surface: str) -> tuple[str, str]:
        """The cause and the remedy, where `surface` is what was maximised."""
        *others, last = [repr(name) for name in self.names[:_NAMES_SHOWN]]
        if len(self.names) > _NAMES_SHOWN:
            others, last = [*others, last], "others"
        names = f"{', '.join(others)} and {last}" if others else last
        cause, remedy = _WORDS[self.kind]
        return cause.format(surface=surface, names=names), remedy

    def as_problem(self, surface: str, remedies: Remedies | None = None) -> Problem:
        """`remedies` replace the usual ones, for the kinds that they name."""
        cause, remedy = self.words(surface)
        return Problem(self.names[0], cause, (remedies or {}).get(self.kind, remedy))


def examine(ascent: Ascent, labels: list[str]) -> list[Fault]:
    """The faults at the end of an optimisation. `labels` gives the latent of each coordinate."""
    at = ascent.curvature
    if ascent.is_stationary and (at.is_firm.all() if at else not len(ascent.x)):
        return []
    named: dict[Kind, np.ndarray] = {}
    with np.errstate(all="ignore"):
        for kind, weights in _findings(ascent, np.array(labels)):
            named[kind] = _stand_out(weights) | named.get(kind, False)
    return [
        Fault(kind, tuple(dict.fromkeys(itertools.compress(labels, named[kind]))))
        for kind in _WORDS
        if kind in named
    ]


def _stand_out(weights: np.ndarray) -> np.ndarray:
    return np.abs(weights) >= _LEAST_SHARE * np.abs(weights).max()


def _findings(ascent: Ascent, labels: np.ndarray) -> Iterator[tuple[Kind, np.ndarray]]:
    """Kinds of fault, each with a weight for every coordinate."""
    at, slope = ascent.curvature, ascent.surface.value_and_grad(ascent.x)[1]
    if at is None:
        yield from _findings_without_a_hessian(ascent, slope)
    elif (is_runaway := _runaways(ascent, at.scale)).any():
        yield "unbounded", is_runaway
    elif not ascent.is_stationary:
        uphill = slope / at.scale
        is_steep = np.abs(uphill) >= 0.1 * np.abs(uphill).max()
        if at.surface.log_density(at.x + 1e-4 * np.sign(slope) * is_steep * at.extent) == -np.inf:
            yield "cliff", is_steep
        else:
            yield "corner" if ascent.is_stuck else "unconverged", is_steep
    elif (outward := _way_to_infinity(at)) is not None:
        yield "infinite", outward * at.scale
    else:
        kinds = [(_kind_of_direction(at, x), x) for x in at.loose_directions.values()]
        edges = [direction for kind, direction in kinds if kind == "boundary"]
        for kind, direction in kinds:
            if kind == "flat" and _matters_inside(at, direction, edges, labels):
                kind = "boundary"
            yield kind, direction * at.scale * (at.surface.is_bounded | (kind != "boundary"))


def _findings_without_a_hessian(
    ascent: Ascent, slope: np.ndarray
) -> Iterator[tuple[Kind, np.ndarray]]:
    at = Probes(ascent.surface, ascent.x)
    uphill = np.abs(slope) / at.scale
    is_rising = not ascent.is_stationary or uphill.max() > NOTICEABLE
    is_far = at.surface.is_bounded & (np.abs(at.x) > _FAR_ON_A_LOG_SCALE)
    if (is_runaway := _runaways(ascent, at.scale)).any():
        yield "unbounded", is_runaway
    elif is_rising and is_far.any() and at.scale.max() > _FAR:  # It stalled deep in a funnel.
        yield "unbounded", is_far
    elif is_rising and ascent.log_density > -np.inf and (edge := at.at_a_cliff(slope)) is not None:
        yield "cliff", np.arange(len(slope)) == edge
    elif (is_corner := at.corners()).any():
        yield "corner", is_corner
    elif is_rising:
        yield "unconverged", uphill >= 0.1 * uphill.max()
    elif not at.meets_a_cliff:
        is_idle, is_bounded = at.idle(), at.surface.is_bounded
        directions = [at.extent * is_idle * part for part in (is_bounded, ~is_bounded)]
        directions = [np.copysign(direction, at.x) for direction in directions]
        if (ridge := at.level_direction(~is_idle)) is not None:
            directions.append(ridge)
        for direction in directions:
            if direction.any() and (kind := _kind_of_line(at, direction, ascent.log_density)):
                yield kind, direction * at.scale


def _kind_of_line(at: Probes, direction: np.ndarray, top: float) -> Kind | None:
    """What is wrong along a direction that has next to no curvature, if anything."""
    surface, scaled = at.surface, direction * at.scale
    outward = direction * (scaled @ (at.x * at.scale)) / (scaled @ scaled)
    is_level = surface.log_density(at.x + outward / 8) > top - 1e-4
    if is_level and surface.log_density(at.x - outward) < top - NOTICEABLE:
        return "boundary" if surface.is_bounded[np.abs(scaled).argmax()] else "infinite"
    # A straight line leaves a curved ridge, but the other coordinates can then lead back to it.
    reach = np.abs(direction / at.extent)
    held = int(reach.argmax())

    def fall(extents: float) -> float:
        x = at.x + extents * direction / reach[held]
        back = Ascent(surface.holding(x, [held]), np.delete(x, held), with_hessian=False)
        return top - back.log_density

    if fall(0.25) > NEGLIGIBLE:
        return None
    # A vague prior shows only far out, where a curved ridge or a logarithm cannot be followed.
    far = surface.log_density(at.x + _FAR_OUT * direction / reach[held])
    is_straight = not surface.is_bounded[held] and far > top - _FAR_OUT**2
    return None if is_straight and fall(_FAR_OUT) > 1e-4 else "flat"


def _runaways(ascent: Ascent, scale: np.ndarray) -> np.ndarray:
    """The coordinates that went far out, and were still gaining there.

    Rounding ends such an optimisation in the end, so the gain is measured a little way back.
    """
    surface, x = ascent.surface, ascent.x
    is_runaway = np.abs(x) > np.where(surface.is_bounded, _FAR_ON_A_LOG_SCALE, _FAR)
    for i in np.flatnonzero(is_runaway):
        back = x.copy()
        back[i] -= np.sign(x[i]) * max(2, abs(x[i]) / 100)
        still_gains = surface.log_density(back) < ascent.log_density - NOTICEABLE
        is_runaway[i] = still_gains and not _is_a_scale_of_its_own(ascent, int(i), scale)
    return is_runaway


def _is_a_scale_of_its_own(at: Ascent, i: int, scale: np.ndarray) -> bool:
    """Whether a far coordinate is only in odd units: it has a mode, above the others' rounding."""
    step = 0.1 * np.eye(1, len(at.x), i)[0]
    has_mode = all(
        -np.inf < at.surface.log_density(at.x + s) < at.log_density for s in (step, -step)
    )
    return has_mode and bool((scale * np.abs(at.x) < 1e10).all())


def _way_to_infinity(at: Curvature) -> np.ndarray | None:
    """The loose part of the point, if the surface is level beyond it and falls on the way back."""
    outward = at.loose @ (at.loose.T @ (at.x * at.scale)) / at.scale * ~at.surface.is_bounded
    is_level = all(
        at.surface.log_density(at.x + t * outward) > at.log_density - 1e-4 for t in (1, 4)
    )
    falls = at.surface.log_density(at.x - outward) < at.log_density - NOTICEABLE
    return outward if is_level and falls else None


def _kind_of_direction(at: Curvature, direction: np.ndarray) -> Kind:
    sides = (direction, -direction)
    brinks = [brink for side in sides if (brink := walk(at, side).brink) is not None]
    is_level = any(
        at.surface.log_density(at.x + side / 8) > at.log_density - 1e-4 for side in sides
    )
    is_at_an_edge = is_level and at.surface.is_bounded[np.abs(direction * at.scale).argmax()]
    if is_at_an_edge:  # A fall still nearer to the edge is only rounding.
        brinks = sorted(brinks, key=lambda brink: np.abs(brink - at.x).sum())[:1]
    # A straight line leaves a curved ridge, but the firm coordinates can then lead back to it.
    if not brinks or any(
        profile_log_density(at.surface, brink, list(at.loose_directions))
        > at.log_density - 10 * NEGLIGIBLE
        for brink in brinks
    ):
        return "flat"
    if is_at_an_edge:
        return "boundary"
    return "infinite" if is_level and len(brinks) == 1 else "corner"


def _matters_inside(
    at: Curvature, direction: np.ndarray, edges: list[np.ndarray], labels: np.ndarray
) -> bool:
    """Whether a direction is flat only at an edge, as a correlation is when a variance is zero.

    A ridge that joins two latents is curved, so a straight line cannot show that it has gone.
    """
    moves = _stand_out(direction * at.scale)
    is_own = labels == labels[moves][0]
    if not (is_own & at.surface.is_bounded)[moves].all() or (moves.sum() > 1 and not edges):
        return False
    inside = at.x.copy()
    for edge in edges:
        brinks = [x - at.x for side in (edge, -edge) if (x := walk(at, side).brink) is not None]
        inside += min(brinks, key=lambda step: np.abs(step).sum())
    inside[is_own] = 0
    step = moves * direction / np.abs(direction[moves]).max()
    heights = at.surface.log_densities(inside + np.outer([0, 1, -1, 4, -4], step))
    return bool(heights[0] > -np.inf and np.ptp(heights[heights > -np.inf]) > NEGLIGIBLE)
