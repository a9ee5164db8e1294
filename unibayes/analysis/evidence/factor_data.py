"""The data behind likelihood factors, as far as they can be seen.

A factor does not say which of its numbers are outcomes. But predictors are added to a model of the
same outcomes, so one of two comparable models holds every column of the other. Data that
were reduced outside the model are single numbers, and then those must match.
"""

import hashlib
import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from unibayes import graph
from unibayes.language import Model
from unibayes.language.columns import columns_of, values_of


@dataclass(frozen=True)
class FactorData:
    columns: frozenset[bytes]
    """Digests of the model's data: those that it was given, or else those in its factors."""
    derived: frozenset[bytes]
    """And of all that its factors read, which may be functions of those."""
    numbers: dict[str, float]
    """Its arguments that are single numbers, as a count of successes is."""
    literals: frozenset[float]
    """The single numbers in its factors."""
    formula: tuple[str, ...]
    """The operations of its factors, without the numbers."""
    is_one_number: bool
    """Whether they were worked out outside it, as for a point null. No data can then be seen."""

    @classmethod
    def of(cls, model: Model) -> Self:
        arguments = (model.call.given or columns_of(model.call.captured)) if model.call else {}
        nodes = graph.topological([x.value for x in model.factors if x.likelihood])
        read = _digests(x.detail.array for x in nodes if x.op == "constant")
        given = _digests(map(values_of, columns_of(arguments).values()))
        given |= _digests(x.value.detail.array for x in model.data)
        observed = _digests(x.value for x in model.outcomes if x.value is not None)
        single = {name: float(x) for name, x in arguments.items() if isinstance(x, numbers.Real)}
        single |= {x.name: x.value.detail.array.item() for x in model.data if x.value.size == 1}
        literals = (x.detail.array.item() for x in nodes if x.op == "constant" and x.size == 1)
        formula = tuple(x.op for x in nodes)
        is_one_number = bool(nodes) and all(x.is_known and x.size == 1 for x in nodes)
        is_one_number &= not model.data and not observed
        columns = (given or read) | observed
        return cls(columns, read, single, frozenset(literals), formula, is_one_number)

    def holds(self, other: Self) -> bool:
        return other.columns <= self.columns | self.derived


def difference(a: FactorData, b: FactorData) -> str | None:
    if a.columns and b.columns:
        return None if a.holds(b) or b.holds(a) else "each has a column that the other lacks"
    shared = [name for name in a.numbers if name in b.numbers]
    for name in shared:
        if a.numbers[name] != b.numbers[name]:
            return f"{name!r} is {a.numbers[name]:g} in one and {b.numbers[name]:g} in the other"
    if a.is_one_number or b.is_one_number:
        return None
    if any(a.numbers[name] in a.literals | b.literals for name in shared):
        return None
    if bool(a.columns) != bool(b.columns):
        return "one has only numbers that were reduced outside it"
    # In one formula a difference can only be in the numbers, even if they have just changed places.
    is_nested = a.formula != b.formula and (a.literals <= b.literals or b.literals <= a.literals)
    return None if is_nested else "their numbers differ, and neither names the data behind them"


def _digests(arrays: Iterable[Any]) -> frozenset[bytes]:
    return frozenset(hashlib.sha256(x.tobytes()).digest() for x in _columns(arrays))


def _columns(arrays: Iterable[Any]) -> Iterator[np.ndarray]:
    """The numeric ones, along the longest axis of each array, without their missing values."""
    for array in map(np.asarray, arrays):
        if array.size > 1 and array.dtype.kind in "biuf":
            rows = np.moveaxis(array, np.argmax(array.shape), -1) + 0.0
            for column in rows.astype(float).reshape(-1, rows.shape[-1]):
                yield column[~np.isnan(column)]
