"""Run chains again, or run them on, until their draws are good enough."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from unibayes.engine import NUTS, Draws
from unibayes.engine.requests.mcmc import MOST_TIMES_DRAWS
from unibayes.limits import require_memory
from unibayes.numerics.convergence import Convergence, convergence
from unibayes.results import Problem
from unibayes.results.diagnosis import LEAST_ESS, MOST_R_HAT

Run = Callable[[NUTS], Draws]

_MARGIN = 1.15
_LEAST_GROWTH = 1.25
_COPIES_OF_DRAWS = 3
_CAREFUL_TARGETS = (0.95, 0.99)
_ESS_SOUGHT = 1200  # R-hat passes 1.01 by chance at much less.
_MOST_THINNING = 4
_HOPELESS_R_HAT = 1.2


def until_ess(run: Run, request: NUTS) -> Draws:
    """Lengthen the run until every element has the bulk and tail ESS of `request.target_ess`."""
    assert request.target_ess is not None
    target, most = request.target_ess, MOST_TIMES_DRAWS * request.draws
    while not (draws := run(request)).interrupted:
        names, numbers = _judged(draws)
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


def until_clean(run: Run, request: NUTS) -> Draws:
    """For a back end whose chains do not adapt as ours do, and a run of the usual length or more.

    One that diverged is made again with shorter steps, and one that mixed slowly is made again
    longer and thinned.
    """
    usual, draws, thinning = NUTS(), run(request), 1
    if request.tune < usual.tune or request.draws < usual.draws:
        return draws
    # A target that the user chose is kept.
    targets = list(_CAREFUL_TARGETS) if request.target_accept == usual.target_accept else []
    while not draws.interrupted:
        has_diverged = bool(targets) and np.any(draws.stats.get("diverging", False))
        more = _thinning_needed(draws) if thinning == 1 and request.target_ess is None else 1
        if not has_diverged and more == 1:
            break
        if has_diverged:
            request = dataclasses.replace(request, target_accept=targets.pop(0))
        thinning = max(thinning, more)
        draws = _thinned(
            run(dataclasses.replace(request, draws=thinning * request.draws)), thinning
        )
        attrs = {"target_accept_used": request.target_accept, "thinning": thinning}
        draws = dataclasses.replace(draws, attrs={**draws.attrs, **attrs})
    return draws


def _thinning_needed(draws: Draws) -> int:
    _, numbers = _judged(draws)
    r_hat = np.nanmax(numbers.r_hat, initial=1)
    least = np.nanmin(numbers[1:], initial=np.inf)
    if r_hat > _HOPELESS_R_HAT or (r_hat <= MOST_R_HAT and least >= LEAST_ESS):
        return 1
    return int(np.clip(np.ceil(_ESS_SOUGHT / least), 2, _MOST_THINNING))


def _thinned(draws: Draws, thinning: int) -> Draws:
    def grouped(column: np.ndarray) -> np.ndarray:
        whole = column[:, : column.shape[1] // thinning * thinning]
        return whole.reshape(len(column), -1, thinning, *column.shape[2:])

    stats = {name: grouped(column)[:, :, -1] for name, column in draws.stats.items()}
    if "diverging" in stats:
        stats["diverging"] = grouped(draws.stats["diverging"]).any(2)
    if "n_steps" in stats:
        stats["n_steps"] = grouped(draws.stats["n_steps"]).sum(2)
    values = {name: grouped(column)[:, :, -1] for name, column in draws.values.items()}
    return dataclasses.replace(draws, values=values, stats=stats)


def _judged(draws: Draws) -> tuple[list[str], Convergence]:
    """The latent that each element belongs to, and the elements' R-hat and ESS."""
    columns = [x.reshape(*x.shape[:2], math.prod(x.shape[2:])) for x in draws.values.values()]
    names = [name for name, x in zip(draws.values, columns, strict=True) for _ in range(x.shape[2])]
    return names, convergence(np.moveaxis(np.concatenate(columns, -1, dtype=float), -1, 0))
