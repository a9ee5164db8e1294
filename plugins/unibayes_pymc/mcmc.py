"""Run PyMC's own samplers: NUTS, Metropolis, and for Gibbs the compound step that it picks."""

import itertools
import multiprocessing
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm

from unibayes.extend import (
    NUTS,
    Context,
    Draws,
    Gibbs,
    Metropolis,
    Model,
    Starts,
    graph,
    per_model,
)
from unibayes_pymc.to_pymc import Translation

_STATISTICS = (
    "energy",
    "acceptance_rate",
    "step_size",
    "tree_depth",
    "n_steps",
    "diverging",
    "reached_max_treedepth",
)
_translation_of = per_model(Translation)


def run(model: Model, request: NUTS | Metropolis | Gibbs, context: Context) -> Draws:
    context.require_no_executor("The back end 'pymc'")
    rngs = context.generators(request.chains)
    points = context.starts or Starts(model).draw(rngs, context.init)
    translation = _translation_of(model)
    given = {latent.value: points[latent.name] for latent in model.latents}
    starts = graph.evaluate_many(list(translation.starts.values()), given, request.chains)
    starts = [
        x.astype(translation.pm_model[name].dtype)
        for name, x in zip(translation.starts, starts, strict=True)
    ]
    names = [latent.name for latent in model.latents]
    cores = min(context.cores, request.chains) if _can_fork() else 1
    callback = _stop_after_a_short_chain(request.tune + request.draws) if cores == 1 else None
    try:
        fit = pm.sample(
            draws=request.draws,
            tune=request.tune,
            chains=request.chains,
            cores=cores,
            callback=callback,
            random_seed=int(rngs[0].integers(2**63)),
            initvals=[
                dict(zip(translation.starts, chain, strict=True))
                for chain in zip(*starts, strict=True)
            ],
            init="adapt_diag",
            nuts_sampler="pymc",
            var_names=names,
            progressbar=context.progress.shown,
            quiet=not context.progress.shown,
            compute_convergence_checks=False,
            model=translation.pm_model,
            **_step_options(request, translation.pm_model),
        )
    except ValueError as error:
        if "Not enough samples" in str(error):  # How PyMC reports Ctrl-C during the warm-up.
            raise KeyboardInterrupt from None
        raise
    values = {name: fit.posterior[name].values for name in names}
    # Other steps report a value for each variable, which has no place in our layout.
    kept = (
        _STATISTICS
        if isinstance(request, NUTS)
        else {"diverging"} & set(fit.sample_stats.data_vars)
    )
    stats = {name: _as_statistic(name, fit.sample_stats[name].values) for name in kept}
    is_whole = values[names[0]].shape[:2] == (request.chains, request.draws)
    return Draws(values, stats, notes=translation.notes, interrupted=not is_whole)


def _step_options(request: NUTS | Metropolis | Gibbs, pm_model: Any) -> dict[str, Any]:
    if isinstance(request, NUTS):
        return {
            "nuts": {"target_accept": request.target_accept, "max_treedepth": request.max_depth}
        }
    with pm_model:
        return {"step": pm.Metropolis()} if isinstance(request, Metropolis) else {}


def _stop_after_a_short_chain(length: int) -> Callable[..., None]:
    """When chains run in turn, PyMC takes Ctrl-C as the end of one, and goes on to the next."""
    steps = itertools.count()

    def look(trace: Any, draw: Any) -> None:
        if next(steps) < draw.chain * length:
            raise KeyboardInterrupt

    return look


def _as_statistic(name: str, values: np.ndarray) -> Any:
    return values.astype(np.int64) if name == "n_steps" else values


def _can_fork() -> bool:
    """PyMC runs chains in processes. Spawning hangs a script that has no `__main__` guard, and
    forking can deadlock once JAX or other threads run, so then the chains go one at a time.
    """
    method = (
        multiprocessing.get_start_method(allow_none=True)
        or multiprocessing.get_all_start_methods()[0]
    )
    is_main = threading.current_thread() is threading.main_thread()
    is_daemon = multiprocessing.current_process().daemon
    return method == "fork" and "jaxlib" not in sys.modules and is_main and not is_daemon
