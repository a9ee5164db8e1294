"""The model of one table under a formula."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unibayes import dist, graph
from unibayes import math as m
from unibayes.blocks.declaring import (
    as_auxiliary,
    declare,
    fitted,
    labels_of,
    object_to_fitting,
    priors_by_name,
)
from unibayes.blocks.formula.evaluation import columns_in
from unibayes.blocks.formula.families import Likelihood
from unibayes.blocks.formula.fixed_effects import WIDTH, Units
from unibayes.blocks.formula.outcome import Response, read_response, units_of
from unibayes.blocks.formula.over_groups import over_groups
from unibayes.blocks.formula.parsing import Parsed, Terms, parse
from unibayes.blocks.formula.predictor import Predictor, lacking_contrasts, offset_of, predictor
from unibayes.blocks.formula.scope import Scope, storable
from unibayes.blocks.formula.table import Table
from unibayes.blocks.formula.variable import FACTORS, Variable, name_of_term
from unibayes.dist import Distribution
from unibayes.errors import DataError, ModelError, suggest
from unibayes.graph import Value
from unibayes.language import Latent, deterministic, dim, index, observe
from unibayes.language.fitted import NeedsFit
from unibayes.language.recorder import current

_GROUPS = ("given", "typical", "average")


@dataclass(frozen=True)
class Regression:
    """A formula that has been read. Calling it declares its model."""

    text: str
    parsed: Parsed
    likelihood: Likelihood
    parameters: Mapping[str, Terms]
    priors: Mapping[str, Distribution]

    @property
    def __name__(self) -> str:
        return " ".join(self.text.split())

    def __call__(self, data: Any, *, groups: str | Mapping[str, str] = "given") -> None:
        table, (outcome, additions, terms, has_dot) = Table(data), self.parsed
        assert outcome is not None
        if has_dot:
            terms = parse(self.text, _other_columns(table, [outcome, *additions.values()])).terms
        sides = [terms, *self.parameters.values()]
        name = (outcome.arguments[0] if outcome.function in FACTORS else outcome).name
        scope = Scope(table, self.priors, storable(name), lacking_contrasts(sides))
        with priors_by_name(scope.priors):
            response = read_response(outcome, additions, self.likelihood.family.kind, scope)
            self._declare(response, terms, scope, _kinds_of_groups(groups, sides))
        _require_priors_used(scope)

    def _declare(
        self, response: Response, terms: Terms, scope: Scope, kinds: Mapping[str, str]
    ) -> None:
        units = units_of(response, self.likelihood, offset_of(terms, scope), scope)
        inputs: dict[str, Value] = dict(response.inputs)
        if self.likelihood.family.kind == "categorical":
            linked = {
                f"eta {i}": predictor(terms, scope, storable(f"{level}_"), units, kinds)
                for i, level in enumerate(response.levels[1:])
            }
        elif self.likelihood.family.kind == "ordinal":
            linked = {"eta": predictor(terms, scope, "", units, kinds, hides_intercept=True)}
            inputs["cutpoints"] = _cutpoints(response, scope, linked["eta"].level)
        else:
            linked = {"eta": predictor(terms, scope, "", units, kinds)}
        for key, parameter in self.likelihood.family.parameters.items():
            if key in self.parameters:
                usual = Units(float(parameter.usual(units.spread)))
                side = predictor(self.parameters[key], scope, f"{key}_", usual, kinds)
                linked[f"linked {key}"] = side
            elif key != "scale" or response.has_scale:
                inputs[key] = declare(scope.free(key), None, parameter.prior(units.spread))

        name, rows, upper = scope.outcome, scope.table.rows, response.upper
        law = self._law(inputs, linked, rows)
        observe(name, law, response.values, shape=rows, upper=upper, weights=scope.weights)

    def _law(
        self, given: Mapping[str, Value], linked: Mapping[str, Predictor], rows: int
    ) -> Distribution:
        inputs = {**given, **{key: x.value for key, x in linked.items()}}
        variances = {key: x.variance for key, x in linked.items() if x.variance is not None}
        law = self.likelihood(inputs)
        if isinstance(law, dist.Normal) and list(variances) == ["eta"]:
            return dist.Normal(law.loc, m.sqrt(law.scale**2 + variances["eta"]))
        return over_groups(self.likelihood, inputs, variances, rows) if variances else law


def _other_columns(table: Table, left: list[Variable]) -> list[str]:
    """What `.` stands for: the columns of the fitted table that the left side does not read."""
    used = {name for variable in left for name in columns_in(variable, table)}
    index(". column", names := [name for name in table if name not in used])
    if not (count := int(fitted(". columns", len(names)))):
        raise DataError("The table has no other column for `.` to stand for.")
    return labels_of(". column")[:count].tolist()


def _kinds_of_groups(groups: str | Mapping[str, str], sides: list[Terms]) -> dict[str, str]:
    names = [name_of_term(x.group) for terms in sides for x in terms.varying]
    asked = groups if isinstance(groups, Mapping) else dict.fromkeys(names or [""], groups)
    for name, kind in asked.items():
        if kind not in _GROUPS:
            raise ModelError(
                f"`groups` cannot be {kind!r}. {suggest(kind, _GROUPS)} For a new group, give its "
                "rows a label that the fit has not seen."
            )
        if name and name not in names:
            raise ModelError(f"The formula has no grouping {name!r}. {suggest(name, names)}")
        if name and kind != "given":
            object_to_fitting(f"groups={kind!r} serves prediction. Fit without `groups=`.")
    return {name: asked.get(name, "given") for name in names}


def _cutpoints(response: Response, scope: Scope, level: Value) -> Value:
    """Cutpoints for the centred linear predictor. Those on the user's scale are `level` higher."""
    axis, name = f"{scope.outcome}_cut", scope.free("cutpoints")
    dim(axis, [f"{low}|{high}" for low, high in itertools.pairwise(response.levels)])
    shift = m.sum(level)
    is_centred = graph.is_symbolic(shift) and name not in scope.priors
    own = f"{name}_centred" if is_centred else name
    cutpoints = declare(own, None, dist.Normal(0, 2 * WIDTH), dims=axis, ordered=True)
    if not is_centred:
        return cutpoints - shift if graph.is_symbolic(shift) else cutpoints
    deterministic(name, cutpoints + shift, dims=axis)
    as_auxiliary(own)
    return cutpoints


def _require_priors_used(scope: Scope) -> None:
    """Refuse a prior that no latent has taken, rather than leave a default in its place."""
    sites = current("formula").sites
    latents = [x for x in sites.values() if isinstance(x, Latent)]
    # A latent whose prior holds others, as a group's effects' does, is structure and takes none.
    taken = {
        x.name for x in latents if not (x.has_default_prior or graph.variables(x.expressions()))
    }
    names = {x.name for x in latents if x.has_default_prior}
    names |= {name.removesuffix("_centred") for name in names}
    for name in (name for name in scope.priors if name not in taken):
        advice = suggest(name, names - {name})
        if name in sites:
            advice = f"It follows from others, so give them priors instead. {advice}"
        # New rows may lack the level of the outcome that a name begins with.
        raise NeedsFit(f"The formula cannot take a prior for {name!r}. {advice}")
