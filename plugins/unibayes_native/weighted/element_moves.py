"""Moves of one coordinate at a time, for priors that mix a spike with a slab.

No trajectory suits a particle that has some elements in a spike and others in a slab. So each
coordinate in turn makes two Metropolis steps that need no scale:

1. by the difference of two other particles, which is small or large as their places are
   (ter Braak 2006), and
2. by trading it with a fresh draw y from the prior, which leaves target(x) prior(y) unchanged and
   carries an element between the spike and the slab (Liang and Wong 2000).

The coordinates with no spike follow the others along their regression on them, as an intercept must
follow a slope. Each half of the population moves by what the other half shows.
"""

import numpy as np

from unibayes.algorithms.weighting.spikes import spiked
from unibayes_native.weighted.paths import FromPrior

_SWEEPS = 2
_STEP_SPREAD = 1.0


class ElementMoves:
    def __init__(self, path: FromPrior, rng: np.random.Generator) -> None:
        self._path, self._rng = path, rng
        self._has_spike = np.isin(path.target.space.labels, spiked(path.target.model))

    def __call__(self, beta: float, points: np.ndarray) -> np.ndarray:
        rng, target = self._rng, self._path.target
        x = points.reshape(2, -1, target.size).copy()
        others, lead = x[::-1].copy(), x.shape[:2]
        directions = np.stack([self._directions(half) for half in others])
        log_density = self._tempered(beta, x)

        def step(j: int, distance: np.ndarray, log_odds: np.ndarray | float = 0.0) -> np.ndarray:
            new = x + distance[..., None] * directions[:, None, j]
            proposed = self._tempered(beta, new)
            take = -rng.standard_exponential(lead) < proposed - log_density + log_odds
            take &= np.isfinite(proposed + distance)
            x[take], log_density[take] = new[take], proposed[take]
            return take

        for _ in range(_SWEEPS):
            y = self._path.start(len(points), rng).x.reshape(x.shape)
            log_prior = target.batch(y)[0]
            for j in rng.permutation(target.size).tolist():
                a, b = (rng.permuted(others[..., j], axis=1) for _ in range(2))
                step(j, (a - b) * rng.lognormal(0, _STEP_SPREAD, lead))

                traded = y.copy()
                traded[..., j] = x[..., j]
                after = target.batch(traded)[0]
                take = step(j, y[..., j] - x[..., j], after - log_prior)
                y[take], log_prior[take] = traded[take], after[take]
        return x.reshape(points.shape)

    def _tempered(self, beta: float, x: np.ndarray) -> np.ndarray:
        log_prior, log_likelihood = self._path.target.batch(x)
        return log_prior + beta * log_likelihood

    def _directions(self, x: np.ndarray) -> np.ndarray:
        """A row for each coordinate: how all of them move when it moves by one."""
        directions, centred = np.eye(x.shape[1]), x - x.mean(0)
        leads, follows = self._has_spike, ~self._has_spike
        directions[np.ix_(leads, follows)] = np.linalg.lstsq(
            centred[:, leads], centred[:, follows]
        )[0]
        return directions
