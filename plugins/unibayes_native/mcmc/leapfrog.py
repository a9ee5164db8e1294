"""Hamiltonian dynamics, by steps that are exact where the density is a standard normal.

The metric is a change of variables to y, in which the mass is 1 and the force f is ∇log π:

    p ← p + (ε/2) f;   y ← y + δ p;   p ← p + (ε/2) f.

The usual leapfrog has δ = ε. With δ = ε / (1 + ε²/4) and f = -y, those three shears make a rotation
by 2 arctan(ε/2), which keeps the energy however long it is. So the error comes only from how far
the density is from normal, and does not grow with the number of coordinates that are. Any δ is
reversible and keeps volume, so the draws are exact either way. But a rotation is slow to enter a
heavy tail and to leave it, so each coordinate has a stiffness c, and δ = ε / (1 + c ε²/4).

A step over which the energy ranges widely is split into 2, 4, 8, ... shorter ones, as in WALNUTS
(Bou-Rabee, Carpenter, Kleppe and Liu 2025). That is reversible if the way back would be split just
as finely.
"""

import math
from typing import NamedTuple

import numpy as np

from unibayes_native.loops.intrinsics import lanes, run_program
from unibayes_native.mcmc.bends import bend, slopes, unbend
from unibayes_native.mcmc.metric import Metric

WIDE_RANGE = 3.0  # Of the energy within one step.
_MOST_PARTS = 128
_PARTS_TO_TELL_A_WALL = 8
_SPARE_ROW = -1


class Workspace(NamedTuple):
    """All that a chain's transitions write to. Only `points[0]` lasts from one to the next."""

    table: np.ndarray
    x: np.ndarray
    """The program's input."""
    out: np.ndarray
    """The program's output: the log density, then its gradient."""
    points: np.ndarray
    """The current point and two candidates, each as its position and then `out` there."""
    origin: np.ndarray
    """The current position, bent. y is measured from it."""
    along: np.ndarray
    """Room for a number for each of the metric's directions."""
    y: np.ndarray
    p: np.ndarray
    force: np.ndarray
    """Rows 0 and 1 are the trajectory's ends. The rest hold the ends of unfinished subtrees, and
    the last is spare."""
    gradients: np.ndarray
    """One number: how many this transition has taken."""
    end_energy: np.ndarray

    @classmethod
    def at(cls, x: np.ndarray, out: np.ndarray, table: np.ndarray, max_depth: int) -> "Workspace":
        size = len(out) - 1
        points = np.tile(np.append(x[:size], out), (3, 1))
        origin, along = np.zeros((2, size))
        y, p, force = np.zeros((3, 2 * max_depth + 5, size))
        counts = np.zeros(1), np.zeros(2)
        return cls(table, x.copy(), out.copy(), points, origin, along, y, p, force, *counts)


def copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in lanes(len(source)):
        target[i] = source[i]


def set_out(w: Workspace, metric: Metric, rng: np.random.Generator) -> float:
    """Put both ends at the current point, with a fresh momentum. Gives the energy."""
    size, point = len(w.origin), w.points[0]
    copy(point[:size], w.origin)
    for k in range(len(metric.bent)):
        w.origin[metric.bent[k]] = bend(metric.curves[k], point[metric.bent[k]])
    log_density = _pull_back(w, metric, point, point[size:], w.force[0])
    for j in range(size):
        w.p[0, j] = rng.standard_normal()
    twice_kinetic = 0.0
    for i in lanes(size):
        w.y[0, i] = w.y[1, i] = 0.0
        w.p[1, i], w.force[1, i] = w.p[0, i], w.force[0, i]
        twice_kinetic += w.p[0, i] * w.p[0, i]
    w.gradients[0] = 0
    return twice_kinetic / 2 - log_density


