"""Judge a fitted q by its importance weights p / q (Yao, Vehtari, Simpson and Gelman 2018).

A small Pareto k shows only that the weights could correct q. Its draws are returned as they are, so
the correction must be small too.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from unibayes.numerics.psis import MOST_PARETO_K, pareto_k
from unibayes.numerics.weights import effective_size, log_mean
from unibayes.results import Problem

CHECK_DRAWS = 4000
_ELEMENTS_PER_CHUNK = 2**22
_MOST_WATCHED = 1000
_LEAST_ESS_SHARE = 0.1
# Weights as even as this show a good q, whatever shape their tail has.
_AMPLE_ESS_SHARE = 0.8
_LEAST_SD_SHARE = 0.8
_STANDARD_ERRORS = 2


def chunk_sizes(width: int) -> list[int]:
    """How many of the check's draws to make at a time."""
    step = max(1, _ELEMENTS_PER_CHUNK // width)
    return [min(step, CHECK_DRAWS - start) for start in range(0, CHECK_DRAWS, step)]


def watched(labels: Sequence[str]) -> np.ndarray:
    """The columns whose spread is checked: all of them, or those of the smallest latents."""
    _, latents, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.argsort(sizes[latents], kind="stable")[:_MOST_WATCHED]


def judge(
    log_weights: np.ndarray, elbo: float, columns: np.ndarray, labels: Sequence[str], remedy: str
) -> tuple[dict[str, float], list[Problem]]:
    """The measures to record, and a problem if they are poor. `columns` are the `watched` draws."""
    has_density = np.isfinite(log_weights)
    log_weights = np.where(has_density, log_weights, -np.inf)
    k = float(pareto_k(log_weights))
    share = effective_size(log_weights) / len(log_weights) if has_density.any() else 0.0
    gap = max(log_mean(log_weights) - elbo, 0.0)
    measures = {"pareto_k": k, "ess_share": share, "log_evidence_gap": gap}
    squares = np.nan_to_num(np.square((columns - columns.mean(0)) / columns.std(0)))
    worst, ratio = _narrowest(squares, special.softmax(log_weights))
    if not has_density.all():
        cause = f"the model has no density at {1 - has_density.mean():.2%} of q's draws"
    elif share < (_LEAST_ESS_SHARE if k <= MOST_PARETO_K else _AMPLE_ESS_SHARE):
        worst = _most_tied_to(log_weights, squares)
        cause = (
            "the approximation is poor, and probably too narrow: its importance weights have "
            f"Pareto k {k:.2f} and keep {share:.1%} of the draws"
        )
    elif ratio < _LEAST_SD_SHARE:
        cause = f"the approximation is too narrow: its sd is about {ratio:.0%} of the posterior's"
    else:
        return measures, []
    return measures, [Problem(labels[watched(labels)[worst]], cause, remedy)]


def _narrowest(squares: np.ndarray, weights: np.ndarray) -> tuple[int, float]:
    """The column that the weights widen most, beyond noise, and its sd over the weighted one."""
    means = weights @ squares
    errors = np.sqrt(weights**2 @ np.square(squares - means))
    widened = np.where(means - _STANDARD_ERRORS * errors > 1, means, 1)
    return int(widened.argmax()), float(widened.max() ** -0.5)


def _most_tied_to(log_weights: np.ndarray, squares: np.ndarray) -> int:
    """The column that is farthest out where the weights are extreme, however few carry them."""
    extremity = (log_weights.argsort().argsort() / len(log_weights) - 0.5) ** 2
    return int(np.nan_to_num((extremity - extremity.mean()) @ squares).argmax())
