"""Maximise the ELBO as it is estimated from one fixed set of draws.

With h the log density, and ε_1 … ε_M held still,

    F(m, L) = (1 / M) Σ h(m + L ε_i) + entropy(L)

is an ordinary smooth function, so L-BFGS can maximise it and there is no step size to tune. Each
round of the optimisation first measures h's curvature under q, and then works in units in which
that is one. So neither the scales of the unknowns nor their correlations matter.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from unibayes.algorithms.advi.family import Normal

Density: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From rows of unconstrained coordinates to the log density at each, and its gradient."""

MOST_MEASURED = 500
"""The most coordinates whose curvature is measured, and so the most that full rank takes."""

_MOST_ROUNDS = 60
_STEPS_PER_ROUND = 40
_STEPS_PER_ROUND_IF_PARTLY_MEASURED = 200
_SECANT = 0.25  # In the units found so far. So wide a difference also sees across a corner.
_LEAST_CURVATURE = 1e-4
_ROUNDING = 1e-14


class Units(NamedTuple):
    """Steps of the mean over which h bends by about one."""

    elements: np.ndarray
    """The coordinates whose curvature is measured. The others step by their sd under q."""
    axes: np.ndarray
    """P, such that P Pᵀ is the inverse of minus the Hessian in those coordinates."""


class _Arrived(Exception):
    """Ends a run of L-BFGS."""


