"""The model of each `mi(x)`: a regression on the other predictors, with the formula's groups."""

import numpy as np

from unibayes.blocks.declaring import labels_of, object_to_fitting
from unibayes.blocks.formula.design import code
from unibayes.blocks.formula.evaluation import columns_in
from unibayes.blocks.formula.scope import Numeric, Scope, storable
from unibayes.blocks.formula.variable import Term, Variable
from unibayes.blocks.imputation import imputed
from unibayes.errors import ModelError

_MOST_LEVELS = 200


def impute(fixed: list[Term], groupings: list[Term], scope: Scope) -> None:
    """Declare the model of each, in which those that were imputed before it are predictors too."""
    variables = list(dict.fromkeys(variable for term in fixed for variable in term))
    gappy = [variable for variable in variables if variable.function == "mi"]
    for i, variable in enumerate(gappy):
        if variable in scope.variables:
            continue
        if scope.weights is not None:
            object_to_fitting(f"{variable.name} takes no weights. Repeat the rows instead.")
        if len(variable.arguments) != 1 or variable.keywords:
            raise ModelError(f"{variable.name} must hold one predictor, as in mi(x).")
        inner = variable.arguments[0]
        numbers = scope.numbers(inner, missing_ok=True)
        given = _complete_columns(variable, variables, scope)
        given += tuple(x.values for x in map(scope.variable, gappy[:i]) if isinstance(x, Numeric))
        groups = {name: labels_of(name)[codes] for name, codes in map(scope.groups, groupings)}
        values = imputed(scope.free(inner.name), numbers, given=given or None, groups=groups)
        is_seen = ~np.isnan(numbers)
        filled = np.where(is_seen, numbers, numbers[is_seen].mean() if is_seen.any() else 0)
        sources = frozenset(columns_in(inner, scope.table))
        scope.variables[variable] = Numeric(storable(variable.name), filled, values, sources)


def _complete_columns(gappy: Variable, variables: list[Variable], scope: Scope) -> tuple:
    terms = code([(), *((x,) for x in variables if x.function != "mi")], scope)[1:]
    if wide := [x for x in terms if max(x.cells, default=0) > _MOST_LEVELS]:
        raise ModelError(
            f"{gappy.name} is imputed from the other predictors, and {wide[0].name!r} has over "
            f"{_MOST_LEVELS} levels. Write it as (1 | {wide[0].name})."
        )
    return tuple(term.matrix(term.numbers).toarray() for term in terms if all(term.cells))
