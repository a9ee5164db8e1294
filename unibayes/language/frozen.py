"""Statistics of the data that a prediction takes from the fit, and not from the new rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unibayes import graph
from unibayes.errors import ModelError
from unibayes.graph import Expr, Value
from unibayes.graph.arrays import as_array
from unibayes.graph.numbers import numbers_of
from unibayes.language.checks import is_labelled
from unibayes.language.labels import as_labels, as_text, storable
from unibayes.language.model import Data, Model, default_dim
from unibayes.language.recorder import current


class Frozen(Data):
    """A statistic of the data. A fit keeps it in `constant_data`."""


def frozen(name: str, value: Value) -> Expr:
    """Name a statistic of the data, such as a mean to centre by, and return it as an expression.

    `predict` puts the fitted value in its place. So use it inside expressions: what has become
    plain numbers, as in the value of an outcome, cannot be computed again. The elements of a
    pandas statistic, such as a mean for each column or group, are matched by label.
    """
    recorder = current("frozen")
    known = numbers_of(graph.as_expr(value)) if graph.is_symbolic(value) else as_array(value, name)
    if known is None:
        raise ModelError(f"{name!r} must be a statistic of the data, but it depends on unknowns.")
    node = graph.constant(known, name)
    # It may be NaN, as the standard deviation of one new row is: predict never reads it.
    recorder.checked.add(node)
    for axis, index in enumerate(getattr(value, "axes", [])):
        if is_labelled(index) and index.is_unique:
            dim = default_dim(name, axis)
            recorder.add_dim(dim, storable(as_labels(index, name), dim))
    recorder.add(Frozen(name, recorder.name_axes(name, None, node.shape), node))
    return node


def refreeze(model: Model, fitted: Mapping[str, Any]) -> Model:
    """The model with each frozen statistic set to the value in a fit's `constant_data`."""
    used = graph.topological(
        x for site in model.sites if not isinstance(site, Frozen) for x in site.expressions()
    )
    constants = {}
    for site in model.sites:
        if not isinstance(site, Frozen):
            continue
        if site.name not in fitted:
            raise ModelError(
                f"The fit holds no value of the frozen statistic {site.name!r}. Fit a model that "
                "declares it."
            )
        value = _by_label(site, model, fitted[site.name])
        if value.squeeze().shape != site.value.detail.array.squeeze().shape:
            raise ModelError(
                f"The frozen statistic {site.name!r} has the shape {site.shape}, but had "
                f"{value.shape} in the fit. Freeze a summary whose shape does not follow the rows."
            )
        value = value.reshape(site.shape)
        if np.array_equal(value, site.value.detail.array):
            continue
        if site.value not in set(used):
            raise ModelError(
                f"The frozen statistic {site.name!r} cannot take its fitted value, because no "
                "expression of the model holds it. It may have become plain numbers, in an "
                "outcome's value or in NumPy. Use it in the distribution's parameters instead."
            )
        constants[site.value] = graph.constant(value, site.name)
    return model.substituted(constants)


def _by_label(site: Frozen, model: Model, fitted: Any) -> np.ndarray:
    """The fitted values under the new labels, along each axis that has labels both times."""
    values = fitted.values
    for axis, dim in enumerate(site.dims if fitted.dims == site.dims else ()):
        sides = fitted[dim].values, model.coords[dim]
        counting = [np.array_equal(x, np.arange(len(x))) for x in sides]
        # 0, 1, 2, ... are labels only beside other whole numbers.
        if all(counting) or (any(counting) and any(x.dtype.kind != "i" for x in sides)):
            continue
        old, new = map(as_text, sides)
        places = {label: place for place, label in enumerate(old)}
        if unseen := [label for label in new if label not in places]:
            raise ModelError(
                f"The frozen statistic {site.name!r} has no fitted value for the label "
                f"{unseen[0]!r}. Pass that statistic to the model function as data instead."
            )
        values = values.take([places[label] for label in new], axis)
    return values
