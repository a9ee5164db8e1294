"""Normalised distributions of states, which are near an unnormalised one and easy to draw from."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special
from unibayes.numerics.student_t import log_student_t

_CLIPPED_SHARE = 0.005
_DEGREES = 10.0


@dataclass(frozen=True, eq=False)
class StudentReference:
    """For each member, a multivariate t, mixed with a Cauchy of the same centre and scale.

    The Cauchy keeps importance weights bounded for any target with tails as light as its own.
    """

    centre: np.ndarray
    root: np.ndarray
    """The lower Cholesky factor of each scale matrix."""
    cauchy_share: float = 0.1

    @classmethod
    def standard(cls, members: int, elements: int) -> "StudentReference":
        """A first guess, with much of its mass far out."""
        return cls(np.zeros((members, elements)), np.tile(3 * np.eye(elements), (members, 1, 1)), 0.5)

    @classmethod
    def fitted(cls, states: np.ndarray, cauchy_share: float = 0.1) -> "StudentReference":
        """By the moments of states whose few most extreme values are pulled in."""
        count, _, elements = states.shape
        if count > 20:
            rank, ordered = math.ceil(_CLIPPED_SHARE * count), np.sort(states, 0)
            states = np.clip(states, ordered[rank], ordered[-1 - rank])
        centre, spread = states.mean(0), states.std(0)
        spread = np.where(spread > 0, spread, 1e-3 * (1 + np.abs(centre)))
        z = ((states - centre) / spread).swapaxes(0, 1)
        shrinkage = max((elements / (elements + count)) ** 2, 1e-10)
        correlation = (1 - shrinkage) * (z.swapaxes(1, 2) @ z) / count
        correlation[:, range(elements), range(elements)] = 1
        return cls(centre, spread[..., None] * np.linalg.cholesky(correlation), cauchy_share)

    def repeated(self, members: int) -> "StudentReference":
        """The one member's distribution, for each of several."""
        centre = np.broadcast_to(self.centre, (members, *self.centre.shape[1:]))
        root = np.broadcast_to(self.root, (members, *self.root.shape[1:]))
        return StudentReference(centre, root, self.cauchy_share)

    @property
    def spread(self) -> np.ndarray:
        return np.linalg.norm(self.root, axis=-1)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        members, elements = self.centre.shape
        degrees = np.where(rng.random((count, members, 1)) < self.cauchy_share, 1.0, _DEGREES)
        z = rng.standard_normal((count, members, elements)) * np.sqrt(degrees / rng.chisquare(degrees))
        return self.centre + apply(self.root, z)

    def __call__(self, states: np.ndarray) -> np.ndarray:
        return self.with_slope(states)[0]

    def with_slope(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density and its gradient."""
        elements = self.centre.shape[1]
        z = apply(self._inverse, states - self.centre)
        square = np.einsum("...i,...i", z, z)
        log_density = log_student_t(square, _DEGREES, elements) + math.log1p(-self.cauchy_share)
        pull = (_DEGREES + elements) / (_DEGREES + square)
        if self.cauchy_share:
            heavy = log_student_t(square, 1.0, elements) + math.log(self.cauchy_share)
            log_density = np.logaddexp(log_density, heavy)
            pull += np.exp(heavy - log_density) * ((1 + elements) / (1 + square) - pull)
        log_volume = np.log(np.diagonal(self.root, 0, 1, 2)).sum(-1)
        return log_density - log_volume, -pull[..., None] * apply(self._inverse.swapaxes(1, 2), z)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.root)




def apply(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each member's matrix times each of that member's vectors."""
    if vectors.shape[-1] == 1:
        return matrices[..., 0] * vectors
    return (vectors.swapaxes(0, 1) @ matrices.swapaxes(1, 2)).swapaxes(0, 1)


@dataclass(frozen=True, eq=False)
class Independent:
    """Discrete elements that are independent, and alike in every member."""

    values: np.ndarray
    probabilities: np.ndarray
    """A row for each element."""
    members: int

    @classmethod
    def uniform(cls, values: np.ndarray, members: int, elements: int) -> "Independent":
        return cls(values, np.full((elements, len(values)), 1 / len(values)), members)

    @classmethod
    def fitted(cls, values: np.ndarray, rows: np.ndarray, members: int) -> "Independent":
        """By each element's frequencies, with a tenth of the mass spread over all the values."""
        counts = [np.bincount(element, minlength=len(values)) for element in values.searchsorted(rows.T)]
        return cls(values, 0.9 * np.array(counts) / len(rows) + 0.1 / len(values), members)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        elements = [rng.choice(self.values, (count, self.members), p=p) for p in self.probabilities]
        return np.stack(elements, -1)

    def __call__(self, states: np.ndarray) -> np.ndarray:
        elements = np.arange(len(self.probabilities))
        return np.log(self.probabilities)[elements, self.values.searchsorted(states)].sum(-1)


Reference = StudentReference | Independent
