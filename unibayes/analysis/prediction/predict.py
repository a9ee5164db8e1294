"""The posterior predictive: p(new | data) = ∫ p(new | θ, data) p(θ | data) dθ, draw by draw."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext

import numpy as np

from unibayes import graph, results
from unibayes.analysis.prediction.conditionals import draw_latent, draw_outcome, mean_of_outcome
from unibayes.analysis.prediction.history import History, labelled
from unibayes.analysis.prediction.matching import fitted_draws, require_drawable
from unibayes.density import Settings
from unibayes.dist import Markov
from unibayes.engine import Context, available_cores, resolve_seed
from unibayes.errors import ModelError, suggest
from unibayes.inference.recover import as_whole
from unibayes.language import Latent, Model, Outcome, require_model
from unibayes.language.frozen import refreeze
from unibayes.language.model import count_elements
from unibayes.limits import require_memory
from unibayes.results import Fit
from unibayes.results.arviz_api import Dataset

_KINDS = ("draw", "mean", "log_density")
_ELEMENTS_PER_CHUNK = 2**18
_LEAST_DRAWS_PER_LOOP = 1024
"""A recursion pays Python's overhead at each step of each chunk."""
_INHERITED = ("kind", "ess")
"""What a fit records of its draws that holds for predictions from them too."""


def predict(
    model: Model,
    fit: Fit,
    *,
    kind: str = "draw",
    resample: str | Iterable[str] = (),
    seed: int | np.random.Generator | None = None,
) -> Fit:
    """Predict a model's outcomes at each draw of a fit, and return a new result.

    Its `posterior_predictive` holds the outcomes, the deterministics, and any latent of which
    something was drawn. Latents are matched by label, and an unseen label is drawn from its prior
    given the rest. A missing outcome is drawn given the observed ones.

    Args:
        model: the fitted model, or a call of its function with new data.
        fit: a fit from any back end.
        kind: at each draw, "draw" gives a value of each outcome, "mean" gives its expected value,
            and "log_density" gives the log density of the values that the model holds.
        resample: latents to draw afresh from their prior, along with those that depend on them.
            It may also name an outcome whose rows are a new series, and no sequel to the fitted.
        seed: one seed gives the same draws, whatever the number of processors.
    """
    if kind not in _KINDS:
        raise ModelError(f"There is no `kind` {kind!r}. {suggest(kind, _KINDS)}")
    model, fit = as_whole(require_model(model), fit, seed)
    names = _resampled(model, resample)
    attrs, posterior = results.attributes(fit), results.group(fit, "posterior")
    lead = (posterior.sizes["chain"], posterior.sizes["draw"])
    _require_room(model, math.prod(lead))
    model = refreeze(model, labelled(fit, "constant_data"))
    history = History(model, fit)
    history.require_fitted_rows(exempt=names)
    context = Context(resolve_seed(seed), available_cores())

    values: dict[str, np.ndarray] = {}
    settings, predicted = Settings(model, values, math.prod(lead)), {}
    matched = fitted_draws(model, fit, history, names)
    for latent in model.latents:
        fitted = matched[latent.name]
        if fitted is None or np.isnan(fitted[0]).any():
            fitted = predicted[latent.name] = _completed(latent, fitted, settings, context)
        values[latent.name] = fitted
    computed = settings.evaluate_all([site.value for site in model.deterministics])
    predicted |= {site.name: x for site, x in zip(model.deterministics, computed, strict=True)}
    if kind != "log_density":
        predicted |= {x.name: _predicted(x, kind, settings, context) for x in model.outcomes}

    group = results.sampled_group(model, _by_chain(predicted, lead))
    if kind == "log_density":
        group = group.merge(_log_densities(settings, lead))
    if not group.data_vars:
        raise ModelError(f"{model.name!r} has no outcome or deterministic to predict.")
    inherited = {key: attrs[key] for key in _INHERITED if key in attrs}
    group.attrs = results.provenance(
        model, context.seed, method="predict", prediction=kind, resample=names, **inherited
    )
    group = group.assign_coords(chain=posterior["chain"].values, draw=posterior["draw"].values)
    return results.result(model, {"posterior_predictive": group})


