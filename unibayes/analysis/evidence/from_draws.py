"""A model's evidence from draws of its posterior: the checks that surround an estimate."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from unibayes import results
from unibayes.algorithms.modes.label_switching import Symmetry
from unibayes.algorithms.weighting.spikes import MOST_COORDINATES, spiked
from unibayes.analysis.evidence.bridge import FEWEST_DRAWS, bridge, trial_error
from unibayes.analysis.evidence.estimate import Estimate
from unibayes.analysis.evidence.improper import diverging_latent
from unibayes.analysis.evidence.integrand import Integrand, integrands
from unibayes.analysis.evidence.missed_modes import with_missed_modes
from unibayes.engine import ONE_BLAS_THREAD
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
    forms = integrands(model, draws)
    if infinite := _if_improper(forms, "bridge"):
        return infinite
    with ONE_BLAS_THREAD:  # Rounding then does not depend on a worker's count of threads.
        for form in forms:
            form.fold_signs()
        f = _best_form(forms, rng)
        estimate = bridge(f.log_density, f.gradient, f.chains, rng)
    faults = [*_chain_faults(f.chains, f.labels), *_run_faults(results.statistics(fit))]
    if "format_version" not in results.attributes(fit) or "lp" not in results.statistics(fit):
        faults += _stranger_faults(f)
    if f.lost > _MOST_ON_EDGE:
        faults.append(
            f"{f.lost:.1%} of the draws are NaN or were rounded onto the edge of their support. "
            "Use a prior with less mass at that edge."
        )
    faults = [*_spike_faults(model), *faults, *f.symmetry.faults()]
    if spiked(model):
        estimate = replace(estimate, has_modes=True)
    elif not (faults or estimate.faults):
        estimate = with_missed_modes(estimate, f, rng)
    signs = [f"All {2 ** len(f.signs)} choices of signs are counted."] * bool(f.signs)
    remarks = [*f.symmetry.remarks(), *signs]
    return estimate.adding(faults=[*own_faults(fit), *faults], remarks=remarks)


def checked(estimate: Estimate, model: Model, fit: Fit, rng: np.random.Generator) -> Estimate:
    """A method's own estimate, with the checks that its draws cannot make of themselves."""
    draws = results.latent_draws(model, fit)
    forms = integrands(model, draws)
    if infinite := _if_improper(forms, estimate.method):
        return infinite
    if estimate.method != "smc":  # Tempering counts every labelling.
        estimate = estimate.adding(faults=Symmetry(model, draws, fold=False).faults())
    if spiked(model):  # It has more modes than a search could list.
        is_crossed = estimate.method == "smc" and results.attributes(fit).get("moves") == "elements"
        if not is_crossed:
            return estimate.adding(faults=_spike_faults(model))
    estimate = estimate.adding(faults=own_faults(fit))
    return estimate if estimate.faults else with_missed_modes(estimate, forms[-1], rng)


def own_faults(fit: Fit) -> list[str]:
    """What the method that made a fit found wrong with it."""
    return [str(problem) for problem in results.method_problems(fit)]


def _best_form(forms: list[Integrand], rng: np.random.Generator) -> Integrand:
    if len(forms) == 1:
        return forms[0]
    return min(forms, key=lambda f: trial_error(f.log_density, f.gradient, f.chains, rng))


def _if_improper(forms: list[Integrand], method: str) -> Estimate | None:
    for name in filter(None, map(diverging_latent, forms)):
        fault = (
            f"The posterior has no finite integral: it levels off along {name!r}. Give that latent "
            "a proper prior."
        )
        return Estimate(math.inf, math.nan, method, (fault,))
    return None


def _spike_faults(model: Model) -> Iterator[str]:
    for name in spiked(model)[:1]:
        yield (
            f"The prior of {name!r} has a spike and a slab, which these draws seldom visit in "
            "their due shares. Use method='auto', with priors that are proper and not vague, and "
            f"at most {MOST_COORDINATES} unknowns; or widen the spike."
        )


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


def _stranger_faults(f: Integrand) -> Iterator[str]:
    """Draws with no stored density must show that they are this model's, by Stein's identity.

    With g the gradient of the log density, g and 1 + (x - mean x) g both have mean zero.
    """
    chains, slopes = f.chains, f.gradient(f.chains)
    terms = np.concatenate([slopes, 1 + (chains - chains.mean((0, 1))) * slopes], -1)
    elements = np.moveaxis(terms, -1, 0)
    with np.errstate(all="ignore"):
        scores = (
            np.abs(elements.mean((1, 2))) / elements.std((1, 2)) * np.sqrt(ess(split(elements)))
        )
    if (scores > _MOST_STEIN_SCORE).any():
        name = f.labels[np.nanargmax(scores) % f.space.size]
        yield (
            f"The draws of {name!r} do not follow this model's posterior. Pass a fit by ub.infer, "
            "or none."
        )


def _run_faults(stats: Mapping[str, np.ndarray]) -> Iterator[str]:
    if "diverging" in stats and (share := stats["diverging"].mean()) > _MOST_DIVERGENT:
        yield (
            f"{share:.1%} of the transitions diverged, so the draws may miss part of the "
            "posterior. See ub.diagnose(fit), or use method='smc'."
        )
    if "energy" in stats and (least := bfmi(stats["energy"]).min()) < LEAST_BFMI:
        yield f"BFMI is {least:.2f}, so the draws may miss a tail. Use priors with lighter tails."
