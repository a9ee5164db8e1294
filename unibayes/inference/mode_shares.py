"""Join chains that ran in different modes, so that each mode has its due share of the draws.

Space is divided into a region for each mode. The draws in a region are the posterior there, whether
or not a chain ever leaves it. Its mass Z comes from the geometric bridge (Meng and Wong 1996)
between the density p and a normal q that is fitted to other draws in the region:

    Z = E_q[√(p / q) in the region] / E_p[√(q / p)].

Each draw of the result then picks a region by its mass, and takes that region's next draw.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from unibayes.algorithms.modes.lbfgs import values_and_grads
from unibayes.algorithms.modes.mass import Mode
from unibayes.algorithms.modes.search import SEARCH_STREAM
from unibayes.engine import ONE_BLAS_THREAD, Context, Draws
from unibayes.inference.mode_starts import Modes
from unibayes.numerics.convergence import convergence, ess, split
from unibayes.numerics.weights import log_mean, normalized
from unibayes.results import Problem

_FEWEST_IN_A_REGION = 8
_FEWEST_TO_REFIT = 100
_ASTRAY = 10.0  # Times the mean squared distance under a normal.
_SAME_PLACE = 1.0  # In the sum of two chains' standard deviations.
_BRIDGE_DRAWS = 4000
_FREELY_MIXING = 0.25  # The ESS of being in a region, as a share of the draws.
_MOST_SHARE_ERROR = 0.02
_MOST_MISSED = 0.02
_MOST_R_HAT = 1.05
_REMEDY = "Use method='smc', or raise `tune` and `draws`"


def in_due_shares(found: Modes, draws: Draws, chains: int, context: Context) -> Draws:
    """So many chains, from that many for each mode, in the order of `found.starts`."""
    x = found.smooth.space.unconstrain(draws.values)
    rows, length = x.reshape(-1, x.shape[-1]), x.shape[1]
    if not draws.interrupted and length >= _FEWEST_TO_REFIT and _have_strayed(found, x):
        found = _refitted(found, x)
    draws = dataclasses.replace(draws, problems=[*draws.problems, *found.problems])
    regions = _regions(found, rows)
    pools = [np.flatnonzero(regions == k) for k in range(len(found.modes))]
    if draws.interrupted or len(pools) == 1 or _mix_freely(regions.reshape(-1, length)[:chains]):
        return _picked(draws, np.arange(chains * length).reshape(chains, length))

    *_, rng = context.generators(3, stream=SEARCH_STREAM)
    with ONE_BLAS_THREAD, np.errstate(all="ignore"):
        log_masses, errors = np.transpose(
            [_bridge(found, k, rows[pool], rng) for k, pool in enumerate(pools)]
        )
    if not np.isfinite(log_masses).any():  # There are too few draws to weigh anything by.
        log_masses = np.where(list(map(len, pools)), [x.log_mass for x in found.modes], -np.inf)
    shares = normalized(log_masses)
    chosen = rng.choice(len(shares), chains * length, p=shares)
    picks = np.empty(chains * length, dtype=int)
    for k, pool in enumerate(pools):
        count = np.sum(chosen == k)
        picks[chosen == k] = pool[np.arange(count) * len(pool) // max(count, 1)]
    note = ", ".join(f"{share:.1%}" for share in shares)
    return dataclasses.replace(
        _picked(draws, picks.reshape(chains, length)),
        attrs={**draws.attrs, "modes": shares},
        notes=[*draws.notes, f"chains ran in {len(shares)} modes, which hold {note} of the draws"],
        problems=[*draws.problems, *_doubts(found, x, regions, shares, errors)],
    )


def _have_strayed(found: Modes, x: np.ndarray) -> bool:
    """Whether some chain is far from every mode, as when those were spikes with little mass."""
    some = x[:, :: 1 + x.shape[1] // _FEWEST_TO_REFIT]
    rows = some.reshape(-1, x.shape[-1])
    squares = np.min([(mode.standardized(rows) ** 2).sum(1) for mode in found.modes], 0)
    return bool(np.median(squares.reshape(len(x), -1), 1).max() > _ASTRAY * (x.shape[-1] + 2))


def _refitted(found: Modes, x: np.ndarray) -> Modes:
    """In place of the modes, a normal for each group of chains that went to the same place."""
    means, sds, groups = x.mean(1), x.std(1), list[list[int]]()
    for i in range(len(x)):
        for group in groups:
            if (abs(means[i] - means[group[0]]) <= _SAME_PLACE * (sds[i] + sds[group[0]])).all():
                group.append(i)
                break
        else:
            groups.append([i])
    modes = []
    for rows in (np.concatenate(x[group]) for group in groups):
        size, cov = rows.shape[1], np.atleast_2d(np.cov(rows.T))
        floor = np.diag(size / len(rows) * cov.diagonal() + np.finfo(float).tiny)
        root = np.linalg.cholesky(cov + floor)
        some = rows[:: 1 + len(rows) // _FEWEST_TO_REFIT]
        height = values_and_grads(found.smooth.density, some)[0].mean() + size / 2
        log_mass = height + size / 2 * np.log(2 * np.pi) + np.linalg.slogdet(root)[1]
        modes.append(Mode(rows.mean(0), root, height, log_mass, is_firm=True))
    modes.sort(key=lambda mode: -mode.log_mass)
    return Modes(found.smooth, modes, found.problems * (len(modes) >= len(found.modes)))


def _regions(found: Modes, rows: np.ndarray) -> np.ndarray:
    """The nearest mode to each row, in that mode's own standard deviations."""
    return np.argmin([np.linalg.norm(x.standardized(rows), axis=1) for x in found.modes], 0)


