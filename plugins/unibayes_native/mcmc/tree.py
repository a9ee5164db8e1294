"""The No-U-Turn transition, with multinomial sampling (Hoffman and Gelman 2014; Betancourt 2017).

The metric is a change of variables, x = start + A y, so the dynamics have unit mass:

    p ← p + (ε/2) Aᵀ∇log π;   y ← y + ε p;   p ← p + (ε/2) Aᵀ∇log π.

A trajectory doubles in a random direction until some balanced part of it turns back. Each point
has the weight exp(-energy), and a new half is preferred to the old one.

A step over which the energy ranges widely is split into 2, 4, 8, ... shorter ones, as in WALNUTS
(Bou-Rabee, Carpenter, Kleppe and Liu 2025). That is reversible if the way back would be split just
as finely. If not, the trajectory ends there, as it does at a turn.
"""

import math
from typing import NamedTuple

import numpy as np

from unibayes_native.loops.entry import entry
from unibayes_native.loops.intrinsics import lanes, run_program
from unibayes_native.mcmc.metric import Metric
from unibayes_native.mcmc.step_size import adapt_step, has_settled, jittered_step

STATISTICS = (
    "lp",
    "energy",
    "acceptance_rate",
    "step_size",
    "tree_depth",
    "n_steps",
    "diverging",
    "reached_max_treedepth",
)
_DIVERGENCE = 1000.0
_WIDE_RANGE = 3.0  # Of the energy within one step.
_MOST_PARTS = 128
_PARTS_TO_TELL_A_WALL = 8
_SPARE_ROW, _SPARE_SIDE = -1, 2
_CURRENT, _CHOSEN, _CANDIDATE = 0, 1, 2


class Workspace(NamedTuple):
    """All that a chain's transitions write to. Only `points[0]` lasts from one to the next."""

    table: np.ndarray
    x: np.ndarray
    """The program's input."""
    out: np.ndarray
    """The program's output: the log density, then its gradient."""
    points: np.ndarray
    """The current, chosen and candidate points, each as its position and then `out` there."""
    y: np.ndarray
    p: np.ndarray
    """Rows 0 and 1 are the trajectory's ends. The rest hold the ends of unfinished subtrees, and
    the last is spare."""
    force: np.ndarray
    """Aᵀ∇log π at each end, and a spare row."""
    gradients: np.ndarray
    """One number: how many the split steps of this transition have taken."""
    end_energy: np.ndarray

    @classmethod
    def at(cls, x: np.ndarray, out: np.ndarray, table: np.ndarray, max_depth: int) -> "Workspace":
        size = len(out) - 1
        points = np.tile(np.append(x[:size], out), (3, 1))
        y, p = np.zeros((2, 2 * max_depth + 5, size))
        return cls(
            table, x.copy(), out.copy(), points, y, p, np.zeros((3, size)), np.zeros(1), np.zeros(2)
        )


def copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in lanes(len(source)):
        target[i] = source[i]


def _stretch(metric: Metric, v: np.ndarray) -> None:
    """v ← (I + Σ (stretch - 1) u uᵀ) v. The directions are orthogonal, so each acts alone."""
    for k in range(len(metric.stretch)):
        u = metric.directions[k]
        along = 0.0
        for i in lanes(len(v)):
            along += u[i] * v[i]
        along *= metric.stretch[k] - 1
        for i in lanes(len(v)):
            v[i] += along * u[i]


def _pull_back(metric: Metric, gradient: np.ndarray, force: np.ndarray) -> None:
    for i in lanes(len(force)):
        force[i] = metric.scale[i] * gradient[i]
    _stretch(metric, force)


