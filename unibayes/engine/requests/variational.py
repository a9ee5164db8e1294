"""Requests for variational inference."""

import numbers
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from unibayes.engine.requests.base import Request
from unibayes.engine.requests.optimization import RESTARTS
from unibayes.errors import ModelError

__all__ = ["ADVI", "CAVI"]


@dataclass(frozen=True, kw_only=True)
class ADVI(Request):
    """The normal distribution in unconstrained coordinates that has the greatest ELBO."""

    name: ClassVar[str] = "advi"
    kind: ClassVar[str] = "approximate"
    full_rank: bool = False
    """Whether the coordinates may be correlated. If not, it is mean-field."""
    restarts: int = RESTARTS
    """Short optimisations from other starting points, after the first. The best is refined."""
    draws: int = 1000

    def __post_init__(self) -> None:
        if not isinstance(self.full_rank, bool | np.bool_):
            raise ModelError(f"`full_rank` must be True or False, not {self.full_rank!r}.")
        object.__setattr__(self, "full_rank", bool(self.full_rank))
        self.require_count("restarts", 0)
        self.require_count("draws", 1)


@dataclass(frozen=True, kw_only=True)
class CAVI(Request):
    """Mean-field coordinate ascent in closed form, for a conditionally conjugate model."""

    name: ClassVar[str] = "cavi"
    takes_weights: ClassVar[bool] = False
    kind: ClassVar[str] = "approximate"
    restarts: int = RESTARTS
    """Optimisations from other starting points, after the first. The greatest ELBO is kept."""
    tol: float = 1e-8
    """An optimisation ends when a sweep raises the ELBO by less."""
    max_iter: int = 5000
    """The most sweeps in an optimisation."""
    draws: int = 1000

    def __post_init__(self) -> None:
        self.require_count("restarts", 0)
        self.require_count("max_iter", 1)
        self.require_count("draws", 1)
        if not isinstance(self.tol, numbers.Real) or not 0 <= self.tol < np.inf:
            raise ModelError(f"`tol` must be a number from 0, not {self.tol!r}.")
        object.__setattr__(self, "tol", float(self.tol))
