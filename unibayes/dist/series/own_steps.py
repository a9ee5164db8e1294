"""Find a filter for a `Markov` that the user wrote, so that it may have gaps as named series do."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Distribution, Points
from unibayes.dist.markov import Markov, evaluate_with, lacks_only_last_steps
from unibayes.dist.real import Normal
from unibayes.dist.series.discrete import DiscreteSeries
from unibayes.dist.series.kalman import StateSpace, times_vector
from unibayes.dist.series.linear import LinearSeries
from unibayes.dist.series.named import NamedSeries
from unibayes.dist.supports import Integers
from unibayes.dist.vectors import MvNormal
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.graph.ode_guards import CONSTANT, CURVED, LINEAR, degree_of
from unibayes.graph.spans import greatest_marks
from unibayes.graph.vectorize import vectorize

MOST_STATES, MOST_COMBINATIONS = 64, 1024
_BENT = frozenset(["abs", "maximum", "minimum", "max", "detach", "floor", *graph.LOGICAL])
S = TypeVar("S", bound="_OwnSteps")


def with_filter(series: Markov) -> NamedSeries | None:
    """The same distribution, if it is linear and normal or has few values and a short memory."""
    if isinstance(series, NamedSeries):
        return series
    candidates = (kind.of(series) for kind in (LinearSteps, DiscreteSteps))
    return next((x for x in candidates if x._is_suitable()), None)


def for_values(law: Distribution, values: np.ndarray) -> Distribution:
    """A distribution as an outcome with these values holds it: with a filter, if gaps need one."""
    if isinstance(law, Markov) and not lacks_only_last_steps(np.isnan(values)):
        return with_filter(law) or law
    return law


class _OwnSteps(NamedSeries):
    """Its step is already traced, so it is a plain `Markov` in all but its gaps."""

    @classmethod
    def of(cls: type[S], series: Markov) -> S:
        new = object.__new__(cls)
        new.__dict__.update(series.parameters)
        return new

    _bind, _describe = Markov._bind, Markov._describe  # type: ignore[assignment]
    _support, _event_shape = Markov._support, Markov._event_shape

    def _is_suitable(self) -> bool:
        raise NotImplementedError

    def _contains(self, x: Value) -> Value:
        return True


class LinearSteps(_OwnSteps, LinearSeries):
    """A group's state is its carries and then its values, which the filter sees one at a time."""

    def _is_suitable(self) -> bool:
        law, slots = self._next, self._slots
        if not isinstance(law, Normal | MvNormal):
            return False
        spreads = [as_expr(x) for key, x in law.parameters.items() if key != "loc"]
        linear = [as_expr(law.loc), *self._updates]
        degrees = dict.fromkeys([*slots.carries, slots.value], LINEAR)
        for x in graph.topological(linear + spreads, stop=degrees):
            inner = [degrees[arg] for arg in x.args]
            is_bent = any(inner) and (x.op in _BENT or (x.op == "take" and inner[1]))
            degrees[x] = CURVED if is_bent else degree_of(x.op, inner)
        return (
            all(degrees[x] == CONSTANT for x in spreads)
            and all(degrees[x] <= LINEAR for x in linear)
            and sum(x.shape[1] for x in self._places()) <= MOST_STATES
        )

    def _places(self) -> list[np.ndarray]:
        """For each group, where its carries lie among all of them, and where its values do."""
        size, owners = self._slots.value.size, self._owners()
        if owners is not None and (owners >= 0).all() and not self.event_shape:
            counts = np.bincount(owners, minlength=size)
            if (counts == counts[0]).all():
                return [
                    np.argsort(owners, kind="stable").reshape(size, -1),
                    np.arange(size)[:, None],
                ]
        return [np.arange(n)[None] for n in (sum(x.size for x in self._init), size)]

    def _state_space(self, is_seen: Value = 1.0) -> StateSpace:
        """Each step becomes one for each value of a group, and only the first of them moves."""
        transition, push, factor = self._system_by_step()
        length, groups, size, count = factor.shape
        is_first = (np.arange(count) == 0).reshape(count, 1, 1)
        transition = m.where(is_first[..., None], transition[:, None], np.eye(size))
        push = m.where(is_first, push[:, None], 0.0)
        factor = m.where(is_first[..., None], factor[:, None], 0.0)
        loading = graph.broadcast(as_expr(np.eye(size)[-count:, None]), push.shape)
        seen = graph.broadcast(as_expr(is_seen), self._centre().shape).reshape(-1, count, groups)
        arrays = transition, push, factor, loading, graph.zeros_like(seen), seen
        return StateSpace._make([*(x.reshape(length * count, *x.shape[2:]) for x in arrays), None])

    def _system_by_step(self) -> tuple[Expr, Expr, Expr]:
        """The transition, push and factor, from the slopes of the step that the user wrote."""
        slots, (carries, values) = self._slots, self._places()
        (groups, k), n = carries.shape, values.shape[1]
        state = graph.variable("state", (groups, k + n))
        noise = graph.variable("noise", (groups, n))

        def by_group(parts: Sequence[Expr]) -> Expr:
            flat = [as_expr(np.zeros(0)), *(x.ravel() for x in parts)]
            return graph.concatenate(flat, 0)[carries]

        given = {slots.value: state[:, k:].reshape(slots.value.shape)}
        rest = state[:, :k].ravel()[np.argsort(carries, None)]
        for carry in slots.carries:
            given[carry], rest = rest[: carry.size].reshape(carry.shape), rest[carry.size :]
        value = self._value_from(noise.reshape(slots.value.shape)).reshape(groups, n)
        value, updates = graph.substitute([value, by_group(self._updates)], given)
        grown = graph.concatenate([state[:, :k], value], 1)
        parts = [_slopes(grown, state)[..., :k], grown, _slopes(grown, noise)]
        parts += [_slopes(updates, state), updates]
        parts = graph.substitute(parts, {x: graph.zeros_like(x) for x in (state, noise)})
        rows = dict(zip(slots.rows, self._xs, strict=True))
        growth, shift, factor, update, offset = vectorize(parts, rows, self.batch_shape[0])

        # A step's carries come from the state before it, and its values from those carries.
        update = graph.concatenate([update[:1], update[:-1]], 0)
        offset = graph.concatenate([by_group(self._init)[None], offset[:-1]], 0)
        return growth @ update, times_vector(growth, offset) + shift, factor

    def _value_from(self, noise: Expr) -> Expr:
        """NaN where the scale is not valid, which squaring it would hide."""
        law: Any = self._next
        origin = graph.zeros_like(noise)
        is_valid = as_expr(law._with({"loc": origin}).log_prob(origin)) > -math.inf
        signs = m.where(is_valid, 1.0, math.nan)[(..., *[None] * len(self.event_shape))]
        return as_expr(law._x(noise * signs))

    def _centre(self) -> Expr:
        return graph.broadcast(as_expr(0.0), self.batch_shape + self.event_shape)

    def _simulate_given(
        self, rng: np.random.Generator, batch: Shape, points: Points, observed: np.ndarray
    ) -> np.ndarray:
        if (is_missing := np.isnan(observed)).all():
            return super()._simulate_given(rng, batch, points, observed)
        return self._fill(rng, points, np.nan_to_num(observed), ~is_missing)


