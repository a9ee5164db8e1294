"""A prior on the set that its source lets a sampler reach, which may be less than its support."""

import numpy as np

from unibayes import dist, graph
from unibayes.dist import Distribution
from unibayes.dist.supports import REAL, Interval, Support, is_absent
from unibayes.graph import Value
from unibayes.importing.arrays import compact


def covers(outer: Support, inner: Support) -> bool:
    """Whether one set is known to hold all of another."""
    if not isinstance(outer, Interval) or not isinstance(inner, Interval):
        return outer in (REAL, inner)
    return _is_beyond(outer.lower, inner.lower, -1) and _is_beyond(outer.upper, inner.upper, 1)


def _is_beyond(outer: Value, inner: Value, direction: int) -> bool:
    if outer is inner or is_absent(outer):
        return True
    a, b = graph.numbers_of(outer), graph.numbers_of(inner)
    return a is not None and b is not None and bool(np.all(direction * a >= direction * b))


def restricted(d: Distribution, to: Support) -> Distribution | None:
    """A family with the density of `d`, times a constant, on a smaller set, if we have one."""
    if not isinstance(to, Interval) or not isinstance(d.support, Interval):
        return None
    lower, upper = (compact(graph.as_expr(bound)) for bound in (to.lower, to.upper))
    if isinstance(d, dist.Flat) and d.support == REAL:
        return dist.Flat(lower=lower, upper=upper)
    if d._expressions() or graph.is_symbolic(lower, upper) or not d._is_normalized:
        return None
    return dist.Truncated(d, lower=lower, upper=upper)


def can_be_ordered(support: Support) -> bool:
    """Whether the elements of a vector share their bounds."""
    return isinstance(support, Interval) and all(
        compact(graph.as_expr(bound)).shape[-1:] in ((), (1,))
        for bound in (support.lower, support.upper)
    )


def members(d: Distribution, chosen: np.ndarray) -> Distribution | None:
    """The members of a batch of scalar distributions at which a mask is true, as a vector."""
    if d.event_shape or isinstance(d, dist.Markov):
        return None
    return d._members(chosen.shape, np.flatnonzero(chosen))
