"""Intercepts and slopes that vary by group (Gelman and Hill 2007, chapter 13).

    u[g] ~ Normal(0, diag(sd) R diag(sd)),    R ~ LKJ(2),    row i adds z[i] · u[group[i]].

Independent priors on sd and R would change their meaning when a predictor is shifted: beside a
slope on the year, the intercept is that of the year 0. So correlated effects take their default
priors for columns that are each made orthogonal to those before, z = z' T with T unit upper
triangular. That is the same model, and u = T⁻¹ u' is reported on the user's scale.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from unibayes import math as m
from unibayes.blocks import declaring
from unibayes.blocks.declaring import as_auxiliary, declare, fitted, named, sd_prior, size_of
from unibayes.dist import Distribution, LKJCholesky, MvNormal, Normal
from unibayes.errors import ModelError
from unibayes.graph import Expr, Value
from unibayes.graph.arrays import name_of
from unibayes.language import deterministic, dim, index, latent

INTERCEPT = "Intercept"


def varying(
    name: str,
    group: Any,
    slopes: Any = None,
    *,
    intercept: bool = True,
    correlated: bool = True,
    scale: float = 1.0,
    sd: Distribution | None = None,
    chol: Distribution | None = None,
) -> Expr:
    """What each row's group adds: an intercept, and a slope for each of some predictors.

    It declares the dimension `name`, and `<name>_effect`, `<name>_sd` and `<name>_corr`.

    Args:
        name: what the groups are called.
        group: a label for each row.
        slopes: a column, a data frame, or a dict of columns by name.
        intercept: whether the intercept varies.
        correlated: whether a group's effects may be correlated.
        scale: the rough size of the variation, on the scale of the result.
        sd: the prior of the standard deviations.
        chol: the prior of the Cholesky factor of their correlation matrix.

    >>> @ub.model
    ... def growth(child, age, height):
    ...     own = ub.blocks.varying("child", child, {"age": age}, scale=5)
    ...     ub.observe("height", dist.Normal(80 + 6 * np.array(age) + own, 1), height)
    >>> growth(list("aabb"), [2, 4, 2, 4], [91, 105, 94, 103]).coords["child_term"].tolist()
    ['Intercept', 'age']
    """
    codes = index(name, group)
    if hasattr(slopes, "columns"):
        slopes = {column: slopes[column] for column in sorted(slopes.columns, key=str)}
    elif not isinstance(slopes, Mapping):
        slopes = {} if slopes is None else {name_of(slopes) or "slope": slopes}
    terms = [INTERCEPT] * intercept + [str(key) for key in slopes]
    columns = [np.ones((len(codes), 1))] * intercept
    columns += [declaring.as_matrix(column, name) for column in slopes.values()]
    declaring.require_rows(name, len(codes), *map(len, columns))
    if not terms or any(column.shape[1] > 1 for column in columns):
        raise ModelError(f"{name!r} needs an intercept or slopes, each of them one column.")
    rows = next(iter(slopes.values()), None)
    spread = covariance(name, np.hstack(columns), terms, correlated, scale, sd, chol, rows)
    return spread.effects(name, codes)


@dataclass(frozen=True)
class Covariance:
    """How the effects of one grouping vary, before there are any groups."""

    name: str
    columns: np.ndarray
    """What the effects multiply in each row."""
    root: Expr
    """A standard deviation, one for each column, or the covariance's Cholesky factor."""
    back: np.ndarray | None = None
    """T⁻¹, if the columns were made orthogonal."""

    def effects(self, groups: str, codes: np.ndarray) -> Expr:
        """Declare an effect for each label of the dimension `groups`; give each row's sum."""
        name, dims = f"{self.name}_effect", (groups, f"{self.name}_term")
        if not self.root.ndim:
            effect = latent(name, Normal(0, self.root), dims=groups)[codes]
            return effect if self.columns.ndim == 0 else effect * self.columns
        prior = Normal(0, self.root) if self.root.ndim == 1 else MvNormal(0, chol=self.root)
        effect = latent(name if self.back is None else f"{name}_centred", prior, dims=dims)
        if self.back is not None:
            deterministic(name, effect @ self.back.T, dims=dims)
            as_auxiliary(f"{name}_centred")
        return m.sum(effect[codes] * self.columns, -1)

    def variance(self) -> Expr:
        """The variance over all groups of what a row's group adds."""
        if not self.root.ndim:
            return (self.root * self.columns) ** 2
        parts = self.columns * self.root if self.root.ndim == 1 else self.columns @ self.root
        return m.sum(parts**2, -1)


def covariance(
    name: str,
    columns: np.ndarray,
    terms: list[str],
    correlated: bool,
    scale: Value,
    sd: Distribution | None,
    chol: Distribution | None,
    rows: object = None,
) -> Covariance:
    """Declare the standard deviations and correlations of the effects of `columns`."""
    if terms == [INTERCEPT]:
        return Covariance(name, np.ones(()), declare(f"{name}_sd", sd, sd_prior(scale)))
    back, suffix, axis = None, "", f"{name}_term"
    if correlated and len(terms) > 1 and sd is None and chol is None:
        back, suffix = fitted(f"{name}_centring", _orthogonalizer(columns)), "_centred"
        columns = columns @ back
    scales = scale / fitted(f"{name}_sizes", size_of(columns))
    if len(terms) == 1:
        root = declare(f"{name}_sd", sd, sd_prior(scales[0]))
        return Covariance(name, named(columns[:, 0], terms[0], rows), root)
    dim(axis, terms)
    named(columns, f"{name}_columns", rows)
    root = declare(f"{name}_sd{suffix}", sd, sd_prior(scales), dims=axis)
    if not correlated:
        return Covariance(name, columns, root)
    default = LKJCholesky(len(terms), 2)
    root = root[:, None] * declare(f"{name}_chol{suffix}", chol, default, dims=(axis, axis))
    reported = root if back is None else back @ root
    sds = m.sqrt(m.sum(reported**2, -1))
    if back is not None:
        sds = deterministic(f"{name}_sd", sds, dims=axis)
        as_auxiliary(f"{name}_sd_centred", f"{name}_chol_centred")
    _record_correlations(name, terms, reported / sds[:, None])
    return Covariance(name, columns, root, back)


def _orthogonalizer(columns: np.ndarray) -> np.ndarray:
    """The unit upper triangular matrix that takes from each column its fit on those before."""
    back = np.eye(columns.shape[1])
    for j in range(1, len(back)):
        back[:j, j] = -declaring.regression(columns[:, :j], columns[:, [j]])[:, 0]
    return back


def _record_correlations(name: str, terms: list[str], unit_rows: Expr) -> None:
    first, second = np.triu_indices(len(terms), 1)
    dim(f"{name}_pair", [f"{terms[i]}, {terms[j]}" for i, j in zip(first, second, strict=True)])
    deterministic(f"{name}_corr", (unit_rows @ unit_rows.T)[first, second], dims=f"{name}_pair")
