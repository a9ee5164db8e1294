"""Integrate hidden series out before NUTS runs, and draw them back afterwards.

Gibbs moves one element of a chain at a time, so it crawls through a sticky one, and cannot cross a
transition of probability zero. And the parts of a Gaussian series are tied to each other, and to
their scales, more closely than any metric can undo.
"""

import dataclasses
from collections.abc import Callable

from unibayes.engine import NUTS, Context, Draws, Request
from unibayes.inference.method_choice import Method
from unibayes.inference.rewritten import restored
from unibayes.language import Model
from unibayes.passes.marginalize import without_series
from unibayes.passes.rewrite import Rewrite


def without_hidden_series(model: Model, method: Method) -> Rewrite:
    """For NUTS or the default: the model without the series that a filter can integrate out."""
    is_nuts = isinstance(method, NUTS) or method is NUTS or str(method).lower() == NUTS.name
    if method is None or is_nuts:
        return without_series(model)
    return Rewrite(model, model)


def run_and_restore(
    summed: Rewrite, request: Request, context: Context, run: Callable[[Context], Draws]
) -> Draws:
    """Draws of the whole model, where `run` gives those of the summed one."""
    if summed.model is summed.original:
        return run(context)
    kept = {latent.name for latent in summed.model.latents}
    names = [x.name for x in summed.original.latents if x.name not in kept]
    if any(latent.value.size for latent in summed.model.latents):
        init = {name: x for name, x in (context.init or {}).items() if name not in names}
        draws = restored(summed, run(dataclasses.replace(context, init=init)), context)
    else:
        assert isinstance(request, NUTS)
        lead, (rng,) = (request.chains, request.draws), context.generators(1)
        flat = summed.restore({}, lead[0] * lead[1], rng)
        draws = Draws({name: x.reshape(lead + x.shape[1:]) for name, x in flat.items()})
    notes = [f"{x!r} was integrated out, and then drawn exactly given the rest" for x in names]
    attrs = {**draws.attrs, "recovered": names}
    return dataclasses.replace(draws, notes=[*draws.notes, *notes], attrs=attrs)
