"""The request for exact draws."""

from dataclasses import dataclass
from typing import ClassVar

from unibayes.engine.requests.base import Request

__all__ = ["Exact"]


@dataclass(frozen=True, kw_only=True)
class Exact(Request):
    """Independent draws from the joint posterior of a conjugate model."""

    name: ClassVar[str] = "exact"
    kind: ClassVar[str] = "independent"
    draws: int = 1000
    """In each chain."""
    chains: int = 4
    """They only shape the result, since all draws are independent."""

    def __post_init__(self) -> None:
        self.require_count("draws", 1)
        self.require_count("chains", 1)
