"""Run EM from several starts, confirm the modes, and keep the best.

EM can crawl, and then small gains do not mean that it has arrived. So wherever the Hessian of the
objective itself is affordable, Newton's method finishes each run, and names what is wrong with a
mode that is not an ordinary one.
"""

import dataclasses
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from unibayes import graph
from unibayes.algorithms.optimize.ascent import Ascent
from unibayes.algorithms.optimize.curvature import NEGLIGIBLE, Curvature
from unibayes.algorithms.optimize.degeneracy import examine
from unibayes.algorithms.optimize.point_estimates import as_one_draw, conditional_modes
from unibayes.algorithms.optimize.secant import secant_steps
from unibayes.algorithms.optimize.surface import Surface
from unibayes.density import Starts, Unconstrained, terms
from unibayes.engine import ONE_BLAS_THREAD, Context, Draws
from unibayes.engine.requests import EM
from unibayes.errors import ModelError, UnsupportedError
from unibayes.language import Model
from unibayes.passes.fix import fix
from unibayes.passes.likelihood import likelihood_model, without_priors
from unibayes.passes.marginalize import marginalize
from unibayes.passes.random_effects import random_effects
from unibayes_native.em.best_run import Ending, report
from unibayes_native.em.fisher import CompiledQ, FisherObjective
from unibayes_native.em.hidden import Gaussians
from unibayes_native.em.iteration import Run
from unibayes_native.em.normal_rows import NormalRows
from unibayes_native.em.steps import State, Steps, Values
from unibayes_native.target import target_of

_PATIENCE = 100
"""The iterations after which Newton's method takes over, if it can."""
_MOST_HESSIAN_ELEMENTS = 2 * 10**7
_MOST_HESSIAN_NODES = 1500
_MOST_COORDINATES = 500
_FIRST_M_STEPS = 4
_MOST_SECANT_STEPS = 60
# Differences give a Hessian if it is this far from singular, and no coordinate is more than so many
# standard errors from 0.
_LEAST_EIGENVALUE, _MOST_ERRORS = 1e-5, 1e6


def run(model: Model, request: EM, context: Context) -> Draws:
    context.require_no_executor("EM")
    random = random_effects(model, request.random)
    if not any(x.value.size for x in model.latents if x.name not in random):
        raise ModelError(f"{model.name!r} has no parameter left once {list(random)} are random.")
    whole, marginal = _models(model, random, request.objective)
    steps, space = Steps(whole, random, dict(context.init or {})), Unconstrained(marginal)
    surface = None
    if _affords_hessian(steps, space):
        surface = Surface.of(target_of(marginal, jacobian=False), space)
    has_cheap_q = surface and {type(part) for part in steps.completion.hidden} == {NormalRows}
    q = CompiledQ(steps) if has_cheap_q else None
    init = {name: value for name, value in (context.init or {}).items() if name not in random}
    endings: list[Ending] = []
    task = context.progress.task(f"{model.name}: runs", 1 + request.restarts)
    with np.errstate(all="ignore"), ONE_BLAS_THREAD, task:
        for start in _starts(marginal, steps, space, request.restarts, context, init):
            endings.append(_to_the_end(Run(steps, space, start), surface, q, request, endings))
            context.progress.advance(1)
    draws = report(model, request, steps, endings)
    values = {name: value[0, 0] for name, value in draws.values.items()}
    stats = {}
    if random:
        values |= conditional_modes(fix(model, **values), context, target_of)
    else:  # The likelihood is known, and finding it again from the graph costs many E steps.
        ignored = [
            x.total() for x in terms(model) if request.objective == "mle" and not x.is_likelihood
        ]
        priors = graph.evaluate(ignored, {x.value: values[x.name] for x in model.latents})
        stats["lp"] = np.full((1, 1), draws.attrs["objective"] + sum(priors))
    attrs = {**draws.attrs, "random": list(random)}
    return dataclasses.replace(draws, values=as_one_draw(values), stats=stats, attrs=attrs)


