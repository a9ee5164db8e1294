"""Noise-contrastive estimation (Gutmann and Hyvärinen 2012).

With c = -log Z as one more parameter, and ν points of the noise q for each row, the log odds that a
point is a datum are l = log f + c - log(ν q). The estimate maximises

    Σ_data log σ(l) + Σ_noise log(1 - σ(l)).

Where the density differs from row to row, so does Z, and no one c will do. The estimate then
maximises the chance of picking each datum from among its own noise points, in which Z cancels (Ma
and Collins 2018). A datum and its noise points make one independent row of the sandwich.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.algorithms.unnormalized_sample import Sample
from unibayes.density import unused_name
from unibayes.dist import Distribution, Flat
from unibayes.dist.energies.references import Independent
from unibayes.engine import Context, Draws
from unibayes.engine.requests import NCE
from unibayes.errors import ModelError
from unibayes.graph import Expr
from unibayes.language import Deterministic, Latent, Model
from unibayes.limits import require_memory
from unibayes.results import Problem
from unibayes_native.unnormalized.m_estimation import Estimate, maximize, stand_in
from unibayes_native.unnormalized.samples import require_density_on_bounds, samples_of

_COPIES_OF_NOISE = 8
_LEAST_DOUBTS_PER_PARAMETER = 2


@dataclass(frozen=True)
class _Contrast:
    terms: Expr
    doubts: Expr
    """The number of data that the classifier takes for noise, which is all that it learns from."""
    sites: tuple[Latent, Deterministic] | tuple[()] = ()
    """The parameter behind c, and log Z."""


def run(model: Model, request: NCE, context: Context) -> Draws:
    context.require_no_executor(request.name)
    samples = samples_of(model)
    contrasts = {
        sample.name: _contrast(model, sample, request, rng)
        for sample, rng in zip(samples, context.generators(len(samples), stream=1), strict=True)
    }
    terms = {name: contrast.terms for name, contrast in contrasts.items()}
    problem = stand_in(model, terms, [site for x in contrasts.values() for site in x.sites])
    found = maximize(problem, request.restarts, context)
    estimate, space = Estimate.at_mode(problem, found, "objective of NCE"), found.space

    doubts = space.evaluate(
        space.in_coordinates([x.doubts for x in contrasts.values()]), estimate.x
    )
    if sum(doubts) < _LEAST_DOUBTS_PER_PARAMETER * space.size:
        estimate.problems.append(
            Problem(
                samples[0].name,
                f"the rows are so easily told from the noise that only {sum(doubts):.1f} are in "
                "doubt, and the estimate rests on those",
                "Give a `noise` more like the data, raise `ratio`, or use another estimator",
            )
        )
    attrs: dict[str, Any] = dict(found.attrs)
    if constants := estimate.values_and_errors([x.sites[1] for x in contrasts.values() if x.sites]):
        values, errors = np.array(list(constants.values())).T.squeeze().tolist()
        attrs |= {"log_partition": values, "log_partition_se": errors}
    notes = [
        f"each row of {name!r} has a Z of its own, which ub.log_partition gives"
        for name, contrast in contrasts.items()
        if not contrast.sites
    ]
    return estimate.as_draws(model, attrs, found.trace_group(model), notes)


def _contrast(model: Model, sample: Sample, request: NCE, rng: np.random.Generator) -> _Contrast:
    require_density_on_bounds(model, sample)
    require_memory(
        _COPIES_OF_NOISE * request.ratio * sample.x.size,
        f"the noise for {sample.name!r}",
        "Lower `ratio`.",
    )
    with np.errstate(all="ignore"):
        if request.noise is None:
            noise, log_q = _fitted_noise(sample, request.ratio, rng)
        else:
            noise, log_q = _given_noise(sample, request.noise, request.ratio, rng)
    # A noise point outside the support has f = 0, whatever the formula gives there.
    space = sample.form.space
    is_inside = (
        space.is_inside(noise) if space.values is None else np.isin(noise, space.values).all(-1)
    )
    on_data = sample.log_f(sample.x) - log_q[0]
    on_noise = sample.log_f(np.where(is_inside[..., None], noise, sample.x))
    on_noise = on_noise - np.where(is_inside, log_q[1:], np.inf)

    if sample.form.members > 1:
        terms = sample.by_row(-m.softplus(m.logsumexp(on_noise, 0) - on_data))
        return _Contrast(terms, -m.expm1(terms).sum())
    # c is measured from the level that makes the data's mean log odds zero. That level follows
    # the other parameters, so the search begins with the two classes in balance.
    name = unused_name(model, f"log Z of {sample.name}")
    offset = Latent(name, (), Flat(), graph.variable(name))
    log_partition = sample.by_row(on_data).mean() - offset.value
    shift = log_partition + math.log(request.ratio)
    terms = -m.softplus(shift - on_data) - m.softplus(on_noise - shift).sum(0)
    doubts = sample.by_row(m.sigmoid(shift - on_data)).sum()
    recorded = Deterministic(f"{name}, recorded", (), log_partition)
    return _Contrast(sample.by_row(terms), doubts, (offset, recorded))


def _fitted_noise(
    sample: Sample, ratio: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`ratio` noise points for each row, and log q at the data and then at them.

    It is a t in unconstrained coordinates, or independent elements if the values are discrete.
    """
    space, shape = sample.form.space, (ratio, *sample.x.shape)
    if space.values is not None:
        q: Any = Independent.fitted(space.values, sample.rows, sample.form.members)
    else:
        q = sample.students(cauchy_share=0.0)
    noise = q.draw(ratio * len(sample.x), rng)
    states = np.concatenate([space.states_of(sample.x), noise])
    log_q = q(states) - space.log_jacobian(states)
    return space.values_of(noise).reshape(shape), log_q.reshape(1 + ratio, *shape[1:-1])


def _given_noise(
    sample: Sample, q: Distribution, ratio: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    form, count = sample.form, len(sample.x)
    if q.support.is_discrete != (form.space.values is not None):
        raise ModelError(f"`noise` and {sample.name!r} must be both discrete or both continuous.")
    own, event = q.batch_shape + q.event_shape, form.x.shape[form.log_f.ndim :]
    rank = len(q.event_shape)
    if not graph.fits(own, form.x.shape) or event[len(event) - rank :] != q.event_shape:
        raise ModelError(
            f"`noise` has the shape {own}, and a value of {sample.name!r} has {event}."
        )
    shape = (ratio, count, *form.x.shape)
    noise = q._draw(rng, shape[: len(shape) - rank]).astype(float)
    points = np.concatenate([sample.x.reshape(1, *shape[1:]), noise])
    log_q = q.log_prob(points).reshape(1 + ratio, count, form.members, -1).sum(-1)
    if not np.isfinite(log_q[0]).all():
        row = sample.x[~np.isfinite(log_q[0])][0].squeeze()
        raise ModelError(
            f"`noise` has no density at the value {row} of {sample.name!r}. Give one that covers "
            "the support."
        )
    return noise.reshape(ratio, *sample.x.shape), log_q
