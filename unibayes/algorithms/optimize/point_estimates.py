"""MAP, and what point estimates share. None has a Jacobian, so none depends on the coordinates."""

from contextlib import suppress

import numpy as np

from unibayes import graph
from unibayes.algorithms.optimize.multistart import Search, search
from unibayes.density import Settings
from unibayes.engine import Context, Draws
from unibayes.engine.compiler import Compile
from unibayes.engine.requests import MAP
from unibayes.errors import UnsupportedError
from unibayes.language import Deterministic, Latent, Model
from unibayes.passes.conjugacy.discrete import Discrete
from unibayes.passes.fix import fix
from unibayes.passes.marginalize import eliminate
from unibayes.passes.series.gaussian_states import GaussianStates, has_series
from unibayes.passes.series.hidden_chain import HiddenChain
from unibayes.passes.series.innovations import is_gaussian

# Above this, MAP does without the Hessian, whose eigenvectors take cubic time.
_MOST_COORDINATES = 1000
_MOST_DERIVATIVES = 5_000_000  # Of one deterministic, for its standard errors.
_DIFFERENCE = 1e-4
_MOST_LOOSE_SHARE = 1e-3
_MOST_REACH = 2.0  # In standard errors, for a fall that a third of one should give.

Values = dict[str, np.ndarray]


def maximize_posterior(model: Model, request: MAP, context: Context, compile: Compile) -> Draws:
    objective = compile(model, jacobian=False)
    found = search(model, objective, request.restarts, context, _is_small(model), explore=True)
    return Draws(
        as_one_draw(found.values),
        attrs=found.attrs,
        notes=list(objective.notes),
        problems=found.problems("posterior"),
        groups={"optimization": found.trace_group(model)},
    )


def standard_errors(found: Search, model: Model) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    """Their group of a result: for the parameters, and for the deterministics of them alone.

    They come from the observed information by the delta method, and are NaN where a fault or a
    step makes them void.
    """
    at, space = found.best.curvature, found.space
    assert at is not None
    sites: list[Latent | Deterministic] = [model.latent(name) for name in space.slices]
    free = {x.value for x in sites}
    sites += [
        x
        for x in model.deterministics
        if (used := set(graph.variables([x.value]))) and used <= free
        if x.value.size * space.size <= _MOST_DERIVATIVES
    ]
    if not {fault.kind for fault in found.faults} <= {"flat", "boundary", "infinite"}:
        return {x.name: (x.dims, np.full(x.value.shape, np.nan)) for x in sites}
    steps = np.minimum(_DIFFERENCE * np.where(at.surface.is_bounded, 1, at.extent), 0.01 / at.scale)
    ends, values = at.x + np.multiply.outer([1, -1], np.diag(steps)), [x.value for x in sites]
    spans, errors = np.diag(ends[0] - ends[1]), {}
    points = np.vstack([*ends, at.x, at.brinks])
    for site, seen in zip(sites, space.evaluate(space.in_coordinates(values), points), strict=True):
        rows = np.reshape(seen, (len(points), -1)).astype(float)
        above, below, here, brinks = np.split(rows, np.cumsum([space.size, space.size, 1]))
        jacobian = (above - below).T / spans
        error = np.linalg.norm(jacobian @ at.root, axis=1)
        if found.faults:
            scaled = jacobian / at.scale
            loose, whole = (np.linalg.norm(part, axis=1) for part in (scaled @ at.loose, scaled))
            error[loose >= _MOST_LOOSE_SHARE * whole] = np.nan
            # At an edge, such as a correlation of 1, every derivative has vanished.
            error[(np.abs(brinks - here) > _MOST_REACH * error).any(0)] = np.nan
        if isinstance(site, Deterministic):
            error[error == 0] = np.nan
        errors[site.name] = site.dims, error.reshape(site.value.shape)
    return errors


def conditional_modes(given: Model, context: Context, compile: Compile) -> Values:
    """The most probable random effects, each given those before, once the parameters are set."""
    modes: Values = {}
    if any(latent.is_discrete for latent in given.latents):
        for step in reversed(eliminate(given, [latent.name for latent in given.latents]).steps):
            if isinstance(step, Discrete):
                (latent,), known = step.latents, {k: v[None] for k, v in modes.items()}
                table = Settings(given, known, 1).evaluate(step.table)[0]
                modes[latent.name] = step._options[table.argmax(0)].reshape(latent.shape)
            elif isinstance(step, HiddenChain):
                at = Settings(given, {k: v[None] for k, v in modes.items()}, 1)
                modes |= {name: path[0] for name, path in step.mode(at).items()}
        given = fix(given, **modes)
    if has_series(given, given.latents) and all(is_gaussian(x.prior) for x in given.latents):
        with suppress(UnsupportedError):
            smoothed = GaussianStates(given, given.latents).mode(Settings(given, {}, 1))
            return modes | {name: path[0] for name, path in smoothed.items()}
    if given.latents:
        modes |= search(
            given, compile(given, jacobian=False), 0, Context(context.seed), _is_small(given)
        ).values
    return modes


def _is_small(model: Model) -> bool:
    return sum(latent.value.size for latent in model.latents) <= _MOST_COORDINATES


def as_one_draw(values: Values) -> Values:
    return {name: np.asarray(value)[None, None] for name, value in values.items()}
