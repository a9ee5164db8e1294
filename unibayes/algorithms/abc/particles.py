"""Propose latents for ABC: from the prior, or from a mixture that has learnt where to look.

The mixture lives in unconstrained coordinates, and a whole number has a coordinate that rounds to
it. It covers the smallest latents, up to 20 coordinates. The others are always drawn from their
prior given the rest, so that they cancel out of the weights.
"""

import math
from dataclasses import dataclass

import numpy as np

from unibayes import graph
from unibayes.density import Coordinates, Settings, term_of
from unibayes.density.terms import add_up
from unibayes.dist.special import floor
from unibayes.dist.supports import Integers
from unibayes.graph import Expr
from unibayes.language import Latent, Model
from unibayes.numerics.student_t import StudentMixture

_MOST_COORDINATES = 20
_PRIOR_SHARE = 0.05
_SD_OF_A_WHOLE_NUMBER = 0.3


@dataclass(frozen=True)
class Particles:
    """Settings of the latents, along a first axis."""

    values: dict[str, np.ndarray]
    x: np.ndarray
    log_prior: np.ndarray
    """Of the coordinates `x`; NaN for a draw from the prior that rounded onto an edge."""
    log_factor: np.ndarray
    """The sum of the model's factors."""

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray) -> "Particles":
        values = {name: value[rows] for name, value in self.values.items()}
        return Particles(values, self.x[rows], self.log_prior[rows], self.log_factor[rows])

    @staticmethod
    def joined(parts: "list[Particles]") -> "Particles":
        values = {name: np.concatenate([p.values[name] for p in parts]) for name in parts[0].values}
        arrays = zip(*((p.x, p.log_prior, p.log_factor) for p in parts), strict=True)
        return Particles(values, *map(np.concatenate, arrays))

    def log_excess(self, mixture: StudentMixture | None) -> np.ndarray:
        """log(proposal / prior). A share of the proposal is the prior, which bounds the weights."""
        if mixture is None:
            return np.zeros(len(self))
        ratio = np.where(
            np.isnan(self.log_prior), -np.inf, mixture.log_density(self.x) - self.log_prior
        )
        return np.logaddexp(math.log(_PRIOR_SHARE), math.log(1 - _PRIOR_SHARE) + ratio)


class Proposer:
    """Draws particles of one model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._blocks: dict[str, Coordinates] = {}
        self._slices: dict[str, slice] = {}
        self.size = 0
        for latent in sorted(model.latents, key=lambda x: x.value.size):
            if latent.is_discrete and not isinstance(latent.prior.support, Integers):
                continue
            block = _rounding(latent) if latent.is_discrete else Coordinates.of(latent)
            if 0 < block.free.size <= _MOST_COORDINATES - self.size:
                self._blocks[latent.name] = block
                self._slices[latent.name] = slice(self.size, self.size + block.free.size)
                self.size += block.free.size
        self.least_sd = np.zeros(self.size)
        for name, place in self._slices.items():
            self.least_sd[place] = _SD_OF_A_WHOLE_NUMBER * model.latent(name).is_discrete
        self._log_factor = add_up([factor.value.sum() for factor in model.factors])

    def draw(
        self, mixture: StudentMixture | None, count: int, rng: np.random.Generator
    ) -> Particles:
        """Those of `count` proposals that have any weight."""
        from_prior = count if mixture is None else int(rng.binomial(count, _PRIOR_SHARE))
        parts = [self._complete(None, from_prior, rng)]
        if mixture is not None:
            x = mixture.draw(count - from_prior, rng)
            parts.append(self._complete(x, len(x), rng))
        particles = Particles.joined(parts)
        return particles[rng.permutation(len(particles))]

    def _complete(self, x: np.ndarray | None, count: int, rng: np.random.Generator) -> Particles:
        """Go down the model, setting each latent from `x` or drawing it from its prior."""
        zeros = np.zeros(count)
        made = Particles({}, np.zeros((count, self.size)) if x is None else x, zeros, zeros)
        for latent in self._model.latents:
            block, is_kept = self._blocks.get(latent.name), np.ones(len(made), dtype=bool)
            if x is None or block is None:
                made.values[latent.name] = value = self._from_prior(latent, made, rng)
                if latent.ordered:
                    is_kept = (np.diff(value) >= 0).all(tuple(range(1, value.ndim)))
            if block is not None:
                place = self._slices[latent.name]
                if x is None:
                    free = self._evaluate(block.inverse, made).reshape(made.x[:, place].shape)
                    made.x[:, place] = free + latent.is_discrete * (rng.random(free.shape) - 0.5)
                else:
                    made.values[latent.name] = self._evaluate(block.value, made)
                log_prior = self._evaluate(block.log_prior, made)
                is_inside = np.isfinite(log_prior + made.x[:, place].sum(1))
                made.log_prior[:] += np.where(is_inside, log_prior, np.nan)
                if x is not None:
                    value = made.values[latent.name]
                    is_kept = is_inside & np.isfinite(value).all(tuple(range(1, value.ndim)))
            made = made[is_kept]
        made.log_factor[:] = self._evaluate(self._log_factor, made)
        return made[np.isfinite(made.log_factor)]

    def _from_prior(self, latent: Latent, made: Particles, rng: np.random.Generator) -> np.ndarray:
        if not len(made):
            return np.zeros((0, *latent.shape))
        settings = Settings(self._model, made.values, len(made))
        value = settings.simulate(latent.name, latent.prior, latent.batch_shape, rng).astype(float)
        return np.sort(value) if latent.ordered and latent.is_iid else value

    def _evaluate(self, expression: Expr, made: Particles) -> np.ndarray:
        given = {x.value: made.values[x.name] for x in self._model.latents if x.name in made.values}
        for name, block in self._blocks.items():
            given[block.free] = made.x[:, self._slices[name]].reshape(len(made), *block.free.shape)
        return graph.evaluate_many([expression], given, len(made))[0]


def _rounding(latent: Latent) -> Coordinates:
    """Coordinates for whole numbers, each of which stands for an element of width one around it."""
    free = graph.variable(f"{latent.name}_free", latent.shape)
    value = graph.as_expr(floor(free + 0.5))
    return Coordinates(
        latent, free, value, latent.value, graph.constant(0.0), term_of(latent).total()
    )
