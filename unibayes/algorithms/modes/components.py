"""Follow each component of a density to its own top."""

import numpy as np

from unibayes.algorithms.modes.ascent import TOWER, ascend
from unibayes.algorithms.modes.forks import Forks
from unibayes.algorithms.modes.mass import Mode
from unibayes.algorithms.modes.rough_mass import weigh_any
from unibayes.engine import ONE_BLAS_THREAD
from unibayes.engine.compiler import Ends, LogDensity, values_and_grads

_MOST_STARTS = 128
_ROUNDS, _TOLERANCE = 100, 1e-3
_NUDGE = 1e-3  # Off the middle of a symmetric component, where it has no slope.
_DRAWS, _ALONE = 9, 0.1


def component_tops(
    density: LogDensity, forks: Forks, homes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Where ascents from the rows of `homes` end, with one fork or one of its elements pinned."""
    pinnings = np.vstack([rng.permutation(forks.whole()), forks.single(_MOST_STARTS, rng)])
    # Every pinning has its turn before any has a second, from another home.
    turns = np.arange(min(len(homes) * len(pinnings), _MOST_STARTS))
    rounds, which = np.divmod(turns, len(pinnings))
    starts = homes[(rounds + which) % len(homes)]
    starts += _NUDGE * rng.standard_normal(starts.shape)
    return _pinned_ends(forks, density, starts, pinnings[which]).x


@np.errstate(all="ignore")
def shoulders(density: LogDensity, forks: Forks, top: np.ndarray, finds: int) -> list[Mode]:
    """Components on whose top another towers, but which are alone over most of their own mass.

    A slab under its spike is one. It is no local maximum, yet chains do not cross between the two.
    """
    if not len(pinnings := forks.combinations()):
        return []
    ends = _pinned_ends(forks, density, np.tile(top, (len(pinnings), 1)), pinnings)
    rises = values_and_grads(density, ends.x)[0] - ends.log_density
    z, found = np.random.default_rng(0).standard_normal((_DRAWS, len(top))), list[Mode]()
    for i in np.flatnonzero((rises > TOWER) & (rises < np.inf)):
        pinned = forks.pinned(density, pinnings[i])
        with ONE_BLAS_THREAD:
            mode = weigh_any(pinned, ends.x[i], ends.variances[i])
        whole, own = (values_and_grads(x, mode.at(z))[0] for x in (density, pinned))
        if (
            mode.is_firm
            and np.median(abs(whole - own)) < _ALONE
            and not any(map(mode.is_at, found))
        ):
            mode.finds = finds
            found.append(mode)
    return found


def _pinned_ends(
    forks: Forks, density: LogDensity, starts: np.ndarray, pinnings: np.ndarray
) -> Ends:
    size = starts.shape[1]
    ends = ascend(forks.pinned(density), np.hstack([starts, pinnings]), _ROUNDS, _TOLERANCE)
    return ends._replace(x=ends.x[:, :size], variances=ends.variances[:, :size])
