"""Bayes estimators: the action a that minimises the posterior risk E[loss(theta, a) | data]."""

from collections.abc import Callable
from typing import Any

import numpy as np

from unibayes.analysis.decision.credible_intervals import shortest
from unibayes.analysis.decision.draws import draws_of
from unibayes.analysis.decision.losses import Loss, as_loss
from unibayes.errors import InferenceError, ModelError
from unibayes.results import Fit

_MODE_MASS, _MODE_WIDTH_IN_SDS = 0.2, 0.507
"""A normal's densest fifth is this many standard deviations wide."""
_BINS = 512
_QUANTILES, _DOUBLINGS, _ZOOMS, _POINTS_PER_ZOOM = 129, 40, 12, 9

Risk = Callable[[np.ndarray], np.ndarray]


def estimate(fit: Fit, name: str, loss: str | Loss = "squared") -> Any:
    """The Bayes estimate of a variable, as a number or an array of its shape.

    Args:
        fit: a fit, or what `predict` or `sample_prior` gave.
        name: a latent, a deterministic or a predicted outcome.
        loss: "squared" for the mean, "absolute" for the median, "zero_one" for each element's
            mode, or a function `loss(theta, action)`. That gets every draw at once, along the
            first axis of `theta`, and gives a loss for each draw, or for each draw and element.

    >>> @ub.model
    ... def coin():
    ...     ub.observe("heads", dist.Binomial(20, ub.latent("p", dist.Beta(1, 1))), 7)
    >>> print(f"{ub.estimate(ub.infer(coin(), 'exact', seed=1), 'p'):.2f}")
    0.36
    """
    function, draws = as_loss(loss), draws_of(fit, name)
    if loss == "squared":
        return draws.mean(0)
    if loss == "absolute":
        return np.median(draws, 0)
    if loss == "zero_one":
        return np.apply_along_axis(_mode, 0, draws)[()]
    with np.errstate(all="ignore"):  # The search may try actions for which the loss is undefined.
        return _minimize(function, draws.astype(float), name)[()]


def _mode(draws: np.ndarray) -> Any:
    """The commonest value of a discrete variable, or else the mode of a kernel density estimate.

    The kernel is scaled to the densest part of the draws, so that heavy tails and other modes do
    not widen it. It is reflected at the extreme draws, so a mode may lie on a bound.
    """
    from scipy.ndimage import gaussian_filter1d

    values, counts = np.unique(draws, return_counts=True)
    lower, upper = shortest(np.sort(draws), _MODE_MASS)
    if lower == upper or (values == np.round(values)).all():
        return values[counts.argmax()]
    width = upper - lower
    window = max(values[0], lower - 6 * width), min(values[-1], upper + 6 * width)
    log_densities, edges = np.histogram((draws - lower) / width, _BINS, (window - lower) / width)
    bandwidth = len(draws) ** (-1 / 7) / _MODE_WIDTH_IN_SDS  # The rate that suits a derivative.
    mode = gaussian_filter1d(
        log_densities.astype(float), bandwidth / (edges[1] - edges[0])
    ).argmax()
    return lower + width * edges[mode : mode + 2].mean()


def _minimize(loss: Loss, draws: np.ndarray, name: str) -> np.ndarray:
    def risk(action: np.ndarray) -> np.ndarray:
        losses = np.asarray(loss(draws, action[()]), dtype=float)
        if losses.shape not in (draws.shape, draws.shape[:1]):
            raise ModelError(
                f"The loss must give a value for each draw of {name!r}, of shape {draws.shape}, "
                f"but gave the shape {losses.shape}."
            )
        return np.where(np.isnan(mean := losses.mean(0)), np.inf, mean)

    middle = np.asarray(np.median(draws, 0))
    is_elementwise = risk(middle).shape == middle.shape
    action = _search_each(risk, draws) if is_elementwise else _search_jointly(risk, draws)
    if not (np.isfinite(action).all() and np.isfinite(risk(action)).all()):
        raise InferenceError(
            f"The posterior risk for {name!r} has no finite minimum. Check that the function is "
            "a loss and not a gain, and that it takes (theta, action) in that order."
        )
    return action


def _search_each(risk: Risk, draws: np.ndarray) -> np.ndarray:
    """Each element's best action, or NaN if it is at infinity.

    A loss may have steps and several minima, so this scans the draws' quantiles and far beyond
    them, then zooms in between the neighbours of the best.
    """
    inside = np.quantile(draws, np.linspace(0, 1, _QUANTILES), axis=0, method="nearest")
    scale = np.where((spread := np.ptp(draws, axis=0)) > 0, spread, 1)
    steps = np.multiply.outer(2.0 ** np.arange(-4, _DOUBLINGS - 4), scale)
    grid = np.concatenate([inside[0] - steps[::-1], inside, inside[-1] + steps])
    far = grid[[0, -1]]
    for _ in range(_ZOOMS):
        risks = np.stack([risk(np.asarray(action)) for action in grid])
        # Among equal risks, the action nearest the middle of the grid.
        distance = np.where(risks == risks.min(0), np.abs(grid - grid[len(grid) // 2]), np.inf)
        best = np.take_along_axis(grid, distance.argmin(0)[None], 0)[0]
        below = np.where(grid < best, grid, grid[0]).max(0)
        above = np.where(grid > best, grid, grid[-1]).min(0)
        half = _POINTS_PER_ZOOM // 2 + 1
        grid = np.concatenate([np.linspace(below, best, half)[:-1], np.linspace(best, above, half)])
    return np.where((best == far).any(0), np.nan, best)


def _search_jointly(risk: Risk, draws: np.ndarray) -> np.ndarray:
    """The best action for a loss that ties the elements together, or NaN if none is found."""
    from scipy.optimize import minimize

    tried = [draws.mean(0), np.median(draws, 0), *draws[:: max(1, len(draws) // _QUANTILES)]]
    start, scale = min(tried, key=lambda action: float(risk(action))), draws.std(0)
    scale = np.where(scale > 0, scale, 1)

    def action(steps: np.ndarray) -> np.ndarray:
        return start + scale * steps.reshape(start.shape)

    found = minimize(  # type: ignore[call-overload]
        lambda steps: float(risk(action(steps))), np.zeros(start.size), method="Powell", tol=1e-9
    )
    is_found = found.success and np.abs(found.x).max(initial=0) < 2.0 ** (_DOUBLINGS - 4)
    return action(found.x if is_found else found.x * np.nan)
