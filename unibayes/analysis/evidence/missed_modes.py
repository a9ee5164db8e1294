"""Whether draws give each mode of the posterior its due share.

Chains that all keep to one mode pass every test of convergence, and their evidence leaves out the
others' mass: log 2, if a sign is not identified. So the prior is searched for modes. One beyond the
draws is weighed against their own by Laplace's formula, whose errors at the two largely cancel. One
among them, such as a spike in a slab, is weighed by importance sampling in a ball around it, and
that mass is set against the share of the draws in the ball.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from unibayes.algorithms.modes.ascent import ascend
from unibayes.algorithms.modes.mass import Mode
from unibayes.algorithms.modes.rough_mass import weigh_any
from unibayes.algorithms.modes.search import Landscape, search_modes
from unibayes.algorithms.weighting.spikes import spiked
from unibayes.analysis.evidence.estimate import Estimate
from unibayes.analysis.evidence.integrand import Integrand
from unibayes.analysis.evidence.landmarks import modes_at_landmarks
from unibayes.engine import ONE_BLAS_THREAD

_ROUNDS, _TOLERANCE = 200, 1e-5
_POINTS_IN_A_BALL = 1000
_FEW = 20  # Coordinates. In more, a single basin is not worth the cubic time of weighing it.
_ERRORS_ALLOWED_FOR = 3.0
_LEAST_SHARE = 1e-3
_MOST_SHORTFALL, _MOST_ALLOWED_FOR = 0.01, 0.2
_MOST_SCREENED = 50  # Coordinates. In more, no draw from the prior comes near a narrow mode.


@np.errstate(all="ignore")
def with_missed_modes(estimate: Estimate, f: Integrand, rng: np.random.Generator) -> Estimate:
    """A weighty mode that the draws miss is a fault, and a slight one widens the error."""
    with ONE_BLAS_THREAD:
        shares, gaps, modes = _gaps(f, survey(f, rng), estimate, rng)
    if not modes:
        return estimate
    estimate = replace(estimate, has_modes=bool(shares.sum() > _LEAST_SHARE))
    shortfall = float(np.log1p(np.abs(gaps).sum()))
    if shortfall < np.fmin(estimate.se / 2, _MOST_SHORTFALL):
        return estimate
    worst = modes[np.abs(gaps).argmax()]
    name = f.labels[np.argmax(np.abs(worst.loc - np.median(f.rows, 0)) / worst.widths)]
    cause = (
        f"The draws miss another mode of {name!r}, which would add about {shortfall:.2g} to the "
        "log evidence."
        if gaps.max() > 0.75 * shares[gaps.argmax()]
        else f"The draws give the modes of {name!r} shares that are off by about {shortfall:.2g}."
    )
    if shortfall > min(np.fmax(_MOST_SHORTFALL, 2 * estimate.se), _MOST_ALLOWED_FOR):
        return estimate.adding(faults=[f"{cause} Use method='auto', or a prior that rules it out."])
    widened = replace(estimate, se=math.hypot(estimate.se, shortfall))
    return widened.adding(remarks=[f"{cause} The error allows for it."])


def survey(f: Integrand, rng: np.random.Generator) -> Landscape:
    """A search that also starts from the draws that lie farthest out, perhaps in a minor mode."""
    farthest = f.rows[np.argsort(-f.remoteness)]
    is_small = f.space.size <= _MOST_SCREENED
    return search_modes(
        f.density, f.space, rng, thorough=is_small, known=farthest, folds=bool(f.signs)
    )


def _gaps(
    f: Integrand, landscape: Landscape, estimate: Estimate, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, list[Mode]]:
    """Each other mode's mass over the estimate, how much of that the draws lack, and the modes."""
    rows = f.rows
    lower, upper, scales = rows.min(0), rows.max(0), rows.std(0)
    own = ascend(f.density, rows[[f.log_density(rows).argmax()]], _ROUNDS, _TOLERANCE)
    # A hierarchy's joint mode can lie well outside its draws, and is still their own.
    lower, upper = np.minimum(lower, own.x[0] - scales), np.maximum(upper, own.x[0] + scales)
    tops = np.array([f.folded(x) for x in landscape.basins.x]).reshape(-1, f.space.size)
    is_plain = landscape.has_one_basin and ((lower < tops) & (tops < upper)).all()
    if not (spikes := modes_at_landmarks(f)) and is_plain and f.space.size > _FEW:
        return np.zeros(0), np.zeros(0), []

    home = weigh_any(f.density, own.x[0], own.variances[0])
    found, modes = [], list[Mode]()
    for mode in (_folded(f, mode) for mode in [home, *landscape.modes, *spikes] if mode.is_firm):
        if any(x.is_at(mode) for x in modes):
            continue
        if (np.maximum(lower - mode.loc, mode.loc - upper) > mode.widths).any():
            total = home.log_mass + f.signs.log_share(home)
            if not home.is_firm:
                total = estimate.log_evidence - len(f.signs) * math.log(2)
            doubt = _ERRORS_ALLOWED_FOR * math.hypot(mode.error, home.error)
            share, seen = math.exp(min(mode.log_mass + doubt - total, 700)), 0.0
        else:
            share, seen = _ball(f, mode, estimate.log_evidence, rng)
        # A ball in a slab holds spikes too, so it shows only a mode that is all but missed.
        is_home = home.is_firm and not modes
        modes.append(mode)
        if seen < share / 4 or not (is_home or spiked(f.model)):
            found.append((share, share - seen, mode))
    shares, gaps, others = zip(*found, strict=True) if found else ((), (), ())
    return np.array(shares), np.array(gaps), list(others)


def _folded(f: Integrand, mode: Mode) -> Mode:
    loc = f.folded(mode.loc)
    return mode if np.allclose(loc, mode.loc) else weigh_any(f.density, loc, mode.widths**2)


def _ball(
    f: Integrand, mode: Mode, log_evidence: float, rng: np.random.Generator
) -> tuple[float, float]:
    """The mass around a mode over the evidence, and the share of the draws that lie there."""
    size = len(mode.loc)
    z = rng.standard_normal((_POINTS_IN_A_BALL, size))
    squares, reach = np.vecdot(z, z), special.chdtri(size, 0.01)
    log_ratios = f.log_density(f.signs.folded(mode.at(z))) - mode.log_density + squares / 2
    log_mass = mode.log_density + size / 2 * math.log(2 * math.pi) + mode.log_volume
    log_mass += special.logsumexp(log_ratios[squares < reach]) - math.log(len(z))
    log_mass += f.signs.log_share(mode)
    seen = (mode.standardized(f.rows) ** 2).sum(1) < reach
    return math.exp(min(log_mass - log_evidence, 700)), float(seen.mean())
