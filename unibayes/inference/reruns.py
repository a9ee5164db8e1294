"""Run chains on, or run them again, until their draws are good enough."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from unibayes.engine import NUTS, Draws, Gibbs
from unibayes.engine.requests.mcmc import MOST_TIMES_DRAWS
from unibayes.limits import available_memory, require_memory
from unibayes.numerics.convergence import convergence, split
from unibayes.results import Problem
from unibayes.results.diagnosis import LEAST_ESS, MOST_R_HAT

Run = Callable[[Any], Draws]

_USUAL = NUTS()
_MARGIN = 1.15
_LEAST_GROWTH = 1.25
_COPIES_OF_DRAWS = 3
_CAREFUL_TARGETS = (0.95, 0.99)
_ESS_SOUGHT = 800  # R-hat passes its limit by chance at much less.
_MOST_THINNING, _MOST_GROWTH = 16, 4
_HOPELESS_R_HAT, _HOPELESS_CUT_SHORT = 1.2, 0.25
_SUSPECT_R_HAT, _SUSPECT_CORRELATION, _MOST_SUSPECTS = 1.004, 0.5, 64
_FEW, _SCALAR_SUSPICION = 4, 0.4
_NUMBERS_AT_ONCE = 2**17


def until_ess(run: Run, request: NUTS) -> Draws:
    """Lengthen the run until every element has the bulk and tail ESS of `request.target_ess`."""
    assert request.target_ess is not None
    target, most = request.target_ess, MOST_TIMES_DRAWS * request.draws
    while not (draws := run(request)).interrupted:
        names = [name for name, x in draws.values.items() for _ in range(math.prod(x.shape[2:]))]
        numbers = convergence(np.concatenate(list(map(_elements, draws.values.values()))))
        ess = np.fmin(numbers.ess_bulk, numbers.ess_tail)
        # An element that is constant has no ESS, and nor has any in a run of a few draws.
        least = np.nanmin(ess) if np.isfinite(ess).any() else 1.0
        if least >= target:
            break
        if request.draws == most:
            problem = Problem(
                names[np.nan_to_num(ess, nan=np.inf).argmin()],
                f"its ESS is {least:.0f}, short of the target of {target}, at the limit of "
                f"{MOST_TIMES_DRAWS} times `draws`",
                "Raise `draws`, which raises the limit",
            )
            return dataclasses.replace(draws, problems=[*draws.problems, problem])
        growth = max(_MARGIN * target / least, _LEAST_GROWTH)
        request = dataclasses.replace(request, draws=min(math.ceil(growth * request.draws), most))
        require_memory(
            _COPIES_OF_DRAWS * len(names) * request.chains * request.draws,
            f"the {request.chains * request.draws:,} draws that `target_ess` calls for",
            "Lower `target_ess`.",
        )
    return draws


def until_mixed(run: Run, request: NUTS | Gibbs) -> Draws:
    """Lengthen a run that mixed too slowly for the diagnosis, and thin it to its first length."""
    draws, thinning = run(request), 1
    if not _is_full_length(request):
        return draws
    numbers = sum(x.size for x in draws.values.values())
    while thinning < _MOST_THINNING and not draws.interrupted and (growth := _growth(draws)) > 1:
        thinning = min(growth * thinning, _MOST_THINNING)
        if 8 * _COPIES_OF_DRAWS * numbers * thinning > available_memory() / 2:
            break
        longer = run(dataclasses.replace(request, draws=thinning * request.draws))
        if longer.interrupted or _length(longer) != thinning * request.draws:
            break
        draws = _thinned(longer, thinning)
    return draws


def with_shorter_steps_if_needed(run: Run) -> Run:
    """For a back end whose NUTS does not split a step that goes wrong: begin again if one did."""
    targets = [_USUAL.target_accept, *_CAREFUL_TARGETS]

    def careful(request: NUTS) -> Draws:
        if request.target_accept != _USUAL.target_accept or not _is_full_length(request):
            return run(request)
        while True:
            draws = run(dataclasses.replace(request, target_accept=targets[0]))
            if draws.interrupted or len(targets) == 1 or not np.any(draws.stats.get("diverging")):
                break
            del targets[0]
        if targets[0] == request.target_accept:
            return draws
        note = f"it diverged, so it ran again at target_accept={targets[0]}"
        attrs = {**draws.attrs, "target_accept_used": targets[0]}
        return dataclasses.replace(draws, attrs=attrs, notes=[*draws.notes, note])

    return careful


def _length(draws: Draws) -> int:
    return next(iter(draws.values.values())).shape[1]


def _is_full_length(request: NUTS | Gibbs) -> bool:
    """One who asks for a short run is in a hurry."""
    return request.tune >= _USUAL.tune and request.draws >= _USUAL.draws and request.chains > 1


def _growth(draws: Draws) -> int:
    """How many times longer the run should be: 1 if it is good, or if length would not help."""
    numbers = convergence(_suspects(draws))
    r_hat = np.fmax.reduce(numbers.r_hat, initial=1)
    least = np.fmin.reduce(np.ravel(numbers[1:]), initial=np.inf)
    is_good = r_hat <= MOST_R_HAT and least >= LEAST_ESS
    cut_short = np.mean(draws.stats.get("reached_max_treedepth", 0))
    if is_good or r_hat > _HOPELESS_R_HAT or cut_short > _HOPELESS_CUT_SHORT:
        return 1
    return int(np.clip(np.ceil(_ESS_SOUGHT / least), 2, _MOST_GROWTH))


@np.errstate(all="ignore")
def _suspects(draws: Draws) -> np.ndarray:
    """The few elements that are worth ranking, by their moments and those of their spread.

    Scalars are on less evidence, since the slow part of a scale can be a tail that moments hide.
    """
    parts = list(map(_elements, draws.values.values()))
    is_scalar = np.concatenate([np.full(len(x), len(x) <= _FEW) for x in parts])
    x = np.concatenate([np.log(x) if x.min(initial=1) > 0 else x for x in parts])
    scores = []
    for part in np.array_split(x, 1 + x.size // _NUMBERS_AT_ONCE):
        halves = split(part - part.mean((1, 2), keepdims=True))
        scores.append(np.fmax(_suspicion(halves), _suspicion(np.abs(halves))))
    score = np.nan_to_num(np.concatenate(scores))
    score += is_scalar * (score > _SCALAR_SUSPICION)
    worst = np.argsort(-score)[:_MOST_SUSPECTS]
    return np.concatenate(parts)[worst[score[worst] > 1]]


def _suspicion(halves: np.ndarray) -> np.ndarray:
    """Over 1 where the chains differ, or move slowly."""
    means, length = halves.mean(-1), halves.shape[-1]
    within = (np.vecdot(halves, halves) / length - means**2).mean(-1)
    lagged = (np.vecdot(halves[..., 1:], halves[..., :-1]) / (length - 1) - means**2).mean(-1)
    excess = (means.var(-1, ddof=1) / within - 1 / length) / 2
    return np.fmax(excess / (_SUSPECT_R_HAT - 1), lagged / within / _SUSPECT_CORRELATION)


def _elements(x: np.ndarray) -> np.ndarray:
    """A latent's draws as (element, chain, draw)."""
    return np.moveaxis(x.reshape(*x.shape[:2], math.prod(x.shape[2:])), -1, 0).astype(float, "C")


def _thinned(draws: Draws, thinning: int) -> Draws:
    def grouped(column: np.ndarray) -> np.ndarray:
        return column.reshape(len(column), column.shape[1] // thinning, thinning, *column.shape[2:])

    stats = {name: grouped(column)[:, :, -1].copy() for name, column in draws.stats.items()}
    if "diverging" in stats:
        stats["diverging"] = grouped(draws.stats["diverging"]).any(2)
    if "n_steps" in stats:
        stats["n_steps"] = grouped(draws.stats["n_steps"]).sum(2)
    note = f"the chains mixed slowly, so they ran {thinning} times as long and were thinned"
    return dataclasses.replace(
        draws,
        values={name: grouped(column)[:, :, -1].copy() for name, column in draws.values.items()},
        stats=stats,
        attrs={**draws.attrs, "thinning": thinning},
        notes=[*draws.notes, note],
    )
