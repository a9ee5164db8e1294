"""The model of one table under a formula."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes import dist, graph
from unibayes import math as m
from unibayes.blocks.declaring import declare, object_to_fitting
from unibayes.blocks.formula.families import FAMILIES
from unibayes.blocks.formula.fixed_effects import WIDTH, Units, suited
from unibayes.blocks.formula.outcome import Response, read_response, units_of
from unibayes.blocks.formula.parsing import FACTORS, Terms, Variable, name_of_term
from unibayes.blocks.formula.predictor import Predictor, offset_of, predictor
from unibayes.blocks.formula.scope import Scope, storable
from unibayes.blocks.formula.table import Table
from unibayes.dist import Distribution
from unibayes.errors import ModelError, UnsupportedError, suggest
from unibayes.graph import Value
from unibayes.language import Latent, deterministic, dim, observe
from unibayes.language.recorder import current

_GROUPS = ("given", "typical", "average")
_NODES = 40


@dataclass(frozen=True)
class Regression:
    """A formula that has been read. Calling it declares its model."""

    outcome: Variable
    additions: Mapping[str, Variable]
    terms: Terms
    family: str
    parameters: Mapping[str, Terms]
    priors: Mapping[str, Distribution]

    def __call__(self, data: Any, *, groups: str | Mapping[str, str] = "given") -> None:
        family, kinds = FAMILIES[self.family], self._kinds_of_groups(groups)
        shown = self.outcome.arguments[0] if self.outcome.function in FACTORS else self.outcome
        scope = Scope(Table(data), self.priors, storable(shown.name))
        response = read_response(self.outcome, self.additions, family.kind, scope)
        units = units_of(response, family.kind, offset_of(self.terms, scope), scope)

        given: dict[str, Value] = {} if response.trials is None else {"trials": response.trials}
        if family.kind == "categorical":
            mean = self._logits(response, scope, kinds)
        else:
            is_ordinal = family.kind == "ordinal"
            mean = predictor(self.terms, scope, "", units, kinds, hides_intercept=is_ordinal)
            if is_ordinal:
                given["cutpoints"] = _cutpoints(response, scope, mean.level)
        for key, parameter in family.parameters.items():
            if key not in self.parameters:
                name = scope.free(key)
                given[key] = declare(name, scope.priors.get(name), parameter.prior(units.spread))
                continue
            usual = Units(float(parameter.usual(units.spread)))
            linked = predictor(self.parameters[key], scope, f"{key}_", usual, kinds)
            _require_no_average(linked, f"of {key!r}")
            given[key] = parameter.inverse_link(linked.value)

        if mean.variance is None:
            distribution = family.distribution(mean.value, **given)
        else:
            distribution = self._averaged(mean, given)
        name, rows, upper = scope.outcome, scope.table.rows, response.upper
        observe(name, distribution, response.values, shape=rows, upper=upper, weights=scope.weights)
        _require_priors_used(scope)

    def _kinds_of_groups(self, groups: str | Mapping[str, str]) -> dict[str, str]:
        sides = (self.terms, *self.parameters.values())
        names = [name_of_term(x.group) for terms in sides for x in terms.varying]
        asked = groups if isinstance(groups, Mapping) else dict.fromkeys(names or [""], groups)
        for name, kind in asked.items():
            if kind not in _GROUPS:
                raise ModelError(f"`groups` cannot be {kind!r}. {suggest(kind, _GROUPS)}")
            if name and name not in names:
                raise ModelError(f"The formula has no grouping {name!r}. {suggest(name, names)}")
            if name and kind != "given":
                object_to_fitting(f"groups={kind!r} serves prediction. Fit without `groups=`.")
        return {name: asked.get(name, "given") for name in names}

    def _logits(self, response: Response, scope: Scope, kinds: Mapping[str, str]) -> Predictor:
        """A linear predictor for each level of the outcome, and 0 for the first."""
        assert response.levels is not None
        logits = [np.zeros(scope.table.rows)]
        for level in response.levels[1:]:
            linked = predictor(self.terms, scope, storable(f"{level}_"), Units(), kinds)
            _require_no_average(linked, "of a categorical outcome")
            logits.append(linked.value)
        return Predictor(m.stack(logits, -1), None, 0.0)

    def _averaged(self, mean: Predictor, given: Mapping[str, Value]) -> Distribution:
        """The outcome's law over all groups: a mixture, by Gauss-Hermite quadrature."""
        family = FAMILIES[self.family]
        if self.family == "normal":
            return dist.Normal(mean.value, m.sqrt(mean.variance + given["scale"] ** 2))
        nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
        weights /= weights.sum()
        eta = graph.as_expr(mean.value)[..., None] + m.sqrt(mean.variance)[..., None] * nodes
        if family.kind == "ordinal":
            codes = np.arange(len(given["cutpoints"]) + 1.0)
            masses = m.exp(family.distribution(eta[..., None], **given).log_prob(codes))
            return dist.Categorical(m.sum(masses * weights[:, None], -2))
        by_node = {key: value[..., None] for key, value in given.items()}
        return dist.Mixture(weights, family.distribution(eta, **by_node))


def _cutpoints(response: Response, scope: Scope, level: Value) -> Value:
    """Cutpoints for the centred linear predictor. Those on the user's scale are `level` higher."""
    assert response.levels is not None
    levels = [*response.levels, *["?"] * (2 - len(response.levels))]  # New rows may show fewer.
    axis, name = f"{scope.outcome}_cut", scope.free("cutpoints")
    dim(axis, [f"{low}|{high}" for low, high in itertools.pairwise(levels)])
    shift = m.sum(level)
    is_centred = graph.is_symbolic(shift) and name not in scope.priors
    own = f"{name}_centred" if is_centred else name
    prior = suited(own, scope.priors.get(own), (len(levels) - 1,))
    cutpoints = declare(own, prior, dist.Normal(0, 2 * WIDTH), dims=axis, ordered=True)
    if not is_centred:
        return cutpoints - shift if graph.is_symbolic(shift) else cutpoints
    deterministic(name, cutpoints + shift, dims=axis)
    return cutpoints


def _require_no_average(linked: Predictor, whose: str) -> None:
    if linked.variance is not None:
        raise UnsupportedError(
            f"The varying effects {whose} cannot be averaged over. Predict copies of each row "
            "under new labels of the groups, and average those."
        )


def _require_priors_used(scope: Scope) -> None:
    """Refuse a prior that no latent has taken, rather than leave a default in its place."""
    recorder = current("formula")
    latents = [x for x in recorder.sites.values() if isinstance(x, Latent)]
    taken = {x.name for x in latents if not x.has_default_prior}
    names = {x.name for x in latents if x.has_default_prior or x.name in scope.priors}
    names |= {name.removesuffix("_centred") for name in names}
    for name in scope.priors.keys() - taken:
        advice = suggest(name, names - {name})
        if name in names:
            advice = f"It follows from others, so give them priors instead. {advice}"
        object_to_fitting(f"The formula cannot take a prior for {name!r}. {advice}")
