"""Give a family the parameter that a link function was applied to, which keeps the digits."""

import math

from unibayes import dist, graph
from unibayes.dist import Distribution
from unibayes.graph import Expr, Value
from unibayes.importing.arrays import argument_of, compact, is_number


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
