"""A likelihood with its random effects integrated out by Laplace's method.

With h the log joint, û(θ) its mode over the d coordinates of the effects, and H minus its Hessian
in them there,

    f(θ) = h(θ, û) + (d / 2) log 2π - (1 / 2) log det H.

It is exact when h is quadratic. The gradient of the last term is -(1 / 2) tr(H⁻¹ dH), which needs
H⁻¹ only where H has entries, and dû/dθ = H⁻¹ ∂²h/∂u∂θ carries it through the mode (Kristensen,
Nielsen, Berg, Skaug and Bell 2016, "TMB").
"""

from dataclasses import dataclass

import numpy as np

from unibayes.algorithms.likelihood.joint import Joint
from unibayes.algorithms.likelihood.quadrature import Rule
from unibayes.algorithms.optimize.surface import Split
from unibayes.dist.special import LOG_TAU
from unibayes.numerics.sparse_cholesky import Factor

_MOST_NEWTON_STEPS = 100
_MOST_HALVINGS = 40
_MOST_STALLS = 10  # Newton's method stalls at a corner, and at absurd parameters now and then.
_GAIN_SOUGHT = 1e-19
_GAIN_ALLOWED = 1e-7  # Below it, log densities are too rough to judge a step.
_PROBE = 1e-4  # In standard errors.
# Above so many effects a Hessian takes one-sided differences, and serves within a wider radius.
_MANY_EFFECTS = 1000


@dataclass
class Mode:
    """The effects' conditional mode at some parameters, and what has been computed there."""

    x: np.ndarray
    log_joint: float
    joint_slope: np.ndarray
    entries: np.ndarray
    factor: Factor
    value: float = -np.inf
    slope: np.ndarray | None = None
    drift: np.ndarray | None = None
    """dû/dθ."""
    ridge: np.ndarray | None = None
    """The Hessian of h(θ, û(θ))."""


