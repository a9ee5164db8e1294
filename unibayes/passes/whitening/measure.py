"""Fit an effect's quadratic to some rough draws of the posterior."""

from collections.abc import Mapping

import numpy as np

from unibayes import graph
from unibayes.density import Settings, term_of
from unibayes.passes.whitening.effects import MOST_ROTATED, Blocks, Effect, Quadratic
from unibayes.passes.whitening.links import Link, measure_links
from unibayes.passes.whitening.probing import Probe
from unibayes.passes.whitening.recognize import Level
from unibayes.passes.whitening.series import Series

_NEGLIGIBLE = 0.02  # The information, as a share of the prior's precision.
_FACTORS = (1.0, 0.0, 0.03, 0.2, 30.0)
_CLEARLY_BETTER = 1.5
_POINTS = (4, 8)
_MOST_TIED, _MOST_PROBED = 100, 10**6
_SCALES_TRIED, _MOST_MISFIT = 12, 2.0
_CHEAP_CHOLESKY, _CHEAP_ROTATION = 40, 100  # The sizes at which that misfit pays for the cure.


@np.errstate(all="ignore")
def measure(probe: Probe, draws: Settings, rng: np.random.Generator) -> Quadratic | None:
    """The mean slope and curvature of the rest of the density; None if whitening gains nothing.

    Random signs cancel what one element, or one block, does to another (Hutchinson 1989).
    """
    level, effect, shape = probe.level, probe.level.effect, probe.slope.shape
    signs = rng.choice([-1.0, 1.0], (draws.count, *shape))
    slopes, changes = probe(draws, np.arange(draws.count), {effect.latent.name: signs})
    at, whole = _middle(draws), None
    if isinstance(effect, Blocks):
        at = _some(draws, shape[1])
        information = _information_of_blocks(probe, shape[0], shape[1], at, rng)
        diagonal = information.diagonal(0, 1, 2)
    elif isinstance(effect, Effect) and _can_tie(effect, probe) and _is_tied(probe, draws, rng):
        # The links must come from the same points, or they pull where the data say nothing.
        at = _some(draws, probe.slope.size)
        (whole,) = _information_of_blocks(probe, 1, probe.slope.size, at, rng)
        information = diagonal = whole.diagonal().reshape(shape)
    else:
        information = diagonal = np.asarray(np.maximum(-(signs * changes).mean(0), 0))
    centre = np.asarray(draws.evaluate(effect.layout.undo(effect.node)).mean(0))
    quadratic = Quadratic(centre, np.asarray(slopes.mean(0)), information, {})
    is_informed = information.any() or isinstance(effect, Series)
    if not (is_informed and all(np.isfinite(part).all() for part in quadratic[:3])):
        return None
    if level.others:
        quadratic = quadratic._replace(links=_links(probe, diagonal, draws, at))
    if isinstance(effect, Series | Blocks):
        return quadratic
    if whole is not None and _ties_matter(
        effect, whole, draws.evaluate(effect.scale / level.unit**0.5)
    ):
        return quadratic._replace(information=whole.reshape(2 * shape))
    return _tempered(level, quadratic, slopes, draws)


def _can_tie(effect: Effect, probe: Probe) -> bool:
    """Whether it is affordable to measure, and then to use, the curvature of every pair."""
    size, most = probe.slope.size, MOST_ROTATED if effect.has_one_scale else _MOST_TIED
    return size <= most and size * probe.widest <= _MOST_PROBED


def _is_tied(probe: Probe, draws: Settings, rng: np.random.Generator) -> bool:
    moves = rng.uniform(1, 2, (2, *probe.slope.shape))
    _, changes = probe(draws, np.array([0]), {probe.level.effect.latent.name: moves})
    first, second = changes / moves
    return not np.allclose(first, second, atol=0)


def _middle(draws: Settings) -> Settings:
    values = {
        x.name: draws.values[x.name][-1:] if x.is_discrete else draws.values[x.name].mean(0)[None]
        for x in draws.model.latents
    }
    return Settings(draws.model, values, 1)


