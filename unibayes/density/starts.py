"""Where samplers and optimisers start."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.density.forward import Settings
from unibayes.density.terms import explain, log_joint
from unibayes.density.unconstrained import Coordinates
from unibayes.errors import InferenceError, ModelError, UnsupportedError
from unibayes.graph import Expr, as_expr
from unibayes.language import Latent, Model
from unibayes.language.verbs import as_init

Point = dict[str, np.ndarray]

# How far from the prior's centre each round of attempts reaches, in unconstrained coordinates.
_RADII = (1.0, 1.0, 0.1, 2.0, 0.01, 4.0, 0.0, 8.0, 16.0)
_ATTEMPTS_PER_RADIUS = 12


def given_starts(model: Model, init: Mapping[str, Any] | None) -> Point:
    """The starts that the user chose, in the model or, which counts for more, in `init`."""
    given = {x.name: x.init for x in model.latents if x.init is not None}
    return given | {name: as_init(model.latent(name), x) for name, x in (init or {}).items()}


class Starts:
    """Random points near the centre of each prior, at which the model has a density."""

    def __init__(self, model: Model, blocks: tuple[Coordinates, ...] | None = None) -> None:
        self._model = model
        self._blocks = blocks or tuple(
            Coordinates.of(x) for x in model.latents if not x.is_discrete
        )
        self._typical = {latent.name: _typical(latent) for latent in model.latents}

    def draw(
        self,
        rngs: list[np.random.Generator],
        init: Mapping[str, Any] | None = None,
        is_usable: Callable[[Point], np.ndarray] | None = None,
    ) -> Point:
        """A point for each generator, along a first axis.

        Latents with an init, given here or in the model, start exactly there. `is_usable` judges
        a batch of points; by default the log joint must be finite.
        """
        given = given_starts(self._model, init)
        is_usable = is_usable or self._has_density
        points = self._propose(rngs, _RADII[0], given)
        failed = np.flatnonzero(~is_usable(points))
        example = (
            {name: value[failed[0]].copy() for name, value in points.items()} if len(failed) else {}
        )
        for radius in np.repeat(_RADII, _ATTEMPTS_PER_RADIUS):
            if not len(failed):
                return points
            fresh = self._propose([rngs[i] for i in failed], radius, given)
            for name, value in fresh.items():
                points[name][failed] = value
            failed = failed[~is_usable(fresh)]
        usable = np.setdiff1d(np.arange(len(rngs)), failed)
        if len(usable):  # Sharing a start is better than having none.
            for value in points.values():
                value[failed] = value[usable[0]]
            return points
        cause = (
            explain(self._model, example) or "its gradient is not finite, or an init is on an edge"
        )
        raise InferenceError(
            f"{self._model.name!r} cannot start: {cause}. Check that term, or give `init=` values "
            "at which it is finite."
        )

    def _has_density(self, points: Point) -> np.ndarray:
        count = len(next(iter(points.values()), [0]))
        given = {latent.value: points[latent.name] for latent in self._model.latents}
        total, *free = graph.evaluate_many(
            [log_joint(self._model), *(block.inverse.sum() for block in self._blocks)], given, count
        )
        return np.isfinite(total + sum(free))

    def _propose(self, rngs: list[np.random.Generator], radius: float, given: Point) -> Point:
        count = len(rngs)
        blocks = {block.latent.name: block for block in self._blocks}
        nodes: dict[Expr, np.ndarray] = {}

        def at_points(x: Expr, more: dict[Expr, np.ndarray]) -> np.ndarray:
            return graph.evaluate_many([x], nodes | more, count)[0]

        for latent in self._model.latents:
            if latent.name in given:
                nodes[latent.value] = np.repeat(given[latent.name][None], count, 0)
                continue
            typical = at_points(self._typical[latent.name], {})
            if latent.name not in blocks:
                drawn = self._from_prior(latent, nodes, rngs) if radius >= 1 else np.nan
                nodes[latent.value] = np.where(np.isfinite(drawn), drawn, np.round(typical))
                continue
            block = blocks[latent.name]
            centre = at_points(block.inverse, {latent.value: typical})
            if latent.ordered and latent.is_iid:
                centre[..., 1:] = 0  # Equal values have no gaps to take logs of.
            jitter = np.stack([rng.uniform(-radius, radius, block.free.shape) for rng in rngs])
            free = np.where(np.isfinite(centre), centre, 0) + jitter
            nodes[latent.value] = at_points(block.value, {block.free: free})
        return {latent.name: nodes[latent.value] for latent in self._model.latents}

    def _from_prior(
        self, latent: Latent, earlier: dict[Expr, np.ndarray], rngs: list[np.random.Generator]
    ) -> np.ndarray:
        """Chains that all start on one discrete value would agree even if none could leave it."""
        drawn = np.full((len(rngs), *latent.shape), np.nan)
        for i, rng in enumerate(rngs):
            at = Settings(self._model, {x.detail: v[i : i + 1] for x, v in earlier.items()}, 1)
            with contextlib.suppress(UnsupportedError, InferenceError):
                drawn[i] = at.simulate(latent.name, latent.prior, latent.batch_shape, rng)[0]
        return drawn


def _typical(latent: Latent) -> Expr:
    try:
        with np.errstate(all="ignore"):
            value = as_expr(latent.prior._typical())
    except (UnsupportedError, ModelError):
        value = as_expr(np.nan)
    return graph.broadcast(value, latent.shape)
