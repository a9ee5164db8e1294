"""A predictor with missing values, under a normal model of its own (Little and Rubin 2019).

The values that were seen are an outcome of that model, and the rest are latents under it. This is
right when the chance of being missing does not depend on the missing value, given the other data.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.blocks import declaring
from unibayes.blocks.declaring import counted_dim, declare, fitted, named, sd_prior, spread_of
from unibayes.blocks.varying_effects import varying
from unibayes.dist import Normal
from unibayes.errors import DataError
from unibayes.graph import Expr, Value
from unibayes.language import dim, index, latent, observe


def imputed(
    name: str, x: Value, *, given: Value = None, groups: Mapping[str, Any] | None = None
) -> Expr:
    """A continuous predictor, with a latent in the place of each missing value.

    It declares the outcome `name`, and `<name>_missing`, `<name>_mean`, `<name>_slope` and
    `<name>_sd`. In a prediction for other rows, missing values are drawn from that model.

    Args:
        name: what the predictor is called.
        x: its values.
        given: predictors that it may depend on linearly: a column, a table, or a tuple of those
            and of what earlier calls returned. Pass all the others of the model: their
            coefficients are biased if they are related to `x` and left out.
        groups: by name, each grouping's label for each row. The mean of `x` varies by them.

    >>> @ub.model
    ... def weights(age, weight):
    ...     ub.observe("weight", dist.Normal(8 + 2 * ub.blocks.imputed("age", age), 1), weight)
    >>> weights([2, None, 5, None], [12, 15, 18, 13]).coords["age_row"].tolist()
    ['1', '3']
    """
    values = declaring.as_matrix(x, name, missing_ok=True)
    if values.shape[1] > 1:
        raise DataError(f"{name!r} must be one column, not {values.shape[1]}.")
    values, seen = values[:, 0], values[~np.isnan(values)]
    if not len(seen):
        declaring.object_to_fitting(f"{name!r} is missing in every row, so it cannot be imputed.")
        seen = np.zeros(1)
    if len(seen) > 2 and len(np.unique(seen)) == 2 and len(seen) < len(values):
        declaring.object_to_fitting(
            f"{name!r} takes only two values, so a normal model cannot impute it. Give its missing "
            "values a level of their own, or a Bernoulli latent."
        )
    centre, spread = fitted(f"{name}_units", [seen.mean(), spread_of(seen)])
    mean = declare(f"{name}_mean", None, Normal(centre, 2.5 * spread)) + np.zeros(len(values))
    predictors, others = _predictors(name, given, len(values))
    if others.size:
        columns = [x[~np.isnan(x)] if not np.isnan(x).all() else np.zeros(1) for x in others.T]
        units = [[x.mean(), spread_of(x)] for x in columns]
        centres, spreads = fitted(f"{name}_given_units", units).T
        axis = counted_dim(f"{name}_given", others.shape[1])
        slope = declare(f"{name}_slope", None, Normal(0, 2.5 * spread / spreads), dims=axis)
        centred = predictors - centres
        if isinstance(centred, np.ndarray):
            named(centred, f"{name}_predictors", given)
        mean = mean + centred @ slope
    for key, labels in (groups or {}).items():
        mean = mean + varying(f"{name}_{key}", labels, scale=spread)
        _object_if_of_groups(name, values, key, index(f"{name}_{key}", labels))
    sd = declare(f"{name}_sd", None, sd_prior(spread))
    observe(name, Normal(mean, sd), named(values, name, x))

    # A row's number identifies it only among the very rows that were fitted.
    checksum = zlib.crc32(np.nan_to_num(np.column_stack([values, others]), nan=np.inf).tobytes())
    prefix = "" if fitted(f"{name}_checksum", checksum) == checksum else "new "
    rows = np.flatnonzero(np.isnan(values))
    dim(f"{name}_row", [f"{prefix}{row}" for row in rows])
    missing = latent(f"{name}_missing", Normal(mean[rows], sd), dims=f"{name}_row")
    if not len(rows):
        return m.sum(missing) + values
    places = np.maximum(np.cumsum(np.isnan(values)) - 1, 0)
    return m.where(np.isnan(values), missing[places], named(np.nan_to_num(values), name))


def _object_if_of_groups(name: str, values: np.ndarray, grouping: str, codes: np.ndarray) -> None:
    """If x is the same throughout each group, its rows are no separate draws of it."""
    pairs = np.column_stack([codes, values])[~np.isnan(values)]
    if len(np.unique(pairs[:, 0])) == len(np.unique(pairs, axis=0)) < len(pairs):
        declaring.object_to_fitting(
            f"{name!r} has one value in each {grouping!r}, so it cannot be imputed row by row. "
            "Fill each gap from its group's other rows. If whole groups lack it, write a model "
            "function with ub.blocks.imputed(name, one_value_for_each_group)[codes]."
        )


def _predictors(name: str, given: Value, rows: int) -> tuple[Value, np.ndarray]:
    """A matrix of them, and its numbers with NaN where one is itself imputed."""
    parts = () if given is None else given if isinstance(given, tuple) else (given,)
    matrices = [
        x.reshape(len(x), -1) if isinstance(x, Expr) else declaring.as_inputs(x, name)
        for x in parts
    ]
    declaring.require_rows(name, rows, *map(len, matrices))
    matrix = m.concatenate([np.empty((rows, 0)), *matrices], 1)
    if not isinstance(matrix, Expr):
        return matrix, matrix
    gaps = {x: np.full(x.shape, np.nan) for x in graph.variables([matrix])}
    return matrix, graph.evaluate([matrix], gaps)[0]
