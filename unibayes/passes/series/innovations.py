"""Normal latents and outcomes, written in terms of independent standard normal noise."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.density import parts_of
from unibayes.dist.base import Rule
from unibayes.dist.series.kalman import times_vector
from unibayes.dist.series.linear import LinearSeries
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.language import Outcome
from unibayes.passes.conjugacy.elements import Mismatch, filled
from unibayes.passes.conjugacy.linear_gaussian import is_normal

Exprs = list[Expr]


class Readings(NamedTuple):
    """Scalar observations: each residual is Normal(0, sqrt(variance))."""

    residual: Expr
    variance: Expr
    log_jacobian: Expr
    rows: np.ndarray
    """Where each belongs in the outcome's flattened batch."""
    rules: list[Rule]


def is_gaussian(law: Any) -> bool:
    return is_normal(law._next if isinstance(law, dist.Markov) else law)


def generated(law: Any, shape: Shape) -> tuple[Expr, Expr]:
    """A variable for the noise, and the value that it gives."""
    if isinstance(law, LinearSeries):
        return _from_state_space(law)
    noise = graph.variable("noise", shape)
    if not isinstance(law, dist.Markov):
        return noise, filled(law._x(noise), shape)
    slots, following = law._slots, law._next
    if type(following) is dist.Normal:  # Squaring would hide a negative scale.
        following = following._with(
            {"scale": m.where(following.scale > 0, following.scale, np.nan)}
        )
    # The value is a state too, so that no outcome needs the noise or the step before.
    updates = list(law._updates)
    is_carried = any(update is slots.value for update in updates)
    init = [*law._init, *[graph.zeros_like(slots.value)] * (not is_carried)]
    updates += [slots.value] * (not is_carried)

    def step(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
        given = dict(zip(slots.carries, carries, strict=False))
        given |= dict(zip(slots.rows, rows, strict=False))
        (value,) = graph.substitute([following._x(rows[-1])], given)  # type: ignore[attr-defined]
        return graph.substitute(updates, given | {slots.value: value}), [value]

    return noise, graph.scan(step, init, [*law._xs, noise], len(noise))[1][0]


def _from_state_space(law: LinearSeries) -> tuple[Expr, Expr]:
    space = law._state_space()
    noise = graph.variable("noise", space.noise_shape)

    def step(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
        state = times_vector(rows[0], carries[0]) + rows[1]
        return [state], [state]

    rows = [space.transition, space.pushed(noise)]
    _, (states,) = graph.scan(step, [graph.zeros_like(space.push[0])], rows, len(noise))
    return noise, law._centre() + (space.loading * states).sum(-1).reshape(law._centre().shape)


def readings(outcome: Outcome, noises: Exprs) -> Iterator[Readings]:
    """An outcome's observed values. A named series adds its own noise to `noises`."""
    assert outcome.value is not None
    if outcome.upper is not None or outcome.weights is not None:
        raise Mismatch("it is censored" if outcome.weights is None else "it has weights")
    law: Any = outcome.distribution
    if isinstance(law, LinearSeries):
        noise, series = generated(law, outcome.shape)
        noises.append(noise)
        rows = np.flatnonzero(~np.isnan(outcome.value))
        residual = outcome.value.flat[rows] - series.ravel()[rows]
        yield _flat(residual, 0.0, 0.0, rows, law)
    elif outcome.is_complete:
        yield _of_part(law, outcome.value, np.arange(np.prod(outcome.batch_shape, dtype=int)))
    else:
        yield from (_of_part(x.distribution, x.value, x.rows) for x in parts_of(outcome))


def _of_part(law: Any, y: np.ndarray, rows: np.ndarray) -> Readings:
    if isinstance(law, dist.Markov) and type(law._next) in _READABLE:
        law = law._given_past(as_expr(y))
    match type(law):
        case dist.Normal:
            return _flat(as_expr(y) - law.loc, law.scale * law.scale, 0.0, rows, law)
        case dist.LogNormal:
            normal = _of_part(law._log(), np.log(y), rows)
            return normal._replace(log_jacobian=as_expr(-np.log(y).ravel()))
        case dist.MvNormal:
            size = y.shape[-1]
            share = as_expr(law._log_scale())[..., None] / size
            return _flat(as_expr(law._z(as_expr(y))), 1.0, -share, np.repeat(rows, size), law)
    raise Mismatch("a Gaussian series can be integrated out only of the mean of a normal")


_READABLE = (dist.Normal, dist.LogNormal, dist.MvNormal)


def _flat(
    residual: Expr, variance: Value, log_jacobian: Value, rows: np.ndarray, law: Any
) -> Readings:
    flat = (filled(x, residual.shape).ravel() for x in (residual, variance, log_jacobian))
    return Readings(next(flat), next(flat), next(flat), rows, law._open_rules())
