"""Whether the data could be explained by effects in two separate places."""

from unibayes import dist, graph
from unibayes.cache import per_model
from unibayes.language import Model
from unibayes.passes.whitening.recognize import effect_of

_ONE_PEAK = (
    dist.Bernoulli,
    dist.Binomial,
    dist.Categorical,
    dist.Exponential,
    dist.Gamma,
    dist.LogNormal,
    dist.MvNormal,
    dist.NegativeBinomial,
    dist.Normal,
    dist.OrderedLogistic,
    dist.OrderedProbit,
    dist.Poisson,
)
_TURNING = {"abs", "cos", "maximum", "minimum", "odeint", "power", "sin", "square", "where"}


@per_model
def effects_may_have_modes(standard: Model) -> bool:
    """False where they reach only log-concave likelihoods, through functions that do not turn."""
    moved = {x.value for x in standard.latents if effect_of(standard, x)}
    for node in graph.topological(standard._expressions()):
        if count := sum(arg in moved for arg in node.args):
            if node.op in _TURNING or (count > 1 and node.op in ("multiply", "divide")):
                return True
            moved.add(node)
    others = [x for x in standard.observed if not isinstance(x.distribution, _ONE_PEAK)]
    return any(not moved.isdisjoint(x.expressions()) for x in [*others, *standard.factors])
