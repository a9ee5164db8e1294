"""Pool independent runs of sequential Monte Carlo, and judge them by how well they agree."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy import special

from unibayes.engine import Draws
from unibayes.numerics.convergence import convergence
from unibayes.numerics.weights import log_mean
from unibayes.results import Problem

MOST_ERROR = 0.5
MOST_R_HAT = 1.05
LEAST_DISTINCT = 0.5


def pool(log_evidences: np.ndarray) -> tuple[float, float]:
    """The log of the mean evidence of the runs, and its standard error; NaN for one run.

    Each run is unbiased on the natural scale, so a mean of logs would be too low. The error is
    widened by Student's t, so that two of them cover 95% however few the runs are.

    >>> round(pool(np.array([-10.0, -12.0, -14.0]))[0], 6)
    -10.955681
    """
    count, estimate = len(log_evidences), log_mean(log_evidences)
    if count == 1:
        return estimate, math.nan
    # On the natural scale the spread saturates, however far the runs are from the best one.
    spread = max(np.exp(log_evidences - estimate).std(ddof=1), log_evidences.std(ddof=1))
    return estimate, float(widening(count) * spread / math.sqrt(count))


def widening(count: int) -> float:
    """What an error from the spread of `count` values must grow by, for two to cover 95%."""
    return float(special.stdtrit(count - 1, special.ndtr(2))) / 2


def draws_of_runs(
    particles: Mapping[str, np.ndarray],
    log_evidences: np.ndarray,
    draws: int,
    *,
    least_error: float = 0.0,
    problems: Sequence[Problem] = (),
    notes: Sequence[str] = (),
) -> Draws:
    """A chain of `draws` from each run's equally weighted particles, with the pooled evidence.

    `least_error` is one that the runs are known to have, even if they happen to agree.
    """
    estimate, error = pool(log_evidences)
    error = float(np.maximum(error, least_error))
    names = [name for name, value in particles.items() for _ in range(value[0, 0].size)]
    elements = np.concatenate(
        [v.reshape(*v.shape[:2], v[0, 0].size) for v in particles.values()], -1
    )
    elements = np.ascontiguousarray(np.moveaxis(elements, -1, 0))
    varies = elements.min((1, 2)) < elements.max((1, 2))
    numbers = convergence(elements)
    r_hat = np.where(varies, numbers.r_hat, 1.0)
    attrs = {
        "log_evidence": estimate,
        "log_evidence_se": error,
        "log_evidence_runs": log_evidences,
        "ess": float(np.min(numbers.ess_bulk, where=varies, initial=elements[0].size)),
    }
    found = [*problems, *_faults(elements, names, r_hat, error)]
    kept = np.arange(draws) * elements.shape[-1] // draws
    values = {name: value[:, kept] for name, value in particles.items()}
    return Draws(values, attrs=attrs, problems=found, notes=notes)


def _faults(
    elements: np.ndarray, names: list[str], r_hat: np.ndarray, error: float
) -> Iterator[Problem]:
    worst = int(np.nan_to_num(r_hat).argmax())
    name, more = names[worst], "Raise `draws`, which is the number of particles"
    if elements.shape[1] == 1:
        yield Problem(
            name, "one run gives no error for its evidence", "Raise `chains` to 4 or more"
        )
    elif not error <= MOST_ERROR:
        yield Problem(name, f"the runs differ: the log evidence has an error of {error:.2g}", more)
    if r_hat[worst] > MOST_R_HAT:
        cause = f"R-hat is {r_hat[worst]:.3f}: the runs end in different places"
        yield Problem(name, cause, f"{more}, or, in a mixture, declare the means `ordered=True`")
    distinct = min(np.unique(run, axis=1).shape[1] for run in elements.swapaxes(0, 1))
    if distinct < LEAST_DISTINCT * elements.shape[-1]:
        cause = f"the moves fail: only {distinct} of a run's {elements.shape[-1]} particles differ"
        yield Problem(name, cause, "Use NUTS, which chooses a hierarchy's coordinates")
