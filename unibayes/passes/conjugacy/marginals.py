"""Marginal posteriors and posterior predictives in closed form, once every latent is solved."""

import dataclasses
import math
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes.dist import Distribution
from unibayes.graph import Expr, as_expr
from unibayes.language import Latent, Outcome
from unibayes.passes.conjugacy.continuous import Continuous
from unibayes.passes.conjugacy.elements import NONE, Mismatch, filled, law_of, used_by
from unibayes.passes.conjugacy.linear_gaussian import is_normal
from unibayes.passes.conjugacy.pairs import Link, inverse

# A larger latent is described element by element, and not by covariance matrices.
_MOST_COVARIANCES = 2000**2


def marginal(solved: Continuous, latent: Latent) -> Distribution:
    """The posterior of one latent."""
    if latent in solved.posteriors:
        return _numeric(solved.posteriors[latent])
    link, x = solved.links.get(latent), latent.value
    if latent.prior.event_shape:
        return _bell(solved, x, link, _covariance(solved, x, x.shape[-1]))
    if latent.shape and x.shape[-1] > 1 and x.size * x.shape[-1] <= _MOST_COVARIANCES:
        cov = _covariance(solved, x, x.shape[-1])
        if link is None and np.any(cov * (1 - np.eye(x.shape[-1]))):
            return _bell(solved, x, None, cov)
        if link and not np.ptp(which := _numbers(filled(link.which, x.shape)), axis=-1).any():
            return _bell(solved, x, link._replace(which=as_expr(which[..., 0])), cov)
    return _bell(solved, x, link, _covariance(solved, x, None))


def predictive(solved: Continuous, outcome: Outcome) -> Distribution:
    """The distribution of a new value at each of an outcome's rows, one row at a time."""
    law: Any = law_of(outcome)
    if not used_by(law._expressions(), solved.latents):
        return law
    if type(law) is dist.LogNormal:
        log: Any = predictive(solved, dataclasses.replace(outcome, distribution=law._log()))
        if type(log) is not dist.Normal:
            raise Mismatch("its predictive is the exponential of a Student t")
        return dist.LogNormal(log.loc, log.scale)
    if type(law) is dist.Markov:
        raise Mismatch("the steps of a series depend on each other")
    link = solved.conjugates.link(law)
    if solved.normals and used_by(law._expressions(), solved.normals.latents):
        solved.normals.require_normal(law)
        solved.require_one_scale(outcome, link)
    if is_normal(law):
        unit = link.unit if link else law
        loc = filled(law.loc, law.batch_shape + law.event_shape)
        if not law.event_shape:
            return _bell(
                solved, loc, link, _covariance(solved, loc, None) + _numbers(unit.scale) ** 2
            )
        root = as_expr(unit._factor())
        noise = root @ root.mT if unit.precision is None else inverse(as_expr(unit.precision))
        return _bell(solved, loc, link, _covariance(solved, loc, loc.shape[-1]) + _numbers(noise))
    assert link is not None
    a, *rest = _parameters(solved, link)
    match law:
        case dist.Bernoulli():
            return dist.Bernoulli(_numbers(link.oriented(a, rest[0])[0]) / (a + rest[0]))
        case dist.Binomial():
            return dist.BetaBinomial(*map(_numbers, (law.n, *link.oriented(a, rest[0]))))
        case dist.Categorical():
            return dist.Categorical(a / a.sum(-1, keepdims=True))
        case dist.Multinomial():
            return dist.DirichletMultinomial(_numbers(law.n), a)
        case dist.Poisson():
            return dist.NegativeBinomial(mean=_numbers(link.unit.rate) * a / rest[0], dispersion=a)
        case dist.Exponential():
            return dist.Lomax(a, scale=rest[0] / _numbers(link.unit.rate))
    raise Mismatch("its predictive is not one of the families in unibayes.dist")


def _numbers(x: Any) -> np.ndarray:
    return graph.evaluate([as_expr(x)])[0]


def _numeric(law: Distribution) -> Distribution:
    return type(law)(**{key: _numbers(value) for key, value in law.parameters.items()})


def _covariance(solved: Continuous, x: Expr, event: int | None) -> np.ndarray:
    """Of each vector on the last axis of `x`, or each element, when the latent scales are one."""
    shape = x.shape + ((event,) if event else ())
    if not solved.normals:
        return np.zeros(shape)
    return solved.normals.arrow.covariance(solved.normals.rows_of(x), event or 1).reshape(shape)


def _parameters(solved: Continuous, link: Link) -> list[np.ndarray]:
    """The posterior's parameters for the element that each member of a batch uses."""
    which = _numbers(link.which).astype(np.int64)
    if (which <= NONE).any():
        raise Mismatch("only some of its rows use the latent, so they are not of one family")
    tables, numbers = [], []
    for latent in link.latents:
        law, count = solved.posteriors[latent], math.prod(latent.batch_shape)
        values = map(_numbers, law.parameters.values())
        tables.append([x.reshape(count, *x.shape[len(latent.batch_shape) :]) for x in values])
        numbers.append(solved.conjugates.starts[latent] + np.arange(count))
    rows = np.searchsorted(np.concatenate(numbers), which)
    return [np.concatenate(column)[rows] for column in zip(*tables, strict=True)]


def _bell(solved: Continuous, x: Expr, link: Link | None, cov: np.ndarray) -> Distribution:
    """A normal about the mean of `x`, or the Student t that a latent scale makes of it."""
    loc, is_joint = _numbers(graph.substitute([x], solved.means)[0]), cov.ndim > x.ndim
    if is_joint:
        cov = (cov + np.swapaxes(cov, -1, -2)) / 2
    if link is None:
        return dist.MvNormal(loc, cov) if is_joint else dist.Normal(loc, np.sqrt(cov))
    a, b = _parameters(solved, link)
    if link.is_of_matrices:
        df = a - x.shape[-1] + 1
        b = b if link.unit.precision is None else _numbers(inverse(as_expr(b)))
        return dist.MvStudentT(df, loc, scale=cov[..., :1, :1] * b / df[..., None, None])
    if is_joint:
        return dist.MvStudentT(2 * a, loc, scale=cov * (b / a)[..., None, None])
    return dist.StudentT(2 * a, loc, np.sqrt(cov * b / a))
