"""Draws of every latent of a model, good enough to score its predictions by."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from unibayes import results
from unibayes.density import Settings
from unibayes.dist.supports import Integers, Interval
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, as_expr
from unibayes.inference.infer import infer_quietly
from unibayes.language import Model, Outcome, Site
from unibayes.numerics.convergence import convergence
from unibayes.passes.conjugacy.posterior import conjugate
from unibayes.passes.marginalize import eliminate
from unibayes.passes.rewrite import Rewrite
from unibayes.results import Fit

_DRAWS = 4000
_FEWEST_DRAWS = 400
_LONGER: dict[str, Any] = {"tune": 2000, "draws": 3000}
# Of the log density, which unlike the latents does not change when a mixture's labels switch.
_MOST_R_HAT = 1.05
_LEAST_ESS = 100
_MOST_DIVERGENT = 0.01


class Sample(NamedTuple):
    settings: Settings
    fault: str | None = None


def sample(
    model: Model, backend: str, seed: int, fit: Fit | None = None, without: Sequence[str] = ()
) -> Sample:
    """The draws of `fit` if they are sound, and else new ones.

    The discrete latents, and those named in `without`, are integrated out of a new fit.
    """
    rng = np.random.default_rng(seed)
    if not any(latent.value.size for latent in model.latents):
        empty = {latent.name: np.zeros((1, *latent.shape)) for latent in model.latents}
        return Sample(Settings(model, empty, 1))
    if fit is not None and _follows_posterior(fit) and not _fault(model, fit):
        posterior = results.group(fit, "posterior")
        lacking = [latent.name for latent in model.latents if latent.name not in posterior]
        return _restored(eliminate(model, lacking) if lacking else Rewrite(model, model), fit, rng)
    with suppress(UnsupportedError):
        return Sample(Settings(model, conjugate(model).sample(_DRAWS, seed=rng), _DRAWS))

    summed = Rewrite(model, model)
    if names := [x.name for x in model.latents if x.is_discrete or x.name in without]:
        with suppress(UnsupportedError):
            summed = eliminate(model, names)
    if not summed.model.latents:
        return Sample(Settings(model, summed.restore({}, _DRAWS, rng), _DRAWS))
    options: dict[str, Any] = {"backend": backend, "seed": seed, "log_likelihood": False}
    fit = infer_quietly(summed.model, progress=False, **options)
    if _fault(model, fit):
        if results.attributes(fit)["method"] == "nuts":
            options["target_accept"] = 0.95
        fit = infer_quietly(summed.model, progress=False, **options, **_LONGER)
    return _restored(summed, fit, rng)


def unknown_bounds(site: Site) -> list[Expr]:
    """The bounds of an outcome's support that depend on latents."""
    support = site.distribution.support if isinstance(site, Outcome) else None
    if isinstance(support, Interval | Integers):
        return [x for x in map(as_expr, (support.lower, support.upper)) if not x.is_known]
    return []


def _restored(rewrite: Rewrite, fit: Fit, rng: np.random.Generator) -> Sample:
    kept, _ = results.as_settings(rewrite.model, results.latent_draws(rewrite.model, fit))
    values = rewrite.restore(kept.values, kept.count, rng)
    return Sample(Settings(rewrite.original, values, kept.count), _fault(rewrite.original, fit))


def _follows_posterior(fit: Fit) -> bool:
    is_plain = results.attributes(fit).get("kind", "mcmc") in ("mcmc", "independent")
    return is_plain and "lp" in results.statistics(fit)


def _fault(model: Model, fit: Fit) -> str | None:
    stats = results.statistics(fit)
    if problems := results.method_problems(fit):
        return f"{problems[0].variable}: {problems[0].cause}"
    if stats["lp"].size < _FEWEST_DRAWS:
        return f"it has only {stats['lp'].size} draws"
    share = stats.get("diverging", np.zeros(1)).mean()
    # A path that meets a bound is recorded as divergent, though it has missed nothing.
    if share > _MOST_DIVERGENT and not any(map(unknown_bounds, model.observed)):
        return f"{share:.1%} of its transitions diverged"
    numbers = convergence(stats["lp"][None])
    if numbers.r_hat[0] > _MOST_R_HAT or numbers.ess_bulk[0] < _LEAST_ESS:
        return (
            f"its chains mix poorly (R-hat {numbers.r_hat[0]:.2f}, ESS {numbers.ess_bulk[0]:.0f})"
        )
    return None
