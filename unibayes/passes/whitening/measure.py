"""Fit an effect's quadratic to some rough draws of the posterior."""

import numpy as np

from unibayes import graph
from unibayes.density import Settings, term_of, terms
from unibayes.density.terms import add_up
from unibayes.graph import Expr
from unibayes.passes.whitening.effects import Blocks, Effect, Quadratic
from unibayes.passes.whitening.series import Series

_NEGLIGIBLE = 0.02  # The information, as a share of the prior's precision.
_FACTORS = (1.0, 0.0, 0.03, 0.2, 30.0)
_CLEARLY_BETTER = 1.5


@np.errstate(all="ignore")
def measure(
    effect: Effect | Series, noise: Expr | None, draws: Settings, rng: np.random.Generator
) -> Quadratic | None:
    """The mean slope and curvature of the rest of the density; None if whitening gains nothing.

    With `noise`, they are for a noise of scale one.
    """
    own = effect.latent.name
    rest = add_up([term.formula.sum() for term in terms(draws.model) if term.name != own])
    slope = effect.layout.undo(*graph.gradient(rest, [effect.node]))
    unit = graph.constant(1.0) if noise is None else noise**2
    x, slopes = draws.evaluate_all([effect.layout.undo(effect.node), unit * slope])
    probe = graph.variable("probe", slope.shape)
    response = -unit * effect.layout.undo(*graph.pullback([(slope, probe)], [effect.node]))

    def responses(probes: np.ndarray, at: np.ndarray) -> np.ndarray:
        given = {latent.value: draws.values[latent.name][at] for latent in draws.model.latents}
        return graph.evaluate_many([response], given | {probe: probes}, len(at))[0]

    # Random signs cancel what one element, or one block, does to another (Hutchinson 1989).
    if isinstance(effect, Blocks):
        count, size = slope.shape
        at = np.linspace(0, draws.count - 1, max(draws.count // size, 4)).astype(int)
        signs = rng.choice([-1.0, 1.0], (len(at), size, count, 1))
        probes = (signs * np.eye(size)[:, None]).reshape(-1, count, size)
        columns = signs * responses(probes, np.repeat(at, size)).reshape(len(at), size, count, size)
        information = _positive_part(
            np.nan_to_num(columns.mean(0), posinf=0, neginf=0).swapaxes(0, 1)
        )
    else:
        signs = rng.choice([-1.0, 1.0], x.shape)
        information = np.maximum((signs * responses(signs, np.arange(draws.count))).mean(0), 0)
    quadratic = Quadratic(*map(np.asarray, (x.mean(0), slopes.mean(0), information)))
    if not all(np.isfinite(part).all() for part in quadratic):
        return None
    if isinstance(effect, Series):
        return quadratic
    if isinstance(effect, Blocks):
        return quadratic if information.any() else None
    return _tempered(effect, quadratic, slope, 1 / unit, draws)


def _positive_part(matrices: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh((matrices + matrices.mT) / 2)
    return vectors * np.maximum(values, 0)[..., None, :] @ vectors.mT


def _tempered(
    effect: Effect, quadratic: Quadratic, slope: Expr, gain: Expr, draws: Settings
) -> Quadratic | None:
    """The multiple of the information that leaves the scale most free to move.

    An element that is well known given the others may be little known without them, as in a
    spline with too many knots. So each multiple is judged by the variance of the density's slope
    in log scale at fixed coordinates, which is the precision that they leave to the log scale.
    """
    (prior_slope,) = graph.gradient(term_of(effect.latent).formula, [effect.latent.value])
    parts = [effect.latent.value, prior_slope, slope, effect.loc, effect.scale]
    parts.append(graph.broadcast(gain, slope.shape))
    z, prior_slopes, slopes, loc, scale, gains = draws.evaluate_all(parts)
    if (gains * quadratic.information * scale**2).max() < _NEGLIGIBLE:
        return None
    precisions = []
    for factor in _FACTORS:
        information = factor * gains * quadratic.information
        share = 1 - 1 / (1 + information * scale**2)
        at_loc = bool(factor) * gains * quadratic.slope - information * (loc - quadratic.centre)
        move = scale * at_loc * (1 - share) ** 2 - z * share  # Of z, as log scale rises.
        score = slopes * scale * (z + move) + prior_slopes * move - share
        precisions.append(score.reshape(draws.count, -1).sum(1).var())
    best = int(np.nan_to_num(precisions, nan=np.inf).argmin())
    factor = _FACTORS[best if _CLEARLY_BETTER * precisions[best] < precisions[0] else 0]
    return quadratic._replace(information=factor * quadratic.information) if factor else None
