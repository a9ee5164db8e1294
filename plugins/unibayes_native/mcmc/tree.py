"""The No-U-Turn transition, with multinomial sampling (Hoffman and Gelman 2014; Betancourt 2017).

A trajectory doubles in a random direction until some balanced part of it turns back, or until a
step cannot be reversed. Each point has the weight exp(-energy), and a new half is preferred to the
old one.
"""

import math

import numpy as np

from unibayes_native.loops.entry import entry
from unibayes_native.loops.intrinsics import lanes
from unibayes_native.mcmc.leapfrog import WIDE_RANGE, Workspace, copy, leapfrog, set_out, split_step
from unibayes_native.mcmc.metric import Metric
from unibayes_native.mcmc.step_size import LONG_STEP, adapt_step, has_settled, jittered_step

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
_MANY_COORDINATES = 64
_THREE_TO_CROSS = 0.75  # Three such steps all but cross a normal.


def _turns(w: Workspace, a: int, b: int, step: float, lead: float) -> bool:
    """Whether either end of the stretch from row a to row b moves towards the other.

    The ends' momenta are taken a time `lead` further out.
    """
    y_a, y_b, p_a, p_b, force_a, force_b = w.y[a], w.y[b], w.p[a], w.p[b], w.force[a], w.force[b]
    at_a = at_b = 0.0
    for i in lanes(len(y_a)):
        span = y_b[i] - y_a[i]
        at_a += span * (p_a[i] - lead * force_a[i])
        at_b += span * (p_b[i] + lead * force_b[i])
    return min(at_a * step, at_b * step) <= 0


def _halves_turn(
    w: Workspace, ends: tuple[int, int, int, int], step: float, lead: float, are_leaves: bool
) -> bool:
    """The test for two joined halves, first..left and right..last, and across their seam."""
    first, left, right, last = ends
    for a, b in ((first, last), (first, right), (left, last)):
        if _turns(w, a, b, step, lead):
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


def _has_stiffness(metric: Metric) -> bool:
    total = 0.0
    for i in lanes(len(metric.stiffness)):
        total += metric.stiffness[i]
    return total > 0


def transition(
    address: int,
    w: Workspace,
    metric: Metric,
    tuning: np.ndarray,
    rng: np.random.Generator,
    max_depth: int,
    is_tuning: bool,
    stats: np.ndarray,
) -> None:
    """Move `w.points[0]`, write the statistics, and adapt the step size if it is being tuned."""
    n, is_rotation = len(w.origin), _has_stiffness(metric)
    size = jittered_step(tuning, rng, is_tuning, is_rotation)
    # Many coordinates turn all together, so one more doubling would only come back round.
    # The warm-up keeps it, to find the directions that are too wide.
    is_crowded = n >= _MANY_COORDINATES and not is_tuning
    looks_ahead = is_rotation and size > (_THREE_TO_CROSS if is_crowded else 0.9 * LONG_STEP)
    # One short rotation turns back only by chance, which among few coordinates is often.
    least_half = 2 if is_rotation and not looks_ahead else 1
    may_split = has_settled(tuning, is_tuning)
    start_energy = w.end_energy[0] = w.end_energy[1] = set_out(w, metric, rng)
    weight, accepted, chosen_energy, candidate_energy = 1.0, 0.0, start_energy, start_energy
    steps = depth = chosen = 0
    has_ended = has_diverged = False
    while depth < max_depth and not has_ended:
        side = int(rng.random() < 0.5)
        step = size if side else -size
        lead = step / 2 if looks_ahead else 0.0
        row, new_weight, candidate = side, 0.0, 2 if chosen == 1 else 1
        for leaf in range(1 << depth):
            previous, row, before = row, _row(leaf), w.end_energy[side]
            energy = leapfrog(address, w, metric, previous, row, step)
            steps += 1
            is_split, is_reversible = may_split and not abs(energy - before) < WIDE_RANGE, True
            if is_split:
                energy, is_reversible = split_step(address, w, metric, previous, row, step, before)
            w.end_energy[side] = energy
            has_diverged = not (energy - start_energy < _DIVERGENCE and energy > -math.inf)
            has_ended = has_diverged or not is_reversible
            if has_ended:
                break
            leaf_weight = math.exp(min(start_energy - energy, 600.0))
            accepted += 0.0 if is_split else min(leaf_weight, 1.0)  # The tuning must see it.
            new_weight += leaf_weight
            if leaf == 0 or rng.random() * new_weight < leaf_weight:
                copy(w.x[:n], w.points[candidate])
                copy(w.out, w.points[candidate, n:])
                candidate_energy = energy
            half = 1
            while leaf & half and not has_ended:  # Each subtree that this leaf completes.
                ends = _row(leaf + 1 - 2 * half), _row(leaf - half), _row(leaf + 1 - half), row
                has_ended = half >= least_half and _halves_turn(w, ends, step, lead, half == 1)
                half *= 2
            if has_ended:
                break
        if has_ended:
            break
        if rng.random() * weight < new_weight:
            chosen, chosen_energy = candidate, candidate_energy
        weight += new_weight
        ends = 1 - side, side, _row(0), row
        has_ended = 1 << depth >= least_half and _halves_turn(w, ends, step, lead, depth == 0)
        depth += 1
        if not has_ended:
            for rows in (w.y, w.p, w.force):
                copy(rows[row], rows[side])

    copy(w.points[chosen], w.points[0])
    stats[0], stats[1], stats[2], stats[3] = w.points[0, n], chosen_energy, accepted / steps, size
    stats[4], stats[5], stats[6], stats[7] = depth, w.gradients[0], has_diverged, not has_ended
    if is_tuning:
        adapt_step(tuning, accepted / steps, is_rotation)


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
        transition(address, w, metric, step, rng, max_depth, is_tuning, stats[row])
        copy(w.points[0, : points.shape[1]], points[row])
        budget -= int(stats[row, 5])
        if budget <= 0:
            return row + 1
    return len(points)