def _models(model: Model, random: tuple[str, ...], objective: str) -> tuple[Model, Model]:
    """Two whose log joints are the objective, before and after `random` is integrated out."""
    if objective == "mle":
        return without_priors(model, random), likelihood_model(model, random)
    try:
        return model, marginalize(model, random)
    except UnsupportedError as error:
        raise UnsupportedError(f"{error} Choose what EM integrates out with `random=`.") from None


def _affords_hessian(steps: Steps, space: Unconstrained) -> bool:
    nodes = [x for x in graph.topological([space.log_likelihood]) if not x.is_known]
    elements = space.size * sum(node.size for node in nodes)
    is_cheap = elements <= _MOST_HESSIAN_ELEMENTS and len(nodes) <= _MOST_HESSIAN_NODES
    may_crawl = any(isinstance(part, Gaussians) for part in steps.completion.hidden)
    return space.size <= _MOST_COORDINATES and (is_cheap or may_crawl)


def _starts(
    model: Model, steps: Steps, space: Unconstrained, restarts: int, context: Context, init: Values
) -> Iterator[State]:
    """The user's values, or else those that best suit a guess at the hidden variables."""

    def each(points: Values) -> list[Values]:
        return [dict(zip(points, row, strict=True)) for row in zip(*points.values(), strict=True)]

    def is_usable(points: Values) -> np.ndarray:
        return np.isfinite([steps.expect(values).log_density for values in each(points)])

    rngs = context.generators(1 + restarts)
    given = set(init) | {x.name for x in model.latents if x.init is not None}
    rngs = rngs[:1] if len(given) == len(model.latents) else rngs
    points = Starts(model, space.blocks).draw(rngs, init, is_usable)
    for turn, (values, rng) in enumerate(zip(each(points), rngs, strict=True)):
        if not given:
            slots, suited = steps.guess(values, rng, turn), values
            for _ in range(_FIRST_M_STEPS):
                suited = steps.maximize(suited, slots)
            if (state := steps.expect(suited)).log_density > -np.inf or state.collapse:
                yield state
                continue
        yield steps.expect(values)


def _to_the_end(
    run: Run, surface: Surface | None, q: CompiledQ | None, request: EM, earlier: list[Ending]
) -> Ending:
    if surface is None:
        rival = max((x.state.log_density for x in earlier if x.is_finite), default=-np.inf)
        run.advance(request.tol, request.max_iter, rival)
        return Ending(run, run.state)
    run.advance(request.tol, min(request.max_iter, _PATIENCE))
    if run.state.collapse or (run.iterations == request.max_iter and not run.has_settled):
        return Ending(run, run.state)
    start = run.space.unconstrain(run.state.values)
    return (q and _by_e_steps(run, q, start, earlier)) or _confirmed(run, Ascent(surface, start))


def _by_e_steps(run: Run, q: CompiledQ, start: np.ndarray, earlier: list[Ending]) -> Ending | None:
    """An ordinary mode, reached the cheap way. Any other end needs exact second derivatives."""
    surface = Surface.of(FisherObjective(q, run.state), run.space)
    if (height := surface.log_density(start)) == -np.inf:
        return None
    path = chain([(start, height)], islice(secant_steps(surface, start), _MOST_SECANT_STEPS))
    for x, height in path:  # noqa: B007
        for known in earlier:
            if known.is_ordinary and abs(known.state.log_density - height) < NEGLIGIBLE:
                return known._replace(run=run)
    at = Curvature(surface, x, height)
    is_resolved = at.values[0] > _LEAST_EIGENVALUE and np.abs(x * at.scale).max() < _MOST_ERRORS
    if not (is_resolved and at.newton_step(surface.value_and_grad(x)[1])[1] < NEGLIGIBLE):
        return None
    ending = _confirmed(run, Ascent(surface, x))
    return ending if ending.is_ordinary else None


def _confirmed(run: Run, ascent: Ascent) -> Ending:
    if ascent.log_density == -np.inf:  # It stopped on an edge, which has no coordinates.
        return Ending(run, run.state)
    state = run.steps.expect(run.space.constrain(ascent.x))._replace(log_density=ascent.log_density)
    return Ending(run, state, ascent, [] if state.collapse else examine(ascent, run.space.labels))
