"""How many transitions make a draw.

At the usual length of run, R-hat passes its limit by chance once draws take about four iterations
to forget. So a chain that mixed slowly in its warm-up takes several transitions for each draw.
"""

import numpy as np

from unibayes.numerics.convergence import ess, split

_FEWEST_TO_JUDGE = 250
_SUSPECTS = 12
_TIME_SOUGHT = 2.5  # The autocorrelation time of the draws that are kept.
_MOST_TRANSITIONS = 10
_MOST_STEPS = 1500
_MOST_NANOSECONDS = 1e7


@np.errstate(all="ignore")
def transitions_per_draw(x: np.ndarray, steps: float, step_cost: float) -> int:
    """From consecutive positions, and the leapfrog steps that a transition took."""
    if len(x) < _FEWEST_TO_JUDGE:
        return 1
    x = x - x.mean(0)
    lag_one = np.einsum("ij,ij->j", x[1:], x[:-1]) / np.einsum("ij,ij->j", x, x)
    slowest = x.T[np.argsort(-np.nan_to_num(lag_one, nan=-1))[:_SUSPECTS]]
    time = len(x) / np.nanmin(ess(split(slowest[:, None])), initial=len(x))
    affordable = min(_MOST_STEPS, _MOST_NANOSECONDS / step_cost) / steps
    return int(np.clip(min(time / _TIME_SOUGHT, affordable), 1, _MOST_TRANSITIONS))
