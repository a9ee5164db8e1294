"""Warp-III bridge sampling (Meng and Wong 1996; Meng and Schilling 2002).

The first half of each chain fits a centre m and a factor L. The unnormalised posterior q, warped
to |L| (q(m + Lz) + q(m - Lz)) / 2, keeps its integral Z, has no skew, and is near the standard
normal φ. With l1 and l2 its ratios to φ at the whitened second halves and at normal draws,

    Z = mean(a) / mean(b),   a = l2 / (s1 l2 + s2 Z),   b = 1 / (s1 l1 + s2 Z),

where s1 and s2 are the two samples' shares of the effective draws. The relative variance of Z is
Var a / (N mean(a)²) + Var b / (ESS(b) mean(b)²) (Frühwirth-Schnatter 2004). Where the warp is
nearly exact, that variance lies in tails which the draws seldom reach, so it is measured there.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from unibayes.analysis.evidence import warp as warping
from unibayes.analysis.evidence.estimate import Estimate
from unibayes.errors import InferenceError
from unibayes.numerics.convergence import ess, split
from unibayes.numerics.psis import MOST_PARETO_K, pareto_k

AtRows = Callable[[np.ndarray], np.ndarray]

FEWEST_DRAWS = 20
"""In each chain."""
_PILOT_SHARE = 0.2
_MOST_ALWAYS_DENSE = 500
_POOR_PILOT = 1.0
_MOST_ITERATIONS = 1000
_TOLERANCE = 1e-10
_MOST_ERROR = 0.2
_LEAST_OVERLAP = 0.1
_LEAST_ESS = 100
_ROUNDING = 1e-8
_WIDE_DRAWS = 500


@dataclass(frozen=True, eq=False)
class _Bridge:
    """The fixed point, and the logs of the terms s1 a and s2 Z b, which are at most 0."""

    log_evidence: float
    log_a: np.ndarray
    log_b: np.ndarray
    has_converged: bool

    def error(self, ess_of_b: float) -> float:
        variance = _relative_variance(self.log_a) / self.log_a.size
        return math.sqrt(math.log1p(variance + _relative_variance(self.log_b) / ess_of_b))


def bridge(
    log_density: AtRows, gradient: AtRows, chains: np.ndarray, rng: np.random.Generator
) -> Estimate:
    """The log integral of a density, from draws of it with the shape (chain, draw, coordinate)."""
    early, late = np.array_split(chains, 2, axis=1)
    warp, _ = _best_warp(log_density, gradient, early, rng)
    at_draws = _log_ratios(log_density, warp, warp.whiten(_rows(late)))
    at_normals = _log_ratios(log_density, warp, rng.standard_normal(_rows(late).shape))

    found = _solve(at_draws, at_normals, _effective_size(at_draws, len(chains)))
    ess_of_b = _effective_size(np.exp(found.log_b - found.log_b.max()), len(chains))
    in_tails = _error_in_tails(log_density, warp, found, ess_of_b, rng)
    se = max(found.error(ess_of_b), in_tails)
    return Estimate(found.log_evidence, se, "bridge", tuple(_faults(found, se, ess_of_b)))


def trial_error(
    log_density: AtRows, gradient: AtRows, chains: np.ndarray, rng: np.random.Generator
) -> float:
    """How poorly the draws would bridge, judged on the halves that the estimate will not use."""
    return _best_warp(log_density, gradient, np.array_split(chains, 2, axis=1)[0], rng)[1]


def _best_warp(
    log_density: AtRows, gradient: AtRows, chains: np.ndarray, rng: np.random.Generator
) -> tuple[warping.Warp, float]:
    """The warp with the least error in a small trial, on draws that it was not fitted to."""
    fitting, pilot = map(_rows, np.split(chains, [int(chains.shape[1] * (1 - _PILOT_SHARE))], 1))
    normals = rng.standard_normal(pilot.shape)

    def error(warp: warping.Warp) -> float:
        at_draws = _log_ratios(log_density, warp, warp.whiten(pilot))
        found = _solve(at_draws, _log_ratios(log_density, warp, normals), len(pilot))
        # The overlap still ranks warps that are all too poor for their errors to mean anything.
        return np.nan_to_num(found.error(len(pilot)) / _overlap(found), nan=np.inf)

    slopes = gradient(fitting)
    errors = {warp: error(warp) for warp in warping.candidates(fitting, slopes, dense=False)}
    if not errors:
        raise InferenceError("Bridge sampling needs draws that move. See ub.diagnose(fit).")
    # Correlations cost d³, which a large posterior pays only if it needs them.
    if pilot.shape[1] <= _MOST_ALWAYS_DENSE or min(errors.values()) > _POOR_PILOT:
        errors |= {warp: error(warp) for warp in warping.candidates(fitting, slopes, dense=True)}
    return min(errors.items(), key=lambda pair: pair[1])


def _log_ratios(log_density: AtRows, warp: warping.Warp, z: np.ndarray) -> np.ndarray:
    offsets = warp.offsets(z)
    both = np.logaddexp(log_density(warp.centre + offsets), log_density(warp.centre - offsets))
    log_normal = -0.5 * (np.vecdot(z, z) + z.shape[1] * math.log(2 * math.pi))
    return warp.log_determinant + both - math.log(2) - log_normal


def _solve(at_draws: np.ndarray, at_normals: np.ndarray, effective_draws: float) -> _Bridge:
    log_odds = math.log(effective_draws / at_normals.size)  # log s1 / s2
    log_z, step = float(np.median(at_draws)), math.inf
    for _ in range(_MOST_ITERATIONS):
        log_a = special.log_expit(at_normals - log_z + log_odds)
        log_b = special.log_expit(log_z - at_draws - log_odds)
        step = _log_mean(log_a) - _log_mean(log_b) - log_odds
        if not math.isfinite(step) or abs(step) < _TOLERANCE * max(1, abs(log_z) / 1e3):
            return _Bridge(log_z, log_a, log_b, math.isfinite(step))
        log_z += step
    return _Bridge(log_z, log_a, log_b, False)


def _error_in_tails(
    log_density: AtRows,
    warp: warping.Warp,
    found: _Bridge,
    effective_draws: float,
    rng: np.random.Generator,
) -> float:
    """The least error of any bridge, by importance sampling from a wider normal.

    With p the warped posterior, its square is the integral of (p - φ)² / (ESS p + N φ).
    """
    size = len(warp.centre)
    width = math.sqrt(1 + 2 / math.sqrt(size))  # The weights stay even in any dimension.
    normals = rng.standard_normal((_WIDE_DRAWS, size))
    log_phi = size * math.log(width) - (width**2 - 1) * np.vecdot(normals, normals) / 2
    with np.errstate(all="ignore"):
        log_p = log_phi + _log_ratios(log_density, warp, width * normals) - found.log_evidence
        # No one draw may stand for more than the whole posterior.
        p, phi = np.minimum(np.exp(log_p), _WIDE_DRAWS), np.exp(log_phi)
        return math.sqrt(np.mean((p - phi) ** 2 / (effective_draws * p + found.log_a.size * phi)))


def _faults(found: _Bridge, se: float, ess_of_b: float) -> Iterator[str]:
    remedy = "Raise `draws`, reparameterise towards a normal posterior, or use method='smc'."
    if not found.has_converged:
        yield f"The bridge iteration did not converge. {remedy}"
    elif not se <= _MOST_ERROR:
        yield f"The posterior and the normal overlap too little for the error to hold. {remedy}"
    elif _overlap(found) < _LEAST_OVERLAP:
        # The terms are bounded, so a tail can hide much only if their mean is far below the bound.
        k = max(pareto_k(found.log_a), pareto_k(found.log_b))
        if k > MOST_PARETO_K:
            yield f"A few draws carry the bridge (Pareto k is {k:.2f}). {remedy}"
    # Where the warp is exact, the terms differ by rounding alone and their ESS means nothing.
    if ess_of_b < _LEAST_ESS and se > _ROUNDING:
        yield f"The bridge rests on {ess_of_b:.0f} effective draws. Raise `draws`."


def _overlap(found: _Bridge) -> float:
    """mean(a), which is 1 for equal densities and 0 for disjoint ones."""
    return max(math.exp(_log_mean(found.log_a)) + math.exp(_log_mean(found.log_b)), 1e-300)


def _effective_size(values: np.ndarray, chains: int) -> float:
    with np.errstate(all="ignore"):
        size = ess(split(values.reshape(1, chains, -1)))[0]
    return float(np.fmin(size, values.size))


def _relative_variance(logs: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(np.exp(logs - _log_mean(logs)).var(ddof=1))


def _log_mean(logs: np.ndarray) -> float:
    top = float(logs.max())
    return top + math.log(np.exp(logs - top).mean()) if math.isfinite(top) else top


def _rows(chains: np.ndarray) -> np.ndarray:
    return chains.reshape(-1, chains.shape[-1])