def _slopes(y: Expr, x: Expr) -> Expr:
    """The Jacobian of each group's y in its x."""
    rows = [graph.gradient(y[:, i], [x])[0] for i in range(y.shape[1])]
    return graph.stack(rows, 1) if rows else as_expr(np.zeros((*y.shape, x.shape[1])))


class DiscreteSteps(_OwnSteps, DiscreteSeries):
    def _is_suitable(self) -> bool:
        support = self.support
        if not isinstance(support, Integers) or graph.is_symbolic(support.lower, support.upper):
            return False
        count = np.max(support.upper) - np.min(support.lower) + 1.0
        is_plain = self._next._is_normalized and not self.event_shape and self._owners() is not None
        return bool(is_plain and count ** (self._memory() + 1) <= MOST_COMBINATIONS)

    def _memory(self) -> float:
        """After how many steps a carry is forgotten."""
        marks: Mapping[Expr, np.ndarray] = {x: np.zeros(x.shape) for x in self._slots.carries}
        for steps in range(1, MOST_COMBINATIONS.bit_length()):
            marks = dict(zip(marks, greatest_marks(self._updates, marks), strict=True))
            if all((x < 0).all() for x in marks.values()):
                return steps
        return math.inf

    def _chances(self) -> Expr:
        slots, count = self._slots, len(self._values)
        windows, each = count ** int(self._memory()), slots.value.shape
        size, body = windows * count, [as_expr(self._next.log_prob(slots.value)), *self._updates]
        options = np.tile(self._values, windows).reshape(-1, *[1] * len(each))

        def step(carries: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
            pasts = (x[np.arange(size) // count] for x in carries)
            stacks = dict(zip(slots.carries, pasts, strict=True))
            stacks[slots.value] = graph.broadcast(as_expr(options), (size, *each))
            given = dict(zip(slots.rows, rows, strict=True))
            terms, *updates = vectorize(graph.substitute(body, given), stacks, size)
            return [x[:windows] for x in updates], [terms]  # The oldest value is forgotten.

        firsts = [graph.broadcast(x, (windows, *x.shape)) for x in self._init]
        (terms,) = graph.scan(step, firsts, self._xs, self.batch_shape[0])[1]
        # A window that cannot occur may have no distribution, and then no total of 1 either.
        chances = m.exp(graph.moveaxis(m.where(terms == terms, terms, -math.inf), 1, -1))
        return chances.reshape(*self.batch_shape, windows, count)

    def _mean_given(
        self, rng: np.random.Generator, batch: Shape, points: Points, observed: np.ndarray
    ) -> np.ndarray:
        x, is_seen = np.nan_to_num(observed), ~np.isnan(observed)
        forecasts = self._forward(self._allowed(x, is_seen))[0]
        chances = m.where(is_seen[..., None], forecasts, self._odds(x, is_seen))
        return evaluate_with((chances * self._values).sum(-1), points, {})
