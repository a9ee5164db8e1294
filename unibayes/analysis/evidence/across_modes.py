"""The evidence of a posterior with a few modes, by importance sampling around all of them.

The proposal is a mixture with a Student t at each mode that a search finds, and a wider one for
its tails. Half of the weight follows Laplace's masses and half is spread evenly, so that a mode
whose mass was misjudged is still drawn from (Hesterberg 1995). One more covers the draws, since a
search takes a slab for the foot of its spike. Z is the mean of density over proposal.
"""

import itertools
import math
from dataclasses import replace

import numpy as np
from scipy import special

from unibayes.algorithms.modes.forks import forks_of
from unibayes.algorithms.modes.mass import MOST_COORDINATES, Mode
from unibayes.analysis.evidence.estimate import Estimate
from unibayes.analysis.evidence.integrand import Integrand
from unibayes.analysis.evidence.landmarks import modes_at_landmarks
from unibayes.analysis.evidence.missed_modes import survey
from unibayes.engine import ONE_BLAS_THREAD
from unibayes.numerics.psis import pareto_k
from unibayes.numerics.student_t import log_student_t
from unibayes.numerics.weights import effective_size, log_mean

_DRAWS = 16_000
_DF = 4
_WIDER, _WIDER_SHARE = 4.0, 0.25
_DRAWN_SHARE = 0.1
_MOST_PARETO_K = 0.5  # Above it the weights have no variance, so their error means nothing.
_HARMLESS = math.log(20)  # A greatest weight, over the mean, that no tail could lie behind.
_LEAST_ESS = 800
_LEAST_LOG_SHARE = -15.0
_MOST_SIGNS = 4  # With more, a search cannot list a mode's images.
_WITHIN = 3.0  # In standard deviations.


@np.errstate(all="ignore")
def across_modes(f: Integrand, rng: np.random.Generator) -> Estimate | None:
    """None if there is no mode to start from, or too many, or if the weights fail."""
    if f.space.size > MOST_COORDINATES or len(f.mirrors()) > _MOST_SIGNS:
        return None
    with ONE_BLAS_THREAD:
        landscape = survey(f, rng)
        spikes = [x for x in modes_at_landmarks(f) if not any(map(x.is_at, landscape.modes))]
        if not (modes := sorted([*landscape.modes, *spikes], key=lambda mode: -mode.log_mass)):
            return None
        modes = [x for x in modes if x.log_mass - modes[0].log_mass > _LEAST_LOG_SHARE]
        shares = (special.softmax([x.log_mass for x in modes]) + 1 / len(modes)) / 2
        modes += [replace(x, root=_WIDER * x.root) for x in modes]
        shares = np.outer([1 - _WIDER_SHARE, _WIDER_SHARE], shares).ravel()
        modes.append(_around(f.rows))
        shares = np.append((1 - _DRAWN_SHARE) * shares, _DRAWN_SHARE)
        counts, size = np.ceil(shares * _DRAWS).astype(int), f.space.size
        parts = []
        for mode, count in zip(modes, counts, strict=True):
            z = rng.standard_normal((count, size)) * np.sqrt(_DF / rng.chisquare(_DF, (count, 1)))
            parts.append(mode.at(z))
        x = np.vstack(parts)
        log_components = [
            log_student_t((mode.standardized(x) ** 2).sum(1), _DF, size) - mode.log_volume
            for mode in modes
        ]
    log_proposal = special.logsumexp(log_components, 0, b=counts[:, None] / len(x))
    log_weights = np.nan_to_num(f.density.value(x), nan=-np.inf, neginf=-np.inf) - log_proposal
    ess = effective_size(log_weights)
    is_bounded = log_weights.max() - log_mean(log_weights) < _HARMLESS
    if not (ess >= _LEAST_ESS and (is_bounded or pareto_k(log_weights) <= _MOST_PARETO_K)):
        return None
    found = Estimate(log_mean(log_weights), math.sqrt(1 / ess - 1 / len(x)), "importance")
    fault = "The search may have missed a mode. Narrow the priors, so that fewer are possible."
    is_listed = (forks := forks_of(f.space)) and forks.is_listed and not spikes
    may_combine = size > 1 and not is_listed and _are_nested(landscape.weighty + spikes)
    return found.adding(faults=[fault] * (may_combine or not landscape.is_complete))


def _around(rows: np.ndarray) -> Mode:
    """The normal with the moments of the draws."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows.T)))
    root = axes * np.sqrt(variances.clip(np.finfo(float).eps * variances[-1] + 1e-300))
    return Mode(rows.mean(0), root, math.nan, math.nan, is_firm=False)


def _are_nested(modes: list[Mode]) -> bool:
    """A mode within another, as a spike is in a slab, tells of a mode for each set of elements."""
    pairs = itertools.permutations(modes, 2)
    return any(np.linalg.norm(a.standardized(b.loc)) < _WITHIN for a, b in pairs)
