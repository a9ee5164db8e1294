"""Choose the coordinates of a model's hierarchies: exactly, or else from a short pilot run.

The pilot has a seed of its own. So a second fit of a model comes to the same coordinates, and
compiles nothing.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unibayes.cache import per_model
from unibayes.density import Settings
from unibayes.engine import NUTS, REGISTRY, Context, Gibbs
from unibayes.errors import InferenceError, UnsupportedError
from unibayes.inference.rewritten import with_starts_carried
from unibayes.inference.white_noise import with_white_noise, without_white_noise
from unibayes.language import Model
from unibayes.language.model import count_elements
from unibayes.passes.reparameterize import Reparameterized
from unibayes.passes.rewrite import Values
from unibayes.passes.whitening.effects import Quadratic
from unibayes.passes.whitening.exact import Exact, whiten_exactly
from unibayes.passes.whitening.links import Link
from unibayes.passes.whitening.loadings import with_loadings
from unibayes.passes.whitening.measure import measure
from unibayes.passes.whitening.recognize import Level, effect_of, standardize
from unibayes.passes.whitening.series import Series
from unibayes.passes.whitening.whiten import Stage, first_stage, whiten

_PILOT = NUTS(chains=2, tune=100, draws=50, max_depth=6)
_MIXED_PILOT = Gibbs(chains=2, tune=100, draws=50)
_MOST_PILOTS = 4
_MOST_LATENTS = 100  # Each is rewritten in turn, so the work grows as their square.
_MOST_CUT_SHORT = 0.5
_FEWEST_SPARED = 64  # Fewer coordinates cost a chain little, and lengthen its trajectories.
_MOST_ROUNDING = 0.01  # Of the log density.
_LOST_CHAIN = 5.0  # In standard deviations of the log density.
_FEWEST_MEASURED, _NUMBERS_MEASURED = 25, 50_000
_KEY, _EXACT_KEY, _LOADED_KEY = "coordinates", "exact_coordinates", "loaded_coordinates"

Record = Mapping[str, np.ndarray]
"""The quadratics, as a checkpoint keeps them. Another processor might measure others.

If a level was first whitened exactly, `_EXACT_KEY` says whether the chains leave it out.
`_LOADED_KEY` is there if the quadratics are of some effects times their loadings.
"""


class Choice(NamedTuple):
    change: Reparameterized
    visited: Values | None = None
    """Rough draws of `change.model`, along a first axis."""
    whitening: Reparameterized | None = None
    """The part of the change that follows `standardize`, if it was fitted to those draws."""
    white: frozenset[str] = frozenset()
    """Latents that are independent standard normals, and are to be drawn with no chain."""

    @property
    def forms(self) -> dict[str, str]:
        """What was done to each of the user's latents that was changed."""
        pairs = zip(self.change.original.latents, self.change.model.latents, strict=True)
        return {
            old.name: "whitened" if new.noncentered is False else "non-centred"
            for old, new in pairs
            if old.value is not new.value
        }


def choose_coordinates(model: Model, context: Context, *, keeps_outcomes: bool = False) -> Choice:
    """The coordinates that a checkpoint was begun in, or else the best.

    With `keeps_outcomes`, none is replaced by its marginal. So another back end still computes the
    likelihood with its own code, and is a check on ours.
    """
    checkpoint, as_written = context.checkpoint, Choice(Reparameterized.identity(model))
    if checkpoint is not None and (stored := checkpoint.origin) is not None:
        return _choice(model, stored) if _KEY in stored else as_written
    if len(model.latents) > _MOST_LATENTS:
        return as_written
    record, draws = _fitted(model, context, keeps_outcomes)
    choice = _choice(model, record, draws)
    if not choice.forms:
        return as_written
    if checkpoint is not None:
        checkpoint.plan |= {_KEY: np.array(True), **record}
    return choice


def _fitted(model: Model, context: Context, keeps_outcomes: bool) -> tuple[Record, Settings | None]:
    """The record, and the last pilot's draws if there was one."""
    if not keeps_outcomes and (exact := _exact(model)):
        size = count_elements(*map(exact.change.model.latent, exact.white))
        start = {_EXACT_KEY: np.array(size >= _FEWEST_SPARED)}
        if exact.rounding is None and not _needs_a_pilot(exact.change.model):
            return start, None
        record, draws = _pilots(model, start, context)
        if exact.rounding is None or (
            draws and np.median(draws.evaluate(exact.rounding)) < _MOST_ROUNDING
        ):
            return record, draws
    if not _needs_a_pilot(_standard(model).model):
        return {}, None
    return _pilots(model, {_LOADED_KEY: np.array(True)} if _loaded(model) else {}, context)


def _choice(model: Model, record: Record, draws: Settings | None = None) -> Choice:
    exact = _exact(model) if _EXACT_KEY in record else None
    first = exact.change if exact else _loaded(model) if _LOADED_KEY in record else None
    standard = _standard(model)
    measured = _whitening((first or standard).model, record)
    whitening = _joined(first, measured) if first else measured
    white = exact.white if exact and record[_EXACT_KEY] else frozenset()
    choice = Choice(_joined(standard, whitening), white=white)
    return choice._replace(visited=measured.carry(draws), whitening=whitening) if draws else choice


_joined = per_model(Reparameterized.then)


