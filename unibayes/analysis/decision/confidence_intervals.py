"""Confidence intervals from a maximum-likelihood fit.

Wald's is the estimate ± z standard errors. The profile interval holds the values at which the
likelihood, maximised over the other parameters, is within z² / 2 of its mode on the log scale
(Venzon and Moolgavkar 1988). It stays inside the support, and does not depend on the scale on which
the parameter is written.
"""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from unibayes import results
from unibayes.algorithms.likelihood.marginal import likelihood_of
from unibayes.algorithms.optimize.ascent import Ascent
from unibayes.algorithms.optimize.surface import Surface
from unibayes.analysis.decision.profile_by_penalty import MOST_DOUBLINGS, Cut, function_ends
from unibayes.density import Unconstrained
from unibayes.dist import supports
from unibayes.engine.compiler import LogDensity, native_compiler
from unibayes.errors import InferenceError, ModelError
from unibayes.graph import numbers_of
from unibayes.language import Latent, Model, require_model
from unibayes.results import Fit

_FARTHEST_ON_A_LOG_SCALE = 50.0


def confidence_interval(
    model: Model,
    fit: Fit,
    name: str,
    prob: float = 0.95,
    kind: Literal["profile", "wald"] = "profile",
) -> np.ndarray:
    """A confidence interval for each element of a parameter, with its two bounds on a last axis.

    >>> @ub.model
    ... def counts(y):
    ...     ub.observe("y", dist.Poisson(ub.latent("rate", dist.Gamma(1, rate=1))), y)
    >>> fit = ub.infer(model := counts([1, 2]), "mle", seed=1)
    >>> ub.confidence_interval(model, fit, "rate").round(2)
    array([0.37, 3.89])

    Args:
        model: the model that was fitted.
        fit: what `ub.infer(model, "mle")` gave, on any back end. For "wald", any point
            estimate with standard errors.
        name: a latent that is not a random effect, or a deterministic of such latents.
        prob: how often such intervals cover the true value, in large samples.
        kind: "profile" or "wald". Where the data set no limit on one side, a profile interval
            ends at the edge of the support. Wald's is NaN where the standard error is.
    """
    from scipy.special import ndtri

    if not isinstance(prob, numbers.Real) or not 0 < float(prob) < 1:
        raise ModelError(f"`prob` must be strictly between 0 and 1, not {prob!r}.")
    if kind not in ("profile", "wald"):
        raise ModelError(f"`kind` must be 'profile' or 'wald', not {kind!r}.")
    model, attrs, z = require_model(model), results.attributes(fit), ndtri((1 + prob) / 2)
    has_errors = attrs.get("kind") == "point" and results.has_group(fit, "standard_errors")
    if attrs.get("method") != "mle" and not (has_errors and kind == "wald"):
        raise ModelError(
            'A confidence interval needs a fit by ub.infer(model, "mle"), or kind="wald" and a '
            "point estimate with standard errors. For a credible interval from posterior draws, "
            "use ub.interval."
        )
    estimates = {key: value[0, 0] for key, value in results.require_fit_of(model, fit).items()}
    random = tuple(results.json_attribute(fit, "random", []))
    if name in random:
        raise ModelError(f"{name!r} was integrated out as a random effect, so it has no interval.")
    errors = results.group(fit, "standard_errors")
    if name not in errors:
        raise ModelError(f"The fit has no standard error of {name!r}, only of {list(errors)}.")
    estimate, error = results.group(fit, "posterior")[name].values[0, 0], errors[name].values
    if kind == "wald":
        return np.stack([estimate - z * error, estimate + z * error], -1)
    faults = set(results.json_attribute(fit, "faults", []))
    if not faults <= {"flat", "boundary", "infinite"}:
        _, cause, remedy, _ = results.method_problems(fit)[0]
        raise InferenceError(f"{name!r} has no profile interval: {cause}. {remedy}.")
    site = next(x for x in (*model.latents, *model.deterministics) if x.name == name)
    space, objectives = _likelihoods(model, random, attrs)
    # An estimate that rounded onto an edge has an infinite coordinate.
    start = np.nan_to_num(space.unconstrain(estimates), posinf=35, neginf=-35)
    cut, ends = None, np.empty((*error.shape, 2))
    for surface in (Surface.of(x, space) for x in objectives):
        if cut and cut.holds_on(surface):  # Nodes that sufficed at the mode may not at the ends.
            break
        cut = Cut(Ascent(surface, start), z**2 / 2)
        if isinstance(site, Latent) and _has_own_coordinates(site):
            ends = _profile_intervals(cut, space, site)
            continue
        (g,) = space.in_coordinates([site.value])
        for at in np.ndindex(error.shape):
            is_void = np.isnan(error[at]) and faults != {"boundary"}
            ends[at] = np.nan if is_void else function_ends(cut, space, g[at], error[at])
    return ends


def _likelihoods(
    model: Model, random: tuple[str, ...], attrs: Mapping[str, Any]
) -> tuple[Unconstrained, Iterable[LogDensity]]:
    """The parameters' coordinates; the likelihood that was maximised, and any finer ones."""
    likelihood = likelihood_of(model, random, True)
    if likelihood.mixed:
        return likelihood.mixed.space, likelihood.mixed.objectives_from(attrs)
    marginal = likelihood.exact.model
    return Unconstrained(marginal), [native_compiler().compile(marginal, jacobian=False)]


def _profile_intervals(cut: Cut, space: Unconstrained, latent: Latent) -> np.ndarray:
    elements = np.arange(space.size)[space.slices[latent.name]]
    ends = np.tile(cut.mode.x, (2, 1))
    ends[:, elements] = [[_profile_end(cut, int(i), side) for i in elements] for side in (-1, 1)]
    with np.errstate(all="ignore"):
        return np.moveaxis(space.constrain(ends)[latent.name], 0, -1)


def _profile_end(cut: Cut, i: int, side: int) -> float:
    """Where the profile of coordinate `i` meets the cut; infinite if it never does."""
    from scipy.optimize import brentq

    mode = cut.mode
    at, inside = mode.curvature, mode.x
    assert at is not None

    def room(value: float) -> float:
        """How far the profile is above the cut. Each ascent starts from the last point inside."""
        nonlocal inside
        x = np.where(np.arange(len(inside)) == i, value, inside)
        ascent = Ascent(mode.surface.holding(x, [i]), np.delete(x, i))
        if (above := cut.height(ascent.log_density)) > 0:
            inside = ascent.surface.whole(ascent.x)
        return above

    near, step = mode.x[i], min(np.linalg.norm(at.root[i]) if at.is_firm.all() else 1, at.extent[i])
    for _ in range(MOST_DOUBLINGS):
        far = near + side * step
        if room(far) < 0:
            end = float(brentq(room, near, far, xtol=1e-8 * step))
            cut.met.append(inside)
            return end
        if mode.surface.is_bounded[i] and side * far > _FARTHEST_ON_A_LOG_SCALE:
            break
        near, step = far, min(2 * step, 8 if mode.surface.is_bounded[i] else np.inf)
    return side * np.inf


def _has_own_coordinates(latent: Latent) -> bool:
    """Whether no element is constrained by the others, or by other latents."""
    support = latent.prior.support
    element = support.element if isinstance(support, supports.Vectors) else support
    return (
        not latent.ordered
        and isinstance(element, supports.Interval)
        and all(numbers_of(bound) is not None for bound in (element.lower, element.upper))
    )
