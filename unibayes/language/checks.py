"""Refuse bad data when the model is defined, naming the variable and the row."""

import dataclasses
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution, Mixture
from unibayes.dist.custom import Argument
from unibayes.dist.supports import Interval, Support
from unibayes.errors import DataError, ModelError
from unibayes.graph import Expr, Shape
from unibayes.graph.arrays import locate, require_finite
from unibayes.graph.expr import require_room
from unibayes.graph.numbers import numbers_of
from unibayes.graph.row_index import axes_of
from unibayes.language.labels import as_labels, storable
from unibayes.language.model import Site
from unibayes.language.same_labels import UNSEEN, find, is_counting
from unibayes.limits import MOST_OPERATIONS

# An infinite bound means something to these.
_BOUNDING = {"maximum", "minimum", *graph.LOGICAL}
_SCALING = {"multiply", "divide", "matmul", "power"}


def check_expressions(site: Site, latents: set[Expr], checked: set[Expr]) -> list[Expr]:
    """Refuse foreign unknowns and data that is not finite. Gives what it adds to `checked`."""
    roots = site.expressions()
    fresh = graph.topological(roots, stop=checked)
    checked.update(fresh)
    if len(checked) > MOST_OPERATIONS:
        raise ModelError(
            f"With {site.name!r} the model has more than {MOST_OPERATIONS:,} operations. A Python "
            "loop is written out in full: use ub.math.scan, or operations on whole arrays."
        )
    for shape in {node.shape for node in fresh}:
        require_room(shape, f"an array in {site.name!r}")
    exposed = set(roots)
    scaled: set[Expr] = set()
    bounded: set[Expr] = set()
    for node in reversed(fresh):
        if node.op == "variable" and node not in latents and not isinstance(node.detail, Argument):
            raise ModelError(
                f"{site.name!r} uses `{node}`, which is not a latent of this model. It comes from "
                "another model, or from inside a step of scan."
            )
        # What these can set aside may hold a NaN on purpose, and x == x is the test for one.
        if (
            node not in exposed
            or node.op == "times"
            or (node.op in graph.LOGICAL and len(set(node.args)) < len(node.args))
        ):
            continue
        exposed.update(node.args[:1] if node.op == "where" else node.args)
        if node.op in _BOUNDING or node in bounded:
            bounded.update(node.args)
        if node.op in _SCALING or (node.op in ("broadcast", "reshape") and node in scaled):
            scaled.update(node.args)
        if node.op == "constant":
            array, name = node.detail
            # An unnamed -inf may be the log of a zero probability.
            is_strict = bool(array.ndim and (name or node in scaled)) and node not in bounded
            subject = f"{name!r}, used by {site.name!r}," if name else f"An array in {site.name!r}"
            require_finite(array, subject, infinite_ok=not is_strict)
    return fresh


def check_shape(name: str, distribution: Distribution, shape: Shape) -> None:
    """Refuse a distribution that would broadcast a value into more terms than it has."""
    event = distribution.event_shape
    whole = distribution.batch_shape + event
    if not graph.fits(whole, shape) or shape[len(shape) - len(event) :] != event:
        raise ModelError(
            f"{name!r} has the shape {shape}, but its {type(distribution).__name__} has the shape "
            f"{whole}, which does not broadcast to it."
        )


def known_support(distribution: Distribution) -> Support:
    """The support, without the bounds that depend on unknowns."""
    support = distribution.support
    if not isinstance(support, Interval):
        return support
    lower, upper = numbers_of(support.lower), numbers_of(support.upper)
    return dataclasses.replace(
        support,
        lower=-np.inf if lower is None else lower,
        upper=np.inf if upper is None else upper,
    )


def check_support(
    subject: str, distribution: Distribution, value: np.ndarray, unless: Any = False
) -> None:
    """Refuse a value that is outside the support whatever the unknowns are."""
    support = known_support(distribution)
    inside = numbers_of(support.contains(value.astype(float)))
    if inside is None:
        return
    # A support of scalars may serve a family whose values are whole rows.
    excused = np.reshape(unless, np.shape(unless) + (1,) * (inside.ndim - np.ndim(unless)))
    if (inside := inside.astype(bool) | excused).all():
        return
    element, where = locate(inside == 0)
    family = "mixture" if isinstance(distribution, Mixture) else type(distribution).__name__
    if isinstance(support, Interval):
        low, high = (
            np.broadcast_to(b, value.shape)[element] for b in (support.lower, support.upper)
        )
        support = dataclasses.replace(support, lower=low, upper=high)
    raise DataError(
        f"{subject} is {value[element].tolist()}{where}, but its {family} takes only {support}."
    )


def align_to_dims(name: str, values: Any, dims: list, coords: dict[str, np.ndarray]) -> Any:
    """An xarray input with its axes in the order of `dims`; refuse labels in another order."""
    if hasattr(values, "dims") and set(values.dims) == set(dims):
        values = values.transpose(*dims)
    if hasattr(values, "dims"):
        indexes = [values.indexes.get(dim) for dim in values.dims]
    else:
        indexes = getattr(values, "axes", [index for _, index in axes_of(values)])
    for dim, index in zip(dims, indexes, strict=False):
        if dim in coords and index is not None:
            require_order_of(repr(name), index, dim, coords[dim])
    return values


def in_order_of(values: Any, dims: list | None, coords: dict[str, np.ndarray]) -> Any:
    """An xarray or a frame whose named axes or columns follow the dimensions of the same labels."""
    is_xarray, axes = hasattr(values, "dims"), axes_of(values)
    if is_xarray and (dims is None or set(values.dims) == set(dims)):
        dims = list(values.dims)
    for axis, (dim, (_, index)) in enumerate(zip(dims or (), axes, strict=False)):
        if dim not in coords or index is None or not index.is_unique or None in index:
            continue
        order = find(coords[dim], storable(as_labels(index, dim), dim))
        if len(order) == len(index) and (order != UNSEEN).all() and not is_counting(order):
            values = values[{values.dims[axis]: order}] if is_xarray else values[list(index[order])]
    return values


def require_order_of(subject: str, index: Any, dim: str, labels: np.ndarray) -> None:
    """Refuse a pandas index that holds a dimension's labels, but not in their places."""
    if len(index) != len(labels) or _counts_rows(index) or not index.is_unique or None in index:
        return
    ours, theirs = (storable(x, dim).tolist() for x in (labels, as_labels(index, dim)))
    if ours != theirs and (
        set(ours) == set(theirs) or (is_labelled(index) and set(ours) & set(theirs))
    ):
        raise DataError(
            f"{subject} has other labels than {dim!r}, or has them in another order. Put it in "
            "the dimension's order, or pass a bare array to pair the rows by position."
        )


def is_labelled(index: Any) -> bool:
    """Whether an index is more than leftover row numbers, which may overlap labels by chance."""
    return index.name is not None or index.dtype.kind != "i"


def _counts_rows(index: Any) -> bool:
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
