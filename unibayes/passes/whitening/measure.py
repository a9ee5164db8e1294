"""Fit an effect's quadratic to some rough draws of the posterior."""

import numpy as np

from unibayes import graph
from unibayes.density import Settings, term_of, terms
from unibayes.density.terms import add_up
from unibayes.graph import Expr
from unibayes.passes.whitening.effects import MOST_ROTATED, Blocks, Effect, Quadratic
from unibayes.passes.whitening.links import measure_links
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
def measure(level: Level, draws: Settings, rng: np.random.Generator) -> Quadratic | None:
    """The mean slope and curvature of the rest of the density; None if whitening gains nothing."""
    effect, unit, own = level.effect, level.unit, level.effect.latent.name
    rest = add_up([term.formula.sum() for term in terms(draws.model) if term.name != own])
    slope = effect.layout.undo(*graph.gradient(rest, [effect.node]))
    x, slopes = draws.evaluate_all([effect.layout.undo(effect.node), unit * slope])
    curvature, whole = _Curvature(level, slope, draws, rng), None
    at = _middle(draws)
    if isinstance(effect, Blocks):
        at = _some(draws, slope.shape[1])
        information = curvature.of_blocks(slope.shape[0], slope.shape[1], at)
        diagonal = information.diagonal(0, 1, 2)
    elif isinstance(effect, Effect) and _can_tie(effect, slope) and not curvature.is_diagonal():
        # The links must come from the same points, or they pull where the data say nothing.
        at = _some(draws, slope.size)
        (whole,) = curvature.of_blocks(1, slope.size, at)
        information = diagonal = whole.diagonal().reshape(slope.shape)
    else:
        information = diagonal = curvature.of_elements()
    quadratic = Quadratic(np.asarray(x.mean(0)), np.asarray(slopes.mean(0)), information, {})
    is_informed = information.any() or isinstance(effect, Series)
    if not (is_informed and all(np.isfinite(part).all() for part in quadratic[:3])):
        return None
    if level.others:
        (in_order,) = graph.evaluate([effect.layout.apply(graph.constant(diagonal)).reshape(-1)])
        links = measure_links(rest, effect.node, level.others, unit, in_order, draws, at)
        quadratic = quadratic._replace(links=links)
    if isinstance(effect, Series | Blocks):
        return quadratic
    if whole is not None and _ties_matter(effect, whole, draws.evaluate(effect.scale / unit**0.5)):
        return quadratic._replace(information=whole.reshape(2 * slope.shape))
    return _tempered(level, quadratic, slope, draws)


def _can_tie(effect: Effect, slope: Expr) -> bool:
    """Whether it is affordable to measure, and then to use, the curvature of every pair."""
    widest = max(x.size for x in graph.topological([slope]) if x.op != "constant")
    most = MOST_ROTATED if effect.has_one_scale else _MOST_TIED
    return slope.size <= most and slope.size * widest <= _MOST_PROBED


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


class _Curvature:
    """Minus the second derivatives in an effect, in multiples of its unit, found by probing.

    Random signs cancel what one element, or one block, does to another (Hutchinson 1989).
    """

    def __init__(
        self, level: Level, slope: Expr, draws: Settings, rng: np.random.Generator
    ) -> None:
        self._draws, self._rng, self._probe = draws, rng, graph.variable("probe", slope.shape)
        (product,) = graph.pullback([(slope, self._probe)], [level.effect.node])
        self._product = -level.unit * level.effect.layout.undo(product)

    def is_diagonal(self) -> bool:
        probes = self._rng.uniform(1, 2, (2, *self._probe.shape))
        first, second = self._times(probes, self._draws, np.zeros(2, dtype=int)) / probes
        return np.allclose(first, second, atol=0)

    def of_elements(self) -> np.ndarray:
        signs = self._rng.choice([-1.0, 1.0], (self._draws.count, *self._probe.shape))
        products = signs * self._times(signs, self._draws, np.arange(len(signs)))
        return np.asarray(np.maximum(products.mean(0), 0))

    def of_blocks(self, count: int, size: int, at: Settings) -> np.ndarray:
        signs = self._rng.choice([-1.0, 1.0], (at.count, size, count, 1))
        rows = np.repeat(np.arange(at.count), size)
        products = self._times(signs * np.eye(size)[:, None], at, rows)
        mean = np.nan_to_num((signs * products).mean(0), posinf=0, neginf=0).swapaxes(0, 1)
        values, vectors = np.linalg.eigh((mean + mean.mT) / 2)
        return vectors * np.maximum(values, 0)[..., None, :] @ vectors.mT

    def _times(self, probes: np.ndarray, at: Settings, rows: np.ndarray) -> np.ndarray:
        given = {x.value: at.values[x.name][rows] for x in at.model.latents}
        given[self._probe] = probes.reshape(len(rows), *self._probe.shape)
        return graph.evaluate_many([self._product], given, len(rows))[0].reshape(probes.shape)


