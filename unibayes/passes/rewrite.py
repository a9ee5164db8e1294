"""What a pass gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from unibayes.density import Settings
from unibayes.graph import Expr
from unibayes.language import Model

Values = dict[str, np.ndarray]


class Restorer(Protocol):
    """Brings back some latents that a pass took away."""

    def draw(self, settings: Settings, rng: np.random.Generator) -> Values:
        """Their values at each setting of the latents that are already there."""


@dataclass(frozen=True, eq=False)
class Rewrite:
    """A `model` to fit in place of `original`, and the way back."""

    original: Model
    model: Model
    steps: Sequence[Restorer] = ()
    """In the order in which the pass took them. Each needs the latents of the later ones."""

    def restore(
        self, draws: Mapping[str, np.ndarray], count: int, rng: np.random.Generator
    ) -> Values:
        """Draws of the original's latents, from `count` draws of the model's along a first axis."""
        values = dict(draws)
        for step in reversed(self.steps):
            values |= step.draw(Settings(self.original, values, count), rng)
        return {latent.name: values[latent.name] for latent in self.original.latents}


@dataclass(frozen=True, eq=False)
class Formulas:
    """Latents that are expressions in those of `model`."""

    model: Model
    formulas: Mapping[str, Expr]

    def draw(self, settings: Settings, rng: np.random.Generator) -> Values:
        at = Settings(self.model, settings.values, settings.count)
        return dict(zip(self.formulas, at.evaluate_all(list(self.formulas.values())), strict=True))
