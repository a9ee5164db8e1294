"""A family that is shifted, scaled or passed through a monotone function.

For X = loc + scale * f(Z), the density is p(x) = p_Z(z) |dz/dx| at z = f⁻¹((x - loc) / scale).
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.dist.base import Distribution, Points, Rule, Standardized, parameter
from unibayes.dist.custom import Portable
from unibayes.dist.special import INF, floor, square
from unibayes.dist.supports import POSITIVE, REAL, Support, all_of, is_absent
from unibayes.errors import ModelError
from unibayes.graph import Expr, Shape, Value, as_expr
from unibayes.graph.numbers import numbers_of

__all__ = ["Transformed"]

Function = Callable[[Value], Value]


class Transformed(Distribution):
    """`loc + scale * forward(z)` for z from `d`.

    `forward` is strictly monotone on the support of `d`, and `inverse` undoes it. Both work
    element by element, are written with `ub.math` or NumPy, and use no unknowns; `loc` and `scale`
    may. Leave them out for a plain shift or scale. A discrete `d` can only be shifted.

    >>> Transformed(dist.Exponential(rate=1), loc=3, scale=2).support
    the real numbers from 3
    >>> Transformed(dist.Normal(0, 1), np.exp, np.log).log_prob(2).round(4)
    np.float64(-1.8523)
    """

    d: Distribution = dataclasses.field()
    forward: Function | None = dataclasses.field(default=None)
    inverse: Function | None = dataclasses.field(default=None)
    loc: Value = parameter(REAL, kw_only=True, default=0.0)
    scale: Value = parameter(POSITIVE, kw_only=True, default=1.0)
    _increases: bool = dataclasses.field(init=False, default=True)

    def __post_init__(self) -> None:
        if not isinstance(self.d, Distribution):
            raise ModelError(f"Transformed takes a distribution first, not {self.d!r}.")
        self.d._interval("a transformed form")
        self.d._require_independent("transformed")
        if self.d._has_atom:
            raise ModelError(f"Transform the distribution inside {type(self.d).__name__} instead.")
        if self.forward is not None or self.inverse is not None:
            if not (callable(self.forward) and callable(self.inverse)):
                raise ModelError("Transformed takes both `forward` and `inverse`, or neither.")
            self.__dict__.update(forward=Portable(self.forward), inverse=Portable(self.inverse))
            self.__dict__.update(_increases=self._probe())
        super().__post_init__()
        if self.d.support.is_discrete and (self.forward or not _is_one(self.scale)):
            raise ModelError("A discrete distribution can be shifted by `loc`, and nothing else.")

    def _probe(self) -> bool:
        """Whether `forward` increases. Refuses a pair that is seen to be no change of variables."""
        if graph.is_symbolic(self._f(np.float64(0.5)), self._undo(np.float64(0.5))):
            raise ModelError(
                "Transformed's functions cannot use the model's expressions. Give those as `loc` "
                "and `scale`, or write the density with dist.Custom."
            )
        whole = self.d._interval("bounds")
        lower, upper = numbers_of(whole.lower), numbers_of(whole.upper)
        low, high = -INF if lower is None else lower.min(), INF if upper is None else upper.max()
        u = np.linspace(-3, 3, 13)
        if np.isfinite(low):
            z = low + (np.exp(u) if np.isinf(high) else (high - low) * m.sigmoid(u))
        else:
            z = u if np.isinf(high) else high - np.exp(-u)
        if graph.is_symbolic(whole.lower, whole.upper):  # The support may be any part of this.
            z = z[np.isfinite(self._f(z))]
        y = self._f(z)
        steps = np.diff(y)
        is_monotone = (steps >= 0).all() or (steps <= 0).all()
        is_resolved = np.isfinite(y) & np.append(np.abs(steps) > 1e-9 * np.abs(y[1:]), False)
        is_resolved[1:] &= is_resolved[:-1] | ~is_resolved[:-1].any()
        if not (is_monotone and is_resolved.any()) or not np.allclose(
            self._undo(y)[is_resolved], z[is_resolved], rtol=1e-4, atol=1e-6
        ):
            raise ModelError(
                f"Transformed's `forward` must be strictly monotone on {whole}, and `inverse` "
                "must undo it there."
            )
        return bool(y[-1] > y[0])

    # The change of variables

    def _f(self, z: Value) -> Value:
        with np.errstate(all="ignore"):
            return z if self.forward is None else self.forward(z)

    def _undo(self, y: Value) -> Value:
        with np.errstate(all="ignore"):
            return y if self.inverse is None else self.inverse(y)

    def _x(self, z: Value) -> Value:
        return self.loc + self.scale * self._f(z)

    def _y(self, x: Value) -> Value:
        return (x - self.loc) / self.scale

    def _z(self, x: Value) -> Value:
        return self._undo(self._y(x))

    def _log_slope(self, x: Value) -> Value:
        """log |dz/dx|."""
        if self.inverse is None:
            return -m.log(self.scale)
        y = self._y(x)
        node = graph.variable("y", np.shape(y))
        slopes = graph.gradient(as_expr(self.inverse(node)), [node])
        at: Value = graph.substitute if isinstance(y, Expr) else graph.evaluate
        (slope,) = at(slopes, {node: y})
        return m.log(m.abs(slope)) - m.log(self.scale)

    # The distribution

    def _batch_shape(self) -> Shape:
        return graph.common_shape(super()._batch_shape(), self.d.batch_shape)

    def _support(self) -> Support:
        whole = self.d._interval("bounds")
        ends = [self._f(np.asarray(x) if is_absent(x) else x) for x in (whole.lower, whole.upper)]
        lower, upper = (
            x if is_absent(x) else self.loc + self.scale * x
            for x in (ends if self._increases else ends[::-1])
        )
        is_open = whole.open or self.forward is not None
        return dataclasses.replace(whole, lower=lower, upper=upper, open=is_open)

    def _relations(self) -> list[Rule]:
        rules = self.d._rules()
        if self.d.support.is_discrete:
            rules.append(
                Rule("a count's shift must be a whole number", floor(self.loc) == self.loc)
            )
        return rules

    def _contains(self, x: Value) -> Value:
        if self.forward is None:
            return self.d._contains(self._y(x))
        return all_of([super()._contains(x), self.d._contains(self._z(x))])

    @property
    def _is_normalized(self) -> bool:
        return self.d._is_normalized

    def _log_density(self, x: Value) -> Value:
        return self.d._log_density(self._z(x)) + self._log_slope(x)

    def _log_cdf(self, x: Value) -> Value:
        return (self.d.log_cdf if self._increases else self.d.log_sf)(self._z(x))

    def _log_sf(self, x: Value) -> Value:
        return (self.d.log_sf if self._increases else self.d.log_cdf)(self._z(x))

    def _quantile(self, p: Value) -> Value:
        return self._x(self.d.quantile(p if self._increases else 1 - p))

    def _require_affine(self, summary: str) -> None:
        if self.forward is not None:
            raise self._lacks(f"{summary} in closed form, unless it only shifts and scales")

    def _mean(self) -> Value:
        self._require_affine("mean")
        return self._x(self.d._mean())

    def _variance(self) -> Value:
        self._require_affine("variance")
        return square(self.scale) * self.d._variance()

    def _mode(self) -> Value:
        self._require_affine("mode")
        return self._x(self.d._mode())

    def _typical(self) -> Value:
        return self._x(self.d._typical())

    def _standardized(self) -> Standardized:
        if self.d.support.is_discrete:
            return super()._standardized()
        return Standardized(
            self._with({"loc": np.float64(0), "scale": np.float64(1)}),
            lambda y: self.loc + self.scale * y,
            self._y,
            lambda y: m.log(self.scale) + np.zeros(y.shape),
        )

    def _draw(self, rng: np.random.Generator, batch: Shape) -> np.ndarray:
        return self._x(self.d._draw(rng, batch))

    def _at(self, points: Points, batch_rank: int) -> Self:
        return super()._at(points, batch_rank)._with({"d": self.d._at(points, batch_rank)})

    def _inner_members(self, value: Any, batch: Shape, rows: np.ndarray, rank: int) -> Any:
        return value._members(batch, rows, rank) if isinstance(value, Distribution) else value

    def _is_uniform_along_last_axis(self, skip: int = 0) -> bool:
        own = super()._is_uniform_along_last_axis(skip)
        return own and self.d._is_uniform_along_last_axis(skip)

    def _describe(self, names: Mapping[Expr, str]) -> str:
        parts = [self.d._describe(names)]
        if self.forward is not None:
            parts.append(f"z ↦ {as_expr(self._f(graph.variable('z')))}")
        parts += [f"{k}={graph.show(as_expr(getattr(self, k)), names)}" for k in ("loc", "scale")]
        return f"Transformed({', '.join(parts)})"


def _is_one(value: Value) -> bool:
    known = numbers_of(value)
    return known is not None and bool((known == 1).all())