def _require_room(model: Model, count: int) -> None:
    elements = count_elements(*model.latents, *model.deterministics, *model.outcomes)
    require_memory(
        count * elements,
        f"a prediction of {elements:,} numbers at {count:,} draws",
        "Predict some of the rows at a time, or thin the fit's draws.",
    )


def _resampled(model: Model, resample: str | Iterable[str]) -> list[str]:
    if not isinstance(resample, Iterable):
        raise ModelError(f"`resample` must be a list of names, not {resample!r}.")
    names = [resample] if isinstance(resample, str) else list(resample)
    known = [site.name for site in (*model.latents, *model.outcomes)]
    for name in names:
        if name not in known:
            raise ModelError(f"{model.name!r} has no {name!r} to resample. {suggest(name, known)}")
    return names


def _completed(
    latent: Latent, fitted: np.ndarray | None, settings: Settings, context: Context
) -> np.ndarray:
    def draw(part: slice, some: Settings, rng: np.random.Generator) -> np.ndarray:
        return draw_latent(latent, None if fitted is None else fitted[part], some, rng)

    require_drawable(latent, settings.model)
    return latent.prior._as_draws(_in_chunks(latent, settings, context, draw))


def _predicted(outcome: Outcome, kind: str, settings: Settings, context: Context) -> np.ndarray:
    compute = draw_outcome if kind == "draw" else mean_of_outcome
    return _in_chunks(outcome, settings, context, lambda _, some, rng: compute(outcome, some, rng))


def _in_chunks(
    site: Latent | Outcome,
    settings: Settings,
    context: Context,
    compute: Callable[[slice, Settings, np.random.Generator], np.ndarray],
) -> np.ndarray:
    """A site's values at every draw, from chunks that fit the cache, each with its own seed."""
    from threadpoolctl import threadpool_limits

    nodes = graph.topological(site.expressions())
    sizes = [node.size for node in nodes if node.op != "constant"]
    step = max(1, _ELEMENTS_PER_CHUNK // max(1, math.prod(site.shape), *sizes))
    family = site.prior if isinstance(site, Latent) else site.distribution
    if isinstance(family, Markov) or any(node.op in ("scan", "odeint") for node in nodes):
        step = max(step, min(16 * step, _LEAST_DRAWS_PER_LOOP))
    starts = range(0, settings.count, step)
    seeds = context.seeds(len(starts), stream=settings.model.sites.index(site))

    def chunk(i: int) -> tuple[slice, np.ndarray]:
        part = slice(starts[i], min(starts[i] + step, settings.count))
        values = {name: draws[part] for name, draws in settings.values.items()}
        some = Settings(settings.model, values, part.stop - part.start)
        # Most of the time goes on random numbers, and this is NumPy's fastest source of them.
        return part, compute(part, some, np.random.Generator(np.random.SFC64(seeds[i])))

    def fill(i: int) -> tuple[slice, np.ndarray] | None:
        part, values = chunk(i)
        if values.dtype != out.dtype:
            return part, values
        out[part] = values
        return None

    # The chunks already fill the processors, so threads inside BLAS would only compete.
    with threadpool_limits(1, "blas") if len(starts) > 1 else nullcontext():
        part, first = chunk(0)
        out = np.empty((settings.count, *site.shape), first.dtype)
        out[part] = first
        misfits = context.map(fill, range(1, len(starts)))
    # Counts come as floats from a chunk in which one is too large for an integer.
    for part, values in filter(None, misfits):
        out = out.astype(float, copy=False)
        out[part] = values
    return out


def _by_chain(values: dict[str, np.ndarray], lead: tuple[int, int]) -> dict[str, np.ndarray]:
    return {name: draws.reshape(*lead, *draws.shape[1:]) for name, draws in values.items()}


def _log_densities(settings: Settings, lead: tuple[int, int]) -> Dataset:
    group = results.likelihood_group(settings.model, _by_chain(dict(settings.values), lead))
    if not group.data_vars:
        raise ModelError(
            f"{settings.model.name!r} holds no value of an outcome, so there is no log density "
            "to give. Pass the new rows' outcomes to the model function."
        )
    # A model with no latent has one density for all the draws.
    return group if settings.values else group.isel(chain=[0] * lead[0], draw=[0] * lead[1])