def _ties_matter(effect: Effect, information: np.ndarray, scales: np.ndarray) -> bool:
    """Whether whitening the elements together is worth its cost.

    Whitened one by one, the elements keep correlations. A metric can learn those, unless they
    change with the scales.
    """
    scales = scales.reshape(len(scales), -1)[:: 1 + len(scales) // _SCALES_TRIED]
    precisions = np.eye(len(information)) + scales[..., None] * information * scales[:, None]
    roots = np.sqrt(precisions.diagonal(0, 1, 2))
    left = precisions / roots[..., None] / roots[:, None]
    try:
        metric = np.linalg.inv(np.linalg.cholesky(left.mean(0)))
        misfits = np.log(np.linalg.eigvalsh(metric @ left @ metric.T)) ** 2
    except np.linalg.LinAlgError:
        return False
    cost = (len(information) / (_CHEAP_ROTATION if effect.has_one_scale else _CHEAP_CHOLESKY)) ** 2
    return bool(misfits.sum(1).mean() > _MOST_MISFIT * cost)


def _tempered(level: Level, quadratic: Quadratic, slope: Expr, draws: Settings) -> Quadratic | None:
    """The multiple of the information that leaves the scale most free to move.

    An element that is well known given the others may be little known without them, as in a
    spline with too many knots. So each multiple is judged by the variance of the density's slope
    in log scale at fixed coordinates, which is the precision that they leave to the log scale.
    """
    effect = level.effect
    assert isinstance(effect, Effect)
    (prior_slope,) = graph.gradient(term_of(effect.latent).formula, [effect.latent.value])
    parts = [effect.latent.value, prior_slope, slope, effect.loc, effect.scale]
    parts += [
        graph.broadcast(1 / level.unit, slope.shape),
        level.slope(quadratic) - quadratic.slope,
    ]
    z, prior_slopes, slopes, loc, scale, gains, pulls = draws.evaluate_all(parts)
    if (gains * quadratic.information * scale**2).max() < _NEGLIGIBLE:
        return None
    precisions = []
    for factor in _FACTORS:
        information = factor * gains * quadratic.information
        share = 1 - 1 / (1 + information * scale**2)
        at_centre = gains * (bool(factor) * quadratic.slope + factor * pulls)
        at_loc = at_centre - information * (loc - quadratic.centre)
        move = scale * at_loc * (1 - share) ** 2 - z * share  # Of z, as log scale rises.
        score = slopes * scale * (z + move) + prior_slopes * move - share
        precisions.append(score.reshape(draws.count, -1).sum(1).var())
    best = int(np.nan_to_num(precisions, nan=np.inf).argmin())
    factor = _FACTORS[best if _CLEARLY_BETTER * precisions[best] < precisions[0] else 0]
    if not factor:
        return None
    links = {name: x._replace(weights=factor * x.weights) for name, x in quadratic.links.items()}
    return quadratic._replace(information=factor * quadratic.information, links=links)