def _mix_freely(regions: np.ndarray) -> bool:
    visited = np.unique(regions)
    if len(visited) < 2 or regions.shape[1] < _FEWEST_IN_A_REGION:
        return False
    is_in = (regions == visited[:, None, None]).astype(float)
    is_reached = (is_in.any(-1)).all()  # Every chain has been everywhere.
    return bool(is_reached and ess(split(is_in)).min() > _FREELY_MIXING * regions.size)


def _bridge(
    found: Modes, region: int, rows: np.ndarray, rng: np.random.Generator
) -> tuple[float, float]:
    """The log mass of a region, up to a constant, and its standard error."""
    if len(rows) < _FEWEST_IN_A_REGION:
        return -np.inf, 0.0
    mode, size = found.modes[region], rows.shape[1]
    fitted, held = np.array_split(mode.standardized(rows), 2)
    centre = fitted.mean(0)
    scatter = (fitted - centre).T @ (fitted - centre)
    factor = np.linalg.cholesky((scatter + size * np.eye(size)) / (len(fitted) + size))
    log_volume = np.linalg.slogdet(mode.root @ factor)[1]

    def half_log_ratio(z: np.ndarray) -> np.ndarray:
        x = mode.loc + (centre + z @ factor.T) @ mode.root.T
        log_p = values_and_grads(found.smooth.density, x)[0]
        log_ratio = log_p + np.vecdot(z, z) / 2 + log_volume
        return np.where(_regions(found, x) == region, log_ratio / 2, -np.inf)

    above = half_log_ratio(rng.standard_normal((_BRIDGE_DRAWS, size)))
    below = -half_log_ratio(np.linalg.solve(factor, (held - centre).T).T)[
        :: 1 + len(held) // _BRIDGE_DRAWS
    ]
    below = below[np.isfinite(below)]
    if not len(below) or above.max() == -np.inf:
        return mode.log_mass - size / 2 * np.log(2 * np.pi), np.inf
    variance = sum((normalized(terms) ** 2).sum() - 1 / len(terms) for terms in (above, below))
    return log_mean(above) - log_mean(below), float(np.sqrt(max(variance, 0)))


def _picked(draws: Draws, picks: np.ndarray) -> Draws:
    def pick(column: np.ndarray) -> np.ndarray:
        return column[np.divmod(picks, column.shape[1])]

    return dataclasses.replace(
        draws,
        values={name: pick(column) for name, column in draws.values.items()},
        stats={name: pick(column) for name, column in draws.stats.items()},
    )


def _doubts(
    found: Modes, x: np.ndarray, regions: np.ndarray, shares: np.ndarray, errors: np.ndarray
) -> Iterator[Problem]:
    first, second = found.modes[:2]
    apart = np.abs(second.loc - first.loc) / np.linalg.norm(first.root, axis=1)
    name = found.smooth.space.labels[apart.argmax()]
    expected = normalized(np.array([mode.log_mass for mode in found.modes]))
    if (missed := expected[shares == 0].sum()) > _MOST_MISSED:
        cause = f"no chain stayed in a mode that seems to hold {missed:.0%} of the posterior"
        yield Problem(name, cause, _REMEDY)
    elif (error := (shares * (1 - shares) * np.minimum(errors, 10)).max()) > _MOST_SHARE_ERROR:
        cause = f"the posterior has several modes, and their shares are unsure by {error:.0%}"
        yield Problem(name, cause, _REMEDY)
    # Once the modes are shuffled together, the gaps between them would hide this.
    for k in np.flatnonzero(shares > _MOST_MISSED):
        inside = x[(regions.reshape(x.shape[:2]) == k).all(1)]
        r_hat = np.nan_to_num(convergence(np.moveaxis(inside, -1, 0)).r_hat) if len(inside) else 0
        if np.max(r_hat) > _MOST_R_HAT:
            cause = f"the chains within one of the modes differ: R-hat is {np.max(r_hat):.2f}"
            yield Problem(found.smooth.space.labels[np.argmax(r_hat)], cause, _REMEDY)
            return
