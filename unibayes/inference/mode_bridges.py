"""The mass of each mode's region, from the draws in it.

It comes from the geometric bridge (Meng and Wong 1996) between the density p and another, q:

    Z / Z_q = E_q[√(p / q) in the region] / E_p[√(q / p)].

q is a normal that is fitted to other draws in the region. With too many coordinates for that, it is
the posterior in another region, moved onto this one: whatever the two have in common then cancels.
"""

import dataclasses

import numpy as np

from unibayes.algorithms.modes.mass import Mode
from unibayes.engine.compiler import values_and_grads
from unibayes.inference.mode_starts import Modes
from unibayes.numerics.weights import log_mean, normalized

FEWEST_IN_A_REGION = 8
_DRAWS, _DRAWS_MOVED = 4000, 1000
_FEW_TERMS = 0.1  # The variance of a log mean that about ten terms carry.
_MIRRORED = 0.05


def regions_of(found: Modes, rows: np.ndarray) -> np.ndarray:
    """For each row, the mode whose normal is highest there."""
    depths = [(x.standardized(rows) ** 2).sum(1) / 2 + x.log_volume for x in found.modes]
    return np.argmin(depths, 0)


def log_masses_of(found: Modes, pools: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """From each region's draws: a row of log masses, less a constant, and a row of their errors."""
    fullest = int(np.argmax(list(map(len, pools))))

    def weighed(k: int) -> tuple[float, float]:
        if len(pools[k]) < FEWEST_IN_A_REGION:
            return -np.inf, 0.0
        mode, base = found.modes[k], found.modes[fullest]
        if mode.root.ndim == 2:
            guess = mode.log_mass - len(mode.loc) / 2 * np.log(2 * np.pi)
            return _bridged(*_against_a_normal(found, k, pools[k], rng), guess)
        if k == fullest:
            return 0.0, 0.0
        above, below = (_moved(found, i, j, pools[i]) for i, j in ((fullest, k), (k, fullest)))
        return _bridged(above, below, mode.log_mass - base.log_mass)

    return np.transpose([weighed(k) for k in range(len(pools))])


def _bridged(above: np.ndarray, below: np.ndarray, guess: float) -> tuple[float, float]:
    """From the logs of the terms of the two means."""
    if not (np.isfinite(above).any() and np.isfinite(below).any()):
        return guess, np.inf
    variance = sum((normalized(terms) ** 2).sum() - 1 / len(terms) for terms in (above, below))
    # Where a few terms carry a mean, their variance says nothing, and only their spread does.
    spread = max(1, below[np.isfinite(below)].std())
    error = np.sqrt(max(variance, 0)) if variance < _FEW_TERMS else spread
    return log_mean(above) - log_mean(below), float(error)


def _against_a_normal(
    found: Modes, region: int, rows: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    fitted, held = np.array_split(rows, 2)
    normal = _fitted_normal(found.modes[region], fitted)

    def half_log_ratio(x: np.ndarray, z: np.ndarray) -> np.ndarray:
        return (_log_density_in(found, region, x) + np.vecdot(z, z) / 2 + normal.log_volume) / 2

    z, held = rng.standard_normal((_DRAWS, rows.shape[1])), held[:: 1 + len(held) // _DRAWS]
    below = -half_log_ratio(held, normal.standardized(held))
    return half_log_ratio(normal.at(z), z), below[np.isfinite(below)]


def _fitted_normal(mode: Mode, rows: np.ndarray) -> Mode:
    """The draws' covariance is shrunk to the mode's own, by as much as its two halves differ."""
    z = mode.standardized(rows)
    centre, (count, size) = z.mean(0), z.shape
    first, second = (x.T @ x / len(x) - np.eye(size) for x in np.array_split(z - centre, 2))
    noise = ((first - second) ** 2).sum() / ((first + second) ** 2).sum()
    kept = np.clip(1 - noise, 0, count / (count + size))
    factor = np.linalg.cholesky(np.eye(size) + kept * (first + second) / 2)
    return dataclasses.replace(mode, loc=mode.at(centre), root=mode.root @ factor)


def _moved(found: Modes, source: int, target: int, rows: np.ndarray) -> np.ndarray:
    """Half the change in log density, where draws go to the same place around another mode."""
    a, b, rows = found.modes[source], found.modes[target], rows[:: 1 + len(rows) // _DRAWS_MOVED]
    z = a.standardized(rows)
    for part in found.smooth.space.slices.values():
        if np.linalg.norm((a.loc + b.loc)[part]) < _MIRRORED * np.linalg.norm(
            (a.loc - b.loc)[part]
        ):
            z[:, part] *= -1
    after = _log_density_in(found, target, b.at(z)) + b.log_volume - a.log_volume
    change = after - values_and_grads(found.smooth.density, rows)[0]
    return np.where(change < np.inf, change / 2, -np.inf)


def _log_density_in(found: Modes, region: int, x: np.ndarray) -> np.ndarray:
    log_density = values_and_grads(found.smooth.density, x)[0]
    return np.where(
        (regions_of(found, x) == region) & found.signs.are_folded(x), log_density, -np.inf
    )
