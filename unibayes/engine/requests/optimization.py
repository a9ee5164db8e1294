"""Requests for the methods that find a mode."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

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
    restarts: int = RESTARTS
    """Optimisations from other starting points, after the first. The highest mode is kept."""
    random: str | Sequence[str] | None = None
    """The latents to integrate out under their priors. By default, those whose prior depends on
    a latent that no outcome uses directly. Discrete latents are always summed out."""

    def __post_init__(self) -> None:
        self.require_count("restarts", 0)
        if self.random is None:
            return
        is_many = isinstance(self.random, Iterable) and not isinstance(self.random, str)
        names = tuple(self.random) if is_many else (self.random,)
        if not all(isinstance(name, str) for name in names):
            raise ModelError(f"`random` must be a list of names of latents, not {self.random!r}.")
        object.__setattr__(self, "random", names)


@dataclass(frozen=True, kw_only=True)
class Laplace(Request):
    """A normal distribution at the posterior's mode in unconstrained coordinates."""

    name: ClassVar[str] = "laplace"
    kind: ClassVar[str] = "approximate"
    draws: int = 1000

    def __post_init__(self) -> None:
        self.require_count("draws", 1)
