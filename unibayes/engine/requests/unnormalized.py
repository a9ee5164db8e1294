"""Requests for methods that fit a density without its normalising constant.

Each gives a point estimate with standard errors. Priors give only their supports.
"""

from dataclasses import dataclass
from typing import ClassVar

from unibayes.dist import Distribution
from unibayes.engine.requests.base import Request
from unibayes.engine.requests.optimization import RESTARTS
from unibayes.errors import ModelError

__all__ = ["NCE", "ContrastiveDivergence", "ScoreMatching"]


@dataclass(frozen=True, kw_only=True)
class WithoutConstant(Request):
    kind: ClassVar[str] = "point"
    needs_likelihood: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = False
    restarts: int = RESTARTS
    """Optimisations from other starting points, after the first. The highest mode is kept."""

    def __post_init__(self) -> None:
        self.require_count("restarts", 0)


@dataclass(frozen=True, kw_only=True)
class ScoreMatching(WithoutConstant):
    """Match the slope of the log density to the data's. It needs a smooth density of real values.

    It is a point estimate with standard errors, and ignores the prior.
    """

    name: ClassVar[str] = "score_matching"


@dataclass(frozen=True, kw_only=True)
class NCE(WithoutConstant):
    """Noise-contrastive estimation: learn to tell the data from noise, and so learn log Z too.

    It is a point estimate with standard errors, and ignores the prior.
    """

    name: ClassVar[str] = "nce"
    noise: Distribution | None = None
    """Of one value or of its elements. By default it is fitted to the data and their support."""
    ratio: int = 10
    """Noise points for each row. As it grows, the estimate nears that of maximum likelihood."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.ratio, float) and self.ratio.is_integer():
            object.__setattr__(self, "ratio", int(self.ratio))
        self.require_count("ratio", 1)
        noise = self.noise
        if noise is not None and not (
            isinstance(noise, Distribution) and noise._is_normalized and not noise._expressions()
        ):
            raise ModelError(
                "`noise` must be a normalised distribution with numbers for parameters, such as "
                f"dist.Normal(0, 2), not {noise!r}."
            )


@dataclass(frozen=True, kw_only=True)
class ContrastiveDivergence(WithoutConstant):
    """Move the latents until a few MCMC steps from the data no longer change what the model sees.

    It is a point estimate with standard errors, and ignores the prior.
    """

    name: ClassVar[str] = "contrastive_divergence"
    steps: int = 5
    """MCMC steps in each iteration. For discrete values, one step sweeps all the elements."""
    persistent: bool = False
    """Whether chains go on from where they were, which leads to maximum likelihood."""
    iterations: int = 60
    """Updates of the latents. The last two thirds are averaged."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_count("steps", 1)
        self.require_count("iterations", 12)
        if not isinstance(self.persistent, bool):
            raise ModelError(f"`persistent` must be True or False, not {self.persistent!r}.")
