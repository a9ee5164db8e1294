"""Search for the posterior's modes, and start chains in each that matters."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from unibayes.algorithms.modes.log_concave import is_log_concave
from unibayes.algorithms.modes.mass import Mode
from unibayes.algorithms.modes.search import SEARCH_STREAM, Landscape, scout, search_modes
from unibayes.algorithms.modes.signs import NO_SIGNS, Signs
from unibayes.cache import per_model
from unibayes.density import Settings, Unconstrained
from unibayes.density.starts import given_starts
from unibayes.engine import Context
from unibayes.engine.compiler import LogDensity, native_compiler, values_and_grads
from unibayes.errors import UnsupportedError
from unibayes.language import Model
from unibayes.numerics.weights import normalized
from unibayes.passes.indicators import without_discrete
from unibayes.passes.reparameterize import Reparameterized
from unibayes.passes.rewrite import Rewrite, Values
from unibayes.passes.whitening.concavity import effects_may_have_modes
from unibayes.results import Problem

_MOST_MODES = 16
_MOST_LEFT_OUT = 0.01
_SPREADS = (1.0, 0.3, 0.03, 0.0)  # In standard deviations; the first that is usable is taken.
_KEYS = tuple(f"modes/{x}" for x in ("loc", "root", "log_density", "log_mass"))


@dataclass(frozen=True, eq=False)
class Smooth:
    """A model's posterior as a density on coordinates, with any discrete latents summed out."""

    marginal: Rewrite
    space: Unconstrained
    density: LogDensity


@dataclass(frozen=True, eq=False)
class Modes:
    """The modes to start in, with the heaviest first."""

    smooth: Smooth
    modes: list[Mode]
    problems: list[Problem] = field(default_factory=list)
    signs: Signs = NO_SIGNS
    """Each mode stands for all its images under these."""

    def starts(self, chains: int, context: Context) -> Values:
        """So many for each mode, with the modes taking turns. They are spread by its width."""
        _, rng = context.generators(2, stream=SEARCH_STREAM)
        x = np.stack([self._near(mode, rng) for _ in range(chains) for mode in self.modes])
        marginal = self.smooth.marginal
        values = marginal.restore(self.smooth.space.constrain(x), len(x), rng)
        given = given_starts(marginal.original, context.init)
        return values | {name: np.repeat(value[None], len(x), 0) for name, value in given.items()}

    def _near(self, mode: Mode, rng: np.random.Generator) -> np.ndarray:
        size = len(mode.loc)
        tries = mode.at(np.outer(_SPREADS, rng.standard_normal(size)))
        falls = mode.log_density - values_and_grads(self.smooth.density, tries)[0]
        return tries[np.argmax(falls < size + 10)]  # A normal's falls by size / 2.


def find_modes_to_start_in(
    model: Model, context: Context, whitening: Reparameterized | None = None
) -> Modes | None:
    """None if the usual starts will serve, or if the user has chosen them all.

    `whitening` is the change that led to the model, if a pilot run chose one.
    """
    checkpoint = context.checkpoint
    if checkpoint is not None and checkpoint.origin is not None:
        return _recalled(model, checkpoint.origin)
    given = given_starts(model, context.init)
    # Labels that were given may hold the chains in any mode.
    if all(x.name in given for x in model.latents if not x.is_discrete) or any(
        x.name in given for x in model.latents if x.is_discrete
    ):
        return None
    if is_log_concave(model) or (smooth := as_smooth(model)) is None:
        return None
    (rng,) = context.generators(1, stream=SEARCH_STREAM)
    known = None if context.starts is None else smooth.space.unconstrain(context.starts)
    scouted = _scouted(whitening, smooth.space, rng, given, context.cores) if whitening else None
    search = partial(
        search_modes, smooth.density, smooth.space, rng, given, known=known, scouted=scouted
    )
    # A discrete latent would have to change with the signs.
    found = search(folds=not any(x.is_discrete for x in model.latents), cores=context.cores)
    if found.signs and len(found.weighty) > 1 and any(map(found.signs.split, found.weighty)):
        found = search(cores=context.cores)
    if (found.has_one_basin and not found.signs) or not (modes := _worth_a_start(found, given)):
        return None
    chosen = Modes(smooth, modes[:_MOST_MODES], list(_doubts(found, modes)), found.signs)
    if checkpoint is not None:
        checkpoint.plan |= _stored(chosen)
    return chosen


