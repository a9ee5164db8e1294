"""A posterior's unnormalised density with draws of it, in coordinates that suit an integral."""

import math
from collections.abc import Mapping

import numpy as np

from unibayes import results
from unibayes.algorithms.modes.label_switching import Symmetry
from unibayes.algorithms.modes.signs import NO_SIGNS, Signs
from unibayes.density import Settings
from unibayes.engine import Context
from unibayes.engine.compiler import native_compiler
from unibayes.errors import InferenceError
from unibayes.inference.coordinates import choose_coordinates
from unibayes.language import Model
from unibayes.passes.reparameterize import Reparameterized

_DRAWS_CHECKED = 100


class Integrand:
    """Where labels can be traded, the draws and the density are folded onto one labelling."""

    def __init__(self, change: Reparameterized, symmetry: Symmetry) -> None:
        self._change, self.model, self.symmetry = change, change.original, symmetry
        self.density = native_compiler().compile(change.model)
        self.space, self.signs = self.density.space, NO_SIGNS
        names = dict(zip(change.inverses, change.formulas, strict=True))
        self.labels = [names[label] for label in self.space.labels]
        """The user's name for the latent of each coordinate."""
        draws, lead = results.as_settings(change.original, symmetry.draws)
        self.chains, self.lost = _finite(self._coordinates(draws).reshape(*lead, -1))
        """The draws, with the axes (chain, draw, coordinate), and the share that were unusable."""

    @property
    def rows(self) -> np.ndarray:
        return self.chains.reshape(-1, self.space.size)

    @property
    def remoteness(self) -> np.ndarray:
        """How far each of the rows is from their middle, in standard deviations."""
        rows = self.rows
        return np.linalg.norm((rows - np.median(rows, 0)) / rows.std(0), axis=1)

    def mirrors(self) -> Signs:
        """The changes of sign that part the draws, or would."""
        rows = self.rows[:: 1 + len(self.rows) // _DRAWS_CHECKED]
        rows = rows[np.argsort(-self.density.value(rows))]
        return Signs.of(self.density, self.space, rows[:: _DRAWS_CHECKED // 4], [rows])

    def fold_signs(self) -> None:
        """Fold the mirror images that the draws visit, unless that would unfold the labels."""
        signs = self.mirrors()
        pivots = self.rows[:, signs.pivots]
        if not self.symmetry.is_folded and (pivots.min(0) * pivots.max(0) < 0).all():
            self.signs, self.chains = signs, signs.folded(self.chains)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            value = self.density.value(x)
            if self.symmetry.is_folded:
                value += self.symmetry.log_factor(self._latents(x))
        value += len(self.signs) * math.log(2)
        return np.where((value < np.inf) & self.signs.are_folded(x), value, -np.inf)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return self.density.value_and_grad(x)[1]

    def folded(self, x: np.ndarray) -> np.ndarray:
        """A point, with the labelling and the signs of the draws."""
        if not self.symmetry.is_folded:
            return self.signs.folded(x)
        values = self.symmetry.folded(self._latents(x[None]))
        return self._coordinates(Settings(self.model, values, 1))[0]

    def moved(self, x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """A point with each element of each latent set to each number that it can be, in turn."""
        own = self._latents(x[None])
        flat = np.concatenate([value.ravel() for value in own.values()])
        rows = np.where(np.eye(len(flat)), numbers[:, None, None], flat).reshape(-1, len(flat))
        parts = np.split(rows, np.cumsum([value.size for value in own.values()])[:-1], 1)
        values = {
            name: part.reshape(len(rows), *value.shape[1:])
            for (name, value), part in zip(own.items(), parts, strict=True)
        }
        points = self._coordinates(Settings(self.model, values, len(rows)))
        return points[np.isfinite(points).all(1)]

    def _latents(self, x: np.ndarray) -> dict[str, np.ndarray]:
        formulas = self._change.formulas
        values = self.space.evaluate(self.space.in_coordinates(list(formulas.values())), x)
        return dict(zip(formulas, values, strict=True))

    def _coordinates(self, latents: Settings) -> np.ndarray:
        inverses = self._change.inverses
        values = latents.evaluate_all(list(inverses.values()))
        return self.space.unconstrain(dict(zip(inverses, values, strict=True)))


def integrands(model: Model, draws: Mapping[str, np.ndarray]) -> list[Integrand]:
    """The integrand in the model's own coordinates, and then with any hierarchy whitened."""
    symmetry, choice = Symmetry(model, draws, fold=True), choose_coordinates(model, Context(0))
    changes = [Reparameterized.identity(model), *[choice.change] * bool(choice.forms)]
    return [Integrand(change, symmetry) for change in changes]


def _finite(chains: np.ndarray) -> tuple[np.ndarray, float]:
    """The chains with a neighbour in place of each draw that is not finite, and their share."""
    rows = chains.reshape(-1, chains.shape[-1])
    usable = np.flatnonzero(np.isfinite(rows).all(1))
    if not len(usable):
        raise InferenceError("No draw lies inside the latents' supports. See ub.diagnose(fit).")
    nearest = usable[np.searchsorted(usable, np.arange(len(rows))).clip(max=len(usable) - 1)]
    return rows[nearest].reshape(chains.shape), 1 - len(usable) / len(rows)
