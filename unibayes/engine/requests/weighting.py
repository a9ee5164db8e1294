"""Requests for methods that weight or thin the draws of a simpler distribution."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from unibayes.dist import Distribution
from unibayes.engine.requests.base import Request
from unibayes.errors import ModelError

__all__ = ["SMC", "Importance", "Rejection"]

Proposal = Mapping[str, Distribution] | Distribution | None


@dataclass(frozen=True, kw_only=True)
class Importance(Request):
    """Importance sampling, with resampling. It also estimates the evidence."""

    name: ClassVar[str] = "importance"
    kind: ClassVar[str] = "weighted"
    draws: int = 4000
    """Kept, as one chain. Between 5 and 50 times as many are proposed."""
    proposal: Proposal = None
    """A distribution for each latent, by name; by default one fitted to the posterior."""

    def __post_init__(self) -> None:
        self.require_count("draws", 1)
        _require_proposal(self.proposal)


@dataclass(frozen=True, kw_only=True)
class Rejection(Request):
    """Rejection sampling, which gives independent draws. It also estimates the evidence."""

    name: ClassVar[str] = "rejection"
    kind: ClassVar[str] = "independent"
    draws: int = 4000
    """Kept, as one chain."""
    proposal: Proposal = None
    """A distribution for each latent, by name; by default one fitted to the posterior."""
    log_bound: float | None = None
    """At least the log joint less the log proposal, everywhere; by default it is estimated."""

    def __post_init__(self) -> None:
        self.require_count("draws", 1)
        _require_proposal(self.proposal)
        if self.log_bound is None:
            return
        if not isinstance(self.log_bound, numbers.Real) or not math.isfinite(self.log_bound):
            raise ModelError(f"`log_bound` must be a finite number, not {self.log_bound!r}.")
        if self.proposal is None:
            raise ModelError("`log_bound` needs the `proposal` that it is a bound for.")


@dataclass(frozen=True, kw_only=True)
class SMC(Request):
    """Sequential Monte Carlo with adaptive tempering. It also estimates the evidence."""

    name: ClassVar[str] = "smc"
    kind: ClassVar[str] = "weighted"
    draws: int = 1000
    """Kept from each run, which has that many particles, or 200 if that is more."""
    chains: int = 4
    """Independent runs. The evidence's error comes from their spread."""

    def __post_init__(self) -> None:
        self.require_count("draws", 1)
        self.require_count("chains", 1)

    @property
    def particles(self) -> int:
        """How many each run has: an even number, since native runs split them in halves."""
        return max(self.draws + self.draws % 2, 200)


def _require_proposal(proposal: object) -> None:
    parts = proposal.values() if isinstance(proposal, Mapping) else [proposal]
    if proposal is not None and not all(isinstance(part, Distribution) for part in parts):
        raise ModelError(
            "`proposal` must map the name of each latent to a distribution, such as "
            f"{{'mu': dist.StudentT(4, 0, 1)}}, not {proposal!r}."
        )