@per_model
def as_smooth(model: Model) -> Smooth | None:
    with contextlib.suppress(UnsupportedError):
        discrete = [latent for latent in model.latents if latent.is_discrete]
        # An array of indicators has too many modes to list, and Gibbs moves them one at a time.
        switches = [latent for latent in discrete if latent.value.size == 1]
        marginal = without_discrete(model, switches) if discrete else Rewrite(model, model)
        if (density := native_compiler().compile(marginal.model)).space.size:
            return Smooth(marginal, density.space, density)
    return None


@np.errstate(all="ignore")
def _scouted(
    whitening: Reparameterized,
    space: Unconstrained,
    rng: np.random.Generator,
    given: Values,
    cores: int,
) -> np.ndarray | None:
    """Starts from ascents in the coordinates before the whitening.

    That pulls each effect to where the pilot went, which puts its other modes out of reach.
    """
    standard = whitening.original
    if not effects_may_have_modes(standard) or (plain := as_smooth(standard)) is None:
        return None
    if not len(ends := scout(plain.density, plain.space, rng, given, cores)):
        return None
    values = plain.marginal.restore(plain.space.constrain(ends), len(ends), rng)
    return space.unconstrain(whitening.carry(Settings(standard, values, len(ends))))


def _worth_a_start(found: Landscape, held: Collection[str]) -> list[Mode]:
    """The modes with the mass; or else the best summit, if it outweighs them or has a mirror."""
    if not found.summits or (found.modes and not found.is_outweighed):
        return found.weighty
    top = found.summits[0]
    if found.signs or not (
        mirrors := Signs.of(found.density, found.space, top.loc[None], (), held)
    ):
        return [top] if found.modes or found.signs else []
    signs = np.where(mirrors.flips[0], -1, 1)
    root = top.root if top.root.ndim == 1 else signs[:, None] * top.root
    pair = [top, dataclasses.replace(top, loc=signs * top.loc, root=root)]
    return [dataclasses.replace(mode, finds=2 * top.finds) for mode in pair]


def _doubts(found: Landscape, modes: list[Mode]) -> Iterator[Problem]:
    shares = normalized(np.array([mode.log_mass for mode in modes]))
    lone = sum(share for mode, share in zip(modes, shares, strict=True) if mode.finds == 1)
    if len(modes) > 1 and max(shares[_MOST_MODES:].sum(), lone) > _MOST_LEFT_OUT:
        apart = np.abs(modes[1].loc - modes[0].loc) / modes[0].widths
        yield Problem(
            found.space.labels[apart.argmax()],
            f"the posterior has at least {len(modes)} modes that matter, and the draws may not "
            "cover them all",
            "Use method='smc', or rule out modes that mirror others with bounds or `ordered=True`",
        )


def _stored(found: Modes) -> dict[str, np.ndarray]:
    columns = zip(*map(dataclasses.astuple, found.modes), strict=True)
    stored = dict(zip(_KEYS, map(np.array, columns), strict=False))
    if found.signs:
        stored |= {"modes/flips": found.signs.flips, "modes/pivots": found.signs.pivots}
    if found.problems:
        stored["modes/problems"] = np.array([problem[:3] for problem in found.problems])
    return stored


def _recalled(model: Model, stored: Mapping[str, np.ndarray]) -> Modes | None:
    if _KEYS[0] not in stored or (smooth := as_smooth(model)) is None:
        return None
    rows = zip(*(stored[key] for key in _KEYS), strict=True)
    problems = [Problem(*map(str, row)) for row in stored.get("modes/problems", ())]
    modes = [Mode(loc, root, height, mass, True) for loc, root, height, mass in rows]
    if "modes/flips" not in stored:
        return Modes(smooth, modes, problems)
    return Modes(smooth, modes, problems, Signs(stored["modes/flips"], stored["modes/pivots"]))
