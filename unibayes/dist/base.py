"""What all distributions share. A family declares its parameters and writes its formulas once.

The formulas use `unibayes.math`, so they compute numbers from numbers and build expressions from
expressions. Methods with a leading underscore are the hooks that a family fills in; they may
assume valid parameters and a value inside the support.
"""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.missing import patterns, take_members
from unibayes.dist.parameters import Rule, parameter
from unibayes.dist.special import INF
from unibayes.dist.supports import Interval, all_of
from unibayes.dist.tails import Tails
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.graph.arrays import locate
from unibayes.graph.numbers import spread

__all__ = ["Distribution", "Points", "Rule", "Seed", "Standardized", "parameter"]

Seed = int | np.random.SeedSequence | np.random.Generator | None


class Standardized(NamedTuple):
    """x = forward(z) with z ~ base: the non-centred form of a distribution."""

    base: "Distribution"
    forward: Callable[[Expr], Expr]
    inverse: Callable[[Expr], Expr]
    log_jacobian: Callable[[Expr], Value]


class Points(Protocol):
    """Several settings of the unknowns, under which a distribution is to be sampled."""

    @property
    def count(self) -> int: ...

    def evaluate(self, x: Expr) -> np.ndarray:
        """The value of `x` at each setting, along a first axis."""

    def evaluate_at(self, x: Expr, position: int) -> np.ndarray:
        """The value of `x` at one setting."""


