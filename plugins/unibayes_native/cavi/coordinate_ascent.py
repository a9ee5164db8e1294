"""Coordinate ascent variational inference (Blei, Kucukelbir and McAuliffe 2017).

q is a product of factors, one for each latent. With the others held still, the best factor is

    log q_j = E_{-j}[log p(z, y)] + constant,

which in a conditionally conjugate model is of the prior's family. No such step can lower the ELBO.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from unibayes import graph
from unibayes.algorithms.advi.importance_check import chunk_sizes, judge, watched
from unibayes.density import Starts, log_joint, unused_name
from unibayes.dist.categories import draw_category
from unibayes.engine import ONE_BLAS_THREAD, Context, Draws
from unibayes.engine.requests import CAVI
from unibayes.errors import InferenceError, UnsupportedError
from unibayes.language import Latent, Model
from unibayes.passes.marginalize import marginalize
from unibayes.results import Problem
from unibayes_native.cavi.enumeration import Choice
from unibayes_native.cavi.factors import State
from unibayes_native.cavi.mean_field import MeanField, mean_field_of
from unibayes_native.compiler import Program
from unibayes_native.em.initial_labels import guess_chances

Group: TypeAlias = dict[str, tuple[tuple[str, ...], np.ndarray]]

_MOST_ELEMENTS_WITH_COVARIANCE = 1000
_NOTICEABLY_LOWER = 0.1
_MOST_LABELS_WEIGHTED = 20


class _Ascent(NamedTuple):
    trace: list[float]
    state: np.ndarray
    converged: bool


def run(model: Model, request: CAVI, context: Context) -> Draws:
    context.require_no_executor("CAVI")
    field = mean_field_of(model)
    sweep = Program(field.nodes, field.sweep())

    def ascent(start: State) -> _Ascent:
        state, trace = np.concatenate([np.ravel(start[node]) for node in field.nodes]), [-math.inf]
        gain = math.inf
        while gain > request.tol and len(trace) <= request.max_iter:
            out = sweep(state)
            if not np.isfinite(out).all() or context.cancelled.is_set():
                return _Ascent([-math.inf], state, False)
            state, gain = out[1:], out[0] - trace[-1]
            trace.append(float(out[0]))
        context.progress.advance(1)
        return _Ascent(trace[1:], state, bool(gain <= request.tol))

    bar = context.progress.task(f"{model.name}: optimisations", 1 + request.restarts)
    with np.errstate(all="ignore"), ONE_BLAS_THREAD, bar:
        ascents = context.map(ascent, _starts(model, field, 1 + request.restarts, context))
        best = max(ascents, key=lambda found: found.trace[-1])
        if best.trace[-1] == -math.inf:
            raise InferenceError(
                f"CAVI found no q with a finite ELBO for {model.name!r}. Check that its posterior "
                "is proper and that its predictors do not repeat each other, or give `init=`."
            )
        ends = np.cumsum([node.size for node in field.nodes])[:-1]
        parts = zip(field.nodes, np.split(best.state, ends), strict=True)
        q = {node: part.reshape(node.shape) for node, part in parts}
        for_draws, for_check = context.generators(2, stream=2)
        values, _ = _draw(field, q, model.latents, request.draws, for_draws)
        lp = _log_joint(model)(_flat(values))
        measures, doubts = _check(model, field, q, best.trace[-1], for_check)
    log_densities = np.array([found.trace[-1] for found in ascents])
    families = {x.latent.name: "Normal" for x in field.normals}
    families |= {x.latent.name: type(x.law).__name__ for x in field.conjugates}
    return Draws(
        {name: value[None] for name, value in values.items()},
        stats={"lp": lp[None]},
        attrs={
            "converged": best.converged,
            "elbo": best.trace[-1],
            "elbo_se": 0.0,
            "factors": {x.name: families.get(x.name, "Categorical") for x in model.latents},
            **measures,
        },
        problems=[*_search_problems(model, ascents, best), *doubts],
        groups={
            "optimization": {
                "objective": ((unused_name(model, "iteration"),), np.array(best.trace)),
                "final_objective": ((unused_name(model, "start"),), log_densities),
            },
            "approximation": _group(model, field, q),
        },
    )


def _starts(model: Model, field: MeanField, count: int, context: Context) -> Iterator[State]:
    """Points near the priors' centres, and guesses at the choices unless an init decides them."""
    rngs = context.generators(count)
    points = Starts(model).draw(rngs, context.init, lambda _: np.ones(count, dtype=bool))
    given = {*(context.init or ()), *(x.name for x in model.latents if x.init is not None)}
    follows_init = any(not model.latent(name).is_discrete for name in given)
    for turn, rng in enumerate(context.generators(count, stream=1)):
        q = {node: np.zeros(node.shape) for node in field.nodes}
        q |= {x.value: points[x.name][turn] for x in model.latents if x.value in q}
        for choice in (x for x in field.choices if x.chances.size):
            q[choice.chances] = guess_chances(choice.rows, choice.chances.shape, rng, turn)
        if follows_init:
            nodes = [choice.chances for choice in field.choices]
            q |= dict(zip(nodes, graph.evaluate(field.chances(), q), strict=True))
        for choice in field.choices:
            if choice.options is not None and choice.site.name in given:
                is_it = choice.options == points[choice.site.name][turn]
                q[choice.chances] = 1.0 * is_it.reshape(*choice.chances.shape, -1).all(-1)
        yield q


