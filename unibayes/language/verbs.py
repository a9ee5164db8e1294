"""What a model function says."""

import numbers
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution
from unibayes.dist.supports import Interval, Vectors
from unibayes.errors import DataError, ModelError, UnsupportedError
from unibayes.graph import Expr, Shape, Value
from unibayes.graph.arrays import as_array, give_name, locate, name_of, require_finite
from unibayes.graph.numbers import numbers_of
from unibayes.graph.row_index import inherit_rows
from unibayes.language import checks, labels
from unibayes.language.model import Data, Deterministic, Factor, Latent, Outcome
from unibayes.language.observed_values import as_observed, with_weights
from unibayes.language.recorder import Dims, Recorder, as_dims, current


def latent(
    name: str,
    prior: Distribution,
    *,
    dims: Dims = None,
    shape: int | Shape | None = None,
    ordered: bool = False,
    noncentered: bool | None = None,
    init: Value = None,
) -> Expr:
    """Declare an unknown, and return the expression that stands for it.

    `dims` or `shape` cover batch and event axes. `ordered` restricts the prior to values that
    increase along the last axis. `noncentered` forces the sampler's coordinates, which are
    otherwise chosen for it; the posterior is the same. `init` is where samplers start.
    """
    recorder = current("latent")
    prior, whole = _shaped(recorder, name, prior, dims, shape)
    axes = recorder.name_axes(name, dims, whole)
    start = None if init is None else as_setting(f"The init of {name!r}", init, whole, prior)
    forced = None if noncentered is None else bool(noncentered)
    site = Latent(name, axes, prior, graph.variable(name, whole), bool(ordered), forced, start)
    _check_coordinates(site)
    recorder.add(site)
    recorder.latents.add(site.value)
    return site.value


def observe(
    name: str,
    dist: Distribution,
    value: Value,
    *,
    dims: Dims = None,
    shape: int | Shape | None = None,
    upper: Value = None,
    weights: Value = None,
) -> None:
    """Declare an outcome. With `value=None` it adds no term, and is left to be predicted.

    Missing values are integrated out. With `upper`, each outcome is known only to lie between
    `value` and `upper`, both included: equal bounds are exact, and either may be infinite.
    `weights` are frequencies: a row of weight 3 counts as three rows.
    """
    recorder = current("observe")
    array = ends = counts = None
    if value is not None:
        array, dims = _labelled(recorder, name, value, dims)
        if upper is not None:
            ends, _ = _labelled(recorder, f"upper of {name}", upper, dims)
        if shape is not None and graph.as_shape(shape) != array.shape:
            raise ModelError(f"{name!r} has values of shape {array.shape}, but shape={shape!r}.")
        shape = array.shape
    dist, whole = _shaped(recorder, name, dist, dims, shape)
    axes = recorder.name_axes(name, dims, whole)
    lower, upper = (None, None) if array is None else as_observed(name, dist, array, ends)
    site = Outcome(name, axes, dist, lower, whole, upper)
    if array is not None and weights is not None:
        counts, _ = _labelled(recorder, f"weights of {name}", weights, axes[: np.ndim(weights)])
        site = with_weights(site, counts)
    recorder.add(site, array, ends, counts)


def deterministic(name: str, expr: Value, *, dims: Dims = None) -> Expr:
    """Record a quantity with each draw, and return it."""
    recorder, value = current("deterministic"), graph.as_expr(expr)
    recorder.add(Deterministic(name, recorder.name_axes(name, dims, value.shape), value))
    return value


def factor(name: str, expr: Value, *, likelihood: bool = False) -> None:
    """Add `sum(expr)` to the log prior, or each element as a term of the log likelihood."""
    recorder, value = current("factor"), graph.as_expr(expr)
    recorder.add(Factor(name, recorder.name_axes(name, None, value.shape), value, bool(likelihood)))


def data(name: str, values: Value, *, dims: Dims = None) -> Expr:
    """Name an input, so that results keep it in `constant_data`. Returns it as an expression."""
    recorder = current("data")
    array, dims = _labelled(recorder, name, values, dims)
    require_finite(array, repr(name))
    value = graph.constant(array, name)
    recorder.add(Data(name, recorder.name_axes(name, dims, array.shape), value))
    return values if isinstance(values, Expr) else value  # It may hold a frozen statistic.


def dim(name: str, labels_or_size: Any) -> None:
    """Declare a dimension, by its distinct labels or by its size."""
    recorder = current("dim")
    if isinstance(labels_or_size, numbers.Integral):
        if int(labels_or_size) < 0:
            raise ModelError(f"The dimension {name!r} cannot have the size {labels_or_size}.")
        recorder.add_dim(name, np.arange(*graph.as_shape(labels_or_size)))
        return
    given = labels.as_labels(labels_or_size, name)
    recorder.add_dim(name, labels.storable(given, name))
    recorder.given_labels[name] = given


def index(name: str, labels: Any) -> np.ndarray:
    """Turn a label for each row into integer codes, and declare the dimension if it is new.

    The dimension keeps the order of an earlier `dim`, or of a categorical; else it is sorted.
    """
    codes = _codes(current("index"), name, labels)
    codes.flags.writeable = False
    give_name(codes, name)
    inherit_rows(codes, labels, name_of(labels) or name)
    return codes


