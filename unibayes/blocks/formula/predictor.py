"""A formula's right side as an expression: fixed terms, smooths, varying effects and offsets."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from unibayes.blocks.declaring import fitted, size_of
from unibayes.blocks.formula.design import code
from unibayes.blocks.formula.evaluation import evaluate
from unibayes.blocks.formula.fixed_effects import Units, fixed_effects
from unibayes.blocks.formula.missing_predictors import impute
from unibayes.blocks.formula.monotonic import count_steps, with_shares
from unibayes.blocks.formula.parsing import Terms, Varying
from unibayes.blocks.formula.scope import Factor, Scope, storable
from unibayes.blocks.formula.variable import TENSORS, Term, Variable, name_of_term
from unibayes.blocks.hilbert_gp import gp
from unibayes.blocks.splines import spline, tensor_product
from unibayes.blocks.varying_effects import Covariance, covariance
from unibayes.errors import ModelError, suggest
from unibayes.graph import Value

_OPTIONS: dict[str, tuple[str, ...]] = {
    "s": ("bs", "by", "k", "period"),
    "gp": ("box", "by", "k", "nu"),
    **dict.fromkeys(TENSORS, ("by", "k")),
}
_IS_CYCLIC = {"tp": False, "cr": False, "ps": False, "cc": True, "cp": True}
"""mgcv's bases. All penalise curvature, so they differ here only in whether their ends meet."""
_MOST_VARYING = 50


class Predictor(NamedTuple):
    value: Value
    """For each row, or one value for all."""
    variance: Value | None
    """Of the varying effects that are to be averaged over, and that `value` leaves out."""
    level: Value
    """What centring took from `value`, if it has no intercept to make up for that."""


def offset_of(terms: Terms, scope: Scope) -> Value:
    return sum(scope.numbers(variable.arguments[0]) for variable in terms.offsets)


def lacking_contrasts(sides: list[Terms]) -> set[Variable]:
    """The variables that, as factors, would somewhere have a coefficient for every level."""
    found = {by for x in sides for smooth in x.smooths if (by := smooth.keywords.get("by"))}
    for terms in [x.fixed for x in sides] + [part.terms for x in sides for part in x.varying]:
        present = set(map(frozenset, terms))
        found |= {x for term in present for x in term if term - {x} not in present}
    return found


def predictor(
    terms: Terms,
    scope: Scope,
    prefix: str,
    units: Units,
    groups: Mapping[str, str],
    *,
    hides_intercept: bool = False,
) -> Predictor:
    """Declare the latents of a right side, with `prefix` before their names.

    `groups` says, for each grouping, whether a row's group is "given", "typical" or "average".
    """
    fixed = _with_straight_parts(terms, scope)
    given = [x.group for x in terms.varying if groups[name_of_term(x.group)] == "given"]
    count_steps(fixed, scope)
    impute(fixed, given, scope)
    coded = with_shares(code(fixed, scope, full_rank=True), scope, prefix)
    value, level = fixed_effects(coded, scope, prefix, units, hides_intercept=hides_intercept)
    for smooth in terms.smooths:
        value = value + _smooth(smooth, scope, prefix, units, has_intercept=() in fixed)
    variance = None
    for varying in terms.varying:
        spread, kind = (
            _covariance(varying, scope, prefix, units),
            groups[name_of_term(varying.group)],
        )
        if kind == "given":
            value = value + spread.effects(*scope.groups(varying.group))
        elif kind == "average":
            variance = spread.variance() + (0 if variance is None else variance)
    return Predictor(value + offset_of(terms, scope) if terms.offsets else value, variance, level)


def _with_straight_parts(terms: Terms, scope: Scope) -> list[Term]:
    """The fixed terms, and those that a smooth's penalty would leave free."""
    fixed = {frozenset(term): term for term in terms.fixed}
    for smooth in terms.smooths:
        parts = _straight_parts(smooth)
        if by := smooth.keywords.get("by"):
            # A number multiplies the whole curve. A factor's levels differ from the first one's.
            shared = parts if isinstance(scope.variable(by), Factor) else []
            parts = [*shared, (by,), *((*part, by) for part in parts)]
        for part in parts:
            fixed.setdefault(frozenset(part), part)
    return list(fixed.values())


