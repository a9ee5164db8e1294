"""Outcomes that depend on their own past.

    p(y[0], ..., y[T-1]) = Π p(y[t] | carry[t], x[t]),   carry[t + 1] = update(y[t])

The user's step is traced once, with placeholders for the carry, the row and the value. The density
replays it in a scan, and draws replay it in a loop over time that serves all settings at once.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.dist.base import Distribution, Points, Seed
from unibayes.dist.custom import Argument
from unibayes.dist.supports import Interval, Support
from unibayes.errors import ModelError, UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.graph.arrays import locate
from unibayes.graph.nested_tuples import leaves, nested_like
from unibayes.graph.spans import greatest_marks
from unibayes.graph.vectorize import vectorize

__all__ = ["Markov"]

Step = Callable[[Any, Any], tuple[Distribution, Callable[[Expr], Any]]]
_UNTRACED: Any = None


@dataclasses.dataclass(frozen=True, eq=False)
class _Placeholders:
    """The nodes that a step was traced with, out of reach of substitutions."""

    carries: tuple[Expr, ...]
    rows: tuple[Expr, ...]
    value: Expr


class Markov(Distribution):
    """A series along the first axis, each step of which depends on the steps before it.

    `step(carry, x)` returns the distribution of the next value, and a function `update(y)` that
    gives the next carry from that value. `init` is the first carry, and `xs` has a row for each
    step; each may be a tuple. The step is called once, with expressions.

    >>> from unibayes import dist
    >>> walk = Markov(lambda last, _: (dist.Normal(last, 1), lambda y: y), 0.0)
    >>> walk.log_prob([1, 1]).round(3)
    array([-1.419, -0.919])
    """

    # Tracing the step fills these in, so they are no arguments of a named series.
    _next: Distribution = dataclasses.field(init=False, default=_UNTRACED)
    _updates: tuple[Expr, ...] = dataclasses.field(init=False, default=_UNTRACED)
    _init: tuple[Expr, ...] = dataclasses.field(init=False, default=_UNTRACED)
    _xs: tuple[Expr, ...] = dataclasses.field(init=False, default=_UNTRACED)
    _slots: _Placeholders = dataclasses.field(init=False, default=_UNTRACED)
    _length: int | None = dataclasses.field(init=False, default=_UNTRACED)

    def __init__(self, step: Step, init: Value, xs: Value = None) -> None:
        firsts, inputs = leaves(init), leaves(xs)
        lengths = {x.shape[:1] for x in inputs}
        if len(lengths) > 1 or () in lengths:
            shapes = [x.shape for x in inputs]
            raise ModelError(f"Markov's xs must be arrays of one length, not the shapes {shapes}.")
        carries = _placeholders("carry", [x.shape for x in firsts])
        rows = _placeholders("row", [x.shape[1:] for x in inputs])
        result = step(nested_like(init, carries), nested_like(xs, rows))
        match result:
            case (Distribution() as following, update) if callable(update):
                following._require_independent("one step of a Markov")
            case _:
                raise ModelError("Markov's step must return a pair: (distribution, update).")
        following = following._bind(None)
        (value,) = _placeholders("value", [following.batch_shape + following.event_shape])
        updates = leaves(update(value))
        if len(updates) != len(firsts) or not all(
            graph.fits(new.shape, old.shape) for new, old in zip(updates, firsts, strict=True)
        ):
            raise ModelError(
                f"Markov's update must give a carry like `init`, of shapes "
                f"{[x.shape for x in firsts]}, but gave {[x.shape for x in updates]}."
            )
        self.__dict__.update(
            _next=following,
            _updates=tuple(map(graph.broadcast, updates, (x.shape for x in firsts))),
            _init=tuple(firsts),
            _xs=tuple(inputs),
            _slots=_Placeholders(carries, rows, value),
            _length=len(inputs[0]) if inputs else None,
        )

    # Shapes

    def _batch_shape(self) -> Shape:
        return (() if self._length is None else (self._length,)) + self._next.batch_shape

    def _event_shape(self) -> Shape:
        return self._next.event_shape

    def _support(self) -> Support:
        support = self._next.support
        if not isinstance(support, Interval):
            return support
        lower = -math.inf if self._moves(support.lower) else support.lower
        upper = math.inf if self._moves(support.upper) else support.upper
        return dataclasses.replace(support, lower=lower, upper=upper)

    def _moves(self, value: Value) -> bool:
        """Whether a value may differ from step to step."""
        return any(isinstance(x.detail, Argument) for x in graph.variables([as_expr(value)]))

    def _bind(self, shape: Shape | None) -> "Markov":
        if shape is None and self._length is not None:
            return self
        if shape is None:
            raise ModelError("This Markov has no length: give it values, xs, dims or a shape.")
        each = self._slots.value.shape
        if not shape or shape[1:] != each or self._length not in (None, shape[0]):
            raise ModelError(
                f"This Markov gives {self._length or 'any number of'} steps of shape {each}, "
                f"along a first axis, so it cannot have the shape {shape}."
            )
        return self._with({"_length": shape[0]})

    @property
    def _is_normalized(self) -> bool:
        return self._next._is_normalized

    @property
    def _has_atom(self) -> bool:
        return self._next._has_atom

    def _is_uniform_along_last_axis(self, skip: int = 0) -> bool:
        return False

    def _require_independent(self, use: str) -> None:
        raise UnsupportedError(
            f"A Markov cannot be {use}, since each of its steps needs the exact values before it."
        )

    # Densities

    def log_prob(self, x: Value) -> Value:
        """The log density of each step of the series `x`, given the steps before it."""
        value = self._bind(as_expr(x).shape)._log_density(x)
        is_numeric = value.is_known and not graph.is_symbolic(x)
        return graph.evaluate([value])[0] if is_numeric else value

    def _contains(self, x: Value) -> Value:
        return True  # Each step answers for its own support and parameters.

    def _log_density(self, x: Value) -> Expr:
        slots = self._slots
        body = [*self._updates, as_expr(self._next.log_prob(slots.value))]

        def step(carries: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
            pairs = zip((*slots.carries, *slots.rows, slots.value), carries + rows, strict=True)
            *updates, term = graph.substitute(body, dict(pairs))
            return updates, [term]

        series = as_expr(x)
        return graph.scan(step, self._init, [*self._xs, series], len(series))[1][0]

    def _given_past(self, series: Expr) -> Distribution:
        """Every step's distribution as one batch, for a step with only arrays for parameters."""
        slots, law = self._slots, self._next

        def step(carries: list[Expr], rows: list[Expr]) -> tuple[list[Expr], list[Expr]]:
            pairs = zip((*slots.carries, *slots.rows, slots.value), carries + rows, strict=True)
            return graph.substitute(self._updates, dict(pairs)), carries

        _, pasts = graph.scan(step, self._init, [*self._xs, series], len(series))
        stacks = dict(zip(slots.carries + slots.rows, [*pasts, *self._xs], strict=True))
        moving = {
            key: graph.broadcast(x, law.batch_shape + x.shape[x.ndim - within.event_rank :])
            for key, within in law._constraints().items()
            if self._moves(x := as_expr(getattr(law, key)))
        }
        stacked = vectorize(list(moving.values()), stacks, len(series))
        return law._with(dict(zip(moving, stacked, strict=True)))

    def _interval(self, purpose: str) -> Interval:
        raise UnsupportedError(f"A Markov is a whole series, so it lacks {purpose}.")

    def _typical(self) -> Value:
        return np.nan

    # Missing values

    def _check_missing(self, is_missing: np.ndarray) -> None:
        if lacks_only_last_steps(is_missing):
            return
        is_gone = is_missing.all(tuple(range(len(self.batch_shape), is_missing.ndim)))
        if self._owners() is None or has_gaps(~is_gone) or self._is_partly(is_missing).any():
            raise UnsupportedError(
                f"Later steps may depend on the one{locate(is_missing)[1]}, and it can be "
                "integrated out only if the steps are linear and normal, or have few values and a "
                "short memory. Declare the missing values as a ub.latent with a Flat prior, put "
                "them into the series, and give its log_prob to ub.factor."
            )

    def _members(self, batch: Shape, rows: np.ndarray, rank: int = 0) -> "Markov | None":
        length, rest = divmod(len(rows), math.prod(batch[1:]))
        if rest or rows[-1] >= len(rows):  # The rows are not whole steps from the first.
            return None
        return self._with({"_length": length, "_xs": tuple(x[:length] for x in self._xs)})

    def _owners(self) -> np.ndarray | None:
        """The series of a panel that each element of the carries follows, or -1 for none.

        It is None if some series depends on another.
        """
        slots, law, ends = self._slots, self._next, []
        members = np.arange(math.prod(law.batch_shape), dtype=float).reshape(law.batch_shape)
        term = as_expr(law.log_prob(slots.value))
        for ids in (members, -members):
            own = np.broadcast_to(ids[(..., *[None] * len(law.event_shape))], slots.value.shape)
            marks = {x: np.full(x.shape, -np.inf) for x in slots.carries}
            while True:
                reach, *new = greatest_marks([term, *self._updates], {**marks, slots.value: own})
                if all((a <= b).all() for a, b in zip(new, marks.values(), strict=True)):
                    break
                marks = {x: np.maximum(marks[x], a) for x, a in zip(marks, new, strict=True)}
            if (reach > ids).any():
                return None
            ends.append(np.concatenate([[], *marks.values()], None))
        return np.where(ends[0] == -ends[1], ends[0], -1).astype(np.int64)

    # Sampling

    def sample(self, shape: int | Shape = (), *, seed: Seed = None) -> np.ndarray:
        """Independent series. If there are no `xs`, the last size in `shape` is their length."""
        lead = graph.as_shape(shape)
        if self._length is None:
            return self._bind((*lead[-1:], *self._slots.value.shape) if lead else None).sample(
                lead[:-1], seed=seed
            )
        if any(not isinstance(x.detail, Argument) for x in graph.variables(self._expressions())):
            raise UnsupportedError(
                f"{self!r} depends on unknowns; ub.sample_prior samples a model."
            )
        with np.errstate(all="ignore"):
            draws = self._simulate(
                np.random.default_rng(seed), self.batch_shape, _Moment(math.prod(lead), {})
            )
        return self._as_draws(draws.reshape(lead + draws.shape[1:]))

    def _simulate(self, rng: np.random.Generator, batch: Shape, points: Points) -> np.ndarray:
        return self._simulate_given(rng, batch, points, np.full(batch + self.event_shape, np.nan))

    def _simulate_given(
        self, rng: np.random.Generator, batch: Shape, points: Points, observed: np.ndarray
    ) -> np.ndarray:
        """Each step is drawn given the observed past, which the draws continue where it ends."""
        return np.stack([draw for _, draw in self._run(rng, batch, points, observed)], 1)

    def _mean_given(
        self, rng: np.random.Generator, batch: Shape, points: Points, observed: np.ndarray
    ) -> np.ndarray:
        """Each step's mean given the steps before it, of which the missing ones are drawn."""
        means = np.empty((points.count, *observed.shape))
        for t, (now, _) in enumerate(self._run(rng, batch, points, observed)):
            means[:, t] = self._next._at(now, len(batch) - 1).mean
        return means

    def _run(
        self, rng: np.random.Generator, batch: Shape, points: Points, observed: np.ndarray
    ) -> Iterator[tuple["_Moment", np.ndarray]]:
        """Each step's settings, and a draw there."""
        slots = self._slots
        unknowns = graph.variables([*self._next._expressions(), *self._updates])
        outside = {x.detail: points.evaluate(x) for x in unknowns if not self._moves(x)}
        carries = [points.evaluate(x) for x in self._init]
        xs = [_at_each(x, points) for x in self._xs]
        for t, seen in enumerate(observed):
            inputs = zip(
                slots.carries + slots.rows, [*carries, *(x[:, t] for x in xs)], strict=True
            )
            now = _Moment(points.count, outside | {x.detail: value for x, value in inputs}, points)
            draw = np.empty((points.count, *seen.shape))
            draw[:] = self._next._simulate(rng, batch[1:], now)
            yield now, draw
            now.values[slots.value.detail] = np.where(np.isnan(seen), draw, seen)
            carries = [now.evaluate(update) for update in self._updates]

    def _describe(self, names: Mapping[Expr, str]) -> str:
        return f"Markov({self._next._describe(names)})"

    def __eq__(self, other: object) -> bool:
        return self is other  # Steps are functions, which cannot be compared.

    def __hash__(self) -> int:
        return id(self)


