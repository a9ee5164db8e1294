"""A named series that is the signal of a linear Gaussian state space."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Points, Rule
from unibayes.dist.markov import Step, evaluate_with
from unibayes.dist.real import Normal
from unibayes.dist.series.kalman import StateSpace, corrected, predicted, times_vector
from unibayes.dist.series.named import NamedSeries
from unibayes.dist.supports import REAL, Support
from unibayes.errors import ModelError
from unibayes.graph import Expr, Shape, Value, as_expr


class LinearSeries(NamedSeries):
    """Its carry is the Kalman filter's, since the values need not reveal the whole state."""

    def __post_init__(self) -> None:
        for key in ("init", "init_slope"):
            if hasattr(self, key) and type(start := getattr(self, key)) not in self._starts():
                raise ModelError(
                    f"{type(self).__name__}'s {key} must be a dist.Normal, not {start!r}. For a "
                    "diffuse start, make it a thousand times as wide as the data."
                )
        super().__post_init__()

    def _starts(self) -> tuple[type, ...]:
        return (Normal,)

    def _system(self) -> tuple[Expr, Expr, Expr, Expr]:
        """The transition, push, factor and loading of its `StateSpace`."""
        raise NotImplementedError

    def _centre(self) -> Expr:
        """What is added to the signal."""
        return self._by_step(0.0)

    def _state_space(self, is_seen: Value = 1.0) -> StateSpace:
        return StateSpace(*self._system(), self._by_step(0.0), self._by_step(is_seen))

    def _support(self) -> Support:
        return REAL

    def _relations(self) -> list[Rule]:
        starts = [x for x in self.parameters.values() if x is not self._next and type(x) is Normal]
        return [rule for start in starts for rule in start._rules()]

    def _recursion(self) -> tuple[Step, Value, Value]:
        def step(carry: Any, row: Any) -> Any:
            transition, push, factor, loading, centre = row
            state = times_vector(transition, carry[0]) + push
            cov = predicted(carry[1], transition, factor)
            cov, gain, variance = corrected(cov, loading, as_expr(0.0), as_expr(1.0))
            mean = centre + (loading * state).sum(-1)
            law = Normal(mean, m.sqrt(variance))
            return law, lambda y: (state + gain * (y - mean)[..., None], cov)

        transition, push, *_ = system = self._system()
        init = (np.zeros(push.shape[1:]), np.zeros(transition.shape[1:]))
        return step, init, (*system, self._centre())

    def _terms(self, x: Expr, is_seen: np.ndarray) -> Expr:
        space = self._state_space(is_seen)
        terms = space.log_terms((x - self._centre()).reshape(space.variance.shape)).reshape(x.shape)
        return m.where(is_seen, terms, 0.0).sum(-1) if self.event_shape else terms

    def _left_out(self, x: Expr, is_seen: np.ndarray) -> Expr:
        space = self._state_space(is_seen)
        return space.left_out((x - self._centre()).reshape(space.variance.shape)).reshape(x.shape)

    def _fill(
        self, rng: np.random.Generator, points: Points, x: np.ndarray, is_seen: np.ndarray
    ) -> np.ndarray:
        return self._given_noise(rng.standard_normal, points, x, is_seen)

    def _mean_given(
        self, rng: np.random.Generator, batch: Shape, points: Points, observed: np.ndarray
    ) -> np.ndarray:
        return self._given_noise(np.zeros, points, np.nan_to_num(observed), ~np.isnan(observed))

    def _given_noise(
        self, sampler: Callable[[Shape], Any], points: Points, x: np.ndarray, is_seen: np.ndarray
    ) -> np.ndarray:
        space, centre = self._state_space(is_seen), self._centre()
        y = (x - centre).reshape(space.variance.shape)
        noise, error = graph.variable("noise", space.noise_shape), graph.variable("error", y.shape)
        mean, variance = space.forecasts(y)
        filled = (space.loading * space.posterior(y, noise, error)[0]).sum(-1)
        draw = m.where(is_seen.reshape(y.shape), mean + m.sqrt(variance) * error, filled)
        given = {node: sampler((points.count, *node.shape)) for node in (noise, error)}
        return evaluate_with(centre + draw.reshape(x.shape), points, given)

    def _first(self, start: Normal) -> tuple[Expr, Expr]:
        """The mean and standard deviation of a start, with an axis for one step."""
        return self._by_step(start.loc)[:1], self._by_step(start.scale)[:1]
