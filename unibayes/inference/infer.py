"""Run a method on a back end, and turn its draws into a result."""

import os
import time
from collections.abc import Mapping
from contextlib import closing, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from unibayes import results
from unibayes.density import log_joint, why_no_likelihood
from unibayes.engine import (
    REGISTRY,
    Backend,
    Checkpoint,
    Context,
    Draws,
    Metropolis,
    Progress,
    Request,
    Workers,
    as_count,
    available_cores,
    describe_run,
    resolve_seed,
    version_of,
)
from unibayes.errors import (
    ModelError,
    UnsupportedError,
)
from unibayes.inference.chains import ChainRequest, run_chains
from unibayes.inference.hidden_series import run_and_restore, without_hidden_series
from unibayes.inference.method_choice import Method, as_request, require_support
from unibayes.inference.rewritten import checked
from unibayes.language import Model, require_model
from unibayes.language.model import count_elements
from unibayes.limits import require_memory
from unibayes.passes.marginalize import whole_model
from unibayes.results import Fit
from unibayes.results.diagnosis import warn_of_problems

# 80 MB. Above it, the pointwise log likelihood is stored only when it is asked for.
_MOST_LIKELIHOOD_ELEMENTS = 10_000_000
_COPIES_OF_DRAWS = 3  # In the chains, joined, and in their own supports.
_ELEMENTS_OF_STATISTICS = 8
_WARNS = ContextVar("warns", default=True)


def infer(
    model: Model,
    method: Method = None,
    *,
    backend: str = "native",
    seed: int | np.random.Generator | None = None,
    init: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    log_likelihood: bool | None = None,
    cores: int | None = None,
    executor: Workers | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Fit:
    """Fit a model, and return an ArviZ result. It warns if `diagnose` finds a problem.

    Args:
        model: what a call of a model function gave.
        method: a request such as `ub.NUTS(draws=500)`, or its name; by default NUTS, or
            Gibbs if a latent is discrete. Hidden series are filtered out for NUTS, and drawn back.
        backend: "native", "pymc", "numpyro", or the name of another plugin's back end.
        seed: one seed gives the same draws, whatever `cores` is. A fresh one is recorded.
        init: starting values for some latents, by name.
        progress: whether to show a bar; by default only in a terminal or a notebook.
        log_likelihood: whether to store it and the log prior, pointwise; by default while small.
        cores: how many processors the chains use; by default all.
        executor: a `concurrent.futures.Executor` or a Dask `Client`, to run the work elsewhere.
        checkpoint: a file in which native chains are kept as they run. The same call again goes
            on from there, and a larger `draws` extends the run.
        **options: options of the method, such as `draws=500`.

    >>> @ub.model
    ... def coin(heads):
    ...     ub.observe("heads", dist.Binomial(10, ub.latent("p", dist.Beta(1, 1))), heads)
    >>> ub.infer(coin(7), draws=500, seed=1).posterior["p"].shape
    (4, 500)
    """
    model, engine = require_model(model), REGISTRY.get(backend)
    model.require_fittable()
    summed = without_hidden_series(model, method)
    request = as_request(summed.model, method, engine, options)
    if not any(latent.value.size for latent in model.latents):
        raise ModelError(f"{model.name!r} has no latent, so there is nothing to infer.")
    require_support(summed.model, request, engine)
    if init is not None and not isinstance(init, Mapping):
        raise ModelError(f"`init` must map names of latents to values, not {init!r}.")
    _require_room(model, request, log_likelihood)
    store = None if checkpoint is None else _open(checkpoint, model, request, engine, init)
    with closing(store) if store else nullcontext():
        asked = None if seed is None else resolve_seed(seed)
        context = Context(
            seed=resolve_seed(store.seed(asked) if store else asked),
            cores=available_cores() if cores is None else as_count("cores", cores, 1),
            init=init,
            executor=executor,
            checkpoint=store,
            progress=Progress(progress),
        )
        started = time.perf_counter()
        run = partial(_run, engine, summed.model, request)
        draws = run_and_restore(summed, request, context, run)
    attrs = _attributes(model, request, engine, context, draws, time.perf_counter() - started)
    fit = as_fit(model, draws, attrs, log_likelihood)
    if _WARNS.get():
        warn_of_problems(fit, draws.values, f"{model.name!r} on {backend}")
    return fit


def infer_quietly(model: Model, method: Method = None, **arguments: Any) -> Fit:
    """`infer` without the diagnosis, for callers that judge the fit themselves."""
    token = _WARNS.set(False)
    try:
        return infer(model, method, **arguments)
    finally:
        _WARNS.reset(token)


def _run(backend: Backend, model: Model, request: Request, context: Context) -> Draws:
    if isinstance(request, ChainRequest):
        return run_chains(backend, model, request, context)
    return checked(model, backend.run(model, request, context), backend)


def _open(
    path: str | os.PathLike[str],
    model: Model,
    request: Request,
    backend: Backend,
    init: Mapping[str, Any] | None,
) -> Checkpoint:
    if type(request) not in getattr(backend, "resumable", ()):
        able = [
            f"{name} ({', '.join(kind.name for kind in other.resumable)})"
            for name, other in REGISTRY.installed().items()
            if hasattr(other, "resumable")
        ]
        raise UnsupportedError(
            f"The back end {backend.name!r} cannot keep a checkpoint of {request.name}. "
            f"These can: {'; '.join(able)}."
        )
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"`checkpoint` must be the path of a file, not {path!r}.")
    return Checkpoint(path, describe_run(model, backend.name, request, init))


