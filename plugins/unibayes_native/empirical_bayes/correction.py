"""Check an approximate marginal likelihood by draws of the effects, and move to the exact maximum.

By Fisher's identity, the mean of ∇ log p(y, u | φ) over draws of u given φ is the exact gradient.
Adding the approximation's curvature gives a Monte Carlo Newton step (McCulloch 1997). A point that
it does not move is the exact maximum.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from unibayes.algorithms.likelihood.laplace import LaplaceMarginal
from unibayes.algorithms.likelihood.mixed_model import Maximum
from unibayes.algorithms.optimize.ascent import Ascent
from unibayes.algorithms.optimize.multistart import best_of
from unibayes.algorithms.optimize.surface import Split, Surface
from unibayes.passes.rewrite import Values

_BATCHES = 40
_LONGEST_STEP = 2.0  # In standard errors.


class Gap(NamedTuple):
    """From an estimate to the exact maximum."""

    step: np.ndarray
    shifts: np.ndarray
    """For each coordinate, in its standard errors."""
    noise: np.ndarray
    """The Monte Carlo error of each shift."""

    @classmethod
    def of(cls, best: Maximum, drawn: Values) -> "Gap":
        found, joint = best.search, best.objective.joint
        at, count = found.best.curvature, len(next(iter(drawn.values())))
        assert at is not None
        held = {name: np.repeat(value[None], count, 0) for name, value in found.values.items()}
        slopes = np.array([joint.expand(x)[1].copy() for x in joint.points(drawn | held)])
        scores = slopes[:, : joint.outer] + slopes[:, joint.outer :] @ _drift(best)
        batches = np.array([batch.mean(0) for batch in np.array_split(scores, _BATCHES)])
        steps, errors = batches @ at.root @ at.root.T, np.linalg.norm(at.root, axis=1)
        noise = steps.std(0, ddof=1) / np.sqrt(_BATCHES)
        return cls(steps.mean(0), np.abs(steps.mean(0)) / errors, noise / errors)

    @property
    def sure_shifts(self) -> np.ndarray:
        return self.shifts - 2.5 * self.noise


def corrected(best: Maximum, gap: Gap) -> Maximum:
    """One step on. The approximation is tilted to be level there, which leaves its curvature."""
    space = best.search.space
    x = best.search.best.x + gap.step * min(1, _LONGEST_STEP / gap.shifts.max())
    with np.errstate(all="ignore"):
        tilted = _Tilted(best.objective, -best.objective.value_and_grad(x)[1], x)
        found = best_of(space, [Ascent(Surface.of(tilted, space), x)])
    return dataclasses.replace(best, search=found)


def _drift(best: Maximum) -> np.ndarray:
    """dû/dφ. The gradient in u has mean zero, and along this it cancels most of the noise."""
    laplace, x = best.objective, best.search.best.x
    if not isinstance(laplace, LaplaceMarginal) or (mode := laplace.mode(x)) is None:
        return np.zeros((laplace.joint.pattern.size, len(x)))
    laplace.leading_part(x)
    assert mode.drift is not None
    return mode.drift


class _Tilted(Split):
    def __init__(self, objective: Split, slope: np.ndarray, origin: np.ndarray) -> None:
        self._objective, self._slope, self._origin = objective, slope, origin

    def value(self, rows: np.ndarray) -> np.ndarray:
        return self._objective.value(rows) + (rows - self._origin) @ self._slope

    def value_and_grad(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self._objective.value_and_grad(x)
        return value + (x - self._origin) @ self._slope, gradient + self._slope

    def hessian(self, x: np.ndarray) -> np.ndarray:
        return self._objective.hessian(x)

    def leading_part(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient, hessian = self._objective.leading_part(x)
        return gradient + self._slope, hessian
