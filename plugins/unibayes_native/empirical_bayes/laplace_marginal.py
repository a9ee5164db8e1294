"""The log density of some latents, with the others integrated out by Laplace's method.

With h the log joint, m(φ) its mode over the d coordinates u that are integrated, and H minus its
Hessian in u there,

    f(φ) = h(m, φ) + (d / 2) log 2π - (1 / 2) log det H.

If H⁻¹ = Σ cⱼcⱼᵀ, the last term's gradient is half the sum of the second differences of ∇h along
the cⱼ. The chain rule through m(φ) does the rest (Kristensen et al. 2016, "TMB").
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.algorithms.optimize.ascent import Ascent
from unibayes.algorithms.optimize.surface import Surface
from unibayes.density import Starts, Unconstrained
from unibayes.density.terms import add_up
from unibayes.engine.compiler import LogDensity
from unibayes.errors import UnsupportedError
from unibayes.language import Model

_MOST_NEWTON_STEPS = 50
_MOST_FAILURES = 10  # A search may stray where there is no mode, but not often.
_GAIN_SOUGHT = 1e-16
_GAIN_ALLOWED = 1e-8  # Below it, log densities are too rough to judge a step.
_PROBE = 3e-3  # In standard deviations.


class _Mode(NamedTuple):
    x: np.ndarray
    """All the coordinates."""
    precision: np.ndarray
    """Minus the Hessian in all of them."""
    root: np.ndarray
    """The cⱼ, as columns."""
    log_density: float
    slope: np.ndarray


class LaplaceMarginal(LogDensity):
    """f and its derivatives. `joint` is the model's log joint, with every Jacobian."""

    def __init__(self, model: Model, outer: Collection[str], joint: LogDensity) -> None:
        self.space = space = Unconstrained(model)
        self._joint, self._surface = joint, Surface.of(joint, space)
        is_outer = np.isin(space.labels, list(outer))
        self.outer, self._inner = np.flatnonzero(is_outer), np.flatnonzero(~is_outer)
        blocks = [block for block in space.blocks if block.latent.name in outer]
        (jacobian,) = space.in_coordinates([add_up([block.log_jacobian for block in blocks])])
        self._jacobian = [jacobian, *graph.gradient(jacobian, [block.free for block in blocks])]
        self._centre = space.unconstrain(
            Starts(model, space.blocks).draw([np.random.default_rng(0)])
        )[0]
        self._best: _Mode | None = None
        self._failures = 0
        self._last: tuple[bytes, _Mode | None] = (b"", None)

    def value_and_grad(self, phi: np.ndarray) -> tuple[float, np.ndarray]:
        mode = self._mode(phi)
        return (-np.inf, np.zeros(len(phi))) if mode is None else (mode.log_density, mode.slope)

    def hessian(self, phi: np.ndarray) -> np.ndarray:
        if (mode := self._mode(phi)) is None:
            return np.zeros((len(phi), len(phi)))
        # The curvature of h along its ridge says how long a step is short.
        ties = mode.root.T @ mode.precision[np.ix_(self._inner, self.outer)]
        bend = np.abs(np.diag(mode.precision)[self.outer] - (ties**2).sum(0))
        extent = np.where(self._surface.is_bounded[self.outer], 1, np.maximum(np.abs(phi), 1))
        steps = _PROBE / np.maximum(np.sqrt(bend), 1 / extent)
        rows = [
            self.value_and_grad(phi + s)[1] - self.value_and_grad(phi - s)[1]
            for s in np.diag(steps)
        ]
        half = np.array(rows) / steps[:, None] / 4
        return half + half.T

    def scores(self, x: np.ndarray) -> np.ndarray:
        """The gradient of h in φ, at each row of all the coordinates."""
        return self._joint.value_and_grad(x)[1][:, self.outer] - self._jacobian_at(x[0])[1]

    def _jacobian_at(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """That of φ alone, which f leaves out: φ is maximised, not integrated."""
        value, *slopes = self.space.evaluate(self._jacobian, x)
        return float(value), np.concatenate(slopes, axis=None)

    def _mode(self, phi: np.ndarray) -> _Mode | None:
        if self._last[0] == phi.tobytes():
            return self._last[1]
        start = (self._centre if self._best is None else self._best.x).copy()
        start[self.outer] = phi
        with np.errstate(all="ignore"):
            if (mode := self._by_newton(start)) is None:
                inner = self._surface.holding(start, self.outer)
                ascent = Ascent(inner, start[self._inner], with_hessian=False)
                start[self._inner] = ascent.x
                mode = self._by_newton(start)
                self._failures += mode is None and ascent.log_density > -np.inf
        if self._failures > _MOST_FAILURES:
            names = list(dict.fromkeys(self.space.labels[i] for i in self._inner))
            raise UnsupportedError(
                f"{names} cannot be integrated out exactly, nor by Laplace's method, which finds "
                "no smooth mode in them. Look for `abs`, a Laplace density or a flat direction, or "
                "use NUTS on the whole model."
            )
        if mode is not None and (self._best is None or mode.log_density > self._best.log_density):
            self._best = mode
        self._last = phi.tobytes(), mode
        return mode

    def _by_newton(self, x: np.ndarray) -> _Mode | None:
        from scipy import linalg

        inner, last_gain = self._inner, np.inf
        for _ in range(_MOST_NEWTON_STEPS):
            log_density, slope = self._surface.value_and_grad(x)
            if log_density == -np.inf:
                return None
            precision = self._surface.precision(x)
            try:
                factor = np.linalg.cholesky(precision[np.ix_(inner, inner)])
            except np.linalg.LinAlgError:
                return None
            step = np.zeros(len(x))
            step[inner] = linalg.cho_solve((factor, True), slope[inner], check_finite=False)
            gain = slope @ step / 2
            if gain < _GAIN_SOUGHT or last_gain / 4 < gain < _GAIN_ALLOWED:
                root = linalg.lapack.dtrtri(factor, lower=True)[0].T
                return self._at_mode(x, log_density, slope, precision, root)
            for length in 0.5 ** np.arange(30):
                if (
                    gain < _GAIN_ALLOWED
                    or self._surface.log_density(x + length * step) > log_density
                ):
                    break
            else:
                return None
            x, last_gain = x + length * step, gain
        return None

    def _at_mode(
        self,
        x: np.ndarray,
        log_density: float,
        slope: np.ndarray,
        precision: np.ndarray,
        root: np.ndarray,
    ) -> _Mode:
        inner, outer = self._inner, self.outer
        probes = np.zeros((len(inner), len(x)))
        probes[:, inner] = _PROBE * root.T
        ahead, behind = (self._joint.value_and_grad(x + side)[1] for side in (probes, -probes))
        slope = slope + (ahead + behind - 2 * slope).sum(0) / (2 * _PROBE**2)
        slope = slope[outer] - precision[np.ix_(outer, inner)] @ (root @ (root.T @ slope[inner]))
        log_density += len(inner) / 2 * math.log(2 * math.pi) + np.log(np.diag(root)).sum()
        jacobian, its_slope = self._jacobian_at(x)
        return _Mode(x, precision, root, log_density - jacobian, slope - its_slope)
