"""The whole posterior of a conjugate model."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.density import (
    Settings,
    as_point,
    log_joint,
    or_minus_infinity,
    require_likelihood,
    terms,
)
from unibayes.density.terms import add_up
from unibayes.dist import Distribution
from unibayes.errors import InferenceError, ModelError, UnsupportedError, suggest
from unibayes.graph import Expr
from unibayes.language import Latent, Model, Outcome, require_model
from unibayes.passes.conjugacy.continuous import Continuous
from unibayes.passes.conjugacy.elements import Mismatch, blame, filled, is_flat
from unibayes.passes.conjugacy.flat_priors import require_proper, with_flat_priors_restated
from unibayes.passes.conjugacy.marginals import marginal, predictive


class Posterior:
    """The posterior of all of a model's latents. It raises UnsupportedError if there is none."""

    def __init__(self, model: Model) -> None:
        self.model = model
        restated = with_flat_priors_restated(model)
        self._solved = Continuous(restated, restated.latents)
        require_proper(self._solved)

    @cached_property
    def log_evidence(self) -> float:
        """The log marginal likelihood, with every constant. A flat prior counts as 1."""
        if any(map(is_flat, self._solved.latents)):
            return self._log_joint_over_posterior()
        held = {site.name for site in self._solved.sites}
        rest = tuple(site for site in self.model.sites if site.name not in held)
        others = [term.total() for term in terms(Model(self.model.name, rest, self.model.coords))]
        total = or_minus_infinity(add_up([self._solved.log_integral(), *others]))
        return float(graph.evaluate([total])[0])

    @cached_property
    def posterior(self) -> Mapping[str, Distribution]:
        """Each latent's marginal posterior, by name."""
        return _Marginals(self._possible)

    def predictive(self, name: str) -> Distribution:
        """The posterior predictive of a new value at each row of an outcome, taken one by one."""
        outcomes = {outcome.name: outcome for outcome in self.model.outcomes}
        if name not in outcomes:
            raise ModelError(
                f"{self.model.name!r} has no outcome {name!r}. {suggest(name, outcomes)}"
            )
        return _or_refuse(predictive, self._possible, outcomes[name])

    def log_prob(self, point: Mapping[str, Any]) -> float:
        """The log density of the joint posterior, at a value of every latent."""
        values = {name: value[None] for name, value in as_point(self.model, point).items()}
        return float(self.log_probs(values)[0])

    def sample(self, count: int, *, seed: Any = None) -> dict[str, np.ndarray]:
        """Independent joint draws of the latents, along a first axis."""
        drawn = self._possible.draw(Settings(self.model, {}, count), np.random.default_rng(seed))
        return {latent.name: drawn[latent.name] for latent in self.model.latents}

    def log_probs(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """`log_prob` at each of several points, laid out as `sample` gives them."""
        settings = Settings(self.model, draws, len(next(iter(draws.values()), [None])))
        return settings.evaluate(self._log_density)

    def _log_joint_over_posterior(self) -> float:
        """At a point in the bulk; it is the same at all."""
        solved = self._solved
        point = {x.value: filled(law._typical(), x.shape) for x, law in solved.posteriors.items()}
        ratio = or_minus_infinity(log_joint(self.model) - solved.log_density())
        (ratio,) = graph.substitute(graph.substitute([ratio], solved.means), point)
        return float(graph.evaluate([ratio])[0])

    @property
    def _possible(self) -> Continuous:
        """The solution, unless the data rule out every value of the latents."""
        if not np.isfinite(self.log_evidence):
            raise InferenceError(
                f"{self.model.name!r} has no posterior: its log evidence is {self.log_evidence}. "
                "Look for an outcome that cannot occur, such as a count with no exposure."
            )
        return self._solved

    @cached_property
    def _log_density(self) -> Expr:
        return or_minus_infinity(self._possible.log_density())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model,)

    def __repr__(self) -> str:
        lines = [f"Exact posterior of {self.model.name}: log evidence {self.log_evidence:.6f}"]
        for latent in self.model.latents if np.isfinite(self.log_evidence) else ():
            try:
                lines.append(f"  {latent.name} ~ {self.posterior[latent.name]!r}")
            except UnsupportedError:
                lines.append(f"  {latent.name}: its elements are of several families")
        return "\n".join(lines)


def conjugate(model: Model) -> Posterior:
    """The exact posterior, predictives and evidence of a conjugate model.

    Any other model raises UnsupportedError, which names the term in the way.

    >>> @ub.model
    ... def coin():
    ...     ub.observe("tails", dist.Binomial(20, 1 - ub.latent("p", dist.Beta(1, 1))), 13)
    >>> ub.conjugate(coin()).posterior["p"]
    Beta(8, 14)
    """
    require_likelihood(model := require_model(model), "An exact posterior")
    try:
        return Posterior(model)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"{model.name!r} is not conjugate: {error}. {_advice(model)}."
        ) from None


def why_not_conjugate(model: Model) -> str | None:
    """What keeps a model from being conjugate, and what would work; None if it is."""
    try:
        Posterior(model)
    except UnsupportedError as error:
        return f"{error}. {_advice(model)}"
    return None


def _advice(model: Model) -> str:
    if discrete := [latent.name for latent in model.latents if latent.is_discrete]:
        return f"Try ub.marginalize(model, {discrete}), and then ub.infer by NUTS"
    return "Use ub.infer by NUTS; ub.marginalize can first take out the latents that are conjugate"


def _or_refuse(
    find: Callable[[Continuous, Any], Distribution], solved: Continuous, site: Latent | Outcome
) -> Distribution:
    try:
        return find(solved, site)
    except Mismatch as reason:
        raise UnsupportedError(
            f"There is no closed form: {blame(site, reason)}. Use the draws of ub.Exact."
        ) from None


class _Marginals(Mapping[str, Distribution]):
    """Works each one out when it is asked for, since a covariance matrix may be large."""

    def __init__(self, solved: Continuous) -> None:
        self._solved, self._latents = solved, {x.name: x for x in solved.latents}
        self._found: dict[str, Distribution] = {}

    def __getitem__(self, name: str) -> Distribution:
        if name not in self._found:
            self._found[name] = _or_refuse(marginal, self._solved, self._latents[name])
        return self._found[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._latents)

    def __len__(self) -> int:
        return len(self._latents)

    def __repr__(self) -> str:
        return repr(dict(self))
