"""The Bayesian information criterion (Schwarz 1978): BIC = -2 log L + k log n.

L is the likelihood at its mode, with random effects integrated out; k counts the free coordinates
that remain, and n the observed terms.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unibayes import results
from unibayes.density.terms import count_observations
from unibayes.engine import as_count
from unibayes.engine.requests.optimization import MLE, RESTARTS
from unibayes.errors import InferenceError, ModelError
from unibayes.inference.infer import infer_quietly
from unibayes.inference.queries import log_density
from unibayes.language import Model, require_model
from unibayes.passes.likelihood import likelihood_model, random_effects
from unibayes.results import Verdict

# The faults of a mode that leave k or L undefined.
_FATAL = ("flat", "unbounded", "unconverged")


@dataclass(frozen=True, repr=False, eq=False)
class BIC(Verdict):
    """A model's BIC, and what it was made from. Lower is better."""

    log_likelihood: float
    n_params: int
    n_obs: int
    random: tuple[str, ...] = ()
    """The latents that were integrated out."""
    notes: tuple[str, ...] = ()
    """Reasons to doubt it, such as a mode on a boundary."""

    @property
    def value(self) -> float:
        return -2 * self.log_likelihood + self.n_params * math.log(self.n_obs)

    @property
    def aic(self) -> float:
        return -2 * self.log_likelihood + 2 * self.n_params

    def __str__(self) -> str:
        title = (
            f"BIC {self.value:.3f} (log likelihood {self.log_likelihood:.3f}, k {self.n_params}, "
            f"n {self.n_obs}; AIC {self.aic:.3f})"
        )
        title += f", with {', '.join(self.random)} integrated out" * bool(self.random)
        return "\n".join([title, *(f"  - {note}" for note in self.notes)])


def bic(
    model: Model,
    *,
    random: str | Sequence[str] | None = None,
    n_obs: int | None = None,
    restarts: int = RESTARTS,
    backend: str = "native",
    seed: int | np.random.Generator | None = None,
) -> BIC:
    """-2 log L + k log n, at the maximum of the likelihood. Priors give only their supports.

    It refuses if the random effects cannot be integrated out, or if the likelihood is unbounded or
    has a flat direction.

    Args:
        model: what a call of a model function gave.
        random: the latents to integrate out and not count. By default, those whose prior depends
            on a latent that no outcome uses directly. Discrete latents are always summed out.
        n_obs: n, if it is not the number of observed terms; a joint outcome is one term.
        restarts: optimisations from other starting points, after the first.
        backend: whose density and derivatives are used.
        seed: for the starting points.
    """
    request = MLE(restarts=restarts, random=random)
    effects = random_effects(require_model(model), request.random)
    terms = count_observations(model.sites)
    if not terms:
        raise ModelError(f"{model.name!r} has no observed outcome, so it has no BIC.")
    n = terms if n_obs is None else as_count("n_obs", n_obs, 1)
    marginal, notes = likelihood_model(model, effects), _doubts(model, effects)
    if n_obs is None:
        notes += _doubts_of_count(model, n)
    if not any(latent.value.size for latent in marginal.latents):
        point = {latent.name: np.zeros(latent.shape) for latent in marginal.latents}
        return BIC(log_density(marginal, point, backend=backend), 0, n, effects, tuple(notes))

    fit = infer_quietly(
        marginal, request, random=(), backend=backend, seed=seed, log_likelihood=False
    )
    problems = results.json_attribute(fit, "problems", [])
    for kind, (_, cause, remedy) in zip(
        results.json_attribute(fit, "faults", []), problems, strict=False
    ):
        if kind in _FATAL:
            raise InferenceError(f"{model.name!r} has no BIC: {cause}. {remedy}.")
    notes += [cause for _, cause, _ in problems]
    attrs = results.attributes(fit)
    return BIC(float(attrs["objective"]), int(attrs["n_params"]), n, effects, tuple(notes))


def _doubts(model: Model, effects: tuple[str, ...]) -> list[str]:
    densities = {x.name: x.distribution for x in model.outcomes if x.value is not None}
    densities |= {name: model.latent(name).prior for name in effects}
    return [
        f"the density of {name!r} is not normalised, so log L lacks a constant"
        for name, density in densities.items()
        if not density._is_normalized
    ]


def _doubts_of_count(model: Model, n: int) -> list[str]:
    if n == 1:
        return ["n is 1, so parameters cost nothing; give `n_obs=` if the outcome is joint"]
    return [
        f"n counts each term of the factor {factor.name!r} as one observation; if a term sums "
        "several, give `n_obs=`"
        for factor in model.factors
        if factor.likelihood and factor.joins is None
    ]
