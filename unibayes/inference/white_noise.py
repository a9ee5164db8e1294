"""Latents that are standard normals, independent of all else. They need no chain."""

import dataclasses

import numpy as np

from unibayes.cache import per_model
from unibayes.engine import Context, Draws
from unibayes.language import Model

_STREAM = 9


def without_white_noise(
    model: Model, names: frozenset[str], context: Context
) -> tuple[Model, Context]:
    """The model for the chains to run on, and a context that starts only its latents."""
    if not names:
        return model, context
    if starts := context.starts:
        starts = {name: x for name, x in starts.items() if name not in names}
    return _without(model, names), dataclasses.replace(context, starts=starts)


@per_model
def _without(model: Model, names: frozenset[str]) -> Model:
    return model.with_sites(site for site in model.sites if site.name not in names)


def with_white_noise(model: Model, draws: Draws, context: Context) -> Draws:
    """Add the latents that the chains left out. A longer run begins with the same draws of them."""
    if not (missing := [x for x in model.latents if x.name not in draws.values]):
        return draws
    lead = next(iter(draws.values.values())).shape[:2]
    ends = np.cumsum([x.value.size for x in missing])
    noise = np.empty((*lead, ends[-1]))
    rngs = context.generators(lead[0], stream=_STREAM)
    on_threads = dataclasses.replace(context, executor=None)
    on_threads.map(lambda i: rngs[i].standard_normal(out=noise[i]), range(lead[0]))
    parts = zip(missing, np.split(noise, ends[:-1], -1), strict=True)
    values = {**draws.values, **{x.name: part.reshape(lead + x.shape) for x, part in parts}}
    stats = dict(draws.stats)
    if "lp" in stats:
        stats["lp"] = stats["lp"] - (np.vecdot(noise, noise) + ends[-1] * np.log(2 * np.pi)) / 2
    return dataclasses.replace(draws, values=values, stats=stats)
