"""Choose the coordinates of a model's hierarchies, from a short pilot run.

The pilot has a seed of its own. So the coordinates are a function of the model, as its machine code
is, and a second run compiles nothing.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unibayes.cache import per_model
from unibayes.density import Settings
from unibayes.engine import NUTS, REGISTRY, Checkpoint, Context
from unibayes.errors import InferenceError
from unibayes.graph import Expr
from unibayes.language import Model
from unibayes.passes.reparameterize import Reparameterized
from unibayes.passes.whitening.effects import Effect, Quadratic
from unibayes.passes.whitening.measure import measure
from unibayes.passes.whitening.recognize import effect_of, standardize
from unibayes.passes.whitening.series import Series
from unibayes.passes.whitening.whiten import whiten

_PILOT = NUTS(chains=2, tune=100, draws=50, max_depth=6)
_MOST_PILOTS = 3
_MOST_CUT_SHORT = 0.5
_LOST_CHAIN = 5.0  # In standard deviations of the log density.
_KEY = "coordinates"


class Choice(NamedTuple):
    change: Reparameterized
    record: Mapping[str, np.ndarray] = {}
    """What a checkpoint needs to make the same choice on another processor."""

    @property
    def forms(self) -> dict[str, str]:
        """What was done to each of the user's latents that was changed."""
        pairs = zip(self.change.original.latents, self.change.model.latents, strict=True)
        return {
            old.name: "whitened" if new.noncentered is False else "non-centred"
            for old, new in pairs
            if old.value is not new.value
        }


def choose_coordinates(model: Model, checkpoint: Checkpoint | None) -> Choice:
    """The coordinates that a checkpoint was begun in, or else the best."""
    if checkpoint is not None and checkpoint.origin is not None:
        return _replay(model, checkpoint)
    choice = _choose(model)
    if checkpoint is not None:
        checkpoint.plan |= choice.record
    return choice


@per_model
def _choose(model: Model) -> Choice:
    standard = standardize(model)
    change, record = Reparameterized.identity(standard.model), dict[str, np.ndarray]()
    has_data = standard.model.observed or any(factor.value.size for factor in model.factors)
    effects = [effect_of(standard.model, latent) for latent in standard.model.latents]
    if any(effect and (has_data or isinstance(effect, Series)) for effect in effects):
        for _ in range(_MOST_PILOTS):
            try:
                draws, was_hard = _pilot(change)
            except InferenceError:  # The run itself has the user's `init`, or will say why not.
                break
            change, record = _fit(draws)
            if not was_hard:
                break
    choice = Choice(standard.then(change), {_KEY: np.array(True), **record})
    return choice if choice.forms else Choice(Reparameterized.identity(model))


def _pilot(change: Reparameterized) -> tuple[Settings, bool]:
    """Rough draws of `change.original`, and whether its coordinates held the sampler back."""
    draws = REGISTRY.get("native").run(change.model, _PILOT, Context(seed=0))
    lp = draws.stats["lp"]
    kept = lp.mean(1) >= lp.mean(1).max() - _LOST_CHAIN * lp.std(1).min()
    values = {name: np.concatenate(x[kept]) for name, x in draws.values.items()}
    count = lp[kept].size
    values = change.restore(values, count, np.random.default_rng(0))
    was_hard = not kept.all() or draws.stats["reached_max_treedepth"].mean() > _MOST_CUT_SHORT
    return Settings(change.original, values, count), was_hard


def _fit(draws: Settings) -> tuple[Reparameterized, dict[str, np.ndarray]]:
    rng, record = np.random.default_rng(0), {}

    def approximate(
        effect: Effect | Series, noise: Expr | None, so_far: Reparameterized
    ) -> Quadratic | None:
        columns = draws.evaluate_all(list(so_far.inverses.values()))
        moved = Settings(
            so_far.model, dict(zip(so_far.inverses, columns, strict=True)), draws.count
        )
        if quadratic := measure(effect, noise, moved, rng):
            record.update(zip(_keys(effect), quadratic, strict=True))
        return quadratic

    return whiten(draws.model, approximate), record


def _replay(model: Model, checkpoint: Checkpoint) -> Choice:
    stored = checkpoint.origin or {}
    if _KEY not in stored:
        return Choice(Reparameterized.identity(model))

    def recall(effect: Effect | Series, *_: object) -> Quadratic | None:
        keys = _keys(effect)
        return Quadratic(*(stored[key] for key in keys)) if keys[0] in stored else None

    standard = standardize(model)
    return Choice(standard.then(whiten(standard.model, recall)))


def _keys(effect: Effect | Series) -> list[str]:
    return [f"{_KEY}/{part}/{effect.latent.name}" for part in Quadratic._fields]