def _search_problems(model: Model, ascents: list[_Ascent], best: _Ascent) -> Iterator[Problem]:
    name, drops = (
        model.latents[0].name,
        [best.trace[-1] - x.trace[-1] for x in ascents if x.converged],
    )
    if not best.converged:
        gains = "".join(f", and the last gained {x:.3g}" for x in np.diff(best.trace[-2:]))
        cause = f"CAVI has not converged in {len(best.trace):,} sweeps{gains}"
        yield Problem(name, cause, "Raise `max_iter`")
    elif len(drops) > 1 and sorted(drops)[1] > _NOTICEABLY_LOWER:
        cause = (
            f"the ELBO has several modes, and only one of {len(ascents)} starts reached this one, "
            "so there may be a higher"
        )
        yield Problem(name, cause, "Raise `restarts`")


def _draw(
    field: MeanField, q: State, latents: Sequence[Latent], count: int, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Draws of these latents, and the log of their q at each."""
    drawn = {x.latent.name: x.draw(q, count, rng) for x in field.normals}
    drawn |= {x.latent.name: x.draw(q, count, rng) for x in field.conjugates}
    names = {latent.name for latent in latents}
    for choice in field.choices:
        if choice.options is not None and choice.site.name in names:
            chances = q[choice.chances].T
            codes = draw_category(rng, chances, (count, len(chances)))
            values = choice.options[codes].reshape(count, *choice.site.shape)
            drawn[choice.site.name] = values, np.log(chances)[range(len(chances)), codes].sum(1)
    values = {
        x.name: drawn[x.name][0] if x.value.size else np.zeros((count, *x.shape)) for x in latents
    }
    return values, sum((log_q for _, log_q in drawn.values()), np.zeros(count))


def _flat(values: dict[str, np.ndarray]) -> np.ndarray:
    return np.hstack([value.reshape(len(value), value[0].size) for value in values.values()])


def _log_joint(model: Model) -> Callable[[np.ndarray], np.ndarray]:
    function = Program([latent.value for latent in model.latents], [log_joint(model)])
    return lambda rows: np.where(np.isfinite(rows).all(1), function(rows)[:, 0], -np.inf)


def _check(
    model: Model,
    field: MeanField,
    q: State,
    elbo: float,
    rng: np.random.Generator,
) -> tuple[dict[str, float], list[Problem]]:
    """Weights for many labels at once say little, so those are summed out where they can be.

    That hides any error in their own chances, so a few labels are then weighted too.
    """
    summed, discrete = model, [x for x in model.latents if x.is_discrete and x.value.size]
    if 0 < len(discrete) < len(model.latents):
        with suppress(UnsupportedError):
            summed = marginalize(model, [x.name for x in discrete])
    measures, problems = _weigh(summed, field, q, elbo, rng)
    are_few = sum(x.value.size for x in discrete) <= _MOST_LABELS_WEIGHTED
    if summed is not model and are_few and not problems:
        whole, problems = _weigh(model, field, q, elbo, rng)
        measures = whole if problems else measures
    return measures, problems


def _weigh(
    model: Model,
    field: MeanField,
    q: State,
    elbo: float,
    rng: np.random.Generator,
) -> tuple[dict[str, float], list[Problem]]:
    labels = [latent.name for latent in model.latents for _ in range(latent.value.size)]
    density, kept, log_weights, columns = _log_joint(model), watched(labels), [], []
    for count in chunk_sizes(len(labels)):
        values, log_q = _draw(field, q, model.latents, count, rng)
        log_weights.append(density(rows := _flat(values)) - log_q)
        columns.append(rows[:, kept])
    remedy = "Use Gibbs or NUTS if you need the spread"
    return judge(np.concatenate(log_weights), elbo, np.vstack(columns), labels, remedy)


def _group(model: Model, field: MeanField, q: State) -> Group:
    """Each factor's parameters, named after its latent."""
    group: Group = {}

    def add(name: str, key: str, dims: Sequence[str], values: np.ndarray) -> None:
        group[unused_name(model, f"{name}_{key}")] = tuple(dims[: values.ndim]), values

    for normal in field.normals:
        x, root = normal.latent, q[normal.root]
        add(x.name, "loc", x.dims, q[x.value])
        add(x.name, "scale", x.dims, np.linalg.norm(root, axis=1).reshape(x.shape))
        if root.shape[1] > 1 and normal.size <= _MOST_ELEMENTS_WITH_COVARIANCE:
            element = unused_name(model, f"{x.name}_cell")
            add(x.name, "covariance", (element, f"{element}_2"), normal.covariance(q))
    for factor in field.conjugates:
        for key, node in factor.parameters.items():
            add(factor.latent.name, key, factor.latent.dims, q[node])
    for choice in field.choices:
        site, chances = choice.site, _by_element(choice, q[choice.chances])
        dims = (*site.dims[: chances.ndim - 1], unused_name(model, f"{site.name}_option"))
        add(site.name, "component_p" if choice.options is None else "p", dims, chances)
    return group


def _by_element(choice: Choice, chances: np.ndarray) -> np.ndarray:
    """The chances of each element's values, on a last axis, from the least value up."""
    if choice.options is None:
        each = chances.T.reshape(*choice.site.batch_shape, len(chances))
        is_there = True if choice.is_there is None else choice.is_there[..., None]
        return np.where(is_there, each, np.nan)
    if choice.options[0].size == 1:
        return chances.T.reshape(*choice.site.shape, len(chances))
    is_value = choice.options[..., None] == np.unique(choice.options)
    return np.tensordot(chances[:, 0], is_value, 1)
