"""ABC through `pm.Simulator` and PyMC's own sequential Monte Carlo.

The simulator gives the scaled gaps between a simulation and the data, which are observed to be
zero under PyMC's Gaussian kernel. That is the native target, so `epsilon` means the same. PyMC
neither scales summaries nor chooses a tolerance, so a short pilot run of the core's does both.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from unibayes.extend import (
    ABC,
    Approximation,
    Context,
    Draws,
    InferenceError,
    Model,
    Outcome,
    Problem,
    UnsupportedError,
    faults_of_tolerance,
    unused_name,
)
from unibayes_pymc.smc import logging_only_warnings
from unibayes_pymc.to_pymc import Translation

_LEAST_PARTICLES = 1000
_LEAST_EFFICIENCY = 0.1
"""PyMC stops moving its particles when few moves are accepted, so it needs a wider tolerance."""
_LEAST_DISTINCT = 0.2
_FARTHEST = 1e100


def run(model: Model, request: ABC, context: Context) -> Draws:
    context.require_no_executor("The back end 'pymc'")
    sites = tuple(site for site in model.sites if not isinstance(site, Outcome))
    translation = Translation(model.with_sites(sites))
    _require_own_priors(model, translation.pm_model)
    approximation = Approximation(model, request, context)
    pilot = approximation.explore(_LEAST_EFFICIENCY)
    epsilon = request.epsilon or pilot.epsilon or 1e-3 * float(pilot.noise.max() or 1)

    gaps = _Gaps(model, approximation.experiment, pilot.scales, context)
    with translation.pm_model as pm_model:
        pm.Simulator(
            unused_name(model, "gaps"),
            gaps,
            pt.concatenate([pm_model[latent.name].ravel() for latent in model.latents]),
            signature="(p)->()",
            distance="gaussian",
            epsilon=np.float64(epsilon),
            observed=np.zeros(len(pilot.scales)),
        )
    particles = _sample(model, pm_model, max(request.draws, _LEAST_PARTICLES), context, gaps)
    count = len(next(iter(particles.values())))
    kept = np.arange(request.draws) * count // request.draws
    return Draws(
        {name: value[None, kept] for name, value in particles.items()},
        attrs={
            "epsilon": epsilon,
            "simulations": approximation.spent + gaps.spent,
            "summary_scales": pilot.scales,
        },
        notes=[
            *approximation.notes,
            *translation.notes,
            "the simulations, their distances and the pilot run use the code of unibayes",
        ],
        problems=list(_faults(particles, pilot, request, epsilon)),
    )


class _Gaps:
    """The function of a `pm.Simulator`, whose one parameter holds all the latents."""

    def __init__(self, model: Model, experiment: Any, scales: np.ndarray, context: Context) -> None:
        self._latents, self._experiment, self._scales = model.latents, experiment, scales
        self._edges = np.cumsum([0, *(latent.value.size for latent in model.latents)]).tolist()
        self._rng = np.random.default_rng([context.seed, 1])
        self.spent = 0
        self.error: Exception | None = None

    def __call__(self, rng: np.random.Generator, flat: np.ndarray, size: Any) -> np.ndarray:
        flat = np.ravel(flat)
        if not np.isfinite(flat).all():
            return np.full(size, _FARTHEST)
        values = {
            latent.name: flat[start:stop].reshape(1, *latent.shape)
            for latent, start, stop in zip(
                self._latents, self._edges, self._edges[1:], strict=False
            )
        }
        self.spent += 1
        try:
            gaps = self._experiment.run(values, self._rng)[0] / self._scales
        except Exception as error:
            self.error = error  # PyTensor would bury it under its own.
            raise
        return np.fmin(np.abs(gaps), _FARTHEST)


def _sample(
    model: Model, pm_model: pm.Model, count: int, context: Context, gaps: _Gaps
) -> dict[str, np.ndarray]:
    try:
        with logging_only_warnings(), np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*object mode")
            trace = pm.sample_smc(
                draws=count,
                chains=1,
                cores=1,
                random_seed=[int(np.random.default_rng([context.seed, 2]).integers(2**63))],
                progressbar=context.progress.shown,
                compute_convergence_checks=False,
                return_inferencedata=False,
                model=pm_model,
            )
    except Exception as error:
        if gaps.error is not None:
            raise gaps.error from gaps.error.__cause__
        if not isinstance(error, ValueError | np.linalg.LinAlgError):
            raise
        raise InferenceError(
            f"PyMC's SMC failed on {model.name!r}: {error} Raise `epsilon`, or use the native ABC."
        ) from error
    return {latent.name: trace.get_values(latent.name) for latent in model.latents}


def _require_own_priors(model: Model, pm_model: pm.Model) -> None:
    """A prior that PyMC lacks was translated to a flat one and a potential."""
    for variable in pm_model.free_RVs:
        if isinstance(variable.owner.op, pm.Flat.rv_type):
            raise UnsupportedError(
                f"The back end 'pymc' cannot run abc on {model.name!r}: it cannot draw from the "
                f"prior of {variable.name.rstrip('_').removesuffix('_free')!r}. 'native' can."
            )


def _faults(
    particles: dict[str, np.ndarray], pilot: Any, request: ABC, epsilon: float
) -> Iterator[Problem]:
    remedy = "Raise `epsilon` or `draws`, or use the native back end"
    for name, value in particles.items():
        elements = value.reshape(len(value), -1)
        mean, sd = pilot.moments(name)
        if (distinct := len(np.unique(elements, axis=0))) < _LEAST_DISTINCT * len(elements):
            yield Problem(
                name, f"the moves fail: only {distinct} of {len(elements)} particles differ", remedy
            )
        elif (np.abs(elements.mean(0) - mean) > 1.5 * sd + 1e-9 * np.abs(mean)).any():
            yield Problem(name, "PyMC's particles are far from those of the pilot run", remedy)
    if epsilon >= pilot.epsilon:
        yield from faults_of_tolerance(pilot, request)
