"""The set that a PyMC transform maps onto, to which it restricts a prior."""

import math
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import Variable

from unibayes.extend import importing, supports
from unibayes_pymc.from_pymc.reader import Reader


class Region(NamedTuple):
    support: supports.Support
    ordered: bool = False


_FIXED = {
    "LogTransform": supports.POSITIVE,
    "LogExpM1": supports.POSITIVE,
    "LogOddsTransform": supports.UNIT,
    "CircularTransform": supports.Interval(-math.pi, math.pi),
    "SimplexTransform": supports.SIMPLEX,
    "CholeskyCorrTransform": supports.CorrelationFactor(),
    "CholeskyCovTransform": supports.POSITIVE_DEFINITE,
}


def default_region(rv: Variable, read: Reader) -> Region | None:
    return region_of(_default_transform(rv.owner.op, rv), rv, read)


def region_of(transform: Any, rv: Variable, read: Reader) -> Region | None:
    """None if we have no such set, in which case the transform itself is translated."""
    links = [] if transform is None else list(getattr(transform, "transform_list", [transform]))
    order = links.pop() if links and type(links[-1]).__name__ == "Ordered" else None
    support = supports.REAL if not links else _image(links[0], rv, read)
    if len(links) > 1 or support is None:
        return None
    if order is None:
        return Region(support)
    if not order.ascending or not importing.priors.can_be_ordered(support):
        return None
    if order.positive:
        return None if links else Region(supports.POSITIVE, True)
    assert isinstance(support, supports.Interval)
    decreases = supports.is_absent(support.lower) and not supports.is_absent(support.upper)
    return None if decreases else Region(support, True)


def _image(transform: Any, rv: Variable, read: Reader) -> supports.Support | None:
    name = type(transform).__name__
    if name in ("Interval", "IntervalTransform"):
        bounds = zip(transform.args_fn(*rv.owner.inputs), (-np.inf, np.inf), strict=True)
        lower, upper = (end if x is None else read(pt.as_tensor(x)) for x, end in bounds)
        return supports.Interval(lower, upper)
    if name == "ZeroSumTransform":
        axes = sorted(axis % rv.ndim for axis in transform.zerosum_axes)
        are_last = axes == list(range(rv.ndim - len(axes), rv.ndim))
        return supports.ZeroSum(len(axes)) if are_last else None
    return _FIXED.get(name)