def leapfrog(address: int, w: Workspace, metric: Metric, old: int, new: int, step: float) -> float:
    """One step from row `old` to row `new`. Gives the energy there."""
    y, p, force, x = w.y[new], w.p[new], w.force[new], w.x[: len(w.origin)]
    y_old, p_old, force_old = w.y[old], w.p[old], w.force[old]
    kick = step / 2
    for i in lanes(len(y)):
        p[i] = halfway = p_old[i] + kick * force_old[i]
        x[i] = y[i] = y_old[i] + step / (1 + metric.stiffness[i] * kick * kick) * halfway
    _stretch(w, metric, x)
    for i in lanes(len(y)):
        x[i] = w.origin[i] + metric.scale[i] * x[i]
    for k in range(len(metric.bent)):
        x[metric.bent[k]] = unbend(metric.curves[k], x[metric.bent[k]])
    run_program(address, w.table, w.x, w.out)
    w.gradients[0] += 1
    log_density, twice_kinetic = _pull_back(w, metric, x, w.out, force), 0.0
    for i in lanes(len(y)):
        p[i] = momentum = p[i] + kick * force[i]
        twice_kinetic += momentum * momentum
    return twice_kinetic / 2 - log_density


def split_step(
    address: int, w: Workspace, metric: Metric, old: int, new: int, step: float, before: float
) -> tuple[float, bool]:
    """A step that was too long to take whole, from the energy `before`.

    Gives the energy after it, and whether it is reversible.
    """
    energy, is_final, parts = math.nan, False, 1
    while not is_final:
        parts *= 2
        energy, is_final = _in_parts(address, w, metric, old, new, step, before, parts)
    if not abs(energy) < math.inf:
        return energy, False
    while parts > 1:
        parts //= 2
        if _in_parts(address, w, metric, new, _SPARE_ROW, -step, energy, parts)[1]:
            return energy, False
    return leapfrog(address, w, metric, new, new, 0.0), True  # The point is wanted again.


def _in_parts(
    address: int,
    w: Workspace,
    metric: Metric,
    old: int,
    new: int,
    step: float,
    before: float,
    parts: int,
) -> tuple[float, bool]:
    """A step as several shorter ones. Gives the energy, and whether no finer split is called for.

    None is if the energy kept to a narrow range, or if short steps meet a wall, where there is no
    density. The finest split is taken to the end, since a density may have a jump.
    """
    energy = low = high = before
    for part in range(parts):
        energy = leapfrog(address, w, metric, new if part else old, new, step / parts)
        if not abs(energy) < math.inf:
            return energy, parts >= _PARTS_TO_TELL_A_WALL
        low, high = min(low, energy), max(high, energy)
        if high - low >= WIDE_RANGE and parts < _MOST_PARTS:
            return energy, False
    return energy, True


def _pull_back(
    w: Workspace, metric: Metric, x: np.ndarray, out: np.ndarray, force: np.ndarray
) -> float:
    """From the program's output at x, write the force, and give the log density of y."""
    gradient, log_density = out[1:], out[0]
    for i in lanes(len(force)):
        force[i] = metric.scale[i] * gradient[i]
    if len(metric.bent):
        jacobian = 1.0
        for k in range(len(metric.bent)):
            j = metric.bent[k]
            slope, pull = slopes(metric.curves[k], x[j], gradient[j])
            force[j] = metric.scale[j] * pull
            jacobian *= slope
        log_density -= math.log(jacobian)
    _stretch(w, metric, force)
    return log_density


def _stretch(w: Workspace, metric: Metric, v: np.ndarray) -> None:
    """v ← (I + Σ (stretch - 1) u uᵀ) v. The products come first, so that none waits for another."""
    for k in range(len(metric.stretch)):
        u, along = metric.directions[k], 0.0
        for i in lanes(len(v)):
            along += u[i] * v[i]
        w.along[k] = along * (metric.stretch[k] - 1)
    for k in range(len(metric.stretch)):
        u, along = metric.directions[k], w.along[k]
        for i in lanes(len(v)):
            v[i] += along * u[i]