def has_gaps(is_seen: np.ndarray) -> bool:
    """Whether some value is missing before one that is not."""
    return bool((is_seen[1:] & ~is_seen[:-1]).any())


def lacks_only_last_steps(is_missing: np.ndarray) -> bool:
    steps = is_missing.reshape(len(is_missing), -1)
    return bool(steps[np.logical_or.accumulate(steps.any(1))].all())


def evaluate_with(x: Expr, points: Points, given: Mapping[Expr, np.ndarray]) -> np.ndarray:
    """The value of `x` at each setting, where `given` holds the values of some further nodes."""
    unknowns = {node: points.evaluate(node) for node in graph.variables([x]) if node not in given}
    return graph.evaluate_many([x], {**unknowns, **given}, points.count)[0]


def _at_each(x: Expr, points: Points) -> np.ndarray:
    """As `points.evaluate`, but data is not copied for each setting."""
    if not x.is_known:
        return points.evaluate(x)
    return np.broadcast_to(graph.evaluate([x])[0], (points.count, *x.shape))


def _placeholders(role: str, shapes: list[Shape]) -> tuple[Expr, ...]:
    names = [role] if len(shapes) == 1 else [f"{role}[{i}]" for i in range(len(shapes))]
    return tuple(graph.variable(Argument(f"<{n}>"), s) for n, s in zip(names, shapes, strict=True))


@dataclasses.dataclass(frozen=True)
class _Moment:
    """The settings of the unknowns and of the placeholders at one step, by name."""

    count: int
    values: dict[str, np.ndarray]
    outer: Points | None = None

    def evaluate(self, x: Expr) -> np.ndarray:
        given = {node: self.values[node.detail] for node in graph.variables([x])}
        return graph.evaluate_many([x], given, self.count)[0]

    def evaluate_at(self, x: Expr, position: int) -> np.ndarray:
        # A Custom's sampler may use a latent that its density does not.
        given = {
            node: self.outer.evaluate_at(node, position)
            if self.outer and node.detail not in self.values
            else self.values[node.detail][position]
            for node in graph.variables([x])
        }
        return graph.evaluate([x], given)[0]
