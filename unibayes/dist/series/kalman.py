"""The Kalman filter, for one observation a step (Durbin and Koopman 2012, sections 4.3 and 6.4).

    state[t] = transition[t] state[t-1] + push[t] + factor[t] noise[t],    state[-1] = 0
    y[t] ~ Normal(loading[t] · state[t], sqrt(variance[t]))

Nothing is inverted, so a state may have parts that no noise reaches. The covariances do not depend
on y, and have a loop of their own.

The smoother's backward pass is the gradient of the log likelihood in the pushes. With noise added
to the pushes and to y, the smoothed mean is a draw from the posterior (Durbin and Koopman 2002).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.special import LOG_TAU
from unibayes.graph import Expr

Exprs = list[Expr]
_LARGEST_DENSE = 5


class StateSpace(NamedTuple):
    """Each array has time along its first axis, then any groups, then its own axes."""

    transition: Expr
    push: Expr
    factor: Expr
    loading: Expr
    variance: Expr
    is_seen: Expr
    pattern: np.ndarray | None = None
    """Which entries of a transition may be other than 0. It is only for a system without groups."""

    @property
    def noise_shape(self) -> graph.Shape:
        return self.factor.shape[:-2] + self.factor.shape[-1:]

    def forecasts(self, y: Expr) -> tuple[Expr, Expr]:
        """The mean and variance of each y, given the earlier ones that were seen."""
        _, gains, variances = self._covariances()
        return self._means(gains, y)[1], variances

    def log_terms(self, y: Expr) -> Expr:
        """The log density of each y, given the earlier ones that were seen."""
        mean, variance = self.forecasts(y)
        return -0.5 * ((y - mean) * (y - mean) / variance + m.log(variance) + LOG_TAU)

    def left_out(self, y: Expr) -> Expr:
        """The log density of each y that was seen, given all the others that were.

        With D the precision of that, the log likelihood has the slope u in y and (u² - D) / 2 in
        the variance of y (Durbin and Koopman 2012, section 7.3.3).
        """
        given = {graph.variable("y", y.shape): y, graph.variable("h", y.shape): self.variance}
        value, variance = given
        terms = graph.times(self.is_seen, self._replace(variance=variance).log_terms(value))
        u, slope = graph.substitute(graph.gradient(terms, [value, variance]), given)
        return normal_left_out(u, u * u - 2 * slope)

    def posterior(self, y: Expr, noise: Expr, error: Expr) -> tuple[Expr, Expr]:
        """A draw of the states given y, and what to add to `noise` for the same draw of that.

        `noise` and `error` are standard normal, with one `error` for each y.
        """
        push, y = self.pushed(noise), y + m.sqrt(self.variance) * error
        covs, gains, variances = self._covariances()
        states, means = self._replace(push=push)._means(gains, y)
        (pull,) = graph.pullback(
            [(means, graph.times(self.is_seen, (y - means) / variances))], [push]
        )
        return states + times_vector(covs, pull), times_vector(self.factor.mT, pull)

    def pushed(self, noise: Expr) -> Expr:
        return self.push + times_vector(self.factor, noise)

    def _means(self, gains: Expr, y: Expr) -> Exprs:
        """Of each state and each y, given the steps before."""

        def step(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
            transition, push, loading, gain, value = rows
            state = apply(transition, carries[0][..., None])[..., 0] + push
            mean = (loading * state).sum(-1)
            return [state + gain * (value - mean)[..., None]], [state, mean]

        entries, apply = self._transitions()
        rows = [entries, self.push, self.loading, gains, y]
        return graph.scan(step, [graph.zeros_like(self.push[0])], rows, len(y))[1]

    def _covariances(self) -> Exprs:
        """Each state's covariance given the steps before, the gains, and the variances of y."""

        def step(carries: Exprs, rows: Exprs) -> tuple[Exprs, Exprs]:
            transition, factor, loading, variance, is_seen = rows
            cov = predicted(carries[0], transition, factor, apply)
            following, gain, total = corrected(cov, loading, variance, is_seen)
            return [m.where(np.tri(cov.shape[-1]), following, following.mT)], [cov, gain, total]

        entries, apply = self._transitions()
        rows = [entries, self.factor, self.loading, self.variance, self.is_seen]
        start = graph.broadcast(graph.constant(0.0), self.transition.shape[1:])
        return graph.scan(step, [start], rows, len(entries))[1]

    def _transitions(self) -> tuple[Expr, Callable[[Expr, Expr], Expr]]:
        """What a step needs of its transition, and how that multiplies a matrix.

        Seasons and lags mostly shift, so their sparse product saves a factor of the state's size.
        """
        size = self.transition.shape[-1]
        if self.pattern is None or size <= _LARGEST_DENSE or not 0 < self.pattern.mean() < 1 / 3:
            return self.transition, graph.matmul
        rows, columns = map(graph.constant, np.nonzero(self.pattern))

        def apply(entries: Expr, x: Expr) -> Expr:
            return graph.scatter(entries[:, None] * graph.take(x, columns), rows, size)

        return self.transition.reshape(-1, size * size)[:, np.flatnonzero(self.pattern)], apply


def normal_left_out(slope: Expr, precision: Expr) -> Expr:
    """The log density of a normal, at a point where it has this slope."""
    return 0.5 * (m.log(precision) - LOG_TAU - slope * slope / precision)


def times_vector(matrix: Expr, x: Expr) -> Expr:
    return (matrix * x[..., None, :]).sum(-1)


def predicted(
    cov: Expr, transition: Expr, factor: Expr, apply: Callable[[Expr, Expr], Expr] = graph.matmul
) -> Expr:
    """The covariance of the next state. Rounding would let it drift from symmetry."""
    moved = apply(transition, apply(transition, cov).mT) + factor @ factor.mT
    return m.where(np.tri(cov.shape[-1]), moved, moved.mT)


def corrected(cov: Expr, loading: Expr, variance: Expr, is_seen: Expr) -> tuple[Expr, Expr, Expr]:
    """A state's covariance given its observation; the gain; and the observation's variance."""
    shared = times_vector(cov, loading)
    total = (loading * shared).sum(-1) + variance
    gain = shared * graph.times(is_seen, 1 / total)[..., None]
    cov = cov - gain[..., None] * shared[..., None, :]
    # Joseph's form. The excess is rounding error, which under a wide start is all that is left.
    excess = times_vector(cov, loading) - gain * variance[..., None]
    return cov - excess[..., None] * gain[..., None, :], gain, total
