"""The chance that a prior's values increase, by which an ordered prior must be divided.

For independent members with the distributions G_k, it is F_K(∞), where F_0 = 1 and

    F_k(x) = ∫ F_(k-1) dG_k, up to x,

which a fine grid gives. The density of an iid prior has its 1 / K! already.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from unibayes import graph
from unibayes.analysis.evidence.estimate import Estimate
from unibayes.dist import Distribution
from unibayes.errors import UnsupportedError
from unibayes.language import Latent, Model

_QUANTILES = special.ndtr(np.linspace(-7, 7, 400))
_MOST_EDGES = 20_000
_DRAWS, _ROUNDS, _FEWEST_KEPT = 100_000, 10, 400


def cut_latents(model: Model) -> list[Latent]:
    """Those whose ordering cuts a proper prior by an amount that its density leaves out."""
    cut = [x for x in model.latents if x.ordered and not x.is_iid and x.prior._is_normalized]
    cut = [x for x in cut if not x.prior._always_increases]
    for latent in cut:
        if unknowns := graph.variables(latent.expressions()):
            raise UnsupportedError(
                f"The ordered prior of {latent.name!r} has no known normaliser, since its members "
                f"differ and depend on {unknowns[0].detail!r}. Give every member the same prior, "
                "or write the latent as a first value and positive steps."
            )
    return cut


def normalized(estimate: Estimate, cut: list[Latent], rng: np.random.Generator) -> Estimate:
    """An estimate under the cut priors, as one under priors that integrate to one."""
    for latent in cut:
        prior = latent.prior._map(latent.prior._numbers)
        try:
            log_chance, error = _by_quadrature(prior, latent.shape)
        except UnsupportedError:
            log_chance, error = _by_simulation(prior, latent, rng)
        log_evidence, se = estimate.log_evidence - log_chance, math.hypot(estimate.se, error)
        estimate = replace(estimate, log_evidence=log_evidence, se=se)
    return estimate


@np.errstate(all="ignore")
def _by_quadrature(prior: Distribution, shape: tuple[int, ...]) -> tuple[float, float]:
    prior._require_independent("integrated member by member")
    if prior.event_shape:
        raise UnsupportedError("Its members are not independent.")
    column = (-1,) + (1,) * len(shape)
    points = np.unique(prior.quantile(_QUANTILES.reshape(column)))
    points = points[np.isfinite(points)]
    # Members that are in the wrong order meet between their quantiles.
    edges = np.union1d(points, np.linspace(points[0], points[-1], 10 * len(_QUANTILES)))
    edges = edges[np.unique(np.linspace(0, len(edges) - 1, _MOST_EDGES).astype(int))]

    def on_grid(edges: np.ndarray) -> float:
        lower, upper = edges[:-1].reshape(column), edges[1:].reshape(column)
        masses = np.nan_to_num(prior._log_mass(lower, upper), nan=-np.inf, neginf=-np.inf)
        below = total = np.zeros(1)
        for member in np.moveaxis(np.broadcast_to(masses, (len(lower), *shape)), -1, 0):
            total = np.logaddexp.accumulate(here := below + member)
            below = total + np.log1p(-np.exp(np.nan_to_num(here - total, neginf=-np.inf)) / 2)
        return float(total[-1].sum())

    fine = on_grid(edges)
    return fine, abs(fine - on_grid(np.append(edges[:-1:2], edges[-1])))


def _by_simulation(
    prior: Distribution, latent: Latent, rng: np.random.Generator
) -> tuple[float, float]:
    batch = (_DRAWS, *latent.batch_shape)
    kept = sum((np.diff(prior._draw(rng, batch)) > 0).all(-1).sum(0) for _ in range(_ROUNDS))
    if np.min(kept) < _FEWEST_KEPT:
        raise UnsupportedError(
            f"The ordered prior of {latent.name!r} cannot be normalised, since its values almost "
            "never increase. Give it increasing locations."
        )
    count = _DRAWS * _ROUNDS
    return float(np.log(kept / count).sum()), math.sqrt(np.sum(1 / kept - 1 / count))
