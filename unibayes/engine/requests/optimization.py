"""Requests for the methods that find a mode."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from unibayes.engine.requests.base import Request
from unibayes.errors import ModelError

__all__ = ["MAP", "MLE", "Laplace"]

RESTARTS = 8


@dataclass(frozen=True, kw_only=True)
class MAP(Request):
    """The mode of the posterior density of the latents themselves, with no Jacobian."""

    name: ClassVar[str] = "map"
    kind: ClassVar[str] = "point"
    restarts: int = RESTARTS
    """Optimisations from other starting points, after the first. The highest mode is kept."""

    def __post_init__(self) -> None:
        self.require_count("restarts", 0)


@dataclass(frozen=True, kw_only=True)
class MLE(Request):
    """The maximum of the likelihood, with standard errors. Priors give only their supports."""

    name: ClassVar[str] = "mle"
    kind: ClassVar[str] = "point"
    restarts: int | None = None
    """Optimisations from other starting points, after the first. The highest mode is kept. By
    default 8, and fewer where there are hundreds of random effects."""
    random: str | Sequence[str] | None = None
    """The latents to integrate out under their priors. By default, those that have a
    hyperparameter or stand in for missing values. Discrete latents are always summed out."""
    nodes: int | None = None
    """Nodes of quadrature for each random effect, where the integral is not exact; 1 is Laplace's
    method. By default as many as it needs, or 1 unless the effects form small, separate groups."""

    def __post_init__(self) -> None:
        for option, least in (("restarts", 0), ("nodes", 1)):
            if getattr(self, option) is not None:
                self.require_count(option, least)
        object.__setattr__(self, "random", as_names("random", self.random))


@dataclass(frozen=True, kw_only=True)
class Laplace(Request):
    """A normal distribution at the posterior's mode in unconstrained coordinates."""

    name: ClassVar[str] = "laplace"
    kind: ClassVar[str] = "approximate"
    draws: int = 1000

    def __post_init__(self) -> None:
        self.require_count("draws", 1)


def as_names(option: str, given: Any) -> tuple[str, ...] | None:
    if given is None:
        return None
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    names = tuple(given) if is_many else (given,)
    if not all(isinstance(name, str) for name in names):
        raise ModelError(f"`{option}` must be a list of names of latents, not {given!r}.")
    return names
