"""Run PyMC's own sequential Monte Carlo. It tempers every factor along with the likelihood."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pymc as pm

from unibayes.extend import (
    SMC,
    Context,
    Draws,
    InferenceError,
    Model,
    UnsupportedError,
    draws_of_runs,
)
from unibayes_pymc.to_pymc import Translation


def run(model: Model, request: SMC, context: Context) -> Draws:
    context.require_no_executor("The back end 'pymc'")
    translation = Translation(model)
    _require_own_priors(model, translation.pm_model)
    try:
        with logging_only_warnings(), np.errstate(all="ignore"):
            trace = pm.sample_smc(
                draws=request.particles,
                chains=request.chains,
                cores=1,  # With processes the draws would depend on `cores`.
                random_seed=[
                    int(rng.integers(2**63)) for rng in context.generators(request.chains)
                ],
                progressbar=context.progress.shown,
                compute_convergence_checks=False,
                return_inferencedata=False,  # Runs of unequal length make a ragged result.
                model=translation.pm_model,
            )
    except (ValueError, np.linalg.LinAlgError) as error:
        raise InferenceError(
            f"PyMC's SMC failed on {model.name!r}: {error} Raise `draws`, or use the native one."
        ) from error
    stages = trace.report.log_marginal_likelihood
    log_evidences = np.array([run[-1] for run in (stages if request.chains > 1 else [stages])])
    particles = {
        latent.name: np.stack(trace.get_values(latent.name, combine=False, squeeze=False))
        for latent in model.latents
    }
    return draws_of_runs(particles, log_evidences, request.draws, notes=translation.notes)


def _require_own_priors(model: Model, pm_model: pm.Model) -> None:
    """A prior that PyMC lacks was translated to a flat one and a potential."""
    for variable in pm_model.free_RVs:
        if isinstance(variable.owner.op, pm.Flat.rv_type):
            raise UnsupportedError(
                f"The back end 'pymc' cannot run smc on {model.name!r}: it cannot draw from the "
                f"prior of {variable.name.rstrip('_').removesuffix('_free')!r}. 'native' can."
            )


@contextmanager
def logging_only_warnings() -> Iterator[None]:
    logger = logging.getLogger("pymc.smc")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
