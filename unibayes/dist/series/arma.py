"""Random walks, autoregressions and moving averages."""

import dataclasses
from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.autocorrelations import predictors, to_partials
from unibayes.dist.base import Rule, parameter
from unibayes.dist.markov import Step, has_gaps
from unibayes.dist.real import Normal
from unibayes.dist.series.kalman import StateSpace, normal_left_out
from unibayes.dist.series.linear import LinearSeries
from unibayes.dist.series.named import starting_with
from unibayes.dist.supports import POSITIVE, REAL, StationaryCoefficients, Vectors
from unibayes.errors import ModelError
from unibayes.graph import Expr, Value, as_expr


class LaggedSeries(LinearSeries):
    """x[t] = coefficients[t] · (x[t-1], ..., x[t-p]) + push[t] + scale[t] e[t], about a centre.

    The values are the whole state, so only a gap needs the filter.
    """

    def _regression(self) -> tuple[Expr, Expr, Expr]:
        """The coefficients, push and scale at every step. Values before the first are 0."""
        raise NotImplementedError

    def _starts(self) -> tuple[type, ...]:
        return Normal, type(None)

    def _system(self) -> tuple[Expr, Expr, Expr, Expr]:
        coefficients, push, scale = self._regression()
        first = np.eye(coefficients.shape[-1])[0]
        factor = (scale[..., None] * first)[..., None]
        loading = self._by_step(first, first.shape)
        return _companion(coefficients), push[..., None] * first, factor, loading

    def _recursion(self) -> tuple[Step, Value, Value]:
        def step(lags: Any, row: Any) -> Any:
            coefficients, push, scale, centre = row
            mean = sum((coefficients[..., j] * x for j, x in enumerate(lags)), centre + push)
            return Normal(mean, scale), lambda y: (y - centre, *lags[:-1])

        rows = self._regression()
        return step, (np.zeros(self.batch_shape[1:]),) * rows[0].shape[-1], (*rows, self._centre())

    def _terms(self, x: Expr, is_seen: np.ndarray) -> Expr:
        if has_gaps(is_seen):
            return super()._terms(x, is_seen)
        (coefficients, mean, scale), x = self._regression(), x - self._centre()
        for lag in range(1, min(coefficients.shape[-1] + 1, len(x))):
            earlier = graph.concatenate([graph.zeros_like(x[:lag]), x[:-lag]], 0)
            mean = mean + coefficients[..., lag - 1] * earlier
        return Normal(0, 1)._with({"loc": mean, "scale": scale})._log_density(x)

    def _left_out(self, x: Expr, is_seen: np.ndarray) -> Expr:
        if has_gaps(is_seen):
            return super()._left_out(x, is_seen)
        coefficients, _, scale = self._regression()
        precision = weights = is_seen / (scale * scale)
        for lag in range(1, min(coefficients.shape[-1] + 1, len(x))):
            later = (weights * coefficients[..., lag - 1] ** 2)[lag:]
            precision = precision + graph.concatenate([later, graph.zeros_like(x[:lag])], 0)
        (slope,) = graph.gradient(graph.times(is_seen, self._terms(x, is_seen)), [x])
        return normal_left_out(slope, precision)


class RandomWalk(LaggedSeries):
    """x[t] ~ Normal(x[t-1] + drift, scale).

    `init` is a Normal for the first value. Without it, the first step leaves from 0.

    >>> RandomWalk(1, init=dist.Normal(10, 1)).log_prob([10, 11]).round(3)
    array([-0.919, -1.419])
    """

    scale: Value = parameter(POSITIVE)
    drift: Value = parameter(REAL, kw_only=True, default=0.0)
    init: Normal | None = dataclasses.field(kw_only=True, default=None)

    def _regression(self) -> tuple[Expr, Expr, Expr]:
        push, scale = self._by_step(self.drift), self._by_step(self.scale)
        if self.init is not None:
            push, scale = map(starting_with, self._first(self.init), (push, scale))
        return self._by_step(1.0, (1,)), push, scale


