"""The Bayesian information criterion (Schwarz 1978): BIC = -2 log L + k log n.

L is the likelihood at its mode, with random effects integrated out; k counts the free coordinates
that remain, and n the observations. A count of trials is as many observations as it has trials.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unibayes import dist, graph, results
from unibayes.algorithms.likelihood.marginal import likelihood_of
from unibayes.density.terms import count_observations, term_of
from unibayes.engine import Context, as_count
from unibayes.engine.requests.optimization import MLE
from unibayes.errors import InferenceError, ModelError
from unibayes.inference.infer import infer_quietly
from unibayes.inference.queries import log_density
from unibayes.language import Model, require_model
from unibayes.passes.marginalize import whole_model
from unibayes.passes.random_effects import random_effects
from unibayes.results import Verdict

# The faults of a mode that leave k or L undefined.
_FATAL = ("flat", "unbounded", "unconverged")
_OF_TRIALS = (dist.Binomial, dist.BetaBinomial, dist.Multinomial, dist.DirichletMultinomial)
_HOW = {"quadrature": " by quadrature", "laplace": " by Laplace's method"}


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
    integration: str | None = None
    """How `random` were integrated out: "exact", "quadrature" or "laplace"."""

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
        if self.random:
            how = _HOW.get(str(self.integration), "")
            title += f", with {', '.join(self.random)} integrated out{how}"
        return "\n".join([title, *(f"  - {note}" for note in self.notes)])


def bic(
    model: Model,
    *,
    random: str | Sequence[str] | None = None,
    n_obs: int | None = None,
    nodes: int | None = None,
    restarts: int | None = None,
    backend: str = "native",
    seed: int | np.random.Generator | None = None,
) -> BIC:
    """-2 log L + k log n, at the maximum of the likelihood. Priors give only their supports.

    It refuses if the random effects cannot be integrated out, or if the likelihood is unbounded or
    has a flat direction.

    >>> @ub.model
    ... def coin(heads):
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), heads)
    >>> print(ub.bic(coin(7), seed=1))
    BIC 6.377 (log likelihood -1.691, k 1, n 20; AIC 5.381)

    Args:
        model: what a call of a model function gave.
        random: the latents to integrate out and not count. By default, those that have a
            hyperparameter or stand in for missing values. Discrete latents are always summed out.
        n_obs: n. By default each row counts as often as its weight says, a count of trials as its
            trials, and a lone joint outcome as its elements. R counts rows.
        nodes: of quadrature for each random effect, as in `MLE`; 1 is Laplace's method.
        restarts: optimisations from other starting points, after the first, as in `MLE`.
        backend: whose density and derivatives are used.
        seed: for the starting points.
    """
    model, request = require_model(model), MLE(restarts=restarts, random=random, nodes=nodes)
    model.require_fittable()
    effects = random_effects(model, request.random)
    if not (count := _count(whole_model(model))):
        raise ModelError(f"{model.name!r} has no observed outcome, so it has no BIC.")
    n = count if n_obs is None else as_count("n_obs", n_obs, 1)
    notes = _doubts(model, effects) + _doubts_of_count(model) * (n_obs is None)
    if not any(x.value.size for x in model.latents if x.name not in effects):
        value, how = _without_parameters(model, effects, request.nodes, backend)
        return BIC(value, 0, n, effects, tuple(notes), how if effects else None)

    if n_obs is None and n == 1 and not whole_model(model).observed:
        raise ModelError(
            f"The likelihood of {model.name!r} is one factor, so BIC would charge nothing for its "
            "parameters. Give `n_obs=`, the number of observations in it."
        )
    fit = infer_quietly(model, request, backend=backend, seed=seed, log_likelihood=False)
    problems = results.json_attribute(fit, "problems", [])
    for kind, (_, cause, remedy) in zip(
        results.json_attribute(fit, "faults", []), problems, strict=False
    ):
        if kind in _FATAL:
            raise InferenceError(f"{model.name!r} has no BIC: {cause}. {remedy}.")
    notes += [cause for _, cause, _ in problems]
    attrs, ways = results.attributes(fit), results.json_attribute(fit, "integration", {}).values()
    roughest = next((x for x in ("laplace", "quadrature", "exact") if x in ways), None)
    return BIC(
        float(attrs["objective"]), int(attrs["n_params"]), n, effects, tuple(notes), roughest
    )


def _without_parameters(
    model: Model, effects: tuple[str, ...], nodes: int | None, backend: str
) -> tuple[float, str]:
    """The log likelihood, and how the effects were integrated out."""
    likelihood = likelihood_of(model, effects, backend == "native")
    if likelihood.mixed:
        best = likelihood.mixed.maximize(0, nodes, Context(0))
        best.require_accurate()
        return best.search.best.log_density, best.integration
    marginal = likelihood.exact.model
    point = {latent.name: np.zeros(latent.shape) for latent in marginal.latents}
    return log_density(marginal, point, backend=backend), "exact"


def _count(model: Model) -> int:
    """n. Counting trials makes it the same whether they are given one by one or added up."""
    count = count_observations(model.factors)
    for outcome in model.observed:
        term = term_of(outcome)
        trials = _trials(outcome.distribution)
        each = np.broadcast_to(1 if trials is None else trials, outcome.batch_shape)
        each = each.ravel() if term.rows is None else each.flat[term.rows]
        if len(each) == 1 and trials is None and outcome.distribution.event_shape:
            each = np.ravel(outcome.value == outcome.value)
        count += round(np.sum(each * (1 if term.weights is None else term.weights.ravel())))
    return count


def _trials(law: dist.Distribution) -> np.ndarray | None:
    """For each member of the batch. A mixture or a truncation has those of the family inside it."""
    if isinstance(law, _OF_TRIALS):
        known = graph.numbers_of(law.n)
        return np.broadcast_to(1 if known is None else known, law.batch_shape)
    for value in law.parameters.values():
        for inner in value if isinstance(value, list | tuple) else [value]:
            if isinstance(inner, dist.Distribution):
                has_components_axis = isinstance(law, dist.Mixture) and inner is value
                trials = _trials(inner)
                return trials.max(-1) if has_components_axis and trials is not None else trials
    return None


def _doubts(model: Model, effects: tuple[str, ...]) -> list[str]:
    densities = {x.name: x.distribution for x in model.outcomes if x.value is not None}
    densities |= {name: model.latent(name).prior for name in effects}
    return [
        f"the density of {name!r} is not normalised, so log L lacks a constant"
        for name, density in densities.items()
        if not density._is_normalized
    ]


def _doubts_of_count(model: Model) -> list[str]:
    return [
        f"n counts each term of the factor {factor.name!r} as one observation; if a term sums "
        "several, give `n_obs=`"
        for factor in model.factors
        if factor.likelihood and factor.joins is None
    ]
