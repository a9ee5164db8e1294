"""Effects that reach the data times a positive unknown, as in a (θ - b) for an item's response.

What the data say of such an effect x changes with its loading g, and what they say of g x does not.
So x is written as (g x) / g, and the product is whitened. Any g leaves the density as it was.
"""

import numpy as np

from unibayes import graph
from unibayes.density.lowering import range_of
from unibayes.graph import Expr
from unibayes.language import Model
from unibayes.passes.whitening.effects import Effect
from unibayes.passes.whitening.recognize import effect_of

_MOVES = ("broadcast", "reshape", "transpose", "take")
_TINY = 1e-30


def with_loadings(standard: Model) -> Model:
    """The same object, if no effect of a model that `standardize` gave has a loading."""
    model = standard
    in_priors = set(graph.variables(x for latent in model.latents for x in latent.expressions()))
    for name in (x.name for x in standard.latents if x.value not in in_priors):
        effect = effect_of(model, model.latent(name))
        if isinstance(effect, Effect) and (loading := _loading(model, effect)) is not None:
            # `effect_of` follows a plain product, and stops at `times`.
            same = graph.times(effect.node * loading, 1 / loading)
            model = model.substituted({effect.node: same})
    return model


def _loading(model: Model, effect: Effect) -> Expr | None:
    """Each element's own, levelling off at the mean of all; or that mean, if it has several.

    A large loading makes the response a step, and then the data place the effect itself.
    """
    reached, exits = {effect.node}, []
    for node in graph.topological(model._expressions()):
        if not reached.isdisjoint(node.args):
            if node.op in (*_MOVES, "add", "subtract", "negative"):
                reached.add(node)
            else:
                exits.append(node)
    if [node.op for node in exits] != ["multiply"]:
        return None
    loaded, by = sorted(exits[0].args, key=lambda x: x not in reached)
    source = by
    while source.op in _MOVES and all(x.is_known for x in source.args[1:]):
        source = source.args[0]
    ranges = graph.Ranges({x.value: range_of(x) for x in model.latents})
    is_apart = not source.is_known and effect.latent.value not in set(graph.variables([source]))
    if not (is_apart and ranges.always_holds(source >= 0)):
        return None
    (numbers,) = graph.evaluate([by], {source: np.arange(source.size).reshape(source.shape)})
    sums = [graph.pullback([(loaded, graph.constant(numbers**i))], [effect.node]) for i in range(3)]
    if not all(x.is_known for (x,) in sums):
        return None
    count, first, second = graph.evaluate([x for (x,) in sums])
    mean = source.mean() + _TINY
    if not np.array_equal(count * second, first**2):
        return mean
    own = np.divide(first, count, out=np.zeros(count.shape), where=count != 0)
    capped = 1 / (1 / (source.ravel() + _TINY) + 1 / mean)
    return capped[own.round().astype(int).clip(0, source.size - 1)]
