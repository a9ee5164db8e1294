"""A model's evidence from draws of its posterior: the checks that surround bridge sampling."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from unibayes import results
from unibayes.algorithms.optimize.surface import Surface
from unibayes.analysis.evidence.bridge import FEWEST_DRAWS, bridge
from unibayes.analysis.evidence.estimate import Estimate
from unibayes.analysis.evidence.label_switching import Symmetry
from unibayes.analysis.evidence.missed_modes import missed_mode, spread_starts
from unibayes.density import Unconstrained
from unibayes.engine import ONE_BLAS_THREAD
from unibayes.engine.compiler import LogDensity, native_compiler
from unibayes.errors import InferenceError, UnsupportedError
from unibayes.language import Model
from unibayes.numerics.convergence import bfmi, convergence, ess, split
from unibayes.results import Fit
from unibayes.results.diagnosis import LEAST_BFMI

# Looser than `diagnose`: the error allows for a small ESS, but not for draws that are wrong.
_MOST_R_HAT = 1.03
_LEAST_ESS = 100
_MOST_DIVERGENT = 0.005
_MOST_ON_EDGE = 0.001
_MOST_STEIN_SCORE = 5
_MOST_SHORTFALL = 0.01


def follows_posterior(fit: Fit) -> bool:
    """Whether a fit holds plain draws of the posterior itself."""
    return results.attributes(fit).get("kind", "mcmc") in ("mcmc", "independent")


def bridge_evidence(model: Model, fit: Fit, rng: np.random.Generator) -> Estimate:
    """Bridge sampling on the compiled density, from a fit by any back end."""
    if not follows_posterior(fit):
        raise UnsupportedError(
            f"Bridge sampling needs draws of the posterior itself, and those of "
            f"{results.attributes(fit)['method']!r} are only approximate or resampled. "
            "Pass a fit by MCMC, or none."
        )
    draws = results.latent_draws(model, fit)
    if (count := draws[model.latents[0].name].shape[1]) < FEWEST_DRAWS:
        raise InferenceError(
            f"Bridge sampling needs at least {FEWEST_DRAWS} draws a chain, not {count}, and does "
            "well with 1,000. Raise `draws`."
        )
    density, space = native_compiler().compile(model), Unconstrained(model)
    symmetry = Symmetry(model, draws, fold=True)
    chains, lost = _finite(space.unconstrain(symmetry.draws))

    def log_density(x: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            value = density.value(x)
            if symmetry.is_folded:
                value += symmetry.log_factor(space.constrain(x))
        return np.where(value < np.inf, value, -np.inf)

    with ONE_BLAS_THREAD:  # Rounding then does not depend on a worker's count of threads.
        estimate = bridge(log_density, lambda x: density.value_and_grad(x)[1], chains, rng)
    faults = [*_chain_faults(chains, space.labels), *_run_faults(results.statistics(fit))]
    if "format_version" not in results.attributes(fit) or "lp" not in results.statistics(fit):
        faults += _stranger_faults(chains, density, space)
    if lost > _MOST_ON_EDGE:
        faults.append(
            f"{lost:.1%} of the draws are NaN or were rounded onto the edge of their support. "
            "Use a prior with less mass at that edge."
        )
    faults += symmetry.faults()
    if not (faults or estimate.faults):
        estimate = _with_missed_mode(estimate, chains, density, space, symmetry, rng)
    return estimate.adding(faults=[*own_faults(fit), *faults], remarks=symmetry.remarks())


def own_faults(fit: Fit) -> list[str]:
    """What the method that made a fit found wrong with it."""
    return [str(problem) for problem in results.method_problems(fit)]


def _finite(chains: np.ndarray) -> tuple[np.ndarray, float]:
    """The chains with a neighbour in place of each draw that is not finite, and their share."""
    rows = chains.reshape(-1, chains.shape[-1])
    usable = np.flatnonzero(np.isfinite(rows).all(1))
    if not len(usable):
        raise InferenceError("No draw lies inside the latents' supports. See ub.diagnose(fit).")
    nearest = usable[np.searchsorted(usable, np.arange(len(rows))).clip(max=len(usable) - 1)]
    return rows[nearest].reshape(chains.shape), 1 - len(usable) / len(rows)


def _chain_faults(chains: np.ndarray, labels: list[str]) -> Iterator[str]:
    numbers = convergence(np.ascontiguousarray(np.moveaxis(chains, -1, 0)))
    r_hat = np.nan_to_num(numbers.r_hat, nan=np.inf, posinf=np.inf)
    if r_hat.max() > _MOST_R_HAT:
        yield (
            f"The chains differ in {labels[r_hat.argmax()]!r} (R-hat {r_hat.max():.2f}). Raise "
            "`tune` and `draws`, or use method='smc' if there are several modes."
        )
    elif numbers.ess_bulk.min() < _LEAST_ESS:
        name, size = labels[numbers.ess_bulk.argmin()], numbers.ess_bulk.min()
        yield f"The ESS of {name!r} is {size:.0f}, under {_LEAST_ESS}. Raise `draws`."


def _with_missed_mode(
    estimate: Estimate,
    chains: np.ndarray,
    density: LogDensity,
    space: Unconstrained,
    symmetry: Symmetry,
    rng: np.random.Generator,
) -> Estimate:
    """A weighty mode beyond the draws is a fault, and a slight one widens the error."""

    def fold(x: np.ndarray) -> np.ndarray:
        if not symmetry.is_folded:
            return x
        return space.unconstrain(symmetry.folded(space.constrain(x[None])))[0]

    surface = Surface.of(density, space)
    starts = spread_starts(space.model, space, surface, rng)
    mode = missed_mode(surface, chains.reshape(-1, space.size), starts, fold, estimate.log_evidence)
    if mode is None or mode.shortfall < estimate.se / 2:
        return estimate
    cause = (
        f"The draws miss another mode of {space.labels[mode.coordinate]!r}, which would "
        f"add about {mode.shortfall:.2g} to the log evidence."
    )
    if mode.shortfall > _MOST_SHORTFALL:
        return estimate.adding(faults=[f"{cause} Use method='smc', or a prior that rules it out."])
    widened = replace(estimate, se=math.hypot(estimate.se, mode.shortfall))
    return widened.adding(remarks=[f"{cause} The error allows for it."])


def _stranger_faults(
    chains: np.ndarray, density: LogDensity, space: Unconstrained
) -> Iterator[str]:
    """Draws with no stored density must show that they are this model's, by Stein's identity.

    With g the gradient of the log density, g and 1 + (x - mean x) g both have mean zero.
    """
    slopes = density.value_and_grad(chains)[1]
    terms = np.concatenate([slopes, 1 + (chains - chains.mean((0, 1))) * slopes], -1)
    elements = np.moveaxis(terms, -1, 0)
    with np.errstate(all="ignore"):
        scores = (
            np.abs(elements.mean((1, 2))) / elements.std((1, 2)) * np.sqrt(ess(split(elements)))
        )
    if (scores > _MOST_STEIN_SCORE).any():
        name = space.labels[np.nanargmax(scores) % space.size]
        yield (
            f"The draws of {name!r} do not follow this model's posterior. Pass a fit by ub.infer, "
            "or none."
        )


def _run_faults(stats: Mapping[str, np.ndarray]) -> Iterator[str]:
    remedy = "or try `noncentered=True` in a hierarchy"
    if "diverging" in stats and (share := stats["diverging"].mean()) > _MOST_DIVERGENT:
        yield (
            f"{share:.1%} of the transitions diverged, so the draws may miss part of the "
            f"posterior. Raise `target_accept`, {remedy}."
        )
    if "energy" in stats and (least := bfmi(stats["energy"]).min()) < LEAST_BFMI:
        yield f"BFMI is {least:.2f}, so the draws may miss a tail. Use lighter tails, {remedy}."
