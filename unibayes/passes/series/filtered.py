"""What the two filters share: terms that each forecast from the past, and long draws."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unibayes import graph
from unibayes.density import Settings
from unibayes.graph import Expr
from unibayes.graph.evaluate import evaluator

_ELEMENTS_PER_CHUNK = 2**22


class Forecasts(NamedTuple):
    """The log density of some rows, given those that earlier terms of the same group hold."""

    terms: Expr
    groups: np.ndarray
    steps: np.ndarray
    """The order of the terms."""
    holds: Mapping[str, tuple[np.ndarray, np.ndarray]]
    """For each outcome, pairs of a term and a position in the flattened batch."""


def draw_with(
    outputs: Sequence[Expr],
    random: Sequence[Expr],
    sampler: Callable[[tuple[int, ...]], np.ndarray],
    settings: Settings,
) -> list[np.ndarray]:
    """The outputs at each setting, with fresh values from `sampler` for the `random` nodes."""
    used = set(graph.variables(outputs))
    given = {x.value: settings.values[x.name] for x in settings.model.latents if x.value in used}
    evaluate = evaluator(outputs, [*given, *random], settings.count)
    results = [np.empty((settings.count, *x.shape)) for x in outputs]
    chunk = max(1, _ELEMENTS_PER_CHUNK // sum(x.size for x in random))
    for start in range(0, settings.count, chunk):
        count, part = min(chunk, settings.count - start), slice(start, start + chunk)
        points = {node: x[part] for node, x in given.items()}
        points |= {node: sampler((count, *node.shape)) for node in random}
        for result, values in zip(results, evaluate(points, count), strict=True):
            result[part] = values
    return results
