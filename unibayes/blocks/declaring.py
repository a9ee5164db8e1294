"""What the blocks share: default priors, fitted statistics, and the intake of columns."""

import dataclasses
import numbers
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution, HalfStudentT
from unibayes.errors import DataError, ModelError
from unibayes.graph import Expr, Value
from unibayes.graph.arrays import as_array, give_name, name_of, require_finite
from unibayes.graph.row_index import inherit_rows
from unibayes.language import dim, latent
from unibayes.language.fitted import NeedsFit
from unibayes.language.frozen import frozen
from unibayes.language.recorder import current

_ROUNDING = 1e-12
_BY_NAME: ContextVar[Mapping[str, Distribution]] = ContextVar("priors")


@contextmanager
def priors_by_name(priors: Mapping[str, Distribution]) -> Iterator[None]:
    """Within this, these priors take the place of the defaults of the same names."""
    token = _BY_NAME.set(priors)
    try:
        yield
    finally:
        _BY_NAME.reset(token)


def declare(name: str, prior: Distribution | None, default: Distribution, **options: Any) -> Expr:
    """A latent under the user's prior, or else under one that is marked as a default."""
    recorder = current("latent")
    prior = _BY_NAME.get({}).get(name) if prior is None else prior
    shape = recorder.shape_of(name, options.get("dims"), default.batch_shape + default.event_shape)
    # New rows may show fewer levels than the prior has elements, so only a fit can tell.
    if prior is not None and not graph.fits(prior.batch_shape + prior.event_shape, shape):
        raise NeedsFit(f"{name!r} has the shape {shape}, which does not suit its prior {prior}.")
    value = latent(name, default if prior is None else prior, **options)
    if prior is None:
        _mark(name, has_default_prior=True)
    return value


def as_auxiliary(*names: str) -> None:
    """Keep these latents out of summaries, where their values on the user's scale stand."""
    for name in names:
        _mark(name, is_auxiliary=True)


def _mark(name: str, **facts: bool) -> None:
    sites: dict[str, Any] = current("latent").sites
    sites[name] = dataclasses.replace(sites[name], **facts)


def sd_prior(scale: Value) -> Distribution:
    """The default for a standard deviation that is thought to be of about this size."""
    return HalfStudentT(3, scale)


def fitted(name: str, statistic: Value) -> np.ndarray:
    """A statistic of the data; in a prediction, the value that it had in the fit."""
    return np.asarray(frozen(name, np.asarray(statistic, dtype=float)), dtype=float)


def object_to_fitting(reason: str) -> None:
    """Let `infer` refuse these rows. They may be new rows, of which any few can be predicted."""
    current("model").objections.append(reason)


def labels_of(dimension: str) -> np.ndarray:
    return current("index").coords[dimension]


def counted_dim(name: str, size: int) -> str:
    dim(name, size)
    return name


def named(array: np.ndarray, name: str, rows: object = None) -> np.ndarray:
    """The array, printed by this name, and paired with others by the index of `rows`."""
    give_name(array, name)
    inherit_rows(array, rows, name_of(rows) or name)
    return array


def as_matrix(x: Value, block: str, *, missing_ok: bool = False) -> np.ndarray:
    """One column, several in a tuple, or a table, as finite numbers with a row for each row."""
    if isinstance(x, tuple) and x and np.ndim(x[0]):
        parts = [as_matrix(part, block) for part in x]
        if len(lengths := {len(part) for part in parts}) > 1:
            raise DataError(f"The inputs of {block!r} have {sorted(lengths)} rows.")
        return np.hstack(parts)
    if graph.is_symbolic(x) and (x := graph.known_value(graph.as_expr(x))) is None:
        raise ModelError(f"The input of {block!r} must be data, but it depends on unknowns.")
    subject = (
        f"{name_of(x)!r}, the input of {block!r}," if name_of(x) else f"The input of {block!r}"
    )
    array = as_array(x).astype(float)
    if array.ndim not in (1, 2) or not array.size:
        raise DataError(f"{subject} must be a column or a table, not of shape {array.shape}.")
    require_finite(np.where(np.isnan(array), 0, array) if missing_ok else array, subject)
    return array.reshape(len(array), -1)


def as_inputs(x: Value, block: str) -> np.ndarray:
    """As `as_matrix`, but a table's columns are sorted by name, so their order does not matter."""
    if hasattr(x, "columns"):
        x = tuple(x[column] for column in sorted(x.columns, key=str))
    return as_matrix(x, block)


def require_rows(block: str, *lengths: int) -> None:
    if len(set(lengths)) > 1:
        raise DataError(f"The inputs of {block!r} have {sorted(set(lengths))} rows.")


def require_count(value: object, least: int, subject: str) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ModelError(f"{subject} must be a whole number from {least}, not {value!r}.")
    return int(value)


def size_of(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The root mean square of each column, or 1 where that is 0, so that it can divide."""
    size = np.sqrt(np.average(np.square(values), 0, weights))
    return np.where(size > 0, size, 1.0)


def spread_of(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The standard deviation of each column, or 1 for a constant one."""
    return size_of(without_rounding(values - np.average(values, 0, weights), values), weights)


def without_rounding(remainder: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """What was left of some columns, with 0 in those of which only rounding errors were left."""
    return remainder * (np.abs(remainder).max(0) > _ROUNDING * np.abs(whole).max(0))


def regression(x: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The least-squares coefficients of the columns of y on those of x, of any rank or units."""
    if not x.size:
        return np.zeros((0, y.shape[1]))
    root = 1.0 if weights is None else np.sqrt(weights)[:, None]
    size = size_of(x)
    return np.linalg.lstsq(root * x / size, root * y, rcond=1e-14)[0] / size[:, None]
