"""Compute a formula's variables, so that new rows are treated as the fitted ones were.

Code sees the table's columns as pandas Series, NumPy as `np`, and the functions of functions.py.
Every call that turns a column into one number or date, as `x.mean()` does, is frozen.
"""

import ast
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from unibayes.blocks.declaring import fitted
from unibayes.blocks.formula.functions import FUNCTIONS, WITH_MEMORY, Freeze, for_arithmetic
from unibayes.blocks.formula.table import Table
from unibayes.blocks.formula.variable import SPECIALS, Variable, unaliased
from unibayes.errors import ModelError, UnibayesError, suggest

_CONSTANTS = {"np": np, "pi": np.pi, "inf": np.inf, "Inf": np.inf, "float": float, "int": int}
_CONSTANTS |= {"str": str, "TRUE": True, "FALSE": False}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "And": lambda *values: functools.reduce(np.logical_and, values),
    "Or": lambda *values: functools.reduce(np.logical_or, values),
    "Not": np.logical_not,
    "In": lambda x, values: pd.Series(x).isin(np.ravel(values)),
    "Operand": for_arithmetic,
}
_REMEDIES = {
    **dict.fromkeys(SPECIALS, "It must stand alone as a term, not inside code."),
    "ti": "Write te(x, z), which holds the curves in x and in z too.",
    "interaction": "Write a * b, or (1 | a:b) for a grouping.",
}


def columns_in(variable: Variable, table: Table) -> list[str]:
    """The names of the columns that a variable reads, whether or not the table has them."""
    reader = _Reader(table)
    reader.read(variable)
    return list(reader.columns)


def evaluate(variable: Variable, table: Table, name: str) -> Any:
    """A variable's value for each row. Its statistics are frozen under names made from `name`."""
    reader, counter = _Reader(table), itertools.count(1)
    tree = reader.read(variable)
    if list(reader.columns) == [whole := unaliased(variable.code)]:
        return table[whole]

    def freeze(statistic: Any) -> np.ndarray:
        return fitted(f"{name} statistic {next(counter)}", statistic)

    def call(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        if function in WITH_MEMORY.values():
            return function(freeze, *args, **options)
        value = function(*args, **options)
        if isinstance(value, pd.Timestamp | pd.Timedelta):
            return _frozen_time(value, freeze)
        return freeze(value)[()] if isinstance(value, int | float | np.number) else value

    columns = [_for_code(table[x]) for x in reader.columns]
    known = FUNCTIONS | _OPERATIONS
    scope = {"__builtins__": {}, "_call": call, "_columns": columns, "_known": known}
    code = compile(ast.fix_missing_locations(ast.Expression(tree)), "<formula>", "eval")
    try:
        with np.errstate(all="ignore"):
            return eval(code, scope | _CONSTANTS)
    except UnibayesError:
        raise
    except Exception as error:
        raise ModelError(f"{variable.name} cannot be computed: {error}") from error


def _for_code(values: pd.Series) -> pd.Series:
    """Truth values stay so until arithmetic meets them, since they may be labels or masks."""
    return values if values.dtype.kind == "b" else for_arithmetic(values)


def _frozen_time(time: Any, freeze: Freeze) -> Any:
    """One float cannot hold a date to the nanosecond, but two can."""
    seconds, rest = map(int, freeze(divmod(time.value, 10**9)))
    return time + pd.Timedelta(seconds * 10**9 + rest - time.value)


class _Reader(ast.NodeTransformer):
    """Points each name of a column at the column, and sends calls on columns through `_call`."""

    def __init__(self, table: Table) -> None:
        self._table, self._reads = table, 0
        self.columns: dict[str, int] = {}

    def read(self, variable: Variable) -> ast.expr:
        """Visiting changes a tree, so the variable's own is not used."""
        return self.visit(ast.parse(variable.code, mode="eval").body)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_constant = node.id in _CONSTANTS and node.id not in self._table
        return node if is_constant else self._column(unaliased(node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """R writes Sepal.Length, and pandas day.dt.month."""
        if (path := _path(node)) is not None:
            heads = itertools.accumulate(path[:-1], "{}.{}".format)
            whole = ".".join(path)
            if whole in self._table or not any(x in self._table or x == "np" for x in heads):
                return self._column(whole)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        before = self._reads
        if not isinstance(node.func, ast.Name):
            function = self.generic_visit(node.func)
        elif (name := unaliased(node.func.id)) in FUNCTIONS:
            function = _item("_known", name)
        else:
            advice = _REMEDIES.get(name) or suggest(name, [*FUNCTIONS, *SPECIALS])
            raise ModelError(f"A formula has no function {name!r} to call. {advice}")
        assert isinstance(function, ast.expr)
        args, keywords = [self.visit(x) for x in node.args], [self.visit(x) for x in node.keywords]
        if self._reads == before:
            return ast.Call(function, args, keywords)
        return ast.Call(ast.Name("_call", ast.Load()), [function, *args], keywords)

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        """R writes raw=T. Anywhere else T is more likely a column, even if the table lacks it."""
        name = getattr(node.value, "id", "")
        if name in ("T", "F") and name not in self._table:
            return ast.keyword(node.arg, ast.Constant(name == "T"))
        return self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return self._apply(type(node.op).__name__, *node.values)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        left, right = (self._apply("Operand", x) for x in (node.left, node.right))
        return ast.BinOp(left, node.op, right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not | ast.Invert):
            return self._apply("Not", node.operand)
        return ast.UnaryOp(node.op, self._apply("Operand", node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node.ops:
            case [ast.In()]:
                return self._apply("In", node.left, *node.comparators)
        return self.generic_visit(node)

    def _apply(self, operation: str, *operands: ast.expr) -> ast.expr:
        return ast.Call(_item("_known", operation), list(map(self.visit, operands)), [])

    def _column(self, name: str) -> ast.expr:
        self._reads += 1
        return _item("_columns", self.columns.setdefault(name, len(self.columns)))


def _item(container: str, key: str | int) -> ast.expr:
    return ast.Subscript(ast.Name(container, ast.Load()), ast.Constant(key), ast.Load())


def _path(node: ast.expr) -> list[str] | None:
    """The parts of a.b.c, if that is all there is to it."""
    if isinstance(node, ast.Attribute) and (head := _path(node.value)):
        return [*head, node.attr]
    return [unaliased(node.id)] if isinstance(node, ast.Name) else None
