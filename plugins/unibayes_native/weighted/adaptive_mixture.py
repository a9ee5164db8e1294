"""A heavy-tailed density over unconstrained coordinates, which learns from weighted draws.

Around each of a few centres it has a multivariate Student's t, and with a small weight a wider
Cauchy, which guards the tails (Hesterberg 1995). It is refitted by a step of importance-weighted
EM (Cappé, Douc, Guillin, Marin and Robert 2008).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unibayes.numerics.student_t import Centre, Layer, StudentMixture
from unibayes.numerics.weights import normalized

_LAYERS = (Layer(df=5, share=0.9), Layer(df=1, share=0.1, width=2))
_EVEN_SHARE = 0.1  # Of the draws, spread evenly over the centres whatever they seem to hold.
_FEWEST_FOR_REFIT = 10


@dataclass(frozen=True, eq=False)
class AdaptiveMixture(StudentMixture):
    layers: tuple[Layer, ...] = _LAYERS

    @cached_property
    def shares(self) -> np.ndarray:
        masses = np.array([centre.mass for centre in self.centres])
        return (1 - _EVEN_SHARE) * masses / masses.sum() + _EVEN_SHARE / len(masses)

    def refitted(self, x: np.ndarray, log_weights: np.ndarray) -> "AdaptiveMixture":
        pairs = zip(self.centres, self.responsibilities(x) * normalized(log_weights), strict=True)
        return AdaptiveMixture(tuple(_refitted(centre, x, weights) for centre, weights in pairs))


def _refitted(centre: Centre, x: np.ndarray, weights: np.ndarray) -> Centre:
    """Move towards the weighted draws, as far as they are more than noise."""
    z, mass, size, df = centre.whiten(x), float(weights.sum()), len(centre.loc), _LAYERS[0].df
    weights = weights * (df + size) / (df + np.square(z).sum(1))
    weights = weights / weights.sum()
    noise = float(np.square(weights).sum())
    if not noise < 1 / _FEWEST_FOR_REFIT:
        return Centre(mass, centre.loc, centre.root)
    shift = _shrunk(weights @ z, size * noise)
    z = z - shift
    scatter = (z.T * weights) @ z
    log_sd = np.log(np.diag(scatter)) / 2
    correlation = scatter / np.exp(log_sd + log_sd[:, None]) - np.eye(size)
    shape = np.eye(size) + 0.9999 * _shrunk(correlation, size * (size - 1) * noise)
    sd = np.exp(log_sd.mean() + _shrunk(log_sd - log_sd.mean(), size * noise / 2))
    root = (np.linalg.cholesky(shape).T * sd) @ centre.root
    return Centre(mass, centre.loc + shift @ centre.root, root)


def _shrunk(estimate: np.ndarray, noise: float) -> np.ndarray:
    """James and Stein's shrinkage towards zero, for the expected sum of squared errors."""
    signal = float(np.square(estimate).sum())
    return estimate * (1 - noise / signal if signal > noise else 0.0)
