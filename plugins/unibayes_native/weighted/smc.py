"""Sequential Monte Carlo with adaptive tempering (Del Moral, Doucet and Jasra 2006).

Particles pass through the densities prior(x) likelihood(x)^β, as β rises from 0 to 1. Each stage

1. raises β by the δ at which the weights w = likelihood^δ keep a set effective size,
2. multiplies the estimate of the evidence by the mean of w,
3. resamples the particles by w, and
4. moves them, by steps that leave the new density unchanged.

A prior that is improper, or cannot be drawn from, is replaced as the start by a fitted proposal.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeGuard

import numpy as np

from unibayes.algorithms.weighting.priors import why_prior_cannot_start
from unibayes.algorithms.weighting.smc_runs import draws_of_runs
from unibayes.algorithms.weighting.spikes import MOST_COORDINATES, spiked
from unibayes.engine import ONE_BLAS_THREAD, Context, Draws
from unibayes.engine.requests import SMC
from unibayes.errors import InferenceError
from unibayes.language import Model
from unibayes.numerics.weights import largest_power, log_mean, relative_variance, resample
from unibayes.results import Problem
from unibayes_native.target import target_of
from unibayes_native.weighted.element_moves import ElementMoves
from unibayes_native.weighted.moves import Moves
from unibayes_native.weighted.paths import FromPrior, FromProposal, Path
from unibayes_native.weighted.proposals import Fitted

_KEPT_SHARE = 0.9  # Halving the stages by a lower share would double the variance.
_MOST_STAGES = 2000
_FEWEST_SURVIVORS = 20
_MOST_LOST = 0.01
_PROGRESS_STEPS = 100


@dataclass
class Run:
    x: np.ndarray
    log_evidence: float
    log_lost: float
    variance: float = 0.0
    """What the log evidence would have if the moves gave independent particles."""
    survivors: int = 0
    """How many of the first particles had any weight."""
    betas: list[float] = field(default_factory=lambda: [0.0])


def run(model: Model, request: SMC, context: Context) -> Draws:
    def report(steps: int) -> None:
        if context.cancelled.is_set():
            raise KeyboardInterrupt
        context.progress.advance(steps)

    new_path, problems, notes = _plan(model, context)
    path, is_local = new_path(), context.executor is None
    _ = path.target.value_program, path.target.gradient_program  # Once, and not in each thread.
    task = functools.partial(_one_run, new_path, request.particles, report if is_local else None)
    with context.progress.task(f"{model.name}: smc", request.chains * _PROGRESS_STEPS):
        runs = context.map(task, context.generators(request.chains))
    draws = draws_of_runs(
        path.target.constrain(np.stack([one.x for one in runs])),
        np.array([one.log_evidence for one in runs]),
        request.draws,
        least_error=math.sqrt(sum(one.variance for one in runs)) / len(runs),
        problems=[*problems, *_faults(model, runs)],
        notes=notes,
    )
    moves = "elements" if _moves_by_element(path) else "trajectories"
    return replace(draws, attrs={**draws.attrs, "moves": moves})


def _plan(model: Model, context: Context) -> tuple[Callable[[], Path], list[Problem], list[str]]:
    """What makes the path, wherever a run takes place, with the faults and notes of its start."""
    (rng,) = context.generators(1, stream=2)
    with ONE_BLAS_THREAD, np.errstate(all="ignore"):
        reason = why_prior_cannot_start(model) or FromPrior(model).why_too_vague(rng)
        if reason is None:
            return functools.partial(FromPrior, model), [], []
        fitted = Fitted(target_of(model), context)
        # The moves would hide a start that misses much of the posterior, or an improper posterior.
        problems = [*fitted.problems, *fitted.faults_of_pilot(rng)]
    note = f"SMC started from a fitted proposal, since {reason}"
    return functools.partial(FromProposal, model, fitted.density), problems, [note]


def _one_run(
    new_path: Callable[[], Path],
    count: int,
    report: Callable[[int], None] | None,
    rng: np.random.Generator,
) -> Run:
    with ONE_BLAS_THREAD, np.errstate(all="ignore"):
        return temper(new_path(), count, rng, report or (lambda steps: None))


def temper(path: Path, count: int, rng: np.random.Generator, report: Callable[[int], None]) -> Run:
    """Carry `count` particles along a path."""
    state, move = Run(*path.start(count, rng)), _moves(path, rng)
    while (beta := state.betas[-1]) < 1:
        log_tilt = np.where(np.isfinite(state.x).all(-1), path.log_tilt(state.x), -np.inf)
        _require_progress(path.target.model, log_tilt, len(state.betas))
        survivors = int(np.isfinite(log_tilt).sum())
        state.survivors = state.survivors or survivors
        rise = largest_power(log_tilt, _KEPT_SHARE * survivors, 1 - beta)
        state.betas.append(1.0 if rise == 1 - beta else beta + rise)
        log_weights = rise * log_tilt
        state.log_evidence += log_mean(log_weights)
        state.variance += relative_variance(log_weights)
        chosen = state.x[resample(log_weights, count, rng)]
        state.x = move(state.betas[-1], chosen)
        report(int(_PROGRESS_STEPS * state.betas[-1]) - int(_PROGRESS_STEPS * beta))
    return state


def _moves_by_element(path: Path) -> TypeGuard[FromPrior]:
    is_small = path.target.size <= MOST_COORDINATES
    return isinstance(path, FromPrior) and is_small and bool(spiked(path.target.model))


def _moves(path: Path, rng: np.random.Generator) -> Callable[[float, np.ndarray], np.ndarray]:
    """What moves the particles at a temperature."""
    if _moves_by_element(path):
        return ElementMoves(path, rng)
    moves = Moves(path.target.size, rng)
    return lambda beta, x: moves(functools.partial(path.value_and_grad, beta), x)


def _require_progress(model: Model, log_tilt: np.ndarray, stage: int) -> None:
    if np.isneginf(log_tilt).all():
        cause = f"the likelihood is zero at all of {len(log_tilt)} draws from the prior"
    elif np.isposinf(log_tilt).any():
        cause = "the likelihood is infinite at a particle"
    elif stage > _MOST_STAGES:
        cause = f"it has not reached the posterior in {_MOST_STAGES} stages"
    else:
        return
    raise InferenceError(
        f"SMC failed on {model.name!r}: {cause}. Give the latents narrower priors, or use NUTS."
    )


def _faults(model: Model, runs: list[Run]) -> Iterator[Problem]:
    name = model.latents[0].name
    if (fewest := min(one.survivors for one in runs)) < _FEWEST_SURVIVORS:
        cause = f"only {fewest} of a run's draws from the prior have any likelihood"
        yield Problem(
            name, cause, "Raise `draws`, or bound the priors to where the data are possible"
        )
    if any(one.log_lost > one.log_evidence + math.log(_MOST_LOST) for one in runs):
        cause = "draws from the prior that round to the edge of its support hold posterior mass"
        yield Problem(name, cause, "Use a less extreme prior, or NUTS")
