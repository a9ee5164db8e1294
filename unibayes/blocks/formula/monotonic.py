"""`mo(x)`: ordered levels at unknown distances from each other (Bürkner and Charpentier 2020).

With D steps from the first level to the last, level i counts as D (ζ[1] + ... + ζ[i]), where the
shares ζ sum to 1. So it is a number like any other, whose slope is the mean effect of one step.
As in brms, each coefficient has shares of its own, except that those with one `id` have the same.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from unibayes import math as m
from unibayes.blocks.declaring import declare, fitted, named, object_to_fitting
from unibayes.blocks.formula.design import Coded
from unibayes.blocks.formula.evaluation import columns_in
from unibayes.blocks.formula.scope import Factor, Numeric, Scope, storable
from unibayes.blocks.formula.table import is_numeric
from unibayes.blocks.formula.variable import Term, Variable
from unibayes.dist import Dirichlet
from unibayes.errors import DataError, ModelError
from unibayes.graph import Expr
from unibayes.graph.arrays import locate
from unibayes.language import dim

_MOST_STEPS = 500


@dataclass(frozen=True, eq=False)
class _Monotonic(Numeric):
    """Its `numbers` count the steps from the first level."""

    steps: np.ndarray
    """The level at which each ends."""
    id: Variable | None


def count_steps(fixed: list[Term], scope: Scope) -> None:
    """Read each `mo(x)` as if its steps were equal, which is enough to code its terms."""
    for variable in (x for term in fixed for x in term if x.function == "mo"):
        if len(variable.arguments) != 1 or set(variable.keywords) - {"id"}:
            raise ModelError(f"{variable.name} must hold one predictor, and perhaps an `id`.")
        if variable not in scope.variables:
            name, (inner,) = storable(variable.name), variable.arguments
            factor = _whole_numbers(name, inner, scope) or _ordered_labels(inner, scope)
            evenly, sources = factor.codes.astype(float), frozenset(columns_in(inner, scope.table))
            scope.variables[variable] = _Monotonic(
                name, evenly, evenly, sources, factor.levels[1:], variable.keywords.get("id")
            )


def _whole_numbers(name: str, x: Variable, scope: Scope) -> Factor | None:
    """Each from the least to the greatest is a level, seen or not. None if the fit had labels."""
    ends = np.zeros(2)
    if is_numeric(scope.value(x)):
        numbers = scope.numbers(x)
        if not (numbers % 1).any() and np.ptp(numbers) <= _MOST_STEPS:
            ends = np.array([numbers.min(), numbers.max()])
        else:
            object_to_fitting(
                f"{name} takes ordered levels, or whole numbers at most {_MOST_STEPS} apart. "
                f"Write mo(C({x.name})) for a level for each value in the data."
            )
    low, high = map(int, fitted(f"{name}_ends", ends))
    if low == high:
        return None
    numbers, levels = scope.numbers(x), np.arange(low, high + 1)
    if (is_other := ~np.isin(numbers, levels)).any():
        (row,), where = locate(is_other)
        raise DataError(
            f"{x.name!r} is {numbers[row]:.15g}{where}, but the fit of {name} knows only the whole "
            f"numbers from {low} to {high}."
        )
    return Factor(name, (numbers - low).astype(int), levels)


def _ordered_labels(x: Variable, scope: Scope) -> Factor:
    factor = scope.variable(labels := Variable(f"C({x.code})"))
    assert isinstance(factor, Factor)
    if not scope.labels(labels).cat.ordered:
        object_to_fitting(
            f"The levels of {x.name!r} have no order. Make it an ordered categorical, or write "
            f"mo(C({x.name}, c('low', 'high'))) with its levels in order."
        )
    return factor


def with_shares(terms: list[Coded], scope: Scope, prefix: str) -> list[Coded]:
    """The terms, with latents for the shares of each `mo(x)`."""
    by_id: dict[Variable, Expr] = {}
    in_common: dict[Numeric, Numeric] = {}

    def positions(x: _Monotonic, owner: str, cells: list[str]) -> Expr:
        count = len(x.steps)
        dim(steps := f"{x.name}_step", x.steps)
        name, prior = scope.free(f"{prefix}{owner}_share"), Dirichlet(np.ones(count))
        shares = declare(name, None, prior, dims=(*cells, steps)).reshape(-1, count)
        return m.concatenate([np.zeros((len(shares), 1)), count * m.cumsum(shares, 1)], 1)

    def learnt(x: Numeric, term: Coded) -> Numeric:
        if not isinstance(x, _Monotonic) or len(x.steps) < 2 or not all(term.cells):
            return x
        level = named(x.numbers.astype(int), f"{x.name}_level")
        if x.id is None:
            if term.width > 1:
                raise ModelError(f"{term.name} has several columns. Give {x.name} an `id`.")
            cell = named(term.places()[0], f"{term.name}_cell") if term.factors else 0
            return dataclasses.replace(x, values=positions(x, term.name, term.dims())[cell, level])
        if x.id not in by_id:
            by_id[x.id] = positions(x, x.name, [])[0]
        if len(by_id[x.id]) != len(x.steps) + 1:
            object_to_fitting(f"{x.name} has not as many levels as another of that `id`.")
            return x
        return in_common.setdefault(x, dataclasses.replace(x, values=by_id[x.id][level]))

    return [
        dataclasses.replace(term, numerics=tuple(learnt(x, term) for x in term.numerics))
        for term in terms
    ]