def _straight_parts(smooth: Variable) -> list[Term]:
    inputs = smooth.arguments
    if smooth.function in TENSORS:
        return [x for size in (1, 2, 3) for x in itertools.combinations(inputs, size)]
    return [(x,) for x in inputs] if smooth.function == "s" and not _is_cyclic(smooth) else []


def _is_cyclic(smooth: Variable) -> bool:
    basis = getattr(smooth.keywords.get("bs", Variable("'tp'")).tree, "value", None)
    if basis not in _IS_CYCLIC:
        raise ModelError(
            f"{smooth.name} takes a `bs` among {', '.join(_IS_CYCLIC)}. For a varying intercept "
            "write (1 | g), and for a curve for each group s(x, by=g)."
        )
    return _IS_CYCLIC[basis] or "period" in smooth.keywords


def _smooth(
    smooth: Variable, scope: Scope, prefix: str, units: Units, *, has_intercept: bool
) -> Value:
    kind, keywords = str(smooth.function), smooth.keywords
    for key in keywords:
        if key not in _OPTIONS[kind]:
            raise ModelError(f"{smooth.name} has no option {key!r}. {suggest(key, _OPTIONS[kind])}")
    by = keywords.pop("by", None)
    keywords.pop("bs", None)
    shown = [x.name for x in smooth.arguments] + ([f"by={by.name}"] if by else [])
    name = scope.free(f"{prefix}{kind}({', '.join(shown)})", ["_weight"])
    options: dict[str, Any] = {
        key: evaluate(x, scope.table, f"{name} {key}") for key, x in keywords.items()
    }
    multiplier, size = None, 1.0
    if by and isinstance(variable := scope.variable(by), Factor):
        options["by"] = variable.levels[variable.codes]
    elif by:
        multiplier = scope.numbers(by)
        size = float(fitted(f"{name}_by_size", size_of(multiplier)))
    inputs = tuple(scope.numbers(x) for x in smooth.arguments)
    if kind == "s":
        if _is_cyclic(smooth) and "period" not in options:  # As in mgcv, the data's ends meet.
            options["period"] = float(fitted(f"{name}_period", np.ptp(inputs[0]) or 1))
        curve = spline(name, inputs, linear=False, scale=units.spread / size, **options)
    elif kind in TENSORS:
        curve = tensor_product(name, inputs, scale=units.spread / size, **options)
    else:
        curve = gp(name, inputs, centred=has_intercept, scale=units.spread / size, **options)
    return curve if multiplier is None else curve * multiplier


def _covariance(varying: Varying, scope: Scope, prefix: str, units: Units) -> Covariance:
    coded, group = code(varying.terms, scope), name_of_term(varying.group)
    matrices = [term.matrix(term.numbers) for term in coded]
    if (count := sum(x.shape[1] for x in matrices)) > _MOST_VARYING:
        raise ModelError(
            f"Each {group!r} would have {count} effects, and {_MOST_VARYING} is the most. For a "
            f"factor f with many levels, write (1 | {group}) + (1 | {group}:f)."
        )
    pairs = zip(coded, matrices, strict=True)
    labels = [term.column_name(j) for term, x in pairs for j in range(x.shape[1])]
    name = storable(prefix + group)
    if scope.free(name, ["_sd"]) != name:  # A second term of the same groups.
        name = f"{name}_{coded[-1].name}"
    name = scope.free(name, ["_sd", "_effect"])
    sd, chol = (scope.priors.get(f"{name}_{part}") for part in ("sd", "chol"))
    columns = np.hstack([x.toarray() for x in matrices])
    return covariance(name, columns, labels, varying.correlated, units.spread, sd, chol)
