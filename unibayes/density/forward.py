"""Sample a model from the top down."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution
from unibayes.errors import InferenceError, ModelError, UnsupportedError
from unibayes.graph import Expr, Shape
from unibayes.language import Model

_MOST_ROUNDS = 1000


@dataclass(frozen=True)
class Settings:
    """Several settings of a model's latents, by name, along a first axis."""

    model: Model
    values: Mapping[str, np.ndarray]
    count: int

    def evaluate_all(self, outputs: list[Expr]) -> list[np.ndarray]:
        given = {
            x: self.values[x.detail] for x in graph.variables(outputs) if x.detail in self.values
        }
        return graph.evaluate_many(outputs, given, self.count)

    def evaluate(self, x: Expr) -> np.ndarray:
        return self.evaluate_all([x])[0]

    def evaluate_at(self, x: Expr, position: int) -> np.ndarray:
        # By name: a user's closure still holds the nodes from before pickling or fixing.
        fixed = {site.name: site.value.detail.array for site in self.model.data}
        given = {
            node: fixed[node.detail] if node.detail in fixed else self.values[node.detail][position]
            for node in graph.variables([x])
        }
        return graph.evaluate([x], given)[0]

    def simulate(
        self, name: str, distribution: Distribution, batch: Shape, rng: np.random.Generator
    ) -> np.ndarray:
        """A draw of a site at each setting."""
        try:
            with np.errstate(all="ignore"):
                return distribution._as_draws(distribution._simulate(rng, batch, self))
        except UnsupportedError as error:
            raise UnsupportedError(f"{name!r} cannot be drawn: {error}") from None
        except ModelError as error:
            raise InferenceError(f"{name!r} cannot be drawn at every setting: {error}") from None


def draw_prior(model: Model, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Independent draws of the latents from the prior."""
    if factors := [f.name for f in model.factors if not f.likelihood and not f.value.is_known]:
        raise UnsupportedError(
            f"The prior of {model.name!r} cannot be sampled directly, because of the factor "
            f"{factors[0]!r}. Run ub.infer on the model without its outcomes."
        )
    rounds: list[dict[str, np.ndarray]] = []
    kept = 0
    while kept < count:
        if len(rounds) == _MOST_ROUNDS:
            names = [x.name for x in model.latents if x.ordered and not x.is_iid]
            raise InferenceError(f"The priors of {names} almost never give increasing values.")
        values, in_order = _draw_once(model, max(count, 100 * bool(rounds)), rng)
        rounds.append({name: value[in_order] for name, value in values.items()})
        kept += int(in_order.sum())
    return {name: np.concatenate([r[name] for r in rounds])[:count] for name in rounds[0]}


def _draw_once(
    model: Model, count: int, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Draws, and which to keep: an ordered prior that is not iid is sampled by rejection."""
    values: dict[str, np.ndarray] = {}
    settings, keep = Settings(model, values, count), np.ones(count, dtype=bool)
    for latent in model.latents:
        value = settings.simulate(latent.name, latent.prior, latent.batch_shape, rng)
        if latent.ordered:
            if not latent.is_iid:
                keep &= (np.diff(value) > 0).reshape(count, -1).all(1)
            value = np.sort(value)
        values[latent.name] = value
    return values, keep


def draw_outcomes(settings: Settings, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """A draw of every outcome at each setting of the latents."""
    return {
        outcome.name: settings.simulate(
            outcome.name, outcome.distribution, outcome.batch_shape, rng
        )
        for outcome in settings.model.outcomes
    }