def _leapfrog(
    address: int, w: Workspace, metric: Metric, old: int, new: int, side: int, step: float
) -> float:
    """One step from row `old` to row `new`. Gives the energy there."""
    y, p, y_old, p_old, force = w.y[new], w.p[new], w.y[old], w.p[old], w.force[side]
    x, start = w.x[: len(y)], w.points[_CURRENT]
    for i in lanes(len(y)):
        p[i] = p_old[i] + step / 2 * force[i]
    for i in lanes(len(y)):
        x[i] = y[i] = y_old[i] + step * p[i]
    _stretch(metric, x)
    for i in lanes(len(y)):
        x[i] = start[i] + metric.scale[i] * x[i]
    run_program(address, w.table, w.x, w.out)
    _pull_back(metric, w.out[1:], force)
    twice_kinetic = 0.0
    for i in lanes(len(y)):
        p[i] += step / 2 * force[i]
        twice_kinetic += p[i] * p[i]
    return twice_kinetic / 2 - w.out[0]


def _in_parts(
    address: int,
    w: Workspace,
    metric: Metric,
    old: int,
    new: int,
    side: int,
    step: float,
    parts: int,
) -> tuple[float, bool]:
    """A step as several shorter ones. Gives the energy, and whether no finer split is called for.

    None is if the energy kept to a narrow range, or if short steps meet a wall, where there is no
    density. The finest split is taken to the end, since a density may have a jump.
    """
    energy, low, high = 0.0, math.inf, -math.inf
    for part in range(parts + 1):  # The first has no length: it finds the force at `old`.
        energy = _leapfrog(
            address, w, metric, new if part else old, new, side, step / parts if part else 0.0
        )
        w.gradients[0] += 1
        if not abs(energy) < math.inf:
            return energy, parts >= _PARTS_TO_TELL_A_WALL
        low, high = min(low, energy), max(high, energy)
        if high - low >= _WIDE_RANGE and parts < _MOST_PARTS:
            return energy, False
    return energy, True


def _split_step(
    address: int, w: Workspace, metric: Metric, old: int, new: int, side: int, step: float
) -> tuple[float, bool]:
    """A step that was too long to take whole. Gives the energy, and whether it is reversible."""
    energy, is_final, parts = math.nan, False, 1
    while not is_final:
        parts *= 2
        energy, is_final = _in_parts(address, w, metric, old, new, side, step, parts)
    if not abs(energy) < math.inf:
        return energy, False
    while parts > 1:
        parts //= 2
        if _in_parts(address, w, metric, new, _SPARE_ROW, _SPARE_SIDE, -step, parts)[1]:
            return energy, False
    return _leapfrog(address, w, metric, new, new, side, 0.0), True  # The point is wanted again.


def _turns(w: Workspace, a: int, b: int, step: float) -> bool:
    """Whether either end of the stretch from row a to row b moves against its summed momenta."""
    y_a, y_b, p_a, p_b = w.y[a], w.y[b], w.p[a], w.p[b]
    at_a = at_b = 0.0
    for i in lanes(len(y_a)):
        span = (y_b[i] - y_a[i]) + step / 2 * (p_a[i] + p_b[i])  # ε times the sum of momenta.
        at_a += span * p_a[i]
        at_b += span * p_b[i]
    return min(at_a * step, at_b * step) <= 0


def _halves_turn(
    w: Workspace, first: int, left: int, right: int, last: int, step: float, are_leaves: bool
) -> bool:
    """The test for two joined halves, first..left and right..last, and across their seam."""
    for a, b in ((first, last), (first, right), (left, last)):
        if _turns(w, a, b, step):
            return True
        if are_leaves:
            break
    return False


def _row(leaf: int) -> int:
    """Where a subtree keeps a leaf: by the run of equal bits that ends its number.

    The next leaf with the same run comes only after every test that needs this one.
    """
    if leaf == 0:
        return 2
    parity, run = leaf & 1, 0
    while (leaf >> run) & 1 == parity:
        run += 1
    return 1 + 2 * run + parity


