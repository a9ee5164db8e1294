"""Sum out a discrete latent that has finitely many values.

Where no term holds two of its elements, as with the labels of a mixture, every element is summed
alone and the cost is linear. Otherwise all their combinations are, if those are few.
"""

import itertools
from collections.abc import Callable

import numpy as np

from unibayes import graph
from unibayes import math as m
from unibayes.density import Settings, or_minus_infinity, term_of
from unibayes.dist.categories import draw_category
from unibayes.dist.supports import Integers
from unibayes.errors import InferenceError
from unibayes.graph import Expr
from unibayes.graph.numbers import numbers_of
from unibayes.graph.spans import spans_of
from unibayes.language import Latent, Model
from unibayes.passes.conjugacy.elements import NONE, Termed, blame, children, filled, fixed, folded

_MOST_UNROLLED = 8
_MOST_OPTIONS = 2**16
_ELEMENTS_PER_CHUNK = 2**22


class Discrete:
    """The full conditional of a discrete latent, and the sum over it."""

    def __init__(self, model: Model, latent: Latent) -> None:
        self.latents = [latent]
        self.sites: list[Termed] = [latent, *children(model, [latent])]
        """The sites whose terms hold the latent."""
        values, size = values_of(latent), latent.value.size
        terms = [term_of(site).pointwise().ravel() for site in self.sites]
        spans = spans_of(terms, latent.value)
        tied = [s for s, (low, high) in zip(self.sites, spans, strict=True) if (low < high).any()]
        owners = np.concatenate([high for _, high in spans]).clip(NONE).astype(np.int64)
        if not tied:
            self._options, sums = values.reshape(-1, *[1] * len(latent.shape)), size
        elif size * np.log2(len(values)) <= np.log2(_MOST_OPTIONS):
            combinations = list(itertools.product(values, repeat=size))
            self._options, sums = np.reshape(combinations, (-1, *latent.shape)), 1
            owners = owners.clip(max=0)
        else:
            raise blame(
                tied[0],
                f"it ties elements of {latent.name!r} together, and they have "
                f"{len(values)} ** {size} combinations",
            )
        ends = np.cumsum([term.size for term in terms])[:-1]
        owned = list(zip(terms, np.split(owners, ends), strict=True))
        totals = [by_owner(term, owner, sums) for term, owner in owned]
        total = sum(totals[1:], totals[0])

        def given(option: Expr) -> Expr:
            return graph.substitute([total], {latent.value: filled(option, latent.shape)})[0]

        self.table = or_minus_infinity(at_each_option(given, self._options))
        """The log joint of each option, in rows, for each element that is summed alone."""
        rest = [term[np.flatnonzero(owner < 0)] for term, owner in owned if (owner < 0).any()]
        self._rest = graph.substitute(rest, {latent.value: filled(values[0], latent.shape)})

    def log_integral(self) -> Expr:
        """A term for each sum, and then the terms of the same sites that no sum holds."""
        return folded(graph.concatenate([m.logsumexp(self.table, 0), *self._rest], 0))[0]

    def draw(self, settings: Settings, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """One draw of the latent at each setting of the others."""
        (latent,), (chances,) = self.latents, folded(m.softmax(self.table, 0).T)
        step, codes = max(1, _ELEMENTS_PER_CHUNK // max(chances.size, 1)), []
        for start in range(0, settings.count, step):
            part = {name: value[start : start + step] for name, value in settings.values.items()}
            p = Settings(settings.model, part, min(step, settings.count - start)).evaluate(chances)
            if np.isnan(p).any():
                raise InferenceError(f"No value of {latent.name!r} is possible at some draws.")
            codes.append(draw_category(rng, p, p.shape[:-1]))
        drawn = self._options[np.concatenate(codes)]
        return {latent.name: drawn.reshape(settings.count, *latent.shape).astype(np.int64)}


def at_each_option(given: Callable[[Expr], Expr], options: np.ndarray) -> Expr:
    """`given(option)` for each row of `options`, along a first axis."""
    if len(options) <= _MOST_UNROLLED:
        return graph.stack([given(fixed(option)) for option in options], 0)
    return graph.scan(lambda _, row: ([], [given(row[0])]), [], [fixed(options)], len(options))[1][
        0
    ]


def values_of(latent: Latent) -> np.ndarray:
    support = latent.prior.support
    if isinstance(support, Integers):
        lower, upper = numbers_of(support.lower), numbers_of(support.upper)
        if lower is not None and upper is not None and upper.max() - lower.min() < _MOST_OPTIONS:
            return np.arange(lower.min(), upper.max() + 1.0)
    raise blame(latent, f"its values must be a known range of at most {_MOST_OPTIONS} numbers")


def by_owner(term: Expr, owners: np.ndarray, count: int) -> Expr:
    if np.array_equal(owners, np.arange(count)):
        return term
    if count == 1 and not owners.any():
        return term.sum(keepdims=True)
    return graph.scatter(term, fixed(owners + 1), count + 1)[1:]
