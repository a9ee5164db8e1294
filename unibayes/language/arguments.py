"""Prepare a model function's arguments, so that each can stand on the left of an expression.

polars never hands an operator to its right operand, and pandas keeps `@`, so their tables arrive in
forms that do. A masked array arrives with NaN in its missing values.
"""

from typing import Any

import numpy as np

from unibayes.graph import is_sparse
from unibayes.graph.arrays import give_name
from unibayes.graph.row_index import inherit_rows
from unibayes.language import polars_tables

_LONGEST_SEARCHED = 1000


def adopt(value: Any, name: str) -> Any:
    """`value` in such a form, and known to messages as `name`."""
    if polars_tables.is_polars(value):
        value = polars_tables.deferring(value)
    elif _is_pandas(value):
        from unibayes.language import pandas_tables

        value = pandas_tables.deferring(value)
    elif is_sparse(value):
        from unibayes.language import sparse_matrices

        value = sparse_matrices.deferring(value)
    elif isinstance(value, np.ma.MaskedArray):
        missing = np.nan if value.dtype.kind in "biuf" else None
        value = np.where(value.mask, missing, value.data) if np.ma.is_masked(value) else value.data  # type: ignore[arg-type]
    elif hasattr(type(value), "indexes") and hasattr(type(value), "shape"):
        inherit_rows(value.data, value)  # On the left of an operator, an xarray hands over this.
    elif type(value) is dict and len(value) <= _LONGEST_SEARCHED:
        value = {key: adopt(item, str(key)) for key, item in value.items()}
    elif type(value) in (list, tuple) and any(map(_is_table, value[:_LONGEST_SEARCHED])):
        value = type(value)(adopt(item, f"{name}[{i}]") for i, item in enumerate(value))
    give_name(value, name)
    return value


def _is_pandas(value: Any) -> bool:
    kind = type(value)
    return kind.__name__ in ("Series", "DataFrame") and kind.__module__.split(".")[0] == "pandas"


def _is_table(value: Any) -> bool:
    return polars_tables.is_polars(value) or _is_pandas(value) or is_sparse(value)