def transition(
    address: int,
    w: Workspace,
    metric: Metric,
    rng: np.random.Generator,
    size: float,
    max_depth: int,
    may_split: bool,
    stats: np.ndarray,
) -> None:
    n = w.y.shape[1]
    copy(w.points[_CURRENT], w.points[_CHOSEN])
    _pull_back(metric, w.points[_CURRENT, n + 1 :], w.force[0])
    start_energy = -w.points[_CURRENT, n]
    for i in range(n):
        momentum = rng.standard_normal()
        w.p[0, i] = w.p[1, i] = momentum
        w.y[0, i] = w.y[1, i] = 0.0
        w.force[1, i] = w.force[0, i]
        start_energy += momentum * momentum / 2

    weight, accepted, chosen_energy, candidate_energy = 1.0, 0.0, start_energy, start_energy
    steps = depth = 0
    w.gradients[0] = 0
    w.end_energy[0] = w.end_energy[1] = start_energy
    has_ended = has_diverged = False
    while depth < max_depth and not has_ended:
        side = int(rng.random() < 0.5)
        step = size if side else -size
        row, new_weight = side, 0.0
        for leaf in range(1 << depth):
            previous, row = row, _row(leaf)
            energy = _leapfrog(address, w, metric, previous, row, side, step)
            steps += 1
            is_split = may_split and not abs(energy - w.end_energy[side]) < _WIDE_RANGE
            is_reversible = True
            if is_split:
                energy, is_reversible = _split_step(address, w, metric, previous, row, side, step)
            w.end_energy[side] = energy
            has_diverged = not (energy - start_energy < _DIVERGENCE and energy > -math.inf)
            has_ended = has_diverged or not is_reversible
            if has_ended:
                break
            leaf_weight = math.exp(min(start_energy - energy, 600.0))
            accepted += 0.0 if is_split else min(leaf_weight, 1.0)  # The tuning must see it.
            new_weight += leaf_weight
            if leaf == 0 or rng.random() * new_weight < leaf_weight:
                copy(w.x[:n], w.points[_CANDIDATE])
                copy(w.out, w.points[_CANDIDATE, n:])
                candidate_energy = energy
            half = 1
            while leaf & half and not has_ended:  # Each subtree that this leaf completes.
                first, left, right = (
                    _row(leaf + 1 - 2 * half),
                    _row(leaf - half),
                    _row(leaf + 1 - half),
                )
                has_ended = _halves_turn(w, first, left, right, row, step, half == 1)
                half *= 2
            if has_ended:
                break
        if has_ended:
            break
        if rng.random() * weight < new_weight:
            copy(w.points[_CANDIDATE], w.points[_CHOSEN])
            chosen_energy = candidate_energy
        weight += new_weight
        has_ended = _halves_turn(w, 1 - side, side, _row(0), row, step, depth == 0)
        copy(w.y[row], w.y[side])
        copy(w.p[row], w.p[side])
        depth += 1

    copy(w.points[_CHOSEN], w.points[_CURRENT])
    stats[0], stats[1], stats[2], stats[3] = (
        w.points[_CURRENT, n],
        chosen_energy,
        accepted / steps,
        size,
    )
    stats[4], stats[5] = depth, steps + w.gradients[0]
    stats[6], stats[7] = has_diverged, not has_ended


@entry
def transitions(
    address: int,
    w: Workspace,
    metric: Metric,
    step: np.ndarray,
    rng: np.random.Generator,
    max_depth: int,
    is_tuning: bool,
    budget: int,
    points: np.ndarray,
    stats: np.ndarray,
) -> int:
    """Fill rows of `points` and `stats` until they or `budget` gradients run out. Gives how many.

    A row of `points` takes the position and, if it is wide enough, the density and gradient.
    """
    for row in range(len(points)):
        size, may_split = jittered_step(step, rng, is_tuning), has_settled(step, is_tuning)
        transition(address, w, metric, rng, size, max_depth, may_split, stats[row])
        copy(w.points[_CURRENT, : points.shape[1]], points[row])
        if is_tuning:
            adapt_step(step, stats[row, 2])
        budget -= int(stats[row, 5])
        if budget <= 0:
            return row + 1
    return len(points)
