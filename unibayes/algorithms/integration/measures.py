"""What an integral is taken over, and how points are drawn from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes.algorithms.weighting.proposals import (
    bounds_of,
    fault_of_proposal,
    repeats_of,
    shape_of,
)
from unibayes.dist import Distribution, Uniform
from unibayes.dist.supports import Interval, Support
from unibayes.errors import InferenceError, ModelError, UnsupportedError
from unibayes.graph import Shape, as_shape
from unibayes.numerics.weights import log_mean

_EDGE = 2.0**-53
_MOST_PROBES = 50_000
_MOST_UNREACHED = 1e-4
_MOST_UNDRAWN = 1e-3
_UNHEARD_OF = 100.0  # Times the largest weight that was drawn.


@dataclass(frozen=True)
class Box:
    """The region of an integral. Its corners have the shape of one point."""

    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, lower: Any, upper: Any, shape: Any, distributions: list[Distribution]) -> "Box":
        try:
            low = np.asarray(-np.inf if lower is None else lower, dtype=float)
            high = np.asarray(np.inf if upper is None else upper, dtype=float)
        except (TypeError, ValueError):
            raise ModelError(f"Bounds must be numbers, not {lower!r} and {upper!r}.") from None
        shapes = [low.shape, high.shape, as_shape(shape), *map(shape_of, distributions)]
        try:
            point = np.broadcast_shapes(*shapes)
        except ValueError:
            raise ModelError(
                f"The bounds, `shape` and the distributions must agree on the shape of a point, "
                f"but they give {sorted(set(shapes) - {()})}."
            ) from None
        if not (low < high).all():
            raise ModelError(f"`lower` must be below `upper`, unlike {lower!r} and {upper!r}.")
        return cls(np.broadcast_to(low, point), np.broadcast_to(high, point))

    @property
    def shape(self) -> Shape:
        return self.lower.shape

    def contains(self, x: np.ndarray) -> np.ndarray:
        return ((self.lower <= x) & (x <= self.upper)).reshape(len(x), -1).all(1)

    def cut(self, support: Support) -> Support:
        """The part of a support that lies inside, or all of it if that is not a box."""
        if (bounds := bounds_of(support)) is None:
            return support
        kind = type(support) if isinstance(support, Interval) else Interval
        return kind(np.maximum(bounds[0], self.lower), np.minimum(bounds[1], self.upper))


@dataclass(frozen=True)
class Measure:
    """A way to draw points, and the density that they are weighted to stand for."""

    box: Box
    source: Distribution
    log_density: Callable[[np.ndarray], Any] | None = None
    """None if it is the source's own."""
    is_normalized: bool = True

    @classmethod
    def of_volume(cls, box: Box, proposal: Distribution | None) -> "Measure":
        if proposal is None:
            if not np.isfinite(box.upper - box.lower).all():
                raise ModelError(
                    "Give a finite `lower` and `upper`, or for an infinite range a `proposal`, "
                    "such as dist.Cauchy(0, 1)."
                )
            proposal = Uniform(box.lower, box.upper)
        _require_fit(proposal, box.cut(Interval()))
        return cls(box, proposal, lambda x: np.zeros(len(x)))

    @classmethod
    def of_distribution(
        cls, box: Box, under: Distribution, proposal: Distribution | None
    ) -> "Measure":
        if proposal is None:
            return cls(box, under)
        _require_fit(proposal, box.cut(under.support), under._has_atom)
        return cls(box, proposal, lambda x: _totals(under.log_prob(x)))

    @classmethod
    def of_log_density(
        cls, box: Box, log_density: Callable[[np.ndarray], Any], proposal: Distribution | None
    ) -> "Measure":
        if proposal is None:
            raise ModelError("`log_density` needs a `proposal` that reaches all of its support.")
        return cls(box, proposal, lambda x: at_each(log_density, x, "log_density"), False)

    def __post_init__(self) -> None:
        if repeats_of(self.source, self.box.shape) is None:
            raise ModelError(
                f"{self.source!r} has the shape {shape_of(self.source)}, which is not the end of "
                f"a point's, {self.box.shape}."
            )

    def random_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        repeats = repeats_of(self.source, self.box.shape) or ()
        return self.source.sample((count, *repeats), seed=rng)

    def sobol_points(self, log2_count: int, rng: np.random.Generator) -> np.ndarray:
        from scipy.stats import qmc

        if self.source.event_shape:
            raise UnsupportedError(
                f"Sobol points need a quantile for each coordinate, which {self.source!r} lacks. "
                "Give a `proposal` of independent coordinates, or use method='monte_carlo'."
            )
        u = qmc.Sobol(self.box.lower.size, bits=53, seed=rng).random_base2(log2_count)
        return np.asarray(self.source.quantile(np.maximum(u, _EDGE).reshape(-1, *self.box.shape)))

    def log_weights(self, x: np.ndarray) -> np.ndarray:
        log_weights = np.where(self.box.contains(x), 0.0, -np.inf)
        if self.log_density is None:
            return log_weights
        return log_weights + self.log_density(x) - _totals(self.source.log_prob(x))

    def require_reach(self, x: np.ndarray, rng: np.random.Generator) -> None:
        """Refuse a source that gives no density to a part of the mass. Weights cannot show that."""
        share, point = self._mass_below(-np.inf, x, rng)
        if share > _MOST_UNREACHED:
            raise ModelError(
                f"The proposal {self.source!r} cannot reach all of the integrand, which has mass "
                f"at {point}. Give a wider proposal, or make the integrand zero outside its "
                "support: a log must be -inf there."
            )

    def require_drawn(self, x: np.ndarray, rng: np.random.Generator) -> None:
        """Refuse a source that drew nothing near some of the mass, such as another mode's.

        Some mass always lies past the farthest draw. It counts only if its weights are unheard of.
        """
        share, point = self._mass_below(_totals(self.source.log_prob(x)).min() - 1, x, rng)
        if share > _MOST_UNDRAWN:
            raise InferenceError(
                f"The density has mass at {point}, far from every draw of {self.source!r}. Give a "
                "wider `proposal`."
            )

    def _mass_below(
        self, level: float, x: np.ndarray, rng: np.random.Generator
    ) -> tuple[float, np.ndarray | None]:
        """A lower bound on the share of mass where log q is at most `level`, and a point there.

        One coordinate of each point takes a Cauchy step. The bound is the mean of f(x') / q(x) over
        the steps x' that end there.
        """
        if self.log_density is None or bounds_of(self.source.support) is None:
            return 0.0, None
        rows = rng.choice(len(x), min(len(x), _MOST_PROBES), replace=False)
        moved = x[rows].reshape(len(rows), -1).astype(float)
        columns = rng.integers(moved.shape[1], size=len(rows))
        spread = np.subtract(*np.quantile(moved, [0.9, 0.1], axis=0))[columns]
        steps = rng.standard_cauchy(len(rows))
        is_whole = self.source.support.is_discrete
        moved[np.arange(len(rows)), columns] += (
            np.round(steps * (spread + 1)) if is_whole else steps * spread
        )
        moved = self.source._as_draws(moved.reshape(x[rows].shape))
        has_left = self.box.contains(moved) & (_totals(self.source.log_prob(moved)) <= level)
        if not has_left.any():
            return 0.0, None
        try:
            log_f = self.log_density(moved[has_left])
        except ModelError:  # It is not defined out there.
            return 0.0, None
        log_ratios = log_f - _totals(self.source.log_prob(x[rows][has_left]))
        drawn, there = self.log_weights(x), log_f - _totals(self.source.log_prob(moved[has_left]))
        log_ratios[~((log_ratios < np.inf) & (there > drawn.max() + np.log(_UNHEARD_OF)))] = -np.inf
        share = has_left.mean() * np.exp(log_mean(log_ratios) - log_mean(drawn))
        return float(share), moved[has_left][log_ratios.argmax()]


def at_each(function: Callable[[np.ndarray], Any], x: np.ndarray, name: str) -> np.ndarray:
    """The user's function at points along a first axis."""
    rule = f"`{name}` must take points along a first axis, here of shape {x.shape}, and give"
    rule += " a number for each. Write it with NumPy, and index coordinates as x[..., i]"
    try:
        values = np.asarray(function(x), dtype=float)
    except (TypeError, ValueError, IndexError) as error:
        raise ModelError(f"{rule}. It raised: {error}") from error
    if values.shape != (len(x),):
        raise ModelError(f"{rule}. It gave the shape {values.shape}.")
    return values


def _require_fit(proposal: Distribution, support: Support, has_atom: bool = False) -> None:
    if fault := fault_of_proposal(proposal, support, has_atom):
        raise ModelError(f"The proposal {fault}.")


def _totals(terms: Any) -> np.ndarray:
    return np.reshape(terms, (len(terms), -1)).sum(1)
