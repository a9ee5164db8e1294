"""Tell a few new rows, which give a model only with a fit's help, from a faulty model or data."""

import itertools
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from unibayes.errors import DataError
from unibayes.language.call import Call
from unibayes.language.changed_copies import Copies, tables_of
from unibayes.language.columns import Arguments, columns_of, length_of
from unibayes.language.fitted import Fitted, NeedsFit
from unibayes.language.frozen_values import statistics_of
from unibayes.language.holders import collected
from unibayes.language.model import Model, Unfinished

_MOST_LEVELS_TRIED = 12
_MOST_OPERATIONS_RETRIED = 5000


class Recording(Protocol):
    sites: dict[str, Any]
    coords: dict[str, Any]
    levels: dict[str, Any]
    checked: set[Any]

    def record(self, call: Call, arguments: Arguments) -> Model: ...


Start = Callable[[Fitted], Recording]


def unfinished(call: Call, error: Exception, failed: Recording, start: Start) -> Unfinished | None:
    """A model for `predict` to finish, if the call failed only for want of rows or levels."""
    if isinstance(error, NeedsFit):
        return Unfinished(call, str(error))
    if len(failed.checked) > _MOST_OPERATIONS_RETRIED:
        return None
    statistics = list(statistics_of(failed.sites.values(), failed.coords))
    dims = [dim for dim, levels in failed.levels.items() if not levels.is_declared]
    with warnings.catch_warnings(action="ignore"):
        if statistics and _builds_with_other_statistics(call, start):
            own = f"own {', '.join(map(repr, statistics))}"
        elif dims and not isinstance(error, DataError) and _builds_with_more_levels(call, start):
            own = f"few levels of {', '.join(map(repr, dims))}"
        else:
            return None
    return Unfinished(call, f"With these rows' {own}, the model fails: {error}")


def _builds_with_other_statistics(call: Call, start: Start) -> bool:
    """Whether the rows are sound, and just too few for a statistic such as a standard deviation."""
    one_row = {
        name: {key: np.atleast_1d(x) for key, x in value.items()}
        for name, value in call.given.items()
        if type(value) is dict and all(map(np.isscalar, value.values()))
    }
    arguments = collected(call.arguments)
    readings = [(arguments, x) for x in tables_of(columns_of(arguments))]
    readings += [(arguments | one_row, x) for x in tables_of(columns_of(one_row))]
    for (arguments, table), is_above in itertools.product(readings, (True, False)):
        wider = start(Fitted(is_trial=True))
        with suppress(Exception):
            copies = Copies(table, is_above=is_above, distinct=table).added_to(arguments)
            with suppress(Exception):
                wider.record(call, call.copied(copies))
            statistics = statistics_of(wider.sites.values(), wider.coords)
            start(Fitted(statistics=statistics)).record(call, call.copied(call.arguments))
            return True
    return False


def _builds_with_more_levels(call: Call, start: Start) -> bool:
    """Whether it gives a model that has something to predict, or that scores labels."""
    lengths = {length_of(column) for column in columns_of(call.arguments).values()}
    for size in sorted({*range(2, _MOST_LEVELS_TRIED + 1), *lengths} - {0}):
        with suppress(Exception):
            model = start(Fitted(least_levels=size)).record(call, call.copied(call.arguments))
            return any(x.value is None or x.levels for x in model.outcomes)
    return False
