"""What a method or a check found wrong with a fit."""

from typing import NamedTuple


class Problem(NamedTuple):
    """One thing that is wrong with a fit. A result stores the first three fields."""

    variable: str
    """The variable at fault; for a fault of the whole run, the one most bound up with it."""
    cause: str
    remedy: str
    kind: str = "method"
    """nan, frozen, short, r_hat, ess, divergences, depth, bfmi, interrupted or method."""

    def __str__(self) -> str:
        return f"{self.variable}: {self.cause}. {self.remedy}."