def _some(draws: Settings, probes: int) -> Settings:
    """As many of the draws as can each be given so many probes."""
    count = int(np.clip(draws.count // probes, *_POINTS))
    rows = np.linspace(0, draws.count - 1, count).astype(int)
    return Settings(draws.model, {name: x[rows] for name, x in draws.values.items()}, count)


def _information_of_blocks(
    probe: Probe, count: int, size: int, at: Settings, rng: np.random.Generator
) -> np.ndarray:
    signs = rng.choice([-1.0, 1.0], (at.count, size, count, 1))
    moves, rows = signs * np.eye(size)[:, None], np.repeat(np.arange(at.count), size)
    changes = probe(at, rows, {probe.level.effect.latent.name: moves})[1].reshape(moves.shape)
    mean = np.nan_to_num(-(signs * changes).mean(0), posinf=0, neginf=0).swapaxes(0, 1)
    values, vectors = np.linalg.eigh((mean + mean.mT) / 2)
    return vectors * np.maximum(values, 0)[..., None, :] @ vectors.mT


def _links(probe: Probe, information: np.ndarray, draws: Settings, at: Settings) -> dict[str, Link]:
    """Those that matter, by the other latent's name. H is the mean over the settings `at`."""
    level = probe.level
    numbers = graph.constant(np.arange(information.size).reshape(information.shape))
    order = graph.evaluate([level.effect.layout.apply(numbers)])[0].ravel().astype(int)

    def pulls(moves: Mapping[str, np.ndarray]) -> np.ndarray:
        total = sum(probe(at, row, moves)[1] for row in np.arange(at.count)[:, None])
        return np.reshape(total, (-1, len(order)))[:, order] / at.count

    variances = np.where(information > 0, 1 / (at.evaluate(level.unit).mean() * information), 0)
    values = draws.evaluate_all([x.ravel() for x in level.others.values()])
    others = dict(zip(level.others, values, strict=True))
    return measure_links(pulls, others, variances.ravel()[order])


def _ties_matter(effect: Effect, information: np.ndarray, scales: np.ndarray) -> bool:
    """Whether whitening the elements together is worth its cost.

    Whitened one by one, the elements keep correlations. A metric can learn those, unless they
    change with the scales. But a rotation costs no more than the metric's directions would, and it
    lets the links take out the ridges that run between the elements and other latents.
    """
    scales = scales.reshape(len(scales), -1)[:: 1 + len(scales) // _SCALES_TRIED]
    precisions = np.eye(len(information)) + scales[..., None] * information * scales[:, None]
    roots = np.sqrt(precisions.diagonal(0, 1, 2))
    left = precisions / roots[..., None] / roots[:, None]
    try:
        if not effect.has_one_scale:
            metric = np.linalg.inv(np.linalg.cholesky(left.mean(0)))
            left = metric @ left @ metric.T
        misfits = np.log(np.linalg.eigvalsh(left)) ** 2
    except np.linalg.LinAlgError:
        return False
    cost = (len(information) / (_CHEAP_ROTATION if effect.has_one_scale else _CHEAP_CHOLESKY)) ** 2
    return bool(misfits.sum(1).mean() > _MOST_MISFIT * cost)


def _tempered(
    level: Level, quadratic: Quadratic, slopes: np.ndarray, draws: Settings
) -> Quadratic | None:
    """The multiple of the information that leaves the scale most free to move.

    An element that is well known given the others may be little known without them, as in a
    spline with too many knots. So each multiple is judged by the variance of the density's slope
    in log scale at fixed coordinates, which is the precision that they leave to the log scale.
    """
    effect = level.effect
    assert isinstance(effect, Effect)
    (prior_slope,) = graph.gradient(term_of(effect.latent).formula, [effect.latent.value])
    parts = [effect.latent.value, prior_slope, effect.loc, effect.scale]
    parts += [
        graph.broadcast(1 / level.unit, effect.loc.shape),
        level.slope(quadratic) - quadratic.slope,
    ]
    z, prior_slopes, loc, scale, gains, pulls = draws.evaluate_all(parts)
    if (gains * quadratic.information * scale**2).max() < _NEGLIGIBLE:
        return None
    precisions = []
    for factor in _FACTORS:
        information = factor * gains * quadratic.information
        share = 1 - 1 / (1 + information * scale**2)
        at_centre = gains * (bool(factor) * quadratic.slope + factor * pulls)
        at_loc = at_centre - information * (loc - quadratic.centre)
        move = scale * at_loc * (1 - share) ** 2 - z * share  # Of z, as log scale rises.
        score = gains * slopes * scale * (z + move) + prior_slopes * move - share
        precisions.append(score.reshape(draws.count, -1).sum(1).var())
    best = int(np.nan_to_num(precisions, nan=np.inf).argmin())
    factor = _FACTORS[best if _CLEARLY_BETTER * precisions[best] < precisions[0] else 0]
    if not factor:
        return None
    links = {name: x._replace(weights=factor * x.weights) for name, x in quadratic.links.items()}
    return quadratic._replace(information=factor * quadratic.information, links=links)