def _require_room(model: Model, request: Request, with_likelihood: bool | None) -> None:
    count = getattr(request, "draws", 1) * getattr(request, "chains", 1)
    warm_up = getattr(request, "tune", 0) * getattr(request, "chains", 1)
    elements = count_elements(*model.latents, *model.deterministics)
    # A random walk learns its covariance from the positions of its warm-up, so it keeps them.
    kept = count_elements(*model.latents) if isinstance(request, Metropolis) else 0
    require_memory(
        count * (elements * _COPIES_OF_DRAWS + _ELEMENTS_OF_STATISTICS)
        + warm_up * (kept + _ELEMENTS_OF_STATISTICS),
        f"{count:,} draws of {elements:,} numbers"
        + f", after {warm_up:,} of warm-up" * bool(warm_up),
        "Ask for fewer draws, chains or warm-up steps, or record fewer deterministics.",
    )
    if with_likelihood:
        results.require_room_for_likelihood(model, count)


def _attributes(
    model: Model, request: Request, backend: Backend, context: Context, draws: Draws, seconds: float
) -> dict[str, Any]:
    return results.provenance(
        model,
        context.seed,
        backend=backend.name,
        backend_version=version_of(backend),
        arviz_version=results.version("arviz"),
        method=request.name,
        kind=request.kind,
        settings=request.settings,
        sampling_time=seconds,
        interrupted=draws.interrupted,
        notes=list(draws.notes),
        problems=[problem[:3] for problem in draws.problems],
        **draws.attrs,
    )


def as_fit(model: Model, draws: Draws, attrs: dict[str, Any], with_likelihood: bool | None) -> Fit:
    """Label the draws, and add what follows from them: deterministics, `lp` and the likelihood."""
    values = draws.values
    settings, lead = results.as_settings(model, values)
    stats, has_likelihood = draws.stats, why_no_likelihood(model) is None
    if has_likelihood and "lp" not in stats:
        stats = {"lp": settings.evaluate(log_joint(model)).reshape(lead), **stats}
    groups = {
        "posterior": results.draws_group(model, values, attrs),
        "sample_stats": results.stats_group(model, stats),
    }
    for name, group in draws.groups.items():
        groups[name] = results.dataset(model, ((key, *value) for key, value in group.items()))
    is_small = count_elements(*model.latents) * settings.count <= _MOST_LIKELIHOOD_ELEMENTS
    wants_prior = is_small if with_likelihood is None else with_likelihood
    if wants_prior and has_likelihood and settings.count > 1:
        groups["log_prior"] = results.log_prior_group(model, values)
    if with_likelihood is None and has_likelihood:
        terms = sum(term.formula.size for term in results.likelihood_terms(whole_model(model)))
        with_likelihood = terms * settings.count <= _MOST_LIKELIHOOD_ELEMENTS
    if with_likelihood:
        groups["log_likelihood"] = results.likelihood_group(model, values)
    return results.result(model, groups)