class AR(LaggedSeries):
    """x[t] - loc ~ Normal(Σ coefficients[j] (x[t-1-j] - loc), scale).

    One number will do for one lag. It starts in its stationary distribution, unless `init` gives a
    Normal for each of the first values; the coefficients then need not be stationary.

    >>> AR(0.6, 0.8).log_prob([0, 0]).round(3)
    array([-0.919, -0.696])
    """

    coefficients: Value = parameter(Vectors(REAL))
    scale: Value = parameter(POSITIVE)
    loc: Value = parameter(REAL, kw_only=True, default=0.0)
    init: Normal | None = dataclasses.field(kw_only=True, default=None)

    def __post_init__(self) -> None:
        _as_lags(self, "coefficients")
        super().__post_init__()

    def _relations(self) -> list[Rule]:
        if self.init is not None:
            return super()._relations()
        holds = StationaryCoefficients().contains(self.coefficients)
        return [Rule("AR's coefficients must be stationary, unless it has an `init`", holds)]

    def _centre(self) -> Expr:
        return self._by_step(self.loc)

    def _regression(self) -> tuple[Expr, Expr, Expr]:
        order = self.coefficients.shape[-1]
        coefficients = self._by_step(self.coefficients, (order,))
        push, scale = self._by_step(0.0), self._by_step(self.scale)
        if self.init is None:
            early, inflation = _stationary_start(coefficients[0])
            wider = inflation[: len(scale)] * scale[:order]
            return starting_with(early, coefficients), push, starting_with(wider, scale)
        return (
            starting_with(graph.zeros_like(coefficients[:order]), coefficients),
            starting_with((self.init.loc - self._centre())[:order], push),
            starting_with(self._by_step(self.init.scale)[:order], scale),
        )


class ARMA(LinearSeries):
    """x[t] - loc = Σ ar[j] (x[t-1-j] - loc) + e[t] + Σ ma[j] e[t-1-j], with e ~ Normal(0, scale).

    It starts in its stationary distribution. One number will do for one lag, and 0 for none.

    >>> ARMA(0, 0.75, 0.8).log_prob([0]).round(3)
    array([-0.919])
    """

    ar: Value = parameter(StationaryCoefficients())
    ma: Value = parameter(Vectors(REAL))
    scale: Value = parameter(POSITIVE)
    loc: Value = parameter(REAL, kw_only=True, default=0.0)

    def __post_init__(self) -> None:
        _as_lags(self, "ar")
        _as_lags(self, "ma")
        super().__post_init__()

    def _centre(self) -> Expr:
        return self._by_step(self.loc)

    def _state_space(self, is_seen: Value = 1.0) -> StateSpace:
        """With no noise at all, the covariance would decay into denormals, which are slow."""
        slight = graph.apply("detach", 1e-40 * self._by_step(self.scale) ** 2)
        return super()._state_space(is_seen)._replace(variance=slight)

    def _system(self) -> tuple[Expr, Expr, Expr, Expr]:
        """The state is the lags of an autoregression, and x is a moving sum of those."""
        ar, ma = self._by_group("ar", 1), self._by_group("ma", 1)
        size, scale = max(ar.shape[-1], ma.shape[-1] + 1), self._by_step(self.scale)
        ar, ones = _padded(ar, size), graph.broadcast(as_expr(1.0), (*ma.shape[:-1], 1))
        loading = _padded(graph.concatenate([ones, ma], ma.ndim - 1), size)

        early, inflation = _stationary_start(ar)
        lags = [graph.zeros_like(ar)] * size  # Each is a row of the first state's factor.
        for i, unit in enumerate(np.eye(size)):
            mean = sum(early[i][..., j, None] * lags[j] for j in range(i))
            lags = [mean + inflation[i][..., None] * unit, *lags[:-1]]
        later = self._by_step(np.diag(np.eye(size)[0]), (size, size))
        factor = starting_with(m.stack(lags, -2)[None], later) * scale[..., None, None]
        transition = self._by_step(_companion(ar), (size, size))
        return transition, self._by_step(0.0, (size,)), factor, self._by_step(loading, (size,))


def _as_lags(series: LinearSeries, key: str) -> None:
    value = getattr(series, key)
    if not (shape := as_expr(value).shape):
        object.__setattr__(series, key, [value])
    elif not shape[-1]:
        raise ModelError(f"{type(series).__name__}'s {key} has no lag. For none, give it 0.")


def _padded(x: Expr, size: int) -> Expr:
    return graph.pad(x, [range(n) for n in x.shape], (*x.shape[:-1], size))


def _companion(coefficients: Expr) -> Expr:
    """The matrix that moves a vector of lags one step on."""
    size = coefficients.shape[-1]
    return coefficients[..., None, :] * np.eye(size)[:, :1] + np.eye(size, k=-1)


def _stationary_start(coefficients: Expr) -> tuple[Expr, Expr]:
    """For each of the first p values: its coefficients, and its scale relative to the rest."""
    order = coefficients.shape[-1]
    early = [_padded(x, order) for x in predictors(coefficients)[:-1]]
    partials = graph.moveaxis(to_partials(coefficients), -1, 0)
    inflation = m.exp(-0.5 * m.log1p(-partials * partials)[::-1].cumsum(0)[::-1])
    return graph.stack([graph.zeros_like(coefficients), *early], 0), inflation
