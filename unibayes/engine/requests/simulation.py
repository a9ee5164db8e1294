"""Requests for methods that only draw from the model, and never compute its likelihood."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from unibayes.engine.requests.base import Request
from unibayes.errors import ModelError, suggest

__all__ = ["ABC", "MMD"]

Summary = Callable[[np.ndarray], Any]
Distance = Callable[[np.ndarray, np.ndarray], float]

_DISTANCES = ("euclidean", "mmd", "wasserstein")
_ALGORITHMS = ("smc", "rejection")


@dataclass(frozen=True, kw_only=True)
class ABC(Request):
    """Approximate Bayesian computation: keep the latents whose simulations are near the data."""

    name: ClassVar[str] = "abc"
    takes_weights: ClassVar[bool] = False
    kind: ClassVar[str] = "approximate"
    needs_likelihood: ClassVar[bool] = False
    draws: int = 1000
    """Kept, as one chain. Natively, simulating goes on until the effective size is as large."""
    summary: Summary | Mapping[str, Summary] | None = None
    """A function of one outcome's array, or one for each outcome by name."""
    distance: str | Distance | None = None
    """"euclidean", "mmd", "wasserstein", or `distance(observed, simulated)`. By default it is
    Euclidean, but Wasserstein's for an outcome that has no summary and many exchangeable rows."""
    epsilon: float | None = None
    """The tolerance: a simulation at distance d has the weight exp(-d² / 2 epsilon²). It is in the
    units of the first summary, or of the distance. By default it is chosen adaptively."""
    algorithm: str = "smc"
    """"smc" learns where to simulate; "rejection" always draws the latents from the prior."""
    max_simulations: int | None = None
    """Where to stop and settle for a wider tolerance; by default 1,000 for each draw."""

    def __post_init__(self) -> None:
        self.require_count("draws", 1)
        if self.max_simulations is not None:
            self.require_count("max_simulations", 2000)
        parts = self.summary.values() if isinstance(self.summary, Mapping) else [self.summary]
        if self.summary is not None and not all(map(callable, parts)):
            raise ModelError(
                "`summary` must be a function of an outcome's array, such as "
                f"lambda y: [y.mean(), y.std()], or a dict of them, not {self.summary!r}."
            )
        if self.distance is not None and not callable(self.distance):
            _require_choice("distance", self.distance, _DISTANCES)
        _require_choice("algorithm", self.algorithm, _ALGORITHMS)
        if self.epsilon is not None:
            object.__setattr__(self, "epsilon", as_length("epsilon", self.epsilon, zero_ok=True))

    @property
    def settings(self) -> dict[str, Any]:
        return {option: _by_name(value) for option, value in super().settings.items()}


@dataclass(frozen=True, kw_only=True)
class MMD(Request):
    """The latents whose simulations have the least maximum mean discrepancy from the data.

    It is a point estimate with standard errors, which resists outliers and ignores the prior.
    """

    name: ClassVar[str] = "mmd"
    takes_weights: ClassVar[bool] = False
    kind: ClassVar[str] = "point"
    needs_likelihood: ClassVar[bool] = False
    bandwidth: float | None = None
    """The h of the kernel exp(-|x - y|² / 2h²); by default the median distance between rows."""

    def __post_init__(self) -> None:
        if self.bandwidth is not None:
            object.__setattr__(self, "bandwidth", as_length("bandwidth", self.bandwidth))


def as_length(option: str, value: Any, *, zero_ok: bool = False) -> float:
    """Refuse an option that is not one positive number."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not 0 <= float(value) < math.inf or not (value or zero_ok):
        wanted = "zero or a positive number" if zero_ok else "a positive number"
        raise ModelError(f"`{option}` must be {wanted}, not {value!r}.")
    return float(value)


def _require_choice(option: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ModelError(f"There is no `{option}` {value!r}. {suggest(value, choices)}")


def _by_name(value: Any) -> Any:
    """A setting as it is recorded: a function by its name, which is the same in every run."""
    if isinstance(value, Mapping):
        return {key: _by_name(part) for key, part in value.items()}
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value
