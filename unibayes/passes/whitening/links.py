"""How the other latents pull on an effect.

The data fix only the sum of a pupil's effect, the school's and the intercept. So the slope of an
effect's quadratic must follow the others, by the mixed second derivatives H of the density. H is
found by probing, and kept in a form that costs about as much as the effect itself.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.density import Settings
from unibayes.graph import Expr

_LARGEST_DENSE = 32
_TRIALS = 4
_EXACT, _HELPFUL = 1e-3, 0.7  # The share of the true pull's square that a form misses.
_NEGLIGIBLE = 0.2  # The variance that a link takes out of all the coordinates together.


class Link(NamedTuple):
    """H, with a row for each element of the effect.

    With an `index`, each element feels one of the other's, as nested groups do. With one column of
    `weights` each feels their mean, as crossed groups do. Otherwise `weights` is all of H.
    """

    centre: np.ndarray
    weights: np.ndarray
    index: np.ndarray  # type: ignore[assignment]  # Checkpoints store it under this name.

    def pull(self, other: Expr) -> Expr:
        gap = other.reshape(-1) - self.centre
        if self.index.size:
            return self.weights[:, 0] * gap[self.index]
        return self.weights[:, 0] * gap.mean() if self.weights.shape[1] == 1 else self.weights @ gap


def measure_links(
    log_density: Expr,
    own: Expr,
    others: Mapping[str, Expr],
    unit: Expr,
    information: np.ndarray,
    draws: Settings,
    at: Settings,
) -> dict[str, Link]:
    """The links that matter, by the other latent's name. Rows follow the elements of `own`.

    H is the mean over the settings `at`, in multiples of `unit` as the `information` is.
    """
    nodes = list(others.values())
    probes = [graph.variable("probe", node.shape) for node in nodes]
    _, *slopes = graph.gradient(log_density, [own, *nodes])
    pull, *_ = graph.pullback(list(zip(slopes, probes, strict=True)), [own, *nodes])
    pull = unit * pull.reshape(-1)

    values = [x.reshape(draws.count, -1) for x in draws.evaluate_all(nodes)]
    trials = [_trials(x) for x in values]
    edges = np.cumsum([0, *map(len, trials)])
    given = {probe: np.zeros((edges[-1], *probe.shape)) for probe in probes}
    for probe, rows, start in zip(probes, trials, edges, strict=False):
        given[probe][start : start + len(rows)] = rows.reshape(-1, *probe.shape)
    total = np.zeros((edges[-1], own.size))
    for i in range(at.count):  # As constants, so that what the probes share is computed once.
        here = {x.value: graph.constant(at.values[x.name][i]) for x in at.model.latents}
        total += graph.evaluate_many(graph.substitute([pull], here), given, edges[-1])[0]
    pulls = np.split(total / at.count, edges[1:-1])

    variances = np.where(information > 0, 1 / (at.evaluate(unit).mean() * information), 0)
    links = {}
    for name, x, rows, answers in zip(others, values, trials, pulls, strict=True):
        matters = (answers[:_TRIALS] ** 2).mean(0) @ variances > _NEGLIGIBLE
        if matters and np.isfinite(answers).all() and (link := _simplest(x.mean(0), rows, answers)):
            links[name] = link
    return links


def _trials(x: np.ndarray) -> np.ndarray:
    """Some real departures from the mean; then ones and positions; then each axis, if few."""
    size = x.shape[1]
    departures = x[np.linspace(0, len(x) - 1, _TRIALS).astype(int)] - x.mean(0)
    axes = np.eye(size if size <= _LARGEST_DENSE else 0, size)
    return np.vstack([departures, np.ones(size), np.arange(size), axes])


def _simplest(centre: np.ndarray, trials: np.ndarray, pulls: np.ndarray) -> Link | None:
    departures, true = trials[:_TRIALS], pulls[:_TRIALS]
    forms = [
        (((guess - true) ** 2).sum() / (true**2).sum(), Link(centre, weights, index))
        for guess, weights, index in _forms(departures, pulls[_TRIALS:])
    ]
    miss, link = min(forms, key=lambda form: max(form[0], _EXACT))
    return link if miss < _HELPFUL else None


def _forms(departures: np.ndarray, pulls: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """The cheapest first, each with the pull that it predicts, its weights and its index."""
    totals, moments, columns = pulls[0], pulls[1], pulls[2:]
    no_index = np.zeros(0, dtype=int)
    yield departures.mean(1, keepdims=True) * totals, totals[:, None], no_index
    index = np.clip(np.nan_to_num(moments / totals).round(), 0, departures.shape[1] - 1).astype(int)
    yield departures[:, index] * totals, totals[:, None], index
    if len(columns):
        yield departures @ columns, np.ascontiguousarray(columns.T), no_index
