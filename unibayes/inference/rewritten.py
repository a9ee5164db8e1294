"""Carry starts over to a rewritten model, and its draws back to the user's."""

import dataclasses
from collections.abc import Callable

import numpy as np

from unibayes import graph, results
from unibayes.cache import per_model
from unibayes.density import Settings, Starts
from unibayes.density.starts import given_starts
from unibayes.engine import Backend, Context, Draws
from unibayes.errors import InferenceError
from unibayes.graph.evaluate import evaluator
from unibayes.language import Model
from unibayes.passes.reparameterize import Reparameterized
from unibayes.passes.rewrite import Rewrite, Values
from unibayes.results import Problem

_RESTORING_STREAM = 8
_USUAL_DRAWS = 4000


def with_starts_carried(
    change: Reparameterized, chains: int, context: Context, visited: Values | None = None
) -> Context:
    """A context for `change.model`, in which each latent that has an init starts exactly there.

    The others start at some of the `visited` points, if there are any.
    """
    given = given_starts(change.original, context.init)
    kept = {latent.name for latent in change.model.latents}
    if visited is None and given.keys() <= kept:
        return context
    init = {name: value for name, value in given.items() if name in kept}
    rngs = context.generators(chains)
    if visited is None:
        starts = Starts(change.model).draw(rngs, init)
    else:
        count = len(next(iter(visited.values())))
        rows = (rngs[0].integers(count) + np.arange(chains) * count // chains) % count
        starts = {name: x[rows] for name, x in visited.items()}
    exact = {name: np.repeat(value[None], chains, 0) for name, value in given.items()}
    starts |= {name: exact[name] for name in init}
    if not given.keys() <= kept:
        points = change.restore(starts, chains, rngs[0]) | exact
        starts = change.carry(Settings(change.original, points, chains))
    return dataclasses.replace(context, init=init, starts=starts)


def restored(rewrite: Rewrite, draws: Draws, context: Context) -> Draws:
    """Draws of `rewrite.original`, from those of `rewrite.model`."""
    if rewrite.model is rewrite.original:
        return draws
    settings, lead = results.as_settings(rewrite.model, draws.values)
    stats = {name: column for name, column in draws.stats.items() if name != "lp"}
    if isinstance(rewrite, Reparameterized):
        log_jacobian, *columns = _restorer(rewrite)(settings)
        flat = dict(zip(rewrite.formulas, columns, strict=True))
        if "lp" in draws.stats:
            stats = {**draws.stats, "lp": draws.stats["lp"] - log_jacobian.reshape(lead)}
        draws = _in_the_users_names(rewrite, draws)
    else:
        (rng,) = context.generators(1, stream=_RESTORING_STREAM)
        flat = rewrite.restore(settings.values, settings.count, rng)
    values = {name: column.reshape(lead + column.shape[1:]) for name, column in flat.items()}
    return dataclasses.replace(draws, values=values, stats=stats)


@per_model
def _restorer(change: Reparameterized) -> Callable[[Settings], list[np.ndarray]]:
    """Made for a usual count, so that a longer run begins with the same draws to the last bit."""
    outputs = [change.log_jacobian, *change.formulas.values()]
    inputs = graph.variables(outputs)
    evaluate = evaluator(outputs, inputs, _USUAL_DRAWS, is_kept=True)
    return lambda at: evaluate({x: at.values[x.detail] for x in inputs}, at.count)


def _in_the_users_names(change: Reparameterized, draws: Draws) -> Draws:
    names = dict(zip(change.inverses, change.formulas, strict=True))
    attrs = dict(draws.attrs)
    if "steps" in attrs:
        attrs["steps"] = {names[name]: step for name, step in attrs["steps"].items()}
    problems = [Problem(names.get(name, name), *rest) for name, *rest in draws.problems]
    return dataclasses.replace(draws, attrs=attrs, problems=problems)


def checked(model: Model, draws: Draws, backend: Backend) -> Draws:
    """What a back end gave, as arrays that are known to be draws of this model."""
    values = {name: np.asarray(value) for name, value in draws.values.items()}
    lead = next((value.shape[:2] for value in values.values()), ())
    for latent in model.latents:
        if latent.name not in values or values[latent.name].shape != lead + latent.shape:
            raise InferenceError(
                f"The back end {backend.name!r} did not give {latent.name!r} as an array of shape "
                f"(chain, draw, *{latent.shape})."
            )
    return dataclasses.replace(draws, values=values)
