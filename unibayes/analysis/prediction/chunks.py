"""Compute a site at every draw, in chunks that fit the cache and fill the processors."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext

import numpy as np

from unibayes import graph
from unibayes.density import Settings
from unibayes.dist import Markov
from unibayes.engine import Context
from unibayes.language import Latent, Outcome

_ELEMENTS_PER_CHUNK = 2**18
_LEAST_DRAWS_PER_LOOP = 1024
"""A recursion pays Python's overhead at each step of each chunk."""


class Chunks:
    def __init__(self, settings: Settings, context: Context) -> None:
        self.settings, self.context = settings, context
        self._streams = {site.name: i for i, site in enumerate(settings.model.sites)}

    def values_of(
        self,
        site: Latent | Outcome,
        compute: Callable[[slice, Settings, np.random.Generator], np.ndarray],
    ) -> np.ndarray:
        """What `compute` gives for each chunk of draws, each with its own seed, as one array."""
        from threadpoolctl import threadpool_limits

        settings, context = self.settings, self.context
        nodes = graph.topological(site.expressions())
        sizes = [node.size for node in nodes if node.op != "constant"]
        step = max(1, _ELEMENTS_PER_CHUNK // max(1, math.prod(site.shape), *sizes))
        family = site.prior if isinstance(site, Latent) else site.distribution
        if isinstance(family, Markov) or any(node.op in ("scan", "odeint") for node in nodes):
            step = max(step, min(16 * step, _LEAST_DRAWS_PER_LOOP))
        starts = range(0, settings.count, step)
        seeds = context.seeds(len(starts), stream=self._streams[site.name])

        def chunk(i: int) -> tuple[slice, np.ndarray]:
            part = slice(starts[i], min(starts[i] + step, settings.count))
            some = Settings(settings.model, _Part(settings.values, part), part.stop - part.start)
            # Most of the time goes on random numbers, and this is NumPy's fastest source of them.
            return part, compute(part, some, np.random.Generator(np.random.SFC64(seeds[i])))

        def fill(i: int) -> tuple[slice, np.ndarray] | None:
            part, values = chunk(i)
            if values.dtype != out.dtype:
                return part, values
            out[part] = values
            return None

        # The chunks already fill the processors, so threads inside BLAS would only compete.
        with threadpool_limits(1, "blas") if len(starts) > 1 else nullcontext():
            part, first = chunk(0)
            out = np.empty((settings.count, *first.shape[1:]), first.dtype)
            out[part] = first
            misfits = context.map(fill, range(1, len(starts)))
        # Counts come as floats from a chunk in which one is too large for an integer.
        for part, values in filter(None, misfits):
            out = out.astype(float, copy=False)
            out[part] = values
        return out


class _Part(Mapping[str, np.ndarray]):
    """Some draws of every latent, cut only from those that are asked for."""

    def __init__(self, values: Mapping[str, np.ndarray], part: slice) -> None:
        self._values, self._part = values, part

    def __getitem__(self, name: str) -> np.ndarray:
        return self._values[name][self._part]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
