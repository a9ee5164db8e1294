"""Laplace's approximation (Tierney and Kadane 1986).

With h the log joint of d unconstrained coordinates, m its mode and H minus its Hessian there, the
posterior is taken to be Normal(m, H⁻¹), and

    log Z = h(m) + (d / 2) log 2π - (1 / 2) log det H.

It is checked by the importance weights of its own draws (Yao, Vehtari, Simpson and Gelman 2018).
"""

import math
from collections.abc import Iterator

import numpy as np

from unibayes.algorithms.optimize.curvature import Curvature
from unibayes.algorithms.optimize.multistart import Search, search
from unibayes.density import unused_name
from unibayes.engine import Context, Draws
from unibayes.engine.compiler import Compile
from unibayes.engine.requests.optimization import RESTARTS, Laplace
from unibayes.errors import InferenceError
from unibayes.language import Model
from unibayes.numerics.psis import pareto_k
from unibayes.results import Problem

_CHECK_DRAWS = 4000
_MOST_PARETO_K = 0.7
_LEAST_ESS_SHARE = 0.1
_MOST_EVIDENCE_GAP = 0.2
_MOST_MASS_ELSEWHERE = 0.01


def approximate(model: Model, request: Laplace, context: Context, compile: Compile) -> Draws:
    objective = compile(model, jacobian=True)
    found = search(model, objective, RESTARTS, context, explore=True, by_mass=True)
    if found.faults:
        cause, remedy = found.faults[0].words("posterior")
        raise InferenceError(f"{model.name!r} has no Laplace approximation: {cause}. {remedy}.")
    at, space = found.best.curvature, found.space
    assert at is not None
    for_draws, for_check = context.generators(2, stream=1)
    x = at.x + for_draws.standard_normal((1, request.draws, space.size)) @ at.root.T
    check, doubts = _importance_check(at, space.labels, for_check)
    coordinate = unused_name(model, "coordinate")
    return Draws(
        space.constrain(x),
        attrs=found.attrs | {"log_evidence": at.log_mass} | check,
        notes=objective.notes,
        problems=[*found.problems("posterior"), *_other_modes(found, at), *doubts],
        groups={
            "optimization": found.trace_group(model),
            "approximation": {
                "latent": ((coordinate,), np.array(space.labels, dtype=object)),
                "mean": ((coordinate,), at.x),
                "covariance": ((coordinate, f"{coordinate}_2"), at.root @ at.root.T),
            },
        },
    )


def _importance_check(
    at: Curvature, labels: list[str], rng: np.random.Generator
) -> tuple[dict[str, float], list[Problem]]:
    """The measures to record, and a problem if they are poor."""
    from scipy.special import logsumexp, softmax

    z = rng.standard_normal((_CHECK_DRAWS, len(at.x)))
    offsets = z @ at.root.T
    # Each is 0 if the posterior is normal, and their mean on the natural scale is Z over ours.
    log_weights = at.surface.log_densities(at.x + offsets) - at.log_density + (z**2).sum(1) / 2
    weights = softmax(log_weights)
    k, share = float(pareto_k(log_weights)), float(1 / (weights**2).sum() / _CHECK_DRAWS)
    gap = float(logsumexp(log_weights) - math.log(_CHECK_DRAWS))
    measures = {"pareto_k": k, "ess_share": share, "log_evidence_gap": gap}
    if k <= _MOST_PARETO_K and share >= _LEAST_ESS_SHARE and abs(gap) <= _MOST_EVIDENCE_GAP:
        return measures, []
    standard = offsets / np.linalg.norm(at.root, axis=1)
    misfit = np.abs(weights @ standard) + np.abs(weights @ standard**2 - 1)
    cause = (
        f"the normal approximation is poor: its importance weights have Pareto k {k:.2f}, keep "
        f"{share:.0%} of the draws, and move the log evidence by {gap:+.2f}"
    )
    return measures, [
        Problem(labels[misfit.argmax()], cause, "Use NUTS, and bridge for the evidence")
    ]


def _other_modes(found: Search, at: Curvature) -> Iterator[Problem]:
    """Draws around one mode cannot see another, but the other optimisations may have."""
    spread = np.linalg.norm(at.root, axis=1)
    for ascent in found.ascents:
        other, distance = ascent.curvature, np.abs(ascent.x - at.x) / spread
        if other is None or not ascent.is_stationary or distance.max() < 1:
            continue
        if other.is_firm.all() and other.log_mass - at.log_mass > np.log(_MOST_MASS_ELSEWHERE):
            yield Problem(
                found.space.labels[distance.argmax()],
                "the posterior has several modes, and the approximation covers only one",
                "Use SMC, or `ordered=True` if the modes are a mixture's relabellings",
            )
            return
