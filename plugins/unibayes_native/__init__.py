"""The native engine: models compiled to machine code, and samplers of its own."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from unibayes.algorithms.density_methods import density_methods
from unibayes.cache import per_model
from unibayes.density import log_joint
from unibayes.engine import Method, MethodTable, hookimpl, refuse_nothing, requests
from unibayes.engine.compiler import Ascents, LogDensity
from unibayes.graph import Expr
from unibayes.language import Model
from unibayes.results import version
from unibayes_native import refusals

if TYPE_CHECKING:
    from unibayes_native.compiler import Program
    from unibayes_native.target import Target

__all__ = ["unibayes_backends"]


def _compile(model: Model, *, jacobian: bool = True) -> "Target":
    from unibayes_native.target import target_of

    return target_of(model, jacobian=jacobian)


def _program(inputs: Sequence[Expr], outputs: Sequence[Expr]) -> "Program":
    from unibayes_native.compiler import Program

    return Program(inputs, outputs)


@per_model
def _log_joint_program(model: Model) -> "Program":
    return _program([latent.value for latent in model.latents], [log_joint(model)])


class Native(MethodTable):
    """LLVM is imported only when something is run."""

    name = "native"
    methods = (
        Method(requests.NUTS, "unibayes_native.mcmc.nuts"),
        Method(requests.Metropolis, "unibayes_native.mcmc.metropolis", refusals.why_no_chain),
        Method(requests.Gibbs, "unibayes_native.mcmc.gibbs", refusals.why_no_chain),
        Method(requests.Exact, "unibayes_native.exact", refusals.why_not_exact),
        *density_methods(_compile),
        Method(
            requests.Importance, "unibayes_native.weighted.importance", refusals.why_no_proposal
        ),
        Method(requests.Rejection, "unibayes_native.weighted.rejection", refusals.why_no_proposal),
        Method(requests.SMC, "unibayes_native.weighted.smc", refusals.why_no_particles),
        Method(requests.CAVI, "unibayes_native.cavi.coordinate_ascent", refusals.why_no_cavi),
        Method(requests.EM, "unibayes_native.em.multistart", refuse_nothing),
        Method(requests.EmpiricalBayes, "unibayes_native.empirical_bayes.estimate", refuse_nothing),
        Method(
            requests.ScoreMatching,
            "unibayes_native.unnormalized.score_matching",
            refusals.why_no_score_matching,
        ),
        Method(requests.NCE, "unibayes_native.unnormalized.nce", refusals.why_not_fitted),
        Method(
            requests.ContrastiveDivergence,
            "unibayes_native.unnormalized.contrastive_divergence",
            refusals.why_not_fitted,
        ),
        Method(requests.ABC, "unibayes_native.abc", refusals.why_no_abc),
        Method(requests.MMD, "unibayes_native.mmd.estimator", refusals.why_no_mmd),
    )
    resumable = (requests.NUTS, requests.Metropolis, requests.Gibbs)
    splits_steps = True
    version = version("unibayes")
    compile = staticmethod(_compile)
    program = staticmethod(_program)

    def ascents(
        self, density: LogDensity, starts: np.ndarray, tolerance: float, cores: int
    ) -> Ascents:
        from unibayes_native.ascent.ascents import Lbfgs

        return Lbfgs(density, starts, tolerance, cores)

    def gibbs_steps(self, model: Model) -> dict[str, str]:
        from unibayes_native.mcmc.full_conditionals import exact_updates, steps_of

        return steps_of(model, exact_updates(model))

    def log_density(self, model: Model, point: Mapping[str, np.ndarray]) -> float:
        x = np.concatenate([[], *(np.ravel(point[latent.name]) for latent in model.latents)])
        return float(_log_joint_program(model)(x)[0]) if np.isfinite(x).all() else -np.inf


@hookimpl
def unibayes_backends() -> list[Native]:
    return [Native()]