def _codes(recorder: Recorder, name: str, values: Any) -> np.ndarray:
    rows = labels.as_labels(values, name)
    codes, distinct = labels.factorize(rows)
    if name not in recorder.coords:
        declared = labels.categories_of(values)
        dim(name, distinct if declared is None else declared)
    positions = {label: i for i, label in enumerate(recorder.coords[name].tolist())}
    positions |= {label: i for i, label in enumerate(recorder.given_labels.get(name, ()))}
    stored = labels.storable(distinct, name).tolist()
    found = [positions.get(a, positions.get(b, -1)) for a, b in zip(distinct, stored, strict=True)]
    codes = np.array(found, dtype=np.int64)[codes]
    if (codes < 0).any():
        element, where = locate(codes < 0)
        raise DataError(f"The label {rows[element]!r}{where} is not in the dimension {name!r}.")
    return codes


def as_setting(subject: str, value: Value, shape: Shape, prior: Distribution | None) -> np.ndarray:
    """A value that the user gives a latent, in its shape, and inside `prior` if that is given."""
    array = as_array(_known(subject, value), subject)
    if not graph.fits(array.shape, shape):
        raise ModelError(f"{subject} has the shape {array.shape}, but the latent has {shape}.")
    require_finite(array, subject)
    array = as_array(np.broadcast_to(array, shape).astype(float))
    if prior is not None:
        checks.check_support(subject, prior, array)
    return array


def as_init(site: Latent, value: Value) -> np.ndarray:
    return as_setting(f"The init of {site.name!r}", value, site.shape, site.prior)


def _known(subject: str, value: Value) -> Value:
    if not graph.is_symbolic(value):
        return value
    known = graph.known_value(graph.as_expr(value))
    if known is None:
        raise ModelError(f"{subject} must be data, but it depends on unknowns.")
    return known


def _labelled(recorder: Recorder, name: str, values: Value, dims: Dims) -> tuple[np.ndarray, Dims]:
    """Data as an array, and its dims. An xarray input brings its own dims and labels."""
    values = _known(repr(name), values)
    if hasattr(values, "indexes"):
        if dims is None and not any(str(axis).startswith("dim_") for axis in values.dims):
            dims = list(values.dims)
        for axis, coordinate in values.indexes.items():
            if axis in (as_dims(dims) or ()) and axis not in recorder.coords:
                dim(axis, coordinate)
    values = checks.align_to_dims(name, values, as_dims(dims) or [], recorder.given_labels)
    return as_array(values, name), dims


def _shaped(
    recorder: Recorder, name: str, distribution: Distribution, dims: Dims, shape: int | Shape | None
) -> tuple[Distribution, Shape]:
    """The shape of a random variable, and its distribution bound to that shape."""
    if not isinstance(distribution, Distribution):
        raise ModelError(f"{name!r} needs a distribution from unibayes.dist, not {distribution!r}.")
    if shape is None and dims is None:
        distribution = distribution._bind(None)
    own = distribution.batch_shape + distribution.event_shape
    whole = recorder.shape_of(name, dims, own) if shape is None else graph.as_shape(shape)
    if min(whole, default=0) < 0:
        raise ModelError(f"{name!r} cannot have the shape {whole}.")
    checks.check_shape(name, distribution, whole)
    return distribution._bind(whole), whole


def _check_coordinates(site: Latent) -> None:
    """Refuse a prior with no coordinates, and options that have no meaning for it."""
    if site.prior._no_likelihood:
        raise ModelError(
            f"{site.name!r} cannot have a prior of the kind {type(site.prior).__name__}, which "
            "suits only an outcome. Use dist.Custom for a prior that lacks a fixed constant."
        )
    if site.prior._has_atom:
        raise ModelError(
            f"{site.name!r} has a point mass at zero beside a density, which suits only an "
            "outcome. Write it as a Bernoulli latent times a continuous one."
        )
    if site.noncentered:
        try:
            site.prior._standardized()
        except UnsupportedError as error:
            raise ModelError(f"{site.name!r} cannot be noncentered: {error}") from None
    if not site.ordered:
        return
    support = site.prior.support
    support = support.element if isinstance(support, Vectors) else support
    if not site.shape or not isinstance(support, Interval) or support.is_discrete:
        raise ModelError(f"{site.name!r} can be ordered only if it is a vector of real numbers.")
    for bound in (support.lower, support.upper):
        known = numbers_of(bound)
        if np.shape(bound)[-1:] > (1,) and (known is None or (known != known[..., :1]).any()):
            raise ModelError(f"{site.name!r} can be ordered only if its elements share bounds.")
    if site.noncentered and not site.is_iid:
        raise ModelError(f"{site.name!r} can be ordered and noncentered only if its prior is iid.")
    if site.init is not None and (np.diff(site.init) <= 0).any():
        raise ModelError(f"The init of {site.name!r} must increase, since it is ordered.")
