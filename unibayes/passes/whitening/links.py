"""How the other latents pull on an effect.

The data fix only the sum of a pupil's effect, the school's and the intercept. So the slope of an
effect's quadratic must follow the others, by the mixed second derivatives H of the density. H is
found by probing, and kept in a form that costs about as much as the effect itself.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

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
    pulls: Callable[[Mapping[str, np.ndarray]], np.ndarray],
    others: Mapping[str, np.ndarray],
    variances: np.ndarray,
) -> dict[str, Link]:
    """The links that matter, from rows of draws of the others and the effect's own variances.

    `pulls` multiplies rows of moves of the others by H.
    """

    def each(moves: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The pulls of each latent's moves alone."""
        edges = np.cumsum([0, *map(len, moves.values())])
        alone = {name: np.zeros((edges[-1], x.shape[1])) for name, x in moves.items()}
        for name, start, end in zip(moves, edges, edges[1:], strict=False):
            alone[name][start:end] = moves[name]
        return dict(zip(moves, np.split(pulls(alone), edges[1:-1]), strict=True)) if moves else {}

    departures = {
        name: x[np.linspace(0, len(x) - 1, _TRIALS).astype(int)] - x.mean(0)
        for name, x in others.items()
    }
    true = each(departures)
    names = [name for name, x in true.items() if (x**2).mean(0) @ variances > _NEGLIGIBLE]
    links = {
        name: _simplest(others[name].mean(0), departures[name], true[name], answers)
        for name, answers in each({x: _patterns(others[x].shape[1]) for x in names}).items()
        if np.isfinite(answers).all() and np.isfinite(true[name]).all()
    }
    return {name: link for name, link in links.items() if link}


def _patterns(size: int) -> np.ndarray:
    """Ones and positions; then each axis, if there are few."""
    axes = np.eye(size if size <= _LARGEST_DENSE else 0, size)
    return np.vstack([np.ones(size), np.arange(size), axes])


def _simplest(
    centre: np.ndarray, departures: np.ndarray, true: np.ndarray, pulls: np.ndarray
) -> Link | None:
    forms = [
        (((guess - true) ** 2).sum() / (true**2).sum(), Link(centre, weights, index))
        for guess, weights, index in _forms(departures, pulls)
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
