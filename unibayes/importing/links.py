"""Give a family the parameter that a link function was applied to, which keeps the digits."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from unibayes import dist, graph
from unibayes.dist import Distribution
from unibayes.graph import Expr, Value
from unibayes.importing.arrays import argument_of, compact, is_number

_TRIALS = 8
_FAR, _FAR_CHANCE = 35, 1e-250  # Clipping shows only there, and matters to any outlier.


def with_link(d: Distribution) -> Distribution:
    """The same distribution: Bernoulli(logits=z) for Bernoulli(sigmoid(z)), and so on."""
    match d:
        case dist.Bernoulli() if (z := _probit_of(d.p)) is not None:
            return dist.Bernoulli(probits=z)
        case dist.Bernoulli() | dist.Geometric() if (z := argument_of("sigmoid", d.p)) is not None:
            return type(d)(logits=z)
        case dist.Binomial() if (z := argument_of("sigmoid", d.p)) is not None:
            return dist.Binomial(d.n, logits=z)
        case dist.Poisson() if (z := argument_of("exp", d.rate)) is not None:
            return dist.Poisson(log_rate=z)
        case dist.Categorical() if (probit := _cumulative_probit(d.p)) is not None:
            return probit
        case dist.Categorical() if (z := argument_of("exp", d.p)) is not None:
            is_shifted = z.op == "subtract" and compact(z.args[1]).shape[-1:] in ((), (1,))
            return dist.Categorical(logits=z.args[0] if is_shifted else z)
        case dist.Categorical() if (ordered := _cumulative_logit(d.p)) is not None:
            return ordered
    return d


def _probit_of(p: Value) -> Expr | None:
    """z, if p is erfc(-z / √2) / 2."""
    if not isinstance(p, Expr):
        return None
    halves = [p.args, p.args[::-1]] if p.op == "multiply" else []
    doubles = [x for x, half in halves if is_number(half, 0.5)]
    doubles += p.args[:1] if p.op == "divide" and is_number(p.args[1], 2) else []
    inner = argument_of("erfc", doubles[0]) if doubles else None
    return None if inner is None else -math.sqrt(2) * inner


def _cumulative_logit(p: Value) -> Distribution | None:
    """The ordered family, if p is the differences of [0, sigmoid(cutpoints - eta), 1]."""
    if not isinstance(p, Expr) or p.op != "subtract" or any(x.op != "slice" for x in p.args):
        return None
    edges = p.args[0].args[0]
    if edges is not p.args[1].args[0] or edges.op != "concatenate" or len(edges.args) != 3:
        return None
    z = argument_of("sigmoid", edges.args[1])
    if z is None or z.op != "subtract" or (eta := compact(z.args[1])).shape[-1:] not in ((), (1,)):
        return None
    if not (is_number(edges.args[0], 0) and is_number(edges.args[2], 1)):
        return None
    return _ordered(dist.OrderedLogistic, eta, z.args[0])


def _cumulative_probit(p: Value) -> Distribution | None:
    """The ordered family, if p is the differences of [0, Φ(cutpoints - eta), 1].

    Libraries spell that in many ways, to keep its digits, so it is known by its values.
    """
    if not isinstance(p, Expr) or p.shape[-1] < 3:
        return None
    for gaps in graph.topological([p]):
        if gaps.op == "subtract" and gaps.shape == (*p.shape[:-1], p.shape[-1] - 1):
            for sign in (1, -1):
                cutpoints, eta = gaps.args[::sign]
                if (level := compact(eta)).shape[-1:] in ((), (1,)) and _is_probit(p, gaps, sign):
                    return _ordered(dist.OrderedProbit, level, cutpoints)
    return None


def _is_probit(p: Expr, gaps: Expr, sign: int) -> bool:
    """Whether p depends on `gaps` alone, as a probit's does on sign * (cutpoints - eta)."""
    if any(x.op == "variable" and x is not gaps for x in graph.topological([p], stop={gaps})):
        return False
    z = np.sort(np.random.default_rng(0).normal(0, 3, (_TRIALS, *gaps.shape)))
    rising = np.broadcast_to(np.linspace(-1, 1, z.shape[-1]), gaps.shape)
    trials = np.stack([*z, rising - _FAR, rising + _FAR, -rising])
    (found,) = graph.evaluate_many([p], {gaps: sign * trials}, len(trials))
    *usual, low, high, disordered = found
    right = np.diff(special.ndtr(z), prepend=0, append=1)
    has_floor = max(low[..., :-1].max(initial=0), high[..., 1:].max(initial=0)) > _FAR_CHANCE
    refuses_disorder = not (disordered >= 0).all()
    return np.allclose(usual, right, rtol=0, atol=1e-9) and refuses_disorder and not has_floor


def _ordered(
    family: Callable[[Value, Value], Distribution], eta: Value, cutpoints: Expr
) -> Distribution | None:
    """None if fixed cutpoints leave a category empty, which only a plain categorical allows."""
    cuts = compact(cutpoints, 1)
    known = graph.numbers_of(cuts)
    if known is not None and not (np.isfinite(known).all() and (np.diff(known) > 0).all()):
        return None
    return family(eta.reshape(eta.shape[:-1]), cuts)
