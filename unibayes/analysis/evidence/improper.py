"""Find that a posterior has no finite integral.

An improper prior leaves the integral infinite if the likelihood levels off somewhere, however far
below its peak, and no sampler need ever go there. So rays are followed outwards from several draws.
If the density along one falls more slowly than 1 / distance, its integral is infinite, and so is
that over the rays around it.
"""

import numpy as np

from unibayes.analysis.evidence.integrand import Integrand

_STARTS = 3
_MOST_AXES = 100
_DISTANCES = 2.0 ** np.arange(48)  # In ranges of the draws.
_FEWEST_DOUBLINGS = 5
_ROUNDING = 1e-6


@np.errstate(all="ignore")
def diverging_latent(f: Integrand) -> str | None:
    """A latent with an improper prior, along which the posterior's integral is infinite."""
    improper = {x.name for x in f.space.model.latents if not x.prior._is_normalized}
    is_free, rows = np.array([name in improper for name in f.space.labels]), f.rows
    spans = np.ptp(rows, axis=0) * is_free
    axes = np.zeros((min(int(is_free.sum()), _MOST_AXES), len(spans)))
    axes[np.arange(len(axes)), np.flatnonzero(is_free)[:_MOST_AXES]] = 1
    for start in rows[np.linspace(0, len(rows) - 1, _STARTS).astype(int)] if len(axes) else ():
        # Separated data leave a logistic regression level along its own coefficients.
        for direction in [*(axes * spans), *(-axes * spans), start * is_free]:
            if (
                _never_falls(f.density.value(start + _DISTANCES[:, None] * direction))
                and direction.any()
            ):
                return f.labels[np.abs(direction).argmax()]
    return None


def _never_falls(log_densities: np.ndarray) -> bool:
    count = int(np.isfinite(log_densities).cumprod().sum())
    if count < _FEWEST_DOUBLINGS:
        return False
    # A ray that ends in an overflow is too short to tell 1 / distance from a slow exponential.
    allowed = np.log(2) if count == len(log_densities) else 0.0
    return bool((np.diff(log_densities[count - 3 : count]) > -allowed - _ROUNDING).all())
