"""Integrals and expectations, with their standard errors.

With draws x of q and the weights w = f(x) / q(x), the mean of h under f is estimated by mean(w h).
If f is known only up to a constant, it is estimated by mean(w h) / mean(w), with the error of the
delta method. Scrambled Sobol points (Owen 1995) are not independent, so their error comes from
independent scramblings.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from unibayes import math as m
from unibayes.algorithms.integration.laplace import laplace_integral
from unibayes.algorithms.integration.measures import Box, Measure, at_each
from unibayes.algorithms.weighting.smc_runs import widening
from unibayes.dist import Distribution
from unibayes.engine import as_count, resolve_seed
from unibayes.errors import InferenceError, ModelError, UnsupportedError, suggest
from unibayes.graph import Shape
from unibayes.numerics.psis import pareto_k
from unibayes.numerics.weights import effective_size
from unibayes.results import Verdict

Function = Callable[[Any], Any]

_METHODS = ("monte_carlo", "sobol", "laplace")
_SCRAMBLINGS = 16
_FEWEST_DRAWS = 100
_MOST_ELEMENTS = 100_000_000
_LEAST_EFFECTIVE_SIZE = 30
_MOST_PARETO_K = 0.5  # Above it the terms have no variance, and so the mean has no standard error.


@dataclass(frozen=True, repr=False)
class Integral(Verdict):
    """An estimate of an integral."""

    value: float
    se: float
    """NaN for Laplace's method, whose error is not random."""
    log_value: float
    """It stays finite where `value` overflows or underflows; NaN if that is negative."""
    log_se: float
    """The standard error of `log_value`, which is the relative one of `value`."""
    method: str
    reliable: bool
    notes: tuple[str, ...]
    """Why it is not reliable."""

    def __str__(self) -> str:
        if 0 < abs(self.value) < math.inf or not math.isfinite(self.log_value):
            number = _with_error(self.value, self.se)
        else:
            number = f"exp({_with_error(self.log_value, self.log_se)})"
        title = f"Integral: {number} ({self.method}{', not reliable' * (not self.reliable)})"
        return "\n".join([title, *(f"  - {note}" for note in self.notes)])


def integrate(
    function: Function,
    under: Distribution | None = None,
    *,
    lower: Any = None,
    upper: Any = None,
    shape: int | Shape = (),
    log_density: Function | None = None,
    proposal: Distribution | None = None,
    method: Literal["monte_carlo", "sobol", "laplace"] = "monte_carlo",
    draws: int = 100_000,
    log: bool = False,
    seed: int | np.random.Generator | None = None,
) -> Integral:
    """The integral of h(x) f(x) between bounds. f is the density of `under`, or else 1.

    >>> area = integrate(lambda x: np.exp(-(x**3)), lower=0, upper=1, method="sobol", seed=1)
    >>> round(area.value, 6)
    0.807511

    Args:
        function: h, from points along a first axis to a number for each. Laplace's method calls
            it with an expression for one point, so index coordinates as `x[..., i]`.
        under: a distribution, under which the mean of h is taken.
        lower: the lower corner of the region, outside which h counts as zero; by default -inf.
        upper: its upper corner; by default inf.
        shape: of one point, if neither the bounds nor a distribution show it.
        log_density: in place of `under`, log f up to a constant. It needs a `proposal`.
        proposal: a distribution to draw the points from instead, for importance sampling.
        method: "monte_carlo", "sobol" for scrambled Sobol points, or "laplace".
        draws: how many points; "sobol" rounds it up to a power of two.
        log: whether `function` gives log h.
        seed: one seed gives the same estimate.
    """
    if method not in _METHODS:
        raise UnsupportedError(f"There is no method {method!r}. {suggest(method, _METHODS)}")
    if not callable(function):
        raise ModelError(f"A function to integrate is needed, not {function!r}.")
    if log_density is not None and any(x is not None for x in (under, lower, upper)):
        raise ModelError(
            "`log_density` takes no `under` and no bounds. Let it give -inf outside its support."
        )
    box = Box.of(lower, upper, shape, _distributions(under=under, proposal=proposal))
    draws = as_count("draws", draws, _FEWEST_DRAWS)
    rng = np.random.default_rng(resolve_seed(seed))
    with np.errstate(all="ignore"):
        if method == "laplace":
            if proposal is not None or log_density is not None:
                raise ModelError("Laplace's method takes no `proposal` and no `log_density`.")
            log_function = function if log else lambda x: m.log(function(x))
            log_value, notes = laplace_integral(log_function, under, box, rng)
            value = float(np.exp(log_value))
            return Integral(value, math.nan, log_value, math.nan, method, not notes, notes)
        if draws * box.lower.size > _MOST_ELEMENTS:
            raise UnsupportedError(
                f"{draws:,} points of shape {box.shape} are over {_MOST_ELEMENTS:,} numbers. Lower "
                "`draws`, and average the results of several seeds."
            )
        if log_density is not None:
            measure = Measure.of_log_density(box, log_density, proposal)
        elif under is not None:
            measure = Measure.of_distribution(box, under, proposal)
        else:
            measure = Measure.of_volume(box, proposal)
        if method == "sobol":
            log2_count = math.ceil(math.log2(draws / _SCRAMBLINGS))
            x = np.concatenate([measure.sobol_points(log2_count, rng) for _ in range(_SCRAMBLINGS)])
        else:
            x = measure.random_points(draws, rng)
        log_weights = measure.log_weights(x)
        if log_density is not None or under is not None:
            measure.require_reach(x, rng)
        elif proposal is not None:  # With no density to cover, it may skip where h is zero.
            replace(measure, log_density=_log_size(function, log, box)).require_reach(x, rng)
        groups = _SCRAMBLINGS if method == "sobol" else draws
        found = _average(function, log, measure, x, log_weights, groups, method)
        if found.reliable and log_density is not None:
            measure.require_drawn(x, rng)
        return found