class LaplaceMarginal(Split):
    """f and its derivatives. A quadrature `rule` around the mode corrects them."""

    def __init__(self, joint: Joint, rule: Rule | None = None, near: Mode | None = None) -> None:
        self.joint, self.rule, self._outer = joint, rule, joint.outer
        self._anchor = near
        """Where the search for the next mode starts from."""
        self._stalls = 0
        self._last: tuple[bytes, Mode | None] | None = None
        self._hessian: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def mode(self, theta: np.ndarray) -> Mode | None:
        """None where the effects have no smooth mode."""
        if self._last is None or self._last[0] != theta.tobytes():
            with np.errstate(all="ignore"):
                if (mode := self._find_mode(theta)) is not None:
                    volume = self.joint.pattern.size * LOG_TAU - mode.factor.log_determinant
                    mode.value = mode.log_joint + volume / 2
                    mode.value += self.rule.correction(mode.x, mode.entries) if self.rule else 0
            self._last = theta.tobytes(), mode if mode and np.isfinite(mode.value) else None
        return self._last[1]

    @property
    def nodes(self) -> int:
        return self.rule.nodes if self.rule else 1

    def point(self, theta: np.ndarray) -> np.ndarray:
        """The parameters, and the effects at their mode."""
        mode = self.mode(theta)
        assert mode is not None
        return mode.x

    def value(self, rows: np.ndarray) -> np.ndarray:
        return np.array([mode.value if (mode := self.mode(x)) else -np.inf for x in rows])

    def value_and_grad(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        if (mode := self.mode(theta)) is None:
            return -np.inf, np.zeros(len(theta))
        if mode.slope is None:
            with np.errstate(all="ignore"):
                mode.slope = self._slope(mode)
        return mode.value, mode.slope

    def leading_part(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and Hessian of h(θ, û(θ)), which cost no further factorisation."""
        mode, outer = self.mode(theta), self._outer
        assert mode is not None
        if mode.ridge is None:
            axes = (np.eye(1, len(mode.x), i)[0] for i in range(outer))
            rows = np.array([self.joint.hessian_times(mode.x, axis) for axis in axes])
            mode.drift = mode.factor.solve(rows[:, outer:].T)
            mode.ridge = rows[:, :outer] + rows[:, outer:] @ mode.drift
        self._anchor = mode
        return mode.joint_slope[:outer], mode.ridge

    def hessian(self, theta: np.ndarray) -> np.ndarray:
        """By differences of the gradient, along axes on which the leading part is round."""
        is_cheap = self.joint.pattern.size <= _MANY_EFFECTS
        if self._hessian is not None:
            where, to_axes, hessian = self._hessian
            if np.abs(to_axes @ (theta - where)).max() < _PROBE * (0.01 if is_cheap else 30):
                return hessian
        if self.value_and_grad(theta)[0] == -np.inf:
            return np.zeros((len(theta), len(theta)))
        axes = round_axes(self.leading_part(theta)[1], theta)
        hessian = hessian_by_differences(self, theta, axes, is_cheap)
        self._hessian = theta.copy(), np.linalg.inv(axes), hessian
        return hessian

    def _slope(self, mode: Mode) -> np.ndarray:
        joint, outer, slope = self.joint, self._outer, mode.joint_slope
        # An entry off the diagonal stands for two.
        weights = -mode.factor.inverse_entries() * np.where(joint.is_diagonal, 0.5, 1.0)
        if self.rule:
            in_point, in_entries = self.rule.slopes(mode.x, mode.entries)
            slope, weights = slope + in_point, weights + in_entries
        slope = slope + joint.slope_of_entries(mode.x, weights)
        back = np.concatenate([np.zeros(outer), mode.factor.solve(slope[outer:])])
        return slope[:outer] + joint.hessian_times(mode.x, back)[:outer]

    def _find_mode(self, theta: np.ndarray) -> Mode | None:
        """From where the last mode would have drifted to, or else from the prior's centre."""
        if (near := self._anchor) is not None:
            old, u = near.x[: self._outer], near.x[self._outer :]
            moved = u if near.drift is None else u + near.drift @ (theta - old)
            if (mode := self.mode_from(np.concatenate([theta, moved]))) is not None:
                return mode
        return self.mode_from(self.joint.typical(theta))

    def mode_from(self, x: np.ndarray) -> Mode | None:
        """Newton's method in the effects, from a point."""
        joint, outer, last_gain = self.joint, self._outer, np.inf
        factor, is_damped = None, False
        log_joint, slope, entries = joint.expand(x)
        if log_joint == -np.inf:
            return None
        for _ in range(_MOST_NEWTON_STEPS):
            if factor is None or not joint.is_quadratic:
                factor, is_damped = self._factorize(entries)
            if factor is None or (is_damped and joint.is_quadratic):
                return None
            step = np.concatenate([np.zeros(outer), factor.solve(slope[outer:])])
            gain, rough = slope @ step / 2, _GAIN_ALLOWED + 1e-12 * abs(log_joint)
            if gain < _GAIN_SOUGHT or last_gain / 4 < gain < rough:
                return None if is_damped else Mode(x, log_joint, slope, entries, factor)
            for length in 0.5 ** np.arange(_MOST_HALVINGS):
                ahead = joint.expand(x + length * step)
                if ahead[0] > log_joint - (gain < rough):
                    break
            else:
                break
            x, last_gain, (log_joint, slope, entries) = x + length * step, gain, ahead
        self._stalls += 1
        if self._stalls > _MOST_STALLS and joint.may_have_corners:
            raise joint.no_smooth_mode()
        return None

    def _factorize(self, entries: np.ndarray) -> tuple[Factor | None, bool]:
        """Where h is not concave, a heavier diagonal still leads uphill (Levenberg 1944)."""
        diagonal = self.joint.is_diagonal * (np.abs(entries) + 1)
        for damping in (0, 0.01, 0.1, 1.1, 10, 1e3):
            if (factor := self.joint.pattern.factorize(entries + damping * diagonal)) is not None:
                return factor, damping > 0
        return None, True


def hessian_by_differences(
    density: Split, theta: np.ndarray, axes: np.ndarray, is_central: bool
) -> np.ndarray:
    """From the gradient, a short way along each of the `axes`."""
    to_axes, steps, here = np.linalg.inv(axes), _PROBE * axes.T, density.value_and_grad(theta)[1]
    rises = np.array([density.value_and_grad(theta + step)[1] for step in steps]) - here
    if is_central:
        rises = (rises + here - [density.value_and_grad(theta - step)[1] for step in steps]) / 2
    half = rises @ axes / _PROBE / 2
    return to_axes.T @ (half + half.T) @ to_axes


def round_axes(hessian: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Columns about a standard error long, and no longer than 1 or `theta` in any coordinate."""
    extent = np.maximum(np.abs(theta), 1)
    scale = np.maximum(np.sqrt(np.abs(np.diag(hessian))), 1 / extent)
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian / scale / scale[:, None]))
    axes = vectors / scale[:, None]
    return axes / np.maximum(np.sqrt(np.abs(values)), np.abs(axes / extent[:, None]).max(0))
