"""Requests for the methods that find a mode with some latents integrated out."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from unibayes.engine.requests.base import Request
from unibayes.engine.requests.optimization import RESTARTS, as_names
from unibayes.errors import ModelError

__all__ = ["EM", "EmpiricalBayes"]


@dataclass(frozen=True, kw_only=True)
class EM(Request):
    """Expectation-maximisation, over mixtures' labels, random effects and missing elements."""

    name: ClassVar[str] = "em"
    takes_weights: ClassVar[bool] = False
    kind: ClassVar[str] = "point"
    objective: Literal["mle", "map"] = "mle"
    """Whether to maximise the likelihood, where priors give only supports, or the posterior."""
    restarts: int = RESTARTS
    """Runs from other starting points, after the first. The highest finite mode is kept."""
    tol: float = 1e-6
    """A run ends when three iterations together add less than this to the objective."""
    max_iter: int = 1000
    random: str | Sequence[str] | None = None
    """The latents to integrate out under their priors, as in `MLE`."""

    def __post_init__(self) -> None:
        self.require_count("restarts", 0)
        self.require_count("max_iter", 1)
        if self.objective not in ("mle", "map"):
            raise ModelError(f'`objective` must be "mle" or "map", not {self.objective!r}.')
        if not isinstance(self.tol, numbers.Real) or not 0 <= self.tol < math.inf:
            raise ModelError(f"`tol` must be a finite number from 0, not {self.tol!r}.")
        object.__setattr__(self, "random", as_names("random", self.random))


@dataclass(frozen=True, kw_only=True)
class EmpiricalBayes(Request):
    """Type-II maximum likelihood for some latents, and draws of the others given them."""

    name: ClassVar[str] = "empirical_bayes"
    kind: ClassVar[str] = "approximate"
    maximize: str | Sequence[str] | None = None
    """By default, every latent but those that `MLE` takes for random effects."""
    use_prior: bool = False
    """Whether their own priors count, which gives the mode of their marginal posterior."""
    draws: int = 1000
    nodes: int | None = None
    """Nodes of quadrature for each of the other latents, as in `MLE`; 1 is Laplace's method."""

    def __post_init__(self) -> None:
        self.require_count("draws", 1)
        if self.nodes is not None:
            self.require_count("nodes", 1)
        if self.use_prior not in (True, False):
            raise ModelError(f"`use_prior` must be True or False, not {self.use_prior!r}.")
        object.__setattr__(self, "maximize", as_names("maximize", self.maximize))
        if self.maximize == ():
            raise ModelError("`maximize` must name at least one latent.")
