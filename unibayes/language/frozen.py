"""Statistics of the data that a prediction takes from the fit, and not from the new rows."""

from typing import Any

import numpy as np

from unibayes import graph
from unibayes.errors import ModelError
from unibayes.graph import Value
from unibayes.graph.arrays import as_array, give_name
from unibayes.graph.numbers import numbers_of
from unibayes.graph.row_index import axes_of
from unibayes.language.checks import is_labelled
from unibayes.language.fitted import Statistic
from unibayes.language.frozen_values import fitted_value
from unibayes.language.labels import as_labels, storable
from unibayes.language.model import Frozen, default_dim
from unibayes.language.recorder import current
from unibayes.language.same_labels import is_counting


def frozen(name: str, value: Value) -> Any:
    """Name a statistic of the data, such as a mean to centre by, and return it in NumPy's types.

    The fit keeps it, and in a prediction this returns the fitted value instead. The elements of a
    pandas statistic, such as a mean for each column or group, are matched by label.

    >>> @ub.model
    ... def line(x, y=None):
    ...     centred = x - ub.frozen("centre", np.mean(x))
    ...     ub.observe("y", dist.Normal(ub.latent("b", dist.Flat()) * centred, 1), y)
    >>> fit = ub.infer(line([1, 2, 3], [-2, 0, 2]), "mle")
    >>> round(ub.predict(line([10]), fit, kind="mean").posterior_predictive["y"].item(), 3)
    16.0
    """
    recorder = current("frozen")
    known = numbers_of(graph.as_expr(value)) if graph.is_symbolic(value) else as_array(value, name)
    if known is None:
        raise ModelError(f"{name!r} must be a statistic of the data, but it depends on unknowns.")
    labels = [np.arange(size) for size in known.shape]
    for axis, index in enumerate(getattr(value, "axes", [])):
        if is_labelled(index) and index.is_unique:
            labels[axis] = storable(as_labels(index, name), default_dim(name, axis))
    for axis, (_, index) in enumerate(axes_of(value)):
        if index is not None and index.is_unique and is_counting(labels[axis]):
            labels[axis] = storable(as_labels(index, name), default_dim(name, axis))
    statistic = Statistic(known, tuple(labels))
    if recorder.fitted is not None:
        statistic = fitted_value(name, statistic, recorder.fitted)
    for axis, some in enumerate(statistic.labels):
        recorder.add_dim(default_dim(name, axis), some)
    node = graph.constant(np.asarray(statistic.values), name)
    recorder.add(Frozen(name, recorder.name_axes(name, None, node.shape), node))
    values = np.array(statistic.values)[()]
    give_name(values, name)
    return values
