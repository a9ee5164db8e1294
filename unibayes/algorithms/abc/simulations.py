"""Simulate a model's outcomes at many settings, in batches, and measure each against the data."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unibayes.algorithms.abc.embeddings import predictors_of
from unibayes.density import Settings
from unibayes.dist import Simulator
from unibayes.engine import Context
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr
from unibayes.language import Latent, Model, Outcome

Values = Mapping[str, np.ndarray]
Measure = Callable[[np.ndarray], np.ndarray]
"""Turns simulations of one outcome, along a first axis, into a row of numbers for each."""

_FEWEST_PER_BATCH = 25
_MOST_PER_BATCH = 250
_BATCHES_PER_ROUND = 16
"""So that a slow simulator keeps several workers busy. The draws depend on how a round is split."""
_ELEMENTS_PER_BATCH = 2**18


def why_not_simulated(model: Model) -> str | None:
    """Why the model's data cannot be compared with simulations, or None if they can."""
    if not model.observed:
        return "it observes nothing. Use ub.sample_prior"
    if censored := [x.name for x in model.observed if x.upper is not None]:
        return f"{censored[0]!r} is censored. Write a dist.Simulator that censors its values too"
    if simulated := [x.name for x in model.latents if isinstance(x.prior, Simulator)]:
        return f"the prior of {simulated[0]!r} is a Simulator. Draw it inside the outcome's one"
    return None


def only_latents(model: Model) -> Model:
    """The model without its outcomes and factors."""
    return model.with_sites(x for x in model.sites if isinstance(x, Latent))


@dataclass(frozen=True)
class Observed:
    """An outcome without its missing rows. Simulations lose the same rows and elements."""

    outcome: Outcome

    @functools.cached_property
    def _is_missing(self) -> np.ndarray:
        return np.isnan(np.atleast_1d(np.asarray(self.outcome.value)))

    @functools.cached_property
    def _rows(self) -> np.ndarray:
        return np.flatnonzero(~self._is_missing.reshape(len(self._is_missing), -1).all(1))

    @functools.cached_property
    def values(self) -> np.ndarray:
        return np.atleast_1d(np.asarray(self.outcome.value))[self._rows]

    @functools.cached_property
    def has_partial_rows(self) -> bool:
        return bool(np.isnan(self.values).any())

    @property
    def predictors(self) -> np.ndarray:
        return predictors_of(self.outcome)[self._rows]

    def alike(self, simulations: np.ndarray) -> np.ndarray:
        """Simulations as they would have been observed."""
        simulations = simulations.reshape(len(simulations), *self._is_missing.shape)
        if len(self._rows) < len(self._is_missing):
            simulations = simulations[:, self._rows]
        if self.has_partial_rows:
            return np.where(np.isnan(self.values), np.nan, simulations)
        return simulations

    def require_whole_rows(self, purpose: str, remedy: str) -> None:
        if self.has_partial_rows:
            raise UnsupportedError(
                f"Some rows of {self.outcome.name!r} are partly missing, and {purpose} needs "
                f"whole rows. {remedy}."
            )


class _Settings(Settings):
    """Settings that hand a latent over without going through the evaluator."""

    def evaluate(self, x: Expr) -> np.ndarray:
        if x.op == "variable" and x.detail in self.values:
            return np.array(self.values[x.detail], dtype=float)
        return super().evaluate(x)


@dataclass(frozen=True)
class Experiment:
    """A model, and how the simulations of each of its observed outcomes are measured."""

    model: Model
    """It comes first, since pickling it first is what keeps the graph from recursing."""
    parts: Sequence[tuple[Observed, Measure]]
    width: int
    """How many numbers the measures give in all."""

    @functools.cached_property
    def _conditions(self) -> list[Expr]:
        return [r.holds for x, _ in self.parts for r in x.outcome.distribution._open_rules()]

    def run(self, values: Values, rng: np.random.Generator) -> np.ndarray:
        """A row for each setting; infinite where a distribution's parameters are not valid."""
        count = len(next(iter(values.values())))
        is_valid = np.ones(count, dtype=bool)
        if self._conditions:
            for holds in _Settings(self.model, values, count).evaluate_all(self._conditions):
                is_valid &= holds.reshape(count, -1).all(1)
            values = {name: value[is_valid] for name, value in values.items()}
        rows = np.full((count, self.width), np.inf)
        if is_valid.any():
            settings = _Settings(self.model, values, int(is_valid.sum()))
            with np.errstate(all="ignore"):
                parts = [measure(_draw(x, settings, rng)) for x, measure in self.parts]
            rows[is_valid] = np.concatenate(parts, 1)
        return rows


def _draw(observed: Observed, settings: Settings, rng: np.random.Generator) -> np.ndarray:
    site = observed.outcome
    return observed.alike(settings.simulate(site.name, site.distribution, site.batch_shape, rng))


class Batches:
    """Runs an experiment in tasks that each have a seed, and counts the simulations."""

    def __init__(self, context: Context) -> None:
        # Threads would fight for the interpreter, and a user's function may not be safe in them.
        self._context = context if context.executor else dataclasses.replace(context, cores=1)
        self._rounds = 0
        self.spent = 0

    def run(self, experiment: Experiment, values: Values) -> np.ndarray:
        count = len(next(iter(values.values())))
        elements = sum(math.prod(x.outcome.shape) for x, _ in experiment.parts)
        share = max(math.ceil(count / _BATCHES_PER_ROUND), _FEWEST_PER_BATCH)
        size = max(1, min(_MOST_PER_BATCH, _ELEMENTS_PER_BATCH // elements, share))
        starts = range(0, count, size)
        self._rounds, self.spent = self._rounds + 1, self.spent + count
        seeds = self._context.seeds(len(starts), stream=self._rounds)
        tasks = [
            ({name: value[start : start + size] for name, value in values.items()}, seed)
            for start, seed in zip(starts, seeds, strict=True)
        ]
        rows = self._context.map(functools.partial(_run_batch, experiment), tasks)
        return np.concatenate([np.zeros((0, experiment.width)), *rows])


def _run_batch(experiment: Experiment, task: tuple[Values, np.random.SeedSequence]) -> np.ndarray:
    values, seed = task
    return experiment.run(values, np.random.default_rng(seed))
