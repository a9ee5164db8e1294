"""Find out by simulation whether the order of an outcome's rows carries information.

A distance between samples ignores that order, which is right only for exchangeable rows. If they
are, two simulations at one setting have no rank correlation, and nor do a simulation's neighbours.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from unibayes.algorithms.abc.simulations import Batches, Experiment, Observed, Values
from unibayes.language import Model

SETTINGS = 25
"""How many settings of the latents to try."""
_ROWS_AT_EACH_END = 250
_MOST_COLUMNS = 8
_MOST_SCORE = 3.0
"""Among many tied values, chance can give a correlation that would outweigh all the others."""
_ERRORS = 5.0


class Order(NamedTuple):
    by_position: bool
    """Whether rows have different distributions."""
    by_neighbour: bool
    """Whether a row depends on the one before it."""


def order_in(model: Model, observed: Observed, values: Values, batches: Batches) -> Order:
    """From two simulations at each setting in `values`."""
    count = len(observed.values)
    rows = np.unique(np.arange(-_ROWS_AT_EACH_END, _ROWS_AT_EACH_END) % count)
    measure = functools.partial(_standard_ranks, rows)
    experiment = Experiment(model, [(observed, measure)], measure(observed.values[None]).size)
    pairs = np.stack([batches.run(experiment, values) for _ in range(2)])
    pairs = pairs[:, np.isfinite(pairs).all((0, 2))]
    if not (settings := pairs.shape[1]):
        return Order(False, False)
    z = pairs.reshape(2, settings, len(rows), -1)
    # Each score is about standard normal for exchangeable rows.
    across = (z[0] * z[1]).sum(1) / math.sqrt(len(rows))
    along = ((z[:, :, 1:] * z[:, :, :-1]).sum(2) + 1) / math.sqrt(len(rows))
    across, along = (np.clip(x, -_MOST_SCORE, _MOST_SCORE) for x in (across, along))
    least = _ERRORS / math.sqrt(settings)
    return Order(
        bool((across.mean(0) > least).any()),
        bool((np.square(along).mean((0, 1)) > 1 + least).any()),
    )


def _standard_ranks(rows: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Each column's ranks with mean 0 and sd 1, or zeros if it is constant."""
    import pandas as pd

    some = samples[:, rows].reshape(len(samples), len(rows), -1)[..., :_MOST_COLUMNS]
    by_row = np.nan_to_num(some).swapaxes(0, 1).reshape(len(rows), -1)
    ranks = pd.DataFrame(by_row).rank().to_numpy() - (len(rows) + 1) / 2
    ranks /= np.where(ranks.any(0), ranks.std(0), 1)
    return ranks.reshape(len(rows), len(samples), -1).swapaxes(0, 1).reshape(len(samples), -1)
