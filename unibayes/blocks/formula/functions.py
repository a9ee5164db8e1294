"""The functions that a formula may call, under R's names.

One that takes something from the data is given `freeze` first, which in a prediction swaps a
statistic for the fitted one. `evaluate` itself freezes any result that is one number.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from unibayes.blocks.declaring import object_to_fitting, regression, require_count, spread_of
from unibayes.blocks.formula.table import plain, whole_if_possible
from unibayes.blocks.formula.variable import FACTORS
from unibayes.errors import DataError, ModelError
from unibayes.graph.arrays import locate

Freeze = Callable[[Any], np.ndarray]
_MOST_POLYNOMIALS = 500


def scale(freeze: Freeze, x: Any, center: Any = True, scale: Any = True) -> Any:
    """Less its mean, over its standard deviation. Either may be a number, or False."""
    shifted = x - (freeze(np.nanmean(x)) if center is True else center)
    if scale is True:
        scale = freeze(np.sqrt(np.nansum(shifted**2) / max(pd.notna(x).sum() - 1, 1)) or 1)
    return shifted / (scale or 1)


def center(freeze: Freeze, x: Any) -> Any:
    return scale(freeze, x, scale=False)


def poly(freeze: Freeze, x: Any, *more: Any, **options: Any) -> np.ndarray:
    """Polynomials in one column, or products of those in several, up to a total degree."""
    others = list(itertools.takewhile(np.ndim, more))
    each = [_polynomials(freeze, one, *more[len(others) :], **options) for one in (x, *others)]
    degree = each[0].shape[1]
    if math.comb(degree + len(each), degree) > _MOST_POLYNOMIALS:
        raise ModelError(f"poly() gives at most {_MOST_POLYNOMIALS} columns. Use s() or gp().")
    products = [(0, np.ones(len(x)))]
    for basis in each:  # As in R, the degree in the first column changes fastest.
        products += [
            (total + own, product * column)
            for own, column in enumerate(basis.T, 1)
            for total, product in products
            if total + own <= degree
        ]
    return np.column_stack([product for _, product in products[1:]])


def _polynomials(freeze: Freeze, x: Any, degree: int = 1, raw: bool = False) -> np.ndarray:
    """Orthonormal polynomials, or with `raw` the plain powers."""
    x, count = np.asarray(x, float), require_count(degree, 1, "The degree of poly()") + 1
    if raw:
        return np.vander(x, count, increasing=True)[:, 1:]
    mean, sd = freeze([x.mean(), spread_of(x)])
    powers, back = np.vander((x - mean) / sd, count, increasing=True), np.eye(count)
    for j in range(1, count):
        back[:j, j] = -regression(powers[:, :j], powers[:, [j]])[:, 0]
    lengths = np.linalg.norm(powers @ back, axis=0)
    return powers @ freeze(back / np.where(lengths > 1e-9 * lengths[0], lengths, np.inf))[:, 1:]


def bs(freeze: Freeze, x: Any, df: int | None = None, knots: Any = (), degree: int = 3) -> Any:
    """B-splines, with no penalty."""
    from scipy.interpolate import BSpline

    inner = None if df is None else require_count(df, degree, "The `df` of bs()") - degree
    places = np.pad(_knots(freeze, x, inner, knots), degree, "edge")
    return BSpline(places, np.eye(len(places) - degree - 1), degree)(x)[:, 1:]


def ns(freeze: Freeze, x: Any, df: int | None = None, knots: Any = ()) -> Any:
    """Natural cubic splines, with no penalty. A coefficient is the rise from the first knot."""
    from scipy.interpolate import CubicSpline

    inner = None if df is None else require_count(df, 1, "The `df` of ns()") - 1
    places, x = _knots(freeze, x, inner, knots), np.asarray(x, float)
    curves, inside = (
        CubicSpline(places, np.eye(len(places)), 0, "natural"),
        x.clip(*places[[0, -1]]),
    )
    return (curves(inside) + curves(inside, 1) * (x - inside)[:, None])[:, 1:]


def _knots(freeze: Freeze, x: Any, inner: int | None, given: Any) -> np.ndarray:
    """The ends of x, and between them `inner` quantiles or else the given knots."""
    if inner is None:
        knots = freeze(np.r_[np.min(x), np.sort(np.ravel(given)), np.max(x)])
    else:
        knots = freeze(np.quantile(x, np.linspace(0, 1, inner + 2)))
    if (np.diff(knots) > 0).all():
        return knots
    name = getattr(x, "name", None) or "a spline"
    object_to_fitting(f"The ends and knots of {name!r}, {knots}, must increase. Use fewer, or s().")
    return knots[0] + np.arange(len(knots))


def cut(
    freeze: Freeze,
    x: Any,
    breaks: Any,
    labels: Sequence[Any] | None = None,
    include_lowest: bool = False,
    right: bool = True,
) -> pd.Series:
    """The interval that each value lies in. `breaks` are their ends, or how many there are."""
    ends = freeze(breaks if np.ndim(breaks) else pd.cut(x, breaks, right, retbins=True)[1])
    x = pd.Series(x)
    if include_lowest:  # As in R, it closes whichever end is open.
        x = x.replace(ends[0], ends[1]) if right else x.replace(ends[-1], ends[-2])
    return pd.cut(x, ends, right, labels).cat.rename_categories(str)


def factor(
    x: Any, levels: Sequence[Any] | None = None, *, ref: Any = None, ordered: bool = False
) -> pd.Series:
    """A column as labels. `levels` gives their order, and `ref` names the first alone."""
    labels = whole_if_possible(plain(x, getattr(x, "name", None) or "factor()"))
    if levels is not None:
        if (is_other := (~labels.isin(levels) & labels.notna()).to_numpy()).any():
            (row,), where = locate(is_other)
            raise DataError(f"{labels.name!r} is {labels[row]!r}{where}, which is not in {levels}.")
        labels = labels.astype(object).astype(pd.CategoricalDtype(list(levels), ordered=True))
    labels = labels.astype("category")
    if ref is not None:
        if not labels.isin([ref]).any():
            object_to_fitting(f"No row of {labels.name!r} has the reference level {ref!r}.")
        labels = labels.cat.set_categories([ref, *(x for x in labels.cat.categories if x != ref)])
    # Numbers have an order of their own, and text has none but that which is declared.
    is_ordered = labels.cat.categories.inferred_type in ("integer", "floating", "boolean")
    return labels.cat.as_ordered() if is_ordered else labels


def for_arithmetic(x: Any) -> Any:
    """Truth values and whole numbers as floats. In NumPy True + True is True, and powers wrap."""
    kind = getattr(getattr(x, "dtype", None), "kind", "O")
    is_exact = kind == "b" or (kind in "iu" and np.abs(np.asarray(x)).max() <= 2**53)
    return x.astype(float) if is_exact else x


def as_numeric(x: Any) -> pd.Series:
    """Labels give their values, and not codes as in R. Dates give days since 1970."""
    x = pd.Series(x)
    if x.dtype.kind == "M":
        x = x - pd.Timestamp(0, tz=x.dt.tz)
    return x / pd.Timedelta(days=1) if x.dtype.kind == "m" else x.astype(float)


def log(x: Any, base: float = np.e) -> Any:
    return np.log(for_arithmetic(x)) / np.log(base)


def _of_one(function: np.ufunc) -> Callable[..., Any]:
    """NumPy would take one more argument as the place to write the result."""
    return lambda x: function(for_arithmetic(x))


def _of_many(function: np.ufunc) -> Callable[..., Any]:
    return lambda *columns: functools.reduce(function, map(for_arithmetic, columns))


def _statistic(method: str) -> Callable[..., Any]:
    """It skips missing values, which only an outcome or an imputed predictor can have."""
    return lambda x, *, na_rm=True: getattr(pd.Series(x), method)()


WITH_MEMORY: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (bs, center, cut, ns, poly, scale)
}
_NUMPY = "abs cos exp expm1 floor log10 log1p log2 sign sin sqrt tanh"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _of_one(getattr(np, name)) for name in _NUMPY.split()},
    **{name: _statistic(name) for name in ("max", "mean", "median", "min")},
    **dict.fromkeys(("pmax", "maximum"), _of_many(np.maximum)),
    **dict.fromkeys(("pmin", "minimum"), _of_many(np.minimum)),
    **dict.fromkeys(("ifelse", "where"), np.where),
    **dict.fromkeys(FACTORS, factor),
    **WITH_MEMORY,
    "relevel": lambda x, ref: factor(x, ref=ref),
    "I": lambda x: x,
    "c": lambda *values: list(values),
    "as.numeric": as_numeric,
    "as.integer": lambda x: np.trunc(as_numeric(x)),
    "log": log,
    "logit": lambda p: np.log(p / (1 - p)),
    "round": lambda x, digits=0: np.round(x, digits),
    "quantile": lambda x, probs, *, na_rm=True: np.nanquantile(x, probs),
    "sd": _statistic("std"),
}
