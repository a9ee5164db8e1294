"""Join chains that ran in different modes, so that each mode has its due share of the draws.

Space is divided into a region for each mode. The draws in a region are the posterior there, whether
or not a chain ever leaves it. Each draw of the result picks a region by its mass, and takes that
region's next draw. Modes that are mirror images are folded into one, and each draw then takes its
signs by chance.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
from scipy import special

from unibayes.algorithms.modes.mass import MOST_COORDINATES, Mode
from unibayes.algorithms.modes.search import SEARCH_STREAM
from unibayes.engine import ONE_BLAS_THREAD, Context, Draws
from unibayes.engine.compiler import values_and_grads
from unibayes.inference.mode_bridges import FEWEST_IN_A_REGION, log_masses_of, regions_of
from unibayes.inference.mode_starts import Modes
from unibayes.numerics.convergence import convergence, ess, split
from unibayes.numerics.weights import normalized
from unibayes.results import Problem

_FEWEST_TO_REFIT = 100
_DRAWS_CHECKED = 200
_ASTRAY = 10.0  # Times the mean squared distance under a normal.
_SAME_PLACE = 1.0  # In the sum of two chains' standard deviations.
_FREELY_MIXING = 0.25  # The ESS of being in a region, as a share of the draws.
_MOST_SHARE_ERROR = 0.02
_MOST_MISSED = 0.02
_MOST_R_HAT = 1.05
_REMEDY = "Use method='smc', or raise `tune` and `draws`"


def in_due_shares(found: Modes, draws: Draws, chains: int, context: Context) -> Draws:
    """So many chains, from that many for each mode, in the order of `found.starts`."""
    if len(found.modes) > 1:
        draws = _joined(found, draws, chains, context)
    else:
        draws = dataclasses.replace(draws, problems=[*draws.problems, *found.problems])
    return _with_signs_by_chance(found, draws, context) if found.signs else draws


@np.errstate(all="ignore")
def _with_signs_by_chance(found: Modes, draws: Draws, context: Context) -> Draws:
    space, signs = found.smooth.space, found.signs
    *_, rng = context.generators(4, stream=SEARCH_STREAM)
    x = space.unconstrain(draws.values)
    rows = x.reshape(-1, space.size)
    rows = signs.folded(rows[:: 1 + len(rows) // _DRAWS_CHECKED])
    # Between the draws too: their side may have a hole that its image lacks.
    rows = np.vstack([rows, rows + rows.std(0) * rng.standard_normal(rows.shape)])
    if not signs.hold_at(found.smooth.density, rows):
        cause = "the posterior has modes that are nearly mirror images, and the draws may miss some"
        problem = Problem(space.labels[signs.pivots[0]], cause, "Use method='smc'")
        return dataclasses.replace(draws, problems=[*draws.problems, problem])
    images, stats = signs.scattered(x, rng), dict(draws.stats)
    values = {
        name: np.where(np.isfinite(value), value, draws.values[name])
        for name, value in space.constrain(images).items()
    }
    if "lp" in stats:  # It lacks the Jacobian, which may be unlike at a scale and its reciprocal.
        before, after = (space.evaluate([space.log_jacobian], at)[0] for at in (x, images))
        stats["lp"] = stats["lp"] + np.nan_to_num(before - after, posinf=0, neginf=0)
    names = ", ".join(map(repr, dict.fromkeys(np.array(space.labels)[signs.flips.any(0)].tolist())))
    note = f"signs of {names} are not identified: the draws cover {2 ** len(signs)} mirror images"
    return dataclasses.replace(
        draws, values={**draws.values, **values}, stats=stats, notes=[*draws.notes, note]
    )


def _joined(found: Modes, draws: Draws, chains: int, context: Context) -> Draws:
    x = found.signs.folded(found.smooth.space.unconstrain(draws.values))
    rows, length = x.reshape(-1, x.shape[-1]), x.shape[1]
    if not draws.interrupted and length >= _FEWEST_TO_REFIT and _have_strayed(found, x):
        found = _refitted(found, x)
    draws = dataclasses.replace(draws, problems=[*draws.problems, *found.problems])
    regions = regions_of(found, rows)
    pools = [np.flatnonzero(regions == k) for k in range(len(found.modes))]
    if draws.interrupted or len(pools) == 1 or _mix_freely(regions.reshape(-1, length)[:chains]):
        return _picked(draws, np.arange(chains * length).reshape(chains, length))

    *_, rng = context.generators(3, stream=SEARCH_STREAM)
    with ONE_BLAS_THREAD, np.errstate(all="ignore"):
        log_masses, errors = log_masses_of(found, [rows[pool] for pool in pools], rng)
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
        size = rows.shape[1]
        if size > MOST_COORDINATES:
            root = rows.std(0) + np.finfo(float).tiny
        else:
            cov = np.atleast_2d(np.cov(rows.T))
            floor = np.diag(size / len(rows) * cov.diagonal() + np.finfo(float).tiny)
            root = np.linalg.cholesky(cov + floor)
        some = rows[:: 1 + len(rows) // _FEWEST_TO_REFIT]
        height = values_and_grads(found.smooth.density, some)[0].mean() + size / 2
        mode = Mode(rows.mean(0), root, height, height + size / 2 * np.log(2 * np.pi), is_firm=True)
        mode.log_mass += mode.log_volume
        modes.append(mode)
    modes.sort(key=lambda mode: -mode.log_mass)
    return dataclasses.replace(
        found, modes=modes, problems=found.problems * (len(modes) >= len(found.modes))
    )


def _mix_freely(regions: np.ndarray) -> bool:
    visited = np.unique(regions)
    if len(visited) < 2 or regions.shape[1] < FEWEST_IN_A_REGION:
        return False
    is_in = (regions == visited[:, None, None]).astype(float)
    is_reached = (is_in.any(-1)).all()  # Every chain has been everywhere.
    return bool(is_reached and ess(split(is_in)).min() > _FREELY_MIXING * regions.size)


def _picked(draws: Draws, picks: np.ndarray) -> Draws:
    def pick(column: np.ndarray) -> np.ndarray:
        return column[np.divmod(picks, column.shape[1])]

    return dataclasses.replace(
        draws,
        values={name: pick(column) for name, column in draws.values.items()},
        stats={name: pick(column) for name, column in draws.stats.items()},
    )


def _share_error(shares: np.ndarray, errors: np.ndarray) -> float:
    """How far a share moves when its log mass is off by one standard error."""
    moved = special.expit(
        special.logit(shares) + np.outer([-1, 1], np.nan_to_num(errors, posinf=10))
    )
    return float(np.abs(moved - shares).max())


def _doubts(
    found: Modes, x: np.ndarray, regions: np.ndarray, shares: np.ndarray, errors: np.ndarray
) -> Iterator[Problem]:
    first, second = found.modes[:2]
    apart = np.abs(second.loc - first.loc) / first.widths
    name = found.smooth.space.labels[apart.argmax()]
    expected = normalized(np.array([mode.log_mass for mode in found.modes]))
    if (missed := expected[shares == 0].sum()) > _MOST_MISSED:
        cause = f"no chain stayed in a mode that seems to hold {missed:.0%} of the posterior"
        yield Problem(name, cause, _REMEDY)
    elif (error := _share_error(shares, errors)) > _MOST_SHARE_ERROR:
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
