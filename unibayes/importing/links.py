"""Give a family the parameter that a link function was applied to, which keeps the digits."""

import math

import numpy as np
from scipy import special

from unibayes import dist, graph
from unibayes.dist import Distribution
from unibayes.graph import Expr, Value
from unibayes.importing.arrays import argument_of, compact, is_number

_TRIALS = 8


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
    return dist.OrderedLogistic(eta.reshape(eta.shape[:-1]), compact(graph.as_expr(z.args[0]), 1))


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
                    return dist.OrderedProbit(
                        level.reshape(level.shape[:-1]), compact(cutpoints, 1)
                    )
    return None


def _is_probit(p: Expr, gaps: Expr, sign: int) -> bool:
    """Whether p depends on `gaps` alone, as a probit's does on sign * (cutpoints - eta)."""
    if any(x.op == "variable" and x is not gaps for x in graph.topological([p], stop={gaps})):
        return False
    z = np.sort(np.random.default_rng(0).normal(0, 3, (_TRIALS, *gaps.shape)))
    trials = np.concatenate([z, np.linspace(1, -1, z.shape[-1]) + 0 * z[:1]])
    (found,) = graph.evaluate_many([p], {gaps: sign * trials}, len(trials))
    right = np.diff(special.ndtr(z), prepend=0, append=1)
    refuses_disorder = not (found[-1] >= 0).all()
    return refuses_disorder and np.allclose(found[:-1], right, rtol=0, atol=1e-9)
