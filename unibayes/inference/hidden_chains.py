"""Sum a hidden chain out so that NUTS can run, and draw it back afterwards.

Gibbs moves one element at a time, so it crawls through a sticky chain, and cannot cross a
transition of probability zero at all.
"""

import dataclasses
from collections.abc import Callable
from contextlib import suppress

from unibayes.cache import per_model
from unibayes.dist import Markov
from unibayes.engine import NUTS, Context, Draws, Request
from unibayes.errors import UnsupportedError
from unibayes.inference.method_choice import Method
from unibayes.inference.rewritten import restored
from unibayes.language import Model
from unibayes.passes.marginalize import eliminate
from unibayes.passes.rewrite import Rewrite


def without_hidden_chains(model: Model, method: Method) -> Rewrite:
    """For NUTS or the default: the model without its discrete latents, if one is a series."""
    is_nuts = isinstance(method, NUTS) or method is NUTS or str(method).lower() == NUTS.name
    has_chain = any(x.is_discrete and isinstance(x.prior, Markov) for x in model.latents)
    if has_chain and (method is None or is_nuts):
        with suppress(UnsupportedError):
            return _summed(model)
    return Rewrite(model, model)


@per_model
def _summed(model: Model) -> Rewrite:
    return eliminate(model, [x.name for x in model.latents if x.is_discrete])


def run_summed(
    summed: Rewrite, request: Request, context: Context, run: Callable[[Context], Draws]
) -> Draws:
    """Draws of the whole model, where `run` gives those of the summed one."""
    if summed.model is summed.original:
        return run(context)
    names = [x.name for x in summed.original.latents if x.is_discrete]
    if any(latent.value.size for latent in summed.model.latents):
        init = {name: x for name, x in (context.init or {}).items() if name not in names}
        draws = restored(summed, run(dataclasses.replace(context, init=init)), context)
    else:
        assert isinstance(request, NUTS)
        lead, (rng,) = (request.chains, request.draws), context.generators(1)
        flat = summed.restore({}, lead[0] * lead[1], rng)
        draws = Draws({name: x.reshape(lead + x.shape[1:]) for name, x in flat.items()})
    notes = [f"{name!r} was summed out, and then drawn exactly given the rest" for name in names]
    attrs = {**draws.attrs, "recovered": names}
    return dataclasses.replace(draws, notes=[*draws.notes, *notes], attrs=attrs)
