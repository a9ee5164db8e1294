"""`mo(x)`: ordered levels at unknown distances from each other (Bürkner and Charpentier 2020).

With D steps from the first level to the last, level i counts as D (ζ[1] + ... + ζ[i]), where the
shares ζ sum to 1. So it is a number like any other, whose slope is the mean effect of one step.
"""

import numpy as np

from unibayes import math as m
from unibayes.blocks.declaring import declare, object_to_fitting
from unibayes.blocks.formula.evaluation import columns_in
from unibayes.blocks.formula.scope import Factor, Numeric, Scope, storable
from unibayes.blocks.formula.variable import Term, Variable
from unibayes.dist import Dirichlet
from unibayes.errors import ModelError
from unibayes.graph import Value


def declare_steps(fixed: list[Term], scope: Scope) -> None:
    """Declare the shares of each `mo(x)`, which all the terms that hold it have in common."""
    for variable in (x for term in fixed for x in term if x.function == "mo"):
        if variable not in scope.variables:
            scope.variables[variable] = _positions(variable, scope)


def _positions(variable: Variable, scope: Scope) -> Numeric:
    if len(variable.arguments) != 1 or variable.keywords:
        raise ModelError(f"{variable.name} must hold one predictor, as in mo(x).")
    (inner,) = variable.arguments
    labels = Variable(f"C({inner.code})")
    factor = scope.variable(labels)
    assert isinstance(factor, Factor)
    if not scope.labels(labels).cat.ordered:
        object_to_fitting(
            f"The levels of {inner.name!r} have no order. Make it an ordered categorical, or "
            f"write mo(C({inner.name}, c('low', 'high'))) with its levels in order."
        )
    name, count = storable(variable.name), len(factor.levels) - 1
    evenly = factor.codes.astype(float)
    values: Value = evenly
    if count > 1:
        prior, steps = Dirichlet(np.ones(count)), factor.axis(is_contrast=True)
        shares = declare(scope.free(f"{name}_share"), None, prior, dims=steps)
        values = m.concatenate([np.zeros(1), count * m.cumsum(shares)])[factor.codes]
    return Numeric(name, evenly, values, frozenset(columns_in(inner, scope.table)))
