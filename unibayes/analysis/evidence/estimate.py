"""What a method says of a model's evidence."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Estimate:
    log_evidence: float
    se: float
    method: str
    faults: tuple[str, ...] = ()
    """Why it is not reliable, and what to do."""
    remarks: tuple[str, ...] = ()
    has_modes: bool = False
    """Whether the posterior was found to have more than one mode that matters."""

    def adding(self, *, faults: Iterable[str] = (), remarks: Iterable[str] = ()) -> Self:
        return dataclasses.replace(
            self, faults=(*faults, *self.faults), remarks=(*self.remarks, *remarks)
        )
