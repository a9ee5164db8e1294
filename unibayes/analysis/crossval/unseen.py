"""The units that alone keep the posterior out of some place where no draw has been.

The row beside a sharp change point rules out the next position; one sighting rules out an empty
site; one reading rules out a second mode. Weights cannot show that, since it takes a draw to have a
weight. So such places w are listed, with their posterior masses m_w. Without unit i they would
hold, relative to the rest,

    Σ_w m_w exp(elpd_i) / p(y_i | w).
"""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np
from scipy import special

from unibayes.algorithms.modes.log_concave import is_log_concave
from unibayes.algorithms.modes.search import search_modes
from unibayes.analysis.crossval.likelihood import UnitLikelihood, floored
from unibayes.density import Settings, Term, term_of, terms, unused_name
from unibayes.density.terms import add_up
from unibayes.dist.supports import Integers
from unibayes.engine.compiler import native_compiler
from unibayes.errors import UnsupportedError
from unibayes.graph import Expr, numbers_of
from unibayes.language import Factor, Latent, Model
from unibayes.passes.fix import hold_fixed
from unibayes.passes.marginalize import eliminate, integrated
from unibayes.passes.rewrite import Rewrite, Values

_FEWEST_VISITS = 10  # Expected, of a place that the draws can speak for.
_MOST_SHARE = 0.02
_ENOUGH_PLACES, _MOST_ORIGINS = 2000, 20
_FEW_VALUES, _MOST_VALUES, _FEWEST_NEIGHBOURS = 200, 20_000, 3
_CELLS_PER_CHUNK, _MOST_CELLS = 2**22, 2e9
# A density of 0 would hide which rows are to blame. This cancels between m_w and p(y_i | w).
_FLOOR = -1e6

Places = Iterator[tuple[Values, np.ndarray]]
"""A few at a time: the latents' values at each place, and the log of its posterior mass."""


@np.errstate(all="ignore")
def hides_mass(
    likelihood: UnitLikelihood, settings: Settings, elpd: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Whether each unit's term misses mass that the posterior would have without it."""
    shares = np.full(len(elpd), -np.inf)
    kinds = (kind(likelihood, settings, rng) for kind in (_other_values, _slight_modes))
    for values, log_masses in chain.from_iterable(kinds):
        if len(log_masses):
            places = Settings(settings.model, values, len(log_masses))
            for block in likelihood.blocks(places, np.arange(len(elpd)), floor=_FLOOR):
                more = special.logsumexp(log_masses - block.log_likelihood, 1)
                shares[block.units] = np.logaddexp(shares[block.units], more)
    return shares + elpd > math.log(_MOST_SHARE)


def _is_unseen(log_masses: np.ndarray, settings: Settings) -> np.ndarray:
    return np.isfinite(log_masses) & (log_masses < math.log(_FEWEST_VISITS / settings.count))


def _slight_modes(
    likelihood: UnitLikelihood, settings: Settings, rng: np.random.Generator
) -> Places:
    smooth = _smooth(settings, integrated(likelihood.rows.given))
    if not any(x.value.size for x in smooth.model.latents) or is_log_concave(smooth.model):
        return
    density = native_compiler().compile(smooth.model)
    found = search_modes(density, density.space, rng)
    if found.has_one_basin or found.is_outweighed or not found.modes:
        return
    log_masses = special.log_softmax([mode.log_mass for mode in found.modes])
    if (is_unseen := _is_unseen(log_masses, settings)).any():
        points = np.array([mode.loc for mode in found.modes])[is_unseen]
        values = smooth.restore(density.space.constrain(points), len(points), rng)
        yield values, log_masses[is_unseen]


def _smooth(settings: Settings, names: list[str]) -> Rewrite:
    """Without the discrete latents and the named: integrated out, or else held at a draw."""
    model, discrete = settings.model, [x for x in settings.model.latents if x.is_discrete]
    if not (names := list(dict.fromkeys([*names, *(x.name for x in discrete)]))):
        return Rewrite(model, model)
    try:
        return eliminate(model, names)
    except UnsupportedError:
        priors = add_up([term_of(x).total() for x in discrete])  # Fixing them would drop these.
        held = Factor(unused_name(model, "held"), (), priors, likelihood=False)
        model = model.with_sites([*model.sites, held])
        return hold_fixed(model, {x.name: settings.values[x.name][-1] for x in discrete})


def _other_values(
    likelihood: UnitLikelihood, settings: Settings, rng: np.random.Generator
) -> Places:
    """A few draws, each with one discrete element that several units share set to another value."""
    model = settings.model
    changes = {
        latent.name: _changes(latent, likelihood.shared_elements(latent), settings)
        for latent in model.latents
        if latent.is_discrete
    }
    if not (total := sum(len(values) for _, values in changes.values())):
        return
    width = len(likelihood.rows) + sum(x.value.size for x in model.latents)
    if total * width > _MOST_CELLS:
        name = max(changes, key=lambda name: len(changes[name][0]))
        raise UnsupportedError(
            f"One row may rule out a value of {name!r}, and {total:,} are too many to check: "
            "use `folds=10`, which refits for every term."
        )
    count, joint = np.clip(_ENOUGH_PLACES // total, 1, _MOST_ORIGINS), _floored_joint(model)
    chosen = rng.integers(settings.count, size=count)
    origins = {x.name: settings.values[x.name][chosen] for x in model.latents}
    heights = Settings(model, origins, count).evaluate(joint)
    for name, (elements, others) in changes.items():
        size, step = len(others) * count, max(_CELLS_PER_CHUNK // width, 1)
        for start in range(0, size, step):
            change, origin = np.divmod(np.arange(start, min(start + step, size)), count)
            values = {key: np.ascontiguousarray(x[origin]) for key, x in origins.items()}
            flat = values[name].reshape(len(origin), -1)
            flat[np.arange(len(origin)), elements[change]] = others[change]
            log_odds = Settings(model, values, len(origin)).evaluate(joint) - heights[origin]
            kept = _is_unseen(log_odds, settings)
            yield {key: x[kept] for key, x in values.items()}, log_odds[kept] - math.log(count)


def _changes(latent: Latent, elements: np.ndarray, settings: Settings) -> tuple[np.ndarray, ...]:
    """Pairs of an element and a value: any, or if they are many, those beside what was drawn."""
    if not isinstance(support := latent.prior.support, Integers) or not len(elements):
        return elements[:0], elements[:0]
    lower, upper = numbers_of(support.lower), numbers_of(support.upper)
    most = max(_MOST_VALUES // len(elements), _FEW_VALUES)
    if lower is not None and upper is not None and upper.max() - lower.min() < most:
        values = np.tile(np.arange(lower.min(), upper.max() + 1), (len(elements), 1))
    else:
        drawn = settings.values[latent.name].reshape(settings.count, -1)[:, elements]
        steps = 1 + np.arange(max(_ENOUGH_PLACES // 2 // len(elements), _FEWEST_NEIGHBOURS))
        values = np.hstack([drawn.min(0)[:, None] - steps, drawn.max(0)[:, None] + steps])
    return elements.repeat(values.shape[1]), values.ravel()


def _floored_joint(model: Model) -> Expr:
    def total(term: Term) -> Expr:
        copies = 1.0 if term.weights is None else term.weights
        return (floored(term.per_observation(), _FLOOR) * copies).sum()

    return add_up([total(x) if x.is_likelihood else x.total() for x in terms(model)])