class ElboAscent:
    """An optimisation from `q`, until less than `tolerance` is left to gain."""

    def __init__(
        self, density: Density, noise: np.ndarray, q: Normal, units: Units, tolerance: float
    ) -> None:
        self._density, self._noise, self.units = density, noise, units
        self.q, self.trace = q, [self._elbo(q)[0]]
        self.had_no_density = self.elbo == -np.inf
        """Whether some draws of the first q fell where h is not finite."""
        self.is_settled = False
        for _ in range(_MOST_ROUNDS):
            if self.elbo > -np.inf:
                break
            self.q = Normal(q.mean, self.q.root / 2)
            self.trace = [self._elbo(self.q)[0]]
        else:
            return
        # One fresh draw far up a steep side would swamp every slope. A narrower q avoids it.
        for _ in range(_MOST_ROUNDS):
            narrower = Normal(q.mean, self.q.root / 2)
            if not self._offer(narrower, self._elbo(narrower)[0]):
                break
        for _ in range(_MOST_ROUNDS):
            before, enough = self.elbo, max(tolerance, _ROUNDING * abs(self.elbo))
            self._measure_units()
            self._match_curvature()
            has_arrived = self._quasi_newton(enough)
            # After a long way the units are stale, and a small slope in them proves nothing.
            self.is_settled = self.elbo - before < (1 if has_arrived else enough)
            if self.is_settled or not np.isfinite(self.q.sd).all():
                return

    @property
    def elbo(self) -> float:
        return self.trace[-1]

    def _elbo(self, q: Normal) -> tuple[float, np.ndarray]:
        """F, and h's gradient at each draw."""
        points = q.points(self._noise)
        if np.isfinite(points).all():
            log_densities, slopes = self._density(points)
            if np.isfinite(elbo := log_densities.mean() + q.entropy) and np.isfinite(slopes.sum()):
                return float(elbo), slopes
        return -np.inf, points

    def _offer(self, q: Normal, elbo: float) -> bool:
        if is_better := elbo > self.elbo:
            self.q = q
            self.trace.append(elbo)
        return is_better

    def _measure_units(self) -> None:
        """Differences of the gradient along the last units, at a pair of opposite draws."""
        elements, axes = self.units
        pair = self.q.points(self._noise[[0, len(self._noise) // 2]])
        for width in _SECANT * 0.01 ** np.arange(4):
            steps = np.zeros((len(elements), len(self.q.mean)))
            steps[:, elements] = width * axes.T
            falls = [self._density(x - steps)[1] - self._density(x + steps)[1] for x in pair]
            bend = (falls[0] + falls[1])[:, elements] @ axes / (4 * width)
            # Far larger values mean that the steps were too long to tell of this place.
            if np.abs(bend).max(initial=0) * width**2 < 1e2:
                scale = np.sqrt(np.maximum(np.abs(np.diag(bend)), _LEAST_CURVATURE))
                values, vectors = np.linalg.eigh((bend + bend.T) / 2 / scale / scale[:, None])
                lengths = np.maximum(np.abs(values), _LEAST_CURVATURE) ** -0.5
                self.units = Units(elements, axes / scale @ (vectors * lengths))
                return
        self.units = Units(elements, np.diag(self.q.sd[elements]))

    def _match_curvature(self) -> None:
        """Try the spread that would be best if h were quadratic."""
        elements, axes = self.units
        if self.q.is_full_rank:
            root = np.linalg.qr(axes.T, mode="r").T
            root *= np.sign(np.diag(root))
        else:
            root = self.q.root.copy()
            root[elements] = 1 / np.linalg.norm(inverse_of(axes), axis=0)
        q = Normal(self.q.mean, root)
        self._offer(q, self._elbo(q)[0])

    def _quasi_newton(self, enough: float) -> bool:
        """Optimise in (a, B), where m = m₀ + P a, and L = L₀ B with B's diagonal in logs."""
        from scipy import optimize

        (elements, axes), start, noise = self.units, self.q, self._noise
        size, sd, floor = len(start.mean), start.sd, self.elbo
        below = np.tril_indices(size if start.is_full_rank else 0, -1)

        def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
            shift, stretch = sd * x[:size], np.exp(x[size : 2 * size] / math.sqrt(2))
            shift[elements] = axes @ x[elements]
            if start.is_full_rank:
                factor = np.diag(stretch)
                factor[below] = x[2 * size :]
                q = Normal(start.mean + shift, start.root @ factor)
            else:
                q = Normal(start.mean + shift, start.root * stretch)
            elbo, slopes = self._elbo(q)
            # SciPy's line search gives up at an infinity, but backs away from a finite wall.
            if elbo < (wall := floor - 10 * (size + abs(self.elbo - floor)) - 1e-3 * abs(floor)):
                return floor - wall, np.zeros(len(x))
            pull = slopes.mean(0)
            in_mean = sd * pull
            in_mean[elements] = pull[elements] @ axes
            if start.is_full_rank:
                in_factor = start.root.T @ (slopes.T @ noise) / len(noise)
                on_diagonal, off_diagonal = np.diag(in_factor), in_factor[below]
            else:
                on_diagonal = start.root * np.einsum("ij,ij->j", slopes, noise) / len(noise)
                off_diagonal = np.zeros(0)
            slope = np.hstack([in_mean, (on_diagonal * stretch + 1) / math.sqrt(2), off_diagonal])
            self._offer(q, elbo)
            if elbo > self.elbo - enough and slope @ slope / 2 < enough:
                raise _Arrived
            return floor - elbo, -slope

        steps = _STEPS_PER_ROUND if len(elements) == size else _STEPS_PER_ROUND_IF_PARTLY_MEASURED
        options = {"maxiter": steps, "maxfun": 2 * steps, "ftol": 0, "gtol": 0, "maxcor": 20}
        with suppress(_Arrived):
            origin = np.zeros(2 * size + len(below[0]))
            optimize.minimize(cost, origin, jac=True, method="L-BFGS-B", options=options)
            return False
        return True


def inverse_of(axes: np.ndarray) -> np.ndarray:
    """P⁻¹, which loses no digits to rows of unlike scales."""
    lengths = np.linalg.norm(axes, axis=1)
    try:
        return np.linalg.inv(axes / lengths[:, None]) / lengths
    except np.linalg.LinAlgError:
        return np.full(axes.shape, np.nan)
