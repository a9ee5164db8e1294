"""Maximum likelihood, with standard errors, and the random effects at their conditional modes."""

import dataclasses
from contextlib import suppress

import numpy as np

from unibayes.algorithms.likelihood.marginal import likelihood_of
from unibayes.algorithms.optimize.multistart import search
from unibayes.algorithms.optimize.point_estimates import (
    as_one_draw,
    conditional_modes,
    standard_errors,
)
from unibayes.density import Settings, shared_code_note
from unibayes.engine import Context, Draws
from unibayes.engine.compiler import Compile, native_compiler
from unibayes.engine.requests.optimization import MLE, RESTARTS
from unibayes.errors import ModelError, UnsupportedError
from unibayes.graph import as_expr
from unibayes.language import Latent, Model
from unibayes.passes.fix import fix
from unibayes.passes.likelihood import unused_effects, without_latents
from unibayes.passes.random_effects import random_effects


def maximize_likelihood(model: Model, request: MLE, context: Context, compile: Compile) -> Draws:
    random = random_effects(model, request.random)
    if not any(x.value.size for x in model.latents if x.name not in random):
        raise ModelError(f"{model.name!r} has no parameter left once {list(random)} are random.")
    is_native = compile == native_compiler().compile
    likelihood = likelihood_of(model, random, is_native)
    init = {name: value for name, value in (context.init or {}).items() if name not in random}
    starting, integration = dataclasses.replace(context, init=init), dict.fromkeys(random, "exact")
    if likelihood.mixed:
        best = likelihood.mixed.maximize(request.restarts, request.nodes, starting)
        best.require_accurate()
        found, values = best.search, best.values
        integration |= dict.fromkeys(likelihood.rest, best.integration)
        attrs = best.attrs
        notes = [f"{likelihood.rest} were integrated out by unibayes, not by the library"]
        notes *= not is_native
    else:
        marginal, restarts = likelihood.exact.model, request.restarts
        objective = compile(marginal, jacobian=False)
        found = search(
            marginal, objective, RESTARTS if restarts is None else restarts, starting, explore=True
        )
        ignored = {shared_code_note(latent, latent.prior) for latent in marginal.latents}
        values, attrs = found.values, {}
        notes = [note for note in objective.notes if note not in ignored]
    unused = unused_effects(model, random)
    if len(values) < len((used := without_latents(model, unused)).latents):
        values |= conditional_modes(fix(used, **values), context, compile)
    for latent in unused:
        values[latent.name] = _likeliest(latent, model, values)
    return Draws(
        as_one_draw(values),
        attrs=found.attrs
        | {"n_params": found.space.size, "random": list(random), "integration": integration}
        | attrs,
        notes=notes,
        problems=found.problems("likelihood"),
        groups={
            "optimization": found.trace_group(model),
            "standard_errors": standard_errors(found, model),
        },
    )


def _likeliest(latent: Latent, model: Model, values: dict[str, np.ndarray]) -> np.ndarray:
    """The mode of its prior given its parents, or a typical value where no one mode is known."""
    given = Settings(model, {name: np.asarray(x)[None] for name, x in values.items()}, 1)
    found = np.full(latent.shape, np.nan)
    for formula in (latent.prior._mode, latent.prior._typical):
        with suppress(UnsupportedError):
            found = np.where(np.isnan(found), given.evaluate(as_expr(formula()))[0], found)
    return found.round() if latent.is_discrete else found
