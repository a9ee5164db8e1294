"""The ways in which the components of a mixture might trade labels, read off a model's shapes."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from unibayes import graph
from unibayes.dist import Distribution, Mixture
from unibayes.dist.supports import Interval
from unibayes.language import Latent, Model

_MOST_LABELS = 32
_MOST_LABELS_IN_ALL_PAIRS = 8
_MOST_WAYS = 512


class Layout:
    """A model's latents as one flat vector of their own values."""

    def __init__(self, model: Model) -> None:
        edges = itertools.accumulate((x.value.size for x in model.latents), initial=0)
        self.elements = {
            x.name: start + np.arange(x.value.size).reshape(x.shape)
            for x, start in zip(model.latents, edges, strict=False)
        }

    def join(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Rows, from values with any leading axes."""
        parts = [
            (values[name], elements.size)
            for name, elements in self.elements.items()
            if elements.size
        ]
        return np.hstack([value.reshape(-1, size) for value, size in parts], dtype=float)

    def part(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: rows[:, elements] for name, elements in self.elements.items()}

    def names(self, elements: np.ndarray) -> list[str]:
        return [name for name, own in self.elements.items() if np.isin(own, elements).any()]


@dataclass(frozen=True, eq=False)
class Labelling:
    """Which elements go with each label."""

    blocks: tuple[np.ndarray, ...] = ()
    """Matrices of elements, with a row for each label."""
    mirrors: tuple[tuple[int, float], ...] = ()
    """An element w and a total, where two labels have the weights w and total - w."""

    @property
    def elements(self) -> np.ndarray:
        return np.concatenate([block.ravel() for block in self.blocks])

    def pairs(self) -> list[tuple[int, int]]:
        labels = range(len(self.blocks[0]))
        if len(labels) <= _MOST_LABELS_IN_ALL_PAIRS:
            return list(itertools.combinations(labels, 2))
        return list(itertools.pairwise(labels))

    def swap(self, rows: np.ndarray, i: int, j: int) -> np.ndarray:
        """The rows with two labels traded, which preserves volume."""
        rows = rows.copy()
        for block in self.blocks:
            rows[:, block[[i, j]]] = rows[:, block[[j, i]]]
        for element, total in self.mirrors:
            rows[:, element] = total - rows[:, element]
        return rows


def labellings(model: Model, layout: Layout) -> tuple[list[Labelling], bool]:
    """The labellings to try, and whether they are all that the model's mixtures could have."""
    sizes = {mixture.weights.shape[-1] for mixture in _mixtures(model)}
    choices: dict[int, list[list[Labelling]]] = defaultdict(list)
    for elements in layout.elements.values():
        for size in set(elements.shape) if elements.size else ():
            if size > 1 and (size <= _MOST_LABELS or size in sizes):
                choices[size].append(list(_along_axes(elements, size)))
    for names in _siblings(model):
        block = np.stack([layout.elements[name].ravel() for name in names])
        choices[len(names)].append([Labelling((block,))])
    choices[2] += [[mirror] for mirror in _mirrors(model, layout)]

    found, is_complete = [], True
    for size, options in choices.items():
        ways = itertools.product(*([*option, Labelling()] for option in options))
        for parts in itertools.islice(ways, _MOST_WAYS):
            if blocks := sum((part.blocks for part in parts), ()):
                found.append(Labelling(blocks, sum((part.mirrors for part in parts), ())))
        is_complete &= size not in sizes or next(ways, None) is None
    return found, is_complete


def _along_axes(elements: np.ndarray, size: int) -> Iterator[Labelling]:
    """Labels along one axis of a latent, or along several, as in a transition matrix."""
    axes = [axis for axis, length in enumerate(elements.shape) if length == size]
    blocks = [np.moveaxis(elements, axis, 0).reshape(size, -1) for axis in axes]
    yield from (Labelling((block,)) for block in blocks)
    if len(blocks) > 1:
        yield Labelling(tuple(blocks))


def _siblings(model: Model) -> list[tuple[str, ...]]:
    """Separate latents that play one part in a list of components, or have one prior."""
    latents = {x.value: x for x in model.latents}
    groups: list[tuple[Latent, ...]] = []
    for mixture in _mixtures(model):
        by_family = defaultdict(list)
        for part in mixture._parts():
            by_family[type(part)].append(graph.variables(part._expressions()))
        for used in by_family.values():
            shared = set.intersection(*map(set, used))
            own = [
                [latents[x] for x in nodes if x in latents and x not in shared] for nodes in used
            ]
            groups += zip(*own, strict=False)
    by_prior = defaultdict(list)
    for latent in model.latents:
        by_prior[latent.shape, repr(latent.prior)].append(latent)
    groups += map(tuple, by_prior.values())
    distinct = {
        frozenset(group): tuple(x.name for x in group)
        for group in reversed(groups)
        if 1 < len(group) == len(set(group)) <= _MOST_LABELS and len({x.shape for x in group}) == 1
    }
    return list(distinct.values())


def _mirrors(model: Model, layout: Layout) -> Iterator[Labelling]:
    """Scalars that may be the weight of one of two components, or its log odds."""
    weights = graph.variables(graph.as_expr(mixture.weights) for mixture in _mixtures(model))
    for latent in model.latents:
        support = latent.prior.support
        if latent.value.size == 1 and isinstance(support, Interval):
            element = layout.elements[latent.name].item()
            if np.all(graph.numbers_of(support.upper) == 1):
                yield Labelling(mirrors=((element, 1.0),))
            elif latent.value in set(weights):
                yield Labelling(mirrors=((element, 0.0),))


def _mixtures(model: Model) -> Iterator[Mixture]:
    pending: list[object] = [x.prior for x in model.latents]
    pending += [x.distribution for x in model.outcomes if x.value is not None]
    while pending:
        item = pending.pop()
        if isinstance(item, Mixture):
            yield item
        if isinstance(item, Distribution | tuple):
            pending += item if isinstance(item, tuple) else item.parameters.values()