def _log_size(function: Function, is_log: bool, box: Box) -> Function:
    """log |h|, which is called only inside the box."""

    def log_size(x: np.ndarray) -> np.ndarray:
        sizes, inside = np.full(len(x), -np.inf), box.contains(x)
        values = at_each(function, x[inside], "function")
        sizes[inside] = values if is_log else np.log(np.abs(values))
        return sizes

    return log_size


def _distributions(**given: Any) -> list[Distribution]:
    """Those that were given, checked."""
    for name, value in given.items():
        if not isinstance(value, Distribution | None):
            raise ModelError(
                f"`{name}` must be a distribution, not {value!r}. Give bounds as `lower=` and "
                "`upper=`, and a density known up to a constant as `log_density=`."
            )
        if value is not None and (value._expressions() or not value._is_normalized):
            raise ModelError(
                f"`{name}` must be normalised, with numbers for parameters. Give a density known "
                "up to a constant as `log_density=`."
            )
    return [value for value in given.values() if value is not None]


def _average(
    function: Function,
    is_log: bool,
    measure: Measure,
    x: np.ndarray,
    log_weights: np.ndarray,
    groups: int,
    method: str,
) -> Integral:
    """The estimate from points that fall into equal and independent groups."""
    counts = ~np.isneginf(log_weights)  # The function need not be defined at the others.
    values = np.zeros(len(x))
    if counts.any():
        values[counts] = at_each(function, x[counts], "function")
    signs, log_sizes = (1.0, values) if is_log else (np.sign(values), np.log(np.abs(values)))
    log_terms = log_sizes + log_weights
    if not (log_terms < np.inf).all():
        point = x[np.argmin(log_terms < np.inf)]
        raise InferenceError(
            f"The integrand or its weight is NaN or infinite at {point}. Check the bounds, or, "
            "if it overflows, give its log with `log=True`."
        )
    if np.isneginf(log_terms).all():
        note = "The integrand was zero at every point. Give a `proposal` that reaches the rest."
        return Integral(0.0, math.nan, -math.inf, math.nan, method, False, (note,))

    log_scale = log_terms.max()
    terms, weights = signs * np.exp(log_terms - log_scale), np.ones(len(x))
    notes = _doubts("terms", log_terms)
    if not measure.is_normalized:
        log_scale -= log_weights.max()
        weights = np.exp(log_weights - log_weights.max())
        notes = _doubts("weights", log_weights) or notes
    mean = terms.mean() / weights.mean()
    error = _standard_error((terms - mean * weights) / weights.mean(), groups)
    value, se = (float(np.sign(v) * np.exp(np.log(abs(v)) + log_scale)) for v in (mean, error))
    log_value, log_se = float(np.log(mean) + log_scale), float(error / abs(mean))
    return Integral(value, se, log_value, log_se, method, not notes, notes)


def _standard_error(residuals: np.ndarray, groups: int) -> np.floating:
    spread = residuals.reshape(groups, -1).mean(1).std(ddof=1)
    # Every scrambling may put as many points past a step. One more would then show the error.
    return widening(groups) * spread / math.sqrt(groups) or np.ptp(residuals) / len(residuals)


def _doubts(what: str, log_sizes: np.ndarray) -> tuple[str, ...]:
    remedy = "Give a `proposal` that is closer to the integrand, and has heavier tails."
    if (size := effective_size(log_sizes)) < _LEAST_EFFECTIVE_SIZE:
        return (f"About {size:.0f} of the {what} carry the whole sum. {remedy}",)
    if (k := pareto_k(log_sizes[np.isfinite(log_sizes)])) > _MOST_PARETO_K:
        return (f"The {what} seem to have no variance: Pareto k is {k:.2f}. {remedy}",)
    return ()


def _with_error(value: float, se: float) -> str:
    """To the digits that the error leaves."""
    if math.isnan(se):
        return f"{value:.8g}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(se)) if value and se else 8
    return f"{value:.{min(max(digits + 2, 2), 12)}g} ± {se:.2g}"
