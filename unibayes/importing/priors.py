"""A prior on the set that its source lets a sampler reach, which may be less than its support."""

import numpy as np

from unibayes import dist, graph
from unibayes.dist import Distribution
from unibayes.dist.supports import REAL, Interval, Support, is_absent
from unibayes.graph import Value
from unibayes.importing.arrays import compact, settled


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


def interleaved(
    first: Distribution, second: Distribution, is_second: np.ndarray
) -> Distribution | None:
    """The batch of which these are the `members` where a mask is false, and where it is true."""
    constraints, keys = first._constraints(), first.parameters.keys()
    is_alike = type(first) is type(second) and keys == second.parameters.keys()
    if not is_alike or keys - constraints.keys():
        return None
    places = np.argsort(np.argsort(is_second.ravel(), kind="stable")).reshape(is_second.shape)

    def rows(d: Distribution, key: str, count: int) -> graph.Expr:
        x = graph.as_expr(d.parameters[key])
        return graph.broadcast(x, (count, *x.shape[x.ndim - constraints[key].event_rank :]))

    parts = ((first, int((~is_second).sum())), (second, int(is_second.sum())))
    joined = {k: graph.concatenate([rows(d, k, n) for d, n in parts], 0)[places] for k in keys}
    return type(first)(**{key: settled(x) for key, x in joined.items()})
