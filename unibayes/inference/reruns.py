"""Run chains on, or run them again, until their draws are good enough."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unibayes.engine import NUTS, Draws, Gibbs
from unibayes.engine.requests.mcmc import MOST_TIMES_DRAWS
from unibayes.limits import available_memory, require_memory
from unibayes.numerics.convergence import by_element, convergence
from unibayes.results import Problem
from unibayes.results.screening import LEAST_ESS, MOST_R_HAT, Judged

Run = Callable[[Any], Draws]

_USUAL = NUTS()
_MARGIN = 1.15
_LEAST_GROWTH = 1.25
_COPIES_OF_DRAWS = 3
_CAREFUL_TARGETS = (0.95, 0.99)
_ESS_SOUGHT = 800  # R-hat passes its limit by chance at much less.
_MOST_THINNING, _MOST_GROWTH = 16, 4
_HOPELESS_R_HAT, _HOPELESS_CUT_SHORT = 1.2, 0.25


def until_ess(run: Run, request: NUTS) -> Draws:
    """Lengthen the run until every element has the bulk and tail ESS of `request.target_ess`."""
    assert request.target_ess is not None
    target, most = request.target_ess, MOST_TIMES_DRAWS * request.draws
    while not (draws := run(request)).interrupted:
        names = [name for name, x in draws.values.items() for _ in range(math.prod(x.shape[2:]))]
        numbers = convergence(
            np.concatenate(list(map(by_element, draws.values.values())), dtype=float)
        )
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


def until_mixed(
    run: Run, request: NUTS | Gibbs, finish: Callable[[Draws], Draws] = lambda draws: draws
) -> Draws:
    """Lengthen a run that mixed too slowly for the diagnosis, and thin it to its first length.

    `finish` turns the draws that are kept into those of the user's model.
    """
    draws = run(request)
    numbers = sum(x.size for x in draws.values.values())
    draws, thinning = finish(draws), 1
    if not _is_full_length(request):
        return draws
    while thinning < _MOST_THINNING and not draws.interrupted:
        judged = Judged(draws.values)
        draws = dataclasses.replace(draws, values=judged)
        if (growth := _growth(judged, draws.stats)) == 1:
            break
        thinning = min(growth * thinning, _MOST_THINNING)
        if 8 * _COPIES_OF_DRAWS * numbers * thinning > available_memory() / 2:
            break
        longer = run(dataclasses.replace(request, draws=thinning * request.draws))
        if longer.interrupted or _length(longer) != thinning * request.draws:
            break
        draws = finish(_thinned(longer, thinning))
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


def _growth(judged: Judged, stats: Mapping[str, np.ndarray]) -> int:
    """How many times longer the run should be: 1 if it is good, or if length would not help."""
    is_good = judged.r_hat <= MOST_R_HAT and judged.ess >= LEAST_ESS
    cut_short = np.mean(stats.get("reached_max_treedepth", 0))
    if is_good or judged.r_hat > _HOPELESS_R_HAT or cut_short > _HOPELESS_CUT_SHORT:
        return 1
    return int(np.clip(np.ceil(_ESS_SOUGHT / judged.ess), 2, _MOST_GROWTH))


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
