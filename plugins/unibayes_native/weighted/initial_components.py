"""Where a fitted proposal begins: at the posterior's modes, or else at a short run of NUTS."""

import contextlib
import dataclasses

import numpy as np

from unibayes.algorithms.optimize.modes import find_modes
from unibayes.algorithms.weighting.priors import why_prior_cannot_start
from unibayes.engine import Context
from unibayes.engine.requests import NUTS
from unibayes.errors import InferenceError
from unibayes.numerics.student_t import Centre
from unibayes.numerics.weights import normalized
from unibayes.results import Problem
from unibayes_native.mcmc import nuts
from unibayes_native.target import Target
from unibayes_native.weighted.paths import FromPrior

_MOST_ASCENTS = 120
_PILOT = NUTS(draws=500, tune=400)


def find_centres(
    target: Target, context: Context, rng: np.random.Generator
) -> tuple[tuple[Centre, ...], list[Problem]]:
    starts = _starts(target, context, rng)
    modes, has_more = find_modes(target, target.space, starts)
    if not modes:
        return _from_chains(target, dataclasses.replace(context, seed=int(rng.integers(2**63)))), []
    masses = normalized(np.array([mode.log_mass for mode in modes]))
    centres = tuple(Centre(mass, p.loc, p.root.T) for mass, p in zip(masses, modes, strict=True))
    if not has_more:
        return centres, []
    apart = np.ptp([p.loc for p in modes], axis=0) / np.linalg.norm(modes[0].root, axis=1)
    cause = f"the posterior has at least {len(modes)} modes, and some were probably missed"
    return centres, [Problem(target.space.labels[int(apart.argmax())], cause, "Use SMC")]


def _starts(target: Target, context: Context, rng: np.random.Generator) -> np.ndarray:
    """By turns near the prior's centre and, to meet far modes, anywhere in the prior."""
    starts = target.initial(rng.spawn(_MOST_ASCENTS), context.init)
    if why_prior_cannot_start(target.model) is None:
        with contextlib.suppress(InferenceError):
            far = FromPrior(target.model).start(_MOST_ASCENTS, rng).x
            is_used = np.isfinite(far.sum(1) + target.value(far))
            is_used[::3] = False
            starts[is_used] = far[is_used]
    return starts


def _from_chains(target: Target, context: Context) -> tuple[Centre, ...]:
    """A funnel, a cliff or a corner has no smooth mode, but it does have moments."""
    x = target.unconstrain(nuts.run(target.model, _PILOT, context).values)
    if context.cancelled.is_set():
        raise KeyboardInterrupt
    centres = []
    for chain in x[np.isfinite(x).all((1, 2)) & (x.std(1) > 0).all(1)]:
        covariance = np.atleast_2d(np.cov(chain.T))
        covariance += np.diag(np.diag(covariance)) * (target.size / len(chain)) ** 2
        centres.append(Centre(1.0, chain.mean(0), np.linalg.cholesky(covariance).T))
    if not centres:
        raise InferenceError(
            f"No proposal can be fitted to {target.model.name!r}: its posterior has no smooth "
            "mode, and NUTS cannot move on it. Give a `proposal`, or use SMC."
        )
    return tuple(centres)