class Distribution(Tails):
    """An immutable probability distribution, or a batch of them.

    Each method gives numbers when it is given numbers, and an expression when its argument or any
    parameter is one.
    """

    _has_limits: ClassVar[bool] = False
    """Whether the density's formula gives its limit on the edges of an open support."""
    _no_likelihood: ClassVar[str | None] = None
    """For a family with no tractable density: why not, and which methods fit it."""

    def _bind(self, shape: Shape | None) -> "Distribution":
        """This distribution as a model holds it, for values of `shape` if that is known."""
        return self

    @property
    def _is_normalized(self) -> bool:
        return True

    @property
    def _always_increases(self) -> bool:
        """Whether all its mass is on increasing vectors, so that ordering it cuts nothing off."""
        return False

    def _require_independent(self, use: str) -> None:
        """Refuse a use that needs the members of the batch to be independent, if they are not."""

    # Missing values

    def _check_missing(self, is_missing: np.ndarray) -> None:
        """Refuse missing elements that cannot be integrated out."""
        if (in_part := self._is_partly(is_missing)).any():
            try:
                self._marginal(np.arange(1))
            except UnsupportedError as error:
                raise UnsupportedError(
                    f"{error} The value{locate(in_part)[1]} must be whole, or wholly missing."
                ) from None

    def _is_partly(self, is_missing: np.ndarray) -> np.ndarray:
        """Which members of the batch have both missing and observed elements."""
        axes = tuple(range(-len(self.event_shape), 0))
        return is_missing.any(axes) & ~is_missing.all(axes)

    def _members(self, batch: Shape, rows: np.ndarray, rank: int = 0) -> "Distribution | None":
        """The members at the flat positions `rows` of a batch; None if they cannot be set apart.

        The last `rank` batch axes lie beyond `batch`, and are kept.
        """
        changes, constraints = {}, self._constraints()
        for key, value in self.parameters.items():
            if key in constraints:
                changes[key] = take_members(value, batch, rows, rank + constraints[key].event_rank)
            elif (inner := self._inner_members(value, batch, rows, rank)) is not None:
                changes[key] = inner
            else:
                return None
        return self._with(changes)

    def _inner_members(self, value: Any, batch: Shape, rows: np.ndarray, rank: int) -> Any:
        if isinstance(value, Distribution):
            return value._members(batch, rows, rank)
        return value if isinstance(value, int) else None

    def _marginal(self, elements: np.ndarray) -> "Distribution":
        """The distribution of some elements of a vector."""
        raise self._lacks("marginal for some of its elements")

    # Densities

    def log_prob(self, x: Value) -> Value:
        """The log density or log mass at `x`, with every constant; -inf outside the support."""
        x = self._argument(x)
        with np.errstate(all="ignore"):
            holds = all_of([self._contains(x), *(rule.holds for rule in self._open_rules())])
            value = self._log_density(x)
            if not isinstance(x, Expr) and not self.event_shape:
                holds = holds | np.isnan(x)
                value = value + np.where(np.isnan(x), np.nan, 0)
            return self._result(value if holds is True else m.where(holds, value, -INF), x)

    def _contains(self, x: Value) -> Value:
        support = self.support
        if self._has_limits and isinstance(support, Interval):
            support = dataclasses.replace(support, open=False)
        return support.contains(x)

    def _log_density(self, x: Value) -> Value:
        raise NotImplementedError

    # Summaries

    @cached_property
    def mean(self) -> Value:
        """The mean: infinite or NaN where the integral is."""
        return self._summary(self._mean)

    @cached_property
    def variance(self) -> Value:
        """The variance of each element: infinite or NaN where the integral is."""
        return self._summary(self._variance)

    @cached_property
    def mode(self) -> Value:
        """The value of highest density; NaN where no one value is."""
        return self._summary(self._mode)

    def _mean(self) -> Value:
        raise self._lacks("mean")

    def _variance(self) -> Value:
        raise self._lacks("variance")

    def _mode(self) -> Value:
        raise self._lacks("mode in closed form")

    def _typical(self) -> Value:
        """A value in the bulk, to start a sampler near; NaN if none is known."""
        return self._mean()

    def _standardized(self) -> Standardized:
        raise self._lacks("non-centred form")

    def _summary(self, formula: Callable[[], Value]) -> Value:
        with np.errstate(all="ignore"):
            value = formula()
        value = as_expr(value) if self._expressions() else value
        return spread(value, self.batch_shape + self.event_shape)

    # Sampling

    def sample(self, shape: int | Shape = (), *, seed: Seed = None) -> np.ndarray:
        """Independent draws, of shape `shape + batch_shape + event_shape`."""
        numeric = self._map(self._numbers)
        batch = graph.as_shape(shape) + self.batch_shape
        with np.errstate(all="ignore"):
            return self._as_draws(numeric._draw(np.random.default_rng(seed), batch))[()]

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        """Draws of shape `batch + event_shape`, given numbers for parameters."""
        return self.quantile(rng.random(batch))

    def _simulate(self, rng: np.random.Generator, batch: Shape, points: Points) -> np.ndarray:
        """One draw of shape `batch + event_shape` at each of several settings of the unknowns."""
        numeric = self._at(points, len(batch))
        if numeric is not self:
            numeric._check()
        return numeric._draw(rng, (points.count, *batch))

    def _simulate_given(
        self, rng: np.random.Generator, batch: Shape, points: Points, observed: np.ndarray
    ) -> np.ndarray:
        """Like `_simulate`, but the elements that are NaN in `observed` are drawn given the others.

        The observed elements get replicates, which ignore the rest of their row.
        """
        draws = self._simulate(rng, batch, points)
        in_part = np.flatnonzero(self._is_partly(np.isnan(observed)))
        if not len(in_part):
            return draws
        numeric, whole = self._at(points, len(batch)), (points.count, *batch)
        values = observed.reshape(-1, observed.shape[-1])
        draws = draws.reshape(points.count, *values.shape)
        for is_seen, group in patterns(~np.isnan(values[in_part])):
            rows, seen, missing = in_part[group], np.flatnonzero(is_seen), np.flatnonzero(~is_seen)
            members = numeric._members(
                whole, (np.arange(points.count)[:, None] * len(values) + rows), 0
            )
            assert members is not None
            shape = (points.count, len(rows))
            draws[:, rows[:, None], missing] = members._draw_missing(
                rng, shape, seen, missing, values[rows][:, seen]
            )
        return draws.reshape(*whole, -1)

    def _draw_missing(
        self,
        rng: np.random.Generator,
        batch: Shape,
        seen: np.ndarray,
        missing: np.ndarray,
        values: np.ndarray,
    ) -> np.ndarray:
        """Draws of the elements `missing` of a vector, given that those `seen` hold `values`."""
        raise self._lacks("conditional for some of its elements")

    def _at(self, points: Points, batch_rank: int) -> Self:
        """This distribution with numbers for parameters, and one more batch axis for the points."""
        changes: dict[str, Any] = {}
        for key, within in self._constraints().items():
            if isinstance(x := getattr(self, key), Expr):
                ones = (1,) * (batch_rank + within.event_rank - x.ndim)
                changes[key] = points.evaluate(x).reshape(points.count, *ones, *x.shape)
        return self._with(changes) if changes else self

    def _as_draws(self, values: np.ndarray) -> np.ndarray:
        values = np.asarray(values)
        if self.support.is_discrete and (np.abs(values) < 2.0**63).all():
            return values.astype(np.int64)
        return values.astype(float)
