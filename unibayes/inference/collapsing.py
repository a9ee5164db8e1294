"""Run chains on a model with conjugate latents integrated out, and draw those back."""

import dataclasses

import numpy as np

from unibayes import dist
from unibayes.density.starts import given_starts
from unibayes.engine import Context, Draws
from unibayes.language import Latent
from unibayes.passes.rewrite import Rewrite

_KEY = "collapsed"
_DRAWING_BACK_STREAM = 11
_SMALLEST = 1e-300


def begin_collapsed(smaller: Rewrite, context: Context) -> tuple[Rewrite, Context]:
    """What the chains run on, and their context. A checkpoint goes on in the model it began in."""
    whole, checkpoint = smaller.original, context.checkpoint
    if smaller.model is whole:
        return smaller, context
    if checkpoint is not None:
        if checkpoint.origin is not None and _KEY not in checkpoint.origin:
            return Rewrite(whole, whole), context
        checkpoint.plan[_KEY] = np.array(True)
    kept = {latent.name for latent in smaller.model.latents}
    init = {name: x for name, x in given_starts(whole, context.init).items() if name in kept}
    starts = context.starts and {name: x for name, x in context.starts.items() if name in kept}
    return smaller, dataclasses.replace(context, init=init, starts=starts)


def drawn_back(smaller: Rewrite, draws: Draws, context: Context) -> Draws:
    """Each chain has a generator of its own, so that a longer run begins with the same draws."""
    if smaller.model is smaller.original:
        return draws
    count, length = next(iter(draws.values.values())).shape[:2]
    chains = [
        smaller.restore({name: x[i] for name, x in draws.values.items()}, length, rng)
        for i, rng in enumerate(context.generators(count, stream=_DRAWING_BACK_STREAM))
    ]
    values = {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}
    gone = [latent for latent in smaller.original.latents if latent.name not in draws.values]
    for latent in gone:
        _keep_inside(latent, values[latent.name])
    notes = [f"{x.name!r} was integrated out, and then drawn exactly given the rest" for x in gone]
    stats = {name: column for name, column in draws.stats.items() if name != "lp"}
    return dataclasses.replace(draws, values=values, stats=stats, notes=[*draws.notes, *notes])


def _keep_inside(latent: Latent, draws: np.ndarray) -> None:
    """A draw that was rounded onto an edge would have an infinite density."""
    highest = np.nextafter(1, 0) if isinstance(latent.prior, dist.Beta) else 1 / _SMALLEST
    np.clip(draws, _SMALLEST, highest, out=draws)
