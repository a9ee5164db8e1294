"""Compute a formula's variables, so that new rows are treated as the fitted ones were.

Code sees the table's columns as pandas Series, NumPy as `np`, and the functions here. Every call
that turns a column into one number, as `x.mean()` does, is frozen.
"""

import ast
import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from unibayes.blocks.declaring import fitted, regression, size_of, spread_of
from unibayes.blocks.formula.parsing import FACTORS, Variable, unaliased
from unibayes.blocks.formula.table import Table, is_numeric, plain
from unibayes.errors import DataError, ModelError, UnibayesError, suggest
from unibayes.graph.arrays import locate

Freeze = Callable[[Any], np.ndarray]
_CONSTANTS = {"np": np, "pi": np.pi, "inf": np.inf, "TRUE": True, "FALSE": False}
_NUMPY = "abs cos exp expm1 log log10 log1p log2 maximum minimum sin sqrt tanh where".split()  # noqa: SIM905


def center(freeze: Freeze, x: Any) -> Any:
    return x - freeze(np.nanmean(x))


def scale(freeze: Freeze, x: Any) -> Any:
    """As in R, by the standard deviation with n - 1."""
    mean, sd = freeze([np.nanmean(x), np.nan_to_num(pd.Series(x).std()) or 1])
    return (x - mean) / sd


def poly(freeze: Freeze, x: Any, degree: int) -> np.ndarray:
    """Orthogonal polynomials, each of mean square 1."""
    x = np.asarray(x, float)
    mean, sd = freeze([x.mean(), spread_of(x)])
    powers, back = np.vander((x - mean) / sd, degree + 1, increasing=True), np.eye(degree + 1)
    for j in range(1, degree + 1):
        back[:j, j] = -regression(powers[:, :j], powers[:, [j]])[:, 0]
    sizes = size_of(powers @ back)
    return powers @ freeze(back / np.where(sizes > 1e-9, sizes, np.inf))[:, 1:]


def factor(x: Any, levels: Sequence[Any] | None = None, *, reference: Any = None) -> pd.Series:
    """A column as labels. `levels` gives their order, and `reference` names the first alone."""
    labels = plain(x, getattr(x, "name", None) or "C()")
    if is_numeric(labels) and labels.dtype.kind == "f" and (labels.dropna() % 1 == 0).all():
        labels = labels.astype("Int64").astype(object)
    if levels is not None:
        if (is_other := (~labels.isin(levels) & labels.notna()).to_numpy()).any():
            (row,), where = locate(is_other)
            raise DataError(f"{labels.name!r} is {labels[row]!r}{where}, which is not in {levels}.")
        labels = labels.astype(object).astype(pd.CategoricalDtype(list(levels), ordered=True))
    labels = labels.astype("category")
    if reference is not None:
        others = [x for x in labels.cat.categories if x != reference]
        labels = labels.cat.set_categories([reference, *others])
    labels.attrs["reference"] = reference
    return labels


_WITH_MEMORY: dict[str, Callable[..., Any]] = {"center": center, "poly": poly, "scale": scale}
_FUNCTIONS = (
    {name: getattr(np, name) for name in _NUMPY}
    | dict.fromkeys(FACTORS, factor)
    | {"I": lambda x: x, "float": float, "int": int, "str": str}
)


def columns_in(variable: Variable, table: Table) -> list[str]:
    """The names of the columns that a variable reads, whether or not the table has them."""
    reader = _Reader(table)
    reader.visit(copy.deepcopy(variable.tree))
    return list(reader.columns)


def evaluate(variable: Variable, table: Table, name: str) -> Any:
    """A variable's value for each row. Its statistics are frozen under names made from `name`."""
    if variable.is_column and (variable.name in table or variable.name not in _CONSTANTS):
        return table[variable.name]
    reader = _Reader(table)
    tree = ast.fix_missing_locations(ast.Expression(reader.visit(copy.deepcopy(variable.tree))))
    names: Iterator[str] = (f"{name} statistic {i}" for i in itertools.count(1))

    def freeze(statistic: Any) -> np.ndarray:
        return fitted(next(names), statistic)

    def call(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        if function in _WITH_MEMORY.values():
            return function(freeze, *args, **options)
        value = function(*args, **options)
        return freeze(value)[()] if isinstance(value, int | float | np.number) else value

    scope = {"_call": call, "_columns": [_for_code(table[x]) for x in reader.columns]}
    scope |= {"__builtins__": {}, **_CONSTANTS, **_FUNCTIONS, **_WITH_MEMORY}
    try:
        with np.errstate(all="ignore"):
            return eval(compile(tree, "<formula>", "eval"), scope)
    except UnibayesError:
        raise
    except Exception as error:
        raise ModelError(f"{variable.name} cannot be computed: {error}") from error


def _for_code(values: pd.Series) -> pd.Series:
    """Whole numbers as floats, whose powers neither overflow nor fail."""
    return values.astype(float) if values.dtype.kind == "i" else values


class _Reader(ast.NodeTransformer):
    """Points each name of a column at the column, and sends calls on columns through `_call`."""

    def __init__(self, table: Table) -> None:
        self._table, self._reads = table, 0
        self.columns: dict[str, int] = {}

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name = unaliased(node.id)
        if name not in self._table and node.id in (*_CONSTANTS, "float", "int", "str"):
            return ast.Name(node.id, ast.Load())
        return self._column(name)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        dotted = unaliased(ast.unparse(node))  # R writes Sepal.Length.
        return self._column(dotted) if dotted in self._table else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        before, function = self._reads, node.func
        if not isinstance(function, ast.Name):
            function = self.visit(function)
        elif function.id not in (known := [*_FUNCTIONS, *_WITH_MEMORY]):
            special = ["s", "gp", "mi", "offset"]
            advice = suggest(function.id, known + special)
            if function.id in special:
                advice = "It must stand alone as a term, and not inside other code."
            raise ModelError(f"A formula has no function {function.id!r} to call. {advice}")
        args, keywords = [self.visit(x) for x in node.args], [self.visit(x) for x in node.keywords]
        if self._reads == before:
            return ast.Call(function, args, keywords)
        return ast.Call(ast.Name("_call", ast.Load()), [function, *args], keywords)

    def _column(self, name: str) -> ast.expr:
        self._reads += 1
        place = self.columns.setdefault(name, len(self.columns))
        return ast.Subscript(ast.Name("_columns", ast.Load()), ast.Constant(place), ast.Load())
