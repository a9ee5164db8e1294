"""Requests for Markov chains."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from unibayes.dist import Distribution
from unibayes.engine.requests.base import Request
from unibayes.errors import ModelError

__all__ = ["NUTS", "Gibbs", "Metropolis"]

MOST_TIMES_DRAWS = 50


@dataclass(frozen=True, kw_only=True)
class Chains(Request):
    """The options of every Markov chain method."""

    draws: int = 1000
    """Kept in each chain."""
    tune: int = 1000
    """Warm-up iterations in each chain, which are dropped."""
    chains: int = 4

    def __post_init__(self) -> None:
        self.require_count("draws", 1)
        self.require_count("tune", 0)
        self.require_count("chains", 1)


@dataclass(frozen=True, kw_only=True)
class NUTS(Chains):
    """The No-U-Turn sampler (Hoffman and Gelman 2014), for continuous latents."""

    name: ClassVar[str] = "nuts"
    target_accept: float = 0.8
    """The mean acceptance that the step size is tuned to. Steps are shortened where the density
    needs it, so this is seldom worth changing."""
    max_depth: int = 10
    """A trajectory has fewer than 2 ** max_depth steps."""
    target_ess: int | None = None
    """Run on past `draws`, to at most 50 times as many, until every element of every latent has
    this bulk and tail ESS."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_count("max_depth", 1, 20)
        self.require_fraction("target_accept")
        if self.target_ess is not None:
            self.require_count("target_ess", 1)


@dataclass(frozen=True, kw_only=True)
class Metropolis(Chains):
    """Metropolis-Hastings: by default a random walk that learns its covariance in warm-up."""

    name: ClassVar[str] = "metropolis"
    proposal: Mapping[str, Distribution] | Callable[[dict], Mapping[str, Distribution]] | None = (
        None
    )
    """A distribution for each of some latents, or a function from the current values of all the
    latents to that. The others keep the random walk."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (
            self.proposal is None or callable(self.proposal) or isinstance(self.proposal, Mapping)
        ):
            raise ModelError(
                "`proposal` must map names of latents to distributions, or be a function that "
                f"gives such a dict, not {self.proposal!r}."
            )


@dataclass(frozen=True, kw_only=True)
class Gibbs(Chains):
    """Each latent in turn, given the rest, by the best step that the back end has for it."""

    name: ClassVar[str] = "gibbs"