@per_model
def _standard(model: Model) -> Reparameterized:
    """Beside a discrete latent, those that Gibbs draws exactly are better left as they are."""
    if not _is_mixed(model):
        return standardize(model)
    steps = REGISTRY.get("native").gibbs_steps(model)  # type: ignore[attr-defined]
    exact = [name for name, step in steps.items() if step != "nuts"]
    return standardize(model, exact)


@per_model
def _exact(model: Model) -> Exact | None:
    return None if _is_mixed(model) else whiten_exactly(_standard(model).model)


@per_model
def _loaded(model: Model) -> Reparameterized | None:
    standard = _standard(model).model
    loaded = standard if _is_mixed(model) else with_loadings(standard)
    return None if loaded is standard else Reparameterized.identity(standard, loaded)


def _is_mixed(model: Model) -> bool:
    return any(latent.is_discrete for latent in model.latents)


@per_model
def _needs_a_pilot(standard: Model) -> bool:
    has_data = standard.observed or any(factor.value.size for factor in standard.factors)
    effects = (effect_of(standard, latent) for latent in standard.latents)
    return any(effect and (has_data or isinstance(effect, Series)) for effect in effects)


def _pilots(model: Model, start: Record, context: Context) -> tuple[Record, Settings | None]:
    """Each goes on from the last, in coordinates fitted to it, until one has an easy time."""
    record, draws, first = start, None, _choice(model, start)
    pilot = Context(seed=0, cores=context.cores, init=context.init)
    pilot = with_starts_carried(first.change, _PILOT.chains, pilot)
    most = max(_NUMBERS_MEASURED // _largest(model), _FEWEST_MEASURED)
    for _ in range(_MOST_PILOTS):
        whitening = _whitening(first.change.model, record)
        if draws is not None:
            last = np.linspace(draws.count - 1, 0, _PILOT.chains, endpoint=False).astype(int)
            starts = {name: x[last] for name, x in whitening.carry(draws).items()}
            pilot = dataclasses.replace(pilot, init=None, starts=starts)
        try:
            draws, was_hard = _pilot(whitening, first.white, most, pilot)
        except (InferenceError, UnsupportedError):  # The run itself will say why it cannot start.
            break
        record = {**start, **_measured(draws)}
        if not was_hard:
            break
    return record, draws


def _pilot(
    change: Reparameterized, white: frozenset[str], most: int, context: Context
) -> tuple[Settings, bool]:
    """Some rough draws of `change.original`, and whether its coordinates held the sampler back."""
    model, context = without_white_noise(change.model, white, context)
    draws = REGISTRY.get("native").run(model, _MIXED_PILOT if _is_mixed(model) else _PILOT, context)
    if draws.interrupted:
        raise KeyboardInterrupt
    lp = draws.stats["lp"]
    usual = np.sqrt(count_elements(*model.latents) / 2) + 1  # Its sd under a normal.
    kept = lp.mean(1) >= lp.mean(1).max() - _LOST_CHAIN * usual
    is_still_climbing = lp[kept].std() > _LOST_CHAIN * usual / 2
    is_cut_short = draws.stats["reached_max_treedepth"].mean() > _MOST_CUT_SHORT

    draws = with_white_noise(change.model, draws, context)
    rows = np.linspace(0, lp[kept].size - 1, min(lp[kept].size, most)).astype(int)
    values = {name: np.concatenate(x[kept])[rows] for name, x in draws.values.items()}
    values = change.restore(values, len(rows), np.random.default_rng(0))
    was_hard = is_still_climbing or is_cut_short or not kept.all()
    return Settings(change.original, values, len(rows)), bool(was_hard)


def _largest(model: Model) -> int:
    arrays = [*(x.value for x in model.latents), *(x.value for x in model.observed)]
    return max(x.size for x in arrays if x is not None)


def _measured(draws: Settings) -> Record:
    rng, record = np.random.default_rng(0), dict[str, np.ndarray]()

    def approximate(level: Level, stage: Stage) -> Quadratic | None:
        moved = Settings(stage.change.model, stage.change.carry(draws), draws.count)
        try:
            quadratic = measure(stage.probe, moved, rng)
        except UnsupportedError:  # The density has no second derivative.
            return None
        if quadratic:
            record.update(zip(_keys(level), quadratic[:3], strict=True))
            for other, link in quadratic.links.items():
                record.update(zip(_keys(level, other), link, strict=True))
        return quadratic

    whiten(draws.model, approximate)
    return record


def _whitening(standard: Model, record: Record) -> Reparameterized:
    def recall(level: Level, _: Stage) -> Quadratic | None:
        if _keys(level)[0] not in record:
            return None
        links = {
            other: Link(*(record[key] for key in _keys(level, other)))
            for other in level.others
            if _keys(level, other)[0] in record
        }
        centre, slope, information = (record[key] for key in _keys(level))
        return Quadratic(centre, slope, information, links)

    is_measured = any(key.startswith(f"{_KEY}/") for key in record)
    return whiten(standard, recall) if is_measured else first_stage(standard).change


def _keys(level: Level, other: str | None = None) -> list[str]:
    """Those of a level's quadratic, or of its link to another latent."""
    name = level.effect.latent.name
    if other is None:
        return [f"{_KEY}/{part}/{name}" for part in Quadratic._fields[:3]]
    return [f"{_KEY}/link_{part}/{name}/{other}" for part in Link._fields]
